"""Times are read as they were meant, or refused."""

import numpy as np
import pandas as pd
import pytest

from edfa_jax import InputError, read_measurements
from edfa_jax.formats import sheet
from tests.edfa_jax.diagnostics import warns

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
    ("1772611200000000000", "1773509400000000000"),
    ("26-03-04 08:00", "26-03-14 17:30"),
    ("04/03/26 08:00", "14/03/26 17:30"),
    ("04.03.26 08.00", "14.03.26 17.30"),
    ("26.03.04 08:00", "26.03.14 17:30"),
    ("26-Mar-04 08:00", "26-Mar-14 17:30"),
    ("4th of March 2026 at 8 a.m.", "Saturday, March 14th, 2026 5:30PM"),
    ("2026-03-04_08-00-00", "14/Mar/2026:17:30:00"),
    ("2026-03-04 03:00 EST", "2026-03-14 13:30 EDT"),
    ("3/4/2026 2:00 AM CST", "3/14/2026 12:30 PM CDT"),
    ("Wed Mar 4 09:00:00 CET 2026", "Sun, 15 Mar 2026 04:30:00 AEDT"),
    ("2026-03-04 03:00 America/New_York", "2026-03-14 13:30 America/New_York"),
    ("2026-03-04 13:30:00 +0530 IST", "2026-03-14T18:30+01:00[Europe/Paris]"),
    ("Wed Mar 04 2026 00:00:00 GMT-0800 (Pacific Standard Time)", "20260314T123000-05"),
]
REFUSED = [
    ("may be 2026-04-03 or 2026-03-04", ("04/03/2026", "05/03/2026")),
    ("may be 2026-05-17 or 2017-05-26", ("26-05-17 08:00", "26-05-17 09:00")),
    ("may be", ("15/06/24", "15/05/26")),
    ("another order", ("14/03/2026", "03/15/2026")),
    ("no such date", ("29/04/26", "30/04/26", "31/04/26")),
    ("no such date", ("2026-02-28", "2026-02-30")),
    ("no such date", ("2026-13-02", "2026-14-02")),
    ("no such date or time", ("2026-03-04 25:00",)),
    ("date is missing", ("08:00", "09:00")),
    ("with its year", ("4 March", "5 March")),
    ("with its year", ("4 March 08:00", "Mar 5 08:00")),
    ("with its year", ("050326", "060326")),
    ("with its year", ("2026-03-04 08-10",)),
    ("with its year", ("2026-03-04 8.5",)),
    ("zone on every row", ("2026-03-04T08:00Z", "2026-03-04T09:00")),
    ("zone on every row", ("2026-03-04 08:00", "2026-03-04 09:00 EST")),
    ("`CST` is -06:00 in North America", ("2026-03-04 08:00 CST",)),
    ("`XYZ` is unknown", ("2026-03-04 08:00 XYZ",)),
    ("clocks changed", ("2026-10-25 02:30 Europe/Paris",)),
]


def read(tmp_path, text):
    (tmp_path / "line.csv").write_text(text)
    return read_measurements(tmp_path / "line.csv")


def timed(tmp_path, cells, header="time"):
    return read(tmp_path, f"{header};in_193;out_193\n" + "".join(f"{c};0;-1\n" for c in cells)).time


@pytest.mark.parametrize("cells", TIMES, ids=[cells[0] for cells in TIMES])
def test_times_read_as_they_were_meant(cells, tmp_path):
    np.testing.assert_equal(timed(tmp_path, cells), MOMENTS)


@pytest.mark.parametrize(("cause", "cells"), REFUSED)
def test_a_doubtful_time_is_refused_by_cause(cause, cells, tmp_path):
    with pytest.raises(InputError, match=rf"line\.csv, row \d, column time.*{cause}"):
        timed(tmp_path, cells)


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d-%m-%y", "%m/%d/%y", "%d.%m.%y", "%y/%m/%d"])
@pytest.mark.parametrize(("step", "count"), [("7h", 40), ("1D", 900), ("7D", 12), ("-2D", 20)])
def test_the_rows_show_where_a_two_digit_year_stands(form, step, count, tmp_path):
    moments = pd.date_range("2025-12-27 06:00", periods=count, freq=step)
    found = timed(tmp_path, moments.strftime(f"{form} %H:%M"))
    np.testing.assert_equal(found, moments.to_numpy())


def test_zone_names_keep_the_order_of_the_night_when_clocks_go_back(tmp_path):
    first, second = timed(tmp_path, ["2026-11-01 01:45 EDT", "2026-11-01 01:15 EST"])
    assert second - first == np.timedelta64(30, "m")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Date/Time", "2026-03-04 08:00"),
        ("Date & Time", "2026-03-04 08:00"),
        ("Time Stamp", "2026-03-04 08:00"),
        ("Collection Time (local)", "2026-03-04 08:00"),
        ("Timestamp (UTC)", "2026-03-04 08:00"),
        ("Unix time", "1772611200"),
        ("Time (EST)", "2026-03-04 03:00"),
        ("Time (UTC-05:00)", "2026-03-04 03:00"),
        ("Time [Europe/Paris]", "46085.375"),
        ("time (yy/mm/dd)", "26/03/04 08:00"),
        ("Date/Time (MM-DD-YYYY hh:mm, UTC+1)", "03-04-2026 09:00"),
        ("Date (dd/mm/yy);Time (hh:mm);Time zone", "04/03/26;17:00;JST"),
    ],
)
def test_a_header_may_state_the_zone_and_the_order(header, cell, tmp_path):
    assert timed(tmp_path, [cell], header) == MOMENTS[:1]


def test_a_duration_is_no_time(tmp_path):
    with warns("unused_columns", "sweep_time, time_s"):
        assert np.isnat(timed(tmp_path, ["2;30"], "Sweep time;Time (s)")).all()


def test_dates_come_from_their_own_column_a_frame_or_a_later_block(tmp_path, monkeypatch):
    frame = pd.DataFrame({"in_193": 0, "out_193": -1}, pd.Index(MOMENTS, name="time"))
    np.testing.assert_equal(read_measurements(frame).time, MOMENTS)
    monkeypatch.setattr(sheet, "_CELLS_PER_BLOCK", 4)
    cells = ("04/03/2026;8:00", "14/03/2026;17:30")
    np.testing.assert_equal(timed(tmp_path, cells, "Date;Time"), MOMENTS)


def test_a_bench_table_does_without_times_that_cannot_be_read(tmp_path):
    with warns("unused_times"):
        assert len(read(tmp_path, "time,gain_db,in_193,out_193\n08:00,18,-20,-2")) == 1
