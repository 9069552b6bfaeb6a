"""Raman pumps, judged by brute force, by closed forms and by finite differences."""

import json

import jax
import numpy as np
import pytest
from scipy.constants import h, k
from scipy.optimize import minimize

import linkopt
from benchmarks.brute_force import BruteSpan
from benchmarks.random_spans import errors_db, fiber_of, random_span
from edfa_jax.errors import Error, InputError
from edfa_jax.units import to_db, to_linear
from linkopt import Attenuator, Channels, Fiber, Launch, Link, Physics, Pump, RamanGain

PLAN = Channels(first_thz=187, spacing_ghz=750, count=12, baud_gbd=64)


def pumped(*powers_mw, launch_dbm=3, ranged=None, **values):
    """80 km with three backward pumps. All such links share compiled code."""
    pumps = [
        Pump(frequency_thz=thz, power_mw=mw, optimize_power_mw=ranged)
        for thz, mw in zip((200, 204, 208), powers_mw, strict=True)
    ]
    fiber = Fiber(length_km=80, pumps=pumps, output_loss_db=0.5, **values)
    return Link(PLAN, [fiber], Launch(power_dbm=launch_dbm))


def test_random_pumped_span_agrees_with_brute_force():
    link = random_span(np.random.default_rng(5), wide=True, pumps=5, sections=2, count=24)
    signal_db, interference_db, noise_db = errors_db(link, victims=2)
    assert max(signal_db, noise_db) < 0.03
    assert interference_db < 0.1


def test_pumps_cross_splices_and_fibers_with_their_own_gain():
    own = RamanGain(offset_thz=[0, 13, 18, 30], gain_per_w_km=[0, 0.7, 0.1, 0], reference_thz=205)
    forward = Pump(frequency_thz=206, power_mw=200, direction="forward")
    elements = [
        Fiber(
            length_km=30, input_loss_db=1, pumps=[forward], pump_efficiency=0.8, temperature_k=260
        ),
        Attenuator(loss_db=0.7),
        Fiber(
            length_km=40,
            raman_gain=own,
            raman_strength=0.9,
            pump_loss_db_per_km=0.27,
            lumped_losses=[{"position_km": 33, "loss_db": 2}],
            pumps=[{"frequency_thz": 203, "power_mw": 400}],
        ),
        Fiber(length_km=5),
    ]
    signal_db, interference_db, noise_db = errors_db(Link(PLAN, elements, Launch(power_dbm=3)), 2)
    assert max(signal_db, noise_db) < 0.03
    assert interference_db < 0.1


def test_a_discrete_raman_amplifier_agrees_with_brute_force():
    link = pumped(400, 400, 400, launch_dbm=-8, effective_area_um2=15, loss_db_per_km=0.5)
    link = link.replace(elements=[link.elements[0].replace(length_km=3)])
    signal_db, interference_db, noise_db = errors_db(link, victims=2)
    assert max(signal_db, noise_db) < 0.03
    assert interference_db < 0.1


@pytest.mark.parametrize(
    "fibers",
    [
        pytest.param([("standard", 300, {206: 5, 219.5: 1400})], id="second order"),
        pytest.param([("standard", 70, {205: 500}), ("standard", 70, {207: 500})], id="mid-span"),
        pytest.param([("large-area", 50, {}), ("NZDSF", 15, {204: 800})], id="hybrid"),
    ],
)
def test_steep_and_kinked_profiles_agree_with_brute_force(fibers):
    elements = [
        fiber_of(kind, km, pumps=[Pump(frequency_thz=f, power_mw=mw) for f, mw in waves.items()])
        for kind, km, waves in fibers
    ]
    plan = Channels(first_thz=191.4, spacing_ghz=300, count=16, baud_gbd=140)
    link = Link(plan, elements, Launch(power_dbm=-5))
    signal_db, interference_db, noise_db = errors_db(link, victims=2, steps=1200)
    assert max(signal_db, noise_db) < 0.03
    assert interference_db < 0.1


