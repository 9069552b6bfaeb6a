"""The description of a model: what it covers, how well it did, and where it came from."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict, model_validator

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.display import span
from edfa_jax.models.pump import PumpLaw
from edfa_jax.units import to_db, to_linear

FORMAT_VERSION = 3
"""The version of the model file that this release writes."""
UNIT_SLACK_DB = 0.5
"""A unit counts as extrapolated from the others once it is this much further from its own ranges
than from theirs. A judgment: units of one bench never cover quite the same ranges."""
UNIT_SLACK_THZ = 0.25
"""The same for a channel beyond the unit's own outermost readings."""
NOISE_FIGURE_SLACK_DB = 0.5
"""A noise figure counts as extrapolated once a setting is this much further from where it was read
than from where the gain was. A judgment: it moves by tenths of a dB at most over that distance."""
OUTDATED_NOISE_FIGURE = (
    "was trained by release 0.4.0 or earlier, so its noise figure can be 1 dB off. Train it again "
    "to get a noise figure that depends on the input spectrum."
)
"""What to say of a model whose `noise_figure_is_outdated`, after "the model" or "its model"."""
_SAME_TILT_DB = 0.01
"""Tilts that differ by less than this are one setting, differently rounded."""
_SAME_BAND_OVERLAP = 0.5
"""Two units are of one band if this share of the narrower one's readings lies in the other's. A
judgment: C-band and L-band units hardly overlap, and units of one band nearly all the way."""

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


def same_band(one: Extent, other: Extent) -> bool:
    """Whether two bands overlap so far that they count as one, as C and L do not."""
    shared_thz = min(one[1], other[1]) - max(one[0], other[0])
    return shared_thz >= _SAME_BAND_OVERLAP * min(one[1] - one[0], other[1] - other[0])


def _hull(*extents: Extent) -> Extent:
    """The smallest extent that holds all those given."""
    return min(low for low, _ in extents), max(high for _, high in extents)


