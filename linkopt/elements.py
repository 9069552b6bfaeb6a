"""What a line is made of: fibers, amplifiers, attenuators, filters and equalizers."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import PlainValidator, model_validator

import edfa_jax
from edfa_jax.errors import InputError
from edfa_jax.models.base import Make
from linkopt.spec.parts import (
    HIGHEST_THZ,
    LOWEST_THZ,
    PER_CHANNEL,
    Curve,
    Part,
    curve,
    interval,
    number,
)

MAX_ELEMENTS = 4000

Interval = tuple[float, float] | None
Loss = Annotated[Curve, curve(0, 100), PER_CHANNEL]
Offset = Annotated[Curve, curve(-100, 100), PER_CHANNEL]
Band = Annotated[Interval, interval(LOWEST_THZ, HIGHEST_THZ)]


class Element(Part):
    """One piece of a line. Lists hold one value per channel, and tables depend on frequency."""

    type: ClassVar[str]

    name: str = ""
    extra_loss_db: Offset = 0.0
    """A correction of either sign after the element, such as calibration finds."""


class Fiber(Element):
    """A span of fiber. The defaults are those of standard single-mode fiber."""

    type = "fiber"

    length_km: Annotated[float, number(1e-6, 1000)]
    loss_db_per_km: Annotated[Curve, curve(0.01, 10), PER_CHANNEL] = 0.2
    dispersion_ps_nm_km: Annotated[Curve, curve(-500, 500), PER_CHANNEL] = 16.7
    """A number holds at 1550 nm."""
    dispersion_slope_ps_nm2_km: Annotated[float | None, number(-5, 5)] = None
    """With no slope, β2 is the same for all channels."""
    effective_area_um2: Annotated[float, number(5, 200)] = 83.0
    """At 1550 nm."""
    input_loss_db: Loss = 0.0
    output_loss_db: Loss = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.dispersion_ps_nm_km, float) and 0 < abs(self.dispersion_ps_nm_km) < 1e-3:
            raise ValueError("`dispersion_ps_nm_km` looks like s/m². Multiply it by a million.")
        sloped = self.dispersion_slope_ps_nm2_km is not None
        if sloped and not isinstance(self.dispersion_ps_nm_km, float):
            raise ValueError("a table of dispersion has its own slope. Remove the stated one.")
        return self


def model_reference(model: Any, folder: Path = Path()) -> Any:
    """A `Make` or a bundled name as it is, and a file as its absolute path."""
    if model is None or isinstance(model, Make):
        return model
    if not isinstance(model, str | os.PathLike) or not model or "\0" in str(model):
        raise ValueError("expected the name of a bundled model, or the path of a model file.")
    from edfa_jax.models.storage import bundled_models  # Ideal links do without Flax.

    if isinstance(model, str) and model in bundled_models():
        return model
    return (folder / str(model).replace("\\", "/")).resolve()


@lru_cache(maxsize=256)
def _load_model(reference: str | Path, _version: object) -> Make:
    return edfa_jax.load(reference)


class Amplifier(Element):
    """An amplifier at constant gain or at constant output power. With no model it is ideal."""

    type = "amplifier"

    model: Annotated[Any, PlainValidator(lambda model: model_reference(model))] = None
    """A `Make`, the name of a bundled model, or the path of a model file."""
    unit: str | None = None
    """Left out, it is the model's only unit, or else an unknown unit of the make."""
    gain_db: Annotated[float | None, number(-20, 60)] = None
    output_power_dbm: Annotated[float | None, number(-40, 40)] = None
    """The total of signal and noise."""
    tilt_db: Annotated[float, number(-20, 20)] = 0.0
    """Positive favors low frequencies."""
    noise_figure_db: Annotated[
        Curve | None, curve(-100, 100, ("frequency_thz", "gain_db", "input_dbm")), PER_CHANNEL
    ] = None
    """Left out, it is the learned one, or else 5 dB."""
    noise_figure_ripple_db: Offset = 0.0
    max_output_dbm: Annotated[float | None, number(-40, 100)] = None
    """Where it saturates: the gain falls so that the amplified input stays below this."""
    input_loss_db: Loss = 0.0
    output_loss_db: Loss = 0.0
    band_thz: Band = None
    """It acts on these channels alone, and the others pass by it."""
    gain_ripple_db: Offset = 0.0
    dynamic_gain_tilt: Annotated[Curve | None, curve(0.01, 100), PER_CHANNEL] = None
    """How far each channel's gain moves as the inversion changes."""
    tilt_band_thz: Band = None
    """The band across which `tilt_db` is counted."""
    optimize_gain_db: Annotated[Interval, interval(-20, 60)] = None
    optimize_output_power_dbm: Annotated[Interval, interval(-40, 40)] = None
    optimize_tilt_db: Annotated[Interval, interval(-20, 20)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.gain_db is None) == (self.output_power_dbm is None):
            raise ValueError("give either `gain_db` or `output_power_dbm`.")
        if self.optimize_gain_db if self.constant_power else self.optimize_output_power_dbm:
            raise ValueError(f"it is set by `{self.setting}`, so use `optimize_{self.setting}`.")
        if self.model is None and self.unit is not None:
            raise ValueError("`unit` needs a `model`. Add one, or remove the unit.")
        if self.model is not None:
            for key in ("gain_ripple_db", "dynamic_gain_tilt", "tilt_band_thz"):
                if getattr(self, key):
                    raise ValueError(f"`{key}` is for ideal amplifiers; a model has its own.")
        if self.tilt_band_thz and self.tilt_band_thz[0] == self.tilt_band_thz[1]:
            raise ValueError("`tilt_band_thz` needs two different frequencies.")
        return self

    @property
    def constant_power(self) -> bool:
        """Whether it holds its total output rather than its gain."""
        return self.output_power_dbm is not None

    @property
    def setting(self) -> str:
        """The name of the value that it holds."""
        return "output_power_dbm" if self.constant_power else "gain_db"

    def load_make(self) -> Make | None:
        """The model. A file is read once, and again only after it has changed."""
        if not isinstance(self.model, str | Path):
            return self.model
        version = None
        if isinstance(self.model, Path) and self.model.is_file():
            status = self.model.stat()
            version = (status.st_mtime_ns, status.st_size, status.st_ino)
        return _load_model(self.model, version)

    def unit_of(self, make: Make) -> str | None:
        """The unit's name, or None for an unknown one."""
        units = make.info.units
        return units[0] if self.unit is None and len(units) == 1 else self.unit

    def saturation_dbm(self, make: Make | None) -> float | None:
        """The lower of the stated saturation and, at constant gain, the learned one."""
        learned_dbm = make.info.saturation_dbm if make and not self.constant_power else None
        return min((x for x in (self.max_output_dbm, learned_dbm) if x is not None), default=None)

    def channels(self, frequency_thz: np.ndarray) -> slice:
        """The channels that it acts on."""
        low_thz, high_thz = self.band_thz or (LOWEST_THZ, HIGHEST_THZ)
        start, stop = frequency_thz.searchsorted((low_thz - 1e-6, high_thz + 1e-6))
        return slice(int(start), int(stop))


