"""Calibration, against lines whose hidden losses are known."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError, Measurements
from edfa_jax.units import nm_to_thz, total_dbm
from linkopt import Amplifier, Channels, Fiber, Link
from linkopt.calibration.fitting import with_losses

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


def measure(line, launches=1, noise_db=0.03, after=None, seed=0, lit=True):
    rng, thz = np.random.default_rng(seed), line.frequency_thz
    launch_dbm = rng.uniform(-2, 1, (launches, 1)) + rng.normal(0, 0.5, (launches, 1)) * (thz - 194)
    total_dbm = line.spectra(launch_dbm, lit=lit).total_dbm[:, -1 if after is None else after - 1]
    total_dbm += rng.normal(0, noise_db, total_dbm.shape)
    return Measurements.from_arrays(thz, launch_dbm, total_dbm, after=after or "", lit=lit)


def miss_db(link, truth, field="signal_dbm"):
    return np.abs(getattr(link.propagate(), field) - getattr(truth.propagate(), field)).max()


@pytest.mark.parametrize("seed", range(3))
def test_one_measurement_finds_hidden_losses_and_leaves_settings_alone(seed):
    truth = installed(seed)
    result = linkopt.calibrate(LINK, measure(truth, seed=seed))
    assert miss_db(LINK, truth) > 3 and miss_db(result.link, truth) < 0.08
    assert miss_db(result.link, truth, "gsnr_db") < 0.4 < miss_db(LINK, truth, "gsnr_db")
    assert result.converged and result.held_out is None and not result.warnings
    assert result.noise_db == pytest.approx(0.03, rel=0.4)
    assert [element.gain_db for element in result.link.elements[1::2]] == [18] * 4


def test_a_right_link_takes_on_little_of_the_noise():
    results = (linkopt.calibrate(LINK, measure(LINK, noise_db=0.2, seed=s)) for s in range(12))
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


def test_a_partial_load_and_another_grid_carry_over_to_all_channels():
    other = LINK.replace(channels=Channels(first_thz=191.37, spacing_ghz=101, count=48))
    for data in (measure(installed(), lit=np.arange(48) % 3 == 1), measure(installed(link=other))):
        assert miss_db(linkopt.calibrate(LINK, data).link, installed()) < 0.2


def test_records_beyond_the_limit_are_held_out():
    result = linkopt.calibrate(LINK, measure(installed(), launches=70))
    assert (result.records, result.fitted_records) == (70, 48)
    assert result.held_out["rms_db"] < 0.035


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gain_db": np.full(2, 18.0)}, "not of a whole link"),
        (
            {"unit": np.array(["east", "west"], object), "named": np.ones(2, bool)},
            "several links: east, west",
        ),
        ({"after": np.array(["a", "9"], object)}, "record 2: `after` is `9`"),
        ({"output_dbm": np.full((2, 48), np.nan)}, "no sound record"),
        ({"output_dbm": np.full((2, 48), -210.0)}, "over 100 dB"),
    ],
)
def test_records_that_are_not_of_this_link_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        linkopt.calibrate(LINK, replace(measure(LINK, 2), **changes))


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
    bins = np.arange(152500, 157201, 47)
    wide = installed(
        link=LINK.replace(channels=Channels(frequency_thz=nm_to_thz(bins[6:89] / 100)))
    )
    data, rows = measure(wide, 2), []
    for system, profile in itertools.product(("east", "west"), (0, 1)):
        spectra = (data.input_dbm[profile], data.output_dbm[profile] + 3 * (system == "west"))
        row = {"systemId": system, "profileId": profile, "targetPout": 15}
        for side, dbm in zip(("in", "out"), spectra, strict=True):
            row |= {f"measuredTotalP{side}EDFA{n}": total_dbm(dbm) for n in (1, 2, 3)}
            raw_dbm = np.pad(dbm[::-1], (6, 12), constant_values=-70) - 7
            row |= {f"{side}at{nm}": value for nm, value in zip(bins, raw_dbm, strict=True)}
        rows.append(row)
    pd.DataFrame(rows).to_csv(table := tmp_path / "systems.csv", index=False)
    linkopt.save(LINK, link := tmp_path / "link.toml")
    arguments = ("linkopt", "calibrate", link, table, "-o", new := tmp_path / "new.toml")
    assert "east, west" in command(*arguments)[2]
    assert command(*arguments, "--system", "east")[0] == 0
    assert miss_db(linkopt.load(new), installed()) < 0.1


def test_repeated_readings_correct_single_channels_but_not_the_monitors_drift():
    ragged_db = np.random.default_rng(1).normal(0, 0.2, (8, 48))
    data = measure(truth := with_losses(installed(), ragged_db), 3)
    drifted = replace(data, output_dbm=data.output_dbm + np.array([[0.2], [-0.2], [0]]))
    result = linkopt.calibrate(LINK, drifted)
    assert miss_db(result.link, truth) < 0.1 and not result.warnings


def test_a_tap_before_the_monitor_is_suspected():
    data = measure(LINK)
    result = linkopt.calibrate(LINK, replace(data, output_dbm=data.output_dbm - 10))
    assert "behind a tap" in result.warnings[0]
