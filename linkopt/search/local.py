"""Local searches of a problem: over all its variables, or over straight launches alone.

Each turns the `Problem` into a nonlinear program and hands that to a solver. The straight launches,
flat or tilted over frequency, are the baselines that results are compared with.
"""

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
"""The most tilt of a straight launch across the band. Chosen to lie beyond any optimum."""
_LEVEL_AND_TILT_SCALES_DB = (1.5, 5.0)
"""The changes of a straight launch's level and tilt that cost about half a dB near an optimum."""
_STRAIGHT_ITERATIONS, _STRAIGHT_ACCURACY_DB = 50, 2e-3
"""Baselines are printed to 0.01 dB, so their search may stop sooner than the main one."""
_LEAST_MULTIPLIER, _LEAST_GRADIENT = 1e-3, 1e-5
"""A limit takes part in a conflict if its multiplier exceeds the first, and a variable's bound if
its gradient exceeds the second. Both were chosen to lie above rounding errors."""


class LocalOptimum(NamedTuple):
    """Where one local search ended."""

    problem: Problem
    point: Point
    solution: Solution
    """What the solver returned. Its point holds only the variables that moved."""
    least_score: float = -np.inf
    """Below this score, a point would lose something else, such as a channel's mode."""
    alternatives: tuple["LocalOptimum", ...] = ()
    """Other optima that scored less, but may lose less when rounded to the devices' steps."""

    @property
    def feasible(self) -> bool:
        """Whether the point meets every limit."""
        return self.solution.feasible

    @property
    def score(self) -> float:
        """The objective's score, or minus infinity if the point misses a limit."""
        return self.solution.score if self.feasible else -np.inf

    @property
    def gsnr_db(self) -> Float[np.ndarray, " channels"]:
        """Each channel's GSNR at the point."""
        return self.problem.outputs(self.point)["gsnr_db"]

    @property
    def multipliers(self) -> Float[np.ndarray, " channels"]:
        """The Lagrange multiplier of each channel's term: the score lost if it falls by 1 dB."""
        multipliers = np.zeros(len(self.problem.targets.counted))
        if self.feasible:
            multipliers[self.problem.counted] = self.solution.multipliers.terms[0]
        return multipliers

    def program(self) -> Program:
        """The problem as a nonlinear program, in which all free variables move."""
        return self.problem.program(self.point, self.problem.variables.free)

    def conflict(self) -> InputError:
        """The error that names the limits in conflict, for a search that could not meet them."""
        problem, solution, variables = self.problem, self.solution, self.problem.variables
        gradient = np.zeros(len(self.point))
        if len(solution.gradient) == variables.free.sum():
            gradient[variables.free] = solution.gradient
        limits, chosen = problem.limits, abs(solution.multipliers.limits) > _LEAST_MULTIPLIER
        texts = limits.named(chosen, problem.outputs(self.point))
        texts += variables.reached(self.point, abs(gradient) > _LEAST_GRADIENT) + variables.held()
        missed = f"; at best they are missed by {solution.violation:.2f} dB"
        return InputError(
            f"{problem.link.where()}: these limits conflict{missed * limits.in_db(chosen)}:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + limits.advice(chosen)
        )


class LocalSearch:
    """Runs a solver over every free variable, and counts its iterations.

    Args:
        starts: A search that is given no start begins at the best of these points.
        max_iterations: Of each run, or None for the solver's own limit.
    """

    def __init__(self, starts: Sequence[Point], max_iterations: int | None) -> None:
        self.starts, self.max_iterations, self.iterations = starts, max_iterations, 0

    @property
    def is_spent(self) -> bool:
        """Whether its runs together have taken the iterations that one run may."""
        return self.iterations >= (self.max_iterations or np.inf)

    def __call__(
        self, problem: Problem, start: LocalOptimum | None = None, *, quick: bool = False
    ) -> LocalOptimum:
        """Find a local optimum of a problem, from an earlier optimum or else from the best start.

        A `quick` search of a large problem moves only the launch.
        """
        starts = [start.point] if start else self.starts
        best_start = sorted(starts, key=problem.rate)[-1] if len(starts) > 1 else starts[0]
        program, values, whole_point = self._program(problem, best_start, quick)
        solution = solve(program, values, self.max_iterations)
        self.iterations += solution.iterations
        return LocalOptimum(problem, whole_point(solution.point), solution)

    def _program(
        self, problem: Problem, start: Point, quick: bool
    ) -> tuple[Program, Point, Callable[[Point], Point]]:
        """The program to solve, its start, and a function from its values to a whole point."""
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

    @property
    def is_spent(self) -> bool:
        """Never, since each run has its own few iterations."""
        return False

    def _program(
        self, problem: Problem, start: Point, quick: bool
    ) -> tuple[Program, Point, Callable[[Point], Point]]:
        """A program whose variables are the launch's level and any tilt, both in dB."""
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
