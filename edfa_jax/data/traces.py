"""From an optical spectrum analyzer's trace to channels: plan, powers, loading and noise figure."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfc

from edfa_jax.errors import InputError
from edfa_jax.units import photon_noise_mw, to_db, to_linear

RANGE_DB = 30.0
"""By default, a channel this far below the strongest is dark. A judgment: shaped spectra are up to
about 20 dB deep, and blocked channels lie lower than this."""
_SPACINGS_GHZ = (200, 150, 100, 87.5, 75, 62.5, 50, 37.5, 25)
"""The usual channel spacings. The widest that fits a comb is taken."""
_NOTHING = 1e-30
"""A floor that keeps logarithms finite."""
_STRONG_DB = 20.0
"""Peaks and channels within this of the highest are taken as light, not noise. A judgment: it is
the depth of a shaped spectrum."""
_WIDEST_FILTER = 0.75
"""The widest resolution that is accepted on a comb, as a share of the slot. A Gaussian filter this
wide puts a tenth of a line into its neighbors."""
_SMOOTH = 0.15
"""A wider filter is accepted where the second difference of the slots' powers is under this share
of the power. A judgment: blurring hardly changes so smooth a spectrum."""
_COARSEST_STEP, _ONE_POINT_SHARE = 1.05, 0.45
"""A trace is too coarse if its step is over the first times the resolution, and one point holds
over the second as a share of a slot's power. A line then falls on one or two points, or between
them, so their sum is not its power. Both are judgments."""


@dataclass(frozen=True, eq=False)
class Trace:
    """An optical spectrum analyzer's trace, as power density over frequency.

    Attributes:
        frequency_thz: The points in ascending order, (points,).
        density_mw_per_ghz: The power density at each, (points,).
        resolution_ghz: The analyzer's resolution bandwidth.
        name: The file, for messages.
    """

    frequency_thz: np.ndarray
    density_mw_per_ghz: np.ndarray
    resolution_ghz: float
    name: str = "trace"

    def power_dbm(self, center_thz: np.ndarray, slot_ghz: np.ndarray | float) -> np.ndarray:
        """The power in each slot, signal and noise together.

        Args:
            center_thz: The slots' centers, (channels,).
            slot_ghz: Their widths, as one number or one per channel.

        Returns:
            The powers, (channels,).

        Raises:
            InputError: If the trace does not cover a slot, or is too coarse to resolve one.
        """
        reach_thz = 0.4 * np.asarray(slot_ghz) / 1000
        low_thz, high_thz = self.frequency_thz[[0, -1]]
        outside = (center_thz - reach_thz < low_thz) | (center_thz + reach_thz > high_thz)
        if outside.any():
            raise InputError(
                f"{self.name}: the trace runs from {low_thz:.3f} to {high_thz:.3f} THz and does "
                f"not cover the channel at {center_thz[outside][0]:.3f} THz."
            )
        power_dbm = to_db(self.mean_density(center_thz, slot_ghz) * slot_ghz)
        strong = power_dbm > power_dbm.max() - _STRONG_DB
        slots = (center_thz[strong], np.broadcast_to(slot_ghz, center_thz.shape)[strong])
        self._check_filter(*slots)
        self._check_steps(*slots)
        return power_dbm

    def _check_filter(self, center_thz: np.ndarray, slot_ghz: np.ndarray) -> None:
        """Refuse a filter that spreads over several slots, unless the spectrum is smooth."""
        below, own, above = (
            self.mean_density(center_thz + side * slot_ghz / 1000, slot_ghz) for side in (-1, 0, 1)
        )
        wide = self.resolution_ghz > _WIDEST_FILTER * slot_ghz
        if (blurred := wide & (np.abs(below + above - 2 * own) > _SMOOTH * own)).any():
            raise InputError(
                f"{self.name}: a resolution of {self.resolution_ghz:.3g} GHz blurs the channel at "
                f"{center_thz[blurred][0]:.3f} THz with its neighbors. Sweep again at "
                f"{slot_ghz.min() / 2:g} GHz or less."
            )

    def _check_steps(self, center_thz: np.ndarray, slot_ghz: np.ndarray) -> None:
        """Refuse points that lie too far apart for their sum to be a channel's power."""
        power_mw = self.mean_density(center_thz, slot_ghz) * slot_ghz
        f = self.frequency_thz
        shares_mw = self.density_mw_per_ghz * np.gradient(f) * 1000
        edges = np.searchsorted(f, center_thz + np.array([[-1], [1]]) * slot_ghz / 2000)
        for index, (low, high) in enumerate(edges.T):
            step_ghz = 1000 * np.diff(f[max(low - 1, 0) : high + 1]).max()
            share = shares_mw[low:high].max(initial=0) / power_mw[index]
            if step_ghz > slot_ghz[index] or (
                step_ghz > _COARSEST_STEP * self.resolution_ghz and share > _ONE_POINT_SHARE
            ):
                raise InputError(
                    f"{self.name}: points {step_ghz:.3g} GHz apart miss part of the channel at "
                    f"{center_thz[index]:.3f} THz. Sweep again with more points, in steps of half "
                    "the resolution or less."
                )

    def mean_density(self, center_thz: np.ndarray, width_ghz: np.ndarray | float) -> np.ndarray:
        """The mean density in mW/GHz, over the part of each window that the trace covers.

        Args:
            center_thz: The windows' centers, (windows,).
            width_ghz: Their widths, as one number or one per window.
        """
        f, density = self.frequency_thz, self.density_mw_per_ghz
        half_thz = np.asarray(width_ghz) / 2000
        edges = np.clip([center_thz - half_thz, center_thz + half_thz], f[0], f[-1])
        edges[1] += 1e-7
        below = np.searchsorted(f, edges, side="right") - 1
        rest = (edges - f[below]) * (density[below] + np.interp(edges, f, density)) / 2
        area = np.diff(self._area[below], axis=0) + np.diff(rest, axis=0)
        return np.maximum(area[0] / (edges[1] - edges[0]), _NOTHING)

    @cached_property
    def _area(self) -> np.ndarray:
        """The running integral of the density at each point, by the trapezoidal rule."""
        density = self.density_mw_per_ghz
        return np.r_[0, np.cumsum(np.diff(self.frequency_thz) * (density[1:] + density[:-1]) / 2)]


