"""Attenuation profiles for a WaveShaper, in its `.wsp` format."""

import re
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.units import is_optical

Channels = Float[np.ndarray, " channels"]

CALIBRATED_DB = 30.0
BLOCKING_DB = 40.0
"""The instrument blocks a frequency that asks for more than this."""
RANGES_THZ = {"C": (191.25, 196.275), "L": (186.35, 191.0)}


class Shaper(NamedTuple):
    """An instrument's range. A profile covers all of it: a row left out keeps its old setting."""

    low_thz: float
    high_thz: float

    @classmethod
    def holding(
        cls,
        frequency_thz: Channels,
        width_ghz: ArrayLike = 0.0,
        stated: str | tuple[float, float] | None = None,
    ) -> "Shaper":
        """The stated range, or the preset with most of the channels. All must lie inside it."""
        shapers = [cls(*_range_thz(choice)) for choice in ([stated] if stated else RANGES_THZ)]
        outside = {s: s.room_ghz(frequency_thz) < np.maximum(width_ghz, 1) for s in shapers}
        shaper = min(shapers, key=lambda candidate: outside[candidate].sum())
        if outside[shaper].any():
            raise InputError(
                f"{outside[shaper].sum()} channel(s), the first at "
                f"{frequency_thz[outside[shaper]][0]:g} THz, do not lie within the WaveShaper's "
                f"range of {shaper.low_thz:g} to {shaper.high_thz:g} THz. Leave them out, or state "
                "your instrument's range, as in --range 191.1:196.46."
            )
        return shaper

    def room_ghz(self, frequency_thz: Channels) -> Channels:
        """The widest slot about each frequency that stays inside the range."""
        nearest_thz = np.minimum(frequency_thz - self.low_thz, self.high_thz - frequency_thz)
        return np.round(2000 * nearest_thz, 3)

    def profile(self, frequency_thz: Channels, attenuation_db: Channels, slot_ghz: Channels) -> str:
        """Rows in 1 GHz steps that pass each slot to port 1, and block all else.

        Frequencies ascend. A channel whose attenuation is NaN is blocked.
        """
        _check_depth(frequency_thz, attenuation_db)
        starts, ends = (
            np.ceil(np.round(1000 * frequency_thz + side * slot_ghz, 3)) for side in (-0.5, 0.5)
        )
        step_ghz = np.arange(round(1000 * self.low_thz), round(1000 * self.high_thz) + 1)
        channel = np.searchsorted(starts, step_ghz, side="right") - 1
        passed = (channel >= 0) & (step_ghz < ends[channel]) & np.isfinite(attenuation_db[channel])
        loss_db = np.where(passed, attenuation_db[channel], 0)
        rows = zip(step_ghz / 1000, loss_db, passed, strict=True)
        return "".join(f"{thz:.3f}\t{db:z.2f}\t0.00\t{int(on)}\r\n" for thz, db, on in rows)


def _range_thz(stated: str | tuple[float, float]) -> tuple[float, float]:
    try:
        ends = (
            RANGES_THZ.get(stated.upper()) or re.split("[:-]", stated)
            if isinstance(stated, str)
            else stated
        )
        low_thz, high_thz = map(float, ends)
        if low_thz < high_thz and is_optical(low_thz) and is_optical(high_thz):
            return low_thz, high_thz
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"`{stated}` is not a WaveShaper's range. Give {' or '.join(RANGES_THZ)}, or its ends in "
        "THz, as in 191.1:196.46."
    )


def _check_depth(frequency_thz: Channels, attenuation_db: Channels) -> None:
    if not (deep := attenuation_db > CALIBRATED_DB).any():
        return
    deepest = np.nanargmax(attenuation_db)
    worst = f"up to {attenuation_db[deepest]:.1f} dB at {frequency_thz[deepest]:.3f} THz"
    if attenuation_db[deepest] > BLOCKING_DB:
        raise InputError(
            f"the profile needs {worst}, and a WaveShaper blocks above {BLOCKING_DB:g} dB. "
            "Lower the source, or use --shape-only and an attenuator."
        )
    warnings.warn(
        f"{deep.sum()} channel(s) need more than the calibrated {CALIBRATED_DB:g} dB, {worst}. "
        "Their power will be inexact.",
        InputWarning,
        stacklevel=3,
    )
