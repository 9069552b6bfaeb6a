"""`optimize`: the search for the best launch and settings, from its first step to its result.

`optimize` names the steps in order, and they follow it here. Each search hands a `Problem` to a
solver through a `LocalSearch`, and the solver calls the problem for values and Jacobians. A point
is the launch followed by the settings that may move. The expected link is the link without its
uncertainty: average units, no aging, and the stated load.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.progress import Progress, task
from edfa_jax.units import total_dbm
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.draws import is_uncertain
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.evaluation.loads import line_in_service, record_diagnostics, with_in_service
from linkopt.evaluation.margins import with_formats_of_modes
from linkopt.evaluation.results import Result, evaluate_against
from linkopt.evaluation.review import merge_diagnostics
from linkopt.objectives.base import Goal
from linkopt.objectives.built_in import choose_objective
from linkopt.objectives.custom import Constraint, CustomObjective, check_constraints
from linkopt.search.least_change import nearest_to_given
from linkopt.search.limits import (
    NO_LIVE_RESERVE,
    RESERVE_ROUNDS,
    fixed_channels_moved,
    several_steps,
)
from linkopt.search.local import LocalOptimum, LocalSearch, StraightSearch
from linkopt.search.optimum import Baseline, Optimum
from linkopt.search.problem import Problem
from linkopt.search.rescaling import maximize_custom
from linkopt.search.robust import robust_figures, search_draws
from linkopt.search.sample_average import Scorer, scorer_on_fresh_draws
from linkopt.search.significance import given_if_no_better
from linkopt.search.solvers.program import FEASIBLE_DB, Point, Program
from linkopt.search.steps import put_on_steps
from linkopt.search.throughput import maximize_capacity, maximize_throughput
from linkopt.search.variables import CEILING_DBM, FLOOR_DBM, SAME_DB, with_ties_met
from linkopt.search.windows import has_windows, with_narrower_windows
from linkopt.spec.sections import even_density_db

_FAR_DB = 10.0
"""If a launch this much higher or lower scores as well, nothing in the link decides its level.
Chosen as far enough that any noise or interference that matters would show."""
_LOWER_STARTS_DB = (0.0, 6.0, 20.0)
"""Starts below the given launch: as given, with a quarter of its Raman tilt, and with none."""
_MULTI_STEP = {
    "capacity": maximize_capacity,
    "throughput": maximize_throughput,
    "custom": maximize_custom,
}
"""The objectives for which one local search is not enough."""
_NO_WINDOW_RESERVE = Diagnostic(
    "no_window_reserve",
    "the received powers stay within their modes' windows only if the amplifier models are exact; "
    "the windows or the other limits leave too little room for their errors.",
)


class _Options(NamedTuple):
    """The user's start and limit on iterations, each None unless it was given."""

    start: Point | None
    max_iterations: int | None


class _Search(NamedTuple):
    """A finished search of the expected link."""

    problem: Problem
    best: LocalOptimum
    baselines: dict[str, Point]
    iterations: int
    diagnostics: tuple[Diagnostic, ...] = ()


