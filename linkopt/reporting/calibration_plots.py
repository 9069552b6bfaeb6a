"""The figures of a calibration's report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edfa_jax.models.base import Z90
from edfa_jax.reporting.drawing import literal, prepare
from linkopt.calibration.result import Calibration, Comparison
from linkopt.plots import panels

_COLORS = {"before": "#d98200", "after": "#0b6aa8", "held out": "#2e8b57"}
_PLOTTED_POINTS, _PLOTTED_ELEMENTS, _NAME_CHARACTERS = 4000, 8, 20


def _panels(*labels: tuple[str, str]) -> tuple[Figure, list[Axes]]:
    """Stacked axes, from the labels of each one's x and y."""
    figure, axes = panels(len(labels))
    return figure, [prepare(one, *own) for one, own in zip(axes, labels, strict=True)]


def _legend(axes: Axes) -> None:
    """Above the axes, where it is never taken for data."""
    axes.legend(
        frameon=False,
        ncols=4,
        fontsize=8,
        columnspacing=1,
        labelspacing=0.2,
        borderaxespad=0,
        loc="lower right",
        bbox_to_anchor=(1, 1),
    )


def readings_figure(comparison: Comparison) -> Figure:
    """One reading with its predictions, and the misses of all."""
    label, unit, frequency_thz, read_db, *misses_db = comparison
    totals = not np.isfinite(read_db[:, 1:]).any()
    x_label = "Readings, in order of time" if totals else "Frequency, THz"
    figure, (upper, lower) = _panels(
        (x_label, f"Reading, {unit}"), (x_label, "Read less predicted, dB")
    )
    if totals:
        frequency_thz, read_db = np.arange(len(read_db)) + 1, read_db.T[:1]
        misses_db = [miss_db.T[:1] for miss_db in misses_db[:2]]  # The folds keep no order.
    row = np.isfinite(misses_db[1]).sum(1).argmax()
    upper.plot(frequency_thz, read_db[row], "ko", ms=5, mfc="none", label="read")
    for (name, color), miss_db in zip(_COLORS.items(), misses_db[:2], strict=False):
        upper.plot(frequency_thz, read_db[row] - miss_db[row], ".-", color=color, label=name)
    apart = np.ptp(frequency_thz) / len(frequency_thz) / 4
    for at, ((name, color), miss_db) in enumerate(zip(_COLORS.items(), misses_db, strict=False)):
        if len(shown_db := miss_db[:: miss_db.size // _PLOTTED_POINTS + 1]):
            beside = np.tile(frequency_thz + (at - 1) * apart, len(shown_db))
            lower.plot(beside, shown_db.ravel(), ".", color=color, ms=3, label=name)
    upper.set_title(literal(label[0].upper() + label[1:]), loc="left")
    _legend(upper)
    _legend(lower)
    return figure


def elements_figure(result: Calibration) -> Figure:
    """Every element's added loss, and the gains that changed most."""
    labels = ("Element", "Added loss, dB"), ("Frequency, THz", "Change of gain, dB")
    figure, (upper, lower) = _panels(*labels)
    numbers, loss_db, intervals_db = (
        np.array([row[key] for row in result.corrections])
        for key in ("element", "loss_db", "loss_interval_db")
    )
    upper.axhline(0, color="k", lw=0.6)
    upper.errorbar(numbers, loss_db, abs(intervals_db.T - loss_db), fmt="o", color=_COLORS["after"])
    upper.locator_params("x", integer=True)
    gains_db, stds_db = result.gain_change_db
    frequency_thz, lit = result.comparisons[0].frequency_thz, np.isfinite(gains_db[0])
    places = abs(gains_db[:, lit]).max(1).argsort()[-_PLOTTED_ELEMENTS:]
    for place in np.sort(places):
        element, gain_db = result.link.elements[place], gains_db[place, lit]
        label = literal(f"{place + 1} {(element.name or element.type)[:_NAME_CHARACTERS]}")
        (line,) = lower.plot(frequency_thz[lit], gain_db, label=label)
        if place == places[-1]:
            reach_db = Z90 * stds_db[place, lit]
            band = frequency_thz[lit], gain_db - reach_db, gain_db + reach_db
            lower.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
    _legend(lower)
    return figure
