"""Reading measurements. Each format has a module, and a file's content says which one applies."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import Measurements, most_records
from edfa_jax.data.mix_ups import refuse_mix_ups
from edfa_jax.data.unit_names import refuse_twin_names
from edfa_jax.errors import InputError, warn
from edfa_jax.files.text import files_in, read_bytes, spell_name
from edfa_jax.formats import dtu, table
from edfa_jax.formats.cosmos import read_cosmos
from edfa_jax.formats.labels import TOTAL
from edfa_jax.formats.rows import TableRows, frame_rows
from edfa_jax.formats.sheet import read_blocks
from edfa_jax.formats.times.cells import read_times, time_cells
from edfa_jax.progress import Task, task

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls"}
"""The files in a folder that are opened."""
JSON_START = re.compile(rb'[\xef\xbb\xbf\xff\xfe\s\0]*(\[[\s\0]*)*\{[\s\0]*["}]')
"""The start of a JSON object, or of a list of them, in UTF-8 or UTF-16."""
_EXPECTED = (
    "Expected a table with columns such as `in_191.35` and `out_191.35`, COSMOS JSON or DTU CSV. "
    "For analyzer traces, use `edfa traces`."
)


def read_measurements(*sources: Any, outputs: bool = True) -> Measurements:
    """Read measurements into one set of records, in the order given.

    The content decides the format: our table as CSV or xlsx, COSMOS JSON, or DTU CSV. Nothing is
    screened out here.

    Args:
        *sources: Files, folders, DataFrames, `Measurements`, or lists of them. Folders are searched
            in depth.
        outputs: If false, outputs and noise figures are not read.

    Returns:
        The records, on the union of the sources' channels.

    Raises:
        InputError: If a source is unreadable or ambiguous, or all together pass a size limit. The
            message names the file, the row and the column.

    Example:
        >>> table = pd.DataFrame({"gain_db": [18], "in_193.1": [-20.0], "out_193.1": [-2.1]})
        >>> read_measurements(table)
        Measurements(1 records, 1 channels, 1 units)
    """
    flat = list(flatten(sources))
    with task("Records read") as work:
        parts = SourceReader(outputs, work).parts(flat)
    if not parts:
        names = [str(s) for s in flat if isinstance(s, str | os.PathLike)]
        raise InputError(f"{', '.join(names) or 'The input'}: there are no records.")
    refuse_twin_names(data := Measurements.concatenate(parts))
    return data


def list_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files that `read_measurements` opens for these paths. Folders are searched in depth."""
    found = (files_in(path, _SUFFIXES) if path.is_dir() else [path] for path in map(Path, paths))
    return [file for files in found for file in files]


def flatten(sources: Iterable[Any]) -> Iterator[Any]:
    """The sources, with nested lists opened up."""
    for source in sources:
        if isinstance(source, list | tuple | Iterator):
            yield from flatten(source)
        else:
            yield source


