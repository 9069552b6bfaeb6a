"""The Gaussian posterior of a linear problem.

Members are eliminated one at a time, so time and memory are linear in their number.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from edfa_jax.inference.prior import Point, Prior, Scales

Normal = Float[np.ndarray, "size size+1"]
"""A matrix and a vector side by side, so that sets of records add and subtract. At the best fit,
`matrix @ coefficients = vector`."""
_RIDGE = 1e-9
"""Relative. It keeps rounding from spoiling directions that the data cannot see."""


class Equations(NamedTuple):
    """What a posterior needs of the members' normal equations: their sum, and a few rows each."""

    total: Normal
    rows: list[Float[np.ndarray, "own size+1"]]

    @classmethod
    def of(cls, prior: Prior, normals: Iterable[Normal]) -> "Equations":
        total, rows = np.zeros((len(prior.group), len(prior.group) + 1)), []
        for normal in normals:
            total += normal
            rows.append(normal[prior.own])
        return cls(total, rows)

    def without(self, prior: Prior, normals: Iterable[Normal]) -> "Equations":
        """The equations had some of each member's records never been read."""
        total, rows = Equations.of(prior, normals)
        for all_rows, left_out in zip(self.rows, rows, strict=True):
            np.subtract(all_rows, left_out, out=left_out)
        return Equations(self.total - total, rows)


class Member:
    """One member's departure, given the shared coefficients."""

    def __init__(self, own: np.ndarray, rows: np.ndarray, scale: np.ndarray) -> None:
        self.rows, self.root = rows, _covariance_root(rows[:, own], scale)

    def absorbed(self) -> Normal:
        """The part of its equations that the departure can answer, and so hides from the rest."""
        whitened = self.root.T @ self.rows
        return (whitened.T @ whitened)[:-1]

    def departure(self, shared: Float[np.ndarray, " size"]) -> Float[np.ndarray, " own"]:
        return self.root @ ((self.rows[:, -1] - self.rows[:, :-1] @ shared) @ self.root)

    def errors(
        self, shared: Float[np.ndarray, "draws size"], rng: np.random.Generator
    ) -> Float[np.ndarray, "draws own"]:
        """Errors of the departure that go with given errors of the shared coefficients."""
        own = rng.standard_normal((len(shared), len(self.root)))
        return (own - shared @ self.rows[:, :-1].T @ self.root) @ self.root.T

    def variance(self, shared_root: Float[np.ndarray, "size size"]) -> Float[np.ndarray, " own"]:
        inherited = (self.root @ self.root.T) @ (self.rows[:, :-1] @ shared_root)
        return (self.root**2).sum(1) + (inherited**2).sum(1)


class Posterior:
    """The coefficients' mean and errors, for given equations and prior scales."""

    def __init__(self, prior: Prior, equations: Equations, scales: Scales) -> None:
        self.prior, self.equations, self.scales = prior, equations, scales
        self.members = [Member(prior.own, rows, scales.departure) for rows in equations.rows]
        left = equations.total.copy()
        for member in self.members:
            left -= member.absorbed()
        self.root = _covariance_root(left[:, :-1], scales.shared)
        """Times its transpose, it is the covariance of the shared coefficients."""
        shared = self.root @ (left[:, -1] @ self.root)
        self.mean = Point(shared, np.array([member.departure(shared) for member in self.members]))

    @property
    def log_narrowing(self) -> float:
        """The log of its volume over the prior's."""
        own = sum(np.log(one.root.diagonal() / self.scales.departure).sum() for one in self.members)
        return own + np.log(self.root.diagonal() / self.scales.shared).sum()

    def errors(self, count: int, rng: np.random.Generator) -> Point:
        """Joint draws of the mean's error."""
        shared = rng.standard_normal((count, len(self.root))) @ self.root.T
        return Point(shared, np.array([member.errors(shared, rng) for member in self.members]))

    def revised(self) -> tuple["Posterior", float]:
        """The posterior under scales that suit the data better, and how much it determines."""
        variances = np.array([member.variance(self.root) for member in self.members])
        known = Scales(
            1 - (self.root**2).sum(1) / self.scales.shared**2,
            (1 - variances / self.scales.departure**2).sum(0),
        )
        squares = Scales(self.mean.shared**2, (self.mean.departures**2).sum(0))
        scales = self.prior.revised(self.scales, squares, known)
        return Posterior(self.prior, self.equations, scales), float(sum(map(np.sum, known)))


def _covariance_root(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """R such that R @ R.T is the inverse of `matrix` plus the prior's precision."""
    if not len(scale):
        return matrix
    whitened = matrix * np.outer(scale, scale)
    np.fill_diagonal(whitened, whitened.diagonal() * (1 + _RIDGE) + 1)
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(whitened), lower=True)
    return scale[:, None] * inverse.T


def blend(rng: np.random.Generator, count: int, stored: int) -> Float[np.ndarray, "count stored"]:
    """Weights that make new draws of stored ones. Equal seeds keep joint draws joint."""
    return rng.standard_normal((count, stored), np.float32) / np.float32(np.sqrt(stored))
