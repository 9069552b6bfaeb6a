"""The searches for capacity and for throughput, which take more than one local search.

Throughput needs a mode for each channel. Such an assignment can be carried if the worst margin
over its modes' GSNR can be raised to 0, which is one `min-gsnr` search. That search also gives a
Lagrange multiplier for each channel's requirement. The best margin is nearly concave in the
requirements, so the multipliers bound it for every other assignment. They rank the changes worth
trying, and rule most of them out (outer approximation).
"""

from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.units import NEPER_PER_DB, to_linear
from linkopt.objectives.built_in import SOFTNESS_STEPS_DB, Capacity, MinGsnr
from linkopt.search.local import LocalOptimum, LocalSearch
from linkopt.search.problem import Problem

Levels = Int[np.ndarray, " channels"]
"""Each channel's stair, as `Stairs.levels` counts them."""

# The counts below are judgments that trade time for throughput. With them, `benchmarks.planning`
# finds no better assignment among all those of 8 channels.
_DROWNED_DB = 3.0
"""Below this GSNR a channel's capacity hardly depends on its power in dB."""
_SAFE_DB = 2e-4
"""A mode is carried with at least this to spare, so that rounding errors cannot lose it."""
_UNSERVED_DB = 20.0
"""A channel with no mode may fall this far below the lowest one."""
_FAILURES = 3
"""After so many channels have failed to reach a stair, no more are tried."""
_BATCHES = 100
"""Channels are raised in about so many groups."""
_MOVES, _CHANGES = 12, 4
"""An exchange makes up to `_CHANGES` of the best `_MOVES` up and as many down."""
_PATIENCE, _PATIENCE_BY_CHANNELS = 10, 800
"""So many exchanges may fail in a row, or more where channels are few and each search is quick."""
_LEAST_MULTIPLIER = 0.01
"""Of the mean multiplier. Below it, multipliers are too noisy to rank channels by."""
_WIDEST_DB = 6.0
_ROUNDS = 3
_WIDER_DB = 0.01
"""Settings that widen the margin by this much call for another round."""


