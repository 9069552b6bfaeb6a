"""Training a gain network with optax, and the terms around it by least squares.

A linear stand-in takes the network's place first. That finds the control loop, the instruments'
terms and the noise, without their absorbing what the network should learn. The network is then
trained through that loop, the stand-in is dropped, and the terms around it are fitted again.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Float, Int

from edfa_jax.compilation import Compiled
from edfa_jax.inference.noise import Noise, Residuals
from edfa_jax.inference.posterior import GaussianPosterior
from edfa_jax.inference.prior import Point, Prior, Scales
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.models import descent
from edfa_jax.models.base import Array
from edfa_jax.models.mlp import network
from edfa_jax.models.mlp.model import NetworkModel, with_network
from edfa_jax.models.mlp.network import EMBEDDING_SIZE, MEMBERS, Ensemble, NetworkFeatures
from edfa_jax.models.physics.fitting.problems import GainProblem, TermsProblem, UnitRecords
from edfa_jax.models.physics.fitting.run import HeldOutFits, TrainingRun
from edfa_jax.models.physics.loop import add_terms
from edfa_jax.models.physics.terms import GAIN

BATCH = 32
"""Records per step. A judgment that trades the gradient's noise for the time of a step."""
WEIGHT_SCALE = 0.3
"""The standard deviation of the weights' Gaussian prior, which acts as weight decay. The fewer the
records, the more it counts. Its size is a judgment."""
LEAST_SPREAD = 0.05
"""An input direction that varied by less than this in training is held still. A judgment: the
inputs are scaled to vary by about 1."""
_DECAY_EXPONENT, _LEAST_DECAY = 3, 0.01
"""Weight decay is multiplied by this power of the network's held-out cost over the stand-in's, but
by no less than the floor. Judgments: the decay that suits erbium held the network back on other
amplifiers."""
_RECORDS_AT_ONCE = 128
"""Held-out errors are computed on this many records at a time, so that one program serves all."""
_PINNED = 1e-5
"""A prior scale so small that it holds a coefficient at zero."""
_KEPT = ("ripple", "inversion", "starved", "beyond")
"""The shape terms that stay beside the network."""
_NAMES = np.array(GAIN.names)[GAIN.term]
"""The name of each coefficient's term."""
_LEVEL = np.char.startswith(_NAMES, "gain") & (GAIN.column == 0)
"""The coefficients that raise all channels with the gain setting. They stay too."""
STAND_IN = (GAIN.place[GAIN.term] == "shape") & ~np.isin(_NAMES, _KEPT) & ~_LEVEL
"""The make's coefficients that the network replaces: how the shape depends on the drive."""


class NetworkExamples(NamedTuple):
    """Records, with the control loop linearized about each one's reading."""

    sensed: NetworkFeatures
    unit: Int[Array, " records"]
    learns: Float[Array, "records members"]
    """0 where the record lies in a copy's held-out fold."""
    goal_db: Float[Array, "records members channels"]
    """What the readings lack without the network, under the fit without each copy's fold."""
    dynamic_tilt: Float[Array, "records channels"]
    feedback: Float[Array, "records channels"]
    precision: Float[Array, "records channels"]
    shared: Float[Array, "records 2 channels"]
    """With `precision`, the inverse covariance of the record's readings."""
    linear_cost: Float[Array, " records"]
    """The held-out misfit of the linear stand-in."""


class AroundNetworkProblem(GainProblem):
    """The gain's terms, with those of the stand-in held at zero."""

    @property
    def prior(self) -> Prior:
        prior = super().prior
        default = prior.default._replace(shared=np.where(STAND_IN, _PINNED, prior.default.shared))
        return prior._replace(default=default, most=np.where(STAND_IN, 1, np.inf))


def fit_network(run: TrainingRun, module: nn.Module, steps: int, rate: float) -> NetworkModel:
    """Train an `mlp` model: first a linear stand-in, then the network, then the terms around it.

    Raises:
        InputError: If the weights diverge.
    """
    solver, first = run.fit_gain()
    validation = run.cross_validate(solver, first)
    examples = jax.tree.map(_joined, *_examples(solver, first, validation))
    start, first_noise, scales = first.best, first.noise, first.posterior.scales
    del first  # Its equations are large.
    ensemble, embedding, curve = _train(run, module, examples, steps, rate)
    run.unit_measurements = [with_network(run.measurement, ensemble, own) for own in embedding]
    fit = _fit_around(run, solver, start, first_noise, scales)
    if validation is not None and run.validate:
        unread = np.isnan(validation.residual_db)
        held_out_db = _held_out_db(ensemble, embedding, examples).astype(float)
        validation = validation._replace(
            residual_db=np.where(unread, np.nan, held_out_db),
            model_variance_db2=validation.model_variance_db2
            * (fit.noise.channel_db.mean() / first_noise.channel_db.mean()) ** 2,
        )
    info, arrays = run.finish(fit, validation, None)
    arrays |= traverse_util.flatten_dict({"network": ensemble.weights}, sep=".")
    arrays |= {"embedding": embedding, "center": ensemble.center, "sieve": ensemble.projection}
    return NetworkModel(info.model_copy(update={"descent": curve}), arrays, module)


