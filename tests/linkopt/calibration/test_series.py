"""Steps, spikes and forecasts of single series, and the choice among causes."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from linkopt.calibration.selection import Selection
from linkopt.calibration.series import Scatter, present_values, spikes, steps


@pytest.mark.parametrize("seed", range(10))
def test_steps_are_found_where_they_are_and_nowhere_else(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(10, 200, rng.integers(1, 60))
    levels_db = np.cumsum(rng.choice([-1, 1], len(lengths)) * rng.uniform(1, 8, len(lengths)))
    values_db = (levels_db.repeat(lengths) + rng.normal(0, 0.1, lengths.sum())).round(1)
    np.testing.assert_array_equal(steps(values_db, Scatter.of(values_db)), lengths.cumsum()[:-1])
    assert not spikes(values_db).any()
    values_db[[1, -1]] += 3
    assert np.flatnonzero(spikes(values_db)).tolist() == [1, len(values_db) - 1]


def test_the_present_value_averages_a_steady_series_and_follows_one_that_drifts():
    noise_db = np.random.default_rng(0).normal(0, 0.1, (2000, 30))
    assert np.std(present_values(noise_db, 24)) < 0.008  # The last 24 alone give 0.02.
    drifting_db = noise_db + np.linspace(-2, 0, 2000)[:, None]
    assert abs(present_values(drifting_db, 24).mean()) < 0.03


def test_the_odds_of_rival_causes_are_those_of_their_marginal_likelihoods():
    rng = np.random.default_rng(0)
    slopes = rng.normal(0, 0.15, (6, 3)) + rng.normal(0, 1, (6, 1))
    residual = 4 * slopes[:, 0] + rng.normal(0, 1, 6)
    odds, mean_db, std_db = np.array([[1e-3, 2e-3, 4e-3], [3, 0, 5], [2, 4, 1]])
    selection = Selection(slopes.T @ slopes, residual @ slopes, np.log(odds), mean_db, std_db)
    exact = []
    for present in np.array([*product([0, 1], repeat=3)])[[4, 2, 1, 0]]:
        covariance = np.eye(6) + slopes * present * std_db**2 @ slopes.T
        density = multivariate_normal(slopes @ (present * mean_db), covariance).pdf(residual)
        exact.append(density * np.prod(odds**present))
    np.testing.assert_allclose(selection.effects()[0].probability, (exact / np.sum(exact))[:3])


@pytest.mark.parametrize("seed", range(5))
def test_a_daily_swing_and_slow_aging_are_no_steps_but_a_step_on_them_is(seed):
    hours = np.arange(0, 240, 0.25)
    values_db = 0.4 * np.sin(2 * np.pi * hours / 24) - hours / 200
    values_db += np.random.default_rng(seed).normal(0, 0.04, len(hours))
    assert not len(steps(values_db, Scatter.of(values_db)))
    values_db[500:] -= 1
    assert steps(values_db, Scatter.of(values_db)).tolist() == [500]
