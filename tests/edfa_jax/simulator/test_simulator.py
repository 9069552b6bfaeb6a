"""The simulated bench, against an independent solver, conservation laws and real spectra."""

import json
from functools import partial

import jax
import numpy as np
import pytest
from scipy.integrate import solve_bvp

import edfa_jax
from benchmarks import erbium as erbium_benchmark
from edfa_jax import Bench, InputError, Measurements, simulate
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Drive
from edfa_jax.simulator import amplifier, erbium, giles
from edfa_jax.units import NEPER_PER_DB, photon_noise_mw, to_db, to_linear, total_dbm

GRID_THZ = np.array(Bench().info.frequency_thz)


def gain_db(bench, input_dbm, unit="sim-1", **settings):
    inputs = Measurements.from_arrays(GRID_THZ, input_dbm + np.zeros(95), **settings)
    return (bench.measure(inputs, unit, noise_db=0).output_dbm - inputs.input_dbm)[0]


@pytest.mark.parametrize(("input_mw", "pump_mw"), [(0.2, 60.0), (0.001, 30.0)])
def test_the_fiber_agrees_with_a_boundary_value_solver(input_mw, pump_mw):
    channel_thz, length_m = giles.ASE_THZ[1:17:3], 10.0
    beams = giles.Beams.on(channel_thz, hole_burning=0)
    ones = np.ones_like(beams.frequency_thz)
    control = giles.PumpControl(1e4, ones, pump_mw)
    ours = jax.jit(giles.solve)(beams, length_m, 0 * ones, np.full(6, input_mw), control)

    # Giles's equations as printed, in mW: pump, channels, forward ASE, backward ASE.
    bins = len(giles.ASE_THZ)
    thz = np.r_[erbium.PUMP_THZ, channel_thz, giles.ASE_THZ, giles.ASE_THZ][:, None]
    alpha, gain = np.multiply(erbium.spectra_db_per_m(thz[:, 0]), NEPER_PER_DB)[..., None]
    alpha[0] = erbium.PUMP_ABSORPTION_DB_PER_M * NEPER_PER_DB
    sign = np.repeat([1, -1], [7 + bins, bins])[:, None]
    source = 2 * photon_noise_mw(thz, giles.ASE_BIN_GHZ) * (np.arange(len(thz)) >= 7)[:, None]
    start = np.r_[pump_mw, np.full(6, input_mw), np.zeros(2 * bins)]

    def slopes(_, power):
        flux = np.abs(power) / thz
        excited = (alpha * flux).sum(0) / (erbium.DECAY_PER_M + ((alpha + gain) * flux).sum(0))
        return sign * (((alpha + gain) * excited - alpha) * power + gain * excited * source)

    def ends(first, last):
        return np.where(sign[:, 0] > 0, first, last) - start

    mesh = np.linspace(0, 0.5, 30)
    guess = np.outer(start, np.ones(30))
    for reach_m in np.linspace(1, length_m, 10):
        truth = solve_bvp(slopes, ends, mesh / mesh[-1] * reach_m, guess, tol=1e-4)
        mesh, guess = truth.x, truth.y
    assert truth.success
    true_gain_db = to_db(truth.y[1:7, -1] / input_mw)
    np.testing.assert_allclose(ours.log_gain / NEPER_PER_DB, true_gain_db, atol=0.05)
    photons = (truth.y[:, -1:] / photon_noise_mw(thz, giles.ASE_BIN_GHZ))[7 : 7 + bins, 0]
    np.testing.assert_allclose(to_db(ours.noise_photons), to_db(photons[1:17:3]), atol=0.05)


def test_constant_power_holds_the_total_output():
    data = simulate(spectra=40, partial=0.5, noise_db=0)
    assert not data.lit.all() and data.simulated.all()
    total = total_dbm(np.nan_to_num(data.output_dbm), data.lit)
    np.testing.assert_allclose(total, data.output_power_dbm, atol=0.003)


def test_constant_gain_holds_the_total_gain_and_tilt_favors_low_frequencies():
    bench = Bench(flattened=True)
    level, tilted = (gain_db(bench, -20, gain_db=18, tilt_db=tilt) for tilt in (0, 1))
    assert to_db(to_linear(level).mean()) == pytest.approx(18, abs=0.02)
    assert 0.4 < np.ptp(level) < 1.2
    slope_db_per_thz = np.polyfit(GRID_THZ, tilted - level, 1)[0]
    assert slope_db_per_thz * np.ptp(GRID_THZ) == pytest.approx(-1, abs=0.1)


def test_the_pump_limit_saturates_the_output_below_the_quantum_limit():
    output_dbm = total_dbm(gain_db(Bench(flattened=True), -7, gain_db=22) - 7)
    assert 22 < output_dbm < to_db(amplifier.MAX_PUMP_MW * 193.7 / erbium.PUMP_THZ)


def test_a_strong_channel_burns_a_hole_around_itself():
    input_dbm = np.where(np.arange(95) == 88, -2.0, -40.0)
    benches = (Bench(flattened=True, hole_burning=depth) for depth in (1, 0))
    hole_db = np.subtract(*(gain_db(bench, input_dbm, gain_db=18) for bench in benches))
    assert abs(hole_db.argmin() - 88) <= 2
    assert 0.1 < hole_db[:60].mean() - hole_db[88] < 1.5


