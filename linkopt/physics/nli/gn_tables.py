"""The frequency integrals of the generalized Gaussian-noise model for one span, as tables.

A power profile enters as its mass in each of many equal cells of accumulated dispersion. Its
mixing efficiency H is the squared Fourier transform of that. Behind a matched filter, the integrals
over a pair of channels are weighted means of H up to a phase: the largest mismatch that the pair
gathers over the span. The tables hold those means against the phase, and are linear in the
profile's power spectrum.
"""

from functools import cache

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, backend
from linkopt.physics.sections import Sections, effective_km, gauss_rule

LEAST_CELLS = 192
"""So many resolve a span of one fiber to 0.02 dB."""
_MOST_CELLS = 24_576
_MOST_VALUES = 20_000_000
"""Cells times sections times bins, or times pairs of gain nodes. It bounds the memory."""
_MOST_BLURRED = 0.01
"""The share of a span's interference that its cells may lose at steps of the profile."""
LEAST_BETA2_PS2_KM = 0.05
"""A section with less dispersion is laid out in cells as if it had this much, so that it covers
some. The phases at which the tables are read still follow its true dispersion."""
_PHASE_STEP = 0.17
_PHASES = np.expm1(_PHASE_STEP * np.arange(72))
_KNEE = 4.0
"""Means fall as 1 / phase beyond about this, so tables hold them times (phase + knee)."""
_ASYMPTOTIC_PHASE = 50.0
"""From here the asymptotic series of the sine integral is exact to rounding."""
LINEAR, QUADRATIC, OWN = range(3)
"""The means. The weight of the first falls linearly to 0 at the phase, and that of the second as
the square of that. The third is over the region in which a channel mixes with itself."""
OWN_AREA = 2 / 3
"""Of that region, over the channel's bandwidth squared, as a mean over its band."""


