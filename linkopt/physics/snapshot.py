"""A user's function as it computes now.

JAX finds compiled code by a function's identity, so an array that the function reads, and that has
changed since, would go unnoticed. A snapshot compares by what is computed, and copies such arrays.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from linkopt.physics.arrays import Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Snapshot:
    """A traced function. It takes its constants first, then arguments of the traced shapes."""

    identity: Hashable = field(repr=False)
    text: str = field(repr=False)
    argument_count: int
    outputs: Any
    jaxpr: Any = field(compare=False, repr=False)

    def __call__(self, constants: Sequence[Array], *arguments: Any) -> Any:
        leaves = jax.core.eval_jaxpr(self.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.outputs, leaves)


def take_snapshot(
    function: Callable[..., Any], identity: Hashable, *arguments: Any
) -> tuple[Snapshot, list[np.ndarray]]:
    """Trace a function afresh. Gives its snapshot, and copies of the arrays that it read."""
    traced, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*arguments)
    constants = [np.array(constant) for constant in traced.consts]
    # While its single-precision copy of an array lives, JAX hands that out again.
    jaxpr = traced.replace(consts=constants).jaxpr
    outputs = jax.tree.structure(shapes)
    return Snapshot(identity, str(jaxpr), len(arguments), outputs, jaxpr), constants
