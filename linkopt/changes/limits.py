"""The limits that every step of a change must keep, and the words for one that is exceeded."""

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import Diagnostic, InputError
from linkopt.changes.transition import LineState, Transition
from linkopt.search.limits import RESERVE_SHARES
from linkopt.search.variables import SAME_DB

PerLimit = Float[np.ndarray, "*states limits"]

_FAR_DB = 1e3
"""The slack of a limit that does not apply, such as the margin of a channel with no mode."""
_ROUNDING_DB = 2e-4
"""What single precision leaves uncertain of a power at the end of a line."""
_SAMPLING_SHARE = 0.05
"""The new line's interval may exceed the allowed change by this share of it. An end of a 90%
interval from 512 draws is uncertain by about that share of its distance from the middle."""
_CHANGES = ("rises by", "falls by", "loses")


class StepLimits:
    """The limits of a change, as slack in dB. It is negative where a limit is exceeded.

    In order, they are each live channel's rise of power, its fall of power, its loss of GSNR and
    its margin, and then the elements' limits. With uncertain models, a state's slack is the lower
    end of its 90% interval. No state needs more slack than the worse end of the change has.

    Args:
        transition: The change.
        change_db: How far a live channel may move, or lose GSNR.

    Raises:
        InputError: If the new line itself exceeds a limit that the line in service keeps.
    """

    def __init__(self, transition: Transition, change_db: float) -> None:
        self._transition, self.change_db, self._live = transition, change_db, transition.live
        self._count, limits = int(self._live.sum()), [limit for _, limit in transition.limits]
        self.on_changes = np.arange(4 * self._count + len(limits)) < 3 * self._count
        """Which of the limits are those on the live channels' changes."""
        self.sides = np.repeat(
            [1, -1, 0], [self._count, self._count, 2 * self._count + len(limits)]
        )
        """1 for the limits on a rise of power, -1 for those on a fall, and 0 for the others."""
        self._entries = np.array([entry for entry, _ in transition.limits], int)
        self._bounds = np.array([limit.bound for limit in limits])
        self._factors = np.array([-limit.side / limit.per_db for limit in limits])
        self.diagnostics: list[Diagnostic] = []

        ends = np.stack([transition.moves.old, transition.moves.new])
        self.start, end = map(LineState._make, zip(*transition.observed(ends), strict=True))
        drawn = [transition.drawn(each) if transition.is_uncertain else None for each in ends]
        self.drawn_start, drawn_end = drawn
        own = [transition.before, transition.after]
        own = [x._replace(readings=y.readings) for x, y in zip(own, (self.start, end), strict=True)]
        self._choose_modes(own, (self.drawn_start, drawn_end))
        self.reserves_db = np.array(
            [self.reserve_db(self.start, self.drawn_start), self.reserve_db(end, drawn_end)]
        )
        """What the models' errors take of the slack at the two ends."""
        self._check_new_line(*map(self.exact_slack_db, own))
        ends_db = np.array([self.exact_slack_db(x) for x in (self.start, end)]) - self.reserves_db
        self._check_start(ends_db[0])
        self.floor_db = np.minimum(SAME_DB * self.on_changes, ends_db.min(0) - _ROUNDING_DB)
        self.floor_db[self.on_changes] = self.floor_db[self.on_changes].min(initial=SAME_DB)
        """The slack that every step must leave. It is below 0 where an end exceeds the limit."""

    def changes_db(self, seen: LineState, start: LineState | None = None) -> list[np.ndarray]:
        """The change of each live channel's signal and GSNR, from the line in service.

        For draws, `start` holds the same draws of the first state.
        """
        found = []
        for key in ("signal_dbm", "gsnr_db"):
            with np.errstate(invalid="ignore"):  # With no noise, the GSNR is infinite throughout.
                change = getattr(seen, key) - getattr(self._transition.before, key)
                if start is not None:
                    change = change - (getattr(start, key) - getattr(self.start, key))
            found.append(np.nan_to_num(change[..., self._live], posinf=_FAR_DB, neginf=-_FAR_DB))
        return found

    def margins_db(self, seen: LineState) -> Float[np.ndarray, "*states live"]:
        """What each live channel has to spare, in the best mode that is fast enough for it.

        It is NaN for a channel of which nothing is required.
        """
        spare_db = np.where(self._modes, self._transition.spare_db(seen), -np.inf).max(-2)
        return np.where(self._modes.any(0), spare_db, np.nan)[..., self._live]

    def exact_slack_db(self, seen: LineState, start: LineState | None = None) -> PerLimit:
        """The slack of some states, with the models taken as exact. `start` is for draws."""
        signal_db, gsnr_db = self.changes_db(seen, start)
        changes = (self.change_db + each for each in (-signal_db, signal_db, gsnr_db))
        margins_db = np.nan_to_num(self.margins_db(seen), nan=_FAR_DB).clip(-_FAR_DB, _FAR_DB)
        elements = self._factors * (seen.readings[..., self._entries] - self._bounds)
        failed = ~np.isfinite(seen.signal_dbm[..., self._live]).all(-1, keepdims=True)
        slack_db = np.concatenate([*changes, margins_db, elements], -1)
        return np.where(failed | np.isnan(slack_db), -_FAR_DB, slack_db.clip(-_FAR_DB, _FAR_DB))

    def reserve_db(self, seen: LineState, drawn: LineState | None) -> PerLimit:
        """How far the 90% interval of a state's slack reaches below the slack itself."""
        if drawn is None:
            return np.zeros(len(self.on_changes))
        lowest_db = interval(self.exact_slack_db(drawn, self.drawn_start))[0]
        least_db = RESERVE_SHARES[0] * self.change_db * self.on_changes
        return np.maximum(self.exact_slack_db(seen) - lowest_db, least_db)

    def describe(self, row: int, slack_db: float) -> str:
        """In words, that a state exceeds one limit, at which it has this slack."""
        kind, channel = divmod(int(row), self._count) if self._count else (4, 0)
        if kind >= 4:
            limit = self._transition.limits[row - 4 * self._count][1]
            by = f" by {-slack_db:.2f} dB" * (limit.per_db == 1)
            return f'the limit "{limit.text}" is exceeded{by}'
        label = self._transition.labels[np.flatnonzero(self._live)[channel]]
        if kind == 3:
            return f"{label} is {-slack_db:.2f} dB short of its margin"
        size = f"{self.change_db - slack_db:.2f} dB"
        return f"{label} {_CHANGES[kind]} {size}{' of GSNR' * (kind == 2)}"

    def _choose_modes(self, ends: list[LineState], drawn: tuple[LineState | None, ...]) -> None:
        """Find the modes that each channel must keep one of: as fast as its slower end carries.

        A channel that has no mode in service is held to its least demanding one.
        """
        transition, rates = self._transition, self._transition.rate_gbps
        carried = []
        for seen, draws in zip(ends, drawn, strict=True):
            spare_db = transition.spare_db(seen)
            if draws is not None:
                spare_db = np.minimum(spare_db, interval(transition.spare_db(draws))[0])
            carried.append((rates * (spare_db >= -SAME_DB)).max(0))
        self._modes = (rates > 0) & (rates >= np.minimum(*carried))
        if len(slower := np.flatnonzero(self._live & (carried[1] < carried[0]))):
            first = slower[0]
            message = (
                f"{len(slower)} live channel(s) end with margin only for a slower mode than now: "
                f"{transition.labels[first]} for {carried[1][first]:g} Gb/s, and not "
                f"{carried[0][first]:g}. Set them to it before the first step."
            )
            self.diagnostics.append(Diagnostic("slower_mode", message))

    def _check_start(self, slack_db: PerLimit) -> None:
        """Raise if new equipment moves the live channels too far, before any step."""
        if (slack_db := np.where(self.on_changes, slack_db, 0)).min(initial=0) < -SAME_DB:
            worst = self.describe(int(slack_db.argmin()), slack_db.min())
            raise InputError(
                f"with the elements of both lines in place and no setting changed, {worst}. State "
                "the line in service with the new elements, at the settings that they start with."
            )

    def _check_new_line(self, before_db: PerLimit, after_db: PerLimit) -> None:
        """Raise if the new line exceeds a limit. Warn where only an element's interval does."""
        count, uncertain = self._count, self._transition.is_uncertain
        lowest_db = after_db - self.reserves_db[1]
        is_element = np.arange(len(after_db)) >= 4 * count
        binds = self.on_changes | (before_db - self.reserves_db[0] * ~is_element >= -SAME_DB)
        binds[is_element] &= np.array(
            [not x.relaxed_text for _, x in self._transition.limits], bool
        )
        judged_db = np.where(is_element, after_db, lowest_db)
        judged_db = np.minimum(after_db, judged_db + _SAMPLING_SHARE * self.change_db * uncertain)
        passed = binds & (judged_db < -SAME_DB)
        by_interval = ", by the models' 90% interval" * uncertain
        if not passed.any():
            for row in np.flatnonzero(binds & is_element & (lowest_db < -SAME_DB))[:1]:
                message = (
                    f"in the new line, {self.describe(row, lowest_db[row])}{by_interval}. No step "
                    "goes further than that."
                )
                self.diagnostics.append(Diagnostic("ends_near_limit", message))
            return
        shown_db = np.where(passed, np.where(is_element, after_db, lowest_db), np.inf)
        kinds = np.split(np.arange(len(after_db)), count * np.arange(1, 5))
        worst = [rows[shown_db[rows].argmin()] for rows in kinds if passed[rows].any()]
        advice = "Choose other new settings"
        if passed[self.on_changes].any():
            needed_db = np.ceil(100 * (self.change_db - lowest_db[self.on_changes].min())) / 100
            advice = (
                f"Allow {needed_db:.2f} dB with `--live-change-db`, or optimize the line in "
                f"service with `live_change_db = {self.change_db:g}` stated"
            )
        raise InputError(
            f"no order of steps exists, since the new line itself exceeds a limit{by_interval}:\n"
            + "".join(f"  - {self.describe(row, shown_db[row])}\n" for row in worst)
            + f"{advice}."
        )


def interval(drawn: np.ndarray) -> Float[np.ndarray, "2 ..."]:
    """The ends of the 90% interval of some values, whose first axis is over the draws."""
    return np.percentile(drawn, (5, 95), axis=0, method="nearest")
