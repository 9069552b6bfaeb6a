"""Where things stand in a trace file: the settings, their sections, the titles and the numbers."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.formats.analyzer.units import Points, SpectralUnit, find_level, find_spectral, plain
from edfa_jax.formats.rows import parse_number
from edfa_jax.units import is_optical

MIN_POINTS = 10
"""A judgment: a shorter column is a table of settings or markers, not a trace."""
AXIS_WORDS = r"wave ?(?:length|number)s?|wl|lambda|\u03bb|freq(?:uency|uencies)?"
LEVEL_WORDS = r"levels?|powers?|amplitude|intensity|psd|density"
_MAX_TEXT_LINES, _MAX_LINE = 2000, 4000
"""Limits on the lines of text, and on the characters read of each. Judgments: beyond any header,
and they keep another kind of file from slowing the patterns down."""
_REACH_THZ = (100, 600)
"""An axis may reach from 3 µm to 500 nm, as long as its middle lies in the fiber bands."""
_BARE_AXES = [SpectralUnit.of(u) for u in ("nm", "um", "m", "pm", "angstrom", "cm-1")]
"""The units that an axis with no title may have."""
_BARE_AXES += [SpectralUnit.of(f"{prefix}hz") for prefix in ("t", "g", "m", "k", "")]
"""Numbers in these units cannot be taken for each other, so an axis in them needs no title."""

_PADDING = re.compile(r"([\W_])[\W_]{20,}")
"""A long run of punctuation or spaces."""
_SECTION = re.compile(r"\W*trace(?: name)?\W+(?:tr)?([a-z]|\d\d?)\W*")
"""A line that starts one trace's section, such as `trace a`."""
_HEADING = re.compile(r"\[[^\]]*\]\W*")
"""A heading in square brackets."""
_LETTER = re.compile(r"\(([a-j])\)|\btr([a-j])\b|\btrace\W*([a-z]|\d\d?)\b")
"""A trace's letter or number within a column's title."""
_WITH_UNIT = re.compile(r"([-+\u2212]?[\d.,]+(?:[eE][-+]?\d+)?) ?([^\W\d_][\w/.^-]*)")
"""A cell that holds a number and its unit."""
_THOUSANDS = re.compile(r"(?<=\d)(,(?=\d{3}[\d,]*\.)|\.(?=\d{3}[\d.]*,)|\s(?=\d{3}(?!\d)))")
"""A mark between thousands, where another mark shows that it is not the decimal point."""
_TITLE_MARKS = (r"[;|\t]", r",(?!\d)|(?<!\d),", r",(?![^(\[]*[)\]])")
"""The punctuation that may separate column titles, in the order in which it is tried."""
_TITLE_GAPS = (r"(?<=[)\]])\s+(?![(\[/])|\s{2,}", r"\s+", rf"\s+(?=(?:{LEVEL_WORDS})\b)")
"""The same for spaces."""


class Sweep(NamedTuple):
    """One trace of a file, as it is written. Text is in the form that `plain` gives."""

    name: str
    axis: Points
    level: Points
    axis_title: str
    level_title: str
    own: list[list[str]]
    """The lines of its section or, where the file does not say which that is, of each candidate."""
    common: list[str]


