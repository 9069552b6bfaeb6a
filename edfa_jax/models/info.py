"""The description of a model: what it covers, how well it did, and where it came from."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict, model_validator

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.models.pump import PumpLaw
from edfa_jax.units import to_db, to_linear

FORMAT_VERSION = 3
UNIT_SLACK_DB = 0.5
"""A unit leans on its fleet once it is this much further from its own ranges than from theirs."""
UNIT_SLACK_THZ = 0.25
"""Or once a channel lies this far beyond its own outermost readings."""
_SAME_TILT_DB = 0.01
_KIN_OVERLAP = 0.5
"""Two units are of one band if this share of the narrower one's readings lies in the other's."""

ControlMode = Literal["gain", "power", "pump"]
"""The control mode: constant gain, constant total output power, or constant pump."""
SETTING_MODES: dict[str, ControlMode] = {
    "gain_db": "gain",
    "output_power_dbm": "power",
    "pump_mw": "pump",
    "pump_ma": "pump",
}
"""The columns, and link keys, that can set an amplifier, and the control mode of each."""
Extent = tuple[float, float]


def modes(data: Measurements) -> dict[ControlMode, np.ndarray]:
    """Which records were taken in each control mode that the records hold."""
    rows: dict[ControlMode, np.ndarray] = {
        "gain": ~np.isnan(data.gain_db),
        "power": data.constant_power,
        "pump": data.constant_pump,
    }
    return {mode: own for mode, own in rows.items() if own.any()}


def distance_outside(value: Any, extent: Extent) -> Any:
    """How far values lie outside an extent."""
    return np.abs(value - np.clip(value, *extent))


def _hull(*extents: Extent) -> Extent:
    return min(low for low, _ in extents), max(high for _, high in extents)


class StrictModel(BaseModel):
    """A strict, immutable part of a saved model's description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Ranges(StrictModel):
    """The lowest and highest values measured. Powers are totals over the lit channels."""

    input_dbm: Extent
    output_dbm: Extent
    gain_db: Extent
    """The setting at constant gain; total output over total input in the other modes."""
    tilt_db: Extent
    pump: Extent | None = None
    """At constant pump, in the unit of `Info.pump_setting`."""

    def joined(self, other: "Ranges") -> "Ranges":
        return Ranges(**{key: own and _hull(own, getattr(other, key)) for key, own in self})


class Coverage(StrictModel):
    """What was measured of one unit."""

    band_thz: Extent
    ranges: dict[ControlMode, Ranges]
    setpoint_offset_db: float | None = None
    """At constant power: the setting, less the sum of the channels as read."""

    def updated(self, newer: "Coverage") -> "Coverage":
        """With more measurements of the same unit."""
        ranges = self.ranges | {
            mode: own.joined(self.ranges.get(mode, own)) for mode, own in newer.ranges.items()
        }
        latest = self if newer.setpoint_offset_db is None else newer
        band_thz = _hull(self.band_thz, newer.band_thz)
        return latest.model_copy(update={"band_thz": band_thz, "ranges": ranges})


