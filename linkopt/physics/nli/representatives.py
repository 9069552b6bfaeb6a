"""The pairs of channels for which the whole line's interference is worked out.

A pair is an interferer and a victim, or a channel and itself. Pairs that have about the same
walk-off and symbol rates have about the same coefficients. So a few representatives are worked out,
and all other pairs are interpolated between them by a Gaussian process. The representatives are
chosen one by one where that process is least sure, which is a pivoted Cholesky factorization.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array
from linkopt.physics.nli.path import PHASE_PER_PS2_THZ2, Path, between_channels, position_of

_COUNTS = (1, 6, 12, 24, 48, 96)
"""Representatives come in these numbers, so that like links share compiled code."""
FEW_CHANNELS = 7
"""Up to so many, every pair is its own representative. Their 42 forms take under 0.1 s."""
_TOLERANCE = 0.004
"""The variance that the process may leave at any pair, of a prior variance of 1. It and the lengths
in `_features` were chosen by comparing with all pairs on random plans."""
_MEAN_VARIANCE = 3.0
"""The prior variance of what all pairs have in common."""
SPREAD_OF_BAND = 0.2
"""The frequency midway between two mixing waves is spread over this share of a channel's band
(1/√24, RMS). Near zero dispersion, that sets the least walk-off."""


class ChannelPlan(NamedTuple):
    """What interference depends on in the channels, besides their powers.

    Attributes:
        frequency_thz: The centers, ascending.
        band_thz: The symbol rates.
        start_ps2: The β2 that each channel has gathered before the link.
        cumulants: Φ and Ψ of each channel's symbols.
        lit: Which channels the link states to be on.
    """

    frequency_thz: Float[np.ndarray, " channels"]
    band_thz: Float[np.ndarray, " channels"]
    start_ps2: Float[np.ndarray, " channels"]
    cumulants: Float[np.ndarray, "2 channels"]
    lit: Bool[np.ndarray, " channels"]

    @property
    def least_spacing_thz(self) -> float:
        """Between two neighbors, or the band of a lone channel."""
        return float(np.diff(self.frequency_thz).min(initial=2 * self.band_thz.max()))


class ChannelPair(NamedTuple):
    """An interferer and its victim. Each field is one number, or has an axis over pairs.

    Attributes:
        interferer: Its index among the channels.
        middle: The position midway between the two, at whose dispersion they walk off.
        middle_spread: How far the middle of two mixing waves strays from that, in positions.
        offset_thz: The distance between their centers. It is 0 for a channel and itself.
        band_thz: The interferer's symbol rate.
        victim_band_thz: The victim's.
        start_ps2: The β2 that the interferer has gathered before the link.
    """

    interferer: Int[Array, "*pairs"]
    middle: Float[Array, "*pairs"]
    middle_spread: Float[Array, "*pairs"]
    offset_thz: Float[Array, "*pairs"]
    band_thz: Float[Array, "*pairs"]
    victim_band_thz: Float[Array, "*pairs"]
    start_ps2: Float[Array, "*pairs"]


class Representatives(NamedTuple):
    """Some pairs, and the weights that give the interference of all pairs from theirs.

    Attributes:
        pairs: Each row holds the fields of a `ChannelPair`. One array is quicker to pass to
            compiled code than many.
        weights: Between channels they are (interferers, representatives, victims). For channels
            with themselves they are (channels, representatives).
    """

    pairs: Float[Array, "representatives fields"]
    weights: Float[Array, "channels representatives *victims"]


def choose_representatives(plan: ChannelPlan, path: Path, most: int, own: bool) -> Representatives:
    """At most `most` representatives: of channels with themselves if `own`, else of all others."""
    channel = np.arange(len(plan.frequency_thz), dtype=np.int32)
    interferer, victim = (channel, channel) if own else np.nonzero(channel[:, None] != channel)
    pairs, count = pairs_of(plan, interferer, victim), len(channel)
    every = count <= FEW_CHANNELS and len(victim) <= most
    found = among_pairs(plan, path, pairs, None if every else most)
    if own:
        return found
    weights = np.zeros((count, len(found.pairs), count), np.float32)
    weights[interferer, :, victim] = found.weights
    return found._replace(weights=weights)


def among_pairs(
    plan: ChannelPlan, path: Path, pairs: ChannelPair, most: int | None
) -> Representatives:
    """At most `most` of some pairs, or with None all of them. The weights have a row for each."""
    features, rough = _features(plan, path, pairs)
    if most is None:
        chosen, shares = np.arange(len(rough)), np.eye(len(rough))
    else:
        chosen, shares = _interpolation(features, most)
    rows = np.stack([values[chosen] for values in pairs], 1)
    return Representatives(rows, (shares * rough / rough[chosen, None]).T)


def pairs_of(plan: ChannelPlan, interferer: np.ndarray, victim: np.ndarray) -> ChannelPair:
    """The pairs of these interferers and victims."""
    center_thz, band_thz = plan.frequency_thz, plan.band_thz
    middle_thz = (center_thz[interferer] + center_thz[victim]) / 2
    spread_thz = SPREAD_OF_BAND * (band_thz[interferer] + band_thz[victim]) / 2
    middle = position_of(middle_thz, center_thz)
    return ChannelPair(
        interferer=interferer,
        middle=middle,
        middle_spread=position_of(middle_thz + spread_thz, center_thz) - middle,
        offset_thz=abs(center_thz[interferer] - center_thz[victim]),
        band_thz=band_thz[interferer],
        victim_band_thz=band_thz[victim],
        start_ps2=plan.start_ps2[interferer],
    )


def _features(
    plan: ChannelPlan, path: Path, pairs: ChannelPair
) -> tuple[Float[np.ndarray, "features pairs"], Float[np.ndarray, " pairs"]]:
    """What tells pairs apart, each over the length at which it matters; and their rough size.

    The rough size follows the Gaussian-noise model's limits of slow and of fast walk-off. Only what
    it misses has to be interpolated.
    """
    signed_ps2 = path.walk_off_ps2(plan.least_spacing_thz)
    walk_off_ps2, beside_ps2 = (
        between_channels(signed_ps2, pairs.middle + step) for step in (0, pairs.middle_spread)
    )
    walk_off_ps2 = np.hypot(walk_off_ps2, beside_ps2 - walk_off_ps2) + 1e-3
    residual_ps2 = between_channels(path.dispersion_ps2.sum((0, 1)), pairs.middle)
    narrow_thz, wide_thz = np.sort([pairs.band_thz, pairs.victim_band_thz], axis=0)
    offset_thz = np.maximum(pairs.offset_thz, narrow_thz / 4)
    phase = PHASE_PER_PS2_THZ2 * offset_thz * narrow_thz * walk_off_ps2
    features = [
        np.log(phase + 0.05) / 2.2,
        np.log(offset_thz / (narrow_thz + wide_thz) * 2 - 0.2) / 2.2,
        np.log(pairs.victim_band_thz / pairs.band_thz) / 2.0,
        np.arcsinh(residual_ps2 / walk_off_ps2) / 1.5,
    ]
    if plan.cumulants.any():
        features.append(np.arcsinh(pairs.start_ps2 / walk_off_ps2) / 1.5)
    area = narrow_thz**2 * (wide_thz - narrow_thz / 3) / pairs.victim_band_thz / pairs.band_thz**2
    return np.array(features, np.float32), area / (1 + phase / 4)


def _interpolation(
    features: Float[np.ndarray, "features points"], most: int
) -> tuple[Int[np.ndarray, " chosen"], Float[np.ndarray, "chosen points"]]:
    """At most `most` of the points, and the weights that interpolate from them to all."""
    variance = np.full(features.shape[1], 1 + _MEAN_VARIANCE, np.float32)
    counts = [count for count in _COUNTS if count <= most]
    factor = np.zeros((counts[-1], len(variance)), np.float32)
    chosen: list[int] = []
    for count in counts:
        # Pairs that are left with a hundredth of the tolerance are duplicates, but for rounding.
        while len(chosen) < count and variance.max() > _TOLERANCE / 100:
            pivot, done = int(variance.argmax()), factor[: len(chosen)]
            distance2 = ((features - features[:, [pivot]]) ** 2).sum(0)
            covariance = np.exp(-distance2 / 2) + _MEAN_VARIANCE - done[:, pivot] @ done
            factor[len(chosen)] = covariance / np.sqrt(variance[pivot])
            variance -= factor[len(chosen)] ** 2
            chosen.append(pivot)
        if variance.max() < _TOLERANCE:
            break
    inverse = np.linalg.inv(factor[: len(chosen), chosen].astype(float)).astype(np.float32)
    weights = np.pad(inverse @ factor[: len(chosen)], ((0, count - len(chosen)), (0, 0)))
    return np.resize(chosen, count), weights
