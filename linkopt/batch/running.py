"""Running a batch: what is already done, who does the rest, and the files that it leaves."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edfa_jax.files.output import PathLike, spreadsheet_text, write_file
from linkopt.batch.dispatch import local_pool, outcomes
from linkopt.batch.jobs import SUMMARY_FILE, Job, list_jobs
from linkopt.batch.store import Store
from linkopt.batch.sweeps import combinations
from linkopt.batch.work import Outcome
from linkopt.objectives import choose_objective

DONE, UNCONVERGED, BAD_INPUT, FAILED = "done", "not converged", "bad input", "failed"


@dataclass(frozen=True, repr=False)
class Batch:
    """What a batch found, in the order of its links. `rows` suits `pandas.DataFrame`."""

    rows: list[dict[str, Any]]
    """Per job: `name`, `source`, the swept values, `status`, the result's summary, `message`."""
    launch_dbm: dict[str, list[float]]
    """The launch of each job that has a result."""
    reused: int
    """How many results an earlier run had already finished."""

    def count(self, status: str) -> int:
        """How many jobs are "done", "not converged", "bad input" or "failed"."""
        return sum(row["status"] == status for row in self.rows)

    @property
    def columns(self) -> list[str]:
        """The keys of all rows, with `message` last."""
        return sorted({key: None for row in self.rows for key in row}, key="message".__eq__)

    def __repr__(self) -> str:
        return f"Batch({len(self.rows)} jobs, {self.count(DONE)} done)"


def run_batch(
    links: Any,
    output: PathLike | None = None,
    *,
    objective: str | Callable[..., Any] | None = "min-gsnr",
    sweep: Mapping[str, Iterable[Any]] | None = None,
    together: bool = False,
    intervals: bool = False,
    executor: Executor | None = None,
    workers: int | None = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Batch:
    """Optimize many links, or with `objective=None` evaluate them. A bad link spoils no other.

    `links` holds links, files and folders, or maps names to them. `sweep` maps keys such as
    "launch.total_dbm" to values: every combination is run, or with `together` the values in step.
    Each result is saved in `output` as it arrives, and is reused for as long as the link, its
    models and the options stay the same. Without an `executor`, `workers` processes do the work;
    None lets their number grow with it.
    """
    if objective is not None:
        choose_objective(objective)
    folder = None if output is None else Path(output)
    jobs = list_jobs(links, combinations(sweep or {}, together), folder)
    store = folder and Store(folder, jobs, objective, intervals)
    rows: dict[str, dict[str, Any]] = {}
    launches: dict[str, list[float]] = {}

    def record(job: Job, outcome: Outcome | dict[str, Any]) -> None:
        result = outcome
        if isinstance(outcome, Outcome):
            result = json.loads(outcome.result) if outcome.result else outcome
            if store:
                store.save(job, outcome)
        rows[job.name] = _row(job, result)
        if isinstance(result, dict):
            launches[job.name] = result["launch_dbm"]
        progress(len(rows), len(jobs))

    for job in jobs:
        if job.link is None:
            record(job, Outcome(error=job.error, bad_input=True))
        elif store and (saved := store.load(job)):
            record(job, saved)
    reused = len(launches)
    pending = sorted((job for job in jobs if job.name not in rows), key=lambda job: job.shape)
    with (
        local_pool(1 if executor else workers, len(pending)) as pool,
        closing(outcomes(pending, executor or pool, objective, intervals)) as arriving,
    ):
        for job, outcome in arriving:
            record(job, outcome)
    batch = Batch([rows[job.name] for job in jobs], launches, reused)
    if folder:
        write_file(folder / SUMMARY_FILE, _summary_csv(batch), checked=True)
    return batch


def _row(job: Job, result: Outcome | dict[str, Any]) -> dict[str, Any]:
    row = {"name": job.name, "source": job.source, **job.changes}
    if isinstance(result, Outcome):
        return row | {"status": BAD_INPUT if result.bad_input else FAILED, "message": result.error}
    row |= {"status": DONE if result.get("converged", True) else UNCONVERGED, **result["summary"]}
    for name, baseline in result.get("baselines", {}).items():
        row[f"{name}_min_gsnr_db"] = baseline["summary"]["min_gsnr_db"]
    return row | {"message": " ".join(result["warnings"])}


def _summary_csv(batch: Batch) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, batch.columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    for row in batch.rows:
        writer.writerow(
            {k: spreadsheet_text(v) if isinstance(v, str) else v for k, v in row.items()}
        )
    return text.getvalue()
