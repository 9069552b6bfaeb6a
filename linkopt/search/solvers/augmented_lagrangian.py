"""The method of multipliers around L-BFGS-B, for thousands of variables.

Each step needs one reverse-mode gradient. The least term is replaced by a soft minimum with a
weight on each term (the exponential method of multipliers), and the limits by an augmented
Lagrangian. Between rounds, the multipliers move to the values that they took in the last one.
"""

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
_ROUNDS = 40
_ROUND_STEPS = 300
_MEMORY = 12
_FIRST_SOFTNESS_DB, _LAST_SOFTNESS_DB = 0.2, 0.02
_FIRST_STIFFNESS, _LAST_STIFFNESS = 1.0, 300.0
_TIGHTENING = 3.0
"""From round to round, the softness falls by this factor, and a limit's miss should as well."""
_LEAST_WEIGHT = 0.01
"""Over the number of terms. A term with less would take many rounds to win its weight back."""
_INEXACTNESS = 0.01
"""A round ends when its steps promise less than this share of what new multipliers would."""
_FINAL_SHARE = 0.05
"""Or of the tolerance. Long lines have shallow valleys, which hold more than they promise."""
_OVERFLOW_DB = 1e3


class _Penalty(NamedTuple):
    """A smooth stand-in for a program, which is exact at the right multipliers."""

    program: Program
    multipliers: Multipliers
    softness_db: float
    stiffness: float
    """The price that one more dB of a limit's miss adds."""

    def cost(self, local: Linearization) -> tuple[float, Multipliers]:
        """The cost, and its derivatives by the terms and the slack: the next multipliers."""
        signed = np.outer(self.program.goal.signs, local.terms)
        least, weights = soft_minimum(signed, self.softness_db, self.multipliers.terms)
        limits = self.multipliers.limits - self.stiffness * local.slack
        limits[self.program.equalities :].clip(0, out=limits[self.program.equalities :])
        return limits @ limits / (2 * self.stiffness) - least.sum(), Multipliers(weights, limits)

    def renewed(self, multipliers: Multipliers, *, stiffer: bool) -> "_Penalty":
        weights = np.maximum(multipliers.terms, _LEAST_WEIGHT / multipliers.terms.shape[1])
        return _Penalty(
            self.program,
            multipliers._replace(terms=weights),
            max(self.softness_db / _TIGHTENING, _LAST_SOFTNESS_DB),
            min(self.stiffness * _TIGHTENING**stiffer, _LAST_STIFFNESS),
        )


class _Round:
    """One minimization of a penalty, over the variables divided by their scales."""

    def __init__(self, penalty: _Penalty) -> None:
        self.penalty, self.program = penalty, penalty.program
        self.done = False

    def run(self, start: Point, steps: int) -> Solution:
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
            program, point, self.penalty.cost(program.at(point))[1], max(found.nit, 1)
        )

    def _point(self, u: Point) -> Point:
        return np.clip(u * self.program.scale, self.program.lower, self.program.upper)

    def _cost(self, u: Point) -> tuple[float, Point]:
        program, point = self.program, self._point(u)
        local = program.at(point)
        if not np.isfinite(local.terms.sum() + local.slack.sum()):
            return _OVERFLOW_DB, 0 * u
        cost, multipliers = self.penalty.cost(local)
        gradient = np.nan_to_num(
            local.vjp(program.goal.signs @ multipliers.terms, multipliers.limits)
        )
        goal_db = _INEXACTNESS * complementarity_db(program, local, multipliers)
        goal_db = max(goal_db, _FINAL_SHARE * program.tolerance_db)
        self.done = program.suffices(local) or program.predicted_gain_db(point, gradient) < goal_db
        return cost, -gradient * program.scale

    def _stop_if_done(self, intermediate_result: OptimizeResult) -> None:
        if self.done:
            raise StopIteration


def search(program: Program, start: Point, iterations: int, first: bool) -> Solution:
    """Rounds of L-BFGS-B, until the optimality conditions hold."""
    local = program.at(start)
    even = np.full((len(program.goal.signs), len(local.terms)), 1 / len(local.terms))
    multipliers = Multipliers(even, np.zeros(len(local.slack)))
    penalty = _Penalty(program, multipliers, _FIRST_SOFTNESS_DB, _FIRST_STIFFNESS)
    point, spent, missed_db = start, 0, np.inf
    for _ in range(_ROUNDS):
        found = _Round(penalty).run(point, min(_ROUND_STEPS, iterations - spent))
        point, spent = found.point, spent + found.iterations
        if found.converged or spent >= iterations:
            break
        stiffer = found.violation > max(missed_db / _TIGHTENING, FEASIBLE_DB)
        penalty, missed_db = penalty.renewed(found.multipliers, stiffer=stiffer), found.violation
    return found._replace(iterations=spent)
