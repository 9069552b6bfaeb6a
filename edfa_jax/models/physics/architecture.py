"""The `physics` entry of the registry, and the migration of its older files.

The fitting code is imported only when a model is trained or adapted, so that opening one is quick.
"""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.architecture import Architecture
from edfa_jax.models.base import Info
from edfa_jax.models.physics.model import LoopModel, PhysicsModel
from edfa_jax.models.physics.noise_figure import SecondStage
from edfa_jax.models.physics.terms import GAIN, NOISE_FIGURE, TermLayout
from edfa_jax.progress import Task


class LoopArchitecture(Architecture):
    """What `physics` and `mlp` share: their models both have a control loop with learned terms."""

    def adapt(self, model: LoopModel, data: Measurements, info: Info, seed: int) -> LoopModel:
        """Fit each unit's departure from its make. A network's weights stay as they are."""
        from edfa_jax.models.physics.fitting.adaptation import adapt_loop

        return adapt_loop(model, data, info, seed)

    def migrate(self, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Add the terms that an older format lacked as zeros, so that a model answers as it did."""
        arrays = dict(arrays)
        if version < 2:
            arrays |= _with_terms(arrays, "gain", GAIN, ("setpoint", "pump"))
        if version < 3:
            arrays["gain.widening"] = arrays.pop("widening")
        if version < 3 and "noise_figure.make" in arrays:
            added = ("friis", "wave", "other_mode", "starved", "beyond")
            arrays |= _with_terms(arrays, "noise_figure", NOISE_FIGURE, added)
            arrays["noise_figure.widening"] = arrays["gain.widening"]
            arrays["noise_figure.second_stage"] = np.zeros(len(SecondStage._fields), np.float32)
        return arrays


class PhysicsArchitecture(LoopArchitecture):
    """A control loop with learned terms, fitted by Gauss-Newton steps."""

    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> PhysicsModel:
        from edfa_jax.models.physics.fitting.run import TrainingRun
        from edfa_jax.models.physics.fitting.training import fit_physics

        return fit_physics(TrainingRun(self, data, info, seed, task))

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> PhysicsModel:
        return PhysicsModel(info, arrays)


def _with_terms(
    arrays: dict[str, np.ndarray], fit: str, layout: TermLayout, added: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """One fit's arrays, with zeros for the terms whose names begin with one of `added`."""
    had = np.array([not name.startswith(added) for name in layout.names])[layout.term]
    kept = dict.fromkeys(("make", "make_draws"), had)
    kept |= dict.fromkeys(("units", "unit_draws", "unit_scale"), had[layout.own])
    widened = {}
    for name, columns in kept.items():
        old = arrays[f"{fit}.{name}"]
        widened[f"{fit}.{name}"] = np.zeros((*old.shape[:-1], len(columns)), old.dtype)
        widened[f"{fit}.{name}"][..., columns] = old
    return widened
