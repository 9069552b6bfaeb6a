"""Constrained max-min and leveling problems, solved by SLSQP with exact Jacobians."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from edfa_jax.threads import one_thread
from linkopt.objectives import Goal

FEASIBLE_DB = 5e-4
"""A limit that is missed by less is met. Single precision resolves about 1e-5 dB."""
_ACCURACY_DB = 1e-4
_ROUNDS = 6
# SLSQP holds the sum of all violations to its one accuracy, so each kind of row has a weight.
_TERM_WEIGHT, _LIMIT_WEIGHT = 0.02, 0.3
_BOUND_STEP = 10.0
_NEAR_DB = 3.0


class Local(NamedTuple):
    """A problem's values at one point, and their Jacobians."""

    terms: np.ndarray
    slack: np.ndarray
    """Each limit is met where this is 0 or more."""
    term_slopes: np.ndarray
    slack_slopes: np.ndarray


@dataclass(frozen=True)
class Program:
    """A problem in the solver's terms. All values are in dB, or scaled like it."""

    linearize: Callable[[np.ndarray], Local]
    goal: Goal
    lower: np.ndarray
    upper: np.ndarray
    step: np.ndarray
    """The change of each variable that costs about half a dB near the optimum."""
    equalities: int = 0
    """So many of the first limits must hold exactly."""
    tolerance_db: float = 2e-3
    """It has converged when a local model promises less than this."""

    def violation(self, local: Local) -> float:
        """The worst miss of a limit, or 0."""
        surplus = local.slack[: self.equalities]
        return float(max(-local.slack.min(initial=0), surplus.max(initial=0)))


class Solution(NamedTuple):
    """Where a search ended. If it is not feasible, this is the point that misses by least."""

    point: np.ndarray
    score: float
    violation: float
    converged: bool
    iterations: int
    pressure: np.ndarray
    """Each term's multiplier: how much it holds the score back."""
    pull: np.ndarray
    """The score's slope along each variable, with the limits priced in."""

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBLE_DB


def solve(program: Program, start: np.ndarray, max_iterations: int) -> Solution:
    """Search from `start`, and again from where a search stalls.

    Where no point meets the limits, `pressure` is per limit and names those in conflict.
    """
    with one_thread():
        point, spent = np.clip(start, program.lower, program.upper), 0
        best = None
        for attempt in range(_ROUNDS):
            if program.violation(program.linearize(point)) > FEASIBLE_DB:
                restored = _restore(program, point)
                if not restored.feasible:
                    best = best or restored
                    break
                point = restored.point
            best = best or _standing(program, point)
            found = _search(program, point, max_iterations - spent, hopeful=attempt == 0)
            point, spent = found.point, spent + found.iterations
            gain_db = found.score - best.score if found.feasible else -np.inf
            if gain_db > (-program.tolerance_db if found.converged else 0):
                best = found
            stalled = attempt > 0 and found.feasible and gain_db < 1e-6
            if best.converged or stalled or spent >= max_iterations:
                break
    assert best is not None
    return best._replace(iterations=spent)


def _standing(program: Program, point: np.ndarray) -> Solution:
    """A point as it is, with no search."""
    local = program.linearize(point)
    least = 1.0 * (local.terms == local.terms.min())
    score, violation = program.goal.score(local.terms), program.violation(local)
    return Solution(point, score, violation, False, 0, least, 0 * point)


def _restore(program: Program, start: np.ndarray) -> Solution:
    """Find a point within the limits, by raising the least slack to 0."""
    count = program.equalities

    def linearize(point: np.ndarray) -> Local:
        local = program.linearize(point)
        terms = np.concatenate([local.slack, -local.slack[:count], [0]])
        slopes = local.slack_slopes
        slopes = np.vstack([slopes, -slopes[:count], np.zeros(len(point))])
        return Local(terms, terms[:0], slopes, slopes[:0])

    relaxed = replace(program, linearize=linearize, goal=Goal.RAISE, equalities=0)
    relaxed = replace(relaxed, step=program.step * 3, tolerance_db=FEASIBLE_DB / 5)
    found = _search(relaxed, start, 200, enough=-FEASIBLE_DB / 2)
    for _ in range(_ROUNDS):
        if found.converged:
            break
        again = _search(relaxed, found.point, 200, enough=-FEASIBLE_DB / 2)
        if again.score <= found.score:
            break
        found = again
    pressure = found.pressure[: -count - 1].copy()
    pressure[:count] += found.pressure[-count - 1 : -1]
    return found._replace(score=-np.inf, violation=-found.score, converged=False, pressure=pressure)


