"""The built-in network, and a user's own, against a toy amplifier whose truth is known."""

import json
from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest

import edfa_jax
from edfa_jax import Drive, InputError
from edfa_jax.models import registry
from tests.edfa_jax import toy

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


def test_it_learns_units_tilt_dark_channels_and_modes_on_any_plan(mlp):
    grid_thz = 191.4 + 0.075 * np.arange(62)
    truth = toy.measure(60, 1, grid_thz=grid_thz, units=list("abc"), power_share=0.3, noise_db=0)
    assert edfa_jax.evaluate(mlp, truth).mae_db < 0.025


def test_its_intervals_and_its_stated_error_hold_on_fresh_records(mlp):
    result = edfa_jax.evaluate(mlp, toy.measure(150, 1, units=("a", "b", "c"), power_share=0.3))
    assert 0.86 < result.coverage_90 < 0.94
    assert mlp.info.held_out["mae_db"] == pytest.approx(result.mae_db, rel=0.1)


def test_links_get_the_gain_that_tables_do(mlp):
    data = toy.measure(20, 1, units=("b",), power_share=0.3, noise_db=0)
    apply = jax.jit(mlp.module(data.frequency_thz).apply, static_argnums=2)
    gain_db = apply({"params": mlp.params}, Drive.of(data), "b")
    assert np.nanmean(np.abs(data.input_dbm + gain_db - data.output_dbm)) < 0.02


def test_adapting_learns_a_new_unit_and_leaves_the_others(mlp):
    adapted = edfa_jax.adapt(mlp, toy.measure(4, 2, units=("h",)))
    new, old = toy.measure(30, 1, units=("h",), noise_db=0), toy.measure(5, 1)
    assert edfa_jax.evaluate(adapted, new).mae_db < edfa_jax.evaluate(mlp, new).mae_db / 10
    np.testing.assert_array_equal(*(edfa_jax.predict(m, old).output_dbm for m in (mlp, adapted)))


def test_it_beats_the_physics_model_on_an_amplifier_unlike_erbium():
    def moving_peak_db(input_dbm, position):
        power_mw = 10 ** (input_dbm / 10)
        center = power_mw @ position / power_mw.sum(1)
        return np.exp(-(((position - 1.5 * center[:, None]) / 0.3) ** 2))

    data, truth = (
        part[part.lit.all(1)]
        for part in (
            toy.measure(180, extra_db=moving_peak_db),
            toy.measure(100, 1, extra_db=moving_peak_db, noise_db=0),
        )
    )
    physics_db, mlp_db = (
        edfa_jax.evaluate(edfa_jax.train(data, architecture=name), truth).mae_db
        for name in ("physics", "mlp")
    )
    assert mlp_db < physics_db / 3


def test_one_loading_with_noise_figures_trains_through_the_command(command, tmp_path):
    data = toy.measure(6)
    figure_db = 5.5 - 0.2 * (data.gain_db[:, None] - 19) + 0 * data.output_dbm
    data = replace(data, noise_figure_db=figure_db, profile=np.full(6, "one", object))
    edfa_jax.write_measurements(data, tmp_path / "a.csv")
    options = "--architecture", "mlp", "--steps", 130, "--json"
    status, output, _ = command("edfa", "train", tmp_path / "a.csv", "-o", tmp_path / "m", *options)
    assert (status, json.loads(output)["options"]["steps"]) == (0, 130)
    result = edfa_jax.evaluate(edfa_jax.load(tmp_path / "m"), data)
    assert result.mae_db < 0.03
    assert result.noise_figure.mae_db < 0.02


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("mlp", {"widht": 3}, "Did you mean `width`"),
        ("mlp", {"width": 0}, "from 1 to 512"),
        ("mlp", {"steps": 2.5}, "whole number"),
        ("physics", {"width": 3}, "It takes none"),
    ],
)
def test_bad_options_are_refused(architecture, options, message):
    with pytest.raises(InputError, match=message):
        edfa_jax.train(toy.measure(3), architecture=architecture, **options)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return 0.1 * nn.Dense(8)(inputs.summary) @ inputs.curves[:8]


class Edited(nn.Module):
    """It has the weights of `Linear`."""

    @nn.compact
    def __call__(self, inputs):
        return 0.1 * nn.tanh(nn.Dense(8)(inputs.summary)) @ inputs.curves[:8]


def test_an_own_module_loads_only_where_it_is_registered(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_added", {})
    edfa_jax.register("linear", Linear(), steps=500)
    edfa_jax.train(toy.measure(40), architecture="linear").save(tmp_path / "m")
    truth = toy.measure(20, 1, noise_db=0)
    assert edfa_jax.evaluate(edfa_jax.load(tmp_path / "m"), truth).mae_db < 0.02
    for other in (Edited(), registry.find("mlp").build()):
        edfa_jax.register("linear", other)
        with pytest.raises(InputError, match="m: the registered module does not compute the same"):
            edfa_jax.load(tmp_path / "m")
    monkeypatch.setattr(registry, "_added", {})
    with pytest.raises(InputError, match=r"`linear`, is not built in.*edfa_jax\.register"):
        edfa_jax.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: nn.Dense(3)(x.summary), r"returns the shape \(3,\)"),
        (lambda x: nn.Dense(40)(x.local[0]) @ x.curves, "depend on the number of channels"),
        (lambda x: x.local[0], "must have `params`"),
        (lambda x: nn.Dropout(0.1)(nn.Dense(40)(x.summary), False) @ x.curves, "random numbers"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(body, message):
    class Wrong(nn.Module):
        @nn.compact
        def __call__(self, inputs):
            return body(inputs)

    with pytest.raises(InputError, match=message):
        edfa_jax.register("wrong", Wrong())
