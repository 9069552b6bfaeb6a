"""`paper` in the registry. Opening a model does not import optax, which is slow."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.architecture import Architecture, Progress
from edfa_jax.models.base import Info
from edfa_jax.models.paper.model import PaperModel


class Paper(Architecture):
    """The published network, trained as published."""

    knows_units = False
    learns_noise_figure = False

    def fit(self, data: Measurements, info: Info, seed: int, progress: Progress) -> PaperModel:
        from edfa_jax.models.paper.fitting import fit_paper

        return fit_paper(data, info, seed, progress)

    def adapt(self, model: PaperModel, data: Measurements, info: Info, seed: int) -> PaperModel:
        """Refit the last layer's bias by least squares. That moves every unit."""
        error_db = data.output_dbm - data.input_dbm - model.estimate(data, None).gain_db
        shift_db = np.nansum(error_db, axis=0) / np.maximum(data.measured.sum(0), 1)
        bias_db = model.arrays["Dense_2.bias"].copy()
        bias_db[model.columns(data.frequency_thz)] += shift_db
        return PaperModel(info, model.arrays | {"Dense_2.bias": bias_db})

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> PaperModel:
        return PaperModel(info, arrays)
