"""Finding the readings that a fit should leave out: broken records, and single bad channels.

Each reading is compared with the others of its monitor, since an error that they all share belongs
to the line or to the monitor.
"""

import numpy as np
from jaxtyping import Bool
from scipy.ndimage import median_filter

from linkopt.calibration.problem import LineProblem, ResidualsDb
from linkopt.telemetry.readings import Readings

_BROKEN_DB, _BROKEN_TIMES = 0.6, 8.0
"""A row is broken if its median residual exceeds this, and this many times that of the usual row.

Chosen far above a monitor's noise, so that a merely unusual loading is kept.
"""
_SAME_LAUNCH_TIMES = 3.0
"""The same factor for a row whose launch has a broken row already. Chosen lower, because a launch
that was misread spoils all its rows."""
_GLITCH_DB, _GLITCH_TIMES = 0.5, 6.0
"""One channel is a glitch if it departs from its row by this much, and by this many times the 90th
percentile of such departures. Chosen to be about 10 standard deviations of Gaussian noise."""
_BLOCKED_DB, _NEIGHBORS = 15.0, 5
"""A channel that always reads this far below the median of so many around it is blocked, or is not
read. Chosen to exceed any ripple between neighbors."""
_LEAST_ROWS = 3
"""The fewest rows of which the median survives one outlier."""


def find_outliers(
    problem: LineProblem, readings: Readings, residual_db: ResidualsDb
) -> Bool[np.ndarray, "rows channels"]:
    """A mask of the readings that lie far from all others of their kind."""
    outliers = np.zeros(residual_db.shape, bool)
    broken, doubtful = np.zeros((2, readings.size), bool)
    for rows in problem.comparable_rows(readings):
        own_db = residual_db[rows]
        level_db = np.nanmedian(own_db, axis=1, keepdims=True)
        well_read = (~np.isnan(own_db)).sum(0) >= _LEAST_ROWS
        blocked = np.zeros_like(well_read)
        if well_read.any():  # Take out the shape that most rows show, which is no accident.
            shape_db = np.nanmedian((own_db - level_db)[:, well_read], axis=0)
            own_db[:, well_read] -= shape_db
            around_db = median_filter(shape_db, _NEIGHBORS, mode="mirror")
            blocked[well_read] = shape_db < around_db - _BLOCKED_DB
        size_db = np.nanmedian(abs(own_db), axis=1)
        broken[rows] = size_db > max(_BROKEN_DB, _BROKEN_TIMES * np.median(size_db))
        doubtful[rows] = size_db > max(_BROKEN_DB, _SAME_LAUNCH_TIMES * np.median(size_db))
        spike_db = abs(own_db - level_db)
        usual_db = np.nanquantile(spike_db[~broken[rows]], 0.9)
        glitches = spike_db > max(_GLITCH_DB, _GLITCH_TIMES * usual_db)
        outliers[rows] = broken[rows, None] | glitches | blocked
    outliers[doubtful & np.isin(readings.launch, readings.launch[broken])] = True
    return outliers & ~np.isnan(residual_db)
