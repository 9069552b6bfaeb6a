"""`calibrate`: from a link and its monitors' readings to the link as it is installed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import InputError
from edfa_jax.inference.prior import Point
from edfa_jax.models.physics.model import DRAWS
from edfa_jax.progress import Progress, task
from edfa_jax.threads import one_thread
from edfa_jax.units import total_dbm
from linkopt.calibration import summary
from linkopt.calibration.amplifiers import (
    AmplifierGroup,
    group_amplifiers,
    with_fitted_model,
    with_models,
)
from linkopt.calibration.cross_validation import CrossValidation, cross_validate
from linkopt.calibration.diagnostics import NOTABLE_GAIN_DB, broken_records, diagnose
from linkopt.calibration.experiment_design import next_launch_dbm
from linkopt.calibration.loss_position import LossPositionDraws, locate_losses
from linkopt.calibration.monitors import Correction, MonitorModel
from linkopt.calibration.priors import (
    INPUT_LOSS,
    LOSS,
    TAPS,
    LinkStructure,
    is_element_parameter,
    prior_terms,
)
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.procedure import FitState, drop_needless_models, fit_all_rows, fit_line
from linkopt.calibration.result import Calibration
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE, Posterior
from linkopt.spec.sections import Calibrated
from linkopt.telemetry.mapping import MapLike
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Monitor, Quantity, Readings, Telemetry

_MAX_RESIDUAL_DB = 100.0
"""A reading this far from the link's prediction is not of this link. Chosen to exceed any tap or
fault, and to catch the placeholders that instruments write for a dark channel."""
_EXPECTED_PASSES = 16
"""A guess at the passes over the readings that a fit takes. It only scales the progress shown."""
_PROPAGATED_DRAWS = 24
"""How many posterior draws are sent through the line, for the report's intervals of gain and to
choose the next launch. Chosen to keep that quick, since neither needs precision."""
_LEAST_RECORDS = 3
"""Chosen as the fewest records that can tell a channel's own gain from noise."""


def calibrate(
    link: Link,
    *measurements: Any,
    system: str | None = None,
    map: MapLike = None,
    taps: bool = True,
    progress: Progress | None = None,
) -> Calibration:
    """Learn an installed line from its monitors: its losses, its fibers and its amplifiers.

    The fit is Bayesian least squares through the link's forward model. Corrections that the
    readings do not call for shrink away, by MacKay's evidence rule (Neural Computation 4, 1992).
    Settings such as `gain_db` stay as stated. docs/field-loop.md describes the method.

    Args:
        link: The line as planned. Give the original link, with all measurements so far.
        *measurements: Anything that `edfa_jax.read_measurements` takes: files, folders, DataFrames
            or `Measurements`. A record's input is the launch, in dBm per channel. Its output
            spectrum, total power, OSNR or GSNR was read at the far end, or `after` an element.
        system: The link to use, by its `unit`, where the measurements hold several.
        map: A map file or a `TelemetryMap`, for other names and for what is known of a monitor.
        taps: Whether a monitor may sit behind a tap, or be off in level. If not, every monitor is
            taken to read the line's own level.
        progress: Called with the number of passes over the readings so far, and an estimate of
            their total.

    Returns:
        A `Calibration`. Its `link` is the corrected link, which `evaluate` and `optimize` take. A
        fit that does not settle is returned too, with `converged` false.

    Raises:
        InputError: If the measurements cannot be read, hold no sound record, are not of this link,
            or exceed the size limits.

    Example:
        A span that should lose 10 dB is read to lose 11:

        >>> from edfa_jax import Measurements
        >>> from linkopt import Channels, Fiber, Link, calibrate
        >>> link = Link(Channels(frequency_thz=[193.0, 193.1]), [Fiber(length_km=50)])
        >>> read = Measurements.from_arrays(link.frequency_thz, [[0, 0]], [[-11, -11]])
        >>> result = calibrate(link, read)
        >>> round(result.corrections[0]["loss_db"], 1)
        1.0
    """
    if not link.elements:
        raise InputError(f"{link.where()}: this link has no elements to calibrate. Add them.")
    with task("Calibrating", listener=progress) as passes:
        passes.update(0, _EXPECTED_PASSES)
        telemetry = read_telemetry(link, *measurements, system=system, map=map)
        rng = np.random.default_rng(0)
        with one_thread():
            stated = MonitorModel(_link_to_fit(telemetry), telemetry)
            stated_db = stated.predict({}, telemetry.readings)
            _check_same_link(telemetry, stated_db)
            totals_dbm = _totals_along_dbm(stated, telemetry.readings)
            amplifiers = list(group_amplifiers(link, telemetry, totals_dbm))

            state = fit_line(_problem(stated.link, telemetry, amplifiers, taps), passes)
            state, positions = locate_losses(state, rng)
            state, amplifiers = drop_needless_models(state, amplifiers, stated_db)
            validation = cross_validate(state, rng)
            state = fit_all_rows(state)
            return _result(link, state, amplifiers, validation, positions, stated_db, rng)


