"""Transceiver modes: the rate that each channel carries at a GSNR."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.spec.sections import Mode, Receiver

Gsnr = Float[np.ndarray, "*draws channels"]

_STAIRS = 4
"""Stairs with no rise fill their number up to a multiple of this, to share compiled code."""


class Stairs(NamedTuple):
    """Each channel's rate against its GSNR. There is a stair for each mode, lowest first."""

    gsnr_db: Float[np.ndarray, "stairs channels"]
    """What the mode needs, with the margin."""
    rise_gbps: Float[np.ndarray, "stairs channels"]
    """What it adds to the stairs below. It is 0 where the mode is no gain, or does not fit."""

    @classmethod
    def of(cls, receiver: Receiver, baud_gbd: Float[np.ndarray, " channels"]) -> "Stairs":
        modes = ranked(receiver)
        stairs = _STAIRS * max(1, -(-len(modes) // _STAIRS))
        needed_db, rate_gbps = np.zeros((2, stairs, len(baud_gbd)))
        for stair, mode in enumerate(modes):
            needed_db[stair:] = mode.required_gsnr_db + receiver.margin_db
            rate_gbps[stair] = mode.rate_gbps * mode.fits(baud_gbd)
        return cls(needed_db, np.diff(np.maximum.accumulate(rate_gbps), axis=0, prepend=0))

    def rate_gbps(self, gsnr_db: Gsnr) -> Gsnr:
        """The rate of the best mode that each channel can carry."""
        return (self.rise_gbps * (gsnr_db[..., None, :] >= self.gsnr_db)).sum(-2)

    def levels(self, gsnr_db: Float[np.ndarray, " channels"]) -> Int[np.ndarray, " channels"]:
        """That mode's stair, counted from 1. It is 0 for a channel that can carry none."""
        reached = (gsnr_db >= self.gsnr_db) & (self.rise_gbps > 0)
        return (reached * np.arange(1, len(reached) + 1)[:, None]).max(0, initial=0)


def ranked(receiver: Receiver) -> list[Mode]:
    """The modes in the order of their stairs."""
    return sorted(receiver.modes, key=lambda mode: (mode.required_gsnr_db, -mode.rate_gbps))


def carried(receiver: Receiver, baud_gbd: np.ndarray, gsnr_db: np.ndarray) -> dict[str, Any]:
    """Each channel's best mode, its rate, and the GSNR above what that mode requires.

    A channel with no mode has the margin to the least demanding one, unless its GSNR is NaN.
    """
    stairs, modes = Stairs.of(receiver, baud_gbd), ranked(receiver)
    levels = stairs.levels(gsnr_db)
    nearest = np.where(levels, levels - 1, (stairs.rise_gbps > 0).argmax(0))
    return {
        "mode": [modes[level - 1].title if level else None for level in levels],
        "rate_gbps": stairs.rate_gbps(gsnr_db),
        "margin_db": gsnr_db - np.array([mode.required_gsnr_db for mode in modes])[nearest],
    }
