"""The searches for capacity and for throughput, which take more than one local search.

Throughput needs a transceiver mode for each channel. Such an assignment can be carried if the worst
margin over its modes' required GSNR can be raised to 0, which takes one `min-gsnr` search. That
search also gives a Lagrange multiplier for each channel's requirement. The best margin is nearly
concave in the requirements, so the multipliers bound it for every other assignment. They rank the
changes that are worth trying, and rule most of them out (outer approximation).
"""

from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.units import NEPER_PER_DB, to_linear
from linkopt.objectives.built_in import SOFTNESS_STEPS_DB, Capacity, MinGsnr
from linkopt.objectives.modes import best_modes
from linkopt.search.local import LocalOptimum, LocalSearch
from linkopt.search.problem import Problem

Assignment = Int[np.ndarray, " channels"]
"""Each channel's mode, as `best_modes` numbers them: from 1, or 0 for none."""

# These values were chosen to trade time for throughput. With them, `benchmarks.planning` finds no
# better assignment among all those of 8 channels.
_LOW_GSNR_DB = 3.0
"""Below this GSNR a channel's capacity hardly depends on its power in dB."""
_SAFE_DB = 2e-4
"""A mode is carried with at least this to spare, so that rounding errors cannot lose it."""
_UNSERVED_DB = 20.0
"""A channel with no mode may fall this far below the GSNR of the lowest mode."""
_FAILURES = 3
"""After so many channels have failed to reach a mode, no more are tried on it."""
_BATCHES = 100
"""Channels are upgraded in about so many groups."""
_MOVES, _CHANGES = 12, 4
"""An exchange makes up to `_CHANGES` moves, among the best `_MOVES` up and as many down."""
_PATIENCE, _PATIENCE_BY_CHANNELS = 10, 800
"""So many exchanges may fail in a row: the first number, or the second divided by the number of
channels if that is more. With few channels, each search is quick."""
_LEAST_MULTIPLIER = 0.01
"""Multipliers below this share of their mean are too noisy to rank channels by."""
_WIDEST_DB = 6.0
"""Estimates of what a move costs take no change of GSNR as larger than this."""
_ROUNDS = 3
"""The most rounds of upgrades and exchanges."""
_WIDER_DB = 0.01
"""Settings that widen the margin by this much call for another round."""


