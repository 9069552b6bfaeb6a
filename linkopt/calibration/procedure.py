"""The order of a calibration: levels, the fit, screening, the need for models, all records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.inference.prior import Point, Scales
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.progress import Task
from linkopt.calibration import faults
from linkopt.calibration.amplifiers import Learner
from linkopt.calibration.monitors import APERTURE
from linkopt.calibration.priors import NOISE_FIGURE, Term, aperture_term, change_terms
from linkopt.calibration.problem import LineProblem, Records
from linkopt.calibration.readings import Quantity, Readings

SAMPLE_ROWS = 800
"""The noise and the priors' scales are learned on about this many rows. The last pass takes all."""
MAX_CHANGES = 8
_MAX_ROUNDS, _DETOURS = 30, 2
_GRADIENTS = 2400
"""Per pass over the sample."""
_LOUD_DB, _LOUD_RECORD_DB = 0.5, np.array([0.1, 0.1])
_LAUNCH_CORRELATION = 0.5
"""How far the errors of one launch go together, from one monitor to the next."""
_USUAL_NOISE_DB = -1.0, 2.5
"""Spectra with less or more noise than this, over the link's, may have been read in another
resolution. Amplifiers are more often worse than stated than better."""
_MODEL_ODDS, _CLEAR_ODDS = 3.0, 100.0
"""The log-odds by which readings must favor a model over ideal amplifiers, and with which one
round decides that."""
_STEP_ODDS = 3.0


class Event(NamedTuple):
    """A step in time, and the terms that describe it."""

    step: faults.Step
    terms: list[Term]


class State(NamedTuple):
    """A calibration so far."""

    problem: LineProblem
    readings: Readings
    strays: Bool[np.ndarray, "rows channels"]
    changes: list[Event]
    fit: Fit
    task: Task

    def solver(self, *, everything: bool = False) -> GaussNewton[LineProblem]:
        """On the sound readings of a sample of the rows."""
        return _solver(self.problem, self.readings, self.strays, self.task, everything)


def fit_line(problem: LineProblem, task: Task) -> State:
    """Fit, and fit again for as long as the misses show steps or other broken readings."""
    state = _first_fit(problem, task)
    figure_db = state.problem.change(state.fit.best.shared).get(NOISE_FIGURE, np.zeros(1))
    if _is_odd(figure_db.mean(-1)) and problem.survey.reads(Quantity.SPECTRUM):
        wider = _first_fit(problem.with_terms([*problem.terms, aperture_term()]), task)
        if _is_odd(wider.problem.change(wider.fit.best.shared)[APERTURE]):
            state = wider
    for _ in range(MAX_CHANGES + 2):
        miss_db = state.problem.misses(state.fit.best, state.readings)
        screened, again = _screened(state, miss_db)
        if again:
            state = refined(screened, state)
        elif (stepped := _with_blurred_step(screened, miss_db)) is not None:
            state = stepped
        else:
            return screened
    return state


def _is_odd(noise_db: np.ndarray) -> bool:
    return bool((noise_db != noise_db.clip(*_USUAL_NOISE_DB)).any())


def _first_fit(problem: LineProblem, task: Task) -> State:
    readings = problem.survey.readings
    rows = _sample(problem, readings)
    problem, start = faults.explain_levels(problem, sample := readings.pick(rows))
    point = problem.prior.origin(len(problem.own_shapes))._replace(shared=start)
    strays = np.zeros(readings.lit.shape, bool)
    strays[rows] = faults.stray(problem, sample, problem.misses(point, sample))
    loud = problem.noise(_LOUD_DB, _LOUD_RECORD_DB)
    fit = _solver(problem, readings, strays, task).solve(loud, point)
    return State(problem, readings, strays, [], fit, task)


def _screened(state: State, miss_db: faults.Misses) -> tuple[State, bool]:
    """The state with the step and the strays that its misses show, and whether they are news."""
    problem, readings, best = state.problem, state.readings, state.fit.best
    step = faults.find_step(problem, best.shared, readings, miss_db)
    stepped = _with_step(state, step)
    state = stepped or state
    strays = faults.stray(state.problem, readings, miss_db)
    moved = (strays != state.strays)[_sample(state.problem, readings)].any()
    return state._replace(strays=strays), stepped is not None or moved


def _with_step(state: State, step: faults.Step | None) -> State | None:
    """The state with terms for a step, not yet fitted. None if the step is no news."""
    problem, known = state.problem, [change.step.cause for change in state.changes]
    if step is None or step.cause in known or len(known) >= MAX_CHANGES:
        return None
    if step.monitor is None:
        terms = change_terms(problem.parts, step.suspects, step.in_band, step.size_db, step.since)
    else:
        terms = [faults.tap_term(problem, step)]
    problem = problem.with_terms([*problem.terms, *terms])
    return state._replace(problem=problem, changes=[*state.changes, Event(step, terms)])


