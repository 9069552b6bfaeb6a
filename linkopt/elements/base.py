"""The base class of all elements.

An element is an immutable record of what the user states. Its methods tell a link what it needs:
the element's numbers, its settings, what the optimizer may move and must keep, and what a result
should say of it. The code that acts on light is in the element's `Block`, or in its `transmit`.
"""

import builtins
from collections.abc import Hashable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.models.base import Make
from linkopt.elements.block import Block, ElementContext, Readings
from linkopt.elements.custom import CustomBlock
from linkopt.elements.findings import Finding
from linkopt.elements.impairments import Impairments
from linkopt.elements.limits import Limit, Variable, channel_scale, conflict
from linkopt.physics.arrays import PerBin
from linkopt.physics.grid import Band
from linkopt.physics.light import Light
from linkopt.spec.curves import Curve, Table, check_tables, curve
from linkopt.spec.records import PER_CHANNEL, Interval, StrictRecord

Loss = Annotated[Curve, curve(0, 100), PER_CHANNEL]
"""The type of a loss in dB that may differ by channel."""
Offset = Annotated[Curve, curve(-100, 100), PER_CHANNEL]
"""The type of a correction in dB, of either sign, that may differ by channel."""

ELEMENT_TYPES: dict[str, type["Element"]] = {}
"""The class that each `type` of a link file stands for."""

_RESERVED = ("repeat", "models")
"""Names that no element's `type` may have, since link files and `Link.parameters` use them."""
_SCALAR_SCALE = 2.0
"""`Variable.scale` for a setting that moves all channels, in dB. It is chosen near the
`channel_scale` of a single channel.
"""
_DIGITS, _CURVE_DIGITS = 7, 6
"""The significant digits that a changed number keeps: about those of single precision. A curve
keeps one fewer, so that rounding turns a level curve back into one number.
"""


