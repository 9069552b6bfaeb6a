"""A constrained max-min or leveling problem, as every solver sees it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from linkopt.objectives.base import Goal

FEASIBLE_DB = 5e-4
"""A limit that is missed by less is met. Single precision resolves about 1e-5 dB."""

Point = Float[np.ndarray, " variables"]
Vjp = Callable[
    [Float[np.ndarray, "*sums terms"], Float[np.ndarray, "*sums limits"]],
    Float[np.ndarray, "*sums variables"],
]
"""Weights of the terms and of the slack, to the slopes of each weighted sum."""
Jacobians = tuple[Float[np.ndarray, "terms variables"], Float[np.ndarray, "limits variables"]]


class Linearization(NamedTuple):
    """A problem's values at one point, and the way to their slopes."""

    terms: Float[np.ndarray, " terms"]
    slack: Float[np.ndarray, " limits"]
    """Each limit is met where this is 0 or more."""
    vjp: Vjp
    known: Callable[[], Jacobians] | None = None

    @classmethod
    def dense(
        cls, terms: np.ndarray, slack: np.ndarray, jacobians: Jacobians | Callable[[], Jacobians]
    ) -> "Linearization":
        """A function for the Jacobians is called only if they are needed."""
        known = cache(jacobians) if callable(jacobians) else lambda: jacobians
        return cls(terms, slack, lambda one, other: one @ known()[0] + other @ known()[1], known)

    def jacobians(self) -> Jacobians:
        """The slopes of every term, and of every limit's slack."""
        if self.known:
            return self.known()
        count = len(self.terms)
        each = np.eye(count + len(self.slack))
        slopes = self.vjp(each[:, :count], each[:, count:])
        return slopes[:count], slopes[count:]


@dataclass(frozen=True)
class Program:
    """What to solve. Terms and slack are in dB, or scaled like it."""

    at: Callable[[Point], Linearization]
    goal: Goal
    lower: Point
    upper: Point
    scale: Point
    """The change of each variable that costs about half a dB near the optimum."""
    equalities: int = 0
    """So many of the first limits must hold exactly."""
    tolerance_db: float = 2e-3
    """It has converged when a local model promises less than this."""
    accuracy_db: float = 1e-4
    """A solver need take no step that gains less. Along a shallow valley such steps add up."""
    enough: float = np.inf
    """A score at which the search may stop."""

    def holding(self, point: Point, held: Bool[np.ndarray, " variables"]) -> "Program":
        """The same program, with both bounds of the `held` variables at their values in `point`."""
        lower, upper = (np.where(held, point, bound) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)

    def violation(self, local: Linearization) -> float:
        """The worst miss of a limit, or 0."""
        surplus = local.slack[: self.equalities]
        return float(max(-local.slack.min(initial=0), surplus.max(initial=0)))

    def suffices(self, local: Linearization) -> bool:
        """Whether a point meets the limits, with a score that is enough or cannot be bettered."""
        enough = min(self.enough, self.goal.best - self.tolerance_db / 2)
        return self.goal.score(local.terms) >= enough and self.violation(local) <= FEASIBLE_DB

    def predicted_gain_db(self, point: Point, gradient: Point) -> float:
        """What a step along `gradient` would gain, were the curvature as `scale` says."""
        move = np.clip(gradient * self.scale**2, self.lower - point, self.upper - point)
        return float(move @ (gradient - move / (2 * self.scale**2)))


def placed(base: Point, moves: Bool[np.ndarray, " variables"], values: Point) -> Point:
    """A copy of a point, with other values for the variables that move."""
    point = base.copy()
    point[moves] = values
    return point


def memoized(at: Callable[[Point], Linearization]) -> Callable[[Point], Linearization]:
    """A function that keeps its last results. Solvers ask for values and slopes apart."""
    remembered = lru_cache(3)(lambda key: at(np.frombuffer(key)))
    return lambda point: remembered(point.tobytes())


class Multipliers(NamedTuple):
    """Lagrange multipliers: how much each term and each limit holds the score back."""

    terms: Float[np.ndarray, "sides terms"]
    """One row for each of the goal's signs. Each row sums to 1."""
    limits: Float[np.ndarray, " limits"]


class Solution(NamedTuple):
    """Where a search ended. If it is not feasible, this is the point that misses by least."""

    point: Point
    score: float
    violation: float
    converged: bool
    iterations: int
    multipliers: Multipliers
    gradient: Point
    """The score's slope along each variable, with the limits priced in."""

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBLE_DB


class SolverModule(Protocol):
    """A way to solve programs. Each module that is one has these two names."""

    ITERATIONS: int
    """How many it may take, unless the user says otherwise."""

    def search(self, program: Program, start: Point, iterations: int, first: bool) -> Solution:
        """One run. Unless it is the `first`, an earlier one has stalled."""


def soft_minimum(
    values: Float[np.ndarray, "*rows terms"], softness: float, weights: np.ndarray | float = 1.0
) -> tuple[Float[np.ndarray, "*rows"], Float[np.ndarray, "*rows terms"]]:
    """A smooth minimum of each row, and its slopes against the values, which sum to 1."""
    least = values.min(-1, keepdims=True)
    shares = weights * np.exp((least - values) / softness)
    crowd = shares.sum(-1, keepdims=True)
    return (least - softness * np.log(crowd))[..., 0], shares / crowd


def complementarity_db(program: Program, local: Linearization, multipliers: Multipliers) -> float:
    """The multipliers that are paid for terms and limits which do not bind."""
    signed = np.outer(program.goal.signs, local.terms)
    above = signed - signed.min(1, keepdims=True)
    return float(abs(multipliers.terms * above).sum() + abs(multipliers.limits * local.slack).sum())


def check_optimality(
    program: Program, point: Point, multipliers: Multipliers, iterations: int
) -> Solution:
    """Judge a point by the optimality conditions, whatever made its solver stop."""
    local = program.at(point)
    gradient = local.vjp(program.goal.signs @ multipliers.terms, multipliers.limits)
    violation = program.violation(local)
    predicted_gain_db = program.predicted_gain_db(point, gradient) + complementarity_db(
        program, local, multipliers
    )
    optimal = violation <= FEASIBLE_DB and predicted_gain_db < program.tolerance_db
    converged = optimal or program.suffices(local)
    score = program.goal.score(local.terms)
    return Solution(point, score, violation, converged, iterations, multipliers, gradient)


def without_search(program: Program, point: Point) -> Solution:
    """A point as it is, with no search."""
    local = program.at(point)
    signed = np.outer(program.goal.signs, local.terms)
    multipliers = Multipliers(
        np.eye(len(local.terms))[signed.argmin(1)], np.zeros(len(local.slack))
    )
    score, violation = program.goal.score(local.terms), program.violation(local)
    return Solution(point, score, violation, False, 0, multipliers, 0 * point)
