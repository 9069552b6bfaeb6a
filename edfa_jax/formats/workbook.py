"""The worksheets of an xlsx file as lines of CSV, so that one reader serves both."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files.output import to_csv

MAX_UNPACKED_BYTES = 500 * 10**6
"""It bounds the memory that a small but highly compressed file can take. `benchmarks/limits.py`
runs a workbook of this size."""
ROW_END = ";\r\n"
"""Marks a line as a worksheet's row, which may leave out its last cells but is never cut short."""


def worksheets(content: bytes, path: Path) -> Iterator[tuple[str, Iterator[str]]]:
    """Each visible worksheet's name for messages, and its rows."""
    import openpyxl

    with _reading(path), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB")
        parts = [name for name in archive.namelist() if "worksheets/" in name]
        has_formulas = any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in parts)
        with warnings.catch_warnings(action="ignore"):
            books = [
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
                for computed in ((True, False) if has_formulas else (True,))
            ]
    titles = [sheet.title for sheet in books[0].worksheets if sheet.sheet_state == "visible"]
    for title in titles:
        name = f"{path}, sheet {title}" if len(titles) > 1 else str(path)
        yield name, _lines([book[title] for book in books], path)


def _lines(views: list[Any], path: Path) -> Iterator[str]:
    """A worksheet's rows as CSV, from a view of its values and, if it has formulas, one of those.

    A formula that was never computed has no value. Its text stands in, so that it is not read as
    empty.
    """
    with _reading(path):
        for view in views:
            view.reset_dimensions()
        for rows in zip(*(view.values for view in views), strict=True):
            pairs = zip(rows[0], rows[-1], strict=True)
            cells = (typed if value is None else value for value, typed in pairs)
            yield to_csv([cells], delimiter=";", lineterminator="\r\n")[:-2] + ROW_END


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn any failure in reading a workbook into an `InputError` that names the file."""
    try:
        yield
    except Exception as error:  # openpyxl passes on whatever zip and XML parsing raise.
        raise InputError(f"{path}: cannot read this workbook ({error}). Save it as CSV.") from None
