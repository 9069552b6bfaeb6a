"""Tables with a row for each reading, or for each poll of a device with a column per counter."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.errors import InputError, suggest
from edfa_jax.formats.labels import read_simulated
from edfa_jax.formats.rows import TableRows, column_name, parse_number
from edfa_jax.formats.sheet import read_blocks
from edfa_jax.formats.times.cells import read_times, time_cells
from edfa_jax.formats.times.columns import is_time_column, read_header
from linkopt.telemetry.counters import Counters, Series, to_thz
from linkopt.telemetry.mapping import STATISTICS, ColumnNames, TelemetryMap, look_up, statistic_in
from linkopt.telemetry.tracks import check_size

_USUAL = {
    "device": (
        "element",
        "(device|ne|node|network_?element|equipment|host|object|resource|source)_?(name|id)?",
        "id|name",
    ),
    "counter": (
        "quantity",
        "(pm_?)?(counter|item|metric|parameter|measure(ment)?|kpi|indicator)_?(name|type)?",
    ),
    "value": ("value", "(pm_?|counter_?)?(value|val|reading)"),
    "frequency": (
        "frequency_thz",
        "((center|centre|central|channel)_?)?(freq(uency)?|wavelength)_?([tgm]?hz|nm)?",
    ),
    "statistic": ("(stat|stats|statistic|statistics|aggregation)_?(type)?",),
}
"""The usual headers of each column, with the surest first."""
_ABOUT = ("origin", "unit", "units", "system")
"""Columns that describe a row, and are no counters."""
_LINEAR_UNITS = re.compile(r"[mu\u00b5\u03bc]?w", re.IGNORECASE)
_NO_LIGHT = re.compile(r"los|-inf(inity)?|no (signal|light)", re.IGNORECASE)
"""Words that stand in a cell for a loss of signal."""


def long_blocks(content: bytes, path: Path, names: TelemetryMap) -> Iterator[TableRows]:
    """The rows of a file's tables whose headers have at least two columns of a long table."""
    stated = {column_name(name) for _, columns in names.columns for name in columns}
    stated |= set(map(column_name, [*names.where, *names.counters]))
    usual = re.compile("|".join(itertools.chain(*_USUAL.values())))

    def marks_header(column: str) -> bool:
        return column in stated or is_time_column(column) or bool(usual.fullmatch(column))

    texts = map(column_name, (*names.columns.time, *names.columns.device, "element", "device"))
    return read_blocks(content, path, marks_header, texts, least_marks=2)


def usual_columns(block: TableRows, names: TelemetryMap) -> dict[str, tuple[str, ...]]:
    """The columns for each of `ColumnNames`: those that the map states, or else the usual one."""
    found = {role: tuple(map(column_name, columns)) for role, columns in names.columns}
    for role, spellings in _USUAL.items():
        free = [c for c in block.frame if not any(c in taken for taken in found.values())]
        usual = ((c,) for spelling in spellings for c in free if re.fullmatch(spelling, c))
        found[role] = found[role] or next(usual, ())
    return found


def _find_columns(block: TableRows, names: TelemetryMap) -> ColumnNames | None:
    """The part that each column plays, or None if this is no table of counters."""
    found = usual_columns(block, names)
    if not (found["device"] or found["counter"]):
        return None
    for column in itertools.chain(*found.values(), map(column_name, names.where)):
        if column not in block:
            raise InputError(
                f"{block.name}: the map names the column `{column}`, which this table lacks. "
                f"{suggest(column, block.frame)}"
            )
    return ColumnNames(**found)


def read_long(
    blocks: Iterable[TableRows], names: TelemetryMap, system: str | None
) -> Iterator[Counters]:
    """The counters of each table among these rows. Other tables give none."""
    for _, table in itertools.groupby(blocks, lambda block: block.name):
        first = next(table)
        if columns := _find_columns(first, names):
            rows = _chosen_rows(itertools.chain([first], table), names, system)  # noqa: B031
            yield _counters(first.name, rows, columns, names)


