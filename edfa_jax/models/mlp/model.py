"""A model whose gain shape comes from a network.

Around the network stands what any amplifier on a bench has, shared with the physics model: a
fixed ripple, the control loop, each unit's departure from its make, and the instruments' terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import struct, traverse_util
from jaxtyping import Float

from edfa_jax.data.measurements import CHUNK_RECORDS
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Array, Drive
from edfa_jax.models.mlp import network
from edfa_jax.models.mlp.network import (
    DRIVE_SIZE,
    EMBEDDING_SIZE,
    MEMBERS,
    Ensemble,
    NetworkFeatures,
)
from edfa_jax.models.physics.features import DriveFeatures
from edfa_jax.models.physics.model import Curves, LoopModel, LoopResponse, MeasurementModel
from edfa_jax.models.physics.terms import basis


class UnitTerms(NamedTuple):
    """One unit's curves on a grid, and its embedding."""

    gain: Float[Array, "terms channels"]
    noise_figure: Float[Array, "terms channels"] | None
    embedding: Float[Array, "members size"]


def _shaped(load: DriveFeatures, shape_db: Any, total_db: Any) -> DriveFeatures:
    """The features of a drive, with a network's gain shape and change of total gain added."""
    return load._replace(start_db=load.start_db + shape_db, target_db=load.target_db + total_db)


@struct.dataclass
class NetworkResponse(LoopResponse):
    """The response of an `mlp` model, whose network acts inside the control loop."""

    ensemble: Ensemble

    def load(self, terms: UnitTerms, drive: Drive) -> DriveFeatures:
        load = super().load(terms, drive)
        return _shaped(load, *self.ensemble.mean_db(NetworkFeatures.of(load), terms.embedding))


def with_network(
    measurement: MeasurementModel, ensemble: Ensemble, embedding: np.ndarray
) -> MeasurementModel:
    """A model of the readings in which the network gives one unit's gain shape."""

    def shape(load: DriveFeatures) -> DriveFeatures:
        count = len(load.share)
        rows = np.arange(CHUNK_RECORDS) % count  # one shape, so one compile
        sensed = NetworkFeatures(
            *(field[rows].astype(np.float32) for field in NetworkFeatures.of(load))
        )
        return _shaped(load, *(np.asarray(x)[:count] for x in ensemble.mean_db(sensed, embedding)))

    return measurement.with_shape(shape)


def weight_shapes(module: nn.Module, channels: int) -> dict[str, tuple[int, ...]]:
    """The saved arrays of a network's copies."""
    found = jax.eval_shape(module.init, jax.random.key(0), network.example(channels))
    flat = traverse_util.flatten_dict({"network": found.get("params", {})}, sep=".")
    return {name: (MEMBERS, *leaf.shape) for name, leaf in flat.items()}


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel(LoopModel):
    """A model with a network in its control loop.

    The arrays `network.*` hold the weights of the network's copies, and `embedding` a row per unit.
    """

    flax_module: nn.Module

    @property
    def weight_names(self) -> Sequence[str]:
        layers = sorted(name for name in self.arrays if name.startswith("network."))
        return [*super().weight_names, *layers, "embedding"]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {
            "embedding": (len(self.info.units), MEMBERS, EMBEDDING_SIZE),
            "center": (DRIVE_SIZE,),
            "sieve": (DRIVE_SIZE, DRIVE_SIZE),
        }
        return super().shapes() | weight_shapes(self.flax_module, 1) | shapes

    def response(self, frequency_thz: np.ndarray) -> NetworkResponse:
        loop = self.loop(frequency_thz)
        return NetworkResponse(*loop, self._ensemble(basis(loop[0].position)))

    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> UnitTerms:
        curves: Curves = super().terms(frequency_thz, units)
        return UnitTerms(*curves, self.rows("embedding", units))

    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> UnitTerms:
        embedding = self.rows("embedding", units)[None].repeat(sampler.count, 0)
        curves: Curves = super().draw_terms(frequency_thz, units, sampler)
        return UnitTerms(*curves, embedding)

    def measurement_model(self, frequency_thz: np.ndarray, unit: str | None) -> MeasurementModel:
        measurement = super().measurement_model(frequency_thz, unit)
        return with_network(
            measurement, self._ensemble(measurement.basis), self.rows("embedding", [unit])[0]
        )

    def _ensemble(self, on_grid: np.ndarray) -> Ensemble:
        """The network's copies, given the basis functions on some channels."""
        center, projection = self.arrays["center"], self.arrays["sieve"]
        weights = self.params["network"]
        return Ensemble(self.flax_module, weights, center, projection, network.curves(on_grid))
