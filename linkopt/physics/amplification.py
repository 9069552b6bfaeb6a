"""The band and gain shape of an ideal amplifier, and the look-up of tabulated noise figures.

An ideal amplifier is one with no learned model: its gain is a stated ripple plus a tilt, shifted to
meet its setting.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from edfa_jax.units import to_db, to_linear
from linkopt.physics.arrays import Array, PerBin, Scalar, backend
from linkopt.physics.grid import Band
from linkopt.spec.curves import AXES, Table

C_BAND_THZ = (191.275, 196.125)
"""The default band of an amplifier in GNPy."""
L_BAND_THZ = (186.2, 190.6)
"""Chosen as a typical band for an L-band amplifier: about 1573 to 1610 nm."""
_MIN_SECANT_STEP_DB = 0.05
"""Chosen so that the secant still has two distinct points where the gain is flat."""
_MIN_SECANT_SLOPE = 1e-3
"""With a smaller slope the secant step is skipped. Chosen to avoid dividing by nearly 0."""
_MIN_TABLE_SIZE = 64
"""Tables are padded to at least this size. Chosen so that ordinary ones share compiled code."""

NoiseTable = Float[Array, "*batch 5 knots"]
"""A noise figure as a piecewise linear function. The rows hold where each piece starts, its width,
and its slope against the gain, the total input and the channel's input. A table is over one of
these three, and has slopes of 0 against the others."""


def usual_band_thz(channel_thz: np.ndarray) -> Band:
    """Return the band of an amplifier that states none.

    It is the C band, the L band or both, according to where the channels lie, widened to hold them
    all.
    """
    edges_thz = [channel_thz[0], channel_thz[-1]]
    for low_thz, high_thz in (C_BAND_THZ, L_BAND_THZ):
        if ((channel_thz >= low_thz) & (channel_thz <= high_thz)).any():
            edges_thz += [low_thz, high_thz]
    return float(min(edges_thz)), float(max(edges_thz))


def tilt_ramp(frequency_thz: PerBin, channel_thz: np.ndarray, band_thz: Band | None) -> PerBin:
    """Return the change in each bin's gain for 1 dB of linear tilt.

    The ramp is 0 at the channels' mean frequency, and falls by 1 from the low edge of `band_thz` to
    the high edge. With no band it does so across the C band if that holds all the channels, and
    else across the channels. A single channel has no tilt.
    """
    if len(channel_thz) == 1:
        return np.zeros_like(frequency_thz)
    edges_thz = (channel_thz[0], channel_thz[-1])
    in_c_band = C_BAND_THZ[0] <= edges_thz[0] and edges_thz[1] <= C_BAND_THZ[1]
    low_thz, high_thz = band_thz or (C_BAND_THZ if in_c_band else edges_thz)
    return (channel_thz.mean() - frequency_thz) / (high_thz - low_thz)


def dynamic_tilt_shape(ramp: PerBin, dynamic: PerBin, channels: PerBin) -> PerBin:
    """Return the change in each bin's gain for 1 dB of tilt, given a dynamic gain tilt.

    The dynamic gain tilt is how far each frequency's gain moves as the erbium's inversion changes.
    It is centered and scaled here, so that a line fitted to it has the slope of `ramp`. If it has
    no slope, `ramp` itself is returned.

    Args:
        ramp: The linear tilt, from `tilt_ramp`.
        dynamic: The dynamic gain tilt.
        channels: 1 in the bins that the line is fitted over, and 0 in the others.
    """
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
    """Shift a gain shape so that it leaves the total power unchanged.

    Adding the amplifier's set gain to the result then gives the total power just that gain.

    Args:
        shape_db: The ripple and tilt in each bin.
        dynamic: The dynamic gain tilt. The shift is in proportion to it, and is found by one secant
            step, as in GNPy. With None, all bins shift alike.
        channels: 1 in the amplifier's channels, and 0 in other bins. Only read with `dynamic`.
        power_mw: The input power in each bin.
        input_dbm: The total input power.
    """

    def total_gain_db(shape_db: PerBin) -> Scalar:
        return to_db((power_mw * to_linear(shape_db)).sum()) - input_dbm

    if dynamic is None:
        return shape_db - total_gain_db(shape_db)
    shape_db -= to_db((to_linear(shape_db) * channels).sum() / channels.sum())
    width_db = jnp.maximum(jnp.ptp(shape_db * channels), _MIN_SECANT_STEP_DB)
    shape_db -= total_gain_db(shape_db) * dynamic
    error_db = total_gain_db(shape_db)
    step = jnp.where(error_db > 0, -width_db, width_db)
    slope = (total_gain_db(shape_db + step * dynamic) - error_db) / step
    return shape_db - error_db / jnp.where(abs(slope) > _MIN_SECANT_SLOPE, slope, jnp.inf) * dynamic


def stack_noise_tables(tables: Sequence[Table | None]) -> NoiseTable:
    """Pack the noise-figure tables of several amplifiers into one array, for `noise_rise_db`.

    An amplifier without a table gets zeros, so that its noise figure does not change.
    """
    longest = max(len(table.value) for table in tables if table)
    stacked = np.zeros((len(tables), 5, max(_MIN_TABLE_SIZE, 1 << longest.bit_length())))
    for pieces, table in zip(stacked, tables, strict=True):
        if table:
            axis, value = table.points()
            rows = [0, 1, 1 + AXES.index(table.axis)]
            pieces[rows, : len(axis) - 1] = axis[:-1], np.diff(axis), np.diff(value) / np.diff(axis)
    return stacked


def noise_rise_db(table: NoiseTable, state: Sequence[Scalar]) -> Scalar:
    """Return how far an amplifier's noise figure lies above the first value of its table.

    `state` holds the gain in dB, the total input in dBm and a channel's input in dBm. Beyond the
    table's ends, the value at the nearer end holds.
    """
    start, width, slopes = table[:1], table[1:2], table[2:]
    return (slopes * jnp.clip(jnp.stack(state)[:, None] - start, 0, width)).sum()
