"""Training the physics model: fit, cross-validate, add the remainder if it helps, and calibrate."""

from dataclasses import replace
from typing import Any

import numpy as np
from flax import traverse_util

from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.models.physics import remainder
from edfa_jax.models.physics.fitting.problems import TermsProblem
from edfa_jax.models.physics.fitting.run import HeldOutFits, TrainingRun
from edfa_jax.models.physics.model import PhysicsModel
from edfa_jax.models.physics.terms import GAIN
from edfa_jax.splits import loadings

REMAINDER_LOADINGS = 100
"""The remainder needs this many distinct loadings. A judgment: with fewer, validation cannot tell
its skill from its luck."""
LEAST_IMPROVEMENT = 0.03
"""The remainder is kept only if it cuts the held-out loss by this share. A judgment: a smaller gain
is not worth the slower links."""


def fit_physics(run: TrainingRun) -> PhysicsModel:
    """Fit the terms, add a remainder if it helps on held-out loadings, and build the model."""
    solver, fit = run.fit_gain()
    wanted = run.validate or loadings(run.data).max() + 1 >= REMAINDER_LOADINGS
    validation, network = run.cross_validate(solver, fit) if wanted else None, None
    if (
        validation
        and validation.loadings >= REMAINDER_LOADINGS
        and _smooth_share(validation) > LEAST_IMPROVEMENT
    ):
        network, correction_db = _fit_remainder(solver, fit, validation, run.seed)
        if network is not None:
            validation = validation._replace(residual_db=validation.residual_db - correction_db)
            solver = solver._replace(problem=replace(solver.problem, network=network))
            fit = solver.refine(fit.best, fit.noise, fit.posterior.scales)
    info, arrays = run.finish(run.completed(solver, fit), validation, network)
    return PhysicsModel(info, arrays | _network_arrays(network))


def _smooth_share(validation: HeldOutFits) -> float:
    """The correlation of neighboring errors: the most that a smooth remainder could explain."""
    error_db = validation.residual_db[~np.isnan(validation.residual_db)]
    return float(error_db[1:] @ error_db[:-1] / (error_db @ error_db + 1e-12))


def _fit_remainder(
    solver: GaussNewton[TermsProblem], fit: Fit, validation: HeldOutFits, seed: int
) -> tuple[Any | None, np.ndarray]:
    """Gather what the terms leave under each fold's fit, and give it to `fit_remainder`."""
    from edfa_jax.models.physics.fitting.remainder import (  # optax is slow to import
        RemainderExamples,
        fit_remainder,
    )

    problem, parts = solver.problem, []
    coefficients = [GAIN.combine(*point) for point in validation.points]
    for index, records in enumerate(solver.members):
        for chunk in records:
            by_fold = [problem.residual(chunk, fitted[index]) for fitted in coefficients]
            residual_db, state = by_fold[0]
            precision = ~np.isnan(residual_db) / fit.noise.channel_db**2
            parts.append(
                RemainderExamples(
                    summary=chunk.features.load.summary,
                    residual_db=np.nan_to_num(np.stack([pair[0] for pair in by_fold], axis=1)),
                    weight=chunk.weight[:, None] * precision,
                    dynamic_tilt=np.broadcast_to(state.dynamic_tilt, precision.shape),
                    feedback=state.feedback,
                )
            )
    examples = RemainderExamples._make(map(np.concatenate, zip(*parts, strict=True)))
    return fit_remainder(
        examples, validation.fold, problem.measurement.basis, LEAST_IMPROVEMENT, seed
    )


def _network_arrays(network: Any | None) -> dict[str, np.ndarray]:
    """The remainder's arrays in a model file. They are zeros if there is none."""
    if network is None:
        return {name: np.zeros(shape, np.float32) for name, shape in remainder.SHAPES.items()}
    return traverse_util.flatten_dict({"remainder": network}, sep=".")
