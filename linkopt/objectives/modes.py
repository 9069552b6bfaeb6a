"""Transceiver modes as arrays: the margin that a mode has on a channel, and the rate it carries.

A margin is the GSNR with the mode's own transmitter noise, less its penalties and what it requires.
Only the GSNR and the penalty for a weak signal follow the launch. The rest is in `budget`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.units import to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.objectives.budget import Budget, budgets
from linkopt.physics.arrays import Array, backend
from linkopt.spec.transceiver import Mode

PerMode = Float[Array, "*modes channels"]

_PADDING = 4
"""Modes, and the points of their penalties, are padded to multiples of this, so that links share
compiled code. Chosen to hold the modes of most transceivers in one such group."""
NO_LIMIT_DBM = 1000.0
"""Stands for an end of a range that is not stated."""
WITHIN_DB = 1e-3
"""A power may lie this far outside a range. The optimizer meets its limits more closely."""
_ROUNDING_DB = 2e-5
"""A margin may fall this far short, which is what single precision resolves."""
_NOISELESS_DB, _FAINT = 200.0, 1e-6


class Needs(NamedTuple):
    """What a mode needs of each channel. With a first axis over modes, it is that of several.

    Attributes:
        required_db: The GSNR that it requires, with all penalties that no launch changes.
        own_noise: What its transmitter adds to the link's noise, over the signal.
        tolerates: Whether it fits the symbol rate, and tolerates the dispersion, PMD and PDL.
        min_power_dbm, max_power_dbm: The window of its receiver.
        min_launch_dbm, max_launch_dbm: The range of its transmitter.
        points_dbm: The received powers, ascending, at which its penalty for them is stated.
        points_penalty_db: That penalty.
    """

    required_db: PerMode
    own_noise: PerMode
    tolerates: Bool[Array, "*modes channels"]
    min_power_dbm: PerMode
    max_power_dbm: PerMode
    min_launch_dbm: PerMode
    max_launch_dbm: PerMode
    points_dbm: Float[Array, "*modes points channels"]
    points_penalty_db: Float[Array, "*modes points channels"]

    @classmethod
    def nothing(cls, channels: int, points: int) -> "Needs":
        """The needs of no mode, whose margin is the GSNR itself.

        Args:
            channels: How many channels there are.
            points: How many points the tables of penalties have.
        """
        zeros, table = np.zeros(channels), np.zeros((points, channels))
        limits = (zeros + side * NO_LIMIT_DBM for side in (-1, 1, -1, 1))
        return cls._make([zeros, zeros, zeros == 0, *limits, table, table])

    def with_own_noise_db(self, gsnr_db: Array) -> PerMode:
        """The GSNR with the transmitter's noise.

        Args:
            gsnr_db: That of the line.
        """
        xp = backend(self, gsnr_db)
        gsnr_db, own_noise = xp.broadcast_arrays(gsnr_db, self.own_noise)
        finite_db = xp.minimum(gsnr_db, _NOISELESS_DB)
        rise_db = to_db(xp.maximum(1 + own_noise * to_linear(finite_db), _FAINT))
        return xp.where(own_noise != 0, finite_db - rise_db, gsnr_db)

    def power_penalty_db(self, signal_dbm: Array) -> PerMode:
        """The penalty for the received power. Beyond its table, the ends hold.

        Args:
            signal_dbm: That power.
        """
        xp, at_dbm = backend(self, signal_dbm), self.points_dbm
        widths_db = xp.maximum(xp.diff(at_dbm, axis=-2), WITHIN_DB)
        above_db = xp.subtract(*xp.broadcast_arrays(signal_dbm[..., None, :], at_dbm[..., :-1, :]))
        rises_db = xp.diff(self.points_penalty_db, axis=-2) * xp.clip(above_db / widths_db, 0, 1)
        return self.points_penalty_db[..., 0, :] + rises_db.sum(-2)

    def effective_gsnr_db(self, gsnr_db: Array, signal_dbm: Array) -> PerMode:
        """The GSNR that is compared with `required_db`.

        Args:
            gsnr_db: That of the line.
            signal_dbm: The received power.
        """
        return self.with_own_noise_db(gsnr_db) - self.power_penalty_db(signal_dbm)

    def inside_window_db(self, signal_dbm: Array) -> PerMode:
        """How far a received power lies inside the window. It is negative outside.

        Args:
            signal_dbm: That power.
        """
        xp = backend(self, signal_dbm)
        signal_dbm, low_dbm, high_dbm = xp.broadcast_arrays(
            signal_dbm, self.min_power_dbm, self.max_power_dbm
        )
        return xp.minimum(signal_dbm - low_dbm, high_dbm - signal_dbm) + WITHIN_DB

    def can_launch(self, launch_dbm: np.ndarray) -> Bool[np.ndarray, "*modes channels"]:
        """Whether the transmitter can send a launch.

        Args:
            launch_dbm: Each channel's power.
        """
        low_dbm, high_dbm = self.min_launch_dbm - WITHIN_DB, self.max_launch_dbm + WITHIN_DB
        return (low_dbm <= launch_dbm) & (launch_dbm <= high_dbm)

    def works(self, signal_dbm: np.ndarray, launch_dbm: np.ndarray) -> np.ndarray:
        """Whether all its limits are kept, whatever the noise is.

        Args:
            signal_dbm: The received power.
            launch_dbm: The launch.
        """
        return (
            self.tolerates & (self.inside_window_db(signal_dbm) >= 0) & self.can_launch(launch_dbm)
        )


class RateTable(NamedTuple):
    """A receiver's modes on each channel, with the least demanding one in the first row.

    Attributes:
        needs: Of each mode.
        index: Which of the receiver's `modes` each one is.
        rate_gbps: The rate of each. It is 0 in padding, and where the mode is ruled out.
        reserve_db: The margin that a mode must have to be carried.
    """

    needs: Needs
    index: Int[Array, "modes channels"]
    rate_gbps: Float[Array, "modes channels"]
    reserve_db: Float[Array, " channels"]

    @classmethod
    def of(cls, link: Link) -> "RateTable":
        """The table of a link's modes.

        Args:
            link: The link.
        """
        reserve_db = np.full(len(link.frequency_thz), link.receiver.margin_db)
        return cls.from_budgets(link.receiver.modes, budgets(link), reserve_db)

    @classmethod
    def from_budgets(
        cls, modes: Sequence[Mode], of_modes: Sequence[Budget], reserve_db: np.ndarray
    ) -> "RateTable":
        """The table of some modes.

        Args:
            modes: The modes.
            of_modes: The budget of each.
            reserve_db: The margin that a mode must have on each channel.
        """
        channels = len(reserve_db)
        tables = [len(mode.power_penalty.at) for mode in modes if mode.power_penalty]
        points = _padded(max(tables, default=1))
        rows = [_needs(*pair, points) for pair in zip(modes, of_modes, strict=True)]
        needs = jax.tree.map(
            lambda *each: np.stack(each), *rows or [Needs.nothing(channels, points)]
        )
        rate_gbps = needs.tolerates * np.array([mode.rate_gbps for mode in modes] or [0.0])[:, None]
        order = np.lexsort((-rate_gbps, needs.required_db), axis=0)
        padding = np.arange(_padded(len(order)))
        order = order[padding.clip(max=len(order) - 1)]
        return cls(
            needs=jax.tree.map(lambda values: _in_rows(values, order), needs),
            index=order.astype(np.int32),
            rate_gbps=_in_rows(rate_gbps, order) * (padding < len(modes))[:, None],
            reserve_db=reserve_db,
        )

    @property
    def rise_gbps(self) -> Float[Array, "modes channels"]:
        """The rate that each mode adds to the best one before it."""
        xp = backend(self.rate_gbps)
        best = np.maximum.accumulate if xp is np else jax.lax.cummax
        return xp.diff(best(self.rate_gbps), axis=0, prepend=0)

    @property
    def least_demanding(self) -> Int[np.ndarray, " channels"]:
        """The row of the first mode that is not ruled out, or else of the first."""
        return (self.rate_gbps > 0).argmax(0)

    def picked(self, rows: Int[np.ndarray, " channels"]) -> Needs:
        """The needs of one mode for each channel.

        Args:
            rows: Each channel's row of the table, or -1 for no mode.
        """
        nothing = Needs.nothing(len(rows), self.needs.points_dbm.shape[1])
        return jax.tree.map(
            lambda values, none: np.where(rows < 0, none, _in_rows(values, rows[None])[0]),
            self.needs,
            nothing,
        )

    def spare_db(self, gsnr_db: Array, signal_dbm: Array) -> Float[Array, "*draws modes channels"]:
        """Each mode's margin above the reserve or, if less, the room within its window.

        Args:
            gsnr_db: The line's GSNR, (..., channels).
            signal_dbm: The received power, likewise.
        """
        gsnr_db, signal_dbm, needs = gsnr_db[..., None, :], signal_dbm[..., None, :], self.needs
        margin_db = needs.effective_gsnr_db(gsnr_db, signal_dbm) - needs.required_db
        return backend(margin_db).minimum(
            margin_db - self.reserve_db[None], needs.inside_window_db(signal_dbm)
        )

    def margins_db(
        self, gsnr_db: np.ndarray, signal_dbm: np.ndarray, launch_dbm: np.ndarray
    ) -> Float[np.ndarray, "*draws modes channels"]:
        """Each mode's margin. It is minus infinity where the mode breaks a limit.

        Args:
            gsnr_db: The line's GSNR, (..., channels).
            signal_dbm: The received power, likewise.
            launch_dbm: The launch, (channels,).
        """
        gsnr_db, signal_dbm, needs = gsnr_db[..., None, :], signal_dbm[..., None, :], self.needs
        margin_db = needs.effective_gsnr_db(gsnr_db, signal_dbm) - needs.required_db
        return np.where(needs.works(signal_dbm, launch_dbm), margin_db, -np.inf)

    def carried_gbps(
        self, gsnr_db: np.ndarray, signal_dbm: np.ndarray, launch_dbm: np.ndarray
    ) -> Float[np.ndarray, "*draws modes channels"]:
        """The rate of each mode that a channel can carry, and 0 for the others.

        Args:
            gsnr_db: The line's GSNR, (..., channels).
            signal_dbm: The received power, likewise.
            launch_dbm: The launch, (channels,).
        """
        enough = self.spare_db(gsnr_db, signal_dbm) >= -_ROUNDING_DB
        return self.rate_gbps * (enough & self.needs.can_launch(launch_dbm))


def best_modes(carried_gbps: Float[np.ndarray, "modes channels"]) -> Int[np.ndarray, " channels"]:
    """The row of each channel's fastest mode in `carried_gbps`, counted from 1, or 0 for none."""
    return (carried_gbps.argmax(0) + 1) * carried_gbps.any(0)


def _needs(mode: Mode, budget: Budget, points: int) -> Needs:
    """One mode's needs, with its penalty for the received power padded to so many points."""
    ones = np.ones(len(budget.required_db))
    table = mode.power_penalty.points() if mode.power_penalty else np.zeros((2, 1))
    table = np.pad(table, ((0, 0), (0, points - table.shape[1])), mode="edge")
    limits_dbm = np.clip([*mode.window_dbm, *mode.launch_dbm], -NO_LIMIT_DBM, NO_LIMIT_DBM)
    penalty_db = sum(np.nan_to_num(each, posinf=0) for each in budget.penalties_db.values())
    fixed = budget.required_db + penalty_db, budget.own_noise, budget.tolerates
    return Needs._make([*fixed, *np.outer(limits_dbm, ones), *(table[..., None] * ones)])


def _in_rows(values: np.ndarray, rows: Int[np.ndarray, "rows channels"]) -> np.ndarray:
    """For each channel, some rows of an array whose first axis is over the modes."""
    return np.take_along_axis(values, rows if values.ndim == 2 else rows[:, None], 0)


def _padded(count: int) -> int:
    """The least multiple of `_PADDING` that holds so many."""
    return _PADDING * -(-count // _PADDING)
