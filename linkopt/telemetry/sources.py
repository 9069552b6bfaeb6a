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
from linkopt.telemetry.openconfig import OpenConfigReader
from linkopt.telemetry.slices import with_slices_summed

_Source = TableRows | tuple[bytes, Path]
_EXPECTED = (
    "Expected a table with columns such as `out_191.35` or `ber_191.35`, a table with the columns "
    "`time`, `element`, `quantity` and `value`, or OpenConfig state as JSON. For other headers, "
    "state them under [columns] in a map file, which `linkopt draft-map` drafts."
)


def read_sources(
    link: Link, sources: Iterable[Any], names: TelemetryMap, system: str | None
) -> tuple[Measurements | None, list[Counters]]:
    """The records of all wide tables, if there are any, and the counters of each other source."""
    counters: list[Counters] = []
    openconfig = OpenConfigReader(any(getattr(x, "band_thz", None) for x in link.elements))

    def read_counters(source: _Source) -> bool:
        if isinstance(source, tuple) and JSON_START.match(source[0]):
            return openconfig.read(*source)
        found = list(read_long(other_tables(source, names), names, system))
        counters.extend(found)
        return bool(found)

    with task("Records read") as work:
        reader = SourceReader(True, work, link.frequency_thz, read_counters, _EXPECTED)
        parts = reader.parts(sources)
    counters += [with_slices_summed(link, file, names) for file in openconfig.counters()]
    if not parts:
        return None, counters
    refuse_twin_names(data := Measurements.concatenate(parts))
    return data, counters


def other_tables(source: _Source, names: TelemetryMap) -> Iterable[TableRows]:
    """The rows of a DataFrame or a text file or workbook, unless it is a wide table."""
    if is_wide(source):
        return []
    return [source] if isinstance(source, TableRows) else long_blocks(*source, names)


def is_wide(source: _Source) -> bool:
    """Whether a DataFrame's rows, or a file's content, are a table with a row per spectrum."""
    if isinstance(source, TableRows):
        return any(map(_marks_wide, source.frame))
    return has_header(*source, _marks_wide)


def _marks_wide(column: str) -> bool:
    """Whether only a wide table has such a cell. A long one may name a port `out_1`."""
    channel = table.is_channel(column) and re.search(r"\d{3}", column)
    return bool(channel) or dtu.is_bin(column) or column == "after"