def test_pumped_fibers_of_unlike_dispersion_slopes_agree_with_brute_force_on_two_bands():
    last = pumped(200, 300, 400).elements[0].pumps
    fibers = [
        fiber_of("large-area", 70),
        fiber_of("NZDSF", 10, dispersion_slope_ps_nm2_km=0.085, pumps=last),
    ]
    plan = Channels(first_thz=186.3, spacing_ghz=420, count=24, baud_gbd=140)
    assert errors_db(Link(plan, fibers), victims=5)[1] < 0.1


def test_a_second_order_pump_may_be_raised_through_parameters():
    def link(mw):
        pumps = [Pump(frequency_thz=206, power_mw=5), Pump(frequency_thz=219.5, power_mw=mw)]
        fiber = Fiber(length_km=300, pumps=pumps)
        return Link(PLAN, [fiber], Launch(power_dbm=0), Physics(nonlinear=False))

    off, on = link(0), link(1400)
    raised = off.propagate(parameters={"fiber": {"pump_power_mw": np.array([[5.0, 1400]])}})
    brute = BruteSpan(on.elements, on.frequency_thz, on.baud_gbd, 1200).solve(np.ones(12))
    assert np.array(raised.signal_dbm) == pytest.approx(brute.gain_db, abs=0.05)


def test_one_undepleted_pump_gives_the_textbook_gain_and_noise_figure():
    """At the gain peak, 13 THz below the pump, as GNPy's profile of standard fiber states it."""
    (span,) = linkopt.evaluate(
        pumped(300, 0, 0, launch_dbm=-40, pump_loss_db_per_km=0.2)
    ).pumped_spans
    area_m2 = np.mean([1e-12 / (1 / 83 + np.log(f / 193.4145) / 55.418) for f in (187, 200)])
    gain_per_km = 3.313e-14 * 200 / 206.185 / area_m2 * 300 * 10**-0.05
    alpha, z = 0.2 / 4.3429, np.linspace(0, 80, 4001)
    rate = gain_per_km * np.exp(-alpha * (80 - z))
    gained = (rate - rate[0]) / alpha
    emitted = 2 * rate / -np.expm1(-h * 13e12 / (k * 298))
    photons = np.trapezoid(emitted * np.exp(gained[-1] - gained - alpha * (80 - z)), z) * 10**-0.05
    assert span["on_off_gain_db"][0] == pytest.approx(4.3429 * gained[-1], abs=0.01)
    figure_db = to_db(1 + photons) - 4.3429 * gained[-1]
    assert span["effective_noise_figure_db"][0] == pytest.approx(figure_db, abs=0.01)
    along = span["along"]
    expected_dbm = to_db(300) - 0.5 - 0.2 * (80 - along["distance_km"])
    assert to_db(along["pumps_mw"][0]) == pytest.approx(expected_dbm, abs=0.01)


def test_each_field_of_the_json_result_is_an_attribute():
    result = linkopt.evaluate(pumped(300, 0, 200))
    assert [name for name in result.to_dict() if not hasattr(result, name)] == []


def test_the_report_shows_the_pumps():
    page = linkopt.report_html(linkopt.evaluate(pumped(300, 0, 200)))
    assert "300 mW backward at 200 THz" in page
    assert "1 pumped span(s): on-off gain" in page


def test_on_off_gain_is_against_the_span_with_its_pumps_off():
    on, off = (linkopt.evaluate(pumped(mw, mw, mw, launch_dbm=10)) for mw in (250, 0))
    gain_db = on.pumped_spans[0]["on_off_gain_db"]
    assert gain_db == pytest.approx(on.total_dbm - off.total_dbm, abs=0.01)


