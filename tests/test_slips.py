"""Slips of the hand that would otherwise give a wrong result, or lose a good one."""

from dataclasses import replace

import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax.errors import InputError, InputWarning
from linkopt import Amplifier, Channels, Fiber, Launch, Link
from tests.edfa_jax import toy

PLAN = Channels(frequency_thz=[188.0, 190.0, 192.0, 194.0])


def span(**amplifier):
    return [Fiber(length_km=80), Amplifier(**{"gain_db": 16, "noise_figure_db": 5} | amplifier)]


@pytest.mark.parametrize("gain_db", [180, 45, 27])
def test_a_mistyped_gain_is_not_taken_for_saturation(gain_db):
    data = toy.measure(30)
    row = np.abs(data.total_input_dbm + data.gain_db - 13).argmin()
    typed = replace(data, gain_db=np.where(np.arange(30) == row, gain_db, data.gain_db))
    assert np.flatnonzero(~edfa_jax.screen(typed).kept).tolist() == [row]


def test_deep_saturation_is_kept_and_listed():
    screening = edfa_jax.screen(toy.measure(30, limit_dbm=14))
    assert screening.kept.all()
    assert "saturation" in screening.suspect[0].reason


def test_predictions_do_not_pass_as_measurements(tmp_path):
    data = replace(toy.measure(2), simulated=np.zeros(2, bool))
    edfa_jax.write_measurements(data, tmp_path / "p.csv", np.ones(data.lit.shape))
    with pytest.warns(InputWarning, match="predictions"):
        back = edfa_jax.read_measurements(tmp_path / "p.csv")
    assert back.origin == "simulated"
    np.testing.assert_allclose(back.output_dbm, data.output_dbm, atol=6e-5)


def test_csv_is_not_written_under_a_workbooks_name(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.csv"):
        edfa_jax.write_measurements(toy.measure(2), tmp_path / "t.xlsx")


def test_dispersion_in_gnpys_unit_is_refused():
    with pytest.raises(InputError, match="s/m²"):
        Fiber(length_km=80, dispersion_ps_nm_km=1.67e-5)


@pytest.mark.parametrize(
    ("edge_thz", "found"), [(192, "192 THz lies in 2"), (189, "190 THz lies in 0")]
)
def test_bands_side_by_side_may_neither_overlap_nor_leave_a_gap(edge_thz, found):
    with pytest.raises(InputError, match=found):
        Link(PLAN, [*span(band_thz=[186, edge_thz]), span(band_thz=[191, 196])[1]])


@pytest.mark.parametrize(
    ("elements", "launch", "warning"),
    [
        (span(band_thz=[191, 196]), Launch(), "2 channel(s) pass by unamplified"),
        (span(noise_figure_db=-5), Launch(), "noise figure of -5 dB"),
        (span(), Launch(power_dbm=0, total_dbm=10), "totals 6.02 dBm"),
    ],
)
def test_an_unlikely_link_is_evaluated_with_a_warning(elements, launch, warning):
    (found,) = linkopt.evaluate(Link(PLAN, elements, launch)).warnings
    assert warning in found


def test_an_evaluation_does_not_replace_an_optimized_launch(command, tmp_path):
    linkopt.save(Link(PLAN, span()), tmp_path / "link.toml")
    for name in ("optimized.toml", "launch.csv"):
        (tmp_path / name).write_text("earlier")
    status, output, _ = command("linkopt", "evaluate", tmp_path / "link.toml", "-o", tmp_path)
    assert (status, output, (tmp_path / "launch.csv").read_text()) == (2, "", "earlier")


def test_a_source_that_is_dark_on_a_channel_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"dark on 1 .* 190 THz"):
        linkopt.export_wsp(
            Link(PLAN, span()), tmp_path / "a.wsp", [0, -70, 0, 0], range_thz=(187, 196)
        )
