"""Objectives, limits and honest results."""

import gc
import weakref

import jax
import numpy as np
import pytest

import edfa_jax
from edfa_jax import InputError
from edfa_jax.units import total_dbm
from linkopt import (
    Amplifier,
    Channels,
    Equalizer,
    Fiber,
    Launch,
    Link,
    Physics,
    Receiver,
    evaluate,
    optimize,
)
from linkopt.cascade.programs import compiled

RAMP = np.linspace(-1, 1, 24)


def test_one_channel_is_best_where_ase_is_twice_the_interference(chain):
    result = optimize(chain().replace(channels=Channels(frequency_thz=[193])))
    assert result.snr_nli_db - result.osnr_db == pytest.approx(3.01, abs=0.1)


@pytest.mark.parametrize(
    ("objective", "key", "sign"),
    [
        ("min-gsnr", "min_gsnr_db", 1),
        ("capacity", "capacity_tbps", 1),
        ("flat", "ripple_db", -1),
        ("equal-osnr", "osnr_spread_db", -1),
    ],
)
def test_optimum_keeps_the_limits_and_beats_baselines_and_neighbors(chain, objective, key, sign):
    limits = {"total_dbm": 16, "min_dbm": 1.8 + RAMP / 10, "max_dbm": 2.6, "fixed_thz": [193]}
    link = chain(launch={"power_dbm": 2, **limits}, gain_ripple_db=0.1 * np.sin(9 * RAMP))
    result = optimize(link, objective)
    assert result.converged
    assert total_dbm(result.launch_dbm) == pytest.approx(16, abs=1e-3)
    assert (result.launch_dbm >= limits["min_dbm"]).all()
    assert result.launch_dbm.max() <= 2.6
    assert result.launch_dbm[link.fixed] == 2
    assert "total launch of 16.00 dBm" in result.binding

    assert [base.meets_limits for base in result.baselines.values()] == [False, True, True]
    flat, tilted = (result.baselines[name].summary[key] for name in ("flat", "level_and_tilt"))
    assert sign * result.summary[key] >= sign * tilted >= sign * flat - 1e-4
    for seed in range(3):
        start_dbm = np.random.default_rng(seed).uniform(-3, 6, 24)
        again = optimize(link, objective, start_dbm=start_dbm)
        assert again.summary[key] == pytest.approx(result.summary[key], abs=0.005)


def test_best_flat_launch_is_the_best_of_a_sweep(chain):
    link = chain()
    swept = link.propagate(np.linspace(-3, 5, 161)[:, None]).gsnr_db.min(1).max()
    flat = optimize(link).baselines["flat"]
    assert np.ptp(flat.launch_dbm) == 0
    assert flat.summary["min_gsnr_db"] == pytest.approx(float(swept), abs=0.005)


def test_targets_shape_the_result(chain):
    link = chain().replace(receiver=Receiver(required_gsnr_db=15 + RAMP, target_shape_db=RAMP**2))
    margin_db = optimize(link).gsnr_db - 15 - RAMP
    assert np.ptp(margin_db) < 0.01
    shaped = optimize(link, "flat")
    assert np.ptp(shaped.signal_dbm - RAMP**2) < 0.005
    assert total_dbm(shaped.launch_dbm) == pytest.approx(total_dbm(link.launch_dbm), abs=1e-3)


def test_own_objective_is_maximized_at_any_scale(chain):
    result = optimize(chain(), lambda spectrum: 1e-7 * spectrum.gsnr_db)
    assert result.converged
    assert result.gsnr_db.min() == pytest.approx(optimize(chain()).gsnr_db.min(), abs=0.005)


def test_unflattened_booster_is_flattened(shared):
    data = edfa_jax.read_measurements(shared / "data" / "dtu" / "single_edfa.csv")
    span = [Fiber(length_km=100), Amplifier(model="keopsys-booster", output_power_dbm=15)]
    link = Link(Channels(frequency_thz=data.frequency_thz[-83:]), span * 2, Launch(total_dbm=15))
    result = optimize(link, "flat")
    assert result.baselines["given"].summary["ripple_db"] > 10
    assert result.summary["ripple_db"] < 0.05
    assert total_dbm(result.launch_dbm) == pytest.approx(15, abs=0.01)


def test_settings_move_only_on_request_and_within_their_limits(chain):
    held = optimize(chain(gain_db=17))
    assert not held.settings
    link = chain(gain_db=17, optimize_gain_db=(16, 17.5), optimize_tilt_db=(-1, 0))
    equalizer = Equalizer(attenuation_db=2, optimize_attenuation_db=(0, 5))
    moved = optimize(link.replace(elements=[*link.elements[:4], equalizer, *link.elements[4:]]))
    assert moved.converged
    assert moved.gsnr_db.min() > held.gsnr_db.min() + 0.1
    assert moved.link.elements[1].gain_db == pytest.approx(17.5)
    assert "element 2 (amplifier): `gain_db` at most 17.5" in moved.binding
    assert 0 <= min(moved.link.elements[4].attenuation_db) < 1
    assert evaluate(moved.link).gsnr_db == pytest.approx(moved.gsnr_db)


