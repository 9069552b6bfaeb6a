"""Gauss-Newton with Gaussian priors whose sizes, like the noise, are inferred from the readings.

The sizes follow MacKay's evidence updates (Neural Computation 4, 415, 1992). A kind of correction
that the readings do not call for shrinks to nearly nothing, so a right link stays right.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

_MAX_STEPS = 30
_UPDATES_PER_STEP = 6
_BLUR = 0.2
_TYPICAL_NOISE_DB = 0.05
_LOG_SIZE_VARIANCES = (4.0, 0.25)
"""How uncertain the logarithm of a prior's size is, downward and upward."""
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
    trust, wary = np.ones(len(miss_db)), False
    # A long step leaves the linear model's reach, so it must not chase detail finer than this.
    blur_db = _BLUR * np.sqrt(np.mean(miss_db**2))
    for step in range(_MAX_STEPS):
        jacobian = slopes(weights)
        target_db = miss_db + jacobian @ weights
        weighted = jacobian * trust[:, None]
        curvature, pull = weighted.T @ weighted, weighted.T @ (trust * target_db)
        for _ in range(_UPDATES_PER_STEP):
            best, determined = _posterior(curvature, pull, variance[kind], max(noise_db, blur_db))
            squares = np.square(trust * (target_db - jacobian @ best)).sum()
            freedom = max(len(miss_db) - determined.sum(), 0)
            noise_db = np.sqrt((squares + 2 * _TYPICAL_NOISE_DB**2) / (freedom + 2))
            if blur_db > noise_db:
                break
            variance = _resize(variance, np.bincount(kind, best**2), np.bincount(kind, determined))

        scales = np.append(trust / max(noise_db, blur_db), variance[kind] ** -0.5)
        cost, earlier_db = np.linalg.norm(scales * np.append(miss_db, weights)), miss_db
        for share in 0.5 ** np.arange(8):
            trial = weights + share * (best - weights)
            trial_db = misses(trial)
            if np.linalg.norm(scales * np.append(trial_db, trial)) <= cost:
                weights, miss_db = trial, trial_db
                break
        moved_db = np.sqrt(np.mean((miss_db - earlier_db) ** 2))
        settled = step > 0 and blur_db <= noise_db and moved_db < noise_db / 10
        blur_db = _BLUR * moved_db
        # Readings lose weight only once the corrections have had their chance to explain them.
        if wary := wary or settled:
            scatter_db = max(noise_db, blur_db, 1.5 * np.median(abs(miss_db)))
            earlier, trust = trust, 1 / np.hypot(1, (miss_db / (OUTLIER_SIGMAS * scatter_db)) ** 2)
            if settled and (abs(np.log(trust / earlier)) < 0.1).all():
                return Fit(weights, float(noise_db), True)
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
    restoring = np.log(variance) / 2 / np.where(variance < 1, *_LOG_SIZE_VARIANCES)
    up = squares / variance + np.maximum(-restoring, 0)
    down = np.maximum(determined, 0) + np.maximum(restoring, 0)
    return variance * np.clip((up + 0.1) / (down + 0.1), 0.1, 4)
