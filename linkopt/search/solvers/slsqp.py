"""SciPy's SLSQP on "maximize t subject to every term ≥ t", with exact Jacobians.

It takes few iterations, whose cost grows with the cube of the number of variables.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import Bounds, minimize

from linkopt.objectives.base import Goal
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Linearization,
    Multipliers,
    Point,
    Program,
    Solution,
    check_optimality,
)

ITERATIONS = 1000
# SLSQP holds the sum of all violations to its one accuracy, so each kind of row has a weight.
_TERM_WEIGHT = 0.02
_MISSED_DB = 2 * FEASIBLE_DB / 3
_FLOOR_SCALE_DB = 10.0
_NEAR_DB = 3.0

Unknowns = Float[np.ndarray, " unknowns"]


class _Epigraph:
    """A program in SLSQP's form.

    The unknowns are the scaled moves from the start: of the variables, and then of a floor under
    each side of the terms. A lone term that is to be raised needs no floor.
    """

    def __init__(self, program: Program, start: Point) -> None:
        self.program, self.start, self.size = program, start, len(start)
        first = program.at(start)
        self.limits = len(first.slack)
        self.weight = program.accuracy_db / _MISSED_DB
        lone = len(first.terms) == 1 and program.goal is Goal.RAISE
        self.signs = program.goal.signs[: 0 if lone else None]
        self.floors = np.outer(self.signs, first.terms).min(1)
        self.aim = np.append(np.zeros(self.size), np.full(len(self.signs), -_FLOOR_SCALE_DB))
        self._floor_jacobian = np.repeat(np.eye(len(self.signs)), len(first.terms), axis=0)
        endless = np.full(len(self.signs), np.inf)
        self.low = np.append((program.lower - start) / program.scale, -endless)
        self.high = np.append((program.upper - start) / program.scale, endless)

    def point(self, u: Unknowns) -> Point:
        program = self.program
        return np.clip(self.start + program.scale * u[: self.size], program.lower, program.upper)

    def local(self, u: Unknowns) -> Linearization:
        return self.program.at(self.point(u))

    def cost(self, u: Unknowns) -> float:
        return float(self.aim @ u if len(self.signs) else -self.local(u).terms[0])

    def cost_gradient(self, u: Unknowns) -> Unknowns:
        if len(self.signs):
            return self.aim
        return self.local(u).vjp(-np.ones(1), np.zeros(self.limits)) * self.program.scale

    def rows(self, u: Unknowns) -> Float[np.ndarray, " rows"]:
        """The slack, and then how far each term lies above its floor."""
        local, floors = self.local(u), self.floors + _FLOOR_SCALE_DB * u[self.size :]
        above = np.outer(self.signs, local.terms) - floors[:, None]
        return np.concatenate([self.weight * local.slack, _TERM_WEIGHT * above.ravel()])

    def row_jacobian(self, u: Unknowns) -> Float[np.ndarray, "rows unknowns"]:
        terms, slack = self.local(u).jacobians()
        limits, size, scale = self.limits, self.size, self.program.scale
        slopes = np.zeros((limits + len(self._floor_jacobian), len(u)))
        slopes[:limits, :size] = slack * (self.weight * scale)
        signed = self.signs[:, None, None] * (terms * (_TERM_WEIGHT * scale))
        slopes[limits:, :size] = signed.reshape(-1, size)
        slopes[limits:, size:] = -_TERM_WEIGHT * _FLOOR_SCALE_DB * self._floor_jacobian
        return slopes

    def constraints(self) -> list[dict[str, object]]:
        count = self.program.equalities
        parts = {"eq": slice(count)} if count else {}
        return [
            {
                "type": kind,
                "fun": lambda u, part=part: self.rows(u)[part],
                "jac": lambda u, part=part: self.row_jacobian(u)[part],
            }
            for kind, part in (parts | {"ineq": slice(count, None)}).items()
        ]

    def near_bounds(self) -> Bounds:
        """Without the distant ones, which would take half of SLSQP's time."""
        reach = _NEAR_DB / np.append(self.program.scale, np.ones(len(self.signs)))
        return Bounds(
            np.where(-self.low < reach, self.low, -np.inf),
            np.where(self.high < reach, self.high, np.inf),
        )

    def stop_if_done(self, u: Unknowns) -> None:
        crossed = (u < self.low - 1e-9).any() or (u > self.high + 1e-9).any()
        if crossed or self.program.suffices(self.local(u)):
            raise StopIteration

    def multipliers(self, of_rows: Float[np.ndarray, " rows"]) -> Multipliers:
        limits, terms = self.weight * of_rows[: self.limits], of_rows[self.limits :]
        if not len(self.signs):
            return Multipliers(np.ones((1, 1)), limits)
        terms = terms.reshape(len(self.signs), -1).clip(0) + np.finfo(float).tiny
        return Multipliers(terms / terms.sum(1, keepdims=True), limits)


def search(program: Program, start: Point, iterations: int, first: bool) -> Solution:
    """One run. The `first` leaves out distant bounds, and stops if it crosses one."""
    form = _Epigraph(program, start)
    found = minimize(
        form.cost,
        np.zeros(len(form.aim)),
        jac=form.cost_gradient,
        method="SLSQP",
        bounds=form.near_bounds() if first and form.size > 2 else Bounds(form.low, form.high),
        constraints=form.constraints(),
        callback=form.stop_if_done,
        options={"ftol": program.accuracy_db, "maxiter": iterations},
    )
    multipliers = form.multipliers(np.nan_to_num(found.multipliers))
    return check_optimality(program, form.point(np.nan_to_num(found.x)), multipliers, found.nit)
