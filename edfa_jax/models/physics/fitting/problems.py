"""What is fitted, the gain or the noise figure, in the form that the Gauss-Newton solver needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from edfa_jax.data.measurements import CHUNK_RECORDS, Measurements
from edfa_jax.inference.noise import Misfit, Noise, Residuals
from edfa_jax.inference.posterior import NormalEquations
from edfa_jax.inference.prior import Prior, Scales
from edfa_jax.models.physics.features import ASE_BINS, Reference
from edfa_jax.models.physics.fitting.normal import normal_equations
from edfa_jax.models.physics.loop import LoopState, Sensitivity
from edfa_jax.models.physics.model import MeasurementModel, RecordFeatures
from edfa_jax.models.physics.noise_figure import SecondStage, noise_figure_db
from edfa_jax.models.physics.terms import GAIN, NOISE_FIGURE, TermLayout
from edfa_jax.splits import loadings

REPEAT_CORRELATION = 0.3
"""The correlation between the errors of records with one unit, loading and setting. A judgment:
repeats average the noise, but not what the model misses, so many of them count as about three."""
_NOISE_FIGURE_ANCHOR = 3.0
"""The noise figure's `Prior.anchor`. A judgment: its terms hold few coefficients each, so their
default scales count for more than the gain's."""
_INITIAL_NOISE_DB, _INITIAL_RECORD_NOISE_DB = 0.5, 0.1
"""The noise that the first step assumes, of a reading and of a record. A judgment: more than any
sound records have."""


class Chunk(NamedTuple):
    """A few records of one unit, with how much each counts, and their features."""

    data: Measurements
    weight: np.ndarray
    features: RecordFeatures


class UnitRecords:
    """One unit's records, a chunk at a time. With `keep`, their features are computed once."""

    def __init__(
        self,
        measurement: MeasurementModel,
        data: Measurements,
        keep: bool,
        weight: np.ndarray | None = None,
    ) -> None:
        self.measurement, self.data = measurement, data
        self.weight = _weights(data) if weight is None else weight
        self._kept = list(self._chunks()) if keep else None

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks() if self._kept is None else iter(self._kept)

    def pick(self, rows: np.ndarray) -> "UnitRecords":
        """Some of the records, with the weights that they have among all."""
        return UnitRecords(self.measurement, self.data[rows], True, self.weight[rows])

    def _chunks(self) -> Iterator[Chunk]:
        for index, data in enumerate(self.data.chunks()):
            weight = self.weight[index * CHUNK_RECORDS :][:CHUNK_RECORDS]
            yield Chunk(data, weight, self.measurement.features(data))


@dataclass(frozen=True)
class TermsProblem(ABC):
    """The least-squares problem of a layout's terms, as a `LeastSquaresProblem`.

    Attributes:
        layout: The terms.
        measurement: The model of the readings.
        network: The weights of the remainder, which are held fixed, or None.
    """

    layout: ClassVar[TermLayout]
    measurement: MeasurementModel
    network: Any | None

    @property
    def prior(self) -> Prior:
        """The make's coefficients are shared, and its units are the members."""
        layout = self.layout
        return Prior(layout.group, layout.own, Scales(layout.make_db, layout.unit_db[layout.own]))

    @property
    def initial_noise(self) -> Noise:
        """More noise than any sound records have."""
        return Noise(
            np.full(len(self.measurement.basis), _INITIAL_NOISE_DB),
            np.full(2, _INITIAL_RECORD_NOISE_DB),
        )

    @abstractmethod
    def residual(self, chunk: Chunk, coefficients: np.ndarray) -> tuple[np.ndarray, LoopState]:
        """Measured minus modeled, with NaN where unread, and the amplifier's state."""

    @abstractmethod
    def sensitivity(self, state: LoopState) -> Sensitivity:
        """The derivative of what is modeled."""

    def normal(
        self, records: UnitRecords, coefficients: np.ndarray, noise: Noise
    ) -> NormalEquations:
        """One unit's normal equations, linearized about its coefficients."""
        total = np.zeros((self.layout.size, self.layout.size + 1))
        for chunk in records:
            residual_db, state = self.residual(chunk, coefficients)
            residuals = Residuals(residual_db, self.measurement.grid.position, noise)
            change, weights = self.sensitivity(state), residuals.weights(chunk.weight)
            total += normal_equations(
                self.layout, self.measurement.basis, coefficients, change, weights
            )
        return total

    def misfits(
        self, records: UnitRecords, coefficients: np.ndarray, noise: Noise
    ) -> Iterator[Misfit]:
        """The misfit of each chunk of one unit's records."""
        for chunk in records:
            residual_db, _ = self.residual(chunk, coefficients)
            yield Residuals(residual_db, self.measurement.grid.position, noise).misfit(chunk.weight)


