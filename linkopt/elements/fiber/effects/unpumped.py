"""Raman scattering between the channels of a span that has no pumps."""

from typing import Self

from linkopt.elements.fiber.effects.base import Effect, SpanDesign, SpanState
from linkopt.physics.raman.unpumped import Steps, prepare_steps, scatter


class RamanExchange(Effect):
    """The power that a span moves from high channels to low ones."""

    turn = 0

    steps: Steps

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        """None where Raman scattering is off, or pumps are solved instead."""
        if not design.method.steps:
            return None
        return cls(
            steps=prepare_steps(design.sections, design.raman_correction[1], design.method.steps)
        )

    def act(self, state: SpanState) -> SpanState:
        """Put the Raman gain of this launch into the state."""
        gain, node_gain = scatter(self.steps, state.raman, state.light.total_mw)
        state = state._replace(gain=state.gain * state.by_cell(gain), node_gain=node_gain)
        if not node_gain:
            return state
        # Waves that walk off fast mix mostly near the span's start, where the first node lies.
        return state._replace(segment_gain=node_gain[0][None])