def _value_columns(block: TableRows, columns: ColumnNames, names: TelemetryMap) -> list[str]:
    """The columns that hold readings: `value`, or else all that play no other part."""
    taken = {*itertools.chain(*dict(columns).values()), *map(column_name, names.where), *_ABOUT}
    free = [column for column in block.frame if column not in taken and not is_time_column(column)]
    if not columns.counter:
        return [*columns.value, *free]
    if statistics := [c for c in free if len(c.split("_")) <= 2 and statistic_in(c)]:
        return [*columns.value, *statistics]
    if not columns.value:
        raise InputError(
            f"{block.name}: the column `value` is missing. If it has another name, state that "
            "under [columns] in a map file."
        )
    return list(columns.value)


def _chosen_rows(
    blocks: Iterable[TableRows], names: TelemetryMap, system: str | None
) -> Iterator[TableRows]:
    """The rows that the map's `where` asks for, of the system that was asked for."""
    systems: set[str] = set()
    chosen = 0
    for block in blocks:
        block.refuse_short(block.absent([block.frame.columns[-1]])[:, 0] & _is_cut(block))
        keep = np.ones(len(block.frame), bool)
        for column, wanted in names.where.items():
            keep &= _is_among(block.texts(column_name(column)), wanted)
        own = _systems(block)
        systems |= set(own[keep]) - {""}
        if system is not None and own.any():
            keep &= own == system
        chosen += keep.sum()
        if keep.any():
            yield TableRows(block.name, block.frame[keep], block.widths[keep])
    if system is None and len(systems) > 1:
        raise InputError(
            f"{block.name}: the records are of several links: {', '.join(sorted(systems))}. "
            "Pick one with `--system`."
        )
    if system is not None and systems and system not in systems:
        raise InputError(
            f"{block.name}: no row is of the system `{system}`. {suggest(system, systems)}"
        )
    if not chosen and names.where and not systems:
        stated = " and ".join(f"`{k}` = {' or '.join(v)}" for k, v in names.where.items())
        raise InputError(f"{block.name}: no row has {stated}. Check [where] in the map.")


def _is_cut(block: TableRows) -> np.ndarray:
    """Marks the last row if it alone is short. A table may leave out the empty ends of all rows."""
    cut = np.zeros(len(block.widths), bool)
    cut[-1:] = (block.widths[:-1] == block.frame.shape[1]).all()
    return cut


def _systems(block: TableRows) -> np.ndarray:
    """Each row's link, or "". A column `unit` names the link, unless it holds units such as dBm."""
    for column in ("unit", "units"):
        codes, words = pd.factorize(block.texts(column))
        linear = np.array([bool(_LINEAR_UNITS.fullmatch(word)) for word in words], bool)
        block.refuse(linear[codes], [column], "Export powers in dBm: dBm = 10 log10(mW).")
    if "system" in block or {"db", "dbm"} & {word.lower() for word in set(block.texts("unit"))}:
        return block.texts("system")
    return block.texts("unit")


def _is_among(cells: np.ndarray, wanted: tuple[str, ...]) -> np.ndarray:
    """Which cells are one of some numbers, names or patterns."""
    codes, distinct = pd.factorize(cells)
    numbers = {number for number in map(parse_number, wanted) if np.isfinite(number)}
    table = dict.fromkeys(wanted, True)
    fits = [parse_number(cell) in numbers or bool(look_up(table, cell)) for cell in distinct]
    return np.array(fits, bool)[codes]


