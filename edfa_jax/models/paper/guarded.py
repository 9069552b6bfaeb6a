"""The paper's network as links use it: on lit channels, and only near the shapes that it knows."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Bool, Float

from edfa_jax.models.base import MAX_SHAPE_DISTANCE, Array, Drive
from edfa_jax.models.paper.shapes import TrainedShapes
from edfa_jax.units import to_db, to_linear

_FLOOR_MW = 1e-12
"""A floor that keeps logarithms and their gradients finite on dark channels."""


@struct.dataclass
class GuardedResponse:
    """The network passes on only as much of a shape's detail as its training showed it. So it is
    asked about the part of the input that it follows, and its gain there is applied to the whole.

    Bins without a channel take the make's fixed ripple. Beyond the trained shapes the channels
    fade to it too.
    """

    network: Any
    """Its `PaperResponse` on these bins, each at its nearest column."""
    on_grid: Bool[Array, " bins"]
    ripple_db: Float[Array, " bins"]
    shapes: TrainedShapes | None
    """None in files that did not record them."""
    passed: Float[Array, " components+1"]
    """Which axes of `shapes` the network follows."""

    def gain_db(self, terms: Float[Array, " bins"], drive: Drive) -> Float[Array, " bins"]:
        """The network's gain for the input's broad shape, raised to meet the set total output."""
        lit, input_mw = self._lit(drive), drive.input_mw + _FLOOR_MW
        asked_mw, trust = input_mw * lit, jnp.ones(())
        if self.shapes is not None:
            input_dbm, own = self._on_own_grid(drive)
            broad_mw = (
                lit
                * to_linear(self.shapes.filtered_db(input_dbm, own, self.passed))[
                    self.network.columns
                ]
            )
            asked_mw = broad_mw * asked_mw.sum() / (broad_mw.sum() + _FLOOR_MW)
            trust = jnp.minimum(MAX_SHAPE_DISTANCE / self.shape_distance(drive), 1) ** 2
        network_db = self.network.gain_db(terms, drive._replace(input_mw=asked_mw))
        output_dbm = self.network.total.output_dbm(drive, to_db(input_mw.sum()))

        def held_db(shape_db: Any, counted: Any = True) -> Any:
            """Raised so that the counted bins gain as much as the whole must."""
            share = (input_mw * counted + _FLOOR_MW) / (input_mw * counted + _FLOOR_MW).sum()
            mean_db = to_db((share * to_linear(shape_db)).sum())
            return shape_db - mean_db + output_dbm - to_db(input_mw.sum())

        fixed_db = held_db(self.ripple_db + terms, lit)
        return held_db(fixed_db + lit * trust * (held_db(network_db, lit) - fixed_db))

    def noise_figure_db(self, terms: Any, drive: Drive) -> Float[Array, " bins"]:
        return self.network.noise_figure_db(terms, drive)

    def shape_distance(self, drive: Drive) -> Float[Array, ""]:
        """How far the input lies from the trained shapes, which lie within 1."""
        if self.shapes is None:
            return jnp.zeros(())
        return self.shapes.distance(*self._on_own_grid(drive))

    def _on_own_grid(self, drive: Drive) -> tuple[Any, Any]:
        """The lit channels' power in dBm, and which they are."""
        input_mw = self.network.on_own_grid((drive.input_mw + _FLOOR_MW) * self._lit(drive))
        return to_db(input_mw + _FLOOR_MW), input_mw > 0

    def _lit(self, drive: Drive) -> Bool[Array, " bins"]:
        """The bins that hold a signal, on one of the network's channels."""
        return self.on_grid & (drive.input_mw > 0 if drive.lit is None else drive.lit)
