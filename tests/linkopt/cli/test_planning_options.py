"""The options that edit a whole line, or change its load."""

import json

import numpy as np
import pytest

from linkopt import Equalizer, save


@pytest.fixture
def run(command, chain, tmp_path):
    link = chain(2, {"dark_thz": [196]})
    save(link.replace(elements=[*link.elements, Equalizer(), *link.elements]), tmp_path / "l.toml")
    return lambda name, options: command("linkopt", name, tmp_path / "l.toml", *options.split())


def test_channels_are_dropped_by_range_and_added_by_frequency(run):
    found = json.loads(run("evaluate", "--drop 191.4:192 193 --add 196 --json")[1])
    assert [dbm is None for dbm in found["signal_dbm"]] == [n < 4 or n == 8 for n in range(24)]
    assert found["load_change"]["survivors"] == 18
    status, _, error = run("evaluate", "--drop 191.5")
    assert status == 2
    assert "`--drop` names 191.5 THz" in error


def test_freed_settings_end_on_their_steps(run):
    status, out, _ = run("optimize", "--free gains tilts equalizers --step-db 0.5 --json")
    found = json.loads(out)
    values = np.hstack([*found["launch_dbm"][:-1], *(one["value"] for one in found["settings"])])
    assert (status, len(found["settings"])) == (0, 9)
    assert not (values % 0.5).any()
