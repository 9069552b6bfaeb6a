"""The search for a short order of steps, each on one device, along which every limit holds.

It is a beam search. A linear model of the limits' slack proposes how far each device can go from
each state in the beam. The most promising proposals are then judged by the true model, in one
batch. Every move goes only toward its last position, so the search always ends.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple, Optional

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.progress import task
from linkopt.changes.moves import Positions

Slack = Callable[[Positions], Float[np.ndarray, "states limits"]]
"""Gives how far some states lie inside each limit, in units of the allowed change."""

MAX_EXTRA_STEPS = 999
"""The most steps beyond one for each device. It is a judgment: far more than anyone would apply."""
_WIDEST_BEAM, _BEAM_DEVICES = 4, 64
"""Each ranking keeps up to so many states, and fewer once their number times the devices' would
pass the second figure. Chosen on random changes, where three times the width saved 3% of the steps.
"""
_JUDGED_PER_KEPT = 4
"""So many proposals are judged for each state that is kept, since the linear model may be wrong."""
_CAUTIOUS_DEVICE_STEPS = 0.3
"""What the cautious ranking counts for a device that is not finished. Chosen on random changes."""
_SHARES_OF_REACH = (0.5, 0.85)
"""Besides the whole way to a limit, a device may go these shares of it: to the middle, and far
enough from the limit that the linear model's error does no harm."""
_REACH = 0.98
"""The share of the slack that the linear model may spend. The rest is for its error."""
_AT_LIMIT = 0.02
"""A state with less slack than this counts as on the limit, so that its rank stays finite."""
_NOISE = 1e-4
"""A change of slack below this is the rounding of single precision."""
_SLOPES_PER_STEP = 16
"""The linear model is renewed as often as this many evaluations for each step allow."""
_MOST_VALUES = 200_000
"""The most devices times limits for which one state gets proposals. It bounds a step's time."""


class Route(NamedTuple):
    """The states that a search went through.

    Attributes:
        states: The positions after each step, (steps, moves).
        complete: Whether the last is the end of the change. If not, no step could follow it.
    """

    states: Positions
    complete: bool


class _Node(NamedTuple):
    """A state in the beam, with its slack and the state that it came from."""

    position: Positions
    slack: Float[np.ndarray, " limits"]
    parent: Optional["_Node"]


def find_order(
    slack: Slack,
    levels: Positions,
    groups: np.ndarray,
    sides: Int[np.ndarray, " limits"],
    *,
    per_device: int = 0,
) -> Route:
    """The shortest order found or, failing any, the furthest that a search came from the start.

    Args:
        slack: Judges states. Both ends must be within the limits.
        levels: Each move's last position.
        groups: Equal for the moves that may share a step.
        sides: 1 for the limits on a live channel's rise, -1 for those on its fall, and else 0.
        per_device: If not 0, it gives up after so many steps for each device, with no state.
    """
    devices = len(np.unique(groups))
    if in_turn := equal_fractions(slack, levels, groups, devices):
        return in_turn
    # An optimum lies on its limits. Leaving such a corner is easier than hitting it, so the search
    # first runs from the end to the start.
    most = per_device * devices or devices + MAX_EXTRA_STEPS
    back = _BeamSearch(lambda left: slack(levels - left), levels, groups, sides).run(most)
    if back.complete:
        route = Route(np.vstack([levels - back.states[-2::-1], levels]), True)
    elif per_device:
        return Route(back.states[:0], False)
    else:
        route = _BeamSearch(slack, levels, groups, sides).run(most)
    most = len(route.states) - 1 if route.complete else most
    return equal_fractions(slack, levels, groups, most) or route