@or_network("linkopt.network.optimization:optimize_network")
def optimize(
    link: Link,
    objective: str | Callable[..., Any] = "min-gsnr",
    *,
    constraints: Sequence[Constraint] = (),
    robust: bool = True,
    start_dbm: Any = None,
    max_iterations: int | None = None,
    progress: Progress | None = None,
) -> Optimum:
    """Find the best launch, and the best of the settings that may move.

    Among optima within 0.01 dB, it takes the settings nearest the given ones. Where the gain over
    the given launch cannot be told from the models' errors, that launch is kept, with a warning.

    Args:
        link: The link. A setting moves if its element states an `optimize_` range for it. Given a
            `Network`, it finds each lightpath's power on each line, and returns a `NetworkOptimum`.
        objective: "min-gsnr", "capacity", "throughput", "flat", "equal-osnr", or a JAX function to
            maximize. That takes the received `Spectrum` and, if it has a second argument, the
            link's `Observations`. If it returns an array, its least entry is maximized.
        constraints: Limits of your own, besides those that the link states.
        robust: Whether a link with unknown units, aging, partial loads or a calibration is
            optimized over draws of itself. If not, its expected version is.
        start_dbm: The launch to start from, in dBm: one power, or (channels,). The default is
            the best of the given, the flat and the tilted launch.
        max_iterations: The most iterations that a solver may take in one local search.
        progress: Called with the number of points tried so far, and 0.

    Returns:
        The evaluation at the best launch, with baselines to compare it with. Its `link` states
        that launch and the new settings. If the search did not converge, `converged` is false.

    Raises:
        InputError: If the limits cannot all be met, or the objective has no optimum or no gradient.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link
        >>> span = [Fiber(length_km=100), Amplifier(gain_db=20, noise_figure_db=5)]
        >>> best = optimize(Link(Channels(first_thz=193, spacing_ghz=50, count=8), span))
        >>> best.converged, best.launch_dbm.shape
        (True, (8,))
        >>> best.summary["min_gsnr_db"] > best.baselines["given"].summary["min_gsnr_db"]
        True
    """
    if max_iterations is not None and max_iterations < 1:
        raise InputError("`max_iterations` must be at least 1.")
    chosen, constraints = choose_objective(objective), check_constraints(constraints)
    before = line_in_service(link)
    with task("Points tried", listener=progress) as work:

        def optimum_of(searched: Link) -> Optimum:
            problem = Problem(
                with_in_service(with_ties_met(searched), before), chosen, constraints, work
            )
            options = _Options(_start_point(problem, start_dbm), max_iterations)
            return _sparing_live_channels(link, before, problem, options, robust=robust)

        searched, has_reserve = with_narrower_windows(link) if robust else (link, True)
        try:
            best = optimum_of(searched)
        except InputError:
            if searched is link:
                raise
            searched, has_reserve, best = link, False, optimum_of(link)
        if chosen.name == "throughput" and best.modulated.formats != link.formats:
            # The search allowed for the most disturbing formats. Its modes' leave more room.
            again = optimum_of(searched.replace(channels=best.modulated.channels))
            best = max(best, again, key=lambda result: result.summary["throughput_tbps"])
        best.diagnostics.extend([] if has_reserve else [_NO_WINDOW_RESERVE])
        return best


def _sparing_live_channels(
    link: Link, before: Link | None, problem: Problem, options: _Options, *, robust: bool
) -> Optimum:
    """A problem's optimum, found again with more reserve while live channels' intervals need it.

    The models' errors depend on the settings, which the steps after the first reserve still move.
    """
    outcome = _best_point(problem, options, robust=robust)
    best = _optimum(link, before, *outcome)
    for rounds_left in range(RESERVE_ROUNDS, -1, -1):
        live, warned = outcome[0].problem.live, NO_LIVE_RESERVE in best.diagnostics
        if not live or warned or live.hold_by_intervals(best):
            break
        with suppress(InputError):
            if rounds_left:
                careful = problem.with_live_limits(live.with_reserve(best))
                outcome = _best_point(careful, options._replace(start=outcome[1]), robust=robust)
                best = _optimum(link, before, *outcome)
                continue
        best.diagnostics.append(NO_LIVE_RESERVE)
    return best


def _best_point(
    problem: Problem, options: _Options, *, robust: bool
) -> tuple[_Search, Point, bool, Scorer]:
    """A problem's search, its final point, whether it converged, and what scored the points."""
    # Search the expected link, with the solvers' local searches.
    search = _search_expected_link(problem, options)
    search = _leave_room_for_model_errors(search, options)
    problem, best, iterations = search.problem, search.best, search.iterations
    best = nearest_to_given(problem, best) if best.feasible else best
    point, converged = best.point, best.solution.converged
    score: Scorer = problem.scores
    candidates = [(each.point, each.program()) for each in (best, *best.alternatives)]

    # Go on over draws of the link, if it is uncertain.
    if robust and best.feasible and is_uncertain(problem.link):
        search = search._replace(baselines=search.baselines | {"nominal": point})
        program, point, converged, more = search_draws(problem, point, options.max_iterations)
        iterations, score = iterations + more, scorer_on_fresh_draws(problem)
        candidates = [(point, program)]

    # Hand out nothing that is worse than a baseline, or no better than the given launch.
    point = _best_within_limits(search, point, score)
    kept = given_if_no_better(problem, point, score)
    if not kept and problem.variables.step.any():
        # Rounding gives up part of the gain, and what is left must beat the errors too.
        point = best_on_steps(problem, [(point, candidates[0][1]), *candidates[1:]], score)
        kept = given_if_no_better(problem, point, score)
    if kept:
        point = kept.point
        search = search._replace(diagnostics=search.diagnostics + kept.diagnostics)
    return search._replace(iterations=iterations), point, converged, score


