"""`optimize_network`: the search for every lightpath's power on every line, and the settings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.progress import Progress, task
from linkopt.cascade.draws import is_uncertain
from linkopt.network.draws import has_uncertain_models
from linkopt.network.in_service import (
    NetworkInService,
    drawn_change,
    network_in_service,
    protects_live,
    record_diagnostics,
    with_in_service,
)
from linkopt.network.model import LightpathSpectrum
from linkopt.network.network import Network
from linkopt.network.problem import NetworkProblem
from linkopt.network.records import Lightpath
from linkopt.network.results import NetworkResult, evaluate_network, summarize, with_failures
from linkopt.network.robust import scores_on_fresh_draws, settings_of_draws, terms_and_gradients
from linkopt.network.work_order import several_steps
from linkopt.objectives.base import Goal
from linkopt.objectives.built_in import choose_objective
from linkopt.objectives.custom import Constraint, check_constraints
from linkopt.objectives.modes import best_modes
from linkopt.search.least_change import nearest_to_given
from linkopt.search.limits import NO_LIVE_RESERVE, RESERVE_ROUNDS
from linkopt.search.local import LocalOptimum, LocalSearch
from linkopt.search.optimization import best_on_steps, maximize
from linkopt.search.robust import (
    MatrixFreeAverage,
    RobustOptimum,
    robust_figures,
    search_surrogates,
    smoothed,
)
from linkopt.search.solvers import solve_for_movable, within_limits
from linkopt.search.solvers.program import FEASIBLE_DB, Linearization, Point, Program
from linkopt.search.steps import snapped
from linkopt.search.variables import SAME_DB, with_ties_met
from linkopt.spec.modulation import most_gaussian
from linkopt.spec.sections import even_density_db

_FLAT_REACH_DB, _FLAT_ACCURACY_DB = 15.0, 0.05
"""The best flat launch is sought this far around the given ones, and found this closely. Near it,
0.05 dB costs under 0.001 dB."""
_MISS_PENALTY = 10.0
"""In that search, a dB by which a limit is missed costs so many. Chosen above what it gains."""
_ROOM_STEPS = (1.0, 2.0, 4.0)
"""A large network is rounded from a point that lies so many steps inside its limits, tried in turn.
One is enough for a ROADM, whose input and output are each rounded by at most half a step."""


class NetworkBaseline(NamedTuple):
    """A simpler launch with the given settings, to compare an optimum with.

    Attributes:
        gsnr_db, margin_db: Each lightpath's, (lightpaths,).
        summary: The same figures as a result's `summary`.
        meets_limits: Whether this launch meets every limit of the search.
    """

    gsnr_db: np.ndarray
    margin_db: np.ndarray
    summary: dict[str, float]
    meets_limits: bool


@dataclass(frozen=True, eq=False, repr=False)
class NetworkOptimum(NetworkResult):
    """What `optimize` returns for a network: the result at the best point, and how it was found.

    Its `network` states the new powers, settings and modes, and can be saved or evaluated again.

    Attributes:
        objective, converged, iterations, binding: As in a link's `Optimum`.
        baselines: The `given` launch, and the best `flat` one, which has one power density on every
            line. A search over draws adds `nominal`, the expected network's optimum.
        settings: A row for each setting that was free to move, as in a link's, with its `line`.
        robust: After a search over draws, its figures as in a link's. Otherwise None.
        given_network: The network as it was given.
    """

    objective: str
    converged: bool
    iterations: int
    binding: list[str]
    baselines: dict[str, NetworkBaseline]
    settings: list[dict[str, Any]]
    robust: dict[str, Any] | None
    given_network: Network

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields of the JSON result: those of an evaluation, and those of the search.

        Args:
            along: Whether each line's row keeps its elements' tables.
        """
        names = ("objective", "converged", "iterations", "binding", "settings", "robust")
        baselines = {name: baseline._asdict() for name, baseline in self.baselines.items()}
        own = {name: getattr(self, name) for name in names} | {"baselines": baselines}
        return super().to_dict(along=along) | own