def equal_fractions(
    slack: Slack, levels: Positions, groups: np.ndarray, most_steps: int
) -> Route | None:
    """The fewest rounds, in which each device in turn goes an equal fraction, that keep the limits.

    It gives None if they would take more than `most_steps`.
    """
    turns, failed_at = groups[None] <= np.unique(groups)[:, None], 1.0
    for rounds in range(1, min(most_steps // len(turns), levels.max()) + 1):
        done = (np.arange(rounds)[:, None, None] + turns).reshape(-1, len(levels))
        states = np.rint(levels * done / rounds).astype(int)
        states = states[np.diff(states, axis=0, prepend=0).any(1)]
        # Most failures lie near the last one, so those states are judged first.
        progress = (states / levels).mean(1)
        order = abs(progress - failed_at).argsort()
        for part in np.array_split(order, -(-len(states) // _SLOPES_PER_STEP)):
            if (worst := slack(states[part]).min(1, initial=0)).min() < 0:
                failed_at = progress[part[worst.argmin()]]
                break
        else:
            return Route(states, True)
    return None


class _BeamSearch:
    """One search from position 0 to `levels`. The arguments are those of `find_order`."""

    def __init__(
        self, slack: Slack, levels: Positions, groups: np.ndarray, sides: np.ndarray
    ) -> None:
        self._slack, self._levels, self._sides = slack, levels, sides
        members = [np.flatnonzero(groups == each) for each in np.unique(groups)]
        width = max(map(len, members))
        self._members = np.array(
            [np.pad(x, (0, width - len(x)), constant_values=-1) for x in members]
        )
        """The moves of each device, padded with -1."""
        self._directions = np.unique(np.vstack([np.ones(width), np.eye(width)]), axis=0)
        """Which of its moves a device makes: all, or one."""
        self._width = int(np.clip(_BEAM_DEVICES // len(members), 1, _WIDEST_BEAM))
        self._start = _Node(0 * levels, slack(0 * levels[None])[0], None)
        self._slopes = np.zeros((len(levels), len(self._start.slack)), np.float32)
        self._renew_slopes(self._start)
        self._swings = abs(self._slopes[:, sides != 0]).max(1, initial=0) / 2 + _NOISE / levels
        """The share of the widest possible step that one level of each move takes."""

    def run(self, most_steps: int) -> Route:
        """Extend the beam step by step, until a state is the end or none can be left."""
        beam, period = [self._start], -(-len(self._levels) // _SLOPES_PER_STEP)
        with task("Steps ordered") as work:
            for depth in range(most_steps):
                work.advance()
                if depth % period == 0:
                    self._renew_slopes(beam[0])
                found = self._judged(self._proposals(beam)) or self._judged(self._least_steps(beam))
                for node in found:
                    if (node.position == self._levels).all():
                        return Route(_states(node), True)
                if not found:
                    break
                positions, slacks = (np.array(each) for each in list(zip(*found, strict=True))[:2])
                beam = [found[x] for x in self._best(positions, self._room(slacks), self._width)]
        return Route(_states(beam[0]), False)

    def _renew_slopes(self, node: _Node) -> None:
        """Find each limit's slope along each move, over about the length of a step."""
        left, steepest = self._levels - node.position, abs(self._slopes).max(1, initial=0)
        lengths = np.minimum(left, np.ceil(1 / np.maximum(steepest, 1 / self._levels))).astype(int)
        if len(open_moves := np.flatnonzero(left)):
            changes = self._slack(node.position + np.diag(lengths)[open_moves]) - node.slack
            changes = np.where(abs(changes) > _NOISE, changes, 0)
            self._slopes[open_moves] = changes / lengths[open_moves, None]

    def _proposals(self, beam: list[_Node]) -> list[tuple[Positions, _Node]]:
        """The steps from the beam that the linear model ranks best, each with its origin."""
        positions, origins, rooms = [], [], []
        for node in beam:
            left, slack = self._by_device(self._levels - node.position), node.slack.astype("f")
            devices = np.flatnonzero(left.any(1))
            if len(devices) > (most := max(_MOST_VALUES // len(slack), _SLOPES_PER_STEP)):
                devices = np.random.default_rng(node.position.sum()).choice(devices, most, False)
            members = self._members[devices]
            steps = self._reachable(slack, self._slopes[members], left[devices])
            row, column = np.nonzero(steps.any(-1))
            moved = np.tile(np.append(node.position, 0), (len(row), 1))
            moved[np.arange(len(row))[:, None], members[row]] += steps[row, column].astype(int)
            positions.append(moved[:, :-1])
            origins += [node] * len(row)
            rooms.append(self._room(slack + steps @ self._slopes[members])[row, column])
        states = np.concatenate(positions)
        unique = np.array([*{row.tobytes(): at for at, row in enumerate(states)}.values()], int)
        best = self._best(
            states[unique], np.concatenate(rooms)[unique], _JUDGED_PER_KEPT * self._width
        )
        return [(states[index], origins[index]) for index in unique[best]]

    def _reachable(
        self,
        slack: Float[np.ndarray, " limits"],
        slopes: Float[np.ndarray, "devices moves limits"],
        left: Float[np.ndarray, "devices moves"],
    ) -> Float[np.ndarray, "devices steps moves"]:
        """Steps of each device that the linear model allows, in levels of its moves.

        Each goes in one direction as far as it can, and may then go on in a second.
        """

        def furthest(done: np.ndarray, direction: np.ndarray) -> np.ndarray:
            wanted = ((left[:, None] - done) * direction).astype(np.float32)
            spare = np.maximum(_REACH * slack + done @ slopes, 0) + _NOISE / 10
            overdrawn = (-(wanted @ slopes) / spare).max(-1, keepdims=True, initial=1)
            return done + np.floor(wanted / overdrawn)

        first = furthest(np.zeros((len(left), 1, left.shape[1]), np.float32), self._directions)
        seconds = [furthest(first, direction) for direction in self._directions]
        shorter = [np.floor(share * first) for share in _SHARES_OF_REACH]
        return np.concatenate([first, *seconds, *shorter], axis=1)

    def _least_steps(self, beam: list[_Node]) -> list[tuple[Positions, _Node]]:
        """Where no proposal holds: each device's shortest steps, and some longer, whatever the
        linear model says of them.
        """
        found = []
        for node in beam:
            left = self._levels - node.position
            found += [(node.position + step, node) for step in self._short_steps(left)]
        return found

    def _short_steps(self, left: Positions) -> Iterator[Positions]:
        """Steps of 1, 4, 16... levels, in every direction of every device."""
        for members in self._members:
            steps = set()
            for direction, length in ((d, 4**n) for d in self._directions for n in range(4)):
                step = np.zeros(len(left) + 1, int)
                step[members] = direction * length
                steps.add(tuple(np.minimum(step[:-1], left)))
            yield from (np.array(step) for step in sorted(steps) if any(step))

    def _judged(self, steps: list[tuple[Positions, _Node]]) -> list[_Node]:
        """The states after those of some steps that keep the limits, by the true model."""
        slacks = self._slack(np.array([position for position, _ in steps])) if steps else ()
        pairs = zip(steps, slacks, strict=True)
        return [_Node(step[0], slack, step[1]) for step, slack in pairs if (slack >= 0).all()]

    def _by_device(self, values: np.ndarray) -> Float[np.ndarray, "*states devices moves"]:
        """Values over the moves, with a row for each device. Its padding is 0."""
        return np.where(self._members < 0, 0, values[..., self._members])

    def _room(self, slack: np.ndarray) -> Float[np.ndarray, "*states 2"]:
        """How far all live channels could swing together, as a share of the widest possible swing,
        and a smooth minimum of the slack.
        """
        up, down = (slack[..., self._sides == side].min(-1, initial=2) for side in (1, -1))
        nearest = np.square(1 / (np.maximum(slack, 0) + _AT_LIMIT)).sum(-1) ** -0.5
        return np.stack([np.maximum(up + down, 0) / 2 + _AT_LIMIT, nearest], -1)

    def _best(self, positions: Positions, room: np.ndarray, count: int) -> list[int]:
        """The indices of the best few states in each of three rankings, the boldest first.

        Each estimates the steps that remain. The first takes every step to be the widest possible.
        The second starts from the swing that there is room for now, and lets it grow evenly to the
        widest. The third also keeps away from the limits, and so from dead ends.
        """
        left = self._levels - positions
        devices, swings = self._by_device(left).any(-1).sum(-1), left @ self._swings
        share, nearest = np.minimum(room[:, 0], 1 - _NOISE), room[:, 1]
        narrowed = swings * np.log(share) / (share - 1)
        cautious = _CAUTIOUS_DEVICE_STEPS * devices + narrowed - np.log(nearest)
        estimates = devices + swings, devices + narrowed, cautious
        ranked = (np.argsort(each, kind="stable")[:count] for each in estimates)
        return list(dict.fromkeys(chain.from_iterable(ranked)))


def _states(node: _Node) -> Positions:
    """The positions after each step on the way to a state."""
    found, size = [], len(node.position)
    while node.parent:
        found.append(node.position)
        node = node.parent
    return np.array(found[::-1], int).reshape(-1, size)
