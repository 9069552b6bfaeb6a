"""A learned unit as a GNPy amplifier type."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.output import PathLike, to_json, write_file
from edfa_jax.models.base import Drive, Make, Ranges
from edfa_jax.units import to_db, to_linear, total_dbm
from linkopt.elements.amplifier import DEFAULT_NOISE_FIGURE_DB


class ExportedAmplifier(NamedTuple):
    """What was written, and the operating point at which GNPy's amplifier equals the model."""

    type_variety: str
    config: Path
    equipment: Path
    input_dbm: float
    gain_target_db: float
    """What to set in GNPy for the gain that the unit gives. It may differ from its own setting."""


def amplifier_files(path: PathLike) -> tuple[Path, Path]:
    """The configuration, and the equipment file that goes beside it."""
    return Path(path), Path(path).with_name(f"{Path(path).stem}-equipment.json")


def export_gnpy_amplifier(
    model: Make,
    path: PathLike,
    unit: str | None = None,
    *,
    gain_db: float | None = None,
    input_dbm: float | None = None,
    noise_figure_db: float | None = None,
) -> ExportedAmplifier:
    """Write a unit as an advanced amplifier configuration, with an equipment file beside it.

    GNPy's ripple is fixed, so it is taken at one operating point: a flat, full load of `input_dbm`
    in total, at `gain_db`. Both default to the upper middle of what was measured. With no `unit`,
    a model of several gives the typical unit of its make.
    """
    info = model.info
    unit = info.units[0] if unit is None and len(info.units) == 1 else unit
    if unit is not None:
        model.check_unit(unit)
    constant_power = "gain" not in info.ranges
    ranges = info.ranges["power" if constant_power else "gain"]
    gain_db, input_dbm = _operating_point(ranges, gain_db, input_dbm)
    measured_thz = np.array(info.frequency_thz)
    measured_thz = measured_thz[measured_thz == measured_thz.clip(*info.band_thz)]
    response = model.response(measured_thz)
    terms = jax.tree.map(lambda leaf: leaf[0], model.terms(measured_thz, [unit]))

    def drive(gain: float, tilt_db: float = 0.0) -> Drive:
        # At constant output power, the input is what sets the gain.
        level_dbm = input_dbm + (gain_db - gain) * constant_power
        input_mw = np.full(len(measured_thz), to_linear(level_dbm) / len(measured_thz))
        setting_db = gain + level_dbm * constant_power
        return Drive(input_mw, *map(np.asarray, (setting_db, tilt_db, constant_power)))

    def gains_db(gain: float, tilt_db: float = 0.0) -> np.ndarray:
        return np.asarray(response.gain_db(terms, drive(gain, tilt_db)), float)

    spectrum_db = gains_db(gain_db)
    mean_db = float(total_dbm(spectrum_db) - to_db(len(spectrum_db)))
    dynamic = _dynamic_tilt(gains_db, gain_db, ranges, measured_thz)
    highest_db = max(ranges.gain_db[1], gain_db)
    lowest_db = min(ranges.gain_db[0], gain_db)
    fit, noise_ripple_db = np.zeros(4), np.zeros(len(measured_thz))
    if noise_figure_db is None and info.has_noise_figure:
        gains = np.unique(np.r_[np.linspace(lowest_db, highest_db, 9), gain_db].round(6))
        figures_db = np.array([response.noise_figure_db(terms, drive(gain)) for gain in gains])
        degree = 3 if highest_db - lowest_db > 1 else 0
        fit[3 - degree :] = np.polyfit(gains - highest_db, figures_db.mean(axis=1), degree)
        own_db = figures_db[np.abs(gains - gain_db).argmin()]
        noise_ripple_db = own_db - np.polyval(fit, gain_db - highest_db)
    else:
        fit[3] = _stated_noise_figure_db(noise_figure_db)

    # GNPy drops a channel whose slot crosses the band's edge, so the band is rounded outward.
    low_thz = np.floor(info.band_thz[0] * 80 + 1e-6) / 80
    high_thz = np.ceil(info.band_thz[1] * 80 - 1e-6) / 80
    grid_thz = np.linspace(low_thz, high_thz, round((high_thz - low_thz) * 80) + 1)
    curves = {"gain_ripple": spectrum_db - mean_db, "dgt": dynamic, "nf_ripple": noise_ripple_db}
    config: dict[str, Any] = {"f_min": round(low_thz * 1e12), "f_max": round(high_thz * 1e12)}
    config |= {key: np.interp(grid_thz, measured_thz, y).round(4) for key, y in curves.items()}
    config_path, equipment_path = amplifier_files(path)
    shift_db = mean_db - gain_db
    entry = {
        "type_variety": unit or config_path.stem,
        "type_def": "advanced_model",
        "gain_flatmax": round(highest_db + shift_db, 2),
        "gain_min": round(lowest_db + shift_db - 0.005, 2),
        "p_max": round(info.saturation_dbm or ranges.output_dbm[1] + 1, 2),
        "advanced_config_from_json": config_path.name,
        "out_voa_auto": False,
        "allowed_for_design": False,
    }
    write_file(config_path, to_json(config | {"nf_fit_coeff": fit}) + "\n")
    write_file(equipment_path, to_json({"Edfa": [entry]}) + "\n")
    name = str(entry["type_variety"])
    return ExportedAmplifier(name, config_path, equipment_path, input_dbm, mean_db)


def _operating_point(
    ranges: Ranges, gain_db: float | None, input_dbm: float | None
) -> tuple[float, float]:
    gain_db = float(np.mean(ranges.gain_db)) if gain_db is None else gain_db
    lowest_dbm, highest_dbm = np.subtract(ranges.output_dbm, gain_db).clip(*ranges.input_dbm)
    input_dbm = max(lowest_dbm, highest_dbm - 3) if input_dbm is None else input_dbm
    for name, value, (low, high) in (
        ("gain", gain_db, ranges.gain_db),
        ("total input", input_dbm, ranges.input_dbm),
        ("total output", input_dbm + gain_db, ranges.output_dbm),
    ):
        if not low - 1 <= value <= high + 1:
            raise InputError(
                f"a {name} of {value:g} lies outside the measured {low:.1f} to {high:.1f} dB(m). "
                "Choose another --gain-db or --input-dbm."
            )
    return gain_db, float(input_dbm)


def _dynamic_tilt(
    gains_db: Callable[..., np.ndarray], gain_db: float, ranges: Ranges, measured_thz: np.ndarray
) -> np.ndarray:
    """How far each channel's gain moves as the inversion changes: GNPy's `dgt`."""
    dynamic = gains_db(gain_db + 0.5) - gains_db(gain_db - 0.5)
    if np.ptp(dynamic) < 0.3 or dynamic.min() < 0.05:
        # An internal attenuator takes up changes of gain, so the tilt setting shows the inversion.
        low_db, high_db = ranges.tilt_db
        dynamic = gains_db(gain_db, low_db) - gains_db(gain_db, high_db)
        dynamic = dynamic if np.ptp(dynamic) > 0.1 else measured_thz
        dynamic = 1 + (dynamic - dynamic.min()) / (np.ptp(dynamic) or 1)
    return dynamic


def _stated_noise_figure_db(figure_db: float | None) -> float:
    if figure_db is None:
        figure_db = DEFAULT_NOISE_FIGURE_DB
        message = f"the model has no noise figure, so {figure_db:g} dB is written. "
        warnings.warn(message + "State --noise-figure-db.", InputWarning, stacklevel=3)
    if not 0 <= figure_db <= 50:
        raise InputError("--noise-figure-db must lie between 0 and 50.")
    return figure_db
