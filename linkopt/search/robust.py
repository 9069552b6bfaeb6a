"""Optimizing the mean or a low percentile of an objective, over many draws of a link.

A pass over the draws is costly, and a solver would need some fifty. But each draw's terms change
much as the expected link's do. So one pass, at a point called the anchor, gives a cheap surrogate:
every draw's terms follow the expected link's Jacobian, and a linear correction makes the gradient
true at the anchor. The solver maximizes that surrogate, and its optimum is the next anchor.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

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
from linkopt.spec.sections import Robust

# These values were chosen by judgment. `benchmarks.links robustness` checks them on fresh draws.
_SHARPNESS = 20
"""The search smooths a percentile as if it had this many draws. A sharper one would fit the few
draws that lie next to it."""
_ROUGHNESS_PER_DB = 0.003
"""The weight of a penalty on neighboring channels that leave the expected link's launch in
different ways. Without it, the channels that limit no draw would wander."""
_TOLERANCE_DB = 0.01
"""The tolerance of a search over draws. A finer one would only fit their sampling error."""
_CONVERGED_SHARE = 0.5
"""The search has converged when a surrogate promises less than this share of the tolerance."""
_PASSES = 30
"""The most passes over the draws, which bounds the time."""
_ADDED_CURVATURE = 0.1
"""The share of the usual curvature which a surrogate takes whose terms have their own."""
_MOST_CURVATURE = 300.0
"""A surrogate whose optimum proves worse is given four times the curvature, which shortens its
step as a trust region would. Beyond this curvature, the search gives up."""


class RobustOptimum(NamedTuple):
    """The best point over the draws, and a program that approximates their score near it."""

    program: Program
    point: Point
    converged: bool
    iterations: int


def rank_weights(
    count: int, percentile: float | None, sharpness: float
) -> Float[np.ndarray, " draws"]:
    """Weights of `count` sorted scores that give their mean, or else a smoothed percentile.

    This is the estimator of Harrell and Davis (1982), as for a sample of size `sharpness`.
    """
    if percentile is None:
        return np.full(count, 1 / count)
    share = percentile / 100
    shape = (max(sharpness * share, 1), sharpness * (1 - share))
    return np.diff(betainc(*shape, np.linspace(0, 1, count + 1)))


def search_draws(problem: Problem, expected: Point, max_iterations: int | None) -> RobustOptimum:
    """Maximize the score over the draws, within the limits on the expected link.

    Args:
        problem: The problem. Its link's `robust` states the draws and any percentile.
        expected: The optimum of the expected link, which is the start.
        max_iterations: The most iterations of all surrogates together, or None for no such limit.
    """
    problem = smoothed(problem)
    search = SampleAverage(problem, expected, problem.link.robust, terms_and_gradients(problem))
    return search_surrogates(search, max_iterations)


def robust_figures(
    problem: Problem, robust: Robust, scores: Sequence[float], baselines: Iterable[str]
) -> dict[str, Any]:
    """A result's `robust`, from the scores of its own point and then of each baseline."""
    ours, *others = np.multiply(scores, problem.term_per_db).tolist()
    return {
        "percentile": robust.percentile,
        "score": ours,
        "baselines": dict(zip(baselines, others, strict=True)),
        "unit": problem.objective.score_unit,
    }


def smoothed(problem: Problem) -> Problem:
    """The problem with its objective in the smooth form that draws are searched on."""
    return problem.with_objective(problem.objective, problem.objective.smoothed(problem.targets))


def search_surrogates(search: "SampleAverage", max_iterations: int | None) -> RobustOptimum:
    """Go from anchor to anchor, until a surrogate promises no more. See `search_draws`."""
    surrogate, curvature, spent, converged = (
        search.surrogate_at(search.expected[search.free]),
        1.0,
        0,
        False,
    )
    for _ in range(_PASSES):
        left = max_iterations and max_iterations - spent
        if left == 0 or curvature > _MOST_CURVATURE:
            break
        solution = solve(surrogate.program(curvature), surrogate.anchor, left)
        spent += solution.iterations
        if solution.score < surrogate.score + _CONVERGED_SHARE * _TOLERANCE_DB:
            converged = solution.converged
            break
        values = within_limits(search.nominal, solution.point)
        if values is not None and (moved := search.surrogate_at(values)).score > surrogate.score:
            surrogate = moved
        else:
            curvature *= 4
    return RobustOptimum(
        surrogate.program_with_true_limits(), search.whole_point(surrogate.anchor), converged, spent
    )


class SampleAverage:
    """The objective over the draws, with what all the surrogates of one search share.

    Its methods take the values of the free variables. `nominal` is the expected link's program.
    """

    def __init__(
        self,
        problem: Problem,
        expected: Point,
        robust: Robust,
        draws: Callable[[Point], tuple[SignedTerms, np.ndarray]],
    ) -> None:
        variables = problem.variables
        self.expected, self.free, self.launch = expected, variables.free, variables.is_launch
        self.nominal = problem.program(expected, self.free)
        self.weights = rank_weights(robust.draws, robust.percentile, _SHARPNESS)
        self._draws = draws

    def whole_point(self, values: Point) -> Point:
        """The point that has these values for its free variables."""
        return placed(self.expected, self.free, values)

    def surrogate_at(self, values: Point) -> "Surrogate":
        """Make one pass over the draws, and give the surrogate anchored at these values."""
        signed_terms, gradient = self._draws(self.whole_point(values))
        return Surrogate(self, values, signed_terms, gradient[:, self.free])

    def roughness(self, values: Point) -> tuple[float, Point]:
        """The penalty on jumps between channels in the launch's change, and its gradient."""
        jumps_db = np.diff((self.whole_point(values) - self.expected)[self.launch])
        gradient = np.zeros(len(self.expected))
        gradient[self.launch] = -2 * _ROUGHNESS_PER_DB * np.diff(jumps_db, prepend=0, append=0)
        return _ROUGHNESS_PER_DB * jumps_db @ jumps_db, gradient[self.free]


