"""Double Rayleigh scattering in a pumped span. It is not propagated, but its cost is read."""

from typing import Self

import jax.numpy as jnp

from edfa_jax.units import to_db
from linkopt.elements.fiber.effects.base import Effect, SpanDesign, SpanState
from linkopt.elements.findings import TRANSCEIVER_NOISE, cost_db

_LEAST_COST_DB = 0.01
"""It keeps the logarithm of a cost smooth where that is far too small to matter."""


class Echo(Effect):
    """Reads the GSNR that it would cost on average in a line of such spans, as dB of those dB.

    That leaves out the amplifiers' noise, and so errs on the high side.
    """

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        return cls() if design.pumping else None

    def act(self, state: SpanState) -> SpanState:
        light, lit = state.light, state.light.lit
        assert state.photons is not None
        noise = light.photons_mw(state.photons[-1]) / jnp.where(lit, light.inband_mw, 1)
        noise += TRANSCEIVER_NOISE / state.common.spans
        noise += 0 if state.share is None else state.share[-1]
        each_db = cost_db(state.readings["double_rayleigh"], noise[None]) * lit[None]
        mean_db = each_db.sum(1) / jnp.maximum(lit.sum(), 1)
        readings = {"echo_cost_db": to_db(mean_db + _LEAST_COST_DB)}
        return state._replace(readings=state.readings | readings)
