"""Running a batch: what is already done, who does the rest, and the files that it leaves."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike
from linkopt.batch.dispatch import Workers, outcomes
from linkopt.batch.jobs import Job, Plan
from linkopt.batch.store import Store, open_store
from linkopt.batch.summary import clear_summaries, finish_summary, summary_csv, update_summary
from linkopt.batch.sweeps import combinations
from linkopt.batch.work import Outcome
from linkopt.objectives.registry import choose_objective

DONE, UNCONVERGED, BAD_INPUT, FAILED = "done", "not converged", "bad input", "failed"
_READ_AHEAD_S, _READ_AHEAD_JOBS = 0.25, 512
"""Jobs are built this far ahead, and those of one shape among them run together."""
_SUMMARY_EVERY_S = 10.0
_SUMMARY_SHARE = 0.02
"""The most of a run's time that goes on rewriting its summary."""


@dataclass(frozen=True, repr=False)
class Batch:
    """What a batch found, in the order of its links. `rows` suits `pandas.DataFrame`."""

    rows: list[dict[str, Any]]
    """Per job: `name`, `source`, the swept values, `status`, the result's summary, `message`."""
    launch_dbm: dict[str, list[float]]
    """The launch of each job that has a result."""
    reused: int
    """How many results an earlier run had already finished."""
    summary_file: Path | None = None
    """Where the rows were written: summary.csv or, if that was locked, a file beside it."""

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
    keep_launches: bool = True,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Batch:
    """Optimize many links, or with `objective=None` evaluate them. A bad link spoils no other.

    Args:
        links: Links, files and folders, or a mapping from names to links and files.
        output: A folder in which each result is saved as it arrives. A result is reused for as
            long as the link, its models, the options and the release stay the same.
        objective: What `optimize` takes, or None to evaluate each link's own launch.
        sweep: Values to try, by keys such as "launch.total_dbm". Every combination is run.
        together: Step through the sweeps side by side instead.
        intervals: Add the models' 90% intervals to each result.
        executor: Runs the jobs. A job fails if its worker has another release of edfa-jax.
        workers: How many processes do the work without an executor. None lets their number grow
            with the work.
        keep_launches: Whether to fill `Batch.launch_dbm`.
        progress: Called with the number of jobs done, and of all jobs.

    Returns:
        A row for each job, with its status and figures.

    Raises:
        InputError: If the options or the sweep are wrong, or the folder holds other results, is
            in use by another batch or cannot be written.
    """
    if objective is not None:
        choose_objective(objective)
    folder = None if output is None else Path(output)
    plan = Plan(links, combinations(sweep or {}, together), folder)
    with ExitStack() as stack:
        store = (
            stack.enter_context(open_store(folder, plan, objective, intervals)) if folder else None
        )
        run = _Run(plan, store, keep_launches, progress)
        stack.callback(run.close)
        crew = stack.enter_context(closing(Workers(executor, workers)))
        arriving = outcomes(run.pending(crew), crew, objective, intervals)
        for job, outcome in stack.enter_context(closing(arriving)):
            run.finish(job, outcome)
    return run.batch()


class _Run:
    """What is known of a batch so far."""

    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        keep_launches: bool,
        progress: Callable[[int, int], None],
    ) -> None:
        self.plan, self.store, self.progress = plan, store, progress
        self.keep_launches = keep_launches
        self.rows: dict[str, dict[str, Any]] = {}
        self.launches: dict[str, list[float]] = {}
        self.reused = 0
        self.summary_due_s = 0.0
        self.summary_file: Path | None = None
        if store:
            clear_summaries(store.folder)
        progress(0, len(plan))

    def pending(self, workers: Workers) -> Iterator[Job]:
        """The jobs that need solving. The others are recorded on the way."""
        left = len(self.plan)
        for group in _groups(iter(self.plan)):
            open_jobs = sorted(filter(self._is_open, group), key=lambda job: job.shape)
            workers.expected = left * len(open_jobs) // len(group)
            left -= len(group)
            yield from open_jobs

    def finish(self, job: Job, outcome: Outcome) -> None:
        """Save and record a job's outcome."""
        if self.store and outcome.result:
            outcome = self.store.save(job, outcome)
        elif self.store:
            self.store.set_aside(job.name)
        self._record(job, json.loads(outcome.result) if outcome.result else outcome)

    def batch(self) -> Batch:
        rows = [self.rows[name] for name in self.plan.names if name in self.rows]
        return Batch(rows, self.launches, self.reused, self.summary_file)

    def close(self) -> None:
        """Write the last summary, also of a batch that was interrupted."""
        if self.store and self.rows:
            self.summary_file = finish_summary(self.store.folder, self._summary())

    def _summary(self) -> str:
        batch = self.batch()
        return summary_csv(batch.columns, batch.rows)

    def _update_summary(self) -> None:
        start_s = time.monotonic()
        if self.store:
            update_summary(self.store.folder, self._summary())
        took_s = time.monotonic() - start_s
        self.summary_due_s = start_s + max(_SUMMARY_EVERY_S, took_s / _SUMMARY_SHARE)

    def _is_open(self, job: Job) -> bool:
        if job.link is None:
            self.finish(job, Outcome(error=job.error, bad_input=True))
            return False
        try:
            saved = self.store and self.store.load(job)
        except InputError as error:
            self._record(job, Outcome(error=str(error), bad_input=True))
            return False
        if saved:
            self.reused += 1
            self._record(job, saved)
        return not saved

    def _record(self, job: Job, result: Outcome | dict[str, Any]) -> None:
        self.rows[job.name] = _row(job, result)
        if self.keep_launches and isinstance(result, dict):
            self.launches[job.name] = result["launch_dbm"]
        if time.monotonic() > self.summary_due_s:
            self._update_summary()
        self.progress(len(self.rows), len(self.plan))


def _groups(jobs: Iterator[Job]) -> Iterator[list[Job]]:
    for first in jobs:
        group, end_s = [first], time.monotonic() + _READ_AHEAD_S
        while len(group) < _READ_AHEAD_JOBS and time.monotonic() < end_s:
            if (job := next(jobs, None)) is None:
                break
            group.append(job)
        yield group


def _row(job: Job, result: Outcome | dict[str, Any]) -> dict[str, Any]:
    row = {"name": job.name, "source": job.source, **job.changes}
    if isinstance(result, Outcome):
        return row | {"status": BAD_INPUT if result.bad_input else FAILED, "message": result.error}
    row |= {"status": DONE if result.get("converged", True) else UNCONVERGED, **result["summary"]}
    for name, baseline in result.get("baselines", {}).items():
        row[f"{name}_min_gsnr_db"] = baseline["summary"]["min_gsnr_db"]
    row["message"] = sys.intern(" ".join(result["warnings"]))
    return {sys.intern(key): value for key, value in row.items()}  # Rows then share their text.
