"""Calibration on logs as operators have them: steady, noisy, eventful, and of BER alone."""

import json

import numpy as np
import pandas as pd
import pytest

import linkopt
from benchmarks import field_logs, telemetry
from edfa_jax import Measurements
from linkopt import Receiver
from tests.linkopt.calibration.counted_line import SMALL, counters, with_loss
from tests.linkopt.calibration.lines import (
    GRID_THZ,
    LINK,
    along_dbm,
    codes,
    installed,
    lossy,
    miss_db,
)


def test_a_steady_day_of_noisy_launches_is_as_good_as_its_first_reading():
    log = telemetry.steady_log(truth := installed(), 300, np.random.default_rng(0))
    one, many = (linkopt.calibrate(LINK, part) for part in (log[:1], log))
    assert miss_db(many.link, truth, "gsnr_db") < miss_db(one.link, truth, "gsnr_db") + 0.05 < 0.5
    assert miss_db(many.link, truth) < 0.15 and many.converged and not many.diagnostics


def test_noise_in_launches_that_differ_is_not_taken_for_a_response_of_the_line():
    rng, truth = np.random.default_rng(0), installed()
    true_dbm = rng.uniform(-4, 4, (60, 1)) + rng.normal(0, 0.5, (60, 1)) * (GRID_THZ - 194)
    read_dbm = [
        x + rng.normal(0, 0.1, x.shape) for x in (true_dbm, along_dbm(truth, true_dbm)[:, -1])
    ]
    link = linkopt.calibrate(LINK, Measurements.from_arrays(GRID_THZ, *read_dbm)).link
    jagged_dbm = np.resize([-2.0, 2.0], 48)
    miss = link.propagate(jagged_dbm).signal_dbm - truth.propagate(jagged_dbm).signal_dbm
    assert abs(miss).max() < 0.1 and miss_db(link, truth, "gsnr_db") < 0.4


def test_losses_that_come_go_and_overlap_are_events_and_the_link_is_the_present_line(
    command, tmp_path
):
    brief, lasting = with_loss(a=4.0), with_loss(c=2.0)
    lines = [SMALL] * 20 + [brief] * 5 + [SMALL] * 10 + [brief] + [SMALL] * 4 + [lasting] * 10
    lines += [with_loss(a=4.0, c=2.0)] * 3 + [lasting] * 7
    table = counters(lines)
    table.loc[52, "value"] -= 6  # A jump that no other monitor sees.
    table.to_csv(path := tmp_path / "log.csv", index=False)
    linkopt.save(SMALL, plan := tmp_path / "plan.toml")
    status, out, _ = command(
        "linkopt", "calibrate", plan, path, "-o", new := tmp_path / "new.toml", "--json"
    )
    report = json.loads(out)

    def poll(moment):
        return moment and (np.datetime64(moment) - telemetry.START) // np.timedelta64(15, "m")

    found = [(poll(x["start"]), poll(x["end"]), *x["elements"]) for x in report["events"]]
    assert found == [(20, 25, "to a"), (35, 36, "to a"), (40, None, "to c"), (50, 53, "to a")]
    assert [x["loss_db"] for x in report["events"]] == pytest.approx([4, 4, 2, 4], abs=0.15)
    assert status == 0 and len(report["left_out"]) == 1
    assert miss_db(linkopt.load(new), lasting, "gsnr_db") < 0.05
    assert miss_db(linkopt.load(new), lasting) < 0.3
    assert "it lasts" in new.with_suffix(".report.html").read_text()


def test_worse_transceivers_are_not_blamed_on_amplifiers_and_their_error_is_drawn(tmp_path):
    truth = SMALL.replace(receiver=Receiver(transceiver_snr_db=(18, 17.5, 18.5, 18)))
    result = linkopt.calibrate(SMALL, counters([truth] * 8))
    linkopt.save(result.link, tmp_path / "new.toml")
    link = linkopt.load(tmp_path / "new.toml")
    assert link.receiver.transceiver_snr_db.value == pytest.approx([18, 17.5, 18.5, 18], abs=0.3)
    assert all(abs(row["noise_figure_ripple_db"]) < 0.2 for row in result.corrections[1::2])
    np.testing.assert_allclose(linkopt.evaluate(link).q_db, linkopt.evaluate(truth).q_db, atol=0.03)
    # The readings fix the sum of the line's noise and the transceivers', and neither alone.
    drawn = linkopt.sample_link(link)
    assert drawn.gsnr_db.std(0).max() < 0.1 < 0.5 < drawn.osnr_db.std(0).min()


def test_readings_of_gsnr_alone_leave_the_powers_near_the_plan_and_follow_one_receiver():
    gsnr_db = (
        np.asarray(SMALL.propagate().gsnr_db)
        - 3
        + np.random.default_rng(0).normal(0, 0.03, (60, 4))
    )
    gsnr_db = gsnr_db - np.outer(np.arange(60) >= 50, [0, 1.5, 0, 0])
    columns = [f"gsnr_{thz}" for thz in SMALL.frequency_thz]
    result = linkopt.calibrate(SMALL, pd.DataFrame(np.asarray(gsnr_db), columns=columns))
    np.testing.assert_allclose(result.link.propagate().gsnr_db, gsnr_db[50:].mean(0), atol=0.05)
    assert abs((result.link.propagate().signal_dbm - SMALL.propagate().signal_dbm).mean()) < 0.3
    assert codes(result) == ["channel_changed"] and not result.events


def test_q_is_predicted_at_launches_that_were_not_read():
    assert telemetry.sweep_error_db(0, spans=3, channels=4) < 0.1


def test_a_step_that_one_monitor_alone_reads_may_be_its_own_drift():
    launch_dbm = np.zeros((20, 48))
    read_dbm = along_dbm(LINK, launch_dbm[:1])[:, -1] - 1.5 * (np.arange(20) >= 10)[:, None]
    read_dbm += np.random.default_rng(0).normal(0, 0.03, read_dbm.shape)
    result = linkopt.calibrate(LINK, Measurements.from_arrays(GRID_THZ, launch_dbm, read_dbm))
    assert codes(result) == ["line_changed", "monitor_or_line"]
    low_dbm, high_dbm = linkopt.evaluate(result.link).intervals["signal_dbm"].mean(1)
    aged_dbm, drifted_dbm = (x.propagate().signal_dbm.mean() for x in (lossy(2, 1.5), LINK))
    assert low_dbm < aged_dbm < drifted_dbm < high_dbm + 0.05


def test_the_faults_of_a_measured_log_are_found_and_placed(shared):
    link, path, names = field_logs.santanna(shared)
    result = linkopt.calibrate(link, path, map=names)
    found, faults, elsewhere = telemetry.found_faults(result, path)
    assert faults == 46 and found >= 44 and elsewhere <= 2
    assert result.corrections[6]["loss_db"] == pytest.approx(7.7, abs=0.3)


def test_a_measured_step_of_gsnr_is_an_event(shared):
    folder = shared / "cases/telemetry"
    link = linkopt.load(folder / "production.toml")
    result = linkopt.calibrate(link, folder / "production_gsnr.csv")
    largest = min(result.events, key=lambda event: event["loss_db"])
    assert largest["start"] == "2000-01-08T13:00:00"
    assert largest["loss_db"] == pytest.approx(-2.95, abs=0.1)
    assert miss_db(result.link, link) < 1
