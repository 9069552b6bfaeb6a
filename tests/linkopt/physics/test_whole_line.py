"""Interference over a whole line, judged by split-step and by the whole Gaussian-noise integral."""

import jax
import numpy as np
import pytest

import linkopt
from benchmarks.random_spans import fiber_of
from benchmarks.split_step import Simulation, symbols
from benchmarks.whole_integral import noise_share
from edfa_jax.errors import InputError
from edfa_jax.units import to_db
from linkopt import (
    Amplifier,
    Attenuator,
    Channels,
    Element,
    Fiber,
    Filter,
    Grating,
    Launch,
    Link,
    Moments,
    Physics,
)
from linkopt.spec.modulation import FORMATS

PLACES = np.arange(24)
LOADS = (PLACES >= 0, PLACES % 2 == 0, abs(PLACES - 12) < 2, PLACES % 7 > 3)
SPAN = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]


class Cutter(Element):
    loss_db: float = 0.5

    def transmit(self, light):
        return light.attenuated(self.loss_db)


def line(elements, power_dbm, spacing_ghz=50, baud_gbd=32):
    plan = Channels(first_thz=193, spacing_ghz=spacing_ghz, count=24, baud_gbd=baud_gbd)
    return Link(plan, elements, Launch(power_dbm=power_dbm), Physics(raman=False))


def gain(gain_db):
    return Amplifier(gain_db=gain_db, noise_figure_ripple_db=-100)


def few(elements, spacing_ghz=50, **channels):
    """Three channels at uneven powers, with no noise but their interference."""
    plan = Channels(first_thz=193.364, spacing_ghz=spacing_ghz, count=3, **channels)
    return Link(plan, elements, Launch(power_dbm=[-10, -8, -11]), Physics(raman=False))


SHIFTED = Fiber(length_km=60, dispersion_ps_nm_km=0, dispersion_slope_ps_nm2_km=0.07)
MODULE = Fiber(length_km=12, loss_db_per_km=0.5, dispersion_ps_nm_km=-100, effective_area_um2=20)
ONE_SPAN = [Fiber(length_km=80), gain(16)]
FEW = {
    "one span": few(ONE_SPAN, modulation="qpsk"),
    "narrow gaps": few(ONE_SPAN, 34, modulation="qpsk"),
    "gathered elsewhere": few(
        ONE_SPAN, modulation="qpsk", accumulated_dispersion_ps_nm=[8000, 0, -600]
    ),
    "short spans": few(
        [Fiber(length_km=20), gain(4)] * 6, 60, baud_gbd=[32, 64, 48], modulation="16qam"
    ),
    "modules": few(
        [Fiber(length_km=80), gain(13), MODULE, gain(9)] * 3, modulation=["qpsk", "8qam", "64qam"]
    ),
    "shifted": few([SHIFTED, gain(12)] * 3, modulation="qpsk"),
}


@pytest.mark.parametrize("name", FEW)
def test_interference_is_that_of_split_step(name):
    simulated = Simulation(FEW[name], window_ns=1024).noise_shares(seed=0)
    assert FEW[name].propagate().snr_nli_db == pytest.approx(-to_db(simulated), abs=0.2)


def test_the_moments_of_the_formats_are_those_of_their_constellations():
    for name, moments in FORMATS.items():
        power = abs(symbols(name, 2**18, np.random.default_rng(0))) ** 2
        assert moments == pytest.approx([np.mean(power**2), np.mean(power**3)], rel=0.002)


def test_formats_are_stated_by_name_or_by_moments_and_are_saved(tmp_path):
    shaped = Moments(fourth_moment=1.32, sixth_moment=1.96)
    link = few(ONE_SPAN, modulation=["DP-16QAM", shaped, dict(shaped)])
    linkopt.save(link, tmp_path / "link.toml")
    result = linkopt.evaluate(linkopt.load(tmp_path / "link.toml"))
    named = linkopt.evaluate(few(ONE_SPAN, modulation="16qam"))
    assert result.gsnr_db == pytest.approx(named.gsnr_db, abs=1e-4)
    assert result.to_dict()["modulation"] == ["16qam", "shaped", "shaped"]


def test_formats_follow_their_channels_into_order():
    plan = Channels(frequency_thz=[193.1, 193.0], modulation=["qpsk", "64qam"])
    assert Link(plan, ONE_SPAN).formats == ("64qam", "qpsk")


def test_channels_filled_with_ase_are_gaussian():
    link = few(ONE_SPAN, modulation="qpsk")
    filled = link.replace(launch=link.launch.replace(idle_thz=[193.364]))
    stated = few(ONE_SPAN, modulation=["gaussian", "qpsk", "qpsk"])
    assert filled.propagate().gsnr_db == pytest.approx(np.array(stated.propagate().gsnr_db))


