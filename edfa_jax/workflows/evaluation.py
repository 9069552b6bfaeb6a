"""How well a model predicts measurements, beside two simple baselines."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score, fixed_ripple_dbm, flat_gain_dbm, peak_normalized_error_db
from edfa_jax.data.screening import Screening
from edfa_jax.data.sketch import known_share
from edfa_jax.errors import InputWarning
from edfa_jax.models.base import Z90, GainModel
from edfa_jax.workflows.prediction import Prediction, known_units, predict
from edfa_jax.workflows.training import provenance, usable


@dataclass(frozen=True)
class Evaluation:
    """Errors over the lit channels of the sound records."""

    mae_db: float
    mse_db2: float
    p95_db: float
    max_db: float
    normalized_mse_db2: float
    """With each spectrum taken relative to its peak."""
    coverage_90: float
    """The share of readings inside their 90% interval."""
    noise_figure: Score | None
    units: dict[str, Score]
    baselines: dict[str, Score]
    """`flat_gain`: gain equals its setting. `fixed_ripple`: plus the unit's mean in training."""
    training_share: float
    """The share of the records that the model was trained on, or adapted to."""
    screening: Screening
    prediction: Prediction
    """For the sound records."""

    @property
    def score(self) -> Score:
        return Score(self.mae_db, self.mse_db2, self.p95_db, self.max_db)

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*_training_note(self.training_share), *self.prediction.warnings)

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.score._asdict(),
            "normalized_mse_db2": self.normalized_mse_db2,
            "coverage_90": self.coverage_90,
            "noise_figure": self.noise_figure and self.noise_figure._asdict(),
            "units": {name: score._asdict() for name, score in self.units.items()},
            "baselines": {name: score._asdict() for name, score in self.baselines.items()},
            "data": self.screening.sound.origin,
            "training_share": self.training_share,
            "warnings": self.warnings,
            "screening": self.screening.to_dict(),
        }


def evaluate(model: GainModel, data: Measurements) -> Evaluation:
    """Score a model. For a fair figure, use records whose loadings it was not trained on."""
    screening = usable(data, learning=False)
    data = screening.sound
    prediction = predict(model, data)
    training_share = _training_share(model, screening)
    for note in _training_note(training_share):
        warnings.warn(note, InputWarning, stacklevel=2)
    error_db = prediction.output_dbm - data.output_dbm
    rows, known = data.by_unit(), known_units(model, data)
    ripple_db, offset_db = np.empty_like(error_db), np.zeros(len(data))
    for name, unit in known.items():
        make = model.make_of(unit)
        stored_db = make.arrays["baseline_ripple_db"]
        own_db = stored_db.mean(0) if unit is None else stored_db[make.unit_index(unit)]
        ripple_db[rows[name]] = np.interp(data.frequency_thz, make.info.frequency_thz, own_db)
        offset_db[rows[name]] = model.info.covered(unit).setpoint_offset_db or 0
    noise_figure = None
    if data.noise_figure_db is not None and prediction.records.noise_figure_db is not None:
        difference_db = prediction.records.noise_figure_db - data.noise_figure_db
        noise_figure = None if np.isnan(difference_db).all() else Score.of(difference_db)
    normalized_db = peak_normalized_error_db(prediction.output_dbm, data.output_dbm)
    return Evaluation(
        *Score.of(error_db),
        normalized_mse_db2=Score.of(normalized_db).mse_db2,
        coverage_90=float((np.abs(error_db) <= Z90 * prediction.std_db)[data.measured].mean()),
        noise_figure=noise_figure,
        units={name: Score.of(error_db[own]) for name, own in rows.items()},
        baselines={
            "flat_gain": Score.of(flat_gain_dbm(data) - data.output_dbm),
            "fixed_ripple": Score.of(
                fixed_ripple_dbm(data, ripple_db, offset_db) - data.output_dbm
            ),
        },
        training_share=training_share,
        screening=screening,
        prediction=prediction,
    )


def _training_share(model: GainModel, screening: Screening) -> float:
    learned = [model.info.provenance, *model.info.provenance.get("adapted", [])]
    digests = [fit.get("data_sha256") for fit in learned if "sketch" not in fit]
    if digests and provenance(screening)["data_sha256"] in digests:
        return 1.0
    return known_share(screening.sound, [fit.get("sketch", "") for fit in learned])


def _training_note(share: float) -> list[str]:
    note = (
        f"{max(share, 0.01):.0%} of these records are the model's training data, so the errors are "
        "too low and the coverage too high. For a fair figure, give loadings that it has not seen."
    )
    return [note] if share else []
