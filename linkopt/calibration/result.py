"""`Calibration`, the result of `calibrate`, which the text, the JSON and the report all show."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.display import Axes, html_table
from edfa_jax.errors import Diagnostic
from edfa_jax.models.base import GainModel
from linkopt.cascade.link import Link

if TYPE_CHECKING:
    import pandas as pd


class MonitorResiduals(NamedTuple):
    """One monitor's readings, and their residuals: what was read less what was predicted.

    The arrays are NaN where nothing was read. A total power stands in the first column.

    Attributes:
        label: The monitor in words, such as "the spectrum at the far end".
        unit: The unit of its readings, "dBm" or "dB".
        frequency_thz: The channels on which the fit ran, (channels,).
        read_db: Up to 1,000 of its readings in order of time, (rows, channels).
        before_db: Their residuals under the original link, (rows, channels). An outlier is NaN.
        after_db: The same under the fit.
        held_out_db: The residuals of cross-validation, which has its own rows and their own order.
    """

    label: str
    unit: str
    frequency_thz: Float[np.ndarray, " channels"]
    read_db: Float[np.ndarray, "rows channels"]
    before_db: Float[np.ndarray, "rows channels"]
    after_db: Float[np.ndarray, "rows channels"]
    held_out_db: Float[np.ndarray, "held_out channels"]


class MonitorTimeline(NamedTuple):
    """One monitor's level through time, apart from what the launch and the settings explain.

    Attributes:
        label: The monitor in words.
        time: When each reading was taken or, if no times were given, the number of its record.
        change_db: How far it lay above the monitor's present level.
    """

    label: str
    time: np.ndarray
    change_db: Float[np.ndarray, " readings"]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A calibrated link, and how well it and the original predict the measurements.

    Every interval is one of 90%, given as its lower and upper end. Elements are numbered from 1.

    Attributes:
        link: The line as it is now. It holds the models that were learned, and the fit's posterior.
        models: The amplifier models that were learned or updated.
        loss_db: What was added to each element's `extra_loss_db` and `input_loss_db` together,
            (elements, channels).
        corrections: A dictionary for each element, with its number as `element`, and its `label`.
            `loss_db` is its mean added loss, `loss_interval_db` the interval of that, and
            `shape_db` its peak-to-peak over the channels. Any other parameter that was fitted has
            two keys, such as `raman_strength` and `raman_strength_interval`. Factors are given at
            their new value, and parameters in dB by what was added.
        transceivers: If a GSNR or a BER was read at the far end: the transceivers' mean `snr_db`,
            its `snr_interval_db`, and its `spread_db` from unit to unit. Otherwise None.
        before: The original link's error over the readings that were fitted, as `mae_db`, `rms_db`
            and `max_db`.
        after: The same for the fit, which includes the monitors' own taps and gains.
        held_out: The same on launches that a fit did not see. None if only one launch was read.
        monitors: A dictionary for each monitor, with its `label`, its number of `records`, and its
            errors `before`, `after` and `held_out`. `tap_db` is how much too low it reads, and
            `gain_rms_db` the RMS of its own gain per channel. Both were kept out of the link.
        changes: A dictionary for each step in time. `elements` lists where it may lie, and is empty
            if it is in none. `time`, `source` and the number `record` are those of the first
            record after it. It also has `tilt_db` across the band, a `subject` and a `text` in
            words, and the last four keys of an event. Its `kind` is
            "monitor" if only a monitor changed.
        events: A dictionary for each time that the line lost power or gained noise. It has a
            `start`, an `end` that is None while it lasts, the names of the `elements` that it may
            lie in, `loss_db`, `loss_interval_db`, the `snr_change_db` of any OSNR or GSNR that was
            read, and a `kind`. That is "loss", or "noise" if no power shows it; `loss_db` is then
            the fall of the ratio. An improvement has a negative `loss_db`.
        left_out: The file and line of each record that the fit left out as an outlier.
        next_launch_dbm: The launch whose reading would tell most, (channels,). NaN is dark.
        noise_db: The standard deviation of a reading that no correction explains, at the last
            channel monitor or, with none, the last monitor of any kind.
        records: How many records passed screening.
        fitted_records: How many of those the fit used.
        origin: Whether the readings were measured or simulated.
        converged: Whether the fit settled.
        diagnostics: What deserves a look, each with a code that docs/field-loop.md lists.
        residuals: Each monitor's readings and residuals, in the order of `monitors`.
        timeline: Each monitor's level through time.
        gain_change_db: The change of each element's gain at the fullest launch read, and its
            standard deviation, (2, elements, channels). The channels are those of `residuals`.
    """

    link: Link
    models: list[GainModel]
    loss_db: Float[np.ndarray, "elements channels"]
    corrections: list[dict[str, Any]]
    transceivers: dict[str, Any] | None
    before: dict[str, float]
    after: dict[str, float]
    held_out: dict[str, float] | None
    monitors: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    events: list[dict[str, Any]]
    left_out: list[str]
    next_launch_dbm: Float[np.ndarray, " channels"]
    noise_db: float
    records: int
    fitted_records: int
    origin: str
    converged: bool
    diagnostics: list[Diagnostic]
    residuals: list[MonitorResiduals]
    timeline: list[MonitorTimeline]
    gain_change_db: Float[np.ndarray, "2 elements channels"]

    @property
    def warnings(self) -> list[str]:
        """The messages of the `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON result.

        Returns:
            `frequency_thz`, `warnings`, and the attributes other than the link, the models and the
            large arrays.
        """
        bulky = ("link", "models", "loss_db", "residuals", "timeline", "gain_change_db")
        fields = {key: value for key, value in vars(self).items() if key not in bulky}
        fields["diagnostics"] = [diagnostic._asdict() for diagnostic in self.diagnostics]
        return fields | {"warnings": self.warnings, "frequency_thz": self.link.frequency_thz}

    def to_dataframe(self) -> "pd.DataFrame":
        """The corrections as a table.

        Returns:
            One row per element, with the keys of `corrections` as columns. An interval takes two,
            such as `loss_low_db` and `loss_high_db`. A parameter that an element lacks is NaN.
        """
        import pandas as pd

        return pd.DataFrame([_with_interval_columns(row) for row in self.corrections])

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw each element's added loss in dB, with its 90% interval.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes. The page of `linkopt.calibration_html` has more figures.
        """
        return resolve_name("linkopt.reporting.calibration_plots:plot_added_loss")(self, axes)

    def _repr_html_(self) -> str:
        errors = {"before": self.before, "after": self.after, "held out": self.held_out}
        figures = (f"{own['rms_db']:.3f} dB {name}" for name, own in errors.items() if own)
        caption = f"RMS error {', '.join(figures)}; {len(self.diagnostics)} warning(s)"
        table = resolve_name("linkopt.reporting.calibration:corrections_table")(self)
        return html_table(caption, *table)

    def __repr__(self) -> str:
        return f"Calibration({self.before['rms_db']:.3f} to {self.after['rms_db']:.3f} dB RMS)"


def _with_interval_columns(row: dict[str, Any]) -> dict[str, Any]:
    """A row of `Calibration.corrections` in which each interval is split into its two ends."""
    columns = {}
    for key, value in row.items():
        if "_interval" in key:
            name = key.replace("_interval", "")
            quantity, unit = name.removesuffix("_db"), "_db" if name.endswith("_db") else ""
            columns[f"{quantity}_low{unit}"], columns[f"{quantity}_high{unit}"] = value
        else:
            columns[key] = value
    return columns
