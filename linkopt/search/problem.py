"""A link and an objective, stated as variables and limits for the solver."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import to_db, to_linear, total_dbm
from linkopt.amplifier import Reading
from linkopt.cascade.limits import measured_ranges
from linkopt.cascade.line import SLOTS, Line, Probe, transmit
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled, shape_of
from linkopt.elements import Fiber
from linkopt.fiber import BREAKDOWN_SHARE
from linkopt.objectives import (
    CUSTOM,
    OBJECTIVES,
    Objective,
    Wishes,
    built_in_terms,
    natural_unit,
)
from linkopt.search.solver import FEASIBLE_DB, Local, Program, Solution
from linkopt.search.variables import Variables, Wiring, unpack

_BINDING_DB = 0.005
_READINGS = (*Reading._fields, "interference_db")


class Limit(NamedTuple):
    """A bound on one reading of one stage."""

    row: int
    side: int
    """1 for an upper bound, -1 for a lower one."""
    bound: float
    text: str


class Problem:
    """The search for one link's best variables, at the total launch `total_dbm` unless None."""

    def __init__(self, link: Link, objective: Objective, total_dbm: float | None) -> None:
        self.link, self.objective, self.total_dbm = link, objective, total_dbm
        self.variables = Variables(link)
        self.wishes = Wishes.of(link)
        self.channels = len(link.frequency_thz)
        self.stages = link.padded_line.size
        self.limits = self._limits()
        self._rows = np.array([limit.row for limit in self.limits], int)
        self._sides = np.array([limit.side for limit in self.limits], float)
        self._bounds = np.array([limit.bound for limit in self.limits], float)
        wiring = self.variables.wiring(self.stages)
        own_terms = objective.terms if objective.name == CUSTOM else None
        index = np.int32(0 if own_terms else list(OBJECTIVES).index(objective.name))
        self._arguments = (index, link.padded_line, np.array(self.wishes, np.float32), wiring)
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
        readings = len(_READINGS) * self.stages
        terms = packed[readings:] / self.unit
        terms = terms[:1] if self.objective.name == "capacity" else terms
        slack = -self._sides[:, None] * packed[self._rows]
        slack[:, 0] += self._sides * self._bounds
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

    def _limits(self) -> list[Limit]:
        link, limits = self.link, []

        def row(element: int, quantity: str) -> int:
            return _READINGS.index(quantity) * self.stages + link.places[element] // SLOTS

        for measured in measured_ranges(link):
            if not measured.is_setting:
                for side, edge in ((-1, measured.low), (1, measured.high)):
                    bound, text = edge + side * measured.margin_db, measured.describe(link, side)
                    limits.append(Limit(row(*measured[:2]), side, bound, text))
        for index, element, make in link.amplifiers:
            if (bound_dbm := element.saturation_dbm(make)) is not None:
                text = f"{link.label(index)}: saturation at {bound_dbm:.2f} dBm"
                limits.append(Limit(row(index, "demand_dbm"), 1, bound_dbm, text))
        for index, span in enumerate(link.elements):
            if isinstance(span, Fiber) and link.physics.nonlinear:
                text = f"{link.label(index)}: powers low enough for the interference model to hold"
                limits.append(Limit(row(index, "interference_db"), 1, to_db(BREAKDOWN_SHARE), text))
        return limits


def _read(probe: Probe) -> tuple[Any, ...]:
    """The amplifier's totals, and a smooth bound on the span's worst interference: its 4-norm."""
    worst = jax.lax.stop_gradient(probe.interference.max()) + 1e-18
    norm_db = to_db(worst) + to_db(((probe.interference / worst) ** 4).sum() + 1e-9) / 4
    return *probe.amplifier, norm_db


def _linearize(
    own_terms: Callable[..., Any] | None,
    index: Any,
    line: Line,
    wishes: Any,
    wiring: Wiring | None,
    point: Any,
    along: Any,
) -> Any:
    """The first row holds the stages' readings and the terms; the others, their slopes."""
    # Saturation is a limit here. Clamping as well would put a kink just where optima lie.
    terms = own_terms or partial(built_in_terms, index)
    lit = jnp.ones(wishes.shape[1], bool)

    def measure(point: Any) -> Any:
        launch_dbm, offsets = unpack(point, wiring, len(lit))
        spectrum, readings = transmit(line, launch_dbm, lit, offsets, _read, saturate=False)
        return jnp.concatenate([*readings, jnp.ravel(terms(spectrum, Wishes(*wishes)))])

    tangents = jnp.eye(len(point)) if along is None else along.T
    push = jax.vmap(lambda tangent: jax.jvp(measure, (point,), (tangent,)), out_axes=(None, 0))
    values, slopes = push(tangents)
    return jnp.concatenate([values[None], slopes])
