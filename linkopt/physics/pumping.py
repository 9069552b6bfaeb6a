"""The power profile of a span with Raman pumps, and the noise that they scatter into the channels.

The unknown is each wave's Raman gain in nepers, at Gauss nodes in every section. Losses, lumped
ones included, are exact factors beside it. Channels come first on the axis of waves, then pumps.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.raman_gain import Glass
from linkopt.physics.sections import Places, Sections, gauss_rule, integral_series, sum_series
from linkopt.physics.settling import Factor, settle

_PLANCK_OVER_BOLTZMANN_K_PER_THZ = 47.99243
_MARKS = 33
_UNPUMPED_STEPS = 24
_DEEPEST_LOSS = 60.0
"""In nepers. Single precision cannot hold the inverse of much more."""

Gain = Float[Array, "nodes waves"]


class Nodes(NamedTuple):
    """Where a span is sampled. Padding nodes have a series of zeros."""

    places: Places
    series: Float[Array, "terms nodes"]
    """The integral of each node's Lagrange polynomial over its section, for `sum_series`."""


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


class Marks(NamedTuple):
    """Places at which the power of all waves is wanted."""

    distance_km: Float[Array, " places"]
    passing: Float[Array, "places waves"]
    """The power that losses alone leave of 1 mW."""
    integral: Float[Array, "places nodes"]
    pump_integral: Float[Array, "pumps places nodes"]
    """From where each pump enters, along its own direction."""

    def gain(self, channel_rate: Array, pump_rate: Array) -> Float[Array, "places waves"]:
        return jnp.concatenate([self.integral @ channel_rate, self.pump_gain(pump_rate)], 1)

    def pump_gain(self, rate: Float[Array, "nodes pumps"]) -> Float[Array, "places pumps"]:
        return (self.pump_integral * rate.T[:, None]).sum(2).T


class Pumped(NamedTuple):
    """A span, ready for its profile to be solved."""

    nodes: Marks
    marks: Marks
    """Evenly spaced, for showing the profile."""
    section: Int[Array, " nodes"]
    scale: Float[Array, "nodes bins"]
    """One over the root of the effective area."""
    coupling: Float[Array, "nodes pumps waves"]
    """Gain per km and mW of pump."""
    emission: Float[Array, "nodes pumps bins"]
    """Photons per mode, km and mW of pump."""
    to_ends: Float[Array, "sections nodes"]
    to_probes: Float[Array, "probes nodes"]


class Profile(NamedTuple):
    """The solved span. All but `unpumped` is NaN if the solve did not settle."""

    gain: Float[Array, "sections bins"]
    """The Raman gain up to the end of each section."""
    probed: Float[Array, "probes bins"]
    photons: Float[Array, "sections bins"]
    """The spontaneous noise up to there, per mode and referred to the span's input."""
    marked_mw: Float[Array, "marks waves"]
    unpumped: PerBin
    """The Raman gain of the whole span with its pumps off. It takes no gradient."""


def node_count(length_km: float) -> int:
    """How many Gauss nodes a length of fiber needs."""
    return int(np.ceil(1 + 1.15 * np.sqrt(length_km))) if length_km else 0


def place_nodes(counts: Sequence[int], size: int, terms: int) -> Nodes:
    """`counts` nodes in each section, padded to `size` nodes and series of `terms`."""
    section, fraction, series = np.zeros(size, np.int32), np.zeros(size), np.zeros((terms, size))
    for index, (count, stop) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
        if count:
            own = slice(stop - count, stop)
            section[own], fraction[own] = index, gauss_rule(count)[0]
            series[: count + 1, own] = integral_series(count)
    return Nodes(Places(section, fraction), series)


