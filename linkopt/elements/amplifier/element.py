"""Amplifiers, ideal and learned."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Bool
from pydantic import PlainValidator, model_validator

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.models.base import Make
from edfa_jax.models.info import SETTING_MODES
from linkopt.elements.amplifier import coverage, models
from linkopt.elements.amplifier.block import AmplifierBlock
from linkopt.elements.amplifier.ranges import NOTICEABLE_DB, MeasuredRange, measured_ranges
from linkopt.elements.base import Element, Offset
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.findings import TableRow
from linkopt.elements.limits import Limit, Variable
from linkopt.physics import amplification
from linkopt.physics.arrays import Array, Scalar
from linkopt.physics.grid import Band, within
from linkopt.spec.curves import AXES, HIGHEST_THZ, LOWEST_THZ, Curve, Table, curve
from linkopt.spec.records import PER_CHANNEL, Interval, Step, interval, number

DEFAULT_NOISE_FIGURE_DB = 5.0
IDEAL_KEYS = ("gain_ripple_db", "dynamic_gain_tilt", "tilt_band_thz")
"""The keys that shape an ideal amplifier's gain. A model takes their place."""
_NOISELESS_DB = -50.0
_TILT_SCALE_DB = 5.0
_PUMP_SCALE_SHARE = 0.5
_PUMPS = (0.001, 100_000)
_NOISE_REACH_THZ = 6.0
"""However wide a band is stated, ASE ends this far from the amplifier's channels."""

StatedBand = Annotated[Interval, interval(LOWEST_THZ, HIGHEST_THZ)]