def _fit_around(
    run: TrainingRun, first: GaussNewton, start: Point, noise: Noise, scales: Scales
) -> Fit:
    """The terms around the trained network, from those that were found with the stand-in."""
    pairs = zip(run.unit_measurements, first.members, strict=True)
    members = [
        UnitRecords(measurement, unit.data, True, unit.weight) for measurement, unit in pairs
    ]
    solver = GaussNewton(AroundNetworkProblem(run.measurement, None), members, run.task)
    pinned = scales._replace(shared=np.where(STAND_IN, _PINNED, scales.shared))
    fit = solver.refine(start._replace(shared=start.shared * ~STAND_IN), noise, pinned)
    fit = run.completed(solver, fit)
    # The stand-in's terms keep their uncertainty, which now stands for the network's.
    return fit._replace(
        posterior=GaussianPosterior(solver.problem.prior, fit.posterior.equations, scales)
    )


def _joined(*parts: np.ndarray) -> np.ndarray:
    """One field of the examples' chunks as one array, in single precision."""
    return np.concatenate(parts, dtype=np.int32 if parts[0].dtype.kind == "i" else np.float32)


def _examples(
    solver: GaussNewton[TermsProblem], fit: Fit, validation: HeldOutFits | None
) -> Iterator[NetworkExamples]:
    """The network's training examples, for a chunk of the solver's records at a time.

    The network is to give what the stand-in's shape terms gave, plus what they missed.
    """
    problem, measurement, done = solver.problem, solver.problem.measurement, 0
    points = [fit.best] if validation is None else validation.points
    left_out = np.arange(MEMBERS) % len(points)
    stand_ins = [GAIN.curves(point.shared * STAND_IN, measurement.basis)[None] for point in points]
    for unit, records in enumerate(solver.members):
        for chunk in records:
            load, count, goals_db = chunk.features.load, len(chunk.data), []
            for point, curves in zip(points, stand_ins, strict=True):
                own = GAIN.combine(point.shared, point.departures[unit])
                residual_db, state = problem.residual(chunk, own)
                shape_db = add_terms(GAIN, "shape", load.features, curves)
                goals_db.append(
                    residual_db + _through_loop(shape_db, 0, state.dynamic_tilt, state.feedback)
                )
            best = GAIN.combine(fit.best.shared, fit.best.departures[unit])
            residual_db, state = problem.residual(chunk, best)
            weights = Residuals(residual_db, measurement.grid.position, fit.noise).weights(
                chunk.weight
            )
            fold = (
                np.full(count, -1) if validation is None else validation.fold[done : done + count]
            )
            linear_db = np.nan_to_num(
                residual_db if validation is None else validation.residual_db[done : done + count]
            )
            shared, done = weights.shared.swapaxes(0, 1), done + count
            yield NetworkExamples(
                sensed=NetworkFeatures.of(load),
                unit=np.full(count, unit),
                learns=fold[:, None] != left_out,
                goal_db=np.nan_to_num(np.stack(goals_db, axis=1)[:, left_out]),
                dynamic_tilt=np.broadcast_to(state.dynamic_tilt, residual_db.shape),
                feedback=state.feedback,
                precision=weights.precision,
                shared=shared,
                linear_cost=_cost(linear_db[:, None], weights.precision, shared)[:, 0],
            )


def _through_loop(shape_db: Any, total_db: Any, dynamic_tilt: Any, feedback: Any) -> Any:
    """The change of the readings, once the control loop has answered a change of the gain."""
    return shape_db + dynamic_tilt * (total_db - (feedback * shape_db).sum(-1, keepdims=True))


