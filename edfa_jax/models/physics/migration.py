"""Bringing the arrays of older `physics` files to the present format."""

import numpy as np

from edfa_jax.models.physics.terms import GAIN

_ADDED_IN_2 = ("setpoint", "pump")
"""How the names of the terms begin that format 1 lacked."""


def from_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The terms that it lacked are zero and certain, so it answers as it did."""
    had = np.array([not name.startswith(_ADDED_IN_2) for name in GAIN.names])[GAIN.term]
    kept = dict.fromkeys(("make", "make_draws"), had)
    kept |= dict.fromkeys(("units", "unit_draws", "unit_scale"), had[GAIN.own])
    arrays = dict(arrays)
    for name, columns in kept.items():
        old = arrays[f"gain.{name}"]
        arrays[f"gain.{name}"] = np.zeros((*old.shape[:-1], len(columns)), old.dtype)
        arrays[f"gain.{name}"][..., columns] = old
    return arrays