def optimize_network(
    network: Network,
    objective: str | Callable[..., Any] = "min-gsnr",
    *,
    constraints: Sequence[Constraint] = (),
    robust: bool = True,
    start_dbm: Any = None,
    max_iterations: int | None = None,
    progress: Progress | None = None,
) -> NetworkOptimum:
    """`linkopt.optimize` for a network. Its arguments are those, with lightpaths for channels."""
    if max_iterations is not None and max_iterations < 1:
        raise InputError("`max_iterations` must be at least 1.")
    chosen = choose_objective(objective)
    if chosen.goal is not Goal.MAX_MIN:
        raise InputError(
            f"`{chosen.name}` is for a link only, since in a network the ROADMs set each "
            "lightpath's power. Choose `min-gsnr` for the worst margin, `throughput` or "
            "`capacity`."
        )
    with task("Points tried", listener=progress) as work:
        before = network_in_service(network) if protects_live(network) else None
        searched = _with_ties_met(network)
        searched = network if searched is network else with_in_service(searched, before)
        constraints = check_constraints(constraints)
        if chosen.name == "throughput":
            searched = _with_worst_formats(searched)
            constraints = [*constraints, *_stated_requirements(searched)]
        problem = NetworkProblem(searched, chosen, constraints, work)
        baselines = {"given": problem.start, "flat": _best_flat(problem)}
        starts = list(baselines.values())
        if start_dbm is not None:
            sent_dbm = problem.link.with_launch(start_dbm).arrays.given.sent_dbm
            starts = [problem.variables.with_launch(sent_dbm)]
        search = LocalSearch(starts, max_iterations)
        best = maximize(problem, search)
        if not best.feasible:
            raise best.conflict()
        if before and has_uncertain_models(network):
            problem, best = _with_live_reserve(problem, best, before, max_iterations)
        best = nearest_to_given(best.problem if callable(objective) else problem, best)
        found_at = RobustOptimum(best.program(), best.point, best.solution.converged, 0)
        drawn, figures = robust and any(map(is_uncertain, searched.links.values())), None
        if drawn:
            baselines["nominal"], settings = best.point, settings_of_draws(searched)
            smooth: Any = smoothed(problem)
            draws = terms_and_gradients(smooth, settings)
            average = MatrixFreeAverage(smooth, best.point, settings, draws)
            found_at = search_surrogates(average, max_iterations)
        point = found_at.point
        if problem.variables.step.any():
            point = _on_steps(best.problem, point, found_at.program)
        if drawn:
            scores = scores_on_fresh_draws(problem, settings, [point, *baselines.values()])
            figures = robust_figures(problem, settings, scores, baselines)
    found = problem.variables.link_at(point)
    if chosen.name == "throughput":
        found = found.replace(lightpaths=_in_fastest_modes(network.lightpaths, found))
    result = evaluate_network(with_in_service(found, before))
    evaluated = {field.name: getattr(result, field.name) for field in fields(result)}
    optimum = NetworkOptimum(
        **evaluated,
        objective=chosen.name,
        converged=bool(found_at.converged),
        iterations=search.iterations + found_at.iterations,
        binding=problem.binding(point),
        baselines={name: _baseline(network, problem, each) for name, each in baselines.items()},
        settings=problem.variables.changes(point),
        robust=figures,
        given_network=network,
    )
    optimum.diagnostics.extend([*_diagnostics(optimum), *record_diagnostics(network)])
    optimum.diagnostics.extend(several_steps(before, optimum.network) if before else ())
    if before and problem.live and has_uncertain_models(network):
        has_reserve = problem.live.hold_by_intervals(drawn_change(before, found))
        optimum.diagnostics.extend(() if has_reserve else [NO_LIVE_RESERVE])
    return optimum


def _with_live_reserve(
    problem: NetworkProblem, best: LocalOptimum, before: NetworkInService, most: int | None
) -> tuple[NetworkProblem, LocalOptimum]:
    """Search again, for at most `most` iterations, while live lightpaths' intervals need room.

    It gives the tighter problem, and its optimum.
    """
    for rounds in range(RESERVE_ROUNDS):
        assert problem.live
        change = drawn_change(before, problem.variables.link_at(best.point))
        if rounds and problem.live.hold_by_intervals(change):
            break
        careful = problem.with_live_limits(problem.live.with_reserve(change))
        if not (again := maximize(careful, LocalSearch([best.point], most))).feasible:
            break
        problem, best = careful, again
    return problem, best


def _with_ties_met(network: Network) -> Network:
    """The network with each line's tied settings at their mean, or itself if they agree."""
    links = {line.name: with_ties_met(line.link) for line in network.lines}
    same = all(links[line.name] is line.link for line in network.lines)
    return network if same else network.with_links(links)


def _best_flat(problem: NetworkProblem) -> Point:
    """The best point with one power density on every line, as far as limits and ROADMs allow."""
    arrays, variables = problem.link.arrays, problem.variables
    even_db = even_density_db(arrays.loaded.of_slots(lambda link: link.baud_gbd))

    def point_at(level_db: float) -> Point:
        point = np.clip(variables.with_launch(even_db + level_db), variables.lower, variables.upper)
        if problem.rate(point).meets_limits:  # Then the ROADMs reach these targets too.
            return point
        target_dbm = np.asarray(variables.point_map(point)[1])
        return variables.with_launch(
            arrays.level(arrays.roadms._replace(target_dbm=target_dbm)).sent_dbm
        )

    def cost(level_db: float) -> float:
        terms, slack = problem.values(point_at(level_db))
        return float(np.nan_to_num(-terms.min() - _MISS_PENALTY * slack.min(initial=0), nan=np.inf))

    given_db = (arrays.roadms.target_dbm - even_db)[variables.slots]
    bounds = given_db.min() - _FLAT_REACH_DB, given_db.max() + _FLAT_REACH_DB
    found = minimize_scalar(cost, bounds=bounds, options={"xatol": _FLAT_ACCURACY_DB})
    return point_at(found.x)


