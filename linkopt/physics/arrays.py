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


def rowwise(function: Callable[..., Any], *trees: Any) -> Any:
    """Map a costly function over the leading axis of pytrees. NumPy computes equal rows once."""
    if backend(trees) is jnp:
        return jax.vmap(function)(*trees)
    leaves, structure = jax.tree.flatten(trees)
    rows = list(zip(*leaves, strict=True))
    keys = [b"".join(leaf.tobytes() for leaf in row) for row in rows]
    results = {
        key: jax.tree.map(_as_device_type, function(*jax.tree.unflatten(structure, row)))
        for key, row in dict(zip(keys, rows, strict=True)).items()
    }
    return jax.tree.map(lambda *rows: np.stack(rows), *(results[key] for key in keys))


def _as_device_type(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def to_device(tree: Any) -> Any:
    """Arrays on the device, even when called under `jit`. Floats follow JAX's precision."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(_as_device_type, tree))
