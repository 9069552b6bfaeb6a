"""Turning a finished fit into the calibrated link, its posterior and the `Calibration`."""

from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Float

from edfa_jax.models.physics.model import DRAWS
from linkopt.calibration import summary
from linkopt.calibration.amplifiers import AmplifierGroup, with_fitted_model, with_models
from linkopt.calibration.causes import Doubt
from linkopt.calibration.cross_validation import CrossValidation
from linkopt.calibration.diagnostics import broken_records, diagnose
from linkopt.calibration.events import change_rows, event_rows
from linkopt.calibration.experiment_design import next_launch_dbm
from linkopt.calibration.loss_position import LossPositionDraws
from linkopt.calibration.monitors import LAUNCH, RECEIVER, Correction
from linkopt.calibration.priors import expected_transceiver_snr_db
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.procedure import ComparedLog, FitState
from linkopt.calibration.result import Calibration
from linkopt.calibration.terms import LOSS, is_element_parameter
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE, Posterior
from linkopt.spec.curves import Table
from linkopt.spec.sections import Calibrated
from linkopt.telemetry.readings import Quantity

_PROPAGATED_DRAWS = 24
"""How many posterior draws are sent through the line, for the report's intervals of gain and to
choose the next launch. Chosen to keep that quick, since neither needs precision."""


def finished(
    link: Link,
    state: FitState,
    log: ComparedLog,
    amplifiers: Sequence[AmplifierGroup],
    validation: CrossValidation | None,
    positions: LossPositionDraws | None,
    rng: np.random.Generator,
) -> Calibration:
    """Apply a fit to the user's link, attach its posterior, and summarize it."""
    problem, best, telemetry = state.problem, state.fit.best.shared, state.problem.telemetry
    widening = validation.widening if validation else 1.0
    draws = max(widening, 1) * state.fit.posterior.errors(DRAWS, rng).shared
    correction, errors = problem.correction(best), problem.linear_correction(draws)
    scatter_db = widening * _unexplained_scatter_db(state)
    amplifiers = [
        with_fitted_model(group, correction, errors, scatter_db, telemetry) for group in amplifiers
    ]

    doubts = [doubt for own in state.doubts for doubt in own]
    offsets, offset_errors, skews = (
        _of_elements(link, problem, own)
        for own in (correction, errors, _skews(positions, doubts, rng))
    )
    channel_thz = telemetry.link.frequency_thz
    posterior = Posterior.of(
        link.contexts_by_id, offset_errors, skews, channel_thz, scatter_db, errors.get(RECEIVER)
    )
    calibrated = with_models(_corrected(link, offsets), amplifiers)
    calibrated = calibrated.replace(calibration=Calibrated(posterior=posterior))
    transceivers = None
    if RECEIVER in correction:
        snr_db = expected_transceiver_snr_db(telemetry) - correction[RECEIVER][0]
        calibrated = _with_transceivers(calibrated, channel_thz, snr_db)
        transceivers = summary.transceiver_row(snr_db, errors[RECEIVER][:, 0])

    before_db, after_db = summary.residuals_db(state, log)
    before, after = summary.error_figures(before_db), summary.error_figures(after_db)
    assert before and after
    by_monitor = summary.monitor_rows(state, before_db, after_db, validation)
    monitors, residuals = zip(*by_monitor, strict=True)
    corrections = summary.element_rows(link, offsets, offset_errors, positions, doubts)
    changes = []
    if len(state.history.state) > 1:
        fitted = np.unique(state.pooled.readings.time_index).tolist()
        model = state.change_model(taps=log.taps)
        changes = list(change_rows(telemetry, state.history, model, fitted))
    noise_db = float(np.median(state.fit.noise.channel_db[problem.member[telemetry.main_monitor]]))
    nearby = [
        problem.correction(best + LINEAR_SHARE * error) for error in draws[:_PROPAGATED_DRAWS]
    ]
    return Calibration(
        link=calibrated,
        models=[group.model for group in amplifiers],
        loss_db=summary.added_loss_db(link, offsets).round(4),
        corrections=corrections,
        transceivers=transceivers,
        before=before,
        after=after,
        held_out=validation and summary.error_figures(validation.residual_db),
        monitors=list(monitors),
        changes=changes,
        events=event_rows(changes, list(link.contexts_by_id)),
        left_out=broken_records(state),
        next_launch_dbm=next_launch_dbm(link, problem.model, nearby, rng),
        noise_db=noise_db,
        records=len(telemetry.source),
        fitted_records=len(np.unique(telemetry.readings.record[~np.isnan(after_db).all(1)])),
        origin=telemetry.origin,
        converged=state.fit.converged,
        diagnostics=list(diagnose(state, corrections, monitors, changes, noise_db)),
        residuals=list(residuals),
        timeline=summary.timeline(state),
        gain_change_db=summary.gain_change_db(problem, correction, nearby),
    )


