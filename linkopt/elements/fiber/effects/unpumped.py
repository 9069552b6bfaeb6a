"""Raman scattering between the channels of a span that has no pumps."""

from typing import Self

from linkopt.elements.fiber.effects.base import Effect, SpanDesign, SpanState
from linkopt.physics.raman.unpumped import Steps, prepare_steps, scatter


class Scattering(Effect):
    turn = 0

    steps: Steps

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        if not design.method.steps:
            return None
        return cls(steps=prepare_steps(design.sections, design.shaping[1], design.method.steps))

    def act(self, state: SpanState) -> SpanState:
        gain, node_gain = scatter(self.steps, state.raman, state.light.total_mw)
        return state._replace(gain=state.gain * state.by_cell(gain), node_gain=node_gain)
