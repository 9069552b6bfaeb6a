"""A finished fit as the tables of a `Calibration`: its corrections, monitors and steps in time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import Z90
from linkopt.calibration.cross_validation import CrossValidation
from linkopt.calibration.loss_position import LossPositionDraws
from linkopt.calibration.monitors import Correction
from linkopt.calibration.priors import FACTOR_BOUNDS, INPUT_LOSS, LOSS, TAPS
from linkopt.calibration.problem import LineProblem, ResidualsDb, term_effect
from linkopt.calibration.procedure import FitState
from linkopt.calibration.result import MonitorResiduals
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE
from linkopt.telemetry.readings import Monitor, Quantity, Readings

_KEPT_ROWS = 1000
"""A result keeps at most this many rows of each monitor. Chosen as enough for a figure."""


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
    link: Link, correction: Correction, errors: Correction, positions: LossPositionDraws | None
) -> list[dict[str, Any]]:
    """The rows of `Calibration.corrections`, one for each element.

    `errors` holds draws of the correction's error, and both are on the link's own bins. Draws of
    the losses' `positions` raise the upper end of each interval of `input_loss_db`.
    """
    loss_db, errors_db = added_loss_db(link, correction), added_loss_db(link, errors)
    rows = []
    for context in link.contexts:
        at, numbers = context.position, context.element.numbers(context)
        mean_db = float(loss_db[at].mean())
        row: dict[Any, Any] = {"element": at + 1, "label": context.label, "loss_db": mean_db}
        row["loss_interval_db"] = _interval(mean_db, errors_db[:, at].mean(-1))
        row["shape_db"] = float(np.ptp(loss_db[at]))
        for key in (key for key in correction if key != LOSS and key in numbers):
            if (drawn := errors[key][:, at].mean(-1)).any():
                value = correction[key][at].mean() + (numbers[key] if key in FACTOR_BOUNDS else 0)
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
            "tap_db": float(taps_db[index]),
            "gain_rms_db": float(gains_db[problem.member[index]].std()),
        }
        rows = rows[:: len(rows) // _KEPT_ROWS + 1]
        read_db, unit = telemetry.readings.value_db, "dBm" if monitor.reads_power else "dB"
        spectra_db = read_db[rows], before_db[rows], after_db[rows], held_out_db
        yield row, MonitorResiduals(label, unit, telemetry.link.frequency_thz, *spectra_db)


def change_rows(state: FitState, errors: Float[np.ndarray, "draws size"]) -> list[dict[str, Any]]:
    """The rows of `Calibration.changes`, one for each step in time.

    `errors` holds draws of the error of the fit's weights.
    """
    problem, rows = state.problem, []
    telemetry, link = problem.telemetry, problem.telemetry.link
    readings = telemetry.readings
    slices = {id(term): part for term, part in problem.term_slices()}
    weights = np.vstack([state.fit.best.shared, errors])
    for point, terms in sorted(state.changes, key=lambda change: change.point.since):
        effects_db = (term_effect(term, weights[:, slices[id(term)]]) for term in terms)
        total_db: Any = sum(effect_db.sum(-2) for effect_db in effects_db)
        total_db = link.grid.on_channels(total_db) if point.monitor is None else total_db
        if point.in_band:
            total_db = total_db[:, (served := problem.line.served[point.elements].any(0))]
        loss_db, tilt_db = float(total_db[0].mean()), float(total_db[0, -1] - total_db[0, 0])
        record = readings.record[readings.time_index.searchsorted(point.since)]
        time = str(telemetry.time[record].astype("datetime64[s]")) if telemetry.has_times else None
        indices = np.flatnonzero(point.elements).tolist()
        row: dict[str, Any] = {"elements": [index + 1 for index in indices], "time": time}
        row |= {"source": telemetry.source[record], "loss_db": loss_db, "tilt_db": tilt_db}
        row["loss_interval_db"] = _interval(loss_db, total_db[1:].mean(-1))
        if point.monitor is None:
            names = [link.elements[index].name or link.label(index) for index in indices]
            subject = names[0] if len(names) == 1 else f"the line from {names[0]} to {names[-1]}"
            if point.in_band:
                low_thz, high_thz = link.frequency_thz[served][[0, -1]]
                subject += f", for {low_thz:g} to {high_thz:g} THz,"
        else:
            subject = f"the monitor of {telemetry.monitors[point.monitor].label(link)}"
        rows.append(row | {"text": _change_text(subject, row)})
    return rows


def _change_text(subject: str, row: Mapping[str, Any]) -> str:
    """A row of `change_rows` in words. `subject` names what changed."""
    loss_db, tilt_db = row["loss_db"], row["tilt_db"]
    text = f"{subject} {'gained' if loss_db > 0 else 'shed'} {abs(loss_db):.2f} dB of loss"
    if abs(tilt_db) > abs(loss_db):
        text += f", with a slope of {tilt_db:+.2f} dB across the band,"
    if row["time"]:
        return f"{text} from {row['time']} ({row['source']}). The link describes it as it is now."
    return (
        f"{text} from {row['source']} on. The link describes the line as in the later records: if "
        "they are not the newest, add a `time` column."
    )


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