def find_lit(
    trace: Trace, center_thz: np.ndarray, slot_ghz: float, range_db: float = RANGE_DB
) -> np.ndarray:
    """Which channels carry light of their own.

    In a comb, they are those that stand out from the gaps beside them. In a spectrum with no gaps,
    they are those that stand above the analyzer's floor. The thresholds in dB are judgments, which
    trade missing a weak channel against taking ASE or a neighbor's skirt for one.
    """
    level_db, left_db, right_db = (
        to_db(trace.mean_density(center_thz + side * slot_ghz / 2000, slot_ghz / 5))
        for side in (0, -1, 1)
    )
    depth_db = level_db.max() - level_db
    # What the resolution filter, taken as Gaussian, lets in from a neighbor that fills its slot.
    spill = erfc(0.4 * slot_ghz / trace.resolution_ghz * 2 * np.sqrt(np.log(2))) / 2
    neighbor_db = np.maximum(np.r_[-np.inf, level_db[:-1]], np.r_[level_db[1:], -np.inf])
    own = level_db > neighbor_db + min(to_db(max(3 * spill, _NOTHING)), -6)
    strong = own & (depth_db < 5)
    comb_db = np.median((level_db - np.maximum(left_db, right_db))[strong])
    if comb_db > 1.5:
        stands = level_db - np.minimum(left_db, right_db) > np.clip(comb_db / 2, 1.5, 6)
    else:
        f = trace.frequency_thz
        beyond = (f < center_thz[0] - slot_ghz / 1000) | (f > center_thz[-1] + slot_ghz / 1000)
        floor_db = to_db(trace.mean_density(f[beyond], slot_ghz).min(initial=np.inf))
        stands = (level_db > floor_db + 6) | (floor_db > level_db.max() - 15)
    return (strong | stands & own) & (depth_db < range_db)


def find_peaks_thz(trace: Trace, widest_ghz: float = 150.0) -> np.ndarray:
    """The centers of the narrow peaks that lie within 20 dB of the highest."""
    from scipy.signal import find_peaks

    f = trace.frequency_thz
    level = trace.mean_density(f, 5.0)
    floor = level.max() * to_linear(-25.0)
    _, peaks = find_peaks(
        to_db(np.maximum(level, floor)), height=to_db(floor) + 5, prominence=3, width=0
    )
    left, right = (
        np.interp(peaks[side], np.arange(len(f)), f) for side in ("left_ips", "right_ips")
    )
    return ((left + right) / 2)[right - left < widest_ghz / 1000]


def check_plan(trace: Trace, center_thz: np.ndarray, slot_ghz: np.ndarray | float) -> int:
    """Refuse a channel plan whose slots cut through the comb in a trace.

    Returns:
        How many peaks lie beyond the plan's slots.
    """
    slot_ghz = np.broadcast_to(slot_ghz, center_thz.shape)
    offsets_ghz = 1000 * (find_peaks_thz(trace, slot_ghz.max())[:, None] - center_thz)
    nearest = np.abs(offsets_ghz).argmin(axis=1)
    offset_ghz = offsets_ghz[np.arange(len(nearest)), nearest]
    distance = np.abs(offset_ghz) / slot_ghz[nearest]
    beyond = distance > 0.7
    astray = (distance > 0.25) & ~beyond
    level_db = to_db(trace.mean_density(center_thz, slot_ghz))
    # Noise on a spectrum without a comb makes a few peaks too, anywhere.
    if astray.sum() > np.sum(level_db > level_db.max() - _STRONG_DB) / 5:
        raise InputError(
            f"{trace.name}: {astray.sum()} peaks lie off the plan's channels, the first by "
            f"{offset_ghz[astray][0]:+.0f} GHz from {center_thz[nearest][astray][0]:.3f} THz. "
            "Correct the channel plan, or give --air or --vacuum to say which wavelengths the "
            "traces hold."
        )
    return int(beyond.sum())


