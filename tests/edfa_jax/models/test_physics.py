"""The physics model against a toy amplifier whose truth is known."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import edfa_jax
from edfa_jax.errors import InputError
from edfa_jax.inference.noise import Noise
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Drive
from edfa_jax.models.physics.fitting.problems import GainProblem, UnitRecords
from edfa_jax.models.physics.model import MeasurementModel
from edfa_jax.models.physics.terms import GAIN
from edfa_jax.units import to_linear, total_dbm
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


def amplifier_gain_db(model, data, terms):
    response = model.response(data.frequency_thz)
    return np.asarray(jax.jit(type(response).gain_db)(response, terms, Drive.of(data)))


def first(terms):
    return jax.tree.map(lambda leaf: leaf[0], terms)


@pytest.mark.parametrize("power_share", [0, 0.5, 1])
def test_the_error_falls_well_below_the_noise_in_each_control_mode(power_share):
    model = edfa_jax.train(toy.measure(60, power_share=power_share))
    truth = toy.measure(50, 1, power_share=power_share, noise_db=0)
    assert edfa_jax.evaluate(model, truth).mae_db < 0.01


def test_three_spectra_beat_both_baselines():
    result = edfa_jax.evaluate(edfa_jax.train(toy.measure(3, 2)), toy.measure(50, 1, noise_db=0))
    assert result.mae_db < min(score.mae_db for score in result.baselines.values()) / 3


def test_intervals_cover_nine_readings_in_ten(fleet):
    fresh = toy.measure(150, 1, units=("a", "b", "c"), power_share=0.3)
    assert 0.86 < edfa_jax.evaluate(fleet, fresh).coverage_90 < 0.94


def test_the_stated_held_out_error_is_that_of_fresh_records(fleet):
    fresh = toy.measure(150, 1, units=("a", "b", "c"), power_share=0.3)
    expected_db = edfa_jax.evaluate(fleet, fresh).mae_db
    assert fleet.info.held_out["mae_db"] == pytest.approx(expected_db, rel=0.1)


def test_it_answers_between_the_measured_channels(fleet):
    truth = toy.measure(30, 1, grid_thz=191.4 + 0.075 * np.arange(62), noise_db=0)
    assert edfa_jax.evaluate(fleet, truth).mae_db < 0.02


def test_a_channel_outside_the_band_is_refused_unless_dark(fleet):
    data = toy.measure(9, grid_thz=191.35 + 0.1 * np.arange(50))
    with pytest.raises(InputError, match=r"record \d.*196\.\d+ THz.*outside the model's measured"):
        edfa_jax.predict(fleet, data)
    inside = replace(data, lit=data.lit & (data.frequency_thz < 196.1))
    assert np.isnan(edfa_jax.predict(fleet, inside).output_dbm[:, -2:]).all()


def test_a_control_mode_never_seen_is_refused():
    with pytest.raises(InputError, match="measured only at constant gain"):
        edfa_jax.predict(edfa_jax.train(toy.measure(5)), toy.measure(2, power_share=1))


def test_the_total_output_meets_a_power_setting(fleet):
    data = toy.measure(20, 3, power_share=1)
    read_dbm = np.nan_to_num(edfa_jax.predict(fleet, data).output_dbm)
    own_db = amplifier_gain_db(fleet, data, first(fleet.terms(data.frequency_thz, ["a"])))
    for output_dbm in (read_dbm, data.input_dbm + own_db):
        assert total_dbm(output_dbm, data.lit) == pytest.approx(data.output_power_dbm, abs=0.01)


def test_the_deviation_grows_beyond_the_measurements(fleet):
    data = toy.measure(5, 1)
    stds_db = []
    for gain_db in (19, 25, 30):
        moved = replace(data, gain_db=np.full(5, gain_db))
        stds_db.append(np.nanmean(edfa_jax.predict(fleet, moved).std_db))
    assert stds_db[0] < stds_db[1] / 2 < stds_db[2] / 3
    with warns("outside_range", "^5 record"):
        edfa_jax.predict(fleet, moved)


def test_saturation_is_found_only_where_there_is_some(fleet):
    model = edfa_jax.train(toy.measure(80, limit_dbm=20))
    assert model.info.saturation_dbm == pytest.approx(20, abs=0.1)
    assert edfa_jax.evaluate(model, toy.measure(50, 1, limit_dbm=20, noise_db=0)).mae_db < 0.015
    assert fleet.info.saturation_dbm is None


def test_a_monitor_floor_is_predicted_but_kept_out_of_links():
    def with_floor(data):
        return replace(
            data, output_dbm=data.output_dbm + 4 / (1 + to_linear(data.input_dbm) / 3e-5)
        )

    def weak(data):
        return replace(data, input_dbm=data.input_dbm - 10, output_dbm=data.output_dbm - 10)

    model = edfa_jax.train(with_floor(weak(toy.measure(80))))
    truth = weak(toy.measure(40, 1, noise_db=0))
    assert edfa_jax.evaluate(model, with_floor(truth)).mae_db < 0.015
    gain_db = amplifier_gain_db(model, truth, first(model.terms(truth.frequency_thz, ["a"])))
    floor_db = np.nanmean(with_floor(truth).output_dbm - truth.output_dbm)
    assert np.nanmean(np.abs(truth.input_dbm + gain_db - truth.output_dbm)) < floor_db / 5


def test_the_remainder_speaks_only_where_the_terms_fall_short(monkeypatch):
    def quirk_db(input_dbm, position):
        share = to_linear(input_dbm) / to_linear(input_dbm).sum(1, keepdims=True)
        return 0.6 * np.abs(share @ position)[:, None] * np.cos(5 * position)

    assert edfa_jax.train(toy.measure(200)).network is None
    data, truth = (
        toy.measure(200, extra_db=quirk_db),
        toy.measure(80, 1, extra_db=quirk_db, noise_db=0),
    )
    model = edfa_jax.train(data)
    monkeypatch.setattr("edfa_jax.models.physics.fitting.training.REMAINDER_LOADINGS", 10**9)
    without_db2 = edfa_jax.evaluate(edfa_jax.train(data), truth).mse_db2
    assert edfa_jax.evaluate(model, truth).mse_db2 < 0.8 * without_db2
    gain_db = amplifier_gain_db(model, truth, first(model.terms(truth.frequency_thz, ["a"])))
    assert np.nanmean((truth.input_dbm + gain_db - truth.output_dbm) ** 2) < 0.8 * without_db2


def test_records_beyond_the_sample_are_used(monkeypatch):
    monkeypatch.setattr("edfa_jax.models.physics.fitting.run.SAMPLE_RECORDS", 50)
    data, truth = toy.measure(800, noise_db=0.1), toy.measure(50, 1, noise_db=0)
    errors_db = [
        edfa_jax.evaluate(edfa_jax.train(part), truth).mae_db for part in (data, data[:50])
    ]
    assert errors_db[0] < errors_db[1] / 2


def test_a_few_wild_readings_do_little_harm():
    data = toy.measure(60)
    spikes_db = 3 * (np.random.default_rng(0).random(data.lit.shape) < 0.01)
    model = edfa_jax.train(replace(data, output_dbm=data.output_dbm + spikes_db))
    assert edfa_jax.evaluate(model, toy.measure(50, 1, noise_db=0)).mae_db < 0.015


def test_noise_figures_are_learned_where_the_table_has_them():
    def with_figures(data):
        figure_db = 5.5 - 0.2 * (data.gain_db[:, None] - 19) + 0.2 * (data.frequency_thz - 193.7)
        return replace(data, noise_figure_db=np.where(data.lit, figure_db, np.nan))

    model = edfa_jax.train(with_figures(toy.measure(30)))
    assert edfa_jax.evaluate(model, with_figures(toy.measure(20, 1))).noise_figure.mae_db < 0.01


def test_draws_share_the_error_of_the_make_and_repeat_for_one_unit(fleet):
    data = toy.measure(1, 5)
    terms = fleet.draw_terms(data.frequency_thz, ["a", "a", None, None], Sampler(200, 0))
    response, drive = fleet.response(data.frequency_thz), Drive.of(data)
    gains_db = jax.jit(jax.vmap(jax.vmap(lambda t: response.gain_db(t, drive)[0])))(terms)
    gains_db = np.asarray(gains_db)
    assert (gains_db[:, 0] == gains_db[:, 1]).all()
    assert gains_db[:, 2].std(0).mean() > 5 * gains_db[:, 0].std(0).mean()
    shifts_db = (gains_db - gains_db.mean(0))[:, 2:]
    assert 0.05 < np.corrcoef(shifts_db[:, 0].ravel(), shifts_db[:, 1].ravel())[0, 1] < 0.8


def test_the_normal_equations_match_finite_differences(fleet):
    data = toy.measure(6, 4, power_share=0.5)
    data = replace(data, input_dbm=data.input_dbm - 15 * ~data.constant_power[:, None])
    reader = MeasurementModel(data.frequency_thz, fleet.info.band_thz, fleet.reference)
    problem, records = GainProblem(reader, None), UnitRecords(reader, data, keep=True)
    (chunk,) = records
    random = np.random.default_rng(0)
    about = 0.3 * GAIN.make_db * random.standard_normal(GAIN.size)
    directions = GAIN.make_db * random.standard_normal((4, GAIN.size))

    def residual_db(coefficients):
        return np.nan_to_num(problem.residual(chunk, coefficients)[0])

    slopes = (
        np.array(
            [residual_db(about - 1e-5 * d) - residual_db(about + 1e-5 * d) for d in directions]
        )
        / 2e-5
    )
    noise = Noise(np.full(len(reader.basis), 100.0), np.array([30.0, 50.0]))
    matrix, vector = np.zeros((4, 4)), np.zeros(4)
    for row, features in enumerate(data.measured):
        position = reader.grid.position[: len(features)][features]
        covariance = 100**2 * np.eye(features.sum()) + 30**2 + 50**2 * np.outer(position, position)
        slope = slopes[:, row, : len(features)][:, features]
        weighted = chunk.weight[row] * slope @ np.linalg.inv(covariance)
        matrix += weighted @ slope.T
        vector += weighted @ residual_db(about)[row, : len(features)][features]
    normal = problem.normal(records, about, noise)
    np.testing.assert_allclose(directions @ normal[:, :-1] @ directions.T, matrix, rtol=1e-3)
    np.testing.assert_allclose(
        directions @ (normal[:, -1] - normal[:, :-1] @ about), vector, rtol=1e-3
    )