class GainProblem(TermsProblem):
    """Fitting the terms of the gain."""

    layout = GAIN

    def residual(self, chunk: Chunk, coefficients: np.ndarray) -> tuple[np.ndarray, LoopState]:
        state = self.measurement.read(chunk.features, coefficients, self.network)
        return _on_grid(chunk.data.output_dbm - chunk.data.input_dbm) - state.gain_db, state

    def sensitivity(self, state: LoopState) -> Sensitivity:
        return Sensitivity.of_gain(state)


@dataclass(frozen=True)
class NoiseFigureProblem(TermsProblem):
    """Fitting the terms of the noise figure, given each unit's gain and Friis's formula.

    Attributes:
        gain_coefficients: The gain's coefficients, by unit.
        second_stage: The numbers of Friis's formula.
        reference: The result of `noise_figure_reference`.
    """

    layout = NOISE_FIGURE
    gain_coefficients: dict[str, np.ndarray]
    second_stage: SecondStage
    reference: Reference

    @property
    def prior(self) -> Prior:
        layout = self.layout
        # The waves make up one smooth function, so their sizes are revised together.
        wave = np.char.startswith(layout.names, "wave")[layout.term]
        group = np.where(wave, layout.group[wave.argmax()] + (layout.column > 0), layout.group)
        return super().prior._replace(group=group, anchor=_NOISE_FIGURE_ANCHOR)

    def residual(self, chunk: Chunk, coefficients: np.ndarray) -> tuple[np.ndarray, LoopState]:
        """The measured noise figure less the modeled one, and the amplifier's state."""
        data = chunk.data
        state = self.measurement.read(
            chunk.features, self.gain_coefficients[data.unit[0]], self.network
        )
        state = state._replace(features=self.second_stage.features(state.features, self.reference))
        curves = NOISE_FIGURE.curves(coefficients, self.measurement.basis)
        modeled_db = noise_figure_db(state.features, curves)
        measured_db = np.nan if data.noise_figure_db is None else _on_grid(data.noise_figure_db)
        return measured_db - modeled_db, state

    def sensitivity(self, state: LoopState) -> Sensitivity:
        """The noise figure's derivative by its terms. The control loop senses none of them."""
        unsensed = np.zeros((len(state.gain_db), len(NOISE_FIGURE.names)))
        return Sensitivity.of(NOISE_FIGURE, state, unsensed)


class UnitChangeProblem(NamedTuple):
    """The problem in one unit's change alone, as adaptation solves it.

    Attributes:
        problem: The problem in all the coefficients.
        held: The coefficients that the change is added to.
        scale: The prior scale of the change, for each coefficient in which units differ.
    """

    problem: TermsProblem
    held: np.ndarray
    scale: np.ndarray

    @property
    def prior(self) -> Prior:
        """The scales may grow, for a unit unlike its fleet, but one unit cannot shrink them."""
        layout = self.problem.layout
        # A pump laser of another efficiency moves all that the balance of power misses.
        pumped = np.char.startswith(layout.names, "pump")[layout.term]
        group = np.where(pumped, layout.group[pumped.argmax()], layout.group)
        return Prior.plain(group[layout.own], self.scale)._replace(least=1)

    def normal(
        self, records: UnitRecords, coefficients: np.ndarray, noise: Noise
    ) -> NormalEquations:
        """The normal equations of the change."""
        layout = self.problem.layout
        rows = self.problem.normal(records, layout.combine(self.held, coefficients), noise)
        rows = rows[layout.own]
        return np.column_stack([rows[:, layout.own], rows[:, -1] - rows[:, :-1] @ self.held])

    def misfits(
        self, records: UnitRecords, coefficients: np.ndarray, noise: Noise
    ) -> Iterator[Misfit]:
        """The misfit of each chunk of the records after a change."""
        moved = self.problem.layout.combine(self.held, coefficients)
        return self.problem.misfits(records, moved, noise)


def _weights(data: Measurements) -> np.ndarray:
    """How much each record counts: 1, or less the more often its loading and setting repeat."""
    key = np.column_stack([loadings(data), data.setting_db.round(), data.tilt_db.round(1)])
    _, kind, counts = np.unique(key, axis=0, return_inverse=True, return_counts=True)
    return 1 / (1 + REPEAT_CORRELATION * (counts[kind] - 1))


def _on_grid(readings: np.ndarray) -> np.ndarray:
    """Readings on the channels, followed by NaN for the ASE bins."""
    return np.pad(readings, ((0, 0), (0, ASE_BINS)), constant_values=np.nan)
