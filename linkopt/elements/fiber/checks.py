"""Where the interference model does not hold, and what it leaves out."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import NEPER_PER_DB, to_linear
from linkopt.elements.block import ElementContext
from linkopt.elements.findings import JointNoise, NeglectedNoise
from linkopt.physics.arrays import PerChannel
from linkopt.physics.coherence import coherent_ratios
from linkopt.physics.light import Spectrum
from linkopt.physics.nli.gn_tables import dispersive
from linkopt.physics.nli.mixing import wide_mixing_ratio
from linkopt.physics.outline import Outline
from linkopt.physics.silica import REFERENCE_NM, beta2_ps2_per_km

_LEAST_DISPERSION_PS_NM_KM = 1.0
_LONGEST_PATCH_KM = 1.0
"""So much of a span may have less dispersion than that."""
_VICTIMS = 9
"""Coherence is worked out at so many channels, since compensation may hold for only a few."""
_LEAST_GAIN_DB = 0.1
_STOKES_THRESHOLD = 16.0
"""In nepers of Raman gain. Spontaneous light then grows as strong as its pump (Smith, 1972)."""


class _Crossed(NamedTuple):
    """A span, and the share of each channel that became noise."""

    fibers: Sequence[ElementContext]
    outline: Outline
    share: PerChannel


def check_dispersion(fibers: Sequence[ElementContext]) -> None:
    """Raise if a span's dispersion is near zero among the channels, or changes its sign there."""
    least, low_km = abs(beta2_ps2_per_km(_LEAST_DISPERSION_PS_NM_KM, REFERENCE_NM)), 0.0
    for context in fibers:
        beta2 = context.element.beta2(context)
        low_km += context.element.length_km * (beta2.min() < least and beta2.max() > -least)
        if low_km > _LONGEST_PATCH_KM:
            raise InputError(
                f"near {context.grid.channel_thz[abs(beta2).argmin()]:g} THz, {context.label} has "
                f"a dispersion of under {_LEAST_DISPERSION_PS_NM_KM:g} ps/(nm·km). Four-wave "
                "mixing then outweighs the interference that is modeled. Check the dispersion "
                "and its slope, or keep the channels to one side of its zero. In [physics], "
                '`nonlinear = false` leaves interference out, and `conventions = "gnpy"` takes a '
                "rough formula."
            )


def check_stokes(
    fibers: Sequence[ElementContext], distance_km: np.ndarray, pumps_mw: np.ndarray
) -> None:
    """Raise if a pump, given its power along the span, would drain into a wave of its own."""
    pumps = [(context.element, pump) for context in fibers for pump in context.element.pumps]
    reach_mw_km = np.sqrt(pumps_mw[:, 1:] * pumps_mw[:, :-1]) @ np.diff(distance_km)
    for (fiber, pump), mw_km in zip(pumps, reach_mw_km, strict=True):
        peak = 1e-3 * max(fiber.medium.gain) * fiber.raman_strength / fiber.effective_area_um2
        if peak * mw_km > _STOKES_THRESHOLD:
            raise InputError(
                f"the pump at {pump.frequency_thz:g} THz would drain into its own spontaneous "
                "Stokes light, which is not modeled. Lower it, or add a seed pump 13 THz below it."
            )


def outline(fibers: Sequence[ElementContext]) -> Outline:
    """Of a span that has some length."""
    rows = [
        (fiber.length_km, grid.sample(fiber.loss_db_per_km).mean(), fiber.effective_area_um2)
        for fiber, grid in ((context.element, context.grid) for context in fibers)
    ]
    length_km, loss_db_per_km, area_um2 = np.array(rows).T[..., None]
    loss = length_km * loss_db_per_km * NEPER_PER_DB
    beta2 = dispersive(np.array([context.element.beta2(context) for context in fibers]))
    height = np.exp(loss - loss.cumsum(0)) / area_um2
    return Outline(length_km, loss_db_per_km * NEPER_PER_DB, height, beta2)


def omissions(
    fibers: Sequence[ElementContext], share: PerChannel
) -> Iterator[NeglectedNoise | JointNoise]:
    """What a span adds to the `share` of interference that the model gives it."""
    span = _Crossed(fibers, outline(fibers), share)
    yield JointNoise(_coherence, span)
    yield NeglectedNoise(
        share * wide_mixing_ratio(fibers[0].grid, span.outline),
        "four-wave mixing among three channels that hardly walk off",
        "Widen their spacing, or lower the launch.",
    )


def _coherence(
    spans: Sequence[_Crossed], along: Spectrum
) -> Iterator[tuple[ElementContext, NeglectedNoise]]:
    """What spans add in field: as on any line, across a mere loss, and by compensation."""
    if len(spans) < 2:
        return
    grid, lit = spans[0].fibers[0].grid, np.flatnonzero(along.lit[0])
    shares, outlines = np.array([span.share for span in spans]), [span.outline for span in spans]
    joined = np.array([False, *(_is_cut(*pair, along) for pair in pairwise(spans))])
    power_mw = along.lit[0] * to_linear(along.signal_dbm[spans[0].fibers[0].position].astype(float))

    def added(outlines: Sequence[Outline], victim: int) -> tuple[float, float]:
        return coherent_ratios(outlines, shares[:, victim], joined, grid, power_mw, victim)

    total = shares.sum(0)
    plain = [each._replace(beta2=abs(each.beta2)) for each in outlines]
    usual, cut = added(plain, total.argmax())
    cause = "interference that adds in field between spans"
    omission = NeglectedNoise(total * max(usual - cut, 0), f"{cause}, for Gaussian signals,", None)
    yield spans[0].fibers[0], omission
    if joined.any():
        remedy = "State a fixed loss or filter as an `attenuator`, which is part of the span."
        omission = NeglectedNoise(
            total * max(cut, 0), f"{cause} with no amplifier between them", remedy
        )
        yield spans[int(joined.argmax())].fibers[0], omission

    length_km, _, _, beta2 = map(np.concatenate, zip(*outlines, strict=True))
    sign = np.where((length_km * np.sign(beta2)).sum(0) > 0, 1, -1)
    if (undone_ps2 := (length_km * np.maximum(-sign * beta2, 0)).sum(1)).any():
        victims = np.unique(lit[np.linspace(0, len(lit) - 1, _VICTIMS, dtype=int)])
        excess = [max(added(outlines, each)[0] - added(plain, each)[0], 0) for each in victims]
        omission = NeglectedNoise(
            total * np.interp(grid.channel_thz, grid.channel_thz[victims], excess),
            f"{cause} whose dispersion is compensated",
            "Lower the launch, or leave more of each span's dispersion uncompensated.",
        )
        yield [context for span in spans for context in span.fibers][undone_ps2.argmax()], omission


def _is_cut(first: _Crossed, second: _Crossed, along: Spectrum) -> bool:
    """Whether nothing amplifies between the starts of two spans."""
    rise_db = np.diff(
        along.signal_dbm[first.fibers[-1].position : second.fibers[0].position], axis=0
    )
    pumped = any(context.element.pumps for context in first.fibers)
    return not pumped and not (rise_db > _LEAST_GAIN_DB).any()
