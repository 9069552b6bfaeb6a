"""A span's own nonlinear interference: by the generalized Gaussian-noise model, or as in GNPy.

What the other spans and the modulation formats change is worked out after the whole line.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Float

from edfa_jax.units import to_db
from linkopt.elements.block import Readings, static
from linkopt.elements.fiber.effects.base import Effect, PerSection, SpanDesign, SpanState
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.nli.closed_form import ClosedForm, closed_form
from linkopt.physics.nli.raman_correction import Forms, evaluate_forms
from linkopt.physics.nli.span import Kernel, prepare_kernel

BREAKDOWN_SHARE = 0.25
"""The interference is a first-order perturbation of the light. It is taken to fail where one span
would turn more than this share of a channel into noise, which is an SNR of 5 dB."""


class Interference(Effect):
    """The share of each bin that becomes noise, per mW² just inside the span.

    Attributes:
        cross: Between channels: the matrix, or what it is built from when light crosses the span.
        own: Of each channel with itself. None where `cross` includes that, as in GNPy's formula.
        forms: How both follow the Raman gain. None where that is off.
        gathered: How much of it has arisen by the end of each section. None for all of it.
        anchors: How many victims of each interferer have a form.
    """

    turn = 1

    cross: Float[Array, "anchors*bins bins"] | Kernel | ClosedForm
    own: PerBin | None
    forms: Forms | None
    gathered: PerSection | None
    anchors: int = static()

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        """None where nonlinear effects are off."""
        method, grid, sections, beta2 = design.method, design.grid, design.sections, design.beta2
        if not method.nonlinear:
            return None
        kernel: Kernel | ClosedForm
        if method.analytic:
            kernel, own, gathered = closed_form(sections, beta2, design.gamma), None, None
        else:
            kernel, own = prepare_kernel(sections, beta2, design.gamma, grid, design.resolution)
            gathered = kernel.shares.cumsum(0) if len(beta2) > 1 else None
        cross = kernel.matrix(grid, method.anchors) if method.keeps_matrices else kernel
        forms = design.raman_correction[0]
        return cls(cross=cross, own=own, forms=forms, gathered=gathered, anchors=method.anchors)

    def act(self, state: SpanState) -> SpanState:
        """Give the share that has become noise after each of the span's elements."""
        factor = state.nonlinearity[:, None]
        if self.gathered is not None:
            own = jnp.diff(state.by_cell(self.gathered), axis=0, prepend=0)
            factor = (factor * own).cumsum(0)
        share = self._share(state)[None] * factor
        readings = jax.vmap(_read)(share * state.light.lit[None])
        return state._replace(share=share, readings=state.readings | readings)

    def _share(self, state: SpanState) -> PerBin:
        """The share of each bin that the whole span turns into noise."""
        light, cross = state.light, self.cross
        inband_mw2 = light.inband_mw**2
        if isinstance(cross, Kernel | ClosedForm):
            cross = cross.matrix(light.grid, self.anchors)
        if self.own is None or light.grid.fill is None:
            return inband_mw2 @ cross
        # The ASE beside a channel's band interferes as well, at its own lower density.
        all_mw2 = inband_mw2 + light.ase_mw**2 * (light.grid.fill - 1)
        own_factor, factors = 1, [1] * self.anchors
        if self.forms is not None:
            own_factor, *factors = evaluate_forms(self.forms, state.node_gain)
        from_others = jnp.concatenate([all_mw2 * factor for factor in factors]) @ cross
        return self.own * own_factor * inband_mw2 + from_others


def _read(share: PerBin) -> Readings:
    """The share of each bin that became noise, and a smooth bound on the worst: the 4-norm."""
    worst = jax.lax.stop_gradient(share.max()) + 1e-18
    norm_db = to_db(worst) + to_db(((share / worst) ** 4).sum() + 1e-9) / 4
    return {"interference": share, "interference_db": norm_db}
