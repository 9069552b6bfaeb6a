"""Sorting what a network's monitors and receivers read: by line, and by lightpath."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import Diagnostic, InputError, suggest
from edfa_jax.formats.reading import JSON_START, SourceReader
from edfa_jax.formats.rows import TableRows, column_name
from edfa_jax.formats.sheet import read_blocks
from edfa_jax.formats.times.columns import is_time_column
from edfa_jax.progress import task
from linkopt.network.arrays import with_margins
from linkopt.network.model import LightpathSpectrum
from linkopt.network.network import Network
from linkopt.network.results import error_rates
from linkopt.physics import ber
from linkopt.physics.light import Spectrum
from linkopt.spec.transceiver import to_01nm_db
from linkopt.telemetry.counters import Counters
from linkopt.telemetry.error_ratios import PREFERENCE
from linkopt.telemetry.long_table import read_long
from linkopt.telemetry.mapping import TelemetryMap
from linkopt.telemetry.sources import is_wide

_NAMES = ("lightpath", "line", "element")
"""The columns that say what a row is about."""
_EXPECTED = (
    "Expected a table with the columns `lightpath` and `ber`, one with `element`, `quantity` and "
    "`value`, or one with a spectrum in each row and the line's name as `unit`. For other forms, "
    "calibrate that line's link file, and name the result in the network file."
)
_LATEST = 15
"""A lightpath counts with the median of this many of its latest readings. Chosen to outvote a few
bad polls, and to forget a state that ended hours ago."""
_RANGE_DB, _HALVINGS = (-5.0, 60.0), 22
"""A BER is sought between these GSNRs, in so many halvings, which reach single precision."""


class NetworkReadings(NamedTuple):
    """What was read of a network.

    Attributes:
        of_lines: By each monitored line's name, its readings as a link's calibration takes them.
        of_lightpaths: For each of `ber`, `q_db`, `gsnr_db` and `gsnr_01nm_db`, a value for each
            lightpath, or NaN.
        diagnostics: What was left unused.
    """

    of_lines: dict[str, list[Any]]
    of_lightpaths: dict[str, Float[np.ndarray, " lightpaths"]]
    diagnostics: list[Diagnostic]


def read_network(network: Network, sources: Iterable[Any]) -> NetworkReadings:
    """Read tables, and give each row to its line or its lightpath.

    Raises:
        InputError: If a source cannot be read, or a row names nothing in the network.
    """
    of_lines, received = defaultdict[str, list[Any]](list), list[Counters]()
    line_names = [line.name for line in network.lines]

    def read_rows(source: Any) -> bool:
        if (isinstance(source, tuple) and JSON_START.match(source[0])) or is_wide(source):
            return False
        blocks = [source] if isinstance(source, TableRows) else list(_blocks(*source))
        for block in blocks:
            for line, rows in _sorted_rows(network, block):
                if line:
                    of_lines[line].append(rows)
                else:
                    received.extend(read_long([rows], TelemetryMap(), None))
        return bool(blocks)

    channel_thz = np.unique(network.arrays.loaded.of_slots(lambda link: link.frequency_thz))
    with task("Records read") as work:
        parts = SourceReader(True, work, channel_thz, read_rows, _EXPECTED).parts(sources)
    for part in parts:
        for unit, rows in part.by_unit().items():
            if unit not in line_names:
                raise InputError(
                    f"{part.source[rows][0]}: there is no line `{unit}`. Give the line's name in a "
                    f"column `unit`. {suggest(unit, line_names)}"
                )
            of_lines[unit].append(part[rows])
    return NetworkReadings(dict(of_lines), *_latest(network, received))


def _blocks(content: bytes, path: Any) -> Iterator[TableRows]:
    """The rows of a file's tables that name lines, lightpaths or elements."""

    def marks_header(column: str) -> bool:
        return column in (*_NAMES, *PREFERENCE, "quantity", "value") or is_time_column(column)

    return read_blocks(content, path, marks_header, (*_NAMES, "system"), least_marks=2)