@pytest.mark.parametrize(
    ("modulation", "cause"),
    [
        ("16qan", "Use one of qpsk, 8qam, 16qam"),
        (16, "expected a name"),
        (["qpsk"] * 2, "2 values for 3 channels"),
        ({"fourth_moment": 1.9, "sixth_moment": 2}, "no constellation"),
    ],
)
def test_a_bad_format_is_refused_by_cause(modulation, cause):
    with pytest.raises(InputError, match=cause):
        few(ONE_SPAN, modulation=modulation)


@pytest.mark.parametrize(
    ("spacing_ghz", "baud_gbd", "length_km", "dispersion"),
    [(2.3, 2, 80, 16.7), (4.4, 4, 10, 16.7), (8.8, 8, 80, 4)],
)
def test_narrow_channels_have_all_their_mixing(spacing_ghz, baud_gbd, length_km, dispersion):
    fiber = Fiber(length_km=length_km, dispersion_ps_nm_km=dispersion)
    full = line([fiber], -15 + 3 * np.sin(PLACES), spacing_ghz, baud_gbd)
    assert to_db(noise_share(full, 12) / noise_share(full, 12, three=False)) > 1
    for link, tolerance_db in zip(map(full.with_load, LOADS), (0.05, 0.2, 0.2, 0.2), strict=True):
        assert link.propagate().snr_nli_db[12] == pytest.approx(
            -to_db(noise_share(link, 12)), abs=tolerance_db
        )


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_narrow_channels_mix_by_the_profile_that_pumps_give(direction):
    pump = {"frequency_thz": 206, "power_mw": 350, "direction": direction}
    link = line(SPAN, -25, 4.4, 4).replace(
        elements=[Fiber(length_km=80, pumps=[pump])], physics=Physics()
    )
    result = linkopt.evaluate(link)
    # The gain follows the pump's decay. Gains between short fibers make the same profile.
    first_mw, last_mw = result.pumped_spans[0]["along"]["pumps_mw"][0, [0, -1]]
    decay = (last_mw / first_mw) ** (np.arange(16) / 16)
    gains_db = result.pumped_spans[0]["on_off_gain_db"][12] * decay / decay.sum()
    half = Fiber(length_km=2.5)
    steps = [each for gain_db in gains_db for each in (half, Amplifier(gain_db=gain_db), half)]
    true_share = noise_share(link.replace(elements=steps), 12, log2_points=17)
    assert result.snr_nli_db[12] == pytest.approx(-to_db(true_share), abs=0.1)


def test_subcarriers_mix_into_a_wide_neighbor():
    plan = Channels(frequency_thz=[193, *(193.018 + 0.002 * PLACES)], baud_gbd=[32] + [2] * 24)
    link = Link(plan, SPAN[:1], Launch(power_dbm=-8), Physics(raman=False))
    assert link.propagate().snr_nli_db[0] == pytest.approx(-to_db(noise_share(link, 0)), abs=0.1)


UNEVEN = Filter(loss_db=4 + 4 * np.sin(PLACES))
LINES = {
    "standard": [*ONE_SPAN, UNEVEN, gain(4)] * 4,
    "short": [Fiber(length_km=10), gain(2)] * 12,
    "unlike": [*ONE_SPAN, fiber_of("NZDSF", 50), gain(11), UNEVEN, gain(3)] * 3,
    "gratings": [*ONE_SPAN, Grating(dispersion_ps_nm=-1300), UNEVEN, gain(4)] * 4,
    "shifted": [SHIFTED, gain(12)] * 4,
}


@pytest.mark.parametrize("name", LINES)
def test_a_full_comb_has_the_whole_integral_of_its_true_powers(name):
    link = line(LINES[name], -16 + 2 * np.cos(PLACES))
    snr_db = link.propagate().snr_nli_db
    for victim in (0, 7, 12):
        assert snr_db[victim] == pytest.approx(-to_db(noise_share(link, victim)), abs=0.2)


@pytest.mark.parametrize("places", [[0, 7, 14, 21], [3, 12, 21, 23]])
def test_a_sparse_load_mixes_as_its_channels_alone_do(places):
    fiber = SHIFTED.replace(dispersion_ps_nm_km=-0.1)
    loaded = line([fiber], -10, 100).with_load(np.isin(PLACES, places))
    alone = loaded.replace(
        channels=Channels(frequency_thz=loaded.frequency_thz[places]), launch=Launch(power_dbm=-10)
    )
    true_db = [-to_db(noise_share(alone, victim, log2_points=21)) for victim in range(4)]
    assert linkopt.evaluate(alone).snr_nli_db == pytest.approx(true_db, abs=0.2)
    assert linkopt.evaluate(loaded).snr_nli_db[places] == pytest.approx(true_db, abs=0.2)


