"""A model's answer for a table of inputs and settings."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, InputWarning, located
from edfa_jax.models.base import MAX_SHAPE_DISTANCE, GainModel
from edfa_jax.models.info import UNIT_SLACK_DB, UNIT_SLACK_THZ, Info, distance_outside, modes

RANGE_SLACK_DB = 0.05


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
    output_dbm, std_db = np.full((2, *data.lit.shape), np.nan, np.float32)
    units, makes = known_units(model, data), _by_make(model, data)
    noise_figure_db = output_dbm.copy() if any(x.info.has_noise_figure for x in makes) else None
    notes = []
    for make, own in makes.items():
        notes += _notes(make.info, own, units) + _shape_notes(make, own) + _blind_notes(make, own)
    if strangers := [name for name, unit in units.items() if unit is None]:
        notes.append(
            f"the model has no unit {', '.join(strangers)}: answering for an unmeasured unit of "
            f"the same make, with wider deviations. Its units: {', '.join(model.info.units)}."
        )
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
            f"{data.source[lost.argmax()]}: the powers or settings are too far from any "
            "amplifier's to answer. Check that they are in dBm and dB."
        )
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    records = replace(data, output_dbm=output_dbm, noise_figure_db=noise_figure_db)
    return Prediction(records, std_db, tuple(notes))


def _notes(info: Info, data: Measurements, units: dict[str, str | None]) -> list[str]:
    """Where the records ask for more than was measured."""
    notes, asked = [], data.lit.sum(1) > 0
    excursion_db = info.excursion_db(data) * asked
    if (outside := excursion_db > RANGE_SLACK_DB).any():
        worst = excursion_db.argmax()
        notes.append(
            f"{outside.sum()} record(s) lie outside the measured powers or settings, by up to "
            f"{excursion_db[worst]:.1f} dB ({data.source[worst]}). Their deviations are wider."
        )
    leaning = np.zeros(len(data), bool)
    for name, rows in data.by_unit().items():
        beyond = (
            distance_outside(data.frequency_thz, info.covered(units[name]).band_thz)
            > UNIT_SLACK_THZ
        )
        further_db = info.excursion_db(data[rows], units[name]) - excursion_db[rows]
        leaning[rows] = asked[rows] & (further_db > UNIT_SLACK_DB) | data.lit[rows] @ beyond
    if leaning.any():
        notes.append(
            f"{leaning.sum()} record(s) use {', '.join(sorted(set(data.unit[leaning])))} at "
            "powers, settings or channels where only other units were measured "
            f"({data.source[leaning.argmax()]}). They lean on the fleet, with wider deviations."
        )
    return notes


def _shape_notes(model: GainModel, data: Measurements) -> list[str]:
    """Where a model with no structure is asked about inputs unlike those that it learned."""
    strange = (model.shape_distance(data) > MAX_SHAPE_DISTANCE) & data.lit.any(1)
    if not strange.any():
        return []
    return [
        f"{strange.sum()} record(s) have an input shape or lit channels unlike those that this "
        f"`{model.info.architecture}` model was trained on ({data.source[strange.argmax()]}). "
        "Their deviations are wider; a `physics` or `mlp` model holds on any shape."
    ]


def _blind_notes(model: GainModel, data: Measurements) -> list[str]:
    """What the records state, and the model cannot tell apart."""
    differs = {"unit": len(model.info.units) > 1, "tilt": model.info.tilt_matters(data.tilt_db)}
    return [
        f"a `{model.info.architecture}` model cannot tell {what}s apart: the {what} has no effect."
        for what in model.blind_to
        if differs[what]
    ]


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
    info, by_unit = model.info, data.by_unit()
    for name, rows in by_unit.items():
        outside = (
            data.lit[rows]
            & (distance_outside(data.frequency_thz, info.band_of(units[name])) > 0)[None]
        )
        if outside.any():
            row = outside.any(1).argmax()
            try:
                model.check_band(data.frequency_thz[outside[row]], units[name])
            except InputError as error:
                raise InputError(f"{data.source[rows[row]]}: {error}") from None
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
