"""A span with Raman pumps, sampled at Gauss nodes in every section. `profile` solves it.

Losses, lumped ones included, are exact factors. Only the Raman gain is a polynomial in a section.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array, backend
from linkopt.physics.sections import Positions, Sections, gauss_places, sum_series

_PLANCK_OVER_BOLTZMANN_K_PER_THZ = 47.99243
_MARKS = 33
_DEEPEST_LOSS = 60.0
"""In nepers. Single precision cannot hold the inverse of much more."""


class Waves(NamedTuple):
    """Something of every bin and of every pump, each on the last axis."""

    bins: Float[Array, "... bins"]
    pumps: Float[Array, "... pumps"]


class Nodes(NamedTuple):
    """Where a span is sampled. Padding nodes have a series of zeros."""

    places: Positions
    series: Float[Array, "terms nodes"]
    """The integral of each node's Lagrange polynomial over its section, for `sum_series`."""
    slopes: Float[Array, "nodes nodes"]
    """Turns an integral at the nodes back into its integrand, per length of section."""


class Pumps(NamedTuple):
    """All the pumps of a span."""

    sections: Sections
    """The span at the pumps' frequencies."""
    origin: Int[Array, " pumps"]
    """The section at whose start a forward pump enters, or at whose end a backward one does."""
    backward: Bool[Array, " pumps"]
    raman: Float[Array, "sections pumps waves"]
    """The gain that a pump gives each wave, in µm²/(mW·km). Negative for one that feeds it."""
    offset_thz: Float[Array, "pumps bins"]
    temperature_k: Float[Array, " sections"]


class SamplePoints(NamedTuple):
    """Positions at which the power of all waves is wanted."""

    distance_km: Float[Array, " places"]
    passing: Waves
    """The power that losses alone leave of 1 mW."""
    integral: Float[Array, "places nodes"]
    pump_integral: Float[Array, "pumps places nodes"]
    """From where each pump enters, along its own direction."""

    def gain(self, rate: Waves) -> Waves:
        """In nepers, from the gain per km at the nodes."""
        return Waves(self.integral @ rate.bins, self.pump_gain(rate.pumps))

    def pump_gain(self, rate: Float[Array, "nodes pumps"]) -> Float[Array, "places pumps"]:
        return backend(rate).einsum("pkm,mp->kp", self.pump_integral, rate)


class PumpedSpan(NamedTuple):
    """A span, ready for its profile to be solved."""

    nodes: SamplePoints
    marks: SamplePoints
    """Evenly spaced, for showing the profile."""
    section: Int[Array, " nodes"]
    scale: Float[Array, "nodes bins"]
    """One over the root of the effective area."""
    coupling: Waves
    """Gain per km and mW of pump, as (nodes, pumps, waves)."""
    emission: Float[Array, "nodes pumps bins"]
    """Photons per mode, km and mW of pump."""
    to_ends: Float[Array, "sections nodes"]
    """Integrates from the start of the span to the end of each section."""
    at_ends: Float[Array, "sections nodes"]
    """Extends the gain at the nodes to there, like the next to the gain nodes."""
    at_gain_nodes: Float[Array, "gain_nodes nodes"]


def node_count(length_km: float) -> int:
    """How many Gauss nodes a length of fiber needs."""
    return int(np.ceil(1 + 1.15 * np.sqrt(length_km))) if length_km else 0


def place_nodes(counts: Sequence[int], size: int, terms: int) -> Nodes:
    """`counts` nodes in each section, padded to `size` nodes and series of `terms`."""
    nodes = Nodes(*gauss_places(counts, size, terms), np.eye(size))
    return nodes._replace(slopes=np.linalg.pinv(_unit_integral(nodes, nodes.places)))


def prepare_pumped(
    sections: Sections, pumps: Pumps, nodes: Nodes, gain_nodes: Positions
) -> PumpedSpan:
    xp, at = backend(sections), nodes.places.section
    area_um2 = 1 / xp.concatenate([sections.per_um2, pumps.sections.per_um2], 1)
    bins = len(sections.per_um2.T)
    coupling = pumps.raman * 2 / (area_um2[:, bins:, None] + area_um2[:, None])
    offset_thz, temperature_k = pumps.offset_thz[None], pumps.temperature_k[:, None, None]
    energy = abs(offset_thz) * _PLANCK_OVER_BOLTZMANN_K_PER_THZ / temperature_k
    phonons = 1 / xp.expm1(xp.clip(energy, 1e-6, _DEEPEST_LOSS / 2))
    emission = abs(coupling[..., :bins]) * (phonons + (offset_thz > 0))
    ends = Positions(np.arange(len(area_um2)), xp.ones_like(sections.length_km))
    return PumpedSpan(
        nodes=_mark(sections, pumps, nodes, nodes.places),
        marks=_mark(sections, pumps, nodes, _even_places(sections.length_km)),
        section=at,
        scale=xp.sqrt(sections.per_um2)[at],
        coupling=Waves(coupling[at, :, :bins], coupling[at, :, bins:]),
        emission=emission[at],
        to_ends=_integral(sections, nodes, ends),
        at_ends=_unit_integral(nodes, ends) @ nodes.slopes,
        at_gain_nodes=_unit_integral(nodes, gain_nodes) @ nodes.slopes,
    )


def _even_places(length_km: Float[Array, " sections"]) -> Positions:
    xp, start_km = backend(length_km), length_km.cumsum() - length_km
    past_km = length_km.sum() * np.linspace(0, 1, _MARKS)[:, None] - start_km[None]
    section = ((past_km >= 0) * ((length_km > 0) * np.arange(len(length_km)))[None]).max(1)
    fraction = past_km[np.arange(_MARKS), section] / xp.maximum(length_km[section], 1e-9)
    return Positions(section, xp.clip(fraction, 0, 1))


def _integral(sections: Sections, nodes: Nodes, places: Positions) -> Float[Array, "places nodes"]:
    """Turns values at the nodes into their integral from the start of the span to each place."""
    return _unit_integral(nodes, places) * sections.length_km[nodes.places.section][None]


def _unit_integral(nodes: Nodes, places: Positions) -> Float[Array, "places nodes"]:
    ahead = places.section[:, None] - nodes.places.section[None]
    within = (ahead == 0) * sum_series(nodes.series, places.fraction)
    return within + (ahead > 0) * nodes.series.sum(0)[None]


def _mark(sections: Sections, pumps: Pumps, nodes: Nodes, places: Positions) -> SamplePoints:
    xp, length_km = backend(sections), sections.length_km
    origin = Positions(pumps.origin, 1.0 * pumps.backward)
    sign = 1 - 2 * origin.fraction[None]
    reached = sign * (places.section[:, None] - pumps.origin[None]) >= 0
    pump_loss = pumps.sections.loss_to(places) - pumps.sections.loss_to(origin).diagonal()[None]
    pump_passing = reached * xp.exp(-sign * pump_loss * reached)
    passing = xp.exp(-xp.minimum(sections.loss_to(places), _DEEPEST_LOSS))
    integral = _integral(sections, nodes, places)
    return SamplePoints(
        length_km.cumsum()[places.section] - (1 - places.fraction) * length_km[places.section],
        Waves(passing, pump_passing),
        integral,
        sign.T[..., None] * (integral[None] - _integral(sections, nodes, origin)[:, None]),
    )
