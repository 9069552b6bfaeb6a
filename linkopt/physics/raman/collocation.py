"""Discretize the Raman equations of a pumped span by Gauss collocation.

Each wave's power is its launch power, times what the losses leave of it, times its Raman gain. The
losses, lumped ones included, are known exactly. The Raman gain per km is taken to be a polynomial
within each section, fixed by its values at Gauss-Legendre nodes, so that integrating it is a matrix
product. This module builds those matrices, which do not depend on any power. `pumped` solves the
equations.

A "bin" is a channel, or a slice of the noise spectrum between channels. A "wave" is a bin or a
pump. "Gain nodes" are a second set of positions, at which the model of nonlinear interference needs
the Raman gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array, backend
from linkopt.physics.nli.path import segment_edges
from linkopt.physics.sections import Positions, Sections, gauss_positions, sum_series

_PLANCK_OVER_BOLTZMANN_K_PER_THZ = 47.99243
"""h / k, from the SI values of both constants."""
_DISPLAY_POINTS = 33
"""At how many distances a result shows the powers. Chosen: 32 intervals plot smoothly."""
_MAX_LOSS_NEPERS = 60.0
"""A larger loss counts as this. Chosen: single precision cannot hold the inverse of much more."""


class Waves(NamedTuple):
    """One quantity, such as power or gain, for every bin and for every pump."""

    bins: Float[Array, "... bins"]
    pumps: Float[Array, "... pumps"]


class Nodes(NamedTuple):
    """The collocation nodes of a span, at which the Raman equations are made to hold.

    Spans are padded to one number of nodes. A padding node has a `series` of zeros, and so adds
    nothing to any integral.
    """

    places: Positions
    series: Float[Array, "terms nodes"]
    """For each node, the integral of its Lagrange polynomial, as coefficients for `sum_series`."""
    differentiation: Float[Array, "nodes nodes"]
    """The differentiation matrix, with distance counted in lengths of the section. It turns an
    integral's values at the nodes back into those of its integrand."""


class Pumps(NamedTuple):
    """The Raman pumps of a span: all about them but their powers."""

    sections: Sections
    """The span's losses and effective areas at the pumps' frequencies."""
    origin: Int[Array, " pumps"]
    """The section at whose start a forward pump enters, or at whose end a backward one does."""
    backward: Bool[Array, " pumps"]
    raman: Float[Array, "sections pumps waves"]
    """The Raman gain coefficient from each pump to each wave, in µm²/(mW·km). It is negative for a
    wave of higher frequency, which loses power to the pump."""
    offset_thz: Float[Array, "pumps bins"]
    """The pump's frequency minus the bin's."""
    temperature_k: Float[Array, " sections"]


class SamplePoints(NamedTuple):
    """Positions along a span, with the matrices that give each wave's power there."""

    distance_km: Float[Array, " places"]
    passing: Waves
    """The share of each wave's launch power that would arrive without Raman scattering."""
    integral: Float[Array, "places nodes"]
    """Integrates values at the nodes from the start of the span to each position, in km."""
    pump_integral: Float[Array, "pumps places nodes"]
    """The same from where each pump enters, along the pump's own direction."""

    def gain(self, rate: Waves) -> Waves:
        """Integrate the gain per km at the nodes into each wave's gain here, in nepers."""
        return Waves(self.integral @ rate.bins, self.pump_gain(rate.pumps))

    def pump_gain(self, rate: Float[Array, "nodes pumps"]) -> Float[Array, "places pumps"]:
        """Like `gain`, for the pumps alone."""
        return backend(rate).einsum("pkm,mp->kp", self.pump_integral, rate)


class PumpedSpan(NamedTuple):
    """The coefficients of a span's discretized Raman equations, which hold at any power."""

    nodes: SamplePoints
    display_points: SamplePoints
    """Evenly spaced positions, at which a result shows the powers."""
    section: Int[Array, " nodes"]
    """The section that each node lies in."""
    scale: Float[Array, "nodes bins"]
    """One over the square root of the effective area in µm²."""
    coupling: Waves
    """The gain per km that 1 mW of each pump gives each wave, with shape (nodes, pumps, waves)."""
    emission: Float[Array, "nodes pumps bins"]
    """The spontaneous Raman emission into each bin, in photons per mode, km and mW of pump."""
    to_ends: Float[Array, "sections nodes"]
    """Integrates values at the nodes from the start of the span to the end of each section."""
    at_ends: Float[Array, "sections nodes"]
    """Turns the accumulated gain at the nodes into that at the end of each section."""
    at_gain_nodes: Float[Array, "gain_nodes nodes"]
    """Turns the accumulated gain at the nodes into that at the gain nodes."""
    segment_means: Float[Array, "segments nodes"]
    """Turns values at the nodes into their mean over each segment of the line's path."""


def node_count(length_km: float) -> int:
    """Return how many Gauss nodes resolve the Raman gain along a length of standard fiber.

    The rule is a chosen one. It grows as the root of the length, because the gain changes fastest
    near the ends, where the spacing of n Gauss nodes shrinks as 1 / n².
    """
    return int(np.ceil(1 + 1.15 * np.sqrt(length_km))) if length_km else 0


