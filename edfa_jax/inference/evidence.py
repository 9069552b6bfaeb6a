"""How far the readings determine each coefficient, and the prior scales that follow from that."""

import numpy as np

from edfa_jax.inference.posterior import Equations, Marginal, covariance_root
from edfa_jax.inference.prior import Prior, Scales


def revised(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, float]:
    """Scales that suit the data better, and how many coefficients the data determines."""
    weigh = _of_one if len(equations.rows) == 1 else _of_many
    squares, known = weigh(prior, equations, scales)
    return prior.revised(scales, squares, known), float(sum(map(np.sum, known)))


def _of_many(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, Scales]:
    """The coefficients' squares, and how far each is determined, summed over the members."""
    members, root, mean, follows = Marginal.of(prior, equations, scales)
    single = root.astype(np.float32)
    variance = sum(
        _variance(member.root) + _variance(follow @ single)
        for member, follow in zip(members, follows, strict=True)
    )
    known = Scales(
        1 - _variance(root) / scales.shared**2, len(members) - variance / scales.departure**2
    )
    return Scales(mean.shared**2, (mean.departures**2).sum(0)), known


def _of_one(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, Scales]:
    """The same in half the time. A lone member shows only the sum of the shared coefficients and
    its departure, which they divide in the ratio of their prior variances."""
    variance = scales.shared**2
    variance[prior.own] += scales.departure**2
    root = covariance_root(equations.total[:, :-1], np.sqrt(variance))
    mean, known = root @ (equations.total[:, -1] @ root), 1 - _variance(root) / variance
    shared, own = scales.shared**2 / variance, scales.departure**2 / variance[prior.own]
    squares = Scales((shared * mean) ** 2, (own * mean[prior.own]) ** 2)
    return squares, Scales(shared * known, own * known[prior.own])


def _variance(root: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", root, root)
