"""Optimizing the mean or a low percentile of an objective, over many draws of a link."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from linkopt.draws import Draws, draw, over_draws, rank_weights
from linkopt.line import Line
from linkopt.objectives import Objective, Wishes
from linkopt.problem import Problem
from linkopt.signal import Spectrum
from linkopt.solver import Goal, Local, Program
from linkopt.variables import Wiring, unpack

_SOFTNESS_DB = 0.03
"""The worst channel of each draw is a soft minimum of this width, so that the score is smooth."""
_SHARPNESS = 20
"""Of the percentile, while searching. A sharper one would fit the few draws next to it."""
_CHECKS_PER_DRAW = 4


def robust_program(problem: Problem) -> Program:
    """The problem's limits on the expected link, with the score over the draws as its one term."""
    link, variables = problem.link, problem.variables
    draws = draw(link, link.robust.draws, 2 * link.robust.seed)
    weights = rank_weights(link.robust.draws, link.robust.percentile, _SHARPNESS)
    arguments = (problem.objective, *_arguments(problem), draws, weights)
    nominal = problem.full_program()

    def linearize(values: np.ndarray) -> Local:
        score, slopes = jax.device_get(_smooth_score(variables.complete(values), *arguments))
        local = nominal.linearize(values)
        slopes = slopes[None, variables.free].astype(float)
        return local._replace(terms=np.array([score], float), term_slopes=slopes)

    program = problem.program(linearize, nominal.lower, nominal.upper, nominal.step / 2)
    return replace(program, goal=Goal.RAISE, tolerance_db=0.01)


def robust_judge(problem: Problem) -> Callable[[np.ndarray], float]:
    """Score points exactly, on more draws, none of which the search has seen."""
    robust = problem.link.robust
    draws = draw(problem.link, _CHECKS_PER_DRAW * robust.draws, 2 * robust.seed + 1)
    arguments = (problem.objective, *_arguments(problem), draws, 0.0)

    def judge(point: np.ndarray) -> float:
        scores = np.asarray(_exact_scores(point, *arguments), float)
        if robust.percentile is None:
            return float(scores.mean())
        return float(np.percentile(scores, robust.percentile))

    return judge


def _arguments(problem: Problem) -> tuple[Any, ...]:
    line = problem.link.line
    wiring = problem.variables.wiring(line.size)
    return line, problem.wishes, wiring, problem.unit


def _scores(
    point: Any,
    objective: Objective,
    line: Line,
    wishes: Wishes,
    wiring: Wiring | None,
    unit: Any,
    draws: Draws,
    softness_db: float,
) -> Any:
    def least(terms: Any, lit: Any) -> Any:
        if terms.ndim == 0:
            return terms
        terms = jnp.where(lit, terms, jnp.inf) if terms.shape == lit.shape else terms
        return -softness_db * jax.nn.logsumexp(-terms / softness_db) if softness_db else terms.min()

    def score(spectrum: Spectrum) -> Any:
        terms = objective.terms(spectrum, wishes) / unit
        highest = -least(-terms, spectrum.lit) if objective.goal is Goal.LEVEL else 0
        return least(terms, spectrum.lit) - highest

    return over_draws(score, line, draws, *unpack(point, wiring, len(wishes.baud_gbd)))


_exact_scores = jax.jit(_scores, static_argnames=("objective", "softness_db"))


@partial(jax.jit, static_argnums=1)
@jax.value_and_grad
def _smooth_score(point: Any, *arguments: Any) -> Any:
    *link, weights = arguments
    return (jnp.sort(_scores(point, *link, _SOFTNESS_DB)) * weights).sum()  # type: ignore[call-arg]
