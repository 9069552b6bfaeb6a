"""Modulation formats, as far as nonlinear interference depends on them.

That is through two moments of the symbols' amplitude, the fourth and the sixth.
"""

import re
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float
from pydantic import PlainValidator, model_validator

from linkopt.spec.records import StrictRecord, number


class Moments(StrictRecord):
    """A constellation of your own, such as a shaped one, by the moments of its symbols `a`.

    Both polarizations are taken to carry independent symbols of this constellation.

    Attributes:
        fourth_moment: E|a|⁴ / (E|a|²)². It is 1 for QPSK and 2 for Gaussian symbols.
        sixth_moment: E|a|⁶ / (E|a|²)³. It is 1 for QPSK and 6 for Gaussian symbols.
    """

    fourth_moment: Annotated[float, number(1, 4)]
    sixth_moment: Annotated[float, number(1, 30)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sixth_moment < self.fourth_moment**2 - 1e-3:  # Cauchy-Schwarz, short of rounding.
            raise ValueError(
                "no constellation has a `sixth_moment` below the square of its `fourth_moment`. "
                "Give E|a|⁶ / (E|a|²)³ and E|a|⁴ / (E|a|²)²."
            )
        return self


GAUSSIAN = "gaussian"
FORMATS = {
    "qpsk": (1.0, 1.0),
    "8qam": (4 / 3, 2.0),
    "16qam": (1.32, 1.96),
    "64qam": (29 / 21, 20_613 / 9261),
    GAUSSIAN: (2.0, 6.0),
}
"""The fourth and the sixth moment of each format. 8QAM is the usual one, of two rings."""

Modulation = str | Moments | tuple[str | Moments, ...]
"""One format for all channels, or one per channel."""


def _checked_format(value: Any) -> str | Moments:
    """One format. A name may be written as data sheets write it, such as `DP-16QAM`."""
    if isinstance(value, dict | Moments):
        return Moments(**dict(value))
    if not isinstance(value, str):
        raise ValueError(f'expected a name such as "16qam", but found {reprlib.repr(value)}.')
    name = re.sub(r"^(dp|pm|pdm)|[-_ ]", "", value.strip().lower())
    if name not in FORMATS:
        raise ValueError(
            f"unknown modulation format {reprlib.repr(value)}. Use one of {', '.join(FORMATS)}, "
            "or give { fourth_moment = ..., sixth_moment = ... }."
        )
    return name


def _checked_formats(value: Any) -> Modulation | None:
    if isinstance(value, tuple):
        return tuple(map(_checked_format, value))
    return None if value is None else _checked_format(value)


MODULATION = PlainValidator(_checked_formats)
"""Annotates a `Modulation`."""
ONE_FORMAT = PlainValidator(lambda value: None if value is None else _checked_format(value))
"""Annotates one format, which may be left out."""


def most_gaussian(formats: Sequence[str | Moments | None]) -> str | Moments:
    """The one of some formats that causes the most interference. None counts as Gaussian."""
    named = [each or GAUSSIAN for each in formats] or [GAUSSIAN]
    return named[cumulants(named)[0].argmax()]


def cumulants(formats: Sequence[str | Moments]) -> Float[np.ndarray, "2 channels"]:
    """The fourth and the sixth cumulant of each format's symbols.

    These are Φ and Ψ of the EGN model, in the signs for which QPSK has -1 and 4. Both are 0 for
    Gaussian symbols.
    """
    fourth, sixth = np.transpose(
        [
            FORMATS[each] if isinstance(each, str) else (each.fourth_moment, each.sixth_moment)
            for each in formats
        ]
    )
    return np.array([fourth - 2, sixth - 9 * fourth + 12])
