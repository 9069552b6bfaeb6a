"""The values of a management system's counters, as a file names them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.units import is_optical, nm_to_thz


class Series(NamedTuple):
    """What tells one counter's values from those of the others.

    Attributes:
        device: The device, or in OpenConfig the source. It may be empty.
        counter: The counter's name.
        statistic: One of the map's `STATISTICS`, or empty if the file does not say.
        frequency_thz: The channel, or 0 if the file does not say.
        component: In OpenConfig, the part of the device.
        quantity: In OpenConfig, what the standard says that the counter holds.
        band: In OpenConfig, "c-band" or "l-band" for a total of one band.
        width_ghz: In OpenConfig, the width over which a channel monitor read.
    """

    device: str
    counter: str
    statistic: str = ""
    frequency_thz: float = 0.0
    component: str = ""
    quantity: str = ""
    band: str = ""
    width_ghz: float = 0.0

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names that the device goes by, with the fullest first."""
        parts = tuple(filter(None, (self.component, self.device)))
        names = (f"{self.device}/{self.component}", *parts) if parts[1:] else parts or ("",)
        return (*(f"{name}/{self.band}" for name in names if self.band), *names)


class Counters(NamedTuple):
    """The values of one table or file.

    Attributes:
        place: Where a value stands, but for its number, such as "day.csv, row".
        series: The different counters.
        series_index: Each value's index into `series`.
        number: Each value's row or message in the file.
        time: When each was read, or NaT.
        value: The values. Minus infinity is a loss of signal, and plus infinity is no number.
        simulated: Whether the file says that they were simulated.
    """

    place: str
    series: list[Series]
    series_index: Int[np.ndarray, " values"]
    number: Int[np.ndarray, " values"]
    time: np.ndarray
    value: Float[np.ndarray, " values"]
    simulated: bool = False

    def picked(self, values: np.ndarray) -> "Counters":
        """Some of the values, by a mask."""
        arrays = self.series_index, self.number, self.time, self.value
        return Counters._make([*self[:2], *(array[values] for array in arrays), self.simulated])

    def renamed(self, series: Sequence[Series | None]) -> "Counters":
        """The values under other series, one for each present one. None leaves its values out."""
        read = np.bincount(self.series_index, minlength=len(series)) > 0
        numbers: dict[Series, int] = {}
        pairs = zip(series, read, strict=True)
        index = [numbers.setdefault(x, len(numbers)) if x and used else -1 for x, used in pairs]
        moved = np.array(index, np.int32)[self.series_index]
        return self._replace(series=list(numbers), series_index=moved).picked(moved >= 0)

    def first_source(self, series: int) -> str:
        """Where the first value of a series stands."""
        return f"{self.place} {self.number[(self.series_index == series).argmax()]}"


def to_thz(stated: np.ndarray) -> np.ndarray:
    """Channels in THz, GHz, MHz, Hz or nm, told apart by their size, in THz. Others give NaN."""
    with np.errstate(divide="ignore"):
        options = [stated, stated / 1e3, stated / 1e6, stated / 1e12, nm_to_thz(stated)]
    return np.select(list(map(is_optical, options)), options, np.nan)
