"""Plans of changes, replayed from their files. The links share one shape, and so their programs."""

import csv
import json
from itertools import pairwise

import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from linkopt import (
    Amplifier,
    Attenuator,
    Channels,
    Equalizer,
    Launch,
    Lightpath,
    Link,
    Network,
    NetworkLine,
    Receiver,
    evaluate,
)
from linkopt.changes.midpoints import midpoint
from linkopt.changes.ordering import equal_fractions, find_order
from linkopt.network.in_service import drawn_change, network_in_service
from linkopt.reporting.csv_files import settings_csv

THZ = 193 + np.arange(4) / 10


def line(*settings, key="gain_db", launch=None, thz=THZ, **keys):
    """Amplifiers behind losses of 10 dB. With no fiber, the true powers are plain sums."""
    elements = []
    for value in settings:
        elements += [Attenuator(loss_db=10), Amplifier(noise_figure_db=5, **{key: value}, **keys)]
    return Link(Channels(frequency_thz=thz), elements, Launch(**{"power_dbm": 0} | (launch or {})))


def gains_db(link):
    return np.array([each.gain_db for each in link.elements[1::2]])


def worst_db(before, links, live=slice(None)):
    """The largest move or loss of any live channel, by `evaluate`."""
    first, *later = map(evaluate, [before, *links])
    changes = [(abs(x.signal_dbm - first.signal_dbm), first.gsnr_db - x.gsnr_db) for x in later]
    return np.array(changes)[..., live].max()


def test_the_files_of_a_plan_change_one_device_each_and_keep_the_limit(command, tmp_path):
    before, after = line(10, 10, 10, name="=amp"), line(12, 10, 8.2, name="=amp")
    linkopt.save(before, tmp_path / "before.toml")
    linkopt.save(after, tmp_path / "after.toml")
    files = tmp_path / "before.toml", tmp_path / "after.toml"
    status, printed, _ = command(
        "linkopt", "plan-change", *files, "-o", tmp_path / "plan", "--json"
    )
    assert status == 0
    links = [linkopt.load(path) for path in sorted(tmp_path.glob("plan/step-*.toml"))]
    assert len(links) == len(json.loads(printed)["steps"]) == 5  # 0.5 up, then swings of 1 dB.
    assert [(gains_db(a) != gains_db(b)).sum() for a, b in pairwise([before, *links])] == [1] * 5
    assert max(abs(gains_db(each).sum() - 30) for each in links) <= 0.5
    assert links[-1].elements == after.elements

    orders, readings = (
        list(csv.DictReader((tmp_path / "plan" / name).open()))
        for name in ("settings.csv", "readings.csv")
    )
    typed = dict.fromkeys(["'=amp-1", "'=amp-2", "'=amp-3"], 10.0)
    for number, (row, link) in enumerate(zip(orders, links, strict=True), 1):
        assert float(row["old_value"]) == typed[row["device"]]
        typed[row["device"]] = float(row["new_value"])
        assert list(typed.values()) == pytest.approx(gains_db(link))
        result, own = evaluate(link), [x for x in readings if x["step"] == str(number)]
        outputs_dbm = [float(x["value"]) for x in own if x["quantity"] == "output_dbm"]
        assert outputs_dbm == pytest.approx([x["output_dbm"] for x in result.amplifiers], abs=1e-3)
        moved_db = [float(x["change_db"]) for x in own if x["quantity"] == "channel_dbm"]
        assert moved_db == pytest.approx(result.load_change["signal_change_db"], abs=2e-3)

    assert command("linkopt", "export-openconfig", tmp_path / "plan", "-o", tmp_path / "oc")[0] == 0
    assert len(list(tmp_path.glob("oc/step-*.json"))) == 5


def test_no_change_takes_no_step():
    assert linkopt.plan_change(line(10, 10, 10), line(10, 10, 10)).steps == []


