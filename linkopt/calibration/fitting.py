"""`calibrate`: from a link and its monitors' readings to the link as it is installed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

import edfa_jax
from edfa_jax.errors import InputError
from edfa_jax.inference.prior import Point
from edfa_jax.models.physics.model import DRAWS
from edfa_jax.progress import Task
from edfa_jax.threads import one_thread
from edfa_jax.units import total_dbm
from linkopt.calibration import doubts, findings, procedure
from linkopt.calibration.amplifiers import Learner, find_learners, learned, with_models
from linkopt.calibration.monitors import Change, Monitors
from linkopt.calibration.places import Places, placed
from linkopt.calibration.priors import AT_START, LOSS, TAPS, Parts, of_elements, prior_terms
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.readings import Monitor, Quantity, Readings, Survey, match
from linkopt.calibration.result import Calibration, error
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE, Posterior
from linkopt.spec.sections import Calibrated

MAX_MISS_DB = 100.0
_EXPECTED_PASSES = 16
_SHOWN_DRAWS = 24
_TELLING_RECORDS = 3
"""Fewer cannot tell a channel's own gain from noise."""


def calibrate(
    link: Link,
    *measurements: Any,
    system: str | None = None,
    taps: bool = True,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Calibration:
    """Learn an installed line from its monitors: its losses, its fibers and its amplifiers.

    `measurements` are anything that `edfa_jax.read_measurements` takes: the launch as input, and
    what was read at the far end or `after` an element. `system` picks one link from a table of
    several. Without `taps`, every monitor is taken to read the line's own level.
    """
    progress(0, _EXPECTED_PASSES)
    survey = match(link, edfa_jax.read_measurements(*measurements), system)
    passes = Task("Calibrating", total=_EXPECTED_PASSES, listener=progress)
    rng = np.random.default_rng(0)

    with one_thread():
        stated = Monitors(_as_fitted(survey), survey)
        stated_db = stated.read({}, survey.readings)
        _refuse_strangers(survey, stated_db)
        learners = list(find_learners(link, survey, _totals_dbm(stated, survey.readings)))
        state = procedure.fit_line(_problem(stated.link, survey, learners, taps), passes)
        state, places = placed(state, rng)
        state, learners = procedure.without_needless_models(state, learners, stated_db)
        check = doubts.cross_validate(state, rng)
        return _result(link, procedure.completed(state), learners, check, places, stated_db, rng)


def _as_fitted(survey: Survey) -> Link:
    """Interference moves no power out of a channel, so only a ratio needs it computed."""
    link = survey.link
    needed = link.physics.nonlinear and survey.reads(Quantity.OSNR, Quantity.GSNR)
    return link.replace(physics=link.physics.replace(nonlinear=needed), calibration=Calibrated())


def _refuse_strangers(survey: Survey, stated_db: np.ndarray) -> None:
    """Raise for a monitor whose readings cannot be of this link. Single strays are screened."""
    readings = survey.readings
    read = ~np.isnan(readings.value_db)
    wild = read & ~(abs(readings.value_db - stated_db) < MAX_MISS_DB)
    for index in np.unique(readings.monitor[wild.any(1)]):
        rows = readings.monitor == index
        if wild[rows].mean(where=read[rows]) >= 0.5 or not np.isfinite(stated_db[wild]).all():
            raise InputError(
                f"{survey.data.source[readings.record[rows & wild.any(1)][0]]}: the link misses "
                f"this reading by over {MAX_MISS_DB:g} dB. Leave dark channels empty, and check "
                "that the record is of this link."
            )


def _totals_dbm(stated: Monitors, readings: Readings) -> Float[np.ndarray, "launches elements+1"]:
    """The power along the line at the weakest, the median and the strongest launch."""
    order = total_dbm(readings.launch_dbm, readings.lit).argsort()
    extreme = readings.pick(order[[0, len(order) // 2, -1]])
    size = len(stated.link.elements)
    along = stated.watching([Monitor(place, Quantity.TOTAL) for place in range(size)])
    everywhere = extreme.pick(np.arange(3).repeat(size))._replace(
        monitor=np.arange(3 * size) % size
    )
    totals_dbm = along.read({}, everywhere)[:, 0].reshape(3, size)
    return np.column_stack([total_dbm(extreme.launch_dbm, extreme.lit), totals_dbm])


def _problem(link: Link, survey: Survey, learners: Sequence[Learner], taps: bool) -> LineProblem:
    twin = with_models(link, learners)
    parts = Parts(twin, survey)
    terms = [term for term in prior_terms(parts, survey, learners) if taps or term.target != TAPS]
    keys = [str(term.target) for term in terms if of_elements(term.target)]
    keys += [AT_START] * int(parts.fiber.any())
    monitors = Monitors(twin, survey, keys, [learner.model for learner in learners])
    return LineProblem(monitors, parts, survey, terms)


def _on_bins(link: Link, fitted: Link, change: Change) -> Change:
    """The elements' part of a change, moved from the bins of the link that was fitted."""
    old_thz, new_thz = fitted.grid.frequency_thz, link.grid.frequency_thz
    spread = np.array([np.interp(new_thz, old_thz, row) for row in np.eye(len(old_thz))])
    return {
        key: values @ spread if str(key).endswith("_db") else values
        for key, values in change.items()
        if of_elements(key)
    }


def _corrected(link: Link, change: Change) -> Link:
    elements = []
    for context in link.contexts:
        numbers = context.element.numbers(context)
        offsets = {
            str(key): values[context.position].reshape(np.shape(numbers[key])).round(4)
            for key, values in change.items()
            if key in numbers and values[context.position].any()
        }
        elements.append(context.element.shifted(context, offsets))
    return link.replace(elements=elements)


def _adopt_small_gains(
    problem: LineProblem, best: Point, errors: Point, change: Change, spread: Change
) -> None:
    """At the far end, a gain per channel too small to be blamed on the monitor is the line's."""
    far_end = Monitor(len(problem.parts.last) - 1, Quantity.SPECTRUM)
    if far_end not in problem.survey.monitors:
        return
    index = problem.survey.monitors.index(far_end)
    if np.count_nonzero(problem.survey.readings.monitor == index) >= _TELLING_RECORDS:
        member = problem.member[index]
        shapes, grid = problem.own_shapes[member], problem.monitors.link.grid
        if (best.departures[member] @ shapes).std() < findings.NOTABLE_GAIN_DB:
            change[LOSS][-1] -= grid.on_bins(best.departures[member] @ shapes)
            spread[LOSS][:, -1] -= grid.on_bins(errors.departures[member] @ shapes)


def _result(
    link: Link,
    state: procedure.State,
    learners: Sequence[Learner],
    check: doubts.Check | None,
    places: Places | None,
    stated_db: np.ndarray,
    rng: np.random.Generator,
) -> Calibration:
    problem, best, survey = state.problem, state.fit.best, state.problem.survey
    twin, widening = problem.monitors.link, check.widening if check else 1.0
    joint = Point(*(max(widening, 1) * part for part in state.fit.posterior.errors(DRAWS, rng)))
    errors = joint.shared
    change, spread = problem.change(best.shared), problem.effects(errors)
    _adopt_small_gains(problem, best, joint, change, spread)
    scatter_db = widening * doubts.far_end_scatter_db(state)
    learners = [learned(own, change, spread, scatter_db, survey) for own in learners]
    shift, doubt = (_on_bins(link, twin, values) for values in (change, spread))
    skews = _on_bins(link, twin, places.errors) if places else {}
    posterior = Posterior.of(link.contexts_by_id, doubt, skews, twin.frequency_thz, scatter_db)
    calibrated = with_models(_corrected(link, shift), learners)
    calibrated = calibrated.replace(calibration=Calibrated(posterior=posterior))

    before_db = np.where(state.strays, np.nan, survey.readings.value_db - stated_db)
    after_db = np.where(state.strays, np.nan, problem.misses(best, state.readings))
    before, after = error(before_db), error(after_db)
    assert before and after
    monitors, comparisons = zip(*findings.monitors(state, before_db, after_db, check), strict=True)
    corrections = findings.corrections(link, shift, doubt, places)
    steps = findings.changes(state, errors)
    left_out, strays = findings.broken(state)
    noise_db = float(np.median(state.fit.noise.channel_db[problem.member[doubts.judge(problem)]]))
    drawn = [problem.change(best.shared + LINEAR_SHARE * draw) for draw in errors[:_SHOWN_DRAWS]]
    return Calibration(
        link=calibrated,
        models=[learner.model for learner in learners],
        loss_db=findings.added_loss_db(link, shift).round(4),
        corrections=corrections,
        before=before,
        after=after,
        held_out=check and error(check.miss_db),
        monitors=list(monitors),
        changes=steps,
        left_out=left_out,
        next_launch_dbm=doubts.next_launch_dbm(link, problem.monitors, drawn, rng),
        noise_db=noise_db,
        records=len(survey.data),
        fitted_records=len(np.unique(state.readings.record[~np.isnan(after_db).all(1)])),
        origin=survey.data.origin,
        converged=state.fit.converged,
        warnings=[
            *survey.notes,
            *(step["text"] for step in steps),
            *strays,
            *findings.cautions(state, corrections, list(monitors), noise_db),
        ],
        comparisons=list(comparisons),
        gain_change_db=doubts.gain_change_db(problem, change, drawn),
    )
