"""Intervals for mean errors, and for the ratio of two that were taken on the same records.

Readings of one loading go together, and so do those of one fold, whose models were fitted once.
So the variance of a figure's logarithm is the sum of its cluster-robust variances by loading and
by fold, with Satterthwaite's degrees of freedom.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

CONFIDENCE = 0.95
"""The conventional level."""
_TINY = 1e-30
"""A floor that keeps divisions finite."""
_WIDEST_LOG = 20.0
"""A bound on an interval's logarithmic width, which keeps it finite."""

PerRecord = Float[np.ndarray, " records"]
Clusterings = Sequence[Int[np.ndarray, " records"]]


class Interval(NamedTuple):
    """A figure with its 95% confidence interval.

    Attributes:
        value: The figure.
        low: The interval's lower end, or NaN if the records are too few to give one.
        high: Its upper end, or NaN.
    """

    value: float
    low: float
    high: float


class RecordMean(NamedTuple):
    """A mean over readings, kept by record. A record that was not scored has a count of 0."""

    sums: PerRecord
    counts: PerRecord

    @property
    def value(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    @property
    def influence(self) -> PerRecord:
        """Each record's first-order effect on the logarithm of the mean."""
        return self.sums / max(self.sums.sum(), _TINY) - self.counts / self.counts.sum()

    def only(self, kept: np.ndarray) -> "RecordMean":
        """The mean over the records marked in `kept`."""
        return RecordMean(self.sums * kept, self.counts * kept)


def mean_interval(mean: RecordMean, clusterings: Clusterings) -> Interval:
    """A mean with its interval. Each clustering labels the records whose errors go together."""
    return _interval(mean.value, mean.influence, mean.counts > 0, clusterings)


def ratio_interval(first: RecordMean, second: RecordMean, clusterings: Clusterings) -> Interval:
    """The first mean over the second, on the records that both scored."""
    shared = (first.counts > 0) & (second.counts > 0)
    if not shared.any():
        return Interval(np.nan, np.nan, np.nan)
    first, second = first.only(shared), second.only(shared)
    ratio = first.value / max(second.value, _TINY)
    return _interval(ratio, first.influence - second.influence, shared, clusterings)


def _interval(
    value: float, influence: PerRecord, scored: np.ndarray, clusterings: Clusterings
) -> Interval:
    """Student's interval on the logarithm of a value, from each record's influence on it."""
    variances, freedoms = [], []
    for labels in clusterings:
        cluster_sums = np.bincount(
            np.unique(labels[scored], return_inverse=True)[1], influence[scored]
        )
        if len(cluster_sums) > 1:
            variances.append(
                cluster_sums @ cluster_sums * len(cluster_sums) / (len(cluster_sums) - 1) + _TINY
            )
            freedoms.append(len(cluster_sums) - 1)
    if not variances:
        return Interval(value, np.nan, np.nan)
    variance = sum(variances)
    freedom = min(variance**2 / np.sum(np.square(variances) / freedoms), max(freedoms))
    factor = np.exp(min(stdtrit(freedom, (1 + CONFIDENCE) / 2) * variance**0.5, _WIDEST_LOG))
    return Interval(value, float(value / factor), float(value * factor))
