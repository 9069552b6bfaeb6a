"""Rounding to steps, on programs that are small enough to solve by eye."""

import numpy as np

from linkopt.objectives.base import Goal
from linkopt.search.solvers.program import Linearization, Program
from linkopt.search.steps import put_on_steps


def test_limits_that_only_two_moves_together_can_meet_are_no_conflict():
    """Raise x, with x + y held within a step below 1.3, and x at most 0.998."""
    by_terms, by_slack = np.array([[1.0, 0]]), np.array([[-1.0, -1], [-1, 0]])

    def at(point):
        return Linearization.dense(
            by_terms @ point, [1.3, 0.998] + by_slack @ point, (by_terms, by_slack)
        )

    ones = np.ones(2)
    program = Program(at, Goal.MAX_MIN, 0 * ones, 5 * ones, ones, equalities=1)
    point, misses_db = put_on_steps(program, np.array([0.998, 0.302]), ones, np.zeros(2, int))
    assert point.tolist() == [0, 1]
    assert not misses_db.any()
