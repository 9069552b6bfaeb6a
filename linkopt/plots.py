"""Figures of the result of `evaluate` or `optimize`.

Each `plot_` function draws on the matplotlib axes given, or on new ones, and returns them. The
baselines that some of them show are the simpler launches that `optimize` compares its own with.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from edfa_jax.reporting.drawing import prepare
from edfa_jax.units import to_db, total_dbm
from linkopt.cascade.link import Link
from linkopt.evaluation.results import Result, evaluate
from linkopt.reporting.wording import BASELINES
from linkopt.spec.curves import sample

_BLUE, _RED = "#0b6aa8", "#b3261e"
_BASELINE_STYLES = {
    "given": ("#7a8591", ":"),
    "flat": ("#d98200", "--"),
    "level_and_tilt": ("#2e8b57", "-."),
    "nominal": ("#8e5bb5", "--"),
}
"""The color and dashes of each baseline."""
_GAP_SPACINGS = 3
"""A curve is broken where channels lie more than this many usual spacings apart. Chosen so that the
gap between two bands shows, and one missing channel does not."""


def plot_launch(result: Result, axes: Axes | None = None) -> Axes:
    """Draw each channel's launch power in dBm, beside those of any baselines.

    Args:
        result: What `evaluate` or `optimize` returned.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    return _plot_per_channel(result, "launch_dbm", "Launch, dBm", axes)


def plot_received(result: Result, axes: Axes | None = None) -> Axes:
    """Draw each channel's received signal in dBm, with any 90% interval and baselines.

    Args:
        result: What `evaluate` or `optimize` returned.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    return _plot_per_channel(result, "signal_dbm", "Received signal, dBm", axes)


def plot_gsnr(result: Result, axes: Axes | None = None) -> Axes:
    """Draw each channel's GSNR in dB, with any 90% interval, baselines and required GSNR.

    Args:
        result: What `evaluate` or `optimize` returned.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> from matplotlib.figure import Figure
        >>> from linkopt import Amplifier, Channels, Fiber, Link, evaluate, plots
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> result = evaluate(Link(Channels(first_thz=193, spacing_ghz=100, count=4), span))
        >>> figure = Figure()
        >>> plots.plot_gsnr(result, figure.subplots()).get_ylabel()
        'GSNR, dB'
        >>> figure.savefig("gsnr.png")
    """
    axes = _plot_per_channel(result, "gsnr_db", "GSNR, dB", axes)
    required = result.link.receiver.required_gsnr_db
    if required is not None:
        curve = _with_gaps(result, sample(required, result.frequency_thz))
        axes.plot(*curve, color=_RED, linewidth=1, drawstyle="steps-mid", label="required")
        low, high = axes.get_ylim()  # A level GSNR has fixed these, perhaps without that curve.
        axes.set_ylim(min(low, np.nanmin(curve[1]) - 0.2), max(high, np.nanmax(curve[1]) + 0.2))
    return axes


def plot_spectra(result: Result, axes: Axes | None = None) -> Axes:
    """Draw the signal's spectrum in dBm at the launch, after each amplifier and at the far end.

    The curves are colored by their distance along the line.

    Args:
        result: What `evaluate` or `optimize` returned.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Signal, dBm")
    shown = np.zeros(len(result.link.elements), bool)
    shown[[row["element"] - 1 for row in result.amplifiers]] = True
    shown[-1:] = True
    curves = [np.column_stack(_with_gaps(result, row)) for row in result.along.signal_dbm[shown]]
    lines = LineCollection(curves, array=_distances_km(result)[1:][shown], linewidths=1.2)
    lines.set_clim(0, max(_distances_km(result)[-1], 1))
    axes.add_collection(lines)
    axes.plot(*_with_gaps(result, result.launch_dbm), "k.--", lw=1.2, ms=2, label="launch")
    if len(result.frequency_thz) < 3:
        axes.plot(result.frequency_thz, result.along.signal_dbm[shown].T, ".", color=_BLUE)
    axes.legend(frameon=False)
    axes.figure.colorbar(lines, cax=axes.inset_axes((1.015, 0, 0.02, 1)), label="Distance, km")
    return axes


def plot_power(result: Result, axes: Axes | None = None) -> Axes:
    """Draw the total power in dBm against distance, and the range of the channels' signals.

    Inside a Raman-pumped span the total follows the computed profile. Elsewhere, straight lines
    join the ends of the elements.

    Args:
        result: What `evaluate` or `optimize` returned.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Distance, km", "Power, dBm")
    distance_km = _distances_km(result)
    total, signal = (
        np.vstack([result.launch_dbm, rows])[:, result.link.loading.lit]
        for rows in (result.along.total_dbm, result.along.signal_dbm)
    )
    points = [(distance_km, total_dbm(total))]
    for span in result.pumped_spans:
        along, start_km = span["along"], distance_km[span["first_element"] - 1]
        points.append((start_km + along["distance_km"][1:-1], to_db(along["channels_mw"][1:-1])))
    at_km, power_dbm = np.hstack(points)
    order = at_km.argsort(kind="stable")
    axes.plot(at_km[order], power_dbm[order], color=_BLUE, linewidth=1.2, label="total")
    ends = signal.min(1), signal.max(1)
    axes.fill_between(
        distance_km, *ends, color="#d98200", alpha=0.6, label="weakest to strongest channel"
    )
    legend_above(axes)
    return axes


def plot_link(link: Link, axes: Axes | None = None) -> Axes:
    """Evaluate a link at its own launch, and draw its power against distance as `plot_power` does.

    Args:
        link: The link to evaluate.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Raises:
        InputError: If `evaluate` refuses the link.
    """
    return plot_power(evaluate(link), axes)


def plot_raman_gain(result: Result, axes: Axes | None = None) -> Axes:
    """Draw each Raman-pumped span's on-off gain and effective noise figure per channel, in dB.

    Args:
        result: What `evaluate` or `optimize` returned for a link with pumps.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "dB")
    curves = {
        "on_off_gain_db": ("on-off gain", _BLUE),
        "effective_noise_figure_db": ("effective noise figure", _RED),
    }
    for key, (label, color) in curves.items():
        for index, span in enumerate(result.pumped_spans):
            curve = _with_gaps(result, span[key])
            axes.plot(*curve, ".-", color=color, lw=1.2, ms=2, label=None if index else label)
    legend_above(axes)
    return axes


