"""`plan_change`: from the two ends of a change to its steps, each checked against the limits."""

from collections.abc import Iterator
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.data.measurements import DARK_DBM
from edfa_jax.errors import Diagnostic, InputError, check_range
from edfa_jax.progress import counted
from linkopt.cascade.link import Link
from linkopt.cascade.work_order import SAME, work_order
from linkopt.changes.ends import line_at_start, stated_change_db
from linkopt.changes.limits import PerLimit, StepLimits, interval
from linkopt.changes.midpoints import midpoint
from linkopt.changes.moves import Moves, Positions
from linkopt.changes.of_link import LinkTransition
from linkopt.changes.of_network import NetworkTransition
from linkopt.changes.ordering import MAX_EXTRA_STEPS, Route, find_order
from linkopt.changes.plan import ChangePlan, ChangeStep
from linkopt.changes.transition import LineState, Transition
from linkopt.changes.work_orders import DECIMALS, as_typed, settings_along, unused_targets
from linkopt.evaluation.loads import DEFAULT_LIVE_CHANGE_DB
from linkopt.network.network import Network
from linkopt.search.variables import SAME_DB

_GIVE_DB = 0.8 * SAME_DB
"""If no order keeps strictly to the limits, steps may exceed them by this. No result shows it."""
_ROUNDS = 8
"""The most checks of an order under uncertain models. After each, the steps that failed are
replaced. Two or three are usual."""
_EXTRA_SHARE = 0.03
"""Near a step that failed, each further round keeps this share more of the allowed change free."""
_STRAIGHT_STEPS = 2
"""A straight order is kept if it has at most so many steps for each device. A way around would save
few of those."""
_LEG_STEPS, _HALVINGS = 4, 3
"""A part of a way around is halved if it takes more than so many steps for each device, and at most
so many times over. On random changes, a search that took longer was wedged between limits."""
_WIDER_LIMITS = (1.1, 1.25, 1.5, 2.0, 4.0)
"""If no order is found, the allowed change is tried times these, to tell the user what would do."""
_ROUNDING_SHARE = 0.05
"""Rounding the new values may add this share to the allowed change before a warning is given. At
the default limit, that is five settings which all round the same way by the most."""
_MOST_READINGS = 1000
"""With more monitors than this, a step lists only those whose reading it moves."""
_MOST_CAUSES = 5
"""A message names so many of the devices that are blocked."""


class _Forecast(NamedTuple):
    """What is expected in one state, and with uncertain models what the draws add to that."""

    seen: LineState
    reserve_db: PerLimit
    intervals: dict[str, np.ndarray] | None
    reading_ends_db: np.ndarray | None


def plan_change(
    before: Link | Network, after: Link | Network, *, live_change_db: float | None = None
) -> ChangePlan:
    """Find a short order of steps that takes a link or a network in service to new settings.

    Each step changes one device: an amplifier, a fiber's pumps, one ROADM, or one site's
    transmitters. A setting goes in several parts where need be, and toward its new value. Only
    a network's targets may first go elsewhere, to keep live lightpaths clear of their limits.
    After every step, each live channel is within the allowed change of where it is in `before` and
    keeps its margin, and no element exceeds a limit. With uncertain models, that holds for their
    90% intervals. A channel, or a lightpath of a network, is live if it carries traffic at both
    ends. The values of one step must be committed together.

    Args:
        before: The link or the network in service, with its own settings. Channels that it lists
            as being added are off, unless it is itself an optimum or a step of a plan.
        after: The same with new settings and channels, such as an optimum's `link` or `network`.
        live_change_db: How far a live channel's received power may move, and its GSNR fall. The
            default is the least `live_change_db` that the ends state, or else 0.5 dB.

    Returns:
        The steps, each with the line after it, what to type, and what the monitors should read.

    Raises:
        InputError: If no order is found, or the two differ in more than an operator can set. The
            message says what blocks the change.

    Example:
        >>> from linkopt import Amplifier, Channels, Link
        >>> def line(*gains_db):
        ...     amplifiers = [Amplifier(gain_db=each, noise_figure_db=5) for each in gains_db]
        ...     return Link(Channels(frequency_thz=[193.0]), amplifiers)
        >>> plan = plan_change(line(10, 10), line(11.2, 8.8))
        >>> [step.device for step in plan.steps]
        ['amplifier-1', 'amplifier-2', 'amplifier-1', 'amplifier-2']
        >>> plan.summary["largest_move_db"] < 0.5
        True
    """
    transition, diagnostics = transition_of(before, after)
    if live_change_db is None:
        live_change_db, disagreement = stated_change_db(before, after)
        diagnostics += disagreement
    change_db = DEFAULT_LIVE_CHANGE_DB if live_change_db is None else live_change_db
    check_range("the allowed change in dB", change_db, 0.01, 100)
    try:
        planner = Planner(transition, StepLimits(transition, change_db))
        states = planner.order()
    except InputError as error:  # How the ends were read may be the cause.
        notes = "".join(f"\nNote that {each.message}" for each in diagnostics)
        raise InputError(f"{error}{notes}") from None
    start, *steps = planner.steps(states, live_change_db)
    diagnostics += [*transition.diagnostics, *planner.limits.diagnostics]
    diagnostics += [*planner.leveling(states), *planner.rounding(states)]
    if not transition.live.any():
        message = "no channel carries traffic both before and after, so none limits the steps."
        diagnostics.append(Diagnostic("no_live_channels", message))
    channels = transition.frequency_thz, transition.live
    files, cleanup = before.files + after.files, unused_targets([x.line for x in (start, *steps)])
    return ChangePlan(start, steps, as_typed(cleanup), change_db, *channels, diagnostics, files)


