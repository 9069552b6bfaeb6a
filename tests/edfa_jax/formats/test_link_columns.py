"""Pump settings, and what a line's monitors give: times, totals, ratios and elements' settings."""

import numpy as np
import pandas as pd
import pytest

from edfa_jax import InputError, read_measurements, screen, write_measurements
from edfa_jax.errors import InputWarning
from edfa_jax.formats import sheet

LINE = """\
time,after,Amp-2.Gain (dB),3.loss_db,total_out_dbm,in_193,in_194,out_193,out_194,gsnr_194
2026-03-01T08:00:00,,20,,,0,-1,0.5,-1.5,
2026-03-01T09:00:00,span1,21,1.5,-17.25,0,-1,,,
2026-03-01T09:00:00,span1,21,1.5,-17.5,0,-1,,,
2026-03-02T10:00:00.250,,,,,0,-1,,,18.5
,,,,,0,-1,,,
"""
MOMENTS = np.array(["2026-03-04T08:00", "2026-03-14T17:30"], "datetime64[ms]")
TIMES = [
    ("2026-03-04T08:00:00", "2026-03-14 17:30"),
    ("2026/3/4 8:00", "2026/3/14 17:30"),
    ("2026-03-04T09:00+01:00", "2026-03-14T17:30:00Z"),
    ("2026-03-04 09:00 UTC+1", "2026-03-14 17:30 UTC"),
    ("04/03/2026 08:00", "14/03/2026 17:30"),
    ("3/4/26 8:00 AM", "3/14/26 5:30 PM"),
    ("4.3.2026, 08:00:00", "14.3.2026, 17:30:00"),
    ("4 March 2026 8:00", "Mar 14, 2026 5:30 pm"),
    ("04-Mar-26 08:00", "Sat Mar 14 17:30:00 2026"),
    ("20260304T080000", "20260314173000"),
    ("46085.3333333333", "46095,7291666667"),
    ("1772611200", "1773509400"),
    ("1772611200000", "1773509400000"),
]
REFUSED = {
    "whether the day or the month": ("04/03/2026", "05/03/2026"),
    "in other rows the day": ("14/03/2026", "03/15/2026"),
    "date is missing": ("08:00", "09:00"),
    "with its year": ("4 March", "5 March"),
    "zone on every row": ("2026-03-04T08:00Z", "2026-03-04T09:00"),
    "no date and time": ("2026-02-28", "2026-02-30"),
}


def read(tmp_path, text):
    (tmp_path / "line.csv").write_text(text)
    return read_measurements(tmp_path / "line.csv")


def timed(tmp_path, cells, header="time"):
    return read(tmp_path, f"{header};in_193;out_193\n" + "".join(f"{c};0;-1\n" for c in cells)).time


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


@pytest.mark.parametrize("cells", TIMES, ids=[cells[0] for cells in TIMES])
def test_times_read_as_they_were_meant(cells, tmp_path):
    np.testing.assert_equal(timed(tmp_path, cells), MOMENTS)


@pytest.mark.parametrize("cause", REFUSED)
def test_a_doubtful_time_is_refused_by_cause(cause, tmp_path):
    with pytest.raises(InputError, match=rf"line\.csv, row \d, column time.*{cause}"):
        timed(tmp_path, REFUSED[cause])


def test_dates_come_from_their_own_column_a_frame_or_a_later_block(tmp_path, monkeypatch):
    frame = pd.DataFrame({"in_193": 0, "out_193": -1}, pd.Index(MOMENTS, name="time"))
    np.testing.assert_equal(read_measurements(frame).time, MOMENTS)
    monkeypatch.setattr(sheet, "_CELLS_PER_BLOCK", 4)
    cells = ("04/03/2026;8:00", "14/03/2026;17:30")
    np.testing.assert_equal(timed(tmp_path, cells, "Date;Time"), MOMENTS)


def test_a_bench_table_does_without_times_that_cannot_be_read(tmp_path):
    with pytest.warns(InputWarning, match="times are not used"):
        assert len(read(tmp_path, "time,gain_db,in_193,out_193\n08:00,18,-20,-2")) == 1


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
