"""The measurement table gives one result however it was saved, or a message with the cause."""

import csv
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edfa_jax import InputError, Measurements, read_measurements, write_measurements
from tests.edfa_jax.diagnostics import warns

CLEAN = """\
unit,profile,gain_db,tilt_db,in_191.35,in_191.4,in_193.1,out_191.35,out_191.4,out_193.1
Zürich 1,007,18.5,-1,-20.25,-21,-19.5,-1.5,-2.75,-1
Zürich 1,007,18.5,0,-22.5,,-18,-4.25,,0.5
NA,1e3,20,0.5,-24,-23.5,,-4,-3.25,
"""
ROWS = list(csv.reader(CLEAN.splitlines()))


def with_header(*pairs):
    header, body = CLEAN.split("\n", 1)
    for old, new in pairs:
        header = header.replace(old, new)
    return f"{header}\n{body}"


def workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on the bench"])
    sheet = book.create_sheet("data")
    for row in rows:
        sheet.append(row)
    book.save(content)
    return content.getvalue()


def typed(row):
    return row[:2] + [float(cell) if cell else None for cell in row[2:]]


SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"([\w-]+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "windows 1252": CLEAN.encode("cp1252"),
    "utf 16": CLEAN.replace(",", "\t").encode("utf-16"),
    "spaces": CLEAN.replace(",", " , "),
    "titles": f"Bench run in 1550 nm light; 3 rows\n\nsep=,\n{CLEAN}# the end\n",
    "units row": CLEAN.replace("\n", "\n,,dB,dB,dBm,dBm,dBm,dBm,dBm,dBm\n", 1),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trimmed last cell": CLEAN.removesuffix(",\n"),
    "reversed columns": "\n".join(",".join(row[::-1]) for row in ROWS),
    "repeated header": CLEAN + CLEAN.split("\n")[0] + "\n",
    "spelled out": with_header(("gain_db", "Gain (dB)"), ("in_", "IN "), ("unit", "Unit")),
    "ghz": with_header(("191.35", "191350"), ("191.4", "191400"), ("193.1", "193100GHz")),
    "nm": with_header(("191.35", "1566.72"), ("191.4", "1566.31"), ("193.1", "1552.52 nm")),
    "split accent": CLEAN.replace("ü", "u\u0308", 1),
    "noise on dark channels": CLEAN.replace("-4.25,,", "-4.25,-25,"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "one typographic minus": CLEAN.replace("-21", "\u221221"),
    "nan for dark": CLEAN.replace(",,", ",NaN,").replace(",\n", ",NaN\n"),
    "sentinel for dark": CLEAN.replace(",,", ",-99,").replace(",\n", ",-99\n"),
    "xlsx": workbook([["Title"], [], ROWS[0], *map(typed, ROWS[1:])]),
}
REFUSED = {
    "": "empty",
    CLEAN.split("\n")[0]: "no rows",
    CLEAN[:-11]: "row 4: the row ends after",
    CLEAN.replace("-2.75", "NaN"): "row 2, column out_191.4: found `NaN`",
    CLEAN.replace("-21", "nan"): "row 2, column in_191.4",
    CLEAN.replace("-21", "inf"): "row 2, column in_191.4",
    CLEAN.replace("-18", "-1 8"): "row 3, column in_193.1",
    CLEAN.replace("-2.75", "-2,75"): "decimal commas",
    CLEAN.replace(",20,", ",,"): "row 4, column gain_db: the cell is empty",
    CLEAN.replace("NA,", ","): "row 4, column unit",
    CLEAN + "Total,,57,-0.5,,,,,,\n": "summary",
    with_header(("gain_db", "gian_db")): "Did you mean `gain_db`",
    with_header(("tilt_db", "tilt")): "Did you mean `tilt_db`",
    with_header(("tilt_db", "output_power_dbm")): "not both",
    with_header(("in_191.4", "in_191350")): "same channel",
    with_header(("out_191.4", "out_191.45")): "no `in_` column",
    with_header(("191.4", "2")): "optical channel",
    with_header(("in_191.4", "in_191.4_mw")): "in dBm",
    with_header(("in_1", "x_"), ("out_", "in_"), ("x_", "out_1")): "swapped",
    "gain_db,in_193,in_194,out_193,out_194\n18,0.01,0.02,0.63,1.3": "linear",
    "output_power_dbm,in_193,in_194,out_193,out_194\n15,0.5,0.5,15,16.6": "linear",
    CLEAN.replace("NA,", "zürich 1,"): "row 4: the unit `zürich 1` looks like `Zürich 1`",
    CLEAN.replace("NA,", "# Zürich 1,"): "To leave a row out",
    CLEAN.replace(",-21,", ",,"): "row 2, column in_191.4: the cell is empty. That marks a dark",
    with_header(("unit", "Serial No.")): "Did you mean `unit`",
    with_header(("tilt_db", "set_gain_tilt")): "`set_gain_tilt`. Did you mean `tilt_db`",
    "output_loss_db,in_193,out_193\n1,0,0\n,0,1": "row 3, column output_loss_db",
    'pump_ma,in_193,out_193\n"1,200",-9,9': "no mark between thousands",
    "pump_current_ma,in_193,out_193\n90,-9,9": "Did you mean `pump_ma`",
    "a,b\n1,2": "no measurements recognized",
}


