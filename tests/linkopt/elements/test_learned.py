"""What learned amplifiers cannot know, and amplifiers at constant pump. The bench is the truth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError
from edfa_jax.simulator.inputs import random_inputs
from linkopt import Amplifier, Channels, Fiber, Launch, Link

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")
BENCH = edfa_jax.Bench(2, channels=16)
GRID_THZ = np.array(BENCH.info.frequency_thz)


def line(model, launch_dbm=4, **setting):
    amplifier = Amplifier(model=model, **setting or {"output_power_dbm": 16})
    elements = linkopt.repeat([Fiber(length_km=90), amplifier], units=BENCH.info.units)
    return Link(Channels(frequency_thz=GRID_THZ), elements, Launch(power_dbm=launch_dbm))


@pytest.fixture(scope="module")
def data():
    return edfa_jax.simulate(BENCH, 150)


@pytest.fixture(scope="module")
def paper(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (1500, 1500))
        return edfa_jax.train(data, architecture="paper")


def test_the_papers_network_truly_flattens_a_line_and_names_what_it_cannot_tell(paper):
    best, truth = linkopt.optimize(line(paper), "flat"), line(BENCH)
    assert np.ptp(truth.propagate(best.launch_dbm).signal_dbm) < 2
    assert np.ptp(truth.propagate().signal_dbm) > 8
    assert "cannot tell its units apart" in " ".join(best.warnings)
    tilted = linkopt.evaluate(line(paper, output_power_dbm=16, tilt_db=1))
    assert "cannot tell tilts apart" in " ".join(tilted.warnings)


def test_on_a_strange_input_its_output_still_follows_and_it_says_so(paper):
    comb_dbm = 4 + 6 * (-1.0) ** np.arange(16)
    result, truth = linkopt.evaluate(line(paper), comb_dbm), line(BENCH).propagate(comb_dbm)
    assert np.abs(result.signal_dbm - truth.signal_dbm).max() < 3
    assert "unlike any that" in " ".join(result.warnings)


@pytest.fixture(scope="module")
def flat_data():
    inputs = random_inputs(GRID_THZ, 20)
    level_dbm = inputs.total_input_dbm[:, None] - 12 + 0 * inputs.input_dbm
    parts = [BENCH.measure(replace(inputs, input_dbm=level_dbm), u) for u in BENCH.info.units]
    return edfa_jax.Measurements.concatenate(parts)


def test_after_flat_training_no_launch_keeps_it_on_its_shapes(flat_data, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (500, 500))
    model = edfa_jax.train(flat_data, architecture="paper")
    with pytest.raises(InputError, match="input spectrum within the shapes"):
        linkopt.optimize(line(model), "flat")


def test_a_setting_that_it_never_saw_is_a_conflict(paper):
    with pytest.raises(InputError, match=r"conflict.*output power at least.*against 2 dBm"):
        linkopt.optimize(line(paper, output_power_dbm=2), "flat")


def test_a_gain_within_its_own_errors_keeps_the_launch_or_is_refused(paper):
    best = linkopt.optimize(line(paper), "flat")
    near_dbm = best.launch_dbm + 0.1 * np.sin(np.arange(16))
    kept = linkopt.optimize(line(paper).with_launch(near_dbm), "flat")
    assert np.allclose(kept.launch_dbm, near_dbm) and "are kept" in " ".join(kept.warnings)
    strange_dbm = best.launch_dbm + 0.8 * (-1.0) ** np.arange(16)
    with pytest.raises(InputError, match="cannot predict the given launch"):
        linkopt.optimize(line(paper).with_launch(strange_dbm), "flat")


@pytest.fixture(scope="module")
def tuned_dbm():
    """The launch that levels the true line."""
    launch_dbm = np.full(16, 4.0)
    for _ in range(6):
        signal_dbm = np.asarray(line(BENCH).propagate(launch_dbm).signal_dbm)
        launch_dbm = launch_dbm - signal_dbm + signal_dbm.mean()
    return launch_dbm


@pytest.fixture(scope="module")
def plain(flat_data):
    return line(edfa_jax.train(flat_data))


def test_what_was_tuned_on_the_line_is_kept_and_a_poor_launch_is_not(plain, tuned_dbm):
    def optimized(launch_dbm, attenuation_db=0):
        elements = [linkopt.Equalizer(attenuation_db=attenuation_db), *plain.elements]
        best = linkopt.optimize(plain.replace(elements=elements).with_launch(launch_dbm), "flat")
        return best.launch_dbm.tolist(), "are kept" in " ".join(best.warnings)

    top_dbm = tuned_dbm.max()
    assert optimized(tuned_dbm) == (pytest.approx(tuned_dbm.tolist()), True)
    assert optimized(top_dbm, top_dbm - tuned_dbm) == (pytest.approx([top_dbm] * 16), True)
    launch_dbm, kept = optimized(4)
    assert 0.1 < np.ptp(line(BENCH).propagate(np.array(launch_dbm)).signal_dbm) < 1 and not kept
    assert optimized(launch_dbm) == (pytest.approx(launch_dbm), False)


def test_a_tuned_launch_just_past_a_limit_is_moved_no_further_than_needed(plain, tuned_dbm):
    total_dbm, top_dbm = 10 * np.log10(np.sum(10 ** (tuned_dbm / 10))), tuned_dbm.max()
    link = plain.replace(elements=[linkopt.Equalizer(attenuation_db=0), *plain.elements])

    def optimized(link, **limits):
        best = linkopt.optimize(link.replace(launch=Launch(power_dbm=tuned_dbm, **limits)), "flat")
        assert np.ptp(line(BENCH).propagate(best.launch_dbm).signal_dbm) < 0.1
        return best.summary["total_launch_dbm"], " ".join(best.warnings)

    floor_dbm = top_dbm - 20 * (tuned_dbm < top_dbm)
    total, _ = optimized(link, total_dbm=total_dbm - 0.03, min_dbm=floor_dbm)
    assert total == pytest.approx(total_dbm - 0.03, abs=1e-3)
    total, said = optimized(link, max_dbm=top_dbm - 0.04)
    assert "kept, apart from changes of up to 0.04 dB" in said
    assert "moved from" not in said or f"to {total:.2f} dBm" in said


def test_a_tuned_launch_that_would_round_past_a_limit_is_rounded_down(flat_data, tuned_dbm):
    plain = line(edfa_jax.train(flat_data[flat_data.total_input_dbm < -2]))
    # Beyond the measured range the given launch is itself the limit, and all channels round up.
    given_dbm = np.round(tuned_dbm, 1) - 0.04
    elements = [linkopt.Equalizer(attenuation_db=0), *plain.elements]
    link = plain.replace(elements=elements, launch=Launch(power_dbm=given_dbm, step_db=0.1))
    best = linkopt.optimize(link, "flat")
    assert any("above the measured range" in text for text in best.warnings)
    np.testing.assert_allclose(best.launch_dbm, given_dbm - 0.06, atol=1e-4)


def test_a_pinned_channel_is_not_refused_for_what_it_would_do_alone(plain):
    pinned = Launch(power_dbm=4, fixed_thz=[GRID_THZ[3]])
    result = linkopt.evaluate(plain.replace(launch=pinned))
    np.testing.assert_allclose(result.gsnr_db, linkopt.evaluate(plain).gsnr_db, atol=1e-4)
    with pytest.raises(InputError, match=r"under the earlier load.*breaks down"):
        linkopt.evaluate(plain.replace(launch=pinned.replace(live_change_db=1)))


def test_a_network_that_recorded_no_shapes_is_not_optimized():
    model = edfa_jax.load(
        Path(__file__).parents[2] / "edfa_jax/models/released/paper-1.safetensors"
    )
    amplifier = Amplifier(model=model, gain_db=18)
    link = Link(
        Channels(frequency_thz=model.info.frequency_thz), [amplifier], Launch(power_dbm=-15)
    )
    with pytest.raises(InputError, match="does not record the input shapes"):
        linkopt.optimize(link, "flat")


@pytest.fixture(scope="module")
def pumped():
    data = edfa_jax.simulate(BENCH, 40, mode="pump")
    return edfa_jax.train(data[(data.unit == "sim-1") | (data.pump_mw < 140)])


def test_a_line_at_constant_pump_is_predicted_and_its_extrapolated_unit_named(pumped):
    result = linkopt.evaluate(line(pumped, pump_mw=200))
    true_dbm = line(BENCH, pump_mw=200).propagate().signal_dbm
    np.testing.assert_allclose(result.signal_dbm, true_dbm, atol=0.15)
    assert ("extrapolated_from_fleet", (4,)) in [(d.code, d.elements) for d in result.diagnostics]
    assert {row["element"] for row in result.unit_excursions} == {4}
    assert result.leaning == result.to_dict()["leaning"] == result.unit_excursions


def test_a_pump_may_move_to_half_a_db_beyond_what_was_measured(pumped):
    context = line(pumped, pump_mw=100, optimize_pump_mw=(1, 1000)).contexts[1]
    (pump,) = context.element.variables(context)
    low_mw, high_mw = pumped.info.ranges["pump"].pump
    assert (pump.lower, pump.upper) == pytest.approx((low_mw / 10**0.05, high_mw * 10**0.05))


def test_a_pump_needs_a_model_that_was_measured_in_its_unit(pumped):
    with pytest.raises(InputError, match="needs a `model`"):
        Amplifier(pump_mw=100)
    with pytest.raises(InputError, match=r"set by `pump_ma`\. Set `pump_mw`"):
        line(pumped, pump_ma=100)
