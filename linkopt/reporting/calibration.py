"""Showing a calibration: the tables that the terminal and a notebook print, and its HTML report."""

from pathlib import Path
from typing import Any

import numpy as np

from edfa_jax.reporting import Rows
from linkopt.calibration.result import Calibration

_HEADINGS = {
    "raman_strength": "Raman strength",
    "pump_efficiency": "pump efficiency",
    "noise_figure_ripple_db": "added noise figure, dB",
    "noise_figure_slope": "noise figure slope, dB/dB",
    "extra_interference_db": "added interference, dB",
    "input_loss_db": "loss moved to the start, dB",
}
"""The heading of each parameter that may have been fitted besides the loss."""
PRINTED_EVENTS, _LISTED_EVENTS = 10, 500
"""The most events that the terminal and the report list. The JSON result has them all."""


def _with_interval(value: float, interval: list[float]) -> str:
    """A value as "1.20 ± 0.30" or, if its interval is lopsided, as the interval's two ends."""
    low, high = interval
    if np.isclose(value - low, high - value):
        return f"{value:z.2f} ± {high - value:.2f}"
    return f"{low:z.2f} to {high:z.2f}"


def corrections_table(result: Calibration) -> Rows:
    """Each element's corrections, with their 90% intervals."""
    keys = [key for key in _HEADINGS if any(key in row for row in result.corrections)]
    rows = [
        [
            row["label"],
            _with_interval(row["loss_db"], row["loss_interval_db"]),
            f"{np.nanmax(gain_db) - np.nanmin(gain_db):.2f}",
            *(
                _with_interval(row[key], row[f"{key}_interval"]) if key in row else ""
                for key in keys
            ),
        ]
        for row, gain_db in zip(result.corrections, result.gain_change_db[0], strict=True)
    ]
    header = ["correction", "added loss, dB", "change of shape, dB"]
    return [*header, *(_HEADINGS[key] for key in keys)], rows


def errors_table(result: Calibration) -> Rows:
    """The error of all readings, before, after and held out."""
    errors = {"before": result.before, "after": result.after, "held out": result.held_out}
    rows = [[name, *(f"{db:.3f}" for db in own.values())] for name, own in errors.items() if own]
    return ["error", "mean, dB", "RMS, dB", "max, dB"], rows


def events_table(result: Calibration, most: int = _LISTED_EVENTS) -> Rows:
    """The events in order of time. Of more than `most`, those that last or are largest."""
    events = result.events
    rank = sorted(
        range(len(events)), key=lambda at: (bool(events[at]["end"]), -abs(events[at]["loss_db"]))
    )

    def place(names: list[str]) -> str:
        return f"{names[0]} to {names[-1]}" if len(names) > 2 else " or ".join(names) or "terminals"

    rows = [
        [
            x["start"],
            x["end"] or "it lasts",
            x["kind"],
            f"{x['loss_db']:+.2f}",
            place(x["elements"]),
        ]
        for x in (events[at] for at in sorted(rank[:most]))
    ]
    shown = f"{len(rows)} of {len(events)} events" if len(rows) < len(events) else "event"
    return [f"{shown} from", "until", "kind", "loss, dB", "where"], rows


def transceivers_text(result: Calibration) -> list[str]:
    """A sentence on the transceivers' noise, or none if that was not fitted."""
    if not (row := result.transceivers):
        return []
    snr_db = _with_interval(row["snr_db"], row["snr_interval_db"])
    return [
        f"The transceivers' SNR is {snr_db} dB. "
        f"It differs by {row['spread_db']:.2f} dB RMS between units."
    ]


