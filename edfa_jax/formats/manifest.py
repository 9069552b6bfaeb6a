"""The manifest: a table that pairs input and output traces with their settings."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.mix_ups import refuse_mix_ups
from edfa_jax.data.traces import (
    RANGE_DB,
    Trace,
    check_plan,
    find_lit,
    find_plan,
    noise_figure_db,
    widen_plan,
)
from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import read_bytes, spell_name, spelt_path
from edfa_jax.formats import table
from edfa_jax.formats.analyzer import TraceOptions, read_trace
from edfa_jax.formats.labels import (
    LABELS,
    LOSSES,
    check_columns,
    read_labels,
    read_loss_db,
)
from edfa_jax.formats.reading import with_times
from edfa_jax.formats.rows import TableRows
from edfa_jax.formats.sheet import read_blocks
from edfa_jax.formats.times.cells import time_cells
from edfa_jax.formats.times.columns import is_time_column
from edfa_jax.progress import counted
from edfa_jax.units import is_optical, to_linear

_SIDES = ("input", "output")
_TEXTS = (*_SIDES, "medium", "level_unit", "input_trace", "output_trace")
"""The columns whose cells are read as text."""
_COLUMNS = (*_TEXTS, *LABELS, *LOSSES, "resolution_nm")
_LOWEST_NOISE_FIGURE_DB = 2.0
"""The quantum limit of 3 dB, less a margin for the analyzer's calibration."""


@dataclass(frozen=True)
class _TraceFile:
    """A trace that a manifest names, with the loss before the analyzer and how to read it."""

    path: Path
    loss_db: float
    options: TraceOptions

    def read(self) -> Trace:
        """The trace at the amplifier's port, with the loss added back."""
        trace = read_trace(self.path, **self.options._asdict())
        return replace(trace, density_mw_per_ghz=trace.density_mw_per_ghz * to_linear(self.loss_db))


def read_traces(
    manifest: PathLike,
    *,
    first_thz: float | None = None,
    spacing_ghz: float | None = None,
    count: int | None = None,
    resolution_nm: float | None = None,
    air: bool | None = None,
    level_unit: str | None = None,
    range_db: float = RANGE_DB,
) -> Measurements:
    """Turn the analyzer traces that a manifest lists into records, one per row.

    Each trace is integrated over the slots of a channel plan. Where the gaps between channels show
    the ASE, the records get noise figures too.

    Args:
        manifest: A table whose columns `input` and `output` name trace files, beside a setting such
            as `gain_db`.
        first_thz: The plan's lowest channel. Without it and `count`, the plan is the comb that the
            input traces show.
        spacing_ghz: The plan's spacing.
        count: The plan's number of channels.
        resolution_nm: The resolution bandwidth, in place of what the files state.
        air: Whether wavelengths are in air, in place of what the files state.
        level_unit: The unit of the levels, such as "mW" or "dBm/nm", in place of what the files
            state.
        range_db: A channel this far below the strongest of its input trace is dark.

    Returns:
        The records.

    Raises:
        InputError: If a trace is missing or unreadable, or does not fit the plan.
    """
    if not range_db > 0 or not (spacing_ghz is None or 1 <= spacing_ghz <= 1000):
        raise InputError("--range-db must be positive, and --spacing-ghz from 1 to 1000.")
    blocks = _read_manifest(Path(manifest))
    check_columns(blocks[0], [c for c in blocks[0].frame if not is_time_column(c)], _COLUMNS)
    options = TraceOptions(resolution_nm, air, level_unit)
    rows = [row for block in blocks for row in _rows(block, Path(manifest), options)]
    files = dict.fromkeys(row[0] for row in rows)
    inputs = {file: file.read() for file in counted("Input traces", files, len(files))}
    grid_thz, spacing_ghz = _plan(inputs.values(), first_thz, spacing_ghz, count, range_db)
    spectra = np.full((3, len(rows), len(grid_thz)), np.nan)
    for index, (first, *rest) in enumerate(counted("Rows", rows, len(rows))):
        before = inputs[first]
        power_dbm = before.power_dbm(grid_thz, spacing_ghz)
        lit = find_lit(before, grid_thz, spacing_ghz, range_db)
        spectra[0, index, lit] = power_dbm[lit]
        for after in (file.read() for file in rest):
            check_plan(after, grid_thz, spacing_ghz)
            spectra[1, index] = after.power_dbm(grid_thz, spacing_ghz)
            spectra[2, index] = noise_figure_db(before, after, grid_thz, spacing_ghz, lit)
    labels = [read_labels(block, spell_name(Path(manifest).stem)) for block in blocks]
    joined: dict[str, Any] = {
        key: np.concatenate([np.broadcast_to(part[key], len(part["source"])) for part in labels])
        for key in labels[0]
    }
    data = Measurements.from_arrays(grid_thz, spectra[0], spectra[1], **joined)
    (data,) = with_times([data], pd.concat(map(time_cells, blocks)))
    refuse_mix_ups(data, str(manifest))
    return replace(data, noise_figure_db=_plausible(spectra[2], data))


