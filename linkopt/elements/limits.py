"""What an element tells the optimizer: which of its numbers may move, and which limits hold."""

from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError


class Variable(NamedTuple):
    """One of an element's numbers that the optimizer may move."""

    key: str
    given: np.ndarray
    """One number with no axis, or a list such as one per channel."""
    lower: np.ndarray | float
    upper: np.ndarray | float
    scale: float
    """The change that costs about half a dB near an optimum. The solvers measure steps in it."""
    texts: tuple[str, str]
    """The lower and the upper limit in words."""
    step: float = 0.0
    """The device takes only whole multiples of this, unless it is 0."""


class Limit(NamedTuple):
    """A bound that the optimizer keeps on one of an element's readings.

    Attributes:
        reading: The name of a reading that is one number, in dB or scaled like it.
        side: 1 for an upper bound, -1 for a lower one.
        bound: The value that the reading may not pass.
        text: The limit in words, for results and errors.
        relaxed_text: If stated, a link that is given beyond the bound moves it to its own reading.
            This is then the text, with `{}` standing for that reading.
    """

    reading: str
    side: int
    bound: float
    text: str
    relaxed_text: str = ""


def conflict(cause: str) -> InputError:
    """The error for limits that cannot both be met, whatever the launch."""
    return InputError(f"limits conflict: {cause}. Relax one of them.")


def channel_scale(channels: int) -> float:
    """`Variable.scale` for a value in dB that each channel has apart.

    Near an optimum, moving all channels by `x` dB costs about `x² / 4` dB, and each has its share.
    """
    return float(np.sqrt(2 * channels))