class Attenuator(Element):
    """A fixed loss."""

    type = "attenuator"

    loss_db: Loss


class Filter(Attenuator):
    """A fixed loss that depends on frequency, such as a gain-flattening filter."""

    type = "filter"


class Equalizer(Element):
    """A wavelength-selective switch, set by attenuation or by target power. It never amplifies."""

    type = "equalizer"

    insertion_loss_db: Loss = 0.0
    attenuation_db: Loss = 0.0
    target_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    """A channel that would leave with more signal and noise than this is cut down to it."""
    launch_reference_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    """With it, each channel's target moves by as much as its launch lies above this."""
    optimize_attenuation_db: Annotated[Interval, interval(0, 100)] = None
    optimize_target_dbm: Annotated[Interval, interval(-80, 40)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("launch_reference_dbm", "optimize_target_dbm"):
            if self.target_dbm is None and getattr(self, key) is not None:
                raise ValueError(f"`{key}` needs a `target_dbm`.")
        if self.target_dbm is not None and (self.attenuation_db or self.optimize_attenuation_db):
            raise ValueError("set it either by `attenuation_db` or by `target_dbm`.")
        return self

    @property
    def setting(self) -> str:
        """The name of the value that it is set by."""
        return "attenuation_db" if self.target_dbm is None else "target_dbm"


def repeat(
    group: Sequence[Element], *, count: int | None = None, units: Sequence[str] = ()
) -> list[Element]:
    """Repeat a group `count` times, or until `units` are used up.

    The units go in turn, and round again, to the amplifiers that have a model but no unit.
    """
    takers = [
        isinstance(element, Amplifier) and element.model is not None and element.unit is None
        for element in group
    ]
    if units and not any(takers):
        raise InputError("`units` needs an amplifier with a `model` and no `unit` in the group.")
    if count is None:
        if not units or len(units) % sum(takers):
            raise InputError("give `count`, or `units` for a whole number of groups.")
        count = len(units) // sum(takers)
    if count < 1 or not 0 < count * len(group) <= MAX_ELEMENTS:
        raise InputError(f"a repeated group must give 1 to {MAX_ELEMENTS} elements.")
    if len(units) > count * sum(takers):
        raise InputError(f"`count` leaves some of the {len(units)} `units` unused. Raise it.")
    elements = list(group) * count
    if units:
        for turn, index in enumerate(np.flatnonzero(takers * count)):
            elements[index] = elements[index].replace(unit=units[turn % len(units)])
    return elements