class StrictModel(BaseModel):
    """A strict, immutable part of a saved model's description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Ranges(StrictModel):
    """The lowest and the highest values that were measured in one control mode.

    Attributes:
        input_dbm: The total input.
        output_dbm: The total output.
        gain_db: The setting at constant gain, and total output over total input in the other modes.
        tilt_db: The tilt setting.
        pump: The setting at constant pump, in the unit of `Info.pump_setting`, or None.
    """

    input_dbm: Extent
    output_dbm: Extent
    gain_db: Extent
    tilt_db: Extent
    pump: Extent | None = None

    def joined(self, other: "Ranges") -> "Ranges":
        """The ranges that hold both these and others.

        Args:
            other: Ranges of the same control mode.
        """
        return Ranges(**{key: own and _hull(own, getattr(other, key)) for key, own in self})


class NoiseFigureRanges(StrictModel):
    """The lowest and the highest values at which a noise figure was read, in any control mode.

    Attributes:
        gain_db: The total gain that the setting asked for.
        input_dbm: The total input.
        tilt_db: The tilt setting.
    """

    gain_db: Extent
    input_dbm: Extent
    tilt_db: Extent

    def joined(self, other: "NoiseFigureRanges | None") -> "NoiseFigureRanges":
        """The ranges that hold both these and others.

        Args:
            other: The others, or None if there are none.
        """
        others = dict(other or self)
        return NoiseFigureRanges(**{key: _hull(own, others[key]) for key, own in self})

    def __str__(self) -> str:
        return (
            f"gain {span(self.gain_db)} dB, total input {span(self.input_dbm)} dBm, tilt "
            f"{span(self.tilt_db)} dB"
        )


class Coverage(StrictModel):
    """What was measured of one unit.

    Attributes:
        band_thz: Its outermost readings, and half a spacing beyond.
        ranges: Its powers and settings, by control mode.
        setpoint_offset_db: At constant power, the setting less the sum of the channels as read.
        noise_figure_ranges: Where its noise figure was read, or None if it never was.
    """

    band_thz: Extent
    ranges: dict[ControlMode, Ranges]
    setpoint_offset_db: float | None = None
    noise_figure_ranges: NoiseFigureRanges | None = None

    def updated(self, newer: "Coverage") -> "Coverage":
        """The coverage after more measurements of the same unit.

        Args:
            newer: What those cover. Their setpoint offset, if any, replaces this one.
        """
        ranges = self.ranges | {
            mode: own.joined(self.ranges.get(mode, own)) for mode, own in newer.ranges.items()
        }
        latest = self if newer.setpoint_offset_db is None else newer
        band_thz = _hull(self.band_thz, newer.band_thz)
        changes = {"band_thz": band_thz, "ranges": ranges}
        return self.model_copy(update=changes | {"setpoint_offset_db": latest.setpoint_offset_db})


class Info(StrictModel):
    """Everything about a model but its weights. A model file holds it as JSON.

    Attributes:
        format_version: The version of the file format.
        architecture: The architecture's name.
        options: The options that it was trained with.
        frequency_thz: The channels of the measurements.
        band_thz: Where channels may lie: the outermost readings, and half a spacing beyond.
        units: The names of the amplifiers that were measured.
        ranges: The powers and settings of the make as a whole, by control mode.
        coverage: The same by unit. A unit with no entry is taken to cover what its make does.
        pump_setting: "pump_mw" or "pump_ma", if it was measured at constant pump.
        pump_law: The total gain that a constant pump gives, if so.
        saturation_dbm: The total output at which the gain gives way, if the measurements showed it.
        has_noise_figure: Whether it learned noise figures.
        noise_figure_ranges: Where those were read. It is None in a model that has none, or whose
            file did not record that.
        noise_figure_is_outdated: Whether they were learned in format 1 or 2, in which they do not
            follow gain and load together.
        simulated: Whether any of the training data was simulated.
        held_out: The gain's `mae_db`, `mse_db2`, `p95_db` and `max_db` on held-out loadings. Empty
            if none could be held out.
        noise_figure_held_out: The same for the noise figure.
        descent: For a network, its MSE in dB² on the `training` and `held_out` records at each
            `step`.
        makes: Where the units are of several makes, the description of each. The band, the ranges
            and the errors here are then those of the first.
        make_index: Each unit's place in `makes`.
        provenance: The software, the seed, the records used and left out, and any adaptations.
    """

    format_version: int = FORMAT_VERSION
    architecture: str
    options: dict[str, int | float] = {}
    frequency_thz: tuple[float, ...]
    band_thz: Extent
    units: tuple[str, ...]
    ranges: dict[ControlMode, Ranges]
    coverage: dict[str, Coverage] = {}
    pump_setting: Literal["pump_mw", "pump_ma"] | None = None
    pump_law: PumpLaw | None = None
    saturation_dbm: float | None = None
    has_noise_figure: bool = False
    noise_figure_ranges: NoiseFigureRanges | None = None
    noise_figure_is_outdated: bool = False
    simulated: bool = False
    held_out: dict[str, float] = {}
    noise_figure_held_out: dict[str, float] = {}
    descent: dict[str, tuple[float, ...]] = {}
    makes: tuple["Info", ...] = ()
    make_index: dict[str, int] = {}
    provenance: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> "Info":
        """Refuse a description whose parts do not fit together, as in a damaged file."""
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
        """Whether some tilts, together with those measured, hold more than one setting.

        Args:
            tilt_db: One tilt or an array of them.
        """
        extents = [ranges.tilt_db for ranges in self.ranges.values()]
        return bool(np.ptp(np.append(extents, tilt_db)) > _SAME_TILT_DB)

    def covered(self, unit: str | None) -> Coverage:
        """What was measured of a unit.

        Args:
            unit: The unit's name. For None or an unknown one, the answer is that of the make.
        """
        return self.coverage.get(unit or "") or Coverage(
            band_thz=self.band_thz, ranges=self.ranges, noise_figure_ranges=self.noise_figure_ranges
        )

    def lacks_noise_figure(self, unit: str | None) -> bool:
        """Whether the make's noise figure was read, but only on other units than this one.

        Args:
            unit: The unit's name, or None.
        """
        return bool(self.noise_figure_ranges) and not self.covered(unit).noise_figure_ranges

    def unread_noise_figure(
        self, unit: str | None, gain_db: Any, input_dbm: Any, tilt_db: Any
    ) -> NoiseFigureRanges | None:
        """Find whether some settings lie much further from a unit's noise figures than from its
        other readings.

        Args:
            unit: The unit's name, or None.
            gain_db: The total gain, as a number or an array.
            input_dbm: The total input, in the same shape.
            tilt_db: The tilt setting, in the same shape.

        Returns:
            The ranges in which its noise figure was read if so, and otherwise None.
        """
        covered = self.covered(unit)
        read = covered.noise_figure_ranges
        if read is None or self.noise_figure_ranges is None:
            return None
        for key, values in {"gain_db": gain_db, "input_dbm": input_dbm, "tilt_db": tilt_db}.items():
            measured = _hull(*(getattr(ranges, key) for ranges in covered.ranges.values()))
            unread_db = distance_outside(values, getattr(read, key))
            if np.any(unread_db - distance_outside(values, measured) > NOISE_FIGURE_SLACK_DB):
                return read
        return None

    def band_of(self, unit: str | None) -> Extent:
        """The band in THz in which a unit answers: across the readings of all units of its own
        band.

        Args:
            unit: The unit's name, or None.
        """
        own = self.covered(unit).band_thz
        bands = [self.covered(name).band_thz for name in self.units]
        low_thz, high_thz = _hull(own, *(other for other in bands if same_band(own, other)))
        return max(low_thz, self.band_thz[0]), min(high_thz, self.band_thz[1])

    def nominal_gain_db(self, data: Measurements) -> Float[np.ndarray, " records"]:
        """The total gain that each setting asks for, or that a pump should give, (records,).

        Args:
            data: Inputs and settings.
        """
        if self.pump_law is None:
            return np.where(data.constant_pump, data.setting_db, data.nominal_gain_db)
        input_mw = to_linear(data.total_input_dbm.astype(float))
        pumped_db = self.pump_law.gain_db(input_mw, data.setting_db)
        return np.where(data.constant_pump, pumped_db, data.nominal_gain_db)

    def excursion_db(
        self, data: Measurements, unit: str | None = None
    ) -> Float[np.ndarray, " records"]:
        """How far each record's total input or settings lie outside what was measured, (records,).

        Args:
            data: Inputs and settings.
            unit: If given, the ranges are this unit's and not the make's. In a mode that only other
                units were measured in, it is taken to be as far out as their range of gains is
                wide.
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
