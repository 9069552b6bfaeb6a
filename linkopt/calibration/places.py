"""Where in its span an added loss lies.

A fit puts a loss at the fiber's end, where it costs the most GSNR. Nearer the start it also
weakens the interference and the Raman tilt, as some share of it would at the very start. That
share is fitted if the readings show it. Otherwise it is a doubt, and a one-sided one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.posterior import GaussianPosterior
from edfa_jax.models.physics.model import DRAWS
from edfa_jax.units import NEPER_PER_DB, to_db, to_linear
from linkopt.calibration.monitors import Change
from linkopt.calibration.priors import AT_START, FACTORS, LOSS, Term, of_elements, place_terms
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.procedure import State, carried, refined

_LEAST_DB = 0.25
"""The place of a smaller loss is worth less than the doubt of any noise figure."""
_HELD = 1e-4
"""A factor on a prior's scale that keeps its weights where they are."""


class Places(NamedTuple):
    """Draws of the places that the readings leave open."""

    start_db: Float[np.ndarray, "draws elements"]
    """How much of each element's added loss acts at its start."""
    errors: Change
    """What that does to a linear model of the line, with all that keeps the readings as read."""


def placed(state: State, rng: np.random.Generator) -> tuple[State, Places | None]:
    """The fit with its losses in their places, or else the doubt of those places."""
    problem = state.problem
    losses = [(since, rows) for since, rows in _losses_db(state) if len(rows)]
    if not losses:
        return state, None
    terms = [term for since, rows in losses for term in place_terms(problem.parts, rows, since)]
    trial = state._replace(problem=problem.with_terms([*problem.terms, *terms]))
    best, scales = carried(trial, state)
    for term, part in zip(problem.terms, problem.slices, strict=True):
        if term.target in FACTORS:  # They may have grown to stand in for a place.
            scales.shared[part] = scales.shared[part].clip(max=1)
    posterior = trial.solver().step(best, state.fit.noise, scales).posterior
    loss_db = np.vstack([rows for _, rows in losses])
    moves = np.vstack([_moves(trial.problem, *loss) for loss in losses])
    mean_db, root_db = moves @ posterior.mean.shared, moves @ posterior.root
    singly_or_all = np.vstack([np.eye(len(moves)), loss_db.sum(1)])
    std_db = np.linalg.norm(singly_or_all @ root_db, axis=1)
    if (singly_or_all @ mean_db > std_db).any():
        return refined(trial, state), None

    # The linear model is right for the power that enters the fiber, not for its decibels.
    whole_db = (1 - to_linear(-loss_db.sum(1))) / NEPER_PER_DB
    drawn_db = (moves @ posterior.errors(DRAWS, rng).shared.T).T + mean_db
    drawn_db = drawn_db.clip(0, whole_db)
    start_db = -to_db(1 - NEPER_PER_DB * drawn_db) @ (loss_db > 0)
    weights = drawn_db @ _quiet_ways(trial.problem, posterior, moves)
    return state, Places(start_db, trial.problem.effects(weights))


def _losses_db(state: State) -> Iterator[tuple[int, Float[np.ndarray, "losses elements"]]]:
    """What fibers lost at first and at each step, and never regained. Each loss has a row."""
    problem = state.problem
    moments = sorted({term.since for term in problem.terms})
    curves_db = np.array([problem.change(state.fit.best.shared, at)[LOSS] for at in moments])
    losses_db = problem.parts.link.grid.on_channels(curves_db).mean(-1)
    lasting_db = np.minimum.accumulate(losses_db[::-1])[::-1]
    for since, added_db in zip(moments, np.diff(lasting_db, axis=0, prepend=0), strict=True):
        yield since, np.diag(added_db)[problem.parts.fiber & (added_db > _LEAST_DB)]


def _moves(problem: LineProblem, since: int, rows: np.ndarray) -> Float[np.ndarray, "losses size"]:
    """How far each weight moves each of one moment's losses to the start, in dB."""
    moves = np.zeros((len(rows), len(problem.prior.group)))
    for term, part in zip(problem.terms, problem.slices, strict=True):
        if _is_place(term) and term.since == since:
            moves[:, part] = (rows > 0) @ term.who.T
    return moves


def _is_place(term: Term) -> bool:
    return (term.target, term.instead) == (AT_START, LOSS)


def _quiet_ways(
    problem: LineProblem, posterior: GaussianPosterior, moves: Float[np.ndarray, "losses size"]
) -> Float[np.ndarray, "losses size"]:
    """For each loss, the weights that move 1 dB of it and disturb the readings least.

    Only the elements' numbers make up for it, since a model holds no draws but Gaussian ones.
    """
    scale = posterior.scales.shared.copy()
    for term, part in zip(problem.terms, problem.slices, strict=True):
        scale[part] *= 1 if of_elements(term.target) else _HELD
    scales = posterior.scales._replace(shared=scale)
    root = GaussianPosterior(posterior.prior, posterior.equations, scales).root
    return np.linalg.pinv(moves @ root).T @ root.T
