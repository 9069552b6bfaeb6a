"""What Gaussian priors cannot hold: taps, large losses, steps in time and broken readings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular
from scipy.ndimage import median_filter

from edfa_jax.units import to_linear, total_dbm
from linkopt.calibration.priors import FAULT_DB, LOSS, TAPS, Term
from linkopt.calibration.problem import TYPICAL_DB, LineProblem, Weighting
from linkopt.calibration.readings import Readings

_LEVEL_NOISE_DB = 0.1
_WORTH = 0.01
_LEAST_STEP_DB, _STEP_SIGMAS = 0.25, 7.0
"""A change of the line is believed once it is this large at some monitor, and this clear."""
HINT_SIGMAS = 3.0
"""A fit to few records bends toward a step and blurs it, so one this clear is worth a trial."""
_ALIKE, _TIE = 0.995, 4.0
"""Two causes are not told apart if their effects correlate so, or their χ² lie this close."""
_SPILL = 0.1
"""A step is of one band if the other channels moved by less than this share of it, or by noise."""
_NEIGHBORS, _STRAY_SIGMAS = 5, 4.0
_BROKEN_DB, _BROKEN_TIMES = 0.6, 8.0
"""A record is broken if it misses by this much, and by so many times the usual miss."""
_KIN_TIMES = 3.0
"""A launch that was misread spoils all its records, so beside a broken one this much is enough."""
_GLITCH_DB, _GLITCH_TIMES = 0.5, 6.0
"""The same for one channel, against the miss that a tenth of all channels exceed."""
_LOST_DB = 15.0
"""A channel that always misses by this much more than its neighbors is blocked, or not read."""
_LEAST_PEERS = 3
_MAD_TO_STD = 1.4826

Misses = Float[np.ndarray, "rows channels"]


def explain_levels(problem: LineProblem, readings: Readings) -> tuple[LineProblem, Weighting]:
    """Widen the few priors that the monitors' total powers call for. Also gives a start."""
    start = np.zeros(len(problem.prior.group))
    powers = np.array([monitor.reads_power for monitor in problem.survey.monitors])
    readings = readings.pick(powers[readings.monitor])
    if not readings.size:
        return problem, start
    seen, predicted_db = ~np.isnan(readings.value_db), problem.predict(start, readings)
    miss_db = total_dbm(np.nan_to_num(readings.value_db), seen) - total_dbm(predicted_db, seen)
    own = [np.flatnonzero(readings.monitor == index) for index in np.unique(readings.monitor)]
    rows = np.array([at[miss_db[at].argsort()[len(at) // 2]] for at in own])
    shares = seen[rows] * to_linear(predicted_db[rows])
    slopes = problem.slopes(start, readings, rows, shares / shares.sum(1, keepdims=True))
    slopes *= problem.prior.default.shared
    scale = _widened(problem, slopes, miss_db[rows])
    slopes *= scale
    start = slopes.T @ np.linalg.solve(_covariance(slopes), miss_db[rows])
    terms = [
        term._replace(who=term.who * scale[part][0], shrinks=False) if scale[part][0] > 1 else term
        for term, part in zip(problem.terms, problem.slices, strict=True)
    ]
    return problem.with_terms(terms), start


def _covariance(slopes: np.ndarray) -> np.ndarray:
    return slopes @ slopes.T + _LEVEL_NOISE_DB**2 * np.eye(len(slopes))


def _widened(problem: LineProblem, slopes: np.ndarray, miss_db: np.ndarray) -> np.ndarray:
    """Factors on the weights' scales: faults are admitted or dropped while the evidence rises."""
    pairs = zip(problem.terms, problem.slices, strict=True)
    faults = [(term, part) for term, part in pairs if term.fault > 1]
    extra = [(term.fault**2 - 1) * slopes[:, part] @ slopes[:, part].T for term, part in faults]
    plain = _covariance(slopes)

    def cost(covariance: np.ndarray, chosen: frozenset[int]) -> float:
        root = np.linalg.cholesky(covariance)
        misfit = np.square(solve_triangular(root, miss_db, lower=True)).sum() / 2
        return misfit + np.log(root.diagonal()).sum() + sum(faults[at][0].odds for at in chosen)

    def descend(chosen: frozenset[int]) -> tuple[float, frozenset[int]]:
        while True:
            now = plain + sum(extra[index] for index in chosen)
            costs = [
                cost(now - own if index in chosen else now + own, chosen ^ {index})
                for index, own in enumerate(extra)
            ]
            if min(costs, default=np.inf) > (present := cost(now, chosen)) - _WORTH:
                return present, chosen
            chosen ^= {int(np.argmin(costs))}

    far_off = abs(miss_db) > FAULT_DB
    taps = frozenset(
        index
        for index, (term, part) in enumerate(faults)
        if term.target == TAPS and slopes[far_off, part].any()
    )
    scale = np.ones(slopes.shape[1])
    for index in min(map(descend, {frozenset(), taps}), key=lambda found: found[0])[1]:
        scale[faults[index][1]] = faults[index][0].fault
    return scale


def stray(
    problem: LineProblem, readings: Readings, miss_db: Misses
) -> Bool[np.ndarray, "rows channels"]:
    """Readings that lie far from all others of their kind: whole records, or single channels."""
    strays, large = np.zeros(miss_db.shape, bool), np.zeros(readings.size, bool)
    lost = large.copy()
    for rows in problem.groups(readings):
        own_db = miss_db[rows]
        level_db = np.nanmedian(own_db, axis=1, keepdims=True)
        peers = (~np.isnan(own_db)).sum(0) >= _LEAST_PEERS
        absent = np.zeros_like(peers)
        if peers.any():  # What most records show is no accident.
            shape_db = np.nanmedian((own_db - level_db)[:, peers], axis=0)
            own_db[:, peers] -= shape_db
            absent[peers] = shape_db < median_filter(shape_db, _NEIGHBORS, mode="mirror") - _LOST_DB
        size_db = np.nanmedian(abs(own_db), axis=1)
        broken = size_db > max(_BROKEN_DB, _BROKEN_TIMES * np.median(size_db))
        lost[rows], large[rows] = broken, size_db > max(_BROKEN_DB, _KIN_TIMES * np.median(size_db))
        spike_db = abs(own_db - level_db)
        usual_db = np.nanquantile(spike_db[~broken], 0.9)
        glitches = spike_db > max(_GLITCH_DB, _GLITCH_TIMES * usual_db)
        strays[rows] = broken[:, None] | glitches | absent
    strays[large & np.isin(readings.launch, readings.launch[lost])] = True
    return strays & ~np.isnan(miss_db)


class Step(NamedTuple):
    """A change that the misses show."""

    since: int
    suspects: Bool[np.ndarray, " elements"]
    """The elements that the monitors cannot tell apart as its cause."""
    monitor: int | None
    """If there is no suspect: the monitor that alone has changed."""
    size_db: float
    in_band: bool = False
    """Whether the suspects are amplifiers of one band, and only their own channels moved."""

    @property
    def cause(self) -> tuple[int, bytes, int | None]:
        return self.since, self.suspects.tobytes(), self.monitor


class _Series(NamedTuple):
    """The level, or the slope, of one monitor's misses through time."""

    monitor: int
    moment: np.ndarray
    miss_db: np.ndarray
    noise_db: float
    row: int
    cotangent: np.ndarray
    """Gives that level or slope from the readings of `row`."""

    def step(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a step at each moment: its best size times its precision, and that precision."""
        before, count = self.moment.searchsorted(moments), len(self.moment)
        sums_db = np.append(0, np.cumsum(self.miss_db.mean() - self.miss_db))
        return sums_db[before] / self.noise_db**2, before * (1 - before / count) / self.noise_db**2


def find_step(
    problem: LineProblem,
    weights: Weighting,
    readings: Readings,
    miss_db: Misses,
    sigmas: float = _STEP_SIGMAS,
) -> Step | None:
    """The clearest step in time that is left in the misses, if there is one."""
    series = [
        one
        for monitor in np.unique(readings.monitor)
        for one in _series(problem, readings, miss_db, monitor)
    ]
    moments = np.unique(readings.moment)[1:]
    if not (series and len(moments)):
        return None
    clarity = np.zeros(len(moments))
    for one in series:
        pull, precision = one.step(moments)
        clarity += np.divide(pull**2, precision, out=np.zeros_like(pull), where=precision > 0)
    since = moments[clarity.argmax()]
    pull, precision = np.array([one.step(since) for one in series]).T
    causes = _causes(problem, weights, readings, series)
    parts, count = problem.parts, len(problem.parts.fiber)
    levels, _, bands = causes[: 3 * count].reshape(3, count, -1)
    for place in range(count):
        if not (parts.banded[place] and _spares(bands[place], levels[place], pull, precision)):
            bands[place] = 0
    known = causes**2 @ precision + 1e-9
    size_db, score = causes @ pull / known, (causes @ pull) ** 2 / known
    best = int(score.argmax())
    if score[best] < sigmas**2 or abs(size_db[best] * causes[best]).max() < _LEAST_STEP_DB:
        return None
    alike = abs((causes * precision) @ causes[best]) > _ALIKE * np.sqrt(known * known[best])
    tied = alike | (score > score[best] - _TIE)
    suspects = tied[:count] | tied[count : 2 * count]
    if not suspects.any():
        if (amplifiers := tied[2 * count : 3 * count]).any():
            return Step(int(since), amplifiers, None, size_db[best], in_band=True)
        return Step(int(since), suspects, best - 3 * count, size_db[best])
    if (suspects & ~parts.amplifier).any():  # Connectors and cables change more often than gains.
        suspects &= ~parts.amplifier
    return Step(int(since), suspects, None, size_db[best])


def _spares(band: np.ndarray, level: np.ndarray, pull: np.ndarray, precision: np.ndarray) -> bool:
    """Whether a step left the channels outside a band alone, as a bend in a fiber would not."""
    both = np.array([band, level - band])
    covariance = np.linalg.pinv((both * precision) @ both.T)
    inside_db, outside_db = abs(covariance @ both @ pull)
    return outside_db < _SPILL * inside_db + HINT_SIGMAS * np.sqrt(abs(covariance[1, 1]))


def _series(
    problem: LineProblem, readings: Readings, miss_db: Misses, monitor: int
) -> Sequence[_Series]:
    rows = np.flatnonzero(readings.monitor == monitor)
    if len(rows) <= _LEAST_PEERS:
        return []
    seen = ~np.isnan(miss_db[rows])
    means = seen / seen.sum(1, keepdims=True)
    centered = seen * (problem.position - (means @ problem.position)[:, None])
    slopes = centered / ((centered**2).sum(1, keepdims=True) + 1)
    fullest, found = seen.sum(1).argmax(), []
    for cotangents in (means, slopes) if slopes.any() else (means,):
        value_db = (cotangents * np.nan_to_num(miss_db[rows])).sum(1)
        noise_db = max(_MAD_TO_STD * np.median(abs(np.diff(value_db))) / np.sqrt(2), TYPICAL_DB)
        near_db = median_filter(value_db, _NEIGHBORS, mode="mirror")
        value_db = np.where(abs(value_db - near_db) > _STRAY_SIGMAS * noise_db, near_db, value_db)
        moment = readings.moment[rows]
        found.append(
            _Series(monitor, moment, value_db, noise_db, rows[fullest], cotangents[fullest])
        )
    return found


def _causes(
    problem: LineProblem, weights: Weighting, readings: Readings, series: Sequence[_Series]
) -> Float[np.ndarray, "causes series"]:
    """The effects of each element's loss, its slope and its loss in its band, and of each tap."""
    rows = np.array([one.row for one in series])
    cotangents = np.array([one.cotangent for one in series])
    loss = problem.monitors.gradients(problem.change(weights), readings, rows, cotangents)[LOSS]
    shapes = np.vstack([problem.parts.level, problem.parts.slope])
    bands = (loss * problem.parts.band).sum(-1).T
    taps = readings.monitor[rows] == np.arange(len(problem.member))[:, None]
    return np.vstack([*(loss @ shapes.T).T, bands, -(taps * cotangents.sum(1))])


def tap_term(problem: LineProblem, step: Step) -> Term:
    """A step in one monitor's own gain."""
    who = abs(step.size_db) * (np.arange(len(problem.member)) == step.monitor)[None]
    return Term(TAPS, who, np.ones((1, 1)), shrinks=False, since=step.since)
