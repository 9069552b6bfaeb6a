"""Running the fit, and changing its terms where the residuals call for it.

`fit_line` fits a sample of the readings. It then leaves out outliers, adds terms for steps in time,
and fits again until it finds no more of either. `drop_needless_models` and `fit_all_rows` finish
the work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.inference.prior import Point, Scales
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.progress import Task
from linkopt.calibration.amplifiers import AmplifierGroup
from linkopt.calibration.change_points import WEAK_SIGMAS, ChangePoint, find_change_point
from linkopt.calibration.faults import admit_faults
from linkopt.calibration.monitors import NOISE_BANDWIDTH
from linkopt.calibration.outliers import find_outliers
from linkopt.calibration.priors import (
    NOISE_FIGURE,
    Term,
    loss_step_terms,
    noise_bandwidth_term,
    tap_step_term,
)
from linkopt.calibration.problem import LineProblem, MemberReadings, ResidualsDb
from linkopt.telemetry.readings import Quantity, Readings

SAMPLE_ROWS = 800
"""The noise and the priors' widths are learned on about this many rows, and only the last pass
takes all. Chosen to bound the time: those few numbers need no more rows."""
_GRADIENTS = 2400
"""The gradients that one pass over the sample may compute. Chosen to bound the time too."""
_MAX_CHANGES = 8
"""The most steps in time that are fitted. Chosen, since each one costs another fit."""
_MAX_ROUNDS, _CORRECTOR_STEPS = 30, 2
"""The solver's limits. Chosen above its defaults, since a cascade is less linear than one
amplifier."""
_INITIAL_NOISE_DB, _INITIAL_DRIFT_DB = 0.5, np.array([0.1, 0.1])
"""The noise that the first step assumes. Chosen large, so that it fits only the broad shape."""
_LAUNCH_CORRELATION = 0.5
"""The correlation between different monitors' errors for one launch. Chosen halfway between
independent and identical."""
_USUAL_NOISE_DB = -1.0, 2.5
"""Spectra with less or more noise than this, relative to the link's, may have been read in another
bandwidth. Chosen lopsided, since amplifiers are more often worse than stated than better."""
_MODEL_LOG_ODDS, _DECISIVE_LOG_ODDS = 3.0, 100.0
"""The log Bayes factor that a model needs over ideal amplifiers: in the end, and to end the
comparison after one iteration. Chosen: 3 is odds of 20 to 1, and 100 leaves a wide margin."""
_STEP_LOG_ODDS = 3.0
"""The log Bayes factor that a weak step in time needs. Chosen as odds of 20 to 1."""


class FittedChange(NamedTuple):
    """A step in time, and the terms that were added to describe it."""

    point: ChangePoint
    terms: list[Term]


class FitState(NamedTuple):
    """A calibration in progress.

    Attributes:
        problem: The terms that are fitted.
        readings: All the rows.
        outliers: A mask of the readings that are left out.
        changes: The steps in time found so far.
        fit: The latest fit.
        task: It counts the passes over the readings.
    """

    problem: LineProblem
    readings: Readings
    outliers: Bool[np.ndarray, "rows channels"]
    changes: list[FittedChange]
    fit: Fit
    task: Task

    def solver(self, *, all_rows: bool = False) -> GaussNewton[LineProblem]:
        """A solver for a sample of the rows, or for all of them, without the outliers."""
        return _solver(self.problem, self.readings, self.outliers, self.task, all_rows)


def fit_line(problem: LineProblem, task: Task) -> FitState:
    """Fit, and fit again for as long as the residuals show new steps in time or other outliers."""
    state = _first_fit(problem, task)
    figure_db = state.problem.correction(state.fit.best.shared).get(NOISE_FIGURE, np.zeros(1))
    if _is_unusual_noise(figure_db.mean(-1)) and problem.telemetry.reads(Quantity.SPECTRUM):
        trial = _first_fit(problem.with_terms([*problem.terms, noise_bandwidth_term()]), task)
        if _is_unusual_noise(trial.problem.correction(trial.fit.best.shared)[NOISE_BANDWIDTH]):
            state = trial
    for _ in range(_MAX_CHANGES + 2):
        residual_db = state.problem.residuals_db(state.fit.best, state.readings)
        screened, needs_refit = _screen_residuals(state, residual_db)
        if needs_refit:
            state = refit(screened, state)
        elif (stepped := _try_weak_change(screened, residual_db)) is not None:
            state = stepped
        else:
            return screened
    return state


def _is_unusual_noise(added_db: np.ndarray) -> bool:
    """Whether a correction of the noise is more than the amplifiers would plausibly need."""
    return bool((added_db != added_db.clip(*_USUAL_NOISE_DB)).any())


def _first_fit(problem: LineProblem, task: Task) -> FitState:
    """Fit a sample of the rows afresh, after a first search for faults and outliers."""
    readings = problem.telemetry.readings
    rows = _sample_rows(problem, readings)
    problem, start = admit_faults(problem, sample := readings.pick(rows))
    point = problem.prior.origin(len(problem.own_shapes))._replace(shared=start)
    outliers = np.zeros(readings.lit.shape, bool)
    outliers[rows] = find_outliers(problem, sample, problem.residuals_db(point, sample))
    noise = problem.uniform_noise(_INITIAL_NOISE_DB, _INITIAL_DRIFT_DB)
    fit = _solver(problem, readings, outliers, task).solve(noise, point)
    return FitState(problem, readings, outliers, [], fit, task)


def _screen_residuals(state: FitState, residual_db: ResidualsDb) -> tuple[FitState, bool]:
    """Look for a step in time and for outliers.

    Returns:
        The state with what was found, and whether that differs from what its fit assumed.
    """
    problem, readings, best = state.problem, state.readings, state.fit.best
    stepped = _with_change(state, find_change_point(problem, best.shared, readings, residual_db))
    state = stepped or state
    outliers = find_outliers(state.problem, readings, residual_db)
    differ = (outliers != state.outliers)[_sample_rows(state.problem, readings)].any()
    return state._replace(outliers=outliers), stepped is not None or differ


def _with_change(state: FitState, point: ChangePoint | None) -> FitState | None:
    """The state with terms for a step in time, not yet fitted. None if there is no step to add."""
    problem, known = state.problem, [change.point.identity for change in state.changes]
    if point is None or point.identity in known or len(known) >= _MAX_CHANGES:
        return None
    since, elements, monitor, size_db, in_band = point
    if monitor is None:
        terms = loss_step_terms(problem.line, elements, in_band, size_db, since)
    else:
        terms = [tap_step_term(problem.telemetry, monitor, size_db, since)]
    problem = problem.with_terms([*problem.terms, *terms])
    return state._replace(problem=problem, changes=[*state.changes, FittedChange(point, terms)])


def _try_weak_change(state: FitState, residual_db: ResidualsDb) -> FitState | None:
    """Fit a step that the residuals show only weakly. Gives None unless that fit confirms it.

    The step must be clear once the other terms no longer absorb it, and must raise the evidence.
    """
    problem, readings, best = state.problem, state.readings, state.fit.best
    weak = find_change_point(problem, best.shared, readings, residual_db, WEAK_SIGMAS)
    if (trial := _with_change(state, weak)) is None:
        return None
    trial = refit(trial, state)
    best, _ = warm_start(state, trial)
    clear = find_change_point(problem, best.shared, readings, problem.residuals_db(best, readings))
    if clear is None or clear.since != trial.changes[-1].point.since:
        return None
    log_odds = trial.solver().log_evidence(trial.fit) - state.solver().log_evidence(state.fit)
    return trial if log_odds > _STEP_LOG_ODDS else None


def warm_start(state: FitState, earlier: FitState) -> tuple[Point, Scales]:
    """The weights and prior widths of an earlier fit, rearranged for the terms of `state`.

    A term that the earlier fit lacks starts at 0, with its default width.
    """
    old, fit = earlier.problem, earlier.fit
    slices = {id(term): part for term, part in old.term_slices()}

    def rearranged(values: np.ndarray, default: float) -> np.ndarray:
        """One value for each earlier weight, put in the order of the new terms."""
        terms = (
            values[slices[id(term)]] if id(term) in slices else np.full(term.size, default)
            for term in state.problem.terms
        )
        return np.concatenate([values[old.prior.own], *terms])

    scales = fit.posterior.scales
    best = fit.best._replace(shared=rearranged(fit.best.shared, 0))
    return best, scales._replace(shared=rearranged(scales.shared, 1))


def refit(state: FitState, earlier: FitState) -> FitState:
    """Fit a state whose terms or outliers have changed, starting from an earlier fit."""
    best, scales = warm_start(state, earlier)
    return state._replace(fit=state.solver().refine(best, earlier.fit.noise, scales))


def drop_needless_models(
    state: FitState,
    amplifiers: Sequence[AmplifierGroup],
    stated_db: Float[np.ndarray, "rows channels"],
) -> tuple[FitState, list[AmplifierGroup]]:
    """Let amplifiers that were stated as ideal stay so, unless the evidence favors their models.

    `stated_db` is what the link as stated would read. Models with no correction match it only
    nearly, so the fit that leaves them uncorrected takes that difference out of the readings.

    Returns:
        The fit that was chosen, and the groups of amplifiers that keep a model.
    """
    new_models = [group.model for group in amplifiers if group.was_ideal]
    if not new_models:
        return state, list(amplifiers)
    problem, readings = state.problem, state.readings
    bias_db = stated_db - problem.model.predict({}, readings)
    other_terms = [term for term in problem.terms if term.target not in new_models]
    ideal = state._replace(
        problem=problem.with_terms(other_terms),
        readings=readings._replace(value_db=readings.value_db - bias_db),
    )
    solver, (best, scales) = ideal.solver(), warm_start(ideal, state)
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
    if len(_sample_rows(state.problem, state.readings)) == state.readings.size:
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
    problem: LineProblem,
    readings: Readings,
    outliers: np.ndarray,
    task: Task,
    all_rows: bool = False,
) -> GaussNewton[LineProblem]:
    """A solver for a sample of the rows, or for all of them, without the outliers.

    Rows count for less where several monitors read one launch, since their errors are correlated.
    """
    rows = np.arange(readings.size) if all_rows else _sample_rows(problem, readings)
    readings = readings.pick(rows)
    readings.value_db[outliers[rows]] = np.nan
    readings = readings.pick(~np.isnan(readings.value_db).all(1))
    member = problem.member[readings.monitor]
    launches = np.unique(np.column_stack([readings.launch, member]), axis=0)[:, 0]
    weight = 1 / (1 + _LAUNCH_CORRELATION * (np.bincount(launches)[readings.launch] - 1))
    # Each member has its share of the gradients, so one with few rows is never short of them.
    counts = np.bincount(member, minlength=len(problem.own_shapes)).clip(1)
    probes = (_GRADIENTS // (len(counts) * counts)).clip(1)
    members = [
        MemberReadings(index, readings, weight, own).pick(member == index)
        for index, own in enumerate(probes.tolist())
    ]
    return GaussNewton(problem, members, task, _MAX_ROUNDS, 0 if all_rows else _CORRECTOR_STEPS)
