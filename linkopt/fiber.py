"""Loss, Raman scattering and nonlinear interference in a span, as docs/physics.md states them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from edfa_jax.units import LIGHT_M_PER_S, NEPER_PER_DB, nm_to_thz, thz_to_nm, to_linear
from linkopt.elements import Fiber
from linkopt.physics.light import Light
from linkopt.spec.parts import sample
from linkopt.spec.sections import Physics

REFERENCE_NM = 1550.0
CORE_AREA_UM2 = np.pi * 4.2**2
NONLINEAR_INDEX_M2_PER_W = 2.6e-20
BREAKDOWN_SHARE = 0.25
"""The Gaussian-noise model is a small correction. Past this share in one span it is not."""
MOST_INTERFERENCE = 0.9
"""The share of a channel that one span may turn into noise, so that powers stay positive."""

RAMAN_PUMP_THZ = 206.184634
RAMAN_REACH_THZ = 24.0
# The Raman gain of silica in 1e-15 m/W, as a sine series over RAMAN_REACH_THZ: our least-squares
# fit to the standard single-mode profile in GNPy (Telecom Infra Project, BSD-3-Clause).
_RAMAN_SERIES = (
    *(22.689, 2.46, -6.876, 1.473, 3.873, -1.489, -0.336, 1.13, -0.565, -0.854, 1.342, -1.0),
    *(-0.153, 0.426, -0.275, -0.373, 0.593, -0.449, -0.015, -0.078, 0.361, -0.439, 0.215, 0.014),
    *(-0.067, -0.215, 0.342, -0.281, 0.092, -0.05, 0.129, -0.16, 0.084, -0.026, 0.02, -0.113),
    *(0.096, -0.05, -0.003, 0.013),
)


class Span(NamedTuple):
    """A fiber on a channel plan, in linear units."""

    entry: Any
    exit: Any
    """The fiber's own loss and all that follows it."""
    interference: Any
    """(interferer, victim): the share of the victim that becomes noise, per mW²."""
    raman_scale: Any
    """One over the root of the effective area."""
    raman_reach: Any
    """(steps, channels): the effective length of each step, times `raman_scale`."""


def cross_span(span: Span, raman: Any, light: Light) -> tuple[Light, Any]:
    """The light after a span, and the share of each channel that became interference."""
    power_mw = light.total_mw * span.entry
    gain = span.entry * span.exit
    if raman is not None:
        gain = gain * _scatter(span, raman, power_mw)
    if span.interference is None:
        return light.scaled(gain), jnp.zeros_like(gain)
    share = jnp.dot(power_mw**2, span.interference, precision="highest")
    lost = jnp.minimum(share, MOST_INTERFERENCE)
    kept = light.scaled(gain * (1 - lost))
    return kept._replace(nli_mw=kept.nli_mw + gain * lost * light.total_mw), share


def _scatter(span: Span, raman: Any, power_mw: Any) -> Any:
    """Raman gain, by midpoint steps in effective length.

    Each step is rescaled to conserve power, which makes it exact where the Raman gain grows in
    proportion to the offset, however high the power.
    """

    def exchange(pumps: Any, weight: Any, length: float) -> Any:
        rate = span.raman_scale * jnp.dot(pumps, raman, precision="highest")
        step = jnp.exp(jnp.clip(length * rate, -20, 20))
        return step * (weight.sum() / (weight * step).sum())

    gain = jnp.ones_like(power_mw)
    for reach in span.raman_reach:
        pumps = power_mw * gain * reach
        weight = pumps / span.raman_scale + 1e-12
        gain = gain * exchange(pumps * exchange(pumps, weight, 0.5), weight, 1.0)
    return gain


