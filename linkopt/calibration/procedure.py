"""Running the fit: finding the line's history, pooling its readings, and fitting them.

The history is found in residuals, and the residuals improve with the fit. So `fit_line` goes back
and forth between the two until the history stays as it is. `drop_needless_models` and
`fit_all_rows` finish the work.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.inference.prior import Point, Scales
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.progress import Task
from linkopt.calibration.amplifiers import AmplifierGroup
from linkopt.calibration.causes import Doubt
from linkopt.calibration.checks import ask_about_taps
from linkopt.calibration.explaining import ChangeModel, explain_standing
from linkopt.calibration.history import BETWEEN, History, find_history, time_series
from linkopt.calibration.monitors import MonitorModel
from linkopt.calibration.outliers import find_outliers
from linkopt.calibration.pooling import Pooled, pool
from linkopt.calibration.priors import reads_power
from linkopt.calibration.problem import NOW, LineProblem, MemberReadings, ResidualsDb
from linkopt.telemetry.readings import Quantity, Readings

SAMPLE_ROWS = 800
"""The noise and the priors' widths are learned on about this many rows, and only the last pass
takes all. Chosen to bound the time: those few numbers need no more rows."""
_GRADIENTS = 2400
"""The gradients that one pass over the sample may compute. Chosen to bound the time too."""
_MAX_HISTORIES = 3
"""The most histories that are fitted in turn. Chosen: the second nearly always stands."""
_MAX_STATES = 12
"""The most states of the line that are fitted. Chosen to bound the time, since earlier ones say
little of the present. The events come from all of them."""
_MAX_ROUNDS, _CORRECTOR_STEPS = 30, 2
"""The solver's limits. Chosen above its defaults, since a cascade is less linear than one
amplifier."""
_INITIAL_NOISE_DB, _INITIAL_DRIFT_DB = 0.5, np.array([0.1, 0.1])
"""The noise that the first step assumes. Chosen large, so that it fits only the broad shape."""
_LAUNCH_CORRELATION = 0.5
"""The correlation between different monitors' errors for one launch. Chosen halfway between
independent and identical."""
_MODEL_LOG_ODDS, _DECISIVE_LOG_ODDS = 3.0, 100.0
"""The log Bayes factor that a model needs over ideal amplifiers: in the end, and to end the
comparison after one iteration. Chosen: 3 is odds of 20 to 1, and 100 leaves a wide margin."""
_STEP_SIGMAS = 3.5
"""A step that came with a change of launch must be this clear in the fit. Chosen to match the odds
of about 20 to 1 that any step needs, among a few dozen readings."""


class ComparedLog(NamedTuple):
    """The readings, compared with the link as stated. Every round of a fit starts from this.

    Attributes:
        stated: It predicts the readings on the link as stated.
        residual_db: What was read less those predictions.
        launch: Rows of the same launch share this number.
        taps: Whether a monitor may be off in level.
    """

    stated: MonitorModel
    residual_db: ResidualsDb
    launch: Int[np.ndarray, " rows"]
    taps: bool


class FitState(NamedTuple):
    """A calibration in progress.

    Attributes:
        problem: The terms that are fitted.
        pooled: The rows that they are fitted to.
        outliers: A mask of the readings that are left out.
        history: The stretches and the states of the line.
        root: The state that the terms of all states describe. The others have more of their own.
        doubts: The less probable explanations, of the root and of the step from it to the present.
        fit: The latest fit.
        task: It counts the passes over the readings.
    """

    problem: LineProblem
    pooled: Pooled
    outliers: Bool[np.ndarray, "rows channels"]
    history: History
    root: int
    doubts: tuple[list[Doubt], list[Doubt]]
    fit: Fit
    task: Task

    def solver(self, *, all_rows: bool = False) -> GaussNewton[LineProblem]:
        """A solver for a sample of the pooled rows, or for all of them."""
        return _solver(self.problem, self.pooled, self.task, all_rows)

    def residuals_db(self, states: np.ndarray | int) -> ResidualsDb:
        """Those of every reading, were the line in these states."""
        readings = self.problem.telemetry.readings
        states = np.broadcast_to(states, readings.size)
        return self.problem.residuals_db(self.fit.best, readings._replace(time_index=states))

    def change_model(self, *, taps: bool) -> ChangeModel:
        """How a change of the fitted line would move the series of its history."""
        weights = self.fit.best.shared
        return ChangeModel(self.problem, weights, self.history.series, self.root, taps=taps)


def fit_line(problem: LineProblem, log: ComparedLog, task: Task) -> FitState:
    """Find the history and the outliers, fit, and do so again while the residuals show others."""
    telemetry, residual_db = problem.telemetry, log.residual_db
    state, tried = None, []
    for _ in range(_MAX_HISTORIES):
        outliers = find_outliers(telemetry, residual_db)
        history = find_history(telemetry, np.where(outliers, np.nan, residual_db))
        if (outliers.tobytes(), history.row_states.tobytes()) in tried:
            break
        state = _fit_history(state or problem, log, outliers, history, task)
        if (borne_out := _without_false_steps(state, log)) is not history:
            state = _fit_history(state, log, outliers, borne_out, task)
        tried += [(outliers.tobytes(), own.row_states.tobytes()) for own in (history, borne_out)]
        residual_db = state.residuals_db(state.root)
    assert state is not None
    series = time_series(telemetry.readings, np.where(state.outliers, np.nan, residual_db))
    return state._replace(history=state.history._replace(series=list(series)))


def _fit_history(
    earlier: FitState | LineProblem,
    log: ComparedLog,
    outliers: np.ndarray,
    history: History,
    task: Task,
) -> FitState:
    """Pool the readings of each state and fit them, afresh or from an earlier fit."""
    problem = earlier.problem if isinstance(earlier, FitState) else earlier
    telemetry, states = problem.telemetry, history.row_states
    root = _root_state(problem, history)
    fitted = sorted({root, *range(min(history.state.max() + 1, _MAX_STATES))})
    residual_db = np.where(outliers, np.nan, log.residual_db)
    states = np.where(np.isin(states, fitted), states, BETWEEN)
    pooled = pool(log.stated, telemetry, residual_db, log.launch, states)

    if isinstance(earlier, FitState):
        problem = problem.with_terms([term for term in problem.terms if term.state is None])
        (best, scales), doubts = warm_start(problem, earlier), earlier.doubts[0]
    else:
        in_root = pooled.readings.pick(pooled.readings.time_index == root)
        problem, best, doubts = _with_faults(problem, in_root, log.taps)
        scales = problem.prior.default

    terms, start, step_doubts = [], [best.shared], []
    if len(fitted) > 1:
        changes = ChangeModel(problem, best.shared, history.series, root, taps=log.taps)
        means_db, variances_db2 = history.means(history.row_states)
        for own in (own for own in fitted if own != root):
            found = changes.explain(
                means_db[own] - means_db[root], variances_db2[[own, root]].sum(0)
            )
            shapes = changes.shape_terms(causes := found.terms())
            terms += [term._replace(state=own) for term in (*causes, *shapes)]
            start += [*found.weights(causes), *(np.zeros(term.size) for term in shapes)]
            step_doubts += list(found.doubts()) if own == NOW else []
    problem = problem.with_terms([*problem.terms, *terms])
    best = best._replace(shared=np.concatenate(start))
    scales = scales._replace(shared=np.append(scales.shared, np.ones(sum(x.size for x in terms))))

    solver = _solver(problem, pooled, task)
    if isinstance(earlier, FitState):
        fit = solver.refine(best, earlier.fit.noise, scales)
    else:
        fit = solver.solve(problem.uniform_noise(_INITIAL_NOISE_DB, _INITIAL_DRIFT_DB), best)
    return FitState(problem, pooled, outliers, history, root, (doubts, step_doubts), fit, task)


def _root_state(problem: LineProblem, history: History) -> int:
    """The state that is best read and has the powers nearest those predicted.

    Where no power is read it is the present one, whose powers so stay near the plan.
    """
    monitors, states = problem.telemetry.monitors, history.row_states
    powers = [monitors[one.monitor].reads_power and not one.is_tilt for one in history.series]
    if not any(powers):
        return NOW
    means_db, variances_db2 = (own[:, powers] for own in history.means(states))
    squares_db2 = np.where(np.isfinite(variances_db2), means_db**2, (means_db**2).max(0))
    rows = np.bincount(states + 1, minlength=len(means_db) + 1)[1:]
    return int(np.argmin(np.where(rows, squares_db2.sum(1) / 2 - np.log(rows.clip(1)), np.inf)))


def _with_faults(
    problem: LineProblem, readings: Readings, taps: bool
) -> tuple[LineProblem, Point, list[Doubt]]:
    """The problem with terms for any taps and faults, a point to start from, and any doubts."""
    start = problem.prior.origin(len(problem.own_shapes))
    if not reads_power(problem.telemetry):
        return problem, start, []
    found = explain_standing(problem, readings, taps=taps)
    doubts, terms = list(found.doubts()), found.terms()
    ask_about_taps(problem, found.loss_db(), doubts)
    weights = np.concatenate([start.shared[problem.prior.own], *found.weights(terms)])
    return problem.with_terms([*problem.terms, *terms]), start._replace(shared=weights), doubts


def _without_false_steps(state: FitState, log: ComparedLog) -> History:
    """The history without the steps that the fit can explain by the launch that came with them."""
    history, problem, readings = state.history, state.problem, state.pooled.readings
    states, fitted = history.row_states, np.unique(readings.time_index).tolist()
    launches = {own: set(log.launch[states == own].tolist()) for own in fitted}
    pairs = {(a, b) for a, b in pairwise(history.state.tolist()) if {a, b} <= launches.keys()}
    pairs = {(a, b) for a, b in pairs if not launches[a] & launches[b]}
    if not pairs:
        return history
    changes, weights = state.change_model(taps=log.taps), state.fit.best.shared
    of_a_state = np.zeros(len(weights))
    for term, part in problem.term_slices():
        of_a_state[part] = term.state is not None

    def slopes(own: int) -> Float[np.ndarray, "series size"]:
        """How each series follows the weights of one state."""
        probes = changes.probes._replace(time_index=np.full(changes.probes.size, own))
        return of_a_state * problem.vjp(weights, probes, np.arange(probes.size), changes.cotangents)

    merged = history.state.copy()
    for before, after in sorted(pairs):
        step = slopes(after) - slopes(before)
        std_db = np.linalg.norm(step @ state.fit.posterior.root, axis=1)
        if (abs(step @ weights) <= _STEP_SIGMAS * std_db).all():
            old, new = (merged[history.state == own][0] for own in (before, after))
            merged[merged == old] = new
    return history if (merged == history.state).all() else history.with_states(merged)


def warm_start(problem: LineProblem, earlier: FitState) -> tuple[Point, Scales]:
    """The weights and prior widths of an earlier fit, rearranged for the terms of `problem`.

    A term that the earlier fit lacks starts at 0, with its default width.
    """
    old, fit = earlier.problem, earlier.fit
    slices = {id(term): part for term, part in old.term_slices()}

    def rearranged(values: np.ndarray, default: float) -> np.ndarray:
        """One value for each earlier weight, put in the order of the new terms."""
        terms = (
            values[slices[id(term)]] if id(term) in slices else np.full(term.size, default)
            for term in problem.terms
        )
        return np.concatenate([values[old.prior.own], *terms])

    scales = fit.posterior.scales
    best = fit.best._replace(shared=rearranged(fit.best.shared, 0))
    return best, scales._replace(shared=rearranged(scales.shared, 1))


def refit(state: FitState, earlier: FitState) -> FitState:
    """Fit a state whose terms have changed, starting from an earlier fit."""
    best, scales = warm_start(state.problem, earlier)
    return state._replace(fit=state.solver().refine(best, earlier.fit.noise, scales))


def drop_needless_models(
    state: FitState,
    amplifiers: Sequence[AmplifierGroup],
    stated: MonitorModel,
) -> tuple[FitState, list[AmplifierGroup]]:
    """Let amplifiers that were stated as ideal stay so, unless the evidence favors their models.

    `stated` predicts what the link as stated would read. Models with no correction match that only
    nearly, so the fit that leaves them uncorrected takes that difference out of the readings.

    Returns:
        The fit that was chosen, and the groups of amplifiers that keep a model.
    """
    new_models = [group.model for group in amplifiers if group.was_ideal]
    if not new_models:
        return state, list(amplifiers)
    problem, readings = state.problem, state.pooled.readings
    bias_db = stated.predict({}, readings) - problem.model.predict({}, readings)
    other_terms = [term for term in problem.terms if term.target not in new_models]
    ideal = state._replace(
        problem=problem.with_terms(other_terms),
        pooled=state.pooled._replace(
            readings=readings._replace(value_db=readings.value_db - bias_db)
        ),
    )
    solver, (best, scales) = ideal.solver(), warm_start(ideal.problem, state)
    with_models = state.solver().log_evidence(state.fit)
    for log_odds in (_DECISIVE_LOG_ODDS, _MODEL_LOG_ODDS):
        fit, _ = solver.iterate(best, state.fit.noise, scales)
        best, scales = fit.best, fit.posterior.scales
        if with_models > solver.log_evidence(fit) + log_odds:
            return state, list(amplifiers)
    fit = solver.refine(best, fit.noise, scales)
    return ideal._replace(fit=fit), [group for group in amplifiers if not group.was_ideal]


def fit_all_rows(state: FitState) -> FitState:
    """The state after one more iteration over all rows, if the sample lacked any."""
    readings = state.pooled.readings
    if len(_sample_rows(state.problem, readings)) == readings.size:
        return state
    fit, solver = state.fit, state.solver(all_rows=True)
    whole, _ = solver.iterate(fit.best, fit.noise, fit.posterior.scales)
    return state._replace(fit=whole._replace(converged=fit.converged))


def _sample_rows(problem: LineProblem, readings: Readings) -> np.ndarray:
    """The indices of a fixed random sample, stratified by monitor and by state of the line."""
    if readings.size <= SAMPLE_ROWS:
        return np.arange(readings.size)
    strata, picked, room = sorted(problem.comparable_rows(readings), key=len), [], SAMPLE_ROWS
    for index, rows in enumerate(strata):
        count = min(len(rows), max(room // (len(strata) - index), 1))
        picked.append(np.random.default_rng(0).permutation(rows)[:count])
        room -= count
    return np.sort(np.concatenate(picked))


def _solver(
    problem: LineProblem, pooled: Pooled, task: Task, all_rows: bool = False
) -> GaussNewton[LineProblem]:
    """A solver for a sample of the pooled rows, or for all of them.

    Spectra count for less where several monitors read one launch, as their errors are correlated.
    """
    rows = np.arange(pooled.readings.size) if all_rows else _sample_rows(problem, pooled.readings)
    readings, error_db = pooled.readings.pick(rows), pooled.error_db[rows]
    member, monitors = problem.member[readings.monitor], problem.telemetry.monitors
    spectra = np.array([x.quantity is Quantity.SPECTRUM for x in monitors])[readings.monitor]
    launches = np.unique(np.column_stack([readings.launch, member])[spectra], axis=0)[:, 0]
    others = np.bincount(launches, minlength=readings.launch.max() + 1)[readings.launch] - 1
    weight = 1 / (1 + _LAUNCH_CORRELATION * others * spectra)
    # Each member has its share of the gradients, so one with few rows is never short of them.
    counts = np.bincount(member, minlength=len(problem.own_shapes)).clip(1)
    probes = (_GRADIENTS // (len(counts) * counts)).clip(1)
    members = [
        MemberReadings(index, readings, weight, error_db[member == index], own).pick(
            member == index
        )
        for index, own in enumerate(probes.tolist())
    ]
    return GaussNewton(problem, members, task, _MAX_ROUNDS, 0 if all_rows else _CORRECTOR_STEPS)
