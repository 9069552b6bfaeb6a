"""Transceiver modes: the rate that each channel carries at a GSNR."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.spec.sections import Mode, Receiver

Gsnr = Float[np.ndarray, "*draws channels"]

_PADDED_MODES = 4
"""A table is padded to a multiple of this many rows, so that links with different numbers of modes
share compiled code. Chosen to hold the modes of most transceivers in one such group."""


class RateTable(NamedTuple):
    """Each channel's rate as a step function of its GSNR, with a row for each transceiver mode.

    The rows are in the order of `ranked`, so the least demanding mode comes first.
    """

    gsnr_db: Float[np.ndarray, "modes channels"]
    """The GSNR that each mode requires, with the receiver's margin added."""
    rise_gbps: Float[np.ndarray, "modes channels"]
    """The rate that each mode adds to the best one before it. It is 0 for a mode that is no faster,
    or that does not fit the channel."""

    @classmethod
    def of(cls, receiver: Receiver, baud_gbd: Float[np.ndarray, " channels"]) -> "RateTable":
        """The table for a receiver's modes, on channels of these symbol rates."""
        modes = ranked(receiver)
        rows = _PADDED_MODES * max(1, -(-len(modes) // _PADDED_MODES))
        needed_db, rate_gbps = np.zeros((2, rows, len(baud_gbd)))
        for row, mode in enumerate(modes):
            needed_db[row:] = mode.required_gsnr_db + receiver.margin_db
            rate_gbps[row] = mode.rate_gbps * mode.fits(baud_gbd)
        return cls(needed_db, np.diff(np.maximum.accumulate(rate_gbps), axis=0, prepend=0))

    def rate_gbps(self, gsnr_db: Gsnr) -> Gsnr:
        """The rate of the best mode that each channel can carry."""
        return (self.rise_gbps * (gsnr_db[..., None, :] >= self.gsnr_db)).sum(-2)

    def best_modes(self, gsnr_db: Float[np.ndarray, " channels"]) -> Int[np.ndarray, " channels"]:
        """The row of the best mode that each channel can carry, counted from 1, or 0 for none."""
        reached = (gsnr_db >= self.gsnr_db) & (self.rise_gbps > 0)
        return (reached * np.arange(1, len(reached) + 1)[:, None]).max(0, initial=0)


def ranked(receiver: Receiver) -> list[Mode]:
    """A receiver's modes, from the least required GSNR to the greatest."""
    return sorted(receiver.modes, key=lambda mode: (mode.required_gsnr_db, -mode.rate_gbps))


def carried(receiver: Receiver, baud_gbd: np.ndarray, gsnr_db: np.ndarray) -> dict[str, Any]:
    """Each channel's best mode, its rate, and the GSNR above what that mode requires.

    A channel with no mode has the margin to the least demanding one, unless its GSNR is NaN.
    """
    table, modes = RateTable.of(receiver, baud_gbd), ranked(receiver)
    numbers = table.best_modes(gsnr_db)
    nearest = np.where(numbers, numbers - 1, (table.rise_gbps > 0).argmax(0))
    return {
        "mode": [modes[number - 1].title if number else None for number in numbers],
        "rate_gbps": table.rate_gbps(gsnr_db),
        "margin_db": gsnr_db - np.array([mode.required_gsnr_db for mode in modes])[nearest],
    }
