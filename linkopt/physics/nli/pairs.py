"""The part of a span's interference between two channels that the channel plan alone decides.

If the interferer's wave lies x from the victim's, their bands overlap over a width m(x), which is a
trapezoid. The pair's integral is that of m² times a mean of `gn_tables` at the phase of x·m. Near
neighbors are summed at several x. For all others one x will do.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import FixedGrid, Grid
from linkopt.physics.nli.path import PHASE_PER_PS2_THZ2
from linkopt.physics.sections import gauss_rule

_ANCHORS = {1: (2.7,), 2: (1.3, 12.0), 3: (1.0, 2.5, 30.0), 6: (1.0, 2.0, 4.5, 12.0, 60.0)}
"""Victims at typical distances, in multiples of that to an interferer's nearest one. The effect of
Raman gain is worked out for them, and interpolated for the others. An anchor that has no distance
here lies at the band's far edge, with the dispersion and the effective area that hold there."""
_LEAST_PHASE_PER_PS2 = 0.004
"""Narrow channels hardly walk off from their nearest. Their distances count from this phase, so
that the anchors reach the victims that do."""
_NEIGHBORS = 2
"""On either side. They lie so close that x varies much across their bands."""
_NODES = (5, 2, 3)
"""For a neighbor, how many x lie on the trapezoid's near slope, top and far slope."""


class Pairs(NamedTuple):
    """Rows are interferers. Columns are all victims, and then the neighbors at each x."""

    victim: Int[Array, "bins columns"]
    phase_per_ps2: Float[Array, "bins columns"]
    weights: Float[Array, "2 bins columns"]
    """Of the linear and the quadratic mean of `gn_tables`."""
    column: Int[Array, "bins bins"]
    """Where each victim is found, once a neighbor's columns have been summed."""
    anchor_shares: Float[Array, "anchors bins bins"]
    anchor_phase_per_ps2: Float[Array, "anchors bins"]
    anchor_victim: Int[Array, "anchors bins"]
    """The bin whose fiber constants an anchor has."""
    own_phase_per_ps2: PerBin
    detuning_thz: PerBin

    def by_victim(self, columns: Float[Array, "bins columns"]) -> Float[Array, "bins bins"]:
        """Values for each column, as one value for each interferer and victim."""
        xp, count = backend(columns), len(columns)
        near = columns[:, count:].reshape(count, -1, sum(_NODES)).sum(2)
        return xp.take_along_axis(xp.concatenate([columns[:, :count], near], 1), self.column, 1)


def plan_pairs(grid: Grid, anchors: int) -> Pairs:
    """The pairs of a grid, with so many `_ANCHORS`. Those of a fixed grid are remembered."""
    return (_fixed_pairs if isinstance(grid, FixedGrid) else _pairs)(grid, anchors)