def test_steps_lie_on_the_devices_steps_and_below_saturation():
    keys = {"gain_step_db": 0.25, "max_output_dbm": 6.1}
    before, after = line(10, 9, 11, **keys), line(9, 11, 10, **keys)
    plan = linkopt.plan_change(before, after, live_change_db=0.6)
    for step in plan.steps:
        assert not (gains_db(step.line) % 0.25).any()
        assert (10 * np.log10(4) + np.cumsum(gains_db(step.line) - 10)).max() < 6.1
    assert worst_db(before, [step.line for step in plan.steps]) < 0.6


def test_a_margin_that_is_tighter_than_the_allowed_change_is_kept():
    before, after = line(11, 9, 10), line(10, 11.5, 8.5)
    required_db = min(evaluate(each).gsnr_db.min() for each in (before, after)) - 0.02
    after = after.replace(receiver=Receiver(required_gsnr_db=required_db))
    plan = linkopt.plan_change(before, after)
    assert min(evaluate(step.line).gsnr_db.min() for step in plan.steps) > required_db
    assert plan.summary["least_margin_db"] == pytest.approx(0.02, abs=0.02)


def test_channels_come_in_parts_where_amplifiers_hold_their_power():
    """Two channels beside two take 1.8 and 1.2 dB each, so each needs a ramp."""
    few = line(3, 3, 3, key="output_power_dbm", thz=THZ[:2])
    full = line(6, 6, 6, key="output_power_dbm")
    plan = linkopt.plan_change(few, full)
    links = [step.line for step in plan.steps]
    assert plan.live.tolist() == [True, True, False, False]
    assert links[-1].loading.lit.all()
    assert worst_db(plan.start.line, links, plan.live) < 0.5
    for link in links:
        share_db = -10 * np.log10((10 ** (link.launch_dbm[link.loading.lit] / 10)).sum())
        sent_dbm = link.elements[-1].output_power_dbm + share_db
        assert sent_dbm == pytest.approx(0, abs=0.5 + 0.07)  # The share of ASE halves, from 3%.


@pytest.mark.parametrize(
    ("after", "named"),
    [
        (line(11, 10, 10), r"rises by 1.00 dB\nAllow 1.0. dB"),
        (line(11, 9, 10, gain_step_db=1), r"(?s)`gain_db` on amplifier-1.*--live-change-db 1\b"),
        (line(10.4, 10, 10, max_output_dbm=6.3), "saturation at 6.30 dBm"),
        (line(10, 10), "cannot put an element"),
        (line(10, 10, 10, extra_loss_db=0.1), "`extra_loss_db` is 0 before and 0.1 after"),
        (line(10.4, 10, 10, gain_range_db=(5, 10.2)), "10.4, but `gain_range_db` says"),
        (line(6, 6, 6, key="output_power_dbm"), "Switch the device's mode"),
    ],
)
def test_what_blocks_a_change_is_named(after, named):
    before = line(10, 10, 10, max_output_dbm=after.elements[1].max_output_dbm)
    with pytest.raises(InputError, match=named):
        linkopt.plan_change(before, after)


def test_a_device_keeps_what_either_end_says_of_it():
    keys = {"gain_step_db": 0.25, "tilt_sign": -1, "launch": {"component": list("abcd")}}
    before = line(10, 10, 10, **keys)
    plan = linkopt.plan_change(before, line(11, 9.13, 10))
    assert {x for step in plan.steps for x in gains_db(step.line) if x % 0.25} == {9.13}
    assert [each.code for each in plan.diagnostics] == ["off_step"]
    assert plan.steps[-1].line.launch.component == tuple("abcd")
    with pytest.raises(InputError, match="`tilt_sign` is -1 before and 1 after"):
        linkopt.plan_change(before, line(10, 10, 10, tilt_sign=1))
    (warning, *_) = linkopt.plan_change(before, line(10, 10, 10, gain_step_db=1)).diagnostics
    assert "`gain_step_db` is 0.25 before and 1.0 after" in warning.message


