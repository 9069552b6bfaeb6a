"""Rows and columns out of CSV and xlsx files, as people save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from edfa_jax.errors import InputError
from edfa_jax.files.output import plain_text
from edfa_jax.files.text import as_lines
from edfa_jax.formats import times
from edfa_jax.formats.workbook import ROW_END, worksheets

MAX_COLUMNS = 16_384
MAX_TITLE_LINES = 200
TEXT_COLUMNS = {
    "unit",
    "profile",
    "origin",
    "after",
    "edfaid",
    "systemid",
    "profileid",
    *times.COLUMNS,
}
_CELLS_PER_BLOCK = 2_000_000
_SEPARATORS = ";\t,| "
_NO_VALUE = {"nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\u2013", "\u2014"}
_SPELLING = str.maketrans({",": ".", "\u2212": "-", "\u2013": "-", "'": None, "\u200b": None})
_UNIT = re.compile(r"(?<=[\d.])\s*(dbm?|thz)$")
_THOUSANDS = re.compile(r"[1-9]\d?(?=,\d{3}\.\d|\.\d{3},\d| \d{3}\b)(.)[\d.,]+")
_UNITS_ROW = re.compile(r"[^\w]*+((dbm?|thz|ghz|nm|mw|ma|utc|text)[^\w]++)*", re.IGNORECASE)
_SUMMARY_ROW = re.compile(r'"?(totals?|sum|average|mean):?"?\s*[;,|\t]', re.IGNORECASE)

Recognizer = Callable[[str], object]
"""Says whether a column name, as `column_name` spells it, marks the header of a table."""


def column_name(cell: object) -> str:
    """One spelling for a header cell: "Gain (dB)" is `gain_db`, "In 191,35" is `in_191.35`."""
    text = str(cell).lower().replace(",", ".")
    return re.sub(r"[\s_\-()\[\]#\"'\ufeff\u200b]+", "_", text).strip("_")


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table. The frame's index holds their numbers in the file."""

    name: str
    frame: pd.DataFrame
    widths: np.ndarray
    """How many cells each row had. The frame pads short rows with empty cells."""

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    @property
    def sources(self) -> list[str]:
        """Where each row stands."""
        return [f"{self.name}, row {row}" for row in self.frame.index]

    def refuse(self, bad: np.ndarray, columns: Sequence[str], problem: str) -> None:
        """Raise at the first cell marked in `bad`, of shape (rows, columns) or (rows,)."""
        if bad.any():
            row, index = np.argwhere(bad.reshape(len(bad), -1))[0]
            cell = self.frame[columns[index]].iloc[row]
            found = "the cell is empty" if pd.isna(cell) else f"found `{str(cell)[:40]}`"
            place = f"{self.name}, row {self.frame.index[row]}, column {columns[index]}"
            raise InputError(f"{place}: {found}. {problem}")

    def absent(self, columns: Sequence[str]) -> np.ndarray:
        """The cells that lie past the end of a short row."""
        return self.frame.columns.get_indexer(columns)[None, :] >= self.widths[:, None]

    def refuse_short(self, short: np.ndarray) -> None:
        """Raise at the first row marked in `short`."""
        if short.any():
            row = short.argmax()
            raise InputError(
                f"{self.sources[row]}: the row ends after {self.widths[row]} of "
                f"{self.frame.shape[1]} cells. The file may be cut short or a cell missing."
            )

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        """Cells as (rows, columns) numbers: NaN where empty, -inf for NaN, n/a and the like."""
        values = np.empty((len(columns), len(self.frame)))
        for index, column in enumerate(columns):
            cells = self.frame[column]
            if cells.dtype.kind in "fiu":
                values[index] = cells.to_numpy(float, na_value=np.nan)
            else:
                codes, distinct = pd.factorize(cells)
                if column.endswith(("_mw", "_ma")):  # A cell may repeat its column's unit.
                    distinct = [str(c).lower().strip().removesuffix(column[-2:]) for c in distinct]
                values[index] = np.array([*map(parse_number, distinct), np.nan])[codes]
        bad = np.isfinite(values) & (np.abs(values) > 1e30) | np.isposinf(values)
        self.refuse(bad.T, columns, "Expected a number.")
        return values.T

    def finite(self, column: str, default: float | None = None) -> np.ndarray:
        """A column of numbers. Without a default, it must be there and have no empty cell."""
        if default is not None and column not in self:
            return np.full(len(self.frame), default)
        values = self.numbers([self.present(column)])[:, 0]
        bad = ~np.isfinite(values) if default is None else np.isinf(values)
        self.refuse(bad, [column], "Expected a number.")
        return values if default is None else np.where(np.isnan(values), default, values)

    def texts(self, column: str, required: bool = False) -> np.ndarray:
        """A column of text, with "" for an empty cell."""
        if not required and column not in self:
            return np.full(len(self.frame), "", object)
        codes, distinct = pd.factorize(self.frame[self.present(column)])
        cells = (plain_text(str(cell).replace("\xa0", " ").strip()) for cell in distinct)
        values = np.array([*cells, ""], object)[codes]
        self.refuse((values == "") & required, [column], "Fill it in on every row.")
        return values

    def present(self, column: str) -> str:
        """The name of a column that must be there."""
        if column not in self:
            raise InputError(f"{self.name}: the column `{column}` is missing.")
        return column


