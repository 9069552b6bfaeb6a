"""Plans of networks' changes, replayed from their files. The networks share their programs."""

import csv
import json
from itertools import pairwise

import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from linkopt import Amplifier, Attenuator, Channels, Launch, Lightpath, Link, Network, NetworkLine
from linkopt.reporting.network_report import network_settings_csv

THZ = 193 + np.arange(3) / 10
PATHS = [
    Lightpath(name="far", route=list("ABC"), frequency_thz=THZ[0], required_gsnr_db=20),
    Lightpath(name="near", route=list("AB"), frequency_thz=THZ[1]),
    Lightpath(name="new", route=list("ABC"), frequency_thz=THZ[2], transmit_dbm=3),
]


def network(first, second, lightpaths=PATHS, **fields):
    """Two lines, with amplifiers that hold these total powers behind losses of 10 dB."""

    def link(outputs_dbm):
        keys = {"noise_figure_db": 5, "optimize_output_power_dbm": (0, 9)}
        pairs = [
            (Attenuator(loss_db=10), Amplifier(output_power_dbm=x, **keys)) for x in outputs_dbm
        ]
        launch = Launch(power_dbm=-2, max_dbm=-1)
        return Link(Channels(frequency_thz=THZ), [x for pair in pairs for x in pair], launch)

    lines = [NetworkLine("A", "B", link(first)), NetworkLine("B", "C", link(second))]
    return Network(lines, lightpaths, **fields)


def worst_db(before, states):
    """The largest move or loss of the first two lightpaths, by `evaluate`."""
    first, *later = map(linkopt.evaluate, [before, *states])
    return max(
        max(
            abs(x.signal_dbm[:2] - first.signal_dbm[:2]).max(),
            (first.gsnr_db[:2] - x.gsnr_db[:2]).max(),
        )
        for x in later
    )


def test_a_lightpath_is_added_one_device_at_a_time(command, tmp_path):
    """At its full power it would take 3 dB from `far`, so its targets must be ramped."""
    before = network([3, 3], [0, 0], PATHS[:2], live_change_db=0.5)
    after = network([4.8, 4.8], [3, 3])
    files = tmp_path / "before.toml", tmp_path / "after.toml"
    for each, path in zip((before, after), files, strict=True):
        linkopt.save(each, path)
    assert command("linkopt", "plan-change", *files, "-o", tmp_path / "plan")[0] == 0
    states = [linkopt.load(path) for path in sorted(tmp_path.glob("plan/step-*.toml"))]
    assert worst_db(before, states) < 0.5
    last = linkopt.evaluate(states[-1])
    assert states[-1].live_change_db == 0.5
    assert last.gsnr_db == pytest.approx(linkopt.evaluate(after).gsnr_db, abs=1e-4)
    true_db = (last.signal_dbm[:2] - linkopt.evaluate(before).signal_dbm[:2]).tolist()
    assert last.load_change["signal_change_db"][:2] == pytest.approx(true_db, abs=2e-3)

    def parts(state):
        own = [(x.link.launch_dbm.tolist(), *x.link.elements) for x in state.lines]
        return [len(state.lightpaths), *own[0], *own[1]]

    for old, new in pairwise(map(parts, [linkopt.load(tmp_path / "plan/start.toml"), *states])):
        assert sum(a != b for a, b in zip(old, new, strict=True)) == 1
    rows = list(csv.DictReader((tmp_path / "plan/settings.csv").open()))
    prepared = [(x["device"], x["line"], x["old_value"]) for x in rows if x["step"] == "0"]
    assert prepared == [("A", "A-B", ""), ("B", "B-C", "")]

    assert command("linkopt", "export-openconfig", tmp_path / "plan", "-o", tmp_path / "oc")[0] == 0
    assert len(list(tmp_path.glob("oc/step-*.json"))) == len(states) + len(prepared)


def test_a_lightpath_is_dropped_between_the_steps_that_make_up_for_it():
    before, after = network([4.8, 4.8], [3, 3]), network([3, 3], [0, 0], PATHS[:2])
    plan = linkopt.plan_change(before, after, live_change_db=1.8)
    assert worst_db(before, [step.line for step in plan.steps]) < 1.8
    assert plan.steps[-1].line.lightpaths == after.lightpaths
    codes = {each.code for each in linkopt.export_openconfig(plan).diagnostics}
    assert codes == {"channels_turned_off", "targets_left"}
    last = [x for x in plan.work_order if x["step"] == len(plan.steps) + 1]
    assert [(x["device"], x["frequency_thz"]) for x in last] == [("A", THZ[2]), ("B", THZ[2])]
    assert np.isnan([x["new_value"] for x in last]).all()


