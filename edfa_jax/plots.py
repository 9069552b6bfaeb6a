"""Figures of evaluations and comparisons. Each takes axes, or makes some, and returns them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from edfa_jax.comparison import TESTS, Comparison
from edfa_jax.data.measurements import Measurements
from edfa_jax.models.base import Z90
from edfa_jax.reporting.canvas import prepare
from edfa_jax.reporting.page import literal
from edfa_jax.workflows.evaluation import Evaluation

_MSE = "MSE, dB²"
_COLORS = dict(zip(TESTS, ("#0b6aa8", "#b3261e", "#d98200", "#2e8b57", "#8e5bb5"), strict=True))
_STYLES = ("o-", "s--", "^:", "d-.")


def plot_gain(evaluation: Evaluation, axes: Axes | None = None) -> Axes:
    """Measured and predicted gain, with its 90% interval, for the fullest record."""
    axes = prepare(axes, "Frequency, THz", "Gain, dB")
    data = evaluation.screening.sound
    row = data.fullest
    gain_db = evaluation.prediction.output_dbm[row] - data.input_dbm[row]
    reach_db = Z90 * evaluation.prediction.std_db[row]
    axes.errorbar(data.frequency_thz, gain_db, reach_db, ecolor="#a9cbe3", label="predicted")
    axes.plot(data.frequency_thz, (data.output_dbm - data.input_dbm)[row], "k.", label="read")
    axes.legend(frameon=False, title=literal(data.unit[row]))
    return axes


def plot_error(evaluation: Evaluation, axes: Axes | None = None) -> Axes:
    """The root-mean-square error per channel, beside the model's own standard deviation."""
    axes = prepare(axes, "Frequency, THz", "RMS, dB")
    data, prediction = evaluation.screening.sound, evaluation.prediction
    error_db = prediction.output_dbm - data.output_dbm
    for label, values_db in (("error", error_db), ("stated deviation", prediction.std_db)):
        squares_db2 = (values_db**2).sum(0, where=data.measured)
        rms_db = np.sqrt(_mean(squares_db2, data.measured.sum(0)))
        axes.plot(data.frequency_thz, rms_db, ".-", markersize=3, label=label)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend(frameon=False)
    return axes


def plot_example(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """One held-out spectrum, with the prediction of each kind of model."""
    axes = prepare(axes, "Frequency, THz", "Output, dBm")
    data = comparison.test_data
    row = data.fullest
    axes.plot(data.frequency_thz, data.output_dbm[row], "k.", markersize=4, label="read")
    for test, color in _COLORS.items():
        trials = [t for t in comparison.select(architecture, test) if t.unit == data.unit[row]]
        for trial in trials[:1]:
            output_dbm = np.where(data.lit[row], trial.example_dbm, np.nan)
            axes.plot(data.frequency_thz, output_dbm, ".-", color=color, lw=1, ms=2, label=test)
    axes.legend(frameon=False, ncols=3, title=literal(data.unit[row]))
    return axes


def plot_mse_by_gain(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """MSE against gain in 1 dB bins: a color for each test, a line style for each output power."""
    axes = prepare(axes, "Gain, dB", _MSE)
    data = comparison.test_data
    gain_db = data.nominal_gain_db.round()
    groups = _output_groups(data)
    for index, (label, members) in enumerate(groups.items()):
        style = _STYLES[index % len(_STYLES)]
        axes.plot([], [], style, color="k", linewidth=1, markersize=3, label=label)
        for test, color in _COLORS.items():
            if trials := comparison.select(architecture, test):
                rows = np.concatenate([trial.rows for trial in trials])
                sums = np.concatenate([trial.sums for trial in trials])[members[rows]]
                bins_db, place = np.unique(gain_db[rows[members[rows]]], return_inverse=True)
                mse_db2 = np.bincount(place, sums[:, 2]) / np.bincount(place, sums[:, 0])
                axes.semilogy(bins_db, mse_db2, style, color=color, linewidth=1, markersize=3)
    for test in comparison.table[architecture]:
        axes.plot([], [], color=_COLORS[test], label=test)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return axes


def plot_mse_by_frequency(
    comparison: Comparison, architecture: str, axes: Axes | None = None
) -> Axes:
    """MSE per channel for each test. The paper shows the `inter` curve."""
    axes = prepare(axes, "Frequency, THz", _MSE)
    data = comparison.test_data
    for test in comparison.table[architecture]:
        trials = comparison.select(architecture, test)
        counts = np.sum([data.measured[trial.rows].sum(0) for trial in trials], axis=0)
        mse_db2 = _mean(np.sum([trial.channel_db2 for trial in trials], axis=0), counts)
        axes.semilogy(data.frequency_thz, mse_db2, ".-", color=_COLORS[test], ms=2, label=test)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return axes


def plot_matrix(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """MSE of each model on each unit."""
    axes = prepare(axes, "Tested on", "Trained on")
    cells, units = comparison.matrix(architecture), comparison.test_data.units
    mse_db2 = [[row.get(unit, np.nan) for unit in units] for row in cells.values()]
    image = axes.imshow(mse_db2, norm=LogNorm(), aspect="auto")
    axes.set_xticks(range(len(units)), map(literal, units), rotation=45, ha="right", size="small")
    axes.set_yticks(range(len(cells)), map(literal, cells), size="small")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label=_MSE)
    return axes


def _output_groups(data: Measurements) -> dict[str, np.ndarray]:
    """Records by set output power, to the nearest dB. Those at constant gain form one group."""
    set_dbm = data.output_power_dbm.round()
    groups = {f"{x:g} dBm out": set_dbm == x for x in np.unique(set_dbm[data.constant_power])}
    return groups | ({} if data.constant_power.all() else {"constant gain": ~data.constant_power})


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts, counts, np.nan)
