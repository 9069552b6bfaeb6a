"""What self- and cross-channel interference leave out: other mixing, and coherence."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import InputError
from edfa_jax.units import NEPER_PER_DB
from linkopt.elements.block import Site
from linkopt.elements.offers import Omission
from linkopt.physics.arrays import PerBin
from linkopt.physics.coherence import Sources, coherent_share
from linkopt.physics.mixing import NARROW_GBD, mixing_ratio, mixing_thz2
from linkopt.physics.sections import effective_km
from linkopt.physics.silica import REFERENCE_NM, beta2_ps2_per_km
from linkopt.physics.walkoff import dispersive

_LEAST_DISPERSION_PS_NM_KM = 1.0
_LONGEST_PATCH_KM = 1.0
"""So much of a span may have less dispersion than that."""
_VICTIMS = 9
"""Coherence is estimated at so many channels, since compensation may hold for only a few."""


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


def narrow_mixing(fibers: Sequence[Site]) -> dict[str, PerBin]:
    """`mixing_thz2` in a span's narrow channels, if the plan has any."""
    grid = fibers[0].grid
    baud_gbd, area_thz2 = grid.on_channels(grid.baud_gbd), np.zeros(grid.channel_count)
    narrow = np.flatnonzero(baud_gbd < NARROW_GBD)
    if not len(narrow):
        return {}
    if any(site.element.length_km for site in fibers):
        area_thz2[narrow] = mixing_thz2(grid.channel_thz, baud_gbd, _walk(fibers)[1], narrow)
    return {"mixing_thz2": grid.on_bins(area_thz2) * grid.is_channel}


def omitted_mixing(fibers: Sequence[Site]) -> float:
    """`mixing_ratio` for a span. Its mixing length is exact where the walk-off is fast."""
    grid = fibers[0].grid
    return mixing_ratio(grid.channel_thz, grid.on_channels(grid.baud_gbd), _walk(fibers)[1])


def omitted_coherence(facts: Sequence[tuple[list[Site], float]]) -> Iterator[tuple[Site, Omission]]:
    """What spans add in field because dispersion is undone between them, and a fiber to blame.

    Each span is given as its fibers, and the share of its worst channel that became noise.
    """
    if len(facts) < 2:
        return
    spans, shares = zip(*facts, strict=True)
    fibers = [site for span in spans for site in span]
    length_km = np.array([site.element.length_km for site in fibers])
    beta2 = np.array([site.element.beta2(site) for site in fibers])
    usual = np.where(length_km @ np.sign(beta2) > 0, 1, -1)
    undone_ps2 = length_km * np.maximum(-usual * beta2, 0).sum(1)
    if not undone_ps2.any():
        return
    grid, share = fibers[0].grid, np.array(shares)
    victims = np.unique(np.linspace(0, grid.channel_count - 1, _VICTIMS, dtype=int))

    def added(signed: bool) -> np.ndarray:
        center, width, whole = np.stack([_walk(span, signed) for span in spans], 2)
        center += whole.cumsum(1) - whole
        plan = grid.channel_thz, grid.on_channels(grid.baud_gbd)
        return np.array(
            [coherent_share(Sources(center[i], width[i], share), i, *plan) for i in victims]
        )

    excess = np.maximum(added(signed=True) - added(signed=False), 0)
    omission = Omission(
        np.interp(grid.channel_thz, grid.channel_thz[victims], excess),
        "interference that adds in field between spans whose dispersion is compensated",
        "Lower the launch, or leave more of each span's dispersion uncompensated.",
    )
    yield fibers[undone_ps2.argmax()], omission


def _walk(fibers: Sequence[Site], signed: bool = True) -> Float[np.ndarray, "3 channels"]:
    """In ps² of a span's dispersion: where interference arises, over what width, and the whole."""
    grid, passing, reach_km = fibers[0].grid, 1.0, 0.0
    squared, moment, whole = np.zeros((3, grid.channel_count))
    for site in fibers:
        fiber, beta2 = site.element, dispersive(site.element.beta2(site))
        beta2 = beta2 if signed else abs(beta2)
        loss_per_km = grid.sample(fiber.loss_db_per_km).mean() * NEPER_PER_DB
        own_km = effective_km(loss_per_km, fiber.length_km)
        reach_km += passing * own_km
        moment += passing * own_km * (whole + beta2 * own_km / 2)
        squared += passing**2 * effective_km(2 * loss_per_km, fiber.length_km) / abs(beta2)
        whole += beta2 * fiber.length_km
        passing *= np.exp(-loss_per_km * fiber.length_km)
    return np.array([moment / reach_km, reach_km**2 / squared / 2, whole])
