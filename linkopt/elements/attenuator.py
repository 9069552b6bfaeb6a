"""Fixed losses: attenuators and filters."""

from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import ClassVar, Self

from edfa_jax.units import to_linear
from linkopt.elements.base import Element, Loss
from linkopt.elements.block import Block, Numbers, Readings
from linkopt.elements.impairments import WithPolarization
from linkopt.physics.arrays import PerBin
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light


class LossBlock(Block):
    """The arrays of attenuators and filters: the share of the power that passes in each bin."""

    transmission: PerBin = None

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with its transmission computed from the losses in dB."""
        return replace(self, transmission=to_linear(-numbers["loss_db"] - numbers["extra_loss_db"]))

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Attenuate the light. There are no readings."""
        return light.scaled(self.transmission), {}


class Attenuator(WithPolarization, Element):
    """A fixed loss, such as a pad, a connector or a splice.

    Attributes:
        loss_db: The loss, from 0 to 100 dB. It is one number, a list with one value for each
            channel, or a `Table` over frequency.

    Example:
        >>> from linkopt import Channels, Link
        >>> link = Link(Channels(frequency_thz=[193.0, 193.1]), [Attenuator(loss_db=[3, 4])])
        >>> link.propagate(0).signal_dbm.round(2).tolist()
        [-3.0, -4.0]
    """

    type = "attenuator"
    block = LossBlock
    attenuators: ClassVar[tuple[str, ...]] = ("loss_db",)

    loss_db: Loss

    @property
    def is_variable_attenuator(self) -> bool:
        """Whether it has a name or a device, and one loss for all channels."""
        return bool(self.name or self.device) and isinstance(self.loss_db, float)


class Filter(Attenuator):
    """A fixed loss that depends on frequency, such as a gain-flattening filter.

    It acts just as an `Attenuator` does, under its own name in link files and results.

    Attributes:
        loss_db: The loss, from 0 to 100 dB. It is one number, a list with one value for each
            channel, or a `Table` over frequency.
    """

    type = "filter"
    attenuators = ()