def transition_of(before: Any, after: Any) -> tuple[Transition, list[Diagnostic]]:
    """The change between two links or two networks, and warnings of how they were read."""
    kind: Any
    if isinstance(before, Link) and isinstance(after, Link):
        kind = LinkTransition
    elif isinstance(before, Network) and isinstance(after, Network):
        kind = NetworkTransition
    else:
        raise InputError("a plan needs two links or two networks, as `linkopt.load` reads them.")
    start, diagnostics = line_at_start(before, after)
    return kind(start, after), diagnostics


class Planner:
    """Searches for the steps of one change, and keeps what it has worked out of each state.

    The search takes the models as exact, less a reserve for their errors. That reserve is
    interpolated between the states that have been drawn. Every step that is handed out has been.
    """

    def __init__(self, transition: Transition, limits: StepLimits) -> None:
        self.transition, self.limits, self.moves = transition, limits, transition.moves
        self._give_db: PerLimit | float = 0.0
        self._ramps = False
        self._forecasts: dict[bytes, _Forecast] = {}
        self._known = self._known_ends()

    def order(self) -> Positions:
        """The positions after each step. Raises `InputError` if no order is found."""
        if not self.moves.each:
            return np.zeros((0, 0), int)
        states = self._search()
        for extra_db in self.limits.change_db * _EXTRA_SHARE * np.arange(1, _ROUNDS + 1):
            failures = [
                self._learn(x, extra_db) for x in counted("Steps checked", states, len(states))
            ]
            if not any(failures):
                return states
            states = self._mended(states, np.array(failures) == "")
        raise InputError(
            "no order of steps was found that holds by the models' 90% intervals. In the last one "
            f"tried, {next(filter(None, failures))}. Allow more with `--live-change-db`, or narrow "
            "the intervals with `linkopt calibrate`."
        )

    def slack(self, positions: Positions) -> PerLimit:
        """How far some states lie inside the limits, in units of the allowed change."""
        return (self._slack_db(positions) - self._floor_db) / self.limits.change_db

    def steps(self, states: Positions, stated_db: float | None) -> Iterator[ChangeStep]:
        """The line before the first step, and then each step, with `stated_db` as its limit."""
        transition, live = self.transition, self.transition.live
        positions = [0 * self.moves.levels, *states]
        lines = [
            transition.stated(self.moves.values(each), self.moves.shares(each) > 0, stated_db)
            for each in counted("Steps written", positions, len(positions))
        ]
        first = last = self._forecast(positions[0]).seen
        for number, (position, line, settings) in enumerate(
            zip(positions, lines, pairwise(settings_along(lines)), strict=True)
        ):
            forecast, device = self._forecast(position), ""
            rows = as_typed(work_order(*settings, changes_only=True))
            if number:
                moved = position - (states[number - 2] if number > 1 else 0)
                device = self.moves.each[moved.argmax()].device
            figures = [
                *self.limits.changes_db(forecast.seen),
                self.limits.margins_db(forecast.seen),
            ]
            signal_db, gsnr_db, margin_db = (_on_all(values, live) for values in figures)
            readings = list(self._readings(forecast, first, last if number else None))
            last = forecast.seen
            yield ChangeStep(
                number,
                device,
                line,
                rows,
                signal_db,
                gsnr_db,
                margin_db,
                forecast.intervals,
                readings,
            )

    def leveling(self, states: Positions) -> Iterator[Diagnostic]:
        """Warn of steps that exceed the allowed change until later ROADMs have leveled again."""
        values, worst_db = self.moves.values(np.vstack([0 * self.moves.levels, states])), []
        for old, new in pairwise(values):
            if (seen := self.transition.at_once(old, new)) is None:
                return
            signal_db, gsnr_db = self.limits.changes_db(seen)
            worst_db.append(np.max([abs(signal_db), -gsnr_db], initial=0))
        if len(numbers := 1 + np.flatnonzero(np.array(worst_db) > self.limits.change_db + SAME_DB)):
            yield Diagnostic(
                "moves_until_leveled",
                "until the ROADMs further on have restored their targets, step "
                f"{np.argmax(worst_db) + 1} moves a live lightpath by {max(worst_db):.2f} dB. Ramp "
                f"these steps more slowly than the ROADMs react: {', '.join(map(str, numbers))}.",
            )

    def rounding(self, states: Positions) -> Iterator[Diagnostic]:
        """Warn if the values exceed the allowed change once they are rounded to be typed."""
        values = self.moves.values(np.vstack([0 * self.moves.levels, states]))
        typed = np.where(values == self.moves.old, values, values.round(DECIMALS))
        if len(rounded := np.flatnonzero(~np.isclose(typed, values, 0, SAME).all(1))):
            signal_db, gsnr_db = self.limits.changes_db(self.transition.observed(typed[rounded]))
            worst_db = np.maximum(abs(signal_db), -gsnr_db).max(1, initial=0)
            if worst_db.max() > self.limits.change_db * (1 + _ROUNDING_SHARE):
                yield Diagnostic(
                    "rounding_adds_up",
                    "the work order has two decimals, and with those step "
                    f"{rounded[worst_db.argmax()]} moves a live channel by {worst_db.max():.2f} "
                    "dB. State new values with two decimals, or optimize with `--step-db 0.01`.",
                )

    @property
    def _floor_db(self) -> PerLimit:
        """The slack that every step must leave."""
        floor_db = self.limits.floor_db
        return np.minimum(floor_db, 0) - self._give_db if self._ramps else floor_db

    def _known_ends(self) -> dict[bytes, tuple[np.ndarray, PerLimit]]:
        """By the position of each end, how far each move has come there, and its reserve."""
        levels, ends = self.moves.levels, enumerate(self.limits.reserves_db)
        return {(n * levels).tobytes(): (np.full(len(levels), n), db) for n, db in ends}

    def _slack_db(self, positions: Positions) -> PerLimit:
        """The slack of some states, less the reserve that the nearest drawn states suggest."""
        seen = self.transition.observed(self.moves.values(positions))
        slack_db = self.limits.exact_slack_db(seen)
        if not self.transition.is_uncertain:
            return slack_db
        known, reserves_db = map(np.array, zip(*self._known.values(), strict=True))
        distances = np.square((positions / self.moves.levels)[:, None] - known).sum(-1)
        weights = 1 / np.maximum(distances, np.finfo(np.float32).eps) ** 2
        return slack_db - weights / weights.sum(1, keepdims=True) @ reserves_db

    def _search(self) -> Positions:
        """An order that keeps the limits by `slack`: with whole channels if possible."""
        route = self._whole_route()
        if not route.complete and not self._ramps:
            self._use(self.transition.ramped())
            self._ramps, self._give_db = True, _GIVE_DB
            route = self._whole_route()
        if not route.complete:
            raise self._blocked(route)
        return route.states

    def _use(self, moves: Moves) -> None:
        """Go on with other moves, whose positions mean other states."""
        self.moves = moves
        self._known = self._known_ends()

    def _whole_route(self) -> Route:
        """An order over the whole change: straight if that is short, or else by way of the state
        in which the live channels are centered.
        """
        straight, known = self.moves, self._known
        if (straight.turns < straight.levels).any():
            if (route := self._around()).complete:
                return route
            self._use(straight.by_way_of(None))
        elif centered := self.transition.centered():
            if (route := self._route(per_device=_STRAIGHT_STEPS)).complete:
                return route
            self._use(centered)
            if (route := self._around()).complete:
                return route
            self.moves, self._known = straight, known
        return self._route()

    def _around(self) -> Route:
        """An order to the state in which the moves turn, and from there to the end."""
        turns = self.moves.turns
        if (turns < self.moves.levels).any() and (self.slack(turns[None]) >= 0).all():
            last = self._in_halves(turns, self.moves.levels)
            if last.complete and (first := self._in_halves(0 * turns, turns)).complete:
                return Route(self._joined([*first.states, *last.states]), True)
        return Route(turns[None][:0], False)

    def _in_halves(self, start: Positions, end: Positions, halvings: int = _HALVINGS) -> Route:
        """An order between two states by one search or, if that drags on, by one for each half."""
        route = self._route(start, end, per_device=_LEG_STEPS)
        if route.complete:
            return route
        if not halvings or (middle := midpoint(self.slack, start, end)) is None:
            return self._route(start, end)
        if not (first := self._in_halves(start, middle, halvings - 1)).complete:
            return first
        last = self._in_halves(middle, end, halvings - 1)
        return Route(np.vstack([first.states, last.states]), last.complete)

    def _joined(self, states: list[Positions]) -> Positions:
        """The states after some steps, with successive steps of one device made one."""
        devices = self.moves.groups[np.diff(states, axis=0, prepend=0).argmax(1)]
        return np.array(states)[np.append(devices[1:] != devices[:-1], True)]

    def _mended(self, states: Positions, holds: np.ndarray) -> Positions:
        """An order with the states that hold, and new steps in place of the others.

        The reserves are best known near the states that were drawn. So each gap is bridged alone,
        and widened only while it cannot be.
        """
        kept, left = [0 * self.moves.levels], [*states[:-1][holds[:-1]], states[-1]]
        while left:
            reach = 1
            while not (route := self._route(kept[-1], left[0])).complete:
                if len(kept) == len(left) == 1:
                    return self._search()
                kept, left, reach = (
                    kept[: max(len(kept) - reach, 1)],
                    left[min(reach, len(left) - 1) :],
                    2 * reach,
                )
            kept, left = [*kept, *route.states], left[1:]
        return self._joined(kept[1:])

    def _route(
        self, start: Positions | None = None, end: Positions | None = None, *, per_device: int = 0
    ) -> Route:
        """One search with the present moves and reserves, by default over the whole change."""
        start = 0 * self.moves.levels if start is None else start
        levels = (self.moves.levels if end is None else end) - start
        moving = np.flatnonzero(levels)

        def whole(part: Positions) -> Positions:
            positions = np.tile(start, (len(part), 1))
            positions[:, moving] += part
            return positions

        states, complete = find_order(
            lambda part: self.slack(whole(part)),
            levels[moving],
            self.moves.groups[moving],
            self.limits.sides,
            per_device=per_device,
        )
        return Route(whole(states), complete)

    def _learn(self, position: Positions, extra_db: float) -> str:
        """Draw a state, and keep its reserve. Gives the limit that it exceeds in words, or ""."""
        forecast = self._forecast(position)
        slack_db = self.limits.exact_slack_db(forecast.seen) - forecast.reserve_db
        passed = (slack_db < self._floor_db) & self.transition.is_uncertain
        self._known[position.tobytes()] = (
            position / self.moves.levels,
            forecast.reserve_db + extra_db * passed,
        )
        worst = int(np.where(passed, slack_db, np.inf).argmin()) if passed.any() else None
        return "" if worst is None else self.limits.describe(worst, slack_db[worst])

    def _forecast(self, position: Positions) -> _Forecast:
        """What is expected in a state. It is worked out once."""
        values, limits = self.moves.values(position), self.limits
        if (key := values.tobytes()) not in self._forecasts:
            seen = LineState._make(rows[0] for rows in self.transition.observed(values[None]))
            intervals = reading_ends_db = drawn = None
            if start := limits.drawn_start:
                drawn = self.transition.drawn(values)
                figures = [*limits.changes_db(drawn, start), limits.margins_db(drawn)]
                names = ("signal_change_db", "gsnr_change_db", "margin_db")
                ends = (_on_all(interval(each), self.transition.live) for each in figures)
                intervals = dict(zip(names, ends, strict=True))
                reading_ends_db = interval(self._monitored(drawn, start))
            reserve_db = limits.reserve_db(seen, drawn)
            self._forecasts[key] = _Forecast(seen, reserve_db, intervals, reading_ends_db)
        return self._forecasts[key]

    def _monitored(self, seen: LineState, since: LineState | None = None) -> np.ndarray:
        """What each monitor reads, (..., monitors), or how much more than in another state."""
        values = np.stack(
            [getattr(seen, x.field)[..., x.entry] for x in self.transition.monitors], -1
        )
        values = np.where(values > DARK_DBM, values, np.nan)
        with np.errstate(invalid="ignore"):  # With no noise, the GSNR is infinite throughout.
            return values if since is None else values - self._monitored(since)

    def _readings(
        self, forecast: _Forecast, first: LineState, last: LineState | None
    ) -> Iterator[dict[str, Any]]:
        """The rows of a step's `readings`. A monitor with no light has none."""
        values, changes_db = self._monitored(forecast.seen), self._monitored(forecast.seen, first)
        ends_db = [changes_db] * 2 if forecast.reading_ends_db is None else forecast.reading_ends_db
        names = ("value", "change_db", "change_low_db", "change_high_db")
        rows = np.column_stack([values, changes_db, *ends_db]).tolist()
        listed = np.isfinite(values)
        if last is not None and len(values) > _MOST_READINGS:
            listed &= ~(abs(self._monitored(forecast.seen, last)) < SAME_DB)
        for monitor, row in compress(zip(self.transition.monitors, rows, strict=True), listed):
            place = dict(zip(monitor._fields[:4], monitor[:4], strict=True))
            yield place | dict(zip(names, row, strict=True))

    def _blocked(self, route: Route) -> InputError:
        """The error that says why no step can follow the last one of a route."""
        moves, taken = self.moves, len(route.states)
        if taken >= len(set(moves.groups)) + MAX_EXTRA_STEPS:
            return InputError(
                f"this change takes more than {taken} steps within {self.limits.change_db:g} dB. "
                "Allow more with `--live-change-db`, or change less."
            )
        position = route.states[-1] if taken else 0 * moves.levels
        open_moves = np.flatnonzero(position < moves.levels)
        slacks_db = self._slack_db(position + np.eye(len(position), dtype=int)[open_moves])
        causes = []
        for index, slack_db in list(zip(open_moves, slacks_db, strict=True))[:_MOST_CAUSES]:
            move, row = moves.each[index], int((slack_db - self._floor_db).argmin())
            cause = self.limits.describe(row, slack_db[row])
            causes.append(f"  - with the least step of {move.words} on {move.device}, {cause}\n")
        more = len(open_moves) - len(causes)
        return InputError(
            f"no order of steps was found that keeps to {self.limits.change_db:g} dB. "
            f"{f'After {taken} step(s)' if taken else 'From the start'}, every device is blocked:\n"
            + "".join(causes)
            + f"  - and {more} more\n" * (more > 0)
            + f"{self._wider_limit()}You may also state finer steps or a lower `min_dbm`, "
            "or choose new settings that lie further inside the limits."
        )

    def _wider_limit(self) -> str:
        """A sentence on a larger allowed change under which there is an order, if any is found."""
        change_db = self.limits.change_db
        for wider_db in np.ceil((100 * change_db * np.array(_WIDER_LIMITS)).round(6)) / 100:
            self._give_db = _GIVE_DB + (wider_db - change_db) * self.limits.on_changes
            if self._route().complete:
                return f"There is an order with `--live-change-db {wider_db:g}`. "
        return f"Allowing {wider_db:g} dB gives no order either. "


def _on_all(values: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Values over the live channels, with NaN on the other channels."""
    spread = np.full((*values.shape[:-1], len(live)), np.nan)
    spread[..., live] = values
    return spread