def maximize_capacity(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """The optimum of capacity, searched for twice if the first search gives up a channel.

    A channel that is lost in noise has no gradient, so a search never brings it back. The second
    one therefore starts from equal GSNRs.
    """
    found = local_search(problem)
    if not found.feasible or found.gsnr_db[problem.targets.counted].min() > _LOW_GSNR_DB:
        return found
    max_min = local_search(problem.with_objective(MinGsnr(), problem.targets))
    again = local_search(problem, max_min)
    return again if again.score > found.score else found


def maximize_throughput(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """The optimum with the most throughput found, and the widest margin that its modes allow.

    The first modes come from the best of several optima: of the worst GSNR, of capacity, and of the
    throughput with its steps smoothed less and less.
    """
    targets = problem.targets
    max_min = local_search(problem.with_objective(MinGsnr(), targets))
    if not max_min.feasible:
        return max_min
    starts = [max_min, maximize_capacity(problem.with_objective(Capacity(), targets), local_search)]
    for softness_db in SOFTNESS_STEPS_DB:
        soft = problem.with_objective(problem.objective, targets._replace(softness_db=softness_db))
        starts.append(local_search(soft, starts[-1], quick=True))
    starts = [start for start in starts if start.feasible]

    search = _ModeSearch(problem, local_search, starts)
    search.improve()
    if search.upgrade_all(max_min):
        search.improve()
    best = search.best if search.modes.any() else max_min
    least_score = search.spare_db if search.modes.any() else -np.inf
    return best._replace(least_score=least_score, alternatives=(*starts[:2], starts[-1]))


class _ModeSearch:
    """A search over assignments of modes to channels. A move gives one channel another mode.

    Attributes:
        modes: The best assignment so far.
        best: The optimum that carries it.
        tried: The optima of the assignments that were tried. Each bounds the margin of all others.
        required_db: The GSNR that each mode needs, (modes, channels). Row 0 stands for no mode.
        rates_gbps: The rate of each mode, in the same form.
        useful: Whether each mode adds rate on each channel, in the same form.
        spare_db: The margin that an assignment needs, to survive rounding.
        usual_db: Each channel's GSNR at the optimum of capacity, which shows the easy channels.
    """

    def __init__(
        self, problem: Problem, local_search: LocalSearch, starts: list[LocalOptimum]
    ) -> None:
        self.problem, self.local_search, targets = problem, local_search, problem.targets
        self.targets, table = targets, targets.rate_table
        self.channels = np.arange(len(targets.counted))
        self.spare_db = _SAFE_DB + targets.rounding_db
        self.usual_db = starts[min(1, len(starts) - 1)].gsnr_db
        lowest_db = np.min([start.gsnr_db for start in starts[:2]], axis=0)
        needed_db = table.needs.required_db + table.reserve_db
        unserved_db = np.minimum(needed_db[0] - _UNSERVED_DB, lowest_db - _WIDEST_DB)
        self.required_db = np.vstack([unserved_db, needed_db])
        self.rates_gbps = np.pad(table.rate_gbps * targets.counted, ((1, 0), (0, 0)))
        self.useful = np.vstack([targets.counted, table.rise_gbps * targets.counted > 0])
        self.best = max(starts, key=lambda start: self.rate_gbps(self._reached(start)))
        self.modes = self._reached(self.best)
        self.tried: list[LocalOptimum] = []

    def rate_gbps(self, modes: Assignment) -> float:
        """The summed rate of an assignment."""
        return float(self.rates_gbps[modes, self.channels].sum())

    def improve(self) -> None:
        """Upgrade and exchange modes, in rounds, for as long as the settings make more room."""
        self.widen_margin()
        for _ in range(_ROUNDS):
            self.upgrade()
            self.exchange()
            if not self.widen_margin():
                break

    def upgrade_all(self, max_min: LocalOptimum) -> bool:
        """Try every channel one mode above `max_min`, and lower the costliest until the rest fit.

        That finds many channels on a low mode, where upgrading them in turn found a few on a high
        one. Returns whether it found a better assignment.
        """
        lower, found = self._reached(max_min), max_min
        modes = np.maximum(self._next_modes(lower), lower)
        while found.feasible and self.rate_gbps(modes) > self.rate_gbps(self.modes):
            found = self._maximize_margin(modes, found, quick=True)
            if self._keep_if_better(found):
                return True
            raised = np.flatnonzero(modes > lower)
            costliest = raised[np.argsort(-found.multipliers[raised])]
            # At best, the margin grows by the fallen channels' share of the multipliers. Lower as
            # many as would make up half of what is missing, and search again.
            enough = found.multipliers[costliest].cumsum() > -found.score * NEPER_PER_DB / 2
            fallen = costliest[: 1 + (~enough).sum()]
            modes[fallen] = lower[fallen]
            if not len(fallen):
                break
        return False

    def widen_margin(self) -> bool:
        """Maximize the margin with every variable free, and return whether it grew.

        The earlier bounds are dropped, since they may hold only for the earlier settings.
        """
        before_db = self.best.score
        found = self._maximize_margin(self.modes, self.best, quick=False)
        if found.feasible and self.rate_gbps(self._reached(found)) >= self.rate_gbps(self.modes):
            self.best, self.modes = found, self._reached(found)
        self.tried = [found] * found.feasible
        return found.score > before_db + _WIDER_DB

    def upgrade(self) -> None:
        """Raise the cheapest channels by one mode, for as long as the margin lasts."""
        failures = np.zeros(len(self.required_db), int)
        failed = np.zeros_like(self.useful)
        batch = -(-len(self.channels) // _BATCHES)
        while True:
            mode, channel = self._moves(up=True)
            keep = (failures[mode] < _FAILURES) & ~failed[mode, channel]
            keep &= mode == self._next_modes(self.modes)[channel]
            mode, channel = mode[keep], channel[keep]
            if not len(mode):
                return
            if self._try(mode[:batch], channel[:batch]):
                continue
            if batch == 1:
                failures[mode[0]] += 1
                failed[mode[0], channel[0]] = True
            batch = max(1, batch // 2)

    def exchange(self) -> None:
        """Raise some channels and lower others, where that adds rate and no bound rules it out."""
        patience, failures = max(_PATIENCE, _PATIENCE_BY_CHANNELS // len(self.channels)), 0
        while failures < patience:
            ups, downs = (self._moves(up=up)[:, :_MOVES] for up in (True, False))
            mode, channel = np.hstack([ups, downs])
            picks = _combinations(len(mode))
            now = self.modes[channel]
            gain_gbps = picks @ (self.rates_gbps[mode, channel] - self.rates_gbps[now, channel])
            clashes = ((picks @ (channel[:, None] == channel)) * picks > 1).any(1)
            picks = picks[(gain_gbps > 0) & ~clashes]
            change_db = self.required_db[mode, channel] - self.required_db[now, channel]
            picks = picks[self._bound_db(picks * change_db, channel) > self.spare_db]
            if not len(picks):
                return
            chosen = picks[(picks @ self._cost_db(mode, channel)).argmin()] > 0
            failures = 0 if self._try(mode[chosen], channel[chosen]) else failures + 1

    def _reached(self, optimum: LocalOptimum) -> Assignment:
        """The best mode that each channel can carry at an optimum, with a little to spare."""
        outputs, table = optimum.problem.outputs(optimum.point), self.targets.rate_table
        table = table._replace(reserve_db=table.reserve_db + self.spare_db)
        rates_gbps = table.carried_gbps(
            outputs["gsnr_db"], outputs["signal_dbm"], outputs["launch_dbm"]
        )
        return best_modes(rates_gbps) * self.targets.counted

    def _next_modes(self, modes: Assignment) -> Assignment:
        """Each channel's next mode that adds rate, or 0 if there is none."""
        return (self.useful & (np.arange(len(self.useful))[:, None] > modes)).argmax(0)

    def _maximize_margin(
        self, modes: Assignment, start: LocalOptimum, *, quick: bool
    ) -> LocalOptimum:
        """Maximize the worst margin of these modes, within their limits of power."""
        targets = self.targets._replace(
            required_gsnr_db=self.required_db[modes, self.channels],
            mode=self.targets.rate_table.picked(modes - 1),
        )
        return self.local_search(
            self.problem.with_objective(MinGsnr(), targets), start, quick=quick
        )

    def _try(self, mode: np.ndarray, channel: np.ndarray) -> bool:
        """Give these channels these modes, unless a bound rules it out. True if that gained."""
        modes = self.modes.copy()
        modes[channel] = mode
        change_db = self.required_db[mode, channel] - self.required_db[self.modes[channel], channel]
        if self._bound_db(change_db[None], channel)[0] <= self.spare_db:
            return False
        found = self._maximize_margin(modes, self.best, quick=True)
        self.tried += [found] * found.feasible  # A power outside its window bounds no margin.
        return self._keep_if_better(found)

    def _keep_if_better(self, found: LocalOptimum) -> bool:
        """Make an optimum the best one if it carries more, and return whether it does."""
        reached = self._reached(found)
        better = found.feasible and self.rate_gbps(reached) > self.rate_gbps(self.modes)
        if better:
            self.best, self.modes = found, reached
        return better

    def _bound_db(
        self, changes_db: Float[np.ndarray, "candidates moves"], channel: np.ndarray
    ) -> Float[np.ndarray, " candidates"]:
        """An upper bound on the margin after each set of changes to these channels' GSNR."""
        required_db = self.required_db[self.modes, self.channels]
        multipliers = np.reshape([one.multipliers for one in self.tried], (-1, len(self.channels)))
        now_db = [
            one.score - one.multipliers @ (required_db - one.problem.targets.required_gsnr_db)
            for one in self.tried
        ]
        return (now_db - changes_db @ multipliers[:, channel].T).min(1, initial=np.inf)

    def _cost_db(self, mode: np.ndarray, channel: np.ndarray) -> Float[np.ndarray, " moves"]:
        """An estimate of the margin that each move takes, from the channel's multiplier.

        It grows with the square of the GSNR that is asked for, as interference does with power.
        """
        required_db, multipliers = self.required_db[mode, channel], self.best.multipliers
        change_db = required_db - self.required_db[self.modes[channel], channel]
        change_db = change_db.clip(max=_WIDEST_DB)
        above_usual_db = (required_db - self.usual_db[channel]).clip(-_WIDEST_DB, _WIDEST_DB)
        least = _LEAST_MULTIPLIER * multipliers.mean() * to_linear(above_usual_db)
        multiplier = multipliers[channel] + least
        return multiplier * (to_linear(2 * change_db) - 1) / (2 * NEPER_PER_DB)

    def _moves(self, *, up: bool) -> Int[np.ndarray, "2 moves"]:
        """The mode and the channel of each move up or down, the least margin per Gb/s first."""
        side = np.sign(np.arange(len(self.required_db))[:, None] - self.modes)
        mode, channel = np.nonzero(self.useful & (side == (1 if up else -1)))
        gain_gbps = self.rates_gbps[mode, channel] - self.rates_gbps[self.modes[channel], channel]
        order = (self._cost_db(mode, channel) / abs(gain_gbps)).argsort(kind="stable")
        return np.array([mode[order], channel[order]])


@cache
def _combinations(moves: int) -> Float[np.ndarray, "candidates moves"]:
    """Every choice of up to `_CHANGES` moves, as rows of 0 and 1."""
    choices = [one for size in range(_CHANGES) for one in combinations(range(moves), size + 1)]
    picks = np.zeros((len(choices), moves))
    for row, choice in enumerate(choices):
        picks[row, choice] = 1
    return picks
