"""Which total launch to search at, where the link states none."""

from typing import NamedTuple

import numpy as np

from edfa_jax.units import total_dbm
from linkopt.objectives.base import Attempt, Goal
from linkopt.search.climbing import Climber, best_lines
from linkopt.search.problem import Problem
from linkopt.search.solvers.program import Point
from linkopt.search.variables import CEILING_DBM, FLOOR_DBM

_SAME_DB = 0.005
"""Scores that differ by less are equal, and a spread below it counts as none."""
_FAR_DB = 10.0
_AT_CEILING_DB = 0.1
_COOLER_DB = (0.0, 6.0, 20.0)


class Request(NamedTuple):
    """What the user asked of a search."""

    start: Point | None
    max_iterations: int | None


class Outcome(NamedTuple):
    """The best point for the expected link, and how it was found."""

    climber: Climber
    best: Attempt
    baselines: dict[str, Point]
    notes: tuple[str, ...] = ()

    @property
    def problem(self) -> Problem:
        return self.climber.problem

    @property
    def launch_dbm(self) -> np.ndarray:
        """Of the lit channels."""
        lit = self.problem.link.loading.lit
        return self.best.point[: len(lit)][lit]


def search(problem: Problem, request: Request) -> Outcome:
    """Search at the stated total. With none, keep the given total where nothing else decides."""
    link = problem.link
    if link.launch.total_dbm is not None:
        return search_at(problem.at_total(link.launch.total_dbm), request)
    given_dbm = float(total_dbm(link.launch_dbm[link.loading.lit]))
    if problem.objective.goal is Goal.LEVEL:
        return _level(problem.at_total(given_dbm), request)
    outcome = search_at(problem, request)
    if outcome.best.feasible and _runs_free(outcome):
        held = search_at(problem.at_total(given_dbm), request)
        if held.best.feasible:
            note = (
                "nothing in this link limits the launch level, so the total stays at the given "
                f"{given_dbm:.2f} dBm. State `total_dbm` to choose another."
            )
            return held._replace(notes=(note,))
    return outcome


def search_at(problem: Problem, request: Request) -> Outcome:
    """Search within a problem's limits as they are."""
    start, max_iterations = request
    baselines = {"given": problem.variables.given, **best_lines(problem)}
    climber = Climber(problem, [*baselines.values()] if start is None else [start], max_iterations)
    return Outcome(climber, problem.objective.search(climber, problem.wishes), baselines)


def _level(problem: Problem, request: Request) -> Outcome:
    """At no power all would be level, so the total moves only where the limits are in the way."""
    held = search_at(problem, request)
    if held.best.score >= -_SAME_DB:
        return held
    released = _release_total(held, request)
    # With neither feasible both scores are -inf, and the stated limits are the conflict.
    return held if released.best.score < held.best.score + _SAME_DB else released


def moved_notes(problem: Problem, launch_dbm: np.ndarray) -> list[str]:
    """Say so if the total was released, and the launch that is handed out has another."""
    if problem.objective.goal is not Goal.LEVEL or problem.total_dbm is not None:
        return []
    link = problem.link
    given, moved = (total_dbm(one[link.loading.lit]) for one in (link.launch_dbm, launch_dbm))
    note = (
        f"the total launch moved from the given {given:.2f} to {moved:.2f} dBm, where the limits "
        "allow a more even result. State `total_dbm` to hold it."
    )
    return [note] if abs(moved - given) > _SAME_DB else []


def _release_total(held: Outcome, request: Request) -> Outcome:
    """Go on with the total free. The baselines share the new total."""
    problem = held.problem.at_total(None)

    def climb(start: Point) -> Outcome:
        climber = Climber(problem, [start], request.max_iterations)
        return Outcome(climber, problem.objective.search(climber, problem.wishes), held.baselines)

    # Where Raman scattering is strong, optima are only local. So try ever lower starts too.
    variables = problem.variables
    starts = [variables.given - step_db * variables.is_launch for step_db in _COOLER_DB]
    first, *others = [held.best.point] * held.best.feasible + starts
    outcome = climb(first)
    for start in others:
        if outcome.best.score > -_SAME_DB:
            break
        again = climb(start)
        if again.best.score > outcome.best.score + _SAME_DB:
            outcome = again
        elif again.best.score > outcome.best.score - _SAME_DB or not outcome.best.feasible:
            break
    lines = best_lines(problem.at_total(float(total_dbm(outcome.launch_dbm))))
    return outcome._replace(baselines=held.baselines | lines)


def _runs_free(outcome: Outcome) -> bool:
    """Whether a launch far higher or lower would do as well, with no stated limit in its way."""
    problem, best = outcome.problem, outcome.best
    launch, is_launch = problem.link.launch, problem.variables.is_launch
    if not FLOOR_DBM + _FAR_DB < outcome.launch_dbm.max() < CEILING_DBM - _AT_CEILING_DB:
        return True
    if problem.link.loading.held.any():
        return False
    aim = problem.aim(best.objective, best.wishes)
    for shift_db, limit in ((_FAR_DB, launch.max_dbm), (-_FAR_DB, launch.min_dbm)):
        if limit is None:
            terms, slack = problem.values(aim, best.point + shift_db * is_launch)
            if slack.min(initial=0) == 0 and terms.min() > best.score - _SAME_DB:
                return True
    return False
