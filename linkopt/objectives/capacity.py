"""`capacity`: raise the summed Shannon capacity."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from edfa_jax.units import to_db, to_linear
from linkopt.objectives.base import Attempt, Climb, Figures, Objective
from linkopt.objectives.min_gsnr import MinGsnr
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

_POLARIZATIONS = 2
_DROWNED_DB = 3.0


class Capacity(Objective):
    name = "capacity"
    figures = {"capacity_tbps": "capacity, Tb/s"}  # noqa: RUF012
    per_channel = False

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, ""]:
        """Capacity, scaled to move as GSNR does: the mean of 1 + GSNR in dB."""
        each_db = jnp.where(spectrum.lit, to_db(1 + to_linear(spectrum.gsnr_db)), 0)
        return (each_db * wishes.baud_gbd).sum() / (spectrum.lit * wishes.baud_gbd).sum()

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        bits = _POLARIZATIONS * np.log2(1 + to_linear(spectrum.gsnr_db))
        return {"capacity_tbps": bits @ wishes.baud_gbd / 1e3}

    def search(self, climb: Climb, wishes: Wishes) -> Attempt:
        """A channel drowned in noise gives no slope. Then try again with all of them equal."""
        found = climb(self, wishes)
        if not found.feasible or found.gsnr_db[wishes.counted].min() > _DROWNED_DB:
            return found
        again = climb(self, wishes, climb(MinGsnr(), wishes))
        return again if again.score > found.score else found


OBJECTIVE = Capacity()
