"""Amplifiers, ideal and learned."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from itertools import takewhile
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import PlainValidator, model_validator

from edfa_jax.errors import InputError
from edfa_jax.models.base import Drive, Make, Terms
from edfa_jax.units import photon_noise_mw, to_db, to_linear
from linkopt.elements import makes
from linkopt.elements.base import Element, Offset
from linkopt.elements.block import Block, Lottery, Numbers, Readings, Run, Site, static
from linkopt.elements.doubts import review_model
from linkopt.elements.offers import Entry, Limit, Remark, Variable
from linkopt.elements.ranges import NOTICEABLE_DB, Range, measured_ranges
from linkopt.physics import amplification
from linkopt.physics.arrays import Array, PerBin, Scalar
from linkopt.physics.grid import Band, Grid, within
from linkopt.physics.light import Light
from linkopt.spec.parts import (
    AXES,
    HIGHEST_THZ,
    LOWEST_THZ,
    PER_CHANNEL,
    Curve,
    Interval,
    Step,
    Table,
    curve,
    interval,
    number,
)

DEFAULT_NOISE_FIGURE_DB = 5.0
_NOISELESS_DB = -50.0
_UNLIMITED_DBM = 200.0
_FLOOR_MW = 1e-14
_TILT_STEP_DB = 5.0
_NOISE_REACH_THZ = 6.0
"""However wide a band is stated, ASE ends this far from the amplifier's channels."""

StatedBand = Annotated[Interval, interval(LOWEST_THZ, HIGHEST_THZ)]


