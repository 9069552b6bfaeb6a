"""Bringing the arrays of older `physics` and `mlp` files to the present format.

The terms that a format lacked are zero and certain, so a model answers as it did.
"""

import numpy as np

from edfa_jax.models.physics.noise_figure import SecondStage
from edfa_jax.models.physics.terms import GAIN, NOISE_FIGURE, TermLayout

_GAIN_ADDED_IN_2 = ("setpoint", "pump")
_NOISE_FIGURE_ADDED_IN_3 = ("friis", "wave", "other_mode", "starved", "beyond")
"""How the names of the added terms begin."""


def migrate(version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a file of any format version, in the present one."""
    arrays = dict(arrays)
    if version < 2:
        arrays |= _with_terms(arrays, "gain", GAIN, _GAIN_ADDED_IN_2)
    if version < 3:
        arrays["gain.widening"] = arrays.pop("widening")
    if version < 3 and "noise_figure.make" in arrays:
        arrays |= _with_terms(arrays, "noise_figure", NOISE_FIGURE, _NOISE_FIGURE_ADDED_IN_3)
        arrays["noise_figure.widening"] = arrays["gain.widening"]
        arrays["noise_figure.second_stage"] = np.zeros(len(SecondStage._fields), np.float32)
    return arrays


def _with_terms(
    arrays: dict[str, np.ndarray], fit: str, layout: TermLayout, added: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """One fit's arrays, with zeros for the added terms."""
    had = np.array([not name.startswith(added) for name in layout.names])[layout.term]
    kept = dict.fromkeys(("make", "make_draws"), had)
    kept |= dict.fromkeys(("units", "unit_draws", "unit_scale"), had[layout.own])
    widened = {}
    for name, columns in kept.items():
        old = arrays[f"{fit}.{name}"]
        widened[f"{fit}.{name}"] = np.zeros((*old.shape[:-1], len(columns)), old.dtype)
        widened[f"{fit}.{name}"][..., columns] = old
    return widened
