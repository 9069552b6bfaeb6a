"""Handing jobs to this process, to a pool of processes or to any executor."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files.compile_cache import heal_cache
from edfa_jax.threads import usable_cores
from linkopt.batch.jobs import BatchJob
from linkopt.batch.work import PACKAGE, VERSION, JobOutcome, solve

_IN_FLIGHT = 1024
"""The most jobs handed out at once.

A judgment: enough to keep a large cluster busy, and few enough that their links fit in memory.
"""
_MAX_WORKERS = 16
"""The most processes started unasked. A judgment: each takes about 0.5 GB (docs/batch.md)."""
_JOBS_PER_WORKER = 100
"""One process is started for this many jobs.

A judgment: a process takes seconds to start, which fewer jobs do not repay.
"""
_UPGRADE_ADVICE = f"Install {PACKAGE} {VERSION} on every worker, and restart them."


class Workers:
    """Chooses where each job runs: the caller's executor, this process, or a pool of processes.

    Without an executor, the first job is solved in this process. Its result need not wait for other
    processes to start, and they then find its program compiled.

    Args:
        executor: The caller's executor, if any.
        count: The size of the pool otherwise. None lets it grow with the number of jobs.
    """

    def __init__(self, executor: Executor | None, count: int | None) -> None:
        self.executor, self.count = executor, count
        self.expected = 0
        """How many jobs are thought to remain."""
        self._started = False
        self._pool: Executor | None = None
        # The pool's workers watch this pipe, and exit when this process closes it or dies.
        self._lifeline = multiprocessing.Pipe(duplex=False)

    def next(self) -> Executor | None:
        """The executor for one more job, or None for this process."""
        if self.executor and not self._started:
            _refuse_fork(self.executor)
        if self._started and not self.executor and (size := self._pool_size()) > 1:
            context = multiprocessing.get_context("spawn")
            self.executor = self._pool = ProcessPoolExecutor(
                size, context, _set_up_worker, (self._lifeline[0],)
            )
        self._started = True
        return self.executor

    def close(self) -> None:
        """End the pool without waiting for jobs whose results nobody will take."""
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        for end in self._lifeline:
            end.close()

    def _pool_size(self) -> int:
        """How many processes to start for the jobs that remain. With 1 or 0, none is started."""
        if self.count is not None:
            return min(self.count, self.expected)
        return min(usable_cores(), self.expected // _JOBS_PER_WORKER, _MAX_WORKERS)


def _set_up_worker(parent: Connection) -> None:
    """Make a new worker leave Ctrl-C to its parent, share a GPU, and exit with its parent."""

    def follow_parent() -> None:
        with suppress(OSError):
            parent.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    heal_cache()
    threading.Thread(target=follow_parent, daemon=True).start()


def outcomes(
    jobs: Iterator[BatchJob], workers: Workers, *options: Any
) -> Generator[tuple[BatchJob, JobOutcome], None, None]:
    """Solve jobs, and yield each with its outcome as that arrives.

    `options` are the last arguments of `solve`. Closing the generator cancels the jobs that have
    not begun.
    """
    running: dict[Future[JobOutcome], BatchJob] = {}
    finished: SimpleQueue[Future[JobOutcome]] = SimpleQueue()
    try:
        while True:
            # An executor that works inside `submit` would otherwise hold back its results.
            while len(running) < _IN_FLIGHT and finished.empty() and (job := next(jobs, None)):
                future = _submit(workers.next(), job.link, job.models, *options)
                running[future] = job
                future.add_done_callback(finished.put)
            if not running:
                return
            future = finished.get()
            try:
                outcome = future.result()
                if outcome.version != VERSION:  # Any worker may have joined since the start.
                    outcome = JobOutcome(error=other_release(outcome.version))
            except Exception as error:
                outcome = JobOutcome(error=f"{type(error).__name__}: {error}")
            yield running.pop(future), outcome
    finally:
        for future in running:
            future.cancel()


def _submit(executor: Executor | None, *arguments: Any) -> Future[JobOutcome]:
    """Give one job to an executor, or with none solve it now. Any failure goes into the future."""
    future: Future[JobOutcome] = Future()
    try:
        if executor:
            return executor.submit(solve, *arguments)
        future.set_result(solve(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


def _refuse_fork(executor: Executor) -> None:
    """Raise if a process pool forks its workers, which would hang once JAX has started.

    JAX warns of such a fork. An idle job makes the pool start its workers here, where that warning
    is seen.
    """
    if not isinstance(executor, ProcessPoolExecutor):
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        executor.submit(int)
    if any("JAX" in str(warning.message) for warning in caught):
        raise InputError(
            "JAX is already running, and forked workers would hang. Make the executor with "
            'mp_context=multiprocessing.get_context("spawn").'
        )


def check_cluster(client: Any) -> None:
    """Ask each worker of a Dask cluster for its release, before any work.

    Workers must run the batch's own release, since their results are stored as that release's.

    Args:
        client: A `distributed.Client`.

    Raises:
        InputError: If a worker has another release, or none.
    """
    answers = client.run(version, PACKAGE, on_error="return")
    others = [
        f"{address} has {answer if isinstance(answer, str) else 'none'}"
        for address, answer in sorted(answers.items())
        if answer != VERSION
    ]
    if others:
        raise InputError(
            f"{len(others)} Dask worker(s) do not have {PACKAGE} {VERSION}: "
            f"{', '.join(others[:5])}. {_UPGRADE_ADVICE}"
        )


def other_release(worker_version: str) -> str:
    """The error for a result that a worker of another release sent."""
    release = f"{PACKAGE} {worker_version}" if worker_version else f"an earlier {PACKAGE}"
    return f"the worker runs {release}, so its result is not used. {_UPGRADE_ADVICE}"
