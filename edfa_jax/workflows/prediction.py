"""A model's answer for a table of inputs and settings."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models.base import GainModel

RANGE_SLACK_DB = 0.05
_MODES = {False: ("gain", "gain_db"), True: ("power", "output_power_dbm")}


class Prediction(NamedTuple):
    """Arrays are (records, channels), with NaN on dark channels."""

    records: Measurements
    """The given records, with predicted outputs, and noise figures if the model has them."""
    std_db: np.ndarray
    """The standard deviation of a reading about the prediction, instrument noise included."""
    warnings: tuple[str, ...]

    @property
    def output_dbm(self) -> np.ndarray:
        return self.records.output_dbm


def predict(model: GainModel, data: Measurements) -> Prediction:
    """Predict every record, in order. Measured outputs are never looked at.

    A unit that the model does not know is answered as an unmeasured unit of the same make.
    """
    check_drives(model, data)
    notes = []
    excursion_db = model.info.excursion_db(data) * data.lit.any(1)
    if (outside := excursion_db > RANGE_SLACK_DB).any():
        worst = excursion_db.argmax()
        notes.append(
            f"{outside.sum()} record(s) lie outside the measured powers or settings, by up to "
            f"{excursion_db[worst]:.1f} dB ({data.source[worst]}). Their deviations are wider."
        )
    used = np.flatnonzero(data.lit.any(0))
    output_dbm, std_db = np.full((2, *data.lit.shape), np.nan, np.float32)
    noise_figure_db = output_dbm.copy() if model.info.has_noise_figure else None
    units = known_units(model, data)
    if strangers := [name for name, unit in units.items() if unit is None]:
        notes.append(
            f"the model has no unit {', '.join(strangers)}: answering for an unmeasured unit of "
            f"the same make, with wider deviations. Its units: {', '.join(model.info.units)}."
        )
    for name, rows in data.by_unit().items():
        rows = rows[data.lit[rows].any(1)]
        if not len(rows):
            continue
        part, cells = data[rows].channels(used), np.ix_(rows, used)
        estimate = model.estimate(part, units[name])
        dark = np.where(part.lit, np.float32(0), np.nan)
        output_dbm[cells] = part.input_dbm + estimate.gain_db + dark
        std_db[cells] = estimate.std_db + dark
        if noise_figure_db is not None:
            noise_figure_db[cells] = estimate.noise_figure_db + dark
    if (lost := (data.lit & ~np.isfinite(output_dbm + std_db)).any(1)).any():
        raise InputError(
            f"{data.source[lost.argmax()]}: the powers or settings are too far from any "
            "amplifier's to answer. Check that they are in dBm and dB."
        )
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    records = replace(data, output_dbm=output_dbm, noise_figure_db=noise_figure_db)
    return Prediction(records, std_db, tuple(notes))


def known_units(model: GainModel, data: Measurements) -> dict[str, str | None]:
    """The model's unit for each of the data's. Records that name no unit fit a lone unit."""
    units, stated = model.info.units, set(data.unit[data.named])
    lone = units[0] if len(units) == 1 else None
    return {
        name: name if name in units else None if name in stated else lone for name in data.units
    }


def check_drives(model: GainModel, data: Measurements) -> None:
    """Raise where the model has no answer: outside its band, or in a mode that it never saw."""
    data.check_settings()
    low_thz, high_thz = model.info.band_thz
    outside = data.lit & ((data.frequency_thz < low_thz) | (data.frequency_thz > high_thz))
    if outside.any():
        row = outside.any(1).argmax()
        try:
            model.check_band(data.frequency_thz[outside[row]])
        except InputError as error:
            raise InputError(f"{data.source[row]}: {error}") from None
    for at_power, (mode, _) in _MODES.items():
        rows = data.constant_power == at_power
        if rows.any() and mode not in model.info.ranges:
            other, column = _MODES[not at_power]
            raise InputError(
                f"{data.source[rows.argmax()]}: the record is at constant {mode}, but the model "
                f"was measured only at constant {other}. Give `{column}`, or train on both modes."
            )