def _link_to_fit(telemetry: Telemetry) -> Link:
    """The link without any earlier posterior, and without interference unless a ratio was read.

    Interference moves no power out of a channel, so readings of power do not need it computed.
    """
    link = telemetry.link
    needed = link.physics.nonlinear and telemetry.reads(Quantity.OSNR, Quantity.GSNR)
    return link.replace(physics=link.physics.replace(nonlinear=needed), calibration=Calibrated())


def _check_same_link(telemetry: Telemetry, stated_db: np.ndarray) -> None:
    """Raise if half of a monitor's readings lie impossibly far from the link's predictions.

    Fewer such readings are left to the search for outliers.
    """
    readings = telemetry.readings
    read = ~np.isnan(readings.value_db)
    wild = read & ~(abs(readings.value_db - stated_db) < _MAX_RESIDUAL_DB)
    for index in np.unique(readings.monitor[wild.any(1)]):
        rows = readings.monitor == index
        if wild[rows].mean(where=read[rows]) >= 0.5 or not np.isfinite(stated_db[wild]).all():
            source = telemetry.source[readings.record[rows & wild.any(1)][0]]
            raise InputError(
                f"{source}: the link misses this reading by over {_MAX_RESIDUAL_DB:g} dB. Leave "
                "dark channels empty, and check that the record is of this link."
            )


