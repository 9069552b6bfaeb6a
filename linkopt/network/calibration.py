"""`calibrate` for a network: each line from its monitors, and then all from the receivers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from edfa_jax.errors import Diagnostic, InputError, located
from edfa_jax.inference.noise import HUBER, Noise
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.progress import Progress, counted, task
from edfa_jax.threads import one_thread
from edfa_jax.units import to_linear
from linkopt.calibration.fitting import fit_telemetry
from linkopt.calibration.priors import typical_transceiver_snr_db
from linkopt.calibration.result import Calibration
from linkopt.calibration.summary import error_figures
from linkopt.network.in_service import NetworkInService, network_in_service
from linkopt.network.network import Network
from linkopt.network.readings import as_gsnr_db, read_network
from linkopt.network.receivers_fit import CORRECTIONS, TYPICAL_SCATTER_DB, ReceiversProblem
from linkopt.network.results import merge_by_code
from linkopt.spec.curves import Table
from linkopt.spec.sections import Receiver
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Quantity

MAX_READ_LINES, MAX_READ_LIGHTPATHS = 500, 5000
"""The most lightpaths that were read, and lines that they cross. The fit's matrices then take
under 1 GB."""
_FAR_DB = 15.0
"""A receiver this far from the stated network is taken for a wrong reading. Chosen above what the
fit's widest corrections give."""
_SUSPECT_DB = 0.5
"""A lightpath that the fit misses by this much, and by twice `HUBER` scatters, is named."""


@dataclass(frozen=True, eq=False, repr=False)
class NetworkCalibration:
    """What `calibrate` returns for a network.

    Attributes:
        network: The network as it is installed.
        lines: For each line whose monitors were read, by its name, its own `Calibration`.
        corrections: For each line, what the receivers added to it, in dB: its `name`, each span's
            `loss_db`, each amplifier's `noise_figure_db`, and the fibers' `interference_db`.
        lightpaths: For each lightpath that was read: its `name`, the GSNR that was read as
            `read_db`, and that `before_db` and `after_db` the calibration.
        before, after: The error over those, as `mae_db`, `rms_db` and `max_db`, or None.
        held_out: The same, with each lightpath predicted from the others alone.
        transceiver_db: How much the fit raised the transceivers' noise, or None.
        converged: Whether every fit settled.
        diagnostics: What deserves a look.
    """

    network: Network
    lines: dict[str, Calibration]
    converged: bool
    diagnostics: list[Diagnostic]
    corrections: list[dict[str, Any]]
    lightpaths: list[dict[str, Any]]
    before: dict[str, float] | None = None
    after: dict[str, float] | None = None
    held_out: dict[str, float] | None = None
    transceiver_db: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields that `--json` prints. `events` has all lines', each with its `line`."""
        fields = {key: x for key, x in vars(self).items() if key != "network"}
        return fields | {
            "lines": {name: each.to_dict() for name, each in self.lines.items()},
            "events": [{"line": n} | row for n, x in self.lines.items() for row in x.events],
            "warnings": [each.message for each in self.diagnostics],
            "diagnostics": [each._asdict() for each in self.diagnostics],
        }

    def __repr__(self) -> str:
        return f"NetworkCalibration({len(self.lines)} lines, {len(self.lightpaths)} lightpaths)"


