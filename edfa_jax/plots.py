"""Figures of measurements, models and comparisons.

Each function draws on the matplotlib axes given, or on those of a new figure, and returns them.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from edfa_jax.comparison import TESTS, Comparison
from edfa_jax.data.measurements import Measurements
from edfa_jax.display import span
from edfa_jax.models.base import Z90, Drive, GainModel, Make
from edfa_jax.models.info import Coverage, distance_outside
from edfa_jax.reporting.drawing import literal, prepare
from edfa_jax.units import to_db, to_linear
from edfa_jax.workflows.evaluation import Evaluation
from edfa_jax.workflows.learning_curve import LearningCurve
from edfa_jax.workflows.prediction import Prediction

MATRIX_UNITS = 32
"""The most units in the matrix. A judgment: with more, its numbers cannot be read."""
_MSE = "MSE, dB²"
_LOOKS: dict[str, dict[str, Any]] = {
    test: {"color": color, "linestyle": line, "linewidth": width, "marker": marker}
    | {"markersize": 5, "markerfacecolor": "none"}
    for test, color, line, width, marker in (
        ("intra", "#56b4e9", "-", 3.2, "o"),
        ("inter", "#d55e00", "-", 2.0, "x"),
        ("joint", "#e69f00", "--", 1.8, "s"),
        ("fleet", "#00694d", "-.", 1.2, "^"),
        ("adapted", "#8e3b8b", ":", 1.2, "d"),
    )
}
"""Each line is thinner or more broken than those under it, so that all show where they coincide."""
_MARKERS = 8
"""About how many markers each curve gets."""
_DODGE_DB = 0.06
"""How far apart the tests are drawn within a bin of gain."""
_POWER_GROUPS = 4
"""The most ranges of output power that get a panel each."""
_CURVE_UNITS = 20
"""The most units that get curves: matplotlib's ten colors, solid and dashed."""
_RECORDS_PER_UNIT = 10


def plot_measurements(data: Measurements, axes: Axes | None = None) -> Axes:
    """The gain of some records against frequency, or their inputs if they have no outputs.

    Args:
        data: The records.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    has_outputs = data.measured.any()
    axes = prepare(axes, "Frequency, THz", "Gain, dB" if has_outputs else "Input, dBm")
    by_unit = data.by_unit()
    for index, unit in enumerate(_shown_units(axes, data.units)):
        own = data[by_unit[unit]].thinned(_RECORDS_PER_UNIT)
        values = own.output_dbm - own.input_dbm if has_outputs else own.input_dbm
        spectra = np.where(own.lit, values, np.nan).T
        look: dict[str, Any] = _unit_look(index) | {
            "marker": ".",
            "markersize": 2,
            "linewidth": 0.7,
        }
        axes.plot(own.frequency_thz, spectra, **look)[0].set_label(_unit_label(unit))
    return _legend(axes) if len(data) else axes


def plot_model(model: Make, axes: Axes | None = None) -> Axes:
    """Each unit's gain as links use it, for a flat input in the middle of its ranges.

    Args:
        model: A model, from `train` or `load`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Gain, dB")
    for index, unit in enumerate(_shown_units(axes, model.info.units)):
        make = model.make_of(unit)
        frequency_thz = np.array(make.info.frequency_thz)
        for band_thz in (make.info.covered(unit).band_thz, make.info.band_thz):
            frequency_thz = frequency_thz[distance_outside(frequency_thz, band_thz) == 0]
        terms = jax.tree.map(lambda leaf: leaf[0], make.terms(frequency_thz, [unit]))
        drive = _typical_drive(make.info.covered(unit), len(frequency_thz))
        gain_db = make.response(frequency_thz).gain_db(terms, drive)
        axes.plot(frequency_thz, gain_db, label=_unit_label(unit), **_unit_look(index))
    return _legend(axes)


