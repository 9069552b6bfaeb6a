"""How well a model predicts measurements, beside two simple baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score, fixed_ripple_dbm, flat_gain_dbm, peak_normalized_error_db
from edfa_jax.data.screening import Screening
from edfa_jax.models.base import Z90, GainModel
from edfa_jax.workflows.prediction import Prediction, known_units, predict
from edfa_jax.workflows.training import usable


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
    screening: Screening
    prediction: Prediction
    """For the sound records."""

    @property
    def score(self) -> Score:
        return Score(self.mae_db, self.mse_db2, self.p95_db, self.max_db)

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.score._asdict(),
            "normalized_mse_db2": self.normalized_mse_db2,
            "coverage_90": self.coverage_90,
            "noise_figure": self.noise_figure and self.noise_figure._asdict(),
            "units": {name: score._asdict() for name, score in self.units.items()},
            "baselines": {name: score._asdict() for name, score in self.baselines.items()},
            "data": self.screening.sound.origin,
            "warnings": self.prediction.warnings,
            "screening": self.screening.to_dict(),
        }


def evaluate(model: GainModel, data: Measurements) -> Evaluation:
    """Score a model. For a fair figure, use records whose loadings it was not trained on."""
    screening = usable(data)
    data = screening.sound
    prediction = predict(model, data)
    error_db = prediction.output_dbm - data.output_dbm
    rows, known = data.by_unit(), known_units(model, data)
    ripple_db = np.empty_like(error_db)
    for name, unit in known.items():
        stored_db = model.arrays["baseline_ripple_db"]
        own_db = stored_db.mean(0) if unit is None else stored_db[model.unit_index(unit)]
        ripple_db[rows[name]] = np.interp(data.frequency_thz, model.info.frequency_thz, own_db)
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
            "fixed_ripple": Score.of(fixed_ripple_dbm(data, ripple_db) - data.output_dbm),
        },
        screening=screening,
        prediction=prediction,
    )
