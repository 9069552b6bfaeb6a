"""A link's optimization problem: the objective and the limits at any point, with their Jacobians.

A point is the launch followed by the settings that may move. `outputs_at` is the one pure function
of it, and `Problem.linearize` differentiates that. For up to a few hundred variables it uses JAX's
forward mode, which gives whole Jacobians. For more, it uses vector-Jacobian products.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError, located
from edfa_jax.progress import Task
from edfa_jax.units import to_db, to_linear
from linkopt.cascade.forward import Extra, ForwardModel, Observations
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled, shape_of
from linkopt.cascade.propagation import propagate_given
from linkopt.evaluation.review import review
from linkopt.objectives.base import Objective, Targets
from linkopt.objectives.built_in import OBJECTIVES, built_in_terms, figures
from linkopt.objectives.custom import Constraint, TracedFunction, takes_observations
from linkopt.physics.arrays import Array, to_device
from linkopt.physics.light import Spectrum
from linkopt.search.limits import (
    Bound,
    Limits,
    LiveLimits,
    NamedOutputs,
    constraint_bounds,
    element_bounds,
    mode_bounds,
)
from linkopt.search.solvers import is_large
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Jacobians,
    Linearization,
    Point,
    Program,
    memoized,
    placed,
)
from linkopt.search.variables import SAME_DB, PointMap, Variables

Directions = Float[np.ndarray, "directions variables"]

_DIFFERENCE_DB = 0.02
"""The step of a finite difference: 2,000 times what single precision resolves, and still linear."""
_VJPS_AT_ONCE = 32
"""Reverse-mode products run in groups of one size, so that they compile once. Chosen to bound the
memory of the longest links."""
_KEPT_POINTS = 64
"""The outputs of so many points are remembered. Chosen to outlast a typical local search."""


class ProblemArrays(NamedTuple):
    """All that `outputs_at` reads besides the point. Changing their values compiles nothing."""

    model: ForwardModel
    point_map: PointMap
    lit: Bool[Array, " channels"]
    constraints: tuple[TracedFunction, ...]
    targets: Targets
    objective_index: Int[Array, ""]


def outputs_at(
    custom: Objective | None, arrays: ProblemArrays, point: Float[Array, " variables"]
) -> dict[str, Float[Array, " values"]]:
    """The objective's terms at a point, and everything that a limit may read, by name.

    The objective is `custom`, or else the built-in one that `arrays` picks.
    """
    offsets, launch_dbm = arrays.point_map(point)
    seen = arrays.model(offsets, launch_dbm, arrays.lit).observations
    targets, received = arrays.targets, seen.received._replace(lit=arrays.targets.counted)
    if custom is None:
        terms = built_in_terms(arrays.objective_index, received, targets)
    else:
        terms = custom.terms(received, targets._replace(observations=seen))
    outputs = {
        "terms": jnp.ravel(terms),
        "total_launch_dbm": to_db((to_linear(launch_dbm) * arrays.lit).sum(keepdims=True)),
        "launch_dbm": seen.launch_dbm,
        "signal_dbm": received.signal_dbm,
        "gsnr_db": received.gsnr_db,
    }
    for kind, readings in seen.readings.items():
        outputs |= {f"{kind}.{name}": values for name, values in readings.items()}
    for number, function in enumerate(arrays.constraints):
        outputs[f"constraint {number}"] = function(received, seen)
    return outputs


def _forward_mode(
    outputs: Callable[..., Any], arrays: ProblemArrays, point: Array, directions: Directions | None
) -> tuple[Any, Any]:
    """The outputs, and their derivatives along each direction. None means each variable in turn."""
    tangents = jnp.eye(len(point)) if directions is None else directions

    def along(tangent: Array) -> tuple[Any, Any]:
        return jax.jvp(partial(outputs, arrays), (point,), (tangent,))

    return jax.vmap(along, out_axes=(None, 0))(tangents)


@jax.tree_util.register_static
class _LeafIndex(int):
    """Stands for a leaf of a problem's arrays, which a compiled program would copy to return it."""


def _reverse_mode(custom: Objective | None, arrays: ProblemArrays, point: Array) -> tuple[Any, Any]:
    """The outputs, and JAX's function for their vector-Jacobian products."""
    outputs, vjp = jax.vjp(partial(outputs_at, custom, arrays), point)
    indices = {id(leaf): _LeafIndex(at) for at, leaf in enumerate(jax.tree.leaves(arrays))}
    return outputs, jax.tree.map(lambda leaf: indices.get(id(leaf), leaf), vjp)