def _plan(
    traces: Collection[Trace],
    first_thz: float | None,
    spacing_ghz: float | None,
    count: int | None,
    range_db: float,
) -> tuple[np.ndarray, float]:
    """The channels and their spacing, as stated or else as the input traces show them."""
    if first_thz is None and count is None:
        grid_thz, spacing_ghz = find_plan(traces, spacing_ghz)
        grid_thz = widen_plan(traces, grid_thz, spacing_ghz, range_db)
    elif first_thz is None or spacing_ghz is None or count is None:
        raise InputError("A channel plan needs all of --first-thz, --spacing-ghz and --count.")
    elif not (1 <= count <= table.MAX_CHANNELS and is_optical(first_thz)):
        raise InputError(
            f"A channel plan starts at 150 to 300 THz and has 1 to {table.MAX_CHANNELS} channels."
        )
    else:
        grid_thz = (first_thz + np.arange(count) * spacing_ghz / 1000).round(6)
    for trace in traces:
        if beyond := check_plan(trace, grid_thz, spacing_ghz):
            message = (
                f"{trace.name}: {beyond} peak(s) lie outside the channel plan and are left out."
            )
            warn("peaks_outside_plan", message)
    return grid_thz, spacing_ghz


def trace_files(manifest: PathLike, sides: Iterable[str] = _SIDES) -> list[Path]:
    """The traces that a manifest names, a column at a time."""
    blocks = _read_manifest(Path(manifest))
    return [p for side in sides for b in blocks for p in _paths(b, side, Path(manifest))]


def _read_manifest(path: Path) -> list[TableRows]:
    """The rows of a manifest. It raises if the file is not one."""
    content = read_bytes(path)
    blocks = list(read_blocks(content, path, lambda name: name in _COLUMNS, _TEXTS))
    if not blocks:
        raise InputError(
            f"{path}: this is not a manifest. Expected a table with the columns `input` and "
            "`output`, which name trace files, and `gain_db` or `output_power_dbm`."
        )
    return blocks


def _rows(block: TableRows, manifest: Path, given: TraceOptions) -> list[tuple[_TraceFile, ...]]:
    """Each row's input trace, and its output trace if the manifest has that column."""
    block.refuse_short(block.absent([*_SIDES, "gain_db", "output_power_dbm"]).sum(axis=1) > 0)
    media = np.array([medium.lower() for medium in block.texts("medium")])
    block.refuse(~np.isin(media, ["", "air", "vacuum"]), ["medium"], "Expected air or vacuum.")
    airs = [medium == "air" if medium else given.air for medium in media]
    widths = [
        given.resolution_nm if np.isnan(w) else w for w in block.finite("resolution_nm", np.nan)
    ]
    level_units = [unit or given.level_unit for unit in block.texts("level_unit")]
    sides = []
    for side in _SIDES if "output" in block else _SIDES[:1]:
        paths = _paths(block, block.present(side), manifest)
        missing = np.array([not os.path.isfile(path) for path in paths])  # noqa: PTH113
        block.refuse(
            missing, [side], "There is no such file; paths start at the manifest's folder."
        )
        losses_db = read_loss_db(block, f"{side}_loss_db")
        options = map(TraceOptions, widths, airs, level_units, block.texts(f"{side}_trace"))
        sides.append(map(_TraceFile, paths, losses_db, options))
    return list(zip(*sides, strict=True))


def _paths(block: TableRows, side: str, manifest: Path) -> list[Path]:
    """The trace files in the column `side`, which are given from the manifest's folder."""
    return [spelt_path(manifest.parent, name.replace("\\", "/")) for name in block.texts(side)]


def _plausible(figure_db: np.ndarray, data: Measurements) -> np.ndarray | None:
    """The noise figures of amplifiers, without the records in which they are impossibly low."""
    figure_db[np.isnan(data.setting_db)] = np.nan
    low = (figure_db < _LOWEST_NOISE_FIGURE_DB).sum(axis=1) > np.isfinite(figure_db).sum(axis=1) / 2
    if low.any():
        warn(
            "impossible_noise_figure",
            f"{data.source[low][0]}: the noise figure comes out below the quantum limit, and is "
            f"left empty in {low.sum()} row(s). Check input_loss_db and the resolution bandwidth.",
        )
    figure_db[low] = np.nan
    return figure_db.astype(np.float32) if np.isfinite(figure_db).any() else None
