"""Nonlinear interference: by the generalized Gaussian-noise model, or by GNPy's closed form."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Float

from edfa_jax.units import to_db
from linkopt.elements.block import Readings, static
from linkopt.elements.fiber.effects.base import Effect, PerSection, SpanDesign, SpanState
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.light import FAINT_MW, Light
from linkopt.physics.nli.closed_form import ClosedForm, closed_form
from linkopt.physics.nli.mixing import Triples
from linkopt.physics.nli.pairs import plan_pairs
from linkopt.physics.nli.raman_correction import Forms, evaluate_forms, prepare_mixing_forms
from linkopt.physics.nli.span import Efficiency, Kernel, prepare_kernel
from linkopt.physics.silica import gamma_per_mw_km

BREAKDOWN_SHARE = 0.25
"""The Gaussian-noise model is a small correction. Past this share in one span it is not."""


class Interference(Effect):
    """The share of each bin that becomes noise, per mW² just inside the span."""

    turn = 1

    cross: Float[Array, "anchors*bins bins"] | Kernel | ClosedForm
    own: PerBin | None
    """None where `cross` includes it, as under GNPy's conventions."""
    efficiency: Efficiency | None
    """Of mixing among three. None where no narrow channels mix."""
    forms: Forms | None
    mixing_forms: Forms | None
    """None without pumps. Raman gain is then mild, and the farthest anchor's form serves."""
    gathered: PerSection | None
    """How much of it has arisen by the end of each section; None for all of it."""
    anchors: int = static()

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        method, grid, sections, beta2 = design.method, design.grid, design.sections, design.beta2
        if not method.nonlinear:
            return None
        gamma = gamma_per_mw_km(sections.per_um2, grid.frequency_thz[None])
        kernel: Kernel | ClosedForm
        efficiency = mixing_forms = None
        if method.analytic:
            kernel, own, gathered = closed_form(sections, beta2, gamma), None, None
        else:
            pairs = plan_pairs(grid, method.anchors)
            kernel, own = prepare_kernel(sections, beta2, gamma, pairs, design.resolution)
            gathered = kernel.shares.cumsum(0) if len(beta2) > 1 else None
            efficiency = kernel.efficiency if design.common.triples else None
            if efficiency and design.gain_nodes and design.pumping:
                mixing_forms = prepare_mixing_forms(
                    sections, beta2, pairs, design.gain_nodes, design.resolution
                )
        cross = kernel.matrix(grid, method.anchors) if method.keeps_matrices else kernel
        forms = design.shaping[0]
        return cls(
            cross=cross,
            own=own,
            efficiency=efficiency,
            forms=forms,
            mixing_forms=mixing_forms,
            gathered=gathered,
            anchors=method.anchors,
        )

    def act(self, state: SpanState) -> SpanState:
        share = self._share(state)[None]
        if self.gathered is not None:
            share *= state.by_cell(self.gathered)
        readings = jax.vmap(_read)(share * state.light.lit[None])
        return state._replace(share=share, readings=state.readings | readings)

    def _share(self, state: SpanState) -> PerBin:
        light, triples = state.light, state.common.triples
        cross, own, inband_mw2 = self.cross, self.own, light.inband_mw**2
        if isinstance(cross, Kernel | ClosedForm):
            cross = cross.matrix(light.grid, self.anchors)
        if own is None or light.grid.fill is None:
            return inband_mw2 @ cross
        # The ASE beside a channel's band interferes as well, at its own lower density.
        all_mw2 = inband_mw2 + light.ase_mw**2 * (light.grid.fill - 1)
        own_factor, factors = 1, [1] * self.anchors
        if self.forms is not None:
            own_factor, *factors = evaluate_forms(self.forms, state.node_gain)
        share = own * own_factor * inband_mw2
        if triples and (efficiency := self.efficiency):
            factor = factors[-1]
            if self.mixing_forms is not None:
                by_band = evaluate_forms(self.mixing_forms, state.node_gain)
                factor, efficiency = 1, efficiency.scaled(jnp.stack(by_band))
            share += factor * _mixed_share(light, triples, efficiency)
        return share + jnp.concatenate([all_mw2 * factor for factor in factors]) @ cross


def _mixed_share(light: Light, triples: Triples, efficiency: Efficiency) -> PerBin:
    """The share of each bin that mixing among three turns into noise."""
    density = light.inband_mw / light.grid.baud_gbd * 1e3
    mixed = triples.mixed(density, efficiency.at(triples.product_thz2))
    return light.lit * mixed / jnp.where(density > FAINT_MW, density, 1)


def _read(share: PerBin) -> Readings:
    """The share of each bin that became noise, and a smooth bound on the worst: the 4-norm."""
    worst = jax.lax.stop_gradient(share.max()) + 1e-18
    norm_db = to_db(worst) + to_db(((share / worst) ** 4).sum() + 1e-9) / 4
    return {"interference": share, "interference_db": norm_db}
