"""A toy amplifier whose true gain is known in closed form, up to one bisection."""

import numpy as np

from edfa_jax import Measurements

GRID_THZ = 191.35 + 0.1 * np.arange(48)


def _total_dbm(power_dbm, lit):
    return 10 * np.log10((lit * 10 ** (power_dbm / 10)).sum(1))


def measure(
    count,
    seed=0,
    *,
    grid_thz=GRID_THZ,
    units=("a",),
    power_share=0.0,
    limit_dbm=np.inf,
    noise_db=0.03,
    extra_db=lambda input_dbm, position: 0,
):
    """Random shapes, levels, loadings and settings. A unit's ripple follows from its name."""
    random = np.random.default_rng(seed)
    position = (grid_thz - 193.7) / 2.35
    shape = count, len(grid_thz)
    lit = random.random(shape) < random.choice([0.3, 1.0], (count, 1))
    lit[np.arange(count), random.integers(shape[1], size=count)] = True
    input_dbm = random.normal(0, 0.5, shape).cumsum(1)
    level_dbm, gain_db, tilt_db = random.uniform([-8, 16, -1], [3, 22, 1], (count, 3)).T
    input_dbm += (level_dbm - _total_dbm(input_dbm, lit))[:, None]
    unit = np.resize(units, count)
    phase = 0.3 * np.array([ord(name[-1]) - ord("a") for name in unit])
    held_db = np.minimum(gain_db, limit_dbm - level_dbm)
    open_dbm = input_dbm + held_db[:, None] + 0.5 * np.sin(8 * position + phase[:, None])
    open_dbm += extra_db(input_dbm, position) - tilt_db[:, None] * position / 2
    low, high = np.full(count, -10.0), np.full(count, 10.0)
    for _ in range(30):
        middle = (low + high) / 2
        output_dbm = open_dbm + middle[:, None] * (1 + 0.5 * position)
        over = _total_dbm(output_dbm, lit) > level_dbm + held_db
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    at_power = random.random(count) < power_share
    return Measurements.from_arrays(
        grid_thz,
        input_dbm,
        output_dbm + noise_db * random.standard_normal(shape),
        lit=lit,
        unit=unit,
        tilt_db=tilt_db,
        gain_db=np.where(at_power, np.nan, gain_db),
        output_power_dbm=np.where(at_power, level_dbm + gain_db, np.nan),
        simulated=True,
    )
