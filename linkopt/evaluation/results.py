"""Evaluating a link: one result that text, JSON and figures all render."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edfa_jax.units import total_dbm
from linkopt.cascade.draws import sample_link
from linkopt.cascade.link import Link
from linkopt.evaluation.review import observe, review
from linkopt.objectives import Wishes, capacity_tbps
from linkopt.physics.light import Spectrum

_DOUBTFUL_SNR_NLI_DB = 3.0
_INTERVAL_DRAWS = 512
_RECEIVED = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a link delivers. Arrays are NumPy, with channels last in ascending frequency."""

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
    warnings: list[str]

    @property
    def amplifiers(self) -> list[dict[str, Any]]:
        """Each amplifier's settings, and its total input and output."""
        return self.tables["amplifiers"]

    @property
    def excursions(self) -> list[dict[str, Any]]:
        """Each power or setting outside the range that its model was measured in."""
        return self.tables["excursions"]

    @property
    def frequency_thz(self) -> np.ndarray:
        return self.link.frequency_thz

    @property
    def launch_dbm(self) -> np.ndarray:
        return self.link.launch_dbm

    @cached_property
    def summary(self) -> dict[str, float]:
        """`ripple_db`, `min_gsnr_db` and `capacity_tbps`, and more where the link states wishes."""
        return summarize(self.link, self.launch_dbm, self.signal_dbm, self.osnr_db, self.gsnr_db)

    @cached_property
    def intervals(self) -> dict[str, np.ndarray] | None:
        """90% intervals from the models' uncertainty, with the lower and upper end as two rows.

        They are computed on first use. A link with no learned amplifier has none.
        """
        if not any(self.link.makes):
            return None
        seed = self.link.robust.seed
        spectra = sample_link(self.link, count=_INTERVAL_DRAWS, seed=seed, conditions=False)
        drawn = {name: getattr(spectra, name) for name in _RECEIVED if name != "snr_nli_db"}
        drawn |= {"min_gsnr_db": spectra.gsnr_db.min(1), "ripple_db": np.ptp(spectra.signal_dbm, 1)}
        return {
            name: np.percentile(values.astype(float), (5, 95), axis=0, method="nearest")
            for name, values in drawn.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON result."""
        names = ["frequency_thz", "launch_dbm", *_RECEIVED, "summary", "warnings"]
        fields = {name: getattr(self, name) for name in [*names, "intervals"]}
        simulated = any(make.info.simulated for make in self.link.makes if make)
        return fields | self.tables | {"simulated_models": simulated}

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={value:.3f}" for key, value in self.summary.items())
        return f"{type(self).__name__}({figures})"


def summarize(
    link: Link,
    launch_dbm: np.ndarray,
    signal_dbm: np.ndarray,
    osnr_db: np.ndarray,
    gsnr_db: np.ndarray,
) -> dict[str, float]:
    """A received spectrum in a few figures."""
    wishes = Wishes.of(link)
    summary = {
        "ripple_db": np.ptp(signal_dbm),
        "min_gsnr_db": gsnr_db.min(),
        "capacity_tbps": capacity_tbps(gsnr_db, wishes.baud_gbd).sum(),
        "osnr_spread_db": np.ptp(osnr_db) if np.isfinite(osnr_db).all() else np.inf,
        "total_launch_dbm": total_dbm(launch_dbm),
    }
    if link.receiver.required_gsnr_db is not None:
        summary["min_margin_db"] = (gsnr_db - wishes.required_gsnr_db).min()
    if wishes.target_shape_db.any():
        summary["shape_error_db"] = np.ptp(signal_dbm - wishes.target_shape_db)
    return {key: float(value) for key, value in summary.items()}


def evaluate(link: Link, launch_dbm: Any = None) -> Result:
    """Send the link's launch, or another. Raises `InputError` where the answer would be false."""
    link = link if launch_dbm is None else link.with_launch(launch_dbm)
    seen = observe(link)
    tables, warnings = review(link, seen)
    return Result(
        link=link,
        **{name: getattr(seen.received, name).astype(float) for name in _RECEIVED},
        along=seen.along,
        tables=tables,
        warnings=warnings + _caveats(link, seen.received),
    )


def _caveats(link: Link, received: Spectrum) -> list[str]:
    caveats = []
    held_dbm, sent_dbm = link.launch.total_dbm, total_dbm(link.launch_dbm)
    if held_dbm is not None and abs(held_dbm - sent_dbm) > 0.1:
        caveats.append(
            f"the launch is `power_dbm`, which totals {sent_dbm:.2f} dBm; only `optimize` holds "
            f"`total_dbm` = {held_dbm:g}. Remove `power_dbm` to send that total."
        )
    if received.snr_nli_db.min() < _DOUBTFUL_SNR_NLI_DB:
        caveats.append(
            f"nonlinear interference rivals the signal (SNR {received.snr_nli_db.min():.1f} dB), "
            "where the Gaussian-noise model is only a rough guide."
        )
    if link.receiver.required_gsnr_db is not None:
        short = received.gsnr_db < Wishes.of(link).required_gsnr_db - 1e-3
        if short.any():
            caveats.append(f"{short.sum()} channel(s) fall short of `required_gsnr_db`.")
    return caveats
