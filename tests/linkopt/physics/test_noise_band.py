"""ASE between, beside and in dark channels, against a calculation on a fine grid."""

import jax
import numpy as np
import pytest

from edfa_jax.units import to_db, to_linear
from linkopt import Amplifier, Attenuator, Channels, Equalizer, Fiber, Link, Physics, evaluate
from linkopt.physics.raman.gain import SILICA, raman_gain

FEW = Channels(first_thz=193.1, spacing_ghz=50, count=8)
PLANCK_MW = 6.62607015e-34 * 1e12 * 1e9 * 1e3
"""Per THz of frequency and GHz of bandwidth."""


def fine_grid(spans, raman):
    """Signal in dBm and OSNR in dB: 80 km spans and 9 dBm amplifiers, in cells of 25 GHz."""
    cell_thz = np.arange(191.2875, 196.125, 0.025)
    thz = np.append(FEW.grid_thz(), cell_thz)
    signal = np.arange(len(thz)) < 8
    per_um2 = 1 / 83 + np.log(thz / 193.4145) / (np.pi * 4.2**2)
    coupling = raman_gain(SILICA, thz, thz)
    coupling *= raman * 2 / np.add.outer(1 / per_um2, 1 / per_um2)
    edges = np.exp(-0.2 * np.log(10) / 10 * np.linspace(0, 80, 17))
    power_mw, ase_mw = 1.0 * signal, np.zeros(8)
    for _ in range(spans):
        gain = np.ones(len(thz))
        for reach_km in -np.diff(edges) / (0.2 * np.log(10) / 10):
            gain *= np.exp(reach_km * (power_mw * gain) @ coupling)
        power_mw, ase_mw = power_mw * gain * edges[-1], ase_mw * gain[:8] * edges[-1]
        power_mw += ~signal * PLANCK_MW * thz * 25 * to_linear(5)
        ase_mw += PLANCK_MW * thz[:8] * 32 * to_linear(5)
        gain = to_linear(9) / power_mw.sum()
        power_mw, ase_mw = power_mw * gain, ase_mw * gain
    return to_db(power_mw[:8]), to_db(power_mw[:8] / ase_mw)


@pytest.mark.parametrize("raman", [False, True])
def test_few_channels_share_a_constant_output_with_all_the_noise(raman):
    span = [Fiber(length_km=80), Amplifier(output_power_dbm=9, noise_figure_db=5)]
    result = evaluate(Link(FEW, span * 100, physics=Physics(raman=raman, nonlinear=False)))
    signal_dbm, osnr_db = fine_grid(100, raman)
    assert signal_dbm.max() < -3
    assert result.signal_dbm == pytest.approx(signal_dbm, abs=0.01)
    assert result.osnr_db == pytest.approx(osnr_db, abs=0.01)


def test_a_plan_of_few_channels_is_a_full_one_with_the_rest_dark():
    learned = Amplifier(model="lumentum-roadm20", unit="rdm1-co1-preamp", gain_db=18)
    elements = [Fiber(length_km=90), learned] * 12
    full = Link(Channels(first_thz=191.35, spacing_ghz=50, count=95), elements)
    lit = np.isin(full.frequency_thz, FEW.grid_thz())
    dark, few = jax.device_get(full.propagate(lit=lit)), evaluate(Link(FEW, elements))
    assert few.signal_dbm == pytest.approx(dark.signal_dbm[lit], abs=0.02)
    assert few.gsnr_db == pytest.approx(dark.gsnr_db[lit], abs=0.02)


@pytest.mark.parametrize(("slot_ghz", "read_ghz"), [(None, 50), (37.5, 37.5)])
def test_a_monitor_reads_the_noise_of_the_whole_slot(slot_ghz, read_ghz):
    link = Link(FEW.replace(slot_ghz=slot_ghz), [Amplifier(gain_db=20, noise_figure_db=6)])
    lit = np.arange(8) < 4
    noise_mw = PLANCK_MW * link.frequency_thz * read_ghz * to_linear(26)
    total_dbm = link.propagate(-45, lit=lit).total_dbm
    assert total_dbm == pytest.approx(to_db(lit * to_linear(-25) + noise_mw), abs=1e-3)


def test_an_equalizer_blocks_the_noise_outside_the_lit_slots():
    def input_dbm(middle):
        amplifier = Amplifier(gain_db=20, noise_figure_db=6)
        return evaluate(Link(FEW, [amplifier, middle, amplifier]), -80).amplifiers[1]["input_dbm"]

    whole_band_db = input_dbm(Attenuator(loss_db=0)) - input_dbm(Equalizer())
    assert whole_band_db == pytest.approx(to_db(4850 / 400), abs=0.02)
