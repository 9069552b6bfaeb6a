"""Double Rayleigh scattering in a pumped span. It is not propagated, but its cost is read."""

from typing import Self

import jax.numpy as jnp

from edfa_jax.units import to_db
from linkopt.elements.fiber.effects.base import Crossing, Design, Effect
from linkopt.elements.findings import TRANSCEIVER_NOISE, cost_db

_LEAST_COST_DB = 0.01
"""It keeps the logarithm of a cost smooth where that is far too small to matter."""


class Echo(Effect):
    """Reads the GSNR that it would cost on average in a line of such spans, as dB of those dB.

    That leaves out the amplifiers' noise, and so errs on the high side.
    """

    @classmethod
    def prepare(cls, design: Design) -> Self | None:
        return cls() if design.pumping else None

    def act(self, crossing: Crossing) -> Crossing:
        light, lit = crossing.light, crossing.light.lit
        assert crossing.photons is not None
        noise = light.photons_mw(crossing.photons[-1]) / jnp.where(lit, light.inband_mw, 1)
        noise += TRANSCEIVER_NOISE / crossing.common.spans
        noise += 0 if crossing.share is None else crossing.share[-1]
        each_db = cost_db(crossing.readings["double_rayleigh"], noise[None]) * lit[None]
        mean_db = each_db.sum(1) / jnp.maximum(lit.sum(), 1)
        readings = {"echo_cost_db": to_db(mean_db + _LEAST_COST_DB)}
        return crossing._replace(readings=crossing.readings | readings)
