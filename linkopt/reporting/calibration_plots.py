"""The figures of a calibration's report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from edfa_jax.models.base import Z90
from edfa_jax.reporting.drawing import literal, prepare
from linkopt.calibration.result import Calibration, MonitorResiduals
from linkopt.plots import panels

_COLORS = {"before": "#d98200", "after": "#0b6aa8", "held out": "#2e8b57"}
_PLOTTED_POINTS, _PLOTTED_ELEMENTS, _NAME_CHARACTERS = 4000, 8, 20
"""The most residuals, gain curves and letters of a name in a figure. Chosen to keep it legible."""
_PLOTTED_MONITORS = 4
"""A timeline shows so many monitors: those that moved most. Chosen likewise."""


def _legend(axes: Axes, columns: int = 4) -> None:
    """Put a legend above the axes, where it cannot be taken for data."""
    axes.legend(
        frameon=False,
        ncols=columns,
        fontsize=8,
        columnspacing=1,
        labelspacing=0.2,
        borderaxespad=0,
        loc="lower right",
        bbox_to_anchor=(1, 1),
    )


def readings_figure(monitor: MonitorResiduals) -> Figure:
    """A figure of a monitor's fullest reading with its predictions, above all its residuals.

    Total powers have no spectrum, so they are drawn in order of time instead.
    """
    label, unit, frequency_thz, read_db, *residuals_db = monitor
    totals = not np.isfinite(read_db[:, 1:]).any()
    x_label = "Readings, in order of time" if totals else "Frequency, THz"
    figure, (upper, lower) = panels(2)
    prepare(upper, x_label, f"Reading, {unit}")
    prepare(lower, x_label, "Read minus predicted, dB")
    if totals:
        frequency_thz, read_db = np.arange(len(read_db)) + 1, read_db.T[:1]
        residuals_db = [own_db.T[:1] for own_db in residuals_db[:2]]  # The folds keep no order.
    row = np.isfinite(residuals_db[1]).sum(1).argmax()
    upper.plot(frequency_thz, read_db[row], "ko", ms=5, mfc="none", label="read")
    for (name, color), residual_db in zip(_COLORS.items(), residuals_db[:2], strict=False):
        upper.plot(frequency_thz, read_db[row] - residual_db[row], ".-", color=color, label=name)
    apart = np.ptp(frequency_thz) / len(frequency_thz) / 4
    for at, (name, residual_db) in enumerate(zip(_COLORS, residuals_db, strict=False)):
        if len(shown_db := residual_db[:: residual_db.size // _PLOTTED_POINTS + 1]):
            beside = np.tile(frequency_thz + (at - 1) * apart, len(shown_db))
            lower.plot(beside, shown_db.ravel(), ".", color=_COLORS[name], ms=3, label=name)
    upper.set_title(literal(label[0].upper() + label[1:]), loc="left")
    _legend(upper)
    _legend(lower)
    return figure


def plot_added_loss(result: Calibration, axes: Axes | None = None) -> Axes:
    """Draw each element's added loss with its 90% interval, on these axes or on new ones."""
    axes = prepare(axes, "Element", "Added loss, dB")
    numbers, loss_db, intervals_db = (
        np.array([row[key] for row in result.corrections])
        for key in ("element", "loss_db", "loss_interval_db")
    )
    axes.axhline(0, color="k", lw=0.6)
    axes.errorbar(numbers, loss_db, abs(intervals_db.T - loss_db), fmt="o", color=_COLORS["after"])
    axes.locator_params("x", integer=True)
    return axes


def elements_figure(result: Calibration) -> Figure:
    """A figure of every element's added loss, above the gain curves that changed most."""
    figure, (upper, lower) = panels(2)
    plot_added_loss(result, upper)
    prepare(lower, "Frequency, THz", "Change of gain, dB")
    gains_db, stds_db = result.gain_change_db
    frequency_thz, lit = result.residuals[0].frequency_thz, np.isfinite(gains_db[0])
    indices = abs(gains_db[:, lit]).max(1).argsort()[-_PLOTTED_ELEMENTS:]
    for index in np.sort(indices):
        element, gain_db = result.link.elements[index], gains_db[index, lit]
        label = literal(f"{index + 1} {(element.name or element.type)[:_NAME_CHARACTERS]}")
        (line,) = lower.plot(frequency_thz[lit], gain_db, label=label)
        if index == indices[-1]:
            half_width_db = Z90 * stds_db[index, lit]
            band = frequency_thz[lit], gain_db - half_width_db, gain_db + half_width_db
            lower.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
    _legend(lower)
    return figure


def timeline_figure(result: Calibration) -> Figure:
    """A figure of each event's size and duration, above the monitors that moved most."""
    figure, (upper, lower) = panels(2)
    timed = result.timeline[0].time.dtype.kind == "M"
    x_label = "Time" if timed else "Record"
    prepare(upper, x_label, "Loss of each event, dB")
    prepare(lower, x_label, "Reading minus its present level, dB")
    moved = sorted(result.timeline, key=lambda one: -one.change_db.std())[:_PLOTTED_MONITORS]
    for label, time, change_db in moved:
        lower.plot(time, change_db, ".", ms=2, label=literal(label.removeprefix("the ")))
    last = max(one.time.max() for one in result.timeline)
    moments = {row["time"] or row["source"]: row["record"] for row in result.changes}
    for event in result.events:
        ends = [
            np.datetime64(x) if timed else moments[x] for x in (event["start"], event["end"]) if x
        ]
        upper.fill_between([*ends, last][:2], event["loss_db"], color=_COLORS["before"], alpha=0.6)
    upper.axhline(0, color="k", lw=0.6)
    upper.set_xlim(lower.get_xlim())
    for axes in (upper, lower) if timed else ():
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    _legend(lower, columns=2)
    return figure
