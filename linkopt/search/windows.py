"""Keeping received powers clear of the edges of their windows, where the models are uncertain.

An optimum often lies at an edge. On the true line, half of those channels would then be outside.
"""

import numpy as np

from linkopt.cascade.link import Link
from linkopt.evaluation.results import evaluate
from linkopt.spec.transceiver import Mode

_INTERVALS = 1.5
"""The reserve, over half the 90% interval of a received power. That is 2.5 standard deviations,
chosen so that many channels at an edge are still likely to be inside all together."""
_MOST_SHARE = 0.25
"""Each edge gives up at most this share of its window."""


def has_windows(link: Link) -> bool:
    """Whether any mode of a link limits the received power."""
    return any(np.isfinite(mode.window_dbm).any() for mode in link.receiver.modes)


def with_narrower_windows(link: Link) -> tuple[Link, bool]:
    """The link with any reserve taken off its windows, and whether they had room for all of it."""
    modes = link.receiver.modes
    if not (has_windows(link) and (intervals := evaluate(link).intervals)):
        return link, True
    reserve_db = _INTERVALS * np.nanmax(np.diff(intervals["signal_dbm"], axis=0)) / 2
    narrower = [_narrower(mode, reserve_db) for mode in modes]
    has_room = all(reserve_db <= _MOST_SHARE * np.ptp(mode.window_dbm) for mode in modes)
    return link.replace(receiver=link.receiver.replace(modes=narrower)), has_room


def _narrower(mode: Mode, reserve_db: float) -> Mode:
    """A mode with the stated ends of its window moved inward."""
    low_dbm, high_dbm = mode.window_dbm
    reserve_db = min(reserve_db, _MOST_SHARE * (high_dbm - low_dbm))
    ends = {"min_power_dbm": low_dbm + reserve_db, "max_power_dbm": high_dbm - reserve_db}
    return mode.replace(**{key: round(dbm, 2) for key, dbm in ends.items() if np.isfinite(dbm)})
