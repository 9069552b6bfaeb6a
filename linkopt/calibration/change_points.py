"""Change-point detection: finding the time at which the line changed, and the element that did.

Each monitor's residuals are reduced to two time series, their level and their slope across the
band. The time is that of the most significant step in all series together. The cause is the element
or monitor whose effect on the series best matches that step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import median_filter

from linkopt.calibration.priors import LOSS
from linkopt.calibration.problem import TYPICAL_NOISE_DB, Coefficients, LineProblem, ResidualsDb
from linkopt.telemetry.readings import Readings

_LEAST_STEP_DB, _CLEAR_SIGMAS = 0.25, 7.0
"""A step is believed once it is this large at some monitor, and this many standard deviations.

Chosen high, since every time and cause is tried, and successive residuals are not independent.
"""
WEAK_SIGMAS = 3.0
"""A step of this significance is worth a trial fit, since a fit to few records absorbs part of any
step. Chosen as the usual threshold for a single test."""
_SAME_CORRELATION, _SAME_CHI2 = 0.995, 4.0
"""Two causes are not told apart if their effects correlate this well, or their χ² lie this close.

Chosen: the first means equal in practice, and the second is two standard deviations.
"""
_OUT_OF_BAND_SHARE = 0.1
"""A step is confined to one band if the other channels moved by less than this share of it, apart
from noise. Chosen to allow for some coupling between the bands."""
_NEIGHBORS, _SPIKE_SIGMAS = 5, 4.0
"""A point this many standard deviations from the median of so many around it is replaced by that
median (a Hampel filter). Chosen so that one broken record does not pass for a step."""
_LEAST_ROWS = 4
"""The fewest rows that can show a step: two before it, and two after."""
_MAD_TO_STD = 1.4826
"""A Gaussian's standard deviation over its median absolute deviation."""


class ChangePoint(NamedTuple):
    """A step in time that the residuals show.

    Attributes:
        since: The time index of the first reading after the step.
        elements: A mask of the elements that may be its cause. The monitors cannot tell them apart.
        monitor: If no element is the cause, the index of the monitor that alone has changed.
        size_db: A first estimate of the added loss.
        in_band: Whether the elements are amplifiers of one band, and only their channels moved.
    """

    since: int
    elements: Bool[np.ndarray, " elements"]
    monitor: int | None
    size_db: float
    in_band: bool = False

    @property
    def identity(self) -> tuple[int, bytes, int | None]:
        """Its time and its cause, by which a step that was found before is recognized."""
        return self.since, self.elements.tobytes(), self.monitor


