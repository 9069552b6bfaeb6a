"""The values that a change alters, and the positions that they pass through on their way.

A move is a group of values on one device that go from old to new together, such as one gain, or
the targets of a ROADM's live channels. Its position is a whole number: 0 at the old values, and its
`levels` at the new ones. A state of the line is the position of every move.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.units import to_db
from linkopt.search.steps import snapped

Positions = Int[np.ndarray, "*states moves"]
RESOLUTION = 0.01
"""The step of a setting that states none: the two decimals that OpenConfig carries."""
RAMP_PARTS = 32
"""Where one channel is too large a step, it comes or goes in so many equal parts of its power."""
RAMP_DB = float(to_db(RAMP_PARTS))
"""The first part lies this far below the whole, which is about the range of an attenuator."""
TURNED_OFF, FILLED = "turned off", "filled"
"""The `part` of channels that go off, and that of a link's ASE. No configuration carries either, so
they cannot be committed along with the device's other values, and take steps of their own."""
_GOLDEN = (np.sqrt(5) - 1) / 2
"""Multiples of this fill the unit interval evenly, however many are taken."""


class Move(NamedTuple):
    """Some values on one device that change together.

    Attributes:
        device: The device's name.
        words: What messages call these values, such as "`gain_db`".
        part: Moves with the same `device` and `part` may share a step.
        entries: Where the values lie in the vector of all.
        switches: Whether they are channels that are turned on or off, one after another. Minus
            infinity then stands for the dark end.
    """

    device: str
    words: str
    part: Hashable
    entries: Int[np.ndarray, " values"]
    switches: bool = False


class Moves:
    """All the moves of a change, which turn positions into values.

    Args:
        moves: The moves. A value that belongs to none is the same at both ends.
        old, new: The vector of all values at each end.
        step: What each value must be a whole multiple of on its way.
        least_dbm: For a channel that is switched, the least that its transmitter sends.
        ramp_parts: In how many equal parts of its power such a channel may come or go.
        via: What each value goes to before it turns toward its new one. It is NaN for most.
    """

    def __init__(
        self,
        moves: Sequence[Move],
        old: np.ndarray,
        new: np.ndarray,
        step: np.ndarray,
        least_dbm: np.ndarray,
        ramp_parts: int = 1,
        via: np.ndarray | None = None,
    ) -> None:
        self.each, self.old, self.new = list(moves), old, new
        self._step, self._least_dbm, self._ramp_parts = step, least_dbm, ramp_parts
        self.owner = np.full(len(old), len(self.each))
        """The move of each value, or the number of moves where it has none."""
        self._count, self._rank = np.ones(len(old)), np.zeros(len(old))
        self._via = np.full(len(old), np.nan) if via is None else via
        turn, levels, last_legs = np.where(np.isnan(self._via), new, self._via), [], []
        for index, move in enumerate(self.each):
            own = move.entries
            self.owner[own] = index
            if move.switches:
                # In this order, any first few channels are spread evenly over all of them.
                self._rank[own] = (np.arange(len(own)) * _GOLDEN % 1).argsort().argsort()
                self._count[own] = len(own)
                levels.append(len(own) * ramp_parts)
                last_legs.append(0)
            else:
                legs = abs(np.diff([old[own], turn[own], new[own]], axis=0)) / step[own]
                first, last = np.ceil(legs.max(1).round(6)).astype(int)
                levels.append(max(first, 1) + last)
                last_legs.append(last)
        self.levels: Positions = np.maximum(levels, 1).astype(int)
        """Each move's position at its new values."""
        self.turns: Positions = self.levels - np.array(last_legs, int)
        """Each move's position at `via`. That of a move which goes straight is its last."""
        parts = list(dict.fromkeys((move.device, move.part) for move in self.each))
        self.groups = np.array([parts.index((move.device, move.part)) for move in self.each], int)
        """For each move, a number that it shares with the moves that one step may also make."""

    def with_ramps(self) -> "Moves":
        """The same moves, with each channel that is switched coming or going in parts."""
        return Moves(self.each, self.old, self.new, self._step, self._least_dbm, RAMP_PARTS)

    def by_way_of(self, via: np.ndarray | None) -> "Moves":
        """The same moves, with the values going first to `via` where that is not NaN."""
        return Moves(
            self.each, self.old, self.new, self._step, self._least_dbm, self._ramp_parts, via
        )

    def shares(self, positions: Positions) -> Float[np.ndarray, "*states values"]:
        """How far each value has come, from 0 to 1."""
        done = np.concatenate([positions / self.levels, np.zeros((*positions.shape[:-1], 1))], -1)
        return np.clip((done[..., self.owner] * self._count - self._rank).round(9), 0, 1)

    def values(self, positions: Positions) -> Float[np.ndarray, "*states values"]:
        """The values at some positions. Between the ends, they lie on their steps."""
        old, new, share = self.old, self.new, self.shares(positions)
        low, high = np.minimum(old, new), np.maximum(old, new)
        with np.errstate(invalid="ignore", divide="ignore"):
            ramped = np.maximum(
                high + to_db(np.where(new > old, share, 1 - share)), self._least_dbm
            )
            between = np.where(np.isinf(low), ramped, old + share * (new - old))
            between = np.clip(snapped(between, self._step), low, high)
            if (self.turns < self.levels).any():
                via, turn = self._via, np.append(self.turns / self.levels, 1)[self.owner]
                back = np.maximum(share - turn, 0) / (1 - turn)
                around = old + np.minimum(share / turn, 1) * (via - old) + back * (new - via)
                between = np.where(np.isnan(around), between, snapped(around, self._step))
        return np.where(share == 0, old, np.where(share == 1, new, between))
