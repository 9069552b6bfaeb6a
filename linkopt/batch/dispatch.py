"""Handing jobs to this process, to a pool of processes or to any executor."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from edfa_jax.errors import InputError
from linkopt.batch.jobs import Job
from linkopt.batch.work import Outcome, solve

_IN_FLIGHT = 1024
_JOBS_PER_WORKER = 100
"""A process takes seconds to start, which fewer jobs than this do not repay."""


@contextmanager
def local_pool(workers: int | None, jobs: int) -> Iterator[Executor | None]:
    """A pool of processes, or None where one is enough. Left open, the jobs decide the number."""
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        workers = min(cores or 1, jobs // _JOBS_PER_WORKER, 16)
    if min(workers, jobs) <= 1:
        yield None
        return
    pool = ProcessPoolExecutor(min(workers, jobs), multiprocessing.get_context("spawn"), _serve)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _serve() -> None:
    """A worker leaves Ctrl-C to its parent, shares a GPU, and ends if its parent is killed."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    threading.Thread(target=follow_parent, daemon=True).start()


def outcomes(
    jobs: list[Job], executor: Executor | None, *options: Any
) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job's outcome, as it arrives. Closing this cancels the jobs that have not begun."""
    if jobs and executor:
        _refuse_fork(executor)
    waiting = iter(jobs)
    running: dict[Future[Outcome], Job] = {}
    finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
    try:
        for _ in jobs:
            # An executor that works inside `submit` would otherwise hold back its results.
            while len(running) < _IN_FLIGHT and finished.empty() and (job := next(waiting, None)):
                future = _start(executor, job.link, job.models, *options)
                running[future] = job
                future.add_done_callback(finished.put)
            future = finished.get()
            try:
                outcome = future.result()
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
