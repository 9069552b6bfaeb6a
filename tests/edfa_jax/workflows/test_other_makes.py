"""Adapting to a unit that is not of the model's make."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax.models.base import Drive
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*outside the measured", "ignore:.*extrapolated from"
)
BENCH = edfa_jax.Bench(2, two_stage=True, channels=48, seed=2)


@pytest.fixture(scope="module")
def records():
    return edfa_jax.simulate(BENCH, 40)


@pytest.fixture(scope="module")
def mixed(records):
    with warns("other_make", "`sim-1`"):
        return edfa_jax.adapt(edfa_jax.load("lumentum-roadm20"), records[:3])


def test_records_of_a_second_unit_leave_the_only_unit_alone(records):
    model = edfa_jax.train(records[:20])
    adapted = edfa_jax.adapt(model, records[records.unit == "sim-2"][0])
    assert adapted.info.units == ("sim-1", "sim-2") and not adapted.info.makes
    before, after = (edfa_jax.predict(each, records[20:25]).records for each in (model, adapted))
    np.testing.assert_array_equal(before.output_dbm, after.output_dbm)
    np.testing.assert_array_equal(before.noise_figure_db, after.noise_figure_db)


def test_one_spectrum_of_another_make_gives_intervals_that_hold(records):
    with warns("other_make"):
        model = edfa_jax.adapt(edfa_jax.load("lumentum-roadm20"), records[0])
    assert edfa_jax.evaluate(model, records[1:40]).coverage_90 > 0.8


def test_three_spectra_do_as_well_as_training_anew_also_once_saved(mixed, records, tmp_path):
    mixed.save(tmp_path / "m.safetensors")
    adapted = edfa_jax.evaluate(edfa_jax.load(tmp_path / "m.safetensors"), records[3:40])
    anew = edfa_jax.evaluate(edfa_jax.train(records[:3]), records[3:40])
    assert adapted.mae_db <= anew.mae_db and adapted.noise_figure == anew.noise_figure


def test_each_unit_answers_from_its_own_make(mixed, records):
    old = replace(records[:2], unit=np.full(2, "rdm1-co1-booster", object))
    both = edfa_jax.predict(mixed, edfa_jax.Measurements.concatenate([old, records[:2]]))
    before = edfa_jax.predict(edfa_jax.load("lumentum-roadm20"), old)
    np.testing.assert_array_equal(both.output_dbm[:2], before.output_dbm)
    np.testing.assert_allclose(both.output_dbm[2:], records.output_dbm[:2], atol=0.25)
    assert np.isnan(both.records.noise_figure_db).all(1).tolist() == [True, True, False, False]

    module = mixed.module(records.frequency_thz)
    gain_db = jax.jit(lambda x: module.apply({"params": x}, Drive.of(records[:2]), "sim-1"))
    read_db = records.output_dbm[:2] - records.input_dbm[:2]
    np.testing.assert_allclose(gain_db(mixed.params), read_db, atol=0.3)


def test_a_link_takes_units_of_both_makes(mixed, records):
    def signal_dbm(first, second):
        line = [
            linkopt.Amplifier(model=first, unit="rdm1-co1-preamp", gain_db=18),
            linkopt.Attenuator(loss_db=18),
            linkopt.Amplifier(model=second, unit="sim-1", gain_db=18),
        ]
        channels = linkopt.Channels(frequency_thz=toy.GRID_THZ)
        return linkopt.Link(channels, line).propagate(-18.0).signal_dbm

    apart = signal_dbm("lumentum-roadm20", edfa_jax.train(records[:3]))
    np.testing.assert_allclose(signal_dbm(mixed, mixed), apart, atol=1e-4)


def test_a_further_unit_joins_the_make_that_fits_it(mixed, records):
    grown = edfa_jax.adapt(mixed, records[records.unit == "sim-2"][0])
    assert grown.make_of("sim-2") is grown.make_of("sim-1") is not grown.make_of(None)


def test_a_lone_unit_that_was_replaced_by_another_make_leaves_nothing_behind(records):
    def named(data):
        return replace(data, unit=np.full(len(data), "a", object))

    with warns("other_make"):
        model = edfa_jax.adapt(edfa_jax.train(toy.measure(30)), named(records[:8]))
    assert model.info.units == ("a",) and not model.info.makes
    assert edfa_jax.evaluate(model, named(records[8:40])).mae_db < 0.06


def test_units_of_another_band_become_a_make_of_their_own():
    def in_l_band(unit, seed, shift_thz=-5.0):
        data = toy.measure(8, seed, units=(unit,))
        return replace(data, frequency_thz=data.frequency_thz + shift_thz)

    c_band = edfa_jax.train(toy.measure(12))
    with warns("other_make", "another band"):
        model = edfa_jax.adapt(c_band, in_l_band("b", 1))
    model = edfa_jax.adapt(model, in_l_band("c", 2))
    assert model.make_of("c") is model.make_of("b") is not model.make_of("a")
    assert edfa_jax.evaluate(model, in_l_band("c", 3)).mae_db < 0.1
    line = [linkopt.Amplifier(model=model, unit="c", gain_db=18)]
    linkopt.Link(linkopt.Channels(frequency_thz=toy.GRID_THZ - 5), line)
    for known_or_overlapping in (in_l_band("a", 1), in_l_band("b", 1, -1.0)):
        with pytest.raises(edfa_jax.InputError, match="measured band"):
            edfa_jax.adapt(c_band, known_or_overlapping)
