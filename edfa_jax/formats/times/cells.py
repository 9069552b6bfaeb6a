"""Dates and times, as people, loggers and spreadsheets write them.

pandas parses them. It would guess the order of 26-03-20, drop a zone such as EST and fill in a
missing year, so each cell is first split into a whole date, a time of day and a zone.
"""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import TIME_TYPE
from edfa_jax.errors import InputError
from edfa_jax.formats.rows import TableRows
from edfa_jax.formats.times.columns import ZONE_COLUMNS, TimeHeader, preference, read_header
from edfa_jax.formats.times.date_order import Refusal, year_first
from edfa_jax.formats.times.zones import AMBIGUOUS, find_zone

_ADVICE = "Write times like 2026-03-01 08:00."
_NO_DATE = "Expected a date with its year, and then any time of day."
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CELL = re.compile(
    rf"""
    (?: (?:mon|tue|wed|thu|fri|sat|sun)[a-z]* [.,\ ]+ )?
    (?P<date>
        20\d{{6}}
      | \d{{1,4}} [./-]\ ? \d\d? [./-]\ ? \d{{1,4}}
      | \d{{1,4}} [./\ -]* {_MONTH} [.,/\ -]* \d{{1,4}}
      | {_MONTH} [./\ -]* \d\d? [.,/\ -]+ (?:\d\d){{1,2}}
    )\.?
    (?:
        (?: ,?\ (?:at\ |-\ )? | [t_,] | (?<=\d{{4}})[:-] | (?<=\d{{8}}) )
        (?P<hour>\d\d?)
        (?:
            (?P<mark> : | [.h](?=\d\d) | -(?=\d\d-) | (?<=\d\d)(?=\d\d) )  # The last is 0830.
            (?P<minute>\d\d?)
            (?: (?P=mark) (?P<second>\d\d?) (?:[.,:](?P<fraction>\d+))? )?
          | (?!-)  # An hour alone. In 08-10, the 10 could be minutes or an offset.
        )
        \ ? (?P<half>[ap]\.?m\b\.?)?
        \ ? (?P<zone>[a-z(\[+\u2212-].*)?
    )?
    """,
    re.VERBOSE,
)
"""A date, then perhaps a time of day and a zone, in lower case."""
_YEAR_AFTER_CLOCK = re.compile(rf"(.*{_MONTH} \d\d?) (\d\d?:\d\d.*) (\d{{4}})")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b(?: of)?")
"""The ending of "14th"."""
_CLOCK = re.compile(r"\d\d?(:\d.*|([.h]\d\d){1,2}| ?[ap]\.?m\b.*)", re.IGNORECASE)
"""A time of day with no date."""
_NUMBER = re.compile(r"[1-9]\d*([.,]\d*)?")
_DATE_AND_HOUR = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d")
"""Ten digits such as 2026031417, which would otherwise pass for Unix time."""
_SPREADSHEET_DAYS = (36_526, 73_051)
_UNIX_S = (946e6, 4103e6)
"""Both ranges are the years 2000 to 2100."""


def time_cells(block: TableRows) -> pd.DataFrame:
    """Collect what the rows of a table say of their times.

    Args:
        block: Rows of a table. The date and the zone may stand in columns of their own.

    Returns:
        For each row, its time as `text`, the `column` of its date, and the `order` of the date's
        parts and the `zone` as the headers or a column of zones give them. Each may be empty.
    """
    names = sorted(block.frame, key=preference)
    headers = {name: header for name in names if (header := read_header(name))}
    filled = [name for name in headers if block.texts(name).any()]
    date_column = next((name for name in filled if headers[name].date_only), "")
    time_column = next((name for name in filled if not headers[name].date_only), "")
    texts = block.texts(time_column)
    if date_column:
        texts = np.array(list(map(_joined, block.texts(date_column), texts)), object)

    unstated = TimeHeader(date_only=False, order="", zone="")
    of_date, of_time = headers.get(date_column, unstated), headers.get(time_column, unstated)
    zones = block.texts(next((name for name in ZONE_COLUMNS if name in block), ""))
    return pd.DataFrame(
        {
            "text": texts,
            "column": date_column or time_column,
            "order": of_date.order or of_time.order,
            "zone": of_time.zone or of_date.zone or zones,
        }
    )


def _joined(date: str, time: str) -> str:
    """One text from a row's date and time, where they stand in two columns."""
    if time and not _CLOCK.fullmatch(time):
        return time  # It has a date of its own.
    return f"{re.sub(r'[ T]00:00:00$', '', date)} {time}".strip()


def read_times(cells: pd.DataFrame, sources: Sequence[str] | np.ndarray) -> np.ndarray:
    """Read the times of one table.

    Args:
        cells: What `time_cells` gives for all its rows.
        sources: Where each row stands, for messages.

    Returns:
        Each row's moment, to the millisecond, or NaT for an empty cell. Times that have a zone are
        converted to UTC.

    Raises:
        InputError: If a cell is no date and time, or could be several.
    """
    rows = np.flatnonzero(cells["text"] != "")
    filled = cells.iloc[rows]

    def refuse(index: int, problem: str) -> NoReturn:
        cell = filled.iloc[index]
        place = f"{sources[rows[index]]}, column {cell['column']}"
        raise InputError(f"{place}: found `{cell['text'][:40]}`. {problem}")

    moments = np.full(len(cells), "NaT", TIME_TYPE)
    if len(rows):
        texts = [" ".join(text.lower().split()) for text in filled["text"]]
        moments[rows] = _moments(texts, filled["zone"].tolist(), filled["order"].iloc[0], refuse)
    return moments


