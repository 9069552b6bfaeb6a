"""How Raman gain changes an interferer's effect: quadratic forms in its gain at a few gain nodes.

There is one form for the channel itself, and one for each anchor of `pairs`. Under pumps, mixing
among three has its own, one for each band of phase mismatch.
"""

from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from linkopt.physics.arrays import Array, PerBin, backend, rowwise
from linkopt.physics.nli import gn_tables
from linkopt.physics.nli.pairs import Pairs
from linkopt.physics.sections import (
    Positions,
    Sections,
    distance_km,
    effective_km,
    gauss_places,
    sum_series,
)

_FEW_GAIN_NODES = 3
_REFERENCES, _PUMPED_REFERENCES = 3, 9
"""At so many frequencies forms are worked out, and interpolated for the bins between."""
_TINY = 1e-12

Dense = Float[Array, "bins forms*gain_nodes gain_nodes"]
Forms = Dense | list[list[PerBin]]
"""With few gain nodes each term is an array of its own, since XLA then vectorizes their sum."""


class GainNodes(NamedTuple):
    """Gauss nodes in each stretch of sections, over which the Raman gain has no kink."""

    stretch: Int[Array, " sections"]
    places: Positions
    """By stretch, and by share of the envelope's integral over it."""
    series: Float[Array, "terms gain_nodes"]

    @classmethod
    def unbroken(cls, sections: int, count: int) -> "GainNodes":
        """For a span that is one stretch."""
        return cls(np.zeros(sections, np.int32), *gauss_places([count], count, count + 1))


class _Envelope(NamedTuple):
    """The part of the profile that all channels share. Its integral over each stretch is 1.

    It has the steps of lumped losses and areas. Without pumps it also falls with the fiber's loss.
    """

    length_km: Float[Array, " sections"]
    loss_per_km: Float[Array, " sections"]
    height: Float[Array, " sections"]
    """At each section's start."""
    before: Float[Array, " sections"]
    """Its integral from the start of the stretch up to there."""
    weight: Float[Array, "sections gain_nodes"]
    """The stretch's share of the span, for the gain nodes in it."""

    def tables(self, beta2: Float[Array, " sections"], gain_nodes: GainNodes, cells: int) -> Array:
        """`gn_tables` tables for each pair of the gain nodes' polynomials, times the envelope."""
        xp = backend(self)
        edges_km = gn_tables.cell_edges(self.length_km, beta2[:, None], cells)[0][:, 0]
        covered_km = effective_km(self.loss_per_km[:, None], edges_km)
        reached = self.before[:, None] + self.height[:, None] * covered_km
        signed = self.weight * xp.sign(beta2)[:, None]
        covered = sum_series(gain_nodes.series, reached) * signed[:, None]
        lines = gn_tables.transform(xp.diff(covered.sum(0).T))
        products = (lines[:, None] * lines.conj()[None]).real
        return gn_tables.tabulate(products.reshape(len(lines) ** 2, -1))


def prepare_forms(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pairs: Pairs,
    gain_nodes: GainNodes,
    cells: int,
    pumped: bool,
) -> tuple[Forms, Positions]:
    """The forms, which give 1 where there is no Raman gain, and the places of their gain_nodes.

    A profile is taken as the envelope times a polynomial in the envelope's integral, one for each
    stretch. Without pumps, the places' fractions are of their sections' effective lengths.
    """
    xp, beta2 = backend(sections), gn_tables.dispersive(beta2)
    extent_ps2 = gn_tables.extent(sections.length_km[:, None] * beta2)[1][None]
    own_phase = pairs.own_phase_per_ps2[None] * extent_ps2
    phase = (pairs.anchor_phase_per_ps2 * extent_ps2).reshape(1, -1)

    def read(tables: Array) -> Float[Array, "products forms bins"]:
        even, tapered = gn_tables.look_up(tables[: gn_tables.OWN], phase)
        means = [gn_tables.look_up(tables[gn_tables.OWN], own_phase), 2 * even + tapered]
        return xp.concatenate(means, 1).reshape(len(even), -1, extent_ps2.size)

    victim = xp.concatenate([pairs.anchor_victim[:1], pairs.anchor_victim])
    return _forms(read, victim, sections, beta2, pairs, gain_nodes, cells, pumped)


def prepare_mixing_forms(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pairs: Pairs,
    gain_nodes: GainNodes,
    cells: int,
) -> Forms:
    """Like `prepare_forms` for a pumped span, with a form for each of `gn_tables.BANDS`."""

    def read(tables: Array) -> Float[Array, "products forms 1"]:
        return gn_tables.by_band(tables[gn_tables.EVEN])[..., None]

    victim, beta2 = pairs.anchor_victim[:1], gn_tables.dispersive(beta2)
    return _forms(read, victim, sections, beta2, pairs, gain_nodes, cells, pumped=True)[0]


