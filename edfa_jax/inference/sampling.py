"""The random numbers behind plausible versions of models and links."""

from collections.abc import Hashable

import numpy as np
from jaxtyping import Float


class Sampler:
    """The source of one set of draws.

    A fit saves some draws of its error. New draws are random Gaussian combinations of those, so
    they have the same covariance. Fits that were made together must be combined alike.

    Args:
        count: How many draws to make.
        seed: The same seed gives the same draws.
        joint: Whether everything that is drawn was fitted together, as in a calibrated link.
    """

    def __init__(self, count: int, seed: int, *, joint: bool = False) -> None:
        self.count, self.joint = count, joint
        self.rng = np.random.default_rng(seed)
        self._weights: dict[Hashable, np.ndarray] = {}

    def weights(self, fit: Hashable, saved: int) -> Float[np.ndarray, "count saved"]:
        """How to combine the `saved` draws of a fit. One fit always gets the same weights."""
        key = saved if self.joint else fit
        if key not in self._weights:
            normal = self.rng.standard_normal((self.count, saved), np.float32)
            self._weights[key] = normal / np.float32(np.sqrt(saved))
        return self._weights[key]
