"""Raman scattering and the closed form of interference in a span, as in docs/physics.md."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin, backend, rowwise
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light

BREAKDOWN_SHARE = 0.25
"""The Gaussian-noise model is a small correction. Past this share in one span it is not."""
MOST_INTERFERENCE = 0.9
"""The share of a channel that one span may turn into noise, so that powers stay positive."""
_NARROW_BAND_THZ = 5.2
_LARGEST_STEP_NEPER = 20


def interference_matrices(
    grid: Grid, length_km: Array, alpha_per_km: PerBin, beta2: PerBin, gamma_per_mw_km: PerBin
) -> Float[Array, "spans interferers victims"]:
    """The share of each victim that becomes noise, per mW² of each interferer."""
    xp = backend(alpha_per_km)
    interferer = (xp.expm1(-alpha_per_km * length_km) / alpha_per_km) ** 2
    kernel = rowwise(partial(_kernel, grid), alpha_per_km, beta2)
    kernel *= interferer[:, :, None].astype(kernel.dtype)
    kernel *= gamma_per_mw_km[:, None].astype(kernel.dtype) ** 2
    return kernel


def _kernel(grid: Grid, alpha_per_km: PerBin, beta2: PerBin) -> Float[Array, "bins bins"]:
    """The Gaussian-noise model's closed form, without the factors that vary by span."""
    xp, real = backend(alpha_per_km), jnp.result_type(float)
    alpha_per_km, beta2, detuning_thz, baud_thz = (
        values.astype(real)[None]
        for values in (alpha_per_km, beta2, grid.detuning_thz, grid.baud_gbd / 1e3)
    )
    offset_thz, half_thz = detuning_thz.T - detuning_thz, baud_thz.T / 2
    walk_off = xp.maximum(abs(beta2.T + beta2) / 2, 1e-6) / alpha_per_km.T
    rate = np.pi**2 * walk_off * baud_thz
    overlap = xp.arcsinh(rate * (offset_thz + half_thz)) - xp.arcsinh(
        rate * (offset_thz - half_thz)
    )
    weight = (32 - 16 * xp.eye(beta2.size, dtype=real)) / 27
    return weight * overlap / (4 * np.pi * walk_off * baud_thz.T**2)


def interfere(light: Light, share: PerBin, gain: PerBin) -> Light:
    """The light after a share of it has turned into interference, and then a gain."""
    lost = jnp.minimum(share, MOST_INTERFERENCE)
    kept = light.scaled(gain * (1 - lost))
    return kept._replace(nli_mw=kept.nli_mw + gain * lost * light.inband_mw)


def raman_steps(width_thz: float, uneven_loss: bool) -> int:
    """Wide bands exchange more power, and uneven loss moves where along the span they do."""
    return (1 if width_thz < _NARROW_BAND_THZ else 4) * (3 if uneven_loss else 1)


def step_lengths_km(
    length_km: Array, alpha_per_km: PerBin, steps: int
) -> Float[Array, "spans steps bins"]:
    """The effective length of each step. They are equal for a channel of the mean loss."""
    xp = backend(alpha_per_km)
    mean_per_km = alpha_per_km.mean(1, keepdims=True)
    absorbed = -xp.expm1(-mean_per_km * length_km)
    inner_km = -xp.log1p(-xp.arange(steps)[None] / steps * absorbed) / mean_per_km
    edges_km = xp.concatenate([inner_km, length_km], axis=1)[:, :, None]
    return -xp.diff(xp.exp(-alpha_per_km[:, None] * edges_km), axis=1) / alpha_per_km[:, None]


def scatter(
    power_mw: PerBin,
    raman: Float[Array, "bins bins"],
    scale: PerBin,
    reach: Float[Array, "steps bins"],
) -> PerBin:
    """Raman gain, by midpoint steps in effective length.

    `scale` is one over the root of the effective area, and `reach` each step's length times that.
    Each step is rescaled to conserve power, which makes it exact where the Raman gain grows in
    proportion to the offset, however high the power.
    """

    def exchange(pumps: PerBin, weight: PerBin, length: float) -> PerBin:
        rate = scale * jnp.dot(pumps, raman, precision="highest")
        step = jnp.exp(jnp.clip(length * rate, -_LARGEST_STEP_NEPER, _LARGEST_STEP_NEPER))
        return step * (weight.sum() / (weight * step).sum())

    gain = jnp.ones_like(power_mw)
    for step_reach in reach:
        pumps = power_mw * gain * step_reach
        weight = pumps / scale + 1e-12
        gain = gain * exchange(pumps * exchange(pumps, weight, 0.5), weight, 1.0)
    return gain
