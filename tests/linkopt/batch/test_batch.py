"""Batches: the same answers as single runs, in any executor, and resumed without staleness."""

import csv
import itertools
import json
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import edfa_jax
import linkopt
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files import record
from linkopt import Amplifier, Channels, Fiber, Link, run_batch
from linkopt.batch import dispatch, jobs, work
from linkopt.batch.sweeps import parse_sweeps
from tests.file_faults import hold, killed_at_rename

CHANNELS = Channels(first_thz=193, spacing_ghz=100, count=8)


def link_of(length_km, **amplifier):
    amplifier = amplifier or {"gain_db": 0.2 * length_km}
    return Link(CHANNELS, [Fiber(length_km=length_km), Amplifier(noise_figure_db=5, **amplifier)])


def worst_gsnr_db(batch):
    return [row["min_gsnr_db"] for row in batch.rows]


def single_runs_db(links):
    return pytest.approx([linkopt.optimize(link).gsnr_db.min() for link in links], abs=1e-3)


@pytest.fixture
def folder(tmp_path):
    for length_km in (60, 80, 100):
        linkopt.save(link_of(length_km), tmp_path / "links" / f"{length_km:03}.toml")
    return tmp_path / "links"


def test_a_bad_link_is_reported_and_the_rest_go_on(folder, tmp_path, command):
    (folder / "=1+1.toml").write_text("[channels]\ncuont = 3")
    status, text, error = command("linkopt", "batch", folder, "-o", tmp_path / "out", "--json")
    assert (status, json.loads(text)["counts"]["done"]) == (2, 3)
    assert "Did you mean `count`" in error
    rows = list(csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["060", "080", "100", "'=1+1"]
    expected_db = single_runs_db(map(link_of, (60, 80, 100)))
    assert [float(row["min_gsnr_db"]) for row in rows[:3]] == expected_db
    saved = [linkopt.load(path) for path in sorted(tmp_path.glob("out/*/optimized.toml"))]
    assert [linkopt.evaluate(link).gsnr_db.min() for link in saved] == expected_db


def test_the_batchs_diagnostics_point_to_those_of_its_links(tmp_path, command):
    link = link_of(80).replace(receiver=linkopt.Receiver(required_gsnr_db=50))
    linkopt.save(link, path := tmp_path / "short.toml")
    status, text, _ = command(
        "linkopt", "batch", path, "-o", tmp_path / "out", "--evaluate", "--json"
    )
    result = json.loads((tmp_path / "out/short/result.json").read_text())
    codes = [[one["code"] for one in each["diagnostics"]] for each in (json.loads(text), result)]
    assert status == 0 and codes == [["results_have_warnings"], ["below_required_gsnr"]]


def test_an_interrupted_run_resumes_where_it_stopped(folder):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_batch(folder, folder / "out", progress=interrupt)
    assert len((folder / "out/summary.csv").read_text().splitlines()) == 3
    resumed = run_batch(folder, folder / "out")
    assert resumed.reused == 2
    assert resumed.rows == run_batch(sorted(folder.glob("*.toml"))).rows


def test_a_changed_link_objective_or_result_is_redone(folder, tmp_path):
    out = tmp_path / "out"
    run_batch(folder, out)
    linkopt.save(link_of(61), folder / "060.toml")
    (out / "080/result.json").write_text("{")
    again = run_batch(folder, out)
    assert again.reused == 1
    assert worst_gsnr_db(again) == single_runs_db(map(link_of, (61, 80, 100)))
    assert run_batch(folder, out, objective="flat").reused == 0
    (folder / "100.toml").write_text("broken")
    assert run_batch(folder, out, objective="flat").reused == 2
    assert not (out / "100/result.json").exists()


def results(out):
    return sorted(path.parent.name for path in out.glob("*/result.json"))


def test_a_folder_shows_one_run_and_loses_no_launch(folder, tmp_path):
    out = tmp_path / "out"
    run_batch(folder, out)
    with pytest.raises(InputError, match="holds optimized launches"):
        run_batch(folder, out, objective=None)
    run_batch(folder / "080.toml", out)
    assert results(out) == ["080"]
    assert run_batch(folder, out).reused == len(list(out.glob("*/optimized.toml"))) == 3

    def second_batch(done, total):
        assert results(out) == []
        run_batch(folder, out)

    with pytest.raises(InputError, match="another batch is running"):
        run_batch(folder, out, objective="flat", progress=second_batch)
    assert run_batch(folder, out).reused == 3


def test_a_batch_replaces_only_what_a_batch_wrote(folder, tmp_path, command):
    out = tmp_path / "out"
    run_batch(folder / "060.toml", out)
    with (out / "060/optimized.toml").open("a") as file:
        file.write("tilt_db = 1\n")
    command("linkopt", "evaluate", folder / "080.toml", "-o", out / "080")
    before = {path: path.read_bytes() for path in out.glob("*/*")}
    rows = run_batch(folder, out, objective="flat").rows
    assert [row["status"] for row in rows] == ["bad input", "bad input", "done"]
    assert before == {path: path.read_bytes() for path in before}
    (tmp_path / "summary.csv").write_text("my notes")
    with pytest.raises(InputError, match="not a batch's summary"):
        run_batch(folder, tmp_path)


def test_edits_are_kept_in_the_summary_in_a_result_and_in_what_was_set_aside(folder, tmp_path):
    out = tmp_path / "out"
    run_batch(folder, out)
    run_batch([folder / "060.toml", folder / "080.toml"], out)
    edited = [out / "summary.csv", out / "060/result.json", out / "100/optimized.toml.old"]
    for path in edited:
        path.write_text(path.read_text().replace("0", "", 1))
    before = [path.read_bytes() for path in edited]
    for _ in range(2):
        with pytest.warns(InputWarning) as caught:
            batch = run_batch(folder, out)
        assert caught[0].message.diagnostic.code == "summary_not_replaced"
        assert [row["status"] for row in batch.rows] == ["bad input", "done", "done"]
        assert batch.summary_file == out / "summary-2.csv"
    assert before == [path.read_bytes() for path in edited]


def test_a_batch_that_is_killed_at_any_point_resumes(folder, tmp_path, monkeypatch):
    """The run that is killed sets one job aside, brings one back and replaces one."""
    monkeypatch.setattr(record, "_ABANDONED_S", 0)
    names = ("060", "080")
    run_batch(folder, start := tmp_path / "start")
    run_batch([folder / "060.toml", folder / "100.toml"], start)
    linkopt.save(link_of(61), folder / "060.toml")
    links = [folder / f"{name}.toml" for name in names]
    expected = run_batch(links).rows
    for renames in itertools.count():
        out = shutil.copytree(start, tmp_path / f"out-{renames}")
        if not killed_at_rename(renames, out, partial(run_batch, links, out)):
            break
        assert run_batch(links, out).rows == expected
        assert results(out) == list(names)
    assert renames > 10


def test_a_batch_shows_itself_in_a_notebook(folder):
    sweep = {"physics.conventions": ["gnpy"], "fiber.length_km": [100, 60, -1]}
    batch = run_batch(link_of(80), sweep=sweep | {"launch.power_dbm": [0, 1]}, objective=None)
    table = batch.to_dataframe()
    assert (list(table.columns), len(table)) == (batch.columns, 6)
    assert f"<td>{table.min_gsnr_db[0]:.2f}</td>" in batch._repr_html_()
    curve, _ = batch.plot().lines
    assert curve.get_xdata().tolist() == [-1, 60, 100]
    np.testing.assert_array_equal(curve.get_ydata(), table.min_gsnr_db[[4, 2, 0]])
    axes = run_batch(folder, objective=None).plot()
    assert [label.get_text() for label in axes.get_xticklabels()] == ["060", "080", "100"]


def test_locked_files_do_not_end_a_batch(folder, tmp_path, command, monkeypatch):
    out = tmp_path / "out"
    run_batch(folder / "060.toml", out)
    (out / "summary-2.csv").write_bytes(earlier := (out / "summary.csv").read_bytes())
    with monkeypatch.context() as patch:
        hold(patch, out / "summary.csv")
        status, text, errors = command("linkopt", "batch", folder, "-o", out)
        assert (status, "summary-3.csv" in text, "out of date" in errors) == (0, True, True)
        assert len((out / "summary-3.csv").read_text().splitlines()) == 4
        assert (out / "summary.csv").read_bytes() == earlier
    linkopt.save(link_of(61), folder / "060.toml")
    hold(monkeypatch, out / "060/optimized.toml")
    batch = run_batch(folder, out)
    assert [row["status"] for row in batch.rows] == ["failed", "done", "done"]
    assert "optimized.toml: cannot replace" in batch.rows[0]["message"]
    assert sorted(out.glob("*.csv")) == [out / "summary-2.csv", batch.summary_file]


@pytest.mark.parametrize("release", ["0.3.0", ""])
def test_the_result_of_another_release_is_not_taken(release, tmp_path, monkeypatch):
    monkeypatch.setattr(work, "VERSION", release)
    with ThreadPoolExecutor(1) as worker:
        (row,) = run_batch(link_of(80), tmp_path, objective=None, executor=worker).rows
    assert row["status"] == "failed"
    assert f"Install edfa-jax {dispatch.VERSION} on every worker" in row["message"]
    assert results(tmp_path) == []


def test_a_long_sweep_saves_its_first_result_before_it_builds_the_rest(tmp_path, monkeypatch):
    built, build = [], jobs.from_document
    monkeypatch.setattr(jobs, "from_document", lambda *given: built.append(1) or build(*given))

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    sweep = {
        "fiber.length_km": np.linspace(50, 100, 100),
        "launch.power_dbm": np.arange(1000) / 1e3,
    }
    with pytest.raises(KeyboardInterrupt):
        run_batch(link_of(80), tmp_path, sweep=sweep, objective=None, progress=stop)
    assert len(results(tmp_path)) == 1 <= len(built) < 1000


def test_a_changed_model_is_redone(tmp_path):
    model, path = edfa_jax.load("lumentum-roadm20"), tmp_path / "amp.safetensors"
    model.save(path)
    linkopt.save(link_of(90, model=path, unit="rdm1-co1-preamp", gain_db=18), tmp_path / "a.toml")

    def run():
        return run_batch(tmp_path / "a.toml", tmp_path / "out", objective=None)

    first = run()
    assert run().reused == 1
    swapped = model.info.model_copy(update={"units": model.info.units[::-1]})
    type(model)(swapped, model.arrays).save(path)
    assert (second := run()).reused == 0
    assert second.rows[0]["ripple_db"] != first.rows[0]["ripple_db"]


def test_an_own_objective_is_never_reused(tmp_path):
    for sign in (1, -1):
        batch = run_batch(
            link_of(80), tmp_path, objective=lambda got, s=sign: -((got.signal_dbm - s) ** 2).sum()
        )
        assert batch.launch_dbm["link-1"] == pytest.approx([sign] * 8, abs=0.2)


def test_an_own_element_is_never_reused(tmp_path):
    class Pad(linkopt.Attenuator):
        pass

    link = Link(CHANNELS, [*link_of(80).elements, Pad(loss_db=1)])
    assert [run_batch(link, tmp_path, objective=None).reused for _ in range(2)] == [0, 0]


def test_sweeps_combine_or_move_together():
    sweep = {"fiber.length_km": np.array([60, 100]), "element.2.gain_db": [12, 20]}
    assert len(run_batch(link_of(80), sweep=sweep, objective=None).rows) == 4
    stepped = run_batch(link_of(80), sweep=sweep, together=True)
    assert worst_gsnr_db(stepped) == single_runs_db([link_of(60), link_of(100)])
    (row,) = run_batch(link_of(80), sweep={"fibber.length_km": [1]}).rows
    assert "Did you mean `fiber`" in row["message"]


def test_sweep_ranges_include_their_end():
    sweeps = parse_sweeps(["a.b=0.1:0.3:0.1", "physics.raman = true, false", "c.unit=x-1"])
    assert sweeps == {"a.b": [0.1, 0.2, 0.3], "physics.raman": [True, False], "c.unit": ["x-1"]}
    for text in ("a.b", "a.b=1:2", "a.b=1:2:0", "a.b=2:1:1", "a.b=0:1e9:1"):
        with pytest.raises(InputError):
            parse_sweeps([text])


def test_links_of_one_name_keep_results_apart_and_inputs_are_spared(tmp_path):
    paths = [tmp_path / place / "optimized.toml" for place in ("east", "optimized")]
    for path, length_km in zip(paths, (60, 100), strict=True):
        linkopt.save(link_of(length_km), path)
    batch = run_batch(paths, tmp_path / "out")
    assert list(batch.launch_dbm) == ["east-optimized", "optimized-optimized"]
    with pytest.raises(InputError, match="also an input"):
        run_batch(paths[1], tmp_path)


def test_threads_and_processes_agree_with_single_runs():
    links = [link_of(length_km) for length_km in (60, 70, 80, 90)]
    with ThreadPoolExecutor(3) as threads:
        assert worst_gsnr_db(run_batch(links, executor=threads)) == single_runs_db(links)
    evaluated = worst_gsnr_db(run_batch(links, objective=None, workers=2))
    assert evaluated == pytest.approx([float(link().gsnr_db.min()) for link in links], abs=1e-3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forked:  # noqa: SIM117
        with pytest.raises(InputError, match="spawn"):
            run_batch(links, executor=forked)


def test_a_dask_cluster_outlives_a_killed_worker(folder, tmp_path, command, monkeypatch):
    links = [link_of(length_km) for length_km in range(50, 110, 3)]
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            local_directory=tmp_path,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **local,
        ) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))

        def kill(done, total):
            if done == 1:
                os.kill(victim, signal.SIGKILL)

        batch = run_batch(links, executor=client.get_executor(pure=False), progress=kill)
        assert worst_gsnr_db(batch) == single_runs_db(links)
        assert victim not in client.run(os.getpid).values()
        remote = ("--scheduler", cluster.scheduler_address)
        assert command("linkopt", "batch", folder, "-o", tmp_path / "out", *remote)[0] == 0
        monkeypatch.setattr(dispatch, "VERSION", "9.0")
        status, _, errors = command("linkopt", "batch", folder, "-o", tmp_path / "new", *remote)
        assert (status, "do not have edfa-jax 9.0: tcp://127.0.0.1" in errors) == (2, True)