def maximize_capacity(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """A channel drowned in noise gives no gradient. If there is one, try again from equal GSNRs."""
    found = local_search(problem)
    if not found.feasible or found.gsnr_db[problem.targets.counted].min() > _DROWNED_DB:
        return found
    fair = local_search(problem.with_objective(MinGsnr(), problem.targets))
    again = local_search(problem, fair)
    return again if again.score > found.score else found


def maximize_throughput(problem: Problem, local_search: LocalSearch) -> LocalOptimum:
    """The optimum with the most throughput found, and the widest margin that its modes allow.

    The optima of the other objectives, and of ever sharper staircases, suggest the first modes.
    """
    targets = problem.targets
    fair = local_search(problem.with_objective(MinGsnr(), targets))
    if not fair.feasible:
        return fair
    seeds = [fair, maximize_capacity(problem.with_objective(Capacity(), targets), local_search)]
    for softness_db in SOFTNESS_STEPS_DB:
        soft = problem.with_objective(problem.objective, targets._replace(softness_db=softness_db))
        seeds.append(local_search(soft, seeds[-1], quick=True))
    seeds = [seed for seed in seeds if seed.feasible]

    assignment = _Assignment(problem, local_search, seeds)
    assignment.improve()
    if assignment.shed(fair):
        assignment.improve()
    best = assignment.best if assignment.levels.any() else fair
    least_score = assignment.spare_db if assignment.levels.any() else -np.inf
    return best._replace(least_score=least_score, rivals=(*seeds[:2], seeds[-1]))


class _Assignment:
    """The best levels so far, and what each one tried has shown."""

    def __init__(
        self, problem: Problem, local_search: LocalSearch, seeds: list[LocalOptimum]
    ) -> None:
        self.problem, self.local_search, targets = problem, local_search, problem.targets
        self.targets, stairs = targets, targets.stairs
        self.channels = np.arange(len(targets.counted))
        self.spare_db = _SAFE_DB + targets.rounding_db
        self.usual_db = seeds[min(1, len(seeds) - 1)].gsnr_db
        lowest_db = np.min([seed.gsnr_db for seed in seeds[:2]], axis=0)
        unserved_db = np.minimum(stairs.gsnr_db[0] - _UNSERVED_DB, lowest_db - _WIDEST_DB)
        self.needs_db = np.vstack([unserved_db, stairs.gsnr_db])
        rises = np.vstack([0 * lowest_db, stairs.rise_gbps * targets.counted])
        self.rates_gbps, self.useful = rises.cumsum(0), rises > 0
        self.useful[0] = targets.counted
        self.best = max(seeds, key=lambda seed: self.rate_gbps(self._reached(seed)))
        self.levels = self._reached(self.best)
        self.tried: list[LocalOptimum] = []

    def rate_gbps(self, levels: Levels) -> float:
        """The summed rate of the channels on these stairs."""
        return float(self.rates_gbps[levels, self.channels].sum())

    def improve(self) -> None:
        """Raise and exchange modes, in rounds, for as long as the settings make more room."""
        self.widen_margin()
        for _ in range(_ROUNDS):
            self.upgrade()
            self.exchange()
            if not self.widen_margin():
                break

    def shed(self, fair: LocalOptimum) -> bool:
        """Put all channels one stair above `fair`, and let the costliest fall back until it fits.

        That finds many channels on a low stair, where raising them in turn found few on a high one.
        """
        lower, found = self._reached(fair), fair
        levels = np.maximum(self._next(lower), lower)
        while found.feasible and self.rate_gbps(levels) > self.rate_gbps(self.levels):
            found = self._margin(levels, found, quick=True)
            if self._keep(found):
                return True
            raised = np.flatnonzero(levels > lower)
            costliest = raised[np.argsort(-found.multipliers[raised])]
            # At best the margin grows by the share of the multipliers shed. Go half that way.
            enough = found.multipliers[costliest].cumsum() > -found.score * NEPER_PER_DB / 2
            fallen = costliest[: 1 + (~enough).sum()]
            levels[fallen] = lower[fallen]
            if not len(fallen):
                break
        return False

    def widen_margin(self) -> bool:
        """Widen the margin with every variable free. If it grows, the earlier bounds lapse."""
        found, before_db = self._margin(self.levels, self.best, quick=False), self.best.score
        if self.rate_gbps(self._reached(found)) >= self.rate_gbps(self.levels):
            self.best, self.levels = found, self._reached(found)
        self.tried = [found]
        return found.score > before_db + _WIDER_DB

    def upgrade(self) -> None:
        """Raise the cheapest channels by one stair, for as long as the margin lasts."""
        failures = np.zeros(len(self.needs_db), int)
        failed = np.zeros_like(self.useful)
        batch = -(-len(self.channels) // _BATCHES)
        while True:
            stair, channel = self._moves(up=True)
            keep = (failures[stair] < _FAILURES) & ~failed[stair, channel]
            keep &= stair == self._next(self.levels)[channel]
            stair, channel = stair[keep], channel[keep]
            if not len(stair):
                return
            if self._try(stair[:batch], channel[:batch]):
                continue
            if batch == 1:
                failures[stair[0]] += 1
                failed[stair[0], channel[0]] = True
            batch = max(1, batch // 2)

    def exchange(self) -> None:
        """Raise some channels and lower others, where that adds rate and no bound rules it out."""
        patience, failures = max(_PATIENCE, _PATIENCE_BY_CHANNELS // len(self.channels)), 0
        while failures < patience:
            ups, downs = (self._moves(up=up)[:, :_MOVES] for up in (True, False))
            stair, channel = np.hstack([ups, downs])
            picks = _picks(len(stair))
            now = self.levels[channel]
            gain_gbps = picks @ (self.rates_gbps[stair, channel] - self.rates_gbps[now, channel])
            clashes = ((picks @ (channel[:, None] == channel)) * picks > 1).any(1)
            picks = picks[(gain_gbps > 0) & ~clashes]
            change_db = self.needs_db[stair, channel] - self.needs_db[now, channel]
            picks = picks[self._bound_db(picks * change_db, channel) > self.spare_db]
            if not len(picks):
                return
            chosen = picks[(picks @ self._cost_db(stair, channel)).argmin()] > 0
            failures = 0 if self._try(stair[chosen], channel[chosen]) else failures + 1

    def _reached(self, optimum: LocalOptimum) -> Levels:
        """The stair that each channel can carry at an optimum, with a little to spare."""
        return self.targets.stairs.levels(optimum.gsnr_db - self.spare_db) * self.targets.counted

    def _next(self, levels: Levels) -> Levels:
        """Each channel's next stair that adds rate, or 0 if there is none."""
        return (self.useful & (np.arange(len(self.useful))[:, None] > levels)).argmax(0)

    def _margin(self, levels: Levels, start: LocalOptimum, *, quick: bool) -> LocalOptimum:
        """Maximize the worst margin over what these stairs require."""
        targets = self.targets._replace(required_gsnr_db=self.needs_db[levels, self.channels])
        return self.local_search(
            self.problem.with_objective(MinGsnr(), targets), start, quick=quick
        )

    def _try(self, stair: np.ndarray, channel: np.ndarray) -> bool:
        """Try these channels on these stairs, unless a bound rules it out."""
        levels = self.levels.copy()
        levels[channel] = stair
        change_db = self.needs_db[stair, channel] - self.needs_db[self.levels[channel], channel]
        if self._bound_db(change_db[None], channel)[0] <= self.spare_db:
            return False
        found = self._margin(levels, self.best, quick=True)
        self.tried.append(found)
        return self._keep(found)

    def _keep(self, found: LocalOptimum) -> bool:
        """Make it the best if it carries more."""
        reached = self._reached(found)
        better = found.feasible and self.rate_gbps(reached) > self.rate_gbps(self.levels)
        if better:
            self.best, self.levels = found, reached
        return better

    def _bound_db(
        self, changes_db: Float[np.ndarray, "candidates moves"], channel: np.ndarray
    ) -> Float[np.ndarray, " candidates"]:
        """The most margin that is left after each of these changes to the requirements."""
        needs_db = self.needs_db[self.levels, self.channels]
        multipliers = np.array([one.multipliers for one in self.tried])
        now_db = [
            one.score - one.multipliers @ (needs_db - one.problem.targets.required_gsnr_db)
            for one in self.tried
        ]
        return (now_db - changes_db @ multipliers[:, channel].T).min(1)

    def _cost_db(self, stair: np.ndarray, channel: np.ndarray) -> Float[np.ndarray, " moves"]:
        """The margin that each move may take. Interference grows as the square of the power."""
        needs_db, multipliers = self.needs_db[stair, channel], self.best.multipliers
        change_db = (needs_db - self.needs_db[self.levels[channel], channel]).clip(max=_WIDEST_DB)
        multiplier = multipliers[channel] + _LEAST_MULTIPLIER * multipliers.mean() * to_linear(
            (needs_db - self.usual_db[channel]).clip(-_WIDEST_DB, _WIDEST_DB)
        )
        return multiplier * (to_linear(2 * change_db) - 1) / (2 * NEPER_PER_DB)

    def _moves(self, *, up: bool) -> Int[np.ndarray, "2 moves"]:
        """The stair and the channel of each move up or down, the least margin per Gb/s first."""
        side = np.sign(np.arange(len(self.needs_db))[:, None] - self.levels)
        stair, channel = np.nonzero(self.useful & (side == (1 if up else -1)))
        gain_gbps = self.rates_gbps[stair, channel] - self.rates_gbps[self.levels[channel], channel]
        order = (self._cost_db(stair, channel) / abs(gain_gbps)).argsort(kind="stable")
        return np.array([stair[order], channel[order]])


@cache
def _picks(moves: int) -> Float[np.ndarray, "candidates moves"]:
    """Every choice of up to `_CHANGES` moves, as rows of 0 and 1."""
    choices = [one for size in range(_CHANGES) for one in combinations(range(moves), size + 1)]
    picks = np.zeros((len(choices), moves))
    for row, choice in enumerate(choices):
        picks[row, choice] = 1
    return picks
