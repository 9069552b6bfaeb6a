"""The center, the extent and the saturation of a set of measurements."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.totals import SATURATED_DBM
from edfa_jax.models.coverage import extent
from edfa_jax.models.info import Info
from edfa_jax.models.physics.features import NO_LIMIT_DBM, Reference, droop_db

FLAT_OFFSET_DB = 1.0
"""A gain may miss its setting by this much at any power, without that counting as saturation. A
judgment: units of one make can differ by nearly as much."""
CLEAR_DROOP_DB = 0.5
"""Saturation is believed once two records have lost this much gain to it. A judgment: well above
the noise of a total gain."""


def reference(data: Measurements, info: Info) -> Reference:
    """The point about which the physics model's features are taken."""
    gain_db, input_dbm = info.nominal_gain_db(data), data.total_input_dbm
    values = (
        gain_db.mean(),
        input_dbm.mean(),
        data.tilt_db.mean(),
        data.input_dbm.mean(where=data.lit, dtype=float),
        *extent(gain_db),
        *extent(input_dbm),
        *extent(data.tilt_db),
        _saturation_dbm(data[~np.isnan(data.gain_db)]),
    )
    return Reference(*np.array(values, np.float32))


def _saturation_dbm(data: Measurements) -> float:
    """The output limit that best explains the gain's shortfall, by least absolute error."""
    if len(data) < 3:
        return NO_LIMIT_DBM
    data = data.thinned()
    demand_dbm = data.total_input_dbm + data.gain_db
    excess_db = data.total_gain_db - data.gain_db
    # Weak inputs say nothing about the pump, and their ASE would blur the test.
    strong = demand_dbm > (demand_dbm + excess_db).max() - 10
    demand_dbm, excess_db = demand_dbm[strong], excess_db[strong]
    top_dbm = (demand_dbm + excess_db).max()
    limits_dbm = np.append(np.arange(top_dbm - 3, top_dbm + 1, 0.05), NO_LIMIT_DBM)
    droops_db = droop_db(demand_dbm, limits_dbm[:, None])
    rest_db = excess_db + droops_db
    least_db = -np.inf if data.gain_as_read.any() else -FLAT_OFFSET_DB
    # With one offset for all, a low unit that was driven harder would pass for a saturated one.
    for rows in data[strong].by_unit().values():
        offset_db = np.median(rest_db[:, rows], axis=1, keepdims=True)
        rest_db[:, rows] -= offset_db.clip(least_db, FLAT_OFFSET_DB)
    misfit_db = np.abs(rest_db)
    best = misfit_db.sum(1).argmin()
    # Few amplifiers saturate so low. There it takes more than two offsets could differ by.
    low = limits_dbm[best] < SATURATED_DBM
    hit = droops_db[best] > (2 * FLAT_OFFSET_DB if low else CLEAR_DROOP_DB)
    clear = hit.sum() >= 2 and misfit_db[best, hit].sum() < misfit_db[-1, hit].sum() / 2
    return float(limits_dbm[best]) if clear else NO_LIMIT_DBM
