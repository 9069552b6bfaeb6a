"""`paper` in the registry. Opening a model does not import optax, which is slow."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.architecture import Architecture
from edfa_jax.models.base import Info
from edfa_jax.models.paper.model import PaperModel, shape_arrays
from edfa_jax.models.paper.shapes import COMPONENTS, TrainedShapes
from edfa_jax.progress import Task


class PaperArchitecture(Architecture):
    """The published network, trained as published."""

    knows_units = False
    learns_noise_figure = False

    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> PaperModel:
        from edfa_jax.models.paper.fitting import fit_paper

        return fit_paper(data, info, seed, task, self.validate)

    def adapt(self, model: PaperModel, data: Measurements, info: Info, seed: int) -> PaperModel:
        """Refit the last layer's bias by least squares. That moves every unit."""
        error_db = data.output_dbm - data.input_dbm - model.read_gain_db(data, None)
        shift_db = np.nansum(error_db, axis=0) / np.maximum(data.measured.sum(0), 1)
        bias_db = model.arrays["Dense_2.bias"].copy()
        bias_db[model.columns(data.frequency_thz)] += shift_db
        return PaperModel(info, model.arrays | {"Dense_2.bias": bias_db})

    def migrate(self, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Format 1 did not record the trained input shapes, so add their arrays as zeros."""
        if version > 1:
            return arrays
        sizes = shape_arrays(TrainedShapes.sizes(len(arrays["std_db"]))) | {
            "passed": (COMPONENTS + 1,)
        }
        return arrays | {name: np.zeros(size, np.float32) for name, size in sizes.items()}

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> PaperModel:
        return PaperModel(info, arrays)
