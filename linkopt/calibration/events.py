"""A line's history as the result gives it: each step with its cause, and the events they make."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edfa_jax.models.base import Z90
from linkopt.calibration.causes import Explanation
from linkopt.calibration.explaining import ChangeModel
from linkopt.calibration.history import History
from linkopt.calibration.monitors import LAUNCH
from linkopt.calibration.selection import SingleEffect
from linkopt.calibration.terms import LOSS, is_element_parameter
from linkopt.telemetry.readings import Telemetry

_NAMED_SHARE = 0.2
"""An element is named if it is at least this probable, relative to the likeliest. Chosen so that an
amplifier, whose gain seldom steps, is named only where no fiber would do."""

Row = dict[str, Any]


def change_rows(
    telemetry: Telemetry, history: History, model: ChangeModel, fitted: Sequence[int]
) -> Iterator[Row]:
    """The rows of `Calibration.changes`: one for each cause of each step, in order of time.

    `fitted` lists the states that the fit knows. Any other is taken to be as nonlinear as the one
    of those that reads most like it.
    """
    means_db = history.means(history.row_states)[0]
    alike = ((means_db[:, None] - means_db[fitted]) ** 2).sum(-1).argmin(1)
    nonlinear_db = np.array(list(map(model.nonlinear_db, fitted)))[alike[history.state]]
    jumps_db, variances_db2 = history.jumps()
    linear_db = jumps_db - np.diff(nonlinear_db, axis=0)
    for step in np.flatnonzero(~history.gradual[1:]).tolist():
        change_db, variance_db2 = jumps_db[step], variances_db2[step]
        found, read = model.explain(linear_db[step], variance_db2), np.isfinite(variance_db2)
        record = telemetry.readings.record[history.first_row[step + 1]]
        time = str(telemetry.time[record].astype("datetime64[s]")) if telemetry.has_times else None
        ratios, tilts = read & model.is_ratio & ~model.is_tilt, read & model.is_tilt
        seen = {"time": time, "source": telemetry.source[record], "record": int(record) + 1}
        seen["snr_change_db"] = float(change_db[ratios][-1]) if ratios.any() else None
        seen["tilt_db"] = -2 * float(change_db[tilts][-1]) if tilts.any() else 0.0
        by_ratio = None
        if ratios.any():
            by_ratio = -change_db[ratios][-1], variance_db2[ratios][-1]
        for effect in found.effects[:-1]:
            row = _cause(telemetry, found, effect, by_ratio, (read & ~model.is_ratio).any()) | seen
            low_db, high_db = row["loss_interval_db"]
            if row["kind"] != "noise" or low_db * high_db > 0:
                yield row | {"text": _text(row)}


def _cause(
    telemetry: Telemetry,
    found: Explanation,
    effect: SingleEffect,
    by_ratio: tuple[float, float] | None,
    reads_power: bool,
) -> Row:
    """Where an effect lies, and its size.

    `by_ratio` is the fall of the last OSNR or GSNR, with its variance. It stands for the size of an
    effect that no power shows.
    """
    link, in_monitor = telemetry.link, found.blames_monitor(effect)
    probability = effect.probability * (found.of_monitor == in_monitor)
    targets = found.per_cause([kind.term.target for kind in found.causes])
    members = found.per_cause([kind.term.groups.argmax(1) for kind in found.causes])
    likeliest = probability.argmax()
    size_db, variance_db2 = effect.size_db[likeliest], effect.variance_db2[likeliest]
    size_db *= -1 if targets[likeliest] == LAUNCH else 1
    kind = "monitor" if in_monitor else "loss"
    if by_ratio and not in_monitor and not (reads_power and targets[likeliest] in (LOSS, LAUNCH)):
        kind, (size_db, variance_db2) = "noise", by_ratio
    # Without a power, the likeliest cause is only the one of a kind that has the fewest members.
    compared = probability if reads_power else probability[targets == LOSS]
    named = probability >= _NAMED_SHARE * compared.max()
    indices = np.unique(
        members[named & np.array(list(map(is_element_parameter, targets)))]
    ).tolist()
    names = [link.elements[index].name or link.label(index) for index in indices]
    if in_monitor:
        subject = telemetry.monitors[members[likeliest]].label(link)
    elif len(names) > 1:
        subject = f"the line from {names[0]} to {names[-1]}"
    else:
        subject = names[0] if names else "the launch" if kind == "loss" else "the transceivers"
    half_width_db = Z90 * np.sqrt(variance_db2)
    return {
        "kind": kind,
        "subject": subject,
        "elements": [index + 1 for index in indices],
        "loss_db": float(size_db),
        "loss_interval_db": [float(size_db - half_width_db), float(size_db + half_width_db)],
    }


def _text(row: Mapping[str, Any]) -> str:
    """A row of `change_rows` in words."""
    loss_db, tilt_db = row["loss_db"], row["tilt_db"]
    text = f"the loss of {row['subject']} {'rose' if loss_db > 0 else 'fell'}"
    text += f" by {abs(loss_db):.2f} dB"
    if row["kind"] == "monitor":
        text = (
            f"{row['subject']} reads {abs(loss_db):.2f} dB {'lower' if loss_db > 0 else 'higher'}"
        )
        text += ", by a change in that monitor alone,"
    elif row["kind"] == "noise":
        way = "fell" if loss_db > 0 else "rose"
        text = f"the signal-to-noise ratio {way} by {abs(loss_db):.2f} dB,"
        text += f" by a change in {row['subject']},"
    elif abs(tilt_db) > abs(loss_db):
        text += f", with a slope of {tilt_db:+.2f} dB across the band,"
    if row["time"]:
        when = f"{row['time']} ({row['source']})"
        return f"{text} from {when}. The link describes the line as it is now."
    return (
        f"{text} from {row['source']} on. The link describes the line as in the later records: if "
        "they are not the newest, add a `time` column."
    )


def event_rows(changes: Sequence[Row], names: Sequence[str]) -> list[Row]:
    """The rows of `Calibration.events`, from those of `change_rows` and the elements' names.

    Each added loss begins an event, which ends once half of that loss has gone again. A loss that
    goes although it came before the first reading begins an event too, whose size is negative.
    """
    events: list[Row] = []
    lasting: list[tuple[Row, set[Any], list[float]]] = []  # With its place and what is left of it.
    for change in (change for change in changes if change["kind"] != "monitor"):
        place = set(change["elements"]) or {change["subject"]}
        moment, recovers = change["time"] or change["source"], False
        for event, own, left_db in lasting:
            if own & place:
                left_db[0] += change["loss_db"]
                recovers |= change["loss_db"] < 0 < event["loss_db"]
                if left_db[0] / event["loss_db"] < 0.5:
                    event["end"] = moment
        lasting = [each for each in lasting if each[0]["end"] is None]
        if not recovers:
            event = {"start": moment, "end": None}
            event |= {
                key: change[key] for key in ("loss_db", "loss_interval_db", "snr_change_db", "kind")
            }
            event["elements"] = [names[number - 1] for number in change["elements"]]
            events.append(event)
            lasting.append((event, place, [change["loss_db"]]))
    return events
