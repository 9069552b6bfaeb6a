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
"""With fewer distinct loadings, validation cannot tell a remainder's skill from its luck."""
LEAST_IMPROVEMENT = 0.03
"""The remainder is kept only if it cuts the held-out loss by this share."""


def fit_physics(stages: TrainingRun) -> PhysicsModel:
    solver, fit = stages.fit_gain()
    wanted = stages.validate or loadings(stages.data).max() + 1 >= REMAINDER_LOADINGS
    check, network = stages.cross_validate(solver, fit) if wanted else None, None
    if check and check.loadings >= REMAINDER_LOADINGS and _smooth_share(check) > LEAST_IMPROVEMENT:
        network, say_db = _fit_remainder(solver, fit, check, stages.seed)
        if network is not None:
            check = check._replace(residual_db=check.residual_db - say_db)
            solver = solver._replace(problem=replace(solver.problem, network=network))
            fit = solver.refine(fit.best, fit.noise, fit.posterior.scales)
    info, arrays = stages.finish(stages.completed(solver, fit), check, network)
    return PhysicsModel(info, arrays | _network_arrays(network))


def _smooth_share(check: HeldOutFits) -> float:
    """The correlation of neighboring errors: the most that a smooth remainder could explain."""
    error_db = check.residual_db[~np.isnan(check.residual_db)]
    return float(error_db[1:] @ error_db[:-1] / (error_db @ error_db + 1e-12))


def _fit_remainder(
    solver: GaussNewton[TermsProblem], fit: Fit, check: HeldOutFits, seed: int
) -> tuple[Any | None, np.ndarray]:
    from edfa_jax.models.physics.fitting.remainder import (  # optax is slow to import
        RemainderExamples,
        fit_remainder,
    )

    problem, parts = solver.problem, []
    coefficients = [GAIN.combine(*point) for point in check.points]
    for index, records in enumerate(solver.members):
        for chunk in records:
            by_fold = [problem.residual(chunk, fitted[index]) for fitted in coefficients]
            residual_db, state = by_fold[0]
            precision = ~np.isnan(residual_db) / fit.noise.channel_db**2
            parts.append(
                RemainderExamples(
                    summary=chunk.seen.load.summary,
                    residual_db=np.nan_to_num(np.stack([pair[0] for pair in by_fold], axis=1)),
                    weight=chunk.weight[:, None] * precision,
                    response=np.broadcast_to(state.response, precision.shape),
                    pull=state.pull,
                )
            )
    leftovers = RemainderExamples._make(map(np.concatenate, zip(*parts, strict=True)))
    return fit_remainder(leftovers, check.fold, problem.reader.basis, LEAST_IMPROVEMENT, seed)


def _network_arrays(network: Any | None) -> dict[str, np.ndarray]:
    if network is None:
        return {name: np.zeros(shape, np.float32) for name, shape in remainder.SHAPES.items()}
    return traverse_util.flatten_dict({"remainder": network}, sep=".")
