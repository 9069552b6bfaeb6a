"""The Gaussian posterior of a fleet: coefficients of the make, and each unit's departure from them.

Units are eliminated one at a time, so the work is linear in their number. The prior scales are
revised by MacKay's evidence rule (Neural Computation 4, 1992), anchored to their defaults.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from edfa_jax.fitting.normal import Normal
from edfa_jax.models.terms import Layout

ANCHOR = 1.0
"""A default scale counts as this many well-determined coefficients."""


class Scales(NamedTuple):
    """Prior standard deviations per coefficient."""

    make: np.ndarray
    unit: np.ndarray

    @classmethod
    def default(cls, layout: Layout) -> "Scales":
        return cls(layout.make_db, layout.unit_db[layout.own])


class Unit:
    """One unit's departure, given its make's coefficients: `offset - coupling @ make`."""

    def __init__(self, layout: Layout, normal: Normal, scale: np.ndarray) -> None:
        rows = normal.matrix[layout.own]
        self.root = _covariance_root(rows[:, layout.own], scale)
        self.rows = self.root.T @ rows
        self.vector = self.root.T @ normal.vector[layout.own]

    def departure(self, make: np.ndarray) -> np.ndarray:
        return self.root @ (self.vector - self.rows @ make)

    def errors(self, make_errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Errors of the departure that go with given errors of the make, one per row."""
        own = rng.standard_normal((len(make_errors), len(self.vector)))
        return (own - make_errors @ self.rows.T) @ self.root.T

    def variance(self, make_root: np.ndarray) -> np.ndarray:
        """The posterior variance of each coefficient of the departure."""
        inherited = self.root @ (self.rows @ make_root)
        return (self.root**2).sum(1) + (inherited**2).sum(1)


class Fleet:
    """The posterior, for given normal equations of each unit and given prior scales."""

    def __init__(self, layout: Layout, normals: Sequence[Normal], scales: Scales) -> None:
        self.layout, self.scales = layout, scales
        self.units = [Unit(layout, normal, scales.unit) for normal in normals]
        rows = np.concatenate([unit.rows for unit in self.units])
        vector = np.concatenate([unit.vector for unit in self.units])
        matrix = sum(normal.matrix for normal in normals) - rows.T @ rows
        self.root = _covariance_root(matrix, scales.make)
        evidence = sum(normal.vector for normal in normals) - vector @ rows
        self.make = self.root @ (evidence @ self.root)
        self.departures = np.array([unit.departure(self.make) for unit in self.units])

    @property
    def coefficients(self) -> np.ndarray:
        """(units, coefficients)"""
        return self.layout.combine(self.make, self.departures)

    def errors(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Joint errors of the make, (count, size), and of the departures, (units, count, own)."""
        make = rng.standard_normal((count, len(self.make))) @ self.root.T
        return make, np.array([unit.errors(make, rng) for unit in self.units])

    def revise(self) -> tuple[Scales, float]:
        """Prior scales that suit the data better, and how many coefficients it determines."""
        layout, default = self.layout, Scales.default(self.layout)
        make_known = 1 - (self.root**2).sum(1) / self.scales.make**2
        variances = np.array([unit.variance(self.root) for unit in self.units])
        unit_known = (1 - variances / self.scales.unit**2).sum(0)
        squares = (self.departures**2).sum(0)
        scales = Scales(
            revised_scale(layout.group, self.make**2, make_known, default.make),
            revised_scale(layout.group[layout.own], squares, unit_known, default.unit),
        )
        return scales, float(make_known.sum() + unit_known.sum())


def revised_scale(
    group: np.ndarray, squares: np.ndarray, known: np.ndarray, default: np.ndarray
) -> np.ndarray:
    """Per group, the root mean square of the coefficients that the data determines."""
    total = np.bincount(group, squares)[group] + ANCHOR * default**2
    return np.sqrt(total / (np.bincount(group, known)[group].clip(0) + ANCHOR))


def _covariance_root(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """R such that R @ R.T is the inverse of `matrix` plus the prior's precision."""
    whitened = matrix * np.outer(scale, scale)
    # A relative ridge keeps rounding from spoiling directions that the data cannot see.
    np.fill_diagonal(whitened, whitened.diagonal() * (1 + 1e-9) + 1)
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(whitened), lower=True)
    return scale[:, None] * inverse.T
