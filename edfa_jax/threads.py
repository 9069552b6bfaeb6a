"""Keeping BLAS to one thread. On our small matrices, NumPy's and SciPy's pools only collide."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  Its pool must be loaded before the pools are listed.
from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    """A context for a fit or a search."""
    return _pools().limit(limits=1, user_api="blas")


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()