def test_mixing_creates_no_power_and_takes_no_notice_of_later_noise():
    held = Amplifier(output_power_dbm=11, noise_figure_db=5)
    light = few([SHIFTED, held] * 3, modulation="qpsk").transmit(6)
    assert light.nli_mw.sum() > 0.05 * light.signal_mw.sum()
    assert to_db(light.total_mw.sum()) == pytest.approx(11, abs=0.02)
    faint = few([SHIFTED, Attenuator(loss_db=50), held.replace(output_power_dbm=0)])
    along = linkopt.evaluate(faint).along
    assert along.osnr_db[-1].max() < 0
    assert along.snr_nli_db[-1] == pytest.approx(along.snr_nli_db[0], abs=0.01)


def test_links_of_other_formats_are_not_chained():
    with pytest.raises(InputError, match="another `modulation`"):
        FEW["one span"].propagate(few(ONE_SPAN).transmit())


def test_the_spectra_along_a_line_are_those_of_its_beginnings():
    link = FEW["modules"]
    along = link.spectra().snr_nli_db
    assert along[-1] == pytest.approx(np.array(link.propagate().snr_nli_db), abs=1e-3)
    beginning = linkopt.evaluate(link.replace(elements=link.elements[:6]))
    assert along[5] == pytest.approx(beginning.snr_nli_db, abs=0.02)


def test_a_span_that_an_own_element_cuts_is_the_whole_span():
    whole, cut = (
        few([Fiber(length_km=10), element, Fiber(length_km=70)], modulation="16qam").propagate()
        for element in (Attenuator(loss_db=0.5), Cutter())
    )
    assert cut.snr_nli_db == pytest.approx(np.array(whole.snr_nli_db), abs=0.03)


@pytest.mark.parametrize("name", ["modules", "shifted"])
def test_chained_links_add_in_field(name):
    link = FEW[name]
    first, second = (link.replace(elements=part) for part in (link.elements[:2], link.elements[2:]))
    chained = second.propagate(first.transmit())
    assert chained.snr_nli_db == pytest.approx(np.array(link.propagate().snr_nli_db), abs=0.05)


def test_gradients_by_the_dispersion_map_match_links_built_anew():
    link = few([*ONE_SPAN, Grating(dispersion_ps_nm=-1200)] * 3, 40, modulation="qpsk")
    steps = {("grating", "dispersion_ps_nm"): 4, ("fiber", "length_km"): 1}
    given = {kind: {key: link.parameters[kind][key]} for kind, key in steps}
    found = jax.jit(jax.grad(lambda x: link.propagate(parameters=x).snr_nli_db[1]))(given)
    for (kind, key), step in steps.items():
        low, high = (
            link.with_parameters({kind: {key: given[kind][key] + side * step}}).propagate()
            for side in (-1, 1)
        )
        change_db = float(high.snr_nli_db[1] - low.snr_nli_db[1]) / 2
        assert float(found[kind][key].sum()) * step == pytest.approx(change_db, rel=0.05), key


def test_a_stated_nonlinear_coefficient_sets_the_interference():
    def result(**glass):
        return linkopt.evaluate(few([Fiber(length_km=80, **glass), gain(16)]))

    standard = 2 * np.pi * 2.6e-20 / (1550e-9 * 83e-12) * 1e3
    plain, both = result(), result(gamma_per_w_km=2 * standard, effective_area_um2=83)
    assert both.snr_nli_db == pytest.approx(plain.snr_nli_db - to_db(4), abs=0.01)
    implied, narrow = result(gamma_per_w_km=2 * standard), result(effective_area_um2=41.5)
    assert implied.gsnr_db == pytest.approx(narrow.gsnr_db, abs=1e-3)


def test_acoustic_scattering_grows_with_length_over_area_and_not_with_power():
    link = few([Fiber(length_km=100, effective_area_um2=150), gain(20)] * 10)
    for launch_dbm in (-10, 0):
        result = linkopt.evaluate(link, launch_dbm)
        assert result.snr_scattering_db == pytest.approx(np.full(3, 31.8), abs=0.1)


def test_the_optimizer_stops_at_the_power_at_which_the_model_fails():
    link = few([Fiber(length_km=80), gain(16)])
    with pytest.raises(InputError, match="breaks down"):
        linkopt.evaluate(link, 20)
    result = linkopt.optimize(link, lambda received: received.total_dbm.min())
    assert any("interference model" in text for text in result.binding)


def test_gnpys_conventions_say_where_they_are_far_from_the_accurate_physics():
    def codes(elements):
        link = line(elements, 0).replace(physics=Physics(raman=False, conventions="gnpy"))
        return [each.code for each in linkopt.evaluate(link).diagnostics]

    assert codes(SPAN * 2) == []
    assert codes([SHIFTED, SPAN[1].replace(gain_db=12)] * 2) == ["gnpy_conventions_differ"]


@pytest.mark.parametrize("name", ["compensated_3", "compensated_10", "shifted", "shifted_tail"])
def test_managed_and_shifted_lines_are_optimized(shared, name):
    result = linkopt.optimize(linkopt.load(shared / "cases" / "links" / f"{name}.toml"))
    assert result.converged
    assert result.summary["min_gsnr_db"] > result.baselines["given"].summary["min_gsnr_db"]
