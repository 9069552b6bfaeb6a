"""Writing the measurement table."""

import csv
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike, spreadsheet_text, to_csv, writing
from edfa_jax.formats.table import EXTRAS
from edfa_jax.progress import counted

_READINGS_AT_ONCE = 200_000
"""Records times channels that are formatted at a time, which bounds the memory."""
_DECIMALS = 4
"""Readings are written to 0.0001 dB, far finer than any instrument reads."""


def write_measurements(
    data: Measurements,
    path: PathLike,
    std_db: ArrayLike | None = None,
    *,
    notes: Mapping[str, Iterable[str]] | None = None,
) -> None:
    """Write records as a comma-separated UTF-8 table, which `read_measurements` reads.

    Readings are written to 0.0001 dB, and dark channels are left empty. Optional columns that would
    be empty throughout are left out.

    Args:
        data: The records.
        path: The CSV file to write.
        std_db: Standard deviations for `std_` columns, (records, channels).
        notes: More columns of text by name, each with a cell per record.

    Raises:
        InputError: If the name is that of an Excel file.
    """
    if str(path).lower().endswith((".xlsx", ".xls")):
        raise InputError(f"{path}: tables are written as CSV. Give a name that ends in .csv.")
    with writing(path) as scratch, scratch.open("wb") as file:
        file.writelines(table_lines(data, std_db, notes))


def table_lines(
    data: Measurements,
    std_db: ArrayLike | None = None,
    notes: Mapping[str, Iterable[str]] | None = None,
) -> Iterator[bytes]:
    """The lines that `write_measurements` writes."""
    labels = {spreadsheet_text(name): _cells(values) for name, values in _labels(data).items()}
    if std_db is None and len(data.units) == 1 and not data.named.any():
        # Written down, a name that only stood in would pass for a stated one.
        labels["unit"] = [""] * len(data)
    labels |= {name: list(map(spreadsheet_text, cells)) for name, cells in (notes or {}).items()}
    spectra = _spectra(data, std_db)
    header = [*labels, *_channel_columns(data, spectra)]
    yield next(_label_cells([[name] for name in header])) + b"\n"
    starts = range(0, len(data), step := _READINGS_AT_ONCE // max(len(data.frequency_thz), 1))
    for start in counted("Writing", starts, len(starts)):
        rows = slice(start, start + step)
        values = np.hstack([np.where(data.lit[rows], s[rows], np.nan) for s in spectra.values()])
        labeled = _label_cells([column[rows] for column in labels.values()])
        numbers = _number_cells(values, unrounded="ber" in spectra)
        yield from (a + b for a, b in zip(labeled, numbers, strict=True))


def table_dataframe(data: Measurements, std_db: ArrayLike | None = None) -> pd.DataFrame:
    """The table that `write_measurements` writes, unrounded and with NaN for dark channels."""
    spectra = _spectra(data, std_db)
    values = np.hstack([np.where(data.lit, spectrum, np.nan) for spectrum in spectra.values()])
    channels = pd.DataFrame(values, columns=_channel_columns(data, spectra))
    return pd.concat([pd.DataFrame(_labels(data)), channels], axis=1)


def _spectra(data: Measurements, std_db: ArrayLike | None) -> dict[str, np.ndarray]:
    """The arrays that take a column per channel, by the prefix of those columns."""
    spectra = {"in": data.input_dbm, "out": data.output_dbm}
    if not data.measured.any() and std_db is None:
        del spectra["out"]
    for kind, field in EXTRAS.items():
        if (values := getattr(data, field)) is not None:
            spectra[kind] = values
    if std_db is not None:
        spectra["std"] = np.asarray(std_db)
    return spectra


def _channel_columns(data: Measurements, prefixes: Iterable[str]) -> list[str]:
    """Names such as `in_191.35`, for each prefix and channel."""
    channels = [np.format_float_positional(thz, 6, trim="0") for thz in data.frequency_thz]
    return [f"{prefix}_{channel}" for prefix in prefixes for channel in channels]


def _labels(data: Measurements) -> dict[str, np.ndarray]:
    """The columns that describe each record: `unit`, and the others that are not empty."""
    tilted = ~np.isnan(data.gain_db) | (data.tilt_db != 0)
    columns = {
        "profile": data.profile,
        "origin": np.where(data.simulated, "simulated", ""),
        "time": data.time,
        "after": data.after,
        "gain_db": data.gain_db,
        "tilt_db": np.where(tilted, data.tilt_db, np.nan),
        "output_power_dbm": data.output_power_dbm,
        "gain_as_read": np.where(data.gain_as_read, "yes", ""),
        "pump_mw": data.pump_mw,
        "pump_ma": data.pump_ma,
        "total_out_dbm": data.total_out_dbm,
        **data.element_settings,
    }
    filled = {name: values for name, values in columns.items() if not _is_empty(values)}
    return {"unit": data.unit, **filled}


def _is_empty(column: np.ndarray) -> bool:
    """Whether a column of numbers, times or text holds nothing."""
    return bool((np.isnan(column) if column.dtype.kind in "fM" else column == "").all())


def _cells(column: np.ndarray) -> list[str]:
    """A column of numbers, times or text as the cells of a CSV file."""
    if column.dtype.kind == "f":
        return ["" if math.isnan(value) else f"{value:.10g}" for value in column.tolist()]
    if column.dtype.kind == "M":
        return [t.removesuffix(".000").replace("NaT", "") for t in column.astype(str).tolist()]
    return list(map(spreadsheet_text, column.tolist()))


def _label_cells(columns: list[list[str]]) -> Iterator[bytes]:
    """Each row of some columns of text as CSV, with no line ending."""
    for row in zip(*columns, strict=True):
        # A spreadsheet set to semicolons or tabs would start a new cell inside unquoted text.
        risky = any(mark in "".join(row) for mark in ";\t#")
        quoting = csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL
        text = to_csv([row], quoting=quoting, lineterminator="\r\n")  # Either end is then quoted.
        yield text[:-2].encode(errors="backslashreplace")


def _number_cells(values: np.ndarray, unrounded: bool = False) -> list[bytes]:
    """Each row of numbers as CSV that starts with a comma and ends the line. NaN is left empty.

    The digits are laid out in an array, which is ten times as fast as formatting each number.
    """
    if unrounded or (np.abs(values) >= 999).any():
        cells = np.where(np.isnan(values), "", values.astype(str))
        return [f",{','.join(row)}\n".encode() for row in cells]
    present = ~np.isnan(values)
    scaled = np.rint(np.where(present, values, 0).astype(float) * 10**_DECIMALS).astype(np.int32)
    rest = np.abs(scaled)
    point = 5  # A cell is a comma, a sign, three digits, the point and the decimals; 0 is no byte.
    chars = np.zeros((point + 1 + _DECIMALS, *values.shape), np.uint8)
    chars[0], chars[1] = ord(","), (scaled < 0) * np.uint8(ord("-"))
    shown = np.zeros(values.shape, bool)
    for place in range(len(chars) - 1, 1, -1):
        if place == point:
            chars[place] = shown * np.uint8(ord("."))
            continue
        quotient = rest // 10
        digit = (rest - 10 * quotient).astype(np.uint8)
        if place > point:
            shown |= digit > 0
        else:
            shown = present if place == point - 1 else rest > 0
        chars[place], rest = (digit + ord("0")) * shown, quotient
    rows = np.moveaxis(chars, 0, -1).reshape(len(values), -1)
    return [row.tobytes().translate(None, b"\0") + b"\n" for row in rows]