class _Series(NamedTuple):
    """The level, or the slope, of one monitor's residuals through time.

    Attributes:
        time_index, residual_db: The points of the series.
        noise_db: Their standard deviation.
        row: The monitor's row with the most channels, at which gradients are taken.
        cotangent: The weights of the channels that give the level or slope of that row.
    """

    time_index: np.ndarray
    residual_db: np.ndarray
    noise_db: float
    row: int
    cotangent: np.ndarray

    def fit_step(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit a step at each time. Gives its size times its precision, and that precision."""
        before, count = self.time_index.searchsorted(times), len(self.time_index)
        sums_db = np.append(0, np.cumsum(self.residual_db.mean() - self.residual_db))
        return sums_db[before] / self.noise_db**2, before * (1 - before / count) / self.noise_db**2


def find_change_point(
    problem: LineProblem,
    weights: Coefficients,
    readings: Readings,
    residual_db: ResidualsDb,
    sigmas: float = _CLEAR_SIGMAS,
) -> ChangePoint | None:
    """The most significant step left in a fit's residuals, or None if none reaches `sigmas`."""
    series = [
        one
        for monitor in np.unique(readings.monitor)
        for one in _time_series(problem, readings, residual_db, monitor)
    ]
    times = np.unique(readings.time_index)[1:]
    if not (series and len(times)):
        return None
    since = _likeliest_time(series, times)
    weighted, precision = np.array([one.fit_step(since) for one in series]).T

    line, count = problem.line, len(problem.line.fiber)
    effects = _effects_of_causes(problem, weights, readings, series)
    levels, _, bands = effects[: 3 * count].reshape(3, count, -1)
    for at in range(count):
        if not (line.banded[at] and _is_confined(bands[at], levels[at], weighted, precision)):
            bands[at] = 0  # This rules the cause out, since `bands` is a view of `effects`.

    information = effects**2 @ precision + 1e-9
    size_db, chi2 = effects @ weighted / information, (effects @ weighted) ** 2 / information
    best = int(chi2.argmax())
    if chi2[best] < sigmas**2 or abs(size_db[best] * effects[best]).max() < _LEAST_STEP_DB:
        return None
    overlap = abs((effects * precision) @ effects[best])
    alike = overlap > _SAME_CORRELATION * np.sqrt(information * information[best])
    tied = alike | (chi2 > chi2[best] - _SAME_CHI2)
    by_level, by_slope, by_band = tied[: 3 * count].reshape(3, count)
    elements = by_level | by_slope
    if not elements.any():
        if by_band.any():
            return ChangePoint(int(since), by_band, None, size_db[best], in_band=True)
        return ChangePoint(int(since), elements, best - 3 * count, size_db[best])
    if (elements & ~line.amplifier).any():  # Connectors and cables change more often than gains.
        elements &= ~line.amplifier
    return ChangePoint(int(since), elements, None, size_db[best])


def _time_series(
    problem: LineProblem, readings: Readings, residual_db: ResidualsDb, monitor: int
) -> list[_Series]:
    """One monitor's series of levels and, if it reads channels, of slopes, with spikes removed."""
    rows = np.flatnonzero(readings.monitor == monitor)
    if len(rows) < _LEAST_ROWS:
        return []
    seen = ~np.isnan(residual_db[rows])
    means = seen / seen.sum(1, keepdims=True)
    centered = seen * (problem.position - (means @ problem.position)[:, None])
    slopes = centered / ((centered**2).sum(1, keepdims=True) + 1)
    time_index, fullest, series = readings.time_index[rows], seen.sum(1).argmax(), []
    for cotangents in (means, slopes) if slopes.any() else (means,):
        value_db = (cotangents * np.nan_to_num(residual_db[rows])).sum(1)
        scatter_db = _MAD_TO_STD * np.median(abs(np.diff(value_db))) / np.sqrt(2)
        noise_db = max(scatter_db, TYPICAL_NOISE_DB)
        near_db = median_filter(value_db, _NEIGHBORS, mode="mirror")
        value_db = np.where(abs(value_db - near_db) > _SPIKE_SIGMAS * noise_db, near_db, value_db)
        series.append(_Series(time_index, value_db, noise_db, rows[fullest], cotangents[fullest]))
    return series


def _likeliest_time(series: Sequence[_Series], times: np.ndarray) -> np.ndarray:
    """The time at which a step in each series would lower their total χ² the most."""
    chi2 = np.zeros(len(times))
    for one in series:
        weighted, precision = one.fit_step(times)
        chi2 += np.divide(weighted**2, precision, out=np.zeros_like(weighted), where=precision > 0)
    return times[chi2.argmax()]


def _effects_of_causes(
    problem: LineProblem, weights: Coefficients, readings: Readings, series: Sequence[_Series]
) -> Float[np.ndarray, "causes series"]:
    """How far 1 dB of each possible cause would move each series.

    The causes are, in order: a flat loss in each element, a sloped loss in each, a loss in each
    one's own band, and a tap at each monitor.
    """
    rows = np.array([one.row for one in series])
    cotangents = np.array([one.cotangent for one in series])
    loss = problem.model.gradients(problem.correction(weights), readings, rows, cotangents)[LOSS]
    shapes = np.vstack([problem.line.level, problem.line.slope])
    bands = (loss * problem.line.band).sum(-1).T
    taps = readings.monitor[rows] == np.arange(len(problem.member))[:, None]
    return np.vstack([*(loss @ shapes.T).T, bands, -(taps * cotangents.sum(1))])


def _is_confined(
    band: np.ndarray, level: np.ndarray, weighted: np.ndarray, precision: np.ndarray
) -> bool:
    """Whether a step left the channels outside one band alone, as a bend in a fiber would not.

    `band` and `level` are the effects on each series of a loss in that band, and of one in all
    channels. `weighted` and `precision` describe the step, as `_Series.fit_step` gives them.
    """
    both = np.array([band, level - band])
    covariance = np.linalg.pinv((both * precision) @ both.T)
    inside_db, outside_db = abs(covariance @ both @ weighted)
    noise_db = np.sqrt(abs(covariance[1, 1]))
    return outside_db < _OUT_OF_BAND_SHARE * inside_db + WEAK_SIGMAS * noise_db
