"""The search for the best launch and settings, and the baselines that it must beat."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import to_db, total_dbm
from linkopt.cascade.draws import is_uncertain
from linkopt.cascade.link import Link
from linkopt.evaluation.results import Result, evaluate, summarize
from linkopt.evaluation.review import observe
from linkopt.objectives import CUSTOM, Goal, Objective, choose_objective
from linkopt.physics.light import Spectrum
from linkopt.search.problem import Problem
from linkopt.search.robust import robust_judge, robust_program
from linkopt.search.solver import Local, Solution, solve
from linkopt.search.variables import CEILING_DBM, FLOOR_DBM

_LEVEL_DB = 0.005
"""A spread below this counts as none."""
_MAX_TILT_DB = 60.0
_SMOOTHNESS_HINT = " If your objective takes a minimum, return the whole array instead."
_DROWNED_DB = 3.0
_COOLER_DB = (0.0, 6.0, 20.0)


class Baseline(NamedTuple):
    """A simpler launch, for comparison."""

    launch_dbm: np.ndarray
    signal_dbm: np.ndarray
    gsnr_db: np.ndarray
    summary: dict[str, float]
    meets_limits: bool


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Result):
    """The result at the best launch found. Its `link` holds that launch and the new settings."""

    objective: str
    converged: bool
    iterations: int
    baselines: dict[str, Baseline]
    """`given`, `flat` and `level_and_tilt`; and `nominal`, where the search was over draws."""
    binding: list[str]
    """The limits that it has reached."""
    settings: list[dict[str, Any]]
    """Each setting that was free to move."""
    robust: dict[str, Any] | None
    """The objective's mean or percentile over fresh draws, here and for each baseline."""

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON result."""
        names = ("objective", "converged", "iterations", "binding", "settings", "robust")
        baselines = {name: baseline._asdict() for name, baseline in self.baselines.items()}
        return super().to_dict() | {n: getattr(self, n) for n in names} | {"baselines": baselines}


class _Outcome(NamedTuple):
    problem: Problem
    solution: Solution
    baselines: dict[str, np.ndarray]

    @property
    def launch_dbm(self) -> np.ndarray:
        return self.problem.variables.complete(self.solution.point)[: self.problem.channels]


def optimize(
    link: Link,
    objective: str | Callable[[Spectrum], Any] = "min-gsnr",
    *,
    robust: bool = True,
    start_dbm: Any = None,
    max_iterations: int = 1000,
) -> Optimum:
    """Find the best launch, and the best of the settings that may move.

    `objective` is "min-gsnr", "capacity", "flat", "equal-osnr", or a JAX function of the received
    `Spectrum` to maximize. If that returns an array, its least entry is maximized.

    A link with unknown units, aging or partial loads is optimized over draws, unless `robust` is
    false. The search starts from the best baseline, or from `start_dbm`. Limits that cannot all be
    met raise `InputError`.
    """
    chosen = choose_objective(objective)
    if max_iterations < 1:
        raise InputError("`max_iterations` must be at least 1.")
    start = None if start_dbm is None else link.with_launch(start_dbm).launch_dbm
    (problem, solution, points), notes = _settle_level(link, chosen, start, max_iterations)
    variables = problem.variables
    point, iterations = variables.complete(solution.point), solution.iterations
    verdicts = {name: problem.judge(candidate) for name, candidate in points.items()}
    scores = {name: score for name, (score, _) in verdicts.items()}
    score, report = solution.score, None

    if robust and solution.feasible and is_uncertain(link):
        points["nominal"], verdicts["nominal"] = point, (score, True)
        solution = solve(robust_program(problem, point), solution.point, max_iterations)
        point, iterations = variables.complete(solution.point), iterations + solution.iterations
        judge = robust_judge(problem)
        score, scores = judge(point), {name: judge(other) for name, other in points.items()}

    score = score if solution.feasible else -np.inf
    for name, (_, meets_limits) in verdicts.items():
        if meets_limits and scores[name] > score:
            point, score = points[name], scores[name]
    if score == -np.inf:
        raise problem.conflict(solution)
    if "nominal" in points:
        report = {
            "percentile": link.robust.percentile,
            "score": score * problem.unit,
            "baselines": {name: value * problem.unit for name, value in scores.items()},
        }

    result = evaluate(variables.link_at(point))
    if not solution.converged:
        notes.append(
            f"the search stopped after {iterations} iterations without converging. This launch "
            "meets the limits and is the best that was found, but a better one may exist."
            + (_SMOOTHNESS_HINT if chosen.name == CUSTOM else "")
        )
    result.warnings.extend(notes + _element_notes(link))
    return Optimum(
        **vars(result),
        objective=chosen.name,
        converged=bool(solution.converged),
        iterations=iterations,
        baselines={
            name: _baseline(variables.link_at(other), verdicts[name][1])
            for name, other in points.items()
        },
        binding=problem.binding(point),
        settings=variables.changes(point),
        robust=report,
    )


def _settle_level(
    link: Link, objective: Objective, start_dbm: np.ndarray | None, max_iterations: int
) -> tuple[_Outcome, list[str]]:
    """Search at the stated total. With none, keep the given total where nothing else decides."""

    def search(total: float | None) -> _Outcome:
        return _search(Problem(link, objective, total), start_dbm, max_iterations)

    given_dbm = float(total_dbm(link.launch_dbm))
    notes = []
    if link.launch.total_dbm is not None:
        outcome = search(link.launch.total_dbm)
    elif objective.goal is Goal.LEVEL:
        outcome = search(given_dbm)
        if outcome.solution.score < -_LEVEL_DB:
            released = _release_total(outcome, max_iterations)
            # With neither feasible both scores are -inf, and the stated limits are the conflict.
            if released.solution.score >= outcome.solution.score + _LEVEL_DB:
                outcome = released
                notes.append(
                    f"the total launch moved from the given {given_dbm:.2f} to "
                    f"{total_dbm(outcome.launch_dbm):.2f} dBm, where the limits allow a more even "
                    "result. State `total_dbm` to hold it."
                )
    else:
        outcome = search(None)
        if outcome.solution.feasible and _level_runs_free(outcome):
            held = search(given_dbm)
            if held.solution.feasible:
                outcome = held
                notes.append(
                    "nothing in this link limits the launch level, so the total stays at the "
                    f"given {given_dbm:.2f} dBm. State `total_dbm` to choose another."
                )
    return outcome, notes


def _level_runs_free(outcome: _Outcome) -> bool:
    """Whether a launch far higher or lower would do as well, with no stated limit in its way."""
    problem, launch = outcome.problem, outcome.problem.link.launch
    if not FLOOR_DBM + 10 < outcome.launch_dbm.max() < CEILING_DBM - 0.1:
        return True
    for shift_db, limit in ((10, launch.max_dbm), (-10, launch.min_dbm)):
        if limit is None and not launch.fixed_thz:
            point = problem.variables.complete(outcome.solution.point)
            point[: problem.channels] += shift_db
            terms, slack, *_ = problem.measure(point)
            if slack.min(initial=0) == 0 and terms.min() > outcome.solution.score - _LEVEL_DB:
                return True
    return False


def _search(problem: Problem, start_dbm: np.ndarray | None, max_iterations: int) -> _Outcome:
    variables = problem.variables
    if not np.isfinite(problem.measure(variables.given).terms).all():
        evaluate(problem.link)  # It names the cause if the light is lost.
        raise InputError(
            f"{problem.link.where()}: some channels have no noise, so `{problem.objective.name}` "
            "has no optimum. Add an amplifier, or use the objective `flat`."
        )
    points = {"given": variables.given, **_best_lines(problem)}
    if start_dbm is None:
        start = max(reversed(points.values()), key=lambda point: problem.judge(point)[::-1])
    else:
        start = np.append(start_dbm, variables.given[len(start_dbm) :])
    solution = solve(problem.full_program(), start[variables.free], max_iterations)
    if problem.objective.name == "capacity" and solution.feasible:
        solution = _revive_channels(problem, solution, max_iterations)
    return _Outcome(problem, solution, points)


def _release_total(held: _Outcome, max_iterations: int) -> _Outcome:
    """Go on with the total free. Baselines share the new total: at no power, all would be flat."""
    link, objective = held.problem.link, held.problem.objective
    problem = Problem(link, objective, None)
    variables, program = problem.variables, problem.full_program()
    is_launch = np.arange(len(variables.given)) < problem.channels
    # Where Raman scattering is strong, optima are only local. So try ever lower starts too.
    starts = [(variables.given - step_db * is_launch)[variables.free] for step_db in _COOLER_DB]
    first, *others = [held.solution.point] * held.solution.feasible + starts
    solution = solve(program, first, max_iterations)
    for start in others:
        if solution.score > -_LEVEL_DB:
            break
        again = solve(program, start, max_iterations)
        if again.feasible and again.score > solution.score + _LEVEL_DB:
            solution = again
        elif again.score > solution.score - _LEVEL_DB or not solution.feasible:
            break
    outcome = _Outcome(problem, solution, held.baselines)
    lines = _best_lines(Problem(link, objective, float(total_dbm(outcome.launch_dbm))))
    return outcome._replace(baselines=held.baselines | lines)


def _revive_channels(problem: Problem, solution: Solution, max_iterations: int) -> Solution:
    """A channel drowned in noise gives capacity no slope. Try again with all of them equal."""
    link = problem.variables.link_at(problem.variables.complete(solution.point))
    if observe(link).received.gsnr_db.min() > _DROWNED_DB:
        return solution
    fair = Problem(problem.link, choose_objective("min-gsnr"), problem.total_dbm)
    start = _search(fair, None, max_iterations).solution.point
    again = solve(problem.full_program(), start, max_iterations)
    return again if again.feasible and again.score > solution.score else solution


def _best_lines(problem: Problem) -> dict[str, np.ndarray]:
    """The best flat launch and the best straight one, each cut off at the channels' limits."""
    variables, frequency_thz = problem.variables, problem.link.frequency_thz
    count = len(frequency_thz)
    lower, upper = variables.lower[:count], variables.upper[:count]
    ramp = (frequency_thz - frequency_thz.mean()) / (np.ptp(frequency_thz) or 1)
    shapes = np.column_stack([np.ones(count), ramp])

    def point(line: np.ndarray) -> np.ndarray:
        launch_dbm = np.clip(shapes[:, : len(line)] @ line, lower, upper)
        return np.append(launch_dbm, variables.given[count:])

    def linearize(line: np.ndarray) -> Local:
        here, directions = point(line), np.zeros((len(variables.given), 2))
        uncut = (here[:count] == shapes[:, : len(line)] @ line) & variables.free[:count]
        directions[:count] = shapes * uncut[:, None]
        terms, slack, *slopes = problem.linearize(here, directions)
        return Local(terms, slack, *(rows[:, : len(line)] for rows in slopes))

    box = np.array([[lower.min(), -_MAX_TILT_DB], [upper.max(), _MAX_TILT_DB], [1.5, 5]])
    total = total_dbm(variables.given[:count]) if problem.total_dbm is None else problem.total_dbm
    level = solve(problem.program(linearize, *box[:, :1]), np.array([total - to_db(count)]), 50)
    tilted = solve(problem.program(linearize, *box), np.append(level.point, 0), 50)
    if level.feasible and not (tilted.feasible and tilted.score >= level.score):
        tilted = level
    return {"flat": point(level.point), "level_and_tilt": point(tilted.point)}


def _baseline(link: Link, meets_limits: bool) -> Baseline:
    launch_dbm, received = link.launch_dbm, observe(link).received
    signal_dbm, osnr_db, gsnr_db = np.array(
        [received.signal_dbm, received.osnr_db, received.gsnr_db], float
    )
    summary = summarize(link, launch_dbm, signal_dbm, osnr_db, gsnr_db)
    return Baseline(launch_dbm, signal_dbm, gsnr_db, summary, meets_limits)


def _element_notes(link: Link) -> list[str]:
    """Each note once, for the first element that has it."""
    labels: dict[str, str] = {}
    for site in link.sites:
        for text in site.element.search_notes():
            labels.setdefault(text, site.label)
    return [f"{label} {text}" for text, label in labels.items()]