def _skews(
    positions: LossPositionDraws | None, doubts: Sequence[Doubt], rng: np.random.Generator
) -> Correction:
    """Draws of the errors that are not Gaussian: of the losses' positions, and of each doubt."""
    skews = dict(positions.corrections) if positions else {}
    for doubt in doubts:
        holds = rng.permutation(DRAWS) < doubt.probability * DRAWS
        skews[LOSS] = skews.get(LOSS, 0) + holds[:, None, None] * doubt.loss_db
    return skews


def _unexplained_scatter_db(state: FitState) -> Float[np.ndarray, "3 channels"]:
    """How far the last channel monitor reads from what the launch, as it was read, predicts.

    The rows are the standard deviations of one channel, of the common level and of the slope. They
    are zeros if no spectrum was read.
    """
    problem, position = state.problem, state.problem.position
    index, readings = problem.telemetry.main_monitor, state.pooled.readings
    if problem.telemetry.monitors[index].quantity is not Quantity.SPECTRUM:
        return np.zeros((3, len(position)))
    channel_db, record_db = (levels[problem.member[index]] for levels in state.fit.noise)
    # The fit took this much of the scatter for noise in the launch's readings.
    denoised, _ = problem.denoised(readings, problem.correction(state.fit.best.shared))
    noise_db = readings.launch_dbm - denoised.launch_dbm
    channel_db = np.sqrt(channel_db**2 + np.mean(noise_db**2, where=readings.lit))
    return np.array([channel_db, record_db[0] + 0 * position, record_db[1] * position])


def _of_elements(link: Link, problem: LineProblem, correction: Correction) -> Correction:
    """The elements' part of a correction, interpolated from the bins of the fit to the link's.

    An offset of the launch becomes a loss in the first element.
    """
    grid = problem.model.link.grid
    own: dict[Hashable, np.ndarray] = {
        key: values for key, values in correction.items() if is_element_parameter(key)
    }
    if LAUNCH in correction:
        first = np.eye(len(link.elements), 1)
        key = problem.line.launch_key
        own[key] = own.get(key, 0) - first * grid.on_bins(correction[LAUNCH])
    old_thz, new_thz = grid.frequency_thz, link.grid.frequency_thz
    interpolation = np.array([np.interp(new_thz, old_thz, row) for row in np.eye(len(old_thz))])
    return {
        key: values @ interpolation if values.shape[-1] == len(old_thz) > 1 else values
        for key, values in own.items()
    }


def _with_transceivers(link: Link, channel_thz: np.ndarray, snr_db: np.ndarray) -> Link:
    """The link with the transceivers' SNR that was fitted on some channels."""
    values_db = np.interp(link.frequency_thz, channel_thz, snr_db).round(3)
    stated: float | Table = float(values_db[0])
    if np.ptp(values_db):
        stated = Table(frequency_thz=tuple(link.frequency_thz), value=tuple(values_db))
    return link.replace(receiver=link.receiver.replace(transceiver_snr_db=stated))


def _corrected(link: Link, correction: Correction) -> Link:
    """The link with a correction added to its elements, rounded to suit a link file."""
    elements = []
    for context in link.contexts:
        numbers = context.element.numbers(context)
        offsets = {
            str(key): values[context.position].reshape(np.shape(numbers[key])).round(4)
            for key, values in correction.items()
            if key in numbers and values[context.position].any()
        }
        elements.append(context.element.shifted(context, offsets))
    return link.replace(elements=elements)
