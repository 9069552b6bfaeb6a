"""Solving a nonlinear program: the choice of a solver, its restarts, and a feasible start."""

from dataclasses import replace

import numpy as np

from edfa_jax.threads import one_thread
from linkopt.objectives.base import Goal
from linkopt.search.solvers import augmented_lagrangian, slsqp
from linkopt.search.solvers.program import (
    FEASIBLE_DB,
    Linearization,
    Multipliers,
    Point,
    Program,
    Solution,
    SolverModule,
    placed,
    without_search,
)

MANY_VARIABLES = 400
"""Above this many variables, whole Jacobians cost more than they save, since SLSQP's time grows
with the cube of their number. The chosen value holds 96 channels with three equalizers."""
_RUNS = 6
"""The most runs of a solver in one search. Chosen to bound the time of a search that stalls."""
_STALLED_DB = 1e-6
"""A restart that gains less than this has stalled. It is below what single precision resolves."""
_FEASIBILITY_STRIDE = 3.0
"""The search for a feasible point multiplies the variables' scales by this. Chosen above 1 because
the slack has less curvature than the terms, so that longer steps are safe."""
_FEASIBILITY_SHARE = 5
"""One run of that search may take a solver's iterations divided by this. Chosen so that limits in
conflict are reported sooner than a search would end."""


def is_large(variables: int) -> bool:
    """Whether a program of this size goes to the solver that needs no whole Jacobians."""
    return variables > MANY_VARIABLES


def solve(program: Program, start: Point, max_iterations: int | None = None) -> Solution:
    """Find a local optimum of a program.

    Args:
        program: What to solve.
        start: The point to start from. It need not meet the limits.
        max_iterations: The most iterations of all runs together. The default is the solver's own.

    Returns:
        The best solution found. Where no point meets the limits, it is not feasible, and the limits
        in conflict are those with multipliers.
    """
    solver = _solver(start)
    start = np.clip(start, program.lower, program.upper)
    allowed = max_iterations or solver.ITERATIONS
    with one_thread():
        best = _with_restarts(solver, program, start, allowed)
        # Corners and ridges that stop SLSQP are smooth to the other solver.
        for point in (start, best.point) if solver is slsqp and best.feasible else ():
            if best.converged or best.iterations >= allowed:
                break
            other = _with_restarts(augmented_lagrangian, program, point, allowed - best.iterations)
            chosen = other if _beats(program, other, best) else best
            best = chosen._replace(iterations=best.iterations + other.iterations)
    return best


def solve_for_movable(program: Program, point: Point) -> Point:
    """Solve for the variables whose bounds let them move. The others stay as in `point`."""
    moves = program.lower < program.upper
    if not moves.any():
        return point

    def at(values: Point) -> Linearization:
        local = program.at(placed(point, moves, values))
        return Linearization(*local[:2], lambda *weights: local.vjp(*weights)[..., moves])

    lower, upper, scale = (row[moves] for row in (program.lower, program.upper, program.scale))
    fewer = replace(program, at=at, lower=lower, upper=upper, scale=scale)
    return placed(point, moves, solve(fewer, point[moves]).point)


def within_limits(program: Program, point: Point) -> Point | None:
    """The point if it meets the limits, or else one near it that does. None if none is found."""
    if program.violation(program.at(point)) <= FEASIBLE_DB:
        return point
    with one_thread():
        restored = _find_feasible(_solver(point), program, point)
    return restored.point if restored.feasible else None


def _solver(start: Point) -> SolverModule:
    """The solver for a program with as many variables as this point has."""
    return augmented_lagrangian if is_large(len(start)) else slsqp


def _with_restarts(
    solver: SolverModule, program: Program, point: Point, iterations: int
) -> Solution:
    """Run a solver, and again from where it stops, until it converges or gains no more.

    A run that would start outside the limits is first brought inside them.
    """
    best, spent = None, 0
    for run in range(_RUNS):
        if program.violation(program.at(point)) > FEASIBLE_DB:
            restored = _find_feasible(solver, program, point)
            if not restored.feasible:
                best = best or restored
                break
            point = restored.point
        best = best or without_search(program, point)
        found = _run(solver, program, point, iterations - spent, first=run == 0)
        point, spent = found.point, spent + found.iterations
        stalled = run > 0 and found.feasible and found.score < best.score + _STALLED_DB
        best = found if _beats(program, found, best) else best
        if best.converged or stalled or spent >= iterations:
            break
    assert best is not None
    return best._replace(iterations=spent)


def _beats(program: Program, found: Solution, best: Solution) -> bool:
    """Whether `found` should replace `best`. If it has converged, it may be a little worse."""
    return found.feasible and found.score > best.score - found.converged * program.tolerance_db


def _run(
    solver: SolverModule, program: Program, start: Point, iterations: int, first: bool
) -> Solution:
    """Run a solver once, unless no variable can move."""
    if (program.lower == program.upper).all():
        held = without_search(program, start)
        return held._replace(converged=held.feasible)
    return solver.search(program, start, iterations, first)


def _find_feasible(solver: SolverModule, program: Program, start: Point) -> Solution:
    """Find a point within the limits, by raising the least slack to 0 (a phase-one search)."""
    feasibility, iterations = _feasibility_program(program), solver.ITERATIONS // _FEASIBILITY_SHARE
    found = _run(solver, feasibility, start, iterations, first=False)
    for _ in range(_RUNS):
        if found.converged:
            break
        again = _run(solver, feasibility, found.point, iterations, first=False)
        if again.score <= found.score:
            break
        found = again
    multipliers = Multipliers(
        found.multipliers.terms[:, :0], _by_limit(found.multipliers.terms[0], program.equalities)
    )
    return found._replace(
        score=-np.inf, violation=-found.score, converged=False, multipliers=multipliers
    )


def _feasibility_program(program: Program) -> Program:
    """A program with no limits, whose score is 0 where this program's limits are met.

    Its terms are the slack, the equalities' slack negated, and a constant 0.
    """
    count = program.equalities

    def at(point: Point) -> Linearization:
        local = program.at(point)

        def vjp(weights: np.ndarray, _: np.ndarray) -> np.ndarray:
            nothing = np.zeros((*weights.shape[:-1], len(local.terms)))
            return local.vjp(nothing, _by_limit(weights, count))

        return Linearization(
            np.concatenate([local.slack, -local.slack[:count], [0]]), np.zeros(0), vjp
        )

    return replace(
        program,
        at=at,
        goal=Goal.MAX_MIN,
        scale=program.scale * _FEASIBILITY_STRIDE,
        equalities=0,
        tolerance_db=FEASIBLE_DB / 5,
        accuracy_db=FEASIBLE_DB / 25,
        enough=-FEASIBLE_DB / 2,
    )


def _by_limit(weights: np.ndarray, equalities: int) -> np.ndarray:
    """Turn weights of a feasibility program's terms into weights of the original limits."""
    limits = weights[..., : -equalities - 1].copy()
    limits[..., :equalities] -= weights[..., -equalities - 1 : -1]
    return limits