class Amplifier(Element):
    """An amplifier at constant gain, output power or pump. With no model it is ideal."""

    type = "amplifier"
    block = AmplifierBlock

    model: Annotated[Any, PlainValidator(lambda model: models.model_reference(model))] = None
    """A `Make`, the name of a bundled model, or the path of a model file."""
    unit: str | None = None
    """Left out, it is the model's only unit, or else an unknown unit of the make."""
    gain_db: Annotated[float | None, number(-20, 60)] = None
    output_power_dbm: Annotated[float | None, number(-40, 40)] = None
    """The total of signal and noise."""
    pump_mw: Annotated[float | None, number(*_PUMPS)] = None
    pump_ma: Annotated[float | None, number(*_PUMPS)] = None
    tilt_db: Annotated[float, number(-20, 20)] = 0.0
    """Positive favors low frequencies."""
    noise_figure_db: Annotated[Curve | None, curve(-100, 100, AXES), PER_CHANNEL] = None
    """Left out, it is the learned one, or else 5 dB."""
    noise_figure_ripple_db: Offset = 0.0
    max_output_dbm: Annotated[float | None, number(-40, 100)] = None
    """Where it saturates: the gain falls so that the amplified input stays below this."""
    input_loss_db: Offset = 0.0
    output_loss_db: Offset = 0.0
    band_thz: StatedBand = None
    """It acts on these channels alone, and the others pass by it."""
    gain_ripple_db: Offset = 0.0
    dynamic_gain_tilt: Annotated[Curve | None, curve(-1000, 1000), PER_CHANNEL] = None
    """How far each channel's gain moves as the inversion changes."""
    tilt_band_thz: StatedBand = None
    """The band across which `tilt_db` is counted."""
    gain_range_db: Annotated[Interval, interval(-20, 120)] = None
    """What the device can be set to, like the next two. They bound the `optimize_` ranges."""
    output_power_range_dbm: Annotated[Interval, interval(-40, 100)] = None
    tilt_range_db: Annotated[Interval, interval(-20, 20)] = None
    optimize_gain_db: Annotated[Interval, interval(-20, 60)] = None
    optimize_output_power_dbm: Annotated[Interval, interval(-40, 40)] = None
    optimize_pump_mw: Annotated[Interval, interval(*_PUMPS)] = None
    optimize_pump_ma: Annotated[Interval, interval(*_PUMPS)] = None
    optimize_tilt_db: Annotated[Interval, interval(-20, 20)] = None
    gain_step_db: Step = None
    output_power_step_db: Step = None
    tilt_step_db: Step = None
    extrapolate_db: Annotated[float, number(0, 20)] = 0.0
    """The optimizer may go this much further beyond what was measured of its model."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, key) is not None for key in SETTING_MODES) != 1:
            raise ValueError(
                "give either `gain_db` or `output_power_dbm`, or one of `pump_mw` and `pump_ma`."
            )
        if any(getattr(self, f"optimize_{key}") for key in SETTING_MODES if key != self.setting):
            raise ValueError(f"it is set by `{self.setting}`, so use `optimize_{self.setting}`.")
        if self.constant_pump and self.model is None:
            raise ValueError(
                f"`{self.setting}` needs a `model` that was measured at constant pump."
            )
        if self.constant_pump and self.max_output_dbm is not None:
            raise ValueError("the pump already limits its output. Remove `max_output_dbm`.")
        if self.model is None and self.unit is not None:
            raise ValueError("`unit` needs a `model`. Add one, or remove the unit.")
        if self.model is not None:
            for key in IDEAL_KEYS:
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
    def constant_pump(self) -> bool:
        return SETTING_MODES[self.setting] == "pump"

    @property
    def setting(self) -> str:
        """The name of the value that it holds."""
        return next(key for key in SETTING_MODES if getattr(self, key) is not None)

    @property
    def title(self) -> str:
        return self.name or self.unit or ""

    @property
    def takes_unit(self) -> bool:
        return self.model is not None and self.unit is None

    @property
    def noise_table(self) -> Table | None:
        """The noise figure, if it is given over the gain or over the input."""
        figure = self.noise_figure_db
        return figure if type(figure) is Table and figure.axis != "frequency_thz" else None

    def load_make(self) -> Make | None:
        model = models.load_reference(self.model)
        return model and model.make_of(self.unit)

    def unit_of(self, make: Make) -> str | None:
        """The unit's name, or None for an unknown one."""
        units = make.info.units
        return units[0] if self.unit is None and len(units) == 1 else self.unit

    def is_unknown(self, context: ElementContext) -> bool:
        return context.make is not None and self.unit_of(context.make) is None

    def learns_noise(self, make: Make | None) -> bool:
        """Whether its noise figure is its model's."""
        return self.noise_figure_db is None and make is not None and make.info.has_noise_figure

    def saturation_dbm(self, make: Make | None) -> float | None:
        """The lower of the stated saturation and, at constant gain, the learned one."""
        learned_dbm = make.info.saturation_dbm if make and self.gain_db is not None else None
        return min((x for x in (self.max_output_dbm, learned_dbm) if x is not None), default=None)

    def channels_thz(self, channel_thz: np.ndarray) -> np.ndarray:
        return channel_thz[within(channel_thz, self.band_thz)] if self.band_thz else channel_thz

    def noise_band_thz(self, channel_thz: np.ndarray, make: Make | None) -> Band:
        measured_thz = make and make.info.band_of(self.unit)
        if not self.band_thz:
            return measured_thz or amplification.usual_band_thz(channel_thz)
        own_thz = self.channels_thz(channel_thz)
        if not len(own_thz):
            raise InputError("no channel lies in `band_thz`. Correct it, or remove the amplifier.")
        reach_thz = (own_thz[0] - _NOISE_REACH_THZ, own_thz[-1] + _NOISE_REACH_THZ)
        low_thz, high_thz = np.clip(self.band_thz, *measured_thz or reach_thz)
        return float(low_thz), float(high_thz)

    def bins(self, context: ElementContext) -> slice:
        """The bins that it acts on."""
        return context.grid.within(self.noise_band_thz(context.grid.channel_thz, context.make))

    def check(self, context: ElementContext) -> None:
        if make := context.make:
            if self.unit is not None:
                make.check_unit(self.unit)
            make.check_band(self.channels_thz(context.grid.channel_thz), self.unit)
            coverage.check_setting(make, self.setting)
        super().check(context)
        bands = _bands_side_by_side(context)
        if len(bands) > 1 and np.ptp(counts := np.sum(bands, axis=0)):
            odd = counts.argmax() if counts.min() else counts.argmin()
            raise InputError(
                f"the channel at {context.grid.channel_thz[odd]:g} THz lies in {counts[odd]} of "
                "the bands of the amplifiers here. Set `band_thz` so that each channel lies in one."
            )

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        """A noise figure that is learned reads 0 dB, and one that is tabulated its first value."""
        table = self.noise_table
        plain = self.model_copy(update={"noise_figure_db": None}) if table else self
        numbers = Element.numbers(plain, context)
        if "noise_figure_db" not in numbers:
            assumed_db = 0.0 if self.learns_noise(context.make) else DEFAULT_NOISE_FIGURE_DB
            figure_db = table.points()[1][0] if table else assumed_db
            numbers["noise_figure_db"] = context.grid.sample(figure_db)
        if context.make is not None:
            del numbers["gain_ripple_db"]
        return numbers

    def shifted(self, context: ElementContext, offsets: Mapping[str, np.ndarray]) -> Self:
        """The change of a learned or tabulated noise figure goes to its ripple."""
        offsets = dict(offsets)
        if "noise_figure_db" in offsets and (self.noise_table or self.learns_noise(context.make)):
            ripple_db = offsets.get("noise_figure_ripple_db", 0)
            offsets["noise_figure_ripple_db"] = ripple_db + offsets.pop("noise_figure_db")
        return super().shifted(context, offsets)

    def variables(self, context: ElementContext) -> Iterator[Variable]:
        """A setting moves no further beyond its measured range than it is stated."""
        moving = {variable.key: variable for variable in super().variables(context)}
        for measured in self._trusted(context):
            if variable := moving.get(measured.quantity):
                moving[variable.key] = measured.narrowed(variable, context.label)
            elif measured.is_setting:
                measured.check(getattr(self, measured.quantity), context.label)
        if context.make and "tilt" in context.make.blind_to:
            moving.pop("tilt_db", None)
        scales = {"tilt_db": _TILT_SCALE_DB}
        if self.constant_pump:
            scales[self.setting] = _PUMP_SCALE_SHARE * getattr(self, self.setting)
        for key, variable in moving.items():
            yield variable._replace(scale=scales.get(key, variable.scale))

    def limits(self, context: ElementContext) -> Iterator[Limit]:
        for measured in self._trusted(context):
            yield from measured.limits(context.label)
        if context.make:
            yield from coverage.shape_limits(context.make, context.label)
        if (bound_dbm := self.saturation_dbm(context.make)) is not None:
            text = f"{context.label}: saturation at {bound_dbm:.2f} dBm"
            yield Limit("demand_dbm", 1, bound_dbm, text)

    def review(
        self, context: ElementContext, readings: Readings
    ) -> Iterator[Diagnostic | TableRow]:
        totals = {key: float(readings[key]) for key in ("input_dbm", "output_dbm")}
        settings = {self.setting: getattr(self, self.setting), "tilt_db": self.tilt_db}
        yield TableRow("amplifiers", totals | settings)
        for measured in measured_ranges(context.make, self.setting):
            yield from measured.review((totals | settings)[measured.quantity])
        if context.make:
            yield from self._review_model(context, context.make, {**readings, **totals, **settings})
        yield from self._review_saturation(context, readings["demand_dbm"])
        yield from self._review_noise(context)
        bands = _bands_side_by_side(context)
        if bands and (missed := np.count_nonzero(np.sum(bands, axis=0) == 0)):
            yield Diagnostic("unamplified", f"it lets {missed} channel(s) pass by unamplified.")

    def _trusted(self, context: ElementContext) -> list[MeasuredRange]:
        ranges = measured_ranges(context.make, self.setting)
        strict = context.make is not None and not context.make.structured
        return [one._replace(extra_db=self.extrapolate_db, strict=strict) for one in ranges]

    def _review_model(
        self, context: ElementContext, make: Make, values: Readings
    ) -> Iterator[Diagnostic | TableRow]:
        unit, channel_thz = self.unit_of(make), self.channels_thz(context.grid.channel_thz)
        yield from coverage.review_model(make, unit, values, bool(self.optimize_tilt_db))
        if unit is not None and "unit" not in make.blind_to:
            yield from coverage.review_unit(make, unit, self.setting, values, channel_thz)

    def _review_saturation(
        self, context: ElementContext, demand_dbm: Scalar
    ) -> Iterator[Diagnostic]:
        saturation_dbm = self.saturation_dbm(context.make)
        if saturation_dbm is not None and demand_dbm > saturation_dbm + NOTICEABLE_DB:
            yield Diagnostic(
                "saturated",
                f"it saturates at {saturation_dbm:.2f} dBm, which is "
                f"{demand_dbm - saturation_dbm:.2f} dB less than its setting asks for.",
            )

    def _review_noise(self, context: ElementContext) -> Iterator[Diagnostic]:
        figure_db = self.noise_figure_db
        if figure_db is None and not self.learns_noise(context.make):
            yield Diagnostic(
                "assumed_noise_figure",
                f"it has no stated or learned noise figure, so {DEFAULT_NOISE_FIGURE_DB:g} dB is "
                "assumed. State `noise_figure_db`.",
            )
        if isinstance(figure_db, float) and _NOISELESS_DB < figure_db < 0:
            text = f"it states what no EDFA has: a noise figure of {figure_db:g} dB."
            yield Diagnostic("negative_noise_figure", text)


def _bands_side_by_side(context: ElementContext) -> list[Bool[Array, " channels"]]:
    """For the first of neighboring amplifiers that state a band: the channels of each of them."""

    def banded(element: Element) -> bool:
        return isinstance(element, Amplifier) and element.band_thz is not None

    if not banded(context.element) or (
        context.position and banded(context.elements[context.position - 1])
    ):
        return []
    channel_thz = context.grid.channel_thz
    group = takewhile(banded, context.elements[context.position :])
    return [np.isin(channel_thz, amplifier.channels_thz(channel_thz)) for amplifier in group]