def plot_prediction(prediction: Prediction, axes: Axes | None = None) -> Axes:
    """The predicted output of the fullest record, with its 90% interval.

    Args:
        prediction: The result of `predict`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Output, dBm")
    data = prediction.records
    row = data.fullest
    reach_db = Z90 * prediction.std_db[row]
    look: dict[str, Any] = {"fmt": ".-", "ecolor": "#a9cbe3", "label": "predicted"}
    axes.errorbar(data.frequency_thz, prediction.output_dbm[row], reach_db, **look)
    return _legend(axes, data.unit[row])


def plot_gain(evaluation: Evaluation, axes: Axes | None = None) -> Axes:
    """Measured and predicted gain, with its 90% interval, for the fullest record.

    Args:
        evaluation: The result of `evaluate`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Gain, dB")
    data = evaluation.screening.sound
    row = data.fullest
    gain_db = evaluation.prediction.output_dbm[row] - data.input_dbm[row]
    reach_db = Z90 * evaluation.prediction.std_db[row]
    axes.errorbar(
        data.frequency_thz, gain_db, reach_db, marker="_", ecolor="#a9cbe3", label="predicted"
    )
    axes.plot(data.frequency_thz, (data.output_dbm - data.input_dbm)[row], "k.", label="read")
    axes.legend(frameon=False, title=literal(data.unit[row]))
    return axes


def plot_error(evaluation: Evaluation, axes: Axes | None = None) -> Axes:
    """The root-mean-square error per channel, beside the model's own standard deviation.

    Args:
        evaluation: The result of `evaluate`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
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


def plot_learning_curve(curve: LearningCurve, axes: Axes | None = None) -> Axes:
    """The held-out MAE of the gain and of the noise figure, against the records learned from.

    Args:
        curve: The result of `learning_curve`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Records learned from", "Held-out MAE, dB")
    for label, scores in (("gain", curve.gain), ("noise figure", curve.noise_figure)):
        if any(scores):
            mae_db = [score.mae_db if score else np.nan for score in scores]
            axes.semilogx(curve.records, mae_db, "o-", label=label)
    axes.set_xticks(curve.records, map(str, curve.records))
    axes.minorticks_off()
    axes.set_ylim(0)
    return _legend(axes)


def plot_held_out_error(curve: LearningCurve, axes: Axes | None = None) -> Axes:
    """The root-mean-square error per channel of the last model on a learning curve.

    Args:
        curve: The result of `learning_curve`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Held-out RMS error, dB")
    errors_db = {"gain": curve.gain_error_db, "noise figure": curve.noise_figure_error_db}
    for label, error_db in errors_db.items():
        if error_db is not None:
            rms_db = np.sqrt(_mean(np.nansum(error_db**2, 0), np.isfinite(error_db).sum(0)))
            axes.plot(curve.held_out.frequency_thz, rms_db, ".-", markersize=3, label=label)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return _legend(axes)


def plot_descent(model: GainModel, axes: Axes | None = None) -> Axes:
    """A network's MSE of the gain against the steps of its training.

    Args:
        model: A model, from `train` or `load`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Step", _MSE)
    curves = dict(model.info.descent)
    steps = curves.pop("step", ())
    for name, mse_db2 in curves.items():
        axes.loglog(steps, mse_db2, label=name.replace("_", " "))
    return _legend(axes)


def plot_summary(comparison: Comparison, axes: Axes | None = None) -> Axes:
    """The MSE of every architecture in every test, with its interval.

    Args:
        comparison: The result of `compare`.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, _MSE, "")
    rows = [(name, test) for name, tests in comparison.intervals.items() for test in tests]
    for place, (name, test) in enumerate(rows):
        value, low, high = comparison.intervals[name][test]["mse_db2"]
        look: dict[str, Any] = _LOOKS[test] | {"linestyle": "", "linewidth": 1.2, "markersize": 6}
        axes.errorbar(value, place, xerr=[[value - low], [high - value]], capsize=3, **look)
    axes.set_yticks(range(len(rows)), [literal(" ".join(row)) for row in rows])
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    return axes


def plot_example(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """One held-out spectrum, with the prediction of each kind of model.

    Args:
        comparison: The result of `compare`.
        architecture: The name of one that was compared.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Output, dBm")
    record, outputs_dbm = _example(comparison, architecture)
    _curves(axes, record.frequency_thz, outputs_dbm)
    axes.plot(record.frequency_thz, record.output_dbm[0], "k.", markersize=3, label="read")
    return _legend(axes, record.unit[0])


