"""A line's readings as a problem for the Bayesian least squares.

The members of that problem are the channel monitors, each with a gain per channel of its own, and
then the other quantities. Everything about the line itself is shared.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.inference.noise import Misfit, Noise, Residuals, Weights
from edfa_jax.inference.posterior import NormalEquations
from edfa_jax.inference.prior import Point, Prior, Scales
from linkopt.calibration.monitors import BATCH, Change, Monitors
from linkopt.calibration.priors import FACTORS, NEGLIGIBLE_DB, TAPS, Parts, Term, monitor_shapes
from linkopt.calibration.readings import MAX_VALUES, Quantity, Readings, Survey

TYPICAL_DB, TYPICAL_RECORD_DB = 0.05, np.array([0.07, 0.025])
"""A monitor's noise, and its drift in level and slope. They count as these many records:"""
_TYPICAL_READINGS, _TYPICAL_RECORDS = 2, 12
_ROWS_AT_ONCE = 512
_GRADIENT_VALUES = 1_000_000
"""Rows times elements times bins, whose gradients are held at once."""

Weighting = Float[np.ndarray, "*batch size"]
"""A member's own weights, and then those of the terms."""


class Records(NamedTuple):
    """One member's readings."""

    member: int
    readings: Readings
    weight: Float[np.ndarray, " rows"]
    probes: int
    """How many gradients a row may take. With fewer than it has readings, they share them."""

    def pick(self, rows: np.ndarray | slice) -> "Records":
        return self._replace(readings=self.readings.pick(rows), weight=self.weight[rows])

    def chunks(self, size: int) -> Iterator["Records"]:
        return (self.pick(slice(at, at + size)) for at in range(0, self.readings.size, size))


