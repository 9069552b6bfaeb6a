"""`export_gnpy_amplifier`: a learned unit as a GNPy amplifier type. This needs no GNPy."""

from pathlib import Path
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike, replacing, to_json, write_file
from edfa_jax.models.base import Drive, Make, Ranges
from edfa_jax.models.info import ControlMode
from edfa_jax.units import to_db, to_linear, total_dbm
from linkopt.elements.amplifier.element import DEFAULT_NOISE_FIGURE_DB

_GRID_THZ = 0.0125
"""The step of the exported curves: the 12.5 GHz slot width of the ITU flexible grid."""
_BUILT_IN_CONFIGS = ("std_medium_gain_advanced_config.json", "Juniper-BoosterHG.json")
"""The configurations that come with GNPy, which it prefers to any file of the same name."""


class ExportedAmplifier(NamedTuple):
    """What was written, and the operating point at which GNPy's amplifier equals the model.

    Attributes:
        type_variety: The amplifier type's name, to use in a topology.
        config: The advanced configuration file, for GNPy's `--extra-config`.
        equipment: The equipment file, for `--extra-equipment`.
        input_dbm: The total input of the flat, full load at which the ripple was taken, in dBm.
        gain_target_db: What to set in GNPy for the gain that the unit gives there, in dB. It may
            differ from the unit's own setting.
    """

    type_variety: str
    config: Path
    equipment: Path
    input_dbm: float
    gain_target_db: float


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

    GNPy's ripple is fixed, so it is taken at one operating point, under a flat, full load.

    Args:
        model: The learned model.
        path: The JSON configuration to write. The equipment file ends in `-equipment.json`.
        unit: The unit. Left out, it is the only one, or else the typical unit of the make.
        gain_db: The gain setting, in dB. The default is the middle of the measured range.
        input_dbm: The total input, in dBm. The default is 3 dB below the highest measured.
        noise_figure_db: The noise figure in dB, in place of a learned one.

    Returns:
        The files, the type's name, and the operating point.

    Raises:
        InputError: If the unit is unknown, the operating point lies over 1 dB outside what was
            measured, or a file cannot be written.
    """
    if Path(path).name in _BUILT_IN_CONFIGS:
        raise InputError(f"{path}: GNPy would take its built-in file of this name. Choose another.")
    model = model.make_of(unit)
    probe = _UnitProbe(model, unit, gain_db, input_dbm)
    spectrum_db = probe.gains_db(probe.gain_db)
    mean_db = float(total_dbm(spectrum_db) - to_db(len(spectrum_db)))
    fit, noise_ripple_db = probe.noise(noise_figure_db)
    curves = {"gain_ripple": spectrum_db - mean_db, "dgt": probe.dynamic_tilt()}
    config = probe.config(curves | {"nf_ripple": noise_ripple_db}) | {"nf_fit_coeff": fit}
    config_path, equipment_path = amplifier_files(path)
    name, shift_db = probe.unit or config_path.stem, mean_db - probe.gain_db
    entry = {
        "type_variety": name,
        "type_def": "advanced_model",
        "gain_flatmax": round(probe.highest_db + shift_db, 2),
        "gain_min": round(probe.lowest_db + shift_db - 0.005, 2),
        "p_max": round(model.info.saturation_dbm or probe.ranges.output_dbm[1] + 1, 2),
        "advanced_config_from_json": config_path.name,
        "out_voa_auto": False,
        "allowed_for_design": False,
    }
    with replacing(config_path) as scratch:  # Neither file is replaced unless both may be.
        scratch.write_text(to_json(config) + "\n")
        write_file(equipment_path, to_json({"Edfa": [entry]}) + "\n")
    return ExportedAmplifier(name, config_path, equipment_path, probe.input_dbm, mean_db)


class _UnitProbe:
    """Reads from a model the curves that GNPy needs, under a flat, full load."""

    def __init__(
        self, model: Make, unit: str | None, gain_db: float | None, input_dbm: float | None
    ) -> None:
        self.info = info = model.info
        self.unit = unit = info.units[0] if unit is None and len(info.units) == 1 else unit
        if unit is not None:
            model.check_unit(unit)
        # A unit at constant pump is at the constant power that the pump gives it.
        self.constant_power = "gain" not in info.ranges
        self.ranges = next(
            info.ranges[mode] for mode in get_args(ControlMode) if mode in info.ranges
        )
        self.gain_db, self.input_dbm = _operating_point(self.ranges, gain_db, input_dbm)
        self.lowest_db = min(self.ranges.gain_db[0], self.gain_db)
        self.highest_db = max(self.ranges.gain_db[1], self.gain_db)
        self.band_thz = info.band_of(unit)
        measured_thz = np.array(info.frequency_thz)
        self.frequency_thz = measured_thz[measured_thz == measured_thz.clip(*self.band_thz)]
        self._response = model.response(self.frequency_thz)
        self._gain_db = jax.jit(lambda terms, drive: self._response.gain_db(terms, drive))
        self._terms = jax.tree.map(lambda leaf: leaf[0], model.terms(self.frequency_thz, [unit]))

    def gains_db(self, gain_db: float, tilt_db: float = 0.0) -> np.ndarray:
        """Each channel's gain at these settings."""
        return np.asarray(self._gain_db(self._terms, self._drive(gain_db, tilt_db)), float)

    def dynamic_tilt(self) -> np.ndarray:
        """How far each channel's gain moves as the inversion changes: GNPy's `dgt`."""
        dynamic = self.gains_db(self.gain_db + 0.5) - self.gains_db(self.gain_db - 0.5)
        # The thresholds are judgments: a flatter curve, or one near zero, cannot carry a tilt.
        if np.ptp(dynamic) < 0.3 or dynamic.min() < 0.05:
            # An inner attenuator takes up changes of gain, so the tilt setting shows the inversion.
            low_db, high_db = self.ranges.tilt_db
            dynamic = self.gains_db(self.gain_db, low_db) - self.gains_db(self.gain_db, high_db)
            dynamic = dynamic if np.ptp(dynamic) > 0.1 else self.frequency_thz
            dynamic = 1 + (dynamic - dynamic.min()) / (np.ptp(dynamic) or 1)
        return dynamic

    def noise(self, stated_db: float | None) -> tuple[np.ndarray, np.ndarray]:
        """GNPy's `nf_fit_coeff` and `nf_ripple`.

        The first is the mean noise figure as a cubic in the gain, counted from the highest gain.
        The second is each channel's difference from it at the operating point.
        """
        fit = np.zeros(4)
        if stated_db is not None or not self.info.has_noise_figure:
            fit[3] = _stated_noise_figure_db(stated_db)
            return fit, np.zeros(len(self.frequency_thz))
        gains_db = np.r_[self.gain_db, np.linspace(self.lowest_db, self.highest_db, 9)]
        drives = map(self._drive, gains_db)
        figures_db = np.array([self._response.noise_figure_db(self._terms, x) for x in drives])
        degree = 3 if self.highest_db - self.lowest_db > 1 else 0
        fit[3 - degree :] = np.polyfit(gains_db - self.highest_db, figures_db.mean(axis=1), degree)
        return fit, figures_db[0] - np.polyval(fit, self.gain_db - self.highest_db)

    def config(self, curves: dict[str, np.ndarray]) -> dict[str, Any]:
        """The configuration's band, and these curves resampled evenly over it.

        GNPy drops a channel whose slot crosses the band's edge, so the edges are rounded outward.
        """
        low, high = np.array(self.band_thz) / _GRID_THZ
        grid_thz = np.arange(np.floor(low + 1e-6), np.ceil(high - 1e-6) + 1) * _GRID_THZ
        band = {"f_min": round(grid_thz[0] * 1e12), "f_max": round(grid_thz[-1] * 1e12)}
        return band | {
            key: np.interp(grid_thz, self.frequency_thz, values).round(4)
            for key, values in curves.items()
        }

    def _drive(self, gain_db: float, tilt_db: float = 0.0) -> Drive:
        """The model's input and settings for this gain. At constant output, the input sets it."""
        level_dbm = self.input_dbm + (self.gain_db - gain_db) * self.constant_power
        input_mw = np.full(len(self.frequency_thz), to_linear(level_dbm) / len(self.frequency_thz))
        setting_db = gain_db + level_dbm * self.constant_power
        return Drive(input_mw, *map(np.asarray, (setting_db, tilt_db, self.constant_power)))


def _operating_point(
    ranges: Ranges, gain_db: float | None, input_dbm: float | None
) -> tuple[float, float]:
    """The gain and total input to export at: those given, or defaults in the measured range."""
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


def _stated_noise_figure_db(figure_db: float | None) -> float:
    """The noise figure that the user gave, or else the default with a warning."""
    if figure_db is None:
        figure_db = DEFAULT_NOISE_FIGURE_DB
        message = f"the model has no noise figure, so {figure_db:g} dB is written. "
        warn("noise_figure_assumed", message + "State --noise-figure-db.")
    if not 0 <= figure_db <= 50:
        raise InputError("--noise-figure-db must lie between 0 and 50.")
    return figure_db
