"""The steps of docs/instruments.md work as they are written, on simulated traces."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import edfa_jax
import linkopt

ROOT = Path(__file__).parents[1]


def test_traces_lead_to_a_model_a_launch_and_a_profile(tmp_path, monkeypatch, command):
    guide = (ROOT / "docs/instruments.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Path("link.toml").write_text(re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1])
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr("sys.argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        else:
            status, _, error = command(program, *arguments)
            assert status == 0, error
    python = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    exec(python, {"edfa_jax": edfa_jax, "linkopt": linkopt})
    assert Path("again.wsp").read_bytes() == Path("launch.wsp").read_bytes()
    link = linkopt.load("result/optimized.toml")
    assert link.makes[1].info.has_noise_figure
    thz, loss_db = np.loadtxt("launch.wsp", usecols=(0, 1)).T
    shaped_dbm = 8 + np.sin(np.arange(40) / 6) - np.interp(link.frequency_thz, thz, loss_db)
    assert shaped_dbm == pytest.approx(link.launch_dbm, abs=0.02)
