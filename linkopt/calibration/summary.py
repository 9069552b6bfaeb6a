"""A finished fit as the tables of a `Calibration`: its errors, corrections and monitors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import Z90
from linkopt.calibration.causes import Doubt
from linkopt.calibration.cross_validation import CrossValidation
from linkopt.calibration.loss_position import LossPositionDraws
from linkopt.calibration.monitors import RECEIVER, Correction
from linkopt.calibration.problem import NOW, LineProblem, ResidualsDb
from linkopt.calibration.procedure import ComparedLog, FitState
from linkopt.calibration.result import MonitorResiduals, MonitorTimeline
from linkopt.calibration.terms import FACTOR_BOUNDS, INPUT_LOSS, LOSS, NOISE_SLOPE, TAPS
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE
from linkopt.telemetry.readings import Monitor, Quantity, Readings

_KEPT_ROWS = 1000
"""A result keeps at most this many rows of each monitor. Chosen as enough for a figure."""
_NOISELESS_DB = -200.0
_SHOWN_PROBABILITY = 0.05
"""A 90% interval takes in an explanation that is at least this probable."""


def residuals_db(state: FitState, log: ComparedLog) -> tuple[ResidualsDb, ResidualsDb]:
    """The residuals of the readings that were fitted: on the link as stated, and under the fit."""
    telemetry, states = state.problem.telemetry, state.history.row_states
    before_db = log.residual_db
    if (
        telemetry.link.receiver != log.stated.link.receiver
        and telemetry.link.receiver.transceiver_snr_db is None
    ):
        noiseless: Correction = {RECEIVER: np.full((1, 1), _NOISELESS_DB)}
        before_db = telemetry.readings.value_db - log.stated.predict(noiseless, telemetry.readings)
    unused = state.outliers | ~np.isin(states, state.pooled.readings.time_index)[:, None]
    return np.where(unused, np.nan, before_db), np.where(unused, np.nan, state.residuals_db(states))


def error_figures(residual_db: ResidualsDb) -> dict[str, float] | None:
    """The mean, RMS and largest size of some residuals, or None if nothing was read."""
    size_db = abs(residual_db[~np.isnan(residual_db)])
    if not size_db.size:
        return None
    figures = size_db.mean(), np.sqrt(np.mean(size_db**2)), size_db.max()
    return dict(zip(("mae_db", "rms_db", "max_db"), map(float, figures), strict=True))


def _interval(value: float, errors: np.ndarray) -> list[float]:
    """The 90% interval of a value, from draws of its Gaussian error."""
    half_width = Z90 * np.sqrt(np.mean(errors**2))
    return [float(value - half_width), float(value + half_width)]


def added_loss_db(
    link: Link, correction: Correction
) -> Float[np.ndarray, "*batch elements channels"]:
    """The loss that a correction adds to each element, at its start and its end together."""
    return link.grid.on_channels(correction[LOSS] + correction.get(INPUT_LOSS, 0))


def element_rows(
    link: Link,
    correction: Correction,
    errors: Correction,
    positions: LossPositionDraws | None,
    doubts: Sequence[Doubt],
) -> list[dict[str, Any]]:
    """The rows of `Calibration.corrections`, one for each element.

    `errors` holds draws of the correction's error, and both are on the link's own bins. Draws of
    the losses' `positions` raise the upper end of each interval of `input_loss_db`, and the
    `doubts` widen those of the loss.
    """
    loss_db, errors_db = added_loss_db(link, correction), added_loss_db(link, errors)
    rows = []
    for context in link.contexts:
        at, numbers = context.position, context.element.numbers(context)
        mean_db = float(loss_db[at].mean())
        row: dict[Any, Any] = {"element": at + 1, "label": context.label, "loss_db": mean_db}
        row["loss_interval_db"] = _interval(mean_db, errors_db[:, at].mean(-1))
        others_db = [x.loss_db[at].mean() for x in doubts if x.probability > _SHOWN_PROBABILITY]
        low_db, high_db = row["loss_interval_db"]
        row["loss_interval_db"] = [low_db + min([0, *others_db]), high_db + max([0, *others_db])]
        row["shape_db"] = float(np.ptp(loss_db[at]))
        for key in (key for key in correction if key != LOSS and key in numbers):
            if (drawn := errors[key][:, at].mean(-1)).any():
                value = correction[key][at].mean() + (
                    numbers[key] if key in (*FACTOR_BOUNDS, NOISE_SLOPE) else 0
                )
                bounds = FACTOR_BOUNDS.get(str(key), (-np.inf, np.inf))
                ends = np.clip(_interval(value, drawn), *bounds)
                row |= {key: float(value), f"{key}_interval": ends.tolist()}
        if positions and (start_db := positions.start_db[:, at]).any():
            row.setdefault(INPUT_LOSS, 0.0)
            low_db, high_db = row.get(f"{INPUT_LOSS}_interval", (0.0, 0.0))
            row[f"{INPUT_LOSS}_interval"] = [low_db, high_db + float(np.quantile(start_db, 0.95))]
        rows.append(row)
    return rows


def monitor_rows(
    state: FitState,
    before_db: ResidualsDb,
    after_db: ResidualsDb,
    validation: CrossValidation | None,
) -> Iterator[tuple[dict[str, Any], MonitorResiduals]]:
    """For each monitor, its row of `Calibration.monitors` and its residuals for a figure."""
    problem, best = state.problem, state.fit.best
    telemetry, gains_db = problem.telemetry, problem.monitor_gains_db(best)
    no_taps = np.zeros((len(telemetry.monitors), 1))
    taps_db = problem.correction(best.shared).get(TAPS, no_taps)[:, 0]
    for index, monitor in enumerate(telemetry.monitors):
        rows, held_out_db = np.flatnonzero(telemetry.readings.monitor == index), after_db[:0]
        if validation:
            held_out_db = validation.residual_db[validation.readings.monitor == index]
        row = {
            "label": (label := monitor.label(telemetry.link)),
            "records": len(rows),
            "before": error_figures(before_db[rows]),
            "after": error_figures(after_db[rows]),
            "held_out": error_figures(held_out_db),
            "tap_db": float(taps_db[index]) + (monitor.tap_db or 0),
            "gain_rms_db": float(gains_db[problem.member[index]].std()),
        }
        rows = rows[:: len(rows) // _KEPT_ROWS + 1]
        read_db, unit = telemetry.readings.value_db, "dBm" if monitor.reads_power else "dB"
        spectra_db = read_db[rows], before_db[rows], after_db[rows], held_out_db
        yield row, MonitorResiduals(label, unit, telemetry.link.frequency_thz, *spectra_db)


def transceiver_row(snr_db: np.ndarray, errors_db: np.ndarray) -> dict[str, Any]:
    """`Calibration.transceivers`, from each channel's SNR and draws of its error."""
    mean_db = float(snr_db.mean())
    interval_db = _interval(mean_db, errors_db.mean(-1))
    return {"snr_db": mean_db, "snr_interval_db": interval_db, "spread_db": float(snr_db.std())}


