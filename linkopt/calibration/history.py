"""Cutting a log into stretches of time in which the line was steady, and grouping those in states.

Each monitor's residuals are reduced to time series: their level and, if it reads channels, their
tilt. Steps that several series show at about one time are one transition. Between two transitions
lies a stretch, and stretches that read alike are one state of the line, such as "healthy". If the
last stretch has drifted, its start and its end become stretches of their own.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.calibration.series import LEAST_WINDOWS, Scatter, jumps, steps
from linkopt.telemetry.readings import Readings, Telemetry

BETWEEN = -1
"""In place of a row's stretch or state: it was read while the line was changing."""
_LAG_S = 10.0
"""A monitor may show a change this much later than another that is polled as often. Chosen
for receivers, which average over a few seconds."""
_SAME_STATE_SIGMAS = 3.0
"""Stretches whose series all agree this well are one state. Chosen below what a step needs."""
_DRIFT_SIGMAS = 4.0
"""A stretch has drifted if its ends differ by this much in some series. Chosen as for a step."""
_RESOLUTIONS_DB = (1.0, 0.5, 0.25, 0.2)
"""The coarse steps to which some monitors round. Finer ones are lost in the least wander."""
_LEAST_CHANNELS = 6
"""A monitor with fewer channels has no series of tilt, since one channel would decide it."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """The level, or the tilt, of one monitor's residuals through time.

    Attributes:
        monitor: The monitor's index.
        is_tilt: Whether it is the upper half of the band less the lower half, and not the level.
        rows: The rows of the readings that it has a value for.
        value_db: Those values.
        resolution_db: The step to which the monitor rounds, or 0 if that is fine.
    """

    monitor: int
    is_tilt: bool
    rows: Int[np.ndarray, " readings"]
    value_db: Float[np.ndarray, " readings"]
    resolution_db: float

    @cached_property
    def scatter(self) -> Scatter:
        """How it varies between its steps."""
        return Scatter.of(self.value_db, self.resolution_db)


class History(NamedTuple):
    """What a log shows of the line through time.

    Attributes:
        series: The time series that it rests on.
        stretch: The stretch that each row of the readings lies in, or `BETWEEN`.
        first_row: The row in which each stretch first shows.
        state: The state of each stretch. They are numbered from the present one backward.
        gradual: Whether the line drifted into each stretch, with no step.
    """

    series: Sequence[TimeSeries]
    stretch: Int[np.ndarray, " rows"]
    first_row: Int[np.ndarray, " stretches"]
    state: Int[np.ndarray, " stretches"]
    gradual: Bool[np.ndarray, " stretches"]

    @property
    def row_states(self) -> Int[np.ndarray, " rows"]:
        """The state of each row, or `BETWEEN`."""
        return np.where(self.stretch == BETWEEN, BETWEEN, self.state[self.stretch])

    def means(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each series' mean over the rows of each label, and its variance, both (labels, series).

        `labels` is `stretch` or `row_states`. With no reading, the variance is infinite.
        """
        size = len(self.state) if labels is self.stretch else self.state.max() + 1
        means_db, variances_db2 = np.zeros((2, size, len(self.series)))
        for index, one in enumerate(self.series):
            own = labels[one.rows] + 1
            counts = np.bincount(own, minlength=size + 1)[1:]
            means_db[:, index] = np.bincount(own, one.value_db, size + 1)[1:] / counts.clip(1)
            variance_db2 = one.scatter.variance_db2(counts)
            variances_db2[:, index] = np.where(counts, variance_db2, np.inf)
        return means_db, variances_db2

    def jumps(self) -> tuple[np.ndarray, np.ndarray]:
        """Each series' jump into each later stretch, and its variance, (stretches - 1, series)."""
        found = []
        for one in self.series:
            own = self.stretch[one.rows]
            edges = own[own != BETWEEN].searchsorted(np.arange(len(self.state) + 1))
            found.append(jumps(one.value_db[own != BETWEEN], one.scatter, edges))
        jumps_db, variances_db2 = np.transpose(found, (1, 2, 0))
        return jumps_db, variances_db2

    def with_states(self, state: np.ndarray) -> "History":
        """The history with other states of its stretches. Neighbors in one state become one."""
        begins = np.append(True, state[1:] != state[:-1])
        stretch = np.where(self.stretch == BETWEEN, BETWEEN, begins.cumsum()[self.stretch] - 1)
        number = {own: at for at, own in enumerate(dict.fromkeys(state[::-1].tolist()))}
        numbers = np.array([number[own] for own in state[begins]])
        return History(self.series, stretch, self.first_row[begins], numbers, self.gradual[begins])


