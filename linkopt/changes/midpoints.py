"""A state halfway through a change that lies as far inside the limits as can be found.

Where a search has wedged itself between limits, the two halves on either side of such a state are
easier than the whole. It is found by linear programs within a shrinking trust region.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import linprog

from linkopt.changes.moves import Positions
from linkopt.changes.ordering import Slack

_RADII = (0.3, 0.2, 0.1)
"""How far each linear program may shift a move, as a share of its way. They add up to more than a
half, so that a move may lie wholly in one half."""
_LEAST_SLACK = 0.02
"""The slack that is aimed for at a limit on which both ends lie."""
_MOST_ROWS = 1000
"""A linear program keeps so many of the nearest limits."""


def midpoint(slack: Slack, start: Positions, end: Positions) -> Positions | None:
    """A state between two others that keeps the limits, or None if none is found.

    It has half of the way behind it, with each move weighted by its effect on the limits.
    """
    best = (start + end) // 2
    *ends, own = slack(np.array([start, end, best]))
    aims = np.clip(np.mean(ends, 0), _LEAST_SLACK, 1)
    for radius in _RADII:
        reach = np.ceil(radius * (end - start)).astype(int)
        lengths = np.where(best + reach <= end, 1, -1) * -(-reach // 2)
        changes = slack(best + np.diag(lengths)) - own
        slopes = changes / np.where(lengths, lengths, 1)[:, None] / aims
        bounds = np.maximum(-reach, start - best), np.minimum(reach, end - best)
        shift = _best_shift(own / aims, slopes, *bounds)
        tried = best + np.rint(np.outer([1, 0.5], shift)).astype(int)
        for state, found in zip(tried, slack(tried), strict=True):
            if (found / aims).min() > (own / aims).min():
                best, own = state, found
    return best if own.min() >= 0 and (best > start).any() and (best < end).any() else None


def _best_shift(
    slack: Float[np.ndarray, " limits"],
    slopes: Float[np.ndarray, "moves limits"],
    low: Positions,
    high: Positions,
) -> Float[np.ndarray, " moves"]:
    """The shift within bounds that makes the least slack greatest, and no progress in all."""
    rows = slack.argsort()[:_MOST_ROWS]
    solution = linprog(
        np.r_[np.zeros(len(low)), -1],
        np.column_stack([-slopes[:, rows].T, np.ones(len(rows))]),
        slack[rows],
        [np.r_[abs(slopes).max(1), 0]],
        [0],
        [*zip(low, high, strict=True), (None, None)],
    )
    return solution.x[:-1] if solution.success else np.zeros(len(low))
