"""Whether an optimum's gain is significant beside the errors of the amplifier models.

A search cannot tell a model's errors from real gain. If the given launch was tuned on the real
line, those errors are all that the search finds, and the given launch is the better one to keep.
"""

from typing import NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from linkopt.cascade.link import Link
from linkopt.objectives.base import Goal
from linkopt.search.problem import Problem
from linkopt.search.sample_average import Scorer, scores_of, terms_on_fresh_draws
from linkopt.search.solvers.program import FEASIBLE_DB, Point
from linkopt.search.steps import snapped
from linkopt.search.variables import SAME_DB
from linkopt.spec.sections import even_density_db

# These values were chosen by judgment. `benchmarks.architectures harm` checks them on simulated
# lines whose true behavior is known.
_DRAWS, _PERCENTILE = 128, 95
"""A gain must exceed this percentile of the possible loss, over so many draws of the models."""
_HARMLESS_DB = 0.05
"""Errors below this, which is about the noise of a channel monitor, are ignored."""
_STRAIGHT_DB = 0.05
"""A launch within this of a straight line has not been tuned channel by channel."""
_CLEAR_RATIO = 2.0
"""A spread of this many times the amplifiers' summed held-out errors is clearly real."""
_NUDGES_DB = (0, -0.02, 0.02, -0.05, 0.05, -0.1, 0.1, -0.2, 0.2)
"""Shifts of the given launch, tried in turn until it meets the limits. A launch that was tuned up
to a limit may lie just past it, as the models see it."""
_CANNOT_JUDGE = (
    "cannot predict the given launch reliably, so the best launch found may truly be worse"
)
_START_FLAT = (
    " If the launch was not tuned on the line, start from a flat one, with flat equalizers."
)


class KeptLaunch(NamedTuple):
    """The given point, to hand out in place of an optimum, with any warning that says why."""

    point: Point
    diagnostics: tuple[Diagnostic, ...] = ()


def given_if_no_better(problem: Problem, point: Point, score: Scorer) -> KeptLaunch | None:
    """The given point, unless `point` gains significantly over it.

    Args:
        problem: The problem that `point` is an optimum of.
        point: The optimum.
        score: The scores by which it was chosen.

    Returns:
        None if `point` may be handed out.

    Raises:
        InputError: If a model that holds only on its training shapes, as `paper` does, leaves
            the gain in doubt, and the given point breaks a limit.
    """
    link, variables = problem.link, problem.variables
    stated = variables.at_total(problem.total_dbm)
    given = snapped(stated, variables.step)
    if not (any(link.makes) or link.posterior) or np.array_equal(point, given):
        return None
    unstructured = [each for each in link.contexts if each.make and not each.make.structured]
    shaped = _may_be_tuned(link)
    if not (unstructured or shaped or _is_nearly_level(problem, given)):
        return None
    advice = _START_FLAT if shaped else ""
    if (allowed := _within_limits(problem, stated)) is None:
        if not unstructured:
            return None
        if (
            reason := _CANNOT_JUDGE
            if shaped
            else _why_not_significant(problem, given, point, score)
        ):
            raise InputError(
                f"{link.where(unstructured[0].label)}: its model holds only on the input shapes "
                f"that it was trained on, and {reason}. Train a `physics` or `mlp` model.{advice}"
            )
        return None
    if _gain_db(problem, allowed, point, score) < SAME_DB:
        return KeptLaunch(allowed)
    if not (reason := _why_not_significant(problem, allowed, point, score)):
        return None
    moved_db = abs(allowed - variables.given).max()
    moved = f", apart from changes of up to {moved_db:.2f} dB to meet the limits and steps"
    message = (
        f"the given launch and settings are kept{moved if moved_db >= SAME_DB else ''}: "
        f"{reason}. To gain more, read the far end at this launch and run `linkopt calibrate`."
        f"{advice}"
    )
    return KeptLaunch(allowed, (Diagnostic("launch_kept", message),))


