"""Four-wave mixing among three channels, which the interference of pairs leaves out.

It matters where neighbors hardly walk off: on fiber of low dispersion, between subcarriers, and
across narrow guard bands. The Gaussian-noise integral over it is summed at sampled points. Each
point is three waves and the frequency that they mix into, and its field is added up along the line.

Where two of the three waves lie in one channel, that channel's format counts as well, by the
fourth-order term of the EGN model. Its field is a mean over where in that channel they lie.

The points are drawn from a quasi-random set, in proportion to a rough efficiency of mixing.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from linkopt.physics.arrays import Array, backend
from linkopt.physics.nli.coherence import MANAKOV
from linkopt.physics.nli.path import PHASE_PER_PS2_THZ2, Path, between_channels, position_of
from linkopt.physics.nli.representatives import FEW_CHANNELS, ChannelPlan

_NEGLIGIBLE = 0.005
"""Mixing is left out where it adds less than this share to the interference at even powers. That is
0.02 dB, or 0.1 dB for a channel that is 3 dB weaker than its neighbors."""
_POINTS_FOR_ALL = 8192
"""So many points are kept for a victim whose interference is all mixing, and fewer for less."""
_FEWEST_POINTS = 32
_MOST_VALUES = 2_000_000
"""Points times channels times segments. One launch then takes a few milliseconds."""
_FEWEST_CANDIDATES, _CANDIDATES_PER_POINT, _MOST_CANDIDATES = 4096, 32, 3_000_000
"""For a victim, for a point that is kept, and for all victims, which takes about half a second."""
_PARTS = 4
"""The mean within a channel is taken over so many parts of its band."""
_FAINT_MW = 1e-15
_DARK_SHARE = 0.25
"""Dark channels together are sampled at most this share as densely as the lit ones. They get some
points, since `lit=` may turn them on."""

PerPoint = Float[np.ndarray, " points"]


class FormatTerm(NamedTuple):
    """What a format changes at each point.

    Attributes:
        factor: Its weight, over that of the Gaussian term. It is 0 where all three channels differ.
        edges_thz2: The products between which its field is averaged, in parts of equal weight.
        start_ps2: The β2 that the channel of two waves has gathered before the link.
    """

    factor: Float[Array, "*points"]
    edges_thz2: Float[Array, "*points edges"]
    start_ps2: Float[Array, "*points"]


class MixingPoints(NamedTuple):
    """For each victim, the points at which its mixing is summed.

    Attributes:
        sources: The channels that the three waves lie in. The third wave is the conjugate one.
        product_thz2: The product of the first two waves' offsets from the victim's.
        middle: The position midway between those two waves, whose dispersion sets the mismatch.
        weight: What a point's squared field counts for.
        format_term: None if all channels are Gaussian.
    """

    sources: Int[Array, "channels points 3"]
    product_thz2: Float[Array, "channels points"]
    middle: Float[Array, "channels points"]
    weight: Float[Array, "channels points"]
    format_term: FormatTerm | None

    def responses(self, path: Path) -> Float[Array, "segments parts channels points"]:
        """Each segment's response at each point, as its real and imaginary part.

        Two more parts are those of the mean response that any format term takes.

        Args:
            path: The line's path.
        """
        xp, (channels, points) = backend(self, path), self.weight.shape
        own = path.at(np.repeat(np.arange(channels), points), self.middle.ravel())
        fields = [own.response(self.product_thz2.ravel())]
        if self.format_term is not None:
            edges_thz2 = self.format_term.edges_thz2.reshape(channels * points, -1).T
            start_ps2 = self.format_term.start_ps2.reshape(1, 1, -1)
            parts = (
                own.response((low + high) / 2, start_ps2, high - low)
                for low, high in pairwise(edges_thz2)
            )
            fields.append(sum(parts) / _PARTS)
        stacked = xp.stack([part for field in fields for part in (field.real, field.imag)], 1)
        return stacked.reshape(*stacked.shape[:2], channels, points)

    def part_weights(self) -> Float[Array, "parts channels points"]:
        """What the square of each part of `responses` counts for."""
        factors = [1] if self.format_term is None else [1, self.format_term.factor]
        return jnp.stack(
            [self.weight * factor for factor in factors for _ in ("real", "imaginary")]
        )


class _WalkOff(NamedTuple):
    """The β2 that each channel gathers: where waves mix most, and over the whole line."""

    span_ps2: Float[np.ndarray, " channels"]
    line_ps2: Float[np.ndarray, " channels"]

    @property
    def spans(self) -> float:
        """About how many spans the line has. A span gathers four times its `span_ps2`."""
        return max(abs(self.line_ps2).max() / (4 * abs(self.span_ps2).max() + 1e-3), 1)

    def efficiency(self, product_thz2: PerPoint, middle: PerPoint) -> tuple[PerPoint, PerPoint]:
        """Roughly how well waves mix: in one span, and in the peak where all spans are in phase."""
        span, line = (PHASE_PER_PS2_THZ2 * product_thz2 * between_channels(x, middle) for x in self)
        return 1 / (1 + span**2), (self.spans - 1) / (1 + (line / 3) ** 2)


class _Peak(NamedTuple):
    """A distribution from `low` to `high`, which is densest within `knee` of `center`."""

    center: PerPoint | float
    knee: PerPoint | float
    low: PerPoint
    high: PerPoint

    def offsets(self, even: PerPoint) -> PerPoint:
        """Its quantiles at numbers from 0 to 1."""
        start, stop = self._ends()
        return self.center + self.knee * np.sinh(start + even * (stop - start))

    def density(self, offset: PerPoint) -> PerPoint:
        """Its probability density."""
        start, stop = self._ends()
        return 1 / ((stop - start) * np.hypot(offset - self.center, self.knee))

    def _ends(self) -> list[PerPoint]:
        return [np.arcsinh((end - self.center) / self.knee) for end in (self.low, self.high)]


class _Candidates(NamedTuple):
    """The points of one victim at which all three waves lie in channels."""

    sources: Int[np.ndarray, "3 points"]
    waves_thz: Float[np.ndarray, "3 points"]
    """The frequencies of those waves."""
    product_thz2: PerPoint
    middle: PerPoint
    weight: PerPoint
    is_mixing: Bool[np.ndarray, " points"]
    """False for the points that belong to a pair."""


def mixed_shares(
    points: MixingPoints,
    responses: Float[Array, "segments parts channels points"],
    total_mw: Float[Array, "segments channels"],
    signal_mw: Float[Array, "segments channels"],
) -> tuple[Float[Array, "segments channels"], Float[Array, " segments"]]:
    """By the end of each segment: the mixing products over each channel's signal, and over all.

    `total_mw` and `signal_mw` are the channels' levels. A product meets the same gains and losses
    as the signal that it falls on, so their ratio lasts.
    """
    sources, weights = jnp.moveaxis(points.sources, -1, 0), points.part_weights()

    def root(power_mw: Array, power: float) -> Array:
        present = power_mw > _FAINT_MW
        return present * jnp.where(present, power_mw, 1) ** power

    @jax.checkpoint
    def add_segment(field: Array, segment: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        response, of_source, of_victim = segment
        first, second, third = (of_source.at[row].get(mode="promise_in_bounds") for row in sources)
        field += response * (first * second * third * of_victim[:, None])[None]
        return field, (weights * field**2).sum((0, 2))

    start = jnp.zeros(responses.shape[1:], total_mw.dtype)
    roots = root(total_mw, 0.5), root(signal_mw, -0.5)
    shares = jnp.maximum(jax.lax.scan(add_segment, start, (responses, *roots))[1], 0)
    added_mw = (jnp.diff(shares, axis=0, prepend=0) * signal_mw).sum(1)
    return shares, jnp.maximum((added_mw * root(signal_mw.sum(1), -1)).cumsum(), 0)


def choose_points(plan: ChannelPlan, path: Path) -> MixingPoints | None:
    """The points for a line, or None if its mixing is negligible."""
    channels, segments = len(plan.frequency_thz), len(path.loss)
    if channels == 1:
        return None
    walk_off = _WalkOff(path.walk_off_ps2(plan.least_spacing_thz), path.dispersion_ps2.sum((0, 1)))
    full = plan._replace(lit=np.ones(channels, bool))
    share = max(_share(full, walk_off, victim) for victim in _most_exposed(plan, walk_off))
    # A format lowers the interference of pairs by up to 80%, and mixing then counts for more.
    if share < _NEGLIGIBLE * (1 + 0.8 * plan.cumulants[0].mean()):
        return None
    wanted = min(share * _POINTS_FOR_ALL, _MOST_VALUES / (channels * max(segments, 12)))
    count = max(2 ** int(np.log2(wanted)), _FEWEST_POINTS)
    affordable = 2 ** int(np.log2(_MOST_CANDIDATES / channels))
    candidates = max(min(_CANDIDATES_PER_POINT * count, affordable), _FEWEST_CANDIDATES)
    rows = [
        _thinned(plan, walk_off, _candidates(plan, walk_off, victim, candidates), count)
        for victim in range(channels)
    ]
    return jax.tree.map(lambda *of_victims: np.stack(of_victims), *rows)


def _most_exposed(plan: ChannelPlan, walk_off: _WalkOff) -> set[int]:
    """The channels that are likely to have the most mixing: the middle and the most crowded."""
    if len(plan.frequency_thz) <= FEW_CHANNELS:
        return set(range(len(plan.frequency_thz)))
    gap_thz = np.pad(np.diff(plan.frequency_thz), 1, constant_values=np.ptp(plan.frequency_thz))
    mismatch = gap_thz[1:] * gap_thz[:-1] * abs(walk_off.span_ps2)
    return {len(mismatch) // 2, int(mismatch.argmin())}


def _share(plan: ChannelPlan, walk_off: _WalkOff, victim: int) -> float:
    """Roughly the share of mixing in a victim's interference, at even power density."""
    found = _candidates(plan, walk_off, victim, _FEWEST_CANDIDATES)
    efficiency, _ = walk_off.efficiency(found.product_thz2, found.middle)
    importance = found.weight * efficiency * plan.band_thz[found.sources].prod(0)
    return float(np.average(found.is_mixing, weights=importance))


