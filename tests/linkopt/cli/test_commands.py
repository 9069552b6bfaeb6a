"""`linkopt example`, `evaluate` and `optimize`."""

import json

import numpy as np
import pytest

import linkopt


@pytest.fixture
def saved(chain, tmp_path):
    def save(**settings):
        linkopt.save(chain(**settings), tmp_path / "link.toml")
        return tmp_path / "link.toml"

    return save


def test_example_runs_as_it_is(command, tmp_path):
    (tmp_path / "link.toml").write_text(command("linkopt", "example")[1])
    status, out, err = command(
        "linkopt", "optimize", tmp_path / "link.toml", "--objective", "flat", "--json"
    )
    result = json.loads(out)
    assert (status, err, result["converged"]) == (0, "", True)
    assert result["summary"]["ripple_db"] < 0.05
    assert result["baselines"]["given"]["summary"]["ripple_db"] > 3
    low, high = np.array(result["intervals"]["signal_dbm"])
    assert ((low < result["signal_dbm"]) & (result["signal_dbm"] < high)).all()


def test_absent_noise_is_null(command, saved):
    path = saved()
    path.write_text(path.read_text() + "[physics]\nnonlinear = false\n")
    result = json.loads(command("linkopt", "evaluate", path, "--json")[1])
    assert result["snr_nli_db"] == [None] * 24
    assert result["gsnr_db"] == result["osnr_db"]
    assert "191.4000" in command("linkopt", "evaluate", path)[1]


def test_output_folder_holds_a_launch_that_reproduces_the_result(command, saved, tmp_path):
    folder = tmp_path / "out"
    status, out, _ = command("linkopt", "optimize", saved(), "-o", folder)
    assert status == 0
    assert "best level and tilt" in out
    result = json.loads((folder / "result.json").read_text())
    launch = np.loadtxt(folder / "launch.csv", delimiter=",", skiprows=1)
    assert launch[:, 1] == pytest.approx(result["launch_dbm"], abs=1e-4)
    again = linkopt.evaluate(linkopt.load(folder / "optimized.toml"))
    assert again.gsnr_db == pytest.approx(result["gsnr_db"], abs=1e-4)

    before = (folder / "optimized.toml").read_bytes()
    status, _, err = command("linkopt", "optimize", folder / "optimized.toml", "-o", folder)
    assert (status, (folder / "optimized.toml").read_bytes()) == (2, before)
    assert "also an input" in err


def test_conflicting_limits_exit_with_2(command, saved):
    path = saved(launch={"total_dbm": 17}, max_output_dbm=15)
    status, out, err = command("linkopt", "optimize", path, "--json")
    assert (status, out) == (2, "")
    assert "link.toml: these limits conflict" in err