def find_plan(
    traces: Iterable[Trace], spacing_ghz: float | None = None
) -> tuple[np.ndarray, float]:
    """The evenly spaced centers, and their spacing, on which the peaks of the traces lie.

    A spacing fits if the peaks all have about the same phase within it. The grid is then moved onto
    a multiple of 12.5 GHz, if it lies within 3 GHz of one.
    """
    peaks_ghz = 1000 * np.concatenate([find_peaks_thz(trace) for trace in traces])
    distinct = np.count_nonzero(np.diff(np.sort(peaks_ghz), prepend=0) > 12)
    enough = distinct >= (1 if spacing_ghz else 4)
    for spacing in ([spacing_ghz] if spacing_ghz else _SPACINGS_GHZ) if enough else []:
        phasor = np.exp(2j * np.pi * peaks_ghz / spacing).mean()
        if abs(phasor) > max(0.9, np.cos(2 * np.pi * 4 / spacing)) or (
            spacing_ghz and abs(phasor) > 0.8
        ):
            offset = np.angle(phasor) / (2 * np.pi) * spacing
            standard = np.round(offset / 12.5) * 12.5
            offset = standard if abs(standard - offset) < 3 else round(offset, 1)
            slots = np.round((peaks_ghz - offset) / spacing)
            centers_ghz = offset + spacing * np.arange(slots.min(), slots.max() + 1)
            return (centers_ghz / 1000).round(6), spacing
    raise InputError(
        "The input traces show no evenly spaced comb to take a channel plan from. "
        "State the plan with --first-thz, --spacing-ghz and --count."
    )


def widen_plan(
    traces: Collection[Trace], center_thz: np.ndarray, slot_ghz: float, range_db: float
) -> np.ndarray:
    """A plan with the lit channels beyond its ends, which were too weak to count as peaks."""
    low_thz = max(trace.frequency_thz[0] for trace in traces) + slot_ghz / 2000
    high_thz = min(trace.frequency_thz[-1] for trace in traces) - slot_ghz / 2000
    for end, step_thz in ((0, -slot_ghz / 1000), (-1, slot_ghz / 1000)):
        while low_thz < (next_thz := round(center_thz[end] + step_thz, 6)) < high_thz:
            wider_thz = np.sort(np.r_[center_thz, next_thz])
            if not any(find_lit(trace, wider_thz, slot_ghz, range_db)[end] for trace in traces):
                break
            center_thz = wider_thz
    return center_thz


def noise_figure_db(
    before: Trace, after: Trace, center_thz: np.ndarray, slot_ghz: float, lit: np.ndarray
) -> np.ndarray:
    """The noise figure of each lit channel, or NaN where no gap beside it shows the ASE.

    The source's own noise is amplified too, and is subtracted: NF = (N_out / G - N_in) / (h f),
    with the densities N read in the gaps. A gap counts where the amplifier made half of N_out.
    """
    result = np.full(len(center_thz), np.nan)
    centers = center_thz[lit]
    gaps_thz = centers + np.array([-1, -0.5, 0.5, 1])[:, None] * slot_ghz / 1000
    (in_gap, in_top), (out_gap, out_top) = (
        (
            trace.mean_density(gaps_thz.ravel(), slot_ghz / 20).reshape(gaps_thz.shape),
            trace.mean_density(centers, slot_ghz),
        )
        for trace in (before, after)
    )
    in_signal, out_signal = in_top - in_gap.min(axis=0), out_top - out_gap.min(axis=0)
    rises = (in_signal > in_top / 2) & (out_signal > out_top / 10)
    gain = np.where(rises, out_signal, 1) / np.where(rises, in_signal, 1)
    added = out_gap / gain - in_gap
    covered = (gaps_thz > max(before.frequency_thz[0], after.frequency_thz[0])) & (
        gaps_thz < min(before.frequency_thz[-1], after.frequency_thz[-1])
    )
    # The skirt of a neighbor with another gain fakes ASE, so the gap must be deep in the output.
    shows = rises & covered & (added > in_gap) & (out_gap < 2 * out_gap.min(axis=0))
    factor = np.where(shows, added, 0).sum(axis=0) / np.maximum(shows.sum(axis=0), 1)
    factor = np.where(shows.any(axis=0), factor, np.nan)
    result[lit] = to_db(factor / photon_noise_mw(centers, 1.0))
    return result
