"""The frequency integrals of the generalized Gaussian-noise model, as tables.

A power profile enters as its mass in each of many equal cells of accumulated dispersion. Its
mixing efficiency H is the squared Fourier transform of that. The integrals over a pair of channels
are means of H up to a phase: the largest mismatch that the pair gathers over the span. The tables
hold those means against the phase, and are linear in the profile's power spectrum.
"""

from functools import cache

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, backend
from linkopt.physics.sections import Sections, effective_km, gauss_rule

LEAST_CELLS = 192
_MOST_CELLS = 24_576
_MOST_VALUES = 20_000_000
"""Cells times sections times bins, or times pairs of gain nodes."""
_MOST_BLURRED = 0.01
LEAST_BETA2_PS2_KM = 0.3
"""Less dispersion counts as this much. Only patch cords have less: longer fibers are refused."""
_PHASE_STEP = 0.17
_PHASES = np.expm1(_PHASE_STEP * np.arange(72))
_KNEE = 4.0
"""Means fall as 1 / phase beyond about this, so tables hold them times (phase + knee)."""
_ASYMPTOTIC_PHASE = 50.0
_BAND_CENTERS = np.log1p([0.5, 2.5, 6, 15, 100])
BANDS = np.stack(
    [np.interp(np.log1p(_PHASES), _BAND_CENTERS, hat) for hat in np.eye(len(_BAND_CENTERS))]
)
"""Overlapping ranges of the tables' phases, as weights that add up to 1."""
EVEN, TAPERED, OWN = range(3)
"""The means: evenly weighted, tapering to the phase, and over a channel's own band."""
OWN_AREA = 3 / 4
"""Of the region in which a channel mixes with itself, over its bandwidth squared."""


def dispersive(beta2: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The dispersion, kept away from zero."""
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


def line_weights(
    cells: int, mean: int, phase: Float[np.ndarray, " count"], weight: Float[np.ndarray, " count"]
) -> Float[np.ndarray, " lines"]:
    """What each line of a power spectrum adds to a weighted sum of one mean at several phases."""
    return _weights(cells)[mean] @ (look_up(np.eye(len(_PHASES)), phase[None]) @ weight)


def unaveraged(even: Float[Array, "profiles phases"]) -> Float[Array, "profiles phases"]:
    """The table of H itself, as the derivative of its integral."""
    below, above = np.clip(np.arange(len(_PHASES)) + np.array([[-1], [1]]), 0, len(_PHASES) - 1)
    integral = even * (_PHASES / (_PHASES + _KNEE))[None]
    scale = (_PHASES + _KNEE) / (_PHASES[above] - _PHASES[below])
    return (integral[:, above] - integral[:, below]) * scale[None]


def by_band(even: Float[Array, "profiles phases"]) -> Float[Array, "profiles bands"]:
    """The integral of H over each of `BANDS`."""
    return unaveraged(even) @ (BANDS * np.gradient(_PHASES) / (_PHASES + _KNEE)).T


@cache
def _weights(cells: int) -> Float[np.ndarray, "3 lines phases"]:
    """What each line of a power spectrum adds to each table."""
    lags = np.arange(-1, cells + 1)[:, None]
    step = np.maximum(_PHASES, 1e-3) / cells
    by_lag = np.diff(_twice_integrated_sinc(abs(lags) * step), 2, axis=0) / step**2
    by_lag[1:] *= 2
    even = np.fft.rfft(by_lag, 2 * cells, axis=0).real * (_PHASES + _KNEE) / cells
    even[[0, -1]] /= 2

    # The other two are mixtures of even means. The nodes crowd toward 0, where those vary most.
    nodes, weights = gauss_rule(48)
    x, dx = nodes**3, 3 * nodes**2 * weights

    def mixture(scale: np.ndarray, share: np.ndarray) -> np.ndarray:
        means = look_up(np.eye(len(_PHASES)), np.outer(_PHASES, scale).reshape(1, -1))
        return even @ (means.reshape(len(_PHASES), len(_PHASES), -1) @ share) * (_PHASES + _KNEE)

    # A channel's own region is a hexagon: two squares, and two triangles of half their area.
    own = (2 * mixture(x, dx) + mixture(x / 2 * (1 - x / 2), dx)) / 3
    return np.stack([even, mixture(x, 2 * x * dx), own])


def _twice_integrated_sinc(x: np.ndarray) -> np.ndarray:
    """x·Si(x) + cos(x) - 1, whose second derivative is sin(x) / x."""
    far = np.maximum(x, _ASYMPTOTIC_PHASE)
    value = np.pi * far / 2 - 1 - np.sin(far) * (1 / far - 6 / far**3) + 2 * np.cos(far) / far**2
    nodes, weights = gauss_rule(24)
    near = x < _ASYMPTOTIC_PHASE
    value[near] = 2 * (np.sin(x[near, None] * nodes / 2) / nodes) ** 2 @ weights
    return value
