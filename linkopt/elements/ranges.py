"""The ranges within which a learned amplifier is trusted."""

from collections.abc import Iterator
from typing import NamedTuple

from edfa_jax.models.base import Make
from linkopt.elements.offers import Entry, Remark, Variable

POWER_MARGIN_DB = 1.0
SETTING_MARGIN_DB = 0.5
NOTICEABLE_DB = 0.005

_TOTALS = {"input_dbm": "total input", "output_dbm": "total output"}
_WORDS = _TOTALS | {"gain_db": "gain", "tilt_db": "tilt", "output_power_dbm": "output power"}


class Range(NamedTuple):
    """What was measured of one quantity, over a whole make."""

    quantity: str
    """A total power among the amplifier's readings, or one of its settings."""
    low: float
    high: float

    @property
    def is_setting(self) -> bool:
        return self.quantity not in _TOTALS

    @property
    def margin_db(self) -> float:
        """How far past the measurements the model is still trusted."""
        return SETTING_MARGIN_DB if self.is_setting else POWER_MARGIN_DB

    @property
    def unit(self) -> str:
        return "dBm" if self.quantity.endswith("dbm") else "dB"

    def bound(self, side: int) -> float:
        """The lowest (-1) or the highest (1) value that is trusted."""
        return (self.high if side > 0 else self.low) + side * self.margin_db

    def describe(self, label: str, side: int) -> str:
        """That bound in words."""
        return (
            f"{label}: {_WORDS[self.quantity]} at {'most' if side > 0 else 'least'} "
            f"{self.bound(side):.2f} {self.unit} (the measured range, widened by "
            f"{self.margin_db:g} dB)"
        )

    def narrowed(self, variable: Variable, label: str) -> Variable:
        """A setting's limits, cut down to those that are trusted."""
        limits, texts = [variable.lower, variable.upper], list(variable.texts)
        for end, side in enumerate((-1, 1)):
            if side * (limits[end] - self.bound(side)) > 1e-6:
                limits[end], texts[end] = self.bound(side), self.describe(label, side)
        return variable._replace(lower=limits[0], upper=limits[1], texts=(texts[0], texts[1]))

    def review(self, value: float) -> Iterator[Remark | Entry]:
        """An excursion for a value outside the range, and a warning if it is past the margin."""
        quantity, low, high = self
        excess_db = value - min(max(value, low), high)
        if abs(excess_db) > NOTICEABLE_DB:
            fields = {"quantity": quantity, "value": value, "measured_range": (low, high)}
            yield Entry("excursions", fields | {"excess_db": excess_db})
        if abs(excess_db) > self.margin_db + NOTICEABLE_DB:
            yield Remark(
                f"its {_WORDS[quantity]} of {value:.2f} {self.unit} is {abs(excess_db):.2f} dB "
                f"{'above' if excess_db > 0 else 'below'} the measured range of {low:.2f} to "
                f"{high:.2f} {self.unit}, so its gain is extrapolated."
            )


def measured_ranges(make: Make | None, constant_power: bool) -> list[Range]:
    """The ranges of a make in one control mode. An ideal amplifier has none."""
    if make is None:
        return []
    ranges = make.info.ranges["power" if constant_power else "gain"]
    spans = {"input_dbm": ranges.input_dbm, "tilt_db": ranges.tilt_db}
    if constant_power:
        spans["output_power_dbm"] = ranges.output_dbm
    else:
        spans |= {"output_dbm": ranges.output_dbm, "gain_db": ranges.gain_db}
    return [Range(quantity, *span) for quantity, span in spans.items()]