class _Step(NamedTuple):
    """A step in one series, between the times of two of its rows."""

    before_s: float
    after_s: float
    lag_s: float
    series: int
    row: int
    """The first row that departs from the level before."""


def clock_s(telemetry: Telemetry) -> Float[np.ndarray, " rows"]:
    """When each row was read, from the first. With no times, a record counts as an hour."""
    readings = telemetry.readings
    if not telemetry.has_times:
        return readings.time_index * 3600.0
    return (telemetry.time[readings.record] - telemetry.time.min()) / np.timedelta64(1, "s")


def lag_s(times_s: np.ndarray) -> float:
    """How much later than others a monitor that was read at these times may show a change."""
    poll_s = np.median(np.diff(times_s)) if len(times_s) > 1 else np.inf
    return _LAG_S if poll_s < _LAG_S else 0.0


def median_db(values_db: np.ndarray, axis: int) -> np.ndarray:
    """The median of what was read along an axis, which is kept. It is NaN where nothing was."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values_db, axis=axis, keepdims=True)


def time_series(readings: Readings, residual_db: np.ndarray) -> Iterator[TimeSeries]:
    """The series of each monitor. They are medians, so that one channel cannot move them."""
    for index in np.unique(readings.monitor).tolist():
        rows = np.flatnonzero(readings.monitor == index)
        own_db = residual_db[rows][:, ~np.isnan(residual_db[rows]).all(0)]
        if not own_db.size:
            continue
        own_db = own_db - median_db(own_db - median_db(own_db, 1), 0)
        found = {False: median_db(own_db, 1)}
        if (half := own_db.shape[1] // 2) >= _LEAST_CHANNELS // 2:
            found[True] = median_db(own_db[:, half:], 1) - median_db(own_db[:, :half], 1)
        resolution_db = _resolution_db(readings.value_db[rows])
        for is_tilt, values_db in found.items():
            if (read := ~np.isnan(values_db[:, 0])).any():
                yield TimeSeries(index, is_tilt, rows[read], values_db[read, 0], resolution_db)


def _resolution_db(read_db: np.ndarray) -> float:
    """The coarsest of `_RESOLUTIONS_DB` of which all readings are multiples, or else 0.

    A few whole numbers may have been typed, so only a long series counts as rounded to whole dB.
    """
    distinct_db = np.unique(read_db[~np.isnan(read_db)].round(3))
    for step_db in _RESOLUTIONS_DB[1 if len(read_db) < 2 * LEAST_WINDOWS else 0 :]:
        if np.allclose(distinct_db, step_db * np.round(distinct_db / step_db), atol=1e-3):
            return step_db
    return 0.0


def find_history(telemetry: Telemetry, residual_db: np.ndarray) -> History:
    """Find the stretches and states in residuals against a link that does not change."""
    monitor, times_s = telemetry.readings.monitor, clock_s(telemetry)
    series = list(time_series(telemetry.readings, residual_db))
    found = (step for index, one in enumerate(series) for step in _steps(index, one, times_s))
    transitions = _transitions(sorted(found))
    stretch = np.zeros(len(monitor), int)
    for index in np.unique(monitor) if transitions else ():
        # A monitor that shows a step times it itself. The others take the time that all agree on.
        spans_s = [
            _span_s(each, [x for x in each if series[x.series].monitor == index])
            for each in transitions
        ]
        before_s, after_s = np.maximum.accumulate(spans_s).T
        own_s = times_s[monitor == index]
        begun, ended = before_s.searchsorted(own_s), after_s.searchsorted(own_s, side="right")
        stretch[monitor == index] = np.where(begun == ended, begun, BETWEEN)
    first_row = np.array([0, *(min(step.row for step in each) for each in transitions)])
    count = len(first_row)
    history = History(series, stretch, first_row, np.arange(count), np.zeros(count, bool))
    # A faint step is timed badly, and may be no step at all once the clear ones are known.
    jumps_db, variances_db2 = history.jumps()
    clear = (jumps_db**2 > _SAME_STATE_SIGMAS**2 * variances_db2).any(1)
    history = _with_drift(history.with_states(np.append(0, clear).cumsum()), times_s)
    return history.with_states(_states(*history.means(history.stretch)))


def _with_drift(history: History, times_s: np.ndarray) -> History:
    """The history with both ends of its last stretch split off, if they differ."""
    rows = np.flatnonzero(history.stretch == len(history.state) - 1)
    if len(np.unique(times_s[rows])) < 2 * LEAST_WINDOWS:
        return history
    cuts_s = np.quantile(times_s[rows], [1 / LEAST_WINDOWS, 1 - 1 / LEAST_WINDOWS])
    part, stretch = cuts_s.searchsorted(times_s[rows]), history.stretch.copy()
    stretch[rows] += part
    split = History(
        history.series,
        stretch,
        np.append(history.first_row, rows[part.searchsorted([1, 2]).clip(max=len(rows) - 1)]),
        np.arange(len(history.state) + 2),
        np.append(history.gradual, [True, True]),
    )
    means_db, variances_db2 = split.means(split.stretch)
    chi2 = (means_db[-1] - means_db[-3]) ** 2 / (variances_db2[-1] + variances_db2[-3])
    return split if chi2.max() > _DRIFT_SIGMAS**2 else history


def _steps(index: int, series: TimeSeries, times_s: np.ndarray) -> Iterator[_Step]:
    """The steps of one series. Those in one direction that follow at once are one gradual step."""
    values_db, own_s = series.value_db, times_s[series.rows]
    edges, lag = steps(values_db, series.scatter), lag_s(own_s)
    if not len(edges):
        return
    means_db = np.add.reduceat(values_db, np.append(0, edges)) / np.diff(
        np.r_[0, edges, len(own_s)]
    )
    brief = (np.diff(edges) == 1) | (np.diff(own_s[edges]) <= lag)
    goes_on = brief & (np.diff(np.sign(np.diff(means_db))) == 0)
    for first, last in zip(
        edges[np.append(True, ~goes_on)], edges[np.append(~goes_on, True)], strict=True
    ):
        yield _Step(own_s[first - 1], own_s[last], lag, index, series.rows[first])


def _transitions(found: Sequence[_Step]) -> list[list[_Step]]:
    """Group steps, given in order of time, that may have happened at one moment."""
    transitions: list[list[_Step]] = []
    for step in found:
        latest = transitions[-1] if transitions else []
        in_time = all(step.before_s - step.lag_s < other.after_s for other in latest)
        if latest and in_time and step.series not in {other.series for other in latest}:
            latest.append(step)
        else:
            transitions.append([step])
    return transitions


def _span_s(transition: Sequence[_Step], own: Sequence[_Step]) -> tuple[float, float]:
    """The times between which one monitor's readings belong to neither side of a transition."""
    if own:
        return min(step.before_s for step in own), max(step.after_s for step in own)
    ends_s = max(step.before_s for step in transition), min(step.after_s for step in transition)
    return (np.mean(ends_s) + 1e-4,) * 2


def _states(means_db: np.ndarray, variances_db2: np.ndarray) -> Int[np.ndarray, " stretches"]:
    """For each stretch, the latest one that reads like it."""
    state, leaders = np.arange(len(means_db)), [len(means_db) - 1]
    for index in state[-2::-1].tolist():
        apart_db2 = (means_db[leaders] - means_db[index]) ** 2
        chi2 = (apart_db2 / (variances_db2[leaders] + variances_db2[index])).max(1)
        if chi2.min() < _SAME_STATE_SIGMAS**2:
            state[index] = leaders[chi2.argmin()]
        else:
            leaders.append(index)
    return state
