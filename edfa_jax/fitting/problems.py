"""What is fitted, the gain or the noise figure, in the form that the Gauss-Newton solver needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, ClassVar, NamedTuple

import numpy as np

from edfa_jax.fitting.normal import Noise, Normal, normal_equations
from edfa_jax.measurements import CHUNK_RECORDS, Measurements
from edfa_jax.models.features import ASE_BINS
from edfa_jax.models.loop import Sensitivity
from edfa_jax.models.physics import Reader, noise_figure_db
from edfa_jax.models.terms import GAIN, NOISE_FIGURE, Layout
from edfa_jax.splits import loadings

REPEAT_CORRELATION = 0.3
"""How far the errors of records with one unit, loading and setting go together."""


class Records(NamedTuple):
    """One unit's records, and how much each counts."""

    data: Measurements
    weight: np.ndarray

    @classmethod
    def of(cls, data: Measurements) -> "Records":
        key = np.column_stack([loadings(data), data.setting_db.round(), data.tilt_db.round(1)])
        _, kind, counts = np.unique(key, axis=0, return_inverse=True, return_counts=True)
        return cls(data, 1 / (1 + REPEAT_CORRELATION * (counts[kind] - 1)))

    def pick(self, rows: Any) -> "Records":
        return Records(self.data[rows], self.weight[rows])

    def chunks(self) -> Iterator["Records"]:
        for start in range(0, len(self.weight), CHUNK_RECORDS):
            yield self.pick(slice(start, start + CHUNK_RECORDS))


@dataclass(frozen=True)
class Problem(ABC):
    layout: ClassVar[Layout]
    reader: Reader
    network: Any | None

    @abstractmethod
    def linearize(
        self, data: Measurements, coefficients: np.ndarray
    ) -> tuple[np.ndarray, Sensitivity]:
        """For records of one unit: measured minus modeled, NaN where unread, and its derivative."""

    def normal(self, records: Records, coefficients: np.ndarray, noise: Noise) -> Normal:
        """The normal equations of one unit's records, of which there must be at least one."""

        def of(chunk: Records) -> Normal:
            residual_db, sensitivity = self.linearize(chunk.data, coefficients)
            return normal_equations(
                self.layout, self.reader.basis, coefficients, sensitivity, residual_db,
                chunk.weight, noise,
            )  # fmt: skip

        return reduce(add, map(of, records.chunks()))


class GainProblem(Problem):
    layout = GAIN

    def linearize(
        self, data: Measurements, coefficients: np.ndarray
    ) -> tuple[np.ndarray, Sensitivity]:
        state, sensed = self.reader.read(data, coefficients, self.network)
        residual_db = _on_grid(data.output_dbm - data.input_dbm) - state.gain_db
        return residual_db, Sensitivity.of(GAIN, state, sensed)


@dataclass(frozen=True)
class NoiseFigureProblem(Problem):
    layout = NOISE_FIGURE
    gain_coefficients: dict[str, np.ndarray]

    def linearize(
        self, data: Measurements, coefficients: np.ndarray
    ) -> tuple[np.ndarray, Sensitivity]:
        measured_db = data.noise_figure_db
        if measured_db is None:
            measured_db = np.full(data.lit.shape, np.nan)
        state, _ = self.reader.read(data, self.gain_coefficients[data.unit[0]], self.network)
        modeled_db = noise_figure_db(state, NOISE_FIGURE.curves(coefficients, self.reader.basis))
        unsensed = np.zeros((len(data), len(NOISE_FIGURE.names)))
        sensitivity = Sensitivity.of(NOISE_FIGURE, state, unsensed)
        return _on_grid(measured_db) - modeled_db, sensitivity


def _on_grid(readings: np.ndarray) -> np.ndarray:
    return np.pad(readings, ((0, 0), (0, ASE_BINS)), constant_values=np.nan)
