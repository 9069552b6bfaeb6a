"""The amplifier's control loop: one inversion, set so that the total gain meets its target.

    gain(f) = start(f) + shape terms + x·d(f)

Pure, and the same code for NumPy and JAX arrays.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.models.physics.features import ASE_BINS, DriveFeatures, FeatureGrid
from edfa_jax.models.physics.terms import GAIN, Place, TermLayout
from edfa_jax.units import NEPER_PER_DB, namespace, to_linear

_HALLEY_STEPS = 2
"""Two of Halley's steps converge as far as three of Newton's, in fewer kernels."""
TYPICAL_TILT = 0.45
"""Erbium's gain follows the inversion more steeply at high frequencies: d(f) ≈ exp(0.45 z), with z
from -1 to 1 across the band. It is only a start, which the term `inversion` corrects."""
_INVERSION, _ASE_STRENGTH = map(GAIN.names.index, ("inversion", "ase_strength"))


class LoopState(NamedTuple):
    """The control loop's steady state. Arrays end in the grid's axis."""

    gain_db: Any
    dynamic_tilt: Any
    """The dynamic gain tilt d(f): dB of gain per dB of inversion."""
    feedback: Any
    """How far the inversion falls when one channel's gain rises by 1 dB."""
    features: dict[str, Any]
    """The load's features, and those that depend on the inversion."""


def add_terms(layout: TermLayout, place: Place, features: dict[str, Any], curves: Any) -> Any:
    """The sum of feature times curve, over the terms that act at one place and have a feature."""
    if isinstance(curves, np.ndarray):
        each: Any = np.moveaxis(curves, -2, 0)[..., None, :]
    else:  # The gradient of a split is one array. That of indexing is a padded one for every term.
        each = jax.numpy.split(curves, curves.shape[-2], -2)
    rows = [
        (features[name], each[index][..., 0, : 1 if layout.level[index] else None])
        for index in np.flatnonzero(layout.place == place).tolist()
        if (name := layout.names[index]) in features
    ]
    return sum(feature * curve for feature, curve in sorted(rows, key=lambda row: row[1].shape[-1]))


def solve_loop(
    grid: FeatureGrid, load: DriveFeatures, curves: Any, extra_db: Any = 0.0
) -> LoopState:
    """Find the inversion at which the total gain meets its target, by Halley's method.

    Args:
        grid: The channels and ASE bins.
        load: The features of the drive.
        curves: Each term's curve on the grid, (terms, bins).
        extra_db: A gain that joins the shape terms, such as a network's.
    """
    xp = namespace(load.share)
    shape = load.share.shape
    curves = xp.reshape(curves, (1,) * (len(shape) + 1 - curves.ndim) + curves.shape)
    learned = curves[..., _INVERSION, :]
    dynamic_tilt = xp.exp(TYPICAL_TILT * xp.broadcast_to(grid.position, learned.shape) + learned)
    open_db = load.start_db + add_terms(GAIN, "shape", load.features, curves) + extra_db
    excess_db = open_db - load.target_db - add_terms(GAIN, "target", load.features, curves)
    is_ase = np.broadcast_to(np.arange(shape[-1]) >= shape[-1] - ASE_BINS, learned.shape)
    share = load.share * xp.where(is_ase, xp.exp(curves[..., _ASE_STRENGTH, :]), 1.0)
    sensed = share.sum(-1, keepdims=True)
    orders = xp.stack([xp.ones_like(dynamic_tilt), dynamic_tilt, dynamic_tilt**2], -2)
    # Each step drives log(total output / target) to zero, from its first two derivatives.
    inversion_db, output = 0.0, share * to_linear(excess_db)
    for _ in range(_HALLEY_STEPS):
        total, slope, bend = xp.split(_product(output, orders), 3, -1)
        miss = xp.log(total / sensed)
        damping = xp.maximum(1 + miss * (1 - bend / slope * total / slope) / 2, 0.5)
        inversion_db = inversion_db - miss * total / (slope * damping * NEPER_PER_DB)
        output = share * to_linear(excess_db + inversion_db * dynamic_tilt)

    moved_db = inversion_db * dynamic_tilt
    gain_db = open_db + moved_db + add_terms(GAIN, "output", load.features, curves)
    ase_lag = ((share - output) / sensed)[..., -ASE_BINS:].sum(-1, keepdims=True)
    features = load.features | {"inversion": moved_db, "ase_strength": ase_lag / NEPER_PER_DB}
    return LoopState(
        gain_db, dynamic_tilt, output / (output * dynamic_tilt).sum(-1, keepdims=True), features
    )


def _product(vectors: Any, rows: Any) -> Any:
    """The dot product of vectors with each of some rows, in full precision on a GPU too."""
    with jax.default_matmul_precision("highest"):
        return namespace(rows).einsum("...n,...kn->...k", vectors, rows)


class Sensitivity(NamedTuple):
    """The derivative of a reading with respect to each term's curve, in factored form.

    Raising term k's curve at channel j by 1 dB moves the reading at channel c by

        features[k, j] · (direct[k]·[c = j] - dynamic_tilt[c] · sensed[k] · feedback[j])

    Attributes:
        features: Per term, (records, channels), or (records, 1) where all channels share it.
        direct: Whether each term adds to the reading itself, (terms,).
        sensed: The sign with which the control loop senses each term, or 0, (records, terms).
        dynamic_tilt: That of the `LoopState`, (channels,).
        feedback: That of the `LoopState`, (records, channels).
    """

    features: list[np.ndarray]
    direct: np.ndarray
    sensed: np.ndarray
    dynamic_tilt: np.ndarray
    feedback: np.ndarray

    @classmethod
    def of(cls, layout: TermLayout, state: LoopState, sensed: np.ndarray) -> "Sensitivity":
        """The sensitivity to a layout's terms, about a steady state."""
        absent = np.zeros((len(state.gain_db), 1))
        features = [state.features.get(name, absent) for name in layout.names]
        return cls(
            features, layout.place != "target", sensed, state.dynamic_tilt[0], state.feedback
        )

    @classmethod
    def of_gain(cls, state: LoopState) -> "Sensitivity":
        """That of the gain. At constant power the loop senses the instruments' terms too."""
        at_power = 1 - state.features["offset"]
        sensed = (GAIN.place == "shape") + at_power * (GAIN.place == "monitor")
        return cls.of(GAIN, state, sensed - (GAIN.place == "target"))

    def shifts_db(self, curves: np.ndarray) -> np.ndarray:
        """How far the readings move, (records, draws, channels), for changes of the curves.

        The changes have the shape (draws, terms, channels).
        """
        features = np.empty(
            (len(self.dynamic_tilt), len(self.features), len(self.feedback)), np.float32
        )
        for index, feature in enumerate(self.features):
            features[:, index] = feature.T
        # The direct part is one product per channel. The loop's part sums over channels too.
        by_channel = np.ascontiguousarray(curves.transpose(2, 0, 1))
        direct_db = by_channel * self.direct @ features
        features *= np.ascontiguousarray(self.sensed.T, np.float32)
        features *= np.ascontiguousarray(self.feedback.T, np.float32)[:, None]
        loop_db = curves.swapaxes(1, 2).reshape(len(curves), -1) @ features.reshape(
            -1, len(self.feedback)
        )
        direct_db -= self.dynamic_tilt.astype(np.float32)[:, None, None] * loop_db
        return direct_db.T