def _search(
    program: Program,
    start: np.ndarray,
    iterations: int,
    enough: float = np.inf,
    hopeful: bool = False,
) -> Solution:
    """One run of SLSQP, on scaled variables and with a bound on each side of the terms.

    A `hopeful` run leaves out the variables' distant limits, which take half of SLSQP's time, and
    stops if it crosses one.
    """
    size, step, count = len(start), program.step, program.equalities
    first = program.linearize(start)
    if (program.lower == program.upper).all():
        standing = _standing(program, start)
        return standing._replace(converged=standing.feasible)
    signs = np.array([1.0, -1.0][: 1 if program.goal is Goal.RAISE else 2])
    if len(first.terms) == 1 and program.goal is Goal.RAISE:
        signs = signs[:0]
    bounds = np.array([(sign * first.terms).min() for sign in signs])
    aim = np.concatenate([np.zeros(size), np.full(len(signs), -_BOUND_STEP)])
    bound_slopes = np.repeat(-_BOUND_STEP * np.eye(len(signs)), len(first.terms), axis=0)
    if program.goal is Goal.LEVEL:
        enough = -program.tolerance_db / 2

    def point(u: np.ndarray) -> np.ndarray:
        return np.clip(start + step * u[:size], program.lower, program.upper)

    def local(u: np.ndarray) -> Local:
        return program.linearize(point(u))

    def cost(u: np.ndarray) -> float:
        return aim @ u if len(signs) else -local(u).terms[0]

    def cost_slopes(u: np.ndarray) -> np.ndarray:
        return aim if len(signs) else -local(u).term_slopes[0] * step

    def rows(u: np.ndarray) -> np.ndarray:
        here = local(u)
        above = np.outer(signs, here.terms) - (bounds + _BOUND_STEP * u[size:])[:, None]
        return np.concatenate([_LIMIT_WEIGHT * here.slack, _TERM_WEIGHT * above.ravel()])

    def row_slopes(u: np.ndarray) -> np.ndarray:
        here, limits = local(u), len(first.slack)
        slopes = np.zeros((limits + len(bound_slopes), len(u)))
        slopes[:limits, :size] = here.slack_slopes * (_LIMIT_WEIGHT * step)
        signed = signs[:, None, None] * (here.term_slopes * (_TERM_WEIGHT * step))
        slopes[limits:, :size] = signed.reshape(-1, size)
        slopes[limits:, size:] = _TERM_WEIGHT * bound_slopes
        return slopes

    def done(u: np.ndarray) -> bool:
        here = local(u)
        return program.goal.score(here.terms) >= enough and program.violation(here) <= FEASIBLE_DB

    def stop_if_done(u: np.ndarray) -> None:
        if done(u) or (u < low - 1e-9).any() or (u > high + 1e-9).any():
            raise StopIteration

    kinds = [("eq", slice(count))] * bool(count) + [("ineq", slice(count, None))]
    free = np.full(len(signs), np.inf)
    low = np.append((program.lower - start) / step, -free)
    high = np.append((program.upper - start) / step, free)
    box = np.column_stack([low, high])
    if hopeful and size > 2:
        box[:size] = np.where(
            abs(box[:size]) * step[:, None] < _NEAR_DB, box[:size], [-np.inf, np.inf]
        )
    found = minimize(
        cost,
        np.zeros(len(aim)),
        jac=cost_slopes,
        method="SLSQP",
        bounds=Bounds(*box.T),
        constraints=[
            {"type": kind, "fun": lambda u, s=s: rows(u)[s], "jac": lambda u, s=s: row_slopes(u)[s]}
            for kind, s in kinds
        ],
        callback=stop_if_done,
        options={"ftol": min(_ACCURACY_DB, program.tolerance_db / 5), "maxiter": iterations},
    )
    u, prices = np.nan_to_num(found.x), np.nan_to_num(found.multipliers)
    u = np.clip(u, low, high)
    here = local(u)
    violation = program.violation(here)

    # The optimality conditions decide on convergence, whatever SLSQP's own reason for stopping.
    tight = u.copy()
    tight[size:] = ([(sign * here.terms).min() for sign in signs] - bounds) / _BOUND_STEP
    pull = prices @ row_slopes(u) - cost_slopes(u)
    move = np.clip(pull, low - u, high - u)
    promise_db = move @ (pull - move / 2) + abs(prices * rows(tight)).sum()
    converged = done(u) or (violation <= FEASIBLE_DB and promise_db < program.tolerance_db)
    pressure = _TERM_WEIGHT * prices[len(here.slack) :]
    score = program.goal.score(here.terms)
    return Solution(point(u), score, violation, converged, found.nit, pressure, pull[:size] / step)
