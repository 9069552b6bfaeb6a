"""Compiled programs, of which only the most recently used are kept.

Each one holds hundreds of memory mappings, and Linux allows a process about 65,000. With plain
`jax.jit`, a run over some hundred differently shaped links would abort.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

_KEPT = 32


def shape_of(*arguments: Any) -> Hashable:
    """All that a compiled program depends on."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple(map(np.shape, leaves))


@lru_cache(maxsize=_KEPT)
def compiled(function: Callable[..., Any], _shape: Hashable, *constants: Hashable) -> Any:
    """`function` under `jit` for arguments of one shape, with `constants` as its first ones."""
    return jax.jit(partial(function, *constants))


def run(function: Callable[..., Any], *arguments: Any, constants: tuple[Hashable, ...] = ()) -> Any:
    """Call the compiled form of `function`."""
    return compiled(function, shape_of(*arguments), *constants)(*arguments)
