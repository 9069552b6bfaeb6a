"""A batch's summary: as a short table, as a figure, and as summary.csv.

A spreadsheet may hold summary.csv open while the batch runs, so a failure to write it is no error.
"""

import csv
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.errors import InputError, warn
from edfa_jax.files import guard
from edfa_jax.files.output import encoded, replacing, spreadsheet_text, to_csv
from edfa_jax.files.record import OutputRecord
from linkopt.batch.jobs import SUMMARY_FILE
from linkopt.batch.store import COMMAND

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAIN_FIGURES = {
    "min_gsnr_db": "worst GSNR, dB",
    "min_margin_db": "worst margin, dB",
    "level_and_tilt_min_gsnr_db": "at best level and tilt",
    "ripple_db": "ripple, dB",
    "capacity_tbps": "capacity, Tb/s",
    "throughput_tbps": "throughput, Tb/s",
}
"""The columns of the short table, with their headings."""


def short_table(rows: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and cells of a table with each job's name, status and main figures."""
    keys = [key for key in _MAIN_FIGURES if any(key in row for row in rows)]
    cells = [
        [row["name"], row["status"], *(_two_decimals(row.get(key)) for key in keys)] for row in rows
    ]
    return ["link", "status", *(_MAIN_FIGURES[key] for key in keys)], cells


def _two_decimals(value: float | None) -> str:
    """A figure as a table's cell, which is empty if the job lacks it."""
    return "" if value is None else f"{value:z.2f}"


def plot_batch(
    rows: Sequence[Mapping[str, Any]], swept: Sequence[str], axes: "Axes | None"
) -> "Axes":
    """Draw each job's worst GSNR, against the first numeric key in `swept` or else job by job."""
    from edfa_jax.reporting.drawing import literal, prepare

    gsnr_db = np.array([row.get("min_gsnr_db") for row in rows], float)  # NaN leaves a gap.
    key = next((key for key in swept if all(isinstance(row[key], Real) for row in rows)), None)
    axes = prepare(axes, key or "Job", "Worst GSNR, dB")
    if key is None:
        numbers = np.arange(1, len(rows) + 1)
        axes.plot(numbers, gsnr_db, "o", markersize=4)
        if len(rows) <= 20:  # More names would overlap.
            names = [row["name"] for row in rows]
            axes.set_xticks(numbers, names, rotation=45, horizontalalignment="right")
        return axes
    curves = _curves(rows, [other for other in swept if other != key])
    if len(curves) == len(rows):  # The keys move together, so each link has one curve.
        curves = _curves(rows, [])
    for (source, *settings), indices in curves.items():
        points = sorted((rows[index][key], gsnr_db[index]) for index in indices)
        label = ", ".join([Path(source).stem, *settings])
        axes.plot(*np.transpose(points), "o-", markersize=4, label=literal(label))
    if 1 < len(curves) <= 10:  # Beyond that, matplotlib's colors repeat.
        axes.legend(frameon=False)
    return axes


def _curves(rows: Sequence[Mapping[str, Any]], keys: list[str]) -> dict[tuple[str, ...], list[int]]:
    """The rows' indices, grouped by their link and their values of these keys."""
    curves: dict[tuple[str, ...], list[int]] = {}
    for index, row in enumerate(rows):
        settings = (f"{key} = {row[key]}" for key in keys)
        curves.setdefault((row["source"], *settings), []).append(index)
    return curves


def summary_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """The text of the summary, with an empty cell where a row lacks a column."""

    def cell(value: Any) -> Any:
        """A value as written, with text that a spreadsheet cannot take for a formula."""
        return spreadsheet_text(value) if isinstance(value, str) else value

    cells = ([cell(row.get(key, "")) for key in columns] for row in rows)
    return to_csv(chain([columns], cells), quoting=csv.QUOTE_NONNUMERIC)


def clear_summaries(folder: Path) -> None:
    """Delete the summaries of earlier runs, except those that are locked or have been edited."""
    for entry in OutputRecord(folder).result_files():
        if entry.name.endswith(".csv"):
            with suppress(InputError, OSError):
                guard.check_file(folder / entry.name, COMMAND)
                (folder / entry.name).unlink()


def update_summary(folder: Path, text: str) -> None:
    """Write the summary of a batch that is still running, unless the file is locked just now."""
    with suppress(InputError):
        _write(folder / SUMMARY_FILE, text)


def finish_summary(folder: Path, text: str) -> Path:
    """Write the summary of a batch that has ended.

    Args:
        folder: The batch's output folder.
        text: The summary.

    Returns:
        The file written: summary.csv or, if that is locked or edited, the first free name
        from summary-2.csv on.

    Raises:
        InputError: If the folder takes no new file either.
    """
    path = folder / SUMMARY_FILE
    with suppress(InputError):
        _write(path, text)
        return path
    spares = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    spare = next(name for name in spares if not name.exists())
    _write(spare, text)
    warn(
        "summary_not_replaced",
        f"{path}: this file is open in another program, read-only or edited, so it was not "
        f"replaced and is out of date. The summary of this run is {spare.name}.",
    )
    return spare


def _write(path: Path, text: str) -> None:
    """Write a summary. Its entry in the record marks the folder as a batch's."""
    with replacing(path, COMMAND, in_result=True) as scratch:
        scratch.write_bytes(encoded(text))
