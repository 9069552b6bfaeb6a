"""The input shapes that a model was trained on, and how far another lies from them.

A shape is the lit channels' power in dB about their mean. Its distance is that of Mahalanobis in
the leading principal components, with one variance for all that is left.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.data.measurements import Measurements
from edfa_jax.models.base import Array
from edfa_jax.units import namespace

COMPONENTS = 12
"""How many principal components are kept. A judgment, and part of the saved format: smooth random
shapes have little variance beyond them."""
LEAST_SPREAD_DB = 0.05
"""Shapes that differ by this much per channel count as the same. A judgment: it is a bench's
noise."""
MARGIN = 1.25
"""The trained shapes reach this much further than nearly all of the training data did. A judgment
that trades the optimizer's freedom against the network's errors."""
_NEARLY_ALL = 0.995
"""The quantile that stands for "nearly all", so that a few odd records do not widen the limit."""
_UNSEEN_LOADING = 100.0
"""The distance of a spectrum that is lit as none was in training: far beyond any limit."""


def shape_db(
    input_dbm: Float[Array, "*batch channels"], lit: Bool[Array, "*batch channels"]
) -> Float[Array, "*batch channels"]:
    """Each lit channel's power relative to the mean of the lit ones, in dB. Dark channels get 0."""
    xp = namespace(input_dbm)
    level_dbm = xp.where(lit, input_dbm, 0)
    count = xp.maximum(lit.sum(-1, keepdims=True), 1)
    return xp.where(lit, level_dbm - level_dbm.sum(-1, keepdims=True) / count, 0)


class TrainedShapes(NamedTuple):
    """The principal components of the training inputs' shapes, and how far those reached.

    Distances are scaled so that the trained shapes lie within 1.
    """

    center_db: Float[Array, " channels"]
    axes: Float[Array, "components channels"]
    reach_db: Float[Array, " components+1"]
    """How far a shape may go along each axis, and then off all of them."""
    lit_share: Float[Array, " channels"]
    lit_counts: Float[Array, " 2"]
    """The fewest and the most channels that were lit at once."""

    @classmethod
    def of(cls, data: Measurements) -> "TrainedShapes":
        """Find the mean input shape of some training records, and its principal components."""
        counts, lit_share = data.lit.sum(1), data.lit.mean(0)
        data = data.thinned()
        shapes_db = shape_db(data.input_dbm.astype(float), data.lit)
        center_db = shapes_db.sum(0) / np.maximum(data.lit.sum(0), 1)
        moves_db = shapes_db - center_db * data.lit
        _, sizes, found = np.linalg.svd(moves_db, full_matrices=False)
        # A few records span their own noise too, so they earn fewer axes.
        kept = min(COMPONENTS, len(data) // 4, len(sizes))
        axes, spread_db = np.zeros((COMPONENTS, len(center_db))), np.zeros(COMPONENTS)
        axes[:kept], spread_db[:kept] = found[:kept], sizes[:kept] / np.sqrt(len(data))
        spread_db = np.hypot(spread_db, LEAST_SPREAD_DB)
        along_db = moves_db @ axes.T
        rest_db2 = ((moves_db - along_db @ axes) ** 2).sum(1)
        # All that is left counts as one more axis.
        spread_db = np.append(spread_db, np.sqrt(rest_db2.mean() + LEAST_SPREAD_DB**2))
        squares = np.column_stack([along_db**2, rest_db2]) @ spread_db**-2
        reach_db = MARGIN * np.sqrt(np.quantile(squares, _NEARLY_ALL)) * spread_db
        reach_db = np.maximum(reach_db, LEAST_SPREAD_DB * np.sqrt(len(center_db)))
        fields = center_db, axes, reach_db, lit_share, [counts.min(), counts.max()]
        return cls(*(np.array(field, np.float32) for field in fields))

    @classmethod
    def sizes(cls, channels: int) -> "TrainedShapes":
        """The shape of each field."""
        row = (channels,)
        return cls(row, (COMPONENTS, channels), (COMPONENTS + 1,), row, (2,))

    def distance(
        self, input_dbm: Float[Array, "*batch channels"], lit: Bool[Array, "*batch channels"]
    ) -> Float[Array, " *batch"]:
        """The Mahalanobis distance of each input from the trained shapes.

        A channel that is lit or dark as it never was in training puts a spectrum far away.
        """
        xp = namespace(input_dbm)
        move_db, share = self._move_db(input_dbm, lit), xp.broadcast_to(self.lit_share, lit.shape)
        along_db = move_db @ self.axes.T
        main = (along_db**2) @ self.reach_db[:-1] ** -2
        rest = ((move_db - along_db @ self.axes) ** 2).sum(-1) / self.reach_db[-1] ** 2
        count, (fewest, most) = lit.sum(-1), self.lit_counts
        unfamiliar = (
            xp.where(lit, share == 0, share == 1).any(-1) | (count < fewest) | (count > most)
        )
        return xp.sqrt(main + rest + (_UNSEEN_LOADING * unfamiliar) ** 2 + 1e-12)

    def filtered_db(
        self,
        input_dbm: Float[Array, "*batch channels"],
        lit: Bool[Array, "*batch channels"],
        passed: Float[Array, " components+1"],
    ) -> Float[Array, "*batch channels"]:
        """The shape with only a share of its move along each axis, and then off all of them."""
        move_db = self._move_db(input_dbm, lit)
        kept_db = move_db @ (self.axes.T * (passed[None, :-1] - passed[-1])) @ self.axes
        return input_dbm + kept_db + (passed[-1] - 1) * move_db

    def _move_db(self, input_dbm: Any, lit: Any) -> Any:
        """An input's shape less the mean shape of the training data."""
        center_db = namespace(input_dbm).broadcast_to(self.center_db, lit.shape)
        return shape_db(input_dbm - center_db, lit)
