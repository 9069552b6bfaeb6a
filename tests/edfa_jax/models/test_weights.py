"""Every architecture's weights are a pytree that takes gradients."""

import jax
import numpy as np
import optax
import pytest

import edfa_jax
from edfa_jax import Drive, InputError
from edfa_jax.models.physics.loop import Sensitivity
from edfa_jax.models.physics.model import MeasurementModel
from edfa_jax.models.physics.terms import GAIN
from tests.edfa_jax import toy

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


@pytest.fixture(params=["fleet", "mlp", "paper"])
def model(request):
    return request.getfixturevalue(request.param)


def mean_square_db2(model, data):
    module, drive = model.module(data.frequency_thz), Drive.of(data)
    gain_db = np.nan_to_num(data.output_dbm - data.input_dbm)

    def loss(params):
        error_db = module.apply({"params": params}, drive, "a") - gain_db
        return (data.lit * error_db**2).sum() / data.lit.sum()

    return jax.jit(loss)


def test_gradients_under_jit_match_finite_differences(model):
    data = toy.measure(8, 1, units=("c",))
    loss, random = mean_square_db2(model, data), np.random.default_rng(0)
    gradient = jax.jit(jax.grad(loss))(model.params)
    way = jax.tree.map(lambda g: np.sign(g) * random.random(g.shape, "f"), gradient)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, way)))
    step = 0.01 * loss(model.params) / slope
    low, high = (
        loss(jax.tree.map(lambda x, dx, s=s: x + s * dx, model.params, way)) for s in (-step, step)
    )
    assert (high - low) / (2 * step) == pytest.approx(slope, rel=0.02)


def test_optax_fits_the_physics_module_from_nothing_and_the_result_saves(fleet, tmp_path):
    loss, optimizer = mean_square_db2(fleet, toy.measure(40)), optax.adam(0.003)

    def step(_, state):
        updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    start = jax.tree.map(np.zeros_like, fleet.params)
    params, _ = jax.lax.fori_loop(0, 300, step, (start, optimizer.init(start)))
    fleet.with_params(params).save(tmp_path / "tuned")
    tuned, truth = edfa_jax.load(tmp_path / "tuned"), toy.measure(30, 1, noise_db=0)
    assert edfa_jax.evaluate(fleet.with_params(start), truth).mae_db > 0.2
    assert edfa_jax.evaluate(tuned, truth).mae_db < 0.05


def test_the_module_starts_from_the_trained_weights(model):
    drive = Drive.of(toy.measure(1))
    start = jax.jit(model.module(toy.GRID_THZ).init)(jax.random.key(0), drive)["params"]
    assert jax.tree.all(jax.tree.map(np.array_equal, start, model.params))


def test_concrete_weights_stay_in_numpy(model):
    same = model.with_params(jax.device_put(model.params))
    parts = same.response(toy.GRID_THZ), same.terms(toy.GRID_THZ, ["a", None])
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(parts))


def test_wrong_weights_are_refused(fleet, tmp_path):
    with pytest.raises(InputError, match=r"Did you mean `gain\.make`"):
        fleet.with_params({"gain": {"mak": 0.0}})
    with pytest.raises(InputError, match=r"shape \(3,\)"):
        fleet.with_params({"gain": {"make": np.zeros(3)}})
    with pytest.raises(InputError, match="not finite"):
        fleet.with_params(jax.tree.map(lambda x: x * np.nan, fleet.params)).save(tmp_path / "m")


def test_the_jacobian_of_gauss_newton_is_that_of_jacfwd(fleet):
    data = toy.measure(4, 4, power_share=0.5)
    reader = MeasurementModel(data.frequency_thz, fleet.info.band_thz, fleet.reference)
    about = 0.3 * GAIN.make_db * np.random.default_rng(0).standard_normal(GAIN.size)
    state = reader.read(reader.features(data), about, None)
    ours = Sensitivity.of_gain(state).shifts_db(GAIN.curves(np.eye(GAIN.size), reader.basis))

    seen = jax.device_put(reader.features(data))
    theirs = jax.jit(jax.jacfwd(lambda x: reader.read(seen, x, None).gain_db))(about)
    np.testing.assert_allclose(ours, theirs.swapaxes(1, 2), rtol=1e-3, atol=1e-3)
