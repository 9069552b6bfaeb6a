"""Measurements that contradict their settings, or the model that is asked about them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edfa_jax
from edfa_jax import InputError, Measurements
from edfa_jax.data import scores
from edfa_jax.workflows import provenance
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


def moved(data, input_db=0.0, output_db=0.0):
    return replace(
        data, input_dbm=data.input_dbm + input_db * data.lit, output_dbm=data.output_dbm + output_db
    )


def as_frame(data, tmp_path):
    edfa_jax.write_measurements(data, tmp_path / "bench.csv")
    return pd.read_csv(tmp_path / "bench.csv")


def unnamed(data, stem):
    return replace(data, unit=np.full(len(data), stem, object), named=np.zeros(len(data), bool))


@pytest.mark.parametrize(
    ("side", "loss_db", "bench"),
    [
        ("output", 2.5, {}),
        ("output", 10, {}),
        ("output", 20, {}),
        ("output", 3, {"limit_dbm": 16}),
        ("output", 10, {"power_share": 1}),
        ("input", 3, {}),
        ("input", 13, {}),
    ],
)
def test_a_tap_is_refused_until_it_is_stated(side, loss_db, bench, tmp_path):
    clean = toy.measure(20, **bench)
    tapped = moved(clean, **{f"{side}_db": -loss_db})
    fleet = Measurements.concatenate([toy.measure(30, 1, units=["b"]), tapped])
    with pytest.raises(InputError, match=rf" a: .* {loss_db:.1f} dB .*tap.*`{side}_loss_db`"):
        edfa_jax.train(fleet)
    frame = as_frame(tapped, tmp_path).assign(**{f"{side}_loss_db": loss_db})
    stated = edfa_jax.read_measurements(frame)
    np.testing.assert_allclose(stated.output_dbm, clean.output_dbm, atol=1e-3)
    np.testing.assert_allclose(stated.input_dbm, clean.input_dbm, atol=1e-3)


@pytest.mark.parametrize("output_db", [-10, 4])
def test_a_gain_accepted_as_read_is_learned_from_every_record(output_db, tmp_path):
    frame = as_frame(moved(toy.measure(20), output_db=output_db), tmp_path)
    model = edfa_jax.train(edfa_jax.read_measurements(frame.assign(gain_as_read="Yes")))
    assert model.info.provenance["records"] == {"a": 20}
    truth = moved(toy.measure(10, 1, noise_db=0), output_db=output_db)
    assert np.nanmean(abs(edfa_jax.predict(model, truth).output_dbm - truth.output_dbm)) < 0.05


def test_a_low_unit_that_was_driven_harder_is_not_taken_for_saturated():
    def unit(name, input_dbm, offset_db):
        inputs = input_dbm + np.random.default_rng(0).normal(0, 0.1, (12, 8))
        outputs = inputs + 18 + offset_db
        return Measurements.from_arrays(toy.GRID_THZ[:8], inputs, outputs, gain_db=18, unit=name)

    data = Measurements.concatenate([unit("high", -24, 0.6), unit("low", -20, -0.4)])
    assert edfa_jax.train(data).info.saturation_dbm is None


@pytest.mark.parametrize("seed", range(30))
def test_a_sound_sweep_in_any_order_is_not_accused(seed):
    random = np.random.default_rng(seed)
    bench = {"power_share": seed % 2, "limit_dbm": random.choice([np.inf, 18, 14, 8])}
    data = toy.measure(random.choice([8, 12, 60]), seed, **bench if seed % 2 == 0 else {})
    order = [data.tilt_db, data.total_input_dbm, data.total_input_dbm + data.gain_db][seed % 3]
    screening = edfa_jax.screen(data[np.argsort(order)])
    screening.check()
    assert "drift" not in " ".join(screening.describe())


def test_drift_is_found_by_time_and_refused_when_large():
    data, ramp = toy.measure(24), np.linspace(0, 1, 24)[:, None]
    shuffled = np.random.default_rng(0).permutation(24)
    timed = replace(moved(data, output_db=-1.5 * ramp), time=np.arange(24).astype("M8[ms]"))
    with pytest.raises(
        InputError, match=r"drift: the gain moves by -1\.5 dB from the first record"
    ):
        edfa_jax.train(timed[shuffled])
    stepped = edfa_jax.screen(moved(data, output_db=0.5 * (ramp > 0.5)))
    stepped.check()
    assert "+0.5 dB in a step near record 13" in stepped.describe()[0]
    tilting = edfa_jax.screen(moved(data, output_db=ramp * np.linspace(1, -1, 48)))
    assert "the tilt moves by" in tilting.describe()[0]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("cause", "slip"),
    [
        ("reverse channel order", lambda cells: cells[:, ::-1]),
        ("shifted by one channel", lambda cells: np.roll(cells, 1, axis=1)),
        ("shifted by one row", lambda cells: np.roll(cells, -1, axis=0)),
    ],
)
def test_outputs_out_of_order_are_refused(cause, slip, full, tmp_path):
    data = toy.measure(24)
    frame = as_frame(data[data.lit.all(1) | (not full)], tmp_path)
    outputs = frame.columns[frame.columns.str.startswith("out_")]
    frame[outputs] = slip(frame[outputs].to_numpy())
    with pytest.raises(InputError, match=cause):
        edfa_jax.read_measurements(frame)


def test_one_reversed_unit_of_a_fleet_is_named():
    data = toy.measure(60, units=("a", "b", "c"))
    data = data[data.lit.all(1)]
    outputs = np.where((data.unit == "b")[:, None], data.output_dbm[:, ::-1], data.output_dbm)
    with pytest.raises(InputError, match="b: the outputs are in reverse"):
        edfa_jax.train(replace(data, output_dbm=outputs))


@pytest.mark.parametrize("slip", [np.fliplr, lambda cells: np.roll(cells, 1, axis=1)])
def test_a_few_misordered_records_are_left_out_and_not_taken_for_noise(slip):
    random = np.random.default_rng(0)
    inputs = random.normal(-22, 1, (40, 48))
    outputs = inputs + 18 + random.normal(0, 0.03, inputs.shape)
    outputs[32:] = slip(outputs[32:])
    data = Measurements.from_arrays(toy.GRID_THZ, inputs, outputs, gain_db=18)
    screening = edfa_jax.screen(data)
    assert screening.kept.tolist() == [True] * 32 + [False] * 8
    assert "8 records: outputs in reverse channel order" in screening.describe()[0]
    assert scores.noise_db(data) == pytest.approx(0.03, rel=0.4)


@pytest.mark.parametrize("loss_db", [7, 20])
def test_a_booster_behind_a_tap_is_not_taken_for_linear_powers(loss_db, tmp_path):
    inputs = np.random.default_rng(0).uniform(-14, -10, (12, 8))
    data = Measurements.from_arrays(toy.GRID_THZ[:8], inputs - loss_db, inputs + 15, gain_db=15)
    frame = as_frame(data, tmp_path)
    with pytest.raises(InputError, match=rf"{loss_db}\.0 dB above.*tap"):
        edfa_jax.screen(edfa_jax.read_measurements(frame)).check()
    accepted = edfa_jax.read_measurements(frame.assign(gain_as_read="yes"))
    assert edfa_jax.screen(accepted).kept.all()


def test_milliwatts_that_nearly_fit_as_dbm_are_not_taken_for_a_tap(tmp_path):
    inputs = np.random.default_rng(0).uniform(-22, -18, (12, 8))
    outputs_mw = 10 ** ((inputs + 18) / 10)
    data = Measurements.from_arrays(toy.GRID_THZ[:8], inputs, outputs_mw, gain_db=18)
    with pytest.raises(InputError, match="`out_` values look linear"):
        edfa_jax.read_measurements(as_frame(data, tmp_path))


def test_a_fit_far_worse_than_its_noise_is_named_and_mere_noise_is_not():
    data = toy.measure(20)
    hidden_tilt_db = np.random.default_rng(0).normal(size=(20, 1)) * np.linspace(-1, 1, 48)
    with warns("poor_fit", "noise of about 0.03"):
        model = edfa_jax.train(moved(data, output_db=hidden_tilt_db))
    assert model.info.provenance["cautions"]
    assert "cautions" not in edfa_jax.train(toy.measure(20, noise_db=0.4)).info.provenance


def test_records_with_no_unit_are_asked_about(fleet, tmp_path):
    model = edfa_jax.train(unnamed(toy.measure(12), "bench"))
    edfa_jax.write_measurements(unnamed(moved(toy.measure(3, 1), 0, -1), "x"), tmp_path / "old.csv")
    aged = edfa_jax.read_measurements(tmp_path / "old.csv")
    with pytest.raises(InputError, match=r"which unit.*bench"):
        edfa_jax.adapt(model, aged)
    refreshed = edfa_jax.adapt(model, aged, unit="bench")
    assert refreshed.info.units == ("bench",)
    assert edfa_jax.evaluate(refreshed, unnamed(moved(toy.measure(9, 2), 0, -1), "y")).mae_db < 0.1
    with pytest.raises(InputError, match=r"which unit.*a, b, c"):
        edfa_jax.adapt(fleet, aged)
    assert edfa_jax.adapt(fleet, aged, unit="d").info.units == ("a", "b", "c", "d")


def test_evaluating_on_training_records_says_so(fleet, tmp_path):
    seen, fresh = toy.measure(90, units=("a", "b", "c"), power_share=0.3), toy.measure(6, 5)
    mixed = as_frame(Measurements.concatenate([fresh, seen[3:5]]), tmp_path)
    with warns("training_data", "25%"):
        edfa_jax.evaluate(fleet, edfa_jax.read_measurements(mixed))
    assert edfa_jax.evaluate(fleet, fresh).training_share == 0


def test_a_sample_of_checksums_estimates_the_share(monkeypatch):
    monkeypatch.setattr(provenance, "MAX_CHECKSUMS", 100)
    data = toy.measure(800)
    assert provenance.known_share(data, [provenance.fingerprint(data[:400])]) == pytest.approx(
        0.5, abs=0.1
    )


def test_an_origin_is_understood_or_refused(tmp_path):
    frame = as_frame(toy.measure(4), tmp_path)
    data = edfa_jax.read_measurements(frame.assign(origin=["sim", "Synthetic", "lab", ""]))
    assert data.simulated.tolist() == [True, True, False, False]
    with pytest.raises(InputError, match=r"column origin: found `GNPy`.*`measured` or `simulated`"):
        edfa_jax.read_measurements(frame.assign(origin="GNPy"))
