"""`evaluate_network`, and the `NetworkResult` that the text, the JSON and the report all show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import Diagnostic, InputError, located
from edfa_jax.units import to_db, total_dbm
from linkopt.evaluation.margins import budget_lines, mode_error_rate
from linkopt.evaluation.review import review
from linkopt.network import what_if
from linkopt.network.in_service import network_in_service, record_diagnostics
from linkopt.network.model import LEVELED_DB, Leveled, LightpathSpectrum, RoadmState
from linkopt.network.network import Network
from linkopt.objectives.built_in import Capacity
from linkopt.spec.transceiver import to_01nm_db

if TYPE_CHECKING:
    import pandas as pd

_SHORT_DB = 0.005
"""A power or a margin that falls short by less prints as met, and draws no warning."""
_RECEIVED = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db", "margin_db")
"""The arrays of a `LightpathSpectrum` that a result has as its own fields."""
_GATHERED = ("dispersion_ps_nm", "pmd_ps", "pdl_db", "latency_ms")


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult:
    """What a network delivers, as `evaluate` returns it.

    Arrays are NumPy's, over the lightpaths in the network's order. They are NaN for a lightpath
    that is off. Ratios are in the signal's bandwidth.

    Attributes:
        network: The network that was evaluated.
        signal_dbm, total_dbm, osnr_db, snr_nli_db, gsnr_db: At each receiver, as in a `Result`.
        margin_db: The GSNR less all penalties and what the lightpath requires. It is minus infinity
            where its mode fails outright, as beyond its dispersion or its window of power.
        launch_dbm: What the ROADMs launch, (lightpaths, hops). It is below the network's
            `launch_dbm` where a lightpath arrives too weak to reach that target.
        line_gsnr_db: The GSNR that each hop would give alone, (lightpaths, hops).
        lines: A row for each line: its `name`, `from` and `to`, how many `lightpaths` it carries,
            its `total_launch_dbm`, their `min_margin_db`, its `warnings`, and its elements' tables,
            such as `amplifiers`.
        load_change: How far a change of load moves the lightpaths that stay on, or None. It has the
            keys of a link's, and `min_margin_db`, for when the ROADMs have leveled again. Under
            `at_once` it has the same for before they have, unless it counts from `[in_service]`.
        diagnostics: The warnings, each with a `code` and a `message`.
    """

    network: Network
    signal_dbm: np.ndarray
    total_dbm: np.ndarray
    osnr_db: np.ndarray
    snr_nli_db: np.ndarray
    gsnr_db: np.ndarray
    margin_db: np.ndarray
    launch_dbm: np.ndarray
    line_gsnr_db: np.ndarray
    lines: list[dict[str, Any]]
    load_change: dict[str, Any] | None
    diagnostics: list[Diagnostic]

    @property
    def warnings(self) -> list[str]:
        """The messages of the `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    @property
    def simulated_models(self) -> bool:
        """Whether any model was trained on simulated data."""
        links = self.network.links.values()
        return any(make.info.simulated for link in links for make in link.makes if make)

    @property
    def received(self) -> LightpathSpectrum:
        """The received arrays as one spectrum."""
        arrays = {name: getattr(self, name) for name in _RECEIVED}
        return LightpathSpectrum(**arrays, lit=~np.isnan(self.signal_dbm))

    @cached_property
    def summary(self) -> dict[str, float]:
        """`min_margin_db`, `min_gsnr_db` and `capacity_tbps`; with modes, `throughput_tbps`."""
        return summarize(self.network, self.received)

    @cached_property
    def budget(self) -> dict[str, np.ndarray]:
        """The lines between each lightpath's GSNR and its margin, as in a link's `modes`."""
        needs = self.network.arrays.requirements
        targets, by_mode = needs.targets, needs.running >= 0
        lines = {"required_gsnr_db": targets.required_gsnr_db}
        if needs.modes:
            of_modes = budget_lines(targets.mode, needs.budgets, needs.running, self.received)  # type: ignore[arg-type]
            lines = {key: np.where(by_mode, db, lines.get(key, 0)) for key, db in of_modes.items()}
        return lines

    @cached_property
    def lightpaths(self) -> list[dict[str, Any]]:
        """A row for each lightpath, as `--json` lists them."""
        network, arrays = self.network, self.network.arrays
        routing, needs = arrays.routing, arrays.requirements
        columns = {
            name: getattr(routing, name) for name in ("frequency_thz", "baud_gbd", "slot_ghz")
        }
        columns |= {name: getattr(self, name) for name in _RECEIVED}
        for name in ("osnr", "gsnr"):
            columns[f"{name}_01nm_db"] = columns[f"{name}_db"] + to_01nm_db(routing.baud_gbd)
        columns |= {name: getattr(needs.impairments, name) for name in _GATHERED}
        columns["ber"], columns["q_db"] = error_rates(network, self.margin_db)
        columns["rate_gbps"] = _rates_gbps(network, self.margin_db)
        by_hop = {"launch_dbm": self.launch_dbm, "target_dbm": network.launch_dbm}
        by_hop["line_gsnr_db"] = self.line_gsnr_db
        rows = []
        for path, (each, mode) in enumerate(zip(network.lightpaths, needs.running, strict=True)):
            lines = [
                network.lines[index].name for index in routing.lines[path][routing.valid[path]]
            ]
            noisiest = np.nan_to_num(self.line_gsnr_db[path], nan=np.inf).argmin()
            rows.append(
                {"name": each.name, "route": list(each.route), "lines": lines}
                | {name: float(values[path]) for name, values in columns.items()}
                | {name: values[path, : len(lines)].tolist() for name, values in by_hop.items()}
                | {"mode": needs.modes[mode].title if mode >= 0 else None}
                | {"limiting_line": lines[noisiest]}
                | {"budget": {key: float(values[path]) for key, values in self.budget.items()}}
            )
        return rows

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields that `--json` prints, with arrays still as NumPy's.

        Args:
            along: Whether each line's row keeps its elements' tables.
        """
        fields = {name: getattr(self, name) for name in ("lightpaths", "summary", "load_change")}
        fields["lines"] = [
            {key: x for key, x in row.items() if along or key == "warnings" or type(x) is not list}
            for row in self.lines
        ]
        return fields | {
            "warnings": self.warnings,
            "diagnostics": [diagnostic._asdict() for diagnostic in self.diagnostics],
            "simulated_models": self.simulated_models,
        }

    def to_dataframe(self) -> "pd.DataFrame":
        """The lightpaths as a table.

        Returns:
            One row per lightpath, with the columns of `lightpaths` but for the `budget`.
        """
        import pandas as pd

        return pd.DataFrame(self.lightpaths).drop(columns="budget")

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the network's map, with each line colored by the worst margin that it carries.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("linkopt.reporting.network_plots:plot_map")(self, axes)

    def _repr_html_(self) -> str:
        """The lightpaths' margins, for a notebook."""
        keys = ("name", "frequency_thz", "gsnr_db", "margin_db", "limiting_line")
        return rows_table(repr(self), [{key: row[key] for key in keys} for row in self.lightpaths])

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={value:.3f}" for key, value in self.summary.items())
        return f"{type(self).__name__}({figures})"


def evaluate_network(
    network: Network,
    launch_dbm: Any = None,
    *,
    cut: Sequence[str] = (),
    drop: Sequence[str] = (),
    add: Sequence[str] = (),
) -> NetworkResult:
    """Report what every lightpath of a network receives under the true load.

    `evaluate` calls this for a network. Unlike `Network.propagate`, it checks each element against
    the range of its model, and cannot be traced by JAX. After a change of load, the result is that
    of the leveled network, and its `load_change` says what happens at once.

    Args:
        network: The network.
        launch_dbm: The ROADMs' targets: one power, or (lightpaths, hops). The default is the
            network's own.
        cut: The names of lines that are cut.
        drop: The names of lightpaths that are turned off.
        add: The names of lightpaths that were off before, besides those that state `added`.

    Returns:
        The lightpaths' margins, the lines' tables, a summary and warnings.

    Raises:
        InputError: If a name is unknown, or if the answer would be false, as when a power leaves
            ±250 dBm or a model does not hold.
    """
    network = network if launch_dbm is None else network.with_launch(launch_dbm)
    arrays, cut_lines = network.arrays, network.find(network.lines, cut, "line")
    # A question of what if is asked of the network as it is stated, whatever it is a change of.
    in_service = network_in_service(network, as_stated=bool(cut or drop or add))
    in_service = in_service._replace(live=in_service.live & ~what_if.named(network, add))
    before = in_service.roadms
    carried = what_if.carried_hops(network, ~what_if.named(network, drop), cut_lines)
    after = what_if.with_load(network, carried, cut_lines)
    found = _leveled(network, after)
    received, change = arrays.receive(after, found), None
    if not received.lit.any():
        raise InputError(f"{network.where()}: no lightpath is left on. Cut or drop less.")
    if in_service.network is not network:
        change = what_if.survivors_change(in_service.received(), with_failures(network, received))
    elif (before.carried != after.carried).any() or cut_lines:
        was = _leveled(network, before)
        earlier, first = arrays.receive(before, was), what_if.at_once(network, before, was, after)
        change = what_if.survivors_change(earlier, with_failures(network, received))
        change["at_once"] = what_if.survivors_change(earlier, with_failures(network, first))
    return _result(network, after, found, with_failures(network, received), change)


def with_failures(network: Network, received: LightpathSpectrum) -> LightpathSpectrum:
    """A received spectrum with a margin of minus infinity where a mode fails outright."""
    needs = network.arrays.requirements.targets.mode
    works = needs.tolerates & (needs.inside_window_db(received.signal_dbm) >= 0)
    return received._replace(margin_db=np.where(works, received.margin_db, -np.inf))


def summarize(network: Network, received: LightpathSpectrum) -> dict[str, float]:
    """The figures of `NetworkResult.summary`, over the lightpaths that are on."""
    needs, lit = network.arrays.requirements, received.lit
    on = LightpathSpectrum._make(values[lit] for values in received)
    summary = {"min_margin_db": on.margin_db.min(), "min_gsnr_db": on.gsnr_db.min()}
    summary |= Capacity().summary(on, needs.targets._replace(counted=lit).of_counted())  # type: ignore[arg-type]
    if needs.modes:
        summary["throughput_tbps"] = _rates_gbps(network, received.margin_db)[lit].sum() / 1e3
    return {key: float(value) for key, value in summary.items()}


def error_rates(network: Network, margin_db: np.ndarray) -> np.ndarray:
    """Each lightpath's pre-FEC BER and its Q-factor in dB, (2, lightpaths), or NaN if unknown."""
    routing, needs = network.arrays.routing, network.arrays.requirements
    found = np.full((2, len(margin_db)), np.nan)
    keys = list(zip(needs.running.tolist(), routing.formats, strict=True))
    for number, modulation in dict.fromkeys(keys):
        own = np.isfinite(margin_db) & [key == (number, modulation) for key in keys]
        mode = needs.modes[number] if number >= 0 else None
        required_db = (
            needs.budgets[number].required_db if mode else needs.targets.required_gsnr_db
        )[own]
        at = margin_db[own] + required_db, required_db, routing.baud_gbd[own]
        found[0, own], found[1, own] = mode_error_rate(mode, modulation, *at)
    return found


def _rates_gbps(network: Network, margin_db: np.ndarray) -> np.ndarray:
    """The rate of each lightpath's mode, or 0 if it has none or lacks the receiver's reserve."""
    needs = network.arrays.requirements
    rate_gbps = np.array([*(mode.rate_gbps for mode in needs.modes), 0])[needs.running]
    return rate_gbps * (margin_db > needs.targets.rate_table.reserve_db - _SHORT_DB / 10)


def _leveled(network: Network, roadms: RoadmState) -> Leveled:
    """The lines under a load, which may be the one that the network states."""
    arrays = network.arrays
    same = (roadms.lit == arrays.roadms.lit).all() and (
        roadms.carried == arrays.roadms.carried
    ).all()
    return arrays.given if same else arrays.level(roadms)


def _result(
    network: Network,
    roadms: RoadmState,
    found: Leveled,
    received: LightpathSpectrum,
    change: dict[str, Any] | None,
) -> NetworkResult:
    """Review every line, and gather the result."""
    arrays, rows, warned = network.arrays, [], []
    for index, line in enumerate(network.lines):
        paths = arrays.routing.hops_on(index)[0]
        paths = paths[received.lit[paths]]
        row = {"name": line.name, "from": line.start, "to": line.end, "lightpaths": len(paths)}
        rows.append(row | {"total_launch_dbm": None, "min_margin_db": None, "warnings": []})
        if len(paths):
            within = arrays.loaded.within(index)
            with located(network.where(f"line `{line.name}`")):
                tables, diagnostics = review(
                    arrays.padded[index].link, arrays.propagation(found, index)
                )
            rows[-1] |= tables | {
                "total_launch_dbm": float(total_dbm(found.sent_dbm[within], roadms.lit[within])),
                "min_margin_db": float(received.margin_db[paths].min()),
                "warnings": [each.message for each in diagnostics],
            }
            warned += [(line.name, each) for each in diagnostics]
    transfer = found.transfer
    with np.errstate(divide="ignore"):
        line_gsnr_db = -to_db((transfer.ase + transfer.nli + transfer.scattered).clip(0))
    reached = abs(found.sent_dbm - roadms.target_dbm) < LEVELED_DB
    launch_dbm, line_gsnr_db = (
        np.where(roadms.carried, np.asarray(values, float)[arrays.loaded.slots], np.nan)
        for values in (np.where(reached, roadms.target_dbm, found.sent_dbm), line_gsnr_db)
    )
    result = NetworkResult(
        network,
        **{name: np.where(received.lit, getattr(received, name), np.nan) for name in _RECEIVED},
        launch_dbm=launch_dbm,
        line_gsnr_db=line_gsnr_db,
        lines=rows,
        load_change=change,
        diagnostics=merge_by_code(warned, "; `lines` has them all"),
    )
    result.diagnostics.extend(_diagnostics(result, bool(found.settled)))
    result.diagnostics.extend(record_diagnostics(network))
    return result


def merge_by_code(warned: Sequence[tuple[str, Diagnostic]], hint: str = "") -> list[Diagnostic]:
    """One warning for all those of one kind, each given with the name of its line."""
    by_code, merged = defaultdict(list), []
    for name, each in warned:
        by_code[each.code].append((name, each.message))
    for code, alike in by_code.items():
        (name, message), count = alike[0], len({name for name, _ in alike})
        more = f" There are {len(alike)} such warnings on {count} line(s){hint}."
        merged.append(Diagnostic(code, f"line `{name}`, {message}{more * (len(alike) > 1)}"))
    return merged


def _diagnostics(result: NetworkResult, settled: bool) -> Iterator[Diagnostic]:
    """What the user should know of the ROADMs and of the receivers."""
    network, margin_db = result.network, result.margin_db
    names = [each.name for each in network.lightpaths]
    short_db = np.nan_to_num(network.launch_dbm - result.launch_dbm)
    if short_db.max() > _SHORT_DB:
        path, hop = np.unravel_index(short_db.argmax(), short_db.shape)
        line = network.lines[int(network.arrays.routing.lines[path, hop])]
        yield Diagnostic(
            "target_not_reached",
            f"{(short_db > _SHORT_DB).any(1).sum()} lightpath(s) reach a ROADM too weak for their "
            f"target, and a ROADM cannot amplify. `{names[path]}` enters the line `{line.name}` "
            f"{short_db.max():.2f} dB low. Lower that target, or raise the gain before it.",
        )
    if not settled:
        message = "the powers that the ROADMs pass on did not converge, so these figures are rough."
        yield Diagnostic("roadms_unsettled", f"{message} Lower the targets that are not reached.")
    for failed in np.flatnonzero(np.isneginf(margin_db))[:1]:
        causes = [key[:-3] for key, db in result.budget.items() if np.isinf(db[failed])]
        yield Diagnostic(
            "no_mode",
            f"{np.isneginf(margin_db).sum()} lightpath(s) break a limit of their mode. For "
            f"`{names[failed]}`, it is the {causes[0] if causes else 'symbol rate'}.",
        )
    if (short := np.isfinite(margin_db) & (margin_db < -_SHORT_DB)).any():
        worst = np.where(short, margin_db, 0).argmin()
        yield Diagnostic(
            "below_required_gsnr",
            f"{short.sum()} lightpath(s) fall short of the GSNR that they require, "
            f"`{names[worst]}` by {-margin_db[worst]:.2f} dB.",
        )
    needs = network.arrays.requirements
    filtered = np.isfinite(np.array([x.width_ghz for x in needs.impairments.passbands])).any(0)
    if (filtered & (needs.running < 0)).any():
        yield Diagnostic(
            "passbands_unused",
            "a passband's penalty depends on a transceiver mode, so the lightpaths that state "
            "`required_gsnr_db` have no filtering penalty. Give them a `mode`.",
        )
