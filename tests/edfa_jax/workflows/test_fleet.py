"""Unknown units and adaptation."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import edfa_jax
from edfa_jax.errors import InputError
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Drive
from edfa_jax.units import total_dbm
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


def full_load(unit):
    data = toy.measure(9, 7, units=[unit])
    return data[int(data.lit.all(1).argmax())]


def test_an_unknown_unit_gets_the_make_with_a_wider_deviation(fleet):
    known = edfa_jax.evaluate(fleet, toy.measure(20, 1, units=["b"]))
    with warns("unknown_unit", "new-b.*a, b, c"):
        unknown = edfa_jax.evaluate(fleet, toy.measure(20, 1, units=["new-b"]))
    assert unknown.mae_db < 0.05  # b lies in the middle of the fleet
    assert np.nanmean(unknown.prediction.std_db) > 2 * np.nanmean(known.prediction.std_db)


def test_one_spectrum_adds_a_unit_and_leaves_the_others_alone(fleet):
    adapted = edfa_jax.adapt(fleet, full_load("e"))
    truth = toy.measure(30, 1, units=["e"], noise_db=0)
    with warns("unknown_unit"):
        before_db = edfa_jax.evaluate(fleet, truth).mae_db
    assert edfa_jax.evaluate(adapted, truth).mae_db < before_db / 5
    others = toy.measure(12, 2, units=("a", "b", "c"))
    old, new = (edfa_jax.predict(model, others) for model in (fleet, adapted))
    np.testing.assert_array_equal(old.output_dbm, new.output_dbm)
    np.testing.assert_array_equal(old.std_db, new.std_db)


def test_one_spectrum_refreshes_an_aged_unit(fleet):
    def aged(data):
        return replace(data, unit=np.full(len(data), "a", object))

    truth = aged(toy.measure(30, 1, units=["d"], noise_db=0))
    refreshed = edfa_jax.adapt(fleet, aged(full_load("d")))
    assert refreshed.info.units == fleet.info.units
    assert edfa_jax.evaluate(refreshed, truth).mae_db < edfa_jax.evaluate(fleet, truth).mae_db / 5


def test_the_papers_network_cannot_adapt(paper):
    with pytest.raises(InputError, match="physics"):
        edfa_jax.adapt(paper, full_load("e"))


def test_a_fleet_that_agrees_on_level_expects_as_much_but_can_learn_otherwise():
    model, data = edfa_jax.train(toy.measure(160, units=[*"abcdefgh"])), full_load("d")
    terms = jax.tree.map(
        lambda leaf: leaf[:, 0], model.draw_terms(toy.GRID_THZ, [None], Sampler(64, 0))
    )
    response, drive = model.response(toy.GRID_THZ), Drive.of(data)
    gains_db = jax.jit(jax.vmap(lambda unit: response.gain_db(unit, drive)[0]))(terms)
    assert total_dbm(data.input_dbm + np.asarray(gains_db)).std() < 0.02

    def lossy(records):
        return replace(records, output_dbm=records.output_dbm - 0.5)

    truth = lossy(toy.measure(30, 1, units=["d"], noise_db=0))
    assert edfa_jax.evaluate(edfa_jax.adapt(model, lossy(data)), truth).mae_db < 0.05
