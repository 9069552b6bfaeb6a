"""Raman scattering between the channels of a span that has no pumps."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.raman_gain import Glass
from linkopt.physics.sections import Places, Sections, distance_km, effective_km

_LARGEST_STEP = 20.0
"""In nepers. It keeps absurd powers finite."""
_FAINT_MW_KM = 1e-12
_dot = partial(jnp.dot, precision="highest")


class Steps(NamedTuple):
    """Equal steps of effective length through each section."""

    reach_km: Float[Array, "steps bins"]
    """The integral over the step of the profile that losses alone give."""
    scale: Float[Array, "steps bins"]
    """One over the root of the effective area."""
    holds: Float[Array, "steps probes"]
    """1 in the step where a probe lies, and else 0."""
    probes: Float[Array, "steps probes"]
    """How far through that step it lies, and else 0."""


def prepare_steps(
    sections: Sections,
    probes: Places,
    count: int,
) -> Steps:
    """`count` steps through each section."""
    xp = backend(sections.length_km)
    length_km = sections.length_km[:, None]
    starts = np.arange(count) / count
    edges_km = distance_km(sections.loss_per_km.mean(1, keepdims=True), length_km, starts[None])
    edges_km = xp.concatenate([edges_km, length_km], 1)
    covered_km = effective_km(sections.loss_per_km[:, None], edges_km[..., None])
    reach_km = xp.diff(covered_km, axis=1) * xp.exp(-sections.loss_before)[:, None]

    step = (probes.fraction * count).astype(np.int32)
    x = probes.fraction * count - step
    within = np.arange(len(length_km) * count)[:, None] == (probes.section * count + step)[None]
    return Steps(
        reach_km.reshape(len(within), -1),
        xp.repeat(xp.sqrt(sections.per_um2), count, 0),
        1.0 * within,
        within * x[None],
    )


def scatter(
    steps: Steps, glass: Glass, power_mw: PerBin
) -> tuple[Float[Array, "sections bins"], list[PerBin]]:
    """The Raman gain up to the end of each section, and at the probes, by the midpoint rule.

    Each step is rescaled to conserve power, which makes it exact where the Raman gain grows in
    proportion to the offset, however high the power.
    """
    count = len(steps.scale) // len(glass.strength)

    def advance(state: tuple[PerBin, list[PerBin]], index: Array) -> tuple[Any, PerBin]:
        gain, probed = state
        step = Steps(*(values[index] for values in steps))
        matrix, strength = glass.matrix(index // count), glass.strength[index // count]
        acting = power_mw * gain * step.reach_km

        def rate(acting: PerBin) -> PerBin:
            return strength * step.scale * _dot(acting * step.scale, matrix)

        first = rate(acting)
        change = jnp.exp(jnp.clip(rate(acting * (1 + first / 2)), -_LARGEST_STEP, _LARGEST_STEP))
        weight = acting + _FAINT_MW_KM
        change *= _dot(weight, jnp.ones_like(weight)) / _dot(weight, change)
        bend = change - 1 - first
        probed = [
            known + gain * (within + x * first + x**2 * bend)
            for known, within, x in zip(probed, step.holds, step.probes, strict=True)
        ]
        return (gain * change, probed), gain * change

    start = jnp.ones_like(power_mw), [jnp.zeros_like(power_mw)] * steps.probes.shape[-1]
    if len(steps.scale) == 1:
        (gain, probed), _ = advance(start, 0)
        return gain[None], probed
    (_, probed), gains = jax.lax.scan(advance, start, jnp.arange(len(steps.scale)))
    return gains[count - 1 :: count], probed
