"""What a set of measurements covers: units, ranges and repeats."""

from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import Screening
from edfa_jax.splits import loadings
from edfa_jax.units import total_dbm

_RANGES = (
    "lit_channels",
    "input_dbm",
    "output_dbm",
    "gain_db",
    "tilt_db",
    "output_power_dbm",
    "pump_mw",
    "pump_ma",
)


def take_inventory(data: Measurements, screening: Screening) -> dict[str, Any]:
    """Counts per unit, with the [lowest, highest] values among its sound records.

    A repeat is a record with the profile, lit channels, settings and total input (to the nearest
    dB) of an earlier one. Where no record has an output, the ranges cover them all.
    """
    shown = screening.sound if data.has_reading.any() else data
    measured, input_dbm = shown.measured, shown.total_input_dbm
    records = pd.DataFrame(
        {
            "unit": shown.unit,
            "profile": loadings(shown),
            "loading": [row.tobytes() for row in np.packbits(shown.lit, axis=1)],
            "level": input_dbm.round(),
            "setting": shown.setting_db.round(),
            "lit_channels": shown.lit.sum(axis=1),
            "input_dbm": input_dbm,
            "output_dbm": np.where(
                measured.any(1), total_dbm(shown.output_dbm, measured), shown.total_out_dbm
            ),
            "gain_db": shown.gain_db,
            "tilt_db": np.where(np.isnan(shown.gain_db), np.nan, shown.tilt_db),
            "output_power_dbm": shown.output_power_dbm,
            "pump_mw": shown.pump_mw,
            "pump_ma": shown.pump_ma,
        }
    )
    conditions = ["unit", "profile", "loading", "level", "setting", "tilt_db"]
    groups = dict(list(records.assign(repeat=records.duplicated(conditions)).groupby("unit")))
    sound = pd.Series(screening.kept).groupby(data.unit).agg(["size", "sum"])
    units = {}
    for unit, (count, kept) in sound.iterrows():
        rows = groups.get(unit, records[:0].assign(repeat=False))
        units[unit] = {
            "records": count,
            "sound": kept,
            "profiles": rows["profile"].nunique(),
            "repeats": rows["repeat"].sum(),
            **{name: _range(rows[name].dropna()) for name in _RANGES},
        }
    return {
        "channels": len(data.frequency_thz),
        "band_thz": data.frequency_thz[[0, -1]],
        "simulated": data.simulated.sum(),
        "units": units,
        **screening.to_dict(),
    }


def _range(values: pd.Series) -> list[float] | None:
    """The lowest and the highest value, or None if there is none."""
    return [round(float(values.min()), 2), round(float(values.max()), 2)] if len(values) else None
