"""`physics` in the registry. Opening a model does not import its fitter."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.architecture import Architecture, Progress
from edfa_jax.models.base import Info
from edfa_jax.models.physics import migration
from edfa_jax.models.physics.model import PhysicsModel


class Physics(Architecture):
    """A control loop with learned terms, fitted by Gauss-Newton."""

    def fit(self, data: Measurements, info: Info, seed: int, progress: Progress) -> PhysicsModel:
        from edfa_jax.models.physics.fitting.stages import Stages
        from edfa_jax.models.physics.fitting.training import fit_physics

        return fit_physics(Stages(self, data, info, seed, progress))

    def adapt(self, model: PhysicsModel, data: Measurements, info: Info, seed: int) -> PhysicsModel:
        from edfa_jax.models.physics.fitting.adaptation import adapt_loop

        return adapt_loop(model, data, info, seed)

    def migrate(self, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return migration.migrate(version, arrays)

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> PhysicsModel:
        return PhysicsModel(info, arrays)