def frame_block(frame: pd.DataFrame, name: str) -> Block:
    """A DataFrame as one block, with rows numbered from 1."""
    if TEXT_COLUMNS & {column_name(level) for level in frame.index.names}:
        frame = frame.reset_index()
    frame = frame.set_axis(_names(frame.columns, name), axis=1)
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    return Block(name, frame, np.full(len(frame), frame.shape[1]))


def read_blocks(
    content: bytes, path: Path, marks_header: Recognizer, text_columns: Iterable[str] = ()
) -> Iterator[Block]:
    """The rows under the header of each table in a file. A file with no header yields nothing."""
    texts = TEXT_COLUMNS.union(text_columns)
    for name, lines in _sheets(content, path):
        try:
            yield from _blocks(name, enumerate(lines, 1), marks_header, texts)
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(f"{name}: the table is damaged ({error}). Check its quotes.") from None


def text_lines(content: bytes, path: Path) -> Iterator[str]:
    """The lines of a text file, or the rows of a workbook as CSV."""
    return (line for _, lines in _sheets(content, path) for line in lines)


def _sheets(content: bytes, path: Path) -> Iterable[tuple[str, Iterator[str]]]:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: this is an old or locked Excel file. Save it as xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return worksheets(content, path)
    return [(str(path), as_lines(content, path))]


def _blocks(
    name: str, lines: Iterator[tuple[int, str]], marks_header: Recognizer, texts: set[str]
) -> Iterator[Block]:
    for _, line in itertools.islice(lines, MAX_TITLE_LINES):
        if len(line) > 64 * MAX_COLUMNS:
            raise InputError(f"{name}: a line is too long for a table of {MAX_COLUMNS} columns.")
        splits = {
            separator: _split([line.removeprefix("# ")], separator) for separator in _SEPARATORS
        }
        marks = {s: sum(bool(marks_header(column_name(c))) for c in splits[s]) for s in splits}
        separator = max(marks, key=marks.__getitem__)
        if marks[separator] and not _is_title(splits[separator], separator, marks[separator]):
            break
    else:
        return
    header = splits[separator]
    while not header[-1].strip():
        header.pop()
    names = _names(header, name)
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
            dtype=dict.fromkeys(texts, str),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            low_memory=False,
        )
        block = Block(name, frame.set_axis(list(numbers)), np.array(widths))
        yield block
    if block is None:
        raise InputError(f"{name}: there are no rows under the header.")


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
            line = _join(cells[:width] + [""] * (width - len(cells)), separator)
        yield number, count, line
    if 0 < len(summaries) < min(total, 4):
        raise InputError(
            f"{name}, row {summaries[0]}: this looks like a summary of the other rows, "
            "not a measurement. Delete the row."
        )


def _split(lines: Iterable[str], separator: str) -> list[str]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def _join(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _names(header: Iterable[object], name: str) -> list[str]:
    names = [column_name(cell) or f"unnamed:{index}" for index, cell in enumerate(header, 1)]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{name}: {len(names)} columns are over the limit of {MAX_COLUMNS}.")
    for column, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name}: the column `{column}` stands {count} times. Keep one.")
    return names


def parse_number(cell: object) -> float:
    """A typed number: NaN if empty, -inf for NaN, n/a and the like, +inf if unreadable."""
    text = unicodedata.normalize("NFKC", str(cell)).strip().lower()
    if text in _NO_VALUE:
        return -np.inf
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(_UNIT.sub("", text.translate(_SPELLING).replace("_", "?"))) if text else np.nan
    except ValueError:
        return np.inf
