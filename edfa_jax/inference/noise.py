"""The noise of readings that come in records.

A reading's error is its own noise, with heavy tails, plus an offset and a slope that its whole
record shares. `Noise` and `Misfit` may have a leading axis over kinds of record.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.posterior import NormalEquations

HUBER = 2.5
"""The threshold of Huber's loss, in standard deviations. Beyond it a reading's cost grows only
linearly. A judgment: about 1% of Gaussian readings lie beyond it."""
_SAME_NOISE = 0.03
"""Two estimates of the noise agree if they differ by less than this share. A judgment: a closer
match costs iterations, and hardly moves the fit."""
_LEAST_DB = 0.003
"""A floor on the noise, so that exact data gets finite weights. A judgment: below that of any
bench."""
_NO_READINGS = 1e-9
"""Stands for a count of 0, as of the noise figures of a unit that was adapted without any."""
_POOLED_READINGS = 20
"""A channel's noise is drawn toward that of all channels, as by this many readings. A judgment: it
keeps a channel that was seldom read from seeming exact."""
_MOST_USED = 0.8
"""The noise is corrected for the degrees of freedom that a fit uses up, but for at most this share
of the readings. A judgment: it keeps the correction finite with very few readings."""
_RECORD_WEIGHT = 3
"""How much more a record's offset or slope counts than one reading, when estimates are compared. A
judgment: they are shared by many readings."""


class Noise(NamedTuple):
    """The standard deviations of the readings' errors."""

    channel_db: Float[np.ndarray, "*kinds channels"]
    """The standard deviation of one reading."""
    record_db: Float[np.ndarray, "*kinds 2"]
    """Those of a record's offset, and of its slope from the center of the band to an edge."""

    def scaled(self, factor: float) -> "Noise":
        """All of them times a factor."""
        return Noise(factor * self.channel_db, factor * self.record_db)

    def agrees_with(self, other: "Noise") -> bool:
        """Whether two estimates are so close that the iteration may stop."""
        return np.allclose(self._levels_db(), other._levels_db(), rtol=_SAME_NOISE)

    def damped(self, last: "Noise", earlier: "Noise") -> "Noise":
        """This estimate or, if it swings back from `last` toward `earlier`, the swing's middle."""
        forth, back = (abs(np.log(self._levels_db() / x._levels_db())) for x in (last, earlier))
        if back.max() >= forth.max():
            return self
        return Noise(*(np.sqrt(own * other) for own, other in zip(self, last, strict=True)))

    def _levels_db(self) -> np.ndarray:
        """The few numbers by which two estimates are compared."""
        own_db = self.channel_db.mean(-1, keepdims=True)
        return np.append(own_db, np.hypot(own_db, _RECORD_WEIGHT * self.record_db))


class Misfit(NamedTuple):
    """Sums over records' residuals, from which their cost and their noise follow.

    Attributes:
        cost: Twice the negative log-likelihood, less a constant.
        own_db2: The squares of each channel's own errors.
        readings: Their degrees of freedom.
        shared_db2: The expected squares of the records' offsets and slopes.
        records: How many records those were summed over.
    """

    cost: float
    own_db2: Float[np.ndarray, "*kinds channels"]
    readings: Float[np.ndarray, "*kinds channels"]
    shared_db2: Float[np.ndarray, "*kinds 2"]
    records: Float[np.ndarray, "*kinds 2"]

    @classmethod
    def total(cls, parts: Iterable["Misfit"]) -> "Misfit":
        """The misfit of several sets of records together."""
        return cls._make(map(sum, zip(*parts, strict=True)))

    def noise(self, determined: float) -> Noise:
        """The noise that the misfit shows, where the fit has used up `determined` readings."""
        mean_db2 = self.own_db2.sum(-1, keepdims=True) / np.maximum(
            self.readings.sum(-1, keepdims=True), _NO_READINGS
        )
        pooled_db2 = self.own_db2 + _POOLED_READINGS * mean_db2
        channel_db2 = pooled_db2 / (self.readings + _POOLED_READINGS)
        channel_db2 /= 1 - min(determined / max(self.readings.sum(), _NO_READINGS), _MOST_USED)
        record_db2 = (self.shared_db2 + mean_db2) / (self.records + 1)
        return Noise(*(np.sqrt(x + _LEAST_DB**2) for x in (channel_db2, record_db2)))