class LineProblem:
    """The readings as a function of the terms' weights."""

    def __init__(
        self, monitors: Monitors, parts: Parts, survey: Survey, terms: Sequence[Term]
    ) -> None:
        self.monitors, self.parts, self.survey, self.terms = monitors, parts, survey, list(terms)
        kinds = [
            m if m.quantity is Quantity.SPECTRUM else (-1, m.quantity) for m in survey.monitors
        ]
        members = list(dict.fromkeys(kinds))
        self.member: Int[np.ndarray, " monitors"] = np.array(list(map(members.index, kinds)))
        shapes = [monitor_shapes(parts, element) for element, _ in members]
        self._own_group = shapes[0][1]
        self.own_shapes = [
            own * (quantity is Quantity.SPECTRUM)
            for (own, _), (_, quantity) in zip(shapes, members, strict=True)
        ]
        ends = np.cumsum([len(self._own_group), *(term.size for term in terms)]).tolist()
        self.slices = list(map(slice, ends, ends[1:]))
        channel_thz = survey.link.frequency_thz
        self.position = (2 * channel_thz - channel_thz[0] - channel_thz[-1]) / max(
            np.ptp(channel_thz), 1
        )

    def with_terms(self, terms: Sequence[Term]) -> "LineProblem":
        return LineProblem(self.monitors, self.parts, self.survey, terms)

    @cached_property
    def prior(self) -> Prior:
        own, sizes = len(self._own_group), [term.size for term in self.terms]

        def spread(first: float, values: Sequence[float]) -> np.ndarray:
            return np.repeat([first, *values], [own, *sizes])

        group = np.append(self._own_group, np.repeat(2 + np.arange(len(sizes)), sizes))
        default = Scales(spread(NEGLIGIBLE_DB, [1.0] * len(sizes)), np.ones(own))
        least = spread(1, [float(not term.shrinks) for term in self.terms])
        most = spread(1, [term.growth for term in self.terms])
        anchor = spread(1, [term.anchor for term in self.terms])
        return Prior(group, np.arange(own), default, anchor, least, most)

    def noise(self, channel_db: float, record_db: np.ndarray) -> Noise:
        """The same noise for all members."""
        count = len(self.own_shapes)
        return Noise(
            np.full((count, len(self.position)), channel_db), np.tile(record_db, (count, 1))
        )

    def change(self, weights: Weighting, moment: float = np.inf) -> Change:
        """What the weights do to the line, as it is at some moment."""
        change = self.effects(weights, moment)
        for key in change.keys() & self._room.keys():
            change[key] = change[key].clip(*self._room[key])
        return change

    @cached_property
    def _room(self) -> dict[Hashable, np.ndarray]:
        """The least and the most that may be added to each factor."""
        return {
            key: np.array(
                [[[bound - own.get(key, 1)] for own in self.parts.numbers] for bound in ends]
            )
            for key, ends in FACTORS.items()
        }

    def effects(self, weights: Weighting, moment: float = np.inf) -> dict[Hashable, np.ndarray]:
        """Like `change`, but linear in the weights."""
        change: dict[Hashable, np.ndarray] = {}
        for term, part in zip(self.terms, self.slices, strict=True):
            if term.since <= moment:
                added = effect(term, weights[..., part])
                change[term.target] = change.get(term.target, 0) + added
                if term.instead:
                    change[term.instead] = change[term.instead] - added
        return change

    def predict(self, weights: Weighting, readings: Readings) -> Float[np.ndarray, "rows channels"]:
        """What the monitors would read, but for their own gains per channel."""
        predicted_db = np.empty(readings.value_db.shape)
        for moment, rows in self._epochs(readings.moment):
            change, own = self.change(weights, moment), readings.pick(rows)
            taps_db = change[TAPS][own.monitor] if TAPS in change else 0
            predicted_db[rows] = self.monitors.read(change, own) - taps_db
        return predicted_db

    def misses(self, point: Point, readings: Readings) -> Float[np.ndarray, "rows channels"]:
        """Read less predicted, and NaN where nothing was read."""
        gains_db = self.monitor_gains_db(point)[self.member[readings.monitor]]
        return readings.value_db - self.predict(point.shared, readings) - gains_db

    def monitor_gains_db(self, point: Point) -> Float[np.ndarray, "members channels"]:
        weights = self.prior.combine(point)[:, self.prior.own]
        return np.einsum("mk,mkc->mc", weights, self.own_shapes)

    def slopes(
        self,
        weights: Weighting,
        readings: Readings,
        rows: np.ndarray,
        cotangents: Float[np.ndarray, "count channels"],
    ) -> Float[np.ndarray, "count size"]:
        """For each of some rows, the gradient of a weighted sum of its predictions."""
        slopes = np.zeros((len(rows), len(weights)))
        most = BATCH * max(_GRADIENT_VALUES // (BATCH * self.parts.band.size), 1)
        for moment, at in self._epochs(readings.moment[rows], most):
            change = self.change(weights, moment)
            found = dict(self.monitors.gradients(change, readings, rows[at], cotangents[at]))
            for key in change.keys() & self._room.keys():
                found[key] = found[key] * (change[key] != self._room[key]).all(0)
            taps = readings.monitor[rows[at], None] == np.arange(len(self.member))
            found[TAPS] = -(taps * cotangents[at].sum(1, keepdims=True))[..., None]
            for term, part in zip(self.terms, self.slices, strict=True):
                if term.since <= moment:
                    slopes[at, part] = _pulled(term, found)
        return slopes

    def normal(self, records: Records, coefficients: Weighting, noise: Noise) -> NormalEquations:
        """The vector is exact. The matrix is too, unless readings have to share gradients."""
        matrix, vector = np.zeros((len(coefficients),) * 2), np.zeros(len(coefficients))
        most = min(records.probes, (~np.isnan(records.readings.value_db)).sum(1).max(initial=1))
        for chunk in records.chunks(max(_ROWS_AT_ONCE // (most + 1), 1)):
            weights = self._residuals(chunk, coefficients, noise).weights(chunk.weight)
            rows, probes = _probes(weights, chunk)
            cotangents = np.vstack([probes, weights.weighted_residuals])
            rows = np.append(rows, np.arange(len(weights.weighted_residuals)))
            slopes = self.slopes(coefficients, chunk.readings, rows, cotangents)
            slopes[:, self.prior.own] = cotangents @ self.own_shapes[chunk.member].T
            probed = slopes[: len(probes)]
            matrix += probed.T @ probed
            vector += slopes[len(probes) :].sum(0)
        return np.column_stack([matrix, vector + matrix @ coefficients])

    def misfits(self, records: Records, coefficients: Weighting, noise: Noise) -> Iterator[Misfit]:
        mine = (np.arange(len(self.own_shapes)) == records.member)[:, None]
        count = np.full(len(self.position), _TYPICAL_READINGS / len(self.position))
        drifts = _TYPICAL_RECORDS * TYPICAL_RECORD_DB**2, np.full(2, _TYPICAL_RECORDS)
        parts = [Misfit(0.0, count * TYPICAL_DB**2, count, *drifts)]
        for chunk in records.chunks(_ROWS_AT_ONCE):
            parts.append(self._residuals(chunk, coefficients, noise).misfit(chunk.weight))
        cost, *sums = Misfit.total(parts)
        yield Misfit(cost, *(mine * values for values in sums))

    def groups(self, readings: Readings) -> Iterator[np.ndarray]:
        """The rows of each monitor in each state of the line."""
        for _, rows in self._epochs(readings.moment):
            monitor = readings.monitor[rows]
            yield from (rows[monitor == index] for index in np.unique(monitor))

    def _residuals(self, records: Records, coefficients: Weighting, noise: Noise) -> Residuals:
        readings, member = records.readings, records.member
        gain_db = coefficients[self.prior.own] @ self.own_shapes[member]
        miss_db = readings.value_db - self.predict(coefficients, readings) - gain_db
        return Residuals(miss_db, self.position, Noise(*(levels[member] for levels in noise)))

    def _epochs(
        self, moment: np.ndarray, most: int = MAX_VALUES
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The rows between each change of the line and the next, at most `most` at a time."""
        starts = np.unique([0, *(term.since for term in self.terms)])
        epoch = starts.searchsorted(moment, side="right") - 1
        for index in np.unique(epoch):
            rows = np.flatnonzero(epoch == index)
            for first in range(0, len(rows), most):
                yield starts[index], rows[first : first + most]


def effect(term: Term, weights: Weighting) -> Float[np.ndarray, "*batch members width"]:
    """What a term's own weights add to its target."""
    if term.shapes.ndim == 3:
        return np.tensordot(weights.astype(term.shapes.dtype), term.shapes, 1)
    return term.who.T @ (weights.reshape(*weights.shape[:-1], len(term.who), -1) @ term.shapes)


def _pulled(term: Term, gradients: Change) -> Float[np.ndarray, "count size"]:
    gradient = gradients[term.target]
    if term.instead:
        gradient = gradient - gradients[term.instead]
    shapes = term.shapes.astype(gradient.dtype, copy=False)
    if shapes.ndim == 3:
        return np.tensordot(gradient, shapes, ((1, 2), (1, 2)))
    used = shapes.any(0)
    grouped = term.who.astype(gradient.dtype) @ gradient[..., used]
    return (grouped.reshape(-1, used.sum()) @ shapes[:, used].T).reshape(len(gradient), -1)


def _probes(weights: Weights, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """Cotangents, and the row of each, whose outer products sum to the rows' inverse covariances.

    Where readings share a cotangent they enter it with random signs, so the sum holds on average.
    The signs follow from the record alone, so that parts of the records add up to the whole.
    """
    seen = weights.precision > 0
    rank, count = seen.cumsum(1) - 1, np.minimum(seen.sum(1), records.probes)
    rows = np.repeat(np.arange(len(seen)), count)
    number = np.arange(len(rows)) - np.repeat(count.cumsum() - count, count)
    record = records.readings.record[rows, None]
    signs = 1 - 2 * _SIGNS[(record * _SIGN_STRIDE + np.arange(seen.shape[1])) % len(_SIGNS)]
    picks = signs * (seen[rows] & (rank[rows] % records.probes == number[:, None]))
    return rows, weights.colored(rows, picks)


_SIGNS = np.random.default_rng(0).integers(2, size=65_537)
_SIGN_STRIDE = 1009
