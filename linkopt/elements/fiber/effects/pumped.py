"""Raman gain, spontaneous noise and double Rayleigh scattering in a span that has pumps."""

from typing import Self

import jax.numpy as jnp

from edfa_jax.units import to_db
from linkopt.elements.block import static
from linkopt.elements.fiber.effects.base import Effect, SpanDesign, SpanState
from linkopt.physics.raman.collocation import PumpedSpan, Waves, prepare_pumped
from linkopt.physics.raman.pumped import solve_profile


class Pumping(Effect):
    """Solves the power profile of a pumped span. Every cell reads the figures of the whole span.

    The effective noise figure is that of an amplifier after the unpumped span that has the on-off
    gain and gives the same noise, shot noise included.
    """

    turn = 0

    span: PumpedSpan
    scatters: bool = static()
    """Whether double Rayleigh scattering counts. GNPy has none."""

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        """None for a span with no pumps."""
        if design.pumping is None:
            return None
        gain_nodes, segments = design.raman_correction[1], design.method.segments
        span = prepare_pumped(design.sections, *design.pumping, gain_nodes, segments)
        return cls(span=span, scatters=not design.method.analytic)

    def act(self, state: SpanState) -> SpanState:
        """Put the gain and the noise of this launch into the state."""
        given_mw = Waves(state.light.total_mw, state.pump_mw)
        profile = solve_profile(self.span, state.raman, given_mw)
        gain, photons = state.gain * state.by_cell(profile.gain), profile.photons
        on_off = profile.gain[-1] / profile.unpumped
        whole = {
            "on_off_gain_db": to_db(on_off),
            "effective_noise_figure_db": to_db((1 + 2 * photons[-1] * gain[-1]) / on_off),
            "distance_km": self.span.display_points.distance_km,
            "channels_mw": profile.display_mw.bins.sum(1),
            "pumps_mw": profile.display_mw.pumps.T,
        }
        readings = {key: jnp.repeat(value[None], len(gain), 0) for key, value in whole.items()}
        return state._replace(
            gain=gain,
            scattered=state.scattered + state.by_cell(profile.double_rayleigh) * self.scatters,
            node_gain=profile.node_gain,
            segment_gain=profile.segment_gain,
            photons=state.by_cell(photons),
            readings=state.readings | readings,
        )