class Weights(NamedTuple):
    """The inverse covariance of each record's readings: a diagonal, less two outer products."""

    precision: Float[np.ndarray, "records channels"]
    shared: Float[np.ndarray, "2 records channels"]
    weighted_residuals: Float[np.ndarray, "records channels"]
    """The inverse covariance times the residuals."""

    def colored(
        self, rows: np.ndarray, white: Float[np.ndarray, "count channels"]
    ) -> Float[np.ndarray, "count channels"]:
        """Each vector times a square root of the inverse covariance of its record in `rows`."""
        root = np.sqrt(self.precision)
        shared = (self.shared / np.where(root > 0, root, 1)).swapaxes(0, 1)
        absorbed, axes = np.linalg.eigh(shared @ shared.swapaxes(1, 2))
        shared = (axes.swapaxes(1, 2) @ shared)[rows]
        projections = (shared * white[:, None]).sum(-1) / (1 + np.sqrt((1 - absorbed).clip(0)))[
            rows
        ]
        return root[rows] * (white - (projections[..., None] * shared).sum(1))

    def normal(
        self,
        slopes: Float[np.ndarray, "records channels size"],
        about: Float[np.ndarray, " size"],
    ) -> NormalEquations:
        """The normal equations, where the model's Jacobian about a point is at hand."""
        seen = self.precision > 0
        rows = slopes[seen] * np.sqrt(self.precision[seen])[:, None]
        absorbed = (self.shared.swapaxes(0, 1) @ slopes).reshape(-1, len(about))
        matrix = rows.T @ rows - absorbed.T @ absorbed
        vector = (self.weighted_residuals / np.sqrt(np.where(seen, self.precision, 1)))[seen] @ rows
        return np.column_stack([matrix, vector + matrix @ about])


class Residuals:
    """Residuals, split into each reading's own error and its record's offset and slope.

    Args:
        residual_db: Measured less modeled, with NaN where unread.
        position: Each channel's place in the band, from -1 to 1.
        noise: The noise of this kind of record.
    """

    def __init__(
        self,
        residual_db: Float[np.ndarray, "records channels"],
        position: Float[np.ndarray, " channels"],
        noise: Noise,
    ) -> None:
        self.noise, self.seen = noise, ~np.isnan(residual_db)
        self.total_db = np.where(self.seen, residual_db, 0)
        self.shapes = np.stack([np.ones_like(position), position])
        self._products = (self.shapes[:, None] * self.shapes).reshape(4, -1)
        self._precision = self.seen / noise.channel_db**2
        self._covariance = self._shared_covariance(self._precision)
        projections = (self._precision * self.total_db) @ self.shapes.T
        self.shared_db = np.einsum("nij,nj->ni", self._covariance, projections)
        self.own_db = self.seen * (self.total_db - self.shared_db @ self.shapes)

    def weights(self, weight: Float[np.ndarray, " records"]) -> Weights:
        """The weights of least squares, given how much each record counts.

        Outliers are weighted down as Huber's loss asks, and each record's offset and slope are
        integrated out.
        """
        excess = np.abs(self.own_db) / (HUBER * self.noise.channel_db)
        precision = self._precision / np.maximum(excess, 1)
        root = np.linalg.cholesky(self._shared_covariance(precision) / weight[:, None, None])
        precision *= weight[:, None]
        shared = precision * np.einsum("nij,ic->jnc", root, self.shapes)
        shared_db = (shared * self.total_db).sum(-1, keepdims=True)
        return Weights(precision, shared, precision * self.total_db - (shared * shared_db).sum(0))

    def misfit(self, weight: Float[np.ndarray, " records"]) -> Misfit:
        """The sums of these records, given how much each counts."""
        size_db = np.abs(self.own_db)
        own_db2 = size_db**2 - np.maximum(size_db - HUBER * self.noise.channel_db, 0) ** 2
        shared_db2 = self.shared_db**2
        costs = own_db2 @ self.noise.channel_db**-2 + shared_db2 @ self.noise.record_db**-2
        leverage = self._precision * (self._covariance.reshape(-1, 4) @ self._products)
        unknown_db2 = np.diagonal(self._covariance, axis1=1, axis2=2)
        return Misfit(
            weight @ costs,
            own_db2.sum(0),
            (self.seen - leverage).sum(0),
            (shared_db2 + unknown_db2).sum(0),
            np.full(2, len(weight)),
        )

    def _shared_covariance(self, precision: np.ndarray) -> Float[np.ndarray, "records 2 2"]:
        """The posterior covariance of each record's offset and slope."""
        overlap = (precision @ self._products.T).reshape(-1, 2, 2)
        return np.linalg.inv(overlap + np.diag(self.noise.record_db**-2))
