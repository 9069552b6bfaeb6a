"""What an element can add to the result of `evaluate`.

That is warnings, rows of tables, and estimates of the noise that its model leaves out.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic
from edfa_jax.units import to_db
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

REFUSED_COST_DB = 0.5
"""A link is refused if neglected noise would cost this much GSNR on average, behind a transceiver
with the noise below. It is a judgment: half of the 1 dB that planners commonly keep as margin."""
TRANSCEIVER_NOISE = 0.01
"""Noise over signal, for a typical SNR of 20 dB. It hides any noise that lies far below it."""


class TableRow(NamedTuple):
    """An element's row in one of a result's tables.

    Attributes:
        table: The table's name, such as `amplifiers`.
        fields: The row's values by column. The result adds the element's number and label.
    """

    table: str
    fields: dict[str, Any]


class NeglectedNoise(NamedTuple):
    """Noise that an element's model leaves out. A result is refused if it would cost much."""

    share: np.ndarray | float
    """An estimate of that noise, over the signal of each channel."""
    cause: str
    remedy: str | None
    """None for what the model leaves out by definition. That is named, but never refused."""


class JointNoise(NamedTuple):
    """An element's part in neglected noise that only several elements together can estimate."""

    estimate: Callable[[Sequence[Any], Spectrum], Iterator[tuple[Any, NeglectedNoise]]]
    """It is called once, with all the parts in order and the spectrum after each element. It
    gives each noise with the `ElementContext` to name for it."""
    part: Any


Finding = Diagnostic | TableRow | NeglectedNoise | JointNoise
"""Anything that `Element.review` may yield."""


def cost_db(share: Array, noise: Array) -> Array:
    """The GSNR that more noise would cost. Both noises are over the signal."""
    return to_db(1 + share / noise)
