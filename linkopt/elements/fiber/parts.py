"""The parts that a `Fiber` may hold: Raman pumps, lumped losses and a Raman gain spectrum."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from linkopt.physics.raman.gain import SILICA, Medium
from linkopt.physics.silica import inverse_area
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ
from linkopt.spec.records import Interval, StrictRecord, interval, number, numbers

MAX_PUMP_MW = 10_000.0
"""The most power that a pump may have. Chosen: 10 W is above the pumps of real links."""
_MAX_OFFSET_THZ = 100.0
"""Chosen well past the end of silica's Raman spectrum, which is near 42 THz."""


class Pump(StrictRecord):
    """A Raman pump, for the `pumps` of a `Fiber`.

    In silica, a pump gives the most gain to channels about 13 THz below its own frequency.

    Attributes:
        frequency_thz: The pump's frequency. It must not lie within a channel.
        power_mw: Its power before the connector at its own end of the fiber, up to 10,000 mW. The
            fiber's `output_loss_db` thus weakens a backward pump, and `input_loss_db` a forward
            one.
        direction: A "backward" pump enters at the fiber's output and travels against the channels.
            A "forward" pump enters at the input and travels with them.
        optimize_power_mw: The [lowest, highest] within which the optimizer may move the power. Left
            out, the power stays.

    Raises:
        InputError: If a value is out of range.

    Example:
        >>> from linkopt import Fiber
        >>> pump = Pump(frequency_thz=205, power_mw=220, optimize_power_mw=[0, 400])
        >>> Fiber(length_km=100, pumps=[pump]).pumps[0].direction
        'backward'
    """

    frequency_thz: Annotated[float, number(LOWEST_THZ, HIGHEST_THZ)]
    power_mw: Annotated[float, number(0, MAX_PUMP_MW)]
    direction: Literal["backward", "forward"] = "backward"
    optimize_power_mw: Annotated[Interval, interval(0, MAX_PUMP_MW)] = None


class LumpedLoss(StrictRecord):
    """A splice or a connector along a fiber, for the `lumped_losses` of a `Fiber`.

    Channels, noise and Raman pumps all suffer the same loss there.

    Attributes:
        position_km: The distance from the fiber's input. It must not exceed the fiber's length.
        loss_db: The loss at that point.

    Raises:
        InputError: If a value is out of range.

    Example:
        >>> from linkopt import Fiber
        >>> splice = LumpedLoss(position_km=20, loss_db=0.3)
        >>> Fiber(length_km=80, lumped_losses=[splice]).lumped_losses[0].loss_db
        0.3
    """

    position_km: Annotated[float, number(0, np.inf)]
    loss_db: Annotated[float, number(-100, 100)]


class RamanGain(StrictRecord):
    """A fiber's own Raman gain spectrum, for the `raman_gain` of a `Fiber`.

    The gain is interpolated linearly between the offsets, and is 0 past the last. Unless it is
    stated at an offset of 0, it is 0 there too.

    Attributes:
        offset_thz: Two or more distinct frequency offsets below the pump, in any order.
        gain_per_w_km: The Raman gain efficiency g_R / A_eff at each offset, in 1/(W·km). In
            standard fiber it peaks at about 0.4.
        reference_thz: The pump frequency for which the gain is stated. For other pumps the gain is
            scaled by their frequency and the effective area. The default is 1454 nm.

    Raises:
        InputError: If the two lists differ in length, an offset is repeated, a value is out of
            range, or the gain is so small that it looks like 1/(W·m).

    Example:
        >>> from linkopt import Fiber
        >>> triangle = RamanGain(offset_thz=[13, 16], gain_per_w_km=[0.4, 0])
        >>> Fiber(length_km=80, raman_gain=triangle).raman_gain.offset_thz
        (13.0, 16.0)
    """

    offset_thz: Annotated[tuple[float, ...], numbers(0, _MAX_OFFSET_THZ)]
    gain_per_w_km: Annotated[tuple[float, ...], numbers(0, 100)]
    reference_thz: Annotated[float, number(LOWEST_THZ, HIGHEST_THZ)] = SILICA.reference_thz
    """The pump's frequency."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Require one gain for each of two or more offsets, and catch gains in the wrong unit."""
        if not len(set(self.offset_thz)) == len(self.offset_thz) == len(self.gain_per_w_km) > 1:
            raise ValueError(
                "`offset_thz` needs two or more distinct entries, and `gain_per_w_km` one for each."
            )
        if 0 < max(self.gain_per_w_km) < 5e-3:
            raise ValueError("`gain_per_w_km` looks like 1/(W·m). Multiply it by 1000.")
        return self

    def medium(self, area_um2: float) -> Medium:
        """Convert this spectrum to the Raman gain coefficient of the fiber's glass.

        Args:
            area_um2: The fiber's effective area at 1550 nm.

        Returns:
            The coefficient g_R in 1e-15 m/W against ascending offsets. It is the stated efficiency
                times the mean of the pump's and the amplified wave's effective areas.
        """
        offset_thz, gain = np.array(sorted(({0.0: 0.0} | self._points()).items())).T
        wave_thz = np.maximum(self.reference_thz - np.r_[0, offset_thz], LOWEST_THZ)
        areas_um2 = 1 / inverse_area(area_um2, wave_thz)
        gain = gain * (areas_um2[0] + areas_um2[1:]) / 2
        return Medium(tuple(offset_thz.tolist()), tuple(gain.tolist()), self.reference_thz)

    def _points(self) -> dict[float, float]:
        """Return the stated gain by offset."""
        return dict(zip(self.offset_thz, self.gain_per_w_km, strict=True))