def _totals_along_dbm(
    stated: MonitorModel, readings: Readings
) -> Float[np.ndarray, "3 elements+1"]:
    """The total power along the stated line, at the weakest, the median and the strongest launch.

    The first column is the launch itself, and the others follow each element.
    """
    order = total_dbm(readings.launch_dbm, readings.lit).argsort()
    extreme = readings.pick(order[[0, len(order) // 2, -1]])
    size = len(stated.link.elements)
    along = stated.with_monitors([Monitor(index, Quantity.TOTAL) for index in range(size)])
    everywhere = extreme.pick(np.arange(3).repeat(size))._replace(
        monitor=np.arange(3 * size) % size
    )
    totals_dbm = along.predict({}, everywhere)[:, 0].reshape(3, size)
    return np.column_stack([total_dbm(extreme.launch_dbm, extreme.lit), totals_dbm])


def _problem(
    link: Link, telemetry: Telemetry, amplifiers: Sequence[AmplifierGroup], taps: bool
) -> LineProblem:
    """The least-squares problem that a fit starts from, in which all amplifiers can be learned."""
    link = with_models(link, amplifiers)
    line = LinkStructure(link, telemetry)
    terms = prior_terms(line, telemetry, amplifiers)
    terms = [term for term in terms if taps or term.target != TAPS]
    keys = [str(term.target) for term in terms if is_element_parameter(term.target)]
    if line.fiber.any():  # `locate_losses` may add terms for this parameter later.
        keys.append(INPUT_LOSS)
    model = MonitorModel(link, telemetry, keys, [group.model for group in amplifiers])
    return LineProblem(model, line, telemetry, terms)


def _result(
    link: Link,
    state: FitState,
    amplifiers: Sequence[AmplifierGroup],
    validation: CrossValidation | None,
    positions: LossPositionDraws | None,
    stated_db: np.ndarray,
    rng: np.random.Generator,
) -> Calibration:
    """Apply a finished fit to the user's link, attach its posterior, and summarize it."""
    problem, best, telemetry = state.problem, state.fit.best, state.problem.telemetry
    widening = validation.widening if validation else 1.0
    draws = Point(*(max(widening, 1) * part for part in state.fit.posterior.errors(DRAWS, rng)))
    correction, errors = problem.correction(best.shared), problem.linear_correction(draws.shared)
    _move_small_gain_into_line(problem, best, draws, correction, errors)
    scatter_db = widening * _unexplained_scatter_db(state)
    amplifiers = [
        with_fitted_model(group, correction, errors, scatter_db, telemetry) for group in amplifiers
    ]

    fitted = problem.model.link
    offsets, offset_errors = (_on_link_bins(link, fitted, own) for own in (correction, errors))
    skews = _on_link_bins(link, fitted, positions.corrections) if positions else {}
    posterior = Posterior.of(
        link.contexts_by_id, offset_errors, skews, fitted.frequency_thz, scatter_db
    )
    calibrated = with_models(_corrected(link, offsets), amplifiers)
    calibrated = calibrated.replace(calibration=Calibrated(posterior=posterior))

    before_db = np.where(state.outliers, np.nan, telemetry.readings.value_db - stated_db)
    after_db = np.where(state.outliers, np.nan, problem.residuals_db(best, state.readings))
    before, after = summary.error_figures(before_db), summary.error_figures(after_db)
    assert before and after
    by_monitor = summary.monitor_rows(state, before_db, after_db, validation)
    monitors, residuals = zip(*by_monitor, strict=True)
    corrections = summary.element_rows(link, offsets, offset_errors, positions)
    changes = summary.change_rows(state, draws.shared)
    noise_db = float(np.median(state.fit.noise.channel_db[problem.member[telemetry.main_monitor]]))
    nearby = [
        problem.correction(best.shared + LINEAR_SHARE * error)
        for error in draws.shared[:_PROPAGATED_DRAWS]
    ]
    return Calibration(
        link=calibrated,
        models=[group.model for group in amplifiers],
        loss_db=summary.added_loss_db(link, offsets).round(4),
        corrections=corrections,
        before=before,
        after=after,
        held_out=validation and summary.error_figures(validation.residual_db),
        monitors=list(monitors),
        changes=changes,
        left_out=broken_records(state),
        next_launch_dbm=next_launch_dbm(link, problem.model, nearby, rng),
        noise_db=noise_db,
        records=len(telemetry.source),
        fitted_records=len(np.unique(state.readings.record[~np.isnan(after_db).all(1)])),
        origin=telemetry.origin,
        converged=state.fit.converged,
        diagnostics=list(diagnose(state, corrections, monitors, changes, noise_db)),
        residuals=list(residuals),
        gain_change_db=summary.gain_change_db(problem, correction, nearby),
    )


def _move_small_gain_into_line(
    problem: LineProblem, best: Point, draws: Point, correction: Correction, errors: Correction
) -> None:
    """Count the far-end monitor's own gain per channel as the line's, if that gain is small.

    It is subtracted from the last element's loss, in place: the fitted gain in `correction`, and
    the draws of its error in `errors`.
    """
    telemetry, far_end = problem.telemetry, Monitor(len(problem.line.last) - 1, Quantity.SPECTRUM)
    if far_end not in telemetry.monitors:
        return
    index = telemetry.monitors.index(far_end)
    if np.count_nonzero(telemetry.readings.monitor == index) >= _LEAST_RECORDS:
        member = problem.member[index]
        shapes, grid = problem.own_shapes[member], problem.model.link.grid
        if (best.departures[member] @ shapes).std() < NOTABLE_GAIN_DB:
            correction[LOSS][-1] -= grid.on_bins(best.departures[member] @ shapes)
            errors[LOSS][:, -1] -= grid.on_bins(draws.departures[member] @ shapes)


def _unexplained_scatter_db(state: FitState) -> Float[np.ndarray, "3 channels"]:
    """The noise of the last channel monitor, or zeros if no spectrum was read.

    The rows are the standard deviations of one channel, of the common level and of the slope.
    """
    problem, position = state.problem, state.problem.position
    index = problem.telemetry.main_monitor
    if problem.telemetry.monitors[index].quantity is not Quantity.SPECTRUM:
        return np.zeros((3, len(position)))
    channel_db, record_db = (levels[problem.member[index]] for levels in state.fit.noise)
    return np.array([channel_db, record_db[0] + 0 * position, record_db[1] * position])


def _on_link_bins(link: Link, fitted: Link, correction: Correction) -> Correction:
    """The elements' part of a correction, interpolated from the bins of `fitted` to the link's."""
    old_thz, new_thz = fitted.grid.frequency_thz, link.grid.frequency_thz
    interpolation = np.array([np.interp(new_thz, old_thz, row) for row in np.eye(len(old_thz))])
    return {
        key: values @ interpolation if str(key).endswith("_db") else values
        for key, values in correction.items()
        if is_element_parameter(key)
    }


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
