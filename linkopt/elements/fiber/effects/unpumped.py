"""Raman scattering between the channels of a span that has no pumps."""

from typing import Self

from linkopt.elements.fiber.effects.base import Crossing, Design, Effect
from linkopt.physics.scattering import Steps, prepare_steps, scatter


class Scattering(Effect):
    turn = 0

    steps: Steps

    @classmethod
    def prepare(cls, design: Design) -> Self | None:
        if not design.method.steps:
            return None
        return cls(steps=prepare_steps(design.sections, design.shaping[1], design.method.steps))

    def act(self, crossing: Crossing) -> Crossing:
        gain, probed = scatter(self.steps, crossing.glass, crossing.light.total_mw)
        return crossing._replace(gain=crossing.gain * crossing.by_cell(gain), probed=probed)
