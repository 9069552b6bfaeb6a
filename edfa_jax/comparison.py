"""Per-device against joint models: the paper's three tests, the fleet model and adaptation."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import peak_normalized_error_db
from edfa_jax.data.screening import Screening
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models import registry
from edfa_jax.models.base import GainModel
from edfa_jax.models.paper.fitting import split
from edfa_jax.workflows import training
from edfa_jax.workflows.adaptation import refit
from edfa_jax.workflows.training import Progress

TESTS = {
    "intra": "trained on the same unit",
    "inter": "trained on another unit",
    "joint": "trained on all units, pooled with no identity",
    "fleet": "trained on all units, each with terms of its own",
    "adapted": "trained on the other units, then shown one spectrum of this one",
}
MAX_ADAPTED_UNITS = 8
"""Each unit left out needs a fit of all the others, so a larger fleet is sampled evenly."""


class Trial(NamedTuple):
    """One model on one unit's test records."""

    architecture: str
    test: str
    trained_on: str
    """The unit that a per-device model learned from; otherwise the test's name."""
    unit: str
    rows: np.ndarray
    """Where the records stand in `Comparison.test_data`."""
    sums: np.ndarray
    """(records, 4): readings, and the sums of |error|, error² and peak-normalized error²."""
    channel_db2: np.ndarray
    """The sum of error² per channel."""
    example_dbm: np.ndarray
    """The prediction for the record with the most lit channels."""


class Errors(NamedTuple):
    mae_db: float
    mse_db2: float
    normalized_mse_db2: float
    """With each spectrum taken relative to its peak, as in the paper."""


@dataclass(frozen=True)
class Comparison:
    """Every model is scored on the same 24% of the loadings, which none was trained on."""

    trials: tuple[Trial, ...]
    test_data: Measurements
    screening: Screening
    seed: int

    @property
    def architectures(self) -> list[str]:
        return list(dict.fromkeys(trial.architecture for trial in self.trials))

    def select(self, architecture: str, test: str) -> list[Trial]:
        return [t for t in self.trials if (t.architecture, t.test) == (architecture, test)]

    @property
    def table(self) -> dict[str, dict[str, Errors]]:
        """Errors by architecture and test."""
        return {
            name: {test: _errors(found) for test in TESTS if (found := self.select(name, test))}
            for name in self.architectures
        }

    def matrix(self, architecture: str) -> dict[str, dict[str, float]]:
        """MSE in dB², by what a model was trained on and then by the unit it was tested on."""
        cells: dict[str, dict[str, float]] = {}
        for trial in self.trials:
            if trial.architecture == architecture:
                cells.setdefault(trial.trained_on, {})[trial.unit] = _errors([trial]).mse_db2
        return cells

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": {
                name: {test: errors._asdict() for test, errors in tests.items()}
                for name, tests in self.table.items()
            },
            "matrix_mse_db2": {name: self.matrix(name) for name in self.architectures},
            "test_records": len(self.test_data),
            "data": self.test_data.origin,
            "screening": self.screening.to_dict(),
        }


def compare(
    data: Measurements,
    *,
    architectures: Sequence[str] = tuple(registry.BUILT_IN),
    seed: int = 0,
    progress: Progress = lambda done, total: None,
) -> Comparison:
    """Run each of `TESTS` that the number of units allows."""
    training.check_options(seed, *architectures)
    screening = training.usable(data)
    data = screening.sound.channels(screening.sound.lit.any(0))
    training.check_unit_count(len(data.units))
    learns = split(data, seed)
    if learns.all():
        raise InputError(
            "all records share one loading, so none can be held out. Measure at least two input "
            "shapes, or give the records different `profile` values."
        )
    train, test = data[learns], data[~learns]
    for unit in sorted(set(data.units) - (set(train.units) & set(test.units))):
        role = "tested" if unit in train.units else "trained on"
        warnings.warn(f"{unit} has too few loadings to be {role}.", InputWarning, stacklevel=2)

    band_thz, test_rows = training.measured_band_thz(data), test.by_unit()
    train = replace(train, noise_figure_db=None)
    plans = [
        (name, *plan) for name in dict.fromkeys(architectures) for plan in _plans(train, test, name)
    ]
    trials = []
    for done, (architecture, kind, unit) in enumerate(plans):
        progress(done, len(plans))
        model = _model(train, band_thz, architecture, kind, unit, seed)
        for tested in [unit] if kind == "adapted" else test_rows:
            lone = model.info.units[0] if kind in ("intra", "joint") else None
            known = tested if tested in model.info.units else lone
            rows = test_rows[tested]
            name = "inter" if kind == "intra" and tested != unit else kind
            source = unit if kind == "intra" else kind
            figures = _figures(model, known, test[rows])
            trials.append(Trial(architecture, name, source, tested, rows, *figures))
    return Comparison(tuple(trials), test, screening, seed)


def _plans(train: Measurements, test: Measurements, name: str) -> Iterator[tuple[str, str]]:
    """Each model to train: its test, and the unit that it learns from or leaves out."""
    yield from (("intra", unit) for unit in train.units)
    if len(train.units) > 1:
        yield "joint", ""
        if registry.find(name).knows_units:
            yield "fleet", ""
        both = [unit for unit in train.units if unit in test.units]
        yield from (("adapted", unit) for unit in both[:: len(both) // (MAX_ADAPTED_UNITS + 1) + 1])


def _model(
    train: Measurements,
    band_thz: tuple[float, float],
    architecture: str,
    kind: str,
    unit: str,
    seed: int,
) -> GainModel:
    def fit(data: Measurements) -> GainModel:
        info = training.describe(data, architecture, band_thz)
        # Every test is run, even where the units were measured in different control modes.
        info = info.model_copy(update={"ranges": training.ranges(train)})
        return training.fit(data, info, seed, lambda done, total: None)

    if kind == "intra":
        return fit(train[train.unit == unit])
    if kind == "joint":
        return fit(replace(train, unit=np.full(len(train), "joint", object)))
    if kind == "fleet":
        return fit(train)
    own, others = train[train.unit == unit], fit(train[train.unit != unit])
    shown = replace(own[own.fullest], named=np.ones(1, bool))
    return refit(others, shown, seed)


def _figures(model: GainModel, unit: str | None, data: Measurements) -> tuple[np.ndarray, ...]:
    output_dbm = data.input_dbm + model.estimate(data, unit).gain_db
    error_db = output_dbm - data.output_dbm
    normalized_db = peak_normalized_error_db(output_dbm, data.output_dbm)
    sums = np.nansum([data.measured, np.abs(error_db), error_db**2, normalized_db**2], axis=2).T
    return sums, np.nansum(error_db**2, axis=0), output_dbm[data.fullest].copy()


def _errors(trials: Sequence[Trial]) -> Errors:
    count, *sums = np.concatenate([trial.sums for trial in trials]).sum(0, dtype=float)
    return Errors(*(float(total / count) for total in sums))
