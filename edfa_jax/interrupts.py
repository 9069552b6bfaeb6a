"""Stopping at Ctrl-C, even while JAX compiles or LAPACK works and Python cannot raise."""

import atexit
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

INTERRUPTED = 130
"""The exit status."""
_POLL_S = 0.1

Value = TypeVar("Value")


def interruptible(work: Callable[[], Value]) -> Value:
    """The result of work that writes nothing. It runs in a thread, which Ctrl-C abandons."""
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
            thread.join(_POLL_S)
    except KeyboardInterrupt:
        atexit.register(os._exit, INTERRUPTED)  # An orderly exit would wait for the thread.
        raise
    return future.result()
