"""Rounding an optimum to the steps that devices take, such as 0.1 dB, within every limit.

Plain rounding can break a limit, and its errors add up along a line. So the variables are rounded
in stages, and after each the rest are solved for again. A discrete local search then tries single
steps up and down.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.search.solvers import solve_for_movable
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Point,
    Program,
    soft_minimum,
)

_SOFTNESS_DB = 0.005
"""The score is a soft minimum of this width, so that lifting one of several equally bad terms
counts as a gain. Chosen as half of the last digit that results print."""
_PENALTIES = (1.0, 4.0, 30.0, 1000.0)
"""The cost of each dB by which a limit is missed, in successive searches. Chosen to rise: a low one
lets a move pass a limit that a later move meets again, and the last one forbids any miss."""
_PASSES, _MOVES = 6, 60
"""The most linear models at one penalty, and the most moves on each. Chosen to bound the time."""
_FORCED = 8
"""So many moves toward the missed limits are forced, one at a time, before those limits count as a
conflict. Chosen to bound the time, since each takes a search."""
_NEAR_DB = 0.5
"""Rounding ignores limits with more slack than this. Chosen as several of the usual 0.1 dB step."""
_STRATEGIES = ((0.0, False), (0.5, False), (0.5, True), (0.8, False), (0.8, True), (0.0, True))
"""The `room` and `careful` of `_round_in_stages`, in the order that they are tried. Several were
chosen because, where limits bind, none is best on every link."""
_GOOD_SHARE = 0.3
"""No further strategy is tried after one that costs less than this share of the last stage's step.
Chosen well under the half step that plain rounding may cost."""
_DIGITS = 9
"""Values on steps are rounded to so many decimals, so that three steps of 0.1 are saved as 0.3."""


def snapped(values: Point, step: Point, how: np.ufunc = np.rint) -> Point:
    """Values as whole multiples of their steps, rounded by `how`. A step of 0 changes nothing."""
    counts = how((values / np.where(step > 0, step, 1)).round(_DIGITS - 3))
    return np.where(step > 0, (counts * step).round(_DIGITS) + 0.0, values)


def put_on_steps(
    program: Program, start: Point, step: Point, stage: Int[np.ndarray, " variables"]
) -> tuple[Point, Float[np.ndarray, " limits"]]:
    """Find a good point near an optimum, with each variable on its step.

    Args:
        program: The program that `start` is an optimum of.
        start: That optimum.
        step: Each variable's step, or 0 if it may take any value.
        stage: For each variable, when it is rounded. Lower numbers go first.

    Returns:
        The point, and by how much it misses each limit. An equality counts as met from below, as
        nearly as one step allows.
    """
    steps = [step * (stage == now) for now in np.unique(stage[step > 0])] or [step]
    neighbors, ends = _NeighborSearch(program, step, start), []
    good = neighbors.true_merit(start, 0) - _GOOD_SHARE * steps[-1].max()
    for room, careful in _STRATEGIES if len(steps) > 1 else _STRATEGIES[:1]:
        point = neighbors.improve(_round_in_stages(program, start, steps, room, careful))
        ends.append((neighbors.true_merit(point, _PENALTIES[-1]), point))
        if ends[-1][0] > good:
            break
    point = max(ends, key=lambda end: end[0])[1]
    return point, neighbors.misses(program.at(point).slack)


def _round_in_stages(
    program: Program, point: Point, steps: list[Point], room: float, careful: bool
) -> Point:
    """Round one stage after another, and solve for the later ones again after each.

    Args:
        program: The program.
        point: Its optimum.
        steps: For each stage, the steps of its variables, and 0 for all others.
        room: At first, the last stage's variables keep this share of a step away from their bounds.
            They are then free to make up for the first stage in either direction.
        careful: Whether the first stage must meet the limits without the help of later ones.
    """
    margin = np.minimum(room * steps[-1], (program.upper - program.lower) / 2)
    rest = replace(program, lower=program.lower + margin, upper=program.upper - margin)
    point = solve_for_movable(rest, point) if room else point
    for step in steps:
        point = _round(rest, point, step)
        if careful and step is steps[0]:
            point = _NeighborSearch(rest, step, point).improve(point)
        point = solve_for_movable(rest.holding(point, step > 0), point)
        rest = program = program.holding(point, step > 0)
    return point


def _round(program: Program, point: Point, step: Point) -> Point:
    """Round each variable in turn, up or down so as to undo the errors of those before it."""
    local = program.at(point)
    terms, slack = local.jacobians()
    jacobian = np.vstack([terms, slack[local.slack < _NEAR_DB]]).T
    choices = np.column_stack([snapped(point, step, how) for how in (np.floor, np.ceil)])
    rounded, error = point.copy(), np.zeros(jacobian.shape[1])
    for index in np.flatnonzero(step):
        moves = choices[index] - point[index]
        errors = error + np.outer(moves, jacobian[index])
        best = ((errors**2).sum(1) + (moves / program.scale[index]) ** 4).argmin()
        rounded[index], error = choices[index, best], errors[best]
    return rounded


class _Move(NamedTuple):
    """One step up or down of the variable with this index."""

    variable: int
    change: float


class _NeighborSearch:
    """A discrete local search: single steps are planned on a linear model, and checked exactly.

    It maximizes a merit function, which is the score less a penalty for each limit that is missed.
    """

    def __init__(self, program: Program, step: Point, point: Point) -> None:
        self.program, self.step = program, step
        jacobian = program.at(point).jacobians()[1][: program.equalities]
        self.leeway_db = abs(jacobian * step).max(1, initial=0)

    def misses(self, slack: Float[np.ndarray, "*moves limits"]) -> Float[np.ndarray, "..."]:
        """By how much each limit is missed. An equality may fall short by one step's effect."""
        misses, count = -slack, self.program.equalities
        misses[..., :count] = np.maximum(misses[..., :count], slack[..., :count] - self.leeway_db)
        return misses.clip(0)

    def improve(self, point: Point) -> Point:
        """The best point found from this one, under ever higher penalties."""
        for penalty in _PENALTIES:
            point = self._climb(point, penalty)
        return self._repair(point)

    def _climb(self, point: Point, penalty: float) -> Point:
        """Make planned moves while they raise the true merit. A plan that fails is halved."""
        for _ in range(_PASSES):
            merit, moves = self.true_merit(point, penalty), list(self._plan(point, penalty))
            while moves and self.true_merit(self._moved(point, moves), penalty) <= merit:
                moves = moves[: len(moves) // 2]
            if not moves:
                break
            point = self._moved(point, moves)
        return point

    def _repair(self, point: Point) -> Point:
        """Try to meet the limits that are still missed, where another limit blocks each move.

        One such move is forced, and the other variables then make room for it.
        """
        program, local = self.program, self.program.at(point)
        missed = self.misses(local.slack) > FEASIBLE_DB
        if not missed.any():
            return point
        variable, change = self._allowed_moves(point)
        slack = local.slack + local.jacobians()[1].T[variable] * change[:, None]
        for move in self.misses(slack)[:, missed].sum(1).argsort()[:_FORCED]:
            forced = self._moved(point, [_Move(variable[move], change[move])])
            held = np.arange(len(point)) == variable[move]
            rest = _NeighborSearch(program.holding(forced, held), self.step, forced)
            forced = rest._climb(forced, _PENALTIES[-1])
            if self.misses(program.at(forced).slack).max() <= FEASIBLE_DB:
                return forced
        return point

    def _allowed_moves(self, point: Point) -> tuple[Int[np.ndarray, " moves"], np.ndarray]:
        """The variable and the change of each step that stays within the bounds."""
        variable, change = np.tile(np.arange(len(point)), 2), np.append(self.step, -self.step)
        ends = (point[variable] + change).round(_DIGITS)
        lower, upper = self.program.lower[variable], self.program.upper[variable]
        allowed = (change != 0) & (lower <= ends) & (ends <= upper)
        return variable[allowed], change[allowed]

    def _moved(self, point: Point, moves: list[_Move]) -> Point:
        """A copy of the point after these moves."""
        moved = point.copy()
        for variable, change in moves:
            moved[variable] += change
        return snapped(moved, self.step)

    def true_merit(self, point: Point, penalty: float) -> float:
        """The merit of a point, from the program itself rather than a linear model."""
        local = self.program.at(point)
        return float(self._merit(local.terms, local.slack, penalty))

    def _merit(self, terms: np.ndarray, slack: np.ndarray, penalty: float) -> np.ndarray:
        """The soft score less the penalties, for one point or for each of several moves."""
        merit = -penalty * (self.misses(slack) - FEASIBLE_DB / 2).clip(0).sum(-1)
        signs = self.program.goal.signs
        return merit + sum(soft_minimum(sign * terms, _SOFTNESS_DB)[0] for sign in signs)

    def _plan(self, point: Point, penalty: float) -> Iterator[_Move]:
        """The best move on a linear model, the best after it, and so on. A variable moves once."""
        program, local = self.program, self.program.at(point)
        variable, change = self._allowed_moves(point)
        by_terms, by_slack = (rows.T[variable] * change[:, None] for rows in local.jacobians())
        terms, slack = local.terms, local.slack
        curvature_cost = (change / program.scale[variable]) ** 2 / 2
        for _ in range(min(_MOVES, len(variable))):
            merits = self._merit(terms + by_terms, slack + by_slack, penalty) - curvature_cost
            best = merits.argmax()
            if merits[best] <= self._merit(terms, slack, penalty):
                return
            yield _Move(variable[best], change[best])
            terms, slack = terms + by_terms[best], slack + by_slack[best]
            curvature_cost[variable == variable[best]] = np.inf
