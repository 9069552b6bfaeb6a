"""Results that an operator can apply: steps, stated settings, live channels and fair baselines."""

import csv
import io

import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import (
    Amplifier,
    Equalizer,
    Launch,
    evaluate,
    free_settings,
    optimize,
    set_all,
    with_model,
    with_steps,
)
from linkopt.reporting.csv_files import along_csv, settings_csv
from linkopt.search.variables import Variables


def equalized(link):
    """The link twice, around an equalizer, with every setting free."""
    link = link.replace(elements=[*link.elements, Equalizer(name="=wss"), *link.elements])
    return free_settings(link, "gains", "tilts", "equalizers")


def test_a_result_lies_on_its_steps_and_within_its_limits(chain):
    link = equalized(chain(2, {"total_dbm": 12}, max_output_dbm=12.5))
    smooth, result = optimize(link), optimize(with_steps(link, 0.1))
    rows = list(csv.DictReader(io.StringIO(settings_csv(result))))
    tenths = np.array([10 * float(row["value"]) for row in rows])
    assert len(rows) == 24 + 4 * 2 + 24
    assert tenths == pytest.approx(tenths.round(), abs=1e-9)
    assert {row["name"] for row in rows if row["setting"] == "attenuation_db"} == {"'=wss"}
    assert 11.99 < result.summary["total_launch_dbm"] <= 12.0005
    assert not result.warnings
    assert result.summary == evaluate(result.link).summary
    assert result.summary["min_gsnr_db"] > smooth.summary["min_gsnr_db"] - 0.05


def test_steps_cost_little_where_amplifiers_saturate(chain):
    """No gain on a step makes up for these spans. Rounding in only one way costs 0.09 dB."""
    costs_db = []
    for length_km, total_dbm in ((90.1, 10), (90.6, 12), (91.3, 12), (91.4, 12)):
        link = equalized(chain(2, {"total_dbm": total_dbm}, length_km, max_output_dbm=10))
        smooth, result = optimize(link), optimize(with_steps(link, 0.1))
        assert sum(one["output_dbm"] > 9.9 for one in smooth.amplifiers) >= 3
        assert max(one["input_dbm"] + one["gain_db"] for one in result.amplifiers) < 10.0005
        costs_db.append(smooth.summary["min_gsnr_db"] - result.summary["min_gsnr_db"])
    assert np.mean(costs_db) < 0.078


def test_the_table_gives_the_targets_that_follow_the_launch(chain, plan):
    link = chain(2, {"power_dbm": np.linspace(-2, 3, 24), "dark_thz": [193]})
    roadm = Equalizer(target_dbm=-20, launch_reference_dbm=-1)
    result = evaluate(link.replace(elements=[*link.elements, roadm, *link.elements]))
    target_dbm = dict.fromkeys(plan.grid_thz().round(6), 0.0)
    for row in csv.DictReader(io.StringIO(settings_csv(result))):
        if row["type"] == "equalizer":
            target_dbm[float(row["frequency_thz"])] += float(row["value"] or "nan")
    leaving_dbm = result.to_dict()["along"]["total_dbm"][4]
    np.testing.assert_allclose(list(target_dbm.values()), leaving_dbm, atol=1e-3)


def test_the_light_after_every_element_is_in_the_json_and_a_table(chain):
    link = chain(2, {"dark_thz": [193]})
    result, spectra = evaluate(link), link.spectra()
    rows = list(csv.DictReader(io.StringIO(along_csv(result))))
    signal_dbm = np.asarray(spectra.signal_dbm)[:, link.loading.lit]
    assert [float(row["signal_dbm"]) for row in rows] == pytest.approx(signal_dbm.ravel(), abs=1e-3)
    assert result.to_dict()["along"]["gsnr_db"][-1] == pytest.approx(result.gsnr_db, nan_ok=True)


