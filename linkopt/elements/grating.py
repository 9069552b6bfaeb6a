"""Dispersion modules that are not fiber, such as chirped gratings."""

from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Annotated, Self

from edfa_jax.units import thz_to_nm, to_linear
from linkopt.elements.base import Element, Loss
from linkopt.elements.block import LEVELS, Block, ElementContext, Numbers, Readings
from linkopt.elements.impairments import Impairments, WithPolarization
from linkopt.physics.arrays import PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.physics.nli.line import Levels
from linkopt.physics.nli.path import Path
from linkopt.physics.silica import REFERENCE_NM, beta2_ps2_per_km
from linkopt.spec.records import number


class GratingBlock(Block):
    """The arrays of gratings. Each is one segment of the path, in which no waves mix."""

    transmission: PerBin = None

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """The wavelength at which each bin's dispersion holds, as for a fiber."""
        if context.element.dispersion_slope_ps_nm2 is None:
            wavelength_nm = context.grid.sample(REFERENCE_NM)
        else:
            wavelength_nm = thz_to_nm(context.grid.frequency_thz)
        return {"wavelength_nm": wavelength_nm, "dispersion_slope_ps_nm2": 0.0}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with its transmission and its path computed from the numbers."""
        block = replace(
            self, transmission=to_linear(-numbers["loss_db"] - numbers["extra_loss_db"])
        )
        if changed <= {"loss_db", "extra_loss_db"}:
            return block
        wavelength_nm = grid.on_channels(numbers["wavelength_nm"])
        sloped = numbers["dispersion_slope_ps_nm2"][:, None] * (wavelength_nm - REFERENCE_NM)
        ps_nm = numbers["dispersion_ps_nm"][:, None] + sloped
        added_ps2 = beta2_ps2_per_km(ps_nm, wavelength_nm)[:, None, None]
        same_span = backend(numbers).ones((len(ps_nm), 1, 1))
        return replace(block, path=Path(0 * added_ps2, 0 * added_ps2, added_ps2, same_span))

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Attenuate the light."""
        levels = Levels(light.inband_mw[None], light.signal_mw[None])
        return light.scaled(self.transmission), {LEVELS: levels}


class Grating(WithPolarization, Element):
    """A dispersion module with no nonlinearity of its own, such as a chirped fiber Bragg grating.

    A module of compensating fiber is a `Fiber`.

    Attributes:
        dispersion_ps_nm: The dispersion that it adds at 1550 nm. It is negative where it undoes
            that of standard fiber.
        dispersion_slope_ps_nm2: The slope of its dispersion. Left out, β2 is the same for all
            channels.
        loss_db: Its insertion loss. It is one number, a list with one value for each channel, or a
            `Table` over frequency.
    """

    type = "grating"
    block = GratingBlock

    dispersion_ps_nm: Annotated[float, number(-1e6, 1e6)]
    dispersion_slope_ps_nm2: Annotated[float | None, number(-1e4, 1e4)] = None
    loss_db: Loss = 0.0

    def impairments(self, context: ElementContext) -> Impairments:
        """Its dispersion at each channel, with any PMD and PDL.

        Args:
            context: The element in its link.
        """
        offset_nm = thz_to_nm(context.grid.channel_thz) - REFERENCE_NM
        ps_nm = self.dispersion_ps_nm + (self.dispersion_slope_ps_nm2 or 0) * offset_nm
        return super().impairments(context)._replace(dispersion_ps_nm=ps_nm)
