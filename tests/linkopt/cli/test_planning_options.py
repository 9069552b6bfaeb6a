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


@pytest.fixture
def loaded(command, chain, tmp_path):
    def run(launch, options):
        save(chain(2, launch), tmp_path / "l.toml")
        return json.loads(command("linkopt", "evaluate", tmp_path / "l.toml", *options.split())[1])

    return run


def test_a_channel_that_is_added_in_place_of_ase_counts_and_moves_no_other(loaded):
    found = loaded({"idle_thz": [193]}, "--add 193 --json")
    assert found["summary"] == pytest.approx(loaded({}, "--json")["summary"])
    assert found["load_change"]["survivors"] == 23
    assert found["load_change"]["largest_move_db"] == 0


def test_every_survivor_is_reported_though_only_some_are_fixed(loaded):
    found = loaded({"fixed_thz": [193]}, "--drop 191.4:192 --json")
    assert found["load_change"] == loaded({}, "--drop 191.4:192 --json")["load_change"]
