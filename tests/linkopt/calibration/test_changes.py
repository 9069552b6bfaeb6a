"""Calibration on a history of readings, in which the line changes."""

from dataclasses import replace

import numpy as np
import pytest

import linkopt
from edfa_jax import Measurements
from linkopt import Amplifier, Channels, Fiber, Link
from linkopt.calibration import fitting
from tests.linkopt.calibration.lines import GRID_THZ, LINK, along_dbm, codes, lossy, miss_db, totals


def history(timed):
    """Twelve days of total powers. The third span worsens on the ninth; one row is broken."""
    days = [totals(lossy(4, 0.7 * (day >= 8)), (2, 4, 6, 8), 1) for day in range(12)]
    data = Measurements.concatenate(days)
    error_db = np.random.default_rng(0).normal(0, 0.03, 48) - 9 * (np.arange(48) == 13)
    time = np.datetime64("2026-03-01", "ms") + np.arange(12).repeat(4) * np.timedelta64(1, "D")
    data = replace(data, total_out_dbm=data.total_out_dbm + error_db)
    data = replace(data, source=np.array([f"row {row + 1}" for row in range(48)], object))
    return replace(data, time=time)[::-1] if timed else data


@pytest.mark.parametrize(("timed", "moment"), [(True, "2026-03-09"), (False, "row 3")])
def test_a_change_is_found_in_time_and_place_and_a_broken_reading_is_named(timed, moment):
    result = linkopt.calibrate(LINK, history(timed))
    (change,) = result.changes
    assert change["elements"] == [5] and moment in change["text"]
    assert change["loss_db"] == pytest.approx(0.7, abs=0.08) and result.left_out == ["row 14"]
    found = [(diagnostic.code, diagnostic.elements) for diagnostic in result.diagnostics]
    assert found == [("line_changed", (5,)), ("outlier_records", ())]
    assert miss_db(result.link, lossy(4, 0.7)) < 0.1


@pytest.mark.parametrize(
    ("loss_db", "first_day", "place"), [((1.5, 0), 0, 1), ((1.5, 0), 4, 1), ((1.5, 0.7), 4, 0)]
)
def test_a_loss_of_one_band_is_its_amplifiers(monkeypatch, loss_db, first_day, place):
    monkeypatch.setattr(fitting, "group_amplifiers", lambda *_: ())  # Models are slow to compile.
    thz = np.r_[187:191, 192:196].astype(float)
    bands = [Amplifier(gain_db=18, noise_figure_db=5, band_thz=(x, x + 5)) for x in (186, 191)]
    physics = linkopt.Physics(raman=False, nonlinear=False)
    link = Link(Channels(frequency_thz=thz), [Fiber(length_km=90), *bands], physics=physics)
    lost_db = np.outer(np.arange(8) >= first_day, np.repeat(loss_db, 4))
    read_dbm = np.random.default_rng(0).normal(0, 0.03, (8, 8)) - lost_db
    result = linkopt.calibrate(link, Measurements.from_arrays(thz, np.zeros((8, 8)), read_dbm))
    assert [row["elements"] for row in result.changes] == [[place + 1]] * (first_day > 0)
    np.testing.assert_allclose(result.loss_db.sum(0), lost_db[-1], atol=0.1)
    assert result.loss_db[place, :4].mean() > 1  # A loss that was always there is partly shared.


def test_a_step_at_one_monitor_alone_is_kept_out_of_the_link():
    taps_db = np.random.default_rng(0).normal(0, 0.03, (12, 4))
    taps_db[6:, 1] += 0.8
    result = linkopt.calibrate(LINK, [totals(LINK, (2, 4, 6, 8), 1, day) for day in taps_db])
    assert codes(result) == ["monitor_changed"] and miss_db(result.link, LINK) < 0.1


def test_a_repaired_loss_has_no_position_to_draw():
    errors_db = np.random.default_rng(0).normal(0, 0.03, (12, 4))
    days = [totals(lossy(4, 2.0 * (day < 6)), (2, 4, 6, 8), 1, errors_db[day]) for day in range(12)]
    result = linkopt.calibrate(LINK, days)
    assert [row["loss_db"] for row in result.changes] == pytest.approx([-2], abs=0.1)
    assert "input_loss_db" not in result.corrections[4]


def test_a_step_among_few_records_is_not_taken_for_a_response_to_the_launch():
    # The later launches are the stronger ones, so compression could explain much of the step.
    launch_dbm = np.array([1, 3, 2, 4, 2, 5])[:, None] + 0 * GRID_THZ
    before_dbm, after_dbm = (along_dbm(lossy(2, db), launch_dbm)[:, -1] for db in (0, 1))
    read_dbm = np.vstack([before_dbm[:3], after_dbm[3:]])
    read_dbm += np.random.default_rng(0).normal(0, 0.03, read_dbm.shape)
    result = linkopt.calibrate(LINK, Measurements.from_arrays(GRID_THZ, launch_dbm, read_dbm))
    (change,) = result.changes
    assert change["loss_db"] == pytest.approx(1, abs=0.1) and "record 4" in change["text"]
    assert miss_db(result.link, lossy(2, 1)) < 0.1