def plot_example_error(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """The errors on the spectrum of `plot_example`, which tell close predictions apart.

    Args:
        comparison: The result of `compare`.
        architecture: The name of one that was compared.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", "Predicted minus read, dB")
    record, outputs_dbm = _example(comparison, architecture)
    errors_db = {test: dbm - record.output_dbm[0] for test, dbm in outputs_dbm.items()}
    _curves(axes, record.frequency_thz, errors_db)
    return _legend(axes, record.unit[0])


def plot_mse_by_gain(
    comparison: Comparison, architecture: str, axes: Axes | None = None, group: str | None = None
) -> Axes:
    """MSE against gain in 1 dB bins, over all records or over one of `setting_groups`.

    Args:
        comparison: The result of `compare`.
        architecture: The name of one that was compared.
        axes: Where to draw. The default is a new figure.
        group: A key of `setting_groups`. The default is all scored records.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Gain, dB", _MSE)
    data = comparison.test_data
    gain_db = np.where(data.constant_pump, data.total_gain_db, data.nominal_gain_db).round()
    members = setting_groups(comparison)[group] if group else comparison.scored
    bins_db = np.unique(gain_db[members])
    for index, test in enumerate(tests := comparison.table[architecture]):
        trials = comparison.select(architecture, test)
        rows = np.concatenate([trial.rows for trial in trials])
        sums = np.concatenate([trial.sums for trial in trials])[members[rows]]
        place = bins_db.searchsorted(gain_db[rows[members[rows]]])
        mse_db2 = _mean(*(np.bincount(place, sums[:, k], len(bins_db)) for k in (2, 0)))
        aside_db = _DODGE_DB * (index - (len(tests) - 1) / 2)
        axes.semilogy(bins_db + aside_db, mse_db2, label=test, **_LOOKS[test])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _legend(axes, group)


def plot_mse_by_frequency(
    comparison: Comparison, architecture: str, axes: Axes | None = None
) -> Axes:
    """MSE per channel for each test.

    Args:
        comparison: The result of `compare`.
        architecture: The name of one that was compared.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Frequency, THz", _MSE)
    measured, curves = comparison.test_data.measured, {}
    for test in comparison.table[architecture]:
        trials = comparison.select(architecture, test)
        counts = np.sum([measured[trial.rows].sum(0) for trial in trials], axis=0)
        curves[test] = _mean(np.sum([trial.channel_db2 for trial in trials], axis=0), counts)
    _curves(axes, comparison.test_data.frequency_thz, curves)
    axes.set_yscale("log")
    return _legend(axes)


def plot_matrix(comparison: Comparison, architecture: str, axes: Axes | None = None) -> Axes:
    """MSE of each model on each unit, with the values written in. It shows up to 32 units.

    Args:
        comparison: The result of `compare`.
        architecture: The name of one that was compared.
        axes: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    axes = prepare(axes, "Tested on", "Trained on")
    all_units = comparison.test_data.units
    units = all_units[:MATRIX_UNITS]
    cells = {
        k: v for k, v in comparison.matrix(architecture).items() if k not in all_units[len(units) :]
    }
    mse_db2 = np.array([[row.get(unit, np.nan) for unit in units] for row in cells.values()])
    norm = LogNorm(0.99 * max(np.nanmin(mse_db2), 1e-9), 1.01 * max(np.nanmax(mse_db2), 1e-9))
    image = axes.pcolormesh(*(np.arange(n + 1) - 0.5 for n in mse_db2.T.shape), mse_db2, norm=norm)
    for row, column in np.argwhere(~np.isnan(mse_db2)):
        value = mse_db2[row, column]
        ink, size = "k" if norm(value) > 0.6 else "w", 8 if len(units) <= 12 else 6
        text = f"{value:#.2g}".removesuffix(".")
        axes.text(column, row, text, ha="center", va="center", in_layout=False, c=ink, size=size)
    axes.set_xticks(range(len(units)), map(literal, units), rotation=45, ha="right", size="small")
    axes.set_yticks(range(len(cells)), map(literal, cells), size="small")
    axes.invert_yaxis()
    axes.grid(False)
    if len(units) < len(all_units):
        axes.set_title(f"The first {len(units)} of {len(all_units)} units", size="medium")
    axes.figure.colorbar(image, ax=axes, label=_MSE)
    return axes


def setting_groups(comparison: Comparison) -> dict[str, np.ndarray]:
    """The scored records by control mode, and by set output power in a few ranges of whole dB.

    Args:
        comparison: The result of `compare`.

    Returns:
        A mask over `comparison.test_data` for each group, by a name such as "constant gain".
    """
    data = comparison.test_data
    set_dbm = np.where(comparison.scored, data.output_power_dbm.round(), np.nan)
    groups = {"constant gain": ~np.isnan(data.gain_db), "constant pump": data.constant_pump}
    for levels in np.array_split(np.unique(set_dbm[~np.isnan(set_dbm)]), _POWER_GROUPS):
        groups[f"{span(levels[[0, -1]] if len(levels) else [])} dBm out"] = np.isin(set_dbm, levels)
    return {name: own for name, rows in groups.items() if (own := rows & comparison.scored).any()}


def _typical_drive(coverage: Coverage, channels: int) -> Drive:
    """A flat input in the middle of a unit's ranges, in its first control mode."""
    mode, ranges = next(iter(coverage.ranges.items()))
    gain_db = np.mean(ranges.gain_db)
    input_dbm = np.clip(np.mean(ranges.output_dbm) - gain_db, *ranges.input_dbm)
    if ranges.pump:
        setting_db = to_db(np.mean(ranges.pump))
    else:
        setting_db = gain_db if mode == "gain" else np.mean(ranges.output_dbm)
    return Drive(
        input_mw=np.full(channels, to_linear(input_dbm) / channels, np.float32),
        setting_db=float(setting_db),
        tilt_db=float(np.clip(0, *ranges.tilt_db)),
        constant_power=mode == "power",
        constant_pump=mode == "pump",
    )


def _shown_units(axes: Axes, units: Sequence[str]) -> Sequence[str]:
    """As many units as can be told apart. The title says so if there are more."""
    if len(units) > _CURVE_UNITS:
        axes.set_title(f"The first {_CURVE_UNITS} of {len(units)} units", size="medium")
    return units[:_CURVE_UNITS]


def _unit_look(index: int) -> dict[str, Any]:
    """The color and line style of a unit's curves."""
    return {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--"}


def _unit_label(unit: str) -> str:
    """A legend leaves out labels that begin with an underscore, so those get a space first."""
    return literal(f" {unit}" if unit.startswith("_") else unit)


def _example(
    comparison: Comparison, architecture: str
) -> tuple[Measurements, dict[str, np.ndarray]]:
    """The fullest scored record, and what one model of each test predicts for it."""
    data = comparison.test_data
    row = (data.measured.sum(1) * comparison.scored).argmax()
    outputs_dbm = {}
    for test in TESTS:
        for trial in [t for t in comparison.select(architecture, test) if row in t.rows][:1]:
            outputs_dbm[test] = np.where(data.lit[row], trial.example_dbm, np.nan)
    return data[row], outputs_dbm


def _curves(axes: Axes, frequency_thz: np.ndarray, curves: dict[str, np.ndarray]) -> None:
    """Draw a curve for each test.

    Markers take turns along the curves, and stand on every point that no line would show.
    """
    for index, (test, values) in enumerate(curves.items()):
        missing = np.pad(np.isnan(values), 1, constant_values=True)
        marked = missing[:-2] & missing[2:]
        stride = max(len(values) // (_MARKERS * len(curves)), 1)
        marked[index * stride :: len(curves) * stride] = True
        axes.plot(frequency_thz, values, markevery=marked.tolist(), label=test, **_LOOKS[test])


def _legend(axes: Axes, title: str | None = None) -> Axes:
    """Put the legend beside the axes, where it covers nothing."""
    axes.legend(
        frameon=False,
        fontsize="small",
        handlelength=3.5,
        title=title and literal(title),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    return axes


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sums over counts, with NaN where the count is 0."""
    return sums / np.where(counts, counts, np.nan)
