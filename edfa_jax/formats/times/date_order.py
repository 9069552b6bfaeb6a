"""Which part of a date such as 26-03-20 is the day, and which the year.

No single date can tell, so the whole column decides, and a column that leaves doubt is refused.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, NoReturn

Refusal = Callable[[int, str], NoReturn]
"""Raises an `InputError` for the text at an index, with the problem in words."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SHORT_START = re.compile(r"(\d\d?)([./ -]*)((?<!\d)\d\d?(?!\d)|[a-z]+)[.,/ -]*(\d{4}|\d\d?)")
"""A date that starts with one or two digits: its first part, the separator, and the other two
parts."""
_ORDERS = ("dmy", "mdy", "ymd")
_LEAST_STEP_RATIO = 100
"""A day taken for the year makes each step between rows about 365 times longer. A day taken for
the month makes it 30 times longer, which monthly readings would explain as well."""


class _Date(NamedTuple):
    year: int
    month: int
    day: int

    @property
    def days(self) -> float:
        """Roughly, since the year 0. It is defined for 30 February too, which is refused later."""
        return 365.25 * self.year + 30.4 * self.month + self.day


def year_first(dates: Sequence[str], stated: str, refuse: Refusal) -> list[str]:
    """Rewrite the dates whose parts could stand in several orders as 2026-03-20.

    Args:
        dates: A column's different dates, in lower case, in the order of its rows.
        stated: The order that the header gives, such as "dmy", or "".
        refuse: Called with the index of a date that cannot be read with certainty.

    Returns:
        The dates. Those that begin with a year of four digits or a month's name are unchanged.

    Raises:
        InputError: From `refuse`, if no order fits all the dates, or several fit about as well.
    """
    matches = {i: match for i, date in enumerate(dates) if (match := _SHORT_START.fullmatch(date))}
    if not matches:
        return list(dates)
    readings: dict[str, list[_Date]] = {order: [] for order in ([stated] if stated else _ORDERS)}
    for index, match in matches.items():
        possible = {order: date for order in readings if (date := _read(match, order))}
        if not possible:
            refuse(index, _misfit(match, stated))
        readings = {order: readings[order] for order in possible}
        for order, date in possible.items():
            readings[order].append(date)
    if len(readings) > 1 and all(match[2].startswith(".") for match in matches.values()):
        readings.pop("mdy", None)  # Where points are the custom, the month is in the middle.

    best, *rivals = sorted(readings.values(), key=_days_stepped)
    rivals = [rival for rival in rivals if rival != best]
    if rivals and not 0 < _LEAST_STEP_RATIO * _days_stepped(best) < _days_stepped(rivals[0]):
        if all(match[3].isalpha() for match in matches.values()):
            best = readings["dmy"]  # The form 04-Mar-26 of spreadsheets and databases.
        else:
            at = next(at for at, date in enumerate(best) if date != rivals[0][at])
            refuse(list(matches)[at], _ambiguity(best[at], rivals[0][at]))
    rewritten = dict(zip(matches, map(_iso, best), strict=True))
    return [rewritten.get(index, date) for index, date in enumerate(dates)]


def _read(match: re.Match[str], order: str) -> _Date | None:
    """The date with its parts in this order, unless one of them is out of range."""
    parts = dict(zip(order, match.group(1, 3, 4), strict=True))
    year, month, day = parts["y"], parts["m"], parts["d"]
    if month[:3] in _MONTHS:
        month = str(_MONTHS.index(month[:3]) + 1)
    if not (year + month + day).isdigit() or len(year) == 1:
        return None
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # As in POSIX.
    return _Date(century + int(year), int(month), int(day))


def _days_stepped(dates: list[_Date]) -> float:
    """The summed size of the steps from each date to the next, in days."""
    return sum(abs(later.days - earlier.days) for earlier, later in pairwise(dates))


def _iso(date: _Date) -> str:
    return f"{date.year:04}-{date.month:02}-{date.day:02}"


def _misfit(match: re.Match[str], stated: str) -> str:
    """The message for a date that fits no order that is still possible."""
    if stated:
        return f"The header gives the order {'-'.join(2 * part for part in stated)}."
    if any(_read(match, order) for order in _ORDERS):
        return "Its day, month and year stand in another order than in the rows above."
    return "There is no such date."


def _ambiguity(one: _Date, other: _Date) -> str:
    """The message for a date that could be either of two."""
    first, second = sorted(map(_iso, (one, other)), reverse=True)
    return (
        f"This may be {first} or {second}, and the other rows do not show which. Give the order in "
        "the header, as in `time (dd/mm/yy)` or `time (yy/mm/dd)`."
    )