@dataclass
class SourceReader:
    """Reads each source in parts, and stops as soon as they pass a limit together.

    Attributes:
        outputs: Whether outputs and noise figures are read.
        work: Where the count of records is shown.
        link_thz: For the tables of a link, its channels. Such a table needs no inputs.
        other_reader: It is offered each DataFrame's rows, and each file's content and path. It
            returns whether it has read them as a format of its own.
        expected: What an error says of the formats that are known.
    """

    outputs: bool
    work: Task
    link_thz: np.ndarray | None = None
    other_reader: Callable[[TableRows | tuple[bytes, Path]], bool] = lambda _: False
    expected: str = _EXPECTED
    records: int = 0
    channels_thz: set[float] = field(default_factory=set)

    def parts(self, sources: Iterable[Any]) -> list[Measurements]:
        """The records of some sources or lists of them, in parts of which none is empty."""
        return [part for source in flatten(sources) for part in self._source(source) if len(part)]

    def _source(self, source: Any) -> list[Measurements]:
        """The records of one file, folder, DataFrame or `Measurements`, in parts."""
        if isinstance(source, Measurements):
            return [self._counted(source)]
        if isinstance(source, pd.DataFrame | TableRows):
            rows = source if isinstance(source, TableRows) else frame_rows(source, "DataFrame")
            return [] if self.other_reader(rows) else self._tables([rows], "amplifier")
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                f"Cannot read measurements from a {type(source).__name__}. "
                "Give paths or a DataFrame; for arrays, use Measurements.from_arrays."
            )
        if Path(source).is_dir():
            return self._folder(Path(source))
        if (found := self._file(Path(source))) is not None:
            return found
        raise InputError(f"{source}: no measurements recognized. {self.expected}")

    def _folder(self, folder: Path) -> list[Measurements]:
        """The records of all files in a folder, with a warning for each file that holds none."""
        found = {path: self._file(path, predictions=False) for path in list_files([folder])}
        if all(parts is None for parts in found.values()):
            raise InputError(f"{folder}: no measurements in this folder. {self.expected}")
        for path in (path for path, parts in found.items() if parts is None):
            warn("file_skipped", f"{path}: skipped; it holds no measurements.")
        unnamed = [path for path, parts in found.items() if parts and not parts[0].named.any()]
        for stem, count in Counter(path.stem for path in unnamed).items():
            if count > 1:
                message = (
                    f"{folder}: {count} files are called `{stem}` and name no unit, so they count "
                    "as one amplifier. If they are several, add a `unit` column or rename them."
                )
                warn("same_file_name", message)
        return [part for parts in found.values() for part in parts or ()]

    def _file(self, path: Path, predictions: bool = True) -> list[Measurements] | None:
        """The records of one file, or None if its format is not known."""
        content = read_bytes(path)
        if self.other_reader((content, path)):
            return []
        if JSON_START.match(content):
            data = read_cosmos(content, path, self.outputs)
            return None if data is None else [self._counted(data)]
        blocks = read_blocks(content, path, self._marks_header)
        if not predictions:  # A model's own answers, left among the measurements, are none.
            blocks = (block for block in blocks if not table.is_predicted(block))
        return self._tables(blocks, spell_name(path.stem)) or None

    def _marks_header(self, column: str) -> bool:
        """Whether a column's name marks the header of a table of measurements."""
        of_link = self.link_thz is not None and column == TOTAL
        return of_link or table.is_channel(column) or dtu.is_bin(column)

    def _tables(self, blocks: Iterable[TableRows], unit: str) -> list[Measurements]:
        """The records of each table in a file. Those that name no unit get `unit`."""
        sheets = itertools.groupby(blocks, lambda block: block.name)
        tables = {name: self._table(rows, unit) for name, rows in sheets}
        if len(tables) > 1:  # Like files, worksheets that name no unit each stand for their own.
            for name, parts in tables.items():
                own = f"{unit}-{name.rpartition(', sheet ')[2]}"
                parts[:] = [replace(p, unit=np.where(p.named, p.unit, own)) for p in parts]
        return [part for parts in tables.values() for part in parts]

    def _table(self, blocks: Iterator[TableRows], unit: str) -> list[Measurements]:
        """The records of one table, in our layout or DTU's."""
        first = next(blocks)
        blocks = itertools.chain([first], blocks)
        if any(map(dtu.is_bin, first.frame)):
            return [self._counted(dtu.read_dtu(block, unit, self.outputs)) for block in blocks]
        layout, parts, cells = table.TableColumns.of(first, self.outputs, self.link_thz), [], []
        for block in blocks:
            parts.append(self._counted(layout.read(block, unit)))
            cells.append(time_cells(block))
            if block is first and layout.inputs:
                refuse_mix_ups(parts[0], first.name)
        return with_times(parts, pd.concat(cells))

    def _counted(self, part: Measurements) -> Measurements:
        """A part, once it is counted toward the limits on channels and records."""
        if not len(part):
            return part
        self.records += len(part)
        self.channels_thz.update(part.frequency_thz.round(3).tolist())
        if (channels := len(self.channels_thz)) > table.MAX_CHANNELS:
            raise InputError(
                f"The files hold {channels} different channels, over the limit of "
                f"{table.MAX_CHANNELS}. Measure on one channel plan, or read fewer files at once."
            )
        if self.records > (most := most_records(channels)):
            raise InputError(
                f"{part.source[-1]}: with this record, the number of records is over the limit of "
                f"{most:,} for {channels} channels. Read fewer files or rows at once."
            )
        self.work.update(self.records, 0)
        return part


def with_times(parts: list[Measurements], cells: pd.DataFrame) -> list[Measurements]:
    """The parts of a table, with the times that its cells give.

    Unreadable times are an error in a link's table. In an amplifier's table they only order the
    records, so there they are dropped with a warning.
    """
    if (cells["text"] == "").all():
        return parts
    try:
        moments = read_times(cells, np.concatenate([part.source for part in parts]))
    except InputError as error:
        if np.isnan(parts[0].setting_db).all():
            raise
        warn("unused_times", f"{error} The times are not used.")
        return parts
    pieces = np.split(moments, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    return [replace(part, time=piece) for part, piece in zip(parts, pieces, strict=True)]