def _apply_vjp(arrays: ProblemArrays, vjp: Any, cotangents: dict[str, Array]) -> Array:
    """The gradient of the outputs' sum with these weights, or of each such sum in a batch."""
    leaves = jax.tree.leaves(arrays)
    vjp = jax.tree.map(
        lambda leaf: leaves[leaf] if isinstance(leaf, _LeafIndex) else leaf,
        vjp,
        is_leaf=lambda leaf: isinstance(leaf, _LeafIndex),
    )
    return (vjp if cotangents["terms"].ndim == 1 else jax.vmap(vjp))(cotangents)[0]


class Rating(NamedTuple):
    """How good a point is. Ratings sort the points that meet every limit above all others."""

    meets_limits: bool
    score: float


class Problem:
    """One objective on one link, within its limits. The total launch is free until `at_total`.

    Args:
        link: The link, whose tied settings agree.
        objective: What to maximize.
        constraints: The user's own limits.
        task: It counts the points that are tried.

    Raises:
        InputError: If there is no optimum to find, or the variables' own limits conflict.
    """

    def __init__(
        self, link: Link, objective: Objective, constraints: Sequence[Constraint], task: Task
    ) -> None:
        self.link, self.task, self.variables = link, task, Variables(link)
        self.large = is_large(len(self.variables.given))
        self.given, self._work = propagate_given(link), link.layout.work
        self._received = self.given.received._replace(lit=link.loading.counted)
        targets = Targets.of(link).keeping_modes_that_work(self.given.received)
        _check_noise(self, objective, targets)
        observes = objective.reads_observations
        observes |= any(takes_observations(each.function) for each in constraints)
        seen = jax.device_get(link.observe()) if observes else None
        with located(link.where()):
            objective, targets = objective.prepared(
                targets._replace(observations=seen), self._received
            )
            traced = tuple(
                TracedFunction.of(each.function, each.name or "a constraint", self._received, seen)
                for each in constraints
            )
        self.extras: tuple[Extra, ...] = ("along", "readings", "settings") if observes else ()
        """What the user's functions need of the forward model."""
        padded = not (self.large or observes)
        model = link.forward_model(self.variables.vector, {*self.extras, "readings"}, padded=padded)
        self._link_arrays = model.unclamped(), self.variables.point_map, link.loading.lit, traced
        self._shape = repr(shape_of(self._link_arrays, targets))

        self.live, self._bounds = LiveLimits.of(link, self.variables), list[Bound]()
        self.total_dbm: float | None = None
        self._set_objective(objective, targets)
        stated = cache(lambda: self.outputs(self.variables.stated))
        self._bounds += element_bounds(link, self.given.readings, stated)
        for number, (constraint, function) in enumerate(zip(constraints, traced, strict=True)):
            all_count = link.loading.counted.all()
            left_out = None if all_count else function.reads_no_traffic(self._received, seen)
            self._bounds += constraint_bounds(
                number, constraint, self.variables, self.outputs, left_out
            )
        self._set_limits(None)

    def at_total(self, total_dbm: float | None) -> Self:
        """The same problem with the total launch held there, or free if that is None."""
        problem = copy(self)
        problem._set_limits(total_dbm)
        return problem

    def with_live_limits(self, live: LiveLimits) -> Self:
        """The same problem with other limits on the live channels."""
        problem = copy(self)
        problem.live = live
        return problem.at_total(self.total_dbm)

    def with_objective(self, objective: Objective, targets: Targets) -> Self:
        """The same variables and limits under another objective."""
        if objective == self.objective and targets is self.targets:
            return self
        problem = copy(self)
        problem._set_objective(objective, targets)
        return problem

    def program(self, base: Point, moves: Bool[np.ndarray, " variables"]) -> Program:
        """The problem as a solver takes it. The variables outside `moves` stay as in `base`."""
        variables = self.variables
        return Program(
            at=memoized(lambda values: self.linearize(placed(base, moves, values), moves)),
            goal=self.objective.goal,
            lower=variables.lower[moves],
            upper=variables.upper[moves],
            scale=variables.scale[moves],
            equalities=self.limits.equalities,
        )

    def linearize(self, point: Point, moves: np.ndarray | slice = slice(None)) -> Linearization:
        """The terms and the slack at a point, with their Jacobians by the variables that move."""
        if not self.large:
            jacobians = cache(lambda: self._jacobians(point, None, moves))
            if self.variables.is_launch.all():
                # A solver then rejects few of the points that it tries, so it will need the
                # Jacobians. The call that computes them gives the values too.
                jacobians()
            return Linearization.dense(*self.values(point), jacobians)
        picked = np.arange(len(point))[moves]
        if is_large(len(picked)):
            return self._linearize_in_reverse(point, moves)
        directions = 1.0 * (picked[:, None] == np.arange(len(point)))
        found = self._jacobians(point, directions)
        return Linearization.dense(*self.values(point), found)

    def linearize_along(self, point: Point, directions: Directions) -> Linearization:
        """The terms and the slack, with their finite differences along a few directions.

        Only the baselines use it. Exact derivatives would take compiling the link once more.
        """

        def jacobians() -> Jacobians:
            here = np.concatenate(self.values(point))
            ends = [np.concatenate(self.values(point + _DIFFERENCE_DB * x)) for x in directions]
            with np.errstate(invalid="ignore"):
                differences = np.transpose(np.subtract(ends, here)) / _DIFFERENCE_DB
            return differences[: len(self.counted)], differences[len(self.counted) :]

        return Linearization.dense(*self.values(point), jacobians)

    def outputs(self, point: Point) -> NamedOutputs:
        """All that `outputs_at` gives at a point, as NumPy arrays."""
        if (key := self._key(point)) not in self._outputs:
            if self.large:  # The reverse-mode program gives them too, and is compiled anyway.
                self._vjp(point)
            else:
                self._keep(point, self._compiled_outputs()(self._arrays, point, work=self._work))
        return self._outputs[key]

    def observe(self, point: Point) -> tuple[Spectrum, Observations | None]:
        """The arguments that the user's functions have at a point."""
        link = self.variables.link_at(point)
        received = propagate_given(link).received._replace(lit=link.loading.counted)
        return received, jax.device_get(link.observe()) if self.extras else None

    def values(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The terms that count and the slack of each limit, both in dB or scaled like it."""
        outputs = self.outputs(point)
        return outputs["terms"][self.counted] / self.term_per_db, self.limits.slack(outputs)

    def rate(self, point: Point) -> Rating:
        """Whether a point meets every limit, and its score."""
        terms, slack = self.values(point)
        met = (slack > -FEASIBLE_DB).all() and (slack[: self.limits.equalities] < FEASIBLE_DB).all()
        return Rating(bool(met and self.variables.within(point)), self.objective.goal.score(terms))

    def scores(self, points: Sequence[Point]) -> list[float]:
        """The score of each point on the expected link."""
        return [self.rate(point).score for point in points]

    def binding(self, point: Point) -> list[str]:
        """The limits that a point has reached, in words."""
        reached = self.values(point)[1] < SAME_DB
        reached[: self.limits.equalities] = True
        return self.limits.named(reached) + self.variables.reached(point, self.variables.free)

    def _set_objective(self, objective: Objective, targets: Targets) -> None:
        """Take on an objective, and find which of its terms count and how to scale them to dB."""
        built_in = list(OBJECTIVES.values())
        self.objective, self.targets = objective, targets
        self._custom = None if objective in built_in else objective
        index = np.int32(0 if self._custom else built_in.index(objective))
        self._arrays = ProblemArrays(*self._link_arrays, *to_device((targets, index)))
        self._outputs: dict[bytes, NamedOutputs] = {}
        self._set_limits(self.total_dbm)
        self.counted = np.flatnonzero(objective.counts(self._received, targets))
        """The indices of the terms that count."""

        def at_given() -> tuple[np.ndarray, np.ndarray]:
            local = self.linearize(self.variables.given)
            each = np.eye(len(local.terms)), np.zeros((len(local.terms), len(local.slack)))
            return local.terms, local.vjp(*each) * self.variables.scale

        self.term_per_db = 1.0
        self.term_per_db = objective.term_per_db(at_given, self._received, targets)

    def _set_limits(self, total_dbm: float | None) -> None:
        """Gather all the bounds as `limits`, with the total launch held unless it is None."""
        self.total_dbm = total_dbm
        live, of_modes = (
            self.live.bounds() if self.live else (),
            mode_bounds(self.targets, self.variables),
        )
        self.limits = Limits([*self._bounds, *live, *of_modes], total_dbm)

    def _key(self, point: Point) -> bytes:
        """A point's key in the cache. Points that the compiled code cannot tell apart share one."""
        return point.astype(self._received.gsnr_db.dtype).tobytes()

    def _keep(self, point: Point, outputs: dict[str, Array]) -> None:
        """Remember a point's outputs, since solvers ask for them more than once."""
        self.task.advance()
        self._outputs[self._key(point)] = {k: np.asarray(v, float) for k, v in outputs.items()}
        if len(self._outputs) > _KEPT_POINTS:
            del self._outputs[next(iter(self._outputs))]

    def _compiled_outputs(self) -> Callable[..., Any]:
        """`outputs_at` under `jit`, which all problems of this shape share."""
        return compiled(outputs_at, self._shape, self._custom)

    def _derivatives(self, point: Point, directions: Directions | None) -> NamedOutputs:
        """The derivatives of every output, with a leading axis over the directions."""
        # Differentiating the compiled function spares tracing the link again.
        forward_mode = compiled(_forward_mode, self._shape, self._compiled_outputs())
        work = self._work * len(point if directions is None else directions)
        outputs, derivatives = forward_mode(self._arrays, point, directions, work=work, tiered=True)
        self._keep(point, outputs)
        return {name: np.asarray(values) for name, values in derivatives.items()}

    def _jacobians(
        self, point: Point, directions: Directions | None, rows: np.ndarray | slice = slice(None)
    ) -> Jacobians:
        """The Jacobians of the terms and of the slack, along some `rows` of the directions."""
        derivatives = self._derivatives(point, directions)
        of_terms = derivatives["terms"].T[self.counted].astype(float) / self.term_per_db
        return of_terms[:, rows], self.limits.jacobian(self.outputs(point), derivatives)[:, rows]

    def _vjp(self, point: Point) -> Callable[..., Any]:
        """Compute the outputs at a point, and give the function for vector-Jacobian products."""
        forward = compiled(_reverse_mode, self._shape, self._custom)
        outputs, vjp = forward(self._arrays, point, long=True)
        self._keep(point, outputs)
        backward = compiled(_apply_vjp, (self._shape, self._custom))
        return partial(backward, self._arrays, vjp, long=True)

    def _linearize_in_reverse(self, point: Point, moves: np.ndarray | slice) -> Linearization:
        """`linearize` for many variables, in reverse mode, without forming the Jacobians."""
        vjp_of_outputs, limits = self._vjp(point), self.limits
        outputs = self.outputs(point)

        def vjp(term_weights: np.ndarray, limit_weights: np.ndarray) -> np.ndarray:
            sums = term_weights.shape[:-1]
            cotangents = {name: np.zeros((*sums, len(values))) for name, values in outputs.items()}
            cotangents["terms"][..., self.counted] = term_weights / self.term_per_db
            limits.add_weights(outputs, cotangents, limit_weights)
            gradients = (
                _in_groups(vjp_of_outputs, cotangents) if sums else vjp_of_outputs(cotangents)
            )
            return np.asarray(gradients, float)[..., moves]

        return Linearization(*self.values(point), vjp)


def _check_noise(problem: Problem, objective: Objective, targets: Targets) -> None:
    """Raise if the objective is infinite, as GSNR is on a link that adds no noise."""
    summary = figures(problem.given.received, targets)
    aimed_at = [summary[key] for key in objective.figures if key in summary][-1:]
    if not all(value < np.inf for value in aimed_at):
        review(problem.link, problem.given)  # It names the cause if the light is lost.
        raise InputError(
            f"{problem.link.where()}: some channels have no noise, so `{objective.name}` has no "
            "optimum. Add an amplifier, or use the objective `flat`."
        )


def _in_groups(function: Callable[..., Any], batch: dict[str, np.ndarray]) -> np.ndarray:
    """A function of a batch of any size, applied to groups of `_VJPS_AT_ONCE` rows."""
    count = len(batch["terms"])
    groups = (np.arange(at, at + _VJPS_AT_ONCE) % count for at in range(0, count, _VJPS_AT_ONCE))
    parts = [function({name: rows[group] for name, rows in batch.items()}) for group in groups]
    return np.concatenate(parts)[:count]