def test_gradients_match_finite_differences_with_a_pump_at_zero():
    link = pumped(300, 0, 200)

    def gsnr_db(values):
        fiber = {"pump_power_mw": values[None, :3] * 100, "raman_strength": values[3]}
        launch_dbm = 3 + values[4] * np.linspace(-1, 1, 12)
        return link.propagate(launch_dbm, parameters={"fiber": fiber}).gsnr_db[2]

    point, steps = np.array([3, 0, 2, 1, 0], np.float32), 0.02 * np.eye(5, dtype=np.float32)
    expected = [(gsnr_db(point + step) - gsnr_db(point - step)) / 0.04 for step in steps]
    slopes = np.array(jax.jit(jax.grad(gsnr_db))(point))
    assert slopes == pytest.approx(np.array(expected), rel=0.01, abs=0.003)


def test_a_solve_that_does_not_settle_is_never_a_number():
    link = pumped(300, 300, 300, launch_dbm=40)
    with pytest.raises(Error, match=r"element 1 .*did not converge") as caught:
        linkopt.evaluate(link)
    assert caught.value.exit_status == 1
    assert np.isnan(link.propagate().signal_dbm).all()


def test_a_pump_past_its_stokes_threshold_is_refused_unless_seeded():
    def link(seed_mw):
        pumps = [Pump(frequency_thz=206, power_mw=seed_mw), Pump(frequency_thz=219, power_mw=2200)]
        fiber = Fiber(length_km=200, pumps=pumps, pump_loss_db_per_km=0.2)
        return Link(Channels(frequency_thz=[187, 188]), [fiber])

    with pytest.raises(InputError, match=r"element 1 .*219 THz would drain"):
        linkopt.evaluate(link(0))
    assert linkopt.evaluate(link(5)).pumped_spans[0]["on_off_gain_db"].min() > 10


def test_pumps_too_strong_to_resolve_are_refused():
    with pytest.raises(InputError, match=r"element 1 .*too strong"):
        linkopt.evaluate(pumped(9000, 9000, 9000, raman_strength=10))


def test_too_many_pumped_spans_for_their_channels_are_refused():
    plan = Channels(first_thz=191.4, spacing_ghz=5, count=900, baud_gbd=4)
    span = [*pumped(100, 100, 100).elements, linkopt.Amplifier(gain_db=10)]
    with pytest.raises(InputError, match="200 such pumped spans are too many"):
        Link(plan, span * 200).propagate()


def test_free_pumps_stay_within_their_limits(tmp_path, command):
    link = pumped(100, 100, 100, ranged=(20, 400), max_total_pump_mw=330, launch_dbm=6)
    linkopt.save(
        link.replace(launch=Launch(power_dbm=6, min_dbm=6, max_dbm=6)), tmp_path / "a.toml"
    )
    status, out, _ = command(
        "linkopt", "optimize", tmp_path / "a.toml", "--objective", "min-gsnr", "--json"
    )
    result = json.loads(out)
    pump_mw = np.array([pump["power_mw"] for pump in result["pumped_spans"][0]["pumps"]])
    assert status == 0
    assert pump_mw.min() >= 20 - 1e-3
    assert pump_mw.sum() <= 330.1
    brute = BruteSpan(link.elements, link.frequency_thz, link.baud_gbd)
    gain_db = brute.solve(to_linear(link.launch_dbm), pump_mw).gain_db
    assert result["total_dbm"] == pytest.approx(6 + gain_db, abs=0.02)
    assert result["summary"]["min_gsnr_db"] > linkopt.evaluate(link).summary["min_gsnr_db"]


def test_free_pumps_reach_the_optimum_that_scipy_finds():
    """The last mW gain so little each that a search may stop 0.03 dB short, as if converged."""
    start_mw = (200, 50, 50)
    link = pumped(*start_mw, ranged=(0, 300), max_total_pump_mw=900)
    link = link.replace(launch=Launch(power_dbm=10, min_dbm=10, max_dbm=10))

    def cost_db(pump_mw):
        changed = link.with_parameters({"fiber": {"pump_power_mw": pump_mw[None]}})
        return -float(changed.propagate().gsnr_db.min())

    options = {"eps": 1, "ftol": 1e-9, "maxiter": 30}
    best = minimize(cost_db, start_mw, method="SLSQP", bounds=[(0, 300)] * 3, options=options)
    result = linkopt.optimize(link)
    assert result.converged
    assert result.summary["min_gsnr_db"] > -best.fun - 0.01  # The least change costs 0.007.


