"""Threads: how many cores there are, one thread for BLAS, and work that Ctrl-C can abandon."""

import atexit
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

INTERRUPTED = 130
"""The exit status after Ctrl-C. Shells report 128 plus the signal's number, and SIGINT is 2."""

Value = TypeVar("Value")


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_thread() -> AbstractContextManager[object]:
    """A context that keeps BLAS to one thread, for a fit or a search.

    On our small matrices, NumPy's and SciPy's thread pools only get in each other's way.
    """
    import numpy as np  # `--help` imports this module.

    # Once glibc has seen a block this large freed, it reuses smaller ones rather than asking the
    # system for fresh pages each time. That takes a quarter off a fit's time.
    np.empty(30 * 2**20, np.uint8)
    return _pools().limit(limits=1, user_api="blas")


@cache
def _pools() -> Any:
    """The controller of NumPy's and SciPy's thread pools."""
    import scipy.linalg  # noqa: F401  Its pool must be loaded before the pools are listed.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def interruptible(work: Callable[[], Value]) -> Value:
    """Run work so that Ctrl-C stops it at once, and return its result.

    Python cannot raise `KeyboardInterrupt` while JAX compiles or LAPACK works. So the work runs in
    a thread that Ctrl-C abandons, and it must not write files.
    """
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(timeout=0.1)
    except KeyboardInterrupt:
        atexit.register(os._exit, INTERRUPTED)  # An orderly exit would wait for the thread.
        raise
    return future.result()
