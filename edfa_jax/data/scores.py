"""Error figures, and the two baselines that a model has to beat."""

from typing import NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.units import total_dbm

_WILD_BENDS = 10.0
"""A second difference this many times the median one is an outlier. Gaussian noise would have to
reach 6.7 standard deviations."""
_NOISE_RECORDS = 2000
"""The noise is estimated from at most this many records, which bounds the time."""
_MEDIAN_BEND = 0.6745 * 6**0.5
"""The median size of a second difference of unit Gaussian noise."""


class Score(NamedTuple):
    """The errors of a prediction, over the lit channels that were read.

    Attributes:
        mae_db: The mean absolute error.
        mse_db2: The mean squared error, in dB².
        p95_db: The 95th percentile of the absolute error.
        max_db: The largest absolute error.
    """

    mae_db: float
    mse_db2: float
    p95_db: float
    max_db: float

    @classmethod
    def of(cls, error_db: np.ndarray) -> "Score":
        """Score an array of errors.

        Args:
            error_db: Of any shape, with NaN where there is no reading.
        """
        size = np.abs(error_db[~np.isnan(error_db)])
        figures = size.mean(dtype=float), (size**2).mean(dtype=float)
        return cls(*map(float, (*figures, np.quantile(size, 0.95), size.max())))


def peak_normalized_error_db(predicted_dbm: np.ndarray, measured_dbm: np.ndarray) -> np.ndarray:
    """The error once each spectrum is taken relative to its own peak.

    This is the measure of Da Ros, de Moura and Yankov (arXiv 2009.05326).
    """
    error_db = predicted_dbm - measured_dbm
    predicted_peak_dbm = np.nanmax(measured_dbm + error_db, axis=1, keepdims=True)
    return error_db - predicted_peak_dbm + np.nanmax(measured_dbm, axis=1, keepdims=True)


def flat_gain_dbm(data: Measurements) -> np.ndarray:
    """The output if the gain equalled its setting on every channel.

    A pump sets no gain, so such records are granted the total gain that was read.
    """
    gain_db = data.nominal_gain_db
    if data.constant_pump.any():
        gain_db = np.where(data.constant_pump, data.total_gain_db, gain_db)
    return data.input_dbm + gain_db[:, None].astype(np.float32)


def fit_ripple_db(data: Measurements) -> np.ndarray:
    """The mean departure from flat gain, interpolated over channels that were never read."""
    counts = data.measured.sum(0)
    sums_db = np.nansum(data.output_dbm - flat_gain_dbm(data), axis=0, dtype=float)
    read = counts > 0
    ripple_db = np.interp(
        data.frequency_thz, data.frequency_thz[read], sums_db[read] / counts[read]
    )
    return ripple_db.astype(np.float32)


def fixed_ripple_dbm(
    data: Measurements, ripple_db: np.ndarray, offset_db: np.ndarray
) -> np.ndarray:
    """The output under a fixed ripple. At constant power it sums to the setting less an offset."""
    output_dbm = flat_gain_dbm(data) + ripple_db.astype(np.float32)
    missing_db = np.nan_to_num(data.output_power_dbm - offset_db - total_dbm(output_dbm, data.lit))
    return output_dbm + missing_db[:, None].astype(np.float32)


def noise_db(data: Measurements) -> float:
    """The standard deviation of a reading, from the gain's scatter between neighboring channels."""
    data = data.thinned(_NOISE_RECORDS)
    bends_db = []
    for rows in data.by_unit().values():
        gain_db = data.output_dbm[rows] - data.input_dbm[rows]
        bend_db = np.diff(gain_db, 2)
        counts = (~np.isnan(bend_db)).sum(0)
        if (counts > 3).any():  # Then the fixed ripple can be told from the noise.
            bend_db = _less_ripple(bend_db[:, counts > 3])
        elif not counts.any():
            bend_db = np.diff(gain_db[~np.isnan(gain_db)], 2)
        bends_db.append(bend_db[~np.isnan(bend_db)])
    sizes_db = np.abs(np.concatenate(bends_db))
    return float(np.median(sizes_db) / _MEDIAN_BEND) if sizes_db.size else 0.0


def _less_ripple(bend_db: np.ndarray) -> np.ndarray:
    """Second differences, less each channel's mean, which is the fixed ripple's part of them.

    Outliers are left out of that mean. They would shift it, and pass for noise in all other
    records.
    """
    spread_db = np.abs(bend_db - np.nanmedian(bend_db, 0))
    usual = spread_db <= _WILD_BENDS * np.nanmedian(spread_db)
    return bend_db - np.where(usual, bend_db, 0).sum(0) / usual.sum(0).clip(1)
