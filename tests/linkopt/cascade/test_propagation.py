"""Closed forms, conservation laws and derivatives of the cascade."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError
from edfa_jax.units import to_db, to_linear, total_dbm
from linkopt import (
    Amplifier,
    Attenuator,
    Channels,
    Equalizer,
    Fiber,
    Filter,
    Launch,
    Link,
    Physics,
    Receiver,
    Table,
    evaluate,
)

RAMP = np.linspace(-1, 1, 24)


def photon_dbm(link):
    return to_db(6.62607015e-34 * link.frequency_thz * 1e12 * 32e9 * 1e3)


def test_ase_of_equal_spans_adds_up(chain):
    link = chain(spans=8).replace(physics=Physics(raman=False, nonlinear=False))
    result = evaluate(link)
    assert result.signal_dbm == pytest.approx(0, abs=1e-3)
    assert result.osnr_db == pytest.approx(-photon_dbm(link) - 18 - 5 - to_db(8), abs=1e-3)
    assert np.isposinf(result.snr_nli_db).all()


def test_raman_and_interference_conserve_power(plan):
    result = evaluate(Link(plan, [Fiber(length_km=100)], Launch(power_dbm=12)))
    assert total_dbm(result.total_dbm) == pytest.approx(12 + to_db(24) - 20, abs=2e-3)
    assert (np.diff(result.total_dbm) < 0).all()
    assert (result.signal_dbm < result.total_dbm).all()


def test_interference_grows_with_the_cube_of_power(plan):
    link = Link(plan, [Fiber(length_km=100)], physics=Physics(raman=False))
    change_db = evaluate(link, -10).snr_nli_db - evaluate(link, -7).snr_nli_db
    assert change_db == pytest.approx(6, abs=0.01)


def test_transceiver_noise_is_added_at_the_receiver(plan):
    receiver = Receiver(transceiver_osnr_db=40, add_drop_osnr_db=40, transceiver_snr_db=20)
    result = evaluate(Link(plan, [Attenuator(loss_db=3)], receiver=receiver))
    assert result.osnr_db == pytest.approx(40 - to_db(2 * 32 / 12.5), abs=1e-3)
    assert result.gsnr_db == pytest.approx(-to_db(to_linear(-result.osnr_db) + 0.01), abs=1e-3)


def test_passive_elements_in_any_order_act_one_by_one(plan):
    slope = Table(frequency_thz=[196, 191.4], value=[2, 0])
    elements = [
        Filter(loss_db=slope),
        Attenuator(loss_db=1, extra_loss_db=-0.25),
        Equalizer(insertion_loss_db=2, attenuation_db=1 - RAMP),
        Equalizer(target_dbm=-4.75),
    ]
    after = evaluate(Link(plan, elements, Launch(power_dbm=RAMP))).along.signal_dbm
    expected = [0 * RAMP - 1, 0 * RAMP - 1.75, RAMP - 4.75, np.minimum(RAMP, 0) - 4.75]
    assert after == pytest.approx(np.array(expected), abs=1e-3)


def test_equalizer_can_keep_the_pre_emphasis(plan):
    link = Link(plan, [Equalizer(target_dbm=-20, launch_reference_dbm=1)], Launch(power_dbm=RAMP))
    assert evaluate(link).signal_dbm == pytest.approx(RAMP - 21, abs=1e-3)


def test_positive_tilt_favors_low_frequencies_and_keeps_the_total_gain(plan):
    amplifier = Amplifier(gain_db=20, tilt_db=2, tilt_band_thz=(191.4, 196))
    result = evaluate(Link(plan, [amplifier], Launch(power_dbm=3 * RAMP - 20)))
    gain_db = result.signal_dbm - result.launch_dbm
    assert gain_db[0] - gain_db[-1] == pytest.approx(2, abs=1e-3)
    assert total_dbm(result.signal_dbm) - total_dbm(result.launch_dbm) == pytest.approx(
        20, abs=1e-3
    )


@pytest.mark.parametrize("model", [None, "keopsys-booster"])
def test_constant_output_counts_signal_and_noise(plan, model):
    amplifier = Amplifier(model=model, output_power_dbm=15, noise_figure_db=20)
    link = Link(plan, [amplifier], Launch(power_dbm=-20))
    result = evaluate(link)
    assert to_db(link.transmit().total_mw.sum()) == pytest.approx(15, abs=2e-3)
    assert total_dbm(result.signal_dbm) < 14.9


@pytest.mark.parametrize(
    ("table", "figure_db"),
    [
        (Table(gain_db=[10, 16, 26], value=[9, 7, 5]), 6.2),
        (Table(gain_db=[10, 16], value=[9, 7]), 7),
        (Table(input_dbm=[-10, 10], value=[4, 6]), 4 + (to_db(24) - 10) / 10),
        (Table(frequency_thz=[191.4, 196], value=[4, 6]), 5 + RAMP),
    ],
)
def test_noise_figure_follows_its_table(plan, table, figure_db):
    link = Link(plan, [Amplifier(gain_db=20, noise_figure_db=table)], Launch(power_dbm=-20))
    assert evaluate(link).osnr_db == pytest.approx(-20 - photon_dbm(link) - figure_db, abs=1e-3)


def test_amplifier_gives_the_gain_and_noise_figure_of_its_make(plan):
    bench = edfa_jax.Bench(flattened=True)
    link = Link(
        plan, [Amplifier(model=bench, unit="sim-2", gain_db=18)], Launch(power_dbm=RAMP - 14)
    )
    inputs = edfa_jax.Measurements.from_arrays(link.frequency_thz, link.launch_dbm, gain_db=18)
    measured, result = bench.measure(inputs, "sim-2", noise_db=0), evaluate(link)
    assert result.signal_dbm == pytest.approx(measured.output_dbm[0], abs=2e-3)
    figure_db = link.launch_dbm - photon_dbm(link) - result.osnr_db
    assert figure_db == pytest.approx(measured.noise_figure_db[0], abs=2e-3)


def test_each_band_has_its_own_amplifier(plan):
    learned = Amplifier(model="lumentum-roadm20", unit="rdm1-co1-preamp", gain_db=18)
    alone = evaluate(Link(plan, [learned], Launch(power_dbm=-15)))
    both = Channels(frequency_thz=[187, 188, *plan.grid_thz()])
    elements = [learned.replace(band_thz=(191, 197)), Amplifier(gain_db=12, band_thz=(186, 191))]
    result = evaluate(Link(both, elements, Launch(power_dbm=-15)))
    assert result.signal_dbm == pytest.approx([-3, -3, *alone.signal_dbm], abs=1e-3)
    assert result.osnr_db[2:] == pytest.approx(alone.osnr_db, abs=1e-3)


def test_mixed_models_act_as_each_does_alone(plan, tmp_path):
    edfa_jax.load("lumentum-roadm20").save(tmp_path / "copy.safetensors")
    amplifiers = [
        Amplifier(model="lumentum-roadm20", unit="rdm1-co1-preamp", gain_db=18),
        Amplifier(model="keopsys-booster", output_power_dbm=15),
        Amplifier(gain_db=18),
        Amplifier(model=tmp_path / "copy.safetensors", unit="rdm3-co1-preamp", gain_db=19),
    ]
    quiet = [one.replace(noise_figure_db=-100, input_loss_db=18) for one in amplifiers]
    signal_dbm = RAMP
    for amplifier in quiet:
        signal_dbm = evaluate(Link(plan, [amplifier]), signal_dbm).signal_dbm
    assert evaluate(Link(plan, quiet), RAMP).signal_dbm == pytest.approx(signal_dbm, abs=1e-3)


def test_batches_and_dark_channels_match_single_runs(chain):
    link, lit = chain(), RAMP > -0.5
    fewer = link.replace(channels=Channels(frequency_thz=link.frequency_thz[lit]))
    batch = link.propagate(np.array([RAMP, np.where(lit, RAMP, np.nan)]))
    assert batch.gsnr_db[0] == pytest.approx(evaluate(link, RAMP).gsnr_db, abs=1e-4)
    assert batch.gsnr_db[1][lit] == pytest.approx(evaluate(fewer, RAMP[lit]).gsnr_db, abs=1e-4)
    assert (batch.lit[1] == lit).all()
    assert np.isfinite(batch.signal_dbm).all()


def test_gradients_match_finite_differences_and_are_finite_when_dark(chain, lumentum):
    link = chain(**lumentum)  # Its arrays are first built while JAX is tracing.

    @jax.jit
    @jax.value_and_grad
    def quality(launch_dbm, lit):
        spectrum = link.propagate(launch_dbm, lit=lit)
        return (spectrum.gsnr_db + spectrum.signal_dbm).mean()

    every = np.ones(24, bool)
    for direction in np.random.default_rng(0).normal(size=(3, 24)):
        up, down = (quality(RAMP + step * direction, every)[0] for step in (0.05, -0.05))
        assert abs(quality(RAMP, every)[1] @ direction - (up - down) / 0.1) < 5e-4
    for lit in (RAMP > 0, RAMP == 1, ~every):
        gradient = np.asarray(quality(RAMP, lit)[1])
        assert np.isfinite(gradient).all()
        assert not gradient[~lit].any()
    assert link.propagate(RAMP).gsnr_db == pytest.approx(evaluate(link, RAMP).gsnr_db, abs=1e-4)


def test_program_does_not_grow_with_the_line(chain, lumentum):
    def size(spans):
        link = chain(spans, **lumentum)
        link = link.replace(elements=[*link.elements, Attenuator(loss_db=1)] * 2)
        slope = jax.grad(lambda launch_dbm: link.propagate(launch_dbm).gsnr_db.mean())
        return str(jax.make_jaxpr(slope)(jnp.zeros(24))).count(" = ")

    assert size(50) == size(3)


def test_links_and_results_pickle(chain, lumentum):
    result = evaluate(chain(**lumentum))
    copy = pickle.loads(pickle.dumps(result))
    assert copy.link == result.link
    assert (evaluate(copy.link).gsnr_db == result.gsnr_db).all()


def test_amplifiers_outside_their_range_are_named(chain, lumentum):
    high_dbm = edfa_jax.load("lumentum-roadm20").info.ranges["gain"].input_dbm[1]
    link = chain(2, {"total_dbm": high_dbm + 21}, **lumentum)
    named = "element 2 (amplifier rdm1-co1-preamp): its total input"
    assert any(named in text and "3.00 dB above" in text for text in evaluate(link).warnings)
    assert not evaluate(chain(2, **lumentum)).warnings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"launch": {"power_dbm": 22}}, "element 1 .* breaks down"),
        ({"length_km": 900}, "element 3 .* beyond"),
        ({"model": "keopsys-booster"}, "never measured at constant gain"),
    ],
)
def test_meaningless_answers_are_refused(chain, settings, cause):
    with pytest.raises(InputError, match=cause):
        linkopt.evaluate(chain(**settings))
