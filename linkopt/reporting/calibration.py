"""A calibration as tables, and as one HTML page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.models.base import Z90
from linkopt.calibration.result import Calibration, Comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = tuple[list[str], list[list[str]]]
_EXTRAS = {
    "raman_strength": "Raman strength",
    "pump_efficiency": "pump efficiency",
    "noise_figure_ripple_db": "added noise figure, dB",
    "input_loss_db": "of the loss, at the start, dB",
}
_BEFORE, _AFTER = "#d98200", "#0b6aa8"
_PLOTTED_POINTS, _PLOTTED_ELEMENTS = 4000, 12


def _ranged(value: float, interval: list[float]) -> str:
    low, high = interval
    if np.isclose(value - low, high - value):
        return f"{value:z.2f} ± {high - value:.2f}"
    return f"{low:z.2f} to {high:z.2f}"


def corrections_table(result: Calibration) -> Rows:
    """Each element's corrections, with their 90% intervals."""
    keys = [key for key in _EXTRAS if any(key in row for row in result.corrections)]
    rows = [
        [
            row["label"],
            _ranged(row["loss_db"], row["loss_interval_db"]),
            f"{np.nanmax(gain_db) - np.nanmin(gain_db):.2f}",
            *(_ranged(row[key], row[f"{key}_interval"]) if key in row else "" for key in keys),
        ]
        for row, gain_db in zip(result.corrections, result.gain_change_db[0], strict=True)
    ]
    header = ["correction", "added loss, dB", "change of shape, dB"]
    return [*header, *(_EXTRAS[key] for key in keys)], rows


def errors_table(result: Calibration) -> Rows:
    """The error of all readings, before, after and held out."""
    errors = {"before": result.before, "after": result.after, "held out": result.held_out}
    rows = [[name, *(f"{db:.3f}" for db in own.values())] for name, own in errors.items() if own]
    return ["error", "mean, dB", "RMS, dB", "max, dB"], rows


def _monitors_table(result: Calibration) -> Rows:
    def mean(error: Any) -> str:
        return f"{error['mae_db']:.3f}" if error else ""

    header = ["monitor", "records", "before, dB", "after, dB", "held out, dB", "tap, dB"]
    return [*header, "own gain, dB RMS"], [
        [
            row["label"],
            str(row["records"]),
            *(mean(row[key]) for key in ("before", "after", "held_out")),
            *(f"{row[key]:z.2f}" for key in ("tap_db", "gain_rms_db")),
        ]
        for row in result.monitors
    ]


def next_launch_text(result: Calibration) -> str:
    """The proposed launch in a sentence."""
    launch_dbm, frequency_thz = result.next_launch_dbm, result.link.frequency_thz
    lit = ~np.isnan(launch_dbm)
    return (
        f"The launch worth reading next lights {lit.sum()} of {len(lit)} channels, between "
        f"{frequency_thz[lit][0]:g} and {frequency_thz[lit][-1]:g} THz, at "
        f"{launch_dbm[lit].min():z.1f} to {launch_dbm[lit].max():z.1f} dBm."
    )


