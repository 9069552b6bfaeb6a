"""Dates and times, as people, loggers and spreadsheets write them."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import TIME_TYPE
from edfa_jax.errors import InputError

COLUMNS = ("date", "time", "time_utc", "timestamp", "datetime", "date_time")
_ADVICE = "Write times like 2026-03-01 08:00."
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])[,T]?(.*)")
_YEAR_FIRST = re.compile(r"\d{4}([./-]\d\d?[./-]\d|\d{4}[T ]\d)")
_CLOCK = re.compile(r"\d\d?:\d\d.*")
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_ZONE = re.compile(r":\d\d(\.\d+)? ?([ap]m )?(z|utc|gmt|[+-]\d\d)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+([.,]\d*)?")
_COUNTS = (  # The range from 2000 to 2100, the origin, and milliseconds per count.
    (36_526, 73_051, "1899-12-30", 86_400_000),  # A spreadsheet's days.
    (946e6, 4103e6, "1970-01-01", 1000),
    (946e9, 4103e9, "1970-01-01", 1),
)

Refusal = Callable[[int, str], NoReturn]


def read_times(cells: np.ndarray, sources: Sequence[str] | np.ndarray) -> np.ndarray:
    """The moments in one table's cells, with NaT for an empty one. Zones are converted to UTC.

    The whole column decides whether the day or the month comes first.
    """
    codes, distinct = pd.factorize(pd.Series(cells).mask(cells == ""))

    def refuse(index: int, problem: str) -> NoReturn:
        place = f"{sources[int((codes == index).argmax())]}, column time"
        raise InputError(f"{place}: found `{distinct[index][:40]}`. {problem} {_ADVICE}")

    texts = [" ".join(text.split()) for text in distinct]
    moments = _counted(texts)
    if moments is None:
        moments = _written(_year_first(texts, refuse), refuse)
    return np.append(moments.astype(TIME_TYPE), np.datetime64("NaT", "ms"))[codes]


def lacks_date(text: str) -> bool:
    """Whether a cell is empty, or holds only a time of day."""
    return not text or _CLOCK.fullmatch(text) is not None


def _counted(texts: list[str]) -> np.ndarray | None:
    """A column of spreadsheet days, or of seconds or milliseconds since 1970."""
    if not all(map(_NUMBER.fullmatch, texts)):
        return None
    counts = np.array([float(text.replace(",", ".")) for text in texts])
    for low, high, origin, step_ms in _COUNTS:
        if ((counts >= low) & (counts < high)).all():
            return np.datetime64(origin, "ms") + np.rint(counts * step_ms).astype("m8[ms]")
    return None


def _year_first(texts: list[str], refuse: Refusal) -> list[str]:
    """Rewrite dates such as 31/01/2026. With points between its parts, the day comes first."""
    dates = {i: match for i, text in enumerate(texts) if (match := _YEAR_LAST.fullmatch(text))}
    month_first = any(int(match[3]) > 12 for match in dates.values())
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in dates.values())
    for index, match in dates.items():
        first, second = int(match[1]), int(match[3])
        if month_first and day_first and second > 12:
            refuse(index, "Here the month comes first, and in other rows the day.")
        if not (month_first or day_first) and first != second:
            refuse(index, "No row shows whether the day or the month comes first.")
        month, day = (first, second) if month_first else (second, first)
        texts[index] = f"{match[4].rjust(3, '0').rjust(4, '2')}-{month:02}-{day:02}{match[5]}"
    return texts


def _written(texts: list[str], refuse: Refusal) -> np.ndarray:
    for index, text in enumerate(texts):
        named = _MONTH.search(text) and len(re.findall(r"\d+", re.sub(r"\d+:[\d:]+", "", text))) > 1
        if not (_YEAR_FIRST.match(text) or named or re.fullmatch(r"20\d{6}(\d{6})?", text)):
            lone = lacks_date(text)
            refuse(index, "The date is missing." if lone else "Expected a date with its year.")
    zoned = [bool(_ZONE.search(text)) for text in texts]
    if len(set(zoned)) > 1:
        refuse(zoned.index(not zoned[0]), "Give a time zone on every row, or on none.")
    # People mean UTC+1 as +01:00; the parser would take it the POSIX way, as an hour behind.
    texts = [re.sub(r"(?i)(utc|gmt)(?=[+-])", "", text) for text in texts]
    moments = np.full(len(texts), "NaT", TIME_TYPE)
    for form in ("ISO8601", "mixed"):  # The first is a hundred times faster.
        left = np.isnat(moments)
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(np.array(texts)[left], format=form, utc=True, errors="coerce")
        moments[left] = parsed.tz_localize(None).to_numpy()
    if np.isnat(moments).any():
        refuse(int(np.isnat(moments).argmax()), "This is no date and time, or its zone is unknown.")
    return moments
