"""Fitting any pytree of weights with optax: Adam at a rate that falls along a cosine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Int, PyTree

from edfa_jax.models.architecture import Progress

BLOCK_STEPS = 500
"""Steps per compiled call. No Python runs between them."""

Loss = Callable[[PyTree, PyTree], jax.Array]
"""From weights and a batch of examples to a number. It is a pytree itself, such as a
`jax.tree_util.Partial`, so that fits of one shape share one compiled program."""


def batches(
    records: int, steps: int, size: int, rng: np.random.Generator
) -> Int[np.ndarray, "steps size"]:
    """Row numbers: shuffled epochs laid end to end."""
    epochs = np.tile(np.arange(records, dtype=np.int32), (-(-steps * size // records), 1))
    return rng.permuted(epochs, axis=1).ravel()[: steps * size].reshape(steps, size)


def descend(
    loss: Loss,
    params: PyTree,
    examples: PyTree,
    rows: Int[np.ndarray, "steps size"],
    rate: float,
    progress: Progress,
) -> PyTree:
    """Take one step per batch of `rows`, which index the first axis of each of `examples`."""
    steps = len(rows)
    state = jax.device_put((params, jax.jit(_adam(rate, 1).init)(params)))
    for start in range(0, steps, BLOCK_STEPS):
        block = rows[start : start + BLOCK_STEPS]
        # Gathered here, so that the program does not depend on the number of records.
        padded = np.resize(block, (BLOCK_STEPS, rows.shape[1]))
        picked = jax.tree.map(partial(np.take, indices=padded, axis=0), examples)
        state = jax.block_until_ready(_block(loss, state, picked, len(block), rate, steps))
        progress(start + len(block), steps)
    return jax.device_get(state[0])


def _adam(rate: Any, steps: Any) -> optax.GradientTransformation:
    fall = optax.cosine_decay_schedule(1.0, 1)
    return optax.adam(lambda step: rate * fall(step / steps))


@jax.jit
def _block(loss: Loss, state: Any, picked: PyTree, count: int, rate: float, steps: int) -> Any:
    def step(index: jax.Array, state: Any) -> Any:
        params, moments = state
        gradient = jax.grad(loss)(params, jax.tree.map(lambda leaf: leaf[index], picked))
        updates, moments = _adam(rate, steps).update(gradient, moments)
        return optax.apply_updates(params, updates), moments

    return jax.lax.fori_loop(0, count, step, state)
