"""Noise figures that follow gain, load and frequency together."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edfa_jax
import linkopt
from benchmarks import noise_figure as benchmark
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


def with_friis(data, noise_db=0.0):
    """A closed-form amplifier: its first stage saturates, and the attenuator follows the gain."""
    position = (data.frequency_thz[None] - 193.7) / 2.35
    input_mw = 10 ** (data.total_input_dbm[:, None] / 10)
    first_db = 15 - 8 * np.log10(1 + input_mw / 0.4) + 1.5 * np.sin(3 * position)
    second_db = 5 + (25 - data.gain_db[:, None]) - first_db
    figure_db = 10 * np.log10(10 ** (0.4 + 0.02 * position) + 10 ** (second_db / 10))
    figure_db += noise_db * np.random.default_rng(0).standard_normal(figure_db.shape)
    return replace(data, noise_figure_db=np.where(data.lit, figure_db, np.nan).astype("f"))


@pytest.mark.parametrize("options", [{}, {"architecture": "mlp", "steps": 100}])
def test_a_closed_form_is_learned_below_the_noise_of_its_readings(options):
    model = edfa_jax.train(with_friis(toy.measure(40), 0.05), **options)
    truth = with_friis(toy.measure(60, 1))
    assert np.ptp(np.nanmean(truth.noise_figure_db, 1)) > 2
    errors = edfa_jax.evaluate(model, truth).noise_figure
    assert errors.mae_db < 0.025 and errors.max_db < 0.2
    assert model.info.noise_figure_held_out["mae_db"] == pytest.approx(0.044, abs=0.006)


def test_eight_two_stage_amplifiers_have_their_true_osnr_at_every_corner():
    held_out_db, true_db, errors_db, inside = benchmark.trial(0, "physics")
    assert held_out_db < 0.055 and true_db < 0.035
    assert np.abs(errors_db).mean(1).max() < 0.1 and inside.mean() > 0.85


def test_a_line_of_the_shared_two_stage_amplifier_has_its_known_gsnr(shared):
    model = edfa_jax.train(edfa_jax.read_measurements(shared / "cases/tables/two_stage.csv"))
    result = linkopt.evaluate(benchmark.line(model, model.info.frequency_thz, 15.0, 17.0))
    low_db, high_db = result.intervals["min_gsnr_db"]
    assert result.summary["min_gsnr_db"] == pytest.approx(24.65, abs=0.1)
    assert low_db < 24.65 < high_db


def test_noise_figures_that_no_setting_explains_widen_links_and_are_named():
    data = with_friis(toy.measure(30))
    erratic_db = np.random.default_rng(0).normal(0, 0.8, (30, 1)).astype("f")
    with warns("poor_noise_figure_fit"):
        model = edfa_jax.train(replace(data, noise_figure_db=data.noise_figure_db + erratic_db))
    drawn = linkopt.sample_link(benchmark.line(model, toy.GRID_THZ, 19.0, 17.0))
    assert 0.5 < drawn.osnr_db.mean(1).std() < 1.5


def codes(result):
    return {diagnostic.code for diagnostic in result.diagnostics}


def osnr_of_a_line(model, gain_db, unit="a"):
    """The evaluation of eight amplifiers, and the width of its mean OSNR's interval."""
    link = benchmark.line(model, toy.GRID_THZ, gain_db, 17.0)
    named = [x.replace(unit=unit) if x.type == "amplifier" else x for x in link.elements]
    result = linkopt.evaluate(link.replace(elements=named))
    low_db, high_db = result.intervals["osnr_db"]
    return result, np.mean(high_db - low_db)


def test_a_unit_that_is_adapted_without_noise_figures_is_uncertain_until_they_are_read(tmp_path):
    fleet = edfa_jax.train(with_friis(toy.measure(30), 0.05))
    new = with_friis(replace(toy.measure(12, 1), unit=np.full(12, "b", object)), 0.05)
    with warns("unmeasured_noise_figure", "`b`"):
        edfa_jax.adapt(fleet, replace(new, noise_figure_db=None)).save(tmp_path / "m")
    model = edfa_jax.load(tmp_path / "m")
    unread, width_db = osnr_of_a_line(model, 19.0, "b")
    assert "unmeasured_noise_figure" in codes(unread) and width_db > 4
    with warns("unmeasured_noise_figure"):
        edfa_jax.predict(model, new)
    for known, unit in ((model, "a"), (edfa_jax.adapt(model, new), "b")):
        read, width_db = osnr_of_a_line(known, 19.0, unit)
        assert "unmeasured_noise_figure" not in codes(read) and width_db < 0.6


