"""`evaluate`, and the `Result` that the text, the JSON and the figures all show."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from edfa_jax.display import Axes
from edfa_jax.errors import Diagnostic, InputError, located
from edfa_jax.units import to_db, total_dbm
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.draws import sample_link
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import Propagation, propagate_given
from linkopt.evaluation.loads import (
    changes_db,
    line_in_service,
    load_change,
    record_diagnostics,
    survivors,
)
from linkopt.evaluation.margins import (
    carried,
    error_rates,
    mismatches,
    unserved,
    with_formats_of_modes,
)
from linkopt.evaluation.review import review
from linkopt.objectives.base import Targets
from linkopt.objectives.built_in import figures
from linkopt.physics.light import Spectrum
from linkopt.spec.modulation import GAUSSIAN
from linkopt.spec.transceiver import to_01nm_db

if TYPE_CHECKING:
    import pandas as pd

_DOUBTFUL_SNR_NLI_DB = 3.0
"""Below this SNR the interference is half as strong as the signal, and a warning is given. It is
chosen because the Gaussian-noise model takes the interference to be a small perturbation.
"""
_OTHER_PHYSICS_DB = 0.5
"""GNPy's GSNR is said to differ from ours from here. It is half of a common planning margin."""
_OTHER_TOTAL_DB = 0.1
"""A launch this far from the stated `total_dbm` draws a warning. It is chosen to forgive
rounding.
"""
_SHORT_DB = 1e-3
"""A GSNR may fall this far short of the required one. It is chosen to forgive single precision."""
_INTERVAL_DRAWS, _FEWEST_DRAWS = 512, 100
"""The draws behind the intervals, on most links and on the largest. They are chosen for speed:
they put the ends of a 90% interval within about 0.1 and 0.2 standard deviations.
"""
_MOST_DRAWN_COUPLINGS = 1.5e10
"""The most work for the intervals, as draws times stages times channels squared. It is chosen to
bound their time, so larger links take fewer draws.
"""
_DERIVED = (
    "snr_scattering_db",
    "osnr_01nm_db",
    "gsnr_01nm_db",
    "dispersion_ps_nm",
    "pmd_ps",
    "pdl_db",
    "latency_ms",
    "ber",
    "q_db",
)
"""The further arrays over the channels that a result has."""
_RECEIVED = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")
"""The arrays of a `Spectrum` that a result has as its own fields."""


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a link delivers, as `evaluate` returns it.

    Arrays are NumPy's, with the channels last and in ascending frequency. They are NaN on dark
    channels. Ratios are in the signal's bandwidth, and infinite where that noise is absent. A
    notebook shows the summary as a table.

    Attributes:
        link: The link that was evaluated, with the launch and the load that were sent.
        modulated: The same link with the formats of the modes that its channels carry.
        signal_dbm: The received signal, (channels,).
        total_dbm: The signal and the noise in each slot, as a monitor reads them, (channels,).
        osnr_db: The signal over the ASE and the transceiver's optical noise, (channels,).
        snr_nli_db: The signal over the nonlinear interference, (channels,).
        snr_scattering_db: The signal over the noise of guided-acoustic-wave and double Rayleigh
            scattering, and of equalizers' crosstalk, (channels,).
        gsnr_db: The signal over all noise, (channels,).
        along: The spectrum after each element, (elements, channels). Its dark channels are marked
            by `lit`, and are not NaN.
        tables: The rows that the elements report, by the table's name, such as `amplifiers`.
        diagnostics: The warnings, each with a `code`, a `message` and its `elements`.
        before: The line in service, or under the earlier load, that `load_change` compares with. It
            is None if the link states no live channels.
    """

    link: Link
    modulated: Link
    signal_dbm: np.ndarray
    total_dbm: np.ndarray
    osnr_db: np.ndarray
    snr_nli_db: np.ndarray
    snr_scattering_db: np.ndarray
    gsnr_db: np.ndarray
    along: Spectrum
    tables: dict[str, list[dict[str, Any]]]
    diagnostics: list[Diagnostic]
    before: Link | None

    @property
    def warnings(self) -> list[str]:
        """The messages of the `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    @property
    def amplifiers(self) -> list[dict[str, Any]]:
        """Each amplifier's settings, and its total input and output."""
        return self.tables["amplifiers"]

    @property
    def excursions(self) -> list[dict[str, Any]]:
        """Each power or setting outside the range that its model was measured in."""
        return self.tables["excursions"]

    @property
    def unit_excursions(self) -> list[dict[str, Any]]:
        """Each power or setting at which only other units of the make were measured."""
        return self.tables.get("unit_excursions", [])

    @property
    def leaning(self) -> list[dict[str, Any]]:
        """The `unit_excursions`, under the name that release 0.4.0 gave them."""
        return self.unit_excursions

    @property
    def pumped_spans(self) -> list[dict[str, Any]]:
        """Each Raman-pumped span's on-off gain, effective noise figure and powers along it."""
        return self.tables.get("pumped_spans", [])

    @property
    def modulation(self) -> list[str]:
        """The format that each channel's interference was worked out for.

        It is "gaussian" where none is stated, for channels filled with ASE, and under GNPy's
        conventions. It is "shaped" where moments are stated.
        """
        formats = self.modulated.formats if self.link.physics.whole_band else ()
        names = [each if isinstance(each, str) else "shaped" for each in formats]
        return names or [GAUSSIAN] * len(self.frequency_thz)

    @property
    def simulated_models(self) -> bool:
        """Whether any model was trained on simulated data."""
        return any(make.info.simulated for make in self.link.makes if make)

    @property
    def frequency_thz(self) -> np.ndarray:
        """The channels' centers, ascending, (channels,)."""
        return self.link.frequency_thz

    @property
    def launch_dbm(self) -> np.ndarray:
        """The power that was sent in each channel, (channels,)."""
        return on_lit(self.link, self.link.launch_dbm)

    @cached_property
    def summary(self) -> dict[str, float]:
        """The result in a few figures, over the channels that carry traffic.

        They are `ripple_db` (peak to peak), `min_gsnr_db`, `capacity_tbps`, `osnr_spread_db` and
        `total_launch_dbm`. Where the receiver states a required GSNR, a target shape or modes,
        there are also `min_margin_db`, `shape_error_db` or `throughput_tbps`.
        """
        return summarize(self.modulated, self._received)

    @cached_property
    def modes(self) -> dict[str, Any]:
        """What each channel carries. It is empty if no modes are stated.

        It holds each channel's fastest `mode`, its `rate_gbps`, its `margin_db`, and the `limit`
        that keeps it from a faster one. `budget` holds the lines between the GSNR and that margin.
        A channel with no mode has those of its least demanding one.
        """
        return carried(self.modulated, self._received) if self.link.receiver.modes else {}

    @property
    def osnr_01nm_db(self) -> np.ndarray:
        """The OSNR in 0.1 nm, as data sheets state it, (channels,)."""
        return self.osnr_db + to_01nm_db(self.link.baud_gbd)

    @property
    def gsnr_01nm_db(self) -> np.ndarray:
        """The GSNR in 0.1 nm, (channels,)."""
        return self.gsnr_db + to_01nm_db(self.link.baud_gbd)

    @property
    def dispersion_ps_nm(self) -> np.ndarray:
        """The chromatic dispersion at the receiver, (channels,)."""
        return on_lit(self.link, self.link.impairments.dispersion_ps_nm)

    @property
    def pmd_ps(self) -> np.ndarray:
        """The polarization-mode dispersion, as the mean differential group delay, (channels,)."""
        return on_lit(self.link, self.link.impairments.pmd_ps)

    @property
    def pdl_db(self) -> np.ndarray:
        """The polarization-dependent loss, (channels,)."""
        return on_lit(self.link, self.link.impairments.pdl_db)

    @property
    def latency_ms(self) -> np.ndarray:
        """The delay in the fibers, (channels,)."""
        return on_lit(self.link, self.link.impairments.latency_ms)

    @property
    def ber(self) -> np.ndarray:
        """The pre-FEC bit error ratio, (channels,). It is NaN where the modulation is unknown."""
        return self._error_rates[0]

    @property
    def q_db(self) -> np.ndarray:
        """The Q-factor that goes with `ber`, as 20·log10(Q), (channels,)."""
        return self._error_rates[1]

    @cached_property
    def _error_rates(self) -> tuple[np.ndarray, np.ndarray]:
        """`ber` and `q_db`."""
        return error_rates(self.modulated, self._received)

    @cached_property
    def load_change(self) -> dict[str, Any] | None:
        """How far the live channels lie from where they are in `before`, or None without that.

        It holds `signal_change_db` and `gsnr_change_db`, each (channels,) and NaN on the other
        channels; the count of `survivors`; and their `largest_move_db` of power and
        `largest_loss_db` of GSNR.
        """
        if self.before is None:
            return None
        surviving = survivors(self.before, self.link)
        return load_change(self._before[1].received, self._received, surviving)

    @cached_property
    def intervals(self) -> dict[str, np.ndarray] | None:
        """90% intervals from the uncertainty of the models and of any calibration.

        They are keyed by the names of the received spectra, each (2, channels), and of the
        summary's figures, each (2,). The lower end comes first. They are drawn on first use. A link
        with no learned amplifier or calibration gives None.
        """
        if not (any(self.link.makes) or self.link.posterior):
            return None
        return {key: rows[[0, 2]] for key, rows in self._quantiles.items()}

    @property
    def expected(self) -> dict[str, float] | None:
        """The median of each summary figure over the models' uncertainty, or None if there is none.

        The worst channel's GSNR is lower here than in `summary`, because an error in any channel
        can lower it.
        """
        if not self.intervals:
            return None
        return {key: float(rows[1]) for key, rows in self._quantiles.items() if rows.ndim == 1}

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields that `--json` prints, with arrays still as NumPy's.

        Args:
            along: Whether to include the spectrum after every element.
        """
        names = ["frequency_thz", "launch_dbm", *_RECEIVED, "summary", "warnings"]
        names += [*_DERIVED, "modulation", "expected", "intervals", "load_change"]
        fields = {name: getattr(self, name) for name in names} | self.modes | self.tables
        if self.unit_excursions:
            fields["leaning"] = self.leaning
        fields["diagnostics"] = [diagnostic._asdict() for diagnostic in self.diagnostics]
        fields["simulated_models"] = self.simulated_models
        if along:
            labels = [context.label for context in self.link.contexts]
            spectra = {name: on_lit(self.link, getattr(self.along, name)) for name in _RECEIVED}
            fields["along"] = {"label": labels, **spectra}
        return fields

    def to_dataframe(self) -> "pd.DataFrame":
        """The channels as a table.

        Returns:
            One row per channel: `frequency_thz`, `launch_dbm` and the received values. Any modes
            add their columns, and any intervals add such columns as `gsnr_low_db`, `gsnr_high_db`.
        """
        import pandas as pd

        columns = {
            name: getattr(self, name)
            for name in ("frequency_thz", "launch_dbm", *_RECEIVED, *_DERIVED)
        }
        for name, ends in (self.intervals or {}).items():
            if name in _RECEIVED:
                quantity, _, unit = name.rpartition("_")
                columns |= {f"{quantity}_low_{unit}": ends[0], f"{quantity}_high_{unit}": ends[1]}
        return pd.DataFrame(columns | {k: v for k, v in self.modes.items() if k != "budget"})

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw each channel's GSNR, or its received signal if the link adds no noise.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes. `linkopt.plots` has more figures.
        """
        name = "plot_gsnr" if np.isfinite(self.gsnr_db).any() else "plot_received"
        return resolve_name(f"linkopt.plots:{name}")(self, axes)

    def _repr_html_(self) -> str:
        """The headline and the summary's table, for a notebook."""
        return resolve_name("linkopt.reporting.headline:notebook_html")(self)

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={value:.3f}" for key, value in self.summary.items())
        return f"{type(self).__name__}({figures})"

    @property
    def _received(self) -> Spectrum:
        """The received arrays as one `Spectrum`."""
        return Spectrum._make([*(getattr(self, name) for name in _RECEIVED), self.link.loading.lit])

    @cached_property
    def _before(self) -> tuple[Link, Propagation]:
        """`before` with the formats of its modes, and what it delivers."""
        assert self.before is not None
        return with_formats_of_modes(self.before)

    @cached_property
    def _drawn(self) -> Spectrum:
        """The received spectrum in each draw of the link, (draws, channels)."""
        return draw_received(self.modulated)

    @cached_property
    def _quantiles(self) -> dict[str, Float[np.ndarray, "quantiles ..."]]:
        """The 5th, 50th and 95th percentile of each spectrum and figure, over draws of the link."""
        link, spectra = self.modulated, self._drawn
        names = (name for name in _RECEIVED if name != "snr_nli_db")
        drawn = {name: on_lit(link, getattr(spectra, name)) for name in names}
        drawn |= figures(spectra, Targets.of(link))
        if self.before is not None:
            before = draw_received(self._before[0])
            drawn |= changes_db(before, spectra, survivors(self.before, link))
        return {
            name: np.percentile(values, (5, 50, 95), axis=0, method="nearest")
            for name, values in drawn.items()
        }


def draw_received(link: Link) -> Spectrum:
    """Draw the received spectrum over the models' uncertainty, as often as the link's size allows.

    Links that differ only in their launch and settings get the same draws.
    """
    return sample_link(link, count=draw_count(link), seed=link.robust.seed, conditions=False)


def draw_count(*links: Link) -> int:
    """How many draws of a link, or of a network's lines, stand behind its intervals."""
    couplings = sum(link.layout.stage_count * len(link.frequency_thz) ** 2 for link in links)
    affordable = _MOST_DRAWN_COUPLINGS / couplings
    return int(np.clip(affordable, _FEWEST_DRAWS, _INTERVAL_DRAWS))


def on_lit(link: Link, values: np.ndarray) -> np.ndarray:
    """Values per channel, with NaN on the dark ones."""
    return np.where(link.loading.lit, np.asarray(values, float), np.nan)


def summarize(link: Link, received: Spectrum) -> dict[str, float]:
    """The figures of `Result.summary`, for a spectrum that a link's launch gave."""
    summary = figures(received, Targets.of(link))
    summary["total_launch_dbm"] = total_dbm(link.launch_dbm[link.loading.lit])
    return {key: float(value) for key, value in summary.items()}


@or_network("linkopt.network.results:evaluate_network")
def evaluate(
    link: Link, launch_dbm: Any = None, *, lit: Any = None, lit_before: Any = None
) -> Result:
    """Send a launch through a link, and report what arrives.

    Unlike `Link.propagate`, it checks each element against the range of its model. It cannot be
    traced by JAX.

    Args:
        link: The link. A `Network` goes to `evaluate_network`, which has further arguments.
        launch_dbm: One power for all channels, or one for each, (channels,). NaN or minus infinity
            is a dark channel. The default is the link's own launch.
        lit: Which channels are on, (channels,). The default is the link's own load.
        lit_before: Which channels were on before, (channels,), with the same default. If this or
            `lit` is given, the result's `load_change` compares the two loads.

    Returns:
        The received spectra, a summary, intervals and warnings.

    Raises:
        InputError: If an argument does not fit the channels, or if the answer would be false, as
            when a power leaves ±250 dBm or a model does not hold.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link, repeat
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> link = Link(Channels(first_thz=191.4, spacing_ghz=200, count=24), repeat(span, count=5))
        >>> result = evaluate(link, launch_dbm=-1)
        >>> round(result.summary["total_launch_dbm"], 1)
        12.8
        >>> 22 < result.summary["min_gsnr_db"] < 25
        True
        >>> result.along.gsnr_db.shape, result.warnings
        ((10, 24), [])
    """
    given, link = link, link if launch_dbm is None else link.with_launch(launch_dbm)
    if lit is None and lit_before is None:
        return evaluate_against(link, line_in_service(given))
    after, before = (link if mask is None else link.with_load(mask) for mask in (lit, lit_before))
    return evaluate_against(after, before)


def evaluate_against(link: Link, before: Link | None) -> Result:
    """Evaluate a link at its own launch and load.

    `before` is the line in service, or the same link under an earlier load, or None.
    """
    modulated, seen = with_formats_of_modes(link)
    tables, diagnostics = review(link, seen)
    diagnostics += record_diagnostics(link)
    if before is not None:
        with located("under the earlier load"):
            earlier = review(before, propagate_given(before)).diagnostics
        diagnostics += [
            diagnostic._replace(message=f"under the earlier load, {diagnostic.message}")
            for diagnostic in earlier
            if diagnostic not in diagnostics
        ]
    received = {name: on_lit(link, getattr(seen.received, name)) for name in _RECEIVED}
    with np.errstate(divide="ignore"):
        received["snr_scattering_db"] = on_lit(link, -to_db(seen.scattered))
    result = Result(
        link,
        modulated,
        **received,
        along=seen.along,
        tables=tables,
        diagnostics=diagnostics,
        before=before,
    )
    result.diagnostics.extend([*_receiver_diagnostics(result), *_against_accurate_physics(result)])
    return result


def _receiver_diagnostics(result: Result) -> Iterator[Diagnostic]:
    """What the user should know of the launch and of the far end, rather than of one element."""
    link, counted = result.link, result.link.loading.counted
    held_dbm, sent_dbm = link.launch.total_dbm, total_dbm(link.launch_dbm[link.loading.lit])
    if held_dbm is not None and abs(held_dbm - sent_dbm) > _OTHER_TOTAL_DB:
        yield Diagnostic(
            "total_not_sent",
            f"the launch is taken from `power_dbm`, which totals {sent_dbm:.2f} dBm; only "
            f"`optimize` holds `total_dbm` = {held_dbm:g}. Remove `power_dbm` to send that total.",
        )
    if (worst_db := result.snr_nli_db[counted].min()) < _DOUBTFUL_SNR_NLI_DB:
        yield Diagnostic(
            "strong_interference",
            f"nonlinear interference rivals the signal (SNR {worst_db:.1f} dB), "
            "where the Gaussian-noise model is only a rough guide.",
        )
    if link.receiver.required_gsnr_db is not None:
        short = counted & (result.gsnr_db < Targets.of(link).required_gsnr_db - _SHORT_DB)
        if short.any():
            message = f"{short.sum()} channel(s) fall short of `required_gsnr_db`."
            yield Diagnostic("below_required_gsnr", message)
    yield from mismatches(link, result.modes)
    if result.modes:
        yield from unserved(link, result._received, result.modes)


def _against_accurate_physics(result: Result) -> Iterator[Diagnostic]:
    """Under GNPy's conventions, a warning where their GSNR is far from the accurate physics'."""
    link = result.link
    if link.physics.whole_band:
        return
    try:
        accurate = propagate_given(link.replace(physics=link.physics.replace(conventions=None)))
    except InputError as error:
        message = f"GNPy's figures could not be checked against the accurate physics: {error}"
        yield Diagnostic("gnpy_conventions_unchecked", message)
        return
    judged = link.loading.counted & np.isfinite(result.gsnr_db)
    excess_db = np.subtract(
        result.gsnr_db, accurate.received.gsnr_db, where=judged, out=0.0 * judged
    )
    if count := (abs(excess_db) > _OTHER_PHYSICS_DB).sum():
        worst = np.nanargmax(abs(excess_db))
        yield Diagnostic(
            "gnpy_conventions_differ",
            f"under GNPy's conventions, the GSNR of {count} channel(s) is over "
            f"{_OTHER_PHYSICS_DB:g} dB from that of the accurate physics. At "
            f"{link.frequency_thz[worst]:g} THz it is {abs(excess_db[worst]):.1f} dB too "
            f"{'high' if excess_db[worst] > 0 else 'low'}. Remove `conventions` in [physics] for "
            "the accurate figures.",
        )
