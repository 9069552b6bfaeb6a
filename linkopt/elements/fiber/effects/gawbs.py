"""Guided-acoustic-wave Brillouin scattering (GAWBS).

Thermal vibrations across the fiber scatter a little of each channel forward, by under 1 GHz. That
noise stays within the channel, in proportion to its power and to the length of fiber.
"""

from typing import Self

from linkopt.elements.fiber.effects.base import Effect, PerCell, SpanDesign, SpanState
from linkopt.physics.arrays import backend

GAWBS_UM2_PER_KM = 1e-4
"""The scattered share per km, times the effective area. That is -31.8 dB in 1,000 km of 150 µm²,
about what is measured on submarine fiber (Bolshtyansky et al., OFC 2018, M4B.3)."""


class Gawbs(Effect):
    """The share of each bin that has been scattered by the end of each of a span's elements."""

    scattered: PerCell

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        """None where nonlinear effects are off, and under GNPy's conventions."""
        if not design.method.nonlinear or design.method.analytic:
            return None
        sections, strength = design.sections, design.numbers["gawbs_strength"][:, None]
        km_per_um2 = sections.length_km[:, None] * sections.per_um2
        by_cell = km_per_um2.reshape(len(strength), -1, km_per_um2.shape[-1]).sum(1)
        return cls(scattered=GAWBS_UM2_PER_KM * backend(sections).cumsum(strength * by_cell, 0))

    def act(self, state: SpanState) -> SpanState:
        """Add it to the scattered light."""
        return state._replace(scattered=state.scattered + self.scattered)
