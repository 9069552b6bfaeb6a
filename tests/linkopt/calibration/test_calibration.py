"""Calibration, against lines whose hidden losses are known."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edfa_jax
import linkopt
from benchmarks import real_line
from benchmarks.simulated_lines import with_fault
from benchmarks.true_results import with_losses
from edfa_jax import InputError, Measurements
from edfa_jax.units import nm_to_thz, total_dbm
from linkopt import Amplifier, Channels, Fiber, Link
from linkopt.calibration import fitting, procedure, readings

GRID_THZ = 191.4 + 0.1 * np.arange(48)
LINK = Link(
    Channels(frequency_thz=GRID_THZ),
    [
        element
        for site in "abcd"
        for element in (Fiber(length_km=90), Amplifier(gain_db=18, noise_figure_db=5, name=site))
    ],
)


def installed(seed=0, link=LINK):
    """The link with about 1 dB more loss per span, which depends on frequency."""
    rng, loss_db = np.random.default_rng(seed), np.zeros((8, len(link.frequency_thz)))
    for row in loss_db[::2]:
        row += rng.uniform(0.6, 1.4) + 0.3 * np.sin(link.frequency_thz * 1.5 + rng.uniform(0, 6))
    return with_losses(link, loss_db)


def along_dbm(line, launch_dbm, lit=True):
    """Signal and noise after each element. One launch at a time, so that one program serves."""
    rows = zip(launch_dbm, np.broadcast_to(lit, launch_dbm.shape), strict=True)
    return np.array([line.spectra(dbm, lit=own).total_dbm for dbm, own in rows])


def measure(line, launches=1, noise_db=0.03, after=None, seed=0, lit=True):
    rng, thz = np.random.default_rng(seed), line.frequency_thz
    launch_dbm = rng.uniform(-2, 1, (launches, 1)) + rng.normal(0, 0.5, (launches, 1)) * (thz - 194)
    total_dbm = along_dbm(line, launch_dbm, lit)[:, -1 if after is None else after - 1]
    total_dbm += rng.normal(0, noise_db, total_dbm.shape)
    return Measurements.from_arrays(thz, launch_dbm, total_dbm, after=after or "", lit=lit)


def miss_db(link, truth, field="signal_dbm"):
    return np.abs(getattr(link.propagate(), field) - getattr(truth.propagate(), field)).max()


@pytest.mark.parametrize("seed", range(2))
def test_one_measurement_finds_hidden_losses_and_leaves_settings_alone(seed):
    truth = installed(seed)
    result = linkopt.calibrate(LINK, measure(truth, seed=seed))
    assert miss_db(LINK, truth) > 3 and miss_db(result.link, truth) < 0.08
    assert miss_db(result.link, truth, "gsnr_db") < 0.4 < miss_db(LINK, truth, "gsnr_db")
    assert result.converged and result.held_out is None and not result.warnings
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
    assert "193.4 THz" in result.warnings[0]


def test_a_channel_that_never_arrives_is_named_and_spoils_no_other():
    data = measure(truth := installed(), 4)
    floor_dbm = np.where(np.arange(48) == 20, -60, data.output_dbm)
    result = linkopt.calibrate(LINK, replace(data, output_dbm=floor_dbm))
    assert miss_db(result.link, truth) < 0.08 and "193.4 THz" in result.warnings[0]


def test_a_partial_load_and_another_grid_carry_over_to_all_channels():
    other = LINK.replace(channels=Channels(first_thz=191.37, spacing_ghz=101, count=48))
    for data in (measure(installed(), lit=np.arange(48) % 3 == 1), measure(installed(link=other))):
        assert miss_db(linkopt.calibrate(LINK, data).link, installed()) < 0.2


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


def totals(line, places, launches=2, taps_db=0):
    """Total powers after some elements, which are numbered from 1."""
    launch_dbm = np.linspace(-1, 0, launches)[:, None] + 0 * GRID_THZ
    read_dbm = total_dbm(along_dbm(line, launch_dbm))[:, np.subtract(places, 1)]
    return Measurements.from_arrays(
        GRID_THZ,
        launch_dbm.repeat(len(places), 0),
        after=np.tile(places, launches),
        total_out_dbm=(read_dbm - taps_db).ravel(),
    )


def lossy(place, loss_db, link=LINK):
    return with_losses(link, np.outer(loss_db * (np.arange(8) == place), np.ones(48)))


@pytest.mark.parametrize(("place", "taps_db"), [(6, 0), (4, [20, 0, 0, 13]), (2, 20)])
def test_total_powers_alone_find_a_loss_in_its_span_and_taps_stay_out(place, taps_db):
    truth = lossy(place, 4.0)
    result = linkopt.calibrate(LINK, totals(truth, (2, 4, 6, 8), taps_db=taps_db))
    np.testing.assert_allclose([row["tap_db"] for row in result.monitors], taps_db, atol=0.6)
    assert result.converged and result.corrections[place]["loss_db"] == pytest.approx(4, abs=0.3)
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


def history(timed):
    """Twelve days of total powers. The third span worsens on the ninth; one row is broken."""
    days = [totals(lossy(4, 0.7 * (day >= 8)), (2, 4, 6, 8), 1) for day in range(12)]
    data = Measurements.concatenate(days)
    error_db = np.random.default_rng(0).normal(0, 0.03, 48) - 9 * (np.arange(48) == 13)
    time = np.datetime64("2026-03-01", "ms") + np.arange(12).repeat(4) * np.timedelta64(1, "D")
    data = replace(data, total_out_dbm=data.total_out_dbm + error_db)
    data = replace(data, source=np.array([f"row {row + 1}" for row in range(48)], object))
    return replace(data, time=time)[::-1] if timed else data


@pytest.mark.parametrize(("timed", "moment"), [(True, "2026-03-09"), (False, "row 3")])
def test_a_change_is_found_in_time_and_place_and_a_broken_reading_is_named(timed, moment):
    result = linkopt.calibrate(LINK, history(timed))
    (change,) = result.changes
    assert change["elements"] == [5] and moment in change["text"]
    assert change["loss_db"] == pytest.approx(0.7, abs=0.08) and result.left_out == ["row 14"]
    assert miss_db(result.link, lossy(4, 0.7)) < 0.1


@pytest.mark.parametrize(
    ("loss_db", "first_day", "place"), [((1.5, 0), 0, 1), ((1.5, 0), 4, 1), ((1.5, 0.7), 4, 0)]
)
def test_a_loss_of_one_band_is_its_amplifiers(monkeypatch, loss_db, first_day, place):
    monkeypatch.setattr(fitting, "find_learners", lambda *_: ())  # Models are slow to compile.
    thz = np.r_[187:191, 192:196].astype(float)
    bands = [Amplifier(gain_db=18, noise_figure_db=5, band_thz=(x, x + 5)) for x in (186, 191)]
    physics = linkopt.Physics(raman=False, nonlinear=False)
    link = Link(Channels(frequency_thz=thz), [Fiber(length_km=90), *bands], physics=physics)
    lost_db = np.outer(np.arange(8) >= first_day, np.repeat(loss_db, 4))
    read_dbm = np.random.default_rng(0).normal(0, 0.03, (8, 8)) - lost_db
    result = linkopt.calibrate(link, Measurements.from_arrays(thz, np.zeros((8, 8)), read_dbm))
    assert [row["elements"] for row in result.changes] == [[place + 1]] * (first_day > 0)
    np.testing.assert_allclose(result.loss_db.sum(0), lost_db[-1], atol=0.1)
    assert result.loss_db[place, :4].mean() > 1  # A loss that was always there is partly shared.


def test_a_repaired_loss_leaves_no_doubt_of_its_place():
    errors_db = np.random.default_rng(0).normal(0, 0.03, (12, 4))
    days = [totals(lossy(4, 2.0 * (day < 6)), (2, 4, 6, 8), 1, errors_db[day]) for day in range(12)]
    result = linkopt.calibrate(LINK, days)
    assert [row["loss_db"] for row in result.changes] == pytest.approx([-2], abs=0.1)
    assert "input_loss_db" not in result.corrections[4]


def test_a_step_among_few_records_is_not_taken_for_a_response_to_the_launch():
    # The later launches are the stronger ones, so compression could explain much of the step.
    launch_dbm = np.array([1, 3, 2, 4, 2, 5])[:, None] + 0 * GRID_THZ
    before_dbm, after_dbm = (along_dbm(lossy(2, db), launch_dbm)[:, -1] for db in (0, 1))
    read_dbm = np.vstack([before_dbm[:3], after_dbm[3:]])
    read_dbm += np.random.default_rng(0).normal(0, 0.03, read_dbm.shape)
    result = linkopt.calibrate(LINK, Measurements.from_arrays(GRID_THZ, launch_dbm, read_dbm))
    (change,) = result.changes
    assert change["loss_db"] == pytest.approx(1, abs=0.1) and "record 4" in change["text"]
    assert miss_db(result.link, lossy(2, 1)) < 0.1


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


PLAN = """# The east line
[channels]
first_thz = 191.4
spacing_ghz = 100
count = 48