def stack_spans(
    fibers: Mapping[int, Fiber],
    stages: int,
    frequency_thz: np.ndarray,
    baud_gbd: np.ndarray,
    physics: Physics,
) -> Span:
    """Each stage's span, stacked. A stage with no fiber passes light as it is."""

    def stack(key: str) -> np.ndarray:
        values = np.zeros((stages, len(frequency_thz)))
        for stage, fiber in fibers.items():
            values[stage] = sample(getattr(fiber, key), frequency_thz)
        return values

    length_km, loss_db_per_km = stack("length_km"), stack("loss_db_per_km")
    loss_db = length_km * loss_db_per_km + stack("output_loss_db") + stack("extra_loss_db")
    alpha_per_km = np.maximum(loss_db_per_km * NEPER_PER_DB, 1e-6)
    absorbed = -np.expm1(-alpha_per_km * length_km)
    per_um2 = _inverse_area(np.maximum(stack("effective_area_um2"), 1), frequency_thz)
    span = Span(to_linear(-stack("input_loss_db")), to_linear(-loss_db), None, None, None)

    if physics.nonlinear:
        gamma_per_mw_km = 2e24 * np.pi * NONLINEAR_INDEX_M2_PER_W / LIGHT_M_PER_S * frequency_thz
        victim = ((gamma_per_mw_km * per_um2) ** 2).astype(np.float32)
        interferer = ((absorbed / alpha_per_km) ** 2).astype(np.float32)
        interference = np.zeros((stages, len(frequency_thz), len(frequency_thz)), np.float32)
        for stage, fiber in fibers.items():
            plan = (frequency_thz, baud_gbd, alpha_per_km[stage], _beta2(fiber, frequency_thz))
            kernel = _interference_kernel(np.array(plan).tobytes())
            interference[stage] = kernel * interferer[stage, :, None] * victim[stage]
        span = span._replace(interference=interference)

    if physics.raman:
        steps = _raman_steps(frequency_thz, loss_db_per_km)
        mean_per_km = alpha_per_km.mean(1, keepdims=True)
        fraction = np.linspace(0, 1, steps + 1)[:, None, None] * (1 - 1e-12)
        edges_km = -np.log1p(fraction * np.expm1(-mean_per_km * length_km)) / mean_per_km
        reach_km = -np.diff(np.exp(-alpha_per_km * edges_km), axis=0) / alpha_per_km
        scale = np.sqrt(per_um2)
        span = span._replace(raman_scale=scale, raman_reach=(reach_km * scale).swapaxes(0, 1))
    return span


def _raman_steps(frequency_thz: np.ndarray, loss_db_per_km: np.ndarray) -> int:
    """Wide bands exchange more power, and uneven loss moves where along the span they do."""
    uneven = np.ptp(loss_db_per_km, axis=1).any()
    return (1 if np.ptp(frequency_thz) < 5.2 else 4) * (3 if uneven else 1)


def _inverse_area(area_um2: Any, frequency_thz: np.ndarray) -> np.ndarray:
    growth = np.log(frequency_thz / nm_to_thz(REFERENCE_NM)) / CORE_AREA_UM2
    return 1 / area_um2 + growth


def _beta2(fiber: Fiber, frequency_thz: np.ndarray) -> np.ndarray:
    """Group-velocity dispersion in ps²/km."""
    dispersion = sample(fiber.dispersion_ps_nm_km, frequency_thz)
    wavelength_nm = thz_to_nm(frequency_thz)
    if fiber.dispersion_slope_ps_nm2_km is not None:
        dispersion += fiber.dispersion_slope_ps_nm2_km * (wavelength_nm - REFERENCE_NM)
    elif isinstance(fiber.dispersion_ps_nm_km, float):
        wavelength_nm = REFERENCE_NM
    return -(wavelength_nm**2) * dispersion / (2e-3 * np.pi * LIGHT_M_PER_S)


@lru_cache(maxsize=16)
def _interference_kernel(plan: bytes) -> np.ndarray:
    """The Gaussian-noise model's closed form, without the factors that vary by span."""
    frequency_thz, baud_gbd, alpha_per_km, beta2 = np.frombuffer(plan).reshape(4, -1)
    baud_thz = baud_gbd / 1e3
    offset_thz = frequency_thz[:, None] - frequency_thz
    half_thz = baud_thz[:, None] / 2
    walk_off = np.maximum(abs(beta2[:, None] + beta2) / 2, 1e-6) / alpha_per_km[:, None]
    rate = np.pi**2 * walk_off * baud_thz
    overlap = np.arcsinh(rate * (offset_thz + half_thz)) - np.arcsinh(
        rate * (offset_thz - half_thz)
    )
    weight = (32 - 16 * np.eye(len(beta2))) / 27
    return (weight * overlap / (4 * np.pi * walk_off * baud_thz[:, None] ** 2)).astype(np.float32)


def raman_gain_m_per_w(offset_thz: np.ndarray) -> np.ndarray:
    """The Raman gain of silica, odd in the offset of the pump."""
    knots_thz = np.linspace(0, RAMAN_REACH_THZ, 481)
    phase = np.outer(knots_thz, np.arange(1, len(_RAMAN_SERIES) + 1)) * np.pi / RAMAN_REACH_THZ
    gain = np.sin(phase) @ _RAMAN_SERIES * 1e-15
    return np.sign(offset_thz) * np.interp(abs(offset_thz), knots_thz, gain)


@lru_cache(maxsize=4)
def raman_matrix(frequency_thz: tuple[float, ...]) -> np.ndarray:
    """(pump, channel): gain in µm²/(mW·km), which every span shares.

    A span divides it by the geometric mean of two channels' effective areas. The last factor
    turns that into the arithmetic mean, exactly for standard fiber and closely for others.
    """
    channel = np.array(frequency_thz)
    pump = channel[:, None]
    gain = raman_gain_m_per_w(pump - channel) * 1e12 * np.maximum(pump, channel) / RAMAN_PUMP_THZ
    area = 1 / _inverse_area(Fiber.model_fields["effective_area_um2"].default, channel)
    return gain * 2 * np.sqrt(area[:, None] * area) / (area[:, None] + area)
