"""Whether an optimum can be told from the models' own errors, and what to do if it cannot.

A search finds a model's errors and calls them gain. From a launch that was tuned on the line, that
is all the gain it finds.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from linkopt.cascade.link import Link
from linkopt.objectives.base import Goal
from linkopt.search.drawn import drawn_sides, scores_of
from linkopt.search.problem import Problem
from linkopt.search.solvers.program import FEASIBLE_DB, Point
from linkopt.search.steps import snapped
from linkopt.spec.sections import even_density_db

_DRAWS = 128
_PERCENTILE = 95
_HARMLESS_DB = 0.05
"""Errors below this are left to do what they may."""
_NO_GAIN_DB = 0.005
_STRAIGHT_DB = 0.05
"""A launch within this of a straight line has not been tuned channel by channel."""
_CLEAR = 2.0
"""A spread of this many times the amplifiers' summed held-out errors is the line's own."""
_NUDGES_DB = (0, -0.02, 0.02, -0.05, 0.05, -0.1, 0.1, -0.2, 0.2)
"""A launch that was tuned up to a limit may lie just past it, as the models see it."""
_UNJUDGED = "cannot judge the given launch, so the best one found may be worse"
_AFRESH = " If the launch was not tuned on the line, start from a flat one, with flat equalizers."

Judge = Callable[[Sequence[Point]], list[float]]


class Kept(NamedTuple):
    """The given point, to stand in place of an optimum."""

    point: Point
    notes: tuple[str, ...] = ()


def vouch(problem: Problem, point: Point, judge: Judge) -> Kept | None:
    """None if `point` may be handed out. `judge` gives the scores that it was chosen by.

    A model with no structure is refused where the given point cannot be kept either.
    """
    link, variables = problem.link, problem.variables
    stated = variables.at_total(problem.total_dbm)
    given = snapped(stated, variables.step)
    if not (any(link.makes) or link.posterior) or np.array_equal(point, given):
        return None
    rough = [context for context in link.contexts if context.make and not context.make.structured]
    shaped = _is_shaped(link)
    if not (rough or shaped or _is_nearly_level(problem, given)):
        return None
    if (allowed := _within_limits(problem, stated)) is None:
        if rough and (reason := _UNJUDGED if shaped else _doubt(problem, given, point, judge)):
            raise InputError(
                f"{link.where(rough[0].label)}: its model holds only on the input shapes that it "
                f"was trained on, and {reason}. Train a `physics` or `mlp` model.{_AFRESH * shaped}"
            )
        return None
    given = allowed
    if _gain_db(problem, given, point, judge) < _NO_GAIN_DB:
        return Kept(given)
    if reason := _doubt(problem, given, point, judge):
        moved_db = abs(given - variables.given).max()
        moved = f", but for up to {moved_db:.2f} dB to meet limits and steps"
        note = (
            f"the given launch and settings are kept{moved * bool(moved_db >= _NO_GAIN_DB)}: "
            f"{reason}. To gain more, read the far end at this launch and run `linkopt calibrate`."
            f"{_AFRESH * shaped}"
        )
        return Kept(given, (note,))
    return None


def _within_limits(problem: Problem, stated: Point) -> Point | None:
    """The point on its steps, a little lower or higher if a limit needs that. None if that fails.

    On steps, a total holds only as nearly as one step allows.
    """
    aim, variables = problem.aim(problem.objective, problem.wishes), problem.variables
    held = problem.total_dbm is not None
    if held and not problem.judge(aim, stated).meets_limits:
        return None
    # With the total held, a nudge only makes up for rounding upward.
    for nudge_db in (one for one in _NUDGES_DB if one <= 0 or not held):
        point = np.clip(stated + nudge_db * variables.is_launch, variables.lower, variables.upper)
        point = snapped(point, variables.step)
        if (problem.values(aim, point)[1][problem.limits.equalities :] > -FEASIBLE_DB).all():
            return point
    return None


def _score(problem: Problem, point: Point) -> float:
    return problem.judge(problem.aim(problem.objective, problem.wishes), point).score


def _gain_db(problem: Problem, given: Point, point: Point, judge: Judge) -> float:
    """A hedge against aging or partial loads gains more than the expected link shows."""
    before, after = judge([given, point])
    return max(after - before, _score(problem, point) - _score(problem, given))


def _doubt(problem: Problem, given: Point, point: Point, judge: Judge) -> str:
    """Why the gain is in doubt, if it is."""
    gain_db = _gain_db(problem, given, point, judge)
    errors_db = _score(problem, point) - _score(problem, given) + _loss_db(problem, given, point)
    if errors_db < max(gain_db, _HARMLESS_DB) and gain_db > -_HARMLESS_DB:
        return ""
    return (
        f"the best launch found gains {gain_db:.2f} dB, but the models' errors come to "
        f"{errors_db:.2f} dB, so it may be worse than the given one"
    )


def _is_shaped(link: Link) -> bool:
    """Whether the launch or a setting has a shape that may have come from tuning on the line."""
    density_db = (link.launch_dbm - even_density_db(link.baud_gbd))[link.loading.lit]
    line = np.vander(link.frequency_thz[link.loading.lit] - link.frequency_thz.mean(), 2)
    bend_db = density_db - line @ np.linalg.lstsq(line, density_db, rcond=None)[0]
    settings = (
        value for context in link.contexts for value in context.element.settings(context).values()
    )
    return any(value.size > 1 and np.ptp(value) > _STRAIGHT_DB for value in (bend_db, *settings))


def _is_nearly_level(problem: Problem, given: Point) -> bool:
    """Whether there is little spread to take out, as on a line that fixed filters have leveled."""
    if problem.objective.goal is not Goal.LEVEL:
        return False
    errors_db = (make.info.held_out.get("p95_db", 0) for make in problem.link.makes if make)
    return -_score(problem, given) < _CLEAR * sum(errors_db)


def _loss_db(problem: Problem, given: Point, point: Point) -> float:
    """How much worse than `given` the point may truly be, if that was tuned on the line.

    Tuning lifts the worst term by just the error there, which no draw would do by chance. So the
    given score is taken halfway from each draw's own to the one under its most favorable error.
    An error that all terms share cancels.
    """
    goal, robust = problem.objective.goal, problem.link.robust
    # Where no conditions are stated they change nothing, and share a robust search's program.
    unstated = not robust.aging_db and robust.min_load == 1
    sides = np.hstack(list(drawn_sides(problem, _DRAWS, (given, point), conditions=unstated)))
    before, after = scores_of(sides)
    terms = problem.values(problem.aim(problem.objective, problem.wishes), given)[0]
    luck = (sides[0] - np.outer(goal.signs, terms)).max(-1).sum(-1)
    tuned = np.minimum(goal.score(terms) + luck, goal.best)
    return float(np.percentile((before + tuned) / 2 - after, _PERCENTILE))