def test_stated_settings_stand_and_the_search_goes_no_further_out(chain, lumentum):
    link = chain(launch={"power_dbm": -3}, length_km=70, gain_db=16, **lumentum)
    held = optimize(link)
    assert held.converged
    assert any("gain of 16.00 dB" in text for text in held.warnings)
    link = set_all(link, optimize_gain_db=(12, 16))
    assert (Variables(link).lower[24:] == 16).all()
    assert (Variables(set_all(link, extrapolate_db=3)).lower[24:] < 15).all()


def test_a_given_power_beyond_the_measured_range_is_no_conflict(chain, lumentum):
    link = chain(launch={"total_dbm": 23.5}, **lumentum)
    given, result = evaluate(link), optimize(link)
    assert any("total output" in text and "above" in text for text in result.warnings)
    for before, after in zip(given.amplifiers, result.amplifiers, strict=True):
        assert after["output_dbm"] < before["output_dbm"] + 1e-3


@pytest.mark.parametrize("key", ["fixed_thz", "added_thz"])
def test_live_channels_are_held_while_others_are_added(chain, plan, key):
    live = np.arange(24) >= 8
    named_thz = plan.grid_thz()[live if key == "fixed_thz" else ~live]
    link = chain(12, {"power_dbm": 3, key: named_thz, "live_change_db": 0.2}, tilt_db=-0.3)
    result, before = optimize(link), link.propagate(lit=live)
    moved_db = abs(result.signal_dbm - before.signal_dbm)[live].max()
    assert moved_db == pytest.approx(result.load_change["largest_move_db"], abs=1e-4)
    assert moved_db < 0.201
    assert (result.gsnr_db - before.gsnr_db)[live].min() > -0.201
    assert any("`live_change_db`" in text for text in result.binding)
    hot = link.launch.replace(power_dbm=6, live_change_db=None)
    by_default = optimize(link.replace(launch=hot), "flat").load_change
    assert max(by_default["largest_move_db"], by_default["largest_loss_db"]) < 0.501


def test_idle_channels_load_the_line_but_count_in_no_figure(chain, plan):
    idle = np.arange(24) % 3 == 0
    sent_dbm = np.where(idle, -9.0, 0)
    filled = optimize(chain(launch={"power_dbm": sent_dbm, "idle_thz": plan.grid_thz()[idle]}))
    dark = optimize(chain(launch={"dark_thz": plan.grid_thz()[idle]}))
    assert (filled.launch_dbm[idle] == -9).all()
    assert np.isnan(dark.launch_dbm[idle]).all()
    assert filled.summary["min_gsnr_db"] == filled.gsnr_db[~idle].min() > filled.gsnr_db.min() + 5
    assert 0 < dark.summary["min_gsnr_db"] - filled.summary["min_gsnr_db"] < 0.1


def test_flat_means_an_even_density(chain, plan):
    link = chain().replace(channels=plan.replace(baud_gbd=[32, 128] * 12), launch=Launch())
    result = optimize(link, "flat")
    density_db = 10 * np.log10(link.baud_gbd)
    for powers_dbm in (link.launch_dbm, result.baselines["flat"].launch_dbm, result.signal_dbm):
        assert np.ptp(powers_dbm - density_db) < 0.005


def test_whole_line_edits_keep_what_is_stated(chain):
    link = chain(3, gain_ripple_db=0.1, optimize_tilt_db=(-1, 0), gain_range_db=(15, 26))
    units = ["rdm1-co1-preamp", "rdm2-co1-preamp"]
    edited = with_model(free_settings(link), "lumentum-roadm20", units)
    amplifiers = [element for element in edited.elements if isinstance(element, Amplifier)]
    assert [one.unit for one in amplifiers] == [*units, units[0]]
    kept = {(one.optimize_gain_db, one.optimize_tilt_db, one.noise_figure_db) for one in amplifiers}
    assert kept == {((15, 26), (-1, 0), 5)}
    with pytest.raises(InputError, match="no equalizers"):
        free_settings(link, "equalizers")