def _sorted_rows(network: Network, block: TableRows) -> Iterator[tuple[str, TableRows]]:
    """A table's rows by the names of their lines. Those of lightpaths come under no name."""
    lightpaths, lines = ({x.name for x in each} for each in (network.lightpaths, network.lines))
    homes = [(part.name, line.name) for line in network.lines for part in line.link.elements]
    counts, home = Counter(name for name, _ in set(homes)), dict(homes)
    lightpath, line, element = map(block.texts, _NAMES)
    line = np.where(line == "", block.texts("system"), line)

    def among(cells: np.ndarray, names: Any) -> np.ndarray:
        return np.array([cell in names for cell in cells], bool)

    for column, cells, known in (("lightpath", lightpath, lightpaths), ("line", line, lines)):
        if (unknown := ~among(cells, known | {""})).any():
            advice = f"The network has no such {column}. {suggest(cells[unknown][0], known)}"
            block.refuse(unknown, [column if column in block else "system"], advice)
    lightpath = np.where((lightpath == "") & among(element, lightpaths), element, lightpath)
    only_home = [home[name] if name and counts[name] == 1 else "" for name in element]
    line = np.where(lightpath != "", "", np.where(line == "", only_home, line))
    block.refuse(
        (line == "") & (lightpath == ""),
        [next((name for name in _NAMES[::-1] if name in block), block.frame.columns[0])],
        "Name a lightpath, or an element that only one line has, or add a column `line`.",
    )
    frame = block.frame.drop(columns=[*_NAMES[:2], "system"], errors="ignore")
    frame = frame.assign(element=np.where(lightpath == "", element, lightpath))
    for name in dict.fromkeys(line):
        own = line == name
        yield name, replace(block, frame=frame[own], widths=np.full(own.sum(), frame.shape[1]))


def _latest(
    network: Network, received: list[Counters]
) -> tuple[dict[str, np.ndarray], list[Diagnostic]]:
    """Each lightpath's present value of each quantity, and a warning of any other quantities."""
    index = {each.name: number for number, each in enumerate(network.lightpaths)}
    read, unused = defaultdict(list), set()
    for counters in received:
        order = counters.series_index.argsort(kind="stable")
        cuts = np.cumsum(np.bincount(counters.series_index, minlength=len(counters.series)))
        for number, (series, rows) in enumerate(
            zip(counters.series, np.split(order, cuts[:-1]), strict=True)
        ):
            if (quantity := column_name(series.counter)) not in PREFERENCE:
                unused.add(f"`{quantity}`")
                continue
            values = counters.value[rows]
            impossible = np.isfinite(values) & ((values < 0) | (values > 1)) & (quantity == "ber")
            if (impossible | np.isposinf(values)).any():
                raise InputError(
                    f"{counters.first_source(number)}: the `{quantity}` of `{series.device}` holds "
                    "a value that it cannot have. Give a number, and a BER as a ratio such as 2e-4."
                )
            sound = rows[np.isfinite(values) & ((values < 0.5) | (quantity != "ber"))]
            read[quantity, index[series.device]].append(
                (counters.time[sound], counters.value[sound])
            )
    found = {quantity: np.full(len(index), np.nan) for quantity in PREFERENCE}
    for (quantity, path), parts in read.items():
        times, values = map(np.concatenate, zip(*parts, strict=True))
        if len(values):
            found[quantity][path] = np.median(values[times.argsort(kind="stable")[-_LATEST:]])
    message = f"of a lightpath, only {', '.join(PREFERENCE)} are used, and not "
    return found, [Diagnostic("unused_counters", f"{message}{', '.join(sorted(unused))}.")] * bool(
        unused
    )


def as_gsnr_db(
    network: Network, values: dict[str, np.ndarray], stated: LightpathSpectrum
) -> tuple[np.ndarray, np.ndarray]:
    """The GSNR that each lightpath's best reading stands for, and whether that was a BER or a Q.

    A BER becomes the GSNR at which `evaluate` gives that BER, at the power that `stated` has. The
    GSNR is NaN where nothing was read, and infinite where the BER is only a bound.

    Raises:
        InputError: If a lightpath with a BER has neither a modulation nor a measured curve.
    """
    arrays = network.arrays
    rates = np.where(np.isnan(values["ber"]), ber.ber_from_q_db(values["q_db"]), values["ber"])
    counted = ~np.isnan(rates) & stated.lit

    def rates_at(gsnr_db: np.ndarray) -> np.ndarray:
        received = Spectrum._make(stated[:-1])._replace(gsnr_db=gsnr_db)
        return error_rates(network, with_margins(received, arrays.requirements.targets).margin_db)[
            0
        ]

    low_db, high_db = (np.full(len(rates), end_db) for end_db in _RANGE_DB)
    for path in np.flatnonzero(counted & np.isnan(rates_at(low_db))).tolist():
        raise InputError(
            f"{network.where(f'lightpath `{network.lightpaths[path].name}`')}: its BER cannot be "
            f"read without its `modulation`. State one of {', '.join(ber.KNOWN_FORMATS)}, or a "
            "mode that has one."
        )
    is_bound = rates <= rates_at(high_db)
    for _ in range(_HALVINGS):
        is_above = rates_at(middle_db := (low_db + high_db) / 2) > rates
        low_db, high_db = np.where(is_above, [middle_db, high_db], [low_db, middle_db])
    narrow_db = values["gsnr_01nm_db"] - to_01nm_db(arrays.routing.baud_gbd)
    estimated_db = np.where(np.isnan(values["gsnr_db"]), narrow_db, values["gsnr_db"])
    return np.where(counted, np.where(is_bound, np.inf, low_db), estimated_db), counted
