"""A link with no elements gives its launch, with the receiver's noise."""

import json

import jax
import numpy as np
import pytest

import linkopt
from edfa_jax import InputError, Measurements
from linkopt import Channels, Launch, Link, Receiver, Robust

LAUNCH_DBM = [-3.0, 0.0, 2.0]
LINK = Link(
    Channels(frequency_thz=[193.0, 193.1, 193.2], baud_gbd=50),
    [],
    Launch(power_dbm=LAUNCH_DBM),
    receiver=Receiver(transceiver_osnr_db=36, transceiver_snr_db=20),
)
GSNR_DB = -10 * np.log10(10**-3.6 * 50 / 12.5 + 10**-2)


def test_the_launch_arrives_with_the_receivers_noise():
    result = linkopt.evaluate(LINK)
    assert result.signal_dbm == pytest.approx(LAUNCH_DBM, abs=1e-4)
    assert result.gsnr_db == pytest.approx([GSNR_DB] * 3, abs=1e-3)
    assert result.along.gsnr_db.shape == (0, 3) and result.amplifiers == []
    assert "0 elements and 0 km" in LINK._repr_html_() and LINK.to_dataframe().empty


def test_it_is_a_pure_function_like_any_link():
    slopes = jax.grad(lambda dbm: LINK.propagate(dbm).signal_dbm.sum())(LINK.launch_dbm)
    assert slopes == pytest.approx([1] * 3, abs=1e-4)
    assert LINK.spectra(np.zeros((2, 3))).signal_dbm.shape == (2, 0, 3)
    assert LINK.observe(parameters=LINK.parameters).readings == {}
    assert LINK.propagate(LINK.transmit()).gsnr_db == pytest.approx([GSNR_DB] * 3, abs=1e-3)
    drawn = linkopt.sample_link(LINK.replace(robust=Robust(aging_db=1)), count=2)
    assert drawn.gsnr_db == pytest.approx(np.full((2, 3), GSNR_DB), abs=1e-3)


def test_its_file_is_optimized_and_reported_with_no_element(command, tmp_path):
    linkopt.save(LINK, path := tmp_path / "link.toml")
    assert "element" not in path.read_text() and linkopt.load(path) == LINK
    assert command("linkopt", "optimize", path, "--objective", "flat", "-o", tmp_path)[0] == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["summary"]["ripple_db"] < 0.01 and result["along"]["label"] == []
    assert linkopt.load(tmp_path / "optimized.toml").elements == ()
    assert "0 span(s)" in (tmp_path / "report.html").read_text()


def test_no_launch_improves_its_gsnr():
    best = linkopt.optimize(LINK)
    assert best.converged and best.summary["min_gsnr_db"] == pytest.approx(GSNR_DB, abs=1e-3)


def test_it_has_nothing_to_calibrate():
    data = Measurements.from_arrays(LINK.frequency_thz, LAUNCH_DBM, LAUNCH_DBM)
    with pytest.raises(InputError, match="no elements"):
        linkopt.calibrate(LINK, data)
