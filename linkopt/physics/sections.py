"""A span as sections of uniform fiber, and places along it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev, legendre

from linkopt.physics.arrays import Array, backend

LEAST_LOSS_PER_KM = 1e-7
"""Stands in for no loss, by which effective lengths cannot be divided."""
SLIVER_KM = 1e-3
"""Stands in for no length where a gradient is taken, which would have nothing to hold on to."""


class Sections(NamedTuple):
    """One span. Losses are in nepers of power. The last axis is over channels, or over pumps.

    A lumped loss is a section of no length, and a section of no length and no loss is padding.
    """

    length_km: Float[Array, " sections"]
    loss_per_km: Float[Array, "sections waves"]
    entry: Float[Array, "sections waves"]
    exit: Float[Array, "sections waves"]
    per_um2: Float[Array, "sections waves"]
    """One over the effective area."""

    @property
    def loss_after(self) -> Float[Array, "sections waves"]:
        """From before the span to after each section."""
        return (self.entry + self.loss_per_km * self.length_km[:, None] + self.exit).cumsum(0)

    @property
    def loss_before(self) -> Float[Array, "sections waves"]:
        """From before the span to just inside each section."""
        return self.loss_after - self.exit - self.loss_per_km * self.length_km[:, None]

    def loss_to(self, places: "Positions") -> Float[Array, "places waves"]:
        into_km = (places.fraction * self.length_km[places.section])[:, None]
        return self.loss_before[places.section] + self.loss_per_km[places.section] * into_km


class Positions(NamedTuple):
    """Positions in a span: a section, and how far through it, from 0 to 1."""

    section: Int[Array, " places"]
    fraction: Float[Array, " places"]


def effective_km(
    loss_per_km: Float[Array, "..."], length_km: Float[Array, "..."]
) -> Float[Array, "..."]:
    """The integral of the power over a length, per power at its start."""
    xp = backend(loss_per_km)
    loss_per_km = xp.maximum(loss_per_km, LEAST_LOSS_PER_KM)
    return -xp.expm1(-loss_per_km * length_km) / loss_per_km


def distance_km(
    loss_per_km: Float[Array, "..."], length_km: Float[Array, "..."], fraction: Float[Array, "..."]
) -> Float[Array, "..."]:
    """How far light goes until it has covered a fraction, below 1, of the effective length."""
    xp = backend(loss_per_km)
    loss_per_km = xp.maximum(loss_per_km, LEAST_LOSS_PER_KM)
    return -xp.log1p(fraction * xp.expm1(-loss_per_km * length_km)) / loss_per_km


@cache
def gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of Gauss-Legendre quadrature from 0 to 1."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def integral_series(count: int) -> Float[np.ndarray, "terms nodes"]:
    """For each Gauss node, the integral from 0 of its Lagrange polynomial, for `sum_series`."""
    lagrange = np.linalg.inv(chebyshev.chebvander(2 * gauss_rule(count)[0] - 1, count - 1))
    return chebyshev.chebint(lagrange, lbnd=-1) / 2


def gauss_places(
    counts: Sequence[int], size: int, terms: int
) -> tuple[Positions, Float[np.ndarray, "terms size"]]:
    """`counts` Gauss nodes in each section, and their `integral_series`, padded with zeros."""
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
    """Chebyshev series on the interval from 0 to 1."""
    xp = backend(fraction)
    terms = [xp.ones_like(fraction), 2 * fraction - 1]
    while len(terms) < len(series):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return xp.stack(terms, -1) @ series
