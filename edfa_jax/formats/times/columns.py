"""The headers of columns that hold times, and what they say of the cells beneath."""

import re
from typing import NamedTuple

from edfa_jax.formats.times.zones import AMBIGUOUS, find_zone

ZONE_COLUMNS = ("timezone", "time_zone", "tz", "utc_offset")
"""Columns that give each row's time zone."""

_PLAIN = ("date", "time", "time_utc", "timestamp", "datetime", "date_time")
"""Where a table has several columns of times, these come before the others, in this order."""
_HEADER = re.compile(
    r"""
    @?
    (?:
        (?P<zone>utc|gmt)_?
      | (?:local|unix|epoch|start|sample|collection|acquisition|measurement|reading|record|log)_?
    )?
    (?:
        date (?:[_/&+.]|and)* time (?:_?stamp)?
      | time (?:[_/&+.]|and)* date
      | time (?:_?stamp)?
      | (?P<date>date)
      | (?:measured|recorded|collected|logged)_at
    )
    \.? (?: _ (?P<note>.+) )?
    """,
    re.VERBOSE,
)
"""The header of a column of times, with any note after it, such as a format or a zone."""
_DATE_FORMAT = re.compile(r"(d+|m+|y+)[_./]?(d+|m+|y+)[_./]?(d+|m+|y+)")
"""A note such as `dd.mm.yy`, which gives the order of a date's parts."""
_CLOCK_FORMAT = re.compile(r"t?hh?[:_.]?mm(?:[:_.]?ss(?:\.[sf0]+)?)?|local|iso(?:_?8601)?")
"""A note such as `hh:mm`, which tells nothing that the cells do not."""


class TimeHeader(NamedTuple):
    """What a header such as `Date/Time (dd.mm.yy, UTC)` says."""

    date_only: bool
    """Whether the time of day may stand in another column."""
    order: str
    """Of day, month and year, such as "dmy". Empty where it is not stated."""
    zone: str
    """Empty where it is not stated."""


def read_header(column: str) -> TimeHeader | None:
    """Read the header of a column of dates or times.

    Args:
        column: The header, as `column_name` spells it.

    Returns:
        What it says, or None for any other column, such as `sweep_time` or `time_s`.
    """
    header = _HEADER.fullmatch(column)
    if not header:
        return None
    note, order = _CLOCK_FORMAT.sub("", header["note"] or ""), ""
    if stated := _DATE_FORMAT.search(note):
        order = "".join(part[0] for part in stated.groups())
        note = note.replace(stated[0], "")
    # `column_name` has turned the minus of `UTC-5` into an underscore.
    zone = re.sub(r"(?<=utc|gmt)_(?=\d)", "-", note.strip("_.;")) or header["zone"] or ""
    if order and sorted(order) != list("dmy"):
        return None
    if zone and zone not in AMBIGUOUS and find_zone(zone) is None:
        return None
    return TimeHeader(bool(header["date"]), order, zone)


def is_time_column(column: str) -> bool:
    """Whether a column, as `column_name` spells it, holds dates, times or their zones."""
    return column in ZONE_COLUMNS or read_header(column) is not None


def preference(column: str) -> int:
    """A key that sorts a table's columns of times, with the one to read first."""
    return _PLAIN.index(column) if column in _PLAIN else len(_PLAIN)
