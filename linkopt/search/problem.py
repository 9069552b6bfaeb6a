"""A link's variables and limits, as programs for the solvers and as verdicts on points."""

from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError, located
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled, shape_of
from linkopt.evaluation.review import observe, review
from linkopt.objectives.base import Objective
from linkopt.objectives.registry import OBJECTIVES, figures
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array, to_device
from linkopt.search import measuring
from linkopt.search.limits import Bound, Limits, element_bounds, live_bounds
from linkopt.search.live import Hold
from linkopt.search.measuring import Arguments, Rows, Setup
from linkopt.search.solvers import is_large
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Jacobians,
    Local,
    Point,
    Program,
    placed,
    remembering,
)
from linkopt.search.variables import BINDING_DB, Variables

Progress = Callable[[], None]
Directions = Float[np.ndarray, "directions variables"]
Outputs = Float[np.ndarray, " outputs"]
Slopes = Float[np.ndarray, "directions outputs"]

_ACROSS_DB = 0.02
_PULLS_AT_ONCE = 32
_REMEMBERED = 64
_PRESSED = 1e-3
"""The least price of a limit that takes part in a conflict. A variable's bound needs far less."""
_PULLED = 1e-5


class Aim(NamedTuple):
    """An objective under some wishes."""

    objective: Objective
    wishes: Wishes
    own: Objective | None
    """The objective again, unless it shares the compiled code of the built-in ones."""
    arguments: Arguments
    terms: Int[np.ndarray, " terms"]
    """The ones that count."""
    unit: float


class Verdict(NamedTuple):
    """It sorts the points that meet every limit above the others."""

    meets_limits: bool
    score: float


class _Seen(NamedTuple):
    """What a point gave."""

    aim: Aim
    """It keeps its id taken."""
    outputs: Outputs


