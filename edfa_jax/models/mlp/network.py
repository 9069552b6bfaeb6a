"""What a gain network is given and must return, and the built-in one.

The sizes and scales here are part of the saved format. They are judgments, which trade the detail
that a network can learn against the records that it needs.
"""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from edfa_jax.models.base import Array
from edfa_jax.models.physics.features import SUMMARY_SIZE, DriveFeatures

MEMBERS = 5
"""The model is the mean of this many copies, each trained without one fold of the loadings."""
EMBEDDING_SIZE = 4
"""How many learned numbers tell the network which unit it models."""
CURVES = 40
"""How many smooth curves a gain shape is built from."""
_MORE = ("ase", "droop", "setpoint")
"""The features that a network reads beside the summary of the drive."""
_LOCAL = ("hole_0", "hole_1", "hole_2", "weak_hole")
"""The features that it reads per channel."""
DRIVE_SIZE = SUMMARY_SIZE + len(_MORE)
_LOCAL_CURVES = 6
"""The response to each of those varies over frequency as this many of the curves."""
_LOCAL_SCALE = 0.3
"""A factor that keeps that response small at the start of training."""


class Inputs(NamedTuple):
    """One amplifier's drive, as a network sees it, on any channel plan.

    The network returns the gain's shape in dB, (channels,), and the control loop then sets its
    level. It may return a pair instead: the shape, and a change of the total gain in dB, which
    counts at constant gain and at constant pump.

    Attributes:
        summary: The broad shape of the load, the settings, the total powers and the unit's
            embedding, (20,). They are centered, and held still along any direction in which the
            training data did not vary.
        local: The load near each channel above that of a flat spectrum, at several widths, (4,
            channels).
        curves: Smooth curves in dB to build the shape from, (40, channels). They are flat, sloped,
            and then ever finer and weaker.
    """

    summary: Float[Array, " features"]
    local: Float[Array, "4 channels"]
    curves: Float[Array, "40 channels"]


class Mlp(nn.Module):
    """GELU layers and a linear skip give the weights of the curves. Untrained, it gives zero."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, inputs: Inputs) -> tuple[Float[Array, " channels"], Float[Array, ""]]:
        hidden = inputs.summary
        for _ in range(self.depth):
            hidden = nn.gelu(nn.Dense(self.width)(hidden))
        hidden = jnp.concatenate([hidden, inputs.summary])
        head = partial(nn.Dense, kernel_init=nn.initializers.zeros)
        shape_db = head(CURVES, name="shape")(hidden) @ inputs.curves
        nearby = head(len(inputs.local) * _LOCAL_CURVES, name="local")(hidden)
        slopes_db = nearby.reshape(-1, _LOCAL_CURVES) @ inputs.curves[:_LOCAL_CURVES]
        # XLA adds a few rows far faster than it reduces their axis.
        shape_db += _LOCAL_SCALE * sum(jnp.unstack(slopes_db * inputs.local))
        return shape_db, 0.1 * head(1, name="total")(hidden)[0]


class NetworkFeatures(NamedTuple):
    """The part of a `DriveFeatures` that networks read."""

    drive: Float[Array, "*batch drive"]
    local: Float[Array, "*batch 4 channels"]
    free: Float[Array, " *batch"]
    """1 where the total gain is the amplifier's to choose, and 0 at constant power."""

    @classmethod
    def of(cls, load: DriveFeatures) -> "NetworkFeatures":
        """Pick them from the features of a drive."""
        xp, features = load.share.__array_namespace__(), load.features
        drive = xp.concatenate([load.summary, *(features[name] for name in _MORE)], axis=-1)
        local = xp.stack([features[name] for name in _LOCAL], axis=-2)
        return cls(drive, local, 1 - features["setpoint"][..., 0])


def curves(basis: Float[np.ndarray, "channels functions"]) -> Float[np.ndarray, "40 channels"]:
    """The first functions of the basis, damped by order."""
    return (basis[:, :CURVES] * 0.3 / (1 + np.arange(CURVES) / 2)).T.astype(np.float32)


def example(channels: int) -> Inputs:
    """Inputs of the right shapes, to initialize a network with."""
    shapes = (DRIVE_SIZE + EMBEDDING_SIZE,), (len(_LOCAL), channels), (CURVES, channels)
    return Inputs(*(np.zeros(shape, np.float32) for shape in shapes))


@struct.dataclass
class Ensemble:
    """The copies of a network, on one channel plan."""

    module: nn.Module = struct.field(pytree_node=False)
    weights: Any
    """Leaves have a leading axis over the copies."""
    center: Float[Array, " drive"]
    projection: Float[Array, "drive drive"]
    """It keeps the directions in which the training data varied, and removes the others."""
    curves: Float[Array, "40 channels"]

    def members_db(
        self, sensed: NetworkFeatures, embedding: Float[Array, "members size"]
    ) -> tuple[Float[Array, "members channels"], Float[Array, " members"]]:
        """Each copy's shape and change of total gain, for one drive."""

        def member(weights: Any, embedding: Any) -> tuple[Any, Any]:
            summary = jnp.concatenate([(sensed.drive - self.center) @ self.projection, embedding])
            inputs = Inputs(summary, sensed.local, self.curves)
            answer: Any = self.module.apply({"params": weights}, inputs)
            return answer if isinstance(answer, tuple) else (answer, jnp.zeros(()))

        with jax.default_matmul_precision("highest"):
            shape_db, total_db = jax.vmap(member)(self.weights, embedding)
        return shape_db, sensed.free * total_db

    @jax.jit
    def mean_db(
        self, sensed: NetworkFeatures, embedding: Float[Array, "members size"]
    ) -> tuple[Float[Array, "*batch channels"], Float[Array, "*batch 1"]]:
        """The mean of the copies, for any batch of drives."""

        def mean(*fields: Any) -> tuple[Any, Any]:
            shape_db, total_db = self.members_db(NetworkFeatures(*fields), embedding)
            return shape_db.mean(0), total_db.mean(keepdims=True)

        return jnp.vectorize(mean, signature="(d),(k,c),()->(c),(one)")(*sensed)
