"""What calibration reads, refuses and writes."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError
from edfa_jax.units import nm_to_thz, total_dbm
from linkopt import Channels
from linkopt.telemetry import tracks
from linkopt.telemetry.reading import read_telemetry
from tests.linkopt.calibration.lines import (
    LINK,
    installed,
    measure,
    miss_db,
)

PLAN = """# The east line
[channels]
first_thz = 191.4
spacing_ghz = 100
count = 48

[[element]]
type = "repeat"
count = 4

[[element.element]]
type = "fiber"
length_km = 90  # from the survey

[[element.element]]
type = "amplifier"
gain_db = 18
noise_figure_db = 5
"""


@pytest.mark.parametrize("end", ["\n", ""])
def test_comments_stay_with_their_tables_however_the_file_ends(tmp_path, end):
    header = '[[element.element]]\ntype = "amplifier"'
    text = PLAN.replace(header, heading := f"# In the hut\n{header}")
    (plan := tmp_path / "plan.toml").write_text(text.rstrip() + end)
    link = linkopt.load(plan)
    changed = [
        x.replace(extra_loss_db=1 if x.distance_km else at) for at, x in enumerate(link.elements)
    ]
    linkopt.save_edited(link.replace(elements=changed), new := tmp_path / "new.toml")
    assert f"# from the survey\nextra_loss_db = 1.0\n\n{heading}" in new.read_text()
    assert linkopt.load(new).elements == tuple(changed)


def test_amplifiers_are_learned_and_saved_beside_a_file_that_keeps_its_words(command, tmp_path):
    (plan := tmp_path / "plan.toml").write_text(PLAN)
    bench, stated = edfa_jax.Bench(4, flattened=True, channels=48), linkopt.load(plan)
    units = iter(bench.info.units)
    truth = stated.replace(
        elements=[
            x if x.distance_km else x.replace(model=bench, unit=next(units))
            for x in stated.elements
        ]
    )
    lit = np.random.default_rng(0).random((32, 48)) < np.resize([0.2, 0.5, 1], (32, 1))
    data = measure(truth, 32, lit=lit)
    edfa_jax.write_measurements(data[:16], table := tmp_path / "field.csv")
    status, out, _ = command(
        "linkopt", "calibrate", plan, table, "-o", tmp_path / "out/new.toml", "--json"
    )
    new, _, model, page = json.loads(out)["files"]
    text, link = Path(new).read_text(), linkopt.load(new)
    assert status == 0 and all(part in text for part in ("# The east", "# from the", '"repeat"'))
    assert len(edfa_jax.load(model).info.units) == 4 and "Held out" in Path(page).read_text()
    error_db = link.propagate(data.input_dbm[16:], lit=lit[16:]).total_dbm - data.output_dbm[16:]
    assert np.nanmean(abs(error_db)) < 0.08
    # The draws of losses and of gains are joint: apart, each is uncertain by far more.
    apart = link.replace(calibration=link.calibration.replace(posterior=None))
    joint_db, apart_db = (linkopt.sample_link(x).signal_dbm.std(0).mean() for x in (link, apart))
    assert joint_db < 0.15 < 0.5 < apart_db


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gain_db": np.full(2, 18.0)}, "not of a whole link"),
        (
            {"unit": np.array(["east", "west"], object), "named": np.ones(2, bool)},
            "several links: east, west",
        ),
        ({"after": np.array(["a", "9"], object)}, "record 2: `after` is `9`"),
        ({"element_settings": {"e.gain_db": np.ones(2)}}, "`e.gain_db` names `e`"),
        ({"element_settings": {"a.gian_db": np.ones(2)}}, "not a setting of .*`gain_db`"),
        ({"element_settings": {"a.gain_db": np.full(2, 99.0)}}, "record 1, `a.gain_db`"),
        ({"time": np.array(["2026-03-01", "NaT"], "datetime64[ms]")}, "record 2: .* no `time`"),
        ({"output_dbm": np.full((2, 48), np.nan)}, "no usable record"),
        ({"output_dbm": np.full((2, 48), -210.0)}, "loss of signal"),
    ],
)
def test_records_that_are_not_of_this_link_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        linkopt.calibrate(LINK, replace(measure(LINK, 2), **changes))


def test_a_monitors_element_is_found_however_its_accents_are_stored():
    link = LINK.replace(
        elements=[LINK.elements[0].replace(name="Zu\u0308rich"), *LINK.elements[1:]]
    )
    data = replace(measure(LINK), after=np.array(["Z\u00fcrich"], object))
    assert read_telemetry(link, data).monitors[0].element == 0


def test_every_quantity_counts_toward_the_limit_on_all_the_links_channels(monkeypatch):
    monkeypatch.setattr(tracks, "MAX_VALUES", 3 * 48)
    data = replace(measure(LINK, 2).channels(slice(4)), total_out_dbm=np.full(2, 15.0))
    with pytest.raises(InputError, match="over the limit of 3 for 48 channels"):
        linkopt.calibrate(LINK, data)


def test_the_command_writes_a_new_link_and_never_replaces_an_input(command, tmp_path):
    link, table, new = (tmp_path / name for name in ("link.toml", "field.csv", "out/new.toml"))
    linkopt.save(LINK, link)
    edfa_jax.write_measurements(measure(installed(), 3), table)
    text = link.read_text()
    assert [command("linkopt", "calibrate", link, table, "-o", x)[0] for x in (link, table)] == [
        2,
        2,
    ]
    status, out, _ = command("linkopt", "calibrate", link, table, "-o", new, "--json")
    report = json.loads(out)
    assert status == 0 and link.read_text() == text
    assert report["after"]["rms_db"] < report["held_out"]["rms_db"] < 0.05
    assert report["before"]["rms_db"] > 3
    assert miss_db(linkopt.load(new), installed()) < 0.05
    assert "held out" in command("linkopt", "calibrate", new, table, "-o", tmp_path / "2.toml")[1]


def test_the_json_gives_each_warning_with_its_code(command, tmp_path):
    link, table = tmp_path / "link.toml", tmp_path / "field.csv"
    linkopt.save(LINK, link)
    data = measure(LINK)
    edfa_jax.write_measurements(replace(data, output_dbm=data.output_dbm - 20), table)
    options = "-o", tmp_path / "new.toml", "--json", "--no-report"
    status, out, err = command("linkopt", "calibrate", link, table, *options)
    report = json.loads(out)
    *_, diagnostic = report["diagnostics"]
    assert status == 0 and diagnostic["code"] == "monitor_offset"
    assert report["warnings"][-1] == diagnostic["message"] and err.count(diagnostic["message"]) == 1


def test_one_system_of_a_dtu_whole_link_file_calibrates_a_link_on_another_grid(command, tmp_path):
    bins = 152586 + 81 * np.arange(56)  # As many are kept as `LINK` has, so they share programs.
    wide = installed(
        link=LINK.replace(channels=Channels(frequency_thz=nm_to_thz(bins[3:51] / 100)))
    )
    data, rows = measure(wide, 2), []
    for system, profile in itertools.product(("east", "west"), (0, 1)):
        spectra = (data.input_dbm[profile], data.output_dbm[profile] + 3 * (system == "west"))
        row = {"systemId": system, "profileId": profile, "targetPout": 15}
        for side, dbm in zip(("in", "out"), spectra, strict=True):
            row |= {f"measuredTotalP{side}EDFA{n}": total_dbm(dbm) for n in (1, 2, 3)}
            raw_dbm = np.pad(dbm[::-1], (3, 5), constant_values=-70) - 7
            row |= {f"{side}at{nm}": value for nm, value in zip(bins, raw_dbm, strict=True)}
        rows.append(row)
    pd.DataFrame(rows).to_csv(table := tmp_path / "systems.csv", index=False)
    linkopt.save(LINK, link := tmp_path / "link.toml")
    arguments = ("linkopt", "calibrate", link, table, "-o", new := tmp_path / "new.toml")
    assert "east, west" in command(*arguments)[2]
    assert command(*arguments, "--system", "east")[0] == 0
    assert miss_db(linkopt.load(new), installed()) < 0.1
