"""One training run of a control loop's terms: fit, cross-validate, take in all records, and
calibrate the intervals.

Both `physics` and `mlp` go through these steps, and add their networks in between.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.inference.prior import Point
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.models.architecture import Architecture
from edfa_jax.models.base import Z90, Info
from edfa_jax.models.physics.features import ASE_BINS, NO_LIMIT_DBM
from edfa_jax.models.physics.fitting.problems import (
    GainProblem,
    NoiseFigureProblem,
    TermsProblem,
    UnitRecords,
)
from edfa_jax.models.physics.fitting.reference import reference
from edfa_jax.models.physics.fitting.second_stage import fit_second_stage
from edfa_jax.models.physics.model import DRAWS, MeasurementModel, scatter_db2
from edfa_jax.models.physics.noise_figure import noise_figure_reference
from edfa_jax.models.physics.terms import GAIN
from edfa_jax.progress import Task
from edfa_jax.splits import folds, loadings

_KEPT_READINGS = 2_000_000
"""Records times channels whose features are held in memory. It keeps a table of 4,000 channels
under 4 GB."""
SAMPLE_RECORDS = 4000
"""Noise, scales and networks are learned on about this many records; the last pass takes all. A
judgment that trades time for the precision of those."""
FOLDS = 5
"""The usual count for cross-validation. The networks have one copy per fold, so it must match their
`MEMBERS`."""
_LEAST_SAMPLE = 50
"""The sample holds at least this many records of each unit. A judgment: enough to fit its
departure."""
_HELD_OUT_DRAWS = 32
"""The draws that give a held-out reading's variance. A judgment: their noise averages out over the
readings."""
_EXPECTED_STEPS = 14
"""About how many passes over the records a run makes. Only the progress count uses it."""
_WIDENING_RATIOS = (1, 1.2, 1.5, 2, 3)
"""The factors on the model's uncertainty, relative to the noise, among which held-out errors
choose. A judgment: a linearized posterior errs on the narrow side, so none is under 1."""
_LEAST_WIDENING = 0.5
"""A judgment: however small the held-out errors are, intervals shrink to no less than this
share."""
_HALF_TRUST_LOADINGS = 3
"""With this many loadings, half of the widening is applied, in its logarithm. A judgment: a few
held-out errors say little about their spread."""

T = TypeVar("T")


class HeldOutFits(NamedTuple):
    """The results of cross-validation, on the sample's records in unit order.

    Attributes:
        loadings: How many distinct loadings the sample has.
        fold: Each record's fold.
        points: The coefficients of the fit without each fold.
        residual_db: Each record's residuals under the fit without its fold.
        model_variance_db2: The variance that the coefficients' uncertainty gave each of those. It
            is 0 where no intervals are wanted.
    """

    loadings: int
    fold: Int[np.ndarray, " records"]
    points: list[Point]
    residual_db: Float[np.ndarray, "records channels"]
    model_variance_db2: Float[np.ndarray, "records channels"]


def sample_records(data: Measurements) -> int:
    """How many of the records a fit holds the features of, at most."""
    return min(SAMPLE_RECORDS, _KEPT_READINGS // len(data.frequency_thz))


class TrainingRun:
    """One training run on sound records.

    Args:
        architecture: Says whether to validate, and holds the cache that fits may share.
        data: The records.
        info: The model's description, which lacks only what the fit finds out.
        seed: Picks the sample, the folds and the draws.
        task: It advances with each pass over the records.
        more_steps: How many steps the caller will add to the task.
    """

    def __init__(
        self,
        architecture: Architecture,
        data: Measurements,
        info: Info,
        seed: int,
        task: Task,
        more_steps: int = 0,
    ) -> None:
        self.validate, self._cache = architecture.validate, architecture.cache
        self.data, self.info, self.seed, self.rng = data, info, seed, np.random.default_rng(seed)
        self.measurement = MeasurementModel(
            data.frequency_thz, info.band_thz, reference(data, info), info.pump_law
        )
        self.unit_measurements = [self.measurement] * len(info.units)
        """The model of each unit's readings. A network replaces them once it is trained."""
        self._rows = list(data.by_unit().values())
        self.task = task
        task.total = _EXPECTED_STEPS + more_steps

    def fit_gain(self) -> tuple[GaussNewton[TermsProblem], Fit]:
        """The gain's terms, on a sample of the records."""
        units = self._sample(np.ones(len(self.data), bool))
        solver: GaussNewton[TermsProblem] = GaussNewton(
            GainProblem(self.measurement, None), units, self.task
        )
        return solver, self._cached("gain", lambda: solver.solve(solver.problem.initial_noise))

    def cross_validate(self, solver: GaussNewton[TermsProblem], fit: Fit) -> HeldOutFits | None:
        """Errors on folds by loading, or None if all records share one."""
        return self._cached("validation", lambda: self._cross_validate(solver, fit))

    def completed(self, solver: GaussNewton, fit: Fit) -> Fit:
        """The fit after one more step over all records, if the sample lacked any."""
        if sum(len(unit.data) for unit in solver.members) == len(self.data):
            return fit
        solver = solver._replace(members=self._records(self._rows, keep=False))
        return solver.step(fit.best, fit.noise, fit.posterior.scales)

    def finish(
        self, fit: Fit, validation: HeldOutFits | None, remainder: Any | None
    ) -> tuple[Info, dict[str, np.ndarray]]:
        """A `LoopModel`'s description and arrays, with noise figures if they were measured."""
        arrays = self._arrays(fit, validation, "gain") | {
            "reference": np.array(self.measurement.reference)
        }
        found: dict[str, Any] = {"held_out": self._score(validation)}
        if self.data.noise_figure_db is not None and self.info.has_noise_figure:
            read = np.isfinite(self.data.noise_figure_db).any(1)
            units = self._sample(read)
            gains = dict(zip(self.info.units, GAIN.combine(*fit.best), strict=True))
            second_stage = fit_second_stage(units)
            about = noise_figure_reference(self.measurement.reference, self.info)
            problem = NoiseFigureProblem(self.measurement, remainder, gains, second_stage, about)
            solver: GaussNewton[TermsProblem] = GaussNewton(problem, units, self.task)
            fit = solver.solve(problem.initial_noise)
            can_split = self.validate and loadings(self.data[read]).any()
            validation = self._cross_validate(solver, fit) if can_split else None
            arrays |= self._arrays(self.completed(solver, fit), validation, "noise_figure")
            arrays["noise_figure.second_stage"] = np.array(second_stage)
            found["noise_figure_held_out"] = self._score(validation)
        limit_dbm = float(self.measurement.reference.saturation_dbm)
        found["saturation_dbm"] = round(limit_dbm, 3) if limit_dbm < NO_LIMIT_DBM else None
        return self.info.model_copy(update=found), arrays

    def _score(self, validation: HeldOutFits | None) -> dict[str, float]:
        """The held-out error as `Info` holds it, or nothing if there was no validation."""
        return Score.of(validation.residual_db)._asdict() if validation and self.validate else {}

    def _cached(self, name: str, work: Callable[[], T]) -> T:
        """The result of some work, taken from the cache if another architecture has already done
        it."""
        cache = {} if self._cache is None else self._cache
        if name not in cache:
            cache[name] = work()
        return cache[name]

    def _cross_validate(self, solver: GaussNewton[TermsProblem], fit: Fit) -> HeldOutFits | None:
        """Leave out each fold in turn, by taking its records out of the fit's normal equations."""
        sample = Measurements.concatenate([unit.data for unit in solver.members])
        fold = folds(sample, FOLDS, self.seed)
        if not fold.any():
            return None
        ends = np.cumsum([len(unit.data) for unit in solver.members])
        points, parts = [], []
        for number in range(fold.max() + 1):
            masks = np.split(fold == number, ends[:-1])
            left_out = [unit.pick(mask) for unit, mask in zip(solver.members, masks, strict=True)]
            point, errors = self._fit_without(solver, fit, left_out)
            points.append(point)
            parts += errors
        back = np.argsort(np.argsort(fold, kind="stable"))
        by_record = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
        return HeldOutFits(loadings(sample).max() + 1, fold, points, *by_record)

    def _sample(self, useful: np.ndarray) -> list[UnitRecords]:
        """A random sample of each unit's records, the useful ones first."""
        share = len(self.data)
        if share > (most := sample_records(self.data)):
            share = max(most // len(self._rows), _LEAST_SAMPLE)
        shuffled = map(self.rng.permutation, self._rows)
        picked = [np.sort(own[np.argsort(~useful[own], kind="stable")[:share]]) for own in shuffled]
        return self._records(picked, keep=True)

    def _records(self, rows: list[np.ndarray], keep: bool) -> list[UnitRecords]:
        """The given rows of each unit. With `keep`, their features are held in memory."""
        pairs = zip(self.unit_measurements, rows, strict=True)
        return [UnitRecords(measurement, self.data[own], keep) for measurement, own in pairs]

    def _fit_without(
        self, solver: GaussNewton[TermsProblem], fit: Fit, left_out: list[UnitRecords]
    ) -> tuple[Point, list[tuple[np.ndarray, np.ndarray]]]:
        """The fit without some records, and per chunk of those its residuals and their variance."""
        problem, posterior, parts = solver.problem, solver.without(fit, left_out), []
        errors = posterior.errors(_HELD_OUT_DRAWS, self.rng) if self.validate else None
        layout = problem.layout
        for unit, best in enumerate(layout.combine(*posterior.mean)):
            for chunk in left_out[unit]:
                residual_db, state = problem.residual(chunk, best)
                model_variance_db2 = np.zeros_like(residual_db)
                if errors is not None:
                    error = layout.combine(errors.shared, errors.departures[unit])
                    curves = layout.curves(error.astype(np.float32), self.measurement.basis)
                    model_variance_db2 = (problem.sensitivity(state).shifts_db(curves) ** 2).mean(1)
                parts.append((residual_db, model_variance_db2))
        return posterior.mean, parts

    def _arrays(self, fit: Fit, validation: HeldOutFits | None, name: str) -> dict[str, np.ndarray]:
        """What a saved model keeps of a fit."""
        widening = np.ones(2)
        if validation and self.validate:
            widening = _widening(
                validation, scatter_db2(*fit.noise, self.measurement.grid.position)
            )
        make_draws, unit_draws = fit.posterior.errors(DRAWS, self.rng)
        exact = {
            "make": fit.best.shared,
            "units": fit.best.departures,
            "unit_scale": fit.posterior.scales.departure,
            "channel_db": fit.noise.channel_db[:-ASE_BINS],
            "record_db": fit.noise.record_db,
            "widening": widening,
        }
        arrays = {key: value.astype(np.float32) for key, value in exact.items()}
        arrays["make_draws"] = make_draws.astype(np.float16)
        arrays["unit_draws"] = unit_draws.astype(np.float16)
        return {f"{name}.{key}": value for key, value in arrays.items()}


def _widening(
    validation: HeldOutFits, noise_db2: Float[np.ndarray, " channels"]
) -> Float[np.ndarray, " 2"]:
    """Factors on the model's uncertainty and on the noise, so that 90% intervals hold when held
    out."""
    seen = ~np.isnan(validation.residual_db)
    error_db, model_variance_db2 = (
        np.abs(validation.residual_db[seen]),
        validation.model_variance_db2[seen],
    )
    noise_db2 = np.broadcast_to(noise_db2, seen.shape)[seen]

    def misfit(ratio: float) -> float:
        """The Laplace log-likelihood at its best overall scale, negated."""
        std_db = np.sqrt(ratio**2 * model_variance_db2 + noise_db2)
        return float(np.log(std_db).mean() + np.log((error_db / std_db).mean() + 1e-9))

    ratio = min(_WIDENING_RATIOS, key=misfit)
    scale = np.quantile(error_db / np.sqrt(ratio**2 * model_variance_db2 + noise_db2), 0.9) / Z90
    trust = validation.loadings / (validation.loadings + _HALF_TRUST_LOADINGS)
    return (np.array([ratio, 1]) * max(scale, _LEAST_WIDENING)) ** trust