def _moments(texts: list[str], zones: list[str], order: str, refuse: Refusal) -> np.ndarray:
    """The moments that a column's cells give, as day counts, Unix times or written dates."""
    if all(map(_NUMBER.fullmatch, texts)) and not all(map(_DATE_AND_HOUR.fullmatch, texts)):
        counts = np.array([float(text.replace(",", ".")) for text in texts])
        if _within(counts, _SPREADSHEET_DAYS):
            return _to_utc(_after("1899-12-30", counts * 86_400_000), zones, refuse)
        for per_s in (1, 1e3, 1e6, 1e9):
            if _within(counts / per_s, _UNIX_S):
                return _after("1970-01-01", counts * (1000 / per_s))

    parts = [_split(text, index, refuse) for index, text in enumerate(texts)]
    dates, clocks, own_zones = zip(*parts, strict=True)
    local = _read_dates(dates, order, refuse) + _read_clocks(clocks)
    if np.isnat(local).any():
        refuse(int(np.isnat(local).argmax()), f"There is no such date or time. {_ADVICE}")
    return _to_utc(local, [own or zone for own, zone in zip(own_zones, zones, strict=True)], refuse)


def _within(counts: np.ndarray, limits: tuple[float, float]) -> bool:
    """Whether all the counts lie between two limits."""
    return limits[0] <= counts.min() and counts.max() < limits[1]


def _after(origin: str, elapsed_ms: np.ndarray) -> np.ndarray:
    """The moments that lie some milliseconds after a date."""
    return np.datetime64(origin, "ms") + np.rint(elapsed_ms).astype("m8[ms]")


def _split(text: str, index: int, refuse: Refusal) -> tuple[str, str, str]:
    """A cell's date, time of day and zone."""
    text = _ORDINAL.sub("", text[:200])
    if unix_style := _YEAR_AFTER_CLOCK.fullmatch(text):  # As in Sat Mar 14 17:30:00 CET 2026.
        text = unix_style.expand(r"\1 \3 \2")
    match = _CELL.fullmatch(text)
    if not match:
        problem = "The date is missing." if _CLOCK.fullmatch(text) else _NO_DATE
        refuse(index, f"{problem} {_ADVICE}")
    part = match.groupdict("")
    clock = ":".join(part[name].zfill(2) for name in ("hour", "minute", "second"))
    clock += f".{part['fraction'][:3] or 0} {part['half'].replace('.', '')}"
    return part["date"], clock.strip(), part["zone"]


def _read_dates(dates: Sequence[str], order: str, refuse: Refusal) -> np.ndarray:
    """The midnight of each date. Each distinct one is parsed once."""
    codes, distinct = pd.factorize(np.array(dates, object))

    def refuse_date(code: int, problem: str) -> NoReturn:
        refuse(int((codes == code).argmax()), problem)

    return _parse(year_first(list(distinct), order, refuse_date))[codes]


def _read_clocks(clocks: Sequence[str]) -> np.ndarray:
    """The time since midnight."""
    codes, distinct = pd.factorize(np.array(clocks, object))
    moments = _parse([f"2000-01-01 {clock}" for clock in distinct])
    return (moments - np.datetime64("2000-01-01"))[codes]


def _parse(texts: list[str]) -> np.ndarray:
    """Parse texts that can mean only one thing, with NaT for an impossible one."""
    return pd.to_datetime(texts, format="mixed", errors="coerce").to_numpy().astype(TIME_TYPE)


def _to_utc(local: np.ndarray, zones: list[str], refuse: Refusal) -> np.ndarray:
    """Convert local times by each row's zone. If no row has one, they stay as they are."""
    if not any(zones):
        return local
    if not all(zones):
        odd = next(index for index, zone in enumerate(zones) if bool(zone) != bool(zones[0]))
        refuse(odd, "Give a time zone on every row, or on none.")
    moments = local.copy()
    groups = pd.Series(local).groupby(np.char.lower(zones), sort=False)
    for name, group in groups:
        # China has no summer time, so CDT in the same column shows which CST is meant.
        zone = find_zone("-06:00" if name == "cst" and "cdt" in groups.indices else name)
        if zone is None:
            refuse(group.index[0], _zone_problem(name))
        zoned = group.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        moments[group.index] = zoned.dt.tz_convert(None).to_numpy()
    if np.isnat(moments).any():
        problem = (
            "The clocks changed at that hour, so this local time is ambiguous or does not exist. "
            "Give offsets from UTC, such as +01:00."
        )
        refuse(int(np.isnat(moments).argmax()), problem)
    return moments


def _zone_problem(name: str) -> str:
    """The message for a zone that is unknown or ambiguous."""
    meaning = f"is {AMBIGUOUS[name]}" if name in AMBIGUOUS else "is unknown"
    return (
        f"The time zone `{name.upper()[:40]}` {meaning}. Replace it with an offset such as +01:00, "
        "or a name such as Europe/Paris."
    )
