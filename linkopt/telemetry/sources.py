"""Opening what a calibration is given, and telling its formats apart by their content."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.unit_names import refuse_twin_names
from edfa_jax.formats import dtu, table
from edfa_jax.formats.reading import JSON_START, SourceReader
from edfa_jax.formats.rows import TableRows
from edfa_jax.formats.sheet import has_header
from edfa_jax.progress import task
from linkopt.cascade.link import Link
from linkopt.telemetry.counters import Counters
from linkopt.telemetry.long_table import long_blocks, read_long
from linkopt.telemetry.mapping import TelemetryMap

_EXPECTED = (
    "Expected a table with columns such as `out_191.35` or `ber_191.35`, a table with the columns "
    "`time`, `element`, `quantity` and `value`, or OpenConfig state as JSON. For other headers, "
    "state them under [columns] in a map file."
)


def read_sources(
    link: Link, sources: Iterable[Any], names: TelemetryMap, system: str | None
) -> tuple[Measurements | None, list[Counters]]:
    """The records of all wide tables, if there are any, and the counters of each other source."""
    counters: list[Counters] = []

    def read_counters(source: TableRows | tuple[bytes, Path]) -> bool:
        found = list(read_long(other_tables(source, names), names, system))
        counters.extend(found)
        return bool(found)

    with task("Records read") as work:
        reader = SourceReader(True, work, link.frequency_thz, read_counters, _EXPECTED)
        parts = reader.parts(sources)
    if not parts:
        return None, counters
    refuse_twin_names(data := Measurements.concatenate(parts))
    return data, counters


def other_tables(
    source: TableRows | tuple[bytes, Path], names: TelemetryMap
) -> Iterable[TableRows]:
    """The rows of a DataFrame or a file, unless it is a wide table or JSON."""
    if isinstance(source, TableRows):
        return [] if any(map(_marks_wide, source.frame)) else [source]
    if JSON_START.match(source[0]) or has_header(*source, _marks_wide):
        return []
    return long_blocks(*source, names)


def _marks_wide(column: str) -> bool:
    """Whether only a wide table has such a cell. A long one may name a port `out_1`."""
    channel = table.is_channel(column) and re.search(r"\d{3}", column)
    return bool(channel) or dtu.is_bin(column) or column == "after"