def _on_steps(problem: Any, point: Point, program: Program) -> Point:
    """Round an optimum to the devices' steps, within every limit.

    A link's rounding needs whole Jacobians. So a large network rounds its settings plainly, and
    then its powers from a point that leaves room for that.
    """
    variables = problem.variables
    if not problem.large:
        return best_on_steps(problem, [(point, program)], problem.scores)
    free, point = variables.free, point.copy()
    step, is_setting = variables.step[free], ~variables.is_launch[free]
    values = snapped(point[free], step * is_setting)
    program = program.holding(values, is_setting & (step > 0))
    for room in _ROOM_STEPS:
        inside = _tightened(program, room * step[~is_setting].max(initial=0))
        near = (
            solve_for_movable(inside, values) if is_setting.any() else within_limits(inside, values)
        )
        point[free] = snapped(values if near is None else near, step)
        if program.violation(program.at(point[free])) <= FEASIBLE_DB:
            return point
    missed = problem.limits.named(program.at(point[free]).slack < -FEASIBLE_DB)
    raise InputError(
        f"{problem.link.where()}: these limits conflict with the steps:\n"
        + "".join(f"  - {text}\n" for text in missed)
        + "Relax one of them, or state finer steps."
    )


def _tightened(program: Program, room_db: float) -> Program:
    """A program whose limits all lie further in."""

    def at(values: Point) -> Linearization:
        local = program.at(values)
        return local._replace(slack=local.slack - room_db)

    return replace(program, at=at)


def _with_worst_formats(network: Network) -> Network:
    """The network with each lightpath in the most disturbing format of the modes open to it."""
    needs, lightpaths = network.arrays.requirements, list(network.lightpaths)
    for path, own in enumerate(network.arrays.routing.formats):
        formats = [
            x.modulation or own
            for x, of in zip(needs.modes, needs.budgets, strict=True)
            if of.fits[path]
        ]
        if not lightpaths[path].modulation and (worst := most_gaussian([own, *formats])) != own:
            lightpaths[path] = lightpaths[path].replace(modulation=worst)
    same = tuple(lightpaths) == network.lightpaths
    return network if same else network.replace(lightpaths=lightpaths)


def _stated_requirements(network: Network) -> Iterator[Constraint]:
    """A limit for the lightpaths that have no mode, since the summed rate does not count them.

    Each keeps the receiver's margin over the GSNR that it requires, or as much as it has.
    """
    needs = network.arrays.requirements
    if (has_no_mode := needs.running < 0).any():
        least_db = np.minimum(needs.targets.rate_table.reserve_db, _received(network).margin_db)
        lower_db = np.where(has_no_mode, least_db + 2 * FEASIBLE_DB * (least_db >= 0), -np.inf)
        yield Constraint(_margin_db, lower_db, name="the margin over `required_gsnr_db`")


def _margin_db(received: LightpathSpectrum) -> Any:
    """Each lightpath's margin. It is a named function, so that searches share compiled code."""
    return received.margin_db


def _in_fastest_modes(given: Sequence[Lightpath], network: Network) -> list[Lightpath]:
    """The given lightpaths, each in the fastest mode that it can carry in a network, if any."""
    arrays = network.arrays
    received, needs = arrays.receive(arrays.roadms, arrays.given), arrays.requirements
    table, lightpaths = needs.targets.rate_table, list(given)
    rows = best_modes(
        table.carried_gbps(received.gsnr_db, received.signal_dbm, needs.targets.launch_dbm)
    )
    for path in np.flatnonzero(rows):
        mode, receiver = (
            needs.modes[table.index[rows[path] - 1, path]],
            arrays.routing.receivers[path],
        )
        by_name = {each.title: each for each in receiver.modes}.get(mode.title) == mode
        lightpaths[path] = lightpaths[path].replace(
            mode=mode.title if by_name else mode,
            baud_gbd=arrays.routing.baud_gbd[path],
        )
    return lightpaths


def _received(network: Network) -> LightpathSpectrum:
    """What a network's own launch delivers."""
    arrays = network.arrays
    return with_failures(network, arrays.receive(arrays.roadms, arrays.given))


def _baseline(given: Network, problem: NetworkProblem, point: Point) -> NetworkBaseline:
    """What the given network delivers with a point's launch, for the result to be compared with."""
    network = given.with_launch(problem.variables.launch_at(point))
    received = _received(network)
    summary, meets_limits = summarize(network, received), problem.rate(point).meets_limits
    return NetworkBaseline(received.gsnr_db, received.margin_db, summary, meets_limits)


def _diagnostics(result: NetworkOptimum) -> Iterator[Diagnostic]:
    """The warnings about how the search went."""
    if not result.converged:
        yield Diagnostic(
            "not_converged",
            f"the search stopped after {result.iterations} iterations without converging. This "
            "launch meets the limits and is the best that was found, but a better one may exist.",
        )
    lost = (result.baselines["given"].margin_db >= 0) & (result.margin_db < -SAME_DB)
    if lost.any():
        yield Diagnostic(
            "margin_given_up",
            f"{lost.sum()} lightpath(s) had the GSNR that they require and no longer have it, such "
            f"as `{result.network.lightpaths[int(lost.argmax())].name}`. The optimizer gave their "
            "margin to other lightpaths. To prevent that, mark those others as `added`.",
        )
