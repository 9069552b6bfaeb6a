"""Four-wave mixing among three channels, which self- and cross-channel interference leave out.

It is worked out for an even power density, with an efficiency of 1 / (1 + mismatch²).
`walk_off_ps2` is the dispersion gathered over the length in which channels mix.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float

PerChannel = Float[np.ndarray, " channels"]

NARROW_GBD = 24.0
"""Narrower channels, such as subcarriers, are given this mixing. For others it is only weighed."""
_FAST_MISMATCH = 20.0
"""In radians. Beyond it, mixing adds under 1% to the interference."""
_NEIGHBORS, _NEAR, _PARTS = 80, 2, 8
"""On either side. The nearest are cut into parts."""
_PRODUCTS_THZ2 = np.geomspace(1e-10, 1e2, 200)


def mixing_thz2(
    frequency_thz: PerChannel, baud_gbd: PerChannel, walk_off_ps2: PerChannel, victims: np.ndarray
) -> Float[np.ndarray, " victims"]:
    """The efficiency, integrated over the two offsets from each victim at which three mix."""
    areas_thz2 = np.zeros((len(victims), len(_PRODUCTS_THZ2)))
    for row, victim in zip(areas_thz2, victims, strict=True):
        near = slice(max(victim - _NEIGHBORS, 0), victim + _NEIGHBORS + 1)
        plan = (frequency_thz[near] - frequency_thz[victim]).round(7) + 0.0, baud_gbd[near] / 1e3
        row[:] = _areas_thz2(np.array(plan).tobytes())
    mismatch = 4 * np.pi**2 * walk_off_ps2[victims, None] * _PRODUCTS_THZ2
    return (areas_thz2 / (1 + mismatch**2)).sum(1)


def mixing_ratio(
    frequency_thz: PerChannel, baud_gbd: PerChannel, walk_off_ps2: PerChannel
) -> float:
    """Mixing over the other interference, in the wide channel whose neighbors walk off least."""
    gap_thz, rate = np.diff(frequency_thz), 4 * np.pi**2 * walk_off_ps2
    mismatch = gap_thz[1:] * gap_thz[:-1] * rate[1:-1]
    mismatch[baud_gbd[1:-1] < NARROW_GBD] = np.inf
    if (least := mismatch.min(initial=np.inf)) > _FAST_MISMATCH:
        return 0.0
    slowest = 1 + np.flatnonzero(mismatch <= 1.02 * least)
    victim, band_thz = slowest[len(slowest) // 2], baud_gbd / 1e3
    offset_thz = np.maximum(abs(frequency_thz - frequency_thz[victim]), band_thz[victim] / 4)
    reach = rate[victim] * offset_thz * band_thz[victim] / 2
    cross = band_thz[victim] * band_thz * np.arctan(reach) / reach
    (mixed,) = mixing_thz2(frequency_thz, baud_gbd, walk_off_ps2, np.array([victim]))
    return mixed / (2 * cross.sum() - cross[victim])


@lru_cache(maxsize=4096)
def _areas_thz2(plan: bytes) -> Float[np.ndarray, " products"]:
    """By the product of two offsets: the area in which both and their sum lie in channels, but
    for what is self- or cross-channel. The plan holds offsets from the victim, and bandwidths."""
    center_thz, band_thz = np.frombuffer(plan).reshape(2, -1)
    victim = abs(center_thz).argmin()
    counts = np.where(abs(np.arange(len(center_thz)) - victim) <= _NEAR, _PARTS, 1)
    owner = np.repeat(np.arange(len(counts)), counts)
    edges_thz = (center_thz + np.array([[-0.5], [0.5]]) * band_thz).T
    width_thz = (band_thz / counts)[owner]
    low_thz = edges_thz[owner, 0] + (np.arange(len(owner)) - owner.searchsorted(owner)) * width_thz
    ends_thz = np.array([low_thz, low_thz + width_thz])
    sums_thz = ends_thz[:, None, :, None] + ends_thz[None, :, None]
    lit = _twice_integrated(edges_thz.ravel(), sums_thz)

    # With one offset in the victim, a sum in the other's own channel is cross-channel.
    own = owner == victim
    past_thz = np.maximum(sums_thz[:, :, own, :, None] - edges_thz[owner], 0)
    cross = past_thz**2 @ [0.5, -0.5]
    lit[:, :, own] -= cross
    lit[..., own] = lit[:, :, own].transpose(1, 0, 3, 2)
    area_thz2 = np.diff(np.diff(lit, axis=0), axis=1).clip(0).ravel()
    middle_thz = abs(ends_thz.mean(0))
    bins = np.sqrt(_PRODUCTS_THZ2[1:] * _PRODUCTS_THZ2[:-1])
    places = bins.searchsorted(np.outer(middle_thz, middle_thz).ravel())
    return np.bincount(places, area_thz2, len(_PRODUCTS_THZ2))


def _twice_integrated(edges_thz: np.ndarray, at_thz: np.ndarray) -> np.ndarray:
    """Of a spectrum that is 1 between each pair of edges."""
    step_thz = np.diff(edges_thz)
    once = np.r_[0, (step_thz * (np.arange(len(step_thz)) % 2 == 0)).cumsum()]
    twice = np.r_[0, (step_thz * (once[1:] + once[:-1]) / 2).cumsum()]
    last = (edges_thz.searchsorted(at_thz) - 1).clip(0)
    mean = (once[last] + np.interp(at_thz, edges_thz, once)) / 2
    return twice[last] + (at_thz - edges_thz[last]) * mean