def test_a_noise_figure_that_was_read_at_one_gain_is_uncertain_at_others():
    data = with_friis(toy.measure(90), 0.05)
    read = np.where(data.gain_db[:, None] > 21.3, data.noise_figure_db, np.nan)
    model = edfa_jax.train(replace(data, noise_figure_db=read))
    assert 21.3 < model.info.noise_figure_ranges.gain_db[0] < 22
    (near, near_db), (far, far_db) = (osnr_of_a_line(model, gain_db) for gain_db in (21.6, 16.5))
    assert "outside_noise_figure_range" in codes(far) - codes(near)
    assert near_db < 0.6 and far_db > 2.5
    with warns("outside_noise_figure_range", "gain 21"):
        edfa_jax.predict(model, data)


def test_a_model_of_format_2_says_to_train_again_also_once_saved_anew(command, tmp_path):
    released = Path(__file__).parent / "released"
    edfa_jax.load(released / "physics-2.safetensors").save(tmp_path / "m")
    model = edfa_jax.load(tmp_path / "m")
    with warns("outdated_noise_figure"):
        edfa_jax.predict(model, edfa_jax.read_measurements(released / "physics-2.csv"))
    assert "Train it again" in command("edfa", "models", tmp_path / "m")[1]
    link = benchmark.line(model, toy.GRID_THZ, 19.0, 17.0)
    assert "outdated_noise_figure" in codes(linkopt.evaluate(link))


def test_a_report_that_cannot_be_written_is_refused_before_training(command, tmp_path):
    table, model, report = (tmp_path / name for name in ("t.csv", "m.safetensors", "r.html"))
    edfa_jax.write_measurements(toy.measure(6), table)
    report.write_text("my own notes")
    for path in (report, tmp_path, table / "r.html"):
        assert command("edfa", "train", table, "-o", model, "--report", path)[0] == 2
        assert not model.exists()


def test_compare_says_why_it_has_no_error_of_a_noise_figure(command, tmp_path, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (50, 50))
    edfa_jax.write_measurements(with_friis(toy.measure(12)), tmp_path / "t.csv")
    options = "--architecture", "physics", "--architecture", "paper", "--folds", 2, "--spans", 0
    out = command("edfa", "compare", tmp_path / "t.csv", *options)[1]
    assert "not modeled" in out and "learns no noise figure" in out


def test_the_commands_give_its_held_out_error_and_train_writes_a_report(command, tmp_path):
    table, model, report = (tmp_path / name for name in ("t.csv", "m.safetensors", "r.html"))
    edfa_jax.write_measurements(with_friis(toy.measure(24), 0.05), table)
    status, out, _ = command("edfa", "train", table, "-o", model, "--report", report)
    assert status == 0 and "The noise figure on the same records: MAE 0.0" in out
    assert report.read_text().count("<img") == 2
    assert "Its noise figure is off by 0.0" in command("edfa", "evaluate", model, table)[1]
    options = "--architecture", "physics", "--folds", 2, "--spans", 0, "--json"
    result = json.loads(command("edfa", "compare", table, *options)[1])
    assert 0.04 < result["noise_figure"]["physics"]["intra"]["mae_db"] < 0.15


def test_the_learning_curve_falls_to_the_noise_and_a_network_records_its_descent(mlp):
    curve = edfa_jax.learning_curve(with_friis(toy.measure(36), 0.05))
    assert curve.records == [3, 9, 27] and len(curve.held_out) == 9
    assert curve.noise_figure[0].mae_db > curve.noise_figure[-1].mae_db < 0.06
    assert curve.gain[-1].mae_db == pytest.approx(0.03 * np.sqrt(2 / np.pi), rel=0.2)
    descent = mlp.info.descent
    assert descent["step"][-1] == 1000
    assert descent["held_out"][-1] == pytest.approx(mlp.info.held_out["mse_db2"], rel=0.1)
