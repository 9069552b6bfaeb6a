"""Among points that are as good as an optimum, the one whose settings lie nearest the given ones.

Gains, tilts and pumps can make up for each other, so an optimum is often a whole valley. A solver
stops anywhere in it, and an operator would then be asked for changes that gain nothing.
"""

from dataclasses import replace

import numpy as np

from linkopt.objectives.base import Goal
from linkopt.search.local import LocalOptimum
from linkopt.search.problem import Problem
from linkopt.search.solvers import solve
from linkopt.search.solvers.program import Linearization, Point, Program, memoized, placed
from linkopt.search.variables import BINDING_DB

SAME_SCORE_DB = 0.01
"""Optima this close are equally good: no instrument on a line would tell them apart."""
_GIVEN_UP_DB = 0.007
"""How much of that may go to a smaller change. The rest covers the solvers' tolerances."""
_LEAST_ITERATIONS = 100
_DISTANCE_DB = 0.05
"""What the whole distance counts as, for solvers that expect dB. From 0.03 to 0.1, trial links took
8 to 16 iterations, and more outside that range."""


def nearest_to_given(problem: Problem, best: LocalOptimum) -> LocalOptimum:
    """An optimum with its settings moved back toward the given ones, as far as is free of cost.

    The distance is the sum of the squared changes, each over its variable's scale. The launch
    moves freely. `problem` is the user's, while `best` may be the optimum of one that stood for it.
    """
    variables = problem.variables
    free = variables.free
    if problem.large:  # The solver for thousands of variables cannot follow so narrow a valley.
        free = free & (variables.is_launch | ~variables.per_channel)
    weights = ~variables.is_launch[free] / variables.scale[free] ** 2
    given, start = variables.given[free], best.point[free]
    distance = weights @ (start - given) ** 2
    floor = max(best.score - _GIVEN_UP_DB, best.least_score)
    if distance < 1e-6 or floor >= best.score:
        return best
    original = best.problem.program(best.point, free)
    program = _distance_program(original, given, _DISTANCE_DB * weights / distance, floor)
    if original.goal is Goal.LEVEL:
        start = np.append(start, original.at(start).terms.min() - _GIVEN_UP_DB / 2)
    found = solve(program, start, max(_LEAST_ITERATIONS, best.solution.iterations))
    point = placed(best.point, free, found.point[: len(given)])
    hardly_moved = ~variables.is_launch & (abs(point - variables.given) < BINDING_DB)
    least_score = problem.rate(best.point).score - SAME_SCORE_DB
    for candidate in (np.where(hardly_moved, variables.given, point), point):
        rating = problem.rate(candidate)
        if rating.meets_limits and rating.score >= least_score:
            return best._replace(point=candidate)
    return best


def _distance_program(original: Program, given: Point, weights: Point, floor: float) -> Program:
    """Minimize a weighted squared distance, within a program's limits and a floor on its score.

    Where the score is minus a spread, one more variable is the level above which all terms lie.
    """
    size, levels = len(given), original.goal is Goal.LEVEL

    def at(values: Point) -> Linearization:
        local, move = original.at(values[:size]), values[:size] - given
        above = local.terms - (values[-1] if levels else floor)
        sides = np.array([above, -floor - above] if levels else [above])
        limits = len(local.slack)

        def vjp(distance_weight: np.ndarray, slack_weights: np.ndarray) -> np.ndarray:
            by_side = slack_weights[..., limits:].reshape(*slack_weights.shape[:-1], len(sides), -1)
            term_weights = original.goal.signs @ by_side
            gradient = local.vjp(term_weights, slack_weights[..., :limits])
            gradient = gradient - 2 * distance_weight * weights * move
            by_level = [-term_weights.sum(-1, keepdims=True)] if levels else []
            return np.concatenate([gradient, *by_level], axis=-1)

        slack = np.concatenate([local.slack, *sides])
        return Linearization(np.array([-weights @ move**2]), slack, vjp)

    program = replace(original, at=memoized(at), goal=Goal.RAISE, enough=-original.accuracy_db)
    if not levels:
        return program
    return replace(
        program,
        lower=np.append(original.lower, -np.inf),
        upper=np.append(original.upper, np.inf),
        scale=np.append(original.scale, 1.0),
    )
