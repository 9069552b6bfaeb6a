"""The powers and settings at which an amplifier's model was measured, and so is trusted.

The optimizer keeps near these ranges, and a result reports each value that lies outside them.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic
from edfa_jax.models.base import Make
from edfa_jax.models.info import SETTING_MODES
from edfa_jax.units import to_db, to_linear
from linkopt.elements.findings import TableRow
from linkopt.elements.limits import Limit, Variable, conflict

POWER_MARGIN_DB = 1.0
"""How far a total power may lie outside its measured range. It is chosen so that the model
extrapolates only a short way.
"""
SETTING_MARGIN_DB = 0.5
"""The same for a setting. It is chosen smaller, since the gain's shape follows a setting more
closely than it does the power.
"""
NOTICEABLE_DB = 0.005
"""A smaller excess is not reported: it is half of the last digit that messages print."""

SETTINGS = SETTING_MODES | {"output_channel_dbm": SETTING_MODES["output_power_dbm"]}
"""The keys that can set an amplifier in a link, and the control mode of each."""

_AS_GIVEN = "no further beyond the measured range than as given; `extrapolate_db` allows more"
_TOTALS = {"input_dbm": "total input", "output_dbm": "total output"}
_WORDS = _TOTALS | {"gain_db": "gain", "tilt_db": "tilt", "output_power_dbm": "output power"}
_PUMP_UNITS = {"pump_mw": "mW", "pump_ma": "mA"}


class MeasuredRange(NamedTuple):
    """The range over which one quantity was measured, on a whole make or on one unit.

    Attributes:
        quantity: A total power among the amplifier's readings, or one of its settings.
        low: The least that was measured, in the quantity's unit.
        high: The most that was measured.
        extra_db: How far the user lets the optimizer go beyond the usual margin.
        strict: Whether the model cannot extrapolate at all. Otherwise a link that is given outside
            the range may stay where it is.
        held: Whether this is a total output that a setting per channel holds. It is then trusted
            only as far as a setting is.
    """

    quantity: str
    low: float
    high: float
    extra_db: float = 0.0
    strict: bool = False
    held: bool = False

    @property
    def is_setting(self) -> bool:
        """Whether the quantity is set by the operator, unlike the total input and output."""
        return self.quantity not in _TOTALS

    @property
    def margin_db(self) -> float:
        """How far past the measurements the model is still trusted."""
        return SETTING_MARGIN_DB if self.is_setting or self.held else POWER_MARGIN_DB

    @property
    def unit(self) -> str:
        """The quantity's unit, for messages."""
        return _PUMP_UNITS.get(self.quantity, "dBm" if self.quantity.endswith("dbm") else "dB")

    @property
    def words(self) -> str:
        """The quantity's name in messages, such as "total input"."""
        return _WORDS.get(self.quantity, "pump")

    def excess_db(self, value: float) -> float:
        """How far a value lies above the range or, if negative, below it."""
        nearest = min(max(value, self.low), self.high)
        return float(to_db(value / nearest)) if self.quantity in _PUMP_UNITS else value - nearest

    def fields(self, value: float) -> dict[str, Any]:
        """A value outside the range, as a row of a result's table."""
        row = {"quantity": self.quantity, "value": value, "measured_range": (self.low, self.high)}
        return row | {"excess_db": self.excess_db(value)}

    def bound(self, side: int) -> float:
        """The lowest (`side` -1) or the highest (`side` 1) value that is trusted."""
        edge, past_db = self.high if side > 0 else self.low, side * (self.margin_db + self.extra_db)
        return float(edge * to_linear(past_db)) if self.quantity in _PUMP_UNITS else edge + past_db

    def limits(self, label: str) -> Iterator[Limit]:
        """Yield the optimizer's two limits on a total power. A setting has none: see `narrowed`.

        Unless the range is strict, each limit moves out to a given link that lies beyond it.
        """
        for side in () if self.is_setting else (-1, 1):
            yielding = self._bound_in_words(
                label.replace("{", "{{").replace("}", "}}"), side, "{:.2f}"
            )
            relaxed_text = "" if self.strict else f"{yielding} ({_AS_GIVEN})"
            yield Limit(
                self.quantity,
                side,
                self.bound(side),
                self._describe_bound(label, side),
                relaxed_text,
            )

    def check(self, value: float, label: str) -> None:
        """Raise `InputError` if the range is strict, and a setting's `value` is not trusted."""
        for side in (-1, 1):
            if self.strict and side * (value - self.bound(side)) > 1e-6:
                raise conflict(
                    f"{self._describe_bound(label, side)}, against {value:g} {self.unit}"
                )

    def narrowed(self, variable: Variable, label: str) -> Variable:
        """The optimizer's variable for this setting, with its bounds cut to the trusted range.

        Unless the range is strict, a bound stops at the stated value if that lies further out.
        """
        asked, texts = (variable.lower, variable.upper), list(variable.texts)
        limits, stated = list(asked), float(np.clip(variable.given, *asked))
        self.check(float(np.clip(self.low, *asked)), label)
        for end, side in enumerate((-1, 1)):
            bound, text = self.bound(side), self._describe_bound(label, side)
            if side * (stated - bound) > 0 and not self.strict:
                bound, text = (
                    stated,
                    f"{self._bound_in_words(label, side, f'{stated:.2f}')} ({_AS_GIVEN})",
                )
            if side * (asked[end] - bound) > 1e-6:
                limits[end], texts[end] = bound, text
        return variable._replace(lower=limits[0], upper=limits[1], texts=(texts[0], texts[1]))

    def review(self, value: float) -> Iterator[Diagnostic | TableRow]:
        """Yield a row of `excursions` for a value outside the range, and warn past the margin."""
        low, high, excess_db = self.low, self.high, self.excess_db(value)
        if abs(excess_db) > NOTICEABLE_DB:
            yield TableRow("excursions", self.fields(value))
        if abs(excess_db) > self.margin_db + NOTICEABLE_DB:
            yield Diagnostic(
                "outside_range",
                f"its {self.words} of {value:.2f} {self.unit} is {abs(excess_db):.2f} dB "
                f"{'above' if excess_db > 0 else 'below'} the measured range of {low:.2f} to "
                f"{high:.2f} {self.unit}, so its gain is extrapolated.",
            )

    def _describe_bound(self, label: str, side: int) -> str:
        """The trusted bound on one side in words, with where it comes from."""
        widened = f"the measured range, widened by {self.margin_db + self.extra_db:g} dB"
        return f"{self._bound_in_words(label, side, f'{self.bound(side):.2f}')} ({widened})"

    def _bound_in_words(self, label: str, side: int, value: str) -> str:
        """A text such as "element 2 (amplifier): gain at most 18.50 dB"."""
        most = "most" if side > 0 else "least"
        return f"{label}: {self.words} at {most} {value} {self.unit}"


def measured_ranges(
    make: Make | None, setting: str, unit: str | None = None
) -> list[MeasuredRange]:
    """The ranges of an amplifier's powers and settings, in the control mode of `setting`.

    They are those of one `unit`, or with None of the whole make. An ideal amplifier has none. A
    setting per channel has no range of its own: the total output that it gives is judged instead.
    """
    if make is None:
        return []
    ranges = make.info.covered(unit).ranges[SETTINGS[setting]]
    spans = {"input_dbm": ranges.input_dbm, "tilt_db": ranges.tilt_db}
    held = []
    if setting == "output_power_dbm":
        spans[setting] = ranges.output_dbm
    elif setting == "output_channel_dbm":
        held = [MeasuredRange("output_dbm", *ranges.output_dbm, held=True)]
    else:
        spans |= {"output_dbm": ranges.output_dbm, setting: ranges.pump or ranges.gain_db}
    return [MeasuredRange(quantity, *span) for quantity, span in spans.items()] + held
