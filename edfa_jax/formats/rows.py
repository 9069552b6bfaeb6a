"""The rows of a table, with their cells as numbers and text however they were typed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from edfa_jax.errors import InputError
from edfa_jax.files.output import plain_text
from edfa_jax.formats.times.columns import is_time_column

MAX_COLUMNS = 16_384
"""As many as an Excel worksheet has."""
_TEXT_COLUMNS = {"unit", "profile", "origin", "after", "edfaid", "systemid", "profileid"}
_NO_VALUE = {"nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\u2013", "\u2014"}
"""The ways of writing that a cell has no value."""
_SPELLING = str.maketrans({",": ".", "\u2212": "-", "\u2013": "-", "'": None, "\u200b": None})
"""Turns decimal commas and typographic minus signs into plain ones, and drops marks that mean
nothing."""
_UNIT = re.compile(r"(?<=[\d.])\s*(dbm?|thz)$")
"""A unit after a number."""
_THOUSANDS = re.compile(r"[1-9]\d?(?=,\d{3}\.\d|\.\d{3},\d| \d{3}\b)(.)[\d.,]+")
"""A number with a mark between its thousands, which is the group."""


def column_name(cell: object) -> str:
    """One spelling for a header cell: "Gain (dB)" is `gain_db`, "In 191,35" is `in_191.35`."""
    text = unicodedata.normalize("NFC", str(cell)).lower().replace(",", ".")
    return re.sub(r"[\s_\-()\[\]#\"'\ufeff\u200b]+", "_", text).strip("_")


def holds_text(column: str) -> bool:
    """Whether a column's cells are kept as they were typed, even where they look like numbers."""
    return column in _TEXT_COLUMNS or is_time_column(column)


@dataclass(frozen=True)
class TableRows:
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
        """Raise an `InputError` at the first row that `short` marks as having too few cells."""
        if short.any():
            row = short.argmax()
            raise InputError(
                f"{self.sources[row]}: the row ends after {self.widths[row]} of "
                f"{self.frame.shape[1]} cells. The file may be cut short or a cell missing."
            )

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        """Cells as (rows, columns) numbers: NaN where empty, -inf for NaN, n/a and the like."""
        values = self.parsed(columns)
        bad = np.isfinite(values) & (np.abs(values) > 1e30) | np.isposinf(values)
        self.refuse(bad, columns, "Expected a number.")
        return values

    def parsed(self, columns: Sequence[str]) -> np.ndarray:
        """Like `numbers`, but a cell that is no number gives +inf and no error."""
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


def frame_rows(frame: pd.DataFrame, name: str) -> TableRows:
    """The rows of a DataFrame, numbered from 1."""
    if any(holds_text(column_name(level)) for level in frame.index.names):
        frame = frame.reset_index()
    frame = frame.set_axis(column_names(frame.columns, name), axis=1)
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    return TableRows(name, frame, np.full(len(frame), frame.shape[1]))


def column_names(header: Iterable[object], name: str) -> list[str]:
    """The names in a header, which must all differ."""
    names = [column_name(cell) or f"unnamed:{index}" for index, cell in enumerate(header, 1)]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{name}: {len(names)} columns are over the limit of {MAX_COLUMNS}.")
    for column, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name}: the column `{column}` appears {count} times. Keep one.")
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
