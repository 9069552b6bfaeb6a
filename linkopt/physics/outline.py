"""A span in outline, from which to judge what its exact model needs and leaves out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.physics.sections import effective_km


class Outline(NamedTuple):
    """It has no Raman gain, and one loss for all channels."""

    length_km: Float[np.ndarray, "fibers 1"]
    loss_per_km: Float[np.ndarray, "fibers 1"]
    height: Float[np.ndarray, "fibers 1"]
    """In proportion to the intensity at each fiber's start."""
    beta2: Float[np.ndarray, "fibers channels"]

    @property
    def walk_off_ps2(self) -> Float[np.ndarray, " channels"]:
        """The dispersion gathered over the length in which channels mix."""
        reach_km = self.height * effective_km(self.loss_per_km, self.length_km)
        squared_km = self.height**2 * effective_km(2 * self.loss_per_km, self.length_km)
        return reach_km.sum() ** 2 / (2 * squared_km / abs(self.beta2)).sum(0)

    def efficiency(
        self, channel: int, product_thz2: Float[np.ndarray, " points"]
    ) -> Float[np.ndarray, " points"]:
        """Of mixing into a channel, up to a factor, by the product of two offsets from it."""
        field, carried = 0, 1
        for length_km, loss_per_km, height, beta2 in zip(*self, strict=True):
            turn_per_km = 4j * np.pi**2 * beta2[channel] * product_thz2
            turn = np.exp(turn_per_km * length_km)
            left = turn * np.exp(-loss_per_km * length_km)
            field += carried * height * (1 - left) / (loss_per_km - turn_per_km)
            carried *= turn
        return np.abs(field) ** 2
