"""Evaluating a link: one result that text, JSON and figures all render."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import total_dbm
from linkopt.amplifier import DEFAULT_NOISE_FIGURE_DB, Reading
from linkopt.cascade.draws import sample_link
from linkopt.cascade.limits import find_excursions
from linkopt.cascade.line import SLOTS, Line, Offsets, along, transmit
from linkopt.cascade.link import Link
from linkopt.cascade.programs import run
from linkopt.fiber import BREAKDOWN_SHARE, RAMAN_REACH_THZ
from linkopt.objectives import Wishes, capacity_tbps
from linkopt.physics.light import Spectrum

LOST_DBM = -250.0
_DOUBTFUL_SNR_NLI_DB = 3.0
_NOISELESS_DB = -50.0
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
    amplifiers: list[dict[str, Any]]
    """Each amplifier's total input and output."""
    excursions: list[dict[str, Any]]
    """Each power or setting outside the range that its model was measured in."""
    warnings: list[str]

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
        names += ["intervals", "amplifiers", "excursions"]
        simulated = any(make.info.simulated for make in self.link.makes if make)
        return {name: getattr(self, name) for name in names} | {"simulated_models": simulated}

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


def observe(link: Link) -> tuple[Spectrum, Spectrum, Reading, np.ndarray]:
    """The spectrum at the end and after each slot; amplifiers' totals; each span's worst NLI."""
    return jax.tree.map(np.asarray, run(_observe, link.padded_line, link.launch_dbm))


def _observe(line: Line, launch_dbm: Any) -> Any:
    lit = jnp.ones(len(launch_dbm), bool)
    received, probes = transmit(line, launch_dbm, lit, Offsets(), lambda probe: probe)
    return received, along(probes.light, lit), probes.amplifier, probes.interference.max(1)


def evaluate(link: Link, launch_dbm: Any = None) -> Result:
    """Send the link's launch, or another. Raises `InputError` where the answer would be false."""
    link = link if launch_dbm is None else link.with_launch(launch_dbm)
    received, slots, readings, interference = observe(link)
    spectra = Spectrum(*(rows[link.places] for rows in slots))
    stages = link.places // SLOTS
    _refuse_meaningless(link, spectra, interference[stages])
    excursions, warnings = find_excursions(link, readings)
    amplifiers = [
        {
            "element": index + 1,
            "label": link.label(index),
            "input_dbm": float(readings.input_dbm[stages[index]]),
            "output_dbm": float(readings.output_dbm[stages[index]]),
        }
        for index, _, _ in link.amplifiers
    ]
    return Result(
        link=link,
        **{name: getattr(received, name).astype(float) for name in _RECEIVED},
        along=spectra,
        amplifiers=amplifiers,
        excursions=excursions,
        warnings=warnings + _caveats(link, received),
    )


def _refuse_meaningless(link: Link, spectra: Spectrum, interference: np.ndarray) -> None:
    broken = interference > BREAKDOWN_SHARE
    lost = ~((spectra.signal_dbm > LOST_DBM) & (spectra.total_dbm < -LOST_DBM))
    for index in np.flatnonzero(broken | lost.any(1)).tolist():
        place = link.where(link.label(index))
        if broken[index]:
            raise InputError(
                f"{place}: at this power the nonlinear interference model breaks down; over "
                f"{BREAKDOWN_SHARE:.0%} of a channel would turn into noise in this one span. "
                "Lower the launch, or the gains before it."
            )
        raise InputError(
            f"{place}: by here the power at {link.frequency_thz[lost[index]][0]:g} THz is beyond "
            f"±{-LOST_DBM:g} dBm. Check the lengths, losses and gains before it."
        )


def _caveats(link: Link, received: Spectrum) -> list[str]:
    caveats = []
    assumed = [
        index
        for index, element, make in link.amplifiers
        if element.noise_figure_db is None and not (make and make.info.has_noise_figure)
    ]
    if assumed:
        caveats.append(
            f"{len(assumed)} amplifier(s), the first being {link.label(assumed[0])}, have no "
            f"stated or learned noise figure, so {DEFAULT_NOISE_FIGURE_DB:g} dB is assumed. "
            "State `noise_figure_db`."
        )
    for index, element, _ in link.amplifiers:
        figure_db = element.noise_figure_db
        if isinstance(figure_db, float) and _NOISELESS_DB < figure_db < 0:
            caveats.append(f"{link.label(index)}: no EDFA has a noise figure of {figure_db:g} dB.")
            break
    for group in link.band_groups:
        if missed := np.count_nonzero(link.coverage(group) == 0):
            caveats.append(f"{link.label(group[0])}: {missed} channel(s) pass by it unamplified.")
            break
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
    if link.physics.raman and np.ptp(link.frequency_thz) > RAMAN_REACH_THZ:
        caveats.append(f"Raman gain is left out for offsets above {RAMAN_REACH_THZ:g} THz.")
    if link.receiver.required_gsnr_db is not None:
        short = received.gsnr_db < Wishes.of(link).required_gsnr_db - 1e-3
        if short.any():
            caveats.append(f"{short.sum()} channel(s) fall short of `required_gsnr_db`.")
    return caveats