def calibrate_network(
    network: Network,
    *measurements: Any,
    system: str | None = None,
    map: Any = None,
    taps: bool = True,
    progress: Progress | None = None,
) -> NetworkCalibration:
    """`linkopt.calibrate` for a network. docs/networks.md describes the readings and the method."""
    if system is not None or map is not None:
        raise InputError(
            f"{network.where()}: `system` and `map` are for one link. Calibrate that line's link "
            "file with them, and name the result in the network file."
        )
    readings = read_network(network, measurements)
    read = np.logical_or.reduce([~np.isnan(x) for x in readings.of_lightpaths.values()])
    routing, stated = network.arrays.routing, network_in_service(network, as_stated=True)
    if not (read & stated.live).any() and not readings.of_lines:
        raise InputError(
            f"{network.where()}: there is no usable reading of a line or of a lightpath in service."
        )
    crossed = len(np.unique(routing.lines[routing.valid & read[:, None]]))
    if read.sum() > MAX_READ_LIGHTPATHS or crossed > MAX_READ_LINES:
        raise InputError(
            f"{network.where()}: a calibration takes readings of at most {MAX_READ_LIGHTPATHS:,} "
            f"lightpaths over {MAX_READ_LINES:,} lines. Calibrate the network in parts."
        )
    received = stated.received()
    read_db, by_ber = as_gsnr_db(network, readings.of_lightpaths, received)
    unused = read & ~(stated.live & (abs(read_db - received.gsnr_db) < _FAR_DB))
    read_db[unused] = np.nan
    with task("Calibrating", listener=progress) as passes, one_thread():
        lines = dict(_calibrated_lines(stated, readings.of_lines, taps, passes))
        plans = {network.lines[i].name: x for i, x in network.arrays.loaded.plans.items()}
        links = {
            name: plans[name].replace(elements=x.link.elements, calibration=x.link.calibration)
            for name, x in lines.items()
        }
        found = network.with_links(links) if links else network
        warned = [(name, each) for name, x in lines.items() for each in x.diagnostics]
        notes = [*readings.diagnostics, *merge_by_code(warned, "; `lines` has them all")]
        notes += _left_out(network, unused)
        converged = all(each.converged for each in lines.values())
        if np.isnan(read_db).all():
            if not lines:
                raise InputError(f"{network.where()}: no reading is left. {notes[-1].message}")
            return NetworkCalibration(found, lines, converged, notes, [], [])
        snr_db = _typical_snr_db(network, by_ber & ~unused)
        given = np.asarray(network.arrays.routes.electrical, float)
        noise = np.where(given > 0, given, to_linear(-snr_db))
        problem = ReceiversProblem(found, stated.roadms, ~np.isnan(read_db), lines, noise)
        scatter = Noise(np.full(len(read_db), 3 * TYPICAL_SCATTER_DB), np.full(2, 1e-3))
        fit = GaussNewton(problem, [read_db], passes, corrector_steps=1).solve(scatter)
        return _finished(problem, fit, read_db, received.gsnr_db, snr_db, lines, notes)


def _calibrated_lines(
    stated: NetworkInService, sources: dict[str, list[Any]], taps: bool, passes: Any
) -> Iterator[tuple[str, Calibration]]:
    """Calibrate each monitored line as a link, under the load and the launch that it has."""
    network, roadms = stated.network, stated.roadms
    loaded, sent_dbm = network.arrays.loaded, network.arrays.level(roadms).sent_dbm
    indices = network.find(network.lines, sources, "line")
    for index, name in counted("Lines", zip(indices, sources, strict=True), len(sources)):
        with located(network.where(f"line `{name}`")):
            if index not in loaded.links or not roadms.lit[loaded.within(index)].any():
                raise InputError(
                    "it has readings, but carries no lightpath. Leave those readings out."
                )
            within, link = loaded.within(index), loaded.links[index]
            link = link.with_launch(sent_dbm[within].astype(float)).with_load(roadms.lit[within])
            telemetry = read_telemetry(link, *sources[name])
            if telemetry.reads(Quantity.OSNR, Quantity.GSNR):
                raise InputError(
                    "an OSNR or GSNR that is read on a line includes the noise of the lines before "
                    "it too. Give powers for a line, and a BER, Q or GSNR by the name of its "
                    "lightpath."
                )
            yield name, fit_telemetry(link, telemetry, taps, passes)


def _left_out(network: Network, unused: np.ndarray) -> list[Diagnostic]:
    """A warning of the lightpaths whose readings are not used."""
    message = (
        f"the readings of {unused.sum()} lightpath(s) are left out, such as "
        f"`{network.lightpaths[int(unused.argmax())].name}`. Each is `added`, or has a BER that "
        f"says only that its GSNR is high, or lies over {_FAR_DB:g} dB from the stated network."
    )
    return [Diagnostic("lightpaths_left_out", message)] * bool(unused.any())