class Surrogate:
    """The score over the draws near an anchor, at which its value and its gradient are true."""

    def __init__(
        self, search: SampleAverage, anchor: Point, signed_terms: SignedTerms, gradient: np.ndarray
    ) -> None:
        self.search, self.anchor, self.signed_terms = search, anchor, signed_terms
        self.local = search.nominal.at(anchor)
        score, weights, own_gradient = self._linear_score(0 * anchor)
        self.correction = weights @ gradient - own_gradient
        self.score = score - search.roughness(anchor)[0]

    @cached_property
    def _jacobians(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the expected link's terms and slack at the anchor."""
        return self.local.jacobians()

    def program(self, curvature: float) -> Program:
        """The surrogate as a program, with the limits linearized about the anchor.

        A `curvature` of 1 is that which the variables' scales stand for.
        """

        def at(values: Point) -> Linearization:
            term, gradient = self._term(values, curvature)
            slack = self.local.slack + self._jacobians[1] @ (values - self.anchor)
            return Linearization.dense(term, slack, (gradient, self._jacobians[1]))

        return self._as_program(at)

    def program_with_true_limits(self, curvature: float = 1) -> Program:
        """The surrogate as a program whose limits are not linearized, for rounding to steps."""

        def at(values: Point) -> Linearization:
            (term, gradient), local = self._term(values, curvature), self.search.nominal.at(values)

            def vjp(weight: np.ndarray, limit_weights: np.ndarray) -> np.ndarray:
                none = np.zeros((*weight.shape[:-1], len(local.terms)))
                return weight @ gradient + local.vjp(none, limit_weights)

            return Linearization(term, local.slack, vjp)

        return self._as_program(at)

    def _as_program(self, at: Callable[[Point], Linearization]) -> Program:
        """The expected link's program, with the surrogate's one term in place of its own."""
        nominal = self.search.nominal
        smooth = replace(nominal, at=memoized(at), goal=Goal.MAX_MIN, tolerance_db=_TOLERANCE_DB)
        return replace(smooth, scale=nominal.scale / 2)

    def _term(self, values: Point, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        """The surrogate's score, as a program's one term, and its Jacobian."""
        move = values - self.anchor
        score, _, gradient = self._linear_score(move)
        roughness, roughness_gradient = self.search.roughness(values)
        curvature_gradient = curvature * move / self.search.nominal.scale**2
        score += move @ (self.correction - curvature_gradient / 2) - roughness
        return np.array([score]), (
            gradient + self.correction - curvature_gradient - roughness_gradient
        )[None]

    def _linear_score(self, move: Point) -> tuple[float, Float[np.ndarray, " draws"], Point]:
        """The score after a move, if every draw's terms follow the expected link's Jacobian.

        Also gives each draw's weight in that score, and the score's gradient.
        """
        signs, (change, pull_back) = self.search.nominal.goal.signs, self._terms_moved(move)
        signed_terms = self.signed_terms + np.outer(signs, change)
        least, shares = soft_minimum(signed_terms, SOFTNESS_DB)
        scores = least.sum(1)
        weights = self.search.weights[scores.argsort().argsort()]
        multipliers = np.einsum("d,dst->st", weights, shares)
        return weights @ scores, weights, pull_back(signs @ multipliers)

    def _terms_moved(self, move: Point) -> tuple[np.ndarray, Callable[[np.ndarray], Point]]:
        """How a move changes the expected link's terms, and the gradient of a sum of those."""
        return self._jacobians[0] @ move, lambda weights: weights @ self._jacobians[0]


class MatrixFreeAverage(SampleAverage):
    """A `SampleAverage` for a network, whose Jacobians may be too large to form.

    Its surrogates follow the expected network itself. Its launch is no one spectrum to keep smooth.
    """

    def surrogate_at(self, values: Point) -> Surrogate:
        """Make one pass over the draws, and give the surrogate anchored at these values."""
        signed_terms, gradient = self._draws(self.whole_point(values))
        return _MatrixFreeSurrogate(self, values, signed_terms, gradient[:, self.free])

    def roughness(self, values: Point) -> tuple[float, Point]:
        """No penalty."""
        return 0.0, 0 * values


class _MatrixFreeSurrogate(Surrogate):
    """A surrogate whose terms and limits change as those of the expected network truly do."""

    def program(self, curvature: float) -> Program:
        """The surrogate as a program. Its terms curve already, so it adds less curvature."""
        return self.program_with_true_limits(curvature * _ADDED_CURVATURE)

    def _terms_moved(self, move: Point) -> tuple[np.ndarray, Callable[[np.ndarray], Point]]:
        local = self.search.nominal.at(self.anchor + move)
        return local.terms - self.local.terms, lambda weights: local.vjp(weights, 0 * local.slack)
