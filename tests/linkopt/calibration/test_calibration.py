"""Calibration, against lines whose hidden losses are known."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import linkopt
from benchmarks import real_line
from benchmarks.simulated_lines import with_fault
from benchmarks.true_results import with_losses
from edfa_jax import InputError, write_measurements
from edfa_jax.progress import watching
from linkopt import Channels
from linkopt.calibration import procedure
from tests.linkopt.calibration.lines import LINK, codes, installed, lossy, measure, miss_db, totals


@pytest.mark.parametrize("seed", range(2))
def test_one_measurement_finds_hidden_losses_and_leaves_settings_alone(seed):
    truth = installed(seed)
    result = linkopt.calibrate(LINK, measure(truth, seed=seed))
    assert miss_db(LINK, truth) > 3 and miss_db(result.link, truth) < 0.08
    assert miss_db(result.link, truth, "gsnr_db") < 0.4 < miss_db(LINK, truth, "gsnr_db")
    assert result.converged and result.held_out is None and not result.diagnostics
    assert result.noise_db == pytest.approx(0.03, rel=0.4)
    assert not result.models and not any(result.link.makes)
    assert [element.gain_db for element in result.link.elements[1::2]] == [18] * 4


def test_a_right_link_takes_on_little_of_the_noise():
    results = (linkopt.calibrate(LINK, measure(LINK, noise_db=0.2, seed=s)) for s in range(4))
    change_db = np.array([result.loss_db.sum(0) for result in results])
    assert np.sqrt(np.mean(change_db**2)) < 0.2 / 3


def test_monitors_along_the_line_put_a_loss_in_its_span():
    truth = with_losses(LINK, np.outer(2.0 * (np.arange(8) == 4), np.ones(48)))
    result = linkopt.calibrate(LINK, [measure(truth, after=number) for number in (2, 4, 6, 8)])
    np.testing.assert_allclose(result.loss_db[::2].mean(1), [0, 0, 2, 0], atol=0.15)


def test_a_glitch_is_named_and_not_fitted():
    data = measure(truth := installed())
    glitched = replace(data, output_dbm=data.output_dbm - 12 * (np.arange(48) == 20))
    result = linkopt.calibrate(LINK, glitched)
    assert miss_db(result.link, truth) < 0.08
    assert codes(result) == ["outlier_channels"] and "193.4 THz" in result.warnings[0]


def test_a_channel_that_never_arrives_is_named_and_spoils_no_other():
    data = measure(truth := installed(), 4)
    floor_dbm = np.where(np.arange(48) == 20, -55, data.output_dbm)
    result = linkopt.calibrate(LINK, replace(data, output_dbm=floor_dbm))
    assert miss_db(result.link, truth) < 0.08
    assert codes(result) == ["outlier_channels"] and "193.4 THz" in result.warnings[0]


def test_a_partial_load_and_another_grid_carry_over_to_all_channels():
    other = LINK.replace(channels=Channels(first_thz=191.37, spacing_ghz=101, count=48))
    for data in (measure(installed(), lit=np.arange(48) % 3 == 1), measure(installed(link=other))):
        result = linkopt.calibrate(LINK, data)
        assert miss_db(result.link, installed()) < 0.2
        assert ("other_channels" in codes(result)) == (data.frequency_thz[0] < 191.39)


def test_records_beyond_the_sample_count_too(monkeypatch):
    monkeypatch.setattr(procedure, "SAMPLE_ROWS", 4)
    monkeypatch.setattr(procedure, "_GRADIENTS", 200)
    result = linkopt.calibrate(LINK, measure(truth := installed(), launches=64, noise_db=0.2))
    assert (result.records, result.fitted_records) == (64, 64)
    assert miss_db(result.link, truth) < 0.1  # At worst. The mean of four has that as its RMS.


def test_a_few_spectra_among_many_totals_are_fitted_in_full(monkeypatch):
    monkeypatch.setattr(procedure, "_GRADIENTS", 100)
    data = [measure(truth := installed()), totals(truth, (8,), 100)]
    assert miss_db(linkopt.calibrate(LINK, data).link, truth) < 0.08


@pytest.mark.parametrize(("place", "taps_db"), [(6, 0), (4, [13, 0, 0, 20]), (2, 20)])
def test_total_powers_alone_find_a_loss_in_its_span_and_taps_stay_out(place, taps_db):
    truth = lossy(place, 4.0)
    result = linkopt.calibrate(LINK, totals(truth, (2, 4, 6, 8), taps_db=taps_db))
    np.testing.assert_allclose([row["tap_db"] for row in result.monitors], taps_db, atol=0.6)
    assert result.converged and result.corrections[place]["loss_db"] == pytest.approx(4, abs=0.3)
    assert codes(result).count("monitor_offset") == np.count_nonzero(np.broadcast_to(taps_db, 4))
    assert (result.diagnostics[-1].code, result.diagnostics[-1].elements) == (
        "large_correction",
        (place + 1,),
    )
    assert np.any(taps_db) or miss_db(result.link, truth, "gsnr_db") < 0.1


def test_the_draws_allow_for_a_loss_anywhere_in_its_span_and_stay_true_to_the_readings(tmp_path):
    # Strong channels, so that the place matters more than the noise figures do.
    link = LINK.with_launch(np.full(48, 6.0))
    result = linkopt.calibrate(link, totals(lossy(0, 4.0), (2, 4, 6, 8)))
    assert result.corrections[0]["input_loss_db_interval"] == pytest.approx([0, 4], abs=0.2)
    linkopt.save(result.link, tmp_path / "new.toml")
    drawn = linkopt.sample_link(linkopt.load(tmp_path / "new.toml"))
    low_db, high_db = np.percentile(drawn.gsnr_db.mean(1), (5, 95))
    true_db = [with_fault(link, 0, km).propagate().gsnr_db.mean() for km in (90, 20, 0)]
    assert low_db < true_db[0] < true_db[1] < true_db[0] + 1.5 < true_db[2] < high_db
    assert true_db[0] - low_db < 0.6 * (high_db - true_db[0])
    assert np.std(linkopt.sample_link(result.link, np.zeros(48)).total_dbm.mean(1)) < 0.3


def test_the_raman_tilt_shows_a_loss_at_the_start_of_its_span():
    truth = with_fault(LINK, 2, 0)
    result = linkopt.calibrate(LINK, [measure(truth, 6, 0.01, after) for after in (2, 4, 6, 8)])
    assert result.corrections[2]["loss_db"] == pytest.approx(4, abs=0.15)
    assert result.corrections[2]["input_loss_db"] == pytest.approx(4, abs=1.2)
    assert miss_db(result.link, truth, "gsnr_db") < 0.5 * miss_db(lossy(2, 4.0), truth, "gsnr_db")


def test_a_monitors_own_gain_per_channel_stays_out_of_the_link():
    gains_db = np.random.default_rng(2).normal(0, 0.3, (2, 48))
    records = [measure(truth := installed(), 3, after=after) for after in (4, 8)]
    skewed = [
        replace(x, output_dbm=x.output_dbm + db) for x, db in zip(records, gains_db, strict=True)
    ]
    result = linkopt.calibrate(LINK, skewed)
    assert [row["gain_rms_db"] for row in result.monitors] == pytest.approx([0.3, 0.3], rel=0.3)
    assert codes(result) == ["monitor_ripple"] * 2
    assert np.std(result.link.propagate().signal_dbm - truth.propagate().signal_dbm) < 0.12


def test_settings_may_differ_between_rows_and_a_gsnr_corrects_the_noise_figures():
    noisy = [x.replace(noise_figure_db=6.5) if x.name else x for x in LINK.elements]
    truth, parts = LINK.replace(elements=noisy), []
    for seed, gain_db in enumerate((18.0, 19.5, 17.0)):
        line = truth.replace(
            elements=[x.replace(gain_db=gain_db) if x.name == "b" else x for x in noisy]
        )
        data = measure(line, seed=seed)
        gsnr_db = np.where(np.arange(48) % 8, np.nan, line.spectra(data.input_dbm).gsnr_db[:, -1])
        parts.append(
            replace(data, gsnr_db=gsnr_db, element_settings={"b.gain_db": np.array([gain_db])})
        )
    result = linkopt.calibrate(LINK, parts)
    assert miss_db(result.link, truth) < 0.08 and result.after["rms_db"] < 0.04
    assert miss_db(result.link, truth, "gsnr_db") < 0.15 < 1 < miss_db(LINK, truth, "gsnr_db")


def test_intervals_are_narrow_at_the_far_end_and_wide_for_where_a_loss_lies(tmp_path):
    result = linkopt.calibrate(LINK, measure(truth := lossy(2, 1.2), 3))
    linkopt.save(result.link, tmp_path / "new.toml")
    low, high = linkopt.evaluate(linkopt.load(tmp_path / "new.toml")).intervals["signal_dbm"]
    true_dbm = truth.propagate().signal_dbm
    assert (low < true_dbm).all() and (true_dbm < high).all() and (high - low).max() < 0.4
    low_db, high_db = result.corrections[2]["loss_interval_db"]
    assert low_db < 0 < 1.2 < high_db
    with pytest.raises(InputError, match="other elements"):
        linkopt.sample_link(result.link.replace(elements=result.link.elements[:-1]))
    next(tmp_path.glob("*.posterior")).write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        linkopt.sample_link(linkopt.load(tmp_path / "new.toml"))


def test_the_monitors_drift_stays_out_of_the_link():
    data = measure(truth := installed(), 3)
    drifted = replace(data, output_dbm=data.output_dbm + np.array([[0.2], [-0.2], [0]]))
    result = linkopt.calibrate(LINK, drifted)
    assert miss_db(result.link, truth) < 0.1 and not result.diagnostics


def test_a_tap_that_no_loss_could_be_is_named_and_kept_out_of_the_link():
    data = measure(LINK)
    result = linkopt.calibrate(LINK, replace(data, output_dbm=data.output_dbm - 20))
    assert codes(result)[-1] == "monitor_offset" and miss_db(result.link, LINK) < 0.7


def test_between_a_tap_and_a_loss_the_user_is_asked_and_either_answer_is_followed():
    data = measure(LINK)
    low = replace(data, output_dbm=data.output_dbm - 13)
    with pytest.raises(InputError, match=r"far end reads about 1\d dB low.*Is there a tap"):
        linkopt.calibrate(LINK, low)
    tapped = linkopt.TelemetryMap(monitor=[{"element": "receiver", "tap_db": 13}])
    result = linkopt.calibrate(LINK, low, map=tapped)
    assert miss_db(result.link, LINK) < 0.08 and not result.diagnostics
    result = linkopt.calibrate(LINK, low, taps=False)
    assert result.loss_db.sum(0).mean() > 12 and codes(result) == ["large_loss_per_span"]


def test_a_fit_that_needs_an_impossible_line_fails(command, tmp_path):
    data = measure(LINK)
    scrambled_db = np.random.default_rng(0).normal(0, 4, 48)
    for broken in (
        replace(data, output_dbm=data.output_dbm + scrambled_db),
        replace(data, osnr_db=np.full((1, 48), -5.0)),
    ):
        write_measurements(broken, table := tmp_path / "field.csv")
        linkopt.save(LINK, link := tmp_path / "link.toml")
        status, _, err = command("linkopt", "calibrate", link, table, "-o", tmp_path / "new.toml")
        assert status == 1 and "calibration failed" in err and not list(tmp_path.glob("new*"))


def test_progress_reaches_the_callers_function_and_a_watching_command():
    heard = []
    with watching() as tasks:
        linkopt.calibrate(LINK, measure(LINK), progress=lambda *n: heard.append((*n, len(tasks))))
    done, total, watched = np.transpose(heard)
    assert len(done) > 2 and (done == np.arange(len(done))).all() and (done < total).all()
    assert (watched == 1).all() and not tasks


def test_a_calibration_shows_a_table_converts_to_a_dataframe_and_plots():
    link = LINK.replace(elements=[LINK.elements[0].replace(name="<b>"), *LINK.elements[1:]])
    result = linkopt.calibrate(link, totals(lossy(4, 2.0), (2, 4, 6, 8)))
    html = result._repr_html_()
    assert html.count("<tr>") == 1 + 8 and f"{result.after['rms_db']:.3f} dB after" in html
    assert "&lt;b&gt;" in html and "<b>" not in html

    table = result.to_dataframe().set_index("element")
    assert table.loss_db.idxmax() == 5 and table.loss_db[5] == pytest.approx(2, abs=0.3)
    assert table.loss_low_db[5] < table.loss_db[5] < table.loss_high_db[5]
    assert table.input_loss_high_db[5] == result.corrections[4]["input_loss_db_interval"][1]
    assert table.raman_strength_low.notna().tolist() == [True, False] * 4
    assert table.raman_strength_low.min() > 0

    axes = Figure().subplots()
    assert result.plot(axes) is axes
    points, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(points.get_ydata().astype(float), table.loss_db)
    ends_db = np.array(bars.get_segments())[..., 1]
    np.testing.assert_allclose(ends_db, table[["loss_low_db", "loss_high_db"]], atol=1e-9)


def test_the_real_line_is_learned_from_its_far_end(shared):
    mae_db, cover, _ = real_line.score(shared / "data" / "huawei_line", "b", 32, 0)
    assert mae_db < 0.11 and 0.8 < cover < 0.97