def _with_blurred_step(state: State, miss_db: faults.Misses) -> State | None:
    """The fit with a step that the misses only hint at, if that fit shows it clearly."""
    problem, readings, best = state.problem, state.readings, state.fit.best
    hint = faults.find_step(problem, best.shared, readings, miss_db, faults.HINT_SIGMAS)
    if (trial := _with_step(state, hint)) is None:
        return None
    trial = refined(trial, state)
    best, _ = carried(state, trial)
    step = faults.find_step(problem, best.shared, readings, problem.misses(best, readings))
    if step is None or step.since != trial.changes[-1].step.since:
        return None
    odds = trial.solver().log_evidence(trial.fit) - state.solver().log_evidence(state.fit)
    return trial if odds > _STEP_ODDS else None


def carried(state: State, earlier: State) -> tuple[Point, Scales]:
    """The weights and scales of an earlier state's fit, for the terms that this one has."""
    old, fit = earlier.problem, earlier.fit
    parts = {id(term): part for term, part in zip(old.terms, old.slices, strict=True)}

    def kept(values: np.ndarray, fresh: float) -> np.ndarray:
        terms = (
            values[parts[id(term)]] if id(term) in parts else np.full(term.size, fresh)
            for term in state.problem.terms
        )
        return np.concatenate([values[old.prior.own], *terms])

    scales = fit.posterior.scales
    best = fit.best._replace(shared=kept(fit.best.shared, 0))
    return best, scales._replace(shared=kept(scales.shared, 1))


def refined(state: State, earlier: State) -> State:
    """The state fitted, from where an earlier one left off."""
    best, scales = carried(state, earlier)
    return state._replace(fit=state.solver().refine(best, earlier.fit.noise, scales))


def without_needless_models(
    state: State, learners: Sequence[Learner], stated_db: Float[np.ndarray, "rows channels"]
) -> tuple[State, list[Learner]]:
    """Ideal amplifiers stay so, unless the readings call for a model.

    `stated_db` is what the link as stated would read, which the models match only nearly.
    """
    ideal = [learner.model for learner in learners if learner.was_ideal]
    if not ideal:
        return state, list(learners)
    problem, readings = state.problem, state.readings
    bias_db = stated_db - problem.monitors.read({}, readings)
    plain = state._replace(
        problem=problem.with_terms([term for term in problem.terms if term.target not in ideal]),
        readings=readings._replace(value_db=readings.value_db - bias_db),
    )
    solver, (best, scales) = plain.solver(), carried(plain, state)
    rival = state.solver().log_evidence(state.fit)
    for odds in (_CLEAR_ODDS, _MODEL_ODDS):
        fit, _ = solver.iterate(best, state.fit.noise, scales)
        best, scales = fit.best, fit.posterior.scales
        if rival > solver.log_evidence(fit) + odds:
            return state, list(learners)
    fit = solver.refine(best, fit.noise, scales)
    return plain._replace(fit=fit), [learner for learner in learners if not learner.was_ideal]


def completed(state: State) -> State:
    """The state after one more round over all rows, if the sample lacked any."""
    if len(_sample(state.problem, state.readings)) == state.readings.size:
        return state
    fit, solver = state.fit, state.solver(everything=True)
    whole, _ = solver.iterate(fit.best, fit.noise, fit.posterior.scales)
    return state._replace(fit=whole._replace(converged=fit.converged))


def _sample(problem: LineProblem, readings: Readings) -> np.ndarray:
    """Rows spread over time, as many of each monitor in each state of the line."""
    if readings.size <= SAMPLE_ROWS:
        return np.arange(readings.size)
    groups, picked, room = sorted(problem.groups(readings), key=len), [], SAMPLE_ROWS
    for index, rows in enumerate(groups):
        count = min(len(rows), max(room // (len(groups) - index), 1))
        picked.append(np.random.default_rng(0).permutation(rows)[:count])
        room -= count
    return np.sort(np.concatenate(picked))


def _solver(
    problem: LineProblem,
    readings: Readings,
    strays: np.ndarray,
    task: Task,
    everything: bool = False,
) -> GaussNewton[LineProblem]:
    rows = np.arange(readings.size) if everything else _sample(problem, readings)
    readings = readings.pick(rows)
    readings.value_db[strays[rows]] = np.nan
    readings = readings.pick(~np.isnan(readings.value_db).all(1))
    member = problem.member[readings.monitor]
    launches = np.unique(np.column_stack([readings.launch, member]), axis=0)[:, 0]
    weight = 1 / (1 + _LAUNCH_CORRELATION * (np.bincount(launches)[readings.launch] - 1))
    # Each member has its share of the gradients, so one with few rows is never short of them.
    counts = np.bincount(member, minlength=len(problem.own_shapes)).clip(1)
    probes = (_GRADIENTS // (len(counts) * counts)).clip(1)
    members = [
        Records(index, readings, weight, own).pick(member == index)
        for index, own in enumerate(probes.tolist())
    ]
    return GaussNewton(problem, members, task, _MAX_ROUNDS, 0 if everything else _DETOURS)
