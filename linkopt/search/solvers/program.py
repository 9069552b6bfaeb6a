"""The nonlinear program that every solver takes, the solution that it gives, and their test.

A program has variables within bounds, some terms, and some limits. Its score is the least term, or
minus the spread of the terms, and is to be maximized. Nothing here knows about links.
"""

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
"""A vector-Jacobian product: given weights of the terms and of the slack, it gives the gradient of
their weighted sum. Leading axes hold several such sums."""
Jacobians = tuple[Float[np.ndarray, "terms variables"], Float[np.ndarray, "limits variables"]]


class Linearization(NamedTuple):
    """A program's terms and slack at one point, with their derivatives by the variables."""

    terms: Float[np.ndarray, " terms"]
    slack: Float[np.ndarray, " limits"]
    """How far the point lies inside each limit. A limit is met where this is 0 or more."""
    vjp: Vjp
    dense_jacobians: Callable[[], Jacobians] | None = None
    """Gives the whole Jacobians, where those cost less than one product for each row."""
    scale_under: Callable[[np.ndarray], Point] | None = None
    """Gives the program's `scale` under some multipliers of the terms. It is for variables that act
    on few terms each, so that their curvature follows those terms' multipliers."""

    @classmethod
    def dense(
        cls, terms: np.ndarray, slack: np.ndarray, jacobians: Jacobians | Callable[[], Jacobians]
    ) -> "Linearization":
        """A linearization from whole Jacobians, or from a function to call if they are needed."""
        get = cache(jacobians) if callable(jacobians) else lambda: jacobians

        def vjp(term_weights: np.ndarray, slack_weights: np.ndarray) -> np.ndarray:
            of_terms, of_slack = get()
            return term_weights @ of_terms + slack_weights @ of_slack

        return cls(terms, slack, vjp, get)

    def jacobians(self) -> Jacobians:
        """The Jacobian of the terms, and that of the slack."""
        if self.dense_jacobians:
            return self.dense_jacobians()
        count = len(self.terms)
        identity = np.eye(count + len(self.slack))
        rows = self.vjp(identity[:, :count], identity[:, count:])
        return rows[:count], rows[count:]


@dataclass(frozen=True)
class Program:
    """A nonlinear program. Its terms and its slack are in dB, or scaled like it.

    Attributes:
        at: Gives the values and derivatives at a point.
        goal: Whether to maximize the least term, or to minimize the spread of the terms.
        lower, upper: The bounds of each variable.
        scale: The change of each variable that costs about half a dB near the optimum.
        equalities: So many of the first limits must hold exactly.
        tolerance_db: A search has converged when a quadratic model promises less gain than this.
            The default is a fifth of the 0.01 dB that results print.
        accuracy_db: A solver need take no step that gains less than this. It lies well below the
            tolerance, because such steps add up along a shallow valley.
        enough: A score at which the search may stop.
    """

    at: Callable[[Point], Linearization]
    goal: Goal
    lower: Point
    upper: Point
    scale: Point
    equalities: int = 0
    tolerance_db: float = 2e-3
    accuracy_db: float = 1e-4
    enough: float = np.inf

    def holding(self, point: Point, held: Bool[np.ndarray, " variables"]) -> "Program":
        """The same program, with both bounds of the `held` variables at their values in `point`."""
        lower, upper = (np.where(held, point, bound) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)

    def violation(self, local: Linearization) -> float:
        """By how much the worst limit is missed, or 0 if all are met."""
        surplus = local.slack[: self.equalities]
        return float(max(-local.slack.min(initial=0), surplus.max(initial=0)))

    def suffices(self, local: Linearization) -> bool:
        """Whether a point meets the limits, with a score that is `enough` or the best possible."""
        enough = min(self.enough, self.goal.best - self.tolerance_db / 2)
        return self.goal.score(local.terms) >= enough and self.violation(local) <= FEASIBLE_DB

    def predicted_gain_db(self, point: Point, gradient: Point) -> float:
        """What a step along `gradient` within the bounds would gain, if `scale` is right."""
        move = np.clip(gradient * self.scale**2, self.lower - point, self.upper - point)
        return float(move @ (gradient - move / (2 * self.scale**2)))


def placed(base: Point, moves: Bool[np.ndarray, " variables"], values: Point) -> Point:
    """A copy of a point, with other values for the variables that move."""
    point = base.copy()
    point[moves] = values
    return point


def memoized(at: Callable[[Point], Linearization]) -> Callable[[Point], Linearization]:
    """A function that keeps its last results, as solvers ask for values and Jacobians apart."""
    remembered = lru_cache(3)(lambda key: at(np.frombuffer(key)))
    return lambda point: remembered(point.tobytes())


class Multipliers(NamedTuple):
    """Lagrange multipliers: how much each term and each limit holds the score back."""

    terms: Float[np.ndarray, "sides terms"]
    """One row for each of the goal's signs. Each row sums to 1."""
    limits: Float[np.ndarray, " limits"]


class Solution(NamedTuple):
    """Where a solver ended. If it is not feasible, this is the point that misses by least."""

    point: Point
    score: float
    violation: float
    converged: bool
    iterations: int
    multipliers: Multipliers
    gradient: Point
    """The gradient of the Lagrangian. At an optimum it is 0, except for variables at a bound."""

    @property
    def feasible(self) -> bool:
        """Whether the point meets every limit."""
        return self.violation <= FEASIBLE_DB


class SolverModule(Protocol):
    """What a module must define to be a solver."""

    ITERATIONS: int
    """The most iterations that it takes, unless the user says otherwise."""

    def search(self, program: Program, start: Point, iterations: int, first: bool) -> Solution:
        """Run the solver once. Unless this run is the `first`, an earlier one has stalled."""


def soft_minimum(
    values: Float[np.ndarray, "*rows terms"], softness: float, weights: np.ndarray | float = 1.0
) -> tuple[Float[np.ndarray, "*rows"], Float[np.ndarray, "*rows terms"]]:
    """A smooth minimum of each row (a weighted log-sum-exp), and its gradient, which sums to 1.

    The smooth minimum approaches the true one as `softness` goes to 0.
    """
    least = values.min(-1, keepdims=True)
    shares = weights * np.exp((least - values) / softness)
    total = shares.sum(-1, keepdims=True)
    return (least - softness * np.log(total))[..., 0], shares / total


def complementarity_db(program: Program, local: Linearization, multipliers: Multipliers) -> float:
    """The complementary slackness: each multiplier times the slack of its term or limit, summed.

    It is 0 at an optimum, where only the terms and limits that bind have multipliers.
    """
    signed = np.outer(program.goal.signs, local.terms)
    above = signed - signed.min(1, keepdims=True)
    return float(abs(multipliers.terms * above).sum() + abs(multipliers.limits * local.slack).sum())


def check_optimality(
    program: Program, point: Point, multipliers: Multipliers, iterations: int
) -> Solution:
    """The solution at a point, which has converged if the Karush-Kuhn-Tucker conditions hold.

    Every solver ends with this one test, whatever made it stop.
    """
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
    """A point as a solution that has not converged, to compare a solver's results with."""
    local = program.at(point)
    signed = np.outer(program.goal.signs, local.terms)
    multipliers = Multipliers(
        np.eye(len(local.terms))[signed.argmin(1)], np.zeros(len(local.slack))
    )
    score, violation = program.goal.score(local.terms), program.violation(local)
    return Solution(point, score, violation, False, 0, multipliers, 0 * point)
