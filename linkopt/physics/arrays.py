"""Type aliases and helpers for code that runs on both NumPy and JAX arrays.

A link's arrays are first computed in NumPy, which needs no compiling. Where a parameter is varied
or differentiated, the same code computes them again in JAX.
"""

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
    """Return `jax.numpy` if the pytrees hold any JAX array or tracer, and else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def rowwise(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to each row of some pytrees and stack the results, as `jax.vmap` does.

    With NumPy arrays, equal rows are computed only once, so that a link of many identical spans is
    quick to prepare.
    """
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


def padded_to(values: np.ndarray, *sizes: int, **how: Any) -> np.ndarray:
    """An array whose first axes are padded at their ends to these sizes, as by `numpy.pad`.

    An axis whose size is given as -1 stays as it is.
    """
    added = [(0, max(size - now, 0)) for size, now in zip(sizes, values.shape, strict=False)]
    return np.pad(values, added + [(0, 0)] * (values.ndim - len(added)), **how)


def _as_device_type(leaf: Any) -> np.ndarray:
    """Convert to a NumPy array of the precision that JAX is set to."""
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def to_device(tree: Any) -> Any:
    """Make JAX arrays of a pytree's arrays, in JAX's precision and concrete even under `jit`."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(_as_device_type, tree))
