"""How Raman gain changes an interferer's effect: quadratic forms in its gain at a few probes.

There is one form for the channel itself, and one for each anchor of `pairs`.
"""

from collections.abc import Sequence
from operator import mul

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics import walkoff
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.pairs import Pairs
from linkopt.physics.sections import (
    Places,
    Sections,
    distance_km,
    effective_km,
    gauss_rule,
    integral_series,
    sum_series,
)

_FEW_PROBES = 3
_TINY = 1e-12

Dense = Float[Array, "bins forms*probes probes"]
Forms = Dense | list[list[PerBin]]
"""With few probes each term is an array of its own, since XLA then vectorizes their sum."""


def prepare_forms(
    sections: Sections,
    beta2: Float[Array, "sections bins"],
    pairs: Pairs,
    probes: int,
    *,
    pumped: bool,
) -> tuple[Forms, Places]:
    """The forms, which give 1 where there is no Raman gain, and the places of their probes.

    A profile is taken as an envelope that all channels share, times a polynomial in the integral
    of that envelope. The envelope has the steps of lumped losses and areas. Without pumps it also
    falls with the fiber's loss, and fractions of a section are then of its effective length.
    """
    xp = backend(sections.length_km)
    length_km, beta2 = sections.length_km, walkoff.dispersive(beta2)
    mean_per_km = sections.loss_per_km.mean(1)
    slope_per_km = mean_per_km * (not pumped)
    level = xp.log(sections.per_um2) - sections.loss_before
    spared = (mean_per_km - slope_per_km) * length_km
    envelope = level.mean(1) + spared.cumsum() - spared
    height = xp.exp(envelope - envelope[0])
    width = height * effective_km(slope_per_km, length_km)
    total = width.sum() + _TINY
    before, width, height = (width.cumsum() - width) / total, width / total, height / total

    nodes = gauss_rule(probes)[0]
    section = ((before[None] < nodes[:, None]) * ((width > 0) * np.arange(len(width)))[None]).max(1)
    fraction = xp.clip((nodes - before[section]) / (width[section] + _TINY), 0, 1 - 1e-6)
    into_km = distance_km(slope_per_km[section], length_km[section], fraction)[:, None]
    excess = (level - envelope[:, None])[section]
    excess = excess - (sections.loss_per_km - slope_per_km[:, None])[section] * into_km
    values = xp.exp(excess - excess.max(0, keepdims=True))

    typical = walkoff.dispersive(beta2.mean(1, keepdims=True))
    edges_km = walkoff.cell_edges(length_km, typical)[0][:, 0]
    reached = before[:, None] + height[:, None] * effective_km(slope_per_km[:, None], edges_km)
    covered = sum_series(integral_series(probes), reached) * xp.sign(typical)[..., None]
    lines = walkoff.transform(xp.diff(covered.sum(0).T))
    tables = walkoff.tabulate((lines[:, None] * lines.conj()[None]).real.reshape(probes**2, -1))

    extent_ps2 = walkoff.extent(length_km[:, None] * beta2)[1]
    own = walkoff.look_up(tables[walkoff.OWN], (pairs.own_phase_per_ps2 * extent_ps2)[None])
    phase = (pairs.anchor_phase_per_ps2 * extent_ps2[None]).reshape(1, -1)
    even, tapered = walkoff.look_up(tables[: walkoff.OWN], phase)
    forms = xp.concatenate([own, 2 * even + tapered], 1).reshape(probes, probes, -1, len(beta2.T))
    forms = xp.moveaxis(forms, 2, 0) * (values[:, None] * values[None])[None]
    plain = forms.sum((1, 2), keepdims=True)
    return _pack(forms / xp.where(plain > 0, plain, 1)), Places(section, fraction)


def _pack(forms: Float[Array, "forms probes probes bins"]) -> Forms:
    if forms.shape[1] > _FEW_PROBES:
        return backend(forms).moveaxis(forms, -1, 0).reshape(forms.shape[-1], -1, forms.shape[1])
    return [[(1 + (k > m)) * form[k, m] for k, m in _triangle(len(form))] for form in forms]


def _triangle(probes: int) -> list[tuple[int, int]]:
    return [(k, m) for k in range(probes) for m in range(k + 1)]


def evaluate_forms(forms: Forms, gain: Sequence[PerBin]) -> list[PerBin]:
    """Each form's value, for the Raman gain at each probe."""
    if not isinstance(forms, list):
        return list(_quadratic(forms, gain))
    products = [gain[k] * gain[m] for k, m in _triangle(len(gain))]
    return [sum(map(mul, terms, products)) for terms in forms]


@jax.custom_jvp
def _quadratic(forms: Dense, gain: Float[Array, "probes bins"]) -> Float[Array, "forms bins"]:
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


def _applied(forms: Dense, gain: Float[Array, "probes bins"]) -> Float[Array, "bins forms probes"]:
    return jnp.einsum("nkl,ln->nk", forms, gain).reshape(len(forms), -1, len(gain))
