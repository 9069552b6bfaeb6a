"""Fitting Friis's formula to each record's mean noise figure."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from edfa_jax.models.physics.fitting.problems import UnitRecords
from edfa_jax.models.physics.noise_figure import SecondStage
from edfa_jax.units import to_db

# The prior is wide enough for the data sheets of line amplifiers, whose noise figure rises by
# 1 to 5 dB from the highest gain to the lowest.
_TYPICAL = SecondStage(
    ratio_db=-8,
    per_gain=-1,
    per_tilt=0,
    knee_db=0,
    per_input=0.7,
    per_slope=0,
    per_bow=0,
    other_modes_db=0,
)
_SPREAD = SecondStage(
    ratio_db=5,
    per_gain=0.4,
    per_tilt=1,
    knee_db=6,
    per_input=0.3,
    per_slope=1,
    per_bow=1,
    other_modes_db=5,
)
"""The prior's standard deviations about `_TYPICAL`. Both are judgments."""
_TYPICAL_KNEE_DBM = -3.0
"""A judgment: a first stage with about 100 mW of pump saturates from this input."""
_MISFIT_DB = 0.05
"""How closely the formula is expected to follow a record's mean. A judgment: it is about the noise
of one reading."""


def fit_second_stage(units: Sequence[UnitRecords]) -> SecondStage:
    """The formula's numbers, by robust least squares. Weak priors hold what was never varied."""
    chunks = [chunk for records in units for chunk in records]
    read_db = np.concatenate([np.asarray(chunk.data.noise_figure_db, float) for chunk in chunks])
    rows = np.isfinite(read_db).any(1)
    drive = {
        name: np.concatenate([chunk.features.load.features[name] for chunk in chunks])[rows]
        for name in ("gain", "input", "tilt", "offset", "moment_0", "moment_1")
    }
    read_db = read_db[rows][:, np.isfinite(read_db).any(0)]
    mean_db = np.nanmean(read_db - np.nanmean(read_db, 0), 1)
    knee_db = _TYPICAL_KNEE_DBM - units[0].measurement.reference.input_dbm
    typical = np.array(_TYPICAL._replace(knee_db=knee_db))

    def stage(point: np.ndarray) -> SecondStage:
        return SecondStage(*(typical + point * _SPREAD))

    def misfit(point: np.ndarray) -> np.ndarray:
        error_db = to_db(1 + stage(point).ratio(drive))[:, 0] - mean_db
        return np.append((error_db - error_db.mean()) / _MISFIT_DB, point)

    best = least_squares(misfit, np.zeros(len(typical)), loss="soft_l1").x
    return SecondStage(*np.array(stage(best), np.float32))
