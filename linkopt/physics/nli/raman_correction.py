"""Correct the nonlinear interference (NLI) for the Raman gain along a span.

In the generalized Gaussian-noise model, the NLI that a channel causes is quadratic in its power
profile (Cantono et al., "On the interplay of nonlinear interference generation with stimulated
Raman scattering for QoT estimation", J. Lightwave Technol. 36, 2018). The NLI is tabulated once for
the profile that losses alone give. Raman gain changes that profile at every launch, so the profile
is interpolated through its values at a few positions, the "gain nodes". The factor by which the NLI
changes is then a quadratic form gᵀ·M·g in the interferer's Raman gain g at those nodes.

`prepare_forms` computes the matrices M, called "forms", once for a span, and `evaluate_forms`
applies them at each launch. An interferer has one form for its effect on itself, and one for each
"anchor": a victim channel at a typical distance, from which the other victims are interpolated.
"""

from collections.abc import Sequence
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
    gauss_positions,
    sum_series,
)

_FEW_GAIN_NODES = 3
"""With at most so many gain nodes, forms are stored term by term: see `Forms`. Chosen for speed,
since the number of terms grows as the square of the nodes."""
_REFERENCE_FREQUENCIES, _PUMPED_REFERENCE_FREQUENCIES = 3, 9
"""At how many frequencies the forms of a span of several sections are computed, without pumps and
with them. The bins between are interpolated. Chosen to follow sections of unlike dispersion slopes,
which takes more frequencies under pumps."""
_TINY = 1e-12
"""Keeps a stretch or a section of no length from dividing by 0."""

Dense = Float[Array, "bins forms*gain_nodes gain_nodes"]
Forms = Dense | list[list[PerBin]]
"""The matrices of the quadratic forms: one dense array, or for few gain nodes a list of each form's
terms, whose sum XLA vectorizes better."""


class GainNodes(NamedTuple):
    """The positions in a span at which the NLI needs the Raman gain.

    They are the Gauss nodes of each "stretch": a run of sections over which the Raman gain is
    smooth. A pump that enters within the span starts a new stretch.
    """

    stretch: Int[Array, " sections"]
    """The index of the stretch that each section belongs to."""
    places: Positions
    """The nodes. Here `section` is a stretch, and `fraction` is the share of the integral of
    `_Envelope` over that stretch which lies before the node."""
    series: Float[Array, "terms gain_nodes"]
    """For each node, the integral of its Lagrange polynomial, as coefficients for `sum_series`."""

    @classmethod
    def unbroken(cls, sections: int, count: int) -> "GainNodes":
        """Place `count` gain nodes in a span whose sections are all one stretch."""
        return cls(np.zeros(sections, np.int32), *gauss_positions([count], count, count + 1))


class _Envelope(NamedTuple):
    """The part of the power profile that all channels share, and that needs no interpolating.

    It has the steps that lumped losses and changes of effective area cause. Without pumps it also
    decays with the fiber's mean loss. It is scaled to an integral of 1 over each stretch.
    """

    length_km: Float[Array, " sections"]
    loss_per_km: Float[Array, " sections"]
    height: Float[Array, " sections"]
    """The envelope's value at the start of each section."""
    before: Float[Array, " sections"]
    """The envelope's integral from the start of the stretch to the start of each section."""
    weight: Float[Array, "sections gain_nodes"]
    """The share of the span's integral that a section's stretch has, for the gain nodes in that
    stretch, and 0 for the other nodes."""

    def tables(self, beta2: Float[Array, " sections"], gain_nodes: GainNodes, cells: int) -> Array:
        """Tabulate the Gaussian-noise integrals for every pair of gain nodes.

        Each node stands for one profile: the envelope times the node's Lagrange polynomial. The
        tables are those of the cross-spectrum of two such profiles, which are sampled in `cells`
        equal steps of accumulated dispersion.
        """
        xp = backend(self)
        edges_km = gn_tables.cell_edges(self.length_km, beta2[:, None], cells)[0][:, 0]
        covered_km = effective_km(self.loss_per_km[:, None], edges_km)
        reached = self.before[:, None] + self.height[:, None] * covered_km
        signed = self.weight * xp.sign(beta2)[:, None]
        covered = sum_series(gain_nodes.series, reached) * signed[:, None]
        spectra = gn_tables.transform(xp.diff(covered.sum(0).T))
        products = (spectra[:, None] * spectra.conj()[None]).real
        return gn_tables.tabulate(products.reshape(len(spectra) ** 2, -1))


def prepare_forms(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pairs: Pairs,
    gain_nodes: GainNodes,
    cells: int,
    pumped: bool,
) -> tuple[Forms, Positions]:
    """Compute the quadratic forms that correct a span's NLI for Raman gain.

    Within each stretch, a channel's profile is taken to be the shared envelope times a polynomial
    in the envelope's integral.

    Args:
        sections: The span.
        beta2: Each section's group-velocity dispersion, in ps²/km.
        pairs: The channel plan's anchors and their phase mismatches.
        gain_nodes: The nodes of the polynomials.
        cells: In how many steps of accumulated dispersion a profile is sampled.
        pumped: Whether the span has Raman pumps.

    Returns:
        The forms, which give 1 where there is no Raman gain, and the gain nodes' positions by
            section. Without pumps, the positions' fractions are of the sections' effective lengths.
    """
    xp, beta2 = backend(sections), gn_tables.dispersive(beta2)
    extent_ps2 = gn_tables.extent(sections.length_km[:, None] * beta2)[1][None]
    own_phase = pairs.own_phase_per_ps2[None] * extent_ps2
    phase = (pairs.anchor_phase_per_ps2 * extent_ps2).reshape(1, -1)
    victim = xp.concatenate([pairs.anchor_victim[:1], pairs.anchor_victim])

    def read(tables: Array) -> Float[Array, "products forms bins"]:
        """The entries of the form for a channel itself, and of those for its anchors."""
        own = gn_tables.look_up(tables[gn_tables.OWN], own_phase)
        cross = gn_tables.look_up(tables[gn_tables.QUADRATIC], phase)
        return xp.concatenate([own, cross], 1).reshape(len(cross), -1, extent_ps2.size)

    envelope, places, values = _split_profile(sections, gain_nodes, pumped)

    # The sections' shares of the dispersion change across the band, unless there is only one.
    most = _PUMPED_REFERENCE_FREQUENCIES if pumped else _REFERENCE_FREQUENCIES
    count = 1 if len(beta2) == 1 else most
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
    at_unit_gain = forms.sum((1, 2), keepdims=True)
    return _pack(forms / xp.where(at_unit_gain > 0, at_unit_gain, 1)), places