def read(tmp_path, content, **options):
    path = tmp_path / "bench.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_measurements(path, **options)


def assert_clean(data):
    assert data.frequency_thz.tolist() == [191.35, 191.4, 193.1]
    assert (list(data.unit), list(data.profile)) == (
        ["Zürich 1"] * 2 + ["NA"],
        ["007"] * 2 + ["1e3"],
    )
    assert (data.gain_db.tolist(), data.tilt_db.tolist()) == ([18.5, 18.5, 20], [-1, 0, 0.5])
    assert data.input_dbm[data.lit].tolist() == [-20.25, -21, -19.5, -22.5, -18, -24, -23.5]
    assert data.output_dbm[data.lit].tolist() == [-1.5, -2.75, -1, -4.25, 0.5, -4, -3.25]
    assert (data.measured == data.lit).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_gives_the_clean_result(form, tmp_path):
    assert_clean(read(tmp_path, SAVED[form]))


def test_a_dataframe_gives_the_clean_result():
    frame = pd.DataFrame(map(typed, ROWS[1:]), columns=ROWS[0])
    assert_clean(read_measurements(frame))
    assert_clean(read_measurements(frame.convert_dtypes().set_index("unit")))


@pytest.mark.parametrize(("content", "cause"), REFUSED.items(), ids=list(REFUSED.values()))
def test_a_refusal_names_the_file_and_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"bench\.csv.*{re.escape(cause)}"):
        read(tmp_path, content)


def test_a_launch_of_positive_dbm_is_not_taken_for_linear(tmp_path):
    data = read(tmp_path, "in_193,in_194,out_193,out_194,after\n1,1.5,0.5,0.7,4")
    assert (list(data.unit), list(data.after), data.named.any()) == (["bench"], ["4"], False)


def test_prediction_input_never_reads_outputs_and_keeps_dark_rows(tmp_path):
    data = read(tmp_path, CLEAN.replace("-2.75", "junk") + "b,,18,0,,,,,,\n", outputs=False)
    assert (len(data), data.measured.any()) == (4, False)


def test_a_formula_without_a_value_is_not_a_dark_channel(tmp_path):
    with pytest.raises(InputError, match="=A1"):
        read(tmp_path, workbook([ROWS[0], ["a", "b", 18, 0, "=A1", -20, -20, -2, -2, -2]]))


def test_worksheets_that_name_no_unit_are_units_of_their_own(tmp_path):
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as book:
        for title in ("east", "west"):
            pd.DataFrame({"gain_db": [18], "in_193": -20}).to_excel(book, sheet_name=title)
    assert read_measurements(tmp_path / "lab.xlsx").units == ("lab-east", "lab-west")


