"""`min-gsnr`: raise the worst GSNR or, with `required_gsnr_db`, the worst margin."""

from jaxtyping import Float

from linkopt.objectives.base import Figures, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum


class MinGsnr(Objective):
    name = "min-gsnr"
    figures = {"min_gsnr_db": "worst GSNR, dB", "min_margin_db": "worst margin, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " channels"]:
        return spectrum.gsnr_db - wishes.required_gsnr_db

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        found: Figures = {"min_gsnr_db": spectrum.gsnr_db.min(-1)}
        if wishes.required_gsnr_db.any():
            found["min_margin_db"] = self.terms(spectrum, wishes).min(-1)
        return found


OBJECTIVE = MinGsnr()
