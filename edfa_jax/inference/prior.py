"""Gaussian priors whose scales the readings revise, group by group.

The revision is MacKay's evidence rule (Neural Computation 4, 1992), anchored to the default
scales. A kind of coefficient that the readings do not call for shrinks to nearly nothing.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MAX_LOG_STEP = 1.5
"""The bound on how strongly a scale is drawn toward its default, as a logarithm. Without one, a
scale that had shrunk was thrown back, iteration after iteration. Its size is a judgment."""
_TINY = 1e-9
_LEAST_DEPARTURE = 1e-4
"""A departure's scale stays above this share of its default. A smaller departure is lost to
rounding beside its shared coefficient."""


class Scales(NamedTuple):
    """One number for each shared coefficient and each departure, usually its prior standard
    deviation."""

    shared: Float[np.ndarray, " size"]
    departure: Float[np.ndarray, " own"]


class Point(NamedTuple):
    """The shared coefficients, and each member's departure from them."""

    shared: Float[np.ndarray, "*draws size"]
    departures: Float[np.ndarray, "members *draws own"]

    def toward(self, other: "Point", length: float) -> "Point":
        """The point that lies the share `length` of the way to another."""
        return Point(*(a + length * (b - a) for a, b in zip(self, other, strict=True)))

    def cost(self, scales: Scales) -> float:
        """Twice the negative log of the prior, less a constant."""
        return sum(((x / scale) ** 2).sum() for x, scale in zip(self, scales, strict=True))


class Prior(NamedTuple):
    """A zero-mean Gaussian prior on the coefficients. The scales of one group are revised together.

    Attributes:
        group: The group of each coefficient.
        own: The indices of the coefficients in which members differ.
        default: The standard deviations before any revision.
        anchor: A default scale counts as this many well-determined coefficients.
        least: A shared coefficient's scale stays above this many times its default.
        most: It stays below this many times its default.
    """

    group: Int[np.ndarray, " size"]
    own: Int[np.ndarray, " own"]
    default: Scales
    anchor: Float[np.ndarray, " size"] | float = 1.0
    least: Float[np.ndarray, " size"] | float = 0.0
    most: Float[np.ndarray, " size"] | float = np.inf

    @classmethod
    def plain(cls, group: np.ndarray, scale: np.ndarray) -> "Prior":
        """The prior of a problem with one member, and so with no departures."""
        return cls(group, np.zeros(0, int), Scales(scale, np.zeros(0)))

    def origin(self, members: int) -> Point:
        """The prior's mean, at which all coefficients are zero."""
        return Point(np.zeros(len(self.group)), np.zeros((members, len(self.own))))

    def combine(self, point: Point) -> Float[np.ndarray, "members size"]:
        """Each member's coefficients."""
        coefficients = np.tile(point.shared, (len(point.departures), 1))
        coefficients[:, self.own] += point.departures
        return coefficients

    def revised(self, scales: Scales, squares: Scales, determined: Scales) -> Scales:
        """Better scales, from the coefficients' squares and how far each is determined (0 to 1)."""
        groups = self.group, self.group[self.own]
        anchors = self.anchor, np.broadcast_to(self.anchor, self.group.shape)[self.own]
        shared, departure = map(
            _revised, groups, squares, determined, scales, self.default, anchors
        )
        bounds = (factor * self.default.shared for factor in (self.least, self.most))
        departure = departure.clip(_LEAST_DEPARTURE * self.default.departure)
        return Scales(shared.clip(*bounds), departure)


def _revised(
    group: np.ndarray,
    squares: np.ndarray,
    determined: np.ndarray,
    scale: np.ndarray,
    default: np.ndarray,
    anchor: np.ndarray | float,
) -> np.ndarray:
    """Each group's new scale: the RMS of its well-determined coefficients, drawn toward the
    default."""
    count = np.bincount(group, determined)[group].clip(_TINY)
    found = np.sqrt(np.bincount(group, squares / scale**2)[group] / count) + _TINY
    to_default = np.minimum(np.log(default / scale), _MAX_LOG_STEP)
    return scale * np.exp((count * np.log(found) + anchor * to_default) / (count + anchor))
