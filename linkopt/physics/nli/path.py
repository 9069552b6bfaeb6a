"""The path of light through a whole line, and how well waves mix along it.

Three waves at the offsets x, y and x + y from a victim mix into it. To first order the field that
they make is the line's *response*, the integral of g·P(z)·exp(4π²·i·x·y·b(z)) over the length.
Here g is the nonlinear coefficient, and b the β2 gathered so far (Poggiolini, JLT 30, 3857, 2012).
It depends on the two offsets only through their product.

The path is cut into *segments*. The shape of the power within a segment is known when the link is
built, and its level is known only for a launch. An unpumped span is one segment. A pumped span has
several, since its pumps change the shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, backend
from linkopt.physics.sections import LEAST_LOSS_PER_KM, Sections

PHASE_PER_PS2_THZ2 = 4 * np.pi**2
"""The phase mismatch in radians, per ps² of gathered β2 and per THz² of the offsets' product."""
_SERIES_BELOW = 0.05
"""Below this, (1 - exp(-z)) / z is taken from its series, which single precision does not spoil."""
_TINY = 1e-20

PerSection = Float[Array, "segments sections channels"]
Response = Array
"""Complex, in radians per mW. Its first axis is over the segments."""


class Path(NamedTuple):
    """Segments in the order that light meets them, each of sections of uniform fiber.

    A section whose values are all 0 is padding.

    Attributes:
        strength_per_mw: A section's nonlinear coefficient times its length, times the power at its
            start for each mW of its segment's level.
        loss: The loss along a section, in nepers of power.
        dispersion_ps2: The β2 that a section adds.
        same_span: In row d, 1 where a segment belongs to the span of the one d places before it.
    """

    strength_per_mw: PerSection
    loss: PerSection
    dispersion_ps2: PerSection
    same_span: Float[Array, "segments lags"]

    def at(self, channel: Array, position: Array) -> "Path":
        """The path with an axis over some points in place of that over the channels.

        Args:
            channel: The index of the channel whose power each point has, (points,).
            position: Where each point's dispersion is read, (points,). It counts in channels, and
                may lie between two.
        """
        return self._replace(
            strength_per_mw=self.strength_per_mw[..., channel],
            loss=self.loss[..., channel],
            dispersion_ps2=between_channels(self.dispersion_ps2, position),
        )

    def gathered_ps2(self) -> PerSection:
        """The β2 that has been gathered by the end of each section."""
        shape = self.dispersion_ps2.shape
        return self.dispersion_ps2.reshape(-1, shape[-1]).cumsum(0).reshape(shape)

    def response(
        self,
        product_thz2: Float[Array, " points"],
        start_ps2: Array = 0.0,
        width_thz2: Array = None,
    ) -> Response:
        """Each segment's response, (segments, points). The path has one channel, or one a point.

        Args:
            product_thz2: The product of the two offsets at each point.
            start_ps2: The β2 that the light has gathered before the path.
            width_thz2: If given, the response is a mean over products within this width. The width
                must be small for the dispersion of one section, but need not be for the line's.
        """
        xp, rate = backend(self, product_thz2), PHASE_PER_PS2_THZ2 * product_thz2[None, None]
        before_ps2 = start_ps2 + self.gathered_ps2() - self.dispersion_ps2
        decay = self.loss - 1j * rate * self.dispersion_ps2
        short = decay.real**2 + decay.imag**2 < _SERIES_BELOW**2
        safe = xp.where(short, 1, decay)
        mean = xp.where(short, 1 - decay / 2 + decay**2 / 6, (1 - xp.exp(-safe)) / safe)
        if width_thz2 is not None:
            center_ps2 = before_ps2 + self.dispersion_ps2 / (2 + abs(self.loss))
            mean *= xp.sinc(PHASE_PER_PS2_THZ2 * width_thz2[None, None] * center_ps2 / (2 * np.pi))
        return (self.strength_per_mw * xp.exp(1j * rate * before_ps2) * mean).sum(1)

    def walk_off_ps2(self, spacing_thz: float) -> Float[np.ndarray, " channels"]:
        """The β2 gathered over a span's effective length, in the fiber in which waves mix most.

        That fiber stands for the line wherever a rough figure will do, such as in choosing where to
        sample an integral. The size is rounded, so that a span gives the same samples however it
        is cut into sections.

        Args:
            spacing_thz: The least offset between the waves.
        """
        loss = np.maximum(self.loss, LEAST_LOSS_PER_KM)
        effective = -np.expm1(-loss) / loss
        mismatch = PHASE_PER_PS2_THZ2 * spacing_thz**2 * self.dispersion_ps2 * effective
        strength = self.strength_per_mw * effective
        mixing = (strength**2 / (1 + mismatch**2)).max(2)
        segment, section = np.unravel_index(mixing.argmax(), mixing.shape)
        lengths = strength[segment].sum() / (self.strength_per_mw[segment, section].sum() + _TINY)
        walk_off_ps2 = self.dispersion_ps2[segment, section] * lengths
        size_ps2 = abs(walk_off_ps2).max() + _TINY
        return walk_off_ps2 / size_ps2 * 2 ** (np.round(2 * np.log2(size_ps2)) / 2)


