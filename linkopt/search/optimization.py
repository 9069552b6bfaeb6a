"""The search for the best launch and settings, from its first launch to its result."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from linkopt.cascade.draws import is_uncertain
from linkopt.cascade.link import Link
from linkopt.evaluation.loads import before_adding
from linkopt.evaluation.results import Result, measure_result
from linkopt.evaluation.review import observe
from linkopt.objectives.base import Attempt
from linkopt.objectives.registry import choose_objective
from linkopt.physics.light import Spectrum
from linkopt.search.drawn import fresh_judge
from linkopt.search.level import Outcome, Request, moved_notes, search, search_at
from linkopt.search.live import unheld_notes
from linkopt.search.optimum import Baseline, Optimum
from linkopt.search.problem import Problem, Progress, Verdict
from linkopt.search.robust import search_draws
from linkopt.search.solvers.program import FEASIBLE_DB, Point, Program
from linkopt.search.steps import put_on_steps
from linkopt.search.vouching import vouch


class _Choice(NamedTuple):
    """A point, the program that it solves, and the points that it was chosen among."""

    point: Point
    program: Program
    converged: bool
    iterations: int
    baselines: dict[str, Point]
    judge: Callable[[Sequence[Point]], list[float]]
    """The scores of some points."""
    rivals: Sequence[tuple[Point, Program]] = ()
    """Other optima and their programs, which may score more once all are on steps."""


def optimize(
    link: Link,
    objective: str | Callable[[Spectrum], Any] = "min-gsnr",
    *,
    robust: bool = True,
    start_dbm: Any = None,
    max_iterations: int | None = None,
    progress: Progress = lambda: None,
) -> Optimum:
    """Find the best launch, and the best of the settings that may move.

    `objective` is "min-gsnr", "capacity", "throughput", "flat", "equal-osnr", or a JAX function of
    the received `Spectrum` to maximize. If that returns an array, its least entry is maximized.

    A link with unknown units, aging or partial loads is optimized over draws, unless `robust` is
    false. The search starts from the best baseline, or from `start_dbm`, and calls `progress` after
    each point that it tries. Limits that cannot all be met raise `InputError`. Where the gain over
    the given launch cannot be told from the models' errors, that launch is kept, with a warning.
    """
    if max_iterations is not None and max_iterations < 1:
        raise InputError("`max_iterations` must be at least 1.")
    problem = Problem(link, choose_objective(objective), progress)
    request = Request(_start(problem, start_dbm), max_iterations)
    outcome = _spare_live_channels(search(problem, request), request)
    choice = _on_expected_link(outcome)
    if robust and outcome.best.feasible and is_uncertain(link):
        choice = _over_draws(outcome.problem, choice, max_iterations)
    choice = _no_worse_than_baselines(outcome, choice)
    kept = vouch(outcome.problem, choice.point, choice.judge)
    if not kept and outcome.problem.variables.step.any():
        # Rounding gives up part of the gain, and what is left must beat the errors too.
        choice = _on_steps(outcome.problem, choice)
        kept = vouch(outcome.problem, choice.point, choice.judge)
    if kept:
        outcome = outcome._replace(notes=outcome.notes + kept.notes)
        choice = choice._replace(point=kept.point)
    return _optimum(outcome, choice)


def _start(problem: Problem, start_dbm: Any) -> Point | None:
    if start_dbm is None:
        return None
    start = problem.variables.given.copy()
    start[problem.variables.is_launch] = problem.link.with_launch(start_dbm).launch_dbm
    return start


def _result(problem: Problem, point: Point) -> Result:
    return measure_result(problem.variables.link_at(point), before_adding(problem.link))


def _verdict(problem: Problem, point: Point) -> Verdict:
    return problem.judge(problem.aim(problem.objective, problem.wishes), point)


def _spare_live_channels(outcome: Outcome, request: Request) -> Outcome:
    """Search again, with room left in the live channels' limits for the models' errors."""
    problem = outcome.problem
    if not (problem.hold and outcome.best.feasible and any(problem.link.makes)):
        return outcome
    careful = problem.holding(problem.hold.with_reserve(_result(problem, outcome.best.point)))
    if _verdict(careful, outcome.best.point).meets_limits:
        return outcome
    again = search_at(careful, request._replace(start=outcome.best.point))
    if again.best.feasible:
        return again._replace(notes=outcome.notes)
    note = (
        "the live channels stay within `live_change_db` only if the amplifier models are exact; "
        "the other limits leave no room for their errors."
    )
    return outcome._replace(notes=(*outcome.notes, note))


def _on_expected_link(outcome: Outcome) -> _Choice:
    problem, best = outcome.problem, outcome.best

    def program(attempt: Attempt) -> Program:
        aim = problem.aim(attempt.objective, attempt.wishes)
        return problem.moving(aim, attempt.point, problem.variables.free)

    return _Choice(
        best.point,
        program(best),
        best.converged,
        outcome.climber.iterations,
        outcome.baselines,
        lambda points: [_verdict(problem, point).score for point in points],
        [(rival.point, program(rival)) for rival in best.rivals],
    )


def _over_draws(problem: Problem, nominal: _Choice, max_iterations: int | None) -> _Choice:
    program, point, converged, iterations = search_draws(problem, nominal.point, max_iterations)
    baselines = nominal.baselines | {"nominal": nominal.point}
    iterations += nominal.iterations
    return _Choice(point, program, converged, iterations, baselines, fresh_judge(problem))


def _no_worse_than_baselines(outcome: Outcome, choice: _Choice) -> _Choice:
    points = [choice.point, *choice.baselines.values()]
    allowed = [outcome.best.feasible]
    allowed += [_verdict(outcome.problem, point).meets_limits for point in points[1:]]
    if not any(allowed):
        raise outcome.climber.conflict()
    return choice._replace(point=points[np.where(allowed, choice.judge(points), -np.inf).argmax()])


def _on_steps(problem: Problem, choice: _Choice) -> _Choice:
    rounded = [_rounded(problem, *one) for one in [(choice.point, choice.program), *choice.rivals]]
    points = [point for point, misses_db in rounded if misses_db.max(initial=0) <= FEASIBLE_DB]
    if not points:
        misses_db = rounded[0][1]
        texts = problem.limits.named(misses_db > FEASIBLE_DB)
        raise InputError(
            f"{problem.link.where()}: these limits conflict with the steps; the best values found "
            f"on them miss by {misses_db.max():.3f} dB:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + "Relax one of them, or state finer steps."
        )
    return choice._replace(point=points[np.argmax(choice.judge(points)) if points[1:] else 0])


def _rounded(problem: Problem, point: Point, program: Program) -> tuple[Point, np.ndarray]:
    """An optimum of a program, put on steps, and its miss of each limit."""
    variables = problem.variables
    free, point = variables.free, np.clip(point, variables.lower, variables.upper)
    # First what moves every channel, then the launch, then the equalizers, which act more finely.
    turn = 2 * variables.per_channel - variables.is_launch
    point[free], misses_db = put_on_steps(program, point[free], variables.step[free], turn[free])
    return point, misses_db


def _optimum(outcome: Outcome, choice: _Choice) -> Optimum:
    problem, link, point = outcome.problem, outcome.problem.link, choice.point
    variables, aim = problem.variables, problem.aim(problem.objective, problem.wishes)
    result, report = _result(problem, point), None
    result.warnings.extend([*outcome.notes, *_notes(problem, choice, result)])
    if "nominal" in choice.baselines:
        score, *others = np.multiply(choice.judge([point, *choice.baselines.values()]), aim.unit)
        scores = dict(zip(choice.baselines, map(float, others), strict=True))
        report = {
            "percentile": link.robust.percentile,
            "score": float(score),
            "baselines": scores,
            "unit": problem.objective.score_unit,
        }
    return Optimum(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        objective=problem.objective.name,
        converged=bool(choice.converged),
        iterations=choice.iterations,
        baselines={name: _baseline(problem, other) for name, other in choice.baselines.items()},
        binding=problem.binding(aim, point),
        settings=variables.changes(point),
        robust=report,
    )


def _baseline(problem: Problem, point: Point) -> Baseline:
    link = problem.variables.link_at(point)
    seen = problem.seen if point is problem.variables.given else observe(link)
    return Baseline.of(link, seen.received, _verdict(problem, point).meets_limits)


def _notes(problem: Problem, choice: _Choice, result: Result) -> list[str]:
    notes = moved_notes(problem, choice.point[problem.variables.is_launch])
    notes += [] if problem.hold else unheld_notes(result)
    if not choice.converged:
        notes.append(
            f"the search stopped after {choice.iterations} iterations without converging. This "
            "launch meets the limits and is the best that was found, but a better one may exist. "
            f"{problem.objective.hint}".strip()
        )
    first: dict[str, str] = {}
    for context in problem.link.contexts:
        for text in context.element.search_notes():
            first.setdefault(text, f"{context.label} {text}")
    return notes + list(first.values())
