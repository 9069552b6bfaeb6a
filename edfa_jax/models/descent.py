"""Fitting any pytree of weights with optax: Adam at a rate that falls along a cosine."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Int, PyTree

from edfa_jax.compilation import Compiled
from edfa_jax.errors import InputError
from edfa_jax.progress import Task

BLOCK_STEPS = 500
"""Steps per compiled call. A judgment: progress and Ctrl-C are seen only between calls."""
_LEAST_PADDED_SIZE = 1024
"""Sets of up to this many records all share one compiled program."""

_CURVE_POINTS = 50
"""The most points in the training curve that a model keeps."""

Loss = Callable[[PyTree, PyTree], tuple[jax.Array, jax.Array]]
"""From weights and a batch of examples to the loss, and to an array (2, 2): the summed squared
error in dB² and the number of readings, of the training records and of the held-out ones.

It is a pytree itself, such as a `jax.tree_util.Partial`, so that fits of one shape share one
compiled program."""


def key(seed: int) -> jax.Array:
    """JAX's random key for a seed of any size."""
    return jax.random.key(seed % 2**32)


def padded_size(count: int, least: int) -> int:
    """A count rounded up to a power of two, so that many counts share one compiled program."""
    return max(least, 1 << (count - 1).bit_length())


def batches(
    records: int, steps: int, size: int, rng: np.random.Generator
) -> Int[np.ndarray, "steps size"]:
    """The row numbers of each step's batch, from shuffled epochs laid end to end."""
    epochs = np.tile(np.arange(records, dtype=np.int32), (math.ceil(steps * size / records), 1))
    return rng.permuted(epochs, axis=1).ravel()[: steps * size].reshape(steps, size)


def descend(
    loss: Loss,
    params: PyTree,
    examples: PyTree,
    rows: Int[np.ndarray, "steps size"],
    rate: float,
    task: Task,
) -> tuple[PyTree, dict[str, tuple[float, ...]]]:
    """Take one step per batch of `rows`, which index the first axis of each of `examples`.

    It returns the weights, and the errors along the way as `Info.descent` holds them.
    """
    steps, sums = len(rows), []
    state = jax.device_put((params, _first_moments(params, work=0)))
    examples = jax.device_put(jax.tree.map(padded, examples))
    for start in range(0, steps, BLOCK_STEPS):
        block = rows[start : start + BLOCK_STEPS]
        filled = np.resize(block, (BLOCK_STEPS, rows.shape[1]))
        state, block_sums = _block(loss, state, examples, filled, len(block), rate, steps)
        sums.append(np.asarray(block_sums)[: len(block)])
        task.advance()
    params = jax.device_get(state[0])
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError(f"training diverged at a learning rate of {rate:g}. Give a lower `rate`.")
    return params, _curve(np.concatenate(sums))


def _curve(sums: np.ndarray) -> dict[str, tuple[float, ...]]:
    """The MSE over stretches of steps, which are short at first, where it falls fastest."""
    ends = np.unique(np.geomspace(1, len(sums), _CURVE_POINTS).round().astype(int))
    stretches = np.add.reduceat(sums.astype(float), np.append(0, ends[:-1]))
    curve = {"step": tuple(ends.tolist())}
    for index, name in enumerate(("training", "held_out")):
        squares_db2, readings = stretches[:, index].T
        if readings.all():
            curve[name] = tuple((squares_db2 / readings).round(7).tolist())
    return curve


def padded(leaf: np.ndarray) -> np.ndarray:
    """An array with zeros after its records, up to their `padded_size`."""
    more = padded_size(len(leaf), _LEAST_PADDED_SIZE) - len(leaf)
    return np.pad(leaf, [(0, more)] + [(0, 0)] * (leaf.ndim - 1))


def _adam(rate: Any, steps: Any) -> optax.GradientTransformation:
    """Adam, at a rate that falls from `rate` to zero along a cosine. Both numbers may be traced."""
    fall = optax.cosine_decay_schedule(1.0, 1)
    return optax.adam(lambda step: rate * fall(step / steps))


_first_moments = Compiled(_adam(1.0, 1).init)


@Compiled
def _block(
    loss: Loss, state: Any, examples: PyTree, rows: jax.Array, count: int, rate: float, steps: int
) -> Any:
    """Take the first `count` steps of a block. It returns the state, and each step's sums of
    errors."""

    def step(index: jax.Array, carry: Any) -> Any:
        (params, moments), sums = carry
        batch = jax.tree.map(lambda leaf: leaf[rows[index]], examples)
        gradient, batch_sums = jax.grad(loss, has_aux=True)(params, batch)
        updates, moments = _adam(rate, steps).update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), sums.at[index].set(batch_sums)

    return jax.lax.fori_loop(0, count, step, (state, jax.numpy.zeros((len(rows), 2, 2))))
