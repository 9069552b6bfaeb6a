"""The Gaussian posterior of a fleet: coefficients of the make, and each unit's departure from them.

Units are eliminated one at a time, so the work is linear in their number. The prior scales are
revised by MacKay's evidence rule (Neural Computation 4, 1992), anchored to their defaults.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from edfa_jax.models.physics.fitting.normal import Normal
from edfa_jax.models.physics.terms import Layout

ANCHOR = 1.0
"""A default scale counts as this many well-determined coefficients."""
MAX_PULL = 1.5


class Scales(NamedTuple):
    """Prior standard deviations per coefficient."""

    make: np.ndarray
    unit: np.ndarray

    @classmethod
    def default(cls, layout: Layout) -> "Scales":
        return cls(layout.make_db, layout.unit_db[layout.own])


class Point(NamedTuple):
    """Coefficients of a make, and of each unit's departure from it."""

    make: np.ndarray
    departures: np.ndarray

    def toward(self, other: "Point", length: float) -> "Point":
        return Point(*(a + length * (b - a) for a, b in zip(self, other, strict=True)))

    def cost(self, scales: Scales) -> float:
        """Twice the negative log of the prior, less a constant."""
        return sum(((x / scale) ** 2).sum() for x, scale in zip(self, scales, strict=True))


class Unit:
    """One unit's departure, given its make's coefficients."""

    def __init__(self, layout: Layout, normal: Normal, scale: np.ndarray) -> None:
        rows = normal[layout.own]
        self.root = _covariance_root(rows[:, layout.own], scale)
        whitened = self.root.T @ rows
        self.rows, self.vector = whitened[:, :-1], whitened[:, -1]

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
        total = reduce(np.add, normals)
        self.root = _covariance_root(total[:, :-1] - rows.T @ rows, scales.make)
        make = self.root @ ((total[:, -1] - vector @ rows) @ self.root)
        self.mean = Point(make, np.array([unit.departure(make) for unit in self.units]))

    def errors(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Joint errors of the make, (count, size), and of the departures, (units, count, own)."""
        make = rng.standard_normal((count, len(self.root))) @ self.root.T
        return make, np.array([unit.errors(make, rng) for unit in self.units])

    def revise(self) -> tuple[Scales, float]:
        """Prior scales that suit the data better, and how many coefficients it determines."""
        layout, default = self.layout, Scales.default(self.layout)
        make_known = 1 - (self.root**2).sum(1) / self.scales.make**2
        variances = np.array([unit.variance(self.root) for unit in self.units])
        unit_known = (1 - variances / self.scales.unit**2).sum(0)
        squares = (self.mean.departures**2).sum(0)
        scales = Scales(
            revised_scale(
                layout.group, self.mean.make**2, make_known, self.scales.make, default.make
            ),
            revised_scale(
                layout.group[layout.own], squares, unit_known, self.scales.unit, default.unit
            ),
        )
        return scales, float(make_known.sum() + unit_known.sum())


def revised_scale(
    group: np.ndarray,
    squares: np.ndarray,
    known: np.ndarray,
    scale: np.ndarray,
    default: np.ndarray,
) -> np.ndarray:
    """Per group, the RMS of what the data determines, drawn geometrically toward the default."""
    count = np.bincount(group, known)[group].clip(1e-9)
    found = np.sqrt(np.bincount(group, squares)[group] / count) + 1e-9
    # An unbounded pull would throw a shrunken scale back to its default, round after round.
    pull = np.minimum(np.log(default / scale), MAX_PULL)
    return scale * np.exp((count * np.log(found / scale) + ANCHOR * pull) / (count + ANCHOR))


def _covariance_root(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """R such that R @ R.T is the inverse of `matrix` plus the prior's precision."""
    whitened = matrix * np.outer(scale, scale)
    # A relative ridge keeps rounding from spoiling directions that the data cannot see.
    np.fill_diagonal(whitened, whitened.diagonal() * (1 + 1e-9) + 1)
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(whitened), lower=True)
    return scale[:, None] * inverse.T
