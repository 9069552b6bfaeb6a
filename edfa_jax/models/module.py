"""Any make as a Flax module, to train with optax or to place inside a larger network."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float


class GainModule(nn.Module):
    """A make on one channel plan, as a Flax module. `Make.module` gives one.

    Its parameters are `make.params`, and `init` starts from them.

    Attributes:
        make: The model.
        frequency_thz: The channels, in ascending order.
    """

    make: Any
    frequency_thz: tuple[float, ...]

    def setup(self) -> None:
        """Declare the make's weights as the module's parameters."""
        self.weights = {
            name: self.param(name, lambda _, start=start: start)
            for name, start in self.make.params.items()
        }

    def __call__(self, drive: Any, unit: str | None = None) -> Float[Array, "*batch channels"]:
        """The gain of one unit in dB, (*batch, channels).

        Args:
            drive: The input and the settings.
            unit: The unit's name, or None for an unmeasured unit of the make.
        """
        response, terms = self._parts(unit)
        return response.gain_db(terms, drive)

    def noise_figure_db(
        self, drive: Any, unit: str | None = None
    ) -> Float[Array, "*batch channels"]:
        """The noise figure of one unit in dB, (*batch, channels).

        Args:
            drive: The input and the settings.
            unit: The unit's name, or None for an unmeasured unit of the make.
        """
        response, terms = self._parts(unit)
        return response.noise_figure_db(terms, drive)

    def _parts(self, unit: str | None) -> tuple[Any, Any]:
        """The response and one unit's terms, under the module's present weights."""
        make = self.make.with_params(nn.FrozenDict(self.weights).unfreeze()).make_of(unit)
        grid_thz = np.array(self.frequency_thz)
        terms = jax.tree.map(lambda leaf: leaf[0], make.terms(grid_thz, [unit]))
        return make.response(grid_thz), terms
