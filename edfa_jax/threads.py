"""Keeping BLAS to one thread. On our small matrices, NumPy's and SciPy's pools only collide."""

import os
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401  Its pool must be loaded before the pools are listed.
from threadpoolctl import ThreadpoolController

_LARGE_BLOCK_BYTES = 30 * 2**20


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_thread() -> AbstractContextManager[object]:
    """A context for a fit or a search."""
    # Once glibc has seen a block this large freed, it reuses smaller ones rather than asking the
    # system for fresh pages each time. That takes a quarter off a fit's time.
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
    return _pools().limit(limits=1, user_api="blas")


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()
