"""Searching a user's objective whose slope changes greatly on the way to its optimum.

Solvers stop when less than 0.002 dB is left to gain, and `Problem.term_per_db` says how much of an
objective counts as one dB. A bit error ratio changes a million times less per dB at its optimum
than at a poor launch. So that scale is found again wherever a search ends, until it has settled.
"""

from copy import copy

import numpy as np

from linkopt.objectives.custom import CustomObjective, change_per_db
from linkopt.search.local import LocalOptimum, LocalSearch
from linkopt.search.problem import Problem
from linkopt.search.solvers.program import Point

_SETTLED_RATIO = 2.0
"""A scale has settled if it changes by less than this factor. Chosen so that the solvers' tolerance
stays under half of the 0.01 dB that results print."""
_SEARCHES = 30
"""The most searches. Each follows a steep objective over two or three of the 38 orders of magnitude
that single precision has below 1, so this is chosen as ample."""


def maximize_custom(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """Maximize a user's objective. The result's `problem` has the scale that suits its point."""
    problem = _scaled_at(problem, max(local_search.starts, key=problem.rate))
    best = local_search(problem)
    for _ in range(_SEARCHES):
        problem = _scaled_at(best.problem, best.point) if best.feasible else best.problem
        if problem is best.problem:
            return best
        if local_search.is_spent or not (again := local_search(problem, best)).feasible:
            break
        best = again
    return best._replace(solution=best.solution._replace(converged=False))


def _scaled_at(problem: Problem, point: Point) -> Problem:
    """The problem with its objective's scale at a point, or itself if that is much the same."""
    variables = problem.variables
    per_db = _term_per_db_at(problem, np.clip(point, variables.lower, variables.upper))
    if per_db is None or 1 / _SETTLED_RATIO < per_db / problem.term_per_db < _SETTLED_RATIO:
        return problem
    scaled = copy(problem)
    scaled.term_per_db = per_db
    return scaled


def _term_per_db_at(problem: Problem, point: Point) -> float | None:
    """How much the objective changes with one dB at a point, or None where it has leveled off."""
    objective, variables = problem.objective, problem.variables
    assert isinstance(objective, CustomObjective)
    received, seen = problem.observe(point)
    probed = objective.probed(received, problem.targets._replace(observations=seen))[0]
    if objective.reads_observations and (probed == probed[0, 0]).all():
        # It ignores the received spectrum, so the variables are moved instead: all the same way,
        # and then each in a random direction. Either move is as long as one variable's scale.
        even = variables.scale * variables.free / np.sqrt(max(variables.free.sum(), 1))
        uneven = even * np.random.default_rng(0).choice([-1.0, 1.0], len(even))
        moves = np.array([[0 * even, 0 * even], [even, -even], [uneven, -uneven]])
        ends = np.clip(point + moves, variables.lower, variables.upper)
        terms = [[problem.outputs(end)["terms"][problem.counted] for end in pair] for pair in ends]
        probed = np.array(terms, probed.dtype)
    return change_per_db(probed)
