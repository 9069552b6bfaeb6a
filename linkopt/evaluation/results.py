"""Evaluating a link: one result that text, JSON and figures all render."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from edfa_jax.display import Axes, html_table
from edfa_jax.errors import Diagnostic, located
from edfa_jax.units import total_dbm
from linkopt.cascade.draws import sample_link
from linkopt.cascade.link import Link
from linkopt.evaluation.loads import before_adding, changes_db, load_change, survivors
from linkopt.evaluation.review import propagate_given, review
from linkopt.objectives.base import Targets
from linkopt.objectives.built_in import figures
from linkopt.objectives.modes import carried
from linkopt.physics.light import Spectrum

if TYPE_CHECKING:
    import pandas as pd

_DOUBTFUL_SNR_NLI_DB = 3.0
_OTHER_TOTAL_DB = 0.1
_SHORT_DB = 1e-3
_INTERVAL_DRAWS, _FEWEST_DRAWS = 512, 100
_MOST_DRAWN_COUPLINGS = 1.5e10
"""Draws times stages times channels squared. Larger links take fewer draws."""
_RECEIVED = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a link delivers. Arrays are NumPy, with channels last in ascending frequency.

    They are NaN on dark channels.
    """

    link: Link
    signal_dbm: np.ndarray
    total_dbm: np.ndarray
    osnr_db: np.ndarray
    """Infinite where that noise is absent, like the next two."""
    snr_nli_db: np.ndarray
    gsnr_db: np.ndarray
    along: Spectrum
    """After each element, as (elements, channels)."""
    tables: dict[str, list[dict[str, Any]]]
    """What the elements report, such as `amplifiers` and `excursions`."""
    diagnostics: list[Diagnostic]
    before: Link | None
    """The link under the load that `load_change` compares with."""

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
    def leaning(self) -> list[dict[str, Any]]:
        """Each power or setting at which only other units of the make were measured."""
        return self.tables.get("leaning", [])

    @property
    def pumped_spans(self) -> list[dict[str, Any]]:
        """Each Raman-pumped span's on-off gain, effective noise figure and powers along it."""
        return self.tables.get("pumped_spans", [])

    @property
    def simulated_models(self) -> bool:
        """Whether any model was trained on simulated data."""
        return any(make.info.simulated for make in self.link.makes if make)

    @property
    def frequency_thz(self) -> np.ndarray:
        return self.link.frequency_thz

    @property
    def launch_dbm(self) -> np.ndarray:
        return on_lit(self.link, self.link.launch_dbm)

    @cached_property
    def summary(self) -> dict[str, float]:
        """`ripple_db`, `min_gsnr_db` and `capacity_tbps`, and more for any stated targets."""
        return summarize(self.link, self._received)

    @cached_property
    def modes(self) -> dict[str, Any]:
        """With `[receiver] modes`: each channel's `mode`, `rate_gbps` and `margin_db`."""
        link = self.link
        gsnr_db = np.where(link.loading.counted, self.gsnr_db, np.nan)
        return carried(link.receiver, link.baud_gbd, gsnr_db) if link.receiver.modes else {}

    @cached_property
    def load_change(self) -> dict[str, Any] | None:
        """How far the channels moved that were lit before too."""
        if self.before is None:
            return None
        surviving = survivors(self.before, self.link)
        return load_change(propagate_given(self.before).received, self._received, surviving)

    @cached_property
    def intervals(self) -> dict[str, np.ndarray] | None:
        """90% intervals from the models' uncertainty, with the lower and upper end as two rows.

        They are computed on first use. A link with no learned amplifier or calibration has none.
        """
        if not (any(self.link.makes) or self.link.posterior):
            return None
        return {key: rows[[0, 2]] for key, rows in self._quantiles.items()}

    @property
    def expected(self) -> dict[str, float] | None:
        """The median of each figure over the models' uncertainty.

        Errors push a worst case only one way, so this is worse than the `summary`.
        """
        if not self.intervals:
            return None
        return {key: float(rows[1]) for key, rows in self._quantiles.items() if rows.ndim == 1}

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields of the JSON result. `along` holds the spectrum after every element."""
        names = ["frequency_thz", "launch_dbm", *_RECEIVED, "summary", "warnings"]
        names += ["expected", "intervals", "load_change"]
        fields = {name: getattr(self, name) for name in names} | self.modes | self.tables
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
            name: getattr(self, name) for name in ("frequency_thz", "launch_dbm", *_RECEIVED)
        }
        for name, ends in (self.intervals or {}).items():
            if name in _RECEIVED:
                quantity, _, unit = name.rpartition("_")
                columns |= {f"{quantity}_low_{unit}": ends[0], f"{quantity}_high_{unit}": ends[1]}
        return pd.DataFrame(columns | self.modes)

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
        caption = f"{len(self.frequency_thz)} channels; {len(self.diagnostics)} warning(s)"
        return html_table(caption, *resolve_name("linkopt.reporting.wording:summary_table")(self))

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={value:.3f}" for key, value in self.summary.items())
        return f"{type(self).__name__}({figures})"

    @property
    def _received(self) -> Spectrum:
        return Spectrum._make([*(getattr(self, name) for name in _RECEIVED), self.link.loading.lit])

    @cached_property
    def _quantiles(self) -> dict[str, Float[np.ndarray, "quantiles ..."]]:
        def sample(link: Link) -> Spectrum:
            affordable = _MOST_DRAWN_COUPLINGS / (
                link.layout.stage_count * len(link.frequency_thz) ** 2
            )
            count = int(np.clip(affordable, _FEWEST_DRAWS, _INTERVAL_DRAWS))
            return sample_link(link, count=count, seed=link.robust.seed, conditions=False)

        link, spectra = self.link, sample(self.link)
        names = (name for name in _RECEIVED if name != "snr_nli_db")
        drawn = {name: on_lit(link, getattr(spectra, name)) for name in names}
        drawn |= figures(spectra, Targets.of(link))
        if self.before is not None:
            drawn |= changes_db(sample(self.before), spectra, survivors(self.before, link))
        return {
            name: np.percentile(values, (5, 50, 95), axis=0, method="nearest")
            for name, values in drawn.items()
        }


def on_lit(link: Link, values: np.ndarray) -> np.ndarray:
    """Values per channel, with NaN on the dark ones."""
    return np.where(link.loading.lit, np.asarray(values, float), np.nan)


def summarize(link: Link, received: Spectrum) -> dict[str, float]:
    """A received spectrum in a few figures."""
    summary = figures(received, Targets.of(link))
    summary["total_launch_dbm"] = total_dbm(link.launch_dbm[link.loading.lit])
    return {key: float(value) for key, value in summary.items()}


def evaluate(
    link: Link, launch_dbm: Any = None, *, lit: Any = None, lit_before: Any = None
) -> Result:
    """Send the link's launch, or another. Raises `InputError` where the answer would be false.

    A channel is dark where `lit` is false, or where its launch is NaN or minus infinity. With `lit`
    or `lit_before`, which both default to the link's own load, the result has a `load_change`.
    """
    link = link if launch_dbm is None else link.with_launch(launch_dbm)
    if lit is None and lit_before is None:
        return evaluate_against(link, before_adding(link))
    after, before = (link if mask is None else link.with_load(mask) for mask in (lit, lit_before))
    return evaluate_against(after, before)


def evaluate_against(link: Link, before: Link | None) -> Result:
    """`evaluate`, for a link that states its launch and its load."""
    seen = propagate_given(link)
    tables, diagnostics = review(link, seen)
    if before is not None:
        with located("under the earlier load"):
            earlier = review(before, propagate_given(before)).diagnostics
        diagnostics += [
            diagnostic._replace(message=f"under the earlier load, {diagnostic.message}")
            for diagnostic in earlier
            if diagnostic not in diagnostics
        ]
    received = {name: on_lit(link, getattr(seen.received, name)) for name in _RECEIVED}
    result = Result(
        link, **received, along=seen.along, tables=tables, diagnostics=diagnostics, before=before
    )
    result.diagnostics.extend(_receiver_diagnostics(result))
    return result


def _receiver_diagnostics(result: Result) -> Iterator[Diagnostic]:
    """What the user should know of the launch and of the far end, rather than of one element."""
    link, counted = result.link, result.link.loading.counted
    held_dbm, sent_dbm = link.launch.total_dbm, total_dbm(link.launch_dbm[link.loading.lit])
    if held_dbm is not None and abs(held_dbm - sent_dbm) > _OTHER_TOTAL_DB:
        yield Diagnostic(
            "total_not_sent",
            f"the launch is `power_dbm`, which totals {sent_dbm:.2f} dBm; only `optimize` holds "
            f"`total_dbm` = {held_dbm:g}. Remove `power_dbm` to send that total.",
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
    if result.modes and (unserved := counted & (result.modes["rate_gbps"] == 0)).any():
        yield Diagnostic(
            "no_mode",
            f"{unserved.sum()} channel(s), the first at {link.frequency_thz[unserved][0]:g} THz, "
            "carry none of the `modes`.",
        )
