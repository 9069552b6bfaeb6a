"""One span: what is worked out once from its numbers, and what each launch then costs."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.analytic import ClosedForm, closed_form
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.forms import Forms, evaluate_forms, prepare_forms
from linkopt.physics.grid import Grid
from linkopt.physics.interference import Kernel, prepare_kernel
from linkopt.physics.light import Light
from linkopt.physics.pairs import plan_pairs
from linkopt.physics.pumping import Nodes, Pumped, Pumps, prepare_pumped
from linkopt.physics.scattering import Steps, prepare_steps
from linkopt.physics.sections import Places, Sections
from linkopt.physics.silica import gamma_per_mw_km

BREAKDOWN_SHARE = 0.25
"""The Gaussian-noise model is a small correction. Past this share in one span it is not."""
_MOST_INTERFERENCE = 0.9
"""The share of a channel that one span may turn into noise, so that powers stay positive."""


class Method(NamedTuple):
    """How the spans of a link are worked out. It decides the shapes of their arrays."""

    nonlinear: bool
    analytic: bool
    steps: int
    """Raman steps per section, for spans with no pumps."""
    probes: int
    """With none, interference does not depend on Raman gain."""
    anchors: int
    keeps_matrices: bool
    """If not, each span's matrix of interference is built again whenever light crosses it."""


class Interference(NamedTuple):
    """The share of each bin that becomes noise, per mW² just inside the span."""

    cross: Float[Array, "anchors*bins bins"] | Kernel | ClosedForm
    own: PerBin | None = None
    forms: Forms | None = None
    gathered: Float[Array, "sections bins"] | None = None
    """How much of it has arisen by the end of each section; None for all of it."""


def prepare_span(
    method: Method,
    grid: Grid,
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pumping: tuple[Pumps, Nodes] | None,
) -> tuple[Steps | Pumped | None, Interference | None]:
    """All of a span that depends on no power. The first section has no entry loss."""
    interference, probes = None, Places(np.zeros(0, np.int32), np.zeros(0))
    gamma = gamma_per_mw_km(sections.per_um2, grid.frequency_thz[None])
    if method.nonlinear and method.analytic:
        interference = Interference(closed_form(sections, beta2, gamma))
    elif method.nonlinear:
        pairs, forms = plan_pairs(grid, method.anchors), None
        kernel, own = prepare_kernel(sections, beta2, gamma, pairs)
        if method.probes:
            forms, probes = prepare_forms(
                sections, beta2, pairs, method.probes, pumped=bool(pumping)
            )
        gathered = kernel.shares.cumsum(0) if len(beta2) > 1 else None
        interference = Interference(kernel, own, forms, gathered)
    if interference and method.keeps_matrices:
        interference = interference._replace(cross=interference.cross.matrix(grid, method.anchors))
    if pumping:
        return prepare_pumped(sections, *pumping, probes), interference
    return prepare_steps(sections, probes, method.steps) if method.steps else None, interference


def noise_share(
    interference: Interference, anchors: int, light: Light, probed: Float[Array, "probes bins"]
) -> PerBin:
    """The share of each bin that the whole span turns into noise, for the light just inside it.

    `probed` is the Raman gain at the probes.
    """
    cross, own, forms, _ = interference
    if isinstance(cross, Kernel | ClosedForm):
        cross = cross.matrix(light.grid, anchors)
    inband_mw2 = light.inband_mw**2
    if own is None:
        return jnp.dot(inband_mw2, cross, precision="highest")
    all_mw2 = inband_mw2 + light.ase_mw**2 * (light.grid.fill - 1)
    if forms is not None:
        own_factor, *factors = evaluate_forms(forms, probed)
        own, all_mw2 = own * own_factor, jnp.concatenate([all_mw2 * factor for factor in factors])
    return own * inband_mw2 + jnp.dot(all_mw2, cross, precision="highest")


def interfere(light: Light, share: PerBin, gain: PerBin) -> Light:
    """The light after a share of it has turned into interference, and then a gain."""
    # A minimum, written as a division so that XLA computes the share once for all three powers.
    lost = share / jnp.maximum(share / _MOST_INTERFERENCE, 1)
    kept = light.scaled(gain * (1 - lost))
    return kept._replace(nli_mw=kept.nli_mw + gain * lost * light.inband_mw)
