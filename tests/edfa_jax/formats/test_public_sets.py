"""The COSMOS and DTU readers, and screening, on the public data and on made-up files."""

import json

import numpy as np
import pandas as pd
import pytest

from edfa_jax import InputError, Measurements, read_measurements, screen
from edfa_jax.units import total_dbm


def test_cosmos_faults_are_found_and_remeasurements_stay(shared):
    data = read_measurements(shared / "data/ofc2026")
    screening = screen(data)
    assert [finding.count for finding in screening.left_out] == [30, 10, 140]
    assert screening.lost_units == ("rdm4-co1-preamp",)
    assert (len(screening.sound), len(screening.sound.units)) == (1009 + 3640, 15)
    assert len(set(data.profile)) == len(np.unique(data.lit, axis=0))
    sound = screening.sound
    assert np.nanmax(np.abs(sound.output_dbm - sound.input_dbm - sound.gain_db[:, None])) < 2.5


def test_inspect_names_the_broken_unit(shared, command):
    status, text, _ = command("edfa", "inspect", shared / "data/ofc2026/fixed")
    assert (status, "rdm4-co1-preamp has no usable record" in text) == (0, True)
    report = json.loads(command("edfa", "inspect", shared / "data/dtu", "--json")[1])
    assert report["units"]["single_edfa"]["profiles"] == 142
    assert (report["channels"], report["sound"]) == (84, 207)


def test_the_dtu_setting_is_the_total_over_its_channels(shared):
    data = read_measurements(shared / "data/dtu/single_edfa.csv")
    assert total_dbm(data.output_dbm) == pytest.approx(data.output_power_dbm, abs=0.005)


@pytest.mark.parametrize("whole_link", [False, True])
def test_raw_dtu_levels_are_scaled_to_the_measured_totals(whole_link, tmp_path):
    row = {"profileId": 7, "targetPout": 15}
    if whole_link:
        row |= {"systemId": "A1A2A3", "measuredTotalPinEDFA1": -2, "measuredTotalPinEDFA2": -5}
        row |= {"measuredTotalPoutEDFA1": 18, "measuredTotalPoutEDFA3": 15}
    else:
        row |= {"EDFAId": 2, "pInIdx": 1, "measuredTotalPin": -2, "measuredTotalPout": 15}
    row |= {f"{side}at{nm}": -40 for side in ("in", "out") for nm in range(152500, 157201, 47)}
    row["inat152829" if whole_link else "inat152782"] = -40 + 10 * np.log10(100)
    pd.DataFrame([row]).to_csv(tmp_path / "raw.csv", index=False)
    data = read_measurements(tmp_path / "raw.csv")
    assert (data.units, len(data.frequency_thz)) == (("A1A2A3" if whole_link else "2",), 83)
    assert data.input_dbm[0, -1] == pytest.approx(-2 - 10 * np.log10(2), abs=1e-4)
    assert data.output_dbm[0] == pytest.approx(15 - 10 * np.log10(101), abs=1e-4)
    band_nm = [1566.83, 1528.29] if whole_link else [1566.36, 1527.82]
    assert 299_792.458 / data.frequency_thz[[0, -1]] == pytest.approx(band_nm, abs=1e-3)
    assert np.isnan(data.setting_db[0]) == whole_link


