"""A line's readings as a problem for the Bayesian least squares of `edfa_jax.inference`.

That solver fits weights that are shared by several members, and a few weights that are each
member's own. Here the shared weights are those of the prior's terms, which describe the line. Each
channel monitor is a member, with its own noise and its own gain per channel. The total powers are
one more member, and so are the OSNRs and the GSNRs.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.inference.noise import Misfit, Noise, Residuals, Weights
from edfa_jax.inference.posterior import NormalEquations
from edfa_jax.inference.prior import Point, Prior, Scales
from linkopt.calibration.monitors import BATCH, Correction, MonitorModel
from linkopt.calibration.priors import (
    FACTOR_BOUNDS,
    NEGLIGIBLE_DB,
    TAPS,
    LinkStructure,
    Term,
    monitor_gain_shapes,
)
from linkopt.telemetry.readings import MAX_VALUES, Quantity, Readings, Telemetry

TYPICAL_NOISE_DB, _TYPICAL_DRIFT_DB = 0.05, np.array([0.07, 0.025])
"""The prior guess at a monitor's noise per channel, and at its drift in level and slope from record
to record. Chosen as typical of a channel monitor."""
_PRIOR_READINGS, _PRIOR_RECORDS = 2, 12
"""Those guesses count as this many readings and records. Chosen: one spectrum shows the noise, but
a few records cannot tell drift from a response of the line."""
_ROWS_AT_ONCE = 512
"""The rows that are predicted or differentiated at a time. Chosen to bound the memory."""
_GRADIENT_VALUES = 1_000_000
"""The most rows times elements times bins whose gradients are held at once. Chosen likewise."""
_SIGNS, _SIGN_STRIDE = np.random.default_rng(0).integers(2, size=65_537), 1009
"""A fixed table of random bits, and how far apart two records start in it. Both sizes are prime, so
that the records start at different entries."""

Coefficients = Float[np.ndarray, "*batch size"]
"""A member's own weights, followed by the weights of each term."""
ResidualsDb = Float[np.ndarray, "rows channels"]
"""What was read less what was predicted. It is NaN where nothing was read."""


class MemberReadings(NamedTuple):
    """One member's readings, as the solver passes them to `LineProblem`.

    Attributes:
        member: The member's index.
        readings: Its rows.
        weight: How much each row counts, which is 1 for an independent one.
        probes: The most gradients to compute for a row. Channels beyond that number share them.
    """

    member: int
    readings: Readings
    weight: Float[np.ndarray, " rows"]
    probes: int

    def pick(self, rows: np.ndarray | slice) -> "MemberReadings":
        """Some of the rows, by their indices, a mask or a slice."""
        return self._replace(readings=self.readings.pick(rows), weight=self.weight[rows])

    def chunks(self, size: int) -> Iterator["MemberReadings"]:
        """All the rows, `size` at a time."""
        return (self.pick(slice(at, at + size)) for at in range(0, self.readings.size, size))


