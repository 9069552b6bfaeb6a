"""Training the model of one job, and trying it on the records that it was kept from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.comparison.cascade import Line, Stage
from edfa_jax.comparison.design import Job, Rows
from edfa_jax.comparison.result import Trial
from edfa_jax.data.measurements import SETTINGS, Measurements
from edfa_jax.data.scores import peak_normalized_error_db
from edfa_jax.errors import Error
from edfa_jax.models.base import GainModel
from edfa_jax.models.info import Extent, past
from edfa_jax.models.registry import DEFAULT
from edfa_jax.workflows import training
from edfa_jax.workflows.adaptation import refit


class Outcome(NamedTuple):
    trials: list[Trial]
    stages: dict[str, Stage]
    """What the model makes of each scored unit, in a link."""


@dataclass(frozen=True)
class Trainer:
    """What all jobs of a comparison share."""

    data: Measurements
    band_thz: tuple[float, float]
    line: Line
    seed: int
    options: Mapping[str, Mapping[str, Any]]

    @cached_property
    def bands_thz(self) -> dict[str, Extent]:
        """Where each unit would answer, in a model of all the records."""
        info = training.describe(self.data, DEFAULT, self.band_thz)
        return {unit: info.band_of(unit) for unit in info.units}

    def fit(self, architecture: str, data: Measurements) -> GainModel:
        info = training.describe(data, architecture, self.band_thz)
        # Every model is tested on every channel, even those that its own fold left dark.
        whole = {"band_thz": self.band_thz}
        coverage = {unit: own.model_copy(update=whole) for unit, own in info.coverage.items()}
        info = info.model_copy(update={"coverage": coverage})
        options = self.options.get(architecture, {})
        return training.fit(
            data, info, self.seed, lambda done, total: None, validate=False, **options
        )

    def run(self, job: Job) -> Outcome:
        learned = self.data[np.sort(np.concatenate([job.fold.training[u] for u in job.learns]))]
        if job.kind == "joint":
            learned = replace(learned, unit=np.full(len(learned), "joint", object))
        model = self.fit(job.architecture, learned)
        known = self._answerable(job, learned)
        trials, stages = [], {}
        for unit, own, name in self._answering(job, model, known):
            if len(rows := job.fold.test[unit][known[job.fold.test[unit]]]):
                trials.append(self._trial(job, unit, rows, own, name))
            if unit in job.fold.scored and (job.kind != "intra" or unit in job.learns):
                stages[unit] = Stage.of(own, name, self.line.frequency_thz)
        return Outcome(trials, stages)

    def _answerable(self, job: Job, learned: Measurements) -> np.ndarray:
        """Which records lie in a control mode that the job saw, and in the band of its units."""
        data = self.data
        seen = [name for name in SETTINGS if not np.isnan(getattr(learned, name)).all()]
        bands_thz = {self.bands_thz[unit] for unit in job.learns}
        outside = [data.lit[:, past(data.frequency_thz, band) > 0].any(1) for band in bands_thz]
        in_mode = np.any([~np.isnan(getattr(data, name)) for name in seen], axis=0)
        return in_mode & ~np.all(outside, axis=0)

    def _answering(
        self, job: Job, model: GainModel, known: np.ndarray
    ) -> Iterator[tuple[str, GainModel, str]]:
        """Each tested unit, the model that answers for it, and under which name."""
        for unit in job.tested:
            if job.kind != "adapted":
                yield unit, model, unit if job.kind == "fleet" else model.info.units[0]
            elif len(own := self.data[job.fold.training[unit][known[job.fold.training[unit]]]]):
                yield unit, refit(model, own[own.fullest], self.seed), unit

    def _trial(self, job: Job, unit: str, rows: Rows, model: GainModel, name: str) -> Trial:
        data = self.data[rows]
        output_dbm = data.input_dbm + model.estimate(data, name).gain_db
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
        figures = sums, np.nansum(error_db**2, axis=0), output_dbm[data.fullest].copy()
        return Trial(job.architecture, test, source, unit, unit in job.fold.scored, rows, *figures)
