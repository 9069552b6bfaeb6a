"""An estimate of the four-wave mixing among three channels, which the interference leaves out."""

import numpy as np
from jaxtyping import Float

PerChannel = Float[np.ndarray, " channels"]

_NEIGHBORS = 200
_FAST_MISMATCH = 20.0
"""In radians. Beyond it, mixing adds under 1% to the interference."""
_CLOSER_EDGES = 1.3
"""The edges of neighbors mix better than their centers. This is the mean of full integrals."""


def mixing_ratio(
    frequency_thz: PerChannel, baud_gbd: PerChannel, walk_off_ps2: PerChannel
) -> float:
    """That mixing over the self- and cross-channel interference, to within a factor of two.

    It is for an even power density, at the channel whose neighbors stay most nearly in phase.
    `walk_off_ps2` is the dispersion gathered over the length in which they mix.
    """
    gap_thz, rate = np.diff(frequency_thz), 4 * np.pi**2 * walk_off_ps2
    mismatch = gap_thz[1:] * gap_thz[:-1] * rate[1:-1]
    if (least := mismatch.min(initial=np.inf)) > _FAST_MISMATCH:
        return 0.0
    slowest = 1 + np.flatnonzero(mismatch <= 1.02 * least)
    victim = slowest[len(slowest) // 2]
    offset_thz = abs(frequency_thz - frequency_thz[victim])
    near = offset_thz.argsort()[:_NEIGHBORS]
    offset_thz, band_thz, rate = offset_thz[near], baud_gbd[near] / 1e3, rate[victim]

    # The efficiency is taken as 1 / (1 + mismatch²).
    reach = rate * np.maximum(offset_thz, band_thz[0] / 4) * band_thz[0] / 2
    cross = band_thz[0] * band_thz * np.arctan(reach) / reach
    mixed = np.outer(band_thz, band_thz) / (1 + (rate * np.outer(offset_thz, offset_thz)) ** 2)
    return _CLOSER_EDGES * mixed[1:, 1:].sum() / (2 * cross.sum() - cross[0])