class LineProblem:
    """The readings as a function of the terms' weights. It is a `LeastSquaresProblem`.

    Attributes:
        model: Predicts the readings under a correction.
        line: The link's elements by their kind.
        telemetry: The readings and their monitors.
        terms: The corrections that are fitted.
        slices: Where each term's weights lie among the coefficients.
        member: The member that each monitor belongs to.
        own_shapes: For each member, the basis of its own gain, (shapes, channels).
        position: Each channel's position in the band, from -1 to 1.
    """

    def __init__(
        self, model: MonitorModel, line: LinkStructure, telemetry: Telemetry, terms: Sequence[Term]
    ) -> None:
        self.model, self.line, self.telemetry, self.terms = model, line, telemetry, list(terms)
        kinds = [
            monitor[:2] if monitor.quantity is Quantity.SPECTRUM else (-1, monitor.quantity)
            for monitor in telemetry.monitors
        ]
        members = list(dict.fromkeys(kinds))
        self.member: Int[np.ndarray, " monitors"] = np.array(list(map(members.index, kinds)))
        shapes = [monitor_gain_shapes(line, element) for element, _ in members]
        self._own_group = shapes[0][1]
        self.own_shapes = [
            own * (quantity is Quantity.SPECTRUM)
            for (own, _), (_, quantity) in zip(shapes, members, strict=True)
        ]
        ends = np.cumsum([len(self._own_group), *(term.size for term in terms)]).tolist()
        self.slices = list(map(slice, ends, ends[1:]))
        channel_thz = telemetry.link.frequency_thz
        width_thz = max(np.ptp(channel_thz), 1)
        self.position = (2 * channel_thz - channel_thz[0] - channel_thz[-1]) / width_thz

    def with_terms(self, terms: Sequence[Term]) -> "LineProblem":
        """The problem of the same readings with other terms."""
        return LineProblem(self.model, self.line, self.telemetry, terms)

    def term_slices(self) -> Iterator[tuple[Term, slice]]:
        """Each term, with the slice of the coefficients that holds its weights."""
        return zip(self.terms, self.slices, strict=True)

    @cached_property
    def prior(self) -> Prior:
        """The prior on the coefficients. The solver revises the width of each term separately."""
        own, sizes = len(self._own_group), [term.size for term in self.terms]

        def per_weight(for_own: float, for_terms: Sequence[float]) -> np.ndarray:
            """Repeat one value over a member's own weights, and one over each term's."""
            return np.repeat([for_own, *for_terms], [own, *sizes])

        group = np.append(self._own_group, np.repeat(2 + np.arange(len(sizes)), sizes))
        default = Scales(per_weight(NEGLIGIBLE_DB, [1.0] * len(sizes)), np.ones(own))
        least = per_weight(1, [float(not term.shrinks) for term in self.terms])
        most = per_weight(1, [term.max_growth for term in self.terms])
        anchor = per_weight(1, [term.anchor for term in self.terms])
        return Prior(group, np.arange(own), default, anchor, least, most)

    def uniform_noise(self, channel_db: float, record_db: np.ndarray) -> Noise:
        """Noise that is the same for all members and channels."""
        count = len(self.own_shapes)
        return Noise(
            np.full((count, len(self.position)), channel_db), np.tile(record_db, (count, 1))
        )

    def correction(self, weights: Coefficients, time_index: float = np.inf) -> Correction:
        """What the weights add to the link at some time, by default the latest."""
        correction = self.linear_correction(weights, time_index)
        for key in correction.keys() & self._factor_bounds.keys():
            correction[key] = correction[key].clip(*self._factor_bounds[key])
        return correction

    @cached_property
    def _factor_bounds(self) -> dict[Hashable, np.ndarray]:
        """The least and the most that may be added to each factor, (2, elements, 1)."""
        return {
            key: np.array(
                [[[bound - own.get(key, 1)] for own in self.line.numbers] for bound in bounds]
            )
            for key, bounds in FACTOR_BOUNDS.items()
        }

    def linear_correction(
        self, weights: Coefficients, time_index: float = np.inf
    ) -> dict[Hashable, np.ndarray]:
        """Like `correction`, but with no bounds on the factors, so that it suits errors too."""
        correction: dict[Hashable, np.ndarray] = {}
        for term, part in self.term_slices():
            if term.since <= time_index:
                added = term_effect(term, weights[..., part])
                correction[term.target] = correction.get(term.target, 0) + added
                if term.taken_from:
                    correction[term.taken_from] = correction[term.taken_from] - added
        return correction

    def predict(
        self, weights: Coefficients, readings: Readings
    ) -> Float[np.ndarray, "rows channels"]:
        """What the monitors would read, with their taps but without their own gains per channel."""
        predicted_db = np.empty(readings.value_db.shape)
        for since, rows in self._epochs(readings.time_index):
            correction, own = self.correction(weights, since), readings.pick(rows)
            taps_db = correction[TAPS][own.monitor] if TAPS in correction else 0
            predicted_db[rows] = self.model.predict(correction, own) - taps_db
        return predicted_db

    def residuals_db(self, point: Point, readings: Readings) -> ResidualsDb:
        """What was read less what a fit predicts, with the monitors' own gains."""
        gains_db = self.monitor_gains_db(point)[self.member[readings.monitor]]
        return readings.value_db - self.predict(point.shared, readings) - gains_db

    def monitor_gains_db(self, point: Point) -> Float[np.ndarray, "members channels"]:
        """Each member's own gain per channel under a fit."""
        weights = self.prior.combine(point)[:, self.prior.own]
        return np.einsum("mk,mkc->mc", weights, self.own_shapes)

    def vjp(
        self,
        weights: Coefficients,
        readings: Readings,
        rows: np.ndarray,
        cotangents: Float[np.ndarray, "count channels"],
    ) -> Float[np.ndarray, "count size"]:
        """For each of `rows`, the gradient of `cotangent @ prediction` by the terms' weights."""
        by_weight = np.zeros((len(rows), len(weights)))
        most = BATCH * max(_GRADIENT_VALUES // (BATCH * self.line.band.size), 1)
        for since, at in self._epochs(readings.time_index[rows], most):
            correction = self.correction(weights, since)
            by_target = dict(self.model.gradients(correction, readings, rows[at], cotangents[at]))
            for key in correction.keys() & self._factor_bounds.keys():
                within_bounds = (correction[key] != self._factor_bounds[key]).all(0)
                by_target[key] = by_target[key] * within_bounds
            taps = readings.monitor[rows[at], None] == np.arange(len(self.member))
            by_target[TAPS] = -(taps * cotangents[at].sum(1, keepdims=True))[..., None]
            for term, part in self.term_slices():
                if term.since <= since:
                    by_weight[at, part] = _term_vjp(term, by_target)
        return by_weight

    def normal(
        self, records: MemberReadings, coefficients: Coefficients, noise: Noise
    ) -> NormalEquations:
        """One member's normal equations, linearized about `coefficients`.

        The vector is exact. The matrix is a random estimate where channels share their gradients.
        """
        matrix, vector = np.zeros((len(coefficients),) * 2), np.zeros(len(coefficients))
        most = min(records.probes, (~np.isnan(records.readings.value_db)).sum(1).max(initial=1))
        for chunk in records.chunks(max(_ROWS_AT_ONCE // (most + 1), 1)):
            weights = self._residuals(chunk, coefficients, noise).weights(chunk.weight)
            rows, probes = _probes(weights, chunk)
            cotangents = np.vstack([probes, weights.weighted_residuals])
            rows = np.append(rows, np.arange(len(weights.weighted_residuals)))
            gradients = self.vjp(coefficients, chunk.readings, rows, cotangents)
            gradients[:, self.prior.own] = cotangents @ self.own_shapes[chunk.member].T
            probed = gradients[: len(probes)]
            matrix += probed.T @ probed
            vector += gradients[len(probes) :].sum(0)
        return np.column_stack([matrix, vector + matrix @ coefficients])

    def misfits(
        self, records: MemberReadings, coefficients: Coefficients, noise: Noise
    ) -> Iterator[Misfit]:
        """One member's cost, and the sums that its noise is estimated from.

        The sums start from a few imagined readings of typical noise, which act as its prior.
        """
        is_member = (np.arange(len(self.own_shapes)) == records.member)[:, None]
        count = np.full(len(self.position), _PRIOR_READINGS / len(self.position))
        drifts = _PRIOR_RECORDS * _TYPICAL_DRIFT_DB**2, np.full(2, _PRIOR_RECORDS)
        parts = [Misfit(0.0, count * TYPICAL_NOISE_DB**2, count, *drifts)]
        for chunk in records.chunks(_ROWS_AT_ONCE):
            parts.append(self._residuals(chunk, coefficients, noise).misfit(chunk.weight))
        cost, *sums = Misfit.total(parts)
        yield Misfit(cost, *(is_member * values for values in sums))

    def comparable_rows(self, readings: Readings) -> Iterator[np.ndarray]:
        """The indices of the rows, in sets that share a monitor and a state of the line."""
        for _, rows in self._epochs(readings.time_index):
            monitor = readings.monitor[rows]
            yield from (rows[monitor == index] for index in np.unique(monitor))

    def _residuals(
        self, records: MemberReadings, coefficients: Coefficients, noise: Noise
    ) -> Residuals:
        """One member's residuals, together with the noise that weights them."""
        readings, member = records.readings, records.member
        gain_db = coefficients[self.prior.own] @ self.own_shapes[member]
        residual_db = readings.value_db - self.predict(coefficients, readings) - gain_db
        return Residuals(residual_db, self.position, Noise(*(levels[member] for levels in noise)))

    def _epochs(
        self, time_index: np.ndarray, most: int = MAX_VALUES
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Split rows at the times when the line changed.

        Yields the time index at which a state began, and its rows, at most `most` at a time.
        """
        starts = np.unique([0, *(term.since for term in self.terms)])
        epoch = starts.searchsorted(time_index, side="right") - 1
        for index in np.unique(epoch):
            rows = np.flatnonzero(epoch == index)
            for first in range(0, len(rows), most):
                yield starts[index], rows[first : first + most]


def term_effect(term: Term, weights: Coefficients) -> Float[np.ndarray, "*batch members width"]:
    """What a term adds to each member of its target, given that term's own weights.

    The members are the target's elements, units or monitors, and the width is the length of one
    member's correction, such as its number of channels.
    """
    if term.shapes.ndim == 3:  # Each weight has its own shape over all the members.
        return np.tensordot(weights.astype(term.shapes.dtype), term.shapes, 1)
    by_group = weights.reshape(*weights.shape[:-1], len(term.groups), -1)
    return term.groups.T @ (by_group @ term.shapes)


def _term_vjp(term: Term, gradients: Correction) -> Float[np.ndarray, "count size"]:
    """Turn gradients by a term's target into gradients by its weights. See `term_effect`."""
    gradient = gradients[term.target]
    if term.taken_from:
        gradient = gradient - gradients[term.taken_from]
    shapes = term.shapes.astype(gradient.dtype, copy=False)
    if shapes.ndim == 3:
        return np.tensordot(gradient, shapes, ((1, 2), (1, 2)))
    used = shapes.any(0)
    grouped = term.groups.astype(gradient.dtype) @ gradient[..., used]
    return (grouped.reshape(-1, used.sum()) @ shapes[:, used].T).reshape(len(gradient), -1)


def _probes(weights: Weights, records: MemberReadings) -> tuple[np.ndarray, np.ndarray]:
    """Cotangents from whose gradients the normal matrix is built, with no whole Jacobian.

    The outer products of a row's cotangents sum to its inverse covariance. Channels that share a
    cotangent enter it with random signs, so the sum then holds on average, as in Hutchinson's
    estimator. The signs depend on the record alone, so that cross-validation can subtract a fold.

    Returns:
        The row of each cotangent, and the cotangents as (count, channels).
    """
    seen = weights.precision > 0
    rank, count = seen.cumsum(1) - 1, np.minimum(seen.sum(1), records.probes)
    rows = np.repeat(np.arange(len(seen)), count)
    number = np.arange(len(rows)) - np.repeat(count.cumsum() - count, count)
    record = records.readings.record[rows, None]
    signs = 1 - 2 * _SIGNS[(record * _SIGN_STRIDE + np.arange(seen.shape[1])) % len(_SIGNS)]
    picks = signs * (seen[rows] & (rank[rows] % records.probes == number[:, None]))
    return rows, weights.colored(rows, picks)
