"""Calibrating a network, judged on a lightpath that was not in service."""

import json

import numpy as np
import pandas as pd
import pytest

import linkopt
from benchmarks.random_networks import as_installed
from edfa_jax.errors import InputError
from linkopt.network.readings import read_network


@pytest.fixture(scope="module")
def stated(ring):
    return ring.replace(lightpaths=[each.replace(modulation="16qam") for each in ring.lightpaths])


def test_the_lightpaths_in_service_predict_a_new_one(stated, command, tmp_path):
    """Three routes of two lines each give the noise of all three lines, and so that of `ab`."""
    receiver = linkopt.Receiver(transceiver_snr_db=30)
    truth = as_installed(np.random.default_rng(3), stated.replace(receiver=receiver))
    rows = linkopt.evaluate(truth, drop=["ab"]).to_dataframe()[:3]
    rows.rename(columns={"name": "lightpath"})[["lightpath", "ber"]].to_csv(tmp_path / "ber.csv")
    *live, new = stated.lightpaths
    planned = stated.replace(lightpaths=[*live, new.replace(added=True)], receiver=receiver)
    linkopt.save(planned, tmp_path / "ring.toml")
    files = tmp_path / "ring.toml", tmp_path / "ber.csv", "-o", tmp_path / "fit.toml"
    status, text, _ = command("linkopt", "calibrate", *files, "--json", "--no-report")
    assert status == 0
    read_db = [each["read_db"] for each in json.loads(text)["lightpaths"]]
    np.testing.assert_allclose(read_db, rows["gsnr_db"], atol=1e-3)
    true_db, before_db, after_db = (
        linkopt.evaluate(x).gsnr_db[3] for x in (truth, planned, linkopt.load(files[-1]))
    )
    assert abs(before_db - true_db) > 0.4
    assert after_db == pytest.approx(true_db, abs=0.2)


def test_a_monitor_finds_the_loss_of_its_own_line(ring):
    link = ring.links["B-C"]
    lossy = link.replace(
        elements=[link.elements[0], link.elements[1].replace(extra_loss_db=1.5), link.elements[2]]
    )
    read_dbm, lit = np.asarray(lossy.propagate().total_dbm), link.loading.lit
    rows = {"line": "B-C", "element": 3, "quantity": "channel_dbm"}
    rows |= {"frequency_thz": link.frequency_thz[lit], "value": read_dbm[lit]}
    fit = linkopt.calibrate(ring, pd.DataFrame(rows))
    assert list(fit.lines) == ["B-C"]
    found_dbm = np.asarray(fit.network.links["B-C"].propagate().total_dbm)
    np.testing.assert_allclose(found_dbm[lit], read_dbm[lit], atol=0.1)
    assert fit.network.lines[0] == ring.lines[0]


def test_a_lightpath_counts_with_its_latest_readings(ring):
    times = pd.date_range("2026-03-01", periods=60, freq="15min").astype(str)
    values = np.r_[np.full(40, 1e-5), np.full(19, 1e-3), 0.2]
    rows = {"time": times, "element": "cb", "quantity": "ber", "value": values}
    read = read_network(ring, [pd.DataFrame(rows)[::-1]]).of_lightpaths["ber"]
    np.testing.assert_allclose(read, [np.nan, np.nan, 1e-3, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"lightpath": "acc", "ber": 1e-3}, "no such lightpath. Did you mean `ac`"),
        ({"lightpath": "ac", "ber": -3.0}, "a BER as a ratio"),
        ({"lightpath": "ac", "ber": 1e-3}, "`ac`: its BER cannot be read without its `modulation`"),
        ({"element": "booster", "quantity": "input_dbm", "value": 3}, "add a column `line`"),
        ({"unit": "A-C", "in_193.0": -18, "out_193.0": 0}, "there is no line `A-C`"),
    ],
)
def test_readings_that_fit_nothing_are_named(ring, row, words):
    with pytest.raises(InputError, match=words):
        linkopt.calibrate(ring, pd.DataFrame([row]))
