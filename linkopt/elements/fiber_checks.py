"""Where the interference model does not hold: it leaves out mixing among three channels."""

from collections.abc import Sequence

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import NEPER_PER_DB
from linkopt.elements.block import Site
from linkopt.physics.mixing import mixing_ratio
from linkopt.physics.sections import effective_km
from linkopt.physics.silica import REFERENCE_NM, beta2_ps2_per_km
from linkopt.physics.walkoff import LEAST_BETA2_PS2_KM

_LEAST_DISPERSION_PS_NM_KM = 1.0
_LONGEST_PATCH_KM = 1.0
"""So much of a span may have less dispersion than that."""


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


def omitted_mixing(fibers: Sequence[Site]) -> float:
    """`mixing_ratio` for a span. Its mixing length is exact where the walk-off is fast."""
    grid, passing, reach_km = fibers[0].grid, 1.0, 0.0
    squared = np.zeros(grid.channel_count)
    for site in fibers:
        fiber = site.element
        loss_per_km = grid.sample(fiber.loss_db_per_km).mean() * NEPER_PER_DB
        reach_km += passing * effective_km(loss_per_km, fiber.length_km)
        beta2 = np.maximum(abs(fiber.beta2(site)), LEAST_BETA2_PS2_KM)
        squared += passing**2 * effective_km(2 * loss_per_km, fiber.length_km) / beta2
        passing *= np.exp(-loss_per_km * fiber.length_km)
    if not reach_km:
        return 0.0
    return mixing_ratio(
        grid.channel_thz, grid.on_channels(grid.baud_gbd), reach_km**2 / squared / 2
    )
