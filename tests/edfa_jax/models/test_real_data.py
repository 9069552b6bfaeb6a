"""Accuracy on the public measurements. benchmarks/accuracy.py has the slower figures."""

import numpy as np
import pytest

import edfa_jax
from benchmarks import accuracy

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


@pytest.fixture(scope="module")
def lumentum(shared):
    return accuracy.read_lumentum(shared / "data")


def test_dtu_is_predicted_eight_times_better_than_published(shared):
    error_db, std_db = accuracy.held_out(accuracy.read_dtu(shared / "data"), seed=0)
    assert np.mean(error_db**2) <= 0.005
    assert 0.85 <= accuracy.coverage(error_db, std_db) <= 0.95


def test_eight_dtu_spectra_are_enough(shared):
    data, random = accuracy.read_dtu(shared / "data"), np.random.default_rng(0)
    assert np.median([accuracy.few_spectra_mse_db2(data, 8, random) for _ in range(5)]) <= 0.012


def test_the_command_names_the_broken_preamp_and_carries_over_to_new_loadings(
    shared, lumentum, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, output, errors = command("edfa", "train", shared / "data/ofc2026/fixed")
    assert status == 0
    assert "rdm4-co1-preamp" in output
    assert "10 records: impossible gain" in errors
    result = edfa_jax.evaluate(edfa_jax.load("model.safetensors"), lumentum[2])
    assert result.mae_db <= 0.07
    assert 0.85 <= result.coverage_90 <= 0.95


def test_the_bundled_model_fits_its_measurements_to_near_their_scatter(lumentum):
    assert edfa_jax.evaluate(edfa_jax.load("lumentum-roadm20"), lumentum[0][::5]).mae_db < 0.045


def test_thirteen_spectra_learn_a_new_booster(lumentum):
    _, fixed, unseen = lumentum
    boosters, random = fixed[np.isin(fixed.unit, unseen.units)], np.random.default_rng(0)
    errors_db = accuracy.new_unit_mae_db("rdm3-co1-booster", boosters, unseen, random, draws=2)
    assert errors_db["no spectrum"] > errors_db["1 at full load"] > errors_db["13 of any kind"]
    assert errors_db["13 of any kind"] <= 0.09
