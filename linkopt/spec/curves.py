"""Values that may differ by channel: one number, one per channel, or a table over frequency."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainValidator, model_validator

from edfa_jax.errors import InputError
from linkopt.spec.records import PER_CHANNEL, StrictRecord, checked_number, checked_numbers, numbers

LOWEST_THZ, HIGHEST_THZ = 150.0, 250.0
"""The frequencies that a link may state: about 2000 to 1200 nm. They are chosen to hold every
telecom band and its Raman pumps, and to refuse a wavelength in nm or a frequency in GHz.
"""
AXES = ("frequency_thz", "gain_db", "input_dbm", "channel_input_dbm")
"""What a table's values may depend on."""


class Table(StrictRecord):
    """Values against frequency, interpolated linearly.

    Give `value` and exactly one axis. Only an amplifier's `noise_figure_db` may use an axis other
    than frequency, and its ends are then held. A table over frequency must cover the channels.

    Attributes:
        frequency_thz: The frequency of each value, in any order.
        gain_db: Or the amplifier's mean gain at each value.
        input_dbm: Or the amplifier's total input.
        channel_input_dbm: Or the mean input of the amplifier's lit channels.
        value: One value for each entry of the axis, in the unit of the key that takes the table.

    Raises:
        InputError: Unless there is one axis of two or more distinct entries, with a value for each.

    Example:
        >>> from linkopt import Fiber, Table
        >>> loss = Table(frequency_thz=[191, 193.5, 196.5], value=[0.198, 0.2, 0.21])
        >>> Fiber(length_km=80, loss_db_per_km=loss).loss_db_per_km.axis
        'frequency_thz'
    """

    frequency_thz: Annotated[tuple[float, ...] | None, numbers(LOWEST_THZ, HIGHEST_THZ)] = None
    gain_db: Annotated[tuple[float, ...] | None, numbers(-100, 100)] = None
    input_dbm: Annotated[tuple[float, ...] | None, numbers(-100, 100)] = None
    channel_input_dbm: Annotated[tuple[float, ...] | None, numbers(-100, 100)] = None
    value: Annotated[tuple[float, ...], numbers(-math.inf, math.inf)]

    @model_validator(mode="after")
    def _check_axis(self) -> Self:
        """Require exactly one axis, with a value for each of its distinct entries."""
        if len(self.stated()) != 2 or self.value is None:
            raise ValueError(f"a table has `value` and one of `{'`, `'.join(AXES)}`.")
        axis = getattr(self, self.axis)
        if not len(set(axis)) == len(axis) == len(self.value) > 1:
            raise ValueError(
                f"`{self.axis}` needs two or more distinct entries, and `value` one for each."
            )
        return self

    @property
    def axis(self) -> str:
        """The name of what the values depend on."""
        return next(axis for axis in AXES if getattr(self, axis))

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The axis in ascending order, and the values in that order, each (points,)."""
        axis = np.array(getattr(self, self.axis))
        order = axis.argsort()
        return axis[order], np.array(self.value)[order]


Curve = float | tuple[float, ...] | Table
"""One number for all channels, one per channel, or a table over frequency."""


def curve(low: float, high: float, axes: tuple[str, ...] = ("frequency_thz",)) -> Any:
    """The check of a field that holds a `Curve` whose values lie from `low` to `high`.

    A table may be over any of `axes`. Mark the same field with `PER_CHANNEL` too.
    """

    def check(value: Any) -> Any:
        if isinstance(value, dict):
            value = Table(**value)
        if not isinstance(value, Table):
            return (checked_numbers if isinstance(value, tuple) else checked_number)(
                value, low, high
            )
        if value.axis not in axes:
            raise ValueError(f"this table must be over `frequency_thz`, not `{value.axis}`.")
        checked_numbers(value.value, low, high)
        return value

    return PlainValidator(lambda value: None if value is None else check(value))


PerChannelValue = Annotated[Curve, curve(-math.inf, math.inf), PER_CHANNEL]
"""The type of a field of one's own element that may differ by channel."""


def check_tables(part: StrictRecord, frequency_thz: np.ndarray) -> None:
    """Raise `InputError` unless each of a record's tables covers these ascending frequencies."""
    for key, table in vars(part).items():
        if type(table) is Table and table.frequency_thz:
            low_thz, high_thz = min(table.frequency_thz), max(table.frequency_thz)
            if frequency_thz[0] < low_thz - 1e-6 or frequency_thz[-1] > high_thz + 1e-6:
                raise InputError(
                    f"the table `{key}` covers {low_thz:g} to {high_thz:g} THz, but the channels "
                    f"run from {frequency_thz[0]:g} to {frequency_thz[-1]:g} THz. Extend it."
                )


def sample(values: Curve, frequency_thz: np.ndarray) -> np.ndarray:
    """A curve's value at each of the channels at `frequency_thz`."""
    if isinstance(values, Table):
        return np.interp(frequency_thz, *values.points())
    return np.full(len(frequency_thz), values)