def cosmos(**changes):
    spectrum = {"1": -20.0, "2": -45.0}
    record = {
        "roadm_dut_wss_output_power_spectra": spectrum,
        "roadm_dut_booster_output": {"2": -30.0, "1": -2.0},
        "roadm_dut_wss_active_channel_index": [1],
        "roadm_dut_edfa_info": {"target_gain": 18, "target_gain_tilt": -1},
    }
    setup = {"roadm_dut": "x.bed", "roadm_dut_edfa_module": "booster"}
    setup["roadm_wss_channel_freq_center_list"] = [193000, 193050]
    return json.dumps({"measurement_setup": setup, "measurement_data": [record | changes]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (cosmos()[:-30], "cut short"),
        (cosmos(roadm_dut_wss_active_channel_index=[0]), "record 1.*numbered from 1"),
        (cosmos(roadm_dut_booster_output={"1": None, "2": 0}), "record 1.*not a number"),
        (cosmos(roadm_dut_edfa_info={}), "record 1.*target_gain"),
    ],
)
def test_a_damaged_cosmos_file_is_refused_with_its_place(text, cause, tmp_path):
    (tmp_path / "a.json").write_text(cosmos())
    data = read_measurements(tmp_path / "a.json")
    assert (data.units, data.output_dbm[data.lit].tolist()) == (("x-booster",), [-2])
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_measurements(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("input_dbm", "output_dbm", "setting", "reason"),
    [
        (-20, -2, {"gain_db": 18}, None),
        (0, 12, {"gain_db": 25}, None),  # saturated
        (-55, -28, {"gain_db": 18}, None),  # the monitor reads mostly ASE
        (-40, -8, {"output_power_dbm": 15}, None),  # out of gain
        (-20, [-6, -4, -2, 0, 2], {"gain_db": 18}, None),
        (-20, -32, {"gain_db": 18}, "far below"),
        (-20, 10, {"gain_db": 18}, "far above"),
        (-10, -5, {"output_power_dbm": 15}, "far below"),
        (-2, -20, {"gain_db": 18}, "swapped"),
        (-20, [-2, -2, -15, -2, -2], {"gain_db": 18}, "one channel"),
        (-20, [-60, -2, -2, -2, -2], {"gain_db": 18}, "one channel"),
        (-20, np.inf, {"gain_db": 18}, "impossible power"),
        (-20, np.nan, {"gain_db": 18}, "no output"),
        (np.nan, -2, {"gain_db": 18}, "no lit"),
    ],
)
def test_screening_goes_by_physics(input_dbm, output_dbm, setting, reason):
    grid_thz = 193 + 0.05 * np.arange(5)
    data = Measurements.from_arrays(grid_thz, np.full(5, input_dbm), output_dbm, **setting)
    found = [finding.reason for finding in screen(data).left_out]
    assert reason in found[0] if reason else not found


@pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["table", "xlsx", "cosmos", "dtu", "trace", "manifest"])
def test_mutated_files_never_give_a_traceback(kind, tmp_path, command):
    table = "unit,gain_db,in_193,in_194,out_193,out_194\n" + "a,18,-20.5,-21,-2.5,-3\n" * 3
    rows = "".join(f"{1549 + 0.05 * i:.2f},{-20 - 30 * (i % 8 > 3)}\n" for i in range(48))
    (tmp_path / "t.csv").write_text(trace := f'"RESLN",0.05\n{rows}')
    pd.DataFrame({"gain_db": [18], "in_193": -20, "out_193": -2}).to_excel(tmp_path / "a.xlsx")
    (tmp_path / "m.csv").write_text("input,output,gain_db\nt.csv,file,0\n")
    sample = {
        "table": table.encode(),
        "xlsx": (tmp_path / "a.xlsx").read_bytes(),
        "cosmos": cosmos().encode(),
        "dtu": b"profileId,measuredTotalPout,inat155000,outat155000\n1,15,-3,15\n2,15,-2,15\n",
        "trace": trace.encode(),
        "manifest": b"input,output,gain_db,medium,resolution_nm\nt.csv,t.csv,0,air,0.1\n",
    }[kind]
    traces = {"trace": "m.csv", "manifest": "file"}.get(kind)
    arguments = ["inspect", tmp_path / "file"]
    if traces:
        arguments = ["traces", tmp_path / traces, "-o", tmp_path / "out.csv"]
    pieces = [b"", b",", b'"', b"\n", b"\0", b"\xff", b"e99", b"nan", b"-", b"[", b";", b"9" * 30]
    random, statuses = np.random.default_rng(0), set()
    for turn in range(100):
        content = bytearray(sample)
        for _ in range(turn % 4):
            start = random.integers(len(content) + 1)
            content[start : start + random.choice([0, 1, 3, 9999])] = pieces[random.integers(12)]
        (tmp_path / "file").write_bytes(content)
        statuses.add(command("edfa", *arguments)[0])
    assert statuses == {0, 2}
