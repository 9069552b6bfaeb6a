"""SciPy's SLSQP with exact Jacobians, for programs of up to a few hundred variables.

The least term has corners, so SLSQP gets the smooth epigraph form: maximize a floor t, subject to
every term ≥ t. It takes few iterations, whose cost grows with the cube of the number of variables.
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
"""Chosen as ample: most links take under 50."""
_TERM_WEIGHT = 0.02
"""SLSQP holds the sum of all violations to one accuracy. The terms' rows are scaled by this, so
that a hundred of them together are not held as tightly as one limit. Chosen for that count."""
_MISSED_DB = 2 * FEASIBLE_DB / 3
"""The limits' rows are scaled so that SLSQP misses them by at most this, which counts as met."""
_FLOOR_SCALE_DB = 10.0
"""The scale of the floor t. Chosen large: SLSQP starts with a curvature of 1 for every unknown, but
the cost is linear in t."""
_NEAR_DB = 3.0
"""A first run ignores bounds further away than this. Chosen as more than most variables move."""

Unknowns = Float[np.ndarray, " unknowns"]


class _Epigraph:
    """A program in the form that SLSQP takes.

    SLSQP's unknowns `u` are moves from the start, divided by their scales. The variables come
    first. Then comes a floor under the terms and, to minimize a spread, another under their
    negatives. A single term that is to be maximized needs no floor.
    """

    def __init__(self, program: Program, start: Point) -> None:
        self.program, self.start, self.size = program, start, len(start)
        first = program.at(start)
        self.limits = len(first.slack)
        self.limit_weight = program.accuracy_db / _MISSED_DB
        lone = len(first.terms) == 1 and program.goal is Goal.MAX_MIN
        self.signs = program.goal.signs[: 0 if lone else None]
        self.floors = np.outer(self.signs, first.terms).min(1)
        self.floor_gradient = np.append(
            np.zeros(self.size), np.full(len(self.signs), -_FLOOR_SCALE_DB)
        )
        self._floor_jacobian = np.repeat(np.eye(len(self.signs)), len(first.terms), axis=0)
        unbounded = np.full(len(self.signs), np.inf)
        self.low = np.append((program.lower - start) / program.scale, -unbounded)
        self.high = np.append((program.upper - start) / program.scale, unbounded)

    def point(self, u: Unknowns) -> Point:
        """The program's point that these unknowns stand for."""
        program = self.program
        return np.clip(self.start + program.scale * u[: self.size], program.lower, program.upper)

    def local(self, u: Unknowns) -> Linearization:
        """The program's values and derivatives at these unknowns."""
        return self.program.at(self.point(u))

    def cost(self, u: Unknowns) -> float:
        """What SLSQP minimizes: minus the rise of the floors, or minus the single term."""
        return float(self.floor_gradient @ u if len(self.signs) else -self.local(u).terms[0])

    def cost_gradient(self, u: Unknowns) -> Unknowns:
        """The gradient of `cost` by the unknowns."""
        if len(self.signs):
            return self.floor_gradient
        return self.local(u).vjp(-np.ones(1), np.zeros(self.limits)) * self.program.scale

    def rows(self, u: Unknowns) -> Float[np.ndarray, " rows"]:
        """SLSQP's constraints: the slack, and then how far each term lies above its floor."""
        local, floors = self.local(u), self.floors + _FLOOR_SCALE_DB * u[self.size :]
        above = np.outer(self.signs, local.terms) - floors[:, None]
        return np.concatenate([self.limit_weight * local.slack, _TERM_WEIGHT * above.ravel()])

    def row_jacobian(self, u: Unknowns) -> Float[np.ndarray, "rows unknowns"]:
        """The Jacobian of `rows` by the unknowns."""
        terms, slack = self.local(u).jacobians()
        limits, size, scale = self.limits, self.size, self.program.scale
        jacobian = np.zeros((limits + len(self._floor_jacobian), len(u)))
        jacobian[:limits, :size] = slack * (self.limit_weight * scale)
        signed = self.signs[:, None, None] * (terms * (_TERM_WEIGHT * scale))
        jacobian[limits:, :size] = signed.reshape(-1, size)
        jacobian[limits:, size:] = -_TERM_WEIGHT * _FLOOR_SCALE_DB * self._floor_jacobian
        return jacobian

    def constraints(self) -> list[dict[str, object]]:
        """The rows and their Jacobian as SciPy takes them, with the equalities apart."""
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
        """The unknowns' bounds without the distant ones, which would take half of SLSQP's time."""
        reach = _NEAR_DB / np.append(self.program.scale, np.ones(len(self.signs)))
        return Bounds(
            np.where(-self.low < reach, self.low, -np.inf),
            np.where(self.high < reach, self.high, np.inf),
        )

    def stop_if_done(self, u: Unknowns) -> None:
        """Stop SLSQP if its point is good enough, or has crossed a bound that was left out."""
        crossed = (u < self.low - 1e-9).any() or (u > self.high + 1e-9).any()
        if crossed or self.program.suffices(self.local(u)):
            raise StopIteration

    def multipliers(self, of_rows: Float[np.ndarray, " rows"]) -> Multipliers:
        """The program's Lagrange multipliers, from those that SLSQP gives for its rows."""
        limits, terms = self.limit_weight * of_rows[: self.limits], of_rows[self.limits :]
        if not len(self.signs):
            return Multipliers(np.ones((1, 1)), limits)
        terms = terms.reshape(len(self.signs), -1).clip(0) + np.finfo(float).tiny
        return Multipliers(terms / terms.sum(1, keepdims=True), limits)


def search(program: Program, start: Point, iterations: int, first: bool) -> Solution:
    """Run SLSQP once. The `first` run leaves out distant bounds, and stops if it crosses one."""
    form = _Epigraph(program, start)
    found = minimize(
        form.cost,
        np.zeros(len(form.floor_gradient)),
        jac=form.cost_gradient,
        method="SLSQP",
        bounds=form.near_bounds() if first and form.size > 2 else Bounds(form.low, form.high),
        constraints=form.constraints(),
        callback=form.stop_if_done,
        options={"ftol": program.accuracy_db, "maxiter": iterations},
    )
    multipliers = form.multipliers(np.nan_to_num(found.multipliers))
    return check_optimality(program, form.point(np.nan_to_num(found.x)), multipliers, found.nit)
