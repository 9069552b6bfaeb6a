"""A bounded cache of compiled JAX programs.

Each compiled program holds hundreds of memory mappings, and Linux allows a process about 65,000.
Plain `jax.jit` keeps every program, so a run over some hundred differently shaped links would
abort. Here only the most recently used programs are kept.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from math import inf
from typing import Any

import jax
import numpy as np

from edfa_jax.compilation import Compiled

_MAX_PROGRAMS = 32
"""How many programs are kept. It is chosen to hold those of a few links, and to stay far below the
limit on mappings.
"""


def shape_of(*arguments: Any) -> Hashable:
    """The structure and array shapes of some arguments: all that a compiled program depends on."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple(map(np.shape, leaves))


@lru_cache(maxsize=_MAX_PROGRAMS)
def compiled(function: Callable[..., Any], _shape: Hashable, *constants: Hashable) -> Compiled:
    """`function` as a program, cached for arguments of one shape.

    Args:
        function: A pure function.
        _shape: The `shape_of` the arguments that it will get. It only keys the cache.
        *constants: Its first arguments, which are compiled in.
    """
    return Compiled(partial(function, *constants))


def run(
    function: Callable[..., Any],
    *arguments: Any,
    constants: tuple[Hashable, ...] = (),
    work: float = inf,
) -> Any:
    """Call `function(*constants, *arguments)`, compiled for the shapes of these arguments.

    `work` decides the compiler's effort. It is `Layout.work` for each launch, draw or derivative.
    A gradient in reverse mode counts as one: it is slower to run, but as much slower to optimize.
    """
    return compiled(function, shape_of(*arguments), *constants)(*arguments, work=work)
