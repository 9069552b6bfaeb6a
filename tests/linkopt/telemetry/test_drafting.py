"""Drafted maps, and the logs of real and simulated lines that they make readable."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linkopt
from benchmarks import field_logs
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Quantity
from tests.linkopt.telemetry.small_line import line, rows_of


@pytest.mark.parametrize(
    ("name", "more", "rows"),
    [("santanna", (), 89_502), ("counters", (), 96 * 14), ("alibaba", (1, "Z"), 344)],
)
def test_a_draft_reads_an_export_as_its_written_map_does(shared, name, more, rows):
    link, path, names = getattr(field_logs, name)(shared, *more)
    draft = tomllib.loads(linkopt.draft_map(link, path)) | {"modulation": names.modulation}
    drafted, written = (read_telemetry(link, path, map=own) for own in (draft, names))
    assert drafted.monitors == written.monitors
    assert_array_equal(drafted.readings.value_db, written.readings.value_db)
    assert (written.readings.size, written.diagnostics) == (rows, [])


def test_a_measured_ber_gives_the_gsnr_of_its_curve(shared):
    """The table's GSNR was worked out apart from this code, and by another interpolation."""
    link, path, names = field_logs.alibaba(shared, 1, "Z")
    known = pd.read_csv(shared / "cases/telemetry/production_gsnr.csv").filter(like="gsnr")
    assert_allclose(read_telemetry(link, path, map=names).readings.value_db, known, atol=0.04)


def test_the_command_guesses_unknown_headers_from_their_cells(tmp_path, command):
    linkopt.save(line(None), tmp_path / "link.toml")
    (tmp_path / "pm.csv").write_text(
        "Wann,Gerät,Zähler,Art,Kanal,Wert\n"
        '2026-03-01 08:00,"Nord ""EDFA"" 10",rxPower,mean,,-24\n'
        "2026-03-01 08:00,Nord EDFA 9,rxPower,mean,,-23\n"
        "2026-03-01 08:00,Nord EDFA 9,laserBias,mean,,300\n"
        "2026-03-01 08:00,Monitor,chPower,mean,193100,-8\n"
        "2026-03-01 08:00,card-Z,preFecBer,mean,193100,0.001\n",
        "utf-8",
    )
    paths = [tmp_path / name for name in ("link.toml", "pm.csv", "map.toml")]
    status, out, _ = command("linkopt", "draft-map", *paths[:2], "-o", paths[2], "--json")
    open_lines = [row.split(" =")[0] for row in json.loads(out)["settle"] if row.startswith("#")]
    assert (status, open_lines) == (0, ["# modulation", '# "Monitor"'])
    text = paths[2].read_text("utf-8").replace('# modulation = ""', 'modulation = "qpsk"')
    paths[2].write_text(text.replace('# "Monitor" = ""', '"Monitor" = "amp1"'), "utf-8")
    read = read_telemetry(line(None), paths[1], map=paths[2])
    assert [rows_of(read, at, Quantity.TOTAL).value_db[0, 0] for at in (1, 3)] == [-23, -24]
    assert (len(read.monitors), read.time[0]) == (4, np.datetime64("2026-03-01T08:00"))
    assert command("linkopt", "draft-map", *paths[:2], "-o", paths[2])[0] == 2
