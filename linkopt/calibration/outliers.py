"""Finding the readings that a fit should leave out: broken records, and single bad channels.

A reading is broken if it lies far from those before and after it, and no other instrument moved at
that time. A change that lasts, or that another instrument confirms, belongs to the line's history.
"""

import numpy as np
from jaxtyping import Bool
from scipy.ndimage import median_filter

from linkopt.calibration.history import clock_s, lag_s, median_db, time_series
from linkopt.calibration.series import spikes
from linkopt.telemetry.readings import Telemetry

_BLOCKED_DB, _NEIGHBORS = 15.0, 5
"""A channel that always reads this far below the median of so many around it is blocked, or is not
read. Chosen to exceed any ripple between neighbors."""
_LEAST_ROWS = 3
"""The fewest readings of which the median survives one outlier."""


def find_outliers(
    telemetry: Telemetry, residual_db: np.ndarray
) -> Bool[np.ndarray, "rows channels"]:
    """A mask of the broken readings, given their residuals against a link that does not change."""
    monitor, outliers = telemetry.readings.monitor, np.zeros(residual_db.shape, bool)
    for index in np.unique(monitor):
        outliers[monitor == index] = _bad_channels(residual_db[monitor == index])
    outliers[_lone_spikes(telemetry, np.where(outliers, np.nan, residual_db))] = True
    return outliers & ~np.isnan(residual_db)


def _bad_channels(residual_db: np.ndarray) -> Bool[np.ndarray, "rows channels"]:
    """The single channels of one monitor that spike, or that never arrive."""
    seen, bad = ~np.isnan(residual_db), np.zeros(residual_db.shape, bool)
    read = np.flatnonzero(seen.any(0))
    if len(read) < _LEAST_ROWS:
        return bad
    shape_db = residual_db - median_db(residual_db, 1)
    usual_db = median_db(shape_db, 0)[0, read]
    bad[:, read] = usual_db < median_filter(usual_db, _NEIGHBORS, mode="mirror") - _BLOCKED_DB
    for channel in read:
        bad[seen[:, channel], channel] |= spikes(shape_db[seen[:, channel], channel])
    # A channel that was seldom read has only its neighbors in frequency to go by.
    seldom = seen & (seen.sum(0) < _LEAST_ROWS)
    for row in np.flatnonzero(seldom.any(1)):
        bad[row, seen[row]] |= spikes(shape_db[row, seen[row]]) & seldom[row, seen[row]]
    return bad


def _lone_spikes(telemetry: Telemetry, residual_db: np.ndarray) -> np.ndarray:
    """The rows whose level spikes at a time when no other instrument's does."""
    times_s = clock_s(telemetry)
    levels = [one for one in time_series(telemetry.readings, residual_db) if not one.is_tilt]
    spiking = [one.rows[spikes(one.value_db, one.resolution_db)] for one in levels]
    all_s, lone = np.sort(times_s[np.concatenate(spiking)]), [np.zeros(0, int)]
    for one, rows in zip(levels, spiking, strict=True):
        if len(rows):
            own_s = times_s[one.rows]
            reach_s = 0.9 * np.median(np.diff(own_s)) + lag_s(own_s)
            own, of_all = (_count_near(x, times_s[rows], reach_s) for x in (times_s[rows], all_s))
            confirmed = of_all > own
            if not telemetry.monitors[one.monitor].reads_power:  # Each channel has a receiver.
                confirmed |= (~np.isnan(residual_db[rows])).sum(1) >= _LEAST_ROWS
            lone.append(rows[~confirmed])
    return np.concatenate(lone)


def _count_near(sorted_s: np.ndarray, at_s: np.ndarray, reach_s: float) -> np.ndarray:
    """How many of some sorted times lie within reach of each time in `at_s`."""
    return sorted_s.searchsorted(at_s + reach_s, "right") - sorted_s.searchsorted(at_s - reach_s)