def plot_pumps(result: Result, axes: Axes | None = None) -> Axes:
    """Draw the power of each pump, and of all channels together, along the pumped spans, in dBm.

    Args:
        result: What `evaluate` or `optimize` returned for a link with pumps.
        axes: The matplotlib axes to draw on. The default is those of a new figure.

    Returns:
        The axes.
    """
    axes, distance_km = prepare(axes, "Distance, km", "Power, dBm"), _distances_km(result)
    for index, span in enumerate(result.pumped_spans):
        along = span["along"]
        at_km = distance_km[span["first_element"] - 1] + along["distance_km"]
        pumps_dbm = to_db(np.where(along["pumps_mw"] > 0, along["pumps_mw"], np.nan))
        channels = axes.plot(at_km, to_db(along["channels_mw"]), color=_BLUE, lw=1.6)
        pumps = axes.plot(at_km, pumps_dbm.T, color=_RED, lw=0.9)
        if not index:
            channels[0].set_label("all channels")
            pumps[0].set_label("each pump")
    legend_above(axes)
    return axes


def legend_above(axes: Axes, source: Axes | None = None) -> None:
    """Put a legend above the axes, where it hides no curve.

    Args:
        axes: The axes that get the legend.
        source: The axes whose curves it lists. The default is `axes` itself.
    """
    handles = (source or axes).get_legend_handles_labels()[0]
    axes.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=5 if len(handles) < 6 else 4,
        frameon=False,
        fontsize=9,
        borderaxespad=0.2,
        columnspacing=1.2,
    )


def panels(count: int, height_in: float = 2.5) -> tuple[Figure, Any]:
    """Make a figure of stacked axes, 9 inches wide, without using pyplot.

    Its margins are fixed, which draws twice as fast as a computed layout.

    Args:
        count: The number of axes.
        height_in: The height of each, in inches.

    Returns:
        The figure, and an array of its axes from top to bottom.
    """
    total_in = count * height_in + (count - 1) * 0.8 + 1.05
    figure = Figure(figsize=(9, total_in))
    margins = {"left": 0.09, "right": 0.9, "bottom": 0.55 / total_in, "top": 1 - 0.5 / total_in}
    spacing = margins | {"hspace": 0.8 / height_in}
    return figure, figure.subplots(count, squeeze=False, gridspec_kw=spacing)[:, 0]


def _plot_per_channel(result: Result, field: str, label: str, axes: Axes | None) -> Axes:
    """Draw one array of a result against frequency, with its interval and its baselines."""
    axes = prepare(axes, "Frequency, THz", label)
    baselines = getattr(result, "baselines", {})
    curve = _with_gaps(result, getattr(result, field))
    name = "optimized" if baselines else BASELINES["given"]
    axes.plot(*curve, ".-", color=_BLUE, markersize=4, zorder=3, label=name)
    if result.intervals and field in result.intervals:
        low, high = result.intervals[field]
        if len(low) > 2:
            ends = curve[0], _with_gaps(result, low)[1], _with_gaps(result, high)[1]
            axes.fill_between(*ends, color=_BLUE, alpha=0.18, linewidth=0, label="90% interval")
        else:
            axes.vlines(result.frequency_thz, low, high, color=_BLUE, label="90% interval")
    for name, baseline in baselines.items():
        color, dashes = _BASELINE_STYLES[name]
        curve = _with_gaps(result, getattr(baseline, field))
        axes.plot(*curve, color=color, ls=dashes, lw=1.3, marker=".", ms=1.5, label=BASELINES[name])
    low, high = axes.get_ylim()
    if high - low < 1:  # A level spectrum should look level, not like magnified rounding.
        axes.set_ylim((low + high - 1) / 2, (low + high + 1) / 2)
    return axes


def _with_gaps(result: Result, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies and values, with NaN where the plan has a gap, so that no line crosses it."""
    steps_thz = np.diff(result.frequency_thz)
    usual_thz = np.median(steps_thz if len(steps_thz) else 0)
    gaps = 1 + np.flatnonzero(steps_thz > _GAP_SPACINGS * usual_thz)
    values = np.where(np.isfinite(values) & result.link.loading.lit, values, np.nan)
    return np.insert(result.frequency_thz, gaps, np.nan), np.insert(values, gaps, np.nan)


def _distances_km(result: Result) -> np.ndarray:
    """The distance along the line of the launch, and of the end of each element."""
    return np.cumsum([0.0, *(element.distance_km for element in result.link.elements)])
