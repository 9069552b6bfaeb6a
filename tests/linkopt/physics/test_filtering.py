"""The filtering penalty, against limiting cases, a fine grid and a simulated receiver."""

import numpy as np
import pytest
from scipy.optimize import brentq

from benchmarks import receiver
from linkopt.physics.filtering import Passband, filtering_penalty_db

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROADM = Passband(75.0, 10.0, 0.0)
BEFORE, AFTER = [[1.0], [0.0]], [[0.0], [1.0]]


def test_no_filters_cost_nothing():
    assert filtering_penalty_db([], np.ones((1, 3)), 64, 0.15, 12).tolist() == [0, 0, 0]


@pytest.mark.parametrize("roll_off", [0, 0.15, 1])
@pytest.mark.parametrize("width_ghz", [300, np.inf])
def test_a_wide_filter_costs_nothing(width_ghz, roll_off):
    assert filtering_penalty_db([Passband(width_ghz, 10, 0)], AFTER, 64, roll_off, 12) == 0


def test_noise_that_is_filtered_with_the_signal_costs_nothing():
    assert filtering_penalty_db([Passband(50, 10, 4)], BEFORE, 64, 0.15, 12) == 0


def test_removing_one_sideband_has_its_closed_form():
    # With a roll-off of 1, the folded SNR is s·cos²(πf/2) for 0 < f < 1, which gives √(1+s) - 1.
    required = 3.0
    expected_db = 10 * np.log10(((1 + required) ** 2 - 1) / required)
    found_db = filtering_penalty_db([Passband(128, 0, 64)], AFTER, 64, 1, 10 * np.log10(required))
    assert found_db == pytest.approx(expected_db, abs=0.01)


@pytest.mark.parametrize("passband", [(20, 0, 0), (75, 10, 500), (0, 10, 0), (np.nan, 10, 0)])
def test_a_blocked_signal_has_an_infinite_penalty(passband):
    assert filtering_penalty_db([Passband(*passband)], AFTER, 64, 0.15, 12) == np.inf


def test_a_channel_without_noise_is_given_the_worst_case():
    found_db = filtering_penalty_db([ROADM], [[0, np.nan, 0], [0, np.nan, 1]], 69, 0.15, 12)
    assert found_db[0] == found_db[1] == found_db[2] > 0.1


def fine_grid_penalty_db(passbands, shares, baud_gbd, roll_off, required_snr_db):
    """The penalty of one channel, from noise as the receiver sees it, at 2,000 frequencies."""
    frequency = (np.arange(2000) + 0.5) / 1000 - 1
    into_roll_off = np.clip((abs(frequency) - (1 - roll_off) / 2) / roll_off, 0, 1)
    signal, noise = np.cos(np.pi / 2 * into_roll_off) ** 2, shares[0]
    for passband, share in zip(passbands, shares[1:], strict=True):
        passed = receiver.field_response(passband, frequency * baud_gbd) ** 2
        signal, noise = signal * passed, noise * passed + share
    folded = (signal / noise).reshape(2, -1).sum(0)

    def excess_db(penalty_db):
        error = np.mean(1 / (1 + 10 ** ((required_snr_db + penalty_db) / 10) * folded))
        return 10 * np.log10(1 / error - 1) - required_snr_db

    return brentq(excess_db, -1, 200)


def test_unlike_channels_and_filters_agree_with_a_fine_grid():
    random, count = np.random.default_rng(0), 30
    baud_gbd, roll_off = random.uniform(30, 140, count), random.uniform(0.02, 0.6, count)
    required_db, shares = random.uniform(5, 19, count), random.dirichlet(np.ones(5), count).T
    fields = random.uniform([-2, 6, -3], [20, 14, 3], (count, 4, 3))
    fields[..., 0] += baud_gbd[:, None]
    passbands = [Passband(*fields[:, index].T) for index in range(4)]
    found_db = filtering_penalty_db(passbands, shares, baud_gbd, roll_off, required_db)
    expected_db = [
        fine_grid_penalty_db([Passband(*band) for band in bands], *rest)
        for bands, *rest in zip(fields, shares.T, baud_gbd, roll_off, required_db, strict=True)
    ]
    assert found_db.max() > 1
    assert found_db == pytest.approx(expected_db, abs=0.01)


@pytest.mark.parametrize(
    ("signal", "roadms", "where"),
    [
        ("69 GBd QPSK in 75 GHz, 1.5 GHz off", 3, "end"),
        ("64 GBd 16QAM in 75 GHz", 12, "end"),
        ("32 GBd QPSK in 37.5 GHz", 20, "spread"),
    ],
)
def test_the_penalty_is_that_of_a_simulated_receiver(signal, roadms, where):
    assert receiver.penalty_db(signal, roadms, where) > 0.25
    assert abs(receiver.penalty_error_db(signal, roadms, where, count=2**15)) < 0.2
