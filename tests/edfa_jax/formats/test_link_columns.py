"""Pump settings, and what a line's monitors give: times, totals, ratios and elements' settings."""

import numpy as np
import pytest

from edfa_jax import InputError, read_measurements, screen, write_measurements

LINE = """\
time,after,Amp-2.Gain (dB),3.loss_db,total_out_dbm,in_193,in_194,out_193,out_194,gsnr_194
2026-03-01T08:00:00,,20,,,0,-1,0.5,-1.5,
2026-03-01T09:00:00,span1,21,1.5,-17.25,0,-1,,,
2026-03-01T09:00:00,span1,21,1.5,-17.5,0,-1,,,
2026-03-02T10:00:00.250,,,,,0,-1,,,18.5
,,,,,0,-1,,,
"""


def read(tmp_path, text):
    (tmp_path / "line.csv").write_text(text)
    return read_measurements(tmp_path / "line.csv")


def test_a_line_table_keeps_every_kind_of_reading_through_writing(tmp_path):
    write_measurements(read(tmp_path, LINE), tmp_path / "again.csv")
    data = read_measurements(tmp_path / "again.csv")
    np.testing.assert_equal(data.total_out_dbm, [np.nan, -17.25, -17.5, np.nan, np.nan])
    np.testing.assert_equal(data.gsnr_db[3], [np.nan, 18.5])
    assert (str(data.time[3]), str(data.time[4])) == ("2026-03-02T10:00:00.250", "NaT")
    assert screen(data).kept.tolist() == [True, True, True, True, False]
    assert not screen(data).suspect
    joined = read_measurements(data[:2], read(tmp_path, "in_193,out_193\n0,-1"))
    np.testing.assert_equal(
        joined.element_settings,
        {"amp_2.gain_db": [20, 21, np.nan], "3.loss_db": [np.nan, 1.5, np.nan]},
    )


@pytest.mark.parametrize(
    ("typed", "meant"), [("amp2_gain_db", "amp2.gain_db"), ("total_out", "total_out_dbm")]
)
def test_a_misspelt_link_column_is_refused(typed, meant, tmp_path):
    with pytest.raises(InputError, match=f"Did you mean `{meant}`"):
        read(tmp_path, f"{typed},in_193,out_193\n18,0,-1")


def test_a_pump_is_the_setting_only_where_there_is_no_other(tmp_path):
    data = read(tmp_path, "gain_db,Pump (mA),in_193,out_193\n18,250,-20,-2\n,100 mA,-20,-9")
    np.testing.assert_equal(data.pump_ma, [np.nan, 100])
    np.testing.assert_allclose(data.setting_db, [18, 20])
    assert screen(data).kept.all()
