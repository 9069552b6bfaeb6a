"""Arrays of either kind. A link is built in NumPy, and built again in JAX where it is changed."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    Array: TypeAlias = Any
else:
    Array = jax.Array | np.ndarray

Scalar: TypeAlias = Float[Array, ""]
PerBin: TypeAlias = Float[Array, "*batch bins"]
"""One value for each channel and each bin of noise: see `Grid`."""
PerChannel: TypeAlias = Float[Array, "*batch channels"]


def backend(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def rowwise(function: Callable[..., Array], *arrays: Array) -> Array:
    """Map a costly function over the leading axis. NumPy computes equal rows once."""
    if backend(arrays) is jnp:
        return jax.vmap(function)(*arrays)
    keys = [b"".join(array[row].tobytes() for array in arrays) for row in range(len(arrays[0]))]
    rows = {key: row for row, key in enumerate(keys)}
    results = {key: function(*(array[row] for array in arrays)) for key, row in rows.items()}
    return np.stack([results[key] for key in keys])


def to_device(tree: Any) -> Any:
    """Arrays on the device, even when called under `jit`. Floats follow JAX's precision."""
    real = jnp.result_type(float)

    def cast(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(real, copy=False) if array.dtype.kind == "f" else array

    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(cast, tree))
