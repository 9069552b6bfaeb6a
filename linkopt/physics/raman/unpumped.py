"""Raman scattering between the channels of a span that has no pumps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.raman.gain import RamanCoefficients
from linkopt.physics.sections import Positions, Sections, distance_km, effective_km

_LARGEST_STEP = 20.0
"""In nepers. It keeps absurd powers finite."""
_FAINT_MW_KM = 1e-12


class Steps(NamedTuple):
    """Equal steps of effective length through each section."""

    reach_km: Float[Array, "steps bins"]
    """The integral over the step of the profile that losses alone give."""
    scale: Float[Array, "steps bins"]
    """One over the root of the effective area."""
    gain_nodes: list[tuple[Float[Array, " steps"], Float[Array, " steps"]]]
    """For each gain node: 1 in its step, and how far through that it lies. 0 in other steps."""


def prepare_steps(
    sections: Sections,
    gain_nodes: Positions,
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

    step = (gain_nodes.fraction * count).astype(np.int32)
    x = gain_nodes.fraction * count - step
    within = np.arange(len(length_km) * count)[:, None] == (gain_nodes.section * count + step)[None]
    return Steps(
        reach_km.reshape(len(within), -1),
        xp.repeat(xp.sqrt(sections.per_um2), count, 0),
        list(zip(1.0 * within.T, (within * x[None]).T, strict=True)),
    )


def scatter(
    steps: Steps, raman: RamanCoefficients, power_mw: PerBin
) -> tuple[Float[Array, "sections bins"], list[PerBin]]:
    """The Raman gain up to the end of each section, and at the gain nodes, by the midpoint rule.

    Each step is rescaled to conserve power, which makes it exact where the Raman gain grows in
    proportion to the offset, however high the power.
    """
    count = len(steps.scale) // len(raman.strength)

    def advance(state: tuple[PerBin, list[PerBin]], index: Array) -> tuple[Any, PerBin]:
        gain, node_gain = state
        step = jax.tree.map(lambda values: values[index], steps)
        matrix, strength = raman.matrix(index // count), raman.strength[index // count]
        acting = power_mw * gain * step.reach_km

        def rate(acting: PerBin) -> PerBin:
            return strength * step.scale * jnp.dot(acting * step.scale, matrix, precision="highest")

        first = rate(acting)
        change = jnp.exp(jnp.clip(rate(acting * (1 + first / 2)), -_LARGEST_STEP, _LARGEST_STEP))
        weight = acting + _FAINT_MW_KM
        change *= weight.sum() / (weight * change).sum()
        bend = change - 1 - first
        node_gain = [
            known + gain * (within + x * first + x**2 * bend)
            for known, (within, x) in zip(node_gain, step.gain_nodes, strict=True)
        ]
        return (gain * change, node_gain), gain * change

    start = jnp.ones_like(power_mw), [jnp.zeros_like(power_mw)] * len(steps.gain_nodes)
    if len(steps.scale) == 1:
        (gain, node_gain), _ = advance(start, 0)
        return gain[None], node_gain
    (_, node_gain), gains = jax.lax.scan(advance, start, jnp.arange(len(steps.scale)))
    return gains[count - 1 :: count], node_gain
