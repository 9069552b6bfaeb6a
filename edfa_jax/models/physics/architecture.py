"""`physics` in the registry. Opening a model does not import its fitter."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.architecture import Architecture
from edfa_jax.models.base import Info
from edfa_jax.models.physics import migration
from edfa_jax.models.physics.model import PhysicsModel
from edfa_jax.progress import Task


class PhysicsArchitecture(Architecture):
    """A control loop with learned terms, fitted by Gauss-Newton."""

    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> PhysicsModel:
        from edfa_jax.models.physics.fitting.run import TrainingRun
        from edfa_jax.models.physics.fitting.training import fit_physics

        return fit_physics(TrainingRun(self, data, info, seed, task))

    def adapt(self, model: PhysicsModel, data: Measurements, info: Info, seed: int) -> PhysicsModel:
        from edfa_jax.models.physics.fitting.adaptation import adapt_loop

        return adapt_loop(model, data, info, seed)

    def migrate(self, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return migration.migrate(version, arrays)

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> PhysicsModel:
        return PhysicsModel(info, arrays)
