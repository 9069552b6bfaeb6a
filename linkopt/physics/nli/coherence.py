"""How the fields that a line's segments make add up, for one pair of channels of Gaussian symbols.

Behind a matched filter, the share of a victim i that an interferer j turns into noise is

    32 / (27·B_j²·B_i) · ∫ D(u) · |Σ_n a_n·h_n(u)|² du.

Here a_n is the interferer's level in segment n, h_n is that segment's response (see `path`), and
D(u) is the density with which the two bands give the product u of two offsets. That is a quadratic
form in the levels, whose coefficients no launch changes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, backend
from linkopt.physics.nli.path import PHASE_PER_PS2_THZ2, Path, Response, between_channels
from linkopt.physics.nli.representatives import ChannelPair
from linkopt.physics.sections import gauss_rule

MANAKOV = 16 / 81
"""(8/9)² from the Manakov equation, times (1/2)² for the power of one polarization."""
_GRADING = 0.05
"""Over about this share of their count, nodes crowd toward 0, where D(u) has a peak."""
_TAIL_NODES = 48
_TAPER = 0.3
"""The share of the resolved products over which coherence is faded out, so that no edge rings."""


class GaussianForms(NamedTuple):
    """The coefficients of the quadratic form, per mW².

    Attributes:
        between: Between segments of different spans. It is symmetric.
        within: Within spans. Row d is between each segment and the one d places before it, counted
            both ways.
    """

    between: Float[Array, "*pairs segments segments"]
    within: Float[Array, "*pairs lags segments"]


def node_count(path: Path) -> int:
    """How many nodes the integrals over a line take.

    With 24 for each span, what they cannot resolve is under 1% of its interference. Lines
    of over 128 spans take fewer each, since their cost would grow with the cube of their length.
    """
    segments, lags = path.same_span.shape
    spans = segments if lags == 1 else 2 * segments // lags  # Some of them may be unpumped.
    return max(384, min(24 * spans, 3072), 4 * spans)


def graded(even: Array) -> Array:
    """Evenly spaced numbers from 0 to 1, crowded toward 0."""
    return even**2 * (1 + _GRADING) / (even + _GRADING)


def ungraded(crowded: Array) -> Array:
    """The inverse of `graded`."""
    root = backend(crowded).sqrt(crowded**2 + 4 * _GRADING * (1 + _GRADING) * crowded)
    return (crowded + root) / (2 + 2 * _GRADING)


def graded_rule(end: Array, count: int) -> tuple[Array, Array]:
    """The nodes and weights of a midpoint rule from 0 to `end`, crowded toward 0."""
    edges = np.linspace(0, 1, count + 1)
    return end * graded((edges[1:] + edges[:-1]) / 2), end * np.diff(graded(edges))


def path_of(pair: ChannelPair, path: Path) -> Path:
    """The path of one channel that a pair has: the interferer's power, and their mean dispersion.

    The dispersion is an RMS over the two bands, so that it does not vanish at a fiber's zero.
    """
    xp, own = backend(pair, path), path.at(pair.interferer[None], pair.middle[None])
    beside_ps2 = between_channels(path.dispersion_ps2, (pair.middle + pair.middle_spread)[None])
    spread_ps2 = constant(beside_ps2 - own.dispersion_ps2)
    size_ps2 = constant(abs(own.dispersion_ps2))
    added_ps2 = xp.where(own.dispersion_ps2 < 0, -1, 1) * (
        xp.hypot(size_ps2, spread_ps2) - size_ps2
    )
    return own._replace(dispersion_ps2=own.dispersion_ps2 + added_ps2)


def resolved_thz2(path: Path, count: int, start_ps2: Array | None = None) -> Array:
    """The largest product up to which `count` nodes resolve the response of a path of one channel.

    Neighboring nodes then differ by half a turn between the two places that lie farthest apart in
    dispersion. With `start_ps2`, the place of no dispersion counts as one of the line's.
    """
    xp = backend(path)
    ends_ps2 = xp.append(
        path.gathered_ps2(), xp.asarray([0, 0 if start_ps2 is None else -start_ps2])
    )
    return constant(np.pi * count / (PHASE_PER_PS2_THZ2 * (xp.ptp(ends_ps2) + 1e-3)))


def largest_product_thz2(pair: ChannelPair) -> Array:
    """The largest product of two offsets at which a pair mixes."""
    xp = backend(pair)
    top_thz = pair.offset_thz + (pair.band_thz + pair.victim_band_thz) / 2
    offset_thz = xp.maximum(top_thz / 2, top_thz - xp.minimum(pair.band_thz, pair.victim_band_thz))
    return offset_thz * (top_thz - offset_thz)


def gaussian_forms(pair: ChannelPair, path: Path, count: int) -> GaussianForms:
    """The forms of one pair, by a sum over `count` products.

    Products that are too large to resolve add in power between spans. They hardly correlate.
    """
    xp, path = backend(pair, path), path_of(pair, path)
    resolved, largest = resolved_thz2(path, count), largest_product_thz2(pair)
    cut_thz2 = xp.minimum(resolved, largest)
    products, widths = graded_rule(cut_thz2, count)
    weights, response = widths * _density(pair, products), path.response(products)
    fade = xp.sin(np.pi / 2 * xp.minimum((1 - products / resolved) / _TAPER, 1)) ** 2
    span = (1 - path.same_span[:, 1:].max(1, initial=0)).cumsum()
    between = gram(response * xp.sqrt(weights * fade)[None]) * (span[:, None] != span[None])

    stretch = xp.log(largest / cut_thz2)
    far = cut_thz2 * xp.exp(stretch * (np.arange(_TAIL_NODES) + 0.5) / _TAIL_NODES)
    far_weights = far * stretch / _TAIL_NODES * _density(pair, far)
    # The sum over the tail is small, and too sparse for its ripple to have a meaningful gradient.
    tail = _within_spans(path, constant(path).response(far), far_weights)
    return GaussianForms(between, _within_spans(path, response, weights) + tail)


def gram(response: Response) -> Float[Array, "segments segments"]:
    """The real part of each segment's response times each other's conjugate, summed over points."""
    flat = response.reshape(len(response), -1)
    parts = backend(flat).concatenate([flat.real, flat.imag], 1, dtype=jnp.result_type(float))
    return parts @ parts.T


def constant(values: Array) -> Array:
    """The same values, through which no gradient passes."""
    return values if backend(values) is np else jax.lax.stop_gradient(values)


def _within_spans(path: Path, response: Response, weights: Array) -> Float[Array, "lags segments"]:
    """`GaussianForms.within`, from a sum over some products."""
    xp = backend(response)
    return xp.stack(
        [
            (1 + (lag > 0)) * same * ((response * xp.roll(response, lag, 0).conj()).real @ weights)
            for lag, same in enumerate(path.same_span.T)
        ]
    )


def _density(pair: ChannelPair, product_thz2: Float[Array, " points"]) -> Float[Array, " points"]:
    """D(u), with the factor before the integral.

    If the interferer's wave lies x from the victim's, the two bands overlap over a width m(x). A
    beat of y = u / x within the interferer then acts over m - y, so D(u) = 2·∫ (m - u/x) / x dx.
    """
    xp, product = backend(pair, product_thz2), product_thz2[:, None]
    narrow_thz = xp.minimum(pair.band_thz, pair.victim_band_thz)
    reach_thz = (pair.band_thz + pair.victim_band_thz) / 2
    gap_thz, top_thz = pair.offset_thz - reach_thz, pair.offset_thz + reach_thz
    # The integrand is positive between the roots of x·m(x) = u.
    high = (top_thz + xp.sqrt(xp.maximum(top_thz**2 - 4 * product, 0))) / 2
    low = xp.maximum((gap_thz + xp.sqrt(gap_thz**2 + 4 * product)) / 2, product / narrow_thz)
    low = xp.minimum(xp.maximum(low, product / high), high)
    nodes, weights = gauss_rule(24)
    stretch = xp.log(high / low)
    offset_thz = low * xp.exp(stretch * nodes[None])
    overlap_thz = xp.minimum(reach_thz - abs(offset_thz - pair.offset_thz), narrow_thz)
    density = 2 * stretch[:, 0] * (xp.maximum(overlap_thz - product / offset_thz, 0) @ weights)
    return 6 * MANAKOV * density / (pair.band_thz**2 * pair.victim_band_thz)