class Info(StrictModel):
    """Everything about a model but its weights."""

    format_version: int = FORMAT_VERSION
    architecture: str
    options: dict[str, int | float] = {}
    """Those of the architecture, as it was trained."""
    frequency_thz: tuple[float, ...]
    """The grid of the measurements."""
    band_thz: Extent
    """Channels must lie in here: the outermost lit channels, and half a spacing beyond."""
    units: tuple[str, ...]
    ranges: dict[ControlMode, Ranges]
    """For the make as a whole, in each control mode that was measured."""
    coverage: dict[str, Coverage] = {}
    """Per unit. A unit with no entry is taken to cover what its make does."""
    pump_setting: Literal["pump_mw", "pump_ma"] | None = None
    pump_law: PumpLaw | None = None
    saturation_dbm: float | None = None
    """The total output at which the gain gives way, if the measurements showed it."""
    has_noise_figure: bool = False
    simulated: bool = False
    """Whether any of the training data was simulated."""
    held_out: dict[str, float] = {}
    """The gain's error on held-out loadings, as the fields of a `Score`."""
    noise_figure_held_out: dict[str, float] = {}
    """The same for the noise figure."""
    descent: dict[str, tuple[float, ...]] = {}
    """For a network: its MSE in dB² on the `training` and `held_out` records, at each `step`."""
    makes: tuple["Info", ...] = ()
    """Where the units are of several makes: the description of each. The band, the ranges and
    the errors here are then those of the first."""
    make_index: dict[str, int] = {}
    """Each unit's place in `makes`."""
    provenance: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> "Info":
        if not (self.units and self.ranges and 0 < self.band_thz[0] < self.band_thz[1]):
            raise ValueError("it needs a unit, a control mode and a band")
        for errors in (self.held_out, self.noise_figure_held_out):
            if errors and errors.keys() != set(Score._fields):
                raise ValueError(f"a held-out error needs {', '.join(Score._fields)}")
        if "pump" in self.ranges and not (self.ranges["pump"].pump and self.pump_setting):
            raise ValueError("constant pump needs its setting and its range")
        units_of = dict(enumerate(make.units for make in self.makes))
        if self.makes and any(
            u not in units_of.get(self.make_index.get(u, -1), ()) for u in self.units
        ):
            raise ValueError("each unit needs a make that holds it")
        return self

    @property
    def settings(self) -> list[str]:
        """The columns, and link keys, that set an amplifier in the modes that were measured."""
        keys = {"gain": "gain_db", "power": "output_power_dbm", "pump": str(self.pump_setting)}
        return [keys[mode] for mode in self.ranges]

    def tilt_matters(self, tilt_db: Any) -> bool:
        """Whether these tilts and those measured are not all one."""
        extents = [ranges.tilt_db for ranges in self.ranges.values()]
        return bool(np.ptp(np.append(extents, tilt_db)) > _SAME_TILT_DB)

    def covered(self, unit: str | None) -> Coverage:
        """What was measured of a unit, or of the make where that is not known."""
        return self.coverage.get(unit or "") or Coverage(band_thz=self.band_thz, ranges=self.ranges)

    def band_of(self, unit: str | None) -> Extent:
        """Where a unit answers: across the readings of all units of its own band."""
        low_thz, high_thz = self.covered(unit).band_thz
        same_band = []
        for other in (self.covered(name).band_thz for name in self.units):
            shared_thz = min(high_thz, other[1]) - max(low_thz, other[0])
            if shared_thz >= _KIN_OVERLAP * min(high_thz - low_thz, other[1] - other[0]):
                same_band.append(other)
        low_thz, high_thz = _hull((low_thz, high_thz), *same_band)
        return max(low_thz, self.band_thz[0]), min(high_thz, self.band_thz[1])

    def nominal_gain_db(self, data: Measurements) -> Float[np.ndarray, " records"]:
        """The total gain that each record's setting asks for, or that its pump should give."""
        if self.pump_law is None:
            return np.where(data.constant_pump, data.setting_db, data.nominal_gain_db)
        input_mw = to_linear(data.total_input_dbm.astype(float))
        pumped_db = self.pump_law.gain_db(input_mw, data.setting_db)
        return np.where(data.constant_pump, pumped_db, data.nominal_gain_db)

    def excursion_db(
        self, data: Measurements, unit: str | None = None
    ) -> Float[np.ndarray, " records"]:
        """How far each record's total input or settings lie outside what was measured.

        That is of the make or, if given, of one unit. In a mode that only its fleet was measured
        in, a unit is taken to be as far out as the fleet's range of gains is wide.
        """
        known, excursion_db = self.covered(unit).ranges, np.zeros(len(data))
        for mode, rows in modes(data).items():
            if mode not in known:
                excursion_db[rows] = np.ptp(self.ranges[mode].gain_db) + 2 * UNIT_SLACK_DB
                continue
            ranges = known[mode]
            checks = [(data.total_input_dbm, ranges.input_dbm), (data.tilt_db, ranges.tilt_db)]
            if ranges.pump:
                checks += [(data.setting_db, to_db(np.array(ranges.pump)))]
            else:
                checks += [(data.nominal_gain_db, ranges.gain_db)]
            if mode == "power":
                checks += [(data.output_power_dbm, ranges.output_dbm)]
            excursion_db[rows] = np.max([distance_outside(*check) for check in checks], axis=0)[
                rows
            ]
        return excursion_db