def test_noise_figures_respect_the_quantum_limit_and_rise_with_attenuation():
    data = simulate(Bench(1, flattened=True), 100, noise_db=0)
    assert data.noise_figure_db.min() > 3
    assert np.corrcoef(data.gain_db, data.noise_figure_db.mean(1))[0, 1] < -0.8


def test_two_stages_add_their_noise_by_friis_and_hold_the_gain():
    """At one input the first stage is fixed, so the noise factor is linear in the attenuation."""
    bench, gains_db = Bench(1, two_stage=True), np.array([16.0, 18.0, 20.0, 22.0])
    inputs = Measurements.from_arrays(GRID_THZ, np.full((4, 95), -25.0), gain_db=gains_db)
    data = bench.measure(inputs, "sim-1", noise_db=0)
    np.testing.assert_allclose(data.total_gain_db, gains_db, atol=0.03)
    factor, attenuation = to_linear(data.noise_figure_db[:, 40]), to_linear(-gains_db)
    line = np.polyval(np.polyfit(attenuation, factor, 1), attenuation)
    np.testing.assert_allclose(factor, line, rtol=0.01)
    assert factor[0] > 1.1 * factor[-1]


def test_ase_that_enters_a_coil_loads_it_like_channels():
    beams = giles.Beams.on(giles.ASE_THZ, hole_burning=0)
    ones, power_mw = np.ones_like(beams.frequency_thz), np.full(len(giles.ASE_THZ), 0.02)
    solve = partial(
        jax.jit(giles.solve), beams, 8.0, 0 * ones, control=giles.PumpControl(1e4, ones, 80)
    )
    as_channels, as_ase = solve(power_mw), solve(power_mw / 2, input_ase_mw=power_mw / 2)
    np.testing.assert_allclose(as_ase.log_gain, as_channels.log_gain, atol=0.002)
    carried_mw = power_mw / 2 * np.exp(as_ase.log_gain)
    np.testing.assert_allclose(as_ase.ase_mw, as_channels.ase_mw + carried_mw, rtol=0.003)


def test_noise_has_the_stated_size_and_the_seed_fixes_everything_else():
    clean, noisy, again = (simulate(spectra=20, noise_db=x, seed=4) for x in (0, 0.05, 0.05))
    np.testing.assert_array_equal(noisy.output_dbm, again.output_dbm)
    assert np.std(noisy.output_dbm - clean.output_dbm) == pytest.approx(0.05, rel=0.05)
    assert np.ptp(clean.input_dbm, axis=1).max() <= 20.02


def test_named_units_are_exact_and_unnamed_ones_vary():
    drawn = Bench().draw_terms(GRID_THZ, ["sim-2", None], Sampler(5, 0))
    np.testing.assert_array_equal(drawn.length_m[:, 0], Bench().terms(GRID_THZ, ["sim-2"])[0][0])
    assert len(set(drawn.length_m[:, 1])) == 5
    difference = np.subtract(*(gain_db(Bench(), -20, u, gain_db=18) for u in ("sim-1", "sim-2")))
    assert 0.02 < difference.std() < 0.3


def test_gradients_match_finite_differences_and_stay_finite_in_the_dark():
    bench, grid_thz = Bench(flattened=True), GRID_THZ[::12]
    response = bench.response(grid_thz)
    terms = jax.tree.map(lambda leaf: leaf[0], bench.terms(grid_thz, ["sim-1"]))

    @jax.jit
    @jax.value_and_grad
    def first_gain_db(input_mw):
        return response.gain_db(terms, Drive(input_mw, 17.0, 0.0, True))[0]

    input_mw, step = np.full(8, 0.1), 0.004 * np.eye(8)
    finite = [(first_gain_db(input_mw + h)[0] - first_gain_db(input_mw - h)[0]) for h in step]
    np.testing.assert_allclose(first_gain_db(input_mw)[1], np.divide(finite, 0.008), atol=0.01)
    for dark_mw in (np.zeros(8), np.eye(8)[3]):
        assert all(np.isfinite(part).all() for part in first_gain_db(dark_mw))


def test_the_erbium_spectra_and_gain_follow_the_measured_ones(shared):
    lines, mccumber_thz, error_db_per_m = erbium_benchmark.fit_spectra(shared / "data/erbium")
    assert error_db_per_m < 0.01
    refitted = erbium.spectra_db_per_m(GRID_THZ, lines, mccumber_thz)
    np.testing.assert_allclose(erbium.spectra_db_per_m(GRID_THZ), refitted, atol=0.005)
    # Guards the figures in docs/simulator.md.
    result = erbium_benchmark.compare_with_experiment(shared / "data/erbium")
    assert result["gain_rms_db"] < 0.65 and result["ase_rms_db"] < 0.4


@pytest.mark.parametrize(
    "arguments", [{"spectra": 0}, {"spectra": 10**9}, {"partial": 2}, {"noise_db": np.nan}]
)
def test_impossible_requests_are_refused_by_name(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        simulate(**arguments)


def test_the_command_writes_a_table_marked_as_simulated(command, tmp_path):
    status, out, _ = command("edfa", "simulate", "-o", tmp_path / "s.csv", "--spectra", 4, "--json")
    data = edfa_jax.read_measurements(tmp_path / "s.csv")
    assert status == 0 and json.loads(out)["records"] == len(data) == 12
    assert data.simulated.all() and len(data.units) == 3
    np.testing.assert_allclose(data.output_dbm, simulate(spectra=4).output_dbm, atol=1e-3)
