"""BER and Q, against closed forms, counted errors and measured back-to-back curves."""

import numpy as np
import pytest
from scipy.special import erfc, erfcinv

from benchmarks import receiver
from linkopt.physics.ber import KNOWN_FORMATS, BackToBack, ber, format_q_db, q_db, snr_db_at

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_format = pytest.mark.parametrize("modulation", KNOWN_FORMATS)
CURVE = BackToBack(np.array([20.0, 12.0, 16.0, 26.0]), np.array([1e-4, 3e-2, 4e-3, 1e-6]))


def test_q_follows_its_definition():
    ratios = np.geomspace(1e-15, 0.4, 9)
    assert q_db(ratios) == pytest.approx(20 * np.log10(2**0.5 * erfcinv(2 * ratios)))
    np.testing.assert_equal(q_db([0, 0.5, 0.7, np.nan]), [np.inf, -np.inf, -np.inf, np.nan])


def test_the_q_of_qpsk_is_its_snr():
    snr_db = np.linspace(-20, 150, 35)
    assert format_q_db(snr_db, "qpsk") == pytest.approx(snr_db, abs=1e-9)


def test_16qam_has_its_closed_form():
    snr_db = np.linspace(-10, 30, 21)
    x = np.sqrt(10 ** (snr_db / 10) / 10)
    expected = (3 * erfc(x) + 2 * erfc(3 * x) - erfc(5 * x)) / 8
    np.testing.assert_allclose(ber(snr_db, "16qam"), expected, rtol=1e-9)


@each_format
@pytest.mark.parametrize(("target", "errors"), [(0.2, 200_000), (4e-2, 50_000), (1e-3, 4_000)])
def test_the_ber_is_that_of_counted_errors(modulation, target, errors):
    # These counts leave a standard deviation of about 0.015 dB.
    assert abs(receiver.q_error_db(target, modulation, errors)) < 0.05


@each_format
def test_q_rises_with_snr_and_stays_finite_where_the_ber_underflows(modulation):
    snr_db = np.linspace(-120, 120, 961)
    slope = np.diff(format_q_db(snr_db, modulation)) / np.diff(snr_db)
    assert ((slope > 0.5) & (slope < 1.5)).all()
    np.testing.assert_equal(ber([-np.inf, 60, np.inf, np.nan], modulation), [0.5, 0, 0, np.nan])


@each_format
def test_the_snr_at_a_ber_is_the_inverse(modulation):
    snr_db = np.linspace(-10, 28, 20).reshape(4, 5)
    assert snr_db_at(ber(snr_db, modulation), modulation) == pytest.approx(snr_db, abs=1e-7)
    np.testing.assert_equal(snr_db_at([0, 0.5, np.nan], modulation), [np.inf, -np.inf, np.nan])


def test_below_a_curve_q_falls_db_for_db():
    assert q_db(CURVE.ber_at(9.0)) == pytest.approx(q_db(3e-2) - 3)
    assert CURVE.osnr_db_at(CURVE.ber_at(9.0)) == pytest.approx(9)


def test_a_curve_never_promises_better_than_its_best():
    assert CURVE.ber_at([26, 40, np.inf]) == pytest.approx(1e-6)
    assert CURVE.osnr_db_at([1e-6, 0.99e-6, 0]) == pytest.approx([26, np.inf, np.inf])


def test_a_curve_passes_on_nan_and_takes_no_signal():
    np.testing.assert_equal(CURVE.ber_at([np.nan, -np.inf]), [np.nan, 0.5])
    np.testing.assert_equal(CURVE.osnr_db_at([np.nan, 0.5]), [np.nan, -np.inf])


def test_a_curve_with_reversals_repeats_and_a_zero_is_still_invertible():
    osnr_db = np.array([12, 14, 14, 16, 16.5, 18, 20, 22, 24, 30])
    curve = BackToBack(
        osnr_db, np.array([3e-2, 1e-2, 1.1e-2, 3e-3, 3.1e-3, 1e-3, 1e-3, 1e-5, 2e-5, 0])
    )
    between_db = np.linspace(8, 22.9, 150)
    assert (np.diff(curve.ber_at(between_db)) < 0).all()
    assert curve.osnr_db_at(curve.ber_at(between_db)) == pytest.approx(between_db, abs=1e-6)
    assert 1e-5 < curve.ber_at(40) < 2e-5


def test_a_curve_of_one_point_is_a_threshold():
    curve = BackToBack(np.array([15.0]), np.array([1e-2]))
    assert curve.ber_at(20) == pytest.approx(1e-2)
    assert curve.osnr_db_at([curve.ber_at(13), 1e-2, 1e-3]) == pytest.approx([13, 15, np.inf])


def test_measured_curves_are_reproduced_and_inverted(shared):
    curves = receiver.measured_curves(shared)
    assert [len(curve.ber) for curve in curves.values()] == [20, 8]
    for curve in curves.values():
        assert abs(receiver.curve_errors_db(curve, *curve)).max() < 0.05
        assert np.median(abs(receiver.left_out_errors_db(curve)[0])) < 0.05
