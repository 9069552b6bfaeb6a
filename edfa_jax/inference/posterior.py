"""The Gaussian posterior of a linear problem, and the prior scales that its evidence favors.

Members are eliminated one at a time by their Schur complements, so time and memory are linear in
their number.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import lapack

from edfa_jax.inference.prior import Point, Prior, Scales

NormalEquations = Float[np.ndarray, "size size+1"]
"""A matrix and a vector side by side, so that sets of records add and subtract. At the best fit,
`matrix @ coefficients = vector`."""
_RIDGE = 1e-9
"""Relative. It keeps rounding from spoiling directions that the data cannot see."""


class Equations(NamedTuple):
    """What a posterior needs of the members' normal equations: their sum, and a few rows each."""

    total: NormalEquations
    rows: list[Float[np.ndarray, "own size+1"]]

    @classmethod
    def of(cls, prior: Prior, normals: Iterable[NormalEquations]) -> "Equations":
        """Gather the normal equations of each member."""
        total, rows = np.zeros((len(prior.group), len(prior.group) + 1)), []
        for normal in normals:
            total += normal
            rows.append(normal[prior.own])
        return cls(total, rows)

    def without(self, prior: Prior, normals: Iterable[NormalEquations]) -> "Equations":
        """The equations had some of each member's records never been read."""
        total, rows = Equations.of(prior, normals)
        for all_rows, left_out in zip(self.rows, rows, strict=True):
            np.subtract(all_rows, left_out, out=left_out)
        return Equations(self.total - total, rows)


class MemberPosterior:
    """The posterior of one member's departure, given the shared coefficients."""

    def __init__(self, own: np.ndarray, rows: np.ndarray, scale: np.ndarray) -> None:
        matrix = rows.take(own, 1)
        self.rows, self.root = rows, covariance_root(matrix, scale)
        self.precision = scale**-2 + _RIDGE * matrix.diagonal()
        """The prior's, with the ridge."""

    def departure(self, shared: Float[np.ndarray, " size"]) -> Float[np.ndarray, " own"]:
        """The mean of the departure, for given shared coefficients."""
        return self.root @ ((self.rows[:, -1] - self.rows[:, :-1] @ shared) @ self.root)

    def errors(
        self, shared: Float[np.ndarray, "draws size"], rng: np.random.Generator
    ) -> Float[np.ndarray, "draws own"]:
        """Errors of the departure that go with given errors of the shared coefficients."""
        own = rng.standard_normal((len(shared), len(self.root)))
        return (own - shared @ self.rows[:, :-1].T @ self.root) @ self.root.T


class Marginal(NamedTuple):
    """The shared coefficients, with every member's departure integrated out."""

    members: list[MemberPosterior]
    root: Float[np.ndarray, "size size"]
    mean: Point
    couplings: list[Float[np.ndarray, "own size"]]
    """How far each departure falls as the shared coefficients rise, in single precision."""

    @classmethod
    def of(cls, prior: Prior, equations: Equations, scales: Scales) -> "Marginal":
        """Eliminate the members, and solve for the shared coefficients and then for the
        departures."""
        members = [MemberPosterior(prior.own, rows, scales.departure) for rows in equations.rows]
        left, couplings = _eliminated(prior.own, equations.total, members)
        root = covariance_root(left[:, :-1], scales.shared)
        shared = root @ (left[:, -1] @ root)
        departures = np.array([member.departure(shared) for member in members])
        return cls(members, root, Point(shared, departures), couplings)


