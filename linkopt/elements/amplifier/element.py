"""The amplifier as a user states it, with its checks, its limits and its warnings."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Bool
from pydantic import PlainValidator, model_validator

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.models.base import Make
from linkopt.elements.amplifier import coverage, models
from linkopt.elements.amplifier.block import AmplifierBlock
from linkopt.elements.amplifier.ranges import (
    NOTICEABLE_DB,
    SETTINGS,
    MeasuredRange,
    measured_ranges,
)
from linkopt.elements.base import Element, Offset
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.findings import TableRow
from linkopt.elements.impairments import Impairments, WithPolarization
from linkopt.elements.limits import Limit, Variable
from linkopt.physics import amplification
from linkopt.physics.arrays import Array, Scalar
from linkopt.physics.grid import Band, within
from linkopt.spec.curves import AXES, HIGHEST_THZ, LOWEST_THZ, Curve, Table, curve
from linkopt.spec.records import PER_CHANNEL, Interval, Step, interval, number

DEFAULT_NOISE_FIGURE_DB = 5.0
"""The noise figure that is assumed, with a warning. It is chosen as typical of a line EDFA."""
IDEAL_KEYS = ("gain_ripple_db", "dynamic_gain_tilt", "tilt_band_thz")
"""The keys that shape an ideal amplifier's gain. A model takes their place."""
_NOISELESS_DB = -50.0
"""A noise figure below this is taken to mean a noiseless amplifier, and draws no warning. It is
chosen far below any slip of a sign.
"""
_TILT_SCALE_DB = 5.0
"""The `Variable.scale` of a tilt. It is chosen larger than a gain's, since a tilt moves the
outer channels by only half of itself.
"""
_PUMP_SCALE_SHARE = 0.5
"""The `Variable.scale` of a pump, as a share of its stated value. It is chosen because half as
much pump again gives about 2 dB more output.
"""
_PUMP_LIMITS = (0.001, 100_000)
"""The pump settings that may be stated, in mW or mA. They are chosen wide, to refuse only slips."""
_NOISE_REACH_THZ = 6.0
"""However wide a band is stated, ASE ends this far from the amplifier's channels. It is chosen
as somewhat more than the width of the C band.
"""

StatedBand = Annotated[Interval, interval(LOWEST_THZ, HIGHEST_THZ)]
"""The type of a pair of a lowest and a highest frequency."""


