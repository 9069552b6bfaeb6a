"""The figure of a plan: the live channels along its steps."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edfa_jax.reporting.drawing import literal, prepare, to_png
from linkopt.changes.plan import ChangePlan

_LABELS = {"signal_change_db": "Change of signal, dB", "gsnr_change_db": "Change of GSNR, dB"}
_MOST_NAMED_STEPS = 60
"""Up to so many steps, each is labeled with its device. More names do not fit the figure."""


def plot_change(
    plan: ChangePlan,
    axes: Axes | None = None,
    quantity: Literal["signal_change_db", "gsnr_change_db"] = "signal_change_db",
) -> Axes:
    """Draw each live channel's change after each step, colored by frequency, with its limits."""
    axes, steps = prepare(axes, "Step", _LABELS[quantity]), [plan.start, *plan.steps]
    numbers = np.arange(len(steps))
    changes_db = np.array([getattr(step, quantity)[plan.live] for step in steps])
    if plan.live.any():
        curves = [np.column_stack([numbers, each]) for each in changes_db.T]
        lines = LineCollection(curves, array=plan.frequency_thz[plan.live], linewidths=1)
        axes.figure.colorbar(axes.add_collection(lines), ax=axes, label="Frequency, THz")
        if ends := [step.intervals[quantity][:, plan.live] for step in steps if step.intervals]:
            low_db, high_db = np.min(ends, (1, 2)), np.max(ends, (1, 2))
            axes.fill_between(numbers, low_db, high_db, color="#d5dbe2", label="90% intervals")
    limits_db = plan.live_change_db * np.array([-1, 1][: 1 + (quantity == "signal_change_db")])
    axes.hlines(
        limits_db,
        0,
        max(numbers[-1], 1),
        colors="#b3261e",
        linestyles="--",
        label="limit",
        linewidth=1,
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.autoscale_view()
    return axes


def change_png(plan: ChangePlan) -> bytes:
    """The live channels' signal above their GSNR, as a PNG."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    plot_change(plan, upper).set_xlabel("")
    plot_change(plan, lower, "gsnr_change_db")
    upper.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    if len(plan.steps) <= _MOST_NAMED_STEPS:
        names = [literal(f"{step.device[-24:]}  {step.number}") for step in plan.steps]
        lower.set_xticks(range(1, len(names) + 1), names, rotation=90, fontsize=7)
    return to_png(figure)