@pytest.mark.parametrize("limits_db", [(0.2, 1), (1, 0.2)])
def test_the_stricter_limit_holds_and_stays_in_the_steps(limits_db):
    ends = zip([(10, 10, 10), (10.5, 9.5, 10)], limits_db, strict=True)
    plan = linkopt.plan_change(*(line(*x, launch={"live_change_db": db}) for x, db in ends))
    assert max(abs(gains_db(step.line).sum() - 30) for step in plan.steps) < 0.2
    assert {step.line.launch.live_change_db for step in plan.steps} == {0.2}
    assert [each.code for each in plan.diagnostics] == ["ends_disagree"]


def test_the_work_order_has_two_decimals_and_says_if_that_matters():
    before, after = line(10, 10, 10), line(10.016, 10.016, 10.016)
    plan = linkopt.plan_change(before, after, live_change_db=0.054)
    assert [row["new_value"] for row in plan.work_order] == [10.02] * 3
    assert "moves a live channel by 0.06 dB" in plan.warnings[0]


def test_channels_go_off_in_steps_of_their_own():
    before, after = (
        line(3, 3, 3, key="output_power_dbm", launch={"dark_thz": [x]}) for x in THZ[2:]
    )
    plan = linkopt.plan_change(before, after, live_change_db=1.3)
    assert [len(step.settings) for step in plan.steps] == [1, 1]
    assert plan.summary["largest_move_db"] == pytest.approx(10 * np.log10(4 / 3), abs=0.05)


def test_channels_that_the_first_file_is_adding_are_off_unless_the_files_disagree():
    adding, whole = line(10, 10, 10, launch={"added_thz": THZ[3:]}), line(10.2, 10, 10)
    plan = linkopt.plan_change(adding, adding.replace(elements=whole.elements))
    assert [each.code for each in plan.diagnostics] == ["not_yet_added"]
    assert plan.start.line.loading.lit.tolist() == [True, True, True, False]
    dropping = linkopt.plan_change(adding, whole.with_load(THZ[3] > THZ))
    assert [each.code for each in dropping.diagnostics] == ["added_taken_as_on"]
    assert dropping.start.line.loading.lit.all()
    with pytest.raises(InputError, match="If they are on, remove `added_thz`"):
        linkopt.plan_change(adding, whole)


def test_a_roadm_that_follows_the_launch_is_set_in_steps_of_its_own():
    roadm = Equalizer(name="roadm", target_dbm=-5, launch_reference_dbm=0)
    before = Link(Channels(frequency_thz=THZ), [roadm], Launch(power_dbm=0))
    plan = linkopt.plan_change(before, before.with_launch([0.4, 0, 0, -0.3]))
    assert sorted(step.device for step in plan.steps) == ["roadm", "transmitters"]
    assert plan.steps[-1].line.elements[0].target_dbm == pytest.approx([-4.6, -5, -5, -5.3])


