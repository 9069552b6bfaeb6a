"""`flat`: level the received power density, or give the signal the shape `target_shape_db`."""

import numpy as np
from jaxtyping import Float

from linkopt.objectives.base import Figures, Goal, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum


class Flat(Objective):
    name = "flat"
    goal = Goal.LEVEL
    figures = {"ripple_db": "ripple, dB", "shape_error_db": "shape error, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " channels"]:
        return spectrum.signal_dbm - wishes.target_shape_db

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        found: Figures = {"ripple_db": np.ptp(spectrum.signal_dbm, -1)}
        if wishes.target_shape_db.any():
            found["shape_error_db"] = np.ptp(self.terms(spectrum, wishes), -1)
        return found


OBJECTIVE = Flat()