def test_free_pumps_stop_where_double_rayleigh_scattering_costs_more_than_they_gain():
    link = pumped(0, 300, 300, launch_dbm=-20, ranged=(0, 1100))
    link = link.replace(launch=Launch(power_dbm=-20, min_dbm=-20, max_dbm=-20))
    best = linkopt.optimize(link)
    top = linkopt.evaluate(pumped(0, 1100, 1100, launch_dbm=-20))
    assert best.converged
    assert top.snr_scattering_db.min() < top.osnr_db.min()
    assert best.gsnr_db.min() > top.gsnr_db.min() + 1


def test_a_chain_is_cut_where_a_pump_would_cross_its_like():
    def fibers_per_span(length_km, *pumps):
        fibers = [Fiber(length_km=length_km, pumps=[{"power_mw": 200, **pump}]) for pump in pumps]
        elements = [each for fiber in fibers for each in (Fiber(length_km=1), fiber)]
        return [len(run) for run in Link(PLAN, elements).layout.stacks[0].runs]

    back, other = {"frequency_thz": 205}, {"frequency_thz": 208}
    assert fibers_per_span(80, back, back, back) == fibers_per_span(20, back, back, back) == [2] * 3
    assert fibers_per_span(80, *[back | {"direction": "forward"}] * 2) == [3, 1]
    assert fibers_per_span(80, back | {"direction": "forward"}, other, back) == [6]


def test_double_rayleigh_scattering_is_noise():
    """The share is the double integral of the net gain, squared, along the brute-force profile."""
    link = pumped(0, 900, 0, launch_dbm=-25)
    link = link.replace(elements=[link.elements[0].replace(gawbs_strength=0)])
    brute = BruteSpan(link.elements, link.frequency_thz, link.baud_gbd, steps=2000)
    twice = brute.solve(to_linear(link.launch_dbm)).passing[1:] ** 2
    step_km = brute.length[:, None] / 1e3
    expected = 6e-5**2 * (step_km * twice * (step_km / twice).cumsum(0)).sum(0)
    result = linkopt.evaluate(link)
    assert result.snr_scattering_db == pytest.approx(-to_db(expected), abs=0.3)
    noises = to_linear(-np.array([result.osnr_db, result.snr_nli_db, result.snr_scattering_db]))
    assert result.gsnr_db == pytest.approx(-to_db(noises.sum(0)), abs=1e-3)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"pumps": {"frequency_thz": 205, "power_mw": 1}}, "a list of tables"),
        ({"pumps": [{"frequency_thz": 1450, "power_mw": 1}]}, "entry 1: `frequency_thz`"),
        ({"pumps": [{"frequency_thz": 205, "power_mw": 1, "direction": "up"}]}, "'forward'"),
        ({"pumps": [{"frequency_thz": 187.01, "power_mw": 1}]}, "lies in a channel"),
        ({"lumped_losses": [{"position_km": 90, "loss_db": 1}]}, "past `length_km`"),
        ({"raman_gain": {"offset_thz": [0, 13], "gain_per_w_km": [0, 4e-4]}}, "by 1000"),
        ({"temperature_k": 25}, "temperature_k"),
    ],
)
def test_bad_values_are_refused_by_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        Link(PLAN, [Fiber(length_km=80, **values)])


def test_pumps_need_raman_scattering():
    with pytest.raises(InputError, match="raman = false"):
        pumped(1, 1, 1).replace(physics=Physics(raman=False))
