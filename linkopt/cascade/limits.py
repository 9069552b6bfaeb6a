"""The ranges within which amplifiers are trusted."""

from typing import Any, NamedTuple

from linkopt.amplifier import Reading
from linkopt.cascade.line import SLOTS
from linkopt.cascade.link import Link

POWER_MARGIN_DB = 1.0
SETTING_MARGIN_DB = 0.5
_NOTICEABLE_DB = 0.005

_WORDS = {
    "input_dbm": "total input",
    "output_dbm": "total output",
    "gain_db": "gain",
    "tilt_db": "tilt",
    "output_power_dbm": "output power",
}


class Range(NamedTuple):
    """What was measured of one quantity of one learned amplifier, over its whole make."""

    element: int
    quantity: str
    """A total power in `Reading`, or a setting of `Amplifier`."""
    low: float
    high: float

    @property
    def is_setting(self) -> bool:
        return self.quantity not in Reading._fields

    @property
    def margin_db(self) -> float:
        """How far past the measurements the model is still trusted."""
        return SETTING_MARGIN_DB if self.is_setting else POWER_MARGIN_DB

    @property
    def unit(self) -> str:
        return unit_of(self.quantity)

    def describe(self, link: Link, side: int) -> str:
        """The lower (-1) or the upper (1) limit in words."""
        edge = self.high if side > 0 else self.low
        return (
            f"{link.label(self.element)}: {_WORDS[self.quantity]} at "
            f"{'most' if side > 0 else 'least'} {edge + side * self.margin_db:.2f} {self.unit} "
            f"(the measured range, widened by {self.margin_db:g} dB)"
        )


def unit_of(key: str) -> str:
    """The unit that a name carries."""
    return "dBm" if key.endswith("dbm") else "dB"


def measured_ranges(link: Link) -> list[Range]:
    """The ranges of every learned amplifier."""
    found = []
    for index, element, make in link.amplifiers:
        if make is not None:
            ranges = make.info.ranges["power" if element.constant_power else "gain"]
            spans = {"input_dbm": ranges.input_dbm, "tilt_db": ranges.tilt_db}
            if element.constant_power:
                spans["output_power_dbm"] = ranges.output_dbm
            else:
                spans |= {"output_dbm": ranges.output_dbm, "gain_db": ranges.gain_db}
            found += [Range(index, quantity, *span) for quantity, span in spans.items()]
    return found


def find_excursions(link: Link, readings: Reading) -> tuple[list[dict[str, Any]], list[str]]:
    """Every value outside its measured range, and warnings for those past the margin too."""
    excursions, warnings = [], []
    for measured in measured_ranges(link):
        index, quantity, low, high = measured
        if measured.is_setting:
            value = getattr(link.elements[index], quantity)
        else:
            value = float(getattr(readings, quantity)[link.places[index] // SLOTS])
        excess_db = value - min(max(value, low), high)
        if abs(excess_db) > _NOTICEABLE_DB:
            excursions.append(
                {
                    "element": index + 1,
                    "label": link.label(index),
                    "quantity": quantity,
                    "value": value,
                    "measured_range": (low, high),
                    "excess_db": excess_db,
                }
            )
        if abs(excess_db) > measured.margin_db + _NOTICEABLE_DB:
            warnings.append(
                f"{link.label(index)}: its {_WORDS[quantity]} of {value:.2f} {measured.unit} is "
                f"{abs(excess_db):.2f} dB {'above' if excess_db > 0 else 'below'} the measured "
                f"range of {low:.2f} to {high:.2f} {measured.unit}, so its gain is extrapolated."
            )
    for index, element, make in link.amplifiers:
        saturation_dbm = element.saturation_dbm(make)
        demand_dbm = readings.demand_dbm[link.places[index] // SLOTS]
        if saturation_dbm is not None and demand_dbm > saturation_dbm + _NOTICEABLE_DB:
            warnings.append(
                f"{link.label(index)}: it saturates at {saturation_dbm:.2f} dBm, which is "
                f"{demand_dbm - saturation_dbm:.2f} dB less than its setting asks for."
            )
    return excursions, warnings
