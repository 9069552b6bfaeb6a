"""Reading measurements. Each format has a module, and a file's content says which one applies."""

import itertools
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import refuse_mix_ups, refuse_twin_names
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.text import read_bytes, spell_name
from edfa_jax.formats import dtu, table, times
from edfa_jax.formats.cosmos import read_cosmos
from edfa_jax.formats.labels import time_cells
from edfa_jax.formats.sheet import Block, frame_block, read_blocks

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".xlsx", ".xls"}
_JSON = re.compile(rb'[\xef\xbb\xbf\xff\xfe\s\0]*(\[[\s\0]*)?\{[\s\0]*["}]')
_EXPECTED = (
    "Expected a table with columns such as `in_191.35` and `out_191.35`, COSMOS JSON or DTU CSV. "
    "For analyzer traces, use `edfa traces`."
)


def read_measurements(*sources: Any, outputs: bool = True) -> Measurements:
    """Read files, folders, DataFrames or lists of them into one set of records, in order.

    Nothing is screened out here. With `outputs=False`, outputs and noise figures are not read.
    """
    parts: list[Measurements] = []
    flat = list(_flatten(sources))
    for source in flat:
        if isinstance(source, Measurements):
            parts.append(source)
        elif isinstance(source, pd.DataFrame):
            parts += _read_tables([frame_block(source, "DataFrame")], "amplifier", outputs)
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"Cannot read measurements from a {type(source).__name__}. "
                "Give paths or a DataFrame; for arrays, use Measurements.from_arrays."
            )
        elif Path(source).is_dir():
            parts += _read_folder(Path(source), outputs)
        elif found := _read_file(Path(source), outputs):
            parts += found
        else:
            raise InputError(f"{source}: no measurements recognized. {_EXPECTED}")
    if not any(len(part) for part in parts):
        names = [str(s) for s in flat if isinstance(s, str | os.PathLike)]
        raise InputError(f"{', '.join(names) or 'The input'}: there are no records.")
    parts = [part for part in parts if len(part)]
    channels = np.unique(np.concatenate([part.frequency_thz for part in parts]).round(3))
    if len(channels) > table.MAX_CHANNELS:
        raise InputError(
            f"The files hold {len(channels)} different channels, over the limit of "
            f"{table.MAX_CHANNELS}. Measure on one channel plan, or read fewer files at once."
        )
    refuse_twin_names(data := Measurements.concatenate(parts))
    return data


def list_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files that `read_measurements` opens for these paths. Folders are searched in depth."""
    files = []
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
            if file.suffix.lower() in _SUFFIXES and not hidden and file.is_file():
                files.append(file)
    return files


def _flatten(sources: Iterable[Any]) -> Iterator[Any]:
    for source in sources:
        if isinstance(source, list | tuple | Iterator):
            yield from _flatten(source)
        else:
            yield source


def _read_folder(folder: Path, outputs: bool) -> list[Measurements]:
    files = list_files([folder])
    found = {path: _read_file(path, outputs, predictions=False) for path in files}
    if not any(found.values()):
        raise InputError(f"{folder}: no measurements in this folder. {_EXPECTED}")
    for path in (path for path, parts in found.items() if not parts):
        warnings.warn(f"{path}: skipped; it holds no measurements.", InputWarning, stacklevel=3)
    unnamed = [path for path, parts in found.items() if parts and not parts[0].named.any()]
    for stem, count in Counter(path.stem for path in unnamed).items():
        if count > 1:
            message = (
                f"{folder}: {count} files are called `{stem}` and name no unit, so they count as "
                "one amplifier. If they are several, add a `unit` column or rename them."
            )
            warnings.warn(message, InputWarning, stacklevel=3)
    return [part for parts in found.values() for part in parts]


def _read_file(path: Path, outputs: bool, predictions: bool = True) -> list[Measurements]:
    """The records of a file in parts, or no part where the format is not one of ours."""
    content = read_bytes(path)
    if _JSON.match(content):
        data = read_cosmos(content, path, outputs)
        return [] if data is None else [data]
    blocks = read_blocks(content, path, lambda name: table.is_channel(name) or dtu.is_bin(name))
    if not predictions:  # A model's own answers, left among the measurements, are none.
        blocks = (block for block in blocks if not table.is_predicted(block))
    return _read_tables(blocks, spell_name(path.stem), outputs)


def _read_tables(blocks: Iterable[Block], unit: str, outputs: bool) -> list[Measurements]:
    sheets = itertools.groupby(blocks, lambda block: block.name)
    tables = {name: _read_table(rows, unit, outputs) for name, rows in sheets}
    if len(tables) > 1:  # Like files, worksheets that name no unit each stand for their own.
        for name, parts in tables.items():
            own = f"{unit}-{name.rpartition(', sheet ')[2]}"
            parts[:] = [replace(p, unit=np.where(p.named, p.unit, own)) for p in parts]
    return [part for parts in tables.values() for part in parts]


def _read_table(blocks: Iterator[Block], unit: str, outputs: bool) -> list[Measurements]:
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    if any(map(dtu.is_bin, first.frame)):
        return [dtu.read_dtu(block, unit, outputs) for block in blocks]
    layout, parts, cells = table.Layout.of(first, outputs), [], []
    for block in blocks:
        parts.append(layout.read(block, unit))
        cells.append(time_cells(block))
        if block is first:
            refuse_mix_ups(parts[0], first.name)
    return with_times(parts, np.concatenate(cells))


def with_times(parts: list[Measurements], cells: np.ndarray) -> list[Measurements]:
    """A link's times must be readable. An amplifier's only order its records, so need not be."""
    if not cells.any():
        return parts
    try:
        moments = times.read_times(cells, np.concatenate([part.source for part in parts]))
    except InputError as error:
        if np.isnan(parts[0].setting_db).all():
            raise
        warnings.warn(f"{error} The times are not used.", InputWarning, stacklevel=2)
        return parts
    pieces = np.split(moments, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    return [replace(part, time=piece) for part, piece in zip(parts, pieces, strict=True)]
