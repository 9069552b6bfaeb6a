"""The method of multipliers around L-BFGS-B, for thousands of variables.

Each step needs one reverse-mode gradient. The least term is replaced by a soft minimum with a
weight on each term (the exponential method of multipliers), and the limits by an augmented
Lagrangian. Between rounds, the multipliers move to the values that they took in the last one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Linearization,
    Multipliers,
    Point,
    Program,
    Solution,
    check_optimality,
    complementarity_db,
    soft_minimum,
)

ITERATIONS = 10_000
"""Chosen as ample for the largest link that may be optimized."""
_ROUNDS, _ROUND_STEPS = 40, 300
"""The most rounds, and the most steps in one. Both are chosen bounds on the time."""
_MEMORY = 12
"""The past steps from which L-BFGS-B estimates the curvature. Chosen near SciPy's default of 10."""
_FIRST_SOFTNESS_DB, _LAST_SOFTNESS_DB = 0.2, 0.02
"""The width of the soft minimum. Chosen to start near the spread of a good start's terms, and to
end before the cost is too sharp to minimize. The multipliers take out the bias that is left."""
_FIRST_PENALTY, _LAST_PENALTY = 1.0, 30.0
"""The penalty parameter, per dB. Chosen to start near the curvature of the score, and to end before
the cost is too ill-conditioned to minimize."""
_TIGHTENING = 3.0
"""From round to round, the softness falls by this factor. If the worst miss of a limit does not,
the penalty rises by it. Chosen to reach the last softness in three rounds."""
_LEAST_WEIGHT = 0.01
"""The least multiplier of a term, as a share of the mean. Chosen above 0, since a term with less
would take many rounds to win its weight back."""
_INEXACTNESS = 0.01
"""A round ends when its steps promise less than this share of what new multipliers would. Chosen
so that early rounds spend no steps on an optimum that is about to move."""
_FINAL_SHARE = 0.05
"""A round also ends when its steps promise less than this share of the tolerance. Chosen small,
because long lines have shallow valleys, which hold more than their gradient promises."""
_OVERFLOW_DB = 1e3
"""The cost of a point whose values are not finite. Any value far above a real cost would do."""


class _AugmentedLagrangian(NamedTuple):
    """A smooth cost without limits. At the right multipliers, its minimum solves the program."""

    program: Program
    multipliers: Multipliers
    softness_db: float
    penalty: float
    """How much a limit's multiplier grows for each dB by which the limit is missed."""

    def cost(self, local: Linearization) -> tuple[float, Multipliers]:
        """The cost, and the next multipliers: minus its derivatives by the terms and slack."""
        signed = np.outer(self.program.goal.signs, local.terms)
        least, weights = soft_minimum(signed, self.softness_db, self.multipliers.terms)
        limits = self.multipliers.limits - self.penalty * local.slack
        limits[self.program.equalities :].clip(0, out=limits[self.program.equalities :])
        return limits @ limits / (2 * self.penalty) - least.sum(), Multipliers(weights, limits)

    def rescaled(self, point: Point) -> "_AugmentedLagrangian":
        """The same cost, with the variables' scales fitted to the terms that matter at a point."""
        local = self.program.at(point)
        if local.scale_under is None:
            return self
        weights = np.maximum(self.cost(local)[1].terms, self.multipliers.terms).sum(0)
        return self._replace(program=replace(self.program, scale=local.scale_under(weights)))

    def updated(self, multipliers: Multipliers, *, raise_penalty: bool) -> "_AugmentedLagrangian":
        """The cost for the next round, with new multipliers and a sharper soft minimum."""
        weights = np.maximum(multipliers.terms, _LEAST_WEIGHT / multipliers.terms.shape[1])
        return _AugmentedLagrangian(
            self.program,
            multipliers._replace(terms=weights),
            max(self.softness_db / _TIGHTENING, _LAST_SOFTNESS_DB),
            min(self.penalty * _TIGHTENING**raise_penalty, _LAST_PENALTY),
        )


class _Round:
    """One minimization of the cost by L-BFGS-B. Its unknowns `u` are the scaled variables."""

    def __init__(self, lagrangian: _AugmentedLagrangian) -> None:
        self.lagrangian, self.program = lagrangian, lagrangian.program
        self.done = False

    def run(self, start: Point, steps: int) -> Solution:
        """Take at most so many steps from `start`, and test the point that they reach."""
        program, scale = self.program, self.program.scale
        found = minimize(
            self._cost,
            start / scale,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(program.lower / scale, program.upper / scale),
            callback=self._stop_if_done,
            options={"maxiter": steps, "maxcor": _MEMORY, "ftol": 0, "gtol": 0},
        )
        point = self._point(found.x)
        return check_optimality(
            program, point, self.lagrangian.cost(program.at(point))[1], max(found.nit, 1)
        )

    def _point(self, u: Point) -> Point:
        """The program's point that these unknowns stand for."""
        return np.clip(u * self.program.scale, self.program.lower, self.program.upper)

    def _cost(self, u: Point) -> tuple[float, Point]:
        """The cost and its gradient for SciPy. It also notes whether the round is done."""
        program, point = self.program, self._point(u)
        local = program.at(point)
        if not np.isfinite(local.terms.sum() + local.slack.sum()):
            return _OVERFLOW_DB, 0 * u
        cost, multipliers = self.lagrangian.cost(local)
        gradient = np.nan_to_num(
            local.vjp(program.goal.signs @ multipliers.terms, multipliers.limits)
        )
        enough_db = _INEXACTNESS * complementarity_db(program, local, multipliers)
        enough_db = max(enough_db, _FINAL_SHARE * program.tolerance_db)
        self.done = (
            program.suffices(local) or program.predicted_gain_db(point, gradient) < enough_db
        )
        return cost, -gradient * program.scale

    def _stop_if_done(self, intermediate_result: OptimizeResult) -> None:
        """SciPy's callback after each step, which ends the round if `_cost` found it done."""
        if self.done:
            raise StopIteration


def search(program: Program, start: Point, iterations: int, first: bool) -> Solution:
    """Run rounds of L-BFGS-B, with new multipliers for each, until the point is optimal."""
    local = program.at(start)
    even = np.full((len(program.goal.signs), len(local.terms)), 1 / len(local.terms))
    multipliers = Multipliers(even, np.zeros(len(local.slack)))
    lagrangian = _AugmentedLagrangian(program, multipliers, _FIRST_SOFTNESS_DB, _FIRST_PENALTY)
    point, spent, missed_db = start, 0, np.inf
    for _ in range(_ROUNDS):
        found = _Round(lagrangian.rescaled(point)).run(point, min(_ROUND_STEPS, iterations - spent))
        point, spent = found.point, spent + found.iterations
        if found.converged or spent >= iterations:
            break
        raise_penalty = found.violation > max(missed_db / _TIGHTENING, FEASIBLE_DB)
        lagrangian = lagrangian.updated(found.multipliers, raise_penalty=raise_penalty)
        missed_db = found.violation
    return found._replace(iterations=spent)
