"""What a kind of gain model has to provide. `registry` lists the kinds by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, suggest
from edfa_jax.models.base import GainModel, Info
from edfa_jax.progress import Task


@dataclass(frozen=True)
class Architecture(ABC):
    """How to fit, adapt and open one kind of model. Its fields are the options of training."""

    knows_units: ClassVar[bool] = True
    """Whether each unit has terms of its own."""
    learns_noise_figure: ClassVar[bool] = True
    validate: bool = field(default=True, repr=False, kw_only=True)
    """If not, a fit may skip its held-out error and its intervals."""
    cache: dict[str, Any] | None = field(default=None, repr=False, kw_only=True, compare=False)
    """If given, fits of any architecture to the same records and seed share their work through
    it."""

    @abstractmethod
    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> GainModel:
        """Fit sound records. `info` lacks only what the fit finds out."""

    @abstractmethod
    def adapt(self, model: Any, data: Measurements, info: Info, seed: int) -> GainModel:
        """Learn the units of sound records. `info` is the model's, with new units at the end."""

    @abstractmethod
    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> GainModel:
        """The model of a saved file. The caller checks the arrays against its `shapes`."""

    def migrate(self, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays of a file of some format version, in the present format."""
        return arrays

    def check_code(self, arrays: dict[str, np.ndarray]) -> None:  # noqa: B027
        """Raise if a file's weights were trained with other code than this architecture's."""

    @property
    def options(self) -> dict[str, Any]:
        """The options of training, by name."""
        return {own.name: getattr(self, own.name) for own in fields(self) if own.repr}

    def with_options(self, **options: Any) -> Self:
        """The same architecture with other options."""
        for name in options.keys() - self.options.keys():
            hint = suggest(name, self.options) if self.options else "It takes none."
            raise InputError(f"the architecture has no option `{name}`. {hint}")
        return replace(self, **options)
