"""`run_batch` and its result: finding what is already done, solving the rest, and saving it."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edfa_jax.display import html_table
from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike
from edfa_jax.progress import Progress, Task, task
from linkopt.batch.dispatch import Workers, outcomes
from linkopt.batch.jobs import BatchJob, JobList
from linkopt.batch.store import ResultStore, open_store
from linkopt.batch.summary import (
    clear_summaries,
    finish_summary,
    plot_batch,
    short_table,
    summary_csv,
    update_summary,
)
from linkopt.batch.sweeps import combinations
from linkopt.batch.work import JobOutcome
from linkopt.objectives.built_in import choose_objective

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

DONE, UNCONVERGED, BAD_INPUT, FAILED = "done", "not converged", "bad input", "failed"
"""The values of a row's `status`."""
_READ_AHEAD_S, _READ_AHEAD_JOBS = 0.25, 512
"""Jobs are built this far ahead, and those that share compiled code are then run together.

A judgment: looking further saves compiling, but delays the first result and holds more links.
"""
_SUMMARY_EVERY_S = 10.0
"""The least time between two rewrites of the summary. A judgment: often enough to watch a run."""
_SUMMARY_SHARE = 0.02
"""The largest share of a run's time spent on rewriting its summary.

A judgment. Each rewrite takes longer as rows are added, so a fixed interval would make a large
batch quadratic.
"""


