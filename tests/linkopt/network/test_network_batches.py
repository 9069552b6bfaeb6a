"""Every cut of a network, and networks in a batch."""

import json

import numpy as np
import pytest
from distributed import LocalCluster

import linkopt


def test_each_cut_is_what_evaluate_gives_for_it(ring):
    study = linkopt.evaluate_cuts(ring)
    assert study.cuts == [("A-B",), ("B-C",), ("C-A",)]
    assert [row["lost"] for row in study.rows] == [3, 2, 2]
    for number, (cut, row) in enumerate(zip(study.cuts, study.rows, strict=True)):
        alone = linkopt.evaluate(ring, cut=cut)
        np.testing.assert_allclose(study.margin_db[number, 1], alone.margin_db, atol=1e-4)
        for prefix, change in (("", alone.load_change), ("at_once_", alone.load_change["at_once"])):
            for key in ("min_margin_db", "largest_move_db"):
                assert row[prefix + key] == pytest.approx(change[key], abs=1e-4)


def test_the_cuts_run_on_dask(ring, command, tmp_path):
    back = linkopt.NetworkLine("B", "A", ring.lines[0].link)
    linkopt.save(ring.replace(lines=[*ring.lines, back]), tmp_path / "ring.toml")
    arguments = "linkopt", "cuts", tmp_path / "ring.toml", "--both-ways"
    here = json.loads(command(*arguments, "--json")[1])["cuts"]
    assert [row["cut"] for row in here] == [["A-B", "B-A"], ["B-C"], ["C-A"]]
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(
            n_workers=1, processes=False, protocol="tcp://", local_directory=tmp_path, **local
        ) as cluster,
    ):
        remote = command(*arguments, "--json", "--scheduler", cluster.scheduler_address)
    assert json.loads(remote[1])["cuts"] == here
    status, text, _ = command(*arguments, "-o", tmp_path / "cuts.csv")
    assert (status, "A-B + B-A" in text) == (0, True)
    assert (tmp_path / "cuts.csv").read_text().count("\n") == 4


def test_a_batch_sweeps_a_network_and_resumes(ring, tmp_path):
    linkopt.save(ring, tmp_path / "ring.toml")
    sweep = {"amplifier.noise_figure_db": [5.0, 7.0]}
    batch = linkopt.run_batch(tmp_path / "ring.toml", tmp_path / "out", sweep=sweep)
    alone = linkopt.optimize(linkopt.set_all(ring, noise_figure_db=7.0))
    assert batch.rows[1]["min_margin_db"] == pytest.approx(alone.summary["min_margin_db"], abs=1e-3)
    saved = linkopt.load(tmp_path / "out" / batch.rows[1]["name"] / "optimized.toml")
    np.testing.assert_allclose(saved.launch_dbm, alone.network.launch_dbm, atol=1e-3)
    assert linkopt.run_batch(tmp_path / "ring.toml", tmp_path / "out", sweep=sweep).reused == 2

    harder = [each.replace(required_gsnr_db=20) for each in ring.lightpaths]
    linkopt.save(ring.replace(lightpaths=harder), tmp_path / "ring.toml")
    assert linkopt.run_batch(tmp_path / "ring.toml", tmp_path / "out", sweep=sweep).reused == 0
