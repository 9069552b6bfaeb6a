"""Estimating where along its fiber an added loss lies.

The main fit puts a loss at the fiber's end, where it costs the most GSNR. A loss nearer the start
also weakens the interference and the Raman tilt, as if a share of it lay at the very start. That
share is fitted if the readings show it. Otherwise the loss stays at the end, and the posterior gets
draws of the share. These are not Gaussian, since the loss can move only one way.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.posterior import GaussianPosterior
from edfa_jax.models.physics.model import DRAWS
from edfa_jax.units import NEPER_PER_DB, to_db, to_linear
from linkopt.calibration.monitors import Correction
from linkopt.calibration.priors import loss_position_terms
from linkopt.calibration.problem import NOW, LineProblem
from linkopt.calibration.procedure import FitState, refit, warm_start
from linkopt.calibration.terms import FACTOR_BOUNDS, INPUT_LOSS, LOSS, is_element_parameter

_LEAST_LOSS_DB = 0.25
"""A smaller loss stays at its fiber's end. Chosen: its position matters less to the GSNR than the
uncertainty of a noise figure does."""
_FROZEN = 1e-4
"""A factor on a prior's width that keeps its weights where they are. The solver cannot take 0."""


class LossPositionDraws(NamedTuple):
    """Posterior draws of where the added losses lie, when the readings do not show it.

    Attributes:
        start_db: How much of each element's added loss acts at its start.
        corrections: The same draws as corrections to a linear model of the line. They include the
            changes of other parameters that keep the predicted readings as they are.
    """

    start_db: Float[np.ndarray, "draws elements"]
    corrections: Correction


def locate_losses(
    state: FitState, rng: np.random.Generator
) -> tuple[FitState, LossPositionDraws | None]:
    """Fit the positions of the fibers' added losses if the readings show them, or else draw them.

    Returns:
        A new fit and None, or the same fit and the draws. With no loss to locate, there are none.
    """
    problem = state.problem
    losses = [(own, rows) for own, rows in _lasting_losses_db(state) if len(rows)]
    if not losses:
        return state, None
    terms = [term for own, rows in losses for term in loss_position_terms(problem.line, rows, own)]
    trial = state._replace(problem=problem.with_terms([*problem.terms, *terms]))
    best, scales = warm_start(trial.problem, state)
    for term, part in problem.term_slices():
        if term.target in FACTOR_BOUNDS:  # These priors may have widened to mimic a position.
            scales.shared[part] = scales.shared[part].clip(max=1)
    posterior = trial.solver().step(best, state.fit.noise, scales).posterior
    loss_db = np.vstack([rows for _, rows in losses])
    moves = np.vstack([_moved_per_weight(trial.problem, *loss) for loss in losses])
    mean_db, root_db = moves @ posterior.mean.shared, moves @ posterior.root
    singly_or_all = np.vstack([np.eye(len(moves)), loss_db.sum(1)])
    std_db = np.linalg.norm(singly_or_all @ root_db, axis=1)
    if (singly_or_all @ mean_db > std_db).any():
        return refit(trial, state), None

    # The line responds linearly to the power that enters the fiber, not to its decibels.
    whole_db = (1 - to_linear(-loss_db.sum(1))) / NEPER_PER_DB
    drawn_db = (moves @ posterior.errors(DRAWS, rng).shared.T).T + mean_db
    drawn_db = drawn_db.clip(0, whole_db)
    start_db = -to_db(1 - NEPER_PER_DB * drawn_db) @ (loss_db > 0)
    weights = drawn_db @ _least_visible_moves(trial.problem, posterior, moves)
    return state, LossPositionDraws(start_db, trial.problem.linear_correction(weights))


def _lasting_losses_db(
    state: FitState,
) -> Iterator[tuple[int | None, Float[np.ndarray, "losses elements"]]]:
    """The fibers' present added losses: what all states share, and what this one has besides.

    Each loss has a row, which is 0 but for its own fiber.
    """
    problem, states = state.problem, np.unique([NOW, *state.pooled.readings.time_index]).tolist()
    curves_db = np.array([problem.correction(state.fit.best.shared, at)[LOSS] for at in states])
    losses_db = problem.line.link.grid.on_channels(curves_db).mean(-1)
    for own, added_db in ((None, losses_db.min(0)), (NOW, losses_db[NOW] - losses_db.min(0))):
        yield own, np.diag(added_db)[problem.line.fiber & (added_db > _LEAST_LOSS_DB)]


def _moved_per_weight(
    problem: LineProblem, own: int | None, loss_db: Float[np.ndarray, "losses elements"]
) -> Float[np.ndarray, "losses size"]:
    """How many dB of each loss of the state `own` each weight moves to its fiber's start."""
    moves = np.zeros((len(loss_db), len(problem.prior.group)))
    for term, part in problem.term_slices():
        if (term.target, term.taken_from, term.state) == (INPUT_LOSS, LOSS, own):
            moves[:, part] = (loss_db > 0) @ term.groups.T
    return moves


def _least_visible_moves(
    problem: LineProblem, posterior: GaussianPosterior, moves: Float[np.ndarray, "losses size"]
) -> Float[np.ndarray, "losses size"]:
    """For each loss, the weights that move 1 dB of it to the start and disturb the fit least.

    Only the elements' parameters may compensate, since an amplifier model can hold only Gaussian
    draws.
    """
    scale = posterior.scales.shared.copy()
    for term, part in problem.term_slices():
        scale[part] *= 1 if is_element_parameter(term.target) else _FROZEN
    scales = posterior.scales._replace(shared=scale)
    root = GaussianPosterior(posterior.prior, posterior.equations, scales).root
    return np.linalg.pinv(moves @ root).T @ root.T