def _start_point(problem: Problem, start_dbm: Any) -> Point | None:
    """The user's launch to start from, with the given settings."""
    if start_dbm is None:
        return None
    start = problem.variables.given.copy()
    start[problem.variables.is_launch] = problem.link.with_launch(start_dbm).launch_dbm
    return start


def _search_expected_link(problem: Problem, options: _Options) -> _Search:
    """Optimize the expected link, and decide whether its total launch is held or free.

    A stated total is held. With none, the total is free, unless nothing in the link decides it.
    """
    if problem.link.launch.total_dbm is not None:
        return _search(problem.at_total(problem.link.launch.total_dbm), options)
    given_dbm = _total_dbm(problem, problem.variables.given)
    if problem.objective.goal is Goal.MIN_SPREAD:
        # With no power at all there would be no spread either. So the total stays as given, unless
        # the limits then keep the result from being level.
        held = _search(problem.at_total(given_dbm), options)
        if held.best.score >= -SAME_DB:
            return held
        released = _search_other_totals(held, options)
        # With neither feasible both scores are -inf, and the stated limits are the conflict.
        return held if released.best.score < held.best.score + SAME_DB else released
    free = _search(problem, options)
    if free.best.feasible and _level_is_undecided(free.best):
        held = _search(problem.at_total(given_dbm), options)
        # A held total must not cost a mode, as it can where receivers have windows.
        rates = [problem.rate(each.best.point).score for each in (held, free)]
        costs_modes = problem.objective.name == "throughput" and rates[0] < rates[1]
        if held.best.feasible and not (costs_modes and has_windows(problem.link)):
            message = (
                "the objective has no best total launch power in this link, so the total stays at "
                f"the given {given_dbm:.2f} dBm. State `total_dbm` to choose another."
            )
            return held._replace(diagnostics=(Diagnostic("total_held", message),))
    return free


def _search(problem: Problem, options: _Options) -> _Search:
    """Find the baselines within a problem's limits, and optimize from the best of them."""
    baselines = {"given": problem.variables.given, **_straight_baselines(problem)}
    starts = [*baselines.values()] if options.start is None else [options.start]
    local_search = LocalSearch(starts, options.max_iterations)
    best = maximize(problem, local_search)
    if isinstance(problem.objective, CustomObjective):
        problem = best.problem  # It has the objective's scale at the optimum.
    return _Search(problem, best, baselines, local_search.iterations)