class Element(StrictRecord):
    """One piece of a line: the base class of fibers, amplifiers and your own elements.

    To define your own, derive from it, declare its fields, and define `transmit`. A field that is a
    `float` or a `PerChannelValue` is one of the element's numbers: it takes gradients, and a
    further field `optimize_KEY = (low, high)` lets the optimizer move it. The built-in elements
    instead name a `Block`, which prepares its arrays once.

    Attributes:
        type: Its name in link files and in `Link.parameters`. It belongs to the class, and defaults
            to the class's name in lower case.
        name: What messages, calibration tables and `tie` call this element.
        device: The device that holds it, as the network's management calls it. Left out, the
            element is a device of its own.
        component: Its name within that device. Left out, it is the element's own name.
        tie: Elements that state the same text here get one value from the optimizer for each
            setting that may move.
        extra_loss_db: A correction of either sign after the element, such as calibration finds. It
            is one number, a list with one value for each channel, or a `Table` over frequency.

    Example:
        >>> import linkopt
        >>> class Coupler(linkopt.Element):
        ...     loss_db: float = 3.0
        ...
        ...     def transmit(self, light):
        ...         return light.attenuated(self.loss_db)
        >>> link = linkopt.Link(linkopt.Channels(frequency_thz=[193.0]), [Coupler()])
        >>> link.propagate(0).signal_dbm.round(2).tolist()
        [-3.0]
    """

    type: ClassVar[str] = "element"
    block: ClassVar[builtins.type[Block]] = CustomBlock

    without_gradient: ClassVar[frozenset[str]] = frozenset()
    """The keys of the real numbers that do not act on light."""
    attenuators: ClassVar[tuple[str, ...]] = ()
    """The keys of the losses that may be variable attenuators, which a change may then alter."""

    name: str = ""
    device: str = ""
    component: str = ""
    tie: str = ""
    extra_loss_db: Offset = 0.0

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Make each new subclass known to link files, under its `type`."""
        if "type" not in vars(cls) and cls.block is CustomBlock:
            cls.type = cls.__name__.lower()
        if "type" in vars(cls) and not _is_built_in(cls.type):
            ELEMENT_TYPES[cls.type] = cls

    def transmit(self, light: Light) -> Light | tuple[Light, Readings]:
        """Act on light. Define this in your own element.

        JAX traces it, with the element's numbers as arrays. So use `jax.numpy`, and no `if` on a
        number.

        Args:
            light: The light that enters. Its arrays are over the channels and the bins of noise
                around them, (bins,).

        Returns:
            The light that leaves, or that light and a dictionary of readings by name.
        """
        raise NotImplementedError

    def label(self, place: int) -> str:
        """The element as messages name it, such as "element 4 (amplifier rdm1-co1-preamp)".

        Args:
            place: Its index in the link, from 0.
        """
        return f"element {place + 1} ({f'{self.type} {self.title}'.strip()})"

    @property
    def title(self) -> str:
        """The name that tells it from other elements of its type. It may be empty."""
        return self.name

    @property
    def distance_km(self) -> float:
        """How far light travels in it."""
        return 0.0

    @property
    def takes_unit(self) -> bool:
        """Whether `repeat` may give it one of its `units`."""
        return False

    def load_make(self) -> Make | None:
        """Load the element's learned model. Most elements have none, and give None."""
        return None

    def is_unknown(self, context: ElementContext) -> bool:
        """Whether it is so uncertain that the optimizer should search over draws of it.

        Args:
            context: The element in its link.
        """
        return False

    def noise_band_thz(self, channel_thz: np.ndarray, make: Make | None) -> Band | None:
        """The lowest and highest frequency at which it emits noise, or None if it emits none.

        Args:
            channel_thz: The link's channels, ascending, (channels,).
            make: The element's learned model, or None.
        """
        return None

    def check(self, context: ElementContext) -> None:
        """Check that the element can stand in its link. A `Link` calls this when it is made.

        Args:
            context: The element in its link.

        Raises:
            InputError: If it cannot, as when one of its tables does not cover the channels.
        """
        kind = builtins.type(self)
        if (self.block is CustomBlock) == (kind.transmit is Element.transmit):
            raise InputError(
                f"`{kind.__name__}` has no `transmit(self, light)`. Define it."
                if self.block is CustomBlock
                else f"a {self.type} does not call the `transmit` of `{kind.__name__}`. Derive "
                f"that class from `linkopt.Element`, and put it next to an ordinary {self.type}."
            )
        if self.block is CustomBlock:
            self._check_user_defined()
        check_tables(self, self.channels_thz(context.grid.channel_thz))

    def _check_user_defined(self) -> None:
        """Raise `InputError` if a user's own class has a name or a field that cannot work."""
        kind = builtins.type(self)
        if self.type in _RESERVED or (
            _is_built_in(self.type) and ELEMENT_TYPES[self.type] is not kind
        ):
            raise InputError(
                f"link files and `parameters` already use the name `{self.type}`. Rename the "
                f'class `{kind.__name__}`, or give it `type = "my_{self.type}"`.'
            )
        for key in kind.model_fields:
            value, moved = getattr(self, key), key.removeprefix("optimize_")
            if not isinstance(value, Hashable):
                raise InputError(f"`{key}` must be immutable: numbers, text or tuples.")
            movable = moved in self.number_keys() and getattr(self, moved) is not None
            if moved != key and value and not movable:
                raise InputError(
                    f"`{key}` can move only a field `{moved}` that is a `float` or a "
                    "`PerChannelValue`, and has a value."
                )

    def channels_thz(self, channel_thz: np.ndarray) -> np.ndarray:
        """The frequencies of the channels that it acts on. By default that is all of them.

        Args:
            channel_thz: The link's channels, ascending, (channels,).
        """
        return channel_thz

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        """The element's values that take gradients, by key.

        Args:
            context: The element in its link.

        Returns:
            A float for each plain number, and an array (bins,) for each that may differ by channel.
        """
        return {
            key: context.grid.sample(value) if is_curve else float(value)
            for key, is_curve in self.number_keys().items()
            if (value := getattr(self, key)) is not None and key not in self.without_gradient
        }

    def impairments(self, context: ElementContext) -> Impairments:
        """What a channel gathers in the element besides noise.

        Args:
            context: The element in its link.
        """
        return Impairments()

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy that states other values for some of its numbers.

        Args:
            values: The new values, by their keys in `numbers`.
        """
        return self.replace(**values)

    def shifted(self, context: ElementContext, offsets: Mapping[str, np.ndarray]) -> Self:
        """A copy with offsets added to some of its numbers, rounded as a link file states them.

        Args:
            context: The element in its link.
            offsets: What to add, with the keys, units and shapes of `numbers`.
        """
        numbers, values = self.numbers(context), {}
        for key, offset in offsets.items():
            value = numbers[key] + offset
            if self.is_curve(key):
                values[key] = as_curve(context, value, numbers[key])
            else:
                values[key] = _rounded(value, np.maximum(abs(value), np.abs(numbers[key])), _DIGITS)
        return self.with_values(values)

    def settings(self, context: ElementContext) -> dict[str, np.ndarray]:
        """The values that an operator sets on the device, such as an amplifier's gain.

        By default, they are the numbers whose class has a field `optimize_KEY`.

        Args:
            context: The element in its link.

        Returns:
            The values by key. One that may differ by channel is (channels,).
        """
        fields = builtins.type(self).model_fields
        return {
            key: context.grid.on_channels(value) if self.is_curve(key) else np.asarray(value)
            for key, value in self.numbers(context).items()
            if f"optimize_{key}" in fields
        }

    @property
    def is_variable_attenuator(self) -> bool:
        """Whether its `attenuators` are known to be set by an operator, and are not fixed parts."""
        return False

    def adjustable(self, context: ElementContext) -> dict[str, np.ndarray]:
        """The values that a change in service may alter: the `settings` and the `attenuators`.

        Args:
            context: The element in its link.

        Returns:
            The values by key. An attenuator that is level over the channels has a single one.
        """
        found = self.settings(context)
        for key in self.attenuators:
            loss_db = context.grid.on_channels(context.grid.sample(getattr(self, key)))
            found[key] = loss_db if np.ptp(loss_db) else np.asarray(loss_db[0])
        return found

    def device_settings(
        self, context: ElementContext, launch_dbm: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The `adjustable` values as they are typed into the device.

        Args:
            context: The element in its link.
            launch_dbm: The link's launch, (channels,), for a setting that follows it.
        """
        return self.adjustable(context)

    def as_on_device(self, context: ElementContext, launch_dbm: np.ndarray) -> Self:
        """The element as a real device holds it: with no setting that follows the launch.

        Args:
            context: The element in its link.
            launch_dbm: The link's launch, (channels,).
        """
        return self

    def setting_thz(self, context: ElementContext, key: str) -> np.ndarray | None:
        """The frequency of each value of a setting that is a list, or None for a single number.

        Args:
            context: The element in its link.
            key: One of the keys of `settings`.
        """
        return context.grid.channel_thz if self.is_curve(key) else None

    def variables(self, context: ElementContext) -> Iterator[Variable]:
        """Yield what the optimizer may move: by default, each number with an `optimize_` range.

        Args:
            context: The element in its link.

        Raises:
            InputError: If such a range lies wholly outside what the device can be set to.
        """
        for key, is_curve in self.number_keys().items():
            if limits := vars(self).get(f"optimize_{key}"):
                low, high = limits
                given = np.asarray(self.numbers(context)[key])
                given = context.grid.on_channels(given) if is_curve else given
                scale = channel_scale(given.size) if is_curve else _SCALAR_SCALE
                name = f"{context.label}: `{key}`"
                texts = (f"{name} at least {low:g}", f"{name} at most {high:g}")
                step = getattr(self, sibling_key(key, "step"), None) or 0.0
                variable = Variable(key, given, low, high, scale, texts, step)
                yield self._within_hardware(variable, name)

    def hardware_range(self, key: str) -> Interval:
        """The lowest and highest value that the device takes for a setting, or None if not stated.

        Args:
            key: The setting. For `gain_db`, the range is the field `gain_range_db`.
        """
        return getattr(self, sibling_key(key, "range"), None)

    def _within_hardware(self, variable: Variable, name: str) -> Variable:
        """Narrow a variable's bounds to what the device takes. Messages call the variable `name`.

        The device's range is first widened to take in the value that the user stated.
        """
        if not (hardware := self.hardware_range(variable.key)):
            return variable
        low, high = min(hardware[0], variable.given.min()), max(hardware[1], variable.given.max())
        low_text, high_text = variable.texts
        if low > variable.lower:
            low_text = f"{name} at least {low:g}, the least that the device takes"
        if high < variable.upper:
            high_text = f"{name} at most {high:g}, the most that the device takes"
        low, high = max(low, variable.lower), min(high, variable.upper)
        if low > high:
            raise conflict(f"{low_text}, against{high_text.removeprefix(name)}")
        return variable._replace(lower=low, upper=high, texts=(low_text, high_text))

    def limits(self, context: ElementContext) -> Iterator[Limit]:
        """Yield the bounds that the optimizer must keep on the element's readings.

        Args:
            context: The element in its link.
        """
        return iter(())

    def search_diagnostics(self) -> Iterator[Diagnostic]:
        """Yield the warnings that `optimize`, but not `evaluate`, gives about this element."""
        return iter(())

    def review(self, context: ElementContext, readings: Readings) -> Iterator[Finding]:
        """Yield what a result should say of the element: warnings, and rows of its tables.

        Args:
            context: The element in its link.
            readings: What the element read under the link's launch, by name.

        Raises:
            InputError: If the element's model does not hold here, so that the result would be
                false.
        """
        return iter(())


