"""Attenuation profiles for a WaveShaper, in its `.wsp` format."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError, warn
from edfa_jax.units import is_optical

Channels = Float[np.ndarray, " channels"]

CALIBRATED_DB = 30.0
"""The maker calibrates the attenuation up to this. Deeper profiles get a warning."""
BLOCKING_DB = 40.0
"""The instrument blocks a frequency that asks for more than this."""
C_BAND_THZ = (191.25, 196.275)
"""The range of the C-band instrument. That of any other must be stated."""
_ADVICE = (
    "State the instrument's lowest and highest frequency in THz, from its data sheet, as in "
    "--range 191.1:196.46."
)


class WaveShaper(NamedTuple):
    """An instrument's range. A profile covers all of it: a row left out keeps its old setting."""

    low_thz: float
    high_thz: float

    @classmethod
    def holding(
        cls,
        frequency_thz: Channels,
        width_ghz: ArrayLike = 0.0,
        stated: str | tuple[float, float] | None = None,
    ) -> "WaveShaper":
        """The instrument that is to pass some channels.

        Args:
            frequency_thz: The channels' centers.
            width_ghz: Their widths, as one number or one per channel.
            stated: The instrument's ends in THz, as a pair or as "191.1:196.46". "C" or None
                stands for the C-band instrument.

        Returns:
            The instrument.

        Raises:
            InputError: If the range cannot be read, or a channel does not lie within it.
        """
        shaper = cls(*_range_thz(stated or "C"))
        outside = shaper.room_ghz(frequency_thz) < np.maximum(width_ghz, 1)
        if outside.any():
            raise InputError(
                f"{outside.sum()} channel(s), the first at {frequency_thz[outside][0]:g} THz, do "
                f"not lie within the WaveShaper's range of {shaper.low_thz:g} to "
                f"{shaper.high_thz:g} THz. Does yours have another range? {_ADVICE}"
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
    """The ends of a range that the user stated, as `WaveShaper.holding` takes it."""
    if str(stated).upper() == "C":
        return C_BAND_THZ
    if str(stated).upper() == "L":
        raise InputError(f"the range of an L-band WaveShaper is not built in. {_ADVICE}")
    try:
        ends = re.split("[:-]", stated) if isinstance(stated, str) else stated
        low_thz, high_thz = map(float, ends)
        if low_thz < high_thz and is_optical(low_thz) and is_optical(high_thz):
            return low_thz, high_thz
    except (ValueError, TypeError):
        pass
    raise InputError(f"`{stated}` is not a WaveShaper's range. {_ADVICE}")


def _check_depth(frequency_thz: Channels, attenuation_db: Channels) -> None:
    """Warn of an attenuation beyond the calibrated one, and refuse one that would block a
    channel."""
    if not (deep := attenuation_db > CALIBRATED_DB).any():
        return
    deepest = np.nanargmax(attenuation_db)
    worst = f"up to {attenuation_db[deepest]:.1f} dB at {frequency_thz[deepest]:.3f} THz"
    if attenuation_db[deepest] > BLOCKING_DB:
        raise InputError(
            f"the profile needs {worst}, and a WaveShaper blocks the light when set above "
            f"{BLOCKING_DB:g} dB. Lower the source's power, or use --shape-only and an attenuator."
        )
    warn(
        "deep_attenuation",
        f"{deep.sum()} channel(s) need more than the calibrated {CALIBRATED_DB:g} dB, {worst}. "
        "Their power will be inexact.",
    )
