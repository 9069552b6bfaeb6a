"""Among points that are as good as an optimum, the one whose settings lie nearest the given ones.

Gains, tilts and pumps can make up for each other, so an optimum is often a whole valley. A solver
stops anywhere in it, and an operator would then be asked for changes that gain nothing. A second
search therefore minimizes the change of the settings, with a floor under the score.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from linkopt.objectives.base import Goal
from linkopt.search.local import LocalOptimum
from linkopt.search.problem import Problem
from linkopt.search.solvers import solve, solve_for_movable
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Linearization,
    Point,
    Program,
    memoized,
    placed,
)
from linkopt.search.variables import SAME_DB

SAME_SCORE_DB = 0.01
"""Optima this close are equally good: no instrument on a line would tell them apart."""
_GIVEN_UP_DB = 0.007
"""How much of that may go to a smaller change. The rest covers the solvers' tolerances."""
_DISTANCE_DB = 0.05
"""What the whole distance counts as, for solvers that expect dB. From 0.03 to 0.1, trial links took
8 to 16 iterations, and more outside that range."""
_LEAST_ITERATIONS = 100
"""It may take as many iterations as the main search did, or this many. Chosen as ample."""


def nearest_to_given(problem: Problem, best: LocalOptimum) -> LocalOptimum:
    """Move an optimum's settings back toward the given ones, as far as costs next to nothing.

    Args:
        problem: The user's problem.
        best: An optimum within the limits. It may be that of another problem on the same
            variables, as the worst margin stands in for throughput.

    Returns:
        The optimum at its new point, or unchanged if no such point keeps its score and the limits.
    """
    variables = problem.variables
    moves = variables.free
    if problem.large:  # The solver for thousands of variables cannot follow so narrow a valley.
        moves = moves & (variables.is_launch | ~variables.per_channel)
    is_setting, given, start = (
        ~variables.is_launch[moves],
        variables.given[moves],
        best.point[moves],
    )
    floor = max(best.score - _GIVEN_UP_DB, best.least_score + 2 * FEASIBLE_DB)
    if np.allclose(start[is_setting], given[is_setting], rtol=0, atol=1e-9):
        return best
    program = best.problem.program(best.point, moves)
    least_score = problem.rate(best.point).score - SAME_SCORE_DB

    def is_as_good(values: Point) -> bool:
        point = placed(best.point, moves, values)
        rating = problem.rate(point)
        keeps_modes = best.problem.rate(point).score >= best.least_score
        return rating.meets_limits and rating.score >= least_score and keeps_modes

    def with_given_settings(values: Point) -> Point:
        """The best launch near these values, with every setting as given."""
        values = np.clip(np.where(is_setting, given, values), program.lower, program.upper)
        return solve_for_movable(program.holding(values, is_setting), values)

    def candidates() -> Iterator[Point]:
        """Values for the variables that move, from the least change to the greatest."""
        if program.goal is Goal.MIN_SPREAD:  # The launch alone levels most links, in a step or two.
            yield with_given_settings(start)
        if floor >= best.score:
            return
        iterations = max(_LEAST_ITERATIONS, best.solution.iterations)
        nearest = _minimize_change(program, start, given, is_setting, floor, iterations)
        hardly_moved = is_setting & (abs(nearest - given) < SAME_DB)
        if hardly_moved[is_setting].all():  # The launch need then give up nothing.
            yield with_given_settings(nearest)
        yield np.where(hardly_moved, given, nearest)
        yield nearest

    values = next(filter(is_as_good, candidates()), start)
    return best._replace(point=placed(best.point, moves, values))


def _minimize_change(
    program: Program,
    start: Point,
    given: Point,
    is_setting: Bool[np.ndarray, " variables"],
    floor: float,
    iterations: int,
) -> Point:
    """The point nearest `given` that meets a program's limits and scores at least `floor`.

    The distance is the sum of the settings' squared changes, each over its variable's scale. The
    launch moves freely.
    """
    weights = is_setting / program.scale**2
    weights *= _DISTANCE_DB / (weights @ (start - given) ** 2)
    if program.goal is Goal.MIN_SPREAD:
        start = np.append(start, program.at(start).terms.min() - _GIVEN_UP_DB / 2)
    found = solve(_distance_program(program, given, weights, floor), start, iterations)
    return found.point[: len(given)]


def _distance_program(original: Program, given: Point, weights: Point, floor: float) -> Program:
    """Minimize a weighted squared distance, within a program's limits and a floor on its score.

    Where the score is minus the spread of the terms, one more variable is a level. All terms must
    lie above that level, and within the allowed spread of it.
    """
    size, has_level = len(given), original.goal is Goal.MIN_SPREAD

    def at(values: Point) -> Linearization:
        local, move = original.at(values[:size]), values[:size] - given
        above = local.terms - (values[-1] if has_level else floor)
        sides = np.array([above, -floor - above] if has_level else [above])
        limits = len(local.slack)

        def vjp(distance_weight: np.ndarray, slack_weights: np.ndarray) -> np.ndarray:
            by_side = slack_weights[..., limits:].reshape(*slack_weights.shape[:-1], len(sides), -1)
            term_weights = original.goal.signs @ by_side
            gradient = local.vjp(term_weights, slack_weights[..., :limits])
            gradient = gradient - 2 * distance_weight * weights * move
            by_level = [-term_weights.sum(-1, keepdims=True)] if has_level else []
            return np.concatenate([gradient, *by_level], axis=-1)

        slack = np.concatenate([local.slack, *sides])
        return Linearization(np.array([-weights @ move**2]), slack, vjp)

    program = replace(original, at=memoized(at), goal=Goal.MAX_MIN, enough=-original.accuracy_db)
    if not has_level:
        return program
    return replace(
        program,
        lower=np.append(original.lower, -np.inf),
        upper=np.append(original.upper, np.inf),
        scale=np.append(original.scale, 1.0),
    )
