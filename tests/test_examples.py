"""The examples run as they are written."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import edfa_jax

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Run a script, and give the numbers that it printed."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name))
        return [float(x) for x in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]

    return run


def test_the_trained_model_and_the_adapted_one_beat_a_fixed_ripple(example):
    model_db, ripple_db, adapted_db = example("train_gain_model.py")
    assert max(model_db, adapted_db) < 0.06 < ripple_db


def test_a_units_own_model_beats_a_joint_one_which_beats_another_units(example, tmp_path):
    table = tmp_path / "bench.csv"
    edfa_jax.write_measurements(edfa_jax.simulate(edfa_jax.Bench(2, channels=12), 30), table)
    intra, inter, joint, *_ = example("compare_models.py", str(table))
    assert intra < joint < inter


def test_the_papers_protocol_runs_and_draws(example, monkeypatch, tmp_path):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (500, 500))
    paper_db2, ours_db2, *_ = example("paper_protocol.py", "20", "figure.png")
    assert ours_db2 < paper_db2
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_an_own_element_is_propagated_evaluated_and_optimized(example):
    twice_db, given_db, *rest = example("own_element.py")
    assert twice_db - 3 > given_db > 4
    assert rest[4] < 0.01


def test_an_own_module_is_trained_and_then_tuned_through_the_cascade(example, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.registry._added", {})
    held_out_db, before_db, after_db = example("own_model.py")
    assert held_out_db < 0.06
    assert after_db < before_db / 2


def test_the_optimized_link_beats_its_baselines(example):
    *baselines_db, best_db = example("optimize_link.py", "3")[:4]
    assert best_db > max(baselines_db)
