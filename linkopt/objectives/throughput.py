"""`throughput`: choose each channel's transceiver mode and the powers together."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from edfa_jax.errors import InputError
from edfa_jax.units import to_db
from linkopt.objectives.assignment import assign_modes
from linkopt.objectives.base import Attempt, Climb, Figures, Linearize, Objective
from linkopt.objectives.capacity import Capacity
from linkopt.objectives.min_gsnr import MinGsnr
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

_SOFTNESS_DB = (1.0, 0.5, 0.25, 0.1)
"""The stairs' edges sharpen in these steps."""
_GBPS_PER_GBD_DB = 2 / to_db(2.0)
"""The slope of Shannon's capacity in two polarizations."""


class Throughput(Objective):
    name = "throughput"
    figures = {"throughput_tbps": "throughput, Tb/s"}  # noqa: RUF012
    per_channel = False
    score_unit = "Tb/s"

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, ""]:
        """The summed rate in Tb/s."""
        above_db = jnp.nan_to_num(spectrum.gsnr_db)[None] - wishes.stairs.gsnr_db
        soft = wishes.softness_db > 0
        edge = jax.nn.sigmoid(above_db / jnp.where(soft, wishes.softness_db, 1))
        rate_gbps = (jnp.where(soft, edge, above_db >= 0) * wishes.stairs.rise_gbps).sum(0)
        return (spectrum.lit * rate_gbps).sum() / 1e3

    def unit(self, linearize: Linearize, given: Spectrum, wishes: Wishes) -> float:
        """The capacity that one dB more GSNR gives."""
        return _GBPS_PER_GBD_DB * wishes.baud_gbd[wishes.counted].sum() / 1e3

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        if not wishes.stairs.rise_gbps.any():
            return {}
        return {"throughput_tbps": wishes.stairs.rate_gbps(spectrum.gsnr_db).sum(-1) / 1e3}

    def prepared(self, wishes: Wishes, given: Spectrum) -> tuple[Objective, Wishes]:
        if not wishes.stairs.rise_gbps.any():
            raise InputError(
                "`throughput` needs modes that fit the channels. Under [receiver], state such as "
                'modes = [{ name = "400G", rate_gbps = 400, required_gsnr_db = 17.3 }].'
            )
        return self, wishes

    def smoothed(self, wishes: Wishes) -> Wishes:
        return wishes._replace(softness_db=_SOFTNESS_DB[-1])

    def search(self, climb: Climb, wishes: Wishes) -> Attempt:
        """The other objectives' optima and ever sharper staircases suggest the first modes."""
        fair = climb(MinGsnr(), wishes)
        if not fair.feasible:
            return fair
        seeds = [fair, Capacity().search(climb, wishes)]
        for softness_db in _SOFTNESS_DB:
            soft = wishes._replace(softness_db=softness_db)
            seeds.append(climb(self, soft, seeds[-1], quick=True))
        seeds = [seed for seed in seeds if seed.feasible]
        return assign_modes(climb, wishes, seeds)._replace(rivals=(*seeds[:2], seeds[-1]))


OBJECTIVE = Throughput()
