"""Fibers, with their splices and Raman pumps."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Self

import numpy as np
from pydantic import model_validator

from edfa_jax.errors import Diagnostic, Error, InputError
from edfa_jax.units import LIGHT_M_PER_S, nm_to_thz, thz_to_nm, to_db
from linkopt.elements.base import Element, Offset, as_curve
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.fiber.effects.nonlinear import BREAKDOWN_SHARE
from linkopt.elements.fiber.parts import MAX_PUMP_MW, LumpedLoss, Pump, RamanGain
from linkopt.elements.fiber.span import Span, span_fibers, span_places
from linkopt.elements.findings import Finding, TableRow
from linkopt.elements.impairments import Impairments, WithPolarization
from linkopt.elements.limits import Limit, Variable, conflict
from linkopt.physics import silica
from linkopt.physics.arrays import PerBin
from linkopt.physics.raman.gain import SILICA, Medium
from linkopt.physics.silica import REFERENCE_NM
from linkopt.spec.curves import Curve, Table, curve
from linkopt.spec.records import PER_CHANNEL, Step, number, record, records

_DISPERSION = ("dispersion_ps_nm_km", "dispersion_slope_ps_nm2_km")
_FLAT_LOSS_THZ = (184.5, 197.0)
"""The widest C and L bands in use. Silica's loss stays within 8% of its least across them."""
_REFERENCE_THZ = nm_to_thz(REFERENCE_NM)
_PUMP_POWER = "pump_power_mw"
_LARGEST_AREA_UM2 = 5000.0
"""Such a fiber has next to no nonlinearity, as a hollow core has."""
_GROUP_INDEX = 1.468
"""That of standard fiber at 1550 nm, from data sheets."""
_STOKES_THRESHOLD = 16.0
"""In nepers of Raman gain. Spontaneous light then grows as strong as its pump (Smith, 1972)."""
_PUMP_MW_PER_DB = 20.0
"""So much pump power counts as one dB in the limit on its total. Chosen to be comparable with the
limits in dB: it moves the gain by about half a dB."""
_PUMP_SCALE_MW = 400.0
"""One pump makes up for another, so an optimum is this wide although a few mW move the gain."""


