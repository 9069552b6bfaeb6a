"""What every element is: a strict record, with a block and with offers to the optimizer."""

import builtins
from collections.abc import Hashable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.models.base import Make
from linkopt.elements.block import Block, ElementContext, Readings
from linkopt.elements.custom import CustomBlock
from linkopt.elements.findings import Finding
from linkopt.elements.limits import Limit, Variable, channel_scale, conflict
from linkopt.physics.arrays import PerBin
from linkopt.physics.grid import Band
from linkopt.physics.light import Light
from linkopt.spec.curves import Curve, Table, check_tables, curve
from linkopt.spec.records import PER_CHANNEL, Interval, StrictRecord

Loss = Annotated[Curve, curve(0, 100), PER_CHANNEL]
Offset = Annotated[Curve, curve(-100, 100), PER_CHANNEL]

ELEMENT_TYPES: dict[str, type["Element"]] = {}
"""The class that each `type` of a link file stands for."""

_RESERVED = ("repeat", "models")
_SCALAR_SCALE = 2.0
_DIGITS, _CURVE_DIGITS = 7, 6
"""What a changed number keeps. A curve keeps fewer, so that a level one becomes one number."""


class Element(StrictRecord):
    """One piece of a line. Lists hold one value per channel, and tables depend on frequency.

    A subclass either defines `transmit`, or names a `Block` that does its work on stacked arrays.
    """

    type: ClassVar[str] = "element"
    """Its name in link files and in `Link.parameters`. It defaults to that of the class."""
    block: ClassVar[builtins.type[Block]] = CustomBlock

    name: str = ""
    tie: str = ""
    """Elements with the same `tie` get one value from the optimizer for each setting that moves."""
    extra_loss_db: Offset = 0.0
    """A correction of either sign after the element, such as calibration finds."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "type" not in vars(cls) and cls.block is CustomBlock:
            cls.type = cls.__name__.lower()
        if "type" in vars(cls) and not _is_built_in(cls.type):
            ELEMENT_TYPES[cls.type] = cls

    def transmit(self, light: Light) -> Light | tuple[Light, Readings]:
        """The light after the element, and optionally named readings.

        It is traced by JAX, with the element's numbers as arrays.
        """
        raise NotImplementedError

    def label(self, place: int) -> str:
        """The element as messages name it: "element 4 (amplifier rdm1-co1-preamp)"."""
        return f"element {place + 1} ({f'{self.type} {self.title}'.strip()})"

    @property
    def title(self) -> str:
        """What tells it from others of its type, if anything."""
        return self.name

    @property
    def distance_km(self) -> float:
        """How far light travels in it."""
        return 0.0

    @property
    def takes_unit(self) -> bool:
        """Whether a repeat may hand it a `unit`."""
        return False

    def load_make(self) -> Make | None:
        """Its learned model."""
        return None

    def is_unknown(self, context: ElementContext) -> bool:
        """Whether it is so uncertain that the optimizer should search over draws of it."""
        return False

    def noise_band_thz(self, channel_thz: np.ndarray, make: Make | None) -> Band | None:
        """The band in which it adds noise."""
        return None

    def check(self, context: ElementContext) -> None:
        """Raise `InputError` if it cannot stand in this link."""
        kind = builtins.type(self)
        if (self.block is CustomBlock) == (kind.transmit is Element.transmit):
            raise InputError(
                f"`{kind.__name__}` has no `transmit(self, light)`. Define it."
                if self.block is CustomBlock
                else f"a {self.type} does not call the `transmit` of `{kind.__name__}`. Derive "
                "that class from `linkopt.Element`, and put it beside a plain one."
            )
        if self.block is CustomBlock:
            self._check_own()
        check_tables(self, self.channels_thz(context.grid.channel_thz))

    def _check_own(self) -> None:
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
        """The channels that it acts on."""
        return channel_thz

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        """Its values that take gradients. Curves are sampled on the bins."""
        return {
            key: context.grid.sample(value) if is_curve else float(value)
            for key, is_curve in self.number_keys().items()
            if (value := getattr(self, key)) is not None
        }

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy that states other values for some of its numbers."""
        return self.replace(**values)

    def shifted(self, context: ElementContext, offsets: Mapping[str, np.ndarray]) -> Self:
        """A copy with offsets added to some of its numbers."""
        numbers, values = self.numbers(context), {}
        for key, offset in offsets.items():
            value = numbers[key] + offset
            if self.is_curve(key):
                values[key] = as_curve(context, value, numbers[key])
            else:
                values[key] = _as_typed(
                    value, np.maximum(abs(value), np.abs(numbers[key])), _DIGITS
                )
        return self.with_values(values)

    def settings(self, context: ElementContext) -> dict[str, np.ndarray]:
        """What an operator sets: by default, each number that could have an `optimize_` range."""
        fields = builtins.type(self).model_fields
        return {
            key: context.grid.on_channels(value) if self.is_curve(key) else np.asarray(value)
            for key, value in self.numbers(context).items()
            if f"optimize_{key}" in fields
        }

    def launch_settings(
        self, context: ElementContext, launch_dbm: np.ndarray
    ) -> dict[str, np.ndarray]:
        """What an operator also sets for each channel, because it follows from the launch."""
        return {}

    def setting_thz(self, context: ElementContext, key: str) -> np.ndarray | None:
        """The frequency of each value of a setting that is a list."""
        return context.grid.channel_thz if self.is_curve(key) else None

    def variables(self, context: ElementContext) -> Iterator[Variable]:
        """What the optimizer may move: by default, each number with an `optimize_` range."""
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
        """What the device can be set to, if that is stated: `gain_range_db` for `gain_db`."""
        return getattr(self, sibling_key(key, "range"), None)

    def _within_hardware(self, variable: Variable, name: str) -> Variable:
        """A stated value is the user's, so the range widens to take it in."""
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
        """The bounds that the optimizer keeps on its readings."""
        return iter(())

    def search_diagnostics(self) -> Iterator[Diagnostic]:
        """Warnings for whoever optimizes a link that holds it."""
        return iter(())

    def review(self, context: ElementContext, readings: Readings) -> Iterator[Finding]:
        """What a result should say of it. Raises `InputError` where that result would be false."""
        return iter(())


def _is_built_in(name: str) -> bool:
    return name in ELEMENT_TYPES and ELEMENT_TYPES[name].__module__.startswith("linkopt.")


def sibling_key(key: str, word: str) -> str:
    """The key of a setting's "step" or "range": `gain_db` has `gain_step_db`."""
    stem, _, unit = key.rpartition("_")
    return f"{stem}_{word}_{'db' if (word, unit) == ('step', 'dbm') else unit}"


def as_curve(context: ElementContext, values: PerBin, given: PerBin | float = 0.0) -> Curve:
    """Values on the bins as a link file states them."""
    size = max(np.abs(values).max(), np.abs(given).max())
    values = _as_typed(values, size, _CURVE_DIGITS)
    if not np.ptp(values):
        return float(values[0])
    return Table(frequency_thz=tuple(context.grid.frequency_thz), value=values)


def _as_typed(values: Any, sizes: Any, digits: int) -> Any:
    """Without the digits that single precision adds to sums of numbers of these sizes."""
    sizes = np.maximum(np.nan_to_num(sizes), np.finfo(np.float32).tiny)
    decimals = digits - 1 - np.floor(np.log10(sizes)).astype(int)
    return np.vectorize(lambda value, count: round(float(value), int(count)) + 0.0)(
        values, decimals
    )
