"""`equal-osnr`: level the OSNR."""

import numpy as np
from jaxtyping import Float

from linkopt.objectives.base import Figures, Goal, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum


class EqualOsnr(Objective):
    name = "equal-osnr"
    goal = Goal.LEVEL
    figures = {"osnr_spread_db": "OSNR spread, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " channels"]:
        return spectrum.osnr_db

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        spread_db = np.ptp(spectrum.osnr_db, -1)
        return {"osnr_spread_db": np.where(np.isnan(spread_db), np.inf, spread_db)}


OBJECTIVE = EqualOsnr()
