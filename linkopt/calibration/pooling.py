"""Pooling repeated readings, so that an error which repeats counts once.

The readings of one monitor, at one launch and in one state of the line, become one row. It holds
their present value, and counts as one reading however many they were. So more readings make a row
more exact, but never let it outweigh the prior or the other monitors.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.calibration.history import BETWEEN, clock_s, median_db
from linkopt.calibration.monitors import MonitorModel
from linkopt.calibration.series import Scatter, present_values, steps
from linkopt.telemetry.readings import Readings, Telemetry

_HORIZON_S = 86_400.0
"""A pooled value is the forecast for this long. A day is chosen to average over the temperature."""
_LEAST_ERROR_DB = 0.02
"""No pooled value is taken as better than this. Chosen below the 0.03 dB of rounding to 0.1 dB."""
_LEAST_CHANNELS, _LEAST_ROWS = 3, 8
"""A step in one channel is looked for among at least so many channels and readings."""


class Pooled(NamedTuple):
    """The rows that a fit takes.

    Attributes:
        readings: One row for each pool. Its `time_index` is the state of the line.
        error_db: The standard error of each value, or NaN where it was read only once.
        stepped: The row and the channel at which a single channel took its present level.
    """

    readings: Readings
    error_db: Float[np.ndarray, "rows channels"]
    stepped: list[tuple[int, int]]


def pool(
    stated: MonitorModel,
    telemetry: Telemetry,
    residual_db: Float[np.ndarray, "rows channels"],
    launch: Int[np.ndarray, " rows"],
    state: Int[np.ndarray, " rows"],
) -> Pooled:
    """Pool the readings.

    Args:
        stated: It predicts the readings on the link as stated.
        telemetry: The readings.
        residual_db: What was read less those predictions, with NaN for what is left out. Pooling
            these and not the readings takes out the small differences between launches.
        launch: Rows of the same launch share this number.
        state: Each row's state of the line. Those that are `BETWEEN` are left out.
    """
    readings, times_s = telemetry.readings, clock_s(telemetry)
    used = np.flatnonzero((state != BETWEEN) & ~np.isnan(residual_db).all(1))
    keys = np.column_stack([state, launch, readings.monitor])[used]
    _, first, number = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    groups = np.split(
        used[number.ravel().argsort(kind="stable")], np.bincount(number.ravel()).cumsum()[:-1]
    )
    pooled = readings.pick(used[first])._replace(time_index=keys[first, 0])
    value_db, stepped = residual_db[used[first]], []
    error_db = np.full_like(value_db, np.nan)
    for index, rows in ((index, rows) for index, rows in enumerate(groups) if len(rows) > 1):
        own_db = residual_db[rows]
        for channel, start in _last_steps(own_db).items():
            own_db[:start, channel] = np.nan
            stepped.append((int(rows[start]), channel))
        horizon = int(np.sum(times_s[rows] > times_s[rows[-1]] - _HORIZON_S))
        value_db[index], error_db[index] = present_values(own_db, horizon), _error_db(own_db)
        pooled.launch_dbm[index] = readings.launch_dbm[rows].mean(0, dtype=float)
    # Cross-validation must keep together what shares a launch or a profile.
    _, leader, of_launch = np.unique(keys[first, 1], return_index=True, return_inverse=True)
    pooled = pooled._replace(launch=pooled.launch[leader][of_launch])
    return Pooled(
        pooled._replace(value_db=stated.predict({}, pooled) + value_db), error_db, stepped
    )


def _last_steps(residual_db: np.ndarray) -> dict[int, int]:
    """For each channel that has stepped against the others, the first row at its present level."""
    seen, found = ~np.isnan(residual_db), {}
    if len(seen) >= _LEAST_ROWS and seen.any(0).sum() >= _LEAST_CHANNELS:
        shape_db = residual_db - median_db(residual_db, 1)
        for channel in np.flatnonzero(seen.any(0)).tolist():
            own_db = shape_db[rows := np.flatnonzero(seen[:, channel]), channel]
            if len(edges := steps(own_db, Scatter.of(own_db), among=seen.any(0).sum())):
                found[channel] = int(rows[edges[-1]])
    return found


def _error_db(residual_db: np.ndarray) -> Float[np.ndarray, " channels"]:
    """The standard error of each channel's mean, or NaN if it was read less than twice."""
    seen = ~np.isnan(residual_db)
    count = np.where(seen.sum(0) > 1, seen.sum(0), np.nan)
    squares_db2 = np.nansum((residual_db - np.nansum(residual_db, 0) / count) ** 2, 0)
    return np.sqrt(squares_db2 / (count * (count - 1)) + _LEAST_ERROR_DB**2)
