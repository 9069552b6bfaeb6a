"""Input spectra and settings for the simulated bench."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError
from edfa_jax.models.info import ControlMode, Ranges
from edfa_jax.units import total_dbm

RANGES: dict[ControlMode, Ranges] = {
    "power": Ranges(input_dbm=(-7, 8), output_dbm=(15, 18), gain_db=(10, 22), tilt_db=(0, 0)),
    "gain": Ranges(input_dbm=(-10, 6), output_dbm=(12, 21), gain_db=(15, 22), tilt_db=(-1, 1)),
    "pump": Ranges(
        input_dbm=(-7, 5), output_dbm=(14, 20), gain_db=(10, 26), tilt_db=(0, 0), pump=(70, 220)
    ),
}
"""The settings that inputs are drawn from. At constant power they follow the bench of Da Ros, de
Moura and Yankov (arXiv 2009.05326). The others are plausible choices."""
MAX_EXCURSION_DB = 20.0
"""The deepest input shape, as in that paper."""


def random_walks_db(count: int, channels: int, rng: np.random.Generator) -> np.ndarray:
    """Smoothed Gaussian random walks, as in Da Ros, de Moura and Yankov (arXiv 2009.05326)."""
    walks = rng.standard_normal((count, channels), np.float32).cumsum(1)
    windows = rng.choice([1, 3, 5, 9, 15], count)
    for window in np.unique(windows):
        rows = windows == window
        walks[rows] = uniform_filter1d(walks[rows], window, axis=1, mode="nearest")
    walks *= rng.uniform(0.1, 1.0, (count, 1)) * np.sqrt(83 / channels)
    walks *= MAX_EXCURSION_DB / np.maximum(np.ptp(walks, axis=1, keepdims=True), MAX_EXCURSION_DB)
    return walks


def random_loadings(count: int, channels: int, rng: np.random.Generator) -> np.ndarray:
    """Masks of lit channels, never empty: half are scattered, half are one band."""
    share = rng.uniform(0.05, 0.9, (count, 1))
    scattered = rng.random((count, channels), np.float32)
    band = (np.arange(channels) - rng.integers(channels, size=(count, 1))) % channels / channels
    rank = np.where(rng.random((count, 1)) < 0.5, scattered, band)
    return rank <= np.maximum(share, rank.min(1, keepdims=True))


def random_inputs(
    frequency_thz: np.ndarray,
    count: int,
    mode: ControlMode = "power",
    *,
    partial: float = 0.0,
    seed: int | np.random.Generator = 0,
) -> Measurements:
    """Records to measure, spread evenly over `RANGES`. The share `partial` has dark channels."""
    if not 0 <= partial <= 1:
        raise InputError(f"partial is {partial}. Give a share from 0 to 1.")
    rng, ranges = np.random.default_rng(seed), RANGES[mode]
    shape_db = random_walks_db(count, len(frequency_thz), rng)
    gain_db = rng.uniform(*ranges.gain_db, count).round(1)
    output_dbm = rng.uniform(*ranges.output_dbm, count).round(1)
    lit = np.ones(shape_db.shape, bool)
    rows = rng.random(count) < partial
    lit[rows] = random_loadings(rows.sum(), len(frequency_thz), rng)
    # At constant gain, dropping channels lowers the total; at constant power it would raise the
    # gain out of range, so there the lit channels make up for the dark ones.
    constant_power = mode == "power"
    level_db = output_dbm - gain_db - total_dbm(shape_db, lit if constant_power else True)
    pump_mw = np.full(count, np.nan)
    if ranges.pump:
        level_db = rng.uniform(*ranges.input_dbm, count) - total_dbm(shape_db, lit)
        pump_mw = rng.uniform(*ranges.pump, count).round()
    return Measurements.from_arrays(
        frequency_thz,
        (shape_db + level_db[:, None]).round(2),
        lit=lit,
        gain_db=gain_db if mode == "gain" else np.nan,
        pump_mw=pump_mw,
        tilt_db=rng.uniform(*ranges.tilt_db, count).round(1),
        output_power_dbm=output_dbm if constant_power else np.nan,
    )
