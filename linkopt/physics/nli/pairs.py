"""The part of interference that the channel plan alone decides."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import FixedGrid, Grid

_ANCHORS = {1: (2.7,), 2: (1.3, 12.0), 3: (1.0, 2.5, 30.0), 6: (1.0, 2.0, 4.5, 12.0, 60.0)}
"""Victims at typical distances, in multiples of that to an interferer's nearest one. The effect of
Raman gain is worked out for them, and interpolated for the others. An anchor that has no distance
here lies at the band's far edge, with the dispersion and the effective area that hold there."""
_LEAST_PHASE_PER_PS2 = 0.004
"""Narrow channels hardly walk off from their nearest. Their distances count from this phase, so
that the anchors reach the victims that do."""
_NEIGHBORS = 2
"""On either side. They lie so close that the interferer's band is cut into parts for them."""
_PARTS = 4
_TAPER = 2.0
"""How much more slowly the tapered mean nears its limit of fast walk-off than the even one."""


class Pairs(NamedTuple):
    """Rows are interferers. Columns are every victim, and then the neighbors for each part."""

    victim: Int[Array, "bins columns"]
    phase_per_ps2: Float[Array, "bins columns"]
    weights: Float[Array, "2 bins columns"]
    """Of the even and the tapered mean of `gn_tables`."""
    column: Int[Array, "bins bins"]
    """Where each victim is found, once the parts have been summed."""
    anchor_shares: Float[Array, "anchors bins bins"]
    anchor_phase_per_ps2: Float[Array, "anchors bins"]
    anchor_victim: Int[Array, "anchors bins"]
    """The bin whose fiber constants an anchor has."""
    own_phase_per_ps2: PerBin
    detuning_thz: PerBin

    def by_victim(self, columns: Float[Array, "bins columns"]) -> Float[Array, "bins bins"]:
        xp, count = backend(columns), len(columns)
        near = columns[:, count:].reshape(count, -1, _PARTS).sum(2)
        return xp.take_along_axis(xp.concatenate([columns[:, :count], near], 1), self.column, 1)


def plan_pairs(grid: Grid, anchors: int) -> Pairs:
    return (_fixed_pairs if isinstance(grid, FixedGrid) else _pairs)(grid, anchors)


def _pairs(grid: Grid, anchors: int) -> Pairs:
    xp, count = backend(grid.baud_gbd), len(grid.baud_gbd)
    rows = xp.arange(count, dtype=np.int32)[:, None]
    steps = np.repeat(np.arange(-_NEIGHBORS, _NEIGHBORS + 1, dtype=np.int32), _PARTS)[None]
    victim = xp.concatenate([0 * rows + rows.T, xp.clip(rows + steps, 0, count - 1)], 1)
    apart = rows.T - rows
    column = xp.where(abs(apart) <= _NEIGHBORS, count + _NEIGHBORS + apart, rows.T)
    part = np.r_[np.zeros(count), np.arange(steps.size) % _PARTS][None]
    parts = np.r_[np.ones(count), np.full(steps.size, _PARTS)][None]

    band_thz, victim_band_thz = grid.baud_gbd[:, None] / 1e3, grid.baud_gbd[victim] / 1e3
    gap_thz = abs(grid.detuning_thz[:, None] - grid.detuning_thz[victim]) - band_thz / 2
    gap_thz = xp.maximum(gap_thz, victim_band_thz / 2)
    growth = xp.log1p(band_thz / gap_thz) / parts
    width_thz = gap_thz * xp.exp(part * growth) * xp.expm1(growth)
    reach = xp.minimum(victim_band_thz / 2 / band_thz, 1)
    # The harmonic mean of the offsets within a part is exact for slow and for fast walk-off.
    phase = 4 * np.pi**2 * width_thz / growth * reach * band_thz
    weight = (victim != rows) * reach * width_thz / band_thz
    weights = xp.stack([2 * weight * (1 - reach), weight * reach])

    # Anchors have their interferer's bandwidth. A narrower victim acts like one that lies farther.
    whole = (phase * (1 + _TAPER / 2) / (1 + _TAPER * reach))[:, :count]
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


def _far_edge(detuning_thz: PerBin) -> tuple[Int[Array, " bins"], Float[Array, "bins bins"]]:
    """Each interferer's farthest bin, and what share of the way to there each victim lies."""
    offset_thz = detuning_thz[None] - detuning_thz[:, None]
    edge = abs(offset_thz).argmax(1)
    return edge, offset_thz / (detuning_thz[edge] - detuning_thz + 1e-9)[:, None]


_fixed_pairs = lru_cache(maxsize=2)(_pairs)
