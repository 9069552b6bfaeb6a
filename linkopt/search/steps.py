"""Putting an optimum on the steps that devices take, within every limit."""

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
"""Of the least term, so that lifting one of several equally bad ones counts."""
_PENALTIES = (1.0, 4.0, 30.0, 1000.0)
"""The price of a missed dB. A low one first lets a move pass a limit that the next one meets."""
_PASSES, _MOVES = 6, 60
_FORCED = 8
"""So many moves toward the missed limits are forced in turn, before they count as a conflict."""
_NEAR_DB = 0.5
"""Limits with more slack than this cannot be reached by rounding."""
_TRIES = ((0.0, False), (0.5, False), (0.5, True), (0.8, False), (0.8, True), (0.0, True))
"""The ways of `_in_turn`. Where limits bind, none is best on every link."""
_GOOD_SHARE = 0.4
"""No other way is tried after one that costs less than this share of the finest turn's step."""
_DIGITS = 9


def snapped(values: Point, step: Point, how: np.ufunc = np.rint) -> Point:
    """Values as whole multiples of their steps. A step of 0 leaves a value alone."""
    counts = how((values / np.where(step > 0, step, 1)).round(_DIGITS - 3))
    return np.where(step > 0, (counts * step).round(_DIGITS) + 0.0, values)


def put_on_steps(
    program: Program, start: Point, step: Point, turn: Int[np.ndarray, " variables"]
) -> tuple[Point, Float[np.ndarray, " limits"]]:
    """A good point near an optimum with each variable on its step, and its miss of each limit.

    Variables are rounded by their `turn`, and those left make up for it. An equality holds as
    nearly as one step allows, from below.
    """
    steps = [step * (turn == now) for now in np.unique(turn[step > 0])] or [step]
    polish, ends = _Polish(program, step, start), []
    good = polish.true_merit(start, 0) - _GOOD_SHARE * steps[-1].max()
    for room, careful in _TRIES if len(steps) > 1 else _TRIES[:1]:
        point = polish.finished(_in_turn(program, start, steps, room, careful))
        ends.append((polish.true_merit(point, _PENALTIES[-1]), point))
        if ends[-1][0] > good:
            break
    point = max(ends, key=lambda end: end[0])[1]
    return point, polish.misses(program.at(point).slack)


def _in_turn(
    program: Program, point: Point, steps: list[Point], room: float, careful: bool
) -> Point:
    """Round by each of `steps`, which are 0 on the variables of the other turns.

    Until the first turn is made up for, the last one's variables keep a share `room` of a step from
    their bounds, to be free to move either way. If `careful`, that turn meets the limits alone.
    """
    margin = np.minimum(room * steps[-1], (program.upper - program.lower) / 2)
    rest = replace(program, lower=program.lower + margin, upper=program.upper - margin)
    point = solve_for_movable(rest, point) if room else point
    for step in steps:
        point = _round(rest, point, step)
        if careful and step is steps[0]:
            point = _Polish(rest, step, point).finished(point)
        point = solve_for_movable(rest.holding(point, step > 0), point)
        rest = program = program.holding(point, step > 0)
    return point


def _round(program: Program, point: Point, step: Point) -> Point:
    """Round each variable in turn, up or down so as to undo the errors of those before it."""
    local = program.at(point)
    terms, slack = local.jacobians()
    slopes = np.vstack([terms, slack[local.slack < _NEAR_DB]]).T
    choices = np.column_stack([snapped(point, step, how) for how in (np.floor, np.ceil)])
    rounded, error = point.copy(), np.zeros(slopes.shape[1])
    for index in np.flatnonzero(step):
        moves = choices[index] - point[index]
        errors = error + np.outer(moves, slopes[index])
        best = ((errors**2).sum(1) + (moves / program.scale[index]) ** 4).argmin()
        rounded[index], error = choices[index, best], errors[best]
    return rounded


class _Move(NamedTuple):
    variable: int
    change: float


