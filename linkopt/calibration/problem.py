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
from linkopt.calibration.launches import LaunchScatter
from linkopt.calibration.monitors import BATCH, LAUNCH, Correction, MonitorModel
from linkopt.calibration.priors import monitor_gain_shapes
from linkopt.calibration.terms import FACTOR_BOUNDS, LAUNCH_NOISE, TAPS, LinkStructure, Term
from linkopt.telemetry.readings import MAX_VALUES, Quantity, Readings, Telemetry

TYPICAL_NOISE_DB, _TYPICAL_DRIFT_DB = 0.05, np.array([0.07, 0.025])
"""The prior guess at a monitor's noise per channel, and at its drift in level and slope from record
to record. Chosen as typical of a channel monitor."""
_RATIO_DRIFT_SHARE = 0.3
"""Each GSNR comes from a receiver of its own, so they share only the line's drift. Chosen."""
_PRIOR_READINGS, _PRIOR_RECORDS = 2, 12
"""Those guesses count as this many readings and records. Chosen: one spectrum shows the noise, but
a few records cannot tell drift from a response of the line."""
_REPEAT_READINGS = 10
"""The scatter among repeats counts as this many readings of each channel. Chosen so that it sets
the noise of a few launches, and the model's own misfit that of many."""
NOW = 0
"""The number of the line's present state. In pooled readings, `time_index` holds such numbers."""
_NEGLIGIBLE_DB = 1e-3
"""The prior standard deviation of a weight that is to stay at 0. The solver cannot take 0."""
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
        error_db: The standard error of each pooled value, or NaN. It tells noise from fixed errors.
        probes: The most gradients to compute for a row. Channels beyond that number share them.
    """

    member: int
    readings: Readings
    weight: Float[np.ndarray, " rows"]
    error_db: Float[np.ndarray, "all_rows channels"]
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
        scatter: How the launches that were read differ from each other.
        slices: Where each term's weights lie among the coefficients.
        member: The member that each monitor belongs to.
        own_shapes: For each member, the basis of its own gain, (shapes, channels).
        position: Each channel's position in the band, from -1 to 1.
    """

    def __init__(
        self,
        model: MonitorModel,
        line: LinkStructure,
        telemetry: Telemetry,
        terms: Sequence[Term],
        scatter: LaunchScatter,
    ) -> None:
        self.scatter = scatter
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
        self._typical_drifts_db = [
            _TYPICAL_DRIFT_DB * (_RATIO_DRIFT_SHARE if quantity is Quantity.GSNR else 1)
            for _, quantity in members
        ]
        ends = np.cumsum([len(self._own_group), *(term.size for term in terms)]).tolist()
        self.slices = list(map(slice, ends, ends[1:]))
        channel_thz = telemetry.link.frequency_thz
        width_thz = max(np.ptp(channel_thz), 1)
        self.position = (2 * channel_thz - channel_thz[0] - channel_thz[-1]) / width_thz

    def with_terms(self, terms: Sequence[Term]) -> "LineProblem":
        """The problem of the same readings with other terms."""
        return LineProblem(self.model, self.line, self.telemetry, terms, self.scatter)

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
        default = Scales(per_weight(_NEGLIGIBLE_DB, [1.0] * len(sizes)), np.ones(own))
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

    def correction(self, weights: Coefficients, state: int | None = NOW) -> Correction:
        """What the weights add to the link in one of its states, or with None in all of them."""
        correction = self.linear_correction(weights, state)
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
        self, weights: Coefficients, state: int | None = NOW
    ) -> dict[Hashable, np.ndarray]:
        """Like `correction`, but with no bounds on the factors, so that it suits errors too."""
        correction: dict[Hashable, np.ndarray] = {}
        for term, part in self.term_slices():
            if term.state in (None, state):
                added = term.effect(weights[..., part])
                correction[term.target] = correction.get(term.target, 0) + added
                if term.taken_from:
                    correction[term.taken_from] = correction[term.taken_from] - added
        return correction

    def predict(
        self, weights: Coefficients, readings: Readings
    ) -> Float[np.ndarray, "rows channels"]:
        """What the monitors would read, with their taps but without their own gains per channel."""
        predicted_db = np.empty(readings.value_db.shape)
        for state, rows in _by_state(readings.time_index):
            correction = self.correction(weights, state)
            own, _ = self.denoised(readings.pick(rows), correction)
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
        for state, at, by_target in self.gradients(weights, readings, rows, cotangents):
            for term, part in self.term_slices():
                if term.state in (None, state):
                    by_weight[at, part] = term.pull_back(by_target)
        return by_weight

    def gradients(
        self,
        weights: Coefficients,
        readings: Readings,
        rows: np.ndarray,
        cotangents: Float[np.ndarray, "count channels"],
    ) -> Iterator[tuple[int, np.ndarray, Correction]]:
        """The same gradients by the targets, in parts: a state, some of `rows`, and theirs."""
        most = BATCH * max(_GRADIENT_VALUES // (BATCH * self.line.band.size), 1)
        for state, at in _by_state(readings.time_index[rows], most):
            correction = self.correction(weights, state)
            own, scores = self.denoised(readings.pick(rows[at]), correction)
            by_target = dict(self.model.gradients(correction, own, cotangents[at]))
            for key in correction.keys() & self._factor_bounds.keys():
                within_bounds = (correction[key] != self._factor_bounds[key]).all(0)
                by_target[key] = by_target[key] * within_bounds
            taps = own.monitor[:, None] == np.arange(len(self.member))
            by_target[TAPS] = -(taps * cotangents[at].sum(1, keepdims=True))[..., None]
            by_target[LAUNCH_NOISE] = -(by_target[LAUNCH] * scores[:, None]).sum(-1, keepdims=True)
            yield state, at, by_target

    def denoised(self, readings: Readings, correction: Correction) -> tuple[Readings, np.ndarray]:
        """The rows with their expected true launches, and the `scores` of the launches read."""
        scores = self.scatter.scores(readings.launch_dbm, readings.lit)
        noise_db = correction.get(LAUNCH_NOISE, 0) * scores
        return readings._replace(launch_dbm=readings.launch_dbm - noise_db), scores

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

        The sums start from a few imagined readings of typical noise, which act as its prior, and
        from the scatter of repeated readings.
        """
        is_member = (np.arange(len(self.own_shapes)) == records.member)[:, None]
        count = np.full(len(self.position), _PRIOR_READINGS / len(self.position))
        drifts = (
            _PRIOR_RECORDS * self._typical_drifts_db[records.member] ** 2,
            np.full(2, _PRIOR_RECORDS),
        )
        pooled = np.isfinite(records.error_db).sum(0)
        shown = _REPEAT_READINGS * pooled / max(len(records.error_db), 1)
        shown_db2 = shown * np.nansum(records.error_db**2, 0) / pooled.clip(1)
        parts = [Misfit(0.0, count * TYPICAL_NOISE_DB**2 + shown_db2, count + shown, *drifts)]
        for chunk in records.chunks(_ROWS_AT_ONCE):
            parts.append(self._residuals(chunk, coefficients, noise).misfit(chunk.weight))
        cost, *sums = Misfit.total(parts)
        yield Misfit(cost, *(is_member * values for values in sums))

    def comparable_rows(self, readings: Readings) -> Iterator[np.ndarray]:
        """The indices of the rows, in sets that share a monitor and a state of the line."""
        for _, rows in _by_state(readings.time_index):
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


def _by_state(states: np.ndarray, most: int = MAX_VALUES) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each state of the line and its rows, at most `most` of them at a time."""
    for state in np.unique(states).tolist():
        rows = np.flatnonzero(states == state)
        for first in range(0, len(rows), most):
            yield state, rows[first : first + most]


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
