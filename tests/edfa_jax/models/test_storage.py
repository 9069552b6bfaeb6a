"""Saved models."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import edfa_jax
from edfa_jax.errors import InputError
from tests.edfa_jax import toy

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")
RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", ["fleet", "mlp", "paper"])
def test_a_saved_model_predicts_as_before(name, request, tmp_path):
    model, data = request.getfixturevalue(name), toy.measure(5, 1)
    model.save(tmp_path / "model.safetensors")
    loaded = edfa_jax.load(tmp_path / "model.safetensors")
    assert loaded.info == model.info
    before, after = edfa_jax.predict(model, data), edfa_jax.predict(loaded, data)
    np.testing.assert_array_equal(
        [before.output_dbm, before.std_db], [after.output_dbm, after.std_db]
    )


@pytest.mark.parametrize(
    "name", ["physics-1", "paper-1", "physics-2", "mlp-2", "paper-2", "two-makes-3"]
)
def test_models_of_released_formats_predict_what_they_did(name):
    """Never remake these files: a change that breaks this test needs a migration."""
    then = edfa_jax.read_measurements(RELEASED / f"{name}.csv")
    now = edfa_jax.predict(edfa_jax.load(RELEASED / f"{name}.safetensors"), then).records
    np.testing.assert_allclose(now.output_dbm, then.output_dbm, atol=2e-3)
    if then.noise_figure_db is not None:
        np.testing.assert_allclose(now.noise_figure_db, then.noise_figure_db, atol=2e-3)


@pytest.mark.parametrize("architecture", ["physics", "paper"])
def test_the_same_seed_gives_the_same_bytes(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (500, 500))
    contents = []
    for seed in (1, 1, 2):
        edfa_jax.train(toy.measure(9), seed=seed, architecture=architecture).save(tmp_path / "m")
        contents.append((tmp_path / "m").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def rewritten(model, path, arrays=None, **changes):
    description = json.dumps(model.info.model_dump() | changes)
    safetensors.numpy.save_file(arrays or model.arrays, path, {"edfa_jax": description})
    return path


def test_a_newer_format_says_to_upgrade(fleet, tmp_path):
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        edfa_jax.load(rewritten(fleet, tmp_path / "m", format_version=99, novelty=1))


def test_damaged_files_are_refused_by_name(fleet, tmp_path):
    path = tmp_path / "amp.safetensors"
    spoiled = fleet.arrays | {"gain.make": fleet.arrays["gain.make"] * np.nan}
    damages = [{"arrays": spoiled}, {"units": ["a"]}, {"format_version": 1}, {"ranges": 1}]
    damages += [{"band_thz": [196, 191]}, {"held_out": {"x": 1}}, {"ranges": {}}]
    for damage in damages:
        with pytest.raises(InputError, match=r"amp\.safetensors: this is not a whole"):
            edfa_jax.load(rewritten(fleet, path, **damage))
    fleet.save(path)
    whole = path.read_bytes()
    foreign = safetensors.numpy.save({"weights": np.ones(3)})
    for content in (b"", whole[:5], whole[:500], whole[:-1], b"unit,gain_db\n", foreign):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"amp\.safetensors: this is not a whole"):
            edfa_jax.load(path)


def test_a_wrong_name_lists_the_bundled_models():
    with pytest.raises(InputError, match="keopsys-booster, lumentum-roadm20"):
        edfa_jax.load("lumentum")


def test_the_bundled_models_hold_their_units_and_credit():
    infos = [edfa_jax.load(name).info for name in edfa_jax.bundled_models()]
    assert [len(info.coverage) for info in infos] == [1, 15, 15]
    assert all("Measured" in info.provenance["credit"] and not info.simulated for info in infos)
