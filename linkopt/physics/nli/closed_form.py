"""The closed form of interference that GNPy uses by default, for `conventions = "gnpy"`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.nli.span import CROSS_WEIGHT, SELF_WEIGHT
from linkopt.physics.sections import Sections, effective_km

_LEAST_BETA2_PS2_KM = 1e-6


class ClosedForm(NamedTuple):
    """One fiber. Lumped losses within it and Raman scattering do not enter."""

    loss_per_km: PerBin
    effective_km: PerBin
    beta2: PerBin
    gamma_per_mw_km: PerBin

    def matrix(self, grid: Grid, anchors: int) -> Float[Array, "interferers victims"]:
        """The share of each victim that becomes noise, per mW² of each interferer."""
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
    """The sections are the pieces of one fiber."""
    loss_per_km = sections.loss_per_km[0]
    length_km = effective_km(loss_per_km, sections.length_km.sum())
    return ClosedForm(loss_per_km, length_km, beta2[0], gamma_per_mw_km[0])