class Fiber(WithPolarization, Element):
    """A length of fiber. The defaults are those of standard single-mode fiber.

    Fibers that follow each other, with only attenuators between, make one span. A per-channel key
    takes one number, a list with one value for each channel, or a `Table` over frequency.

    Attributes:
        length_km: Its length.
        loss_db_per_km: Its loss, per channel. Left out, it is 0.2 in the C and L bands, and follows
            silica's loss curve beyond them.
        dispersion_ps_nm_km: Its dispersion, per channel. One number holds at 1550 nm.
        dispersion_slope_ps_nm2_km: The slope of its dispersion. Left out, β2 is the same for all
            channels.
        effective_area_um2: Its effective area at 1550 nm. Left out, it is the one that
            `gamma_per_w_km` implies, or else 83.
        gamma_per_w_km: Its nonlinear coefficient at 1550 nm, in 1/(W·km). Left out, it is that of
            silica over the effective area.
        extra_interference_db: A correction in dB to its nonlinear interference, which a calibration
            fits.
        pmd_ps_sqrt_km: Its coefficient of polarization-mode dispersion. The default is half the
            most that G.652.D allows. Any `pmd_ps` comes on top, in quadrature.
        input_loss_db, output_loss_db: The losses of its connectors, per channel.
        lumped_losses: Splices and connectors along it.
        raman_gain: Its own Raman gain. Left out, it is that of silica over the effective area.
        raman_strength: A factor on all its Raman gain.
        gawbs_strength: A factor on its guided-acoustic-wave scattering.
        pumps: Its Raman pumps.
        pump_efficiency: A factor on the power of its pumps.
        pump_loss_db_per_km: Its loss at the pumps. Left out, it follows silica's loss curve from
            `loss_db_per_km`.
        max_total_pump_mw: The most that the optimizer gives its pumps together.
        pump_power_step_mw: The resolution of its pumps' powers. The optimizer gives whole multiples
            of it.
        temperature_k: Its temperature, which sets the pumps' spontaneous noise.

    Raises:
        InputError: If a value is out of range, or a lumped loss lies past its end.

    Example:
        >>> from linkopt import Channels, Link
        >>> link = Link(Channels(frequency_thz=[193.4]), [Fiber(length_km=80)])
        >>> round(float(link.propagate(0).signal_dbm[0]), 1)
        -16.0
    """

    type = "fiber"
    block = Span
    without_gradient = WithPolarization.without_gradient | {"pmd_ps_sqrt_km"}

    length_km: Annotated[float, number(0, 1000)]
    loss_db_per_km: Annotated[Curve, curve(0.001, 1000), PER_CHANNEL] = 0.2
    dispersion_ps_nm_km: Annotated[Curve, curve(-500, 500), PER_CHANNEL] = 16.7
    dispersion_slope_ps_nm2_km: Annotated[float | None, number(-5, 5)] = None
    effective_area_um2: Annotated[float, number(1, _LARGEST_AREA_UM2)] = silica.STANDARD_AREA_UM2
    gamma_per_w_km: Annotated[float | None, number(1e-5, 100)] = None
    extra_interference_db: Annotated[float, number(-30, 30)] = 0.0
    pmd_ps_sqrt_km: Annotated[float, number(0, 100)] = 0.1
    input_loss_db: Offset = 0.0
    output_loss_db: Offset = 0.0
    lumped_losses: Annotated[tuple[LumpedLoss, ...], records(LumpedLoss)] = ()
    raman_gain: Annotated[RamanGain | None, record(RamanGain)] = None
    raman_strength: Annotated[float, number(0, 10)] = 1.0
    gawbs_strength: Annotated[float, number(0, 10)] = 1.0
    pumps: Annotated[tuple[Pump, ...], records(Pump)] = ()
    pump_efficiency: Annotated[float, number(0, 10)] = 1.0
    pump_loss_db_per_km: Annotated[float | None, number(0.01, 1000)] = None
    max_total_pump_mw: Annotated[float | None, number(0, 10 * MAX_PUMP_MW)] = None
    pump_power_step_mw: Step = None
    temperature_k: Annotated[float, number(150, 500)] = 298.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse values in the wrong unit, and values that contradict each other."""
        if isinstance(self.dispersion_ps_nm_km, float) and 0 < abs(self.dispersion_ps_nm_km) < 1e-3:
            raise ValueError("`dispersion_ps_nm_km` looks like s/m². Multiply it by a million.")
        sloped = self.dispersion_slope_ps_nm2_km is not None
        if sloped and not isinstance(self.dispersion_ps_nm_km, float):
            raise ValueError(
                "a table of dispersion already gives the slope. Remove the key that states the "
                "dispersion's slope."
            )
        if any(lump.position_km > self.length_km for lump in self.lumped_losses):
            raise ValueError("one of `lumped_losses` lies past `length_km`. Check `position_km`.")
        return self

    @property
    def distance_km(self) -> float:
        return self.length_km

    @property
    def area_um2(self) -> float:
        """`effective_area_um2` or, where only `gamma_per_w_km` is stated, what that implies."""
        if self.gamma_per_w_km is None or "effective_area_um2" in self.model_fields_set:
            return self.effective_area_um2
        return min(silica.GAMMA_UM2_PER_W_KM / self.gamma_per_w_km, _LARGEST_AREA_UM2)

    @property
    def medium(self) -> Medium:
        """The Raman gain of its glass, against the offset from a pump."""
        return self.raman_gain.medium(self.area_um2) if self.raman_gain else SILICA

    def pumped(self, direction: str) -> bool:
        """Whether it has a pump of one direction.

        Args:
            direction: "forward" or "backward".
        """
        return any(pump.direction == direction for pump in self.pumps)

    def lumps(self) -> np.ndarray:
        """Two rows: the positions of the lumped losses in km, ascending, and their dB."""
        pairs = sorted((lump.position_km, lump.loss_db) for lump in self.lumped_losses)
        return np.reshape(pairs, (-1, 2)).T

    def loss_curve(self, context: ElementContext) -> Curve:
        """`loss_db_per_km` or, where that is left out, the loss of standard fiber.

        Args:
            context: Any element of its link.
        """
        channel_thz = context.grid.channel_thz
        nearest_thz = channel_thz.clip(*_FLAT_LOSS_THZ)
        if (
            self.is_loss_stated
            or not context.physics.whole_band
            or (nearest_thz == channel_thz).all()
        ):
            return self.loss_db_per_km
        return tuple(self.loss_db_per_km * silica.loss_ratio(channel_thz, nearest_thz))

    def loss_at_pumps(self, pump_thz: np.ndarray, context: ElementContext) -> np.ndarray:
        """The dB/km at pumps, unless `pump_loss_db_per_km` states it.

        Beyond the frequencies at which the loss is stated, it follows silica's loss curve. One
        number holds at 1550 nm, unless the channels lie outside the C and L bands. Under GNPy's
        conventions the loss stays level instead.

        Args:
            pump_thz: The pumps' frequencies.
            context: Any element of its link.
        """
        loss, channel_thz = self.loss_db_per_km, context.grid.channel_thz
        if isinstance(loss, Table):
            points = loss.points()
        elif isinstance(loss, tuple):
            points = channel_thz, np.array(loss)
        else:
            low_thz, high_thz = _FLAT_LOSS_THZ
            outside = channel_thz[0] > high_thz or channel_thz[-1] < low_thz
            known_thz = channel_thz.mean() if outside and self.is_loss_stated else _REFERENCE_THZ
            points = np.array([known_thz]), np.array([loss])
        nearest_thz = pump_thz.clip(points[0][0], points[0][-1])
        ratio = silica.loss_ratio(pump_thz, nearest_thz) if context.physics.whole_band else 1
        return np.interp(pump_thz, *points) * ratio

    @property
    def is_loss_stated(self) -> bool:
        """Whether `loss_db_per_km` was given."""
        return "loss_db_per_km" in self.model_fields_set

    def dispersion_wavelength_nm(self, context: ElementContext) -> PerBin:
        """The wavelength at which each bin's dispersion holds.

        Args:
            context: Any element of its link.
        """
        if self.dispersion_slope_ps_nm2_km is None and isinstance(self.dispersion_ps_nm_km, Real):
            return context.grid.sample(REFERENCE_NM)
        return thz_to_nm(context.grid.frequency_thz)

    def dispersion_on_bins(self, context: ElementContext) -> PerBin:
        """Its dispersion in ps/(nm·km), at each bin's `dispersion_wavelength_nm`.

        Args:
            context: Any element of its link.
        """
        offset_nm = self.dispersion_wavelength_nm(context) - REFERENCE_NM
        sloped = (self.dispersion_slope_ps_nm2_km or 0) * offset_nm
        return context.grid.sample(self.dispersion_ps_nm_km) + sloped

    def impairments(self, context: ElementContext) -> Impairments:
        own = super().impairments(context)
        return own._replace(
            dispersion_ps_nm=self.length_km
            * context.grid.on_channels(self.dispersion_on_bins(context)),
            pmd_ps=np.hypot(own.pmd_ps, self.pmd_ps_sqrt_km * np.sqrt(self.length_km)),
            latency_ms=self.length_km * _GROUP_INDEX / LIGHT_M_PER_S * 1e6,
        )

    def check(self, context: ElementContext) -> None:
        super().check(context)
        if self.pumps and not context.physics.raman:
            raise InputError("`pumps` need Raman scattering. Remove `raman = false` in [physics].")
        for pump in self.pumps:
            hit = (
                abs(context.grid.channel_thz - pump.frequency_thz)
                < context.grid.on_channels(context.grid.baud_gbd) / 2e3
            )
            if hit.any():
                raise InputError(
                    f"the pump at {pump.frequency_thz:g} THz lies in a channel. Move it."
                )

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        numbers = super().numbers(context)
        numbers["loss_db_per_km"] = context.grid.sample(self.loss_curve(context))
        numbers["effective_area_um2"] = self.area_um2
        for key in ("max_total_pump_mw", "pump_power_step_mw"):
            numbers.pop(key, None)
        if self.pumps:
            numbers[_PUMP_POWER] = np.array([pump.power_mw for pump in self.pumps])
        return numbers

    def settings(self, context: ElementContext) -> dict[str, np.ndarray]:
        return {_PUMP_POWER: self.numbers(context)[_PUMP_POWER]} if self.pumps else {}

    def setting_thz(self, context: ElementContext, key: str) -> np.ndarray:
        return np.array([pump.frequency_thz for pump in self.pumps])

    def with_values(self, values: Mapping[str, Any]) -> Self:
        values = dict(values)
        if _PUMP_POWER in values:
            pairs = zip(self.pumps, values.pop(_PUMP_POWER), strict=True)
            values["pumps"] = [pump.replace(power_mw=max(mw, 0.0)) for pump, mw in pairs]
        return super().with_values(values)

    def shifted(self, context: ElementContext, offsets: Mapping[str, np.ndarray]) -> Self:
        """A copy with offsets added to its numbers. Its pumps' loss follows that of the bins.

        Args:
            context: This fiber in its link.
            offsets: By key, what to add.
        """
        fiber = self._shifted_dispersion(context, offsets)
        if not (self.pumps and "loss_db_per_km" in offsets):
            return fiber
        bin_thz, pump_thz = context.grid.frequency_thz, self.setting_thz(context, _PUMP_POWER)
        old, new = (each.numbers(context)["loss_db_per_km"] for each in (self, fiber))
        at_pumps = self.loss_at_pumps(pump_thz, context) * np.interp(pump_thz, bin_thz, new / old)
        if np.allclose(at_pumps, fiber.loss_at_pumps(pump_thz, context)):
            return fiber
        points = dict(zip(np.r_[pump_thz, bin_thz], np.r_[at_pumps, new].round(7), strict=True))
        table = Table(frequency_thz=tuple(points), value=tuple(points.values()))
        return fiber.replace(loss_db_per_km=table)

    def _shifted_dispersion(
        self, context: ElementContext, offsets: Mapping[str, np.ndarray]
    ) -> Self:
        """Dispersion that now varies by channel becomes the table that gives the same β2."""
        if not np.ptp(offsets.get(_DISPERSION[0], 0)):
            return super().shifted(context, offsets)
        numbers, held_nm = self.numbers(context), self.dispersion_wavelength_nm(context)
        dispersion, slope = (numbers.get(key, 0) + offsets.get(key, 0) for key in _DISPERSION)
        dispersion = dispersion + slope * (held_nm - REFERENCE_NM)
        table = as_curve(
            context, dispersion * (held_nm / thz_to_nm(context.grid.frequency_thz)) ** 2
        )
        others = {key: offset for key, offset in offsets.items() if key not in _DISPERSION}
        values = dict(zip(_DISPERSION, (table, None), strict=True))
        return super().shifted(context, others).replace(**values)

    def variables(self, context: ElementContext) -> Iterator[Variable]:
        yield from super().variables(context)
        if not self._has_free_pumps():
            return
        given = self.numbers(context)[_PUMP_POWER]
        low, high = np.array([p.optimize_power_mw or (p.power_mw,) * 2 for p in self.pumps]).T
        if self.max_total_pump_mw is not None and low.sum() > self.max_total_pump_mw:
            raise conflict(
                f"{context.label}: its pumps take at least {low.sum():g} mW, against "
                f"`max_total_pump_mw` = {self.max_total_pump_mw:g}"
            )
        name, step_mw = f"{context.label}: a pump at the", self.pump_power_step_mw or 0.0
        texts = f"{name} bottom of its range", f"{name} top of its range"
        yield Variable(_PUMP_POWER, given, low, high, _PUMP_SCALE_MW, texts, step_mw)

    def limits(self, context: ElementContext) -> Iterator[Limit]:
        if context.physics.nonlinear and span_places(context)[-1] == context.position:
            text = f"{context.label}: powers low enough for the interference model to hold"
            yield Limit("interference_db", 1, to_db(BREAKDOWN_SHARE), text)
        if self._has_free_pumps() and self.max_total_pump_mw is not None:
            text = f"{context.label}: pumps of at most {self.max_total_pump_mw:g} mW in all"
            yield Limit("pump_total_mw", 1, self.max_total_pump_mw, text, per_db=_PUMP_MW_PER_DB)

    def _has_free_pumps(self) -> bool:
        """Whether the optimizer may move any of its pumps."""
        return any(pump.optimize_power_mw for pump in self.pumps)

    def review(self, context: ElementContext, readings: Readings) -> Iterator[Finding]:
        pumped, share = "pumps_mw" in readings, readings.get("interference", 0)
        if pumped and not np.isfinite(readings["pumps_mw"]).all():
            raise Error(
                f"{context.label}: the powers of the pumps and the channels in this span did not "
                "converge. Lower the pumps' power or the launch, and check the fiber's Raman gain."
            )
        if np.max(share) > BREAKDOWN_SHARE:
            raise InputError(
                "at this power the nonlinear interference model breaks down; over "
                f"{BREAKDOWN_SHARE:.0%} of a channel would turn into noise in this one span. "
                f"Lower the launch, or the {'pumps' if pumped else 'gains before it'}."
            )
        yield from self._review_loss(context)
        if pumped and span_places(context)[-1] == context.position:
            yield from _review_pumps(context, readings)

    def _review_loss(self, context: ElementContext) -> Iterator[Diagnostic]:
        """A warning where GNPy's conventions flatter the pumps' loss."""
        level = self.pump_loss_db_per_km is None and not isinstance(self.loss_db_per_km, Table)
        if self.pumps and level and not context.physics.whole_band:
            yield Diagnostic(
                "level_pump_loss",
                "its pumps are given the same fiber loss as the channels, as in GNPy. Real fiber "
                "loses about a quarter more at the pumps' frequencies, so the Raman gain is "
                "overestimated. State `pump_loss_db_per_km`.",
            )


def _review_pumps(context: ElementContext, readings: Readings) -> Iterator[Finding]:
    """A pumped span's row in a result, given at its last fiber."""
    figures = {
        key: context.grid.on_channels(readings[key]).astype(float)
        for key in ("on_off_gain_db", "effective_noise_figure_db")
    }
    pumps = [pump for fiber in span_fibers(context) for pump in fiber.element.pumps]
    along = {
        "distance_km": readings["distance_km"].astype(float),
        "channels_mw": readings["channels_mw"].astype(float),
        "pumps_mw": readings["pumps_mw"][: len(pumps)].astype(float),
    }
    _check_stokes(span_fibers(context), along["distance_km"], along["pumps_mw"])
    rows = [pump.model_dump(exclude={"optimize_power_mw"}) for pump in pumps]
    first = span_places(context)[0] + 1
    yield TableRow(
        "pumped_spans", {"first_element": first, "pumps": rows, **figures, "along": along}
    )


def _check_stokes(
    fibers: Sequence[ElementContext], distance_km: np.ndarray, pumps_mw: np.ndarray
) -> None:
    """Raise if a pump, given its power along the span, would drain into a wave of its own."""
    pumps = [(context.element, pump) for context in fibers for pump in context.element.pumps]
    reach_mw_km = np.sqrt(pumps_mw[:, 1:] * pumps_mw[:, :-1]) @ np.diff(distance_km)
    for (fiber, pump), mw_km in zip(pumps, reach_mw_km, strict=True):
        peak = 1e-3 * max(fiber.medium.gain) * fiber.raman_strength / fiber.area_um2
        if peak * mw_km > _STOKES_THRESHOLD:
            raise InputError(
                f"the pump at {pump.frequency_thz:g} THz would drain into its own spontaneous "
                "Stokes light, which is not modeled. Lower it, or add a seed pump 13 THz below it."
            )
