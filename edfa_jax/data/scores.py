"""Error figures, and the two baselines that a model has to beat."""

from typing import NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.units import total_dbm


class Score(NamedTuple):
    """Errors over lit channels."""

    mae_db: float
    mse_db2: float
    p95_db: float
    max_db: float

    @classmethod
    def of(cls, error_db: np.ndarray) -> "Score":
        """Score an array of errors, with NaN where there is no reading."""
        size = np.abs(error_db[~np.isnan(error_db)])
        figures = size.mean(dtype=float), (size**2).mean(dtype=float)
        return cls(*map(float, (*figures, np.quantile(size, 0.95), size.max())))


def peak_normalized_error_db(predicted_dbm: np.ndarray, measured_dbm: np.ndarray) -> np.ndarray:
    """The error once each spectrum is taken relative to its own peak, as the paper does."""
    error_db = predicted_dbm - measured_dbm
    predicted_peak_dbm = np.nanmax(measured_dbm + error_db, axis=1, keepdims=True)
    return error_db - predicted_peak_dbm + np.nanmax(measured_dbm, axis=1, keepdims=True)


def flat_gain_dbm(data: Measurements) -> np.ndarray:
    """The output if the gain equalled its setting on every channel."""
    return data.input_dbm + data.nominal_gain_db[:, None].astype(np.float32)


def fit_ripple_db(data: Measurements) -> np.ndarray:
    """The mean departure from flat gain, interpolated over channels that were never read."""
    counts = data.measured.sum(0)
    sums_db = np.nansum(data.output_dbm - flat_gain_dbm(data), axis=0, dtype=float)
    read = counts > 0
    ripple_db = np.interp(
        data.frequency_thz, data.frequency_thz[read], sums_db[read] / counts[read]
    )
    return ripple_db.astype(np.float32)


def fixed_ripple_dbm(data: Measurements, ripple_db: np.ndarray) -> np.ndarray:
    """The output under a fixed ripple, scaled to the set total at constant power."""
    output_dbm = flat_gain_dbm(data) + ripple_db.astype(np.float32)
    missing_db = np.nan_to_num(data.output_power_dbm - total_dbm(output_dbm, data.lit))
    return output_dbm + missing_db[:, None].astype(np.float32)
