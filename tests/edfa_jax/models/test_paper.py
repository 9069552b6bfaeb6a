"""The published network."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import edfa_jax
from edfa_jax.errors import InputError
from edfa_jax.models.base import MAX_SHAPE_DISTANCE, Drive
from edfa_jax.models.paper.fitting import split
from edfa_jax.models.paper.model import PaperNetwork
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns


def test_on_83_channels_it_is_85_256_128_83():
    shapes = jax.eval_shape(PaperNetwork().init, jax.random.key(0), np.zeros(85))["params"]
    assert [layer["kernel"].shape for layer in shapes.values()] == [
        (85, 256),
        (256, 128),
        (128, 83),
    ]


def test_it_trains_on_76_percent():
    assert split(toy.measure(100), seed=0).sum() == 76


def test_a_prediction_is_the_plain_network_scaled_to_the_set_total(paper):
    data = toy.measure(9, 1)
    data = data[int(data.lit.all(1).argmax())]
    input_dbm, total_dbm = data.input_dbm[0], data.total_input_dbm[0]
    values = np.append(input_dbm - input_dbm.max(), [total_dbm, total_dbm + data.gain_db[0]])
    for index in range(3):
        values = (
            values @ paper.arrays[f"Dense_{index}.kernel"] + paper.arrays[f"Dense_{index}.bias"]
        )
        values = values if index == 2 else np.maximum(values, 0)
    values += total_dbm + data.gain_db[0] - 10 * np.log10((10 ** (values / 10)).sum())
    assert edfa_jax.predict(paper, data).output_dbm[0] == pytest.approx(values, abs=1e-3)
    assert np.abs(values - data.output_dbm[0]).mean() < input_dbm.std() / 2


def test_its_gradient_is_finite_with_dark_channels(paper):
    response = paper.response(toy.GRID_THZ)

    def gain_db(input_mw):
        return response.gain_db(0.0, Drive(input_mw, 18.0, 0.0, False)).sum()

    assert np.isfinite(jax.jit(jax.grad(gain_db))(0.1 * (np.arange(48) == 3))).all()


def test_it_refuses_channels_off_its_grid(paper):
    with pytest.raises(InputError, match=r"191\.4000 THz is not on the grid"):
        paper.response(np.array([191.35, 191.4]))


def test_a_strange_input_is_named_and_its_intervals_cover_the_error(paper):
    data = toy.measure(40, 1)
    data = data[data.lit.all(1)]
    assert not paper.shape_distance(data).max() > MAX_SHAPE_DISTANCE
    comb_db = 4 * (-1.0) ** np.arange(len(data.frequency_thz))
    combed = replace(data, input_dbm=data.input_dbm + comb_db - 1.6)
    with warns("unfamiliar_shape"):
        prediction = edfa_jax.predict(paper, combed)
    error_db = prediction.output_dbm - (data.output_dbm + comb_db - 1.6)
    assert (np.abs(error_db) < 1.645 * prediction.std_db).mean() > 0.85