def _within_limits(problem: Problem, stated: Point) -> Point | None:
    """The stated point on its steps, with its launch shifted a little if a limit needs that.

    Gives None if no small shift meets the limits. A stated total need hold only as nearly as one
    step allows.
    """
    variables, held = problem.variables, problem.total_dbm is not None
    if held and not problem.rate(stated).meets_limits:
        return None
    # With the total held, a nudge only makes up for rounding upward.
    for nudge_db in (one for one in _NUDGES_DB if one <= 0 or not held):
        point = np.clip(stated + nudge_db * variables.is_launch, variables.lower, variables.upper)
        point = snapped(point, variables.step)
        if (problem.values(point)[1][problem.limits.equalities :] > -FEASIBLE_DB).all():
            return point
    return None


def _gain_db(problem: Problem, given: Point, point: Point, score: Scorer) -> float:
    """How much `point` gains over `given`, by `score` or on the expected link, whichever is more.

    A launch that hedges against aging or partial loads gains more than the expected link shows.
    """
    return max(np.diff(each([given, point])).item() for each in (score, problem.scores))


def _why_not_significant(problem: Problem, given: Point, point: Point, score: Scorer) -> str:
    """Why the gain of `point` over `given` is not significant, in words. Empty if it is."""
    gain_db = _gain_db(problem, given, point, score)
    expected_gain_db = np.diff(problem.scores([given, point])).item()
    errors_db = expected_gain_db + _possible_loss_db(problem, given, point)
    if errors_db < max(gain_db, _HARMLESS_DB) and gain_db > -_HARMLESS_DB:
        return ""
    return (
        f"the best launch found gains {gain_db:.2f} dB, but the models' errors come to "
        f"{errors_db:.2f} dB, so it may be worse than the given one"
    )


def _may_be_tuned(link: Link) -> bool:
    """Whether the launch or a setting has a shape that may have come from tuning on the line."""
    density_db = (link.launch_dbm - even_density_db(link.baud_gbd))[link.loading.lit]
    line = np.vander(link.frequency_thz[link.loading.lit] - link.frequency_thz.mean(), 2)
    bend_db = density_db - line @ np.linalg.lstsq(line, density_db, rcond=None)[0]
    settings = (value for each in link.contexts for value in each.element.settings(each).values())
    return any(value.size > 1 and np.ptp(value) > _STRAIGHT_DB for value in (bend_db, *settings))


def _is_nearly_level(problem: Problem, given: Point) -> bool:
    """Whether there is little spread to take out, as on a line that fixed filters have leveled."""
    if problem.objective.goal is not Goal.MIN_SPREAD:
        return False
    errors_db = (make.info.held_out.get("p95_db", 0) for make in problem.link.makes if make)
    return -problem.rate(given).score < _CLEAR_RATIO * sum(errors_db)


def _possible_loss_db(problem: Problem, given: Point, point: Point) -> float:
    """How much worse than `given` the point may truly be, if `given` was tuned on the real line.

    Tuning cancels the model's error on the worst channel, which no random draw would do by chance.
    So in each draw, the given score is taken halfway between the draw's own and the score with that
    draw's most favorable error on every term. An error that all terms share cancels out.
    """
    goal, robust = problem.objective.goal, problem.link.robust
    # Where no conditions are stated they change nothing, and share a robust search's program.
    unstated = not robust.aging_db and robust.min_load == 1
    groups = terms_on_fresh_draws(problem, _DRAWS, (given, point), conditions=unstated)
    drawn = np.hstack(list(groups))
    before, after = scores_of(drawn)
    terms = problem.values(given)[0]
    favorable = (drawn[0] - np.outer(goal.signs, terms)).max(-1).sum(-1)
    tuned = np.minimum(goal.score(terms) + favorable, goal.best)
    return float(np.percentile((before + tuned) / 2 - after, _PERCENTILE))
