"""A finished fit in figures and in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import Z90
from linkopt.calibration.doubts import Check
from linkopt.calibration.monitors import APERTURE, Change
from linkopt.calibration.places import Places
from linkopt.calibration.priors import AT_START, FACTORS, LOSS, TAPS
from linkopt.calibration.problem import effect
from linkopt.calibration.procedure import State
from linkopt.calibration.result import Comparison, error
from linkopt.cascade.link import Link

_LARGE_DB, _LARGE_PER_SPAN_DB = 3.0, 1.5
_POOR_FIT_DB = 0.25
_NOTABLE_TAP_DB, NOTABLE_GAIN_DB = 1.0, 0.1
_NAMED = 5
_COMPARED_ROWS = 1000


def _interval(value: float, errors: np.ndarray) -> list[float]:
    reach = Z90 * np.sqrt(np.mean(errors**2))
    return [float(value - reach), float(value + reach)]


def added_loss_db(link: Link, change: Change) -> Float[np.ndarray, "*batch elements channels"]:
    """At both ends of each element together."""
    return link.grid.on_channels(change[LOSS] + change.get(AT_START, 0))


def corrections(
    link: Link, change: Change, errors: Change, places: Places | None
) -> list[dict[str, Any]]:
    """Each element's, from a change and draws of its error on the link's own bins."""
    loss_db, errors_db = added_loss_db(link, change), added_loss_db(link, errors)
    rows = []
    for context in link.contexts:
        mean_db, numbers = float(loss_db[context.position].mean()), context.element.numbers(context)
        row: dict[Any, Any] = {
            "element": context.position + 1,
            "label": context.label,
            "loss_db": mean_db,
        }
        row["loss_interval_db"] = _interval(mean_db, errors_db[:, context.position].mean(-1))
        row["shape_db"] = float(np.ptp(loss_db[context.position]))
        for key in (key for key in change if key != LOSS and key in numbers):
            if (drawn := errors[key][:, context.position].mean(-1)).any():
                value = change[key][context.position].mean() + (
                    numbers[key] if key in FACTORS else 0
                )
                row |= {key: float(value), f"{key}_interval": _interval(value, drawn)}
        if places and (start_db := places.start_db[:, context.position]).any():
            row.setdefault(AT_START, 0.0)
            low_db, high_db = row.get(f"{AT_START}_interval", (0.0, 0.0))
            row[f"{AT_START}_interval"] = [low_db, high_db + float(np.quantile(start_db, 0.95))]
        rows.append(row)
    return rows


def monitors(
    state: State, before_db: np.ndarray, after_db: np.ndarray, check: Check | None
) -> Iterator[tuple[dict[str, Any], Comparison]]:
    """Each monitor's errors and own gain, and its readings for a figure."""
    problem, best = state.problem, state.fit.best
    survey, gains_db = problem.survey, problem.monitor_gains_db(best)
    taps_db = problem.change(best.shared).get(TAPS, np.zeros((len(survey.monitors), 1)))[:, 0]
    for index, monitor in enumerate(survey.monitors):
        rows = np.flatnonzero(survey.readings.monitor == index)
        held_db = check.miss_db[check.readings.monitor == index] if check else after_db[:0]
        row = {
            "label": (label := monitor.label(survey.link)),
            "records": len(rows),
            "before": error(before_db[rows]),
            "after": error(after_db[rows]),
            "held_out": error(held_db),
            "tap_db": float(taps_db[index]),
            "gain_rms_db": float(gains_db[problem.member[index]].std()),
        }
        rows = rows[:: len(rows) // _COMPARED_ROWS + 1]
        read_db, unit = survey.readings.value_db, "dBm" if monitor.reads_power else "dB"
        spectra_db = read_db[rows], before_db[rows], after_db[rows], held_db
        yield row, Comparison(label, unit, survey.link.frequency_thz, *spectra_db)


def changes(state: State, errors: np.ndarray) -> list[dict[str, Any]]:
    """The steps in time, each with a sentence that tells of it."""
    problem, found = state.problem, []
    survey, link = problem.survey, problem.survey.link
    parts = {id(term): part for term, part in zip(problem.terms, problem.slices, strict=True)}
    weights = np.vstack([state.fit.best.shared, errors])
    for step, terms in sorted(state.changes, key=lambda change: change.step.since):
        total_db: Any = sum(effect(term, weights[:, parts[id(term)]]).sum(-2) for term in terms)
        total_db = link.grid.on_channels(total_db) if step.monitor is None else total_db
        if step.in_band:
            total_db = total_db[:, (served := problem.parts.served[step.suspects].any(0))]
        loss_db, tilt_db = float(total_db[0].mean()), float(total_db[0, -1] - total_db[0, 0])
        record = survey.readings.record[survey.readings.moment.searchsorted(step.since)]
        time = str(survey.data.time[record].astype("datetime64[s]")) if survey.timed else None
        places = np.flatnonzero(step.suspects).tolist()
        row: dict[str, Any] = {"elements": [place + 1 for place in places], "time": time}
        row |= {"source": survey.data.source[record], "loss_db": loss_db, "tilt_db": tilt_db}
        row["loss_interval_db"] = _interval(loss_db, total_db[1:].mean(-1))
        if step.monitor is None:
            names = [link.elements[place].name or link.label(place) for place in places]
            subject = names[0] if len(names) == 1 else f"the line from {names[0]} to {names[-1]}"
            if step.in_band:
                low_thz, high_thz = link.frequency_thz[served][[0, -1]]
                subject += f", for {low_thz:g} to {high_thz:g} THz,"
        else:
            subject = f"the monitor of {survey.monitors[step.monitor].label(link)}"
        found.append(row | {"text": _change_text(subject, row)})
    return found


def _change_text(subject: str, row: Mapping[str, Any]) -> str:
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


def broken(state: State) -> tuple[list[str], list[str]]:
    """The records that were left out, and warnings of them and of single channels."""
    readings, survey = state.readings, state.problem.survey
    whole = (state.strays | np.isnan(readings.value_db)).all(1)
    sources = list(dict.fromkeys(survey.data.source[readings.record[whole]]))
    warnings = []
    if sources:
        more = f"; and {len(sources) - _NAMED} more" * (len(sources) > _NAMED)
        latest = readings.moment[whole].max() == readings.moment.max()
        warnings.append(
            f"{len(sources)} record(s) lie far from all others and were left out as broken: "
            f"{'; '.join(sources[:_NAMED])}{more}."
            + " If the line has only just changed, read it again."
            * int(latest)
        )
    rows, channels = np.nonzero(state.strays & ~whole[:, None])
    if len(rows):
        warnings.append(
            f"{len(rows)} single channel(s) lie far from the rest and were left out, the first at "
            f"{survey.link.frequency_thz[channels[0]]:g} THz in "
            f"{survey.data.source[readings.record[rows[0]]]}."
        )
    return sources, warnings


def cautions(
    state: State, corrections: list[dict[str, Any]], monitors: list[dict[str, Any]], noise_db: float
) -> Iterator[str]:
    """What deserves the user's look."""
    if not state.fit.converged:
        yield "the fit had not settled when it stopped."
    if noise_db > _POOR_FIT_DB:
        yield (
            f"{noise_db:.2f} dB of scatter is left unexplained. Check that all records are of this "
            "link, and state settings that differ from its file in columns such as `amp2.gain_db`."
        )
    for row in monitors:
        if abs(row["tap_db"]) > _NOTABLE_TAP_DB:
            yield (
                f"{row['label']} reads {abs(row['tap_db']):.1f} dB "
                + ("low, as behind a tap" if row["tap_db"] > 0 else "high")
                + ". That was kept out of the link. If the line itself does this, say `--no-taps`."
            )
        if row["gain_rms_db"] > NOTABLE_GAIN_DB:
            yield (
                f"{row['label']} is off by {row['gain_rms_db']:.2f} dB RMS from channel to channel "
                "in a way that no element explains. That was taken as the monitor's own."
            )
    if APERTURE in (change := state.problem.change(state.fit.best.shared)):
        yield (
            f"the spectra hold {change[APERTURE].item():+.1f} dB of the noise that fills a slot of "
            "the link. That was taken as the monitor's resolution, and kept out of the link."
        )
    spans = max(state.problem.parts.fiber.sum(), 1)
    largest = max(corrections, key=lambda row: abs(row["loss_db"]))
    if abs(per_span_db := sum(row["loss_db"] for row in corrections) / spans) > _LARGE_PER_SPAN_DB:
        yield (
            f"the line has {per_span_db:+.1f} dB more loss per span than its file. If the monitor "
            "sits behind a tap, add the tap's loss to its readings and calibrate again."
        )
    elif abs(largest["loss_db"]) > _LARGE_DB:
        yield (
            f"{largest['label']} needed a correction of {largest['loss_db']:+.1f} dB. Check the "
            "link file for a missing element, and the line for a fault."
        )