def test_amplifiers_stay_below_saturation(chain):
    result = optimize(chain(max_output_dbm=11, noise_figure_db=0))
    assert result.converged
    assert max(found["output_dbm"] for found in result.amplifiers) == pytest.approx(11, abs=0.02)
    assert any("saturation at 11.00 dBm" in text for text in result.binding)
    assert not result.warnings


def test_learned_amplifiers_stay_near_their_measured_range(chain, lumentum):
    top_dbm = edfa_jax.load("lumentum-roadm20").info.ranges["gain"].output_dbm[1]
    link = chain(
        **lumentum, launch={"power_dbm": -3}, length_km=100, gain_db=20, noise_figure_db=34
    )
    link = link.replace(physics=Physics(conventions="gnpy"))  # Such noise would fill the band.
    result = optimize(link)
    assert result.converged
    highest_dbm = max(found["output_dbm"] for found in result.amplifiers)
    assert top_dbm < highest_dbm < top_dbm + 1.002
    assert any("at most" in text and "measured range" in text for text in result.binding)
    assert result.excursions


def test_flat_moves_the_total_only_as_far_as_the_limits_need(chain):
    result = optimize(chain(launch={"power_dbm": 3}, gain_db=18.5, max_output_dbm=18), "flat")
    assert result.summary["ripple_db"] < 0.005
    assert result.summary["total_launch_dbm"] == pytest.approx(15.5, abs=0.3)
    assert "the total launch moved" in result.warnings[0]


@pytest.mark.parametrize("power_dbm", [-45, 20])
def test_a_poor_start_leads_to_the_same_optimum(chain, power_dbm):
    best_db = optimize(chain()).gsnr_db.min()
    result = optimize(chain(launch={"power_dbm": power_dbm}))
    assert result.gsnr_db.min() == pytest.approx(best_db, abs=0.005)


@pytest.mark.parametrize("boosted", [False, True])
def test_a_link_that_wants_endless_power_keeps_the_given_total(chain, boosted):
    link = chain()
    if boosted:
        booster = Amplifier(output_power_dbm=14, noise_figure_db=5)
        result = optimize(link.replace(elements=[booster, *link.elements]))
    else:
        result = optimize(link.replace(physics=Physics(raman=False, nonlinear=False)))
    assert result.summary["total_launch_dbm"] == pytest.approx(13.8, abs=0.01)
    assert "State `total_dbm`" in result.warnings[0]


def test_nothing_moves_when_every_channel_is_in_service(chain, plan):
    result = optimize(chain(launch={"power_dbm": RAMP, "fixed_thz": plan.grid_thz()}))
    assert result.converged
    assert (result.launch_dbm == RAMP).all()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"launch": {"min_dbm": 1, "max_dbm": RAMP}}, ["`min_dbm` is above `max_dbm`"]),
        ({"launch": {"total_dbm": 20, "max_dbm": 0}}, ["`total_dbm`", "`max_dbm`", "13.80"]),
        ({"launch": {"max_dbm": -1, "fixed_thz": [193]}}, ["`fixed_thz`", "193 THz"]),
        ({"launch": {"total_dbm": 17}, "max_output_dbm": 15}, ["total launch", "saturation"]),
        ({"launch": {"min_dbm": 3}, "max_output_dbm": 15}, ["`min_dbm`", "saturation"]),
        ({"launch": {"min_dbm": 0.1, "max_dbm": 0.4, "step_db": 0.5}}, ["no step of 0.5"]),
    ],
)
def test_conflicting_limits_are_named(chain, settings, named):
    with pytest.raises(InputError, match="conflict") as caught:
        optimize(chain(**settings))
    assert all(text in str(caught.value) for text in named)


def test_a_search_that_is_cut_short_says_so(chain):
    result = optimize(chain(), start_dbm=8 * RAMP**3, max_iterations=1)
    assert not result.converged
    assert "without converging" in result.warnings[0]
    assert result.gsnr_db.min() >= result.baselines["level_and_tilt"].gsnr_db.min()


def test_a_second_link_compiles_nothing(chain, caplog):
    optimize(chain(spans=3))
    chain(spans=3).propagate()
    with jax.log_compiles():
        optimize(chain(spans=9, length_km=70, gain_db=14, tilt_db=-1), "flat")
        chain(spans=3, length_km=70).propagate()
    assert "Compiling" not in caplog.text


def test_old_programs_are_let_go():
    oldest = weakref.ref(compiled(abs, "oldest"))
    for shape in range(100):
        compiled(abs, shape)
    gc.collect()
    assert oldest() is None
