"""Handing jobs to this process, to a pool of processes or to any executor."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files.compile_cache import heal_cache
from edfa_jax.threads import usable_cores
from linkopt.batch.jobs import Job
from linkopt.batch.versions import VERSION, mismatch
from linkopt.batch.work import Outcome, solve

_IN_FLIGHT = 1024
_MAX_WORKERS = 16
_JOBS_PER_WORKER = 100
"""A process takes seconds to start, which fewer jobs than this do not repay."""


class Workers:
    """Who solves the next job: the caller's executor, or this process until a pool is worth it.

    The first job is always solved here. Its result need not wait for other processes to start, and
    they then find its program compiled.
    """

    def __init__(self, executor: Executor | None, count: int | None) -> None:
        self.executor, self.count = executor, count
        self.expected = 0
        """How many jobs are thought to remain."""
        self._asked = False
        self._pool: Executor | None = None
        self._ends = multiprocessing.Pipe(duplex=False)

    def next(self) -> Executor | None:
        """The executor for one more job, or None for this process."""
        if self.executor and not self._asked:
            _refuse_fork(self.executor)
        if self._asked and not self.executor and (size := self._pool_size()) > 1:
            context = multiprocessing.get_context("spawn")
            self.executor = self._pool = ProcessPoolExecutor(
                size, context, _serve, (self._ends[0],)
            )
        self._asked = True
        return self.executor

    def close(self) -> None:
        """End the pool without waiting for jobs whose results nobody will take."""
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        for end in self._ends:
            end.close()

    def _pool_size(self) -> int:
        if self.count is not None:
            return min(self.count, self.expected)
        return min(usable_cores(), self.expected // _JOBS_PER_WORKER, _MAX_WORKERS)


def _serve(parent: Connection) -> None:
    """A worker leaves Ctrl-C to its parent, shares a GPU, and ends when its parent lets go."""

    def follow_parent() -> None:
        with suppress(OSError):
            parent.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    heal_cache()
    threading.Thread(target=follow_parent, daemon=True).start()


def outcomes(
    jobs: Iterator[Job], workers: Workers, *options: Any
) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job's outcome, as it arrives. Closing this cancels the jobs that have not begun."""
    running: dict[Future[Outcome], Job] = {}
    finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
    try:
        while True:
            # An executor that works inside `submit` would otherwise hold back its results.
            while len(running) < _IN_FLIGHT and finished.empty() and (job := next(jobs, None)):
                future = _start(workers.next(), job.link, job.models, *options)
                running[future] = job
                future.add_done_callback(finished.put)
            if not running:
                return
            future = finished.get()
            try:
                outcome = future.result()
                if outcome.version != VERSION:  # Any worker may have joined since the start.
                    outcome = Outcome(error=mismatch(outcome.version))
            except Exception as error:
                outcome = Outcome(error=f"{type(error).__name__}: {error}")
            yield running.pop(future), outcome
    finally:
        for future in running:
            future.cancel()


def _start(executor: Executor | None, *arguments: Any) -> Future[Outcome]:
    future: Future[Outcome] = Future()
    try:
        if executor:
            return executor.submit(solve, *arguments)
        future.set_result(solve(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


def _refuse_fork(executor: Executor) -> None:
    """A process forked after JAX has started its threads hangs at its first computation.

    JAX warns of such a fork. An idle job makes the pool start its workers here, where that is seen.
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
