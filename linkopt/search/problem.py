"""A link and an objective, stated as variables and limits for the solver."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import to_linear, total_dbm
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled, shape_of
from linkopt.objectives import CUSTOM, OBJECTIVES, Objective, Wishes, built_in_terms, natural_unit
from linkopt.search.limits import Bounds, gather_limits
from linkopt.search.solver import FEASIBLE_DB, Local, Program, Solution
from linkopt.search.variables import Movable, Variables

_BINDING_DB = 0.005


class Problem:
    """The search for one link's best variables, at the total launch `total_dbm` unless None."""

    def __init__(self, link: Link, objective: Objective, total_dbm: float | None) -> None:
        self.link, self.objective, self.total_dbm = link, objective, total_dbm
        self.variables = Variables(link)
        self.wishes = Wishes.of(link)
        self.channels = len(link.frequency_thz)
        self.limits, bounds = gather_limits(link, link.padded_layout)
        self._slacks = len(bounds.rows)
        movable = self.variables.movable(link.padded_layout)
        own_terms = objective.terms if objective.name == CUSTOM else None
        index = np.int32(0 if own_terms else list(OBJECTIVES).index(objective.name))
        self._arguments = (index, movable, np.array(self.wishes, np.float32), bounds)
        self._linearize = compiled(_linearize, shape_of(self._arguments), own_terms)
        self._seen: dict[bytes, Local] = {}
        self.unit = 1.0
        if objective.name == CUSTOM:
            local = self.linearize(self.variables.given, None)
            if not np.isfinite(local.terms).all() or not np.isfinite(local.term_slopes).all():
                raise InputError("the objective or its gradient is not finite at the given launch.")
            self.unit = natural_unit(local.terms, local.term_slopes)

    def linearize(self, point: np.ndarray, directions: np.ndarray | None) -> Local:
        """Values, and slopes along the columns of `directions` or else along every variable."""
        packed = self._linearize(*self._arguments, point, directions)
        packed = np.asarray(packed, float).T
        terms, slack = packed[self._slacks :] / self.unit, packed[: len(self.limits)]
        terms = terms[:1] if self.objective.name == "capacity" else terms
        if self.total_dbm is not None:
            launch_dbm = point[: self.channels]
            now_dbm = total_dbm(launch_dbm)
            slopes = np.zeros(len(point))
            slopes[: self.channels] = to_linear(launch_dbm - now_dbm)
            slopes = slopes if directions is None else slopes @ directions
            slack = np.vstack([np.append(now_dbm - self.total_dbm, slopes), slack])
        local = Local(terms[:, 0], slack[:, 0], terms[:, 1:], slack[:, 1:])
        if directions is not None:
            self._seen[point.tobytes()] = local
        return local

    def measure(self, point: np.ndarray) -> Local:
        """The values at a point. Its slopes mean nothing."""
        return self._seen.get(point.tobytes()) or self.linearize(point, np.zeros((len(point), 2)))

    def program(self, linearize: Callable[[np.ndarray], Local], *box: np.ndarray) -> Program:
        """A program with this problem's goal and limits. `box` is its lower, upper and step."""
        remembered = lru_cache(4)(lambda key: linearize(np.frombuffer(key)))
        equalities = int(self.total_dbm is not None)
        lower, upper, step = box
        return Program(
            lambda x: remembered(x.tobytes()), self.objective.goal, lower, upper, step, equalities
        )

    def full_program(self) -> Program:
        """Every free variable moves."""
        variables = self.variables
        free = variables.free

        def linearize(values: np.ndarray) -> Local:
            local = self.linearize(variables.complete(values), None)
            return Local(*local[:2], local.term_slopes[:, free], local.slack_slopes[:, free])

        box = (variables.lower[free], variables.upper[free], variables.step[free])
        return self.program(linearize, *box)

    def judge(self, point: np.ndarray) -> tuple[float, bool]:
        """A point's score, and whether it meets every limit."""
        local = self.measure(point)
        equalities = int(self.total_dbm is not None)
        met = (local.slack > -FEASIBLE_DB).all() and (local.slack[:equalities] < FEASIBLE_DB).all()
        return self.objective.goal.score(local.terms), bool(met and self.variables.within(point))

    def binding(self, point: np.ndarray) -> list[str]:
        """The limits that a point has reached."""
        slack, texts = self.measure(point).slack, self._texts()
        reached = [texts[row] for row in np.flatnonzero(slack < _BINDING_DB)]
        return reached + self.variables.reached(point, np.ones(len(point), bool))

    def conflict(self, nearest: Solution) -> InputError:
        """The error that names the limits which cannot all be met."""
        pressed = np.zeros(len(self.variables.given), bool)
        pressed[self.variables.free] = abs(nearest.pull) > 1e-5
        point = self.variables.complete(nearest.point)
        texts = [self._texts()[row] for row in np.flatnonzero(nearest.pressure > 1e-3)]
        texts += self.variables.reached(point, pressed) + self.variables.held()
        return InputError(
            f"{self.link.where()}: these limits conflict; at best they are missed by "
            f"{nearest.violation:.2f} dB:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + "Relax one of them, or change the gains or losses before the amplifiers named."
        )

    def _texts(self) -> list[str]:
        total = [] if self.total_dbm is None else [f"total launch of {self.total_dbm:.2f} dBm"]
        return total + [limit.text for limit in self.limits]


def _linearize(
    own_terms: Callable[..., Any] | None,
    index: Any,
    movable: Movable,
    wishes: Any,
    bounds: Bounds,
    point: Any,
    along: Any,
) -> Any:
    """The first row holds the limits' slack and the terms; the others, their slopes."""
    terms = own_terms or partial(built_in_terms, index)

    def measure(point: Any) -> Any:
        line, launch_dbm = movable.at(point)
        spectrum, kept = line.unclamped().send(launch_dbm, watch=bounds.watch)
        return jnp.concatenate([bounds.slack(kept), jnp.ravel(terms(spectrum, Wishes(*wishes)))])

    tangents = jnp.eye(len(point)) if along is None else along.T
    push = jax.vmap(lambda tangent: jax.jvp(measure, (point,), (tangent,)), out_axes=(None, 0))
    values, slopes = push(tangents)
    return jnp.concatenate([values[None], slopes])
