"""Four-wave mixing among three channels, which self- and cross-channel interference leave out.

Light at the offsets x, y and x + y from a victim mixes into it. The plane of x and y is summed on
a lattice of points. `walk_off_ps2` is the dispersion gathered over the length in which channels
mix. It gives a rough efficiency, 1 / (1 + mismatch²), that decides where the points go.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.grid import FixedGrid
from linkopt.physics.outline import Outline

NARROW_GBD = 24.0
"""Narrower channels, such as subcarriers, are given this mixing. For others it is only weighed."""
_FAST_MISMATCH = 20.0
"""In radians. Beyond it, mixing adds under 1% to the interference."""
_FINE, _COARSE = (46_368, 28_657), (10_946, 6765)
"""Points and strides. Fibonacci numbers make the most even lattice."""
_MANY_CHANNELS = 500
"""Beyond this, the triples that are kept are too few to need the fine one."""
_PROBED = 16
_NEGLIGIBLE = 0.005
"""Of a victim's interference."""
_TRIPLES_FOR_ALL = 1024
"""So many are kept for a victim whose interference is all mixing, and fewer for less."""
_MOST_TRIPLES = 500_000
"""For all victims together."""

PerPoint = Float[np.ndarray, " points"]


class Triples(NamedTuple):
    """For each victim, the triples of bins that mix into it. Faint ones stand for their like."""

    sources: Int[Array, "3 bins triples"]
    product_thz2: Float[Array, "bins triples"]
    """Of the two offsets."""
    area_thz2: Float[Array, "bins triples"]

    def mixed(self, density: PerBin, efficiency: Float[Array, "bins triples"]) -> PerBin:
        """The density of the mixing products."""
        x, y, both = (density.at[row].get(mode="promise_in_bounds") for row in self.sources)
        return (self.area_thz2 * efficiency * x * y * both).sum(1)


class _Lattice(NamedTuple):
    """Points with |y| ≤ |x|, in ascending |x|. Each also stands for its mirror image."""

    offsets_thz: Float[np.ndarray, "3 points"]
    efficiency: PerPoint
    weight_thz2: PerPoint
    """The area, times the efficiency."""


class _Hits(NamedTuple):
    """The points at which all three offsets from one victim lie in channels."""

    channels: Int[np.ndarray, "3 points"]
    product_thz2: PerPoint
    efficiency: PerPoint
    weight_thz2: PerPoint
    mixing: Bool[np.ndarray, " points"]
    """Neither self- nor cross-channel."""
    narrow: Bool[np.ndarray, " points"]
    """One of the four channels is."""


