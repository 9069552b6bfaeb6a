"""Training the paper's network as the paper does: Adam on the mean squared error, 76/24 split."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from edfa_jax.compilation import Compiled
from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.models import descent
from edfa_jax.models.base import Drive, Info
from edfa_jax.models.paper.model import (
    ERROR_SAMPLES,
    PaperModel,
    PaperNetwork,
    TotalOutput,
    network_inputs,
    shape_arrays,
)
from edfa_jax.models.paper.shapes import COMPONENTS, TrainedShapes
from edfa_jax.progress import Task
from edfa_jax.splits import loadings
from edfa_jax.units import total_dbm

TRAINING_SHARE = 0.76
"""The paper's split (Da Ros, de Moura and Yankov, arXiv 2009.05326)."""
BATCH = 64
LEARNING_RATE = 1e-3
"""Adam's usual rate. It, the batch, the epochs and the limits on the steps are our choices."""
EPOCHS = 300
STEP_LIMITS = (6_000, 60_000)
STEPS_PER_RECORD, _FEWEST_RECORDS = 50, 10
"""A small set gets this many steps per record, counted as at least this many records. It is then
learned by heart, and more steps change nothing."""
_CHECKED_RECORDS = 1000
"""At most this many held-out records choose among `_PASSED`, which bounds the time."""
_PASSED = np.tri(COMPONENTS + 2, COMPONENTS + 1, -1, np.float32)[[0, 1, 2, 4, 8, -1]]
"""The candidates for which principal components of the input a link shows the network: the first 0,
1, 2, 4 or 8, or the whole shape. Held-out records choose one."""


def split(data: Measurements, seed: int) -> np.ndarray:
    """Mark 76% of the loadings for training."""
    number = loadings(data)
    count = number.max() + 1
    kept = max(min(round(TRAINING_SHARE * count), count - 1), 1)
    return np.random.default_rng(seed).permutation(count)[number] < kept


class PaperExamples:
    """Standardized inputs, targets (the output below its peak) and the mask of those read."""

    def __init__(self, data: Measurements, info: Info) -> None:
        parts = [network_inputs(Drive.of(chunk), TotalOutput.of(info)) for chunk in data.chunks()]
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


def step_count(records: int) -> int:
    """The steps of Adam for a number of training records."""
    steps = int(np.clip(EPOCHS * records / BATCH, *STEP_LIMITS))
    return min(steps, STEPS_PER_RECORD * max(records, _FEWEST_RECORDS))


def initial_params(channels: int, seed: int) -> Any:
    """Random first weights for a network on this many channels."""
    return _initialize(descent.key(seed), np.zeros(channels + 2, np.float32), work=0)["params"]


def descend(params: Any, examples: PaperExamples, rows: np.ndarray, task: Task) -> Any:
    """Run Adam over the batches. It returns the weights, and the errors along the way."""
    loss = jax.tree_util.Partial(_loss)
    task.total = math.ceil(len(rows) / descent.BLOCK_STEPS)
    return descent.descend(loss, params, examples.arrays, rows, LEARNING_RATE, task)


_initialize = Compiled(PaperNetwork().init)


def _loss(params: Any, batch: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
    """The mean squared error over the channels that were read, and the sums of a `descent.Loss`."""
    inputs, targets_db, read = batch
    error_db = PaperNetwork().apply({"params": params}, inputs) - targets_db
    squares_db2 = (read * error_db**2).sum()
    return squares_db2 / read.sum(), jax.numpy.array([[squares_db2, read.sum()], [0, 0]])


def fit_paper(data: Measurements, info: Info, seed: int, task: Task, validate: bool) -> PaperModel:
    """Fit sound records, pooled with no unit identity."""
    rng, training = np.random.default_rng(seed), split(data, seed) | (not validate)
    examples, (records, channels) = PaperExamples(data[training], info), data.lit[training].shape
    rows = descent.batches(records, step_count(records), BATCH, rng)
    params, curve = descend(initial_params(channels, seed), examples, rows, task)
    layers = traverse_util.flatten_dict(examples.unscale(params), sep=".")

    checked = data[training if training.all() else ~training]
    shapes = TrainedShapes.of(data[training])
    layers |= shape_arrays(shapes)
    plain = PaperModel(info, dict(layers))
    error_db = checked.output_dbm - checked.input_dbm - plain.read_gain_db(checked, None)
    score = Score.of(error_db)
    squares_db2 = np.nansum(error_db**2, axis=0) + score.mse_db2
    layers["std_db"] = np.sqrt(squares_db2 / (checked.measured.sum(0) + 1), dtype=np.float32)
    checked = checked.thinned(_CHECKED_RECORDS)
    trials = [(passed, _errors_db(plain, shapes, passed, checked)) for passed in _PASSED]
    layers["passed"], error_db = min(trials, key=lambda trial: np.nanmean(trial[1] ** 2))
    layers["errors_db"] = np.nan_to_num(rng.choice(error_db, ERROR_SAMPLES)).astype(np.float32)
    held_out = {} if training.all() else score._asdict()
    return PaperModel(info.model_copy(update={"held_out": held_out, "descent": curve}), layers)


def _errors_db(
    model: PaperModel, shapes: TrainedShapes, passed: np.ndarray, data: Measurements
) -> np.ndarray:
    """The errors of the gain that the network gives for a part of each input's shape."""
    asked_dbm = shapes.filtered_db(data.input_dbm, data.lit, passed)
    asked_dbm += (data.total_input_dbm - total_dbm(asked_dbm, data.lit))[:, None]
    gain_db = model.read_gain_db(replace(data, input_dbm=asked_dbm), None)
    surplus_db = total_dbm(data.input_dbm + gain_db, data.lit) - total_dbm(
        asked_dbm + gain_db, data.lit
    )
    return data.output_dbm - data.input_dbm - gain_db + surplus_db[:, None]
