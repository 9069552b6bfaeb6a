"""Gauss-Newton with Gaussian priors whose sizes, like the noise, are inferred from the readings.

The sizes follow MacKay's evidence updates (Neural Computation 4, 415, 1992). A kind of correction
that the readings do not call for shrinks to nearly nothing, so a right link stays right.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

_MAX_STEPS = 12
_UPDATES_PER_STEP = 6
_SETTLED_DB = 0.002
_TYPICAL_NOISE_DB = 0.05
_LOG_SIZE_VARIANCE = 4.0
"""Each prior's size is itself known only to a factor of about e²."""
OUTLIER_SIGMAS = 5.0


class Fit(NamedTuple):
    """The most probable weights, and how the readings lie around them."""

    weights: np.ndarray
    noise_db: float
    converged: bool


def fit(
    misses: Callable[[np.ndarray], np.ndarray],
    slopes: Callable[[np.ndarray], np.ndarray],
    counts: Sequence[int],
) -> Fit:
    """`misses` gives reading minus prediction, and `slopes` the prediction's Jacobian.

    The weights come in kinds of `counts` each, and those of a kind share one prior size.
    """
    kind = np.repeat(np.arange(len(counts)), counts)
    weights, variance, noise_db = np.zeros(len(kind)), np.ones(len(counts)), _TYPICAL_NOISE_DB
    miss_db = misses(weights)
    trust = np.ones(len(miss_db))
    for step in range(_MAX_STEPS):
        jacobian = slopes(weights)
        target_db = miss_db + jacobian @ weights
        weighted = jacobian * trust[:, None]
        curvature, pull = weighted.T @ weighted, weighted.T @ (trust * target_db)
        for _ in range(_UPDATES_PER_STEP):
            best, determined = _posterior(curvature, pull, variance[kind], noise_db)
            variance = _resize(variance, np.bincount(kind, best**2), np.bincount(kind, determined))
            squares = np.square(trust * (target_db - jacobian @ best)).sum()
            freedom = max(len(miss_db) - determined.sum(), 0)
            noise_db = np.sqrt((squares + 2 * _TYPICAL_NOISE_DB**2) / (freedom + 2))
        best = _posterior(curvature, pull, variance[kind], noise_db)[0]

        scales, earlier_db = np.append(trust / noise_db, variance[kind] ** -0.5), miss_db
        cost = np.linalg.norm(scales * np.append(miss_db, weights))
        for share in 0.5 ** np.arange(8):
            trial = weights + share * (best - weights)
            trial_db = misses(trial)
            if np.linalg.norm(scales * np.append(trial_db, trial)) <= cost:
                weights, miss_db = trial, trial_db
                break
        if step > 1 and np.abs(miss_db - earlier_db).max() < max(_SETTLED_DB, noise_db / 5):
            return Fit(weights, float(noise_db), True)
        trust = 1 / np.sqrt(1 + (miss_db / (OUTLIER_SIGMAS * noise_db)) ** 4)
    return Fit(weights, float(noise_db), False)


def _posterior(
    curvature: np.ndarray, pull: np.ndarray, variance: np.ndarray, noise_db: float
) -> tuple[np.ndarray, np.ndarray]:
    """The linear problem's solution, and how far the readings determine each weight, 0 to 1."""
    scale = np.sqrt(variance) / noise_db
    precision = curvature * np.outer(scale, scale)
    precision[np.diag_indices_from(precision)] += 1
    root = lapack.dtrtri(cholesky(precision, lower=True, check_finite=False), lower=True)[0]
    return scale * (root.T @ (root @ (scale * pull))), 1 - np.einsum("ij,ij->j", root, root)


def _resize(variance: np.ndarray, squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
    """MacKay's update, with a log-normal prior on each size."""
    restoring = np.log(variance) / 2 / _LOG_SIZE_VARIANCE
    up = squares / variance + np.maximum(-restoring, 0)
    down = np.maximum(determined, 0) + np.maximum(restoring, 0)
    return np.minimum(variance * np.clip((up + 0.1) / (down + 0.1), 0.1, 10), 400)