def prepare_pumped(sections: Sections, pumps: Pumps, nodes: Nodes, probes: Places) -> Pumped:
    xp, at = backend(sections), nodes.places.section
    area_um2 = 1 / xp.concatenate([sections.per_um2, pumps.sections.per_um2], 1)
    bins = len(sections.per_um2.T)
    coupling = pumps.raman * 2 / (area_um2[:, bins:, None] + area_um2[:, None])
    offset_thz, temperature_k = pumps.offset_thz[None], pumps.temperature_k[:, None, None]
    energy = abs(offset_thz) * _PLANCK_OVER_BOLTZMANN_K_PER_THZ / temperature_k
    phonons = 1 / xp.expm1(xp.clip(energy, 1e-6, _DEEPEST_LOSS / 2))
    emission = abs(coupling[..., :bins]) * (phonons + (offset_thz > 0))
    ends = Places(np.arange(len(area_um2)), xp.ones_like(sections.length_km))
    return Pumped(
        nodes=_mark(sections, pumps, nodes, nodes.places),
        marks=_mark(sections, pumps, nodes, _even_places(sections.length_km)),
        section=at,
        scale=xp.sqrt(sections.per_um2)[at],
        coupling=coupling[at],
        emission=emission[at],
        to_ends=_integral(sections, nodes, ends),
        to_probes=_integral(sections, nodes, probes),
    )


def _even_places(length_km: Float[Array, " sections"]) -> Places:
    xp, start_km = backend(length_km), length_km.cumsum() - length_km
    past_km = length_km.sum() * np.linspace(0, 1, _MARKS)[:, None] - start_km[None]
    section = ((past_km >= 0) * ((length_km > 0) * np.arange(len(length_km)))[None]).max(1)
    fraction = past_km[np.arange(_MARKS), section] / xp.maximum(length_km[section], 1e-9)
    return Places(section, xp.clip(fraction, 0, 1))


def _integral(sections: Sections, nodes: Nodes, places: Places) -> Float[Array, "places nodes"]:
    """Turns values at the nodes into their integral from the start of the span to each place."""
    ahead = places.section[:, None] - nodes.places.section[None]
    within = (ahead == 0) * sum_series(nodes.series, places.fraction)
    whole = (ahead > 0) * nodes.series.sum(0)[None]
    return (within + whole) * sections.length_km[nodes.places.section][None]


def _mark(sections: Sections, pumps: Pumps, nodes: Nodes, places: Places) -> Marks:
    xp, length_km = backend(sections), sections.length_km
    origin = Places(pumps.origin, 1.0 * pumps.backward)
    sign = 1 - 2 * origin.fraction[None]
    reached = sign * (places.section[:, None] - pumps.origin[None]) >= 0
    pump_loss = pumps.sections.loss_to(places) - pumps.sections.loss_to(origin).diagonal()[None]
    pump_passing = reached * xp.exp(-sign * pump_loss * reached)
    passing = xp.exp(-xp.minimum(sections.loss_to(places), _DEEPEST_LOSS))
    integral = _integral(sections, nodes, places)
    return Marks(
        length_km.cumsum()[places.section] - (1 - places.fraction) * length_km[places.section],
        xp.concatenate([passing, pump_passing], 1),
        integral,
        sign.T[..., None] * (integral[None] - _integral(sections, nodes, origin)[:, None]),
    )


class _Launched(NamedTuple):
    """A span with its light. The Raman strength is in `felt` and `coupling`."""

    nodes: Marks
    scale: Float[Array, "nodes bins"]
    felt: Float[Array, "media nodes bins"]
    """The scale in the nodes of each medium, and 0 in the others."""
    matrices: Float[Array, "media bins bins"]
    coupling: Float[Array, "nodes pumps waves"]
    plain_mw: Float[Array, "nodes waves"]
    """The power that losses alone leave."""

    def power_mw(self, gain: Gain) -> tuple[Array, Array]:
        """Of the channels, and of the pumps."""
        return self.split(self.plain_mw * jnp.exp(gain))

    def split(self, waves: Float[Array, "... waves"]) -> tuple[Array, Array]:
        """The channels' part, and the pumps'."""
        channels = self.matrices.shape[-1]
        return waves[..., :channels], waves[..., channels:]

    def mutual_rate(self, channel_mw: Float[Array, "nodes bins"]) -> Float[Array, "nodes bins"]:
        """The gain per km that the channels give each other."""
        pairs = zip(self.felt, self.matrices, strict=True)
        return sum(felt * ((self.scale * channel_mw) @ matrix) for felt, matrix in pairs)

    def rates(self, gain: Gain) -> tuple[Array, Array]:
        """The gain per km of the channels, and of the pumps."""
        channel_mw, pump_mw = self.power_mw(gain)
        fed, passed_on = self.split(_feed(self.coupling, pump_mw))
        drained = jnp.einsum("mpi,mi->mp", self.split(self.coupling)[0], channel_mw)
        return self.mutual_rate(channel_mw) + fed, passed_on - drained


