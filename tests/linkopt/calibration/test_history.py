"""Lines that drift, flap or are mended while their counters are read."""

import numpy as np
import pytest

import linkopt
from tests.linkopt.calibration.counted_line import SMALL, SPANS, counters, with_loss
from tests.linkopt.calibration.lines import codes, miss_db


def sizes_db(result):
    return {(*event["elements"],): event["loss_db"] for event in result.events}


def test_a_span_that_ages_has_no_event_and_its_present_loss():
    lines = [with_loss(b=db) for db in np.linspace(0, 1.5, 31)]
    result = linkopt.calibrate(SMALL, counters([line for line in lines for _ in range(4)]))
    assert not result.events and "slow_drift" in codes(result)
    assert miss_db(result.link, lines[-1], "gsnr_db") < 0.07
    assert result.corrections[2]["loss_db"] == pytest.approx(1.5, abs=0.4)


def test_a_loss_that_flaps_is_found_each_time():
    result = linkopt.calibrate(SMALL, counters(([SMALL] * 3 + [with_loss(b=3.0)] * 3) * 12))
    assert [event["elements"] for event in result.events] == [["to b"]] * 12
    assert [event["loss_db"] for event in result.events] == pytest.approx([3] * 12, abs=0.25)


def test_a_large_loss_has_its_true_size_although_ase_hides_some_of_it():
    result = linkopt.calibrate(SMALL, counters([SMALL] * 12 + [with_loss(b=12.0)] * 12))
    assert sizes_db(result) == pytest.approx({("to b",): 12}, abs=0.15)


def test_a_loss_that_more_gain_makes_up_for_is_the_spans():
    elements = [*with_loss(b=3.0).elements[:3], SPANS[3].replace(gain_db=21), *SPANS[4:]]
    truth = SMALL.replace(elements=elements)
    result = linkopt.calibrate(SMALL, counters([SMALL] * 12 + [truth] * 12))
    assert sizes_db(result)["to b",] == pytest.approx(3, abs=0.15)
    assert miss_db(result.link, truth, "gsnr_db") < 0.05 and miss_db(result.link, truth) < 0.3


def test_a_loss_that_moves_to_the_next_span_is_not_a_monitors_error():
    before, now = with_loss(a=3.0), with_loss(b=3.0)
    result = linkopt.calibrate(SMALL, counters([SMALL] * 8 + [before] * 8 + [now] * 8))
    assert sizes_db(result) == pytest.approx({("to a",): 3, ("to b",): 3}, abs=0.15)
    assert [event["end"] is None for event in result.events] == [False, True]
    assert miss_db(result.link, now, "gsnr_db") < 0.05


@pytest.mark.parametrize("step_db", [0.5, 1.0])
def test_counters_that_round_coarsely_show_no_events(step_db):
    table = counters([SMALL] * 60)
    powers = table.quantity != "ber"
    noisy_db = table.value[powers] + np.random.default_rng(1).normal(0, 0.1, powers.sum())
    table.loc[powers, "value"] = step_db * (noisy_db / step_db).round()
    result = linkopt.calibrate(SMALL, table)
    assert not result.events and not result.left_out
    assert miss_db(result.link, SMALL, "gsnr_db") < 0.05
