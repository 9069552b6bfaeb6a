"""Local searches of a problem: over all its variables, or over straight launches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import total_dbm
from linkopt.objectives.base import Attempt, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.search.problem import Aim, Problem
from linkopt.search.solvers import solve
from linkopt.search.solvers.program import Local, Point, Program, Solution, placed
from linkopt.spec.sections import even_density_db

_MAX_TILT_DB = 60.0
_LINE_SCALES_DB = (1.5, 5.0)
_LINE_ITERATIONS = 50
_LINE_ACCURACY_DB = 2e-3


class Space(NamedTuple):
    """A program, where to start it, and the whole point that its values stand for."""

    program: Program
    start: Point
    point: Callable[[Point], Point]


class Climber:
    """The `Climb` over every free variable. It begins at the best of `starts`."""

    def __init__(self, problem: Problem, starts: Sequence[Point], iterations: int | None) -> None:
        self.problem, self.starts, self.max_iterations = problem, starts, iterations
        self.iterations = 0
        self._nearest: tuple[Point, Solution] | None = None

    def __call__(
        self,
        objective: Objective,
        wishes: Wishes,
        start: Attempt | None = None,
        *,
        quick: bool = False,
    ) -> Attempt:
        problem, aim = self.problem, self.problem.aim(objective, wishes)
        starts = [start.point] if start else self.starts
        if len(starts) > 1:
            starts = sorted(starts, key=lambda point: problem.judge(aim, point))
        space = self._space(aim, starts[-1], quick)
        solution = solve(space.program, space.start, self.max_iterations)
        point, prices = (
            space.point(solution.point),
            np.zeros(max(len(wishes.counted), aim.terms[-1] + 1)),
        )
        self.iterations += solution.iterations
        if solution.feasible:
            prices[aim.terms] = solution.prices.terms[0]
        else:
            self._nearest = (point, solution)
        gsnr_db = problem.outputs(aim, point)[problem.rows.gsnr]
        score = solution.score if solution.feasible else -np.inf
        return Attempt(objective, wishes, point, score, solution.converged, gsnr_db, prices)

    def conflict(self) -> InputError:
        """Why the last search that failed found no point within the limits."""
        assert self._nearest
        point, solution = self._nearest
        pull, free = np.zeros(len(point)), self.problem.variables.free
        if len(solution.pull) == free.sum():
            pull[free] = solution.pull
        return self.problem.conflict(point, solution.violation, solution.prices.limits, pull)

    def _space(self, aim: Aim, start: Point, quick: bool) -> Space:
        variables = self.problem.variables
        base, moves = np.clip(start, variables.lower, variables.upper), variables.free
        if quick and self.problem.large:
            moves = moves & variables.is_launch
        program = self.problem.moving(aim, base, moves)
        return Space(program, base[moves], partial(placed, base, moves))


class _LineClimber(Climber):
    """The `Climb` over launches whose density is flat, or straight, up to the channels' limits."""

    def __init__(self, problem: Problem, start: Point, *, tilted: bool) -> None:
        super().__init__(problem, [start], _LINE_ITERATIONS)
        frequency_thz = problem.link.frequency_thz
        ramp = (frequency_thz - frequency_thz.mean()) / (np.ptp(frequency_thz) or 1)
        self.shapes = np.array([np.ones(len(ramp)), ramp])[: 1 + tilted]
        self.even_db = even_density_db(problem.link.baud_gbd)

    def _space(self, aim: Aim, start: Point, quick: bool) -> Space:
        problem, variables, shapes = self.problem, self.problem.variables, self.shapes
        size, channels = shapes.shape
        lower, upper = variables.lower[:channels], variables.upper[:channels]

        def point(line: Point) -> Point:
            launch_dbm = np.clip(self.even_db + line @ shapes, lower, upper)
            return np.append(launch_dbm, variables.given[channels:])

        def at(line: Point) -> Local:
            here, directions = point(line), np.zeros((size, len(start)))
            uncut = (here[:channels] == self.even_db + line @ shapes) & (lower < upper)
            directions[:, :channels] = shapes * uncut
            return problem.along(aim, here, directions)

        levels_db = (lower - self.even_db).min(), (upper - self.even_db).max()
        box = np.column_stack([levels_db, (-_MAX_TILT_DB, _MAX_TILT_DB)])[:, :size]
        program = problem.program(aim, at, *box, np.array(_LINE_SCALES_DB[:size]))
        program = replace(program, accuracy_db=_LINE_ACCURACY_DB)
        return Space(program, self._line_of(start[:channels], lower, upper), point)

    def _line_of(self, launch_dbm: Point, lower: Point, upper: Point) -> Point:
        uncut = (launch_dbm != lower) & (launch_dbm != upper)
        uncut |= not uncut.any()
        return np.linalg.lstsq(self.shapes.T[uncut], (launch_dbm - self.even_db)[uncut])[0]


def best_lines(problem: Problem) -> dict[str, Point]:
    """The best flat launch and the best straight one, with the given settings."""
    link, objective, start = problem.link, problem.objective, problem.variables.given.copy()
    even_db, lit = even_density_db(link.baud_gbd), link.loading.lit
    total = total_dbm(link.launch_dbm[lit]) if problem.total_dbm is None else problem.total_dbm
    start[: len(lit)] = even_db + total - total_dbm(even_db[lit])
    flat = objective.search(_LineClimber(problem, start, tilted=False), problem.wishes).point
    tilted = objective.search(_LineClimber(problem, flat, tilted=True), problem.wishes).point
    aim = problem.aim(objective, problem.wishes)
    level, sloped = problem.judge(aim, flat), problem.judge(aim, tilted)
    return {
        "flat": flat,
        "level_and_tilt": flat if level.meets_limits and level > sloped else tilted,
    }
