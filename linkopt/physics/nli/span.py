"""Self- and cross-channel interference by the generalized Gaussian-noise model.

It is worked out here for the profile that losses alone give. `forms` has the effect of Raman gain.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.nli import gn_tables
from linkopt.physics.nli.pairs import Pairs, plan_pairs
from linkopt.physics.sections import Sections, effective_km

SELF_WEIGHT, CROSS_WEIGHT = 16 / 27, 32 / 27
_TINY = 1e-12


class Efficiency(NamedTuple):
    """How well three waves mix into each bin, per mW², by the product of two offsets from it."""

    table: Float[Array, "bins phases"]
    phase_per_thz2: PerBin

    def scaled(self, factors: Float[Array, "bands bins"]) -> "Efficiency":
        """With a factor for each of `gn_tables.BANDS`."""
        return self._replace(table=self.table * (factors.T @ gn_tables.BANDS))

    def at(self, product_thz2: Float[Array, "bins count"]) -> Float[Array, "bins count"]:
        return gn_tables.look_up(self.table, product_thz2 * self.phase_per_thz2[:, None])


class Kernel(NamedTuple):
    """A span's cross-channel interference, in a form that grows only linearly with the bins."""

    tables: Float[Array, "2 bins phases"]
    extent_ps2: PerBin
    """The range of accumulated dispersion."""
    beta2: Float[Array, "sections bins"]
    shares: Float[Array, "sections bins"]
    """Where the interference that each bin causes arises."""
    gamma2: Float[Array, "sections bins"]
    """The nonlinear coefficient, squared. The tables hold the interferer's; the victim's counts."""

    @property
    def efficiency(self) -> Efficiency:
        table = gn_tables.unaveraged(self.tables[gn_tables.EVEN]) * SELF_WEIGHT / CROSS_WEIGHT
        return Efficiency(table, 4 * np.pi**2 * self.extent_ps2)

    def matrix(self, grid: Grid, anchors: int) -> Float[Array, "anchors*interferers victims"]:
        """The share of each victim that becomes noise, per mW² of each interferer."""
        xp, pairs = backend(self), plan_pairs(grid, anchors)
        # A pair walks off by the mean of its two dispersions.
        slowness = sum(
            (share * abs(beta2))[:, None]
            / xp.maximum(
                abs(beta2[:, None] + beta2[pairs.victim]) / 2, gn_tables.LEAST_BETA2_PS2_KM
            )
            for share, beta2 in zip(self.shares, self.beta2, strict=True)
        )
        phase = pairs.phase_per_ps2 * self.extent_ps2[:, None] / slowness
        even, tapered = gn_tables.look_up(self.tables, phase) * pairs.weights
        matrix = pairs.by_victim(even + tapered) * ((self.shares / self.gamma2).T @ self.gamma2)
        return (matrix[None] * pairs.anchor_shares).reshape(-1, len(matrix))


def prepare_kernel(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    gamma_per_mw_km: Float[Array, "sections bins"],
    pairs: Pairs,
    cells: int,
) -> tuple[Kernel, PerBin]:
    """The kernel, and the share of each bin that it turns into noise itself, per mW²."""
    xp = backend(sections)
    beta2, first_gamma = gn_tables.dispersive(beta2), gamma_per_mw_km[:1]
    start = xp.exp(-sections.loss_before) * gamma_per_mw_km / first_gamma
    edges_km, extent_ps2 = gn_tables.cell_edges(sections.length_km, beta2, cells)
    covered = effective_km(sections.loss_per_km[..., None], edges_km)
    mass = xp.diff((covered * (start * xp.sign(beta2))[..., None]).sum(0))
    lines = gn_tables.transform(mass)
    tables = gn_tables.tabulate(lines.real**2 + lines.imag**2) * first_gamma[..., None] ** 2
    own = gn_tables.look_up(tables[gn_tables.OWN], (pairs.own_phase_per_ps2 * extent_ps2)[:, None])

    squared_km = start**2 * effective_km(2 * sections.loss_per_km, sections.length_km[:, None])
    arising = squared_km / abs(beta2) + _TINY * (np.arange(len(start)) == 0)[:, None]
    shares = arising / arising.sum(0, keepdims=True)
    cross = CROSS_WEIGHT * tables[: gn_tables.OWN]
    kernel = Kernel(cross, extent_ps2, beta2, shares, gamma_per_mw_km**2)
    return kernel, SELF_WEIGHT * gn_tables.OWN_AREA * own[:, 0]