@dataclass(frozen=True, repr=False)
class Batch:
    """What `run_batch` found, in the order of its links.

    Attributes:
        rows: One dictionary per job, with `name`, `source`, the swept values, `status`, the
            figures of the result's summary (such as `min_gsnr_db`), and its warnings or error as
            `message`.
        launch_dbm: For each job that has a result, by its name: the launch power of each channel,
            in dBm and in ascending frequency. A network has a list for each lightpath.
        reused: How many results an earlier run had already finished.
        summary_file: Where the rows were written: summary.csv or, if that could not be replaced, a
            file beside it. It is None for a batch with no output folder.
        swept: The keys of the sweep, such as "fiber.length_km".
    """

    rows: list[dict[str, Any]]
    launch_dbm: dict[str, list[float]]
    reused: int
    summary_file: Path | None = None
    swept: tuple[str, ...] = ()

    def count(self, status: str) -> int:
        """Count the jobs with one status.

        Args:
            status: "done", "not converged", "bad input" or "failed".

        Returns:
            The number of such jobs.
        """
        return sum(row["status"] == status for row in self.rows)

    @property
    def columns(self) -> list[str]:
        """The keys of all rows, with `message` last."""
        return sorted({key: None for row in self.rows for key in row}, key="message".__eq__)

    def to_dataframe(self) -> "pd.DataFrame":
        """The summary as a table.

        Returns:
            One row per job, with the columns of summary.csv. A figure that a job lacks is NaN.
        """
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draw the worst channel's GSNR of each job, in dB.

        A sweep is drawn against its first key that has numbers, with one curve for each link and
        each value of the other keys. Any other batch is drawn job by job.

        Args:
            axes: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.
        """
        return plot_batch(self.rows, self.swept, axes)

    def _repr_html_(self) -> str:
        caption = f"Batch of {len(self.rows)} jobs, {self.count(DONE)} done"
        return html_table(caption, *short_table(self.rows))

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
    progress: Progress | None = None,
) -> Batch:
    """Optimize many links, or with `objective=None` evaluate them. A bad link spoils no other.

    Args:
        links: Links, networks, files and folders, or a mapping from names to links and files.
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
        A `Batch`, with a row for each job that holds its status and figures.

    Raises:
        InputError: If the options or the sweep are wrong, or the folder holds other results, is
            in use by another batch or cannot be written.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link, run_batch
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> link = Link(Channels(first_thz=193, spacing_ghz=100, count=4), span)
        >>> batch = run_batch(link, sweep={"launch.power_dbm": [-2, 0]}, objective=None)
        >>> [(row["launch.power_dbm"], row["status"]) for row in batch.rows]
        [(-2, 'done'), (0, 'done')]
    """
    if objective is not None:
        choose_objective(objective)
    folder = None if output is None else Path(output)
    jobs = JobList(links, combinations(sweep or {}, together), folder)
    with ExitStack() as stack:
        store = (
            stack.enter_context(open_store(folder, jobs, objective, intervals)) if folder else None
        )
        counter = stack.enter_context(task("Links", len(jobs), progress))
        run = _BatchRun(jobs, store, keep_launches, counter)
        stack.callback(run.close)
        pool = stack.enter_context(closing(Workers(executor, workers)))
        arriving = outcomes(run.pending(pool), pool, objective, intervals)
        for job, outcome in stack.enter_context(closing(arriving)):
            run.finish(job, outcome)
    return run.batch()


class _BatchRun:
    """A batch in progress: the rows found so far, and when the summary is next to be written."""

    def __init__(
        self,
        jobs: JobList,
        store: ResultStore | None,
        keep_launches: bool,
        progress: Task,
    ) -> None:
        self.jobs, self.store, self.progress = jobs, store, progress
        self.keep_launches = keep_launches
        self.rows: dict[str, dict[str, Any]] = {}
        self.launches: dict[str, list[float]] = {}
        self.reused = 0
        self.summary_due_s = 0.0
        self.summary_file: Path | None = None
        if store:
            clear_summaries(store.folder)
        progress.update(0, len(jobs))

    def pending(self, workers: Workers) -> Iterator[BatchJob]:
        """Yield the jobs that need solving.

        Those that are saved or unreadable get their row now.
        """
        left = len(self.jobs)
        for group in _groups(iter(self.jobs)):
            unsolved = sorted(filter(self._needs_solving, group), key=lambda job: job.shape)
            workers.expected = left * len(unsolved) // len(group)
            left -= len(group)
            yield from unsolved

    def finish(self, job: BatchJob, outcome: JobOutcome) -> None:
        """Save a job's outcome, and add its row."""
        if self.store and outcome.result:
            outcome = self.store.save(job, outcome)
        elif self.store:
            self.store.set_aside(job.name)
        self._add_row(job, json.loads(outcome.result) if outcome.result else outcome)

    def batch(self) -> Batch:
        """The rows so far, in the order of the jobs."""
        rows = [self.rows[name] for name in self.jobs.names if name in self.rows]
        return Batch(
            rows, self.launches, self.reused, self.summary_file, tuple(self.jobs.points[0])
        )

    def close(self) -> None:
        """Write the last summary, also of a batch that was interrupted."""
        if self.store and self.rows:
            self.summary_file = finish_summary(self.store.folder, self._summary())

    def _summary(self) -> str:
        """The text of summary.csv for the rows so far."""
        batch = self.batch()
        return summary_csv(batch.columns, batch.rows)

    def _update_summary(self) -> None:
        """Write the summary now, and decide when the next one is due."""
        start_s = time.monotonic()
        if self.store:
            update_summary(self.store.folder, self._summary())
        took_s = time.monotonic() - start_s
        self.summary_due_s = start_s + max(_SUMMARY_EVERY_S, took_s / _SUMMARY_SHARE)

    def _needs_solving(self, job: BatchJob) -> bool:
        """Whether a job must be solved. If not, its row is added from its saved result or error."""
        if job.link is None:
            self.finish(job, JobOutcome(error=job.error, bad_input=True))
            return False
        try:
            saved = self.store and self.store.load(job)
        except InputError as error:
            self._add_row(job, JobOutcome(error=str(error), bad_input=True))
            return False
        if saved:
            self.reused += 1
            self._add_row(job, saved)
        return not saved

    def _add_row(self, job: BatchJob, result: JobOutcome | dict[str, Any]) -> None:
        """Note a job's result or failure in the summary, and count it as progress."""
        self.rows[job.name] = _row(job, result)
        if self.keep_launches and isinstance(result, dict):
            by_hop = [each["launch_dbm"] for each in result.get("lightpaths", ())]
            self.launches[job.name] = by_hop or result["launch_dbm"]
        if time.monotonic() > self.summary_due_s:
            self._update_summary()
        self.progress.update(len(self.rows), len(self.jobs))


def _groups(jobs: Iterator[BatchJob]) -> Iterator[list[BatchJob]]:
    """Split jobs into consecutive groups, each as many as can be built in a short time."""
    for first in jobs:
        group, end_s = [first], time.monotonic() + _READ_AHEAD_S
        while len(group) < _READ_AHEAD_JOBS and time.monotonic() < end_s:
            if (job := next(jobs, None)) is None:
                break
            group.append(job)
        yield group


def _row(job: BatchJob, result: JobOutcome | dict[str, Any]) -> dict[str, Any]:
    """A job's row in the summary, from its result's JSON or from an outcome that failed."""
    row = {"name": job.name, "source": job.source, **job.changes}
    if isinstance(result, JobOutcome):
        return row | {"status": BAD_INPUT if result.bad_input else FAILED, "message": result.error}
    row |= {"status": DONE if result.get("converged", True) else UNCONVERGED, **result["summary"]}
    for name, baseline in result.get("baselines", {}).items():
        row[f"{name}_min_gsnr_db"] = baseline["summary"]["min_gsnr_db"]
    row["message"] = sys.intern(" ".join(result["warnings"]))
    return {sys.intern(key): value for key, value in row.items()}  # Rows then share their text.
