"""Fixed losses: attenuators and filters."""

from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Self

from edfa_jax.units import to_linear
from linkopt.elements.base import Element, Loss
from linkopt.elements.block import Block, Numbers, Readings
from linkopt.physics.arrays import PerBin
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light


class LossBlock(Block):
    """The block of a fixed loss."""

    transmission: PerBin = None

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        return replace(self, transmission=to_linear(-numbers["loss_db"] - numbers["extra_loss_db"]))

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        return light.scaled(self.transmission), {}


class Attenuator(Element):
    """A fixed loss."""

    type = "attenuator"
    block = LossBlock

    loss_db: Loss


class Filter(Attenuator):
    """A fixed loss that depends on frequency, such as a gain-flattening filter."""

    type = "filter"