def _forms(
    read: Callable[[Array], Float[Array, "products forms #bins"]],
    victim: Int[Array, "#forms bins"],
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pairs: Pairs,
    gain_nodes: GainNodes,
    cells: int,
    pumped: bool,
) -> tuple[Forms, Positions]:
    """The forms of what `read` takes from the tables of each product of two polynomials."""
    xp = backend(sections)
    envelope, places, values = _split_profile(sections, gain_nodes, pumped)

    # The sections' shares of the dispersion change across the band, unless there is only one.
    count = 1 if len(beta2) == 1 else _PUMPED_REFERENCES if pumped else _REFERENCES
    references = np.unique(np.linspace(0, beta2.shape[1] - 1, count, dtype=int))
    tables = rowwise(lambda own: envelope.tables(own, gain_nodes, cells), beta2.T[references])
    knots_thz = pairs.detuning_thz[references]
    middle_thz = (pairs.detuning_thz[None] + pairs.detuning_thz[victim]) / 2
    forms: Array = sum(
        read(table) * xp.interp(middle_thz, knots_thz, hat)[None]
        for table, hat in zip(tables, np.eye(len(references)), strict=True)
    )
    forms = forms.reshape(len(values), len(values), *forms.shape[1:])
    per_um2 = sections.per_um2[places.section]
    values = (values / per_um2)[:, None] * per_um2[:, victim]
    forms = xp.moveaxis(forms * (values[:, None] * values[None]), 2, 0)
    plain = forms.sum((1, 2), keepdims=True)
    return _pack(forms / xp.where(plain > 0, plain, 1)), places


def _split_profile(
    sections: Sections, gain_nodes: GainNodes, pumped: bool
) -> tuple[_Envelope, Positions, Float[Array, "gain_nodes bins"]]:
    """The envelope, the gain nodes, and each bin's loss-only profile over the envelope at them."""
    xp, length_km = backend(sections), sections.length_km
    mean_per_km = sections.loss_per_km.mean(1)
    slope_per_km = mean_per_km * (not pumped)
    level = xp.log(sections.per_um2) - sections.loss_before
    spared = (mean_per_km - slope_per_km) * length_km
    shared = level.mean(1) + spared.cumsum() - spared
    height = xp.exp(shared - shared[0])
    width = height * effective_km(slope_per_km, length_km)
    together = 1.0 * (gain_nodes.stretch[:, None] == gain_nodes.stretch[None])
    total = together @ width + _TINY
    holds = gain_nodes.stretch[:, None] == gain_nodes.places.section[None]
    weight = holds * total[:, None] / (width.sum() + _TINY)
    before, width, height = xp.tril(together, -1) @ width / total, width / total, height / total

    nodes = gain_nodes.places.fraction
    passed = holds * (before[:, None] < nodes[None])
    section = (passed * ((width > 0) * np.arange(len(width)))[:, None]).max(0)
    fraction = xp.clip((nodes - before[section]) / (width[section] + _TINY), 0, 1 - 1e-6)
    into_km = distance_km(slope_per_km[section], length_km[section], fraction)[:, None]
    excess = (level - shared[:, None])[section]
    excess = excess - (sections.loss_per_km - slope_per_km[:, None])[section] * into_km
    values = xp.exp(excess - excess.max(0, keepdims=True))
    envelope = _Envelope(length_km, slope_per_km, height, before, weight)
    return envelope, Positions(section, fraction), values


def _pack(forms: Float[Array, "forms gain_nodes gain_nodes bins"]) -> Forms:
    if forms.shape[1] > _FEW_GAIN_NODES:
        return backend(forms).moveaxis(forms, -1, 0).reshape(forms.shape[-1], -1, forms.shape[1])
    return [[(1 + (k > m)) * form[k, m] for k, m in _triangle(len(form))] for form in forms]


def _triangle(gain_nodes: int) -> list[tuple[int, int]]:
    return [(k, m) for k in range(gain_nodes) for m in range(k + 1)]


def evaluate_forms(forms: Forms, gain: Sequence[PerBin]) -> list[PerBin]:
    """Each form's value, for the Raman gain at each gain node."""
    if not isinstance(forms, list):
        return list(_quadratic(forms, gain))
    products = [gain[k] * gain[m] for k, m in _triangle(len(gain))]
    return [sum(map(mul, terms, products)) for terms in forms]


@jax.custom_jvp
def _quadratic(forms: Dense, gain: Float[Array, "gain_nodes bins"]) -> Float[Array, "forms bins"]:
    return jnp.einsum("nrk,kn->rn", _applied(forms, gain), gain)


@_quadratic.defjvp
def _quadratic_jvp(
    primals: tuple[Dense, Array], tangents: tuple[Dense, Array]
) -> tuple[Array, Array]:
    """The forms are symmetric, so that a tangent of the gain need not pass through them."""
    (forms, gain), (forms_change, gain_change) = primals, tangents
    change = jnp.einsum("nrk,kn->rn", 2 * _applied(forms, gain), gain_change)
    return _quadratic(forms, gain), change + jnp.einsum(
        "nrk,kn->rn", _applied(forms_change, gain), gain
    )


def _applied(
    forms: Dense, gain: Float[Array, "gain_nodes bins"]
) -> Float[Array, "bins forms gain_nodes"]:
    return jnp.einsum("nkl,ln->nk", forms, gain).reshape(len(forms), -1, len(gain))
