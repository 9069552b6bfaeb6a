"""Training the paper's network as the paper does: Adam on the mean squared error, 76/24 split."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from flax import traverse_util

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.models.base import Drive, GainModel, Info
from edfa_jax.models.paper.model import (
    ERROR_SAMPLES,
    PaperModel,
    PaperNetwork,
    layer_shapes,
    network_inputs,
)
from edfa_jax.splits import loadings

TRAINING_SHARE = 0.76
BATCH = 64
LEARNING_RATE = 1e-3
EPOCHS = 300
BLOCK_STEPS = 500
"""Steps per compiled call."""
STEP_LIMITS = (6_000, 60_000)


def split(data: Measurements, seed: int) -> np.ndarray:
    """Mark 76% of the loadings for training."""
    number = loadings(data)
    count = number.max() + 1
    kept = max(min(round(TRAINING_SHARE * count), count - 1), 1)
    return np.random.default_rng(seed).permutation(count)[number] < kept


class Examples:
    """Standardized inputs, targets (the output below its peak) and the mask of those read."""

    def __init__(self, data: Measurements) -> None:
        parts = [network_inputs(Drive.of(chunk)) for chunk in data.chunks()]
        inputs = np.concatenate(parts, dtype=np.float32)
        peak_dbm = np.nanmax(data.output_dbm, axis=1, keepdims=True)
        targets_db = np.nan_to_num(data.output_dbm - peak_dbm)
        self.center, self.scale = inputs.mean(0), max(float(inputs.std(0).mean()), 1.0)
        self.target_center_db = targets_db.mean(0)
        scaled = (inputs - self.center) / self.scale
        self.arrays = scaled, targets_db - self.target_center_db, data.measured

    def unscale(self, params: Any) -> Any:
        """Fold the standardization into the outer layers, which leaves the paper's own network."""
        params = jax.tree.map(np.array, params)
        params["Dense_0"]["kernel"] /= self.scale
        params["Dense_0"]["bias"] -= self.center @ params["Dense_0"]["kernel"]
        params["Dense_2"]["bias"] += self.target_center_db
        return params


def rates(steps: int) -> np.ndarray:
    """The learning rate of each step, falling along a cosine."""
    return LEARNING_RATE * (1 + np.cos(np.linspace(0, np.pi, steps, dtype=np.float32))) / 2


def step_count(records: int) -> int:
    return int(np.clip(EPOCHS * records / BATCH, *STEP_LIMITS)) // BLOCK_STEPS * BLOCK_STEPS


def initial_params(channels: int, rng: np.random.Generator) -> Any:
    """Flax's default scale for kernels, drawn by NumPy, which needs no compile."""
    layers = {
        name: rng.normal(0, (len(shape) - 1) / np.sqrt(shape[0]), shape).astype(np.float32)
        for name, shape in layer_shapes(channels).items()
    }
    return traverse_util.unflatten_dict(layers, sep=".")


def batches(records: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, (steps, BATCH): shuffled epochs laid end to end."""
    epochs = np.tile(np.arange(records, dtype=np.int32), (-(-steps * BATCH // records), 1))
    return rng.permuted(epochs, axis=1).ravel()[: steps * BATCH].reshape(steps, BATCH)


def descend(
    params: Any, arrays: tuple[Any, ...], rows: np.ndarray, progress: Callable[[int, int], None]
) -> Any:
    """Run Adam over the batches."""
    arrays = jax.device_put(arrays)
    state = jax.device_put((params, jax.jit(optax.scale_by_adam().init)(params)))
    schedule = rates(len(rows))
    for start in range(0, len(rows), BLOCK_STEPS):
        block = slice(start, start + BLOCK_STEPS)
        state = jax.block_until_ready(_block(state, arrays, rows[block], schedule[block]))
        progress(block.stop, len(rows))
    return state[0]


@jax.jit
def _block(state: Any, arrays: tuple[Any, ...], rows: Any, rates: Any) -> Any:
    def loss(params: Any, inputs: Any, targets_db: Any, read: Any) -> jax.Array:
        error_db = PaperNetwork().apply({"params": params}, inputs) - targets_db
        return (read * error_db**2).sum() / read.sum()

    def step(state: Any, item: Any) -> tuple[Any, None]:
        (params, moments), (batch, rate) = state, item
        gradient = jax.grad(loss)(params, *(array[batch] for array in arrays))
        updates, moments = optax.scale_by_adam().update(gradient, moments)
        return (jax.tree.map(lambda x, dx: x - rate * dx, params, updates), moments), None

    return jax.lax.scan(step, state, (rows, rates))[0]


def fine_tune(model: GainModel, data: Measurements) -> PaperModel:
    """Refit the last layer's bias to a few records of another unit, by least squares."""
    error_db = data.output_dbm - data.input_dbm - model.estimate(data, None).gain_db
    shift_db = np.nansum(error_db, axis=0) / np.maximum(data.measured.sum(0), 1)
    return PaperModel(
        model.info,
        model.arrays | {"Dense_2.bias": model.arrays["Dense_2.bias"] + shift_db.astype("f")},
    )


def fit_paper(
    data: Measurements, info: Info, seed: int, progress: Callable[[int, int], None]
) -> PaperModel:
    """Fit sound records, pooled with no unit identity."""
    rng, training = np.random.default_rng(seed), split(data, seed)
    examples, (records, channels) = Examples(data[training]), data.lit[training].shape
    rows = batches(records, step_count(records), rng)
    params = descend(initial_params(channels, rng), examples.arrays, rows, progress)
    layers = traverse_util.flatten_dict(examples.unscale(params), sep=".")

    checked = data[training if training.all() else ~training]
    estimate = PaperModel(info, layers | {"std_db": np.zeros(channels)}).estimate(checked, None)
    error_db = checked.output_dbm - checked.input_dbm - estimate.gain_db
    score = Score.of(error_db)
    squares_db2 = np.nansum(error_db**2, axis=0) + score.mse_db2
    layers["std_db"] = np.sqrt(squares_db2 / (checked.measured.sum(0) + 1), dtype=np.float32)
    layers["errors_db"] = np.nan_to_num(rng.choice(error_db, ERROR_SAMPLES))
    held_out = {} if training.all() else score._asdict()
    return PaperModel(info.model_copy(update={"held_out": held_out}), layers)