def _is_built_in(name: str) -> bool:
    """Whether an element `type` is one of this package's own."""
    return name in ELEMENT_TYPES and ELEMENT_TYPES[name].__module__.startswith("linkopt.")


def sibling_key(key: str, word: str) -> str:
    """The key that holds a setting's "step" or "range", as `gain_step_db` does for `gain_db`."""
    stem, _, unit = key.rpartition("_")
    return f"{stem}_{word}_{'db' if (word, unit) == ('step', 'dbm') else unit}"


def as_curve(context: ElementContext, values: PerBin, given: PerBin | float = 0.0) -> Curve:
    """Turn values on the bins into what a link file states: one number if level, else a table.

    `given` holds the values before they were changed. Their size bounds the digits that are kept.
    """
    size = max(np.abs(values).max(), np.abs(given).max())
    values = _rounded(values, size, _CURVE_DIGITS)
    if not np.ptp(values):
        return float(values[0])
    return Table(frequency_thz=tuple(context.grid.frequency_thz), value=values)


def _rounded(values: Any, sizes: Any, digits: int) -> Any:
    """Round values to the last of `digits` significant digits of numbers as large as `sizes`.

    This removes the error that single precision adds to a sum of numbers of those sizes.
    """
    sizes = np.maximum(np.nan_to_num(sizes), np.finfo(np.float32).tiny)
    decimals = digits - 1 - np.floor(np.log10(sizes)).astype(int)
    return np.vectorize(lambda value, count: round(float(value), int(count)) + 0.0)(
        values, decimals
    )
