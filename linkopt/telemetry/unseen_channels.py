"""Channels that were dropped or not yet added, as the channel monitors show them."""

import numpy as np
from jaxtyping import Bool

from linkopt.telemetry.tracks import Log, Place, holds_at

_CHANCE = 0.01
"""A channel is gone if gaps in the export would this seldom hide it for so long. A judgment."""


def unseen_channels(
    log: Log, no_light: dict[Place, np.ndarray], cut: dict[Place, np.ndarray], moment_ms: np.ndarray
) -> Bool[np.ndarray, "records channels"]:
    """Which channels are dark at each record, whatever the link and the nearest launch say.

    A channel is dark while a monitor that sees others has no light for it, or has stopped listing
    it, and nothing else reads it. A wide table states its own load.

    Args:
        log: The readings.
        no_light: For each place, a mask of the values that stand for no light.
        cut: For each place, a mask of those read behind a cut, which say nothing of the load.
        moment_ms: When each record was read.
    """
    missed, seen = np.zeros((2, len(moment_ms), 1), bool)
    for place, (record, values) in log.tracks.items():
        lit = np.isfinite(values) & ~no_light[place]
        order = moment_ms[record].argsort(kind="stable")
        order = order[lit[order].any(1)]
        if place.per_channel and len(order):
            known_ms, lit = moment_ms[record[order]], (lit | cut[place])[order]
            seen = seen | holds_at(known_ms, lit, moment_ms)
            if place.is_power:
                gone = no_light[place][order] | _no_longer_listed(lit)
                missed = missed | holds_at(known_ms, gone, moment_ms)
    return missed & ~seen & ~log.wide[:, None]


def _no_longer_listed(listed: Bool[np.ndarray, "sweeps channels"]) -> np.ndarray:
    """Where a channel is missing for longer than its other gaps make likely."""
    gone, count = np.zeros_like(listed), len(listed)
    for channel in np.flatnonzero(listed.any(0) & ~listed.all(0)):
        sweeps = np.flatnonzero(listed[:, channel])
        gaps = np.diff(sweeps, prepend=-1, append=count) - 1
        miss_rate = (np.count_nonzero(gaps) + 0.5) / (len(gaps) + 1)
        too_long = count * miss_rate**gaps < _CHANCE
        gone[:, channel] = too_long[sweeps.searchsorted(np.arange(count))] & ~listed[:, channel]
    return gone
