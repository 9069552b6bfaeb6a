"""A span as a row of uniform fiber sections, with the tools to integrate along it.

The Raman solvers and the model of nonlinear interference both work on this description. It comes
with positions in a span, effective lengths, and Gauss-Legendre quadrature.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev, legendre

from linkopt.physics.arrays import Array, backend

LEAST_LOSS_PER_KM = 1e-7
"""A smaller loss counts as this, since the effective length divides by the loss. Chosen far below
the loss of any fiber."""
MIN_LENGTH_KM = 1e-3
"""The length that stands in for a section of none where gradients are taken, so that the derivative
by its length does not vanish. Chosen: one meter of fiber has a negligible effect."""


class Sections(NamedTuple):
    """The sections of one span, in the order in which the channels cross them.

    Losses are in nepers of power, so that a loss x leaves exp(-x). The last axis is over the
    channels and bins of noise, or over the pumps. An attenuator is a section of no length, and a
    section with neither length nor loss is padding.
    """

    length_km: Float[Array, " sections"]
    loss_per_km: Float[Array, "sections waves"]
    entry: Float[Array, "sections waves"]
    """The lumped loss at the start of each section."""
    exit: Float[Array, "sections waves"]
    """The lumped loss at its end."""
    per_um2: Float[Array, "sections waves"]
    """One over the effective area in µm²."""

    @property
    def loss_after(self) -> Float[Array, "sections waves"]:
        """The loss from the span's input to the end of each section, with its `exit` loss."""
        return (self.entry + self.loss_per_km * self.length_km[:, None] + self.exit).cumsum(0)

    @property
    def loss_before(self) -> Float[Array, "sections waves"]:
        """The loss from the span's input to the start of each section, with its `entry` loss."""
        return self.loss_after - self.exit - self.loss_per_km * self.length_km[:, None]

    def loss_to(self, places: "Positions") -> Float[Array, "places waves"]:
        """Return the loss from the span's input to each position."""
        into_km = (places.fraction * self.length_km[places.section])[:, None]
        return self.loss_before[places.section] + self.loss_per_km[places.section] * into_km


class Positions(NamedTuple):
    """Positions in a span, each as a section's index and the fraction of the way through it."""

    section: Int[Array, " places"]
    fraction: Float[Array, " places"]


def effective_km(
    loss_per_km: Float[Array, "..."], length_km: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return the effective length (1 - exp(-a·L)) / a, for a loss a in nepers per km.

    It is the integral of the power along the fiber, over the power at its start (Agrawal, Nonlinear
    Fiber Optics, chapter 4).
    """
    xp = backend(loss_per_km)
    loss_per_km = xp.maximum(loss_per_km, LEAST_LOSS_PER_KM)
    return -xp.expm1(-loss_per_km * length_km) / loss_per_km


def distance_km(
    loss_per_km: Float[Array, "..."], length_km: Float[Array, "..."], fraction: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return the distance at which light has covered a fraction of a fiber's effective length.

    This is the inverse of `effective_km`. The fraction must be below 1.
    """
    xp = backend(loss_per_km)
    loss_per_km = xp.maximum(loss_per_km, LEAST_LOSS_PER_KM)
    return -xp.log1p(fraction * xp.expm1(-loss_per_km * length_km)) / loss_per_km


@cache
def gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of Gauss-Legendre quadrature on the interval from 0 to 1."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def integral_series(count: int) -> Float[np.ndarray, "terms nodes"]:
    """Return the integrals from 0 of the Lagrange polynomials through `count` Gauss nodes.

    Each column holds the Chebyshev coefficients of one integral, for `sum_series`. With them, a
    function that is known at the nodes can be integrated up to any point between 0 and 1.
    """
    lagrange = np.linalg.inv(chebyshev.chebvander(2 * gauss_rule(count)[0] - 1, count - 1))
    return chebyshev.chebint(lagrange, lbnd=-1) / 2


def gauss_positions(
    counts: Sequence[int], size: int, terms: int
) -> tuple[Positions, Float[np.ndarray, "terms size"]]:
    """Place Gauss nodes in each section of a span.

    Args:
        counts: The number of nodes in each section.
        size: The total number of nodes, with padding.
        terms: The number of coefficients in each series, with padding.

    Returns:
        The nodes' positions, and their `integral_series`. Both are padded with zeros, so that
            unlike spans share one shape.
    """
    section, fraction, series = np.zeros(size, np.int32), np.zeros(size), np.zeros((terms, size))
    for index, (count, stop) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
        if count:
            own = slice(stop - count, stop)
            section[own], fraction[own] = index, gauss_rule(count)[0]
            series[: count + 1, own] = integral_series(count)
    return Positions(section, fraction), series


def sum_series(
    series: Float[Array, "terms nodes"], fraction: Float[Array, "*places"]
) -> Float[Array, "*places nodes"]:
    """Evaluate each column's Chebyshev series at each `fraction`, which lies between 0 and 1."""
    xp = backend(fraction)
    terms = [xp.ones_like(fraction), 2 * fraction - 1]
    while len(terms) < len(series):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return xp.stack(terms, -1) @ series