def _eliminated(
    own: Int[np.ndarray, " own"], total: NormalEquations, members: list[MemberPosterior]
) -> tuple[NormalEquations, list[Float[np.ndarray, "own size"]]]:
    """The Schur complement that removes the members' departures, and `Marginal.couplings`.

    A shared coefficient in which members differ is seen only through the prior of their departures,
    so its rows need no matrix product of their own.
    """
    size, count = len(total), len(own)
    rest = np.setdiff1d(np.arange(size + 1), own)
    back = np.argsort(np.append(own, rest))
    left = np.zeros((size + 1, size + 1))
    left[count:-1, count:] = total.take(rest[:-1], 0).take(rest, 1)
    couplings = []
    for member in members:
        whitened = member.root.T @ member.rows.take(rest, 1)
        left[count:, count:] -= whitened.T @ whitened
        held = member.root @ member.root.T * member.precision
        coupling = np.hstack([np.eye(count) - held, member.root @ whitened])
        couplings.append(coupling.astype(np.float32).take(back[:-1], 1))
        coupling *= member.precision[:, None]
        left[:count] += coupling
    left[count:, :count] = left[:count, count:].T
    return left.take(back[:-1], 0).take(back, 1), couplings


class GaussianPosterior:
    """The coefficients' mean and errors, for given equations and prior scales."""

    def __init__(self, prior: Prior, equations: Equations, scales: Scales) -> None:
        self.prior, self.equations, self.scales = prior, equations, scales
        self.members, self.root, self.mean, _ = Marginal.of(prior, equations, scales)
        """`root` times its transpose is the covariance of the shared coefficients."""

    @property
    def log_volume_ratio(self) -> float:
        """The logarithm of the posterior's volume over the prior's: the evidence's Occam factor."""
        own = sum(np.log(one.root.diagonal() / self.scales.departure).sum() for one in self.members)
        return own + np.log(self.root.diagonal() / self.scales.shared).sum()

    def errors(self, count: int, rng: np.random.Generator) -> Point:
        """Joint draws of the mean's error."""
        shared = rng.standard_normal((count, len(self.root))) @ self.root.T
        return Point(shared, np.array([member.errors(shared, rng) for member in self.members]))


def covariance_root(
    matrix: Float[np.ndarray, "size size"], scale: Float[np.ndarray, " size"]
) -> Float[np.ndarray, "size size"]:
    """R such that R @ R.T is the inverse of `matrix` plus the prior's precision."""
    if not len(scale):
        return matrix
    summed = matrix.copy()
    np.fill_diagonal(summed, matrix.diagonal() * (1 + _RIDGE) + scale**-2)
    # Transposed, both are in LAPACK's order and need no copy.
    return lapack.dtrtri(np.linalg.cholesky(summed.T).T, overwrite_c=True)[0]


def revised_scales(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, float]:
    """Scales that suit the data better, and how many coefficients the data determines."""
    weigh = _of_one if len(equations.rows) == 1 else _of_many
    squares, determined = weigh(prior, equations, scales)
    return prior.revised(scales, squares, determined), float(sum(map(np.sum, determined)))


def _of_many(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, Scales]:
    """The coefficients' squares, and how far each is determined, summed over the members."""
    members, root, mean, couplings = Marginal.of(prior, equations, scales)
    single = root.astype(np.float32)
    variance = sum(
        _variance(member.root) + _variance(coupling @ single)
        for member, coupling in zip(members, couplings, strict=True)
    )
    determined = Scales(
        1 - _variance(root) / scales.shared**2, len(members) - variance / scales.departure**2
    )
    return Scales(mean.shared**2, (mean.departures**2).sum(0)), determined


def _of_one(prior: Prior, equations: Equations, scales: Scales) -> tuple[Scales, Scales]:
    """What `_of_many` gives, for a lone member and in half the time.

    A lone member shows only the sum of the shared coefficients and its departure. The two divide
    that sum in the ratio of their prior variances.
    """
    variance = scales.shared**2
    variance[prior.own] += scales.departure**2
    root = covariance_root(equations.total[:, :-1], np.sqrt(variance))
    mean, determined = root @ (equations.total[:, -1] @ root), 1 - _variance(root) / variance
    shared, own = scales.shared**2 / variance, scales.departure**2 / variance[prior.own]
    squares = Scales((shared * mean) ** 2, (own * mean[prior.own]) ** 2)
    return squares, Scales(shared * determined, own * determined[prior.own])


def _variance(root: np.ndarray) -> np.ndarray:
    """The diagonal of the covariance `root @ root.T`."""
    return np.einsum("ij,ij->i", root, root)
