"""What the user should know of a finished fit. docs/field-loop.md lists the codes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from edfa_jax.errors import Diagnostic
from linkopt.calibration.history import BETWEEN
from linkopt.calibration.monitors import NOISE_BANDWIDTH
from linkopt.calibration.procedure import FitState

_LARGE_LOSS_DB, _LARGE_LOSS_PER_SPAN_DB = 3.0, 1.5
"""A correction of one element, or of the average span, is reported above this size. Chosen: they
are about four and two times the prior's 0.7 dB."""
_POOR_FIT_DB = 0.25
"""Unexplained scatter is reported above this. Chosen as five times a typical monitor's noise."""
_NOTABLE_TAP_DB, _NOTABLE_GAIN_DB, _NOTABLE_BANDWIDTH_DB = 1.0, 0.1, 2.0
"""A monitor's offset, the RMS of its own gain per channel, and its resolution against a slot are
reported above these. Chosen to exceed the errors of a sound monitor."""
_NAMED_RECORDS = 5
"""A message names at most this many records, and so many steps get one each. Chosen to keep them
short; the result has them all."""

_Rows = Sequence[Mapping[str, Any]]


def diagnose(
    state: FitState, corrections: _Rows, monitors: _Rows, changes: _Rows, noise_db: float
) -> Iterator[Diagnostic]:
    """Every diagnostic of a calibration. The arguments after `state` are fields of its result."""
    yield from state.problem.telemetry.diagnostics
    yield from _history_diagnostics(state, changes)
    yield from _outlier_diagnostics(state)
    yield from _doubt_diagnostics(state)
    if not state.fit.converged:
        yield Diagnostic(
            "not_converged",
            "the fit stopped before it had converged, so the corrections may be inexact.",
        )
    if noise_db > _POOR_FIT_DB:
        yield Diagnostic(
            "poor_fit",
            f"{noise_db:.2f} dB of scatter is left unexplained. Check that all records are of this "
            "link, and state settings that differ from its file in columns such as `amp2.gain_db`.",
        )
    yield from _monitor_diagnostics(state, monitors)
    yield from _large_loss_diagnostics(state, corrections)


def _history_diagnostics(state: FitState, changes: _Rows) -> Iterator[Diagnostic]:
    """Name the latest steps in time, and count the others."""
    telemetry, earlier = state.problem.telemetry, len(changes) - _NAMED_RECORDS
    if earlier > 0:
        yield Diagnostic(
            "many_changes",
            f"the line changed {len(changes)} times. The latest follow, and `events` has them all.",
        )
    for row in changes[-_NAMED_RECORDS:]:
        code = "monitor_changed" if row["kind"] == "monitor" else "line_changed"
        yield Diagnostic(code, row["text"], tuple(row["elements"]))
    yield from _drift_diagnostics(state)
    states = state.history.row_states
    if count := np.count_nonzero(~np.isin(states, [BETWEEN, *state.pooled.readings.time_index])):
        yield Diagnostic(
            "earlier_states",
            f"{count} reading(s) date from before the line's latest changes. They were used to "
            "find the events, but the link was fitted to the other readings.",
        )
    if stepped := state.pooled.stepped:
        latest, channel = max(stepped)
        yield Diagnostic(
            "channel_changed",
            f"{len(stepped)} single channel(s) changed on their own, the last at "
            f"{telemetry.link.frequency_thz[channel]:g} THz from "
            f"{telemetry.source[telemetry.readings.record[latest]]}. The link follows their "
            "readings after the change.",
        )


def _drift_diagnostics(state: FitState) -> Iterator[Diagnostic]:
    """Name the monitor that has drifted most since the last step."""
    history, telemetry = state.history, state.problem.telemetry
    if history.gradual[-1]:
        start = np.flatnonzero(~history.gradual)[-1]
        means_db, variances_db2 = history.means(history.stretch)
        drift_db = (means_db[-1] - means_db[start]) * np.isfinite(variances_db2[[start, -1]]).all(0)
        one = history.series[most := abs(drift_db).argmax()]
        yield Diagnostic(
            "slow_drift",
            f"{'the tilt of ' * one.is_tilt}{telemetry.monitors[one.monitor].label(telemetry.link)}"
            f" has drifted by {drift_db[most]:+.1f} dB, with no step, since "
            f"{telemetry.source[telemetry.readings.record[history.first_row[start]]]}. The link "
            "describes the line as it is now.",
        )


