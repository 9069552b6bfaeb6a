"""Nonlinear interference by the closed-form Gaussian-noise model, for `conventions = "gnpy"`.

This is GNPy's default model. It follows equations 120 and 123 of Poggiolini et al., "A detailed
analytical derivation of the GN model of non-linear interference in coherent optical transmission
systems" (arXiv:1209.0394), and assumes a long, uniform fiber with no Raman gain.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.nli.span import CROSS_WEIGHT, SELF_WEIGHT
from linkopt.physics.sections import Sections, effective_km

_LEAST_BETA2_PS2_KM = 1e-6
"""Less dispersion counts as this, since the formula divides by it. Chosen so small that the result
is the formula's limit at no dispersion."""


class ClosedForm(NamedTuple):
    """The properties of one fiber that the closed form needs, at each channel's frequency.

    Lumped losses within the fiber and Raman scattering do not enter.
    """

    loss_per_km: PerBin
    """In nepers of power."""
    effective_km: PerBin
    beta2: PerBin
    """The group-velocity dispersion, in ps²/km."""
    gamma_per_mw_km: PerBin

    def matrix(self, grid: Grid, anchors: int) -> Float[Array, "interferers victims"]:
        """Return the share of each victim channel that becomes noise, per mW² of each interferer.

        `anchors` is ignored. It is there so that this is called like the generalized model's
        `matrix`.
        """
        xp = backend(self)
        loss_per_km, length_km, beta2, gamma, detuning_thz, baud_thz = (
            values[None] for values in (*self, grid.detuning_thz, grid.baud_gbd / 1e3)
        )
        offset_thz, half_thz = detuning_thz.T - detuning_thz, baud_thz.T / 2
        walk_off = xp.maximum(abs(beta2.T + beta2) / 2, _LEAST_BETA2_PS2_KM) / loss_per_km.T
        rate = np.pi**2 * walk_off * baud_thz
        high, low = (xp.arcsinh(rate * (offset_thz + side * half_thz)) for side in (1, -1))
        weight = xp.where(offset_thz == 0, SELF_WEIGHT, CROSS_WEIGHT)
        return (
            weight * (high - low) * (length_km.T / baud_thz.T * gamma) ** 2 / (4 * np.pi * walk_off)
        )


def closed_form(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    gamma_per_mw_km: Float[Array, "sections bins"],
) -> ClosedForm:
    """Gather what the closed form needs, from sections that are all pieces of the same fiber."""
    loss_per_km = sections.loss_per_km[0]
    length_km = effective_km(loss_per_km, sections.length_km.sum())
    return ClosedForm(loss_per_km, length_km, beta2[0], gamma_per_mw_km[0])