def calibration_html(result: Calibration) -> str:
    """The page: readings against predictions, each element's correction, and the held-out error."""
    from edfa_jax.reporting import page
    from edfa_jax.reporting.page import Picture, Section, Table

    link, held_out = result.link, result.held_out
    errors = {"Before": result.before, "After": result.after, "Held out": held_out}
    readings = Picture(
        page.to_png(_readings_figure(result.comparisons[_most_read(result)])),
        "Above, one reading and its predictions. Below, the misses of this monitor's readings.",
    )
    elements = Picture(
        page.to_png(_elements_figure(result)),
        "How the gain of each element has changed at the fullest launch, with 90% intervals.",
    )
    pairs = zip(link.frequency_thz, result.next_launch_dbm, strict=True)
    launch = [[f"{thz:g}", "dark" if np.isnan(dbm) else f"{dbm:z.2f}"] for thz, dbm in pairs]
    proposal = [next_launch_text(result), Table(["frequency, THz", "launch, dBm"], launch)]
    sections = [
        Section("Errors", [Table(*errors_table(result)), Table(*_monitors_table(result))]),
        Section("Readings against predictions", [readings]),
        Section("Corrections", [Table(*corrections_table(result)), elements]),
        Section("What to read next", proposal, folded=True),  # type: ignore[arg-type]
    ]
    learned = "amplifier models were learned" if result.models else "no amplifier model was learned"
    return page.render(
        f"Calibration: {Path(link.source).name}" if link.source else "Calibration",
        f"{result.fitted_records} of {result.records} record(s) were fitted, and {learned}.",
        sections,
        {"Link file": Path(link.source).name or "none", "Readings": result.origin},
        headlines={f"{key}, mean error": f"{e['mae_db']:.3f} dB" for key, e in errors.items() if e},
        warnings=result.warnings,
    )


def _most_read(result: Calibration) -> int:
    """The last of the monitors that read about as much as any."""
    counts = np.array([np.isfinite(one.read_db).sum() for one in result.comparisons])
    return int(np.flatnonzero(counts >= counts.max() / 2)[-1])


def _axes(count: int, y_labels: list[str], x_label: str) -> tuple[Any, list["Axes"]]:
    from edfa_jax.reporting.canvas import prepare
    from linkopt.plots import panels

    figure, axes = panels(count)
    return figure, [prepare(one, x_label, y) for one, y in zip(axes, y_labels, strict=True)]


def _readings_figure(comparison: Comparison) -> Any:
    from edfa_jax.reporting.page import literal

    label, frequency_thz, read_db, *misses_db = comparison
    totals = not np.isfinite(read_db[:, 1:]).any()
    labels = ["Reading, dB(m)", "Read less predicted, dB"]
    figure, (upper, lower) = _axes(2, labels, "Record" if totals else "Frequency, THz")
    if totals:
        frequency_thz, read_db = np.arange(len(read_db)) + 1, read_db.T[:1]
        misses_db = [miss_db.T[:1] for miss_db in misses_db]
    row, stride = np.isfinite(misses_db[1]).sum(1).argmax(), read_db.size // _PLOTTED_POINTS + 1
    upper.plot(frequency_thz, read_db[row], "ko", ms=5, mfc="none", label="read")
    for name, color, miss_db in zip(("before", "after"), (_BEFORE, _AFTER), misses_db, strict=True):
        upper.plot(frequency_thz, read_db[row] - miss_db[row], ".-", color=color, label=name)
        shown_db = miss_db[::stride]
        lower.plot(np.tile(frequency_thz, len(shown_db)), shown_db.ravel(), ".", color=color, ms=3)
    upper.set_title(literal(label[0].upper() + label[1:]), loc="left")
    upper.legend(frameon=False)
    return figure


def _elements_figure(result: Calibration) -> Any:
    figure, (axes,) = _axes(1, ["Change of gain, dB"], "Frequency, THz")
    gains_db, stds_db = result.gain_change_db
    frequency_thz = result.comparisons[0].frequency_thz
    lit = np.isfinite(gains_db[0])
    for place in np.sort(abs(gains_db[:, lit]).max(1).argsort()[-_PLOTTED_ELEMENTS:]):
        gain_db, reach_db = gains_db[place, lit], Z90 * stds_db[place, lit]
        (line,) = axes.plot(frequency_thz[lit], gain_db, label=str(place + 1))
        band = frequency_thz[lit], gain_db - reach_db, gain_db + reach_db
        axes.fill_between(*band, color=line.get_color(), alpha=0.12, lw=0)
    axes.legend(
        title="element", frameon=False, fontsize=7, bbox_to_anchor=(1, 1.1), loc="upper left"
    )
    return figure