@dataclass
class _NumberRows:
    """A run of rows, the lines just above it, and any units written into its cells."""

    section: str
    above: list[str]
    rows: list[list[float]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    units: dict[int, str] = field(default_factory=dict)


def find_sweeps(lines: Iterable[str], name: str) -> list[Sweep]:
    """The traces in a file that hold data."""
    sections, blocks = _read(lines, name)
    sweeps: list[Sweep] = []
    for block in blocks:
        width = max(map(len, block.rows))
        table = np.array([row + [np.nan] * (width - len(row)) for row in block.rows]).T
        titles = _titles(block, width, sections[block.section])
        for x, y in _pairs(table, name):
            present = _present(table[[x, y]], block, name, ragged=width > 3)
            letter = _LETTER.search(f"{titles[y]} {titles[x]}")
            key = letter[letter.lastindex or 0] if letter else ""
            key = key or (block.section if len(blocks) > 1 else "")
            own = [text for k, text in sections.items() if k and key in (k, "")] or [[]]
            found = (*table[[x, y]][:, present], titles[x], titles[y], own, sections[""])
            sweeps.append(Sweep(key or titles[y] or str(len(sweeps) + 1), *found))  # type: ignore[arg-type]
    if not sweeps:
        last = "".join(f" The last text is `{line[:50]}`." for line in sections[""][-1:])
        raise InputError(f"{name}: no trace found. Expected rows of wavelength and level.{last}")
    return sweeps


def fitting_unit(axis: Points, units: Iterable[SpectralUnit] = _BARE_AXES) -> SpectralUnit | None:
    """The first of the units in which these numbers lie in the fiber bands."""
    marks = np.nanpercentile(axis, [0, 50, 100]) if np.isfinite(axis).any() else np.zeros(3)
    for unit in units if marks[0] > 0 else ():
        thz = unit.axis_thz(marks)
        if is_optical(thz[1]) and (thz == thz.clip(*_REACH_THZ)).all():
            return unit
    return None


def _read(lines: Iterable[str], name: str) -> tuple[dict[str, list[str]], list[_NumberRows]]:
    """The lines of text by trace, with the file's own under "", and the runs of numbers."""
    sections: dict[str, list[str]] = {"": []}
    blocks: list[_NumberRows] = []
    above: list[str] = []
    section, latest, stray, texts = "", "", None, 0
    block = None
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t\r\n,;|"'):
            continue
        values, units = _row(line) if len(line) < _MAX_LINE else ([], {})
        if len(values) > 1 and not math.isinf(values[0]):
            if stray:
                raise _unexpected(name, *stray)
            if block is None:
                blocks.append(block := _NumberRows(latest, above, units=units))
            elif units != block.units:
                raise InputError(f"{name}, line {number}: the unit changes. Keep one per column.")
            block.rows.append(values)
            block.numbers.append(number)
            continue
        if block and len(block.rows) == 1:  # These were the values under a row of keys.
            block, above = None, blocks.pop().above
        if (texts := texts + 1) > _MAX_TEXT_LINES or (block and re.match(r'[\s"]*[-+.\d]', line)):
            raise _unexpected(name, number, line)
        text = plain(_PADDING.sub(r"\1\1", line[:_MAX_LINE])).rstrip(",;| \t")
        if start := _SECTION.fullmatch(text):
            section = latest = start[1]
            sections.setdefault(section, [])
            block, above, stray = None, [], None
        elif block and text in block.above:
            continue
        elif _HEADING.fullmatch(text) and not find_spectral(text) and not find_level(text):
            section = ""
        else:
            sections[section].append(text)
            if block is None:
                above.append(text)
            elif not text.startswith("#"):
                stray = stray or (number, line)
    return sections, blocks


def _unexpected(name: str, number: int, line: str) -> InputError:
    """The error for a line of text among the numbers."""
    return InputError(
        f"{name}, line {number}: found `{line.strip()[:50]}`. Expected two numbers, a wavelength "
        "or frequency and a level."
    )


def _row(line: str) -> tuple[list[float], dict[int, str]]:
    """A line's numbers, NaN where a cell is empty and +inf where it is text; and their units."""
    text = line.strip("\r\n ").rstrip(",;|\t ")
    separator = ";" if ";" in text else "|" if "|" in text else "\t" if "\t" in text else ","
    with suppress(ValueError):
        return [float(cell) for cell in text.split(separator if separator in text else None)], {}
    if separator == "," and re.fullmatch(r"\S*\d( +[-+\u2212.\d]\S*)+", text):
        cells = text.split()
    else:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    values, units = [], {}
    for column, cell in enumerate(cells):
        found = _WITH_UNIT.fullmatch(cell.strip())
        if found and (find_level(plain(found[2])) or find_spectral(plain(found[2]))):
            cell, units[column] = found[1], plain(found[2])
        value = parse_number(_THOUSANDS.sub("", cell))
        values.append(math.inf if value == -math.inf and "inf" not in cell.lower() else value)
    numbers = [value for value in values if value < math.inf]
    return (values, units) if len(numbers) > 1 else ([], {})


def _titles(block: _NumberRows, width: int, section: list[str]) -> list[str]:
    """Each column's title, joined with a unit below it. These lines leave the settings."""
    titles = [block.units.get(column, "") for column in range(width)]
    for line in block.above[:-4:-1]:
        cells = next((c for c in _splits(line.lstrip("#%/ ")) if len(c) == width), None)
        named = re.search(rf"\b({AXIS_WORDS}|{LEVEL_WORDS})\b|^\W*x\b", line)
        level = find_level(line)
        known = (
            named
            or (level and not re.search(r"\d\W*$", level[1]))
            or (cells and find_spectral(cells[0]))
        )
        if not cells or not known or "unit" in line or any(re.match(r"\W*\d", c) for c in cells):
            break
        titles = [f"{cell} {below}".strip() for cell, below in zip(cells, titles, strict=True)]
        if line in section:
            section.remove(line)
        if named:
            break
    return titles


def _splits(line: str) -> Iterator[list[str]]:
    """Each way in which a line might divide into column titles."""
    for gap in (
        _TITLE_MARKS if re.search(r"[;|\t]|,[^\s\d]|\D,\d", line) else _TITLE_MARKS + _TITLE_GAPS
    ):
        if len(cells := re.split(gap, line)) > 1:
            yield [cell.strip() for cell in cells]


def _pairs(table: np.ndarray, name: str) -> list[tuple[int, int]]:
    """The indices of each trace's axis column and level column.

    Columns of row numbers, remarks and empty traces are passed over.
    """
    axes: list[int] = []
    levels: list[int] = []
    for column, cells in enumerate(table):
        values = cells[np.isfinite(cells)]
        steps = np.diff(values)
        if len(values) < MIN_POINTS:
            continue
        if len(table) > 2 and (not steps.any() or (values[0] in (0, 1) and (steps == 1).all())):
            continue
        # An axis is evenly filled, where a linear level may only happen to have an axis's size.
        even = values.min() > 0 and values.max() < 4 * values.min()
        ordered = (steps > 0).all() or (steps < 0).all()
        is_axis = even and (not axes or (ordered and len(table) > 2))
        (axes if is_axis else levels).append(column)
    if levels and not axes:
        first = table[levels[0]][np.isfinite(table[levels[0]])]
        raise InputError(
            f"{name}: the first column runs from {first.min():g} to {first.max():g}, which is not "
            "a range of wavelengths (nm) or frequencies (THz) in the fiber bands."
        )
    return [(max((x for x in axes if x < y), default=axes[0]), y) for y in levels]


def _present(pair: np.ndarray, block: _NumberRows, name: str, ragged: bool) -> np.ndarray:
    """The rows of one trace. It may end before the traces beside it, but has no hole."""
    present = np.isfinite(pair[0]) & (pair[1] < np.inf)
    ended = np.logical_and.accumulate(np.isnan(pair).all(axis=0)[::-1])[::-1] & ragged
    if (hole := ~present & ~ended).any():
        raise InputError(
            f"{name}, line {block.numbers[hole.argmax()]}: a number is missing. Expected a "
            "wavelength or frequency and a level."
        )
    return present
