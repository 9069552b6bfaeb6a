"""Freeze a user's function, such as a custom element or objective, as it computes now.

JAX looks up compiled code by a function's identity. If the function reads a global or an attribute
that has changed since it was compiled, JAX would go on using the old value. A snapshot is compared
by the operations that it performs, and the arrays that it reads are copied and passed as arguments.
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
    """A traced function. Equal snapshots share their compiled code.

    Attributes:
        identity: A key from the caller, which keeps apart functions whose `text` is the same.
        text: The printed `jaxpr`, by which snapshots are compared.
        argument_count: How many arguments the function was traced with.
        outputs: The pytree structure of its result.
        jaxpr: The traced operations.
    """

    identity: Hashable = field(repr=False)
    text: str = field(repr=False)
    argument_count: int
    outputs: Any
    jaxpr: Any = field(compare=False, repr=False)

    def __call__(self, constants: Sequence[Array], *arguments: Any) -> Any:
        """Run the function on the arrays from `take_snapshot`, and arguments shaped as traced."""
        leaves = jax.core.eval_jaxpr(self.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.outputs, leaves)


def take_snapshot(
    function: Callable[..., Any], identity: Hashable, *arguments: Any
) -> tuple[Snapshot, list[np.ndarray]]:
    """Trace a function afresh, bypassing JAX's cache.

    Args:
        function: The function to freeze.
        identity: Becomes the snapshot's `identity`.
        *arguments: Examples of its arguments, which fix their shapes.

    Returns:
        The snapshot, and copies of the arrays that the function read besides its arguments.
    """
    traced, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*arguments)
    constants = [np.array(constant) for constant in traced.consts]
    # While its single-precision copy of an array lives, JAX hands that out again.
    jaxpr = traced.replace(consts=constants).jaxpr
    outputs = jax.tree.structure(shapes)
    return Snapshot(identity, str(jaxpr), len(arguments), outputs, jaxpr), constants
