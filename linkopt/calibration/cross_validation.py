"""Cross-validation over the launches: a fit's held-out error, and how far its intervals hold.

No fold is fitted afresh. Its rows are subtracted from the normal equations of the whole fit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Noise
from edfa_jax.inference.posterior import GaussianPosterior
from edfa_jax.models.base import Z90
from edfa_jax.models.physics.model import scatter_db2
from linkopt.calibration.monitors import BATCH
from linkopt.calibration.problem import LineProblem, ResidualsDb
from linkopt.calibration.procedure import FitState
from linkopt.cascade.posterior import LINEAR_SHARE
from linkopt.telemetry.readings import Readings

_FOLDS = 4
"""Chosen: each fold costs a solve, and with four it still sees three quarters of the launches."""
_FOLD_DRAWS, _FOLD_ROWS = 16, 2 * BATCH
"""A fold's intervals come from this many draws, on this many rows. Chosen to keep it quick, since
all of them are pooled into one number."""
_WIDENING_BOUNDS = (0.5, 4.0)
"""The bounds of the factor on the intervals. Chosen so that a few odd rows cannot set it."""
_OPTIMISM = 1.12
"""The held-out residuals are taken as this many times larger. A chosen allowance: the priors'
widths were learned from all folds, so the folds flatter the fit."""
_PRIOR_LAUNCHES = 3
"""The widening is drawn toward 1 as if by this many launches. Chosen, since very few launches say
little of the coverage."""


class CrossValidation(NamedTuple):
    """The result of cross-validation.

    Attributes:
        readings: The sampled rows, fold by fold.
        residual_db: Each row's residual under a fit that saw nothing of its launch.
        widening: The factor on the predicted deviations with which 90% intervals hold for those.
    """

    readings: Readings
    residual_db: ResidualsDb
    widening: float


def cross_validate(state: FitState, rng: np.random.Generator) -> CrossValidation | None:
    """Hold out each fold of the launches in turn. Gives None if all readings are of one launch."""
    solver, problem, best = state.solver(), state.problem, state.fit.best
    launches = np.unique(np.concatenate([member.readings.launch for member in solver.members]))
    if len(launches) < 2:
        return None
    folds, residuals_db, z_scores = [], [], []
    for fold in range(min(_FOLDS, len(launches))):
        held = launches[fold::_FOLDS]
        left_out = [own.pick(np.isin(own.readings.launch, held)) for own in solver.members]
        posterior = solver.without(state.fit, left_out)
        folds.append(readings := Readings.joined([own.readings for own in left_out]))
        # The fold's mean is that of a linear model, so its residuals are extrapolated linearly.
        near = best.toward(posterior.mean, LINEAR_SHARE)
        fitted_db, near_db = (problem.residuals_db(at, readings) for at in (best, near))
        residuals_db.append(fitted_db + (near_db - fitted_db) / LINEAR_SHARE)
        main_rows = np.flatnonzero(readings.monitor == problem.telemetry.main_monitor)
        if len(rows := rng.permutation(main_rows)[:_FOLD_ROWS]):
            sample = readings.pick(rows)
            std_db = _predictive_std_db(problem, posterior, state.fit.noise, sample, rng)
            z_scores.append(abs(residuals_db[-1][rows] / std_db).ravel())
    found = np.nanquantile(np.concatenate(z_scores), 0.9) * _OPTIMISM / Z90 if z_scores else 1.0
    trust = len(launches) / (len(launches) + _PRIOR_LAUNCHES)
    widening = float(np.clip(found, *_WIDENING_BOUNDS) ** trust)
    return CrossValidation(Readings.joined(folds), np.concatenate(residuals_db), widening)


def _predictive_std_db(
    problem: LineProblem,
    posterior: GaussianPosterior,
    noise: Noise,
    readings: Readings,
    rng: np.random.Generator,
) -> Float[np.ndarray, "rows channels"]:
    """The standard deviation of one monitor's readings, from the posterior and from its noise."""
    mean, member = posterior.mean.shared, problem.member[readings.monitor[0]]
    errors = posterior.errors(_FOLD_DRAWS, rng).shared
    drawn_db = (
        np.array([problem.predict(mean + LINEAR_SHARE * error, readings) for error in errors])
        / LINEAR_SHARE
    )
    noise_db2 = scatter_db2(noise.channel_db[member], noise.record_db[member], problem.position)
    with np.errstate(invalid="ignore"):
        return np.sqrt(drawn_db.var(0, ddof=1) + noise_db2)
