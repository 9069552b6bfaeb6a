"""A batch's summary.csv, which a spreadsheet may hold open while the batch runs."""

import csv
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files import guard
from edfa_jax.files.output import spreadsheet_text, to_csv, write_file
from linkopt.batch.jobs import SUMMARY_FILE
from linkopt.batch.store import COMMAND


def summary_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """The text of the summary, with an empty cell where a row lacks a column."""

    def cell(value: Any) -> Any:
        return spreadsheet_text(value) if isinstance(value, str) else value

    cells = ([cell(row.get(key, "")) for key in columns] for row in rows)
    return to_csv(chain([columns], cells), quoting=csv.QUOTE_NONNUMERIC)


def clear_summaries(folder: Path) -> None:
    """Delete the summaries of earlier runs, but for those that are locked or are the user's."""
    spares = [path for path in folder.glob("summary-*.csv") if guard.written_by(path, COMMAND)]
    for path in (folder / SUMMARY_FILE, *spares):
        with suppress(InputError, OSError):
            guard.check_writable(path)
            path.unlink()


def update_summary(folder: Path, text: str) -> None:
    """Write the summary of a batch that is still running, unless the file is locked just now."""
    with suppress(InputError):
        write_file(folder / SUMMARY_FILE, text, checked=True)


def finish_summary(folder: Path, text: str) -> Path:
    """Write the summary of a batch that has ended.

    Args:
        folder: The batch's output folder.
        text: The summary.

    Returns:
        The file written: summary.csv or, if that is locked, the first free name from
        summary-2.csv on.

    Raises:
        InputError: If the folder takes no new file either.
    """
    path = folder / SUMMARY_FILE
    with suppress(InputError):
        write_file(path, text, checked=True)
        return path
    spares = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    spare = next(name for name in spares if not name.exists())
    write_file(spare, text, checked=True)
    guard.enter(spare, COMMAND)
    warnings.warn(
        f"{path}: this file is open in another program or read-only, so it is out of date. The "
        f"summary of this run is {spare.name}.",
        InputWarning,
        stacklevel=2,
    )
    return spare