def _counters(
    name: str, blocks: Iterable[TableRows], columns: ColumnNames, names: TelemetryMap
) -> Counters:
    """The values of one table. Times are read last, since the whole column settles their form."""
    series: dict[Series, int] = {}
    parts: list[tuple[np.ndarray, ...]] = [(*np.zeros((3, 0), np.int32), np.zeros(0, np.float32))]
    cells, sources, simulated = [], list[str](), False
    polls = Counter[int]()
    for block in blocks:
        valued = _value_columns(block, columns, names)
        values = _values(block, valued)
        filled = ~np.isnan(values).all(1)
        block, values = TableRows(name, block.frame[filled], block.widths[filled]), values[filled]
        if not len(values):
            continue
        number = block.frame.index.to_numpy(np.int32)
        times = _time_cells(block, columns)
        moment, first = _groups(times["text"], times["zone"])
        moment += len(sources)
        cells.append(times.iloc[first])
        sources += [f"{name}, row {row}" for row in number[first]]
        own, of_rows = _series(block, columns)
        for column, value in zip(valued, values.T, strict=True):
            index = np.zeros(len(of_rows), np.int32)
            for at in np.unique(own[read := ~np.isnan(value)]):
                key = _in_column(of_rows[at], column, columns)
                index[at] = series.setdefault(key, len(series))
            parts.append((index[own[read]], number[read], moment[read], value[read]))
            polls.update(parts[-1][0].tolist())
        check_size(max(polls.values()), 0, 1)  # The rest of too long a table is left unread.
        simulated |= bool(read_simulated(block).any())
    index, number, moment, value = map(np.concatenate, zip(*parts, strict=True))
    time = read_times(pd.concat(cells), sources) if cells else np.zeros(0, "M8[ms]")
    return Counters(f"{name}, row", list(series), index, number, time[moment], value, simulated)


def _values(block: TableRows, columns: list[str]) -> np.ndarray:
    """The readings as `Counters.value` holds them, (rows, columns), with NaN for none."""
    values = block.parsed(columns)
    for column, own in zip(columns, values.T, strict=True):
        rows = np.flatnonzero(np.isinf(own))
        codes, words = pd.factorize(block.frame[column].iloc[rows])
        dark = np.array([bool(_NO_LIGHT.fullmatch(str(word).strip())) for word in words], bool)
        own[np.isneginf(own)] = np.nan
        own[rows[dark[codes]]] = -np.inf
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _time_cells(block: TableRows, columns: ColumnNames) -> pd.DataFrame:
    """What each row says of its time, in the columns that the map names or else the usual ones."""
    if not columns.time:
        return time_cells(block)
    plain = ("date", "time")[-len(columns.time) :]
    pairs = zip(columns.time, plain, strict=False)
    headers = {column: column if is_time_column(column) else name for column, name in pairs}
    others = [c for c in block.frame if c not in headers and (c in plain or read_header(c))]
    return time_cells(
        replace(block, frame=block.frame.drop(columns=others).rename(columns=headers))
    )


def _series(block: TableRows, columns: ColumnNames) -> tuple[np.ndarray, list[Series]]:
    """The different series among some rows, and each row's index into them."""
    frequency_thz = np.zeros(len(block.frame))
    for column in columns.frequency:
        stated = np.nan_to_num(block.numbers([column])[:, 0], neginf=0)
        frequency_thz = np.where(stated == 0, frequency_thz, to_thz(stated).round(4))
        advice = "Expected an optical frequency in THz, GHz, MHz or Hz, or a wavelength in nm."
        block.refuse(np.isnan(frequency_thz), [column], advice)
    roles = columns.device, columns.counter, columns.statistic
    texts = {column: block.texts(column) for role in roles for column in role}
    own, first = _groups(frequency_thz, *texts.values())
    found = []
    for row in first:
        device, counter, word = (" ".join(texts[c][row] for c in role).strip() for role in roles)
        if word and not statistic_in(word):
            advice = f"Expected one of {', '.join(STATISTICS)}. Pick those rows with [where]."
            block.refuse(np.arange(len(own)) == row, columns.statistic, advice)
        found.append(Series(device, counter, statistic_in(word), float(frequency_thz[row])))
    return own, found


def _in_column(series: Series, column: str, columns: ColumnNames) -> Series:
    """A row's series in one column of values, whose header is the counter or else the statistic."""
    if not columns.counter:
        return series._replace(counter=column)
    return series._replace(statistic=statistic_in(column) or series.statistic)


def _groups(*keys: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of rows that agree in all keys, and the first row of each group."""
    group = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes, distinct = pd.factorize(key)
        group = pd.factorize(group * len(distinct) + codes)[0]
    return group.astype(np.int32), np.unique(group, return_index=True)[1]