def test_input_past_the_limits_is_refused(tmp_path):
    header = ",".join(f"in_{180_000 + 2 * index}" for index in range(4001))
    with pytest.raises(InputError, match="at most 4000 channels"):
        read(tmp_path, f"{header}\n" + "-20," * 4001)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(10**9 + 1)
    with pytest.raises(InputError, match="limit of 1000 MB"):
        read_measurements(tmp_path / "huge.csv")
    wide = Measurements.from_arrays(180 + np.arange(3999) / 500, np.zeros((1, 3999)))
    long = Measurements.from_arrays([193], np.zeros((10_000, 1)))
    with pytest.raises(InputError, match="limit of 10,000 for 4000 channels"):
        read_measurements(wide, long)


def test_a_folder_names_the_files_that_it_skips(tmp_path):
    (tmp_path / "notes.txt").write_text("measured on Monday")
    (tmp_path / "bench.csv").write_text(CLEAN, "utf-8")
    with warns("file_skipped", "notes.txt"):
        assert_clean(read_measurements(tmp_path))


def test_a_folder_skips_predictions_and_names_files_that_it_takes_as_one_unit(tmp_path):
    data = read(tmp_path, CLEAN)
    write_measurements(data, tmp_path / "predicted.csv", np.ones(data.lit.shape))
    with warns("file_skipped", "predicted.csv"):
        assert_clean(read_measurements(tmp_path))
    for name in ("east", "west"):
        (tmp_path / "lab" / name).mkdir(parents=True)
        (tmp_path / "lab" / name / "sweep.csv").write_text("gain_db,in_193,out_193\n18,-20,-2")
    with warns("same_file_name", "2 files.*`sweep`"):
        read_measurements(tmp_path / "lab")


@pytest.mark.parametrize("typed", ["1,200.5", "1.200,5", "1\xa0200,5"])
def test_a_pump_may_have_its_thousands_marked(typed, tmp_path):
    assert read(tmp_path, f"pump_mw;in_193;out_193\n{typed};-9;9").pump_mw == 1200.5


NAMES = st.text(st.sampled_from("aÄ1 ,;\"'=+-@#<>\n"), min_size=1).map(str.strip).filter(bool)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), NAMES | st.sampled_from(["=1+1", "<script>", "Total", "nan"]), NAMES)
def test_what_is_written_reads_back_and_holds_no_formula(tmp_path_factory, seed, unit, profile):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "out.csv"
    shape = random.integers(1, 7, 2)
    inputs = np.where(random.random(shape) < 0.8, random.uniform(-50, -5, shape), np.nan)
    data = Measurements.from_arrays(
        186 + random.uniform(0.01, 1, shape[1]).cumsum(),
        inputs,
        inputs + random.normal(20, 0.5, shape),
        noise_figure_db=random.uniform(4, 7, shape),
        gain_db=20,
        tilt_db=random.normal(size=shape[0]),
        unit=unit,
        profile=profile,
        simulated=random.random(shape[0]) < 0.5,
    )
    write_measurements(data, path)
    back = read_measurements(path)
    for name in ("frequency_thz", "input_dbm", "output_dbm", "noise_figure_db", "tilt_db"):
        np.testing.assert_allclose(getattr(back, name), getattr(data, name), atol=6e-5, rtol=0)
    for name in ("unit", "profile", "simulated", "lit"):
        assert (getattr(back, name) == getattr(data, name)).all()
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("sample_bytes", [20, 44, 46, 48, 1000])
def test_the_encoding_is_told_from_a_part_of_a_long_file(
    encoding, sample_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr("edfa_jax.files.text._SAMPLE_BYTES", sample_bytes)
    text = "unit,gain_db,in_193\n" + "west,18,-20\n" + "Förstärker,18,-20\n" * 5
    (tmp_path / "long.csv").write_text(text, encoding)
    assert read_measurements(tmp_path / "long.csv").units == ("Förstärker", "west")