class _Polish:
    """Single steps up or down, chosen on a linear model and checked on the problem itself."""

    def __init__(self, program: Program, step: Point, point: Point) -> None:
        self.program, self.step = program, step
        slopes = program.at(point).jacobians()[1][: program.equalities]
        self.leeway_db = abs(slopes * step).max(1, initial=0)

    def misses(self, slack: Float[np.ndarray, "*moves limits"]) -> Float[np.ndarray, "..."]:
        """By how much each limit is missed. The slack of an equality is what is left below it."""
        misses, count = -slack, self.program.equalities
        misses[..., :count] = np.maximum(misses[..., :count], slack[..., :count] - self.leeway_db)
        return misses.clip(0)

    def finished(self, point: Point) -> Point:
        for penalty in _PENALTIES:
            point = self.run(point, penalty)
        return self.repair(point)

    def run(self, point: Point, penalty: float) -> Point:
        for _ in range(_PASSES):
            merit, moves = self.true_merit(point, penalty), list(self._plan(point, penalty))
            while moves and self.true_merit(self._moved(point, moves), penalty) <= merit:
                moves = moves[: len(moves) // 2]
            if not moves:
                break
            point = self._moved(point, moves)
        return point

    def repair(self, point: Point) -> Point:
        """Where one limit blocks each move toward another, force one and let the rest make room."""
        program, local = self.program, self.program.at(point)
        missed = self.misses(local.slack) > FEASIBLE_DB
        if not missed.any():
            return point
        variable, change = self._open_moves(point)
        slack = local.slack + local.jacobians()[1].T[variable] * change[:, None]
        for move in self.misses(slack)[:, missed].sum(1).argsort()[:_FORCED]:
            forced = self._moved(point, [_Move(variable[move], change[move])])
            held = np.arange(len(point)) == variable[move]
            rest = _Polish(program.holding(forced, held), self.step, forced)
            forced = rest.run(forced, _PENALTIES[-1])
            if self.misses(program.at(forced).slack).max() <= FEASIBLE_DB:
                return forced
        return point

    def _open_moves(self, point: Point) -> tuple[Int[np.ndarray, " moves"], np.ndarray]:
        """The variable and the change of each step that stays within the bounds."""
        variable, change = np.tile(np.arange(len(point)), 2), np.append(self.step, -self.step)
        ends = (point[variable] + change).round(_DIGITS)
        lower, upper = self.program.lower[variable], self.program.upper[variable]
        open_ = (change != 0) & (lower <= ends) & (ends <= upper)
        return variable[open_], change[open_]

    def _moved(self, point: Point, moves: list[_Move]) -> Point:
        moved = point.copy()
        for variable, change in moves:
            moved[variable] += change
        return snapped(moved, self.step)

    def true_merit(self, point: Point, penalty: float) -> float:
        local = self.program.at(point)
        return float(self._merit(local.terms, local.slack, penalty))

    def _merit(self, terms: np.ndarray, slack: np.ndarray, penalty: float) -> np.ndarray:
        merit = -penalty * (self.misses(slack) - FEASIBLE_DB / 2).clip(0).sum(-1)
        signs = self.program.goal.signs
        return merit + sum(soft_minimum(sign * terms, _SOFTNESS_DB)[0] for sign in signs)

    def _plan(self, point: Point, penalty: float) -> Iterator[_Move]:
        """The best move, then the best after it, and so on. No variable moves twice."""
        program, local = self.program, self.program.at(point)
        variable, change = self._open_moves(point)
        by_terms, by_slack = (rows.T[variable] * change[:, None] for rows in local.jacobians())
        terms, slack = local.terms, local.slack
        toll = (change / program.scale[variable]) ** 2 / 2
        for _ in range(min(_MOVES, len(variable))):
            merits = self._merit(terms + by_terms, slack + by_slack, penalty) - toll
            best = merits.argmax()
            if merits[best] <= self._merit(terms, slack, penalty):
                return
            yield _Move(variable[best], change[best])
            terms, slack = terms + by_terms[best], slack + by_slack[best]
            toll[variable == variable[best]] = np.inf
