"""Local searches of a problem: over all its variables, or over straight launches alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import InputError
from linkopt.search.problem import Problem
from linkopt.search.solvers import solve
from linkopt.search.solvers.program import Linearization, Point, Program, Solution, memoized, placed
from linkopt.spec.sections import even_density_db

_MAX_TILT_DB = 60.0
"""Across the band. It only keeps a straight launch finite, and lies beyond any optimum."""
_LEVEL_AND_TILT_SCALES_DB = (1.5, 5.0)
"""The changes of a straight launch's level and tilt that cost about half a dB near an optimum."""
_STRAIGHT_ITERATIONS, _STRAIGHT_ACCURACY_DB = 50, 2e-3
"""Baselines are printed to 0.01 dB, so their search may stop sooner than the main one."""
_LEAST_MULTIPLIER, _LEAST_GRADIENT = 1e-3, 1e-5
"""A limit, or a variable's bound, takes part in a conflict above these. Less is rounding."""


class LocalOptimum(NamedTuple):
    """Where one local search ended."""

    problem: Problem
    point: Point
    solution: Solution
    """The solver's account of it, in the variables that moved."""
    least_score: float = -np.inf
    """Below this score, a point would lose something else, such as a channel's mode."""
    rivals: tuple["LocalOptimum", ...] = ()
    """Optima that it beat, but which may lose less when they are put on steps."""

    @property
    def feasible(self) -> bool:
        return self.solution.feasible

    @property
    def score(self) -> float:
        """Minus infinity where no point meets the limits."""
        return self.solution.score if self.feasible else -np.inf

    @property
    def gsnr_db(self) -> Float[np.ndarray, " channels"]:
        return self.problem.outputs(self.point)["gsnr_db"]

    @property
    def multipliers(self) -> Float[np.ndarray, " channels"]:
        """For an objective with a term per channel: the score lost if that term falls by 1."""
        multipliers = np.zeros(len(self.problem.targets.counted))
        if self.feasible:
            multipliers[self.problem.counted] = self.solution.multipliers.terms[0]
        return multipliers

    def program(self) -> Program:
        """Its problem, with all free variables moving from here."""
        return self.problem.program(self.point, self.problem.variables.free)

    def conflict(self) -> InputError:
        """For a search that found no point within the limits: the error that names them."""
        problem, solution, variables = self.problem, self.solution, self.problem.variables
        gradient = np.zeros(len(self.point))
        if len(solution.gradient) == variables.free.sum():
            gradient[variables.free] = solution.gradient
        texts = problem.limits.named(abs(solution.multipliers.limits) > _LEAST_MULTIPLIER)
        texts += variables.reached(self.point, abs(gradient) > _LEAST_GRADIENT) + variables.held()
        return InputError(
            f"{problem.link.where()}: these limits conflict; at best they are missed by "
            f"{solution.violation:.2f} dB:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + "Relax one of them, or change the gains or losses before the amplifiers named."
        )


class LocalSearch:
    """Runs a solver over every free variable, and counts its iterations.

    Args:
        starts: A search that is given no start begins at the best of these points.
        max_iterations: Of each run, or None for the solver's own limit.
    """

    def __init__(self, starts: Sequence[Point], max_iterations: int | None) -> None:
        self.starts, self.max_iterations, self.iterations = starts, max_iterations, 0

    def __call__(
        self, problem: Problem, start: LocalOptimum | None = None, *, quick: bool = False
    ) -> LocalOptimum:
        """Find a local optimum. A `quick` search leaves the settings of a large link alone."""
        starts = [start.point] if start else self.starts
        best_start = sorted(starts, key=problem.rate)[-1] if len(starts) > 1 else starts[0]
        program, values, whole_point = self._program(problem, best_start, quick)
        solution = solve(program, values, self.max_iterations)
        self.iterations += solution.iterations
        return LocalOptimum(problem, whole_point(solution.point), solution)

    def _program(
        self, problem: Problem, start: Point, quick: bool
    ) -> tuple[Program, Point, Callable[[Point], Point]]:
        """A program, its values at `start`, and the whole point that any values stand for."""
        variables = problem.variables
        base, moves = np.clip(start, variables.lower, variables.upper), variables.free
        if quick and problem.large:
            moves = moves & variables.is_launch
        return problem.program(base, moves), base[moves], partial(placed, base, moves)


class StraightSearch(LocalSearch):
    """Searches launches whose density is flat or, if `tilted`, a straight line over frequency.

    Each channel is cut off at its own limits, and the settings stay as given.
    """

    def __init__(self, start: Point, *, tilted: bool) -> None:
        super().__init__([start], _STRAIGHT_ITERATIONS)
        self.size = 1 + tilted

    def _program(
        self, problem: Problem, start: Point, quick: bool
    ) -> tuple[Program, Point, Callable[[Point], Point]]:
        variables, frequency_thz = problem.variables, problem.link.frequency_thz
        launch, even_db = variables.is_launch, even_density_db(problem.link.baud_gbd)
        lower, upper = variables.lower[launch], variables.upper[launch]
        ramp = (frequency_thz - frequency_thz.mean()) / (np.ptp(frequency_thz) or 1)
        shapes = np.array([np.ones(len(ramp)), ramp])[: self.size]

        def whole_point(values: Point) -> Point:
            return placed(variables.given, launch, np.clip(even_db + values @ shapes, lower, upper))

        def at(values: Point) -> Linearization:
            point, directions = whole_point(values), np.zeros((self.size, len(start)))
            uncut = (point[launch] == even_db + values @ shapes) & (lower < upper)
            directions[:, launch] = shapes * uncut
            return problem.linearize_along(point, directions)

        program = Program(
            at=memoized(at),
            goal=problem.objective.goal,
            lower=np.array([(lower - even_db).min(), -_MAX_TILT_DB])[: self.size],
            upper=np.array([(upper - even_db).max(), _MAX_TILT_DB])[: self.size],
            scale=np.array(_LEVEL_AND_TILT_SCALES_DB[: self.size]),
            equalities=problem.limits.equalities,
            accuracy_db=_STRAIGHT_ACCURACY_DB,
        )
        uncut = (start[launch] != lower) & (start[launch] != upper)
        uncut |= not uncut.any()
        nearest = np.linalg.lstsq(shapes.T[uncut], (start[launch] - even_db)[uncut])[0]
        return program, nearest, whole_point
