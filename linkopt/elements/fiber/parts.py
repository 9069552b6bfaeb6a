"""The records within a fiber's: its pumps, its lumped losses and its own Raman gain."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from linkopt.physics.raman.gain import SILICA, Medium
from linkopt.physics.silica import inverse_area
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ
from linkopt.spec.records import Interval, StrictRecord, interval, number, numbers

MAX_PUMP_MW = 10_000.0
_MAX_OFFSET_THZ = 100.0


class Pump(StrictRecord):
    """A Raman pump. Its power is counted before the connector at its own end of the fiber."""

    frequency_thz: Annotated[float, number(LOWEST_THZ, HIGHEST_THZ)]
    power_mw: Annotated[float, number(0, MAX_PUMP_MW)]
    direction: Literal["backward", "forward"] = "backward"
    optimize_power_mw: Annotated[Interval, interval(0, MAX_PUMP_MW)] = None


class LumpedLoss(StrictRecord):
    """A splice or a connector along a fiber."""

    position_km: Annotated[float, number(0, np.inf)]
    loss_db: Annotated[float, number(-100, 100)]


class RamanGain(StrictRecord):
    """A fiber's Raman gain coefficient in 1/(W·km), against the offset below a pump."""

    offset_thz: Annotated[tuple[float, ...], numbers(0, _MAX_OFFSET_THZ)]
    gain_per_w_km: Annotated[tuple[float, ...], numbers(0, 100)]
    reference_thz: Annotated[float, number(LOWEST_THZ, HIGHEST_THZ)] = SILICA.reference_thz
    """The pump's frequency."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(set(self.offset_thz)) == len(self.offset_thz) == len(self.gain_per_w_km) > 1:
            raise ValueError(
                "`offset_thz` needs two or more distinct entries, and `gain_per_w_km` one for each."
            )
        if 0 < max(self.gain_per_w_km) < 5e-3:
            raise ValueError("`gain_per_w_km` looks like 1/(W·m). Multiply it by 1000.")
        return self

    def medium(self, area_um2: float) -> Medium:
        """The gain of the glass, in a fiber of that effective area. It is 0 at no offset."""
        offset_thz, gain = np.array(sorted(({0.0: 0.0} | self._points()).items())).T
        wave_thz = np.maximum(self.reference_thz - np.r_[0, offset_thz], LOWEST_THZ)
        areas_um2 = 1 / inverse_area(area_um2, wave_thz)
        gain = gain * (areas_um2[0] + areas_um2[1:]) / 2
        return Medium(tuple(offset_thz.tolist()), tuple(gain.tolist()), self.reference_thz)

    def _points(self) -> dict[float, float]:
        return dict(zip(self.offset_thz, self.gain_per_w_km, strict=True))
