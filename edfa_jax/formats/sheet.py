"""Rows and columns out of CSV and xlsx files, as people save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from edfa_jax.errors import InputError
from edfa_jax.files.output import to_csv
from edfa_jax.files.text import as_lines
from edfa_jax.formats.rows import MAX_COLUMNS, TableRows, column_name, column_names, holds_text
from edfa_jax.formats.workbook import ROW_END, worksheets

MAX_TITLE_LINES = 200
"""The header is looked for in this many lines. A judgment: more than any title block, and few
enough to pass over another kind of file quickly."""
_CELLS_PER_BLOCK = 2_000_000
"""Cells that are parsed at a time, which bounds the memory."""
_SEPARATORS = ";\t,| "
_UNITS_ROW = re.compile(r"[^\w]*+((dbm?|thz|ghz|nm|mw|ma|utc|text)[^\w]++)*", re.IGNORECASE)
"""A row that holds nothing but units."""
_SUMMARY_ROW = re.compile(r'"?(totals?|sum|average|mean):?"?\s*[;,|\t]', re.IGNORECASE)
"""A row that begins with a word such as "Total"."""

Recognizer = Callable[[str], object]
"""Says whether a column name, as `column_name` spells it, marks the header of a table."""


def read_blocks(
    content: bytes,
    path: Path,
    marks_header: Recognizer,
    text_columns: Iterable[str] = (),
    least_marks: int = 1,
) -> Iterator[TableRows]:
    """The rows under the header of each table in a file. A file with no header yields nothing.

    The header is the first line in which `marks_header` knows `least_marks` cells.
    """
    texts = set(text_columns)
    for name, lines in _sheets(content, path):
        try:
            yield from _blocks(name, enumerate(lines, 1), marks_header, texts, least_marks)
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(f"{name}: the table is damaged ({error}). Check its quotes.") from None


def has_header(content: bytes, path: Path, marks_header: Recognizer) -> bool:
    """Whether `read_blocks` would find a table in a file. No rows are parsed."""
    with suppress(csv.Error):
        sheets = _sheets(content, path)
        return any(_header(name, enumerate(lines), marks_header, 1) for name, lines in sheets)
    return False


def text_lines(content: bytes, path: Path) -> Iterator[str]:
    """The lines of a text file, or the rows of a workbook as CSV."""
    return (line for _, lines in _sheets(content, path) for line in lines)


def _sheets(content: bytes, path: Path) -> Iterable[tuple[str, Iterator[str]]]:
    """Each table's name for messages, and its lines. A text file has one, and a workbook one per
    sheet."""
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: this is an old or locked Excel file. Save it as xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return worksheets(content, path)
    return [(str(path), as_lines(content, path))]


def _blocks(
    name: str,
    lines: Iterator[tuple[int, str]],
    marks_header: Recognizer,
    texts: set[str],
    least_marks: int,
) -> Iterator[TableRows]:
    """Find one table's header and separator, and then parse its rows a block at a time."""
    if not (found := _header(name, lines, marks_header, least_marks)):
        return
    line, separator, header = found
    while not header[-1].strip():
        header.pop()
    names = column_names(header, name)
    rows = _rows(name, lines, separator, len(names), line)
    block = None
    while batch := list(itertools.islice(rows, _CELLS_PER_BLOCK // len(names))):
        numbers, widths, body = zip(*batch, strict=True)
        comma = separator != "," and re.search(r"\d,\d", body[0])
        frame = pd.read_csv(
            io.BytesIO("".join(body).encode()),
            sep=separator,
            decimal="," if comma else ".",
            names=names,
            dtype=dict.fromkeys([*texts, *filter(holds_text, names)], str),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            low_memory=False,
        )
        block = TableRows(name, frame.set_axis(list(numbers)), np.array(widths))
        yield block
    if block is None:
        raise InputError(f"{name}: there are no rows under the header.")


def _header(
    name: str, lines: Iterator[tuple[int, str]], marks_header: Recognizer, least_marks: int
) -> tuple[str, str, list[str]] | None:
    """Read up to a table's header, and give its line, its separator and its cells."""
    for _, line in itertools.islice(lines, MAX_TITLE_LINES):
        if len(line) > 64 * MAX_COLUMNS:
            raise InputError(f"{name}: a line is too long for a table of {MAX_COLUMNS} columns.")
        splits = {
            separator: _split([line.removeprefix("# ")], separator) for separator in _SEPARATORS
        }
        marks = {s: sum(bool(marks_header(column_name(c))) for c in splits[s]) for s in splits}
        separator = max(marks, key=marks.__getitem__)
        count = marks[separator]
        if count >= least_marks and not _is_title(splits[separator], separator, count):
            return line, separator, splits[separator]
    return None


def _is_title(cells: list[str], separator: str, marks: int) -> bool:
    """Whether a line only mentions a column, as "Taken in 1550 nm light" might."""
    return separator == " " and 3 * marks < len(cells)


def _rows(
    name: str, lines: Iterator[tuple[int, str]], separator: str, width: int, header: str
) -> Iterator[tuple[int, int, str]]:
    """Each row's number, its count of cells, and its text with exactly `width` cells."""
    total, summaries = 0, []
    for number, line in lines:
        if "\0" in line:
            raise InputError(f"{name}, row {number}: the file is damaged; it holds zero bytes.")
        line = line.removeprefix("\ufeff")
        count = line.count(separator) + 1
        if line == header or not line.strip(f'{separator} \t\r\n"\xa0\x1a'):
            continue
        if line.startswith("#") and line.rstrip(f"{separator}\r\n").count(separator) < width // 2:
            continue
        if _UNITS_ROW.fullmatch(line) and line.count('"') % 2 == 0:
            continue
        total += 1
        if _SUMMARY_ROW.match(line):
            summaries.append(number)
        if count != width or '"' in line or separator == " " or line.endswith(ROW_END):
            cells = _split(itertools.chain([line], (more for _, more in lines)), separator)
            count = width if line.endswith(ROW_END) else len(cells)
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{name}, row {number}: the row has {len(cells)} cells and the header {width}. "
                    "With decimal commas, separate the cells by semicolons."
                )
            if separator == " " and count != width:
                raise InputError(
                    f"{name}, row {number}: the row has {count} of {width} cells. "
                    "Spaces cannot mark an empty cell: separate the cells by commas."
                )
            line = to_csv([cells[:width] + [""] * (width - len(cells))], delimiter=separator)
        yield number, count, line
    if 0 < len(summaries) < min(total, 4):
        raise InputError(
            f"{name}, row {summaries[0]}: this looks like a summary of the other rows, "
            "not a measurement. Delete the row."
        )


def _split(lines: Iterable[str], separator: str) -> list[str]:
    """The cells of the first row in some lines. A quoted cell may run over several lines."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
