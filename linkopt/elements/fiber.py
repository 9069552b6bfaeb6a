"""Spans of fiber."""

from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from numbers import Real
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import model_validator

from edfa_jax.errors import InputError
from edfa_jax.units import NEPER_PER_DB, thz_to_nm, to_db, to_linear
from linkopt.elements.base import Element, Offset, as_curve
from linkopt.elements.block import Block, Lottery, Numbers, Readings, Run, Site, static
from linkopt.elements.offers import Entry, Limit, Remark
from linkopt.physics import analytic, silica
from linkopt.physics.analytic import BREAKDOWN_SHARE
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.physics.silica import RAMAN_REACH_THZ, REFERENCE_NM
from linkopt.spec.parts import PER_CHANNEL, Curve, curve, number

_LUMPED = frozenset({"input_loss_db", "output_loss_db", "extra_loss_db"})
_DISPERSION = ("dispersion_ps_nm_km", "dispersion_slope_ps_nm2_km")


class Span(Block):
    """The block of a fiber, in linear units. `shared` is the Raman matrix."""

    entry: PerBin = None
    exit: PerBin = None
    """The fiber's own loss and all that follows it."""
    aging: Float[Array, "*runs"] | None = None
    interference: Float[Array, "*runs interferers victims"] | None = None
    raman_scale: PerBin | None = None
    raman_reach: Float[Array, "*runs steps bins"] | None = None
    nonlinear: bool = static()
    raman_steps: int = static()

    @classmethod
    def facts(cls, site: Site) -> Numbers:
        return {_DISPERSION[1]: 0.0, "wavelength_nm": site.element.dispersion_wavelength_nm(site)}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        *_, grid, physics = runs[0][0]
        if not physics.raman:
            return cls(nonlinear=physics.nonlinear, raman_steps=0)
        uneven = any(np.ptp(grid.sample(site.element.loss_db_per_km)) for (site,) in runs)
        steps = analytic.raman_steps(np.ptp(grid.frequency_thz), uneven)
        return cls(shared=silica.raman_matrix(grid), nonlinear=physics.nonlinear, raman_steps=steps)

    @classmethod
    def draw(cls, runs: Sequence[Run], lottery: Lottery) -> dict[str, Any]:
        if lottery.conditions is None:
            return {}
        shape = (lottery.draws, len(runs))
        return {"aging": to_linear(-lottery.random.uniform(0, lottery.conditions.aging_db, shape))}

    def tuned(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        length_km, loss_db_per_km = numbers["length_km"][:, None], numbers["loss_db_per_km"]
        loss_db = length_km * loss_db_per_km + numbers["output_loss_db"] + numbers["extra_loss_db"]
        span = replace(self, entry=to_linear(-numbers["input_loss_db"]), exit=to_linear(-loss_db))
        if changed <= _LUMPED:
            return span
        frequency_thz, alpha_per_km = grid.frequency_thz[None], loss_db_per_km * NEPER_PER_DB
        per_um2 = silica.inverse_area(numbers["effective_area_um2"][:, None], frequency_thz)
        if self.nonlinear:
            dispersion, slope = (numbers[key] for key in _DISPERSION)
            dispersion = dispersion + slope[:, None] * (numbers["wavelength_nm"] - REFERENCE_NM)
            beta2 = silica.beta2_ps2_per_km(dispersion, numbers["wavelength_nm"])
            gamma = silica.gamma_per_mw_km(per_um2, frequency_thz)
            matrices = analytic.interference_matrices(grid, length_km, alpha_per_km, beta2, gamma)
            span = replace(span, interference=matrices)
        if self.raman_steps:
            scale = backend(per_um2).sqrt(per_um2)
            reach_km = analytic.step_lengths_km(length_km, alpha_per_km, self.raman_steps)
            span = replace(span, raman_scale=scale, raman_reach=reach_km * scale[:, None])
        return span

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        gain = self.entry * self.exit * (1 if self.aging is None else self.aging)
        if self.raman_steps:
            power_mw = light.total_mw * self.entry
            gain *= analytic.scatter(power_mw, self.shared, self.raman_scale, self.raman_reach)
        if not self.nonlinear:
            return light.scaled(gain), {}
        share = jnp.dot((light.inband_mw * self.entry) ** 2, self.interference, precision="highest")
        return analytic.interfere(light, share, gain), _read_interference(share * light.lit)


def _read_interference(share: PerBin) -> Readings:
    """The worst share of a channel that became noise, and a smooth bound on it: the 4-norm."""
    worst = jax.lax.stop_gradient(share.max()) + 1e-18
    norm_db = to_db(worst) + to_db(((share / worst) ** 4).sum() + 1e-9) / 4
    return {"interference": worst, "interference_db": norm_db}


class Fiber(Element):
    """A span of fiber. The defaults are those of standard single-mode fiber."""

    type = "fiber"
    block = Span

    length_km: Annotated[float, number(0, 1000)]
    loss_db_per_km: Annotated[Curve, curve(0.01, 1000), PER_CHANNEL] = 0.2
    dispersion_ps_nm_km: Annotated[Curve, curve(-500, 500), PER_CHANNEL] = 16.7
    """A number holds at 1550 nm."""
    dispersion_slope_ps_nm2_km: Annotated[float | None, number(-5, 5)] = None
    """With no slope, β2 is the same for all channels."""
    effective_area_um2: Annotated[float, number(5, 200)] = silica.STANDARD_AREA_UM2
    """At 1550 nm."""
    input_loss_db: Offset = 0.0
    output_loss_db: Offset = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.dispersion_ps_nm_km, float) and 0 < abs(self.dispersion_ps_nm_km) < 1e-3:
            raise ValueError("`dispersion_ps_nm_km` looks like s/m². Multiply it by a million.")
        sloped = self.dispersion_slope_ps_nm2_km is not None
        if sloped and not isinstance(self.dispersion_ps_nm_km, float):
            raise ValueError("a table of dispersion has its own slope. Remove the stated one.")
        return self

    @property
    def distance_km(self) -> float:
        return self.length_km

    def dispersion_wavelength_nm(self, site: Site) -> PerBin:
        """The wavelength at which each bin's dispersion holds."""
        if self.dispersion_slope_ps_nm2_km is None and isinstance(self.dispersion_ps_nm_km, Real):
            return site.grid.sample(REFERENCE_NM)
        return thz_to_nm(site.grid.frequency_thz)

    def shifted(self, site: Site, offsets: Mapping[str, np.ndarray]) -> Self:
        """Dispersion that now varies by channel becomes the table that gives the same β2."""
        if not np.ptp(offsets.get(_DISPERSION[0], 0)):
            return super().shifted(site, offsets)
        numbers, held_nm = self.numbers(site), self.dispersion_wavelength_nm(site)
        dispersion, slope = (numbers.get(key, 0) + offsets.get(key, 0) for key in _DISPERSION)
        dispersion = dispersion + slope * (held_nm - REFERENCE_NM)
        table = as_curve(site, dispersion * (held_nm / thz_to_nm(site.grid.frequency_thz)) ** 2)
        others = {key: offset for key, offset in offsets.items() if key not in _DISPERSION}
        values = dict(zip(_DISPERSION, (table, None), strict=True))
        return super().shifted(site, others).replace(**values)

    def limits(self, site: Site) -> Iterator[Limit]:
        if site.physics.nonlinear:
            text = f"{site.label}: powers low enough for the interference model to hold"
            yield Limit("interference_db", 1, to_db(BREAKDOWN_SHARE), text)

    def review(self, site: Site, readings: Readings) -> Iterator[Remark | Entry]:
        if readings.get("interference", 0) > BREAKDOWN_SHARE:
            raise InputError(
                "at this power the nonlinear interference model breaks down; over "
                f"{BREAKDOWN_SHARE:.0%} of a channel would turn into noise in this one span. "
                "Lower the launch, or the gains before it."
            )
        channel_thz = site.grid.channel_thz
        if site.physics.raman and channel_thz[-1] - channel_thz[0] > RAMAN_REACH_THZ:
            yield Remark(f"leave out Raman gain at offsets above {RAMAN_REACH_THZ:g} THz.", True)
