"""Long tables and maps: places, sweeps, statistics, launches and losses of signal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import edfa_jax
from edfa_jax.errors import InputError
from linkopt import Amplifier, Channels, Launch, Link, TelemetryMap
from linkopt.telemetry import tracks
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Monitor, Quantity
from tests.linkopt.telemetry.small_line import (
    START,
    THZ,
    codes,
    line,
    long,
    rows_of,
    seconds,
    sweep,
)

SPECTRUM, TOTAL, OSNR, GSNR = Quantity
LINK, NAN = line(), np.nan


def test_each_quantity_goes_to_its_monitor():
    table = long(
        (0, "amp2", "input_dbm", None, -23.0),
        (0, "AMP1", "output_dbm", None, -3.0),
        (0, "", "total_out_dbm", None, -3.5),
        *sweep(0, "2", "channel_dbm", [-8, -7, -6]),
        *sweep(0, "rx-1", "osnr_01nm_db", [30, None, None]),
        *sweep(0, "", "gsnr_db", [None, 20, 21]),
    )
    read = read_telemetry(LINK, table)
    assert [monitor[:3] for monitor in read.monitors] == [
        *[(1, TOTAL, "output"), (1, SPECTRUM, ""), (3, TOTAL, "input")],
        *[(3, TOTAL, ""), (3, OSNR, ""), (3, GSNR, "")],
    ]
    assert_array_equal(rows_of(read, 1, SPECTRUM).value_db, [[-8, -7, -6]])
    assert_allclose(rows_of(read, 3, OSNR).value_db, [[30 - 10 * np.log10(4), NAN, NAN]])
    assert not read.launch_stated
    assert (read.readings.launch_dbm == -8).all()
    assert not read.diagnostics


@pytest.mark.parametrize("element", ["", "launch", "Tx", "span1", "ocm-7"])
def test_the_launch_is_the_one_read_nearest_in_time(element):
    table = long(
        *sweep(0, element, "launch_dbm", [1, 2, None]),
        *sweep(900, element, "launch_dbm", [3, None, None]),
        *sweep(1800, element, "launch_dbm", [5, -60, None]),
        *(row for at in (5, 890, 1700) for row in sweep(at, "amp2", "channel_dbm", [0, 0, 0])),
    )
    read = read_telemetry(LINK, table)
    assert read.launch_stated
    assert_array_equal(read.readings.launch_dbm[:2], [[1, 2, -8], [3, 2, -8]])
    assert read.readings.lit[2].tolist() == [True, False, True]
    assert_array_equal(read.readings.value_db[2], [0, NAN, 0])
    assert codes(read) == ["loss_of_signal", "dark_channels"]


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_sweeps_with_gaps_come_back_whole(seed):
    random = np.random.default_rng(seed)
    true = random.normal(size=(20, 3)).round(1).astype(np.float32)
    true[random.integers(20, size=6), random.integers(3, size=6)] = NAN
    true[0, 0] = NAN  # The log begins in the middle of a sweep.
    period_s, step_s = [(900, 4), (30, 1), (10, 0), (3600, 20)][seed]
    rows = [sweep(at * period_s, "", "channel_dbm", x, step_s) for at, x in enumerate(true)]
    table = long(*(row for own in rows for row in own)).sample(frac=1, random_state=seed)
    read = read_telemetry(LINK, table, table[:9])
    assert_array_equal(read.readings.value_db, true)
    assert read.readings.time_index.tolist() == list(range(20))
    assert not read.diagnostics


def test_monitors_keep_their_own_times():
    totals = [(t + at, f"amp{at}", "input_dbm", None, -23) for t in (0, 3) for at in (2, 1)]
    read = read_telemetry(LINK, long(*totals))
    assert seconds(read, read.readings) == [1, 2, 4, 5]
    assert read.readings.monitor.tolist() == [0, 1, 0, 1]
    assert read.source.tolist() == [f"DataFrame, row {row}" for row in (2, 1, 4, 3)]


def test_each_interval_counts_once_by_its_best_statistic():
    bins = [{"max": 9, "instant": 2, "AVG": 1, "min": 0}, {"instant": 2, "min": 0, "max": 9}]
    bins += [{"min": 2, "max": 4}, {"max": 7}, {"min": -40, "max": 4}]
    cells = [(900 * at, *pair) for at, own in enumerate(bins) for pair in own.items()]
    rows = [(time, "amp1", "output_dbm", None, value) for time, _, value in cells]
    by_column = long(*rows, stats_type=[cell[1] for cell in cells])
    by_name = by_column.assign(quantity="OPT-" + by_column.stats_type).drop(columns="stats_type")
    side_by_side = by_column.assign(stats_type=by_column.stats_type.str.lower()).pivot(
        index=["time", "element", "quantity"], columns="stats_type", values="value"
    )
    side_by_side["avg"] = [1, *[NAN] * 4]
    for table in (by_column, by_name, side_by_side.reset_index()):
        read = read_telemetry(LINK, table, map={"counters": {"OPT": "output_dbm"}})
        assert read.readings.value_db[:, 0].tolist() == [1, 2, 3]
        assert codes(read) == ["only_bounds", "loss_of_signal"]


@pytest.mark.parametrize("placeholder", [-40, -60, -99.9, "LOS", "-inf", -55])
def test_monitors_behind_a_dark_total_are_left_out_with_it(placeholder):
    rows = []
    for time, dark in zip(range(0, 3600, 900), [False, True, True, False], strict=True):
        rows += [(time, "amp1", "output_dbm", None, -3)]
        rows += [(time + 1, "amp2", "input_dbm", None, placeholder if dark else -23)]
        rows += [(time + 2, "amp2", "output_dbm", None, -15 if dark else -3)]
        rows += sweep(time - 3, "", "channel_dbm", [-30 if dark else -8] * 3)
    read = read_telemetry(LINK, long(*rows), map={"no_signal": [-55]})
    assert np.bincount(read.readings.monitor).tolist() == [4, 2, 2, 2]
    assert (rows_of(read, 3, SPECTRUM).value_db == -8).all()
    ((code, message, elements),) = read.diagnostics
    assert (code, elements) == ("loss_of_signal", (4,))
    assert "10 reading(s) for loss of signal: 2026-03-01T08:14:57 to 2026-03-01T08:30:02" in message


def test_a_dark_band_leaves_the_other_band_alone():
    bands = [("c", (191, 197)), ("l", (185, 190.9))]
    link = Link(
        Channels(frequency_thz=[188.0, 193.0]),
        [Amplifier(name=name, gain_db=9, band_thz=band, noise_figure_db=5) for name, band in bands],
    )
    spectrum = [(0, "", "channel_dbm", thz, 1) for thz in (188, 193)]
    table = long((0, "c", "input_dbm", None, -60), (0, "l", "input_dbm", None, 0), *spectrum)
    assert_array_equal(read_telemetry(link, table).readings.value_db, [[0, NAN], [1, NAN]])


def test_a_weak_reading_of_minus_40_is_a_reading():
    def count(link, values):
        rows = [(900 * at, "amp1", "input_dbm", None, x) for at, x in enumerate(values)]
        return read_telemetry(link, long(*rows)).readings.size

    assert count(LINK, [-23, -39.9, -40]) == 2
    assert count(LINK, [-23, -40.1, -40]) == 3
    assert count(line(launch=Launch(power_dbm=-24)), [-40, -40]) == 2


def test_a_wide_tables_own_launch_says_whether_minus_40_is_a_reading():
    passive = LINK.replace(elements=LINK.elements[:1])
    read = read_telemetry(passive, wide({"in": [-20, 0, -40], "out": [-40, -40, -40]}))
    assert read.source.tolist() == ["DataFrame, row 1"]
    assert read_telemetry(LINK, wide({"in": [-40], "out": [-30]})).readings.lit.all()


def test_without_times_the_order_pairs_readings_with_launches():
    polls = [sweep(0, "", kind, [x] * 3) for x in (1, 2) for kind in ("launch_dbm", "channel_dbm")]
    table = long(*(row for poll in polls for row in poll)).drop(columns="time")
    readings = read_telemetry(LINK, table).readings
    assert readings.launch_dbm.tolist() == readings.value_db.tolist() == [[1] * 3, [2] * 3]
    with pytest.raises(InputError, match="belong together"):
        read_telemetry(LINK, table[1:])


def test_a_ratio_of_zero_is_no_reading_even_in_another_bandwidth():
    table = long(*sweep(0, "", "osnr_01nm_db", [0, 26, 0]), *sweep(0, "", "ber", [0.5, 1, 1e-3]))
    read = read_telemetry(LINK, table)
    assert np.isnan(read.readings.value_db).tolist() == [[True, False, True], [True, True, False]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, "amp7", "input_dbm", None, 1)], "row 1: the device is `amp7`.*draft-map"),
        ([(0, "amp1", "ouput_dbm", None, 1)], "Did you mean `output_dbm`"),
        ([(0, "amp1", "OPT-IN", None, 1)], "no usable record.*`OPT-IN` are not read"),
        ([(0, "amp1", "input_dbm", None, "high")], "row 1: `input_dbm` of `amp1` is not a number"),
        ([(0, "", "input_dbm", None, 1)], "names no element"),
        ([(0, "amp1", "channel_dbm", None, 1)], "has no channel"),
        ([(0, "amp1", "output_dbm", 193.1, 1)], "write `channel_dbm`"),
        ([(0, "amp1", "channel_dbm", 17, 1)], "Expected an optical frequency"),
        ([(0, "amp1", "ber", 193.1, 1e-3)], "fiber follows `amp1`"),
        ([(0, "span2", "launch_dbm", 193.1, 1)], "the launch enters element 1"),
        ([(0, "", "launch_dbm", 193.1, 1)], "Besides any launch"),
        ([(0, "", "ber", 193.1, -3.2)], "a BER is negative"),
        ([(0, "", "channel_dbm", f, 0) for f in (193, 194)], "194 THz.*add the channel"),
        ([(0, "amp1", "input_dbm", None, x) for x in (1, 2)], "row 2.*differs from.*row 1"),
        ([(0, f"trx{x}", "ber", 193.1, 1e-3) for x in "AZ"], "`trxZ`.* as that of `trxA`"),
        ([(t, "amp1", "input_dbm", None, 1) for t in (0, None)], "row 2.*has no `time`"),
    ],
)
def test_what_cannot_be_placed_is_refused_by_cause(rows, message):
    with pytest.raises(InputError, match=message):
        read_telemetry(LINK, long(*rows))


def test_nothing_is_dropped_in_silence():
    rows = [(900 * at, "amp1", "input_dbm", None, x) for at, x in enumerate([1, 2, 3, 655.35])]
    rows += [(0, "amp1", "input_dbm", None, 5), (0, "fan", "speed_rpm", None, 900)]
    rows += [(0, "", "channel_dbm", thz, x) for thz, x in ((193, 0), (194, -30))]
    read = read_telemetry(LINK, long(*rows))
    assert codes(read) == [
        "unread_counters",
        "records_left_out",
        "repeated_times",
        "unread_channels",
    ]
    assert rows_of(read, 1).value_db[:, 0].tolist() == [1, 2, 3]


def test_an_export_is_read_through_its_map_file(tmp_path):
    (tmp_path / "pm.csv").write_text(
        "Report;PM 15 min\n\n"
        "Collected;Shelf;Port;Dir;Ch (MHz);Rx power;OSNR;Temp;State\n"
        "14.03.2026 08:00;ILA;07;east;;-23,5;;41;up\n"
        "14.03.2026 08:00;ILA;07;west;;-11;;41;up\n"
        "14.03.2026 08:00;TRX;1;east;193100000;;26,02;;up\n"
        "14.03.2026 08:00;TRX;2;east;;;36,02;;up\n"
        "14.03.2026 08:00;Spare;1;east;;-3;;;up\n",
        "cp1252",
    )
    (tmp_path / "map.toml").write_text("""
        columns = { time = "Collected", device = ["Shelf", "Port"], frequency = "Ch (MHz)" }
        where = { Dir = "East" }
        counters = { RxPower = "input_dbm", OSNR = "osnr_01nm_db", "*" = "ignore" }
        [devices]
        "*" = "ignore"
        "ila 07" = 2
        "TRX 1" = "receiver"
        "TRX 2" = { element = "receiver", frequency_thz = 193.2 }
    """)
    read = read_telemetry(LINK, tmp_path, map=tmp_path / "map.toml")
    assert_allclose(read.readings.value_db, [[-23.5, NAN, NAN], [NAN, 20, 30]], atol=1e-3)
    assert read.time[0] == np.datetime64("2026-03-14T08:00")
    assert not read.diagnostics


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[devices]\ntrx-* = receiver", "not valid TOML.*in quotes"),
        ("[device]", "map.toml: unknown key `device`. Did you mean `devices`"),
        ('counters = { X = "input_db" }', "`X`: `quantity`: .*Did you mean `input_dbm`"),
        ('columns = { value = "reading" }', "names the column `reading`"),
        ('where = { element = "amp9" }', "no row has `element` = amp9"),
        ('[[monitor]]\nelement = "amp9"\ntap_db = 1', r"\[\[monitor\]\] 1: `element` is `amp9`"),
        ('[[monitor]]\nquantity = "osnr_db"\ntap_db = 1', "a tap does not change"),
    ],
)
def test_a_faulty_map_is_refused_by_cause(tmp_path, text, message):
    (path := tmp_path / "map.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_telemetry(LINK, long((0, "amp1", "input_dbm", None, 1)), map=path)


def wide(prefixes, **columns):
    spectra = {f"{key}_{thz}": x for key, x in prefixes.items() for thz in THZ}
    return pd.DataFrame(spectra | columns)


def test_what_is_known_of_monitors_reaches_them():
    table = wide({"in": [-28, -28], "out": [-28, -8]}, after=["OCM", ""], time=START)
    names = TelemetryMap(
        devices={"OCM": "amp1", "*": "ignore"},
        counters={"*": "ignore"},
        monitor=[
            {"element": "amp*", "accuracy_db": 0.3},
            {"element": "OCM", "quantity": "channel_dbm", "tap_db": 20},
            {"element": "receiver", "quantity": "channel_dbm", "tap_db": 0},
            {"element": "launch", "tap_db": 20, "accuracy_db": 0.5},
            {"element": "span1", "tap_db": 1},
        ],
    )
    read = read_telemetry(LINK, table, long((9, "amp1", "input_dbm", None, -23)), map=names)
    assert read.monitors == [
        Monitor(1, TOTAL, "input", None, 0.3),
        Monitor(1, SPECTRUM, "", 20, 0.3),
        Monitor(3, SPECTRUM, "", 0, 0.3),
    ]
    assert (read.readings.launch_dbm == -8).all()
    assert (read.launch_accuracy_db, codes(read)) == (0.5, ["monitor_unused"])


def test_a_wide_table_without_inputs_has_the_links_launch_and_load(tmp_path):
    link = line(launch=Launch(power_dbm=[1, 2, 3], dark_thz=[193.0]))
    (tmp_path / "a.csv").write_text("out_193.1,osnr_193.2,amp1.gain_db\n-1,n/a,21\n-40,20,19\n")
    (tmp_path / "b.csv").write_text("after,total_out_dbm\namp1,4.5\n")
    read = read_telemetry(link, tmp_path)
    assert not read.launch_stated
    assert (read.readings.lit == [False, True, True]).all()
    assert (read.readings.launch_dbm[:, 1:] == [2, 3]).all()
    assert_array_equal(read.readings.value_db, [[NAN, -1, NAN], [NAN, NAN, 20], [4.5, NAN, NAN]])
    assert read.readings.settings[:, 0].tolist() == [1, -1, 0]
    with pytest.raises(InputError, match="no input column"):
        edfa_jax.read_measurements(tmp_path / "a.csv")
    with pytest.raises(InputError, match="no channel at 194"):
        read_telemetry(link, pd.DataFrame({"out_194": [1.0]}))


def test_a_wide_table_of_launches_serves_the_readings_of_its_time():
    hours = START + pd.to_timedelta([0, 1, 99], "h")
    launches, spectra = wide({"in": [1, 2]}, time=hours[:2]), wide({"out": [0] * 3}, time=hours)
    read = read_telemetry(LINK, launches, spectra)
    assert read.readings.launch_dbm[:, 0].tolist() == [1, 2, -8]
    assert not read.diagnostics


def test_one_of_several_systems_is_picked():
    table = long(*[(0, "amp1", "input_dbm", None, x) for x in (1, 2)], system=["east", "west"])
    assert read_telemetry(LINK, table, system="west").readings.value_db[0, 0] == 2
    with pytest.raises(InputError, match="several links: east, west"):
        read_telemetry(LINK, table)
    with pytest.raises(InputError, match="Did you mean `west`"):
        read_telemetry(LINK, table, system="wets")


def test_a_poll_counts_as_one_record(monkeypatch):
    monkeypatch.setattr(tracks, "MAX_RECORDS", 2)
    polls = pd.DataFrame({"element": "amp1", "input_dbm": [1, 2, 3], "output_dbm": 4})
    assert read_telemetry(LINK, polls[:2]).readings.record.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match="over 2 records"):
        read_telemetry(LINK, polls)


def test_too_many_polls_are_refused_before_their_times_are_read(monkeypatch):
    monkeypatch.setattr(tracks, "MAX_RECORDS", 2)
    polls = pd.DataFrame({"time": ["a", "b", "c"], "element": "amp1", "input_dbm": [1, 2, 3]})
    with pytest.raises(InputError, match="over 2 records"):
        read_telemetry(LINK, polls)


@pytest.mark.parametrize("gone", [-99, None])
def test_a_channel_that_the_monitors_stop_seeing_is_dark_and_one_gap_is_not(gone):
    values = [[-8, -8, -8]] * 20 + [[-8, -8, gone]] * 20
    values[5] = [None, -8, -8]
    rows = [x for at, own in enumerate(values) for x in sweep(900 * at, "", "channel_dbm", own)]
    read = read_telemetry(LINK, long(*rows))
    assert_array_equal(read.readings.lit, [[1, 1, 1]] * 20 + [[1, 1, 0]] * 20)
    assert "unseen_channels" in codes(read)