def maximize(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """Run one local search, or the several that the problem's objective needs."""
    if steps := _MULTI_STEP.get(problem.objective.name):
        return steps(problem, local_search)
    return local_search(problem)


def _straight_baselines(problem: Problem) -> dict[str, Point]:
    """The best flat launch and the best straight one, with the given settings."""
    variables = problem.variables
    start = variables.given.copy()
    start[variables.is_launch] = even_density_db(problem.link.baud_gbd)
    total = _total_dbm(problem, variables.given) if problem.total_dbm is None else problem.total_dbm
    start[variables.is_launch] += total - _total_dbm(problem, start)
    flat = maximize(problem, StraightSearch(start, tilted=False)).point
    tilted = maximize(problem, StraightSearch(flat, tilted=True)).point
    flat_rating, tilted_rating = problem.rate(flat), problem.rate(tilted)
    straight = flat if flat_rating.meets_limits and flat_rating > tilted_rating else tilted
    return {"flat": flat, "level_and_tilt": straight}


def _search_other_totals(held: _Search, options: _Options) -> _Search:
    """Minimize the spread again with the total launch free, where the given total left some.

    The flat and the tilted baseline are found anew, at the total that this search ends with.
    """
    problem, variables = held.problem.at_total(None), held.problem.variables

    def search_from(start: Point) -> _Search:
        local_search = LocalSearch([start], options.max_iterations)
        return _Search(problem, local_search(problem), held.baselines, local_search.iterations)

    # Where Raman scattering is strong, optima are only local. So try ever lower starts too.
    starts = [variables.given - step_db * variables.is_launch for step_db in _LOWER_STARTS_DB]
    first, *others = [held.best.point] * held.best.feasible + starts
    search = search_from(first)
    for start in others:
        if search.best.score > -SAME_DB:
            break
        again = search_from(start)
        if again.best.score > search.best.score + SAME_DB:
            search = again
        elif again.best.score > search.best.score - SAME_DB or not search.best.feasible:
            break
    straight = _straight_baselines(problem.at_total(_total_dbm(problem, search.best.point)))
    return search._replace(baselines=held.baselines | straight)


def _level_is_undecided(best: LocalOptimum) -> bool:
    """Whether a launch far higher or lower would do as well, with no stated limit in its way."""
    problem, link, is_launch = best.problem, best.problem.link, best.problem.variables.is_launch
    highest_dbm = best.point[is_launch][link.loading.lit].max()
    if not FLOOR_DBM + _FAR_DB < highest_dbm < CEILING_DBM - 0.1:
        return True
    if link.loading.held.any():
        return False
    up_db, down_db = _FAR_DB, -_FAR_DB
    if isinstance(problem.objective, CustomObjective):
        # It may be level over a wide range and yet fall off beyond, as a sum of sigmoids does.
        up_db, down_db = max(CEILING_DBM - highest_dbm, _FAR_DB), FLOOR_DBM - highest_dbm
    for shift_db, limit in ((up_db, link.launch.max_dbm), (down_db, link.launch.min_dbm)):
        if limit is None:
            terms, slack = problem.values(best.point + shift_db * is_launch)
            if slack.min(initial=0) == 0 and terms.min() > best.score - SAME_DB:
                return True
    return False


def _leave_room_for_model_errors(search: _Search, options: _Options) -> _Search:
    """Where live channels are held, tighten their limits by the models' errors and search again."""
    problem, point = search.problem, search.best.point
    uncertain = any(problem.link.makes) or problem.link.posterior
    if not (problem.live and search.best.feasible and uncertain):
        return search
    reserved = problem.live.with_reserve(_result_at(problem, point))
    careful = problem.with_live_limits(reserved)
    if careful.rate(point).meets_limits:
        best = search.best._replace(problem=search.best.problem.with_live_limits(reserved))
        return search._replace(problem=careful, best=best)
    again = _search(careful, options._replace(start=point))
    if again.best.feasible:
        return again._replace(diagnostics=search.diagnostics)
    return search._replace(diagnostics=(*search.diagnostics, NO_LIVE_RESERVE))


def _best_within_limits(search: _Search, point: Point, score: Scorer) -> Point:
    """The best of a search's point and its baselines. Raises if none meets the limits."""
    points = [point, *search.baselines.values()]
    allowed = [search.best.feasible]
    allowed += [search.problem.rate(baseline).meets_limits for baseline in points[1:]]
    if not any(allowed):
        raise search.best.conflict()
    return points[np.where(allowed, score(points), -np.inf).argmax()]


def best_on_steps(
    problem: Problem, optima: Sequence[tuple[Point, Program]], score: Scorer
) -> Point:
    """Round each optimum to the devices' steps, and give the best one that meets the limits."""
    variables, free = problem.variables, problem.variables.free
    # First what moves every channel, then the launch, then the equalizers, which act more finely.
    stage = 2 * variables.per_channel - variables.is_launch
    points, missed = [], []
    for point, program in optima:
        point = np.clip(point, variables.lower, variables.upper)
        point[free], misses_db = put_on_steps(
            program, point[free], variables.step[free], stage[free]
        )
        missed.append((point, misses_db))
        if misses_db.max(initial=0) <= FEASIBLE_DB:
            points.append(point)
    if not points:
        point, misses_db = missed[0]
        texts = problem.limits.named(misses_db > FEASIBLE_DB, problem.outputs(point))
        by = f"; the best values found on them miss by {misses_db.max():.3f} dB"
        by *= problem.limits.in_db(misses_db > FEASIBLE_DB)
        raise InputError(
            f"{problem.link.where()}: these limits conflict with the steps{by}:\n"
            + "".join(f"  - {text}\n" for text in texts)
            + "Relax one of them, or state finer steps."
        )
    return points[np.argmax(score(points)) if len(points) > 1 else 0]


def _optimum(
    link: Link, before: Link | None, search: _Search, point: Point, converged: bool, score: Scorer
) -> Optimum:
    """Build the result at the final point. `link` is as given, and `before` is in service."""
    problem, objective = search.problem, search.problem.objective
    result = evaluate_against(with_in_service(_stated(link, problem, point), before), before)
    result.diagnostics.extend(
        [
            *record_diagnostics(link),
            *search.diagnostics,
            *_diagnostics(search, point, result, converged),
        ]
    )
    baselines = {name: _baseline(link, problem, each) for name, each in search.baselines.items()}
    if (
        with_ties_met(link) is not link
    ):  # Its tied settings differ, so it is no point of the problem.
        baselines["given"] = Baseline.of(link, propagate_given(link).received, False)
    robust = values = None
    if "nominal" in search.baselines:
        scores = score([point, *search.baselines.values()])
        robust = robust_figures(problem, link.robust, scores, search.baselines)
    if isinstance(objective, CustomObjective):
        links = {"given": link, "optimized": result.link}
        values = {name: _custom_value(problem, objective, each) for name, each in links.items()}
    return Optimum(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        objective=objective.name,
        objective_value=values,
        converged=bool(converged),
        iterations=search.iterations,
        baselines=baselines,
        binding=problem.binding(point),
        settings=problem.variables.changes(point, link),
        robust=robust,
        given_link=link,
    )


def _custom_value(problem: Problem, objective: CustomObjective, link: Link) -> float:
    """The value of the user's objective at the launch and the settings that a link states."""
    received = propagate_given(link).received._replace(lit=link.loading.counted)
    seen = link.observe() if problem.extras else None
    return objective.value(received, problem.targets._replace(observations=seen))


def _diagnostics(
    search: _Search, point: Point, result: Result, converged: bool
) -> Iterator[Diagnostic]:
    """The warnings about how the search went."""
    problem = search.problem
    given_dbm, found_dbm = (_total_dbm(problem, each) for each in (problem.variables.given, point))
    released = problem.objective.goal is Goal.MIN_SPREAD and problem.total_dbm is None
    if released and abs(found_dbm - given_dbm) > SAME_DB:
        yield Diagnostic(
            "total_moved",
            f"the total launch moved from the given {given_dbm:.2f} to {found_dbm:.2f} dBm, where "
            "the limits allow a more even result. State `total_dbm` to hold it.",
        )
    if not problem.live:
        yield from fixed_channels_moved(result)
    yield from several_steps(result)
    if not converged:
        yield Diagnostic(
            "not_converged",
            f"the search stopped after {search.iterations} iterations without converging. This "
            "launch meets the limits and is the best that was found, but a better one may exist. "
            f"{problem.objective.hint}".strip(),
        )
    contexts = problem.link.contexts
    yield from merge_diagnostics(
        (each, x) for each in contexts for x in each.element.search_diagnostics()
    )


def _result_at(problem: Problem, point: Point) -> Result:
    """The evaluation of the link with the launch and the settings of a point."""
    return evaluate_against(problem.variables.link_at(point), line_in_service(problem.link))


def _stated(link: Link, problem: Problem, point: Point) -> Link:
    """The link at a point, with the user's channels and modes where the search had others."""
    moved, stated = (
        problem.variables.link_at(point),
        {"channels": link.channels, "receiver": link.receiver},
    )
    same = all(getattr(moved, name) == part for name, part in stated.items())
    return moved if same else moved.replace(**stated)


def _baseline(link: Link, problem: Problem, point: Point) -> Baseline:
    """A point's launch and what it delivers, for the result to be compared with."""
    modulated, seen = with_formats_of_modes(_stated(link, problem, point))
    return Baseline.of(modulated, seen.received, problem.rate(point).meets_limits)


def _total_dbm(problem: Problem, point: Point) -> float:
    """The total launch of a point's lit channels."""
    return float(total_dbm(point[problem.variables.is_launch][problem.link.loading.lit]))
