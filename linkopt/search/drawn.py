"""An objective over many draws of a link: its slopes for a search, and its exact score."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.cascade.draws import Draws, groups, send
from linkopt.cascade.programs import run
from linkopt.objectives.base import Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array, Scalar
from linkopt.search.problem import Aim, Problem
from linkopt.search.solvers.program import Point
from linkopt.search.variables import Movable

SOFTNESS_DB = 0.03
"""The worst channel of each draw is a soft minimum of this width, so that the score is smooth."""
_CHECKS_PER_DRAW = 4
_KEPT_BYTES = 500e6
"""More draws than fit in this are made again for each pass over them."""

Sides = Float[np.ndarray, "draws sides terms"]
"""The terms times each of the goal's signs. One that does not count in a draw is infinite."""


class _Scene(NamedTuple):
    """What all the draws share."""

    movable: Movable
    wishes: Wishes
    unit: float
    full_load: Array | None
    """The lit channels of the expected link, if the draws light fewer."""

    @classmethod
    def of(cls, problem: Problem, aim: Aim) -> "_Scene":
        link = problem.link
        full_load = link.loading.lit if link.robust.min_load < 1 else None
        return cls(problem.variables.movable(link.layout), aim.wishes, aim.unit, full_load)


def sloped_draws(
    problem: Problem, aim: Aim
) -> Callable[[Point], tuple[Sides, Float[np.ndarray, "draws variables"]]]:
    """From a point to every draw's terms, and to the slopes of its smooth score."""
    robust, scene = problem.link.robust, _Scene.of(problem, aim)
    made = partial(groups, problem.link, robust.draws, 2 * robust.seed)
    fresh = made()
    first = next(fresh)
    each_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(first)) / len(first.lit)
    kept = [first, *fresh] if each_bytes * robust.draws < _KEPT_BYTES else None

    def at(point: Point) -> tuple[Sides, np.ndarray]:
        parts = [_run(problem, _sloped, scene, point, draws) for draws in kept or made()]
        sides, slopes = (np.concatenate(rows)[: robust.draws] for rows in zip(*parts, strict=True))
        return sides[..., aim.terms].astype(float), slopes

    return at


def drawn_sides(
    problem: Problem, count: int, points: Sequence[Point], *, conditions: bool = True
) -> Iterator[Float[np.ndarray, "points draws sides terms"]]:
    """The `Sides` of each point, a group at a time, on draws that no search has seen."""
    aim, link = problem.aim(problem.objective, problem.wishes), problem.link
    scene = _Scene.of(problem, aim)
    for draws in groups(link, count, 2 * link.robust.seed + 1, conditions=conditions):
        yield np.array([_run(problem, _exact, scene, one, draws) for one in points])[..., aim.terms]


def scores_of(sides: Float[np.ndarray, "*batch sides terms"]) -> Float[np.ndarray, " *batch"]:
    return sides.min(-1).sum(-1, dtype=float)


def fresh_judge(problem: Problem) -> Callable[[Sequence[Point]], list[float]]:
    """The mean or the percentile of points, over more draws than the search had."""
    robust, known = problem.link.robust, dict[bytes, float]()

    def judge(points: Sequence[Point]) -> list[float]:
        if new := {point.tobytes(): point for point in points if point.tobytes() not in known}:
            count, share = _CHECKS_PER_DRAW * robust.draws, robust.percentile
            parts = map(scores_of, drawn_sides(problem, count, [*new.values()]))
            scores = np.hstack(list(parts))[:, :count]
            figures = scores.mean(1) if share is None else np.percentile(scores, share, axis=1)
            known.update(zip(new, figures.tolist(), strict=True))
        return [known[point.tobytes()] for point in points]

    return judge


def _run(
    problem: Problem, function: Callable[..., Any], scene: _Scene, point: Point, draws: Draws
) -> Any:
    problem.progress()
    found = run(function, scene, point, draws, constants=(problem.objective,))
    return jax.tree.map(np.asarray, found)


def _sides(
    objective: Objective, scene: _Scene, point: Array, one: Draws
) -> Float[Array, "sides terms"]:
    (line, launch_dbm), wishes = scene.movable.at(point), scene.wishes
    if scene.full_load is not None:
        wishes = wishes._replace(full_load=line.send(launch_dbm, scene.full_load)[0])
    spectrum = send(line, launch_dbm, one)
    spectrum = spectrum._replace(lit=spectrum.lit & wishes.counted)
    terms = jnp.ravel(objective.terms(spectrum, wishes)) / scene.unit
    counts = objective.counts(spectrum, wishes)
    return jnp.where(counts[None], jnp.outer(objective.goal.signs, terms), jnp.inf)


def _exact(
    objective: Objective, scene: _Scene, point: Array, draws: Draws
) -> Float[Array, "draws sides terms"]:
    return jax.vmap(partial(_sides, objective, scene, point))(draws)


def _sloped(objective: Objective, scene: _Scene, point: Array, draws: Draws) -> tuple[Array, Array]:
    def score(point: Array, one: Draws) -> tuple[Scalar, Array]:
        sides = _sides(objective, scene, point, one)
        return -SOFTNESS_DB * jax.nn.logsumexp(-sides / SOFTNESS_DB, -1).sum(), sides

    slopes, sides = jax.vmap(partial(jax.grad(score, has_aux=True), point))(draws)
    return sides, slopes
