"""Optimizing the mean or a low percentile of an objective, over many draws of a link."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betainc

from linkopt.cascade.draws import Draws, draw, over_draws
from linkopt.cascade.programs import run
from linkopt.objectives import Goal, Objective, Wishes
from linkopt.physics.light import Spectrum
from linkopt.search.problem import Problem
from linkopt.search.solver import Local, Program
from linkopt.search.variables import Movable

_SOFTNESS_DB = 0.03
"""The worst channel of each draw is a soft minimum of this width, so that the score is smooth."""
_SHARPNESS = 20
"""Of the percentile, while searching. A sharper one would fit the few draws next to it."""
_STIFFNESS_PER_DB = 0.003
"""Neighbors pay this for leaving the expected launch apart, or slack channels would wander."""
_CHECKS_PER_DRAW = 4


class _Arguments(NamedTuple):
    movable: Movable
    wishes: Wishes
    unit: float
    draws: Draws

    @classmethod
    def of(cls, problem: Problem, count: int, seed: int) -> "_Arguments":
        movable = problem.variables.movable(problem.link.layout)
        return cls(movable, problem.wishes, problem.unit, draw(problem.link, count, seed))


def robust_program(problem: Problem, expected: np.ndarray) -> Program:
    """The problem's limits on the expected link, with the score over the draws as its one term.

    `expected` is the best point for the expected link.
    """
    link, variables = problem.link, problem.variables
    drawn = _Arguments.of(problem, link.robust.draws, 2 * link.robust.seed)
    weights = rank_weights(link.robust.draws, link.robust.percentile, _SHARPNESS)
    nominal = problem.full_program()

    count = problem.channels

    def linearize(values: np.ndarray) -> Local:
        point = variables.complete(values)
        smooth = run(_smooth_score, point, drawn, weights, constants=(problem.objective,))
        score, slopes = (np.array(x, float) for x in smooth)
        jumps_db = np.diff((point - expected)[:count])
        score -= _STIFFNESS_PER_DB * jumps_db @ jumps_db
        slopes[:count] += 2 * _STIFFNESS_PER_DB * np.diff(jumps_db, prepend=0, append=0)
        local = nominal.linearize(values)
        return local._replace(terms=score[None], term_slopes=slopes[None, variables.free])

    program = problem.program(linearize, nominal.lower, nominal.upper, nominal.step / 2)
    return replace(program, goal=Goal.RAISE, tolerance_db=0.01)


def robust_judge(problem: Problem) -> Callable[[np.ndarray], float]:
    """Score points exactly, on more draws, none of which the search has seen."""
    robust = problem.link.robust
    drawn = _Arguments.of(problem, _CHECKS_PER_DRAW * robust.draws, 2 * robust.seed + 1)

    def judge(point: np.ndarray) -> float:
        scores = np.asarray(run(_scores, point, drawn, constants=(problem.objective, 0.0)), float)
        if robust.percentile is None:
            return float(scores.mean())
        return float(np.percentile(scores, robust.percentile))

    return judge


def rank_weights(count: int, percentile: float | None, sharpness: float) -> np.ndarray:
    """Weights of sorted scores that give their mean, or a smoothed percentile.

    This is the estimator of Harrell and Davis (1982) as for a sample of size `sharpness`.
    """
    if percentile is None:
        return np.full(count, 1 / count)
    share = percentile / 100
    shape = (max(sharpness * share, 1), sharpness * (1 - share))
    return np.diff(betainc(*shape, np.linspace(0, 1, count + 1)))


def _scores(objective: Objective, softness_db: float, point: Any, link: _Arguments) -> Any:
    movable, wishes, unit, draws = link

    def least(terms: Any, lit: Any) -> Any:
        if terms.ndim == 0:
            return terms
        terms = jnp.where(lit, terms, jnp.inf) if terms.shape == lit.shape else terms
        return -softness_db * jax.nn.logsumexp(-terms / softness_db) if softness_db else terms.min()

    def score(spectrum: Spectrum) -> Any:
        terms = objective.terms(spectrum, wishes) / unit
        highest = -least(-terms, spectrum.lit) if objective.goal is Goal.LEVEL else 0
        return least(terms, spectrum.lit) - highest

    line, launch_dbm = movable.at(point)
    return over_draws(score, line, draws, launch_dbm)


def _smooth_score(objective: Objective, point: Any, link: _Arguments, weights: Any) -> Any:
    """The score over the draws, and its gradient."""

    def score(point: Any) -> Any:
        return (jnp.sort(_scores(objective, _SOFTNESS_DB, point, link)) * weights).sum()

    return jax.value_and_grad(score)(point)
