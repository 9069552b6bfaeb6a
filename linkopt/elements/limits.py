"""What an element tells the optimizer: which of its numbers may move, and which limits hold."""

from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError


class Variable(NamedTuple):
    """One of an element's numbers that the optimizer may move.

    Attributes:
        key: The number's key, such as `gain_db`. All the values here are in its unit.
        given: Its stated value: one number with no axis, or a list such as one per channel.
        lower: The least that it may be.
        upper: The most that it may be.
        scale: The change that costs about half a dB near an optimum. Solvers measure steps in it.
        texts: The lower and the upper bound in words, for results and errors.
        step: The device takes only whole multiples of this, unless it is 0.
    """

    key: str
    given: np.ndarray
    lower: np.ndarray | float
    upper: np.ndarray | float
    scale: float
    texts: tuple[str, str]
    step: float = 0.0


class Limit(NamedTuple):
    """A bound that the optimizer keeps on one of an element's readings.

    Attributes:
        reading: The name of a reading that is one number.
        side: 1 for an upper bound, -1 for a lower one.
        bound: The value that the reading may not pass.
        text: The limit in words, for results and errors.
        relaxed_text: If this is stated, and the given link already lies beyond the bound, then the
            bound moves out to that link's reading. This text then describes the limit, with `{}`
            standing for the reading.
        per_db: For a reading that is not in dB, how much of it counts as one dB. The limit is met
            within 0.0005 times this.
    """

    reading: str
    side: int
    bound: float
    text: str
    relaxed_text: str = ""
    per_db: float = 1.0


def conflict(cause: str) -> InputError:
    """The error for limits that cannot both be met, whatever the launch."""
    return InputError(f"limits conflict: {cause}. Relax one of them.")


def channel_scale(channels: int) -> float:
    """The `Variable.scale` of a value in dB that each of so many channels has for itself.

    Near an optimum, moving all channels by `x` dB costs about `x² / 4` dB. Moving one costs its
    share of that, which is half a dB at `x = sqrt(2 * channels)`.
    """
    return float(np.sqrt(2 * channels))
