"""An amplifier that is set by power per channel holds a total that follows the load."""

import jax
import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from edfa_jax.units import to_db
from linkopt import Amplifier, Attenuator, Channels, Launch, Link
from linkopt.reporting.csv_files import settings_csv

PLAN = Channels(frequency_thz=[192.5, 193.0, 193.5, 194.0])


def line(**keys):
    amplifier = Amplifier(noise_figure_db=5, **keys)
    return Link(PLAN, [Attenuator(loss_db=10), amplifier], Launch(power_dbm=[0, 1, 2, 3]))


@pytest.mark.parametrize("model", [None, "keopsys-booster"])
def test_it_is_constant_power_at_each_load(model):
    traced = jax.jit(lambda lit: line(model=model, output_channel_dbm=9).propagate(lit=lit))
    for lit in np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool):
        total = line(model=model, output_power_dbm=9 + to_db(lit.sum())).propagate(lit=lit)
        np.testing.assert_allclose(traced(lit).signal_dbm, total.signal_dbm, atol=1e-3)
        np.testing.assert_allclose(traced(lit).osnr_db, total.osnr_db, atol=1e-3)


def test_each_band_counts_its_own_channels_beside_other_modes():
    parts = [
        Amplifier(output_channel_dbm=2, band_thz=(192, 193.7)),
        Amplifier(output_channel_dbm=5, band_thz=(193.8, 195)),
        Amplifier(output_power_dbm=10),
    ]
    link = Link(PLAN, parts)
    for lit, count in (([1, 1, 1, 1], 3), ([1, 0, 1, 1], 2)):
        outputs_dbm = [row["output_dbm"] for row in linkopt.evaluate(link, lit=lit).amplifiers]
        assert outputs_dbm == pytest.approx([2 + to_db(count), 5, 10], abs=1e-3)
    assert np.isfinite(linkopt.evaluate(link, lit=[1, 1, 1, 0]).gsnr_db[:3]).all()


def test_a_model_judges_the_total_and_needs_that_control_mode():
    link = line(model="keopsys-booster", output_channel_dbm=9)
    low_dbm = link.makes[1].info.ranges["power"].output_dbm[0]
    row = linkopt.evaluate(link, lit=[0, 0, 0, 1]).excursions[-1]
    assert row["quantity"] == "output_dbm"
    assert row["excess_db"] == pytest.approx(9 - low_dbm, abs=1e-3)
    with pytest.raises(InputError, match="output_channel_dbm"):
        line(model="lumentum-roadm20", output_channel_dbm=0)
    with pytest.raises(InputError, match="optimize_output_channel_dbm"):
        Amplifier(output_channel_dbm=0, optimize_output_power_dbm=(0, 1))


def test_the_optimizer_moves_it_on_steps_within_the_measured_total(tmp_path):
    link = line(model="keopsys-booster", output_channel_dbm=9, output_channel_step_db=0.25)
    link = linkopt.free_settings(link.replace(launch=Launch(max_dbm=3)), "gains")
    assert link.elements[1].optimize_output_channel_dbm == (6, 12)
    best = linkopt.optimize(link, lambda received: received.signal_dbm, robust=False)
    most_dbm = link.makes[1].info.ranges["power"].output_dbm[1] + 0.5 - to_db(4)
    set_dbm = best.link.elements[1].output_channel_dbm
    assert 9 < set_dbm == 0.25 * np.floor(min(most_dbm, 12) / 0.25)
    assert f",{set_dbm:.4f},{set_dbm:.4f}\n" in settings_csv(best)
    assert f"{set_dbm:.2f} dBm per channel" in linkopt.report_html(best)
    linkopt.save(best.link, tmp_path / "link.toml")
    assert linkopt.load(tmp_path / "link.toml").elements == best.link.elements
