"""One series of readings through time: its noise, its spikes, its steps and its present value.

A series is taken to be level between steps. On top lies white noise, which averages out, and a slow
wander, which does not. These are pure functions of one series, and know nothing of links.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import median_filter

Values = Float[np.ndarray, " readings"]

_TYPICAL_NOISE_DB, _TYPICAL_WANDER_DB = 0.05, 0.05
"""The noise that a short series is expected to have, and the least wander of any. Chosen as half of
the 0.1 dB that monitors resolve."""
_WANDER_LAG = 4
"""Readings so far apart show the wander. Chosen short, so that few such pairs straddle a step."""
_DIFFERENCE_TO_STD = 1.0483
"""A Gaussian's standard deviation, over the median size of the difference of two draws."""
_STEP_LOG_ODDS = 3.0
"""What a step's unknown size costs in evidence: the logarithm of a prior of 2 dB over an error of
0.1 dB. Its unknown time costs the logarithm of the number of readings."""
SPIKE_SIGMAS = 8.0
"""A lone reading this many standard deviations from its neighbors is a spike. Gaussian noise would
need 5. Chosen higher, since a model's errors on unusual loadings have heavier tails."""
_FORECASTS = 32
"""The past forecasts by which a window is judged. Chosen to bound the time."""


class Scatter(NamedTuple):
    """The standard deviations of a series' white noise and of its wander."""

    noise_db: float
    wander_db: float

    @classmethod
    def of(cls, values_db: Values) -> Self:
        """Estimate both from the medians of differences, which a few steps do not disturb."""
        differences_db = abs(np.diff(values_db)) * _DIFFERENCE_TO_STD
        noise_db = float(np.median(np.append(differences_db, [_TYPICAL_NOISE_DB] * 2)))
        apart_db = 0.0
        if len(values_db) >= 8 * _WANDER_LAG:
            apart_db = np.median(abs(values_db[_WANDER_LAG:] - values_db[:-_WANDER_LAG]))
        wander_db2 = (apart_db * _DIFFERENCE_TO_STD) ** 2 - noise_db**2
        return cls(noise_db, float(np.sqrt(max(wander_db2, _TYPICAL_WANDER_DB**2))))

    def variance_db2(self, count: np.ndarray | int) -> np.ndarray:
        """The variance of the mean of `count` successive readings."""
        return self.noise_db**2 / np.maximum(count, 1) + self.wander_db**2


def spikes(values_db: Values) -> Bool[np.ndarray, " readings"]:
    """Which readings lie far from both their neighbors, on the same side."""
    if len(values_db) < 3:
        return np.zeros(len(values_db), bool)
    departure_db = abs(values_db - median_filter(values_db, 3, mode="mirror"))
    far = departure_db > SPIKE_SIGMAS * np.sqrt(Scatter.of(values_db).variance_db2(1))
    far[[0, -1]] &= ~far[[1, -2]]  # An end only seems to depart if its one neighbor is a spike.
    return far


def steps(values_db: Values, scatter: Scatter) -> Int[np.ndarray, " steps"]:
    """The index of the first reading after each step.

    Every reading starts as a segment of its own. Neighbors are merged, the most alike first, for as
    long as one level is more probable than two. The time is nearly linear in the readings.
    """
    count, sums_db = len(values_db), np.append(0, values_db.cumsum())
    edges = np.r_[0, np.flatnonzero(np.diff(values_db)) + 1, count]
    tie_breaks = 1e-6 * np.random.default_rng(0).random(count + 1)
    while len(edges) > 2:
        sizes = np.diff(edges)
        variance_db2 = scatter.variance_db2(sizes)
        chi2 = np.diff(np.diff(sums_db[edges]) / sizes) ** 2 / (
            variance_db2[1:] + variance_db2[:-1]
        )
        chi2 += tie_breaks[edges[1:-1]]
        beside = np.pad(chi2, 1, constant_values=np.inf)
        weakest = (chi2 <= beside[:-2]) & (chi2 < beside[2:])
        merged = weakest & (chi2 / 2 < np.log(count) + _STEP_LOG_ODDS)
        if not merged.any():
            break
        edges = np.delete(edges, np.flatnonzero(merged) + 1)
    for index in range(1, len(edges) - 1):  # Move each step to where it fits best.
        start, stop = edges[index - 1], edges[index + 1]
        before = np.arange(1, stop - start)
        excess_db = np.cumsum(values_db[start : stop - 1] - values_db[start:stop].mean())
        edges[index] = start + 1 + np.argmax(excess_db**2 / (before * before[::-1]))
    return edges[1:-1]


def present_values(
    values_db: Float[np.ndarray, "readings channels"], horizon: int
) -> Float[np.ndarray, " channels"]:
    """What the next `horizon` readings of some series are expected to average. NaN is no reading.

    It combines the means over the latest readings in windows of several lengths. Each counts by how
    well it has forecast in the past: long ones on a steady line, and short ones on one that drifts.
    """
    count, seen = len(values_db), ~np.isnan(values_db)
    sums_db, counts = (
        np.pad(x.cumsum(0), ((1, 0), (0, 0))) for x in (np.nan_to_num(values_db), seen)
    )

    def mean_db(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (sums_db[stop] - sums_db[start]) / (counts[stop] - counts[start])

    if (horizon := min(horizon, count // 4)) < 2:
        return mean_db(np.array(0), np.array(count))
    windows = np.append(horizon * 2 ** np.arange(int(np.log2(count / horizon))), count)[:, None]
    origins = np.linspace(count // 2, count - horizon, _FORECASTS).astype(int)
    misses_db = mean_db((origins - windows).clip(0), origins) - mean_db(origins, origins + horizon)
    judged = ~np.isnan(misses_db).any(0)
    errors_db2 = (misses_db[:, judged] ** 2).sum(1) + 1e-9
    latest_db = mean_db(count - windows[:, 0], np.array(count))
    weights = errors_db2[:, None] ** -2 * ~np.isnan(latest_db)
    with np.errstate(invalid="ignore"):
        return (weights * np.nan_to_num(latest_db)).sum(0) / weights.sum(0)
