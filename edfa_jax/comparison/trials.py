"""Training the model of one job, and trying it on the records that it was kept from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.comparison.chains import ChainAmplifier, ChainSetup
from edfa_jax.comparison.design import Rows, TrainingJob
from edfa_jax.comparison.result import Trial
from edfa_jax.data.measurements import SETTINGS, Measurements
from edfa_jax.data.scores import peak_normalized_error_db
from edfa_jax.errors import Error
from edfa_jax.models.base import GainModel
from edfa_jax.models.info import Extent, distance_outside
from edfa_jax.models.registry import DEFAULT
from edfa_jax.workflows import training
from edfa_jax.workflows.adaptation import refit


class ScoredModel(NamedTuple):
    """What a comparison keeps of one trained model."""

    trials: list[Trial]
    stages: dict[str, ChainAmplifier]
    """What the model makes of each scored unit, in a link."""


@dataclass(frozen=True)
class Trainer:
    """What all jobs of a comparison share."""

    data: Measurements
    band_thz: tuple[float, float]
    line: ChainSetup
    seed: int
    options: Mapping[str, Mapping[str, Any]]

    @cached_property
    def bands_thz(self) -> dict[str, Extent]:
        """Where each unit would answer, in a model of all the records."""
        info = training.describe(self.data, DEFAULT, self.band_thz)
        return {unit: info.band_of(unit) for unit in info.units}

    def fit(
        self, architecture: str, data: Measurements, cache: dict[str, Any] | None = None
    ) -> GainModel:
        """Train a model on some of the records, without its held-out error and intervals."""
        info = training.describe(data, architecture, self.band_thz)
        # Every model is tested on every channel, even those that its own fold left dark.
        whole = {"band_thz": self.band_thz}
        coverage = {unit: own.model_copy(update=whole) for unit, own in info.coverage.items()}
        info = info.model_copy(update={"coverage": coverage})
        options = self.options.get(architecture, {})
        return training.fit(data, info, self.seed, validate=False, cache=cache, **options)

    def run(self, jobs: Sequence[TrainingJob]) -> list[ScoredModel]:
        """Train and score jobs that differ only in their architecture, and so can share work."""
        job = jobs[0]
        learned = self.data[np.sort(np.concatenate([job.fold.training[u] for u in job.learns]))]
        if job.kind == "joint":
            learned = replace(learned, unit=np.full(len(learned), "joint", object))
        known = self._answerable(job, learned)
        cache: dict[str, Any] = {}
        return [self._try(job, self.fit(job.architecture, learned, cache), known) for job in jobs]

    def _try(self, job: TrainingJob, model: GainModel, known: np.ndarray) -> ScoredModel:
        """Score a job's model on the test records among those marked in `known`."""
        trials: list[Trial] = []
        stages: dict[str, ChainAmplifier] = {}
        for units, own, name in self._answering(job, model, known):
            trials += self._trials(job, units, known, own, name)
            staged = set(units) & set(job.learns if job.kind == "intra" else job.fold.scored)
            if staged:
                stages |= dict.fromkeys(
                    staged, ChainAmplifier.of(own, name, self.line.frequency_thz)
                )
        return ScoredModel(trials, stages)

    def _answerable(self, job: TrainingJob, learned: Measurements) -> np.ndarray:
        """Which records lie in a control mode that the job saw, and in the band of its units."""
        data = self.data
        seen = [name for name in SETTINGS if not np.isnan(getattr(learned, name)).all()]
        bands_thz = {self.bands_thz[unit] for unit in job.learns}
        outside = [
            data.lit[:, distance_outside(data.frequency_thz, band) > 0].any(1) for band in bands_thz
        ]
        in_mode = np.any([~np.isnan(getattr(data, name)) for name in seen], axis=0)
        return in_mode & ~np.all(outside, axis=0)

    def _answering(
        self, job: TrainingJob, model: GainModel, known: np.ndarray
    ) -> Iterator[tuple[Sequence[str], GainModel, str]]:
        """Groups of tested units, each with the model that answers and the name to ask it by."""
        if job.kind == "fleet":
            yield from (([unit], model, unit) for unit in job.tested)
        elif job.kind == "adapted":
            for unit in job.tested:
                if len(own := self.data[_among(job.fold.training[unit], known)]):
                    yield [unit], refit(model, own[own.fullest], self.seed), unit
        else:
            yield job.tested, model, model.info.units[0]

    def _trials(
        self, job: TrainingJob, units: Sequence[str], known: np.ndarray, model: GainModel, name: str
    ) -> Iterator[Trial]:
        """One model on the test records of some units, asked all at once."""
        rows = {unit: own for unit in units if len(own := _among(job.fold.test[unit], known))}
        if rows:
            data = self.data[np.concatenate([*rows.values()])]
            gain_db = model.read_gain_db(data, name)
            figure_error_db = model.noise_figure_error_db(data, name)
            ends = np.cumsum([*map(len, rows.values())])
            for (unit, own), end in zip(rows.items(), ends, strict=True):
                part = slice(end - len(own), end)
                yield self._trial(job, unit, own, gain_db[part], figure_error_db[part])

    def _trial(
        self,
        job: TrainingJob,
        unit: str,
        rows: Rows,
        gain_db: np.ndarray,
        figure_error_db: np.ndarray,
    ) -> Trial:
        """Sum up the errors of a predicted gain on one unit's test records."""
        data = self.data[rows]
        output_dbm = data.input_dbm + gain_db
        if not np.isfinite(output_dbm[data.measured]).all():
            raise Error(
                f"the `{job.architecture}` model for the {job.kind} test gives no finite gain for "
                f"{unit}. Train it at a lower rate, or leave it out."
            )
        error_db = output_dbm - data.output_dbm
        normalized_db = peak_normalized_error_db(output_dbm, data.output_dbm)
        sums = np.nansum([data.measured, np.abs(error_db), error_db**2, normalized_db**2], axis=2).T
        source = job.learns[0] if job.kind == "intra" else job.kind
        test = "inter" if job.kind == "intra" and unit != source else job.kind
        figure_sums = np.nansum([np.isfinite(figure_error_db), np.abs(figure_error_db)], axis=2).T
        example_dbm = output_dbm[data.fullest].copy()
        figures = sums, np.nansum(error_db**2, axis=0), example_dbm, figure_sums
        return Trial(job.architecture, test, source, unit, unit in job.fold.scored, rows, *figures)


def _among(rows: Rows, known: np.ndarray) -> Rows:
    """Those of the rows that are marked in `known`."""
    return rows[known[rows]]