@lru_cache(maxsize=4)
def narrow_triples(grid: FixedGrid, walk_off_ps2: float) -> Triples | None:
    """The mixing in which a narrow channel takes part, or None if that is negligible."""
    lattice, places = _lattice(grid, walk_off_ps2), grid.on_channels(np.arange(len(grid.baud_gbd)))
    node_gain = (_hits(grid, lattice, victim) for victim in _crowded(grid))
    most = max(
        np.average(hits.mixing & hits.narrow, weights=hits.weight_thz2) for hits in node_gain
    )
    if most < _NEGLIGIBLE:
        return None
    count = min(2 ** int(np.ceil(np.log2(most * _TRIPLES_FOR_ALL))), _MOST_TRIPLES // len(places))
    sources = np.zeros((3, len(grid.baud_gbd), count), np.int32)
    mismatch, area_thz2 = np.zeros((2, *sources.shape[1:]))
    for victim, place in enumerate(places):
        channels, efficiency, weight_thz2 = _thin(_hits(grid, lattice, victim), count)
        row = place, slice(len(efficiency))
        sources[:, *row], area_thz2[row] = places[channels], weight_thz2 / efficiency
        mismatch[row] = np.sqrt(np.maximum(1 / efficiency - 1, 0))
    return Triples(sources, mismatch / (4 * np.pi**2 * walk_off_ps2), area_thz2)


def wide_mixing_ratio(grid: FixedGrid, span: Outline) -> float:
    """Mixing among wide channels over all other interference, where neighbors walk off least."""
    gap_thz, walk_off_ps2 = np.diff(grid.channel_thz), span.walk_off_ps2
    mismatch = 4 * np.pi**2 * gap_thz[1:] * gap_thz[:-1] * walk_off_ps2[1:-1]
    mismatch[grid.on_channels(grid.baud_gbd)[1:-1] < NARROW_GBD] = np.inf
    if (least := mismatch.min(initial=np.inf)) > _FAST_MISMATCH:
        return 0.0
    slowest = 1 + np.flatnonzero(mismatch <= 1.02 * least)
    victim = slowest[len(slowest) // 2]
    hits = _hits(grid, _lattice(grid, walk_off_ps2[victim]), victim)
    weights = hits.weight_thz2 / hits.efficiency * span.efficiency(victim, hits.product_thz2)
    share = np.average(hits.mixing & ~hits.narrow, weights=weights)
    return float(share / (1 - share))


def _crowded(grid: FixedGrid) -> Int[np.ndarray, " victims"]:
    """A few of the narrow channels, mostly those with the nearest neighbors."""
    narrow = np.flatnonzero(grid.on_channels(grid.baud_gbd) < NARROW_GBD)
    gap_thz = np.diff(grid.channel_thz, prepend=-np.inf, append=np.inf)
    ranked = narrow[np.minimum(gap_thz[:-1], gap_thz[1:])[narrow].argsort()]
    return np.unique(ranked[np.geomspace(1, len(ranked), _PROBED).astype(int) - 1])


def _lattice(grid: FixedGrid, walk_off_ps2: float) -> _Lattice:
    """The points thin out with the distance from either axis."""
    band_thz, rate = grid.on_channels(grid.baud_gbd) / 1e3, 4 * np.pi**2 * walk_off_ps2
    points, stride = _COARSE if len(band_thz) > _MANY_CHANNELS else _FINE
    order = np.arange(points)
    along, across = (order + 0.5) / points, (order * stride % points + 0.5) / points * 4 - 2
    x_thz, dx_thz = _spread(along, band_thz.min() / 2, np.ptp(grid.channel_thz) + band_thz.max())
    y_thz, dy_thz = _spread(abs(across) - 1, 1 / (rate * x_thz), x_thz)
    x_thz *= np.sign(across)
    efficiency = 1 / (1 + (rate * x_thz * y_thz) ** 2)
    weight_thz2 = 8 * dx_thz * dy_thz / points * efficiency
    return _Lattice(np.stack([x_thz, y_thz, x_thz + y_thz]), efficiency, weight_thz2)


def _spread(
    even: PerPoint, knee: PerPoint | float, end: PerPoint | float
) -> tuple[PerPoint, PerPoint]:
    """Numbers up to 1 as offsets up to `end`, logarithmic beyond the knee; and their derivative."""
    stretch = np.arcsinh(end / knee)
    return knee * np.sinh(even * stretch), knee * stretch * np.cosh(even * stretch)


def _hits(grid: FixedGrid, lattice: _Lattice, victim: int) -> _Hits:
    center_thz = grid.channel_thz - grid.channel_thz[victim]
    baud_gbd = grid.on_channels(grid.baud_gbd)
    edges_thz = np.c_[center_thz - baud_gbd / 2e3, center_thz + baud_gbd / 2e3].ravel()
    channels, inside = np.divmod(edges_thz.searchsorted(lattice.offsets_thz), 2)
    hit = inside.all(0)
    x, y, both = channels = channels[:, hit]
    mixing = (y != victim) | (x != both)
    narrow = np.minimum(baud_gbd[channels].min(0), baud_gbd[victim]) < NARROW_GBD
    product_thz2, efficiency = lattice.offsets_thz[:2, hit].prod(0), lattice.efficiency[hit]
    return _Hits(channels, product_thz2, efficiency, lattice.weight_thz2[hit], mixing, narrow)


def _thin(hits: _Hits, count: int) -> tuple[Int[np.ndarray, "3 points"], PerPoint, PerPoint]:
    """At most `count` triples of narrow mixing, with their efficiencies and weights.

    The strong ones are all kept. Of the others a share is, with more weight. Near ones are favored,
    since they are all that a small group of lit channels has.
    """
    wanted, size = hits.mixing & hits.narrow, hits.channels.max() + 1
    keys = np.ravel_multi_index(hits.channels[[1, 0, 2]][:, wanted], (size,) * 3)
    _, first, triple = np.unique(keys, return_index=True, return_inverse=True)
    weight_thz2 = np.bincount(triple, hits.weight_thz2[wanted])
    efficiency = np.bincount(triple, (hits.weight_thz2 * hits.efficiency)[wanted]) / weight_thz2
    chance = np.ones(len(first))
    if len(first) > count:
        worth = weight_thz2 / np.sqrt(hits.weight_thz2.cumsum()[wanted][first])
        ranked = np.sort(worth)[::-1]
        rest = ranked[::-1].cumsum()[::-1]
        chance = np.minimum(worth / (rest[:count] / (count - np.arange(count))).min(), 1)
    kept = np.diff(np.floor(chance.cumsum() + 0.5), prepend=0) > 0
    return hits.channels[:, wanted][:, first[kept]], efficiency[kept], (weight_thz2 / chance)[kept]
