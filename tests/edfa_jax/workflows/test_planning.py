"""The measurement plan."""

import json

import numpy as np
import pytest

import edfa_jax

GRID_THZ = 191.35 + 0.05 * np.arange(95)


def test_the_plan_reaches_the_ends_of_every_range_and_no_further():
    records = edfa_jax.plan(GRID_THZ, gain_db=(20, 14), output_dbm=(10, 19), tilt_db=(-2, 1))
    output_dbm = records.total_input_dbm + records.gain_db
    ends = [(x.min(), x.max()) for x in (records.gain_db, output_dbm, records.tilt_db)]
    np.testing.assert_allclose(ends, [(14, 20), (10, 19), (-2, 1)], atol=0.01)
    assert np.ptp(records.input_dbm, axis=1).max() <= 10.02
    assert len(np.unique(np.c_[records.input_dbm, records.gain_db, records.tilt_db], axis=0)) == 8


@pytest.mark.parametrize("arguments", [{"spectra": 0}, {"depth_db": 31}, {"gain_db": (1, np.nan)}])
def test_impossible_plans_are_refused_by_name(arguments):
    with pytest.raises(edfa_jax.InputError, match=next(iter(arguments))):
        edfa_jax.plan(GRID_THZ, **arguments)


def test_the_profiles_carve_the_tabled_spectra_and_readings_are_never_replaced(command, tmp_path):
    status, out, _ = command("edfa", "plan", "-o", tmp_path, "--mode", "power", "--json")
    records = edfa_jax.read_measurements(tmp_path / "plan.csv")
    assert status == 0 and records.constant_power.all()
    for step, input_dbm in zip(json.loads(out)["spectra"], records.input_dbm, strict=True):
        thz, attenuation_db, *_ = np.loadtxt(tmp_path / step["file"]).T
        assert np.ptp(input_dbm + np.interp(GRID_THZ, thz, attenuation_db)) < 0.011
    assert command("edfa", "plan", "-o", tmp_path, "--spectra", 3)[0] == 0
    assert len(list(tmp_path.glob("*.wsp"))) == 3
    with (tmp_path / "plan.csv").open("a") as table:
        table.write("a reading")
    assert command("edfa", "plan", "-o", tmp_path)[0] == 2
