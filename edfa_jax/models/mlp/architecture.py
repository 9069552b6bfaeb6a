"""`mlp` in the registry, and the user's own Flax modules beside it."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.errors import InvalidRngError

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, check_range
from edfa_jax.models import registry
from edfa_jax.models.base import Info
from edfa_jax.models.mlp import network
from edfa_jax.models.mlp.model import NetworkModel, weight_shapes
from edfa_jax.models.physics.architecture import LoopArchitecture
from edfa_jax.progress import Task

LIMITS = {"width": (1, 512), "depth": (0, 8), "steps": (1, 200_000), "rate": (1e-6, 1)}
"""The range of each option. Judgments: they catch a slip before it fills the memory or takes
hours."""
_PROBE_CHANNELS = 7
"""The channels on which a user's module is tried. The count differs from every other axis's
size."""
_SAME_ANSWER = 1e-3
"""The share by which one module's answer may differ between machines. A judgment: far above float32
rounding, and below what an edit of the module does."""


@dataclass(frozen=True)
class NetworkArchitecture(LoopArchitecture):
    """A Flax module inside the control loop, trained with optax."""

    steps: int = 2000
    rate: float = 0.01

    def __post_init__(self) -> None:
        for name, value in self.options.items():
            if not isinstance(value, int | float if name == "rate" else int):
                kind = "number" if name == "rate" else "whole number"
                raise InputError(f"the option `{name}` must be a {kind}, but is {value!r}.")
            check_range(name, value, *LIMITS[name])

    @abstractmethod
    def build(self) -> nn.Module:
        """The module. `network.Inputs` says what it is given and what it returns."""

    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> NetworkModel:
        from edfa_jax.models.descent import BLOCK_STEPS  # optax is slow to import
        from edfa_jax.models.mlp.fitting import fit_network
        from edfa_jax.models.physics.fitting.run import TrainingRun

        run = TrainingRun(self, data, info, seed, task, more_steps=self.steps // BLOCK_STEPS + 3)
        return fit_network(run, self.build(), self.steps, self.rate)

    def open(self, info: Info, arrays: dict[str, np.ndarray]) -> NetworkModel:
        return NetworkModel(info, arrays, self.with_options(**info.options).build())


@dataclass(frozen=True)
class MlpArchitecture(NetworkArchitecture):
    """The built-in network, with `depth` hidden layers of `width` units."""

    width: int = 48
    depth: int = 2

    def build(self) -> nn.Module:
        return network.Mlp(self.width, self.depth, parent=None)


@dataclass(frozen=True)
class RegisteredArchitecture(NetworkArchitecture):
    """A user's Flax module. Its models keep a signature by which they recognize it again."""

    module: nn.Module = field(repr=False, kw_only=True)

    def build(self) -> nn.Module:
        return self.module

    def fit(self, data: Measurements, info: Info, seed: int, task: Task) -> NetworkModel:
        model = super().fit(data, info, seed, task)
        return replace(model, arrays=model.arrays | {"signature": _signature(self.module)})

    def check_code(self, arrays: dict[str, np.ndarray]) -> None:
        """Raise unless the module computes what it did in training.

        Weights of the right shapes would load into any module, such as one that was edited since.
        """
        own = _signature(self.module)
        saved = arrays.get("signature", own[:0])
        slack = _SAME_ANSWER * np.abs(own).max()
        if saved.shape != own.shape or not np.allclose(saved, own, rtol=0, atol=slack):
            raise InputError(
                "the registered module does not compute the same function as the one that these "
                "weights were trained with. Register it as it was then, or train again."
            )


def _signature(module: nn.Module) -> np.ndarray:
    """The module's answer to fixed weights and inputs, which tells whether its code has changed."""
    rng = np.random.RandomState(0)  # Its stream, unlike a Generator's, is the same in all NumPys.

    def filled(like: Any) -> np.ndarray:
        size = np.prod(like.shape[:-1])
        return np.array(rng.normal(0, size**-0.5, like.shape), np.float32)

    inputs = jax.tree.map(filled, network.example(_PROBE_CHANNELS))
    weights = jax.tree.map(filled, jax.eval_shape(module.init, jax.random.key(0), inputs))
    with jax.default_matmul_precision("highest"):
        answer = jax.jit(module.apply)(weights, inputs)
    return np.nan_to_num(np.hstack(jax.tree.leaves(answer), dtype=np.float32))


def register(name: str, module: nn.Module, **options: Any) -> None:
    """Make your own Flax module an architecture, to train, compare and load by name.

    A saved model holds only the weights, so register the module again before loading one.

    Args:
        name: The architecture's name, for as long as this process runs.
        module: It is called with `Inputs`, which says what it must return. It may have no dropout
            or batch statistics, and its weights must not depend on the number of channels.
        **options: Its defaults for `steps` and `rate`.

    Raises:
        InputError: If the module breaks those rules, or the name is that of a built-in
            architecture.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"`{name}` is {module!r}. Give an instance of `flax.linen.Module`.")
    _check(name, module)
    registry.add(name, RegisteredArchitecture(module=module).with_options(**options))


def _check(name: str, module: nn.Module) -> None:
    """Raise unless the module works on any channel plan, from weights alone."""
    channels = _PROBE_CHANNELS
    answer, state = jax.eval_shape(
        module.init_with_output, jax.random.key(0), network.example(channels)
    )
    if state.keys() != {"params"}:
        raise InputError(f"`{name}` must have `params`, and no other variables.")
    try:
        jax.eval_shape(module.apply, state, network.example(channels))
    except InvalidRngError:
        raise InputError(
            f"`{name}` draws random numbers, but an optimizer needs the same gain each time. Take "
            "out its dropout: training already regularizes the weights."
        ) from None
    shapes = jax.tree.map(np.shape, answer)
    if shapes not in ((channels,), ((channels,), ())):
        raise InputError(
            f"on {channels} channels `{name}` returns the shape {shapes}. Return one gain per "
            "channel, such as `weights @ inputs.curves`."
        )
    if weight_shapes(module, 1) != weight_shapes(module, channels):
        raise InputError(
            f"the weights of `{name}` depend on the number of channels, so it would fit only one "
            "channel plan. Build the gain from `inputs.curves` and `inputs.local`."
        )
