"""Optimizing the mean or a low percentile of an objective, over many draws of a link."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import betainc

from linkopt.cascade.draws import Draws, draw, over_draws
from linkopt.cascade.programs import run
from linkopt.objectives.base import Goal, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array, Scalar
from linkopt.physics.light import Spectrum
from linkopt.search.problem import Aim, Problem
from linkopt.search.solvers.program import Local, Point, Program, remembering
from linkopt.search.variables import Movable

_SOFTNESS_DB = 0.03
"""The worst channel of each draw is a soft minimum of this width, so that the score is smooth."""
_SHARPNESS = 20
"""Of the percentile, while searching. A sharper one would fit the few draws next to it."""
_STIFFNESS_PER_DB = 0.003
"""Neighbors pay this for leaving the expected launch apart, or slack channels would wander."""
_CHECKS_PER_DRAW = 4
_JUDGED = 6
_TOLERANCE_DB = 0.01


class _Drawn(NamedTuple):
    movable: Movable
    wishes: Wishes
    unit: float
    draws: Draws
    full_load: Array | None
    """The lit channels of the expected link, if the draws light fewer."""

    @classmethod
    def of(cls, problem: Problem, aim: Aim, count: int, seed: int) -> "_Drawn":
        link = problem.link
        full_load = link.loading.lit if link.robust.min_load < 1 else None
        movable = problem.variables.movable(link.layout)
        return cls(movable, aim.wishes, aim.unit, draw(link, count, seed), full_load)


def robust_program(problem: Problem, expected: Point) -> Program:
    """The problem's limits on the expected link, with the score over the draws as its one term.

    `expected` is the best point for the expected link.
    """
    robust, objective, variables = problem.link.robust, problem.objective, problem.variables
    aim = problem.aim(objective, objective.smoothed(problem.wishes))
    drawn = _Drawn.of(problem, aim, robust.draws, 2 * robust.seed)
    weights = rank_weights(robust.draws, robust.percentile, _SHARPNESS)
    nominal, launch = problem.moving(aim, expected, variables.free), variables.is_launch

    def at(values: Point) -> Local:
        point = expected.copy()
        point[variables.free] = values
        smooth = run(_smooth_score, point, drawn, weights, constants=(objective,))
        score, slopes = (np.array(x, float) for x in smooth)
        jumps_db = np.diff((point - expected)[launch])
        score -= _STIFFNESS_PER_DB * jumps_db @ jumps_db
        slopes[launch] += 2 * _STIFFNESS_PER_DB * np.diff(jumps_db, prepend=0, append=0)
        return _with_term(nominal.at(values), score, slopes[variables.free])

    return replace(
        nominal,
        at=remembering(at),
        goal=Goal.RAISE,
        scale=nominal.scale / 2,
        tolerance_db=_TOLERANCE_DB,
    )


def _with_term(local: Local, term: np.ndarray, slopes: Point) -> Local:
    """The same limits, with one other term."""

    def pull(weight: np.ndarray, limit_weights: np.ndarray) -> np.ndarray:
        none = np.zeros((*weight.shape[:-1], len(local.terms)))
        return weight * slopes + local.pull(none, limit_weights)

    return Local(term[None], local.slack, pull)


def robust_judge(problem: Problem) -> Callable[[Point], float]:
    """Score points exactly, on more draws, none of which the search has seen."""
    robust = problem.link.robust
    scores = drawn_scores(problem, _CHECKS_PER_DRAW * robust.draws)

    def judge(point: Point) -> float:
        if robust.percentile is None:
            return float(scores(point).mean())
        return float(np.percentile(scores(point), robust.percentile))

    return remembering(judge, _JUDGED)


def drawn_scores(problem: Problem, count: int) -> Callable[[Point], Float[np.ndarray, " draws"]]:
    """A point's exact score on each of some draws that no search has seen."""
    objective = problem.objective
    aim = problem.aim(objective, problem.wishes)
    drawn = _Drawn.of(problem, aim, count, 2 * problem.link.robust.seed + 1)
    return lambda point: np.asarray(run(_scores, point, drawn, constants=(objective, 0.0)), float)


def rank_weights(
    count: int, percentile: float | None, sharpness: float
) -> Float[np.ndarray, " draws"]:
    """Weights of sorted scores that give their mean, or a smoothed percentile.

    This is the estimator of Harrell and Davis (1982) as for a sample of size `sharpness`.
    """
    if percentile is None:
        return np.full(count, 1 / count)
    share = percentile / 100
    shape = (max(sharpness * share, 1), sharpness * (1 - share))
    return np.diff(betainc(*shape, np.linspace(0, 1, count + 1)))


def _scores(
    objective: Objective, softness_db: float, point: Array, drawn: _Drawn
) -> Float[Array, " draws"]:
    (line, launch_dbm), wishes = drawn.movable.at(point), drawn.wishes
    if drawn.full_load is not None:
        wishes = wishes._replace(full_load=line.send(launch_dbm, drawn.full_load)[0])

    def least(terms: Array, counts: Array) -> Scalar:
        terms = jnp.where(counts, terms, jnp.inf)
        return -softness_db * jax.nn.logsumexp(-terms / softness_db) if softness_db else terms.min()

    def score(spectrum: Spectrum) -> Scalar:
        spectrum = spectrum._replace(lit=spectrum.lit & wishes.counted)
        terms = jnp.ravel(objective.terms(spectrum, wishes)) / drawn.unit
        counts = objective.counts(spectrum, wishes)
        return sum(least(float(sign) * terms, counts) for sign in objective.goal.signs)

    return over_draws(score, line, drawn.draws, launch_dbm)


def _smooth_score(
    objective: Objective, point: Array, drawn: _Drawn, weights: Float[Array, " draws"]
) -> tuple[Scalar, Float[Array, " variables"]]:
    """The score over the draws, and its gradient."""

    def score(point: Array) -> Scalar:
        return (jnp.sort(_scores(objective, _SOFTNESS_DB, point, drawn)) * weights).sum()

    return jax.value_and_grad(score)(point)
