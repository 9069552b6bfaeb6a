"""The noise of measured spectra.

A reading's error is its own noise, with heavy tails, plus an offset and a slope that its whole
record shares.
"""

from typing import NamedTuple

import numpy as np

HUBER = 2.5
"""Beyond this many standard deviations a reading pulls no harder."""
_LEAST_DB = 0.003


class Noise(NamedTuple):
    channel_db: np.ndarray
    """The standard deviation of one reading, per channel."""
    record_db: np.ndarray
    """Those of a record's offset, and of its slope from the center of the band to an edge."""


class Misfit(NamedTuple):
    """Sums over records. They add field by field."""

    cost: float
    """Twice the negative log-likelihood, less a constant."""
    own_db2: np.ndarray
    readings: np.ndarray
    shared_db2: np.ndarray
    records: np.ndarray

    def noise(self, determined: float) -> Noise:
        """The noise that the misfit shows, where the fit has used up `determined` readings."""
        total = self.readings.sum()
        mean_db2 = self.own_db2.sum() / total
        channel_db2 = (self.own_db2 + 20 * mean_db2) / (self.readings + 20)
        channel_db2 /= 1 - min(determined / total, 0.8)
        record_db2 = (self.shared_db2 + mean_db2) / (self.records + 1)
        return Noise(*(np.sqrt(x + _LEAST_DB**2) for x in (channel_db2, record_db2)))


class Residuals:
    """Residuals, (records, channels) with NaN where unread, split into own and shared parts."""

    def __init__(self, residual_db: np.ndarray, position: np.ndarray, noise: Noise) -> None:
        self.noise, self.seen = noise, ~np.isnan(residual_db)
        self.total_db = np.where(self.seen, residual_db, 0)
        self.shapes = np.stack([np.ones_like(position), position])
        self._products = (self.shapes[:, None] * self.shapes).reshape(4, -1)
        self._precision = self.seen / noise.channel_db**2
        self._covariance = self.shared_covariance(self._precision)
        pulls = (self._precision * self.total_db) @ self.shapes.T
        self.shared_db = np.einsum("nij,nj->ni", self._covariance, pulls)
        self.own_db = self.seen * (self.total_db - self.shared_db @ self.shapes)

    def shared_covariance(self, precision: np.ndarray) -> np.ndarray:
        """What remains unknown of each record's offset and slope, (records, 2, 2)."""
        overlap = (precision @ self._products.T).reshape(-1, 2, 2)
        return np.linalg.inv(overlap + np.diag(self.noise.record_db**-2))

    def robust_precision(self) -> np.ndarray:
        """Each reading's precision, lowered for outliers."""
        return self._precision / np.maximum(
            np.abs(self.own_db) / (HUBER * self.noise.channel_db), 1
        )

    def misfit(self, weight: np.ndarray) -> Misfit:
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
