"""What a set of sound measurements covers: its band, and its ranges of power and settings."""

from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError
from edfa_jax.models.info import (
    ControlMode,
    Coverage,
    Extent,
    Info,
    NoiseFigureRanges,
    Ranges,
    modes,
)
from edfa_jax.models.pump import fit_pump_law

_LONE_CHANNEL_THZ = 0.05
"""The slot of a lone channel, and below it the widest slot: usual DWDM spacings."""
_WIDEST_SLOT_THZ = 0.2


def extent(values: np.ndarray) -> Extent:
    """The lowest and the highest value, to three decimals."""
    return round(float(values.min()), 3), round(float(values.max()), 3)


def measured_band_thz(data: Measurements) -> Extent:
    """From half a channel below the lowest reading to half a channel above the highest."""
    grid_thz = data.frequency_thz
    read_thz = grid_thz[data.measured.any(0)]
    spacing_thz = np.median(np.diff(grid_thz)) if len(grid_thz) > 1 else _LONE_CHANNEL_THZ
    margin_thz = min(spacing_thz, _WIDEST_SLOT_THZ) / 2
    return round(read_thz[0] - margin_thz, 6), round(read_thz[-1] + margin_thz, 6)


def ranges(data: Measurements) -> dict[ControlMode, Ranges]:
    """What was measured, in each control mode."""
    input_dbm, read_db = data.total_input_dbm, data.total_gain_db
    values = {
        "input_dbm": input_dbm,
        "output_dbm": np.where(data.constant_power, data.setting_db, input_dbm + read_db),
        "gain_db": np.where(data.constant_pump, read_db, data.nominal_gain_db),
        "tilt_db": data.tilt_db,
    }
    return {
        mode: Ranges(
            **{name: extent(value[rows]) for name, value in values.items()},
            pump=extent(data.pump[rows]) if mode == "pump" else None,
        )
        for mode, rows in modes(data).items()
    }


def coverage(data: Measurements) -> dict[str, Coverage]:
    """What was measured of each unit."""
    found = {}
    for unit, rows in data.by_unit().items():
        own = data[rows]
        offsets_db = (own.nominal_gain_db - own.total_gain_db)[own.constant_power]
        found[unit] = Coverage(
            band_thz=measured_band_thz(own),
            ranges=ranges(own),
            setpoint_offset_db=round(float(np.median(offsets_db)), 3) if offsets_db.size else None,
        )
    return found


def with_noise_figure_ranges(info: Info, data: Measurements) -> Info:
    """A description that also says where these records read each unit's noise figure.

    The ranges of the make as a whole stay as they are.
    """
    found = dict(info.coverage)
    for unit, rows in data.by_unit().items():
        if read := noise_figure_ranges(info, data[rows]):
            read = read.joined(found[unit].noise_figure_ranges)
            found[unit] = found[unit].model_copy(update={"noise_figure_ranges": read})
    return info.model_copy(update={"coverage": found})


def noise_figure_ranges(info: Info, data: Measurements) -> NoiseFigureRanges | None:
    """Where records read a noise figure, or None if they read none or the model learns none."""
    if data.noise_figure_db is None or not info.has_noise_figure:
        return None
    read = np.isfinite(data.noise_figure_db).any(1)
    if not read.any():
        return None
    return NoiseFigureRanges(
        gain_db=extent(info.nominal_gain_db(data)[read]),
        input_dbm=extent(data.total_input_dbm[read]),
        tilt_db=extent(data.tilt_db[read]),
    )


def pump_fields(data: Measurements) -> dict[str, Any]:
    """The fields of `Info` that describe constant pump, if any record was taken at it."""
    if not data.constant_pump.any():
        return {}
    in_mw, in_ma = ~np.isnan(data.pump_mw), ~np.isnan(data.pump_ma)
    if in_mw.any() and in_ma.any():
        raise InputError(
            f"{data.source[in_mw.argmax()]} gives `pump_mw`, and {data.source[in_ma.argmax()]} "
            "`pump_ma`. A model takes only one kind of pump setting. Convert one into the other, "
            "or train two models."
        )
    setting = "pump_mw" if in_mw.any() else "pump_ma"
    return {"pump_setting": setting, "pump_law": fit_pump_law(data[data.constant_pump])}