def test_no_step_turns_one_lightpath_off_and_another_on():
    far, near, new = PATHS[0], PATHS[1], PATHS[2].replace(route=list("AB"), transmit_dbm=None)
    before, after = (network([3, 3], [3, 3], [far, each]) for each in (near, new))
    plan = linkopt.plan_change(before, after, live_change_db=3.1)
    assert [len(step.settings) for step in plan.steps] == [1, 1]
    on = next(step.number for step in plan.steps if step.settings[0]["new_value"] == 1)
    warnings = {x.code: x.message for x in linkopt.export_openconfig(plan).diagnostics}
    assert warnings["channels_turned_on"].endswith(f"in these steps: {on}.")


def test_optimize_evaluate_and_the_plan_count_from_the_network_in_service(tmp_path):
    in_service = network([3, 3], [0, 0], PATHS[:2])
    given = in_service.replace(lightpaths=[*PATHS[:2], PATHS[2].replace(added=True)])
    best = linkopt.optimize(given)
    assert [each.code for each in best.diagnostics] == ["several_steps"]
    linkopt.save(best.network, tmp_path / "optimized.toml")
    saved = linkopt.load(tmp_path / "optimized.toml")
    plan, again = linkopt.plan_change(given, saved), linkopt.evaluate(saved)
    true_db = best.signal_dbm[:2] - linkopt.evaluate(in_service).signal_dbm
    for change in (best.load_change, again.load_change, plan.steps[-1].to_dict()):
        assert change["signal_change_db"][:2] == pytest.approx(true_db, abs=1e-3)
    for result in (best, again):
        rows = list(csv.DictReader(network_settings_csv(result).splitlines()))
        old = {(x["device"], x["frequency_thz"] or x["setting"]): x["old_value"] for x in rows}
        assert [old["B", "193.0"], old["B", "193.2"]] == ["-2.0000", ""]
        assert old["A-B/amplifier-2", "output_power_dbm"] == "3.0000"

    assert not {"not_yet_added", "added_stay_on"} & {each.code for each in plan.diagnostics}
    with pytest.raises(InputError, match="To turn them off too"):
        linkopt.plan_change(saved, given)
    back = linkopt.plan_change(saved, given, live_change_db=20)
    assert linkopt.evaluate(back.start.line).signal_dbm == pytest.approx(best.signal_dbm, abs=1e-3)
    assert back.steps[-1].line.lines[0].link.elements == given.lines[0].link.elements
    assert "added_stay_on" in [each.code for each in back.diagnostics]

    later = saved.replace(lightpaths=[PATHS[0], PATHS[1].replace(added=True), PATHS[2]])
    assert "in_service_outdated" in [each.code for each in linkopt.evaluate(later).diagnostics]


def test_a_step_that_only_leveling_hides_is_named():
    """The second line's amplifiers hold their total, so its two lightpaths trade power at once."""
    before = network([9, 9], [3, 3], [PATHS[0], PATHS[1].replace(route=list("BC")), PATHS[2]])
    after = before.with_links({"A-B": network([9, 11], [3, 3]).lines[0].link})
    plan = linkopt.plan_change(before, after)
    assert len(plan.steps) == 1 and plan.summary["largest_move_db"] < 0.01
    fall_db = 10 * np.log10((2 * 10**0.2 + 1) / 3)
    assert f"step 1 moves a live lightpath by {fall_db:.1f}" in json.dumps(plan.warnings)


def test_lightpaths_that_end_on_opposite_limits_go_there_last():
    """The gain falls by 3 dB. Straight targets would leave it 0.04 dB of room in the end."""

    def line(gain_db, targets_dbm):
        amplifier = Amplifier(gain_db=gain_db, noise_figure_db=5)
        link = Link(Channels(frequency_thz=THZ[:2]), [amplifier], Launch(power_dbm=targets_dbm))
        paths = [Lightpath(name=str(x), route=list("AB"), frequency_thz=x) for x in THZ[:2]]
        return Network([NetworkLine("A", "B", link)], paths)

    plan = linkopt.plan_change(line(13, [0, 0]), line(10, [3.48, 2.52]))
    links = [step.line.lines[0].link for step in plan.steps]
    moved_db = np.array([x.launch_dbm + x.elements[0].gain_db - 13 for x in links])
    assert abs(moved_db).max() <= 0.5 and moved_db[-1] == pytest.approx([0.48, -0.48])
    assert len(links) <= 9  # 6 dB in swings of under 1 dB, and the way out to the limits.


def test_a_slot_that_changes_hands_takes_two_plans():
    moved = [*PATHS[:2], PATHS[2].replace(route=list("BC"))]
    with pytest.raises(InputError, match="plan two changes"):
        linkopt.plan_change(network([3, 3], [3, 3]), network([3, 3], [3, 3], moved))
