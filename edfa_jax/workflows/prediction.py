"""A model's answer for a table of inputs and settings."""

from collections.abc import Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.display import Axes, html_table
from edfa_jax.errors import Diagnostic, InputError, located, warn
from edfa_jax.models.base import MAX_SHAPE_DISTANCE, GainModel
from edfa_jax.models.info import (
    OUTDATED_NOISE_FIGURE,
    UNIT_SLACK_DB,
    UNIT_SLACK_THZ,
    Info,
    distance_outside,
    modes,
)
from edfa_jax.units import total_dbm

if TYPE_CHECKING:
    import pandas as pd

RANGE_SLACK_DB = 0.05
"""A record may lie this far outside the measured ranges with no warning. A judgment: it is about
the rounding of a setting."""


class Prediction(NamedTuple):
    """The outputs that a model predicts for some records.

    Attributes:
        records: The given records with the predicted outputs, and noise figures if the model has
            them.
        std_db: The standard deviation of a reading about the prediction, instrument noise included,
            (records, channels), with NaN on dark channels.
        diagnostics: Where the records ask for more than the model was shown.
    """

    records: Measurements
    std_db: np.ndarray
    diagnostics: tuple[Diagnostic, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages of `diagnostics`."""
        return tuple(diagnostic.message for diagnostic in self.diagnostics)

    @property
    def output_dbm(self) -> np.ndarray:
        """The predicted outputs, (records, channels), with NaN on dark channels."""
        return self.records.output_dbm

    def to_dataframe(self) -> "pd.DataFrame":
        """The table that `edfa predict` writes, with `out_` and `std_` columns per channel."""
        return resolve_name("edfa_jax.formats.writer:table_dataframe")(self.records, self.std_db)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the predicted output of the fullest record, with its 90% interval.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_prediction")(self, axes)

    def __repr__(self) -> str:
        records, channels = self.std_db.shape
        return (
            f"Prediction({records} records, {channels} channels, {len(self.diagnostics)} warnings)"
        )

    def _repr_html_(self) -> str:
        data = self.records
        columns = {
            "total input, dBm": data.total_input_dbm,
            "total output, dBm": total_dbm(data.output_dbm, data.lit),
            "largest deviation, dB": np.nan_to_num(self.std_db).max(1, initial=0),
        }
        figures = [np.where(data.lit.any(1), x, np.nan).round(2) for x in columns.values()]
        rows = list(zip(data.source, data.unit, *figures, strict=True))
        return html_table(f"{len(data):,} predicted spectra", ["record", "unit", *columns], rows)


def predict(model: GainModel, data: Measurements) -> Prediction:
    """Predict what the bench's instruments would read at the output, for every record in order.

    A unit that the model does not know is answered as an unmeasured unit of the same make. That,
    and powers or settings outside the measured ranges, give an `InputWarning` and wider deviations.

    Args:
        model: The model.
        data: Inputs and settings. Any measured outputs are never looked at.

    Returns:
        The outputs as `.output_dbm`, their standard deviations as `.std_db`, and any noise figures
        as `.records.noise_figure_db`.

    Raises:
        InputError: If a record has no setting, a lit channel outside the model's band, or a control
            mode that the model never saw.

    Example:
        >>> import edfa_jax
        >>> model = edfa_jax.load("keopsys-booster")
        >>> grid_thz = [192.0, 193.0, 194.0]
        >>> data = edfa_jax.Measurements.from_arrays(grid_thz, [-5, -5, -5], output_power_dbm=15)
        >>> edfa_jax.predict(model, data).output_dbm.shape
        (1, 3)
    """
    check_drives(model, data)
    output_dbm, std_db = np.full((2, *data.lit.shape), np.nan, np.float32)
    units, makes = known_units(model, data), _by_make(model, data)
    noise_figure_db = output_dbm.copy() if any(x.info.has_noise_figure for x in makes) else None
    diagnostics = tuple(_diagnostics(model, makes, units))
    for name, rows in data.by_unit().items():
        rows = rows[data.lit[rows].any(1)]
        if not len(rows):
            continue
        used = np.flatnonzero(data.lit[rows].any(0))
        part, cells = data[rows].channels(used), np.ix_(rows, used)
        estimate = model.estimate(part, units[name])
        dark = np.where(part.lit, np.float32(0), np.nan)
        output_dbm[cells] = part.input_dbm + estimate.gain_db + dark
        std_db[cells] = estimate.std_db + dark
        if noise_figure_db is not None and estimate.noise_figure_db is not None:
            noise_figure_db[cells] = estimate.noise_figure_db + dark
    if (lost := (data.lit & ~np.isfinite(output_dbm + std_db)).any(1)).any():
        raise InputError(
            f"{data.source[lost.argmax()]}: the powers or settings are far outside those of any "
            "amplifier, so no gain can be predicted. Check that they are in dBm and dB."
        )
    for diagnostic in diagnostics:
        warn(diagnostic.code, diagnostic.message)
    records = replace(data, output_dbm=output_dbm, noise_figure_db=noise_figure_db)
    return Prediction(records, std_db, diagnostics)


def _diagnostics(
    model: GainModel, makes: dict[GainModel, Measurements], units: dict[str, str | None]
) -> Iterator[Diagnostic]:
    """Each way in which the records ask for more than the model was shown."""
    for make, records in makes.items():
        yield from _range_diagnostics(make.info, records, units)
        yield from _noise_figure_diagnostics(make.info, records, units)
        yield from _architecture_diagnostics(make, records)
    if unknown := [name for name, unit in units.items() if unit is None]:
        yield Diagnostic(
            "unknown_unit",
            f"the model has no unit {', '.join(unknown)}. The prediction is for an average unit of "
            "the same make, with larger standard deviations. Its units: "
            f"{', '.join(model.info.units)}.",
        )


def _range_diagnostics(
    info: Info, data: Measurements, units: dict[str, str | None]
) -> Iterator[Diagnostic]:
    """Where records lie outside what was measured of the make, or of their own unit."""
    asked = data.lit.sum(1) > 0
    excursion_db = info.excursion_db(data) * asked
    if (outside := excursion_db > RANGE_SLACK_DB).any():
        worst = excursion_db.argmax()
        yield Diagnostic(
            "outside_range",
            f"{outside.sum()} record(s) lie outside the measured powers or settings, by up to "
            f"{excursion_db[worst]:.1f} dB ({data.source[worst]}). Their gain is extrapolated, "
            "with larger standard deviations.",
        )
    extrapolated = np.zeros(len(data), bool)
    for name, rows in data.by_unit().items():
        band_thz = info.covered(units[name]).band_thz
        beyond_band = distance_outside(data.frequency_thz, band_thz) > UNIT_SLACK_THZ
        further_db = info.excursion_db(data[rows], units[name]) - excursion_db[rows]
        beyond_ranges = asked[rows] & (further_db > UNIT_SLACK_DB)
        extrapolated[rows] = beyond_ranges | (data.lit[rows] @ beyond_band)
    if extrapolated.any():
        names = ", ".join(sorted(set(data.unit[extrapolated])))
        yield Diagnostic(
            "outside_unit_range",
            f"{extrapolated.sum()} record(s) use {names} at powers, settings or channels where "
            f"only other units were measured ({data.source[extrapolated.argmax()]}). They are "
            "extrapolated from those units, with larger standard deviations.",
        )


def _noise_figure_diagnostics(
    info: Info, data: Measurements, units: dict[str, str | None]
) -> Iterator[Diagnostic]:
    """Where the predicted noise figures rest on less than the predicted gains do."""
    if info.noise_figure_is_outdated:
        yield Diagnostic("outdated_noise_figure", f"the model {OUTDATED_NOISE_FIGURE}")
    if not info.has_noise_figure:
        return
    data = data[data.lit.any(1)]
    if lacking := [name for name in data.units if info.lacks_noise_figure(units[name])]:
        yield Diagnostic(
            "unmeasured_noise_figure",
            f"the noise figure of {', '.join(lacking)} was never measured, so the one given is "
            "that of the other units.",
        )
    settings = np.array([info.nominal_gain_db(data), data.total_input_dbm, data.tilt_db])
    for name, rows in data.by_unit().items():
        if read := info.unread_noise_figure(units[name], *settings[:, rows]):
            yield Diagnostic(
                "outside_noise_figure_range",
                f"the noise figure of {name} is extrapolated in some records, since it was read "
                f"only at {read}.",
            )


def _architecture_diagnostics(model: GainModel, data: Measurements) -> Iterator[Diagnostic]:
    """Where records have shapes, units or tilts that a model such as `paper` cannot follow."""
    info = model.info
    unfamiliar = (model.shape_distance(data) > MAX_SHAPE_DISTANCE) & data.lit.any(1)
    if unfamiliar.any():
        yield Diagnostic(
            "unfamiliar_shape",
            f"{unfamiliar.sum()} record(s) have an input shape or lit channels unlike those that "
            f"this `{info.architecture}` model was trained on "
            f"({data.source[unfamiliar.argmax()]}). Their standard deviations are larger. A "
            "`physics` or `mlp` model is valid for any input shape.",
        )
    differs = {"unit": len(info.units) > 1, "tilt": info.tilt_matters(data.tilt_db)}
    for what in model.blind_to:
        if differs[what]:
            yield Diagnostic(
                f"{what}_ignored",
                f"a `{info.architecture}` model cannot tell {what}s apart: the {what} has no "
                "effect.",
            )


def known_units(model: GainModel, data: Measurements) -> dict[str, str | None]:
    """The model's unit for each unit in the records, or None for one that it does not know.

    If the model holds only one unit, records that name none are taken to be of that one.
    """
    units, stated = model.info.units, set(data.unit[data.named])
    lone = units[0] if len(units) == 1 else None
    found: dict[str, str | None] = {}
    for name in data.units:
        if name in units:
            found[name] = name
        else:
            found[name] = None if name in stated else lone
    return found


def check_drives(model: GainModel, data: Measurements) -> None:
    """Raise where the model has no answer: outside its band, or in a mode that it never saw."""
    data.check_settings()
    units = known_units(model, data)
    for make, own in _by_make(model, data).items():
        _check_make(make, own, units)


def _by_make(model: GainModel, data: Measurements) -> dict[GainModel, Measurements]:
    """The records that each of a model's makes answers for."""
    names: dict[GainModel, list[str]] = {}
    for name, unit in known_units(model, data).items():
        names.setdefault(model.make_of(unit), []).append(name)
    if len(names) == 1:
        return dict.fromkeys(names, data)
    return {make: data[np.isin(data.unit, own)] for make, own in names.items()}


def _check_make(model: GainModel, data: Measurements, units: dict[str, str | None]) -> None:
    """Raise unless one make covers the band, the control mode and the pump column of each
    record."""
    info, by_unit = model.info, data.by_unit()
    for name, rows in by_unit.items():
        outside = (
            data.lit[rows]
            & (distance_outside(data.frequency_thz, info.band_of(units[name])) > 0)[None]
        )
        if outside.any():
            row = outside.any(1).argmax()
            with located(data.source[rows[row]]):
                model.check_band(data.frequency_thz[outside[row]], units[name])
    for mode, rows in modes(data).items():
        if mode not in info.ranges:
            raise InputError(
                f"{data.source[rows.argmax()]}: the record is at constant {mode}, but the model "
                f"was measured only at constant {' and '.join(info.ranges)}. Give "
                f"`{'` or `'.join(info.settings)}`, or train on this mode too."
            )
        for name, own in by_unit.items():
            if (unit := units[name]) and rows[own].any():
                with located(data.source[own[rows[own].argmax()]]):
                    model.check_mode(unit, mode)
    if (other := data.constant_pump & np.isnan(getattr(data, info.pump_setting or "pump"))).any():
        raise InputError(
            f"{data.source[other.argmax()]}: the model's pump was measured as "
            f"`{info.pump_setting}`. Give that column."
        )
