"""How well a model predicts measurements, beside two simple baselines."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score, fixed_ripple_dbm, flat_gain_dbm, peak_normalized_error_db
from edfa_jax.data.screening import Screening
from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import Diagnostic, warn
from edfa_jax.models.base import Z90, GainModel
from edfa_jax.workflows.prediction import Prediction, known_units, predict
from edfa_jax.workflows.provenance import training_share
from edfa_jax.workflows.training import usable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Evaluation:
    """A model's errors, over the lit channels of the sound records.

    Attributes:
        mae_db: The mean absolute error of the output.
        mse_db2: The mean squared error, in dB².
        p95_db: The 95th percentile of the absolute error.
        max_db: The largest absolute error.
        normalized_mse_db2: The MSE with each spectrum taken relative to its peak.
        coverage_90: The share of the readings that lie inside their 90% interval.
        noise_figure: The errors of the noise figure, or None unless it was both read and predicted.
        units: The errors on each unit.
        baselines: The errors of "flat_gain", where the gain equals its setting, and of
            "fixed_ripple", which adds the unit's mean ripple in training.
        training_share: The share of the records that the model was trained on, or adapted to.
        screening: The records that were scored, and those that were left out.
        prediction: The prediction for the scored records.
    """

    mae_db: float
    mse_db2: float
    p95_db: float
    max_db: float
    normalized_mse_db2: float
    coverage_90: float
    noise_figure: Score | None
    units: dict[str, Score]
    baselines: dict[str, Score]
    training_share: float
    screening: Screening
    prediction: Prediction

    @property
    def score(self) -> Score:
        """The model's four main figures, to set beside those of `baselines`."""
        return Score(self.mae_db, self.mse_db2, self.p95_db, self.max_db)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What makes the figures less trustworthy. Records left out are in `screening`."""
        return (*_training_diagnostics(self.training_share), *self.prediction.diagnostics)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages of `diagnostics`."""
        return tuple(diagnostic.message for diagnostic in self.diagnostics)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, as `edfa evaluate --json` prints them."""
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
            "diagnostics": [diagnostic._asdict() for diagnostic in self.diagnostics],
            "screening": self.screening.to_dict(),
        }

    def to_dataframe(self) -> "pd.DataFrame":
        """The errors of the model, of the baselines, and of the model on each unit.

        Returns:
            The columns `predictor`, `quantity` (gain or noise figure) and `unit`, which is empty
            for all units together, and the fields of a `Score`.
        """
        import pandas as pd

        return pd.DataFrame(self._rows())

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the RMS error against frequency, beside the model's own standard deviation.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_error")(self, axes)

    def __repr__(self) -> str:
        return f"Evaluation({self._summary()})"

    def _repr_html_(self) -> str:
        return rows_table(self._summary(), self._rows())

    def _summary(self) -> str:
        return (
            f"{len(self.screening.sound)} records, MAE {self.mae_db:.3f} dB, "
            f"{self.coverage_90:.0%} within the 90% intervals"
        )

    def _rows(self) -> list[dict[str, Any]]:
        """The rows of `to_dataframe`."""
        scores = [("model", "gain", "", self.score)]
        scores += [(name, "gain", "", score) for name, score in self.baselines.items()]
        if self.noise_figure:
            scores.append(("model", "noise figure", "", self.noise_figure))
        scores += [("model", "gain", unit, score) for unit, score in self.units.items()]
        return [
            {"predictor": predictor, "quantity": quantity, "unit": unit, **score._asdict()}
            for predictor, quantity, unit, score in scores
        ]


def evaluate(model: GainModel, data: Measurements) -> Evaluation:
    """Score a model on measurements, per unit and beside two simple baselines.

    Args:
        model: The model.
        data: Records with outputs. For a fair figure, give loadings that the model was not trained
            on; an `InputWarning` says so otherwise.

    Returns:
        The errors over the lit channels of the sound records.

    Raises:
        InputError: If no record is sound, a unit contradicts its settings, or `predict` refuses.

    Example:
        >>> import edfa_jax
        >>> data = edfa_jax.simulate(edfa_jax.Bench(units=1, channels=12), spectra=20)
        >>> result = edfa_jax.evaluate(edfa_jax.train(data[:15]), data[15:])
        >>> result.mae_db < result.baselines["fixed_ripple"].mae_db
        True
    """
    screening = usable(data, learning=False)
    data = screening.sound
    prediction = predict(model, data)
    share = training_share(model, screening)
    for diagnostic in _training_diagnostics(share):
        warn(diagnostic.code, diagnostic.message)
    error_db = prediction.output_dbm - data.output_dbm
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
        units={name: Score.of(error_db[own]) for name, own in data.by_unit().items()},
        baselines={
            "flat_gain": Score.of(flat_gain_dbm(data) - data.output_dbm),
            "fixed_ripple": Score.of(_fixed_ripple_baseline_dbm(model, data) - data.output_dbm),
        },
        training_share=share,
        screening=screening,
        prediction=prediction,
    )


def _fixed_ripple_baseline_dbm(model: GainModel, data: Measurements) -> np.ndarray:
    """The outputs if each unit's gain were its setting plus its mean ripple in training."""
    rows, known = data.by_unit(), known_units(model, data)
    ripple_db, offset_db = np.empty_like(data.output_dbm), np.zeros(len(data))
    for name, unit in known.items():
        make = model.make_of(unit)
        stored_db = make.arrays["baseline_ripple_db"]
        own_db = stored_db.mean(0) if unit is None else stored_db[make.unit_index(unit)]
        ripple_db[rows[name]] = np.interp(data.frequency_thz, make.info.frequency_thz, own_db)
        offset_db[rows[name]] = model.info.covered(unit).setpoint_offset_db or 0
    return fixed_ripple_dbm(data, ripple_db, offset_db)


def _training_diagnostics(share: float) -> list[Diagnostic]:
    """A diagnostic if any share of the scored records was learned from."""
    message = (
        f"{max(share, 0.01):.0%} of these records are the model's training data, so the model "
        "looks more accurate, and its intervals more reliable, than they are. For a fair figure, "
        "give loadings that it has not seen."
    )
    return [Diagnostic("training_data", message)] if share else []