def dispersive(beta2: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The dispersion, kept at least `LEAST_BETA2_PS2_KM` away from zero."""
    xp = backend(beta2)
    return xp.where(beta2 > 0, 1, -1) * xp.maximum(abs(beta2), LEAST_BETA2_PS2_KM)


def extent(
    gathered_ps2: Float[Array, "sections bins"],
) -> tuple[Float[Array, "sections bins"], Float[Array, " bins"]]:
    """The accumulated dispersion at each section's start, above its least, and its range."""
    xp = backend(gathered_ps2)
    bounds = xp.concatenate([xp.zeros_like(gathered_ps2[:1]), gathered_ps2.cumsum(0)])
    return bounds[:-1] - bounds.min(0, keepdims=True), bounds.max(0) - bounds.min(0)


def cell_count(sections: Sections, gain_nodes: int, least: int) -> int:
    """Enough cells to resolve the steps that lumped losses put in a profile, as behind a pad."""
    fibers = sections.length_km > 0
    length_km, loss_per_km = sections.length_km[fibers], sections.loss_per_km[fibers].mean(1)
    start = np.exp(-sections.loss_before[fibers].mean(1))
    step = (start * np.exp(-loss_per_km * length_km))[:-1] - start[1:]
    squared_km, count = start**2 @ effective_km(2 * loss_per_km, length_km), least
    each = max(sections.loss_per_km.size, gain_nodes**2)
    while count < min(_MOST_CELLS, _MOST_VALUES / each / 2):
        blurred_km = step**2 @ np.minimum(length_km.cumsum()[:-1], length_km.sum() / count) / 4
        if blurred_km <= _MOST_BLURRED * squared_km:
            break
        count *= 2
    return count


def cell_edges(
    length_km: Float[Array, " sections"], beta2: Float[Array, "sections bins"], count: int
) -> tuple[Float[Array, "sections bins edges"], Float[Array, " bins"]]:
    """How far into each section the edges of the cells lie, and the range that the cells cover."""
    start_ps2, extent_ps2 = extent(length_km[:, None] * beta2)
    # The outer edges lie well outside, so that no gradient is split at a tie with a section's end.
    steps = np.r_[-1, np.arange(1, count) / count, 2][None, None]
    edges_km = (extent_ps2[None] / beta2)[..., None] * steps - (start_ps2 / beta2)[..., None]
    xp = backend(beta2)
    return xp.where(edges_km > 0, xp.minimum(edges_km, length_km[:, None, None]), 0), extent_ps2


def transform(mass: Float[Array, "*profiles cells"]) -> Array:
    """The Fourier transform of profiles. `tabulate` takes the product of two."""
    return backend(mass).fft.rfft(mass, 2 * mass.shape[-1])


def tabulate(spectrum: Float[Array, "profiles lines"]) -> Float[Array, "3 profiles phases"]:
    """The three means of each power spectrum, for `look_up`."""
    return spectrum[None] @ _weights(spectrum.shape[-1] - 1)


def look_up(
    tables: Float[Array, "*means profiles phases"], phase: Float[Array, "#profiles count"]
) -> Float[Array, "*means profiles count"]:
    """Each profile's means at its phases."""
    xp = backend(phase)
    place = xp.minimum(xp.log1p(phase) / _PHASE_STEP, len(_PHASES) - 1.001)
    below = place.astype(np.int32)
    index = below + len(_PHASES) * np.arange(tables.shape[-2], dtype=np.int32)[:, None]
    flat = tables.reshape(*tables.shape[:-2], -1)
    low, high = (xp.take(flat, index + step, axis=-1, mode="clip") for step in (0, 1))
    scale = 1 / (phase + _KNEE)
    above, scale = (x.reshape((1,) * (low.ndim - 2) + x.shape) for x in (place - below, scale))
    return (low + (high - low) * above) * scale


@cache
def _weights(cells: int) -> Float[np.ndarray, "3 lines phases"]:
    """What each line of a power spectrum adds to each table."""
    lags = np.arange(-1, cells + 1)[:, None]
    step = np.maximum(_PHASES, 1e-3) / cells
    by_lag = np.diff(_twice_integrated_sinc(abs(lags) * step), 2, axis=0) / step**2
    by_lag[1:] *= 2
    even = np.fft.rfft(by_lag, 2 * cells, axis=0).real * (_PHASES + _KNEE) / cells
    even[[0, -1]] /= 2

    # The tables are mixtures of such evenly weighted means, up to fractions of the phase. The
    # nodes crowd toward 0, where the means vary most.
    nodes, weights = gauss_rule(48)
    x, dx = nodes**3, 3 * nodes**2 * weights

    def mixture(table: np.ndarray, fraction: np.ndarray, share: np.ndarray) -> np.ndarray:
        means = look_up(np.eye(len(_PHASES)), np.outer(_PHASES, fraction).reshape(1, -1))
        return table @ (means.reshape(len(_PHASES), len(_PHASES), -1) @ share) * (_PHASES + _KNEE)

    linear, quadratic = mixture(even, x, 2 * x * dx), mixture(even, x, 6 * x * (1 - x) * dx)
    # Two waves of one channel that lie x of its band apart leave 1 - x of it for a beat.
    return np.stack([linear, quadratic, mixture(linear, 4 * x * (1 - x), 3 * (1 - x) ** 2 * dx)])


def _twice_integrated_sinc(x: np.ndarray) -> np.ndarray:
    """x·Si(x) + cos(x) - 1, whose second derivative is sin(x) / x."""
    far = np.maximum(x, _ASYMPTOTIC_PHASE)
    value = np.pi * far / 2 - 1 - np.sin(far) * (1 / far - 6 / far**3) + 2 * np.cos(far) / far**2
    nodes, weights = gauss_rule(24)
    near = x < _ASYMPTOTIC_PHASE
    value[near] = 2 * (np.sin(x[near, None] * nodes / 2) / nodes) ** 2 @ weights
    return value
