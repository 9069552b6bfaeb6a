"""The steps of docs/instruments.md work as they are written, on simulated traces."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import linkopt

ROOT = Path(__file__).parents[1]


def test_traces_lead_to_a_model_a_launch_and_a_profile(tmp_path, monkeypatch, command):
    guide = (ROOT / "docs/instruments.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/simulated_traces.py"))["main"](Path("lab"))
    Path("link.toml").write_text(re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1])
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines():
        status, _, error = command(*shlex.split(line))
        assert status == 0, error
    link = linkopt.load("result/optimized.toml")
    assert link.makes[1].info.has_noise_figure
    thz, loss_db = np.loadtxt("launch.wsp", usecols=(0, 1)).T
    shaped_dbm = 8 + np.sin(np.arange(40) / 6) - np.interp(link.frequency_thz, thz, loss_db)
    assert shaped_dbm == pytest.approx(link.launch_dbm, abs=0.02)