[[element]]
type = "repeat"
count = 4

[[element.element]]
type = "fiber"
length_km = 90  # from the survey

[[element.element]]
type = "amplifier"
gain_db = 18
noise_figure_db = 5
"""


@pytest.mark.parametrize("end", ["\n", ""])
def test_comments_stay_with_their_tables_however_the_file_ends(tmp_path, end):
    header = '[[element.element]]\ntype = "amplifier"'
    text = PLAN.replace(header, heading := f"# In the hut\n{header}")
    (plan := tmp_path / "plan.toml").write_text(text.rstrip() + end)
    link = linkopt.load(plan)
    changed = [
        x.replace(extra_loss_db=1 if x.distance_km else at) for at, x in enumerate(link.elements)
    ]
    linkopt.save_edited(link.replace(elements=changed), new := tmp_path / "new.toml")
    assert f"# from the survey\nextra_loss_db = 1.0\n\n{heading}" in new.read_text()
    assert linkopt.load(new).elements == tuple(changed)


def test_amplifiers_are_learned_and_saved_beside_a_file_that_keeps_its_words(command, tmp_path):
    (plan := tmp_path / "plan.toml").write_text(PLAN)
    bench, stated = edfa_jax.Bench(4, flattened=True, channels=48), linkopt.load(plan)
    units = iter(bench.info.units)
    truth = stated.replace(
        elements=[
            x if x.distance_km else x.replace(model=bench, unit=next(units))
            for x in stated.elements
        ]
    )
    lit = np.random.default_rng(0).random((32, 48)) < np.resize([0.2, 0.5, 1], (32, 1))
    data = measure(truth, 32, lit=lit)
    edfa_jax.write_measurements(data[:16], table := tmp_path / "field.csv")
    status, out, _ = command(
        "linkopt", "calibrate", plan, table, "-o", tmp_path / "out/new.toml", "--json"
    )
    new, _, model, page = json.loads(out)["files"]
    text, link = Path(new).read_text(), linkopt.load(new)
    assert status == 0 and all(part in text for part in ("# The east", "# from the", '"repeat"'))
    assert len(edfa_jax.load(model).info.units) == 4 and "Held out" in Path(page).read_text()
    error_db = link.propagate(data.input_dbm[16:], lit=lit[16:]).total_dbm - data.output_dbm[16:]
    assert np.nanmean(abs(error_db)) < 0.08
    # The draws of losses and of gains are joint: apart, each is uncertain by far more.
    apart = link.replace(calibration=link.calibration.replace(posterior=None))
    joint_db, apart_db = (linkopt.sample_link(x).signal_dbm.std(0).mean() for x in (link, apart))
    assert joint_db < 0.15 < 0.5 < apart_db


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gain_db": np.full(2, 18.0)}, "not of a whole link"),
        (
            {"unit": np.array(["east", "west"], object), "named": np.ones(2, bool)},
            "several links: east, west",
        ),
        ({"after": np.array(["a", "9"], object)}, "record 2: `after` is `9`"),
        ({"element_settings": {"e.gain_db": np.ones(2)}}, "`e.gain_db` names `e`"),
        ({"element_settings": {"a.gian_db": np.ones(2)}}, "no setting of .*`gain_db`"),
        ({"element_settings": {"a.gain_db": np.full(2, 99.0)}}, "record 1, `a.gain_db`"),
        ({"time": np.array(["2026-03-01", "NaT"], "datetime64[ms]")}, "record 2: .* no `time`"),
        ({"output_dbm": np.full((2, 48), np.nan)}, "no sound record"),
        ({"output_dbm": np.full((2, 48), -210.0)}, "over 100 dB"),
    ],
)
def test_records_that_are_not_of_this_link_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        linkopt.calibrate(LINK, replace(measure(LINK, 2), **changes))


def test_a_monitors_element_is_found_however_its_accents_are_stored():
    link = LINK.replace(
        elements=[LINK.elements[0].replace(name="Zu\u0308rich"), *LINK.elements[1:]]
    )
    data = replace(measure(LINK), after=np.array(["Z\u00fcrich"], object))
    assert readings.match(link, data, None).monitors[0].element == 0


def test_every_quantity_counts_toward_the_limit_on_all_the_links_channels(monkeypatch):
    monkeypatch.setattr(readings, "MAX_VALUES", 3 * 48)
    data = replace(measure(LINK, 2).channels(slice(4)), total_out_dbm=np.full(2, 15.0))
    with pytest.raises(InputError, match="over the limit of 3 for 48 channels"):
        linkopt.calibrate(LINK, data)


def test_the_command_writes_a_new_link_and_never_replaces_an_input(command, tmp_path):
    link, table, new = (tmp_path / name for name in ("link.toml", "field.csv", "out/new.toml"))
    linkopt.save(LINK, link)
    edfa_jax.write_measurements(measure(installed(), 3), table)
    text = link.read_text()
    assert [command("linkopt", "calibrate", link, table, "-o", x)[0] for x in (link, table)] == [
        2,
        2,
    ]
    status, out, _ = command("linkopt", "calibrate", link, table, "-o", new, "--json")
    report = json.loads(out)
    assert status == 0 and link.read_text() == text
    assert report["after"]["rms_db"] < report["held_out"]["rms_db"] < 0.05
    assert report["before"]["rms_db"] > 3
    assert miss_db(linkopt.load(new), installed()) < 0.05
    assert "held out" in command("linkopt", "calibrate", new, table, "-o", tmp_path / "2.toml")[1]


def test_one_system_of_a_dtu_whole_link_file_calibrates_a_link_on_another_grid(command, tmp_path):
    bins = 152586 + 81 * np.arange(56)  # As many are kept as `LINK` has, so they share programs.
    wide = installed(
        link=LINK.replace(channels=Channels(frequency_thz=nm_to_thz(bins[3:51] / 100)))
    )
    data, rows = measure(wide, 2), []
    for system, profile in itertools.product(("east", "west"), (0, 1)):
        spectra = (data.input_dbm[profile], data.output_dbm[profile] + 3 * (system == "west"))
        row = {"systemId": system, "profileId": profile, "targetPout": 15}
        for side, dbm in zip(("in", "out"), spectra, strict=True):
            row |= {f"measuredTotalP{side}EDFA{n}": total_dbm(dbm) for n in (1, 2, 3)}
            raw_dbm = np.pad(dbm[::-1], (3, 5), constant_values=-70) - 7
            row |= {f"{side}at{nm}": value for nm, value in zip(bins, raw_dbm, strict=True)}
        rows.append(row)
    pd.DataFrame(rows).to_csv(table := tmp_path / "systems.csv", index=False)
    linkopt.save(LINK, link := tmp_path / "link.toml")
    arguments = ("linkopt", "calibrate", link, table, "-o", new := tmp_path / "new.toml")
    assert "east, west" in command(*arguments)[2]
    assert command(*arguments, "--system", "east")[0] == 0
    assert miss_db(linkopt.load(new), installed()) < 0.1


def test_the_monitors_drift_stays_out_of_the_link():
    data = measure(truth := installed(), 3)
    drifted = replace(data, output_dbm=data.output_dbm + np.array([[0.2], [-0.2], [0]]))
    result = linkopt.calibrate(LINK, drifted)
    assert miss_db(result.link, truth) < 0.1 and not result.warnings


def test_a_tap_at_the_far_end_is_named_and_kept_out_of_the_link():
    data = measure(LINK)
    result = linkopt.calibrate(LINK, tapped := replace(data, output_dbm=data.output_dbm - 13))
    assert "behind a tap" in result.warnings[0] and miss_db(result.link, LINK) < 0.7
    assert linkopt.calibrate(LINK, tapped, taps=False).loss_db.sum(0).mean() > 12


def test_the_real_line_is_learned_from_its_far_end(shared):
    mae_db, cover, _ = real_line.score(shared / "data" / "huawei_line", "b", 32, 0)
    assert mae_db < 0.11 and 0.8 < cover < 0.97