def place_nodes(counts: Sequence[int], size: int, terms: int) -> Nodes:
    """Place the collocation nodes of a span.

    Args:
        counts: The number of nodes in each section.
        size: The total number of nodes, with padding.
        terms: The number of coefficients in each node's series, with padding.
    """
    nodes = Nodes(*gauss_positions(counts, size, terms), np.eye(size))
    return nodes._replace(differentiation=np.linalg.pinv(_unit_integral(nodes, nodes.places)))


def prepare_pumped(
    sections: Sections, pumps: Pumps, nodes: Nodes, gain_nodes: Positions, segments: int
) -> PumpedSpan:
    """Compute the coefficients of a pumped span's Raman equations.

    Two waves couple by their Raman gain coefficient over the mean of their effective areas. The
    spontaneous emission is that coupling times n + 1 below the pump's frequency and n above it,
    where n = 1 / (exp(h·|Δf| / kT) - 1) is the phonon occupancy (Bromage, "Raman amplification for
    fiber communications systems", J. Lightwave Technol. 22, 2004).

    Args:
        sections: The span at the bins' frequencies.
        pumps: Its pumps.
        nodes: Its collocation nodes.
        gain_nodes: Where the model of nonlinear interference needs the gain.
        segments: How many segments of the line's path it is cut into.
    """
    xp, node_section = backend(sections), nodes.places.section
    area_um2 = 1 / xp.concatenate([sections.per_um2, pumps.sections.per_um2], 1)
    bins = len(sections.per_um2.T)
    coupling = pumps.raman * 2 / (area_um2[:, bins:, None] + area_um2[:, None])
    offset_thz, temperature_k = pumps.offset_thz[None], pumps.temperature_k[:, None, None]
    energy = abs(offset_thz) * _PLANCK_OVER_BOLTZMANN_K_PER_THZ / temperature_k
    phonons = 1 / xp.expm1(xp.clip(energy, 1e-6, _MAX_LOSS_NEPERS / 2))
    emission = abs(coupling[..., :bins]) * (phonons + (offset_thz > 0))
    ends = Positions(np.arange(len(area_um2)), xp.ones_like(sections.length_km))
    edges = segment_edges(segments)
    to_edges = _integral(sections, nodes, _along(sections.length_km, edges))
    segment_km = sections.length_km.sum() * np.diff(edges)
    return PumpedSpan(
        nodes=_sample_points(sections, pumps, nodes, nodes.places),
        display_points=_sample_points(
            sections, pumps, nodes, _along(sections.length_km, np.linspace(0, 1, _DISPLAY_POINTS))
        ),
        section=node_section,
        scale=xp.sqrt(sections.per_um2)[node_section],
        coupling=Waves(coupling[node_section, :, :bins], coupling[node_section, :, bins:]),
        emission=emission[node_section],
        to_ends=_integral(sections, nodes, ends),
        at_ends=_unit_integral(nodes, ends) @ nodes.differentiation,
        at_gain_nodes=_unit_integral(nodes, gain_nodes) @ nodes.differentiation,
        segment_means=xp.diff(to_edges, axis=0) / (segment_km[:, None] + 1e-9),
    )


def _along(length_km: Float[Array, " sections"], share: Float[np.ndarray, " places"]) -> Positions:
    """The positions at some shares of the span's length."""
    xp, start_km = backend(length_km), length_km.cumsum() - length_km
    past_km = length_km.sum() * share[:, None] - start_km[None]
    section = ((past_km >= 0) * ((length_km > 0) * np.arange(len(length_km)))[None]).max(1)
    fraction = past_km[np.arange(len(share)), section] / xp.maximum(length_km[section], 1e-9)
    return Positions(section, xp.clip(fraction, 0, 1))


def _integral(sections: Sections, nodes: Nodes, places: Positions) -> Float[Array, "places nodes"]:
    """Return the matrix that integrates values at the nodes from the span's start to `places`."""
    return _unit_integral(nodes, places) * sections.length_km[nodes.places.section][None]


def _unit_integral(nodes: Nodes, places: Positions) -> Float[Array, "places nodes"]:
    """Like `_integral`, as if every section had a length of 1."""
    sections_ahead = places.section[:, None] - nodes.places.section[None]
    within = (sections_ahead == 0) * sum_series(nodes.series, places.fraction)
    return within + (sections_ahead > 0) * nodes.series.sum(0)[None]


def _sample_points(
    sections: Sections, pumps: Pumps, nodes: Nodes, places: Positions
) -> SamplePoints:
    """Compute each wave's loss up to `places`, and the matrices that integrate its gain to there.

    A pump is followed from where it enters, and has no power behind that point.
    """
    xp, length_km = backend(sections), sections.length_km
    origin = Positions(pumps.origin, 1.0 * pumps.backward)
    sign = 1 - 2 * origin.fraction[None]
    reached = sign * (places.section[:, None] - pumps.origin[None]) >= 0
    pump_loss = pumps.sections.loss_to(places) - pumps.sections.loss_to(origin).diagonal()[None]
    pump_passing = reached * xp.exp(-sign * pump_loss * reached)
    passing = xp.exp(-xp.minimum(sections.loss_to(places), _MAX_LOSS_NEPERS))
    integral = _integral(sections, nodes, places)
    return SamplePoints(
        length_km.cumsum()[places.section] - (1 - places.fraction) * length_km[places.section],
        Waves(passing, pump_passing),
        integral,
        sign.T[..., None] * (integral[None] - _integral(sections, nodes, origin)[:, None]),
    )