def timeline(state: FitState) -> list[MonitorTimeline]:
    """Each monitor's level through time, relative to the present."""
    telemetry, history, found = state.problem.telemetry, state.history, []
    means_db = history.means(history.row_states)[0]
    for one, now_db in zip(history.series, means_db[NOW], strict=True):
        if not one.is_tilt:
            record = telemetry.readings.record[one.rows]
            label = telemetry.monitors[one.monitor].label(telemetry.link)
            moment = telemetry.time[record] if telemetry.has_times else record + 1
            found.append(MonitorTimeline(label, moment, one.value_db - now_db))
    return found


def gain_change_db(
    problem: LineProblem, correction: Correction, draws: Sequence[Correction]
) -> Float[np.ndarray, "2 elements channels"]:
    """How a correction changes each element's gain, and the standard deviation of that change.

    The gains are those at the fullest launch that was read. `draws` are posterior draws of the
    correction, with their errors scaled by `LINEAR_SHARE`.
    """
    readings, count = problem.telemetry.readings, len(problem.line.fiber)
    fullest = readings.fullest
    launch_dbm = np.where(readings.lit[fullest], readings.launch_dbm[fullest], np.nan)
    along = problem.model.with_monitors([Monitor(at, Quantity.SPECTRUM) for at in range(count)])
    rows = Readings.to_predict(np.tile(launch_dbm, (count, 1)), np.arange(count))
    levels_dbm = np.array([along.predict(one, rows) for one in ({}, correction, *draws)])
    stated_db, best_db, *drawn_db = np.diff(levels_dbm - launch_dbm, axis=1, prepend=0)
    return np.array([best_db - stated_db, np.std(drawn_db, axis=0) / LINEAR_SHARE])
