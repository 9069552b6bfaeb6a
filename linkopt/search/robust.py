"""Optimizing the mean or a low percentile of an objective, over many draws of a link.

A pass over the draws is costly, and a search would need some fifty. But every draw's terms move
much as the expected link's do. So one pass anchors a surrogate in which they move just so, with the
true gradient at its anchor. The solver works on that surrogate, and its optimum is the next anchor.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import betainc

from linkopt.objectives.base import Goal
from linkopt.search.problem import Problem
from linkopt.search.sample_average import SOFTNESS_DB, SignedTerms, terms_and_gradients
from linkopt.search.solvers import solve, within_limits
from linkopt.search.solvers.program import (
    Linearization,
    Point,
    Program,
    memoized,
    placed,
    soft_minimum,
)

# These are judgments, checked on fresh draws by `benchmarks.links robustness`.
_SHARPNESS = 20
"""Of the percentile, while searching. A sharper one would fit the few draws next to it."""
_STIFFNESS_PER_DB = 0.003
"""Neighbors pay this for leaving the expected launch apart, or slack channels would wander."""
_TOLERANCE_DB = 0.01
_SETTLED = 0.5
"""It has converged when a surrogate's optimum gains less than this share of the tolerance."""
_PASSES = 30
_MOST_CURVATURE = 300.0
"""A surrogate whose optimum proves worse is given four times the curvature, up to this."""


class RobustOptimum(NamedTuple):
    """The best point over the draws, and a program that holds near it."""

    program: Program
    point: Point
    converged: bool
    iterations: int


def rank_weights(
    count: int, percentile: float | None, sharpness: float
) -> Float[np.ndarray, " draws"]:
    """Weights of sorted scores that give their mean, or a smoothed percentile.

    This is the estimator of Harrell and Davis (1982) as for a sample of size `sharpness`.
    """
    if percentile is None:
        return np.full(count, 1 / count)
    share = percentile / 100
    shape = (max(sharpness * share, 1), sharpness * (1 - share))
    return np.diff(betainc(*shape, np.linspace(0, 1, count + 1)))


def search_draws(problem: Problem, expected: Point, max_iterations: int | None) -> RobustOptimum:
    """Search within the limits on the expected link, from its best point."""
    search = _SampleAverage(problem, expected)
    surrogate, curvature, spent, converged = search.anchored(expected[search.free]), 1.0, 0, False
    for _ in range(_PASSES):
        left = max_iterations and max_iterations - spent
        if left == 0 or curvature > _MOST_CURVATURE:
            break
        solution = solve(surrogate.program(curvature), surrogate.anchor, left)
        spent += solution.iterations
        if solution.score < surrogate.score + _SETTLED * _TOLERANCE_DB:
            converged = solution.converged
            break
        values = within_limits(search.nominal, solution.point)
        if values is not None and (moved := search.anchored(values)).score > surrogate.score:
            surrogate = moved
        else:
            curvature *= 4
    return RobustOptimum(surrogate.near_anchor(), search.whole(surrogate.anchor), converged, spent)


class _SampleAverage:
    """What all the surrogates of one search share. They take the values that are free."""

    def __init__(self, problem: Problem, expected: Point) -> None:
        objective, robust, variables = problem.objective, problem.link.robust, problem.variables
        problem = problem.with_objective(objective, objective.smoothed(problem.targets))
        self.expected, self.free, self.launch = expected, variables.free, variables.is_launch
        self.nominal = problem.program(expected, self.free)
        self.weights = rank_weights(robust.draws, robust.percentile, _SHARPNESS)
        self._draws = terms_and_gradients(problem)

    def whole(self, values: Point) -> Point:
        """The point that has these values for its free variables."""
        return placed(self.expected, self.free, values)

    def anchored(self, values: Point) -> "_Surrogate":
        """The surrogate that one pass over the draws at these values gives."""
        signed_terms, gradient = self._draws(self.whole(values))
        return _Surrogate(self, values, signed_terms, gradient[:, self.free])

    def roughness(self, values: Point) -> tuple[float, Point]:
        """What the launch pays for jumps against the expected one, and its gradient."""
        jumps_db = np.diff((self.whole(values) - self.expected)[self.launch])
        gradient = np.zeros(len(self.expected))
        gradient[self.launch] = -2 * _STIFFNESS_PER_DB * np.diff(jumps_db, prepend=0, append=0)
        return _STIFFNESS_PER_DB * jumps_db @ jumps_db, gradient[self.free]


class _Surrogate:
    """The score over the draws near an anchor, at which its value and its gradient are true."""

    def __init__(
        self, search: _SampleAverage, anchor: Point, signed_terms: SignedTerms, gradient: np.ndarray
    ) -> None:
        self.search, self.anchor, self.signed_terms = search, anchor, signed_terms
        self.local = search.nominal.at(anchor)
        self.by_terms, self.by_slack = self.local.jacobians()
        score, weights, own_gradient = self._ranked(0 * anchor)
        self.correction = weights @ gradient - own_gradient
        self.score = score - search.roughness(anchor)[0]

    def program(self, curvature: float) -> Program:
        """The surrogate as a program, with the limits linearized about the anchor.

        A `curvature` of 1 is that which the variables' scales stand for.
        """
        nominal = self.search.nominal

        def at(values: Point) -> Linearization:
            term, gradient = self._term(values, curvature)
            slack = self.local.slack + self.by_slack @ (values - self.anchor)
            return Linearization.dense(term, slack, (gradient, self.by_slack))

        smooth = replace(nominal, at=memoized(at), goal=Goal.RAISE, tolerance_db=_TOLERANCE_DB)
        return replace(smooth, scale=nominal.scale / 2)

    def near_anchor(self) -> Program:
        """The surrogate as a program with the true limits, for rounding to steps."""

        def at(values: Point) -> Linearization:
            (term, gradient), local = self._term(values, 1), self.search.nominal.at(values)

            def vjp(weight: np.ndarray, limit_weights: np.ndarray) -> np.ndarray:
                none = np.zeros((*weight.shape[:-1], len(local.terms)))
                return weight @ gradient + local.vjp(none, limit_weights)

            return Linearization(term, local.slack, vjp)

        return replace(self.program(1), at=memoized(at))

    def _term(self, values: Point, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        """The surrogate's score, as a program's one term, and its Jacobian."""
        move = values - self.anchor
        score, _, gradient = self._ranked(move)
        roughness, rougher = self.search.roughness(values)
        bend = curvature * move / self.search.nominal.scale**2
        score += move @ (self.correction - bend / 2) - roughness
        return np.array([score]), (gradient + self.correction - bend - rougher)[None]

    def _ranked(self, move: Point) -> tuple[float, Float[np.ndarray, " draws"], Point]:
        """The score if every draw's terms move as the expected link's, its weights and gradient."""
        signs = self.search.nominal.goal.signs
        signed_terms = self.signed_terms + np.outer(signs, self.by_terms @ move)
        least, shares = soft_minimum(signed_terms, SOFTNESS_DB)
        scores = least.sum(1)
        weights = self.search.weights[scores.argsort().argsort()]
        multipliers = np.einsum("d,dst->st", weights, shares)
        return weights @ scores, weights, signs @ multipliers @ self.by_terms