def _split_profile(
    sections: Sections, gain_nodes: GainNodes, pumped: bool
) -> tuple[_Envelope, Positions, Float[Array, "gain_nodes bins"]]:
    """Split each bin's loss-only power profile into a shared envelope and a smooth remainder.

    The profile is weighted by one over the effective area, as the nonlinear coefficient is.

    Returns:
        The envelope, the gain nodes' positions by section, and each bin's remainder at those
            positions, scaled to a maximum of 1.
    """
    xp, length_km = backend(sections), sections.length_km
    mean_per_km = sections.loss_per_km.mean(1)
    slope_per_km = mean_per_km * (not pumped)
    log_profile = xp.log(sections.per_um2) - sections.loss_before
    omitted_loss = (mean_per_km - slope_per_km) * length_km
    log_envelope = log_profile.mean(1) + omitted_loss.cumsum() - omitted_loss
    height = xp.exp(log_envelope - log_envelope[0])
    width = height * effective_km(slope_per_km, length_km)
    same_stretch = 1.0 * (gain_nodes.stretch[:, None] == gain_nodes.stretch[None])
    total = same_stretch @ width + _TINY
    holds = gain_nodes.stretch[:, None] == gain_nodes.places.section[None]
    weight = holds * total[:, None] / (width.sum() + _TINY)
    before, width, height = xp.tril(same_stretch, -1) @ width / total, width / total, height / total

    nodes = gain_nodes.places.fraction
    passed = holds * (before[:, None] < nodes[None])
    section = (passed * ((width > 0) * np.arange(len(width)))[:, None]).max(0)
    fraction = xp.clip((nodes - before[section]) / (width[section] + _TINY), 0, 1 - 1e-6)
    into_km = distance_km(slope_per_km[section], length_km[section], fraction)[:, None]
    excess = (log_profile - log_envelope[:, None])[section]
    excess = excess - (sections.loss_per_km - slope_per_km[:, None])[section] * into_km
    values = xp.exp(excess - excess.max(0, keepdims=True))
    envelope = _Envelope(length_km, slope_per_km, height, before, weight)
    return envelope, Positions(section, fraction), values


def _pack(forms: Float[Array, "forms gain_nodes gain_nodes bins"]) -> Forms:
    """Store symmetric matrices in the layout that `evaluate_forms` is quickest with."""
    if forms.shape[1] > _FEW_GAIN_NODES:
        return backend(forms).moveaxis(forms, -1, 0).reshape(forms.shape[-1], -1, forms.shape[1])
    return [[(1 + (k > m)) * form[k, m] for k, m in _lower_triangle(len(form))] for form in forms]


def _lower_triangle(gain_nodes: int) -> list[tuple[int, int]]:
    """List the (row, column) indices of a square matrix on and below its diagonal."""
    return [(k, m) for k in range(gain_nodes) for m in range(k + 1)]


def evaluate_forms(forms: Forms, gain: Sequence[PerBin]) -> list[PerBin]:
    """Return, for each form, the factor by which Raman gain changes the NLI that each bin causes.

    `gain` holds the bins' Raman gains at each gain node, as power ratios.
    """
    if not isinstance(forms, list):
        return list(_quadratic(forms, gain))
    products = [gain[k] * gain[m] for k, m in _lower_triangle(len(gain))]
    return [sum(map(mul, terms, products)) for terms in forms]


@jax.custom_jvp
def _quadratic(forms: Dense, gain: Float[Array, "gain_nodes bins"]) -> Float[Array, "forms bins"]:
    """Evaluate gᵀ·M·g for each form M of each bin, where g is the bin's `gain` at the nodes."""
    return jnp.einsum("nrk,kn->rn", _times_gain(forms, gain), gain)


@_quadratic.defjvp
def _quadratic_jvp(
    primals: tuple[Dense, Array], tangents: tuple[Dense, Array]
) -> tuple[Array, Array]:
    """Differentiate `_quadratic` as 2·(M·g)ᵀ·dg + gᵀ·dM·g.

    This holds because M is symmetric, and spares a product with M for every tangent dg.
    """
    (forms, gain), (forms_change, gain_change) = primals, tangents
    change = jnp.einsum("nrk,kn->rn", 2 * _times_gain(forms, gain), gain_change)
    return _quadratic(forms, gain), change + jnp.einsum(
        "nrk,kn->rn", _times_gain(forms_change, gain), gain
    )


def _times_gain(
    forms: Dense, gain: Float[Array, "gain_nodes bins"]
) -> Float[Array, "bins forms gain_nodes"]:
    """Return the product M·g for each form M of each bin."""
    return jnp.einsum("nkl,ln->nk", forms, gain).reshape(len(forms), -1, len(gain))