def test_uncertain_models_keep_the_limit_by_their_intervals():
    unknown = {"model": "lumentum-roadm20", "launch": {"power_dbm": -5}}
    before, after = line(18, 18, **unknown), line(19, 17, **unknown)
    plan = linkopt.plan_change(before, after, live_change_db=1)
    for step in plan.steps:
        drawn_db = np.subtract(
            *(linkopt.sample_link(x, count=512).signal_dbm for x in (step.line, before))
        )
        ends_db = np.percentile(drawn_db, (5, 95), axis=0)
        assert abs(ends_db).max() < 1
        assert step.intervals["signal_change_db"] == pytest.approx(ends_db, abs=0.01)
        assert np.ptp(ends_db, axis=0).min() > 0.01

    paths = [Lightpath(name=str(thz), route=["A", "B"], frequency_thz=thz) for thz in THZ]
    old, new = (Network([NetworkLine("A", "B", x)], paths) for x in (before, after))
    in_network = drawn_change(network_in_service(old), new).intervals["signal_change_db"]
    assert in_network == pytest.approx(ends_db, abs=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_on_random_linear_limits_the_order_holds_and_beats_equal_fractions(seed):
    rng = np.random.default_rng(seed)
    effects = rng.normal(0, 3, (8, 1)) + rng.normal(0, 1, (8, 1)) * np.linspace(-1, 1, 5)
    effects -= effects.mean(0)
    levels, groups, sides = np.full(8, 300), np.arange(8) // 2, np.repeat([1, -1], 5)

    def slack(positions):
        return 1 - np.tile(positions / levels @ effects, 2) * sides

    route = find_order(slack, levels, groups, sides)
    steps = np.diff(route.states, axis=0, prepend=0)
    assert route.complete and (route.states[-1] == levels).all()
    assert (slack(route.states) >= 0).all() and (steps >= 0).all()
    assert all(len(set(groups[step > 0])) == 1 for step in steps)
    assert len(steps) < len(equal_fractions(slack, levels, groups, 999).states)


def test_a_midpoint_goes_around_what_blocks_the_straight_way():
    def slack(positions):
        first, second = positions.T / 100
        return np.column_stack([0.2 - first * (1 - second), 0.6 + first - second])

    middle = midpoint(slack, np.zeros(2, int), np.full(2, 100))
    assert slack(np.array([[50, 50]])).min() < 0 < slack(middle[None]).min()
    assert middle[0] < 50 < middle[1]


def test_optimize_evaluate_and_the_plan_count_from_the_line_in_service(tmp_path):
    keys = {"optimize_output_power_dbm": (0, 7), "launch": {"fixed_thz": THZ[:2], "max_dbm": 0}}
    link = line(3, 3, 3, key="output_power_dbm", **keys)
    in_service, best = link.with_load(link.loading.fixed), linkopt.optimize(link)
    linkopt.save(best.link, tmp_path / "optimized.toml")
    saved = linkopt.load(tmp_path / "optimized.toml")
    plan = linkopt.plan_change(link, saved)
    true_db = (best.signal_dbm - evaluate(in_service).signal_dbm)[:2]
    for change in (best.load_change, evaluate(saved).load_change, plan.steps[-1].to_dict()):
        assert change["signal_change_db"][:2] == pytest.approx(true_db, abs=1e-3)
    assert [each.code for each in best.diagnostics] == ["several_steps"]
    for result in (best, evaluate(saved)):
        rows = list(csv.DictReader(settings_csv(result).splitlines()))
        assert [row["old_value"] for row in rows[:5]] == ["0.0000", "0.0000", "", "", "3.0000"]
        assert float(rows[4]["new_value"]) == pytest.approx(
            saved.elements[1].output_power_dbm, abs=1e-4
        )

    assert not plan.diagnostics
    back = linkopt.plan_change(saved, link, live_change_db=4)
    assert (back.start.line.elements, back.steps[-1].line.elements) == (
        saved.elements,
        link.elements,
    )
    assert back.start.line.loading.lit.all()
    assert [each.code for each in back.diagnostics] == ["added_stay_on"]

    later = evaluate(saved.replace(launch=saved.launch.replace(fixed_thz=THZ[:3])))
    assert [each.code for each in later.diagnostics] == ["in_service_outdated"]
    assert later.before.elements == saved.elements


def test_a_new_band_is_planned_within_half_a_db(shared):
    """The settings are near the optimum's, which takes too long to find here."""
    before, after = (
        linkopt.load(shared / f"cases/links/{x}_l_band.toml") for x in ("before", "add")
    )
    elements = list(after.elements)
    gains, tilts = [18.2, 18.4, 18.6, 18.8, 18.9, 18.8], [-3.1, -2.4, -1.9, -1.3, -0.6, 0.6]
    for index, gain_db, tilt_db in zip(range(1, 18, 3), gains, tilts, strict=True):
        elements[index] = elements[index].replace(gain_db=gain_db, tilt_db=tilt_db)
    after = after.replace(elements=elements).with_launch(np.r_[np.linspace(-2, 0.6, 56), [2] * 62])
    plan = linkopt.plan_change(before, after)
    assert len(plan.steps) < 30
    assert worst_db(before, [step.line for step in plan.steps[::3]], plan.live) < 0.5
    assert worst_db(before, [before.replace(elements=elements)], plan.live) > 3
