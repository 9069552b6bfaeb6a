"""Where the interference model does not hold: it leaves out mixing among three channels."""

from collections.abc import Sequence

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import NEPER_PER_DB
from linkopt.elements.block import Site
from linkopt.physics.sections import effective_km
from linkopt.physics.silica import REFERENCE_NM, beta2_ps2_per_km

_LEAST_DISPERSION_PS_NM_KM = 1.0
_LONGEST_PATCH_KM = 1.0
"""So much of a span may have less dispersion than that."""
_LEAST_MISMATCH = 3.0
"""In radians, of the product of a channel's two neighbors over a span."""


def check_dispersion(fibers: Sequence[Site]) -> None:
    """Raise if a span's dispersion is near zero among the channels, or changes its sign there."""
    least, low_km = abs(beta2_ps2_per_km(_LEAST_DISPERSION_PS_NM_KM, REFERENCE_NM)), 0.0
    for site in fibers:
        beta2 = site.element.beta2(site)
        low_km += site.element.length_km * (beta2.min() < least and beta2.max() > -least)
        if low_km > _LONGEST_PATCH_KM:
            raise InputError(
                f"near {site.grid.channel_thz[abs(beta2).argmin()]:g} THz, {site.label} has a "
                f"dispersion of under {_LEAST_DISPERSION_PS_NM_KM:g} ps/(nm·km). Four-wave mixing "
                "then outweighs the interference that is modeled. Check the dispersion and its "
                "slope, or keep the channels to one side of its zero. In [physics], `nonlinear = "
                'false` leaves interference out, and `conventions = "gnpy"` takes a rough formula.'
            )


def hardly_walks_off(fibers: Sequence[Site]) -> bool:
    """Whether neighbors stay so nearly in phase over a span that three of them mix."""
    grid, walk_off_ps2, passing = fibers[0].grid, 0.0, 1.0
    if grid.channel_count < 3:
        return False
    for site in fibers:
        fiber = site.element
        loss_per_km = grid.sample(fiber.loss_db_per_km).mean() * NEPER_PER_DB
        reach_km = passing * effective_km(loss_per_km, fiber.length_km)
        walk_off_ps2 += abs(fiber.beta2(site)).mean() * reach_km
        passing *= np.exp(-loss_per_km * fiber.length_km)
    spacing_thz = np.median(np.diff(grid.channel_thz))
    return 4 * np.pi**2 * spacing_thz**2 * walk_off_ps2 < _LEAST_MISMATCH
