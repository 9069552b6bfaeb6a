"""What a modulation format changes in the interference of one pair of channels.

These are the terms of the enhanced Gaussian-noise (EGN) model: Dar et al., Optics Express 21, 25685
(2013), and Carena et al., Optics Express 22, 16335 (2014). Each is a quadratic form in the
interferer's levels, like that of `coherence`, and is multiplied by a cumulant of its symbols. In
each, some of the integrals over frequency add in field, where the Gaussian term adds in power.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, backend
from linkopt.physics.nli import coherence
from linkopt.physics.nli.coherence import MANAKOV, graded, graded_rule, gram, ungraded
from linkopt.physics.nli.path import Path, Response
from linkopt.physics.nli.representatives import ChannelPair
from linkopt.physics.sections import gauss_rule

_OVERSAMPLING = 4
"""A running integral is tabulated at eighths of a turn, at which interpolation loses under 2%."""
_MOST_VALUES = 1_000_000
"""Nodes times segments. It bounds the memory of lines of over 300 spans, whose formats then lower
the interference a little less than they should."""
_VICTIM_NODES = 4
_OWN_EDGES = np.sinh(5 * np.linspace(-1, 1, 193)) / np.sinh(5) / 4
"""Bins of the product of two offsets within one channel, over its band squared."""


class _RunningIntegral(NamedTuple):
    """The integral of each segment's response from a product of 0, tabulated at graded edges."""

    edges_thz2: Float[Array, " edges"]
    values: Response

    def __call__(self, product_thz2: Array) -> Response:
        """The integral up to any products. Beyond the last edge, the response counts as 0."""
        xp, edges, count = backend(self), self.edges_thz2, len(self.edges_thz2) - 1
        size = xp.minimum(abs(product_thz2), edges[-1])
        below = xp.minimum(ungraded(size / edges[-1]) * count, count - 1).astype(np.int32)
        share = ((size - edges[below]) / (edges[below + 1] - edges[below]))[None]
        low, high = self.values[:, below], self.values[:, below + 1]
        found = low + share * (high - low)
        return xp.where(product_thz2[None] < 0, -found.conj(), found)


def format_factors(cumulants: Float[Array, "2 channels"]) -> Float[Array, "3 channels"]:
    """What multiplies each of `format_forms`: Φ, Ψ and -Φ²."""
    fourth, sixth = cumulants
    return backend(cumulants).stack([fourth, sixth, -(fourth**2)])


def format_forms(
    pair: ChannelPair, path: Path, count: int, own: bool
) -> Float[Array, "terms segments segments"]:
    """The forms of one pair, per mW²: three if it is a channel with itself (`own`), else one.

    The third is the part of the interference that follows the sent symbol. A receiver takes it for
    a mean gain and phase, so it is no noise.
    """
    xp, path = backend(pair, path), coherence.path_of(pair, path)
    count = min(count, _MOST_VALUES // len(path.loss))
    resolved_thz2 = coherence.resolved_thz2(path, count, pair.start_ps2)
    cut_thz2 = xp.minimum(resolved_thz2, coherence.largest_product_thz2(pair))
    products, widths = graded_rule(cut_thz2, _OVERSAMPLING * count)
    running = (path.response(products, pair.start_ps2) * widths[None]).cumsum(1)
    edges_thz2 = cut_thz2 * graded(np.linspace(0, 1, len(products) + 1))
    integral = _RunningIntegral(edges_thz2, xp.pad(running, ((0, 0), (1, 0))))
    fourth = 5 * _intensity_form(pair, integral, resolved_thz2, count)
    if not own:
        return MANAKOV * fourth[None]
    edges_thz2 = _OWN_EDGES * pair.band_thz**2
    mean = xp.diff(integral(edges_thz2), axis=1) / xp.diff(edges_thz2)[None]
    conjugate, sixth, mean_gain = (
        sum(part @ kernel @ part.T for part in (mean.real, mean.imag)) for kernel in _own_kernels()
    )
    return MANAKOV * xp.stack([fourth + conjugate, sixth, mean_gain])


def _intensity_form(
    pair: ChannelPair, integral: _RunningIntegral, resolved_thz2: Array, count: int
) -> Float[Array, "segments segments"]:
    """The fourth-order term in which a pulse of the interferer beats with itself.

    For each beat frequency y and each place in the victim's band, the field adds up over the
    interferer's band. That is a difference of two values of the running integral.
    """
    xp, band_thz, victim_thz = backend(integral), pair.band_thz, pair.victim_band_thz
    fastest_thz = resolved_thz2 / (pair.offset_thz + band_thz / 2)
    beat_thz, width_thz = graded_rule(
        xp.minimum(xp.minimum(band_thz, victim_thz), fastest_thz), count
    )
    beat_thz, width_thz = beat_thz[None], width_thz[None]
    nodes, weights = (values[:, None] for values in gauss_rule(_VICTIM_NODES))
    center_thz = pair.offset_thz + (nodes - 0.5) * (victim_thz - beat_thz)
    low, high = (
        integral((center_thz + side * (band_thz - beat_thz)) * beat_thz) for side in (-0.5, 0.5)
    )
    weight = 2 * width_thz * weights * (victim_thz - beat_thz) / (band_thz**3 * victim_thz)
    return gram((high - low) * (xp.sqrt(weight) / beat_thz)[None])


@cache
def _own_kernels() -> Float[np.ndarray, "3 bins bins"]:
    """Three terms of a channel with itself, as forms in the response over `_OWN_EDGES`.

    In a band of width 1, the waves at s ± d and at 2s - f mix into f, with the product
    (s - f)² - d². The field adds up over d in the other fourth-order term, also over s in the
    sixth-order term, and also over f in the mean gain.
    """
    nodes, weights = gauss_rule(16)
    victim = nodes[:, None, None] / 2
    third = ((np.arange(128) + 0.5) / 128 - 0.5)[None, :, None]
    middle = (victim + third) / 2
    reach = np.minimum(
        np.sqrt(np.maximum((middle - victim) ** 2 - _OWN_EDGES, 0)), 0.5 - abs(middle)
    )
    over_delta = -2 * np.diff(reach)
    over_sigma = over_delta.mean(1)
    rows = (
        (over_delta * np.sqrt(weights / third.size)[:, None, None]).reshape(
            -1, over_sigma.shape[1]
        ),
        over_sigma * np.sqrt(weights)[:, None],
        weights[None] @ over_sigma,
    )
    return np.stack([each.T @ each for each in rows])
