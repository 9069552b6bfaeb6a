"""Constant pump, and a power setpoint that the readings do not add up to."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.optimize import brentq

import edfa_jax
from edfa_jax import Drive, InputError
from edfa_jax.models.pump import PumpLaw
from edfa_jax.reporting.wording import model_lines
from edfa_jax.units import total_dbm
from tests.edfa_jax import toy

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")
BENCH = edfa_jax.Bench(1, channels=24)


@pytest.fixture(scope="module")
def pumped():
    """A model of a bench at constant pump and at constant gain."""
    parts = [edfa_jax.simulate(BENCH, 30, mode=mode, partial=0.3) for mode in ("pump", "gain")]
    return edfa_jax.train(edfa_jax.Measurements.concatenate(parts))


@pytest.mark.parametrize("input_mw", [1e-9, 0.01, 1, 30])
@pytest.mark.parametrize("pump_mw", [8, 60, 900])
def test_the_law_solves_its_balance(input_mw, pump_mw):
    def excess_mw(gain_db):
        gain = 10 ** (gain_db / 10)
        absorbed_mw = 0.5 * pump_mw * (1 - (gain / 1000) ** 0.6)
        return (input_mw + 0.002) * gain - input_mw + 0.3 * np.log(gain) + 2 - absorbed_mw

    found_db = PumpLaw(0.5, 2, 0.3, 0.002, 30, 0.6).gain_db(input_mw, 10 * np.log10(pump_mw))
    assert found_db == pytest.approx(brentq(excess_mw, -60, 60), abs=1e-3)


def test_the_bench_turns_about_half_its_pump_into_signal():
    data = edfa_jax.simulate(BENCH, 20, mode="pump", noise_db=0)
    share = 10 ** (total_dbm(data.output_dbm) / 10) / data.pump_mw
    assert ((share > 0.4) & (share < 980 / 1550)).all()


@pytest.mark.parametrize("mode", ["pump", "gain"])
def test_one_model_learns_pump_and_gain_for_tables_and_for_links(pumped, mode):
    truth = edfa_jax.simulate(BENCH, 30, mode=mode, partial=0.3, noise_db=0, seed=1)
    assert edfa_jax.evaluate(pumped, truth).mae_db < 0.04
    apply = jax.jit(pumped.module(truth.frequency_thz).apply, static_argnums=2)
    gain_db = apply({"params": pumped.params}, Drive.of(truth), "sim-1")
    assert np.nanmean(np.abs(truth.input_dbm + gain_db - truth.output_dbm)) < 0.05


def test_intervals_widen_with_the_distance_from_the_only_pump_measured():
    """The balance takes the output to follow the current, and a laser's threshold breaks that."""

    def measured(pump_ma, seed):
        data = edfa_jax.simulate(BENCH, 20, mode="pump", seed=seed)
        data = BENCH.measure(replace(data, pump_mw=np.full(20, 0.8 * (pump_ma - 50))), "sim-1")
        return replace(data, pump_ma=np.full(20, pump_ma), pump_mw=data.pump_ma)

    model = edfa_jax.train(measured(220.0, 0))
    assert edfa_jax.evaluate(model, measured(170.0, 1)).coverage_90 > 0.85


def test_a_pump_in_the_other_unit_is_refused(pumped):
    data = edfa_jax.simulate(BENCH, 4, mode="pump")
    in_ma = replace(data, pump_ma=data.pump_mw, pump_mw=data.pump_ma)
    with pytest.raises(InputError, match="measured as `pump_mw`"):
        edfa_jax.predict(pumped, in_ma)
    with pytest.raises(InputError, match="only one kind of pump"):
        edfa_jax.train(edfa_jax.Measurements.concatenate([data[:2], in_ma[2:]]))


def test_a_real_fiber_at_constant_pump_is_predicted_at_a_level_left_out(shared):
    data = edfa_jax.read_measurements(shared / "cases/tables/constant_pump.csv")
    in_ma = replace(data, pump_ma=20 + 1.7 * data.pump_mw, pump_mw=data.pump_ma)
    middle = np.arange(len(data)) // 6 == 1
    for records in (data, in_ma):
        assert edfa_jax.evaluate(edfa_jax.train(records[~middle]), records[middle]).mae_db < 0.1


@pytest.mark.parametrize("architecture", ["physics", "paper"])
def test_the_setpoint_offset_is_learned_and_named(architecture, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (200, 200))
    data, truth = (
        replace(part, output_power_dbm=part.output_power_dbm + 1.5)
        for part in (toy.measure(30, power_share=1), toy.measure(9, 1, power_share=1, noise_db=0))
    )
    model = edfa_jax.train(data, architecture=architecture)
    predicted_dbm = edfa_jax.predict(model, truth).output_dbm
    assert total_dbm(predicted_dbm, truth.lit) == pytest.approx(
        truth.output_power_dbm - 1.5, abs=0.02
    )
    assert "lies 1.50 dB above the sum" in " ".join(model_lines(model.info))
