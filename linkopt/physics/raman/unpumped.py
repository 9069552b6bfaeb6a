"""Raman scattering between the channels of a span that has no pumps.

All light travels forward, so dP_i/dz = P_i · (-a_i + Σ_j C_ij · P_j) is integrated from the input,
in a few steps of equal effective length. The losses are exact, and only the Raman gain is stepped.

A "bin" is a channel, or a slice of the noise spectrum. "Gain nodes" are the positions at which the
model of nonlinear interference needs the Raman gain.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.raman.gain import RamanCoefficients
from linkopt.physics.sections import Positions, Sections, distance_km, effective_km

_MAX_STEP_GAIN_NEPERS = 20.0
"""The most gain or loss in one step. Chosen far above any real one, to keep absurd powers finite.
"""
_FLOOR_MW_KM = 1e-12
"""Keeps a span without light from dividing 0 by 0. Chosen far below any real channel."""


class Steps(NamedTuple):
    """The integration steps of a span, which are of equal effective length within each section."""

    reach_km: Float[Array, "steps bins"]
    """The integral over the step of the power without Raman scattering, per unit of launch power.
    """
    scale: Float[Array, "steps bins"]
    """One over the square root of the effective area in µm²."""
    gain_nodes: list[tuple[Float[Array, " steps"], Float[Array, " steps"]]]
    """Two arrays for each gain node. In the step that holds the node, the first is 1 and the second
    is how far through that step the node lies. In other steps both are 0."""


def prepare_steps(
    sections: Sections,
    gain_nodes: Positions,
    count: int,
) -> Steps:
    """Divide each section of a span into `count` steps, and find the step of each gain node.

    The gain nodes' fractions are of their sections' effective lengths.
    """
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
    """Integrate the Raman exchange among the bins along a span, by the midpoint rule.

    Each step is rescaled to conserve the total power. Where the Raman coefficient is proportional
    to the frequency offset, that reproduces the closed form of Zirngibl (Electronics Letters 34,
    1998), however high the power.

    Args:
        steps: The span's integration steps.
        raman: The Raman coefficients of its sections.
        power_mw: The power of each bin at the span's input.

    Returns:
        The Raman gain from the input to the end of each section, and that to each gain node. Both
            are power ratios, and leave out the losses.
    """
    count = len(steps.scale) // len(raman.strength)

    def advance(state: tuple[PerBin, list[PerBin]], index: Array) -> tuple[Any, PerBin]:
        """Take one step, and interpolate the gain by a parabola at the gain nodes within it."""
        gain, node_gain = state
        step = jax.tree.map(lambda values: values[index], steps)
        matrix, strength = raman.matrix(index // count), raman.strength[index // count]
        integrated_mw_km = power_mw * gain * step.reach_km

        def step_gain_nepers(integrated_mw_km: PerBin) -> PerBin:
            return (
                strength
                * step.scale
                * jnp.dot(integrated_mw_km * step.scale, matrix, precision="highest")
            )

        euler_nepers = step_gain_nepers(integrated_mw_km)
        change = jnp.exp(
            jnp.clip(
                step_gain_nepers(integrated_mw_km * (1 + euler_nepers / 2)),
                -_MAX_STEP_GAIN_NEPERS,
                _MAX_STEP_GAIN_NEPERS,
            )
        )
        weight = integrated_mw_km + _FLOOR_MW_KM
        change *= weight.sum() / (weight * change).sum()
        curvature = change - 1 - euler_nepers
        node_gain = [
            so_far + gain * (within + x * euler_nepers + x**2 * curvature)
            for so_far, (within, x) in zip(node_gain, step.gain_nodes, strict=True)
        ]
        return (gain * change, node_gain), gain * change

    start = jnp.ones_like(power_mw), [jnp.zeros_like(power_mw)] * len(steps.gain_nodes)
    if len(steps.scale) == 1:
        (gain, node_gain), _ = advance(start, 0)
        return gain[None], node_gain
    (_, node_gain), gains = jax.lax.scan(advance, start, jnp.arange(len(steps.scale)))
    return gains[count - 1 :: count], node_gain