def _doubt_diagnostics(state: FitState) -> Iterator[Diagnostic]:
    """Say where the readings cannot tell a monitor's error from the line's."""
    telemetry = state.problem.telemetry
    for doubts, what in zip(
        state.doubts, ("reads {:.1f} dB {}", "now reads {:.1f} dB {}er than before"), strict=True
    ):
        for doubt in doubts:
            label = " and ".join(
                telemetry.monitors[at].label(telemetry.link) for at in doubt.monitors
            )
            taken, other = ("line", "monitor") if doubt.blames_monitor else ("monitor", "line")
            yield Diagnostic(
                "monitor_or_line",
                f"{label} "
                f"{what.format(abs(doubt.size_db), 'low' if doubt.size_db > 0 else 'high')}. The "
                f"calibration takes the {taken} as the cause. There is a chance of "
                f"{doubt.probability:.0%} that it is the {other}, and the intervals allow for "
                "that. To remove the doubt, state that monitor's `tap_db` and `accuracy_db` in a "
                "map file.",
            )


def broken_records(state: FitState) -> list[str]:
    """The file and line of each record of which a whole spectrum or total power was left out."""
    records = state.problem.telemetry.readings.record[_broken_rows(state)]
    return list(dict.fromkeys(state.problem.telemetry.source[records]))


def _broken_rows(state: FitState) -> Bool[np.ndarray, " rows"]:
    """A mask of the rows in which every value is an outlier."""
    return (state.outliers | np.isnan(state.problem.telemetry.readings.value_db)).all(1)


def _outlier_diagnostics(state: FitState) -> Iterator[Diagnostic]:
    """Name the records, and the single channels, that the fit left out."""
    telemetry, broken = state.problem.telemetry, _broken_rows(state)
    readings = telemetry.readings
    if sources := broken_records(state):
        named, more = "; ".join(sources[:_NAMED_RECORDS]), len(sources) - _NAMED_RECORDS
        message = f"{len(sources)} record(s) jump while no other monitor does, and were left out: "
        message += f"{named}; and {more} more." if more > 0 else f"{named}."
        if any(broken[readings.monitor == at][-1] for at in np.unique(readings.monitor[broken])):
            message += " If the line has only just changed, read it again."
        yield Diagnostic("outlier_records", message)
    rows, channels = np.nonzero(state.outliers & ~broken[:, None])
    if len(rows):
        yield Diagnostic(
            "outlier_channels",
            f"{len(rows)} single channel(s) lie far from the rest and were left out, the first at "
            f"{telemetry.link.frequency_thz[channels[0]]:g} THz in "
            f"{telemetry.source[readings.record[rows[0]]]}.",
        )


def _monitor_diagnostics(state: FitState, monitors: _Rows) -> Iterator[Diagnostic]:
    """Name the errors that were put down to the monitors, and so kept out of the link."""
    for row, monitor in zip(monitors, state.problem.telemetry.monitors, strict=True):
        if abs(row["tap_db"] - (monitor.tap_db or 0)) > _NOTABLE_TAP_DB:
            direction = "low, as behind a tap" if row["tap_db"] > 0 else "high"
            yield Diagnostic(
                "monitor_offset",
                f"{row['label']} reads {abs(row['tap_db']):.1f} dB {direction}. That was taken as "
                "the monitor's error, and kept out of the link. If the monitor is right, give "
                "`--no-taps`.",
            )
        if row["gain_rms_db"] > _NOTABLE_GAIN_DB:
            yield Diagnostic(
                "monitor_ripple",
                f"{row['label']} is off by {row['gain_rms_db']:.2f} dB RMS from channel to channel "
                "in a way that no element explains. That was taken as the monitor's error, and "
                "kept out of the link.",
            )
    correction = state.problem.correction(state.fit.best.shared)
    if np.any(np.abs(correction.get(NOISE_BANDWIDTH, 0)) > _NOTABLE_BANDWIDTH_DB):
        yield Diagnostic(
            "monitor_resolution",
            "the noise in the monitors' spectra differs by "
            f"{correction[NOISE_BANDWIDTH].item():+.1f} dB from the noise in one channel's slot. "
            "That was put down to the monitor's resolution bandwidth, and kept out of the link.",
        )


def _large_loss_diagnostics(state: FitState, corrections: _Rows) -> Iterator[Diagnostic]:
    """Name a correction so large that the link file or the readings may be wrong."""
    spans = max(state.problem.line.fiber.sum(), 1)
    per_span_db = sum(row["loss_db"] for row in corrections) / spans
    largest = max(corrections, key=lambda row: abs(row["loss_db"]))
    in_one = abs(largest["loss_db"]) > max(_LARGE_LOSS_DB, abs(per_span_db) * spans / 2)
    if abs(per_span_db) > _LARGE_LOSS_PER_SPAN_DB and not in_one:
        yield Diagnostic(
            "large_loss_per_span",
            f"the line has {per_span_db:+.1f} dB more loss per span than its file. If the monitor "
            "sits behind a tap, state its `tap_db` in a map file and calibrate again.",
        )
    elif abs(largest["loss_db"]) > _LARGE_LOSS_DB:
        yield Diagnostic(
            "large_correction",
            f"{largest['label']} needed a correction of {largest['loss_db']:+.1f} dB. Check the "
            "link file for a missing element, and the line for a fault.",
            (largest["element"],),
        )