def _candidates(plan: ChannelPlan, walk_off: _WalkOff, victim: int, count: int) -> _Candidates:
    """Spread points over the victim's band and over the offsets x and y, with |y| ≤ |x|.

    They crowd where waves are phase-matched. That is near y = 0 and, if the dispersion has a zero
    among the channels, where that zero lies midway between the two waves.
    """
    center_thz, band_thz = plan.frequency_thz - plan.frequency_thz[victim], plan.band_thz
    edges_thz = np.c_[center_thz - band_thz / 2, center_thz + band_thz / 2].ravel()
    # Points are drawn on an axis that has no gaps, and on which dark channels are shorter.
    scale = _attention(plan)
    edges = np.r_[0, (band_thz * scale).cumsum()].repeat(2)[1:-1]
    span_ps2 = walk_off.span_ps2
    has_zero = span_ps2.min() < 0 < span_ps2.max()
    even = np.tile(_hammersley(count), 1 + has_zero)
    wave_thz = (even[0] - 0.5) * band_thz[victim]
    wave = np.interp(wave_thz, edges_thz, edges)
    of_x = _Peak(0.0, np.ptp(edges) / len(scale), -wave, edges[-1] - wave)
    x = of_x.offsets(even[1])
    x_thz = np.interp(wave + x, edges, edges_thz) - wave_thz

    rate = PHASE_PER_PS2_THZ2 * (abs(span_ps2).max() + 1e-3) * walk_off.spans
    bounds = np.maximum(-abs(x), of_x.low), np.minimum(abs(x), of_x.high)
    peaks = [_Peak(0.0, scale[victim] / (rate * abs(x_thz)), *bounds)]
    if has_zero:
        zero_thz = np.interp(0, np.sort(span_ps2), center_thz[span_ps2.argsort()])
        mirrored = np.interp(2 * zero_thz - wave_thz - x_thz, edges_thz, edges)
        peaks.append(peaks[0]._replace(center=mirrored - wave))
    y = np.choose(np.arange(len(x)) // count, [peak.offsets(even[2]) for peak in peaks])
    y_thz = np.interp(wave + y, edges, edges_thz) - wave_thz
    density = of_x.density(x) * sum(peak.density(y) for peak in peaks)

    waves_thz = wave_thz + np.array([x_thz, y_thz, x_thz + y_thz])
    sources, inside = np.divmod(edges_thz.searchsorted(waves_thz), 2)
    hit = inside.all(0)
    first, second, third = sources = sources[:, hit]
    product_thz2 = (x_thz * y_thz)[hit]
    middle = position_of(waves_thz[:2, hit].mean(0), center_thz)
    # Each point also stands for that with x and y swapped.
    area_thz2 = 2 / (count * density[hit] * scale[first] * scale[second])
    return _Candidates(
        sources=sources,
        waves_thz=waves_thz[:, hit] + plan.frequency_thz[victim],
        product_thz2=product_thz2,
        middle=middle,
        weight=3 * MANAKOV * area_thz2 * band_thz[victim] / band_thz[sources].prod(0),
        is_mixing=((second != victim) | (first != third)) & ((first != victim) | (second != third)),
    )


def _attention(plan: ChannelPlan) -> Float[np.ndarray, " channels"]:
    """How densely each channel is sampled: 1 if it is lit, and no more than that if it is dark."""
    lit_thz, dark_thz = plan.band_thz[plan.lit].sum(), plan.band_thz[~plan.lit].sum()
    return np.where(plan.lit, 1, min(_DARK_SHARE * lit_thz / (dark_thz + _FAINT_MW), 1))


@lru_cache(maxsize=2)
def _hammersley(count: int) -> Float[np.ndarray, "3 points"]:
    """Points that fill the unit cube evenly. SciPy has such sets, but takes long to import them."""
    rows = []
    for base in (3, 2):
        row = np.zeros(1)
        while len(row) < count:
            row = (row + np.arange(base)[:, None] / (base * len(row))).ravel()
        rows.append(row[:count] + 0.5 / len(row))
    return np.array([*rows, (np.arange(count) + 0.5) / count])


def _thinned(plan: ChannelPlan, walk_off: _WalkOff, found: _Candidates, count: int) -> MixingPoints:
    """One victim's points, by systematic resampling of its candidates.

    The candidates are first sorted by mismatch and then by their channels, so that the points are
    evenly spread in both. The classes of mismatch are finer on a longer line, to resolve the sharp
    peaks that like spans give the response. Near channels get more than their share of the points,
    since they are all that a small group of lit channels has.
    """
    in_span, in_peak = walk_off.efficiency(found.product_thz2, found.middle)
    weight, efficiency = found.weight * found.is_mixing, in_span + in_peak
    efficiency *= _attention(plan)[found.sources].prod(0)
    distance = np.ptp(found.sources, axis=0)
    nearer = np.bincount(distance, weight * efficiency).cumsum()[distance]
    density = efficiency / np.sqrt(nearer + _FAINT_MW)
    mismatch_class = np.floor(np.arccosh(in_span**-0.5) * walk_off.spans**2)
    order = np.lexsort((found.sources[2], found.sources[0], found.sources[1], mismatch_class))
    reached = (weight * density)[order].cumsum()
    kept = order[reached.searchsorted((np.arange(count) + 0.5) / count * reached[-1])]
    weight = reached[-1] / count / density[kept]
    sources, term = found.sources[:, kept], None
    if plan.cumulants.any():
        term = _format_term(plan, sources, found.waves_thz[:, kept])
    return MixingPoints(sources.T, found.product_thz2[kept], found.middle[kept], weight, term)


def _format_term(
    plan: ChannelPlan,
    sources: Int[np.ndarray, "3 points"],
    waves_thz: Float[np.ndarray, "3 points"],
) -> FormatTerm:
    """The fourth-order term of points at which two waves lie in one channel.

    If one of the two is the conjugate wave, they beat, and move through the channel together. That
    term weighs 5/6 of the Gaussian one. Otherwise they move apart, and it weighs 1/3. Both are less
    by the share of the channel's band that they cannot reach.
    """
    first, second, third = sources
    swapped = (second == third) & (first != third)
    channel, beats = np.where(swapped, second, first), swapped | (first == third)
    own_thz, other_thz = np.where(swapped, waves_thz[[1, 0]], waves_thz[:2])
    victim_thz = own_thz + other_thz - waves_thz[2]
    center_thz, band_thz = plan.frequency_thz[channel], plan.band_thz[channel]
    fraction = np.linspace(0, 1, _PARTS + 1)[:, None]

    beat_thz = other_thz - victim_thz
    together_thz = band_thz - abs(beat_thz)
    offset_thz = center_thz - beat_thz / 2 - victim_thz + (fraction - 0.5) * together_thz
    middle_thz = (own_thz + other_thz) / 2
    apart_thz = band_thz - 2 * abs(middle_thz - center_thz)
    apart_thz2 = (middle_thz - victim_thz) ** 2 - (fraction * apart_thz / 2) ** 2
    reach_thz = np.select([beats, first == second], [5 / 6 * together_thz, apart_thz / 3])
    return FormatTerm(
        factor=plan.cumulants[0, channel] * reach_thz / band_thz,
        edges_thz2=np.where(beats, offset_thz * beat_thz, apart_thz2).T,
        start_ps2=plan.start_ps2[channel],
    )