def _monitors_table(result: Calibration) -> Rows:
    """Each monitor's mean errors, and its own tap and gain."""

    def mean_error(error: Any) -> str:
        return f"{error['mae_db']:.3f}" if error else ""

    header = ["monitor", "records", "mean error before, dB", "after, dB", "held out, dB"]
    return [*header, "tap, dB", "own gain, dB RMS"], [
        [
            row["label"],
            str(row["records"]),
            *(mean_error(row[key]) for key in ("before", "after", "held_out")),
            *(f"{row[key]:z.2f}" for key in ("tap_db", "gain_rms_db")),
        ]
        for row in result.monitors
    ]


def next_launch_text(result: Calibration) -> str:
    """A sentence that describes the launch proposed for the next measurement."""
    launch_dbm, frequency_thz = result.next_launch_dbm, result.link.frequency_thz
    lit = ~np.isnan(launch_dbm)
    return (
        f"The launch worth reading next lights {lit.sum()} of {len(lit)} channels, between "
        f"{frequency_thz[lit][0]:g} and {frequency_thz[lit][-1]:g} THz, at "
        f"{launch_dbm[lit].min():z.1f} to {launch_dbm[lit].max():z.1f} dBm."
    )


def calibration_html(result: Calibration) -> str:
    """Render a calibration as one HTML page, which has no scripts and loads nothing.

    The page shows the errors before, after and held out, the readings against their predictions,
    each element's correction, a timeline of any events, and the launch to read next.

    Args:
        result: What `calibrate` returned.

    Returns:
        The page as text, with its figures embedded. Write it to a file as UTF-8.
    """
    from edfa_jax.reporting import page
    from edfa_jax.reporting.drawing import to_png
    from edfa_jax.reporting.page import PageTable, Picture, Section
    from linkopt.reporting.calibration_plots import (
        elements_figure,
        readings_figure,
        timeline_figure,
    )

    link, held_out = result.link, result.held_out
    errors = {"Before": result.before, "After": result.after, "Held out": held_out}
    readings = Picture(
        to_png(readings_figure(result.residuals[_monitor_to_plot(result)])),
        "Above, one reading and its predictions. Below, all residuals of this monitor.",
    )
    elements = Picture(
        to_png(elements_figure(result)),
        "Above, each element's added loss. Below, the gains that changed most, at the fullest "
        "launch read. The bars, and the band of the largest change, are 90% intervals.",
    )
    pairs = zip(link.frequency_thz, result.next_launch_dbm, strict=True)
    launch = [[f"{thz:g}", "dark" if np.isnan(dbm) else f"{dbm:z.2f}"] for thz, dbm in pairs]
    proposal = [next_launch_text(result), PageTable(["frequency, THz", "launch, dBm"], launch)]
    sections = [
        Section("Errors", [PageTable(*errors_table(result)), PageTable(*_monitors_table(result))]),
        Section("Readings against predictions", [readings]),
        Section(
            "Corrections",
            [PageTable(*corrections_table(result)), *transceivers_text(result), elements],
        ),
        Section("What to read next", proposal, folded=True),  # type: ignore[arg-type]
    ]
    if result.changes:
        caption = "Above, each event's loss while it lasts. Below, the monitors that moved most."
        timeline = Picture(to_png(timeline_figure(result)), caption)
        sections.insert(0, Section("Events", [timeline, PageTable(*events_table(result))]))
    learned = " Gain models of the amplifiers were learned too." if result.models else ""
    return page.render(
        f"Calibration: {Path(link.source).name}" if link.source else "Calibration",
        f"The link was fitted to {result.fitted_records} of {result.records} record(s).{learned}",
        sections,
        {"Link file": Path(link.source).name or "none", "Readings": result.origin},
        headlines={f"{key}, mean error": f"{e['mae_db']:.3f} dB" for key, e in errors.items() if e},
        warnings=result.warnings,
    )


def _monitor_to_plot(result: Calibration) -> int:
    """The index of the last monitor that has at least half as many values as any other."""
    counts = np.array([np.isfinite(one.read_db).sum() for one in result.residuals])
    return int(np.flatnonzero(counts >= counts.max() / 2)[-1])