class Stage(Block):
    """The block of an amplifier. A field that no amplifier of the kind needs is None."""

    band: PerBin = None
    """1 on the bins that it acts on, else 0."""
    entry: PerBin = None
    exit: PerBin = None
    setting_db: Float[Array, "*runs"] = None
    constant_power: Bool[Array, "*runs"] | None = None
    max_output_dbm: Float[Array, "*runs"] | None = None
    noise_mw: PerBin = None
    """ASE referred to the input, but for a learned noise figure or `noise_table`."""
    noise_table: amplification.NoiseTable | None = None

    # Ideal amplifiers:
    shape_db: PerBin | None = None
    dynamic_tilt: PerBin | None = None
    channels: PerBin | None = None
    """1 on its channels; it goes with `dynamic_tilt`."""

    # Learned amplifiers, whose makes' responses are `shared`:
    window: tuple[int, int] | None = static()
    tilt_db: Float[Array, "*runs"] | None = None
    make: Int[Array, "*runs"] | None = None
    terms: Terms = None
    learned_noise: Bool[Array, "*runs"] | None = None

    @classmethod
    def kind(cls, run: Run) -> Hashable:
        (site,) = run
        if site.make is None:
            return None
        window = site.element.bins(site)
        return window.start, window.stop, makes.family(site.make, _asked_thz(site))

    @classmethod
    def facts(cls, site: Site) -> Numbers:
        amplifier, grid = site.element, site.grid
        facts = {"gain_db": 0.0, "output_power_dbm": 0.0, "max_output_dbm": _UNLIMITED_DBM}
        if site.make is not None:
            return facts
        tilted_thz = amplifier.tilt_band_thz or amplifier.band_thz
        channel_thz = amplifier.channels_thz(grid.channel_thz)
        ramp = amplification.tilt_ramp(grid.frequency_thz, channel_thz, tilted_thz)
        return facts | {"ramp": ramp, "dynamic_gain_tilt": grid.sample(1.0)}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        sites = [site for (site,) in runs]
        amplifiers, first = [site.element for site in sites], sites[0]
        band = np.zeros((len(sites), len(first.grid.baud_gbd)))
        for row, site in zip(band, sites, strict=True):
            row[site.element.bins(site)] = 1
        tables = [amplifier.noise_table for amplifier in amplifiers]
        stage = cls(
            band=band,
            constant_power=_if_any([amplifier.constant_power for amplifier in amplifiers]),
            noise_table=amplification.stack_noise_tables(tables) if any(tables) else None,
        )
        if first.make is None:
            dynamic = any(amplifier.dynamic_gain_tilt for amplifier in amplifiers)
            return replace(stage, channels=band * first.grid.is_channel) if dynamic else stage
        window = first.element.bins(first)
        learned_noise = _if_any([site.element.learns_noise(site.make) for site in sites])
        stage = replace(stage, window=(window.start, window.stop), learned_noise=learned_noise)
        with jax.ensure_compile_time_eval():  # A link may first be built under `jit`.
            return replace(stage, **cls.learned(runs))

    @classmethod
    def learned(cls, runs: Sequence[Run]) -> dict[str, Any]:
        if runs[0][0].make is None:
            return {}
        members, frequency_thz = _members(runs), _asked_thz(runs[0][0])
        shared, make = makes.stack_responses(members, frequency_thz)
        return {"shared": shared, "make": make, "terms": makes.stack_terms(members, frequency_thz)}

    @classmethod
    def draw(cls, runs: Sequence[Run], lottery: Lottery) -> dict[str, Any]:
        if runs[0][0].make is None:
            return {}
        return {"terms": makes.draw_terms(_members(runs), _asked_thz(runs[0][0]), lottery)}

    def tuned(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        figure_db = numbers["noise_figure_db"] + numbers["noise_figure_ripple_db"]
        photons_mw = photon_noise_mw(grid.frequency_thz, grid.baud_gbd)[None]
        stage = replace(
            self,
            entry=to_linear(-numbers["input_loss_db"] * self.band),
            exit=to_linear(-numbers["output_loss_db"] * self.band - numbers["extra_loss_db"]),
            setting_db=numbers["gain_db"] + numbers["output_power_dbm"],
            max_output_dbm=numbers["max_output_dbm"],
            noise_mw=self.band * photons_mw * to_linear(figure_db),
        )
        if self.window:
            return replace(stage, tilt_db=numbers["tilt_db"])
        tilt_shape = numbers["ramp"]
        if self.channels is not None:
            dynamic = numbers["dynamic_gain_tilt"]
            tilt_shape = amplification.dynamic_tilt_shape(tilt_shape, dynamic, self.channels)
            stage = replace(stage, dynamic_tilt=dynamic)
        shape_db = numbers["gain_ripple_db"] + numbers["tilt_db"][:, None] * tilt_shape
        return replace(stage, shape_db=shape_db * self.band)

    def unclamped(self) -> Self:
        return replace(self, max_output_dbm=None)

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Its readings are totals between its input and output losses. `demand_dbm` is the output
        that its setting asks for, which saturation may deny."""
        power_mw = light.total_mw * self.entry * self.band
        input_dbm = to_db((power_mw + _FLOOR_MW).sum())
        constant_power = False if self.constant_power is None else self.constant_power
        offset_db = jnp.where(constant_power, 0, input_dbm)
        setting_db, demand_dbm = self.setting_db, self.setting_db + offset_db
        if self.max_output_dbm is not None:
            setting_db -= jnp.maximum(demand_dbm - self.max_output_dbm, 0)
        mean_gain_db = setting_db + offset_db - input_dbm

        if self.window:
            gain_db, noise_mw = self._ask(Drive(power_mw, setting_db, self.tilt_db, constant_power))
        else:
            shape = (self.shape_db, self.dynamic_tilt, self.channels)
            shape_db = amplification.ideal_shape_db(*shape, power_mw + _FLOOR_MW, input_dbm)
            gain_db, noise_mw = mean_gain_db + shape_db, self.noise_mw
        if self.noise_table is not None:
            own = light.lit * self.band
            channel_mw = (light.inband_mw * self.entry * own).sum() / jnp.maximum(own.sum(), 1)
            state = (mean_gain_db, input_dbm, to_db(channel_mw + _FLOOR_MW))
            rise_db = amplification.noise_rise_db(self.noise_table, state)
            noise_mw = noise_mw * to_linear(rise_db)

        light, gain = light.scaled(self.entry).with_ase(noise_mw), to_linear(gain_db * self.band)
        output_mw = (gain * self.band * light.total_mw + _FLOOR_MW).sum()
        if self.constant_power is not None:  # The control loop sees this amplifier's own ASE too.
            trim = jnp.where(constant_power, (gain * power_mw + _FLOOR_MW).sum() / output_mw, 1)
            gain, output_mw = jnp.where(self.band > 0, gain * trim, 1), output_mw * trim
        totals = {"input_dbm": input_dbm, "output_dbm": to_db(output_mw), "demand_dbm": demand_dbm}
        return light.scaled(gain * self.exit), totals

    def _ask(self, drive: Drive) -> tuple[PerBin, PerBin]:
        """The model's gain, and the ASE referred to the input."""
        assert self.window
        start, stop = self.window
        padding = (start, len(drive.input_mw) - stop)
        drive = drive._replace(input_mw=drive.input_mw[start:stop])
        response = jax.tree.map(lambda leaf: leaf[self.make if len(leaf) > 1 else 0], self.shared)
        gain_db = jnp.pad(response.gain_db(self.terms, drive), padding)
        if self.learned_noise is None:
            return gain_db, self.noise_mw
        figure_db = jnp.pad(response.noise_figure_db(self.terms, drive), padding)
        return gain_db, self.noise_mw * to_linear(jnp.where(self.learned_noise, figure_db, 0))


def _if_any(flags: Sequence[bool]) -> np.ndarray | None:
    return np.array(flags) if any(flags) else None


def _asked_thz(site: Site) -> np.ndarray:
    return site.grid.frequency_thz[site.element.bins(site)]


def _members(runs: Sequence[Run]) -> list[makes.Member]:
    return [
        makes.Member(site.make, site.element.unit_of(site.make)) for (site,) in runs if site.make
    ]


class Amplifier(Element):
    """An amplifier at constant gain or at constant output power. With no model it is ideal."""

    type = "amplifier"
    block = Stage

    model: Annotated[Any, PlainValidator(lambda model: makes.model_reference(model))] = None
    """A `Make`, the name of a bundled model, or the path of a model file."""
    unit: str | None = None
    """Left out, it is the model's only unit, or else an unknown unit of the make."""
    gain_db: Annotated[float | None, number(-20, 60)] = None
    output_power_dbm: Annotated[float | None, number(-40, 40)] = None
    """The total of signal and noise."""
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
    optimize_tilt_db: Annotated[Interval, interval(-20, 20)] = None
    gain_step_db: Step = None
    output_power_step_db: Step = None
    tilt_step_db: Step = None
    extrapolate_db: Annotated[float, number(0, 20)] = 0.0
    """The optimizer may go this much further beyond what was measured of its model."""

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
        return makes.load_reference(self.model)

    def unit_of(self, make: Make) -> str | None:
        """The unit's name, or None for an unknown one."""
        units = make.info.units
        return units[0] if self.unit is None and len(units) == 1 else self.unit

    def is_unknown(self, site: Site) -> bool:
        return site.make is not None and self.unit_of(site.make) is None

    def learns_noise(self, make: Make | None) -> bool:
        """Whether its noise figure is its model's."""
        return self.noise_figure_db is None and make is not None and make.info.has_noise_figure

    def saturation_dbm(self, make: Make | None) -> float | None:
        """The lower of the stated saturation and, at constant gain, the learned one."""
        learned_dbm = make.info.saturation_dbm if make and not self.constant_power else None
        return min((x for x in (self.max_output_dbm, learned_dbm) if x is not None), default=None)

    def channels_thz(self, channel_thz: np.ndarray) -> np.ndarray:
        return channel_thz[within(channel_thz, self.band_thz)] if self.band_thz else channel_thz

    def emits_thz(self, channel_thz: np.ndarray, make: Make | None) -> Band:
        if not self.band_thz:
            return make.info.band_thz if make else amplification.usual_band_thz(channel_thz)
        own_thz = self.channels_thz(channel_thz)
        if not len(own_thz):
            raise InputError("no channel lies in `band_thz`. Correct it, or remove the amplifier.")
        reach_thz = (own_thz[0] - _NOISE_REACH_THZ, own_thz[-1] + _NOISE_REACH_THZ)
        low_thz, high_thz = np.clip(self.band_thz, *make.info.band_thz if make else reach_thz)
        return float(low_thz), float(high_thz)

    def bins(self, site: Site) -> slice:
        """The bins that it acts on."""
        return site.grid.within(self.emits_thz(site.grid.channel_thz, site.make))

    def check(self, site: Site) -> None:
        if make := site.make:
            make.check_band(self.channels_thz(site.grid.channel_thz))
            if self.unit is not None:
                make.check_unit(self.unit)
            mode = "power" if self.constant_power else "gain"
            if mode not in make.info.ranges:
                other = "gain_db" if self.constant_power else "output_power_dbm"
                raise InputError(
                    f"the model was never measured at constant {mode}, so `{self.setting}` "
                    f"means nothing to it. Set `{other}`, or train on spectra in this mode."
                )
        super().check(site)
        bands = _bands_side_by_side(site)
        if len(bands) > 1 and np.ptp(counts := np.sum(bands, axis=0)):
            odd = counts.argmax() if counts.min() else counts.argmin()
            raise InputError(
                f"the channel at {site.grid.channel_thz[odd]:g} THz lies in {counts[odd]} of the "
                "bands of the amplifiers here. Set `band_thz` so that each channel lies in one."
            )

    def numbers(self, site: Site) -> dict[str, Any]:
        """A noise figure that is learned reads 0 dB, and one that is tabulated its first value."""
        table = self.noise_table
        plain = self.model_copy(update={"noise_figure_db": None}) if table else self
        numbers = Element.numbers(plain, site)
        if "noise_figure_db" not in numbers:
            assumed_db = 0.0 if self.learns_noise(site.make) else DEFAULT_NOISE_FIGURE_DB
            figure_db = table.points()[1][0] if table else assumed_db
            numbers["noise_figure_db"] = site.grid.sample(figure_db)
        if site.make is not None:
            del numbers["gain_ripple_db"]
        return numbers

    def shifted(self, site: Site, offsets: Mapping[str, np.ndarray]) -> Self:
        """The change of a learned or tabulated noise figure goes to its ripple."""
        offsets = dict(offsets)
        if "noise_figure_db" in offsets and (self.noise_table or self.learns_noise(site.make)):
            ripple_db = offsets.get("noise_figure_ripple_db", 0)
            offsets["noise_figure_ripple_db"] = ripple_db + offsets.pop("noise_figure_db")
        return super().shifted(site, offsets)

    def variables(self, site: Site) -> Iterator[Variable]:
        """A setting moves no further beyond its measured range than it is stated."""
        moving = {variable.key: variable for variable in super().variables(site)}
        for measured in self._trusted(site):
            if variable := moving.get(measured.quantity):
                moving[variable.key] = measured.narrowed(variable, site.label)
        for key, variable in moving.items():
            yield variable._replace(step=_TILT_STEP_DB) if key == "tilt_db" else variable

    def limits(self, site: Site) -> Iterator[Limit]:
        for measured in self._trusted(site):
            yield from measured.limits(site.label)
        if (bound_dbm := self.saturation_dbm(site.make)) is not None:
            text = f"{site.label}: saturation at {bound_dbm:.2f} dBm"
            yield Limit("demand_dbm", 1, bound_dbm, text)

    def review(self, site: Site, readings: Readings) -> Iterator[Remark | Entry]:
        totals = {key: float(readings[key]) for key in ("input_dbm", "output_dbm")}
        settings = {self.setting: getattr(self, self.setting), "tilt_db": self.tilt_db}
        yield Entry("amplifiers", totals | settings)
        for measured in measured_ranges(site.make, self.constant_power):
            yield from measured.review((totals | settings)[measured.quantity])
        yield from self._review_saturation(site, readings["demand_dbm"])
        yield from self._review_noise(site)
        yield from review_model(site.make, self.is_unknown(site))
        bands = _bands_side_by_side(site)
        if bands and (missed := np.count_nonzero(np.sum(bands, axis=0) == 0)):
            yield Remark(f"let {missed} channel(s) pass by unamplified.", gathered=True)

    def _trusted(self, site: Site) -> list[Range]:
        ranges = measured_ranges(site.make, self.constant_power)
        return [measured._replace(extra_db=self.extrapolate_db) for measured in ranges]

    def _review_saturation(self, site: Site, demand_dbm: Scalar) -> Iterator[Remark]:
        saturation_dbm = self.saturation_dbm(site.make)
        if saturation_dbm is not None and demand_dbm > saturation_dbm + NOTICEABLE_DB:
            yield Remark(
                f"it saturates at {saturation_dbm:.2f} dBm, which is "
                f"{demand_dbm - saturation_dbm:.2f} dB less than its setting asks for."
            )

    def _review_noise(self, site: Site) -> Iterator[Remark]:
        figure_db = self.noise_figure_db
        if figure_db is None and not self.learns_noise(site.make):
            text = f"have no stated or learned noise figure, so {DEFAULT_NOISE_FIGURE_DB:g} dB is"
            yield Remark(f"{text} assumed. State `noise_figure_db`.", gathered=True)
        if isinstance(figure_db, float) and _NOISELESS_DB < figure_db < 0:
            yield Remark(f"state what no EDFA has: a noise figure of {figure_db:g} dB.", True)


def _bands_side_by_side(site: Site) -> list[Bool[Array, " channels"]]:
    """For the first of neighboring amplifiers that state a band: the channels of each of them."""

    def banded(element: Element) -> bool:
        return isinstance(element, Amplifier) and element.band_thz is not None

    if not banded(site.element) or (site.place and banded(site.elements[site.place - 1])):
        return []
    channel_thz = site.grid.channel_thz
    group = takewhile(banded, site.elements[site.place :])
    return [np.isin(channel_thz, amplifier.channels_thz(channel_thz)) for amplifier in group]
