"""An objective over random draws of a link: its gradients for a search, and its exact score.

A draw is one version of the link, with its unknown units, model errors, aging and load picked at
random. Points are scored on other draws than the search had, so that fitting those gains nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.cascade.draws import Draws, ModelPerDraw, draw_groups
from linkopt.cascade.programs import run
from linkopt.objectives.base import Objective, Targets
from linkopt.physics.arrays import Array, Scalar
from linkopt.search.problem import Problem
from linkopt.search.solvers.program import Point
from linkopt.search.variables import PointMap
from linkopt.spec.sections import Robust

SOFTNESS_DB = 0.03
"""The worst channel of each draw is a soft minimum of this width, so that the score is smooth.
Chosen below the models' errors. With 100 equal channels it lies 0.14 dB below the true minimum."""
_CHECKS_PER_DRAW = 4
"""Points are scored on this many times the search's draws, which halves the sampling error."""
KEPT_BYTES = 500e6
"""Draws that need more memory than this are made again for each pass. It is a chosen limit."""

SignedTerms = Float[np.ndarray, "draws sides terms"]
"""The terms and, to minimize a spread, their negatives as a second side. A draw's score is the sum
of each side's minimum. A term that does not count in a draw is infinite."""
Scorer = Callable[[Sequence[Point]], list[float]]
"""Gives the scores of some points, on the expected link or over draws."""


class _SharedArrays(NamedTuple):
    """The arrays that all the draws of a problem share."""

    model: ModelPerDraw
    point_map: PointMap
    targets: Targets
    term_per_db: float
    full_load: Array | None
    """The lit channels of the expected link, if the draws light fewer."""

    @classmethod
    def of(cls, problem: Problem) -> "_SharedArrays":
        """Gather them from a problem."""
        link, variables = problem.link, problem.variables
        model = ModelPerDraw.of(link, variables.vector, problem.extras)
        full_load = link.loading.lit if link.robust.min_load < 1 else None
        return cls(model, variables.point_map, problem.targets, problem.term_per_db, full_load)


def terms_and_gradients(
    problem: Problem,
) -> Callable[[Point], tuple[SignedTerms, Float[np.ndarray, "draws variables"]]]:
    """A function from a point to each draw's terms, and the gradient of each draw's soft score.

    Every call uses the same draws.
    """
    robust, shared = problem.link.robust, _SharedArrays.of(problem)
    make_draws = partial(draw_groups, problem.link, robust.draws, 2 * robust.seed)
    groups = make_draws()
    first = next(groups)
    each_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(first)) / len(first.lit)
    kept = [first, *groups] if each_bytes * robust.draws < KEPT_BYTES else None
    groups.close()

    def at(point: Point) -> tuple[SignedTerms, np.ndarray]:
        parts = [_run(problem, _with_gradients, shared, point, x) for x in kept or make_draws()]
        terms, gradients = (np.concatenate(x)[: robust.draws] for x in zip(*parts, strict=True))
        return terms[..., problem.counted].astype(float), gradients

    return at


def terms_on_fresh_draws(
    problem: Problem, count: int, points: Sequence[Point], *, conditions: bool = True
) -> Iterator[Float[np.ndarray, "points draws sides terms"]]:
    """The `SignedTerms` of each point on `count` draws that no search has seen, a group at a time.

    Without `conditions`, the draws have neither aging nor partial loads.
    """
    link, shared = problem.link, _SharedArrays.of(problem)
    for draws in draw_groups(link, count, 2 * link.robust.seed + 1, conditions=conditions):
        terms = [_run(problem, _without_gradients, shared, point, draws) for point in points]
        yield np.array(terms)[..., problem.counted]


def scores_of(terms: Float[np.ndarray, "*batch sides terms"]) -> Float[np.ndarray, " *batch"]:
    """The score of each draw, from its signed terms."""
    return terms.min(-1).sum(-1, dtype=float)


def figure_of(scores: Float[np.ndarray, "points draws"], robust: Robust) -> np.ndarray:
    """Each point's mean score, or the percentile that is asked for."""
    share = robust.percentile
    return scores.mean(1) if share is None else np.percentile(scores, share, axis=1)


def scorer_on_fresh_draws(problem: Problem) -> Scorer:
    """A function that scores points by their mean or percentile over fresh draws."""
    robust, known = problem.link.robust, dict[bytes, float]()

    def score(points: Sequence[Point]) -> list[float]:
        if new := {point.tobytes(): point for point in points if point.tobytes() not in known}:
            count = _CHECKS_PER_DRAW * robust.draws
            parts = map(scores_of, terms_on_fresh_draws(problem, count, [*new.values()]))
            figures = figure_of(np.hstack(list(parts))[:, :count], robust)
            known.update(zip(new, figures.tolist(), strict=True))
        return [known[point.tobytes()] for point in points]

    return score


def _run(
    problem: Problem,
    function: Callable[..., Any],
    shared: _SharedArrays,
    point: Point,
    draws: Draws,
) -> Any:
    """Call `_with_gradients` or `_without_gradients`, compiled, on one group of draws."""
    problem.task.advance()
    work = len(draws.lit) * problem.link.layout.work
    found = run(function, shared, point, draws, constants=(problem.objective,), work=work)
    return jax.tree.map(np.asarray, found)


def _signed_terms(
    objective: Objective, shared: _SharedArrays, point: Array, draw: Draws
) -> Float[Array, "sides terms"]:
    """The objective's terms at a point in one draw, times each of the goal's signs."""
    (offsets, launch_dbm), targets = shared.point_map(point), shared.targets
    if shared.full_load is not None:
        expected = shared.model.model(offsets, launch_dbm, shared.full_load)
        targets = targets._replace(full_load=expected.observations.received)
    seen = shared.model(offsets, launch_dbm, draw)
    targets = targets._replace(observations=seen)
    return signed_terms(objective, seen.received, targets, shared.term_per_db)


def signed_terms(
    objective: Objective, received: Any, targets: Targets, term_per_db: float
) -> Float[Array, "sides terms"]:
    """The objective's terms for what one draw receives, times each of the goal's signs."""
    spectrum = received._replace(lit=received.lit & targets.counted)
    terms = jnp.ravel(objective.terms(spectrum, targets)) / term_per_db
    counts = objective.counts(spectrum, targets)
    return jnp.where(counts[None], jnp.outer(objective.goal.signs, terms), jnp.inf)


def soft_score(terms: Float[Array, "sides terms"]) -> Scalar:
    """A draw's score, with a soft minimum in place of each side's least term."""
    return -SOFTNESS_DB * jax.nn.logsumexp(-terms / SOFTNESS_DB, -1).sum()


def _without_gradients(
    objective: Objective, shared: _SharedArrays, point: Array, draws: Draws
) -> Array:
    """Each draw's signed terms."""
    return jax.vmap(partial(_signed_terms, objective, shared, point))(draws)


def _with_gradients(
    objective: Objective, shared: _SharedArrays, point: Array, draws: Draws
) -> tuple[Array, Array]:
    """Each draw's signed terms, and the gradient of their soft minimum."""

    def score(point: Array, draw: Draws) -> tuple[Scalar, Array]:
        terms = _signed_terms(objective, shared, point, draw)
        return soft_score(terms), terms

    gradients, terms = jax.vmap(partial(jax.grad(score, has_aux=True), point))(draws)
    return terms, gradients
