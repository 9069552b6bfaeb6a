"""Propagation and optimization, judged by GNPy."""

import json

import numpy as np
import pytest
from gnpy.core.parameters import DEFAULT_RAMAN_COEFFICIENT

import linkopt
from benchmarks.gnpy_line import ACCURATE, GnpyLine
from benchmarks.random_links import ideal_line
from linkopt import Amplifier, Channels, Fiber, Launch, Link, Physics, Table
from linkopt.physics.raman.gain import SILICA

AGREEMENT_DB = 0.02


def assert_agrees(link):
    link = link.replace(physics=link.physics.replace(conventions="gnpy"))
    signal_dbm, gsnr_db = GnpyLine(link, **ACCURATE).propagate(link.launch_dbm)
    result = linkopt.evaluate(link)
    assert result.signal_dbm == pytest.approx(signal_dbm, abs=AGREEMENT_DB)
    assert result.gsnr_db == pytest.approx(gsnr_db, abs=AGREEMENT_DB)


@pytest.mark.parametrize("number", range(1, 17))
def test_reference_line_agrees(shared, number):
    case = json.loads((shared / "gnpy" / "reference" / f"{number:02}.json").read_text())
    given, elements = case["inputs"], []
    for span in given["spans"]:
        same = ("length_km", "loss_db_per_km", "dispersion_ps_nm_km", "effective_area_um2")
        elements += [
            Fiber(
                **{key: span[key] for key in same},
                input_loss_db=span["con_in_db"] + span["att_in_db"],
                output_loss_db=span["con_out_db"],
            ),
            Amplifier(
                gain_db=span["amplifier"]["gain_db"], noise_figure_db=span["amplifier"]["nf_db"]
            ),
        ]
    plan = Channels(frequency_thz=given["frequency_thz"], baud_gbd=given["baud_gbd"])
    link = Link(
        plan,
        elements,
        Launch(power_dbm=given["launch_dbm"]),
        Physics(conventions="gnpy", raman=given["srs"]),
    )
    result, expected = linkopt.evaluate(link), case["outputs"]
    expected["osnr_db"] = expected.pop("osnr_ase_db")
    for key in ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db"):
        assert getattr(result, key) == pytest.approx(expected[key], abs=AGREEMENT_DB), key


@pytest.mark.parametrize("band", ["C", "L", "C+L"])
@pytest.mark.parametrize("seed", range(3))
def test_random_line_agrees(band, seed):
    assert_agrees(ideal_line(np.random.default_rng(seed), band))


def test_ripple_tilt_and_saturation_agree(chain):
    edges_thz = [191.275, 196.125]
    grid_thz = np.linspace(*edges_thz, 98)
    link = chain(
        launch={"power_dbm": np.linspace(4, 0, 24)},
        tilt_db=-1.5,
        gain_ripple_db=Table(frequency_thz=grid_thz, value=0.3 * np.sin(3 * grid_thz)),
        dynamic_gain_tilt=Table(frequency_thz=grid_thz, value=np.geomspace(1, 2.7, 98)),
        max_output_dbm=15.5,
        input_loss_db=0.3,
        output_loss_db=0.2,
    )
    assert "saturates" in linkopt.evaluate(link).warnings[0]
    assert_agrees(link)


def test_raman_fit_follows_the_standard_profile():
    offset_thz = DEFAULT_RAMAN_COEFFICIENT["frequency_offset"] / 1e12
    gain = DEFAULT_RAMAN_COEFFICIENT["gamma_raman"] * 1e15
    fitted = np.interp(offset_thz, SILICA.offset_thz, SILICA.gain)
    assert fitted == pytest.approx(gain, abs=0.0015 * gain.max())


@pytest.mark.parametrize("total_dbm", [None, 17])
def test_max_min_launch_is_as_good_as_slsqp_around_gnpy(total_dbm):
    link = ideal_line(np.random.default_rng(4), channels=24, spans=3)
    link = link.replace(launch=Launch(total_dbm=total_dbm))
    judge = GnpyLine(link)
    theirs = judge.propagate(judge.maximize_worst_gsnr(ftol=1e-2))[1].min()
    assert judge.propagate(linkopt.optimize(link).launch_dbm)[1].min() > theirs - AGREEMENT_DB
