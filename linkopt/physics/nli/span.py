"""Self- and cross-channel interference in one span, by the generalized Gaussian-noise model.

It is that of Gaussian symbols behind a matched filter (Cantono et al., JLT 36, 3131, 2018), worked
out here for the profile that losses alone give. `raman_correction` has the effect of Raman gain,
and `line` that of the other spans and of the modulation format.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.nli import gn_tables
from linkopt.physics.nli.pairs import plan_pairs
from linkopt.physics.nli.representatives import SPREAD_OF_BAND
from linkopt.physics.sections import Sections, effective_km

SELF_WEIGHT, CROSS_WEIGHT = 16 / 27, 32 / 27
"""Of the Gaussian-noise model for two polarizations."""
_TINY = 1e-12


class Kernel(NamedTuple):
    """A span's cross-channel interference, in a form that grows only linearly with the bins."""

    tables: Float[Array, "2 bins phases"]
    extent_ps2: PerBin
    """The range of accumulated dispersion."""
    beta2: Float[Array, "sections bins"]
    least_beta2: Float[Array, "sections bins"]
    """A pair of that interferer walks off as if it had at least this much dispersion."""
    shares: Float[Array, "sections bins"]
    """Where the interference that each bin causes arises."""
    gamma2: Float[Array, "sections bins"]
    """The nonlinear coefficient, squared. The tables hold the interferer's; the victim's counts."""

    def matrix(self, grid: Grid, anchors: int) -> Float[Array, "anchors*interferers victims"]:
        """The share of each victim that becomes noise, per mW² of each interferer."""
        pairs = plan_pairs(grid, anchors)
        phase = pairs.phase_per_ps2 * self.walk_off_ps2(pairs.victim)
        linear, quadratic = gn_tables.look_up(self.tables, phase) * pairs.weights
        matrix = pairs.by_victim(linear + quadratic) * ((self.shares / self.gamma2).T @ self.gamma2)
        return (matrix[None] * pairs.anchor_shares).reshape(-1, len(matrix))

    def walk_off_ps2(self, victim: Int[Array, "bins count"]) -> Float[Array, "bins count"]:
        """`extent_ps2` for some victims of each bin. A pair walks off by its mean dispersion."""
        xp = backend(self)
        slowness = sum(
            (share * abs(gn_tables.dispersive(beta2)))[:, None]
            / xp.maximum(abs(beta2[:, None] + beta2[victim]) / 2, least[:, None])
            for share, beta2, least in zip(self.shares, self.beta2, self.least_beta2, strict=True)
        )
        return self.extent_ps2[:, None] / slowness


def prepare_kernel(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    gamma_per_mw_km: Float[Array, "sections bins"],
    grid: Grid,
    cells: int,
) -> tuple[Kernel, PerBin]:
    """The kernel, and the share of each bin that it turns into noise itself, per mW²."""
    xp = backend(sections)
    true_beta2, beta2, first_gamma = beta2, gn_tables.dispersive(beta2), gamma_per_mw_km[:1]
    start = xp.exp(-sections.loss_before) * gamma_per_mw_km / first_gamma
    edges_km, extent_ps2 = gn_tables.cell_edges(sections.length_km, beta2, cells)
    covered = effective_km(sections.loss_per_km[..., None], edges_km)
    mass = xp.diff((covered * (start * xp.sign(beta2))[..., None]).sum(0))
    lines = gn_tables.transform(mass)
    tables = gn_tables.tabulate(lines.real**2 + lines.imag**2) * first_gamma[..., None] ** 2

    squared_km = start**2 * effective_km(2 * sections.loss_per_km, sections.length_km[:, None])
    arising = squared_km / abs(beta2) + _TINY * (np.arange(len(start)) == 0)[:, None]
    shares = arising / arising.sum(0, keepdims=True)
    cross = CROSS_WEIGHT * tables[: gn_tables.OWN]
    least_beta2 = _least_beta2(true_beta2, shares, grid)
    kernel = Kernel(cross, extent_ps2, true_beta2, least_beta2, shares, gamma_per_mw_km**2)
    walk_off_ps2 = kernel.walk_off_ps2(np.arange(len(extent_ps2))[:, None])
    phase = (np.pi * grid.baud_gbd[:, None] / 1e3) ** 2 * walk_off_ps2
    own = gn_tables.look_up(tables[gn_tables.OWN], phase)[:, 0]
    return kernel, SELF_WEIGHT * gn_tables.OWN_AREA * own


def _least_beta2(
    beta2: Float[Array, "sections bins"], shares: Float[Array, "sections bins"], grid: Grid
) -> Float[Array, "sections bins"]:
    """`Kernel.least_beta2`.

    At a fiber's zero, the slope still spreads the dispersion over a channel's band. And one phase
    stands for the whole span, so a section at its zero may lower that phase only as far as the
    span's interference arises in such sections.
    """
    xp, floor = backend(beta2), gn_tables.LEAST_BETA2_PS2_KM
    slope = xp.ptp(beta2, axis=1)[:, None] / (xp.ptp(grid.detuning_thz) + 1e-3)
    far_from_zero = (beta2.min(1) > floor) | (beta2.max(1) < -floor)
    elsewhere = (shares * far_from_zero[:, None]).sum(0, keepdims=True)
    return SPREAD_OF_BAND * slope * grid.baud_gbd[None] / 1e3 + floor * (elsewhere + 1e-4)
