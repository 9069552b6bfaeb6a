"""Mixing among three channels and coherence between spans, judged by the whole integral."""

import re

import numpy as np
import pytest

import linkopt
from benchmarks.whole_integral import noise_share
from edfa_jax.errors import InputError
from edfa_jax.units import to_db, to_linear
from linkopt import Amplifier, Attenuator, Channels, Element, Fiber, Launch, Link, Physics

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


def assert_named(link, cause, true_share):
    """The one warning gives what the true interference would cost the middle channel."""
    result = linkopt.evaluate(link)
    (warning,) = result.warnings
    more = true_share - to_linear(-result.snr_nli_db[12])
    stated_db = float(re.search(rf"{cause}.* about (\S+) dB", warning)[1])
    assert stated_db == pytest.approx(to_db(1 + more * to_linear(result.gsnr_db[12])), rel=0.2)


@pytest.mark.parametrize(
    ("spacing_ghz", "baud_gbd", "length_km", "dispersion"),
    [(2.3, 2, 80, 16.7), (4.4, 4, 10, 16.7), (8.8, 8, 80, 4)],
)
def test_narrow_channels_have_all_their_mixing(spacing_ghz, baud_gbd, length_km, dispersion):
    fiber = Fiber(length_km=length_km, dispersion_ps_nm_km=dispersion)
    full = line([fiber], -15 + 3 * np.sin(PLACES), spacing_ghz, baud_gbd)
    assert to_db(noise_share(full, 12) / noise_share(full, 12, three=False)) > 1
    for link in map(full.with_load, LOADS):
        assert link.propagate().snr_nli_db[12] == pytest.approx(
            -to_db(noise_share(link, 12)), abs=0.1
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
    true_share = noise_share(link.replace(elements=steps), 12, log2_points=15)
    assert result.snr_nli_db[12] == pytest.approx(-to_db(true_share), abs=0.1)


def test_subcarriers_mix_into_a_wide_neighbor():
    plan = Channels(frequency_thz=[193, *(193.018 + 0.002 * PLACES)], baud_gbd=[32] + [2] * 24)
    link = Link(plan, SPAN[:1], Launch(power_dbm=-8), Physics(raman=False))
    assert link.propagate().snr_nli_db[0] == pytest.approx(-to_db(noise_share(link, 0)), abs=0.1)


def test_the_mixing_of_wide_channels_is_named_or_refused_by_what_it_costs():
    link = line([Fiber(length_km=5, dispersion_ps_nm_km=3)], -5, spacing_ghz=34)
    assert_named(link, "four-wave mixing", noise_share(link, 12))
    with pytest.raises(InputError, match=r"element 1 .*four-wave mixing.*lower the launch"):
        linkopt.evaluate(link, 8)
    amplified = [*link.elements, Amplifier(gain_db=1, noise_figure_db=5), *SPAN]
    assert not linkopt.evaluate(link.replace(elements=amplified), -10).warnings


def test_compensated_spans_are_refused_or_named_by_what_adding_in_field_costs():
    def compensated(power_dbm, dispersion=-100):
        module = Fiber(length_km=13.36, dispersion_ps_nm_km=dispersion, loss_db_per_km=0.5)
        return line([SPAN[0], module, SPAN[1].replace(gain_db=22.68)] * 5, power_dbm)

    with pytest.raises(InputError, match=r"element 2 .*dispersion is compensated"):
        linkopt.evaluate(compensated(1))
    assert_named(compensated(-4), "compensated", noise_share(compensated(-4), 12, three=False))
    assert not linkopt.evaluate(compensated(0, dispersion=100)).warnings


def test_one_strong_channel_does_not_get_a_compensated_line_refused():
    module = Fiber(length_km=13.36, dispersion_ps_nm_km=-100, loss_db_per_km=0.5)
    stage = [SPAN[0], module, SPAN[1].replace(gain_db=22.68)]
    (warning,) = linkopt.evaluate(line(stage * 2, np.where(PLACES == 0, 5, -6))).warnings
    assert "compensated" in warning


def test_adjoining_subcarriers_add_in_field_as_one_wide_channel_does():
    link = line(SPAN * 10, -7, 4.4, 4)
    assert_named(link, "for Gaussian signals", noise_share(link, 12))


def test_uncompensated_spans_add_in_power_and_say_when_that_matters():
    assert not linkopt.evaluate(line(SPAN * 10, -1)).warnings
    lone = line(SPAN * 10, 4).with_load(PLACES == 12)
    assert_named(lone, "for Gaussian signals", noise_share(lone, 12))
    uneven = line(SPAN * 10, np.where(PLACES == 12, 4, -12)).with_load(abs(PLACES - 12) < 2)
    assert_named(uneven.with_launch(uneven.launch_dbm + 4), "", noise_share(uneven, 12) * 10**0.8)


def test_a_span_that_an_own_element_cuts_is_named_or_refused_by_what_it_costs():
    def cut(element, power_dbm):
        elements = [Fiber(length_km=10), element, Fiber(length_km=70)]
        return line(elements, power_dbm).with_load(abs(PLACES - 12) < 3)

    whole = linkopt.evaluate(cut(Attenuator(loss_db=0.5), 0))
    assert_named(cut(Cutter(), 0), "no amplifier", to_linear(-whole.snr_nli_db[12]))
    with pytest.raises(InputError, match=r"element 3 .*as an `attenuator`"):
        linkopt.evaluate(cut(Cutter(), 10))