def _feed(
    coupling: Float[Array, "nodes pumps waves"], pump_mw: Float[Array, "nodes pumps"]
) -> Float[Array, "nodes waves"]:
    return jnp.einsum("mpi,mp->mi", coupling, pump_mw)


def _residual(launched: _Launched, gain: Gain) -> Gain:
    return gain - launched.nodes.gain(*launched.rates(gain))


def _inverse(launched: _Launched, gain: Gain, factor: Factor) -> Callable[[Gain], Gain]:
    """Undoes the residual's derivative, but for the weak exchange between channels.

    Without that the channels can be eliminated, which leaves a small system for the pumps.
    """
    span = launched.nodes
    channel_mw, pump_mw = launched.power_mw(gain)
    feeding, mutual = launched.split(launched.coupling)
    draining = feeding * channel_mw[:, None]
    nodes, pumps = pump_mw.shape
    # The change in pump p's rate at node m, per mW of pump q at node l, as (p, m, l, q).
    response = -jnp.einsum("mpi,lqi->pmlq", draining, feeding) * span.integral[None, ..., None]
    response += mutual.transpose(2, 0, 1)[:, :, None] * np.eye(nodes)[None, ..., None]
    slope = span.pump_integral @ (response * pump_mw[None, None]).transpose(0, 1, 3, 2).reshape(
        pumps, nodes, -1
    )
    solve = factor(jnp.eye(pumps * nodes) - slope.reshape(pumps * nodes, -1))

    def undo(error: Gain) -> Gain:
        channel_error, pump_error = launched.split(error)
        drained = jnp.einsum("mpi,mi->mp", draining, channel_error)
        target = (pump_error - span.pump_gain(drained)).T
        pump_step = solve(target.ravel()).reshape(pumps, nodes).T
        fed = _feed(feeding, pump_mw * pump_step)
        return jnp.concatenate([channel_error + span.integral @ fed, pump_step], 1)

    return undo


def solve_profile(
    span: Pumped, glass: Glass, channel_mw: PerBin, pump_mw: Float[Array, " pumps"]
) -> Profile:
    """The steady state of all waves. Derivatives are those of the solution, not of the steps."""
    strength, given_mw = glass.strength[span.section], jnp.concatenate([channel_mw, pump_mw])[None]
    felt = (strength[:, None] * span.scale)[None]
    if glass.medium is not None:
        felt *= (glass.medium[span.section][None] == jnp.arange(len(glass.matrices))[:, None])[
            ..., None
        ]
    coupling, plain_mw = strength[:, None, None] * span.coupling, span.nodes.passing * given_mw
    launched = _Launched(span.nodes, span.scale, felt, glass.matrices, coupling, plain_mw)
    gain = settle(_residual, _inverse, launched, jnp.zeros_like(plain_mw))
    rate, pump_rate = launched.rates(gain)
    passing = launched.split(span.nodes.passing * jnp.exp(gain))[0]
    emitted = _feed(span.emission, strength[:, None] * launched.power_mw(gain)[1])
    return Profile(
        gain=jnp.exp(span.to_ends @ rate),
        probed=jnp.exp(span.to_probes @ rate),
        photons=span.to_ends @ (emitted / passing),
        marked_mw=given_mw * span.marks.passing * jnp.exp(span.marks.gain(rate, pump_rate)),
        unpumped=jnp.exp(span.to_ends[-1] @ _unpumped_rate(jax.lax.stop_gradient(launched))),
    )


def _unpumped_rate(launched: _Launched) -> Float[Array, "nodes bins"]:
    """With all waves running one way, plain iteration converges like an exponential series."""
    plain_mw = launched.split(launched.plain_mw)[0]

    def improve(_: int, rate: Array) -> Array:
        return launched.mutual_rate(plain_mw * jnp.exp(launched.nodes.integral @ rate))

    return jax.lax.fori_loop(0, _UNPUMPED_STEPS, improve, jnp.zeros_like(plain_mw))