def _typical_snr_db(network: Network, by_ber: np.ndarray) -> float:
    """The SNR that the fit starts from, for the transceivers whose receiver states none."""
    needs = network.arrays.requirements
    measured = np.array([*(bool(mode.max_ber) for mode in needs.modes), False])[needs.running]
    return typical_transceiver_snr_db(ideal_receiver=bool((by_ber & ~measured).any()))


def _finished(
    problem: ReceiversProblem,
    fit: Fit,
    read_db: np.ndarray,
    before_db: np.ndarray,
    snr_db: float,
    lines: dict[str, Calibration],
    notes: list[Diagnostic],
) -> NetworkCalibration:
    """Apply a fit to the network, and summarize it."""
    network, best, links, corrections = problem.network, fit.best.shared, {}, []
    is_shared = network.receiver and network.receiver.transceiver_snr_db is not None
    for index, (line, own_db) in enumerate(zip(network.lines, problem.by_line(best), strict=True)):
        link = network.arrays.loaded.plans.get(index, line.link)
        vector, directions = problem.directions(index, link)
        elements = vector.shifted_elements((own_db @ directions).round(4), network.where(line.name))
        receiver = _with_noisier(link.receiver, snr_db, best[0])
        links[line.name] = link.replace(
            elements=elements, receiver=link.receiver if is_shared else receiver
        )
        flat_db = own_db[[each.degree == 0 for each in CORRECTIONS]] * [
            line.name not in lines,
            1,
            1,
        ]
        keys = ("loss_db", "noise_figure_db", "interference_db")
        corrections.append({"name": line.name} | dict(zip(keys, flat_db.tolist(), strict=True)))
    network = network.with_links(links)
    if network.receiver and is_shared:
        network = network.replace(receiver=_with_noisier(network.receiver, snr_db, best[0]))

    after_db = network_in_service(network, as_stated=True).received().gsnr_db
    residual_db, scatter_db = read_db - after_db, fit.noise.channel_db
    # A linear fit misses a reading that it has not seen by its residual over 1 less its leverage.
    leverage = ((problem.jacobian(best) @ fit.posterior.root) ** 2).sum(1) / scatter_db**2
    held_out_db = (read_db - problem.gsnr_db(best)) / (1 - leverage).clip(1e-3, 1)
    columns = {"read_db": read_db, "before_db": before_db, "after_db": after_db}
    rows = [
        {"name": network.lightpaths[path].name} | {k: float(x[path]) for k, x in columns.items()}
        for path in np.flatnonzero(~np.isnan(read_db)).tolist()
    ]
    suspect = abs(residual_db) > np.maximum(2 * HUBER * scatter_db, _SUSPECT_DB)
    if suspect.any():
        path = int(np.where(suspect, abs(residual_db), 0).argmax())
        message = (
            f"no correction of the lines explains the readings of {suspect.sum()} lightpath(s). "
            f"The receiver of `{network.lightpaths[path].name}` reads {residual_db[path]:+.2f} dB "
            "from the fit."
        )
        notes = [*notes, Diagnostic("lightpaths_unexplained", f"{message} Check its transceivers.")]
    return NetworkCalibration(
        network,
        lines,
        converged=fit.converged and all(each.converged for each in lines.values()),
        diagnostics=notes,
        corrections=corrections,
        lightpaths=rows,
        before=error_figures(read_db - before_db),
        after=error_figures(residual_db),
        held_out=error_figures(held_out_db),
        transceiver_db=float(best[0]),
    )


def _with_noisier(receiver: Receiver, typical_db: float, added_db: float) -> Receiver:
    """A receiver whose transceivers have so much more noise than it states, or than is typical."""
    stated = receiver.transceiver_snr_db
    if isinstance(stated, Table):
        lower = stated.replace(value=np.subtract(stated.value, added_db).round(3))
        return receiver.replace(transceiver_snr_db=lower)
    lower_db = np.subtract(typical_db if stated is None else stated, added_db).round(3)
    return receiver.replace(transceiver_snr_db=lower_db.tolist())
