"""Scoring a network's points over draws of its models' errors, its aging and its load.

A link's search over draws then takes these in place of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from edfa_jax.errors import InputError
from edfa_jax.progress import counted
from linkopt.cascade.draws import draw_loads
from linkopt.cascade.programs import run
from linkopt.network.arrays import NetworkForward, propagate_batch
from linkopt.network.draws import in_draw, stack_draws
from linkopt.network.lines import StackedLines
from linkopt.network.network import Network
from linkopt.network.problem import NetworkProblem, SlotMap
from linkopt.objectives.base import Objective, Targets
from linkopt.physics.arrays import Array
from linkopt.search.sample_average import (
    KEPT_BYTES,
    SignedTerms,
    figure_of,
    scores_of,
    signed_terms,
    soft_score,
)
from linkopt.search.solvers.program import Point
from linkopt.spec.sections import Robust

_GROUP_WORK = 4_000_000
"""The most draws times spans times channels that are made together. It is chosen to keep their
amplifiers' terms within a few hundred MB."""
_CHECK_SEED = 2**20
"""What is added to the seed for the draws that points are scored on. No search reaches it."""


class _DrawnNetwork(NamedTuple):
    """A group of draws of a network, with all else that their terms depend on."""

    lines: StackedLines
    lit: Bool[Array, "draws lightpaths"]
    model: NetworkForward
    point_map: SlotMap
    targets: Targets
    term_per_db: float


def settings_of_draws(network: Network) -> Robust:
    """How a network is drawn and scored. Its lines may differ in their aging alone.

    Raises:
        InputError: If they differ in more.
    """
    stated = {name: x.robust.replace(aging_db=0) for name, x in network.links.items()}
    special = {own: name for name, own in stated.items() if own != Robust(aging_db=0)}
    if len(special) > 1:
        first, second, *_ = special.values()
        raise InputError(
            f"{network.where()}: the lines `{first}` and `{second}` differ in [robust], in more "
            "than `aging_db`. State [robust] in the network file."
        )
    return next(iter(special), Robust())


def terms_and_gradients(
    problem: NetworkProblem, robust: Robust
) -> Callable[[Point], tuple[SignedTerms, np.ndarray]]:
    """As for a link: from a point to each draw's terms and gradient, on the same draws."""
    groups = _groups(problem, robust, robust.seed)
    first = next(groups)
    each_bytes = sum(x.nbytes for x in jax.tree.leaves(first.lines)) / len(first.lit)
    kept = [first, *groups] if each_bytes * robust.draws < KEPT_BYTES else None
    groups.close()

    def at(point: Point) -> tuple[SignedTerms, np.ndarray]:
        drawn = kept or _groups(problem, robust, robust.seed)
        parts = [_run(problem, _with_gradients, group, point) for group in drawn]
        terms, gradients = (np.concatenate(x)[: robust.draws] for x in zip(*parts, strict=True))
        return terms[..., problem.counted].astype(float), gradients

    return at


def scores_on_fresh_draws(
    problem: NetworkProblem, robust: Robust, points: Sequence[Point]
) -> list[float]:
    """Each point's mean or percentile over draws that no search has seen.

    It runs the program that has the gradients too, since that is compiled already.
    """
    parts = [
        [_run(problem, _with_gradients, group, point)[0][..., problem.counted] for point in points]
        for group in _groups(problem, robust, robust.seed + _CHECK_SEED)
    ]
    return figure_of(scores_of(np.concatenate(parts, 1))[:, : robust.draws], robust).tolist()


def _groups(problem: NetworkProblem, robust: Robust, seed: int) -> Any:
    """At least `robust.draws` draws, in groups of one size."""
    network, variables = problem.link, problem.variables
    arrays, fixed = network.arrays, np.array([each.fixed for each in network.lightpaths])
    moving = {index: list(each.vector.indices) for index, each in variables.of_lines.items()}
    count = -(-robust.draws * arrays.work // _GROUP_WORK)
    size = -(-robust.draws // count)
    seeds = np.random.default_rng(seed).integers(2**30, size=-(-robust.draws // size)).tolist()
    shared = arrays.model._replace(lines=None), variables.point_map, problem.targets
    for own in counted("Groups of draws", seeds, len(seeds)):
        lines = stack_draws(arrays.padded, size, own, moving=moving, aging=True)[0]
        lit = draw_loads(np.random.default_rng(own), size, robust.min_load, fixed)
        yield _DrawnNetwork(lines, lit, *shared, problem.term_per_db)


def _run(problem: NetworkProblem, function: Any, group: _DrawnNetwork, point: Point) -> Any:
    """Call a function of a group of draws, compiled."""
    problem.task.advance()
    work = len(group.lit) * problem.link.arrays.work
    return jax.device_get(run(function, group, point, constants=(problem.objective,), work=work))


def _with_gradients(
    objective: Objective, group: _DrawnNetwork, point: Array
) -> tuple[Array, Array]:
    """Each draw's signed terms, and the gradient of their soft minimum.

    Unlike in the expected network's search, a ROADM passes on less where less arrives.
    """

    def score(point: Array, number: Array) -> tuple[Array, Array]:
        offsets, launch_dbm = group.point_map(point)

        def observe(lines: StackedLines) -> Any:
            model = group.model._replace(lines=lines)
            by_hop = model.routes.on_hops(launch_dbm)
            return propagate_batch(model, by_hop, group.lit[number], offsets)

        received = in_draw(observe, group.lines, number)
        terms = signed_terms(objective, received, group.targets, group.term_per_db)
        return soft_score(terms), terms

    each = partial(jax.grad(score, has_aux=True), point)
    gradients, terms = jax.lax.map(each, jnp.arange(len(group.lit)))
    return terms, gradients
