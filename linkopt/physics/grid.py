"""The frequency grid on which light is propagated.

Amplifiers emit noise across their whole band, and that noise loads later amplifiers and fibers. So
the grid holds the channels, and also bins for the noise between and beside them.
"""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from linkopt.physics.arrays import Array, PerBin, PerChannel, backend
from linkopt.spec.curves import Curve, sample

Band = tuple[float, float]
"""The lowest and the highest frequency, in THz."""

ORIGIN_THZ = 193.0
"""Frequencies are stored as offsets from this. Chosen as a round number within the C band."""
BIN_THZ = 0.1
"""Bins of noise are cut at multiples of this, and at the edges of every band. Chosen: an
amplifier's gain changes little across 100 GHz, and each further bin costs time."""
_NARROW_GAP_THZ = 0.05
"""A narrower gap between two slots gets no bin, and its noise is counted with the two channels.
Chosen as the common slot width, so that an empty slot gets a bin and a guard band does not."""
_MIN_BIN_THZ = 1e-3
"""Narrower bins are dropped. Chosen: 1 GHz is far above rounding errors, and holds little noise."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Grid:
    """The channels and the bins of noise, together in ascending frequency. Both are called bins.

    Under GNPy's conventions there are only the channels, and `fill` and `slot_fill` are None.

    Attributes:
        detuning_thz: Each bin's center minus `ORIGIN_THZ`, so that single precision resolves the
            spacing.
        baud_gbd: The bandwidth within which a bin's powers are counted: a channel's symbol rate, or
            the whole width in GHz of a bin of noise.
        fill: The width of spectrum whose ASE belongs to a bin, over `baud_gbd`. For a channel, that
            is its slot and half of any narrow gap beside it.
        slot_fill: The width that a channel monitor reads, which is the slot, over `baud_gbd`.
        channels: Each channel's index among the bins, or None if every bin is a channel.
        nearest: The index of each bin's nearest channel, or None if every bin is a channel.
    """

    detuning_thz: PerBin
    baud_gbd: PerBin
    fill: PerBin | None
    slot_fill: PerBin | None
    channels: Int[Array, " channels"] | None
    nearest: Int[Array, " bins"] | None

    @property
    def frequency_thz(self) -> PerBin:
        """Each bin's center."""
        return self.detuning_thz + ORIGIN_THZ

    @property
    def channel_count(self) -> int:
        """How many of the bins are channels."""
        return len(self.baud_gbd if self.channels is None else self.channels)

    @property
    def is_channel(self) -> Bool[Array, " bins"]:
        """Which bins are channels."""
        xp = backend(self.baud_gbd)
        if self.channels is None:
            return xp.ones(len(self.baud_gbd), bool)
        return self.channels[self.nearest] == xp.arange(len(self.baud_gbd))

    def on_channels(self, values: PerBin) -> PerChannel:
        """Pick the channels' values out of those of all bins.

        Args:
            values: (..., bins).
        """
        return values if self.channels is None else values[..., self.channels]

    def on_bins(self, values: PerChannel) -> PerBin:
        """Spread the channels' values over all bins. Each bin takes that of its nearest channel.

        Args:
            values: (..., channels).
        """
        return values if self.nearest is None else values[..., self.nearest]


class Plan(NamedTuple):
    """The channel plan and the bands of noise that a grid is built from. It can be hashed.

    Attributes:
        frequency_thz: The channels' centers, ascending.
        baud_gbd: Their symbol rates.
        slot_ghz: The widths of their slots.
        bands_thz: Where any element emits noise. With None, only the lit channels hold noise.
        bins: How many bins the grid was padded to, or 0.
    """

    frequency_thz: tuple[float, ...]
    baud_gbd: tuple[float, ...]
    slot_ghz: tuple[float, ...]
    bands_thz: frozenset[Band] | None
    bins: int = 0


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class FixedGrid(Grid):
    """A grid whose frequencies are known before tracing, and which JAX takes as a constant.

    Its arrays are NumPy's. Two such grids are equal if they were built from the same `plan`.

    Attributes:
        plan: What it was built from.
    """

    plan: Plan

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedGrid) and (self is other or self.plan == other.plan)

    def __hash__(self) -> int:
        return hash(self.detuning_thz.tobytes())

    @cached_property
    def frequency_thz(self) -> np.ndarray:
        """Each bin's center, rounded to the value that was stated."""
        return (self.detuning_thz + ORIGIN_THZ).round(9)

    @cached_property
    def channel_thz(self) -> np.ndarray:
        """Each channel's center."""
        return self.on_channels(self.frequency_thz)

    @property
    def as_leaves(self) -> Grid:
        """The same grid with arrays that JAX traces, so that grids of one size share their code."""
        return Grid(*(getattr(self, field.name) for field in fields(Grid)))

    def sample(self, curve: Curve) -> PerBin:
        """Return a curve's value in each bin.

        Args:
            curve: A number, one value per channel, or a table.
        """
        if isinstance(curve, tuple):
            return self.on_bins(np.array(curve))
        return sample(curve, self.frequency_thz)

    def within(self, band_thz: Band) -> slice:
        """Return the slice of bins whose centers lie in a band.

        Args:
            band_thz: Its lowest and highest frequency.
        """
        return within(self.frequency_thz, band_thz)

    def with_spare_bins(self, count: int) -> "FixedGrid":
        """Return the grid with copies of its last bin added, so that it has another grid's size.

        The copies are no channels, and their noise counts in no total, so they change no result.

        Args:
            count: How many bins it is to have in all.
        """
        spare = (0, count - len(self.baud_gbd))
        own = np.arange(len(self.baud_gbd), dtype=np.int32)
        fill, slot_fill = (
            x if x is None else np.pad(x, spare) for x in (self.fill, self.slot_fill)
        )
        return FixedGrid(
            np.pad(self.detuning_thz, spare, mode="edge"),
            np.pad(self.baud_gbd, spare, mode="edge"),
            fill,
            slot_fill,
            self.on_channels(own),
            np.pad(self.on_bins(own), spare, mode="edge"),
            self.plan._replace(bins=count),
        )

    def refinement(self, finer: "FixedGrid") -> tuple[np.ndarray, np.ndarray]:
        """Work out how to carry powers over to a grid with the same channels and more bands.

        Args:
            finer: That grid.

        Returns:
            For each bin of `finer`, the index of the bin of this grid that holds it, and its share
                of that bin's power. The share is 0 where no bin holds it.
        """
        outside_thz = abs(finer.frequency_thz[:, None] - self.frequency_thz) - self.baud_gbd / 2e3
        source = outside_thz.argmin(1)
        return source, (outside_thz.min(1) < 0) * finer.baud_gbd / self.baud_gbd[source]


