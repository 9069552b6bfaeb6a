"""One series of readings through time: its noise, its spikes, its steps and its present value.

A series is white noise, which averages out, on a slow wander, which does not. A step is a jump that
neither explains. These are pure functions of one series, and know nothing of links.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import median_filter

Values = Float[np.ndarray, " readings"]

_TYPICAL_NOISE_DB, _TYPICAL_WANDER_DB = 0.05, 0.05
"""The noise that a short series is expected to have, and the least wander of any. Chosen as half of
the 0.1 dB that monitors resolve."""
LEAST_WINDOWS = 8
"""A series holds at least so many of any window. Chosen so that one step cannot move a median over
all positions of that window."""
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
    """How a series varies between its steps.

    Attributes:
        noise_db: The standard deviation of its white noise.
        wander_db: That of what a mean over one window keeps besides.
        window: The number of readings that are best averaged. Over more, the series drifts.
    """

    noise_db: float
    wander_db: float
    window: int

    @classmethod
    def at_once(cls, values_db: Values, resolution_db: float = 0.0) -> Self:
        """Estimate it from one reading to the next, by a median that steps do not disturb.

        Rounding to `resolution_db` counts as wander, since a steady value always rounds alike.
        """
        differences_db = abs(np.diff(values_db)) * _DIFFERENCE_TO_STD
        noise_db = float(np.median(np.append(differences_db, [_TYPICAL_NOISE_DB] * 2)))
        return cls(noise_db, max(_TYPICAL_WANDER_DB, resolution_db / 12**0.5), 1)

    @classmethod
    def of(cls, values_db: Values, resolution_db: float = 0.0) -> Self:
        """Estimate it, with the window at which the Allan variance between clear steps is least."""
        options, count = [cls.at_once(values_db, resolution_db)], len(values_db)
        noise_db, least_db, _ = options[0]
        if count < 2 * LEAST_WINDOWS:
            return options[0]
        segment = steps(values_db, options[0]).searchsorted(np.arange(count), side="right")
        sums_db, window = np.append(0, values_db.cumsum()), 2
        while LEAST_WINDOWS * window <= count:
            at = np.arange(window, count - window + 1, window // 2)
            at = at[segment[at - window] == segment[at + window - 1]]
            if len(at) < LEAST_WINDOWS:
                break
            apart_db = abs(sums_db[at + window] - 2 * sums_db[at] + sums_db[at - window]) / window
            wander_db2 = (np.median(apart_db) * _DIFFERENCE_TO_STD) ** 2 - noise_db**2 / window
            options.append(cls(noise_db, np.sqrt(max(wander_db2, least_db**2)), window))
            window *= 2
        return min(options, key=lambda option: option.variance_db2(option.window).item())

    def variance_db2(self, count: np.ndarray | int) -> np.ndarray:
        """The variance of the mean of `count` successive readings."""
        return self.noise_db**2 / np.maximum(count, 1) + self.wander_db**2


def spikes(values_db: Values, resolution_db: float = 0.0) -> Bool[np.ndarray, " readings"]:
    """Which readings lie far from both their neighbors, on the same side."""
    if len(values_db) < 3:
        return np.zeros(len(values_db), bool)
    departure_db = abs(values_db - median_filter(values_db, 3, mode="mirror"))
    far = departure_db > SPIKE_SIGMAS * np.sqrt(
        Scatter.at_once(values_db, resolution_db).variance_db2(1)
    )
    far[[0, -1]] &= ~far[[1, -2]]  # An end only seems to depart if its one neighbor is a spike.
    return far


def jumps(
    values_db: Values, scatter: Scatter, edges: Int[np.ndarray, " segments+1"]
) -> tuple[np.ndarray, np.ndarray]:
    """How far a series jumps from each segment to the next, and the variance of that.

    `edges` holds the index at which each segment starts, and the end of the last. Only one window
    on each side counts, so that drift is no jump. Beside an empty segment the variance is infinite.
    """
    sums_db, at = np.append(0, values_db.cumsum()), edges[1:-1]
    sizes = np.diff(edges).clip(max=scatter.window)
    before, after = sizes[:-1], sizes[1:]
    jump_db = (sums_db[at + after] - sums_db[at]) / after.clip(1)
    jump_db -= (sums_db[at] - sums_db[at - before]) / before.clip(1)
    variance_db2 = scatter.variance_db2(before) + scatter.variance_db2(after)
    return jump_db, np.where(before * after, variance_db2, np.inf)


def steps(values_db: Values, scatter: Scatter, among: int = 1) -> Int[np.ndarray, " steps"]:
    """The index of the first reading after each step, in one `among` so many series.

    Every reading starts as a segment of its own. Neighbors are merged, the most alike first, for as
    long as no step is more probable than one. The time is nearly linear in the readings.
    """
    count = len(values_db)
    # The noise is itself an estimate, so a jump follows Student's t. A median of differences is
    # worth about a third of the readings.
    freedom, log_odds = 2 + count / 3, np.log(count * among) + _STEP_LOG_ODDS
    least_chi2 = freedom * np.expm1(2 * log_odds / (freedom + 1))
    edges = np.r_[0, np.flatnonzero(np.diff(values_db)) + 1, count]
    tie_breaks = 1e-6 * np.random.default_rng(0).random(count + 1)
    while len(edges) > 2:
        jump_db, variance_db2 = jumps(values_db, scatter, edges)
        chi2 = jump_db**2 / variance_db2 + tie_breaks[edges[1:-1]]
        beside = np.pad(chi2, 1, constant_values=np.inf)
        merged = (chi2 <= beside[:-2]) & (chi2 < beside[2:]) & (chi2 < least_chi2)
        if not merged.any():
            break
        edges = np.delete(edges, np.flatnonzero(merged) + 1)
    for index in range(1, len(edges) - 1):  # Move each step to where it fits best.
        start = max(edges[index - 1], edges[index] - 2 * scatter.window)
        stop = min(edges[index + 1], edges[index] + 2 * scatter.window)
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

    if count < LEAST_WINDOWS:
        return mean_db(np.array(0), np.array(count))
    horizon = max(min(horizon, count // 4), 2)
    windows = np.append(horizon * 2 ** np.arange(int(np.log2(count / horizon))), count)[:, None]
    origins = np.linspace(count // 2, count - horizon, _FORECASTS).astype(int)
    misses_db = mean_db((origins - windows).clip(0), origins) - mean_db(origins, origins + horizon)
    judged = ~np.isnan(misses_db).any(0)
    errors_db2 = (misses_db[:, judged] ** 2).sum(1) + 1e-9
    latest_db = mean_db(count - windows[:, 0], np.array(count))
    weights = errors_db2[:, None] ** -2 * ~np.isnan(latest_db)
    with np.errstate(invalid="ignore"):
        return (weights * np.nan_to_num(latest_db)).sum(0) / weights.sum(0)
