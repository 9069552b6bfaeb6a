"""The center, the extent and the saturation of a set of measurements."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.base import Mode, Ranges
from edfa_jax.models.physics.features import NO_LIMIT_DBM, Reference, droop_db
from edfa_jax.units import total_dbm

CLEAR_DROOP_DB = 0.5
"""Saturation is believed once two records have lost this much gain to it."""


def total_gain_db(data: Measurements) -> np.ndarray:
    """Measured total output over total input, on the channels that have both."""
    measured = data.measured
    output_dbm = total_dbm(np.nan_to_num(data.output_dbm), measured)
    return output_dbm - total_dbm(data.input_dbm, measured)


def ranges(data: Measurements) -> dict[Mode, Ranges]:
    """What was measured, in each control mode."""
    input_dbm = data.total_input_dbm
    output_dbm = np.where(data.constant_power, data.setting_db, input_dbm + total_gain_db(data))
    values = {
        "input_dbm": input_dbm,
        "output_dbm": output_dbm,
        "gain_db": data.nominal_gain_db,
        "tilt_db": data.tilt_db,
    }
    modes: dict[Mode, np.ndarray] = {"gain": ~data.constant_power, "power": data.constant_power}
    return {
        mode: Ranges(**{name: _extent(value[rows]) for name, value in values.items()})
        for mode, rows in modes.items()
        if rows.any()
    }


def reference(data: Measurements) -> Reference:
    """The point about which the physics model's features are taken."""
    gain_db, input_dbm = data.nominal_gain_db, data.total_input_dbm
    values = (
        gain_db.mean(),
        input_dbm.mean(),
        data.tilt_db.mean(),
        data.input_dbm.mean(where=data.lit, dtype=float),
        *_extent(gain_db),
        *_extent(input_dbm),
        *_extent(data.tilt_db),
        _saturation_dbm(data[~data.constant_power]),
    )
    return Reference(*np.array(values, np.float32))


def _extent(values: np.ndarray) -> tuple[float, float]:
    return round(float(values.min()), 3), round(float(values.max()), 3)


def _saturation_dbm(data: Measurements) -> float:
    """The output limit that best explains the gain's shortfall, by least absolute error."""
    if len(data) < 3:
        return NO_LIMIT_DBM
    data = data[:: len(data) // 5000 + 1]
    demand_dbm = data.total_input_dbm + data.gain_db
    excess_db = total_gain_db(data) - data.gain_db
    # Weak inputs say nothing about the pump, and their ASE would blur the test.
    strong = demand_dbm > (demand_dbm + excess_db).max() - 10
    demand_dbm, excess_db = demand_dbm[strong], excess_db[strong]
    top_dbm = (demand_dbm + excess_db).max()
    limits_dbm = np.append(np.arange(top_dbm - 3, top_dbm + 1, 0.05), NO_LIMIT_DBM)
    droops_db = droop_db(demand_dbm, limits_dbm[:, None])
    rest_db = excess_db + droops_db
    misfit_db = np.abs(rest_db - np.median(rest_db, axis=1, keepdims=True).clip(-1, 1))
    best = misfit_db.sum(1).argmin()
    hit = droops_db[best] > CLEAR_DROOP_DB
    clear = hit.sum() >= 2 and misfit_db[best, hit].sum() < misfit_db[-1, hit].sum() / 2
    return float(limits_dbm[best]) if clear else NO_LIMIT_DBM