class Problem:
    """The search for one link's best variables. Its total launch is free until `at_total`."""

    def __init__(self, link: Link, objective: Objective, progress: Progress) -> None:
        self.link, self.progress = link, progress
        self.variables = Variables(link)
        self.large = is_large(len(self.variables.given))
        layout = link.layout if self.large else link.padded_layout
        self.seen = observe(link)
        self.given = self.seen.received._replace(lit=link.loading.counted)
        self.objective, self.wishes = self._prepare(objective, Wishes.of(link))
        self.rows = Rows.of(layout, self.seen.readings)
        self._setup = Setup(self.variables.movable(layout), link.loading.lit)
        self._shape = repr(shape_of(self._setup, self.wishes))
        self._outputs: dict[tuple[int, bytes], _Seen] = {}
        self._aims: dict[Objective, Aim] = {}
        self.hold, self._bounds = Hold.of(link), list[Bound]()
        self._set_limits(None)  # The elements' limits need the outputs, which need some limits.
        aim = self.aim(self.objective, self.wishes)
        stated = cache(lambda: self.outputs(aim, self.variables.stated))
        self._bounds += element_bounds(link, layout, self.rows, stated)
        self._set_limits(None)

    def at_total(self, total_dbm: float | None) -> Self:
        """The same problem with the total launch held there, unless it is None."""
        problem = copy(self)
        problem._set_limits(total_dbm)
        return problem

    def holding(self, hold: Hold) -> Self:
        """The same problem with other limits on the live channels."""
        problem = copy(self)
        problem.hold = hold
        return problem.at_total(self.total_dbm)

    def aim(self, objective: Objective, wishes: Wishes) -> Aim:
        """What the other methods need of an objective. It is kept for the link's own wishes."""
        if wishes is not self.wishes:
            return self._aim(objective, wishes)
        if objective not in self._aims:
            self._aims[objective] = self._aim(objective, wishes)
        return self._aims[objective]

    def program(self, aim: Aim, at: Callable[[Point], Local], *box: Point) -> Program:
        """`box` is the lower bounds, the upper ones and the scales of what `at` takes."""
        lower, upper, scale = box
        goal, equalities = aim.objective.goal, self.limits.equalities
        return Program(remembering(at), goal, lower, upper, scale, equalities)

    def moving(self, aim: Aim, base: Point, moves: Bool[np.ndarray, " variables"]) -> Program:
        """The program in which some variables move, and the others stay as in `base`."""

        def at(values: Point) -> Local:
            return self.at(aim, placed(base, moves, values), moves)

        variables = self.variables
        box = (variables.lower[moves], variables.upper[moves], variables.scale[moves])
        return self.program(aim, at, *box)

    def at(self, aim: Aim, point: Point, moves: np.ndarray | slice = slice(None)) -> Local:
        """The terms and the slack, with slopes against the variables that move."""
        if not self.large:
            lazy = cache(lambda: self._split(aim, self._push(aim, point, None)[moves]))
            if self.variables.is_launch.all():  # Then few points are tried and rejected.
                lazy()
            return Local.dense(*self.values(aim, point), lazy)
        picked = np.arange(len(point))[moves]
        if is_large(len(picked)):
            return self._reversed(aim, point, moves)
        directions = 1.0 * (picked[:, None] == np.arange(len(point)))
        jacobians = self._split(aim, self._push(aim, point, directions))
        return Local.dense(*self.values(aim, point), jacobians)

    def along(self, aim: Aim, point: Point, directions: Directions) -> Local:
        """The same, with slopes along a few directions.

        Differences spare compiling the line once more, and only baselines rest on them.
        """

        def jacobians() -> Jacobians:
            ends = [self.outputs(aim, point + _ACROSS_DB * one) for one in directions]
            with np.errstate(invalid="ignore"):
                return self._split(aim, (ends - self.outputs(aim, point)) / _ACROSS_DB)

        return Local.dense(*self.values(aim, point), jacobians)

    def outputs(self, aim: Aim, point: Point) -> Outputs:
        """All that `measure` gives."""
        if (key := self._key(aim, point)) not in self._outputs:
            if self.large:
                self._record(aim, point)
            else:
                self._remember(aim, point, self._measure(aim)(*aim.arguments, point))
        return self._outputs[key].outputs

    def values(self, aim: Aim, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The terms and the slack."""
        outputs = self.outputs(aim, point)
        return outputs[self.rows.terms + aim.terms] / aim.unit, self.limits.slack(outputs)

    def judge(self, aim: Aim, point: Point) -> Verdict:
        terms, slack = self.values(aim, point)
        met = (slack > -FEASIBLE_DB).all() and (slack[: self.limits.equalities] < FEASIBLE_DB).all()
        return Verdict(bool(met and self.variables.within(point)), aim.objective.goal.score(terms))

    def binding(self, aim: Aim, point: Point) -> list[str]:
        """The limits that a point has reached."""
        reached = self.limits.slack(self.outputs(aim, point)) < BINDING_DB
        reached[: self.limits.equalities] = True
        return self.limits.named(reached) + self.variables.reached(point, self.variables.free)

    def conflict(self, point: Point, missed_db: float, prices: Point, pull: Point) -> InputError:
        """The error that names the limits which cannot all be met, from the nearest point."""
        texts = self.limits.named(abs(prices) > _PRESSED)
        texts += self.variables.reached(point, abs(pull) > _PULLED) + self.variables.held()
        return InputError(
            f"{self.link.where()}: these limits conflict; at best they are missed by "
            f"{missed_db:.2f} dB:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + "Relax one of them, or change the gains or losses before the amplifiers named."
        )

    def _prepare(self, objective: Objective, wishes: Wishes) -> tuple[Objective, Wishes]:
        """The objective for this search. It raises `InputError` if there is no optimum to find."""
        summary = figures(self.given, wishes)
        if not all(np.isfinite(summary.get(key, 0)) for key in objective.figures):
            review(self.link, self.seen)  # It names the cause if the light is lost.
            raise InputError(
                f"{self.link.where()}: some channels have no noise, so `{objective.name}` has no "
                "optimum. Add an amplifier, or use the objective `flat`."
            )
        with located(self.link.where()):
            return objective.prepared(wishes, self.given)

    def _aim(self, objective: Objective, wishes: Wishes) -> Aim:
        built_in = list(OBJECTIVES.values())
        own = None if objective in built_in else objective
        index = np.int32(0 if own else built_in.index(objective))
        counted = np.flatnonzero(objective.counts(self.given, wishes))
        arguments = (self._setup, to_device(index), to_device(wishes))
        aim = Aim(objective, wishes, own, arguments, counted, 1.0)

        def at_given() -> tuple[np.ndarray, np.ndarray]:
            local = self.at(aim, self.variables.given)
            return local.terms, local.jacobians()[0]

        return aim._replace(unit=objective.unit(at_given, self.given, wishes))

    def _set_limits(self, total_dbm: float | None) -> None:
        live = live_bounds(self.hold, self.rows) if self.hold else ()
        self.total_dbm = total_dbm
        self.limits = Limits.of([*self._bounds, *live], self.rows, total_dbm)

    def _key(self, aim: Aim, point: Point) -> tuple[int, bytes]:
        """Points that the compiled code cannot tell apart are one."""
        return id(aim), point.astype(self.given.gsnr_db.dtype).tobytes()

    def _remember(self, aim: Aim, point: Point, outputs: Array) -> None:
        self.progress()
        self._outputs[self._key(aim, point)] = _Seen(aim, np.asarray(outputs).astype(float))
        if len(self._outputs) > _REMEMBERED:
            del self._outputs[next(iter(self._outputs))]

    def _measure(self, aim: Aim) -> measuring.Measure:
        return compiled(measuring.measure, self._shape, aim.own)

    def _push(self, aim: Aim, point: Point, directions: Directions | None) -> Slopes:
        push = compiled(measuring.push, self._shape, self._measure(aim))
        packed = np.asarray(push(aim.arguments, point, directions))
        self._remember(aim, point, packed[0])
        return packed[1:]

    def _record(self, aim: Aim, point: Point) -> measuring.Pullback:
        outputs, pullback = compiled(measuring.record, self._shape, aim.own)(aim.arguments, point)
        self._remember(aim, point, outputs)
        return pullback

    def _split(self, aim: Aim, slopes: Slopes) -> Jacobians:
        by_terms = slopes.T[self.rows.terms + aim.terms].astype(float) / aim.unit
        return by_terms, -self.limits.sides[:, None] * slopes.T[self.limits.rows]

    def _reversed(self, aim: Aim, point: Point, moves: np.ndarray | slice) -> Local:
        pullback, limits = self._record(aim, point), self.limits
        outputs = self.outputs(aim, point)
        pulled = partial(compiled(measuring.pull, (self._shape, aim.own)), pullback)

        def pull(term_weights: np.ndarray, limit_weights: np.ndarray) -> np.ndarray:
            weights = np.zeros((*term_weights.shape[:-1], len(outputs)))
            weights[..., self.rows.terms + aim.terms] = term_weights / aim.unit
            np.add.at(weights.T, limits.rows, (-limits.sides * limit_weights).T)
            slopes = pulled(weights) if weights.ndim == 1 else _in_groups(pulled, weights)
            return np.asarray(slopes, float)[..., moves]

        return Local(*self.values(aim, point), pull)


def _in_groups(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Groups of one size bound the memory, and are compiled once."""
    padded = np.pad(rows, ((0, -len(rows) % _PULLS_AT_ONCE), (0, 0)))
    groups = np.split(padded, len(padded) // _PULLS_AT_ONCE)
    return np.concatenate([function(group) for group in groups])[: len(rows)]
