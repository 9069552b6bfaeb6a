"""Time zones, as tables name them."""

import re
import zoneinfo
from datetime import timedelta, timezone, tzinfo
from functools import cache

_OFFSETS_H = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0},
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "sast": 2},
    **{"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10},
    **{"hkt": 8, "sgt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
"""Hours ahead of UTC, for the abbreviations that have one usual meaning."""
AMBIGUOUS = {
    "cst": "-06:00 in North America and +08:00 in China",
    "ist": "+05:30 in India, +02:00 in Israel and +01:00 in Ireland",
    "ast": "-04:00 in America and +03:00 in Arabia",
}
"""The abbreviations that have several, and what they may mean."""

_OFFSET = re.compile(
    r"""
    (?:utc|gmt)?\ ?
    (?P<sign>[+-]) (?P<hours>0?\d|1[0-4]) (?: :? (?P<minutes>[0-5]\d) )?
    (?: \ ?[(\[].* | \ [a-z]{3,5} )?  # A name after the offset adds nothing.
    """,
    re.VERBOSE,
)
"""An offset from UTC, such as `+01:00` or `utc-5`."""


def find_zone(name: str) -> tzinfo | None:
    """Look up a time zone.

    Args:
        name: An offset such as `+01:00` or `UTC+1`, an abbreviation such as `EST`, or a name in
            the tz database such as `Europe/Paris`, in any letter case.

    Returns:
        The zone, or None if the name is unknown or `AMBIGUOUS`.
    """
    name = name.lower().replace("\u2212", "-").strip("()[] ")
    if name in _OFFSETS_H:
        return timezone(timedelta(hours=_OFFSETS_H[name]))
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
        return timezone(size if offset["sign"] == "+" else -size)
    if "/" in name and name in _regions():
        return zoneinfo.ZoneInfo(_regions()[name])
    return None


@cache
def _regions() -> dict[str, str]:
    """The names in the tz database, by their lower-case spelling."""
    return {name.lower(): name for name in zoneinfo.available_timezones()}