def between_channels(values: Float[Array, "... channels"], position: Array) -> Array:
    """Values interpolated linearly at positions that count in channels, and extended past them."""
    xp, count = backend(values, position), values.shape[-1]
    below = xp.clip(xp.floor(position), 0, max(count - 2, 0)).astype(np.int32)
    low, high = values[..., below], values[..., xp.minimum(below + 1, count - 1)]
    return low + (high - low) * xp.broadcast_to(position - below, low.shape)


def position_of(frequency_thz: np.ndarray, channel_thz: np.ndarray) -> np.ndarray:
    """Frequencies as positions for `between_channels`."""
    if len(channel_thz) == 1:
        return np.zeros_like(frequency_thz)
    below = (channel_thz.searchsorted(frequency_thz) - 1).clip(0, len(channel_thz) - 2)
    return below + (frequency_thz - channel_thz[below]) / np.diff(channel_thz)[below]


def unpumped_path(
    sections: Sections,
    beta2: Float[Array, "sections channels"],
    gamma_per_mw_km: Float[Array, "sections channels"],
) -> Path:
    """A span without pumps, as one segment whose level is the power that enters it."""
    xp, length_km = backend(sections), sections.length_km[:, None]
    strength_per_mw = gamma_per_mw_km * length_km * xp.exp(-sections.loss_before)
    by_section = strength_per_mw, sections.loss_per_km * length_km, beta2 * length_km
    return Path._make([*(values[None] for values in by_section), xp.ones((1, 1))])


def segment_edges(count: int) -> Float[np.ndarray, " edges"]:
    """Where `count` segments of a pumped span begin and end, as fractions of its length.

    They crowd toward the ends, where pumps enter and the power changes fastest.
    """
    return (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2


def pumped_path(
    length_km: Float[Array, " sections"],
    beta2: Float[Array, "sections channels"],
    gamma_per_mw_km: Float[Array, "sections channels"],
    segments: int,
) -> Path:
    """A span with pumps, cut at its `segment_edges`. A segment's level is its mean power."""
    xp, end_km = backend(length_km), length_km.cumsum()[None]
    # The outer edges lie well outside, so that no gradient is split at a tie with a section's end.
    edges_km = np.r_[-1, segment_edges(segments)[1:-1], 2][:, None] * length_km.sum()
    reached_km = xp.clip(edges_km, end_km - length_km[None], end_km)
    within_km = xp.diff(reached_km, axis=0)[..., None]
    strength_per_mw, same_span = within_km * gamma_per_mw_km[None], xp.tri(len(within_km))
    return Path(strength_per_mw, 0 * strength_per_mw, within_km * beta2[None], same_span)


def joined(paths: Sequence[Path]) -> Path:
    """Paths one after the other, padded to one number of sections and of lags."""
    xp = backend(paths)

    def join(*arrays: Array) -> Array:
        width = max(each.shape[1] for each in arrays)
        rest = [(0, 0)] * (arrays[0].ndim - 2)
        return xp.concatenate(
            [xp.pad(each, [(0, 0), (0, width - each.shape[1]), *rest]) for each in arrays]
        )

    return Path._make(map(join, *paths))