def within(frequency_thz: np.ndarray, band_thz: Band) -> slice:
    """Return the slice of ascending frequencies that lie in a band, edges included."""
    start, stop = frequency_thz.searchsorted((band_thz[0] - 1e-6, band_thz[1] + 1e-6))
    return slice(int(start), int(stop))


@lru_cache(maxsize=64)
def build_grid(plan: Plan) -> FixedGrid:
    """Build the grid of a plan: its channels, and bins of noise over the rest of its bands."""
    channel_thz, baud_gbd, slot_ghz = np.array([plan.frequency_thz, plan.baud_gbd, plan.slot_ghz])
    if plan.bands_thz is None:
        return FixedGrid(channel_thz - ORIGIN_THZ, baud_gbd, None, None, None, None, plan)
    low_thz, high_thz = channel_thz - slot_ghz / 2e3, channel_thz + slot_ghz / 2e3
    narrow = low_thz[1:] - high_thz[:-1] < _NARROW_GAP_THZ - _MIN_BIN_THZ
    low_thz[1:][narrow] = high_thz[:-1][narrow] = ((low_thz[1:] + high_thz[:-1]) / 2)[narrow]
    bin_thz, bin_ghz = _noise_bins(low_thz, high_thz, plan.bands_thz)

    frequency_thz = np.append(channel_thz, bin_thz)
    order = frequency_thz.argsort()
    fills = np.array([1e3 * (high_thz - low_thz), slot_ghz]) / baud_gbd
    fill, slot_fill = np.pad(fills, ((0, 0), (0, len(bin_thz))), constant_values=1)[:, order]
    channels = nearest = None
    if len(bin_thz):
        channels = np.flatnonzero(order < len(channel_thz)).astype(np.int32)
        borders_thz = (high_thz[:-1] + low_thz[1:]) / 2
        nearest = borders_thz.searchsorted(frequency_thz[order]).astype(np.int32)
    widths_ghz = np.append(baud_gbd, bin_ghz)[order]
    detuning_thz = frequency_thz[order] - ORIGIN_THZ
    return FixedGrid(detuning_thz, widths_ghz, fill, slot_fill, channels, nearest, plan)


def _noise_bins(
    low_thz: np.ndarray, high_thz: np.ndarray, bands_thz: frozenset[Band]
) -> tuple[np.ndarray, np.ndarray]:
    """Cut into bins the parts of the bands that no channel covers.

    Channel i covers `low_thz[i]` to `high_thz[i]`. Returns the bins' centers in THz and their
    widths in GHz.
    """
    edges_thz = [edge for band in bands_thz for edge in band]
    steps = np.array([min(edges_thz, default=0), max(edges_thz, default=0)]) / BIN_THZ
    cuts_thz = np.r_[np.arange(*np.ceil(steps)) * BIN_THZ, edges_thz]
    bins = []
    for start, stop in zip(np.r_[0, high_thz], np.r_[low_thz, np.inf], strict=True):
        if stop - start > _MIN_BIN_THZ:
            for low, high in pairwise(np.unique(np.r_[start, stop, cuts_thz].clip(start, stop))):
                center = (low + high) / 2
                if high - low > _MIN_BIN_THZ and any(a < center < b for a, b in bands_thz):
                    bins.append((center, 1e3 * (high - low)))
    centers_thz, widths_ghz = np.reshape(bins, (-1, 2)).T
    return centers_thz, widths_ghz
