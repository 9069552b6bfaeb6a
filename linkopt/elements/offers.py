"""What elements offer to the optimizer and to results."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import to_db
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

REFUSED_COST_DB = 0.5
"""Omissions may cost this much GSNR on average, behind a transceiver with the noise below."""
TRANSCEIVER_NOISE = 0.01
"""Over the signal. It hides what lies far below it."""


class Variable(NamedTuple):
    """One of an element's numbers that the optimizer may move."""

    key: str
    given: np.ndarray
    """One number with no axis, or a list such as one per channel."""
    lower: np.ndarray | float
    upper: np.ndarray | float
    scale: float
    """The change that costs about half a dB near an optimum."""
    texts: tuple[str, str]
    """The lower and the upper limit in words."""
    step: float = 0.0
    """The device takes only whole multiples of this, unless it is 0."""


class Limit(NamedTuple):
    """A bound that the optimizer keeps on one scalar reading, in dB or scaled like it."""

    reading: str
    side: int
    """1 for an upper bound, -1 for a lower one."""
    bound: float
    text: str
    yields: str = ""
    """If the bound gives way to a given link that lies beyond it: its text then, with a field for
    the given reading."""


class Remark(NamedTuple):
    """A warning about an element, whose label goes before it."""

    text: str
    gathered: bool = False
    """Say it once, after a count of the elements that it holds for."""


class TableRow(NamedTuple):
    """An element's row in one of a result's tables, such as `amplifiers`."""

    table: str
    fields: dict[str, Any]


class NeglectedNoise(NamedTuple):
    """Noise that an element's model leaves out. A result is refused if it would cost much."""

    share: np.ndarray | float
    """An estimate of it, over the signal of each channel."""
    cause: str
    remedy: str | None
    """None for what the model leaves out by definition. That is named, but never refused."""


class Pooled(NamedTuple):
    """A fact that means something only beside those of other elements."""

    judge: Callable[[Sequence[Any], Spectrum], Iterator[tuple[Any, NeglectedNoise]]]
    """It is called once, with all its constants in order and the light after each element. It gives
    omissions, each with a context to blame."""
    fact: Any


Finding = Remark | TableRow | NeglectedNoise | Pooled


def cost_db(share: Array, noise: Array) -> Array:
    """The GSNR that more noise would cost. Both noises are over the signal."""
    return to_db(1 + share / noise)


def conflict(cause: str) -> InputError:
    """The error for limits that cannot both be met, whatever the launch."""
    return InputError(f"limits conflict: {cause}. Relax one of them.")


def channel_scale(channels: int) -> float:
    """`Variable.scale` for a value in dB that each channel has apart."""
    return float(np.sqrt(2 * channels))
