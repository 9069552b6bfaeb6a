"""The gain of an ideal amplifier, and tabulated noise figures, as in docs/physics.md."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from edfa_jax.units import to_db, to_linear
from linkopt.physics.arrays import Array, PerBin, Scalar, backend
from linkopt.physics.grid import Band
from linkopt.spec.curves import AXES, Table

C_BAND_THZ = (191.275, 196.125)
L_BAND_THZ = (186.2, 190.6)
_LEAST_STEP_DB = 0.05
_LEAST_SLOPE = 1e-3
_LEAST_KNOTS = 64

NoiseTable = Float[Array, "*batch 5 knots"]
"""Where each piece starts, its width, and its slope over each of `AXES` but the frequency."""


def usual_band_thz(channel_thz: np.ndarray) -> Band:
    """The band of an amplifier that states none: the C or L band, widened to hold its channels."""
    edges_thz = [channel_thz[0], channel_thz[-1]]
    for low_thz, high_thz in (C_BAND_THZ, L_BAND_THZ):
        if ((channel_thz >= low_thz) & (channel_thz <= high_thz)).any():
            edges_thz += [low_thz, high_thz]
    return float(min(edges_thz)), float(max(edges_thz))


def tilt_ramp(frequency_thz: PerBin, channel_thz: np.ndarray, band_thz: Band | None) -> PerBin:
    """The change of gain per dB of a straight tilt, which is counted across `band_thz`."""
    if len(channel_thz) == 1:
        return np.zeros_like(frequency_thz)
    edges_thz = (channel_thz[0], channel_thz[-1])
    in_c_band = C_BAND_THZ[0] <= edges_thz[0] and edges_thz[1] <= C_BAND_THZ[1]
    low_thz, high_thz = band_thz or (C_BAND_THZ if in_c_band else edges_thz)
    return (channel_thz.mean() - frequency_thz) / (high_thz - low_thz)


def dynamic_tilt_shape(ramp: PerBin, dynamic: PerBin, channels: PerBin) -> PerBin:
    """The shape of `dynamic` with the slope of `ramp` over some channels, if it has any slope."""
    xp = backend(dynamic)

    def total(values: PerBin) -> PerBin:
        return (channels * values).sum(-1, keepdims=True)

    centered = dynamic - total(dynamic) / total(1)
    slope = total(ramp * centered)
    sloped = abs(slope) > 1e-5
    return xp.where(sloped, centered * total(ramp**2) / xp.where(sloped, slope, 1), ramp)


def ideal_shape_db(
    shape_db: PerBin, dynamic: PerBin | None, channels: PerBin, power_mw: PerBin, input_dbm: Scalar
) -> PerBin:
    """A gain shape, moved so that it leaves the total power as it is.

    It moves as a whole or, by one secant step as in GNPy, in proportion to `dynamic`.
    """

    def surplus_db(shape_db: PerBin) -> Scalar:
        return to_db((power_mw * to_linear(shape_db)).sum()) - input_dbm

    if dynamic is None:
        return shape_db - surplus_db(shape_db)
    shape_db -= to_db((to_linear(shape_db) * channels).sum() / channels.sum())
    width_db = jnp.maximum(jnp.ptp(shape_db * channels), _LEAST_STEP_DB)
    shape_db -= surplus_db(shape_db) * dynamic
    miss_db = surplus_db(shape_db)
    step = jnp.where(miss_db > 0, -width_db, width_db)
    slope = (surplus_db(shape_db + step * dynamic) - miss_db) / step
    return shape_db - miss_db / jnp.where(abs(slope) > _LEAST_SLOPE, slope, jnp.inf) * dynamic


def stack_noise_tables(tables: Sequence[Table | None]) -> NoiseTable:
    """Noise figures over gain or input, each as its rise from its first value."""
    longest = max(len(table.value) for table in tables if table)
    stacked = np.zeros((len(tables), 5, max(_LEAST_KNOTS, 1 << longest.bit_length())))
    for pieces, table in zip(stacked, tables, strict=True):
        if table:
            axis, value = table.points()
            rows = [0, 1, 1 + AXES.index(table.axis)]
            pieces[rows, : len(axis) - 1] = axis[:-1], np.diff(axis), np.diff(value) / np.diff(axis)
    return stacked


def noise_rise_db(table: NoiseTable, state: Sequence[Scalar]) -> Scalar:
    """Look up a stacked table, given the amplifier's value on each axis."""
    start, width, slopes = table[:1], table[1:2], table[2:]
    return (slopes * jnp.clip(jnp.stack(state)[:, None] - start, 0, width)).sum()
