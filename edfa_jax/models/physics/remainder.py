"""The small network that adds what the physics terms miss."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from edfa_jax.data.measurements import CHUNK_RECORDS
from edfa_jax.models.physics.features import SUMMARY_SIZE

CURVE_SIZE = 24
"""The network draws a smooth curve from this many of the first basis functions: four tiers."""
MEMBERS = 5
"""It is the mean of this many networks, one for each fold of the cross-validation."""
WIDTH = 16
"""The hidden units of each. A judgment: a larger network learns the training loadings by heart."""
START_SCALE = 0.4
"""The standard deviation of the hidden layer's first weights. A judgment: inputs of a size near 1
then reach the bend of the tanh."""


class Remainder(nn.Module):
    """A network from a drive's summary to basis coefficients. Untrained, it gives zero."""

    width: int = MEMBERS * WIDTH

    @nn.compact
    def __call__(self, summary: jax.Array) -> jax.Array:
        dense = partial(nn.Dense, precision="highest")
        start, zeros = nn.initializers.normal(START_SCALE), nn.initializers.zeros
        hidden = dense(self.width, name="hidden", kernel_init=start, bias_init=start)(summary)
        return dense(CURVE_SIZE, False, name="out", kernel_init=zeros)(nn.tanh(hidden))


SHAPES = {
    "remainder.hidden.kernel": (SUMMARY_SIZE, MEMBERS * WIDTH),
    "remainder.hidden.bias": (MEMBERS * WIDTH,),
    "remainder.out.kernel": (MEMBERS * WIDTH, CURVE_SIZE),
}
"""The network's arrays in a model file."""


@jax.jit
def remainder_db(params: Any, summary: Any, on_grid: Any) -> jax.Array:
    """The remainder on a grid, given the `basis` there."""
    width = params["hidden"]["bias"].shape[-1]
    coefficients: Any = Remainder(width, parent=None).apply({"params": params}, summary)
    return jax.numpy.matmul(coefficients, on_grid[:, :CURVE_SIZE].T, precision="highest")


def merge(members: Any) -> Any:
    """One wide network that gives the mean of stacked narrow ones."""
    return {
        "hidden": {
            "kernel": np.hstack(members["hidden"]["kernel"]),
            "bias": np.hstack(members["hidden"]["bias"]),
        },
        "out": {"kernel": np.vstack(members["out"]["kernel"]) / MEMBERS},
    }


def padded_remainder_db(params: Any, summary: np.ndarray, on_grid: np.ndarray) -> np.ndarray:
    """`remainder_db` for a chunk of records, padded so that every chunk shares one compile."""
    padded = np.pad(summary, ((0, -len(summary) % CHUNK_RECORDS), (0, 0)))
    return np.asarray(remainder_db(params, padded, on_grid))[: len(summary)]