def _pairs(grid: Grid, anchors: int) -> Pairs:
    xp, count = backend(grid.baud_gbd), len(grid.baud_gbd)
    rows = xp.arange(count, dtype=np.int32)[:, None]
    neighbor = xp.clip(rows + np.arange(-_NEIGHBORS, _NEIGHBORS + 1)[None], 0, count - 1)
    victim = xp.concatenate([0 * rows + rows.T, xp.repeat(neighbor, sum(_NODES), 1)], 1)
    apart = rows.T - rows
    column = xp.where(abs(apart) <= _NEIGHBORS, count + _NEIGHBORS + apart, rows.T)

    gap_thz, narrow_thz, wide_thz = _bands(grid, rows, rows.T)
    # The harmonic mean of x is exact for slow and for fast walk-off.
    far_thz2 = narrow_thz * wide_thz / xp.log1p(wide_thz / (gap_thz + narrow_thz / 2))
    far_thz3 = narrow_thz**2 * (wide_thz - narrow_thz), narrow_thz**3 * 2 / 3
    near_thz2, near_thz3 = _near_nodes(*_bands(grid, rows, neighbor))
    phase = PHASE_PER_PS2_THZ2 * xp.concatenate([far_thz2, near_thz2], 1)
    areas_thz3 = xp.concatenate([xp.stack(far_thz3), xp.stack([near_thz3, 0 * near_thz3])], 2)
    band_thz = grid.baud_gbd / 1e3
    weights = areas_thz3 * ((victim != rows) / (band_thz[:, None] ** 2 * band_thz[victim]))[None]

    # Anchors have their interferer's bandwidth. A victim of another acts as if farther.
    whole = phase[:, :count] * 2 / (1 + narrow_thz / wide_thz)
    distances = np.array(_ANCHORS[anchors])
    nearest = xp.where(apart == 0, whole.max(), whole).min(1, keepdims=True)
    lift = xp.maximum(_LEAST_PHASE_PER_PS2 - nearest, 0)
    closeness = (nearest + lift) / (whole + lift)
    shares = [xp.interp(-closeness, -1 / distances, hat) for hat in np.eye(len(distances))]
    like = [rows[:, 0]] * len(distances)
    if anchors > len(distances):
        edge, toward = _far_edge(grid.detuning_thz)
        shares, like = [*shares[:-1], shares[-1] - toward, toward], [*like, edge]
        distances = distances[[*range(len(distances)), -1]]
    own = (np.pi * grid.baud_gbd / 1e3) ** 2
    anchored = distances[:, None] * (nearest + lift).T - lift.T
    of_anchors = xp.stack(shares), anchored, xp.stack(like)
    return Pairs(victim, phase, weights, column, *of_anchors, own, grid.detuning_thz)


def _bands(grid: Grid, first: Array, second: Array) -> tuple[Array, Array, Array]:
    """For pairs of bins, in THz: the gap between their bands, the narrower band and the wider."""
    xp, bands_thz = (
        backend(grid.baud_gbd),
        (grid.baud_gbd[first] / 1e3, grid.baud_gbd[second] / 1e3),
    )
    gap_thz = abs(grid.detuning_thz[first] - grid.detuning_thz[second]) - sum(bands_thz) / 2
    return xp.maximum(gap_thz, 0), xp.minimum(*bands_thz), xp.maximum(*bands_thz)


def _near_nodes(gap_thz: Array, narrow_thz: Array, wide_thz: Array) -> tuple[Array, Array]:
    """Gauss nodes over the trapezoid of each neighbor, as columns: x·m, and m² times the weight."""
    xp = backend(gap_thz)
    gap, narrow, wide = (values[..., None] for values in (gap_thz, narrow_thz, wide_thz))
    (rise, rise_weight), (top, top_weight), (fall, fall_weight) = (
        (nodes[None, None], weights[None, None]) for nodes, weights in map(gauss_rule, _NODES)
    )
    stretch = xp.log((gap + wide) / (gap + narrow))
    on_top = (gap + narrow) * xp.exp(stretch * top)
    offset = xp.concatenate([gap + narrow * rise, on_top, gap + wide + narrow * fall], 2)
    width = xp.concatenate(
        [narrow * rise_weight, on_top * stretch * top_weight, narrow * fall_weight], 2
    )
    overlap = narrow * np.concatenate([rise, np.ones_like(top), 1 - fall], 2)
    return (offset * overlap).reshape(len(gap), -1), (overlap**2 * width).reshape(len(gap), -1)


def _far_edge(detuning_thz: PerBin) -> tuple[Int[Array, " bins"], Float[Array, "bins bins"]]:
    """Each interferer's farthest bin, and what share of the way to there each victim lies."""
    offset_thz = detuning_thz[None] - detuning_thz[:, None]
    edge = abs(offset_thz).argmax(1)
    return edge, offset_thz / (detuning_thz[edge] - detuning_thz + 1e-9)[:, None]


_fixed_pairs = lru_cache(maxsize=2)(_pairs)