class Amplifier(WithPolarization, Element):
    """An amplifier at constant gain, output power or pump. With no `model` it is ideal.

    Light meets the input loss, then ASE of h·f·B·NF is added, then the gain, then the output loss.
    State exactly one of `gain_db`, `output_power_dbm`, `output_channel_dbm`, `pump_mw` and
    `pump_ma`. A per-channel key takes one number, a list with one value for each channel, or a
    `Table` over frequency.

    Attributes:
        model: The learned model that gives each channel's gain: a bundled name, the path of a model
            file, a model object or a simulated `Bench`.
        unit: Which of the model's units it is. Left out, it is the model's only unit, or else an
            unknown unit of the make.
        gain_db: The gain that it holds, as the ratio of total output to total input.
        output_power_dbm: The total output power that it holds, signal and noise together.
        output_channel_dbm: The mean output power per channel that it holds. Its total output is
            this power times the number of lit channels in its band, or times one if none is lit.
        pump_mw, pump_ma: The pump power or pump current that it holds. This needs a model that was
            measured at constant pump.
        tilt_db: The tilt of the gain across the band. Positive favors low frequencies.
        tilt_sign: 1 if a positive tilt favors low frequencies on the device too, and -1 if it
            favors high ones there. No standard fixes this. It changes no prediction.
        noise_figure_db: The noise figure, per channel. A table may instead be over `gain_db`,
            `input_dbm` or `channel_input_dbm`. Left out, it is the model's, or else 5 dB.
        noise_figure_ripple_db: Added to the noise figure, per channel.
        noise_figure_slope, noise_figure_input_dbm: The noise figure rises by `noise_figure_slope`
            dB for each dB that the total input lies above `noise_figure_input_dbm`. Inputs more
            than 12 dB above or below that power count as 12 dB. State both.
        max_output_dbm: The output power at which it saturates. The gain falls so that the amplified
            input stays below this power. Its own noise comes on top.
        input_loss_db, output_loss_db: Attenuators at its ports, per channel.
        band_thz: The [lowest, highest] frequency that it acts on. Other channels pass by it, so two
            amplifiers in a row can serve the C and L bands.
        gain_ripple_db: An ideal amplifier's gain shape, per channel.
        dynamic_gain_tilt: How far an ideal amplifier's gain moves as the inversion changes, per
            channel, as in GNPy. Only its shape matters.
        tilt_band_thz: The [lowest, highest] frequency across which an ideal amplifier's tilt is
            counted. It defaults to `band_thz`, else the C band if that holds all the channels, else
            the outermost channels.
        gain_range_db, output_power_range_dbm, tilt_range_db: The [lowest, highest] that the device
            can be set to. They bound the `optimize_` ranges.
        optimize_gain_db, optimize_output_power_dbm, optimize_tilt_db: The [lowest, highest] within
            which the optimizer may move that setting. Left out, the setting stays.
        optimize_pump_mw, optimize_pump_ma: The [lowest, highest] within which the optimizer may
            move the pump.
        gain_step_db, output_power_step_db, tilt_step_db: The resolution of each setting. The
            optimizer gives whole multiples of it.
        output_channel_range_dbm, optimize_output_channel_dbm, output_channel_step_db: The device's
            range, the optimizer's range and the step of `output_channel_dbm`.
        extrapolate_db: How much further than usual the optimizer may go beyond the powers and
            settings that the model was measured at.
        name, device, component, tie, extra_loss_db: As for every `Element`.

    Raises:
        InputError: If the keys contradict each other, or a value is out of range. The model is
            read, and checked against the channels, when a `Link` is made.

    Example:
        >>> from linkopt import Channels, Link
        >>> ideal = Amplifier(gain_db=18, noise_figure_db=5)
        >>> link = Link(Channels(frequency_thz=[193.0]), [ideal])
        >>> round(float(link.propagate(-20).osnr_db[0]), 1)
        28.9
        >>> learned = Amplifier(model="lumentum-roadm20", unit="rdm1-co1-preamp", gain_db=18)
        >>> learned.setting
        'gain_db'
    """

    type = "amplifier"
    block = AmplifierBlock
    attenuators = ("input_loss_db", "output_loss_db")

    model: Annotated[Any, PlainValidator(lambda model: models.model_reference(model))] = None
    unit: str | None = None
    gain_db: Annotated[float | None, number(-20, 60)] = None
    output_power_dbm: Annotated[float | None, number(-40, 40)] = None
    output_channel_dbm: Annotated[float | None, number(-40, 40)] = None
    pump_mw: Annotated[float | None, number(*_PUMP_LIMITS)] = None
    pump_ma: Annotated[float | None, number(*_PUMP_LIMITS)] = None
    tilt_db: Annotated[float, number(-20, 20)] = 0.0
    tilt_sign: Literal[1, -1] | None = None
    noise_figure_db: Annotated[Curve | None, curve(-100, 100, AXES), PER_CHANNEL] = None
    noise_figure_ripple_db: Offset = 0.0
    noise_figure_slope: Annotated[float | None, number(-3, 3)] = None
    noise_figure_input_dbm: Annotated[float | None, number(-120, 60)] = None
    max_output_dbm: Annotated[float | None, number(-40, 100)] = None
    input_loss_db: Offset = 0.0
    output_loss_db: Offset = 0.0
    band_thz: StatedBand = None
    gain_ripple_db: Offset = 0.0
    dynamic_gain_tilt: Annotated[Curve | None, curve(-1000, 1000), PER_CHANNEL] = None
    tilt_band_thz: StatedBand = None
    gain_range_db: Annotated[Interval, interval(-20, 120)] = None
    output_power_range_dbm: Annotated[Interval, interval(-40, 100)] = None
    output_channel_range_dbm: Annotated[Interval, interval(-40, 100)] = None
    tilt_range_db: Annotated[Interval, interval(-20, 20)] = None
    optimize_gain_db: Annotated[Interval, interval(-20, 60)] = None
    optimize_output_power_dbm: Annotated[Interval, interval(-40, 40)] = None
    optimize_output_channel_dbm: Annotated[Interval, interval(-40, 40)] = None
    optimize_pump_mw: Annotated[Interval, interval(*_PUMP_LIMITS)] = None
    optimize_pump_ma: Annotated[Interval, interval(*_PUMP_LIMITS)] = None
    optimize_tilt_db: Annotated[Interval, interval(-20, 20)] = None
    gain_step_db: Step = None
    output_power_step_db: Step = None
    output_channel_step_db: Step = None
    tilt_step_db: Step = None
    extrapolate_db: Annotated[float, number(0, 20)] = 0.0

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        """Require exactly one setting, and refuse keys that do not go with it or with the model."""
        if sum(getattr(self, key) is not None for key in SETTINGS) != 1:
            raise ValueError(
                "give either `gain_db` or `output_power_dbm`, or one of `output_channel_dbm`, "
                "`pump_mw` and `pump_ma`."
            )
        if any(getattr(self, f"optimize_{key}") for key in SETTINGS if key != self.setting):
            raise ValueError(f"it is set by `{self.setting}`, so use `optimize_{self.setting}`.")
        if self.constant_pump and self.model is None:
            raise ValueError(
                f"`{self.setting}` needs a `model` that was measured at constant pump."
            )
        if self.constant_pump and self.max_output_dbm is not None:
            raise ValueError("the pump already limits its output. Remove `max_output_dbm`.")
        if (self.noise_figure_slope is None) != (self.noise_figure_input_dbm is None):
            raise ValueError("state both `noise_figure_slope` and `noise_figure_input_dbm`.")
        if self.model is None and self.unit is not None:
            raise ValueError("`unit` needs a `model`. Add one, or remove the unit.")
        if self.model is not None:
            for key in IDEAL_KEYS:
                if getattr(self, key):
                    raise ValueError(
                        f"`{key}` is for ideal amplifiers, and this amplifier gets its gain shape "
                        f"from its `model`. Remove `{key}` or `model`."
                    )
        if self.tilt_band_thz and self.tilt_band_thz[0] == self.tilt_band_thz[1]:
            raise ValueError("`tilt_band_thz` needs two different frequencies.")
        return self

    @property
    def constant_power(self) -> bool:
        """Whether it holds its output, in total or per channel, rather than its gain."""
        return SETTINGS[self.setting] == "power"

    @property
    def constant_pump(self) -> bool:
        """Whether it holds its pump's power or current."""
        return SETTINGS[self.setting] == "pump"

    @property
    def setting(self) -> str:
        """The key of the value that it holds, such as "gain_db"."""
        return next(key for key in SETTINGS if getattr(self, key) is not None)

    @property
    def title(self) -> str:
        """Its `name`, or else its `unit`, for messages. It may be empty."""
        return self.name or self.unit or ""

    @property
    def takes_unit(self) -> bool:
        """Whether `repeat` may give it one of its `units`: it has a model, and names no unit."""
        return self.model is not None and self.unit is None

    @property
    def noise_table(self) -> Table | None:
        """The noise figure's table if that is over the gain or the input, and otherwise None."""
        figure = self.noise_figure_db
        return figure if type(figure) is Table and figure.axis != "frequency_thz" else None

    def load_make(self) -> Make | None:
        """Load its model, or give None for an ideal one. Of several makes, it takes its unit's."""
        model = models.load_reference(self.model)
        return model and model.make_of(self.unit)

    def unit_of(self, make: Make) -> str | None:
        """The name of the unit that this amplifier is, or None for an unknown one.

        Args:
            make: Its model.
        """
        units = make.info.units
        return units[0] if self.unit is None and len(units) == 1 else self.unit

    def is_unknown(self, context: ElementContext) -> bool:
        """Whether it has a model but is none of that model's measured units.

        Args:
            context: The amplifier in its link.
        """
        return context.make is not None and self.unit_of(context.make) is None

    def learns_noise(self, make: Make | None) -> bool:
        """Whether its noise figure comes from its model.

        Args:
            make: Its model, or None.
        """
        return self.noise_figure_db is None and make is not None and make.info.has_noise_figure

    def saturation_dbm(self, make: Make | None) -> float | None:
        """The output at which it saturates, or None if it does not.

        That is the lower of `max_output_dbm` and, at constant gain, the model's own saturation.

        Args:
            make: Its model, or None.
        """
        learned_dbm = make.info.saturation_dbm if make and self.gain_db is not None else None
        return min((x for x in (self.max_output_dbm, learned_dbm) if x is not None), default=None)

    def channels_thz(self, channel_thz: np.ndarray) -> np.ndarray:
        """The frequencies of the channels in `band_thz`, or all of them if that is left out.

        Args:
            channel_thz: The link's channels, ascending, (channels,).
        """
        return channel_thz[within(channel_thz, self.band_thz)] if self.band_thz else channel_thz

    def impairments(self, context: ElementContext) -> Impairments:
        """Its PMD and PDL, on the channels that it acts on.

        Args:
            context: The element in its link.
        """
        own, channel_thz = super().impairments(context), context.grid.channel_thz
        acts = np.isin(channel_thz, self.channels_thz(channel_thz))
        return own._replace(pmd_ps=own.pmd_ps * acts, pdl_db=own.pdl_db * acts)

    def noise_band_thz(self, channel_thz: np.ndarray, make: Make | None) -> Band:
        """The lowest and highest frequency at which it amplifies and emits ASE.

        That is its model's band or else the usual C or L band, unless `band_thz` states another.

        Args:
            channel_thz: The link's channels, ascending, (channels,).
            make: Its model, or None.

        Raises:
            InputError: If no channel lies in `band_thz`.
        """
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
        """The bins of the link's grid that it amplifies and emits noise in.

        Args:
            context: The amplifier in its link.
        """
        return context.grid.within(self.noise_band_thz(context.grid.channel_thz, context.make))

    def check(self, context: ElementContext) -> None:
        """Check the amplifier against its model, and against any that serve other bands beside it.

        Args:
            context: The amplifier in its link.

        Raises:
            InputError: If the model lacks the unit, the channels or the control mode, or if the
                bands of neighboring amplifiers overlap or leave a channel out.
        """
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
                "the bands of the amplifiers that work side by side here. Set `band_thz` so that "
                "each channel lies in one."
            )

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        """The amplifier's values that take gradients, by key.

        A noise figure that is learned reads 0 dB here. One that is tabulated over the gain or the
        input reads its first value. A change to either is added to the true figure.

        Args:
            context: The amplifier in its link.
        """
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
        """A copy with offsets added to some of its numbers.

        The offset of a learned or tabulated noise figure goes to `noise_figure_ripple_db`.

        Args:
            context: The amplifier in its link.
            offsets: What to add, with the keys, units and shapes of `numbers`.
        """
        offsets = dict(offsets)
        if "noise_figure_db" in offsets and (self.noise_table or self.learns_noise(context.make)):
            ripple_db = offsets.get("noise_figure_ripple_db", 0)
            offsets["noise_figure_ripple_db"] = ripple_db + offsets.pop("noise_figure_db")
        return super().shifted(context, offsets)

    def device_settings(
        self, context: ElementContext, launch_dbm: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Its settings, with the tilt in the device's own sign if that is stated.

        Args:
            context: The amplifier in its link.
            launch_dbm: The link's launch, (channels,).
        """
        tilt_db = np.asarray(self.tilt_db * (self.tilt_sign or 1))
        return self.adjustable(context) | {"tilt_db": tilt_db}

    def variables(self, context: ElementContext) -> Iterator[Variable]:
        """Yield the settings that the optimizer may move.

        With a model, each stays near its measured range, or goes no further out than it is stated.

        Args:
            context: The amplifier in its link.
        """
        moving = {variable.key: variable for variable in super().variables(context)}
        for measured in self._trusted_ranges(context):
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
        """Yield the bounds that keep it out of saturation, and near what its model has seen.

        Args:
            context: The amplifier in its link.
        """
        for measured in self._trusted_ranges(context):
            stays = measured.held and not self.optimize_output_channel_dbm
            if measured.strict or not stays:
                yield from measured.limits(context.label)
        if context.make:
            yield from coverage.shape_limits(context.make, context.label)
        if (bound_dbm := self.saturation_dbm(context.make)) is not None:
            text = f"{context.label}: saturation at {bound_dbm:.2f} dBm"
            yield Limit("demand_dbm", 1, bound_dbm, text)

    def review(
        self, context: ElementContext, readings: Readings
    ) -> Iterator[Diagnostic | TableRow]:
        """Yield its rows of a result's tables, and warnings of its ranges, saturation and noise.

        Args:
            context: The amplifier in its link.
            readings: What it read under the link's launch, by name.
        """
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

    def _trusted_ranges(self, context: ElementContext) -> list[MeasuredRange]:
        """The model's measured ranges, widened by `extrapolate_db`, for the optimizer to keep
        to.
        """
        ranges = measured_ranges(context.make, self.setting)
        strict = context.make is not None and not context.make.structured
        return [one._replace(extra_db=self.extrapolate_db, strict=strict) for one in ranges]

    def _review_model(
        self, context: ElementContext, make: Make, values: Readings
    ) -> Iterator[Diagnostic | TableRow]:
        """Warn where the model, or this unit of it, was not measured as it is used."""
        unit, channel_thz = self.unit_of(make), self.channels_thz(context.grid.channel_thz)
        yield from coverage.review_model(make, unit, values, bool(self.optimize_tilt_db))
        if unit is not None and "unit" not in make.blind_to:
            yield from coverage.review_unit(make, unit, self.setting, values, channel_thz)
        if self.learns_noise(make):
            yield from coverage.review_noise_figure(make, unit, values)

    def _review_saturation(
        self, context: ElementContext, demand_dbm: Scalar
    ) -> Iterator[Diagnostic]:
        """Warn if the output that the setting asks for, `demand_dbm`, is past saturation."""
        saturation_dbm = self.saturation_dbm(context.make)
        if saturation_dbm is not None and demand_dbm > saturation_dbm + NOTICEABLE_DB:
            yield Diagnostic(
                "saturated",
                f"it saturates at {saturation_dbm:.2f} dBm, which is "
                f"{demand_dbm - saturation_dbm:.2f} dB less than its setting asks for.",
            )

    def _review_noise(self, context: ElementContext) -> Iterator[Diagnostic]:
        """Warn of a noise figure that had to be assumed, or that cannot be right."""
        figure_db = self.noise_figure_db
        if figure_db is None and not self.learns_noise(context.make):
            yield Diagnostic(
                "assumed_noise_figure",
                f"it has no stated or learned noise figure, so {DEFAULT_NOISE_FIGURE_DB:g} dB is "
                "assumed. State `noise_figure_db`.",
            )
        if isinstance(figure_db, float) and _NOISELESS_DB < figure_db < 0:
            text = f"check `noise_figure_db`, since no EDFA has a noise figure of {figure_db:g} dB."
            yield Diagnostic("negative_noise_figure", text)


def _bands_side_by_side(context: ElementContext) -> list[Bool[Array, " channels"]]:
    """The channels of each amplifier in a group that serves several bands, such as C and L.

    Such a group is consecutive amplifiers that state `band_thz`. Only its first gets the masks, so
    that the group is checked once. Any other amplifier gets an empty list.
    """

    def banded(element: Element) -> bool:
        return isinstance(element, Amplifier) and element.band_thz is not None

    if not banded(context.element) or (
        context.position and banded(context.elements[context.position - 1])
    ):
        return []
    channel_thz = context.grid.channel_thz
    group = takewhile(banded, context.elements[context.position :])
    return [np.isin(channel_thz, amplifier.channels_thz(channel_thz)) for amplifier in group]