def _train(
    run: TrainingRun, module: nn.Module, examples: NetworkExamples, steps: int, rate: float
) -> tuple[Ensemble, Float[np.ndarray, "units members size"], dict[str, tuple[float, ...]]]:
    """Train all copies of the network at once.

    Returns:
        The copies, each unit's embedding in each copy, and the errors along the steps.
    """
    drives, units = examples.sensed.drive, len(run.unit_measurements)
    variance, axes = np.linalg.eigh(np.cov(drives, rowvar=False, bias=True))
    projection = (axes * variance / (variance + LEAST_SPREAD**2)) @ axes.T
    curves = network.curves(run.measurement.basis)
    ensemble = Ensemble(module, None, drives.mean(0), projection.astype(np.float32), curves)
    # Rows for more units than there are, so that fleets of similar size share one program.
    padded_shape = (descent.padded_size(units, 16), MEMBERS, EMBEDDING_SIZE)
    start = _initialize(module, descent.key(run.seed), work=0), np.zeros(padded_shape, np.float32)
    rows = descent.batches(len(drives), steps, BATCH, run.rng)
    loss = jax.tree_util.Partial(_loss, ensemble, np.float32(len(drives)))
    (weights, embedding), curve = descent.descend(loss, start, examples, rows, rate, run.task)
    return replace(ensemble, weights=weights), embedding[:units], curve


@partial(Compiled, static_argnums=0)
def _initialize(module: nn.Module, key: jax.Array) -> Any:
    """Random first weights for each copy of a module."""
    keys = jax.random.split(key, MEMBERS)
    return jax.vmap(module.init, (0, None))(keys, network.example(1))["params"]


def _errors_db(
    ensemble: Ensemble, embedding: Any, examples: NetworkExamples
) -> Float[Array, "records members channels"]:
    """What each copy of the network leaves of each record's readings."""
    shape_db, total_db = jax.vmap(ensemble.members_db)(examples.sensed, embedding[examples.unit])
    loop = examples.dynamic_tilt[:, None], examples.feedback[:, None]
    return examples.goal_db - _through_loop(shape_db, total_db[..., None], *loop)


def _loss(
    ensemble: Ensemble, records: Any, params: Any, batch: NetworkExamples
) -> tuple[jax.Array, ...]:
    """Twice the negative log of the posterior, per record, and the sums of a `descent.Loss`."""
    weights, embedding = params
    error_db = _errors_db(replace(ensemble, weights=weights), embedding, batch)
    cost = _cost(error_db, batch.precision, batch.shared)
    # The further the network beats the stand-in on held-out records, the less its weights decay.
    unseen = 1 - batch.learns
    cost_ratio = ((unseen * cost).sum() + 1) / ((unseen * batch.linear_cost[:, None]).sum() + 1)
    decay = jax.lax.stop_gradient(cost_ratio**_DECAY_EXPONENT).clip(_LEAST_DECAY, 1)
    squares = sum((leaf**2).sum() for leaf in jax.tree.leaves(params))
    loss = (batch.learns * cost).mean(0).sum() + decay * squares / (records * WEIGHT_SCALE**2)
    read = batch.precision[:, None] > 0
    figures = (read * error_db**2).sum(-1), read.sum(-1)
    sums = [[(side * figure).sum() for figure in figures] for side in (batch.learns, unseen)]
    return loss, jax.numpy.array(sums)


def _cost(
    error_db: Float[Array, "records members channels"],
    precision: Float[Array, "records channels"],
    shared: Float[Array, "records 2 channels"],
) -> Float[Array, "records members"]:
    """Each record's squared errors, weighted by the inverse covariance that `Weights` describes."""
    absorbed = ((shared[:, None, part] * error_db).sum(-1) for part in range(shared.shape[1]))
    return (precision[:, None] * error_db**2).sum(-1) - sum(part**2 for part in absorbed)


def _held_out_db(
    ensemble: Ensemble, embedding: np.ndarray, examples: NetworkExamples
) -> Float[np.ndarray, "records channels"]:
    """Each record's error under a copy that did not learn from it."""
    count, parts = len(examples.unit), []
    for start in range(0, count, _RECORDS_AT_ONCE):
        rows = np.arange(start, start + _RECORDS_AT_ONCE) % count
        part = jax.tree.map(lambda leaf, rows=rows: leaf[rows], examples)
        own = part._replace(unit=np.arange(_RECORDS_AT_ONCE))
        errors_db = np.asarray(_compiled_errors_db(ensemble, embedding[part.unit], own))
        parts.append(errors_db[own.unit, part.learns.argmin(1)])
    return np.concatenate(parts)[:count]


_compiled_errors_db = Compiled(_errors_db)
