"""The base of the immutable records that describe a link, and the checks of their fields.

Sections and elements are such records, with the same keys in Python and in link files. A field
states its check in its annotation, as in `Annotated[float, number(0, 30)]`.
"""

import inspect
import math
import reprlib
from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Self, Union, get_args, get_origin

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
)

from edfa_jax.errors import InputError, located, suggest

PER_CHANNEL = BeforeValidator(lambda value: value)
"""Marks the fields in which a list has one entry per channel."""


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _ReadableHelp(ModelMetaclass):
    """The metaclass of records. It keeps pydantic's machinery out of `help` and of notebooks."""

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        """The record's keys and their defaults, without the validators."""
        keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        defaults = {
            key: empty if field.is_required() else field.get_default(call_default_factory=True)
            for key, field in cls.model_fields.items()
        }
        # The keys that every element has come after a class's own, which matter more.
        keys = sorted(defaults, key=lambda key: _inheritance_depth(cls, key))
        return inspect.Signature(
            [inspect.Parameter(key, keyword, default=defaults[key]) for key in keys]
        )

    @__signature__.setter
    def __signature__(cls, _signature: object) -> None:
        """Drop the signature that pydantic makes for each class."""

    def __dir__(cls) -> list[str]:
        """The names that `help` lists: the record's own, without those of every pydantic model."""
        return [name for name in super().__dir__() if name not in _PYDANTIC_NAMES]


class _Empty(BaseModel):
    """A model with nothing but what pydantic gives each one."""


_PYDANTIC_NAMES = frozenset(dir(_Empty))
"""The attributes that `help` leaves out of a record's page."""


def _inheritance_depth(cls: type[BaseModel], key: str) -> int:
    """How many of a class's ancestors, itself included, have this field."""
    return sum(key in base.model_fields for base in cls.__mro__ if issubclass(base, BaseModel))


class StrictRecord(BaseModel, metaclass=_ReadableHelp):
    """An immutable record that checks its values when it is made.

    It takes keywords only. Lists and arrays become tuples. An unknown key, or a value of the wrong
    type or outside its range, raises `InputError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        for key, value in values.items():
            if value is None and key in type(self)._keys_that_refuse_none():
                raise InputError(f"`{key}` is None. Give a value, or leave it out for its default.")
        try:
            super().__init__(**{key: _native(value) for key, value in values.items()})
        except ValidationError as error:
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise InputError(self._explain(first)) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed.

        Args:
            **changes: The new values, by key. None unsets a key that is optional.

        Raises:
            InputError: If a key is unknown, or a value is not allowed.
        """
        return type(self)(**self.stated() | changes)

    def stated(self) -> dict[str, Any]:
        """The values that were given, rather than left at their defaults, by key."""
        return {k: v for k, v in self if k in self.model_fields_set and v is not None}

    def per_channel(self) -> dict[str, tuple[Any, ...]]:
        """The values that were given as a list with one entry per channel, by key."""
        curves = (key for key, is_curve in self.number_keys().items() if is_curve)
        return {key: value for key in curves if isinstance(value := getattr(self, key), tuple)}

    @classmethod
    @cache
    def number_keys(cls) -> dict[str, bool]:
        """The keys that hold real numbers, each with whether it may differ by channel.

        A subclass that gives a key another default keeps what its parent says of it.
        """
        keys = {}
        for key, field in cls.model_fields.items():
            parts = [*_unwrapped(field.annotation), *field.metadata]
            if PER_CHANNEL in parts or float in parts:
                keys[key] = PER_CHANNEL in parts
        parents = [base.number_keys() for base in cls.__bases__ if issubclass(base, StrictRecord)]
        return keys | {key: is_curve for parent in parents for key, is_curve in parent.items()}

    @classmethod
    def is_curve(cls, key: str) -> bool:
        """Whether a key may differ by channel.

        Args:
            key: The name of a field.
        """
        return cls.number_keys().get(key, False)

    def in_order(self, order: np.ndarray) -> Self:
        """A copy with the channels of every per-channel list in another order.

        Args:
            order: For each new place, the old index of its channel, (channels,).

        Raises:
            InputError: If a list does not have one value for each channel.
        """
        lists = self.per_channel()
        for key, values in lists.items():
            if len(values) != len(order):
                raise InputError(
                    f"`{key}` has {len(values)} values for {len(order)} channels. Give one number, "
                    "or one per channel."
                )
        if not lists or (np.diff(order) > 0).all():
            return self
        return self.replace(**{key: np.array(values)[order] for key, values in lists.items()})

    @classmethod
    @cache
    def _keys_that_refuse_none(cls) -> set[str]:
        """The keys whose type does not allow None."""
        kinds = {key: field.annotation for key, field in cls.model_fields.items()}
        return {
            k for k, kind in kinds.items() if kind is not Any and NoneType not in get_args(kind)
        }

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
        """Turn one of pydantic's errors into a message that names the key and the remedy."""
        key = error["loc"][0] if error["loc"] else None
        if error["type"] == "extra_forbidden":
            return f"unknown key `{key}`. {suggest(str(key), cls.model_fields)}"
        if error["type"] == "missing":
            return f"`{key}` is missing. Add it."
        if error["type"] == "value_error":
            cause = error["ctx"]["error"]
            return f"`{key}`: {cause}" if key else str(cause)
        if error["type"] == "list_type" and isinstance(error["input"], tuple):
            return f"`{key}` is declared a list, which can change. Declare it `tuple[float, ...]`."
        demand = error["msg"].removeprefix("Input ")
        return f"`{key}` {demand}, but is {reprlib.repr(error['input'])}."


def _unwrapped(annotation: Any) -> Iterator[Any]:
    """Every type in a union, and every marker in an `Annotated`, at any depth."""
    if get_origin(annotation) not in (Annotated, Union, UnionType):
        yield annotation
        return
    for part in get_args(annotation):
        yield from _unwrapped(part)


def _native(value: Any) -> Any:
    """A value with its arrays and lists turned into tuples, and NumPy's numbers into Python's."""
    if isinstance(value, float | int | str) and not isinstance(value, np.generic):
        return value
    if getattr(value, "ndim", None) == 1:
        return tuple(value.tolist())
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_native, value)) if isinstance(value, list | tuple) else value


def checked_number(value: Any, low: float, high: float) -> float:
    """The value as a float. Raises `ValueError` unless it is a number from `low` to `high`."""
    if isinstance(value, str):
        raise ValueError(
            f"found the text {reprlib.repr(value)}. Write a number with a decimal point, "
            "and with no quotes or unit."
        )
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise ValueError(f"expected a number, but found {reprlib.repr(value)}.")
    if not low <= value <= high:
        raise ValueError(
            f"{reprlib.repr(value)} is not between {low:g} and {high:g}. Check it and its unit."
        )
    return float(value)


def checked_numbers(values: Any, low: float, high: float) -> tuple[float, ...]:
    """The values as floats. Raises `ValueError` unless they are a list of numbers in the range."""
    if not isinstance(values, tuple) or not values:
        raise ValueError(f"expected a list of numbers, but found {reprlib.repr(values)}.")
    return tuple(
        value if type(value) is float and low <= value <= high else checked_number(value, low, high)
        for value in values
    )


def number(low: float, high: float) -> Any:
    """The check of a field that holds one number from `low` to `high`."""
    return PlainValidator(lambda value: None if value is None else checked_number(value, low, high))


Step = Annotated[float | None, number(1e-3, 100)]
"""The type of a setting's step: the device takes only whole multiples of it."""


def numbers(low: float, high: float) -> Any:
    """The check of a field that holds a list of numbers, each from `low` to `high`."""
    return PlainValidator(
        lambda value: None if value is None else checked_numbers(value, low, high)
    )


Interval = tuple[float, float] | None
"""The type of an optional pair of a lowest and a highest value."""


def interval(low: float, high: float) -> Any:
    """The check of a field that holds a pair [lowest, highest], both from `low` to `high`."""

    def check(value: Any) -> Any:
        pair = None if value is None else checked_numbers(value, low, high)
        if pair and (len(pair) != 2 or pair[0] > pair[1]):
            raise ValueError(f"write [lowest, highest], not {reprlib.repr(list(pair))}.")
        return pair

    return PlainValidator(check)


def _record(kind: type[StrictRecord], value: Any) -> Any:
    """A record of the class `kind`, from such a record or from a dictionary of its values."""
    if not isinstance(value, kind | dict):
        keys = ", ".join(
            f"{key} = ..." for key, field in kind.model_fields.items() if field.is_required()
        )
        raise ValueError(f"expected a table such as {{ {keys} }}.")
    return kind(**value) if isinstance(value, dict) else value


def record(kind: type[StrictRecord]) -> Any:
    """The check of a field that holds another record, which a dictionary may stand for."""
    return PlainValidator(lambda value: None if value is None else _record(kind, value))


def records(kind: type[StrictRecord], most: float = math.inf) -> Any:
    """The check of a field that holds a list of at most `most` records, or of dictionaries."""

    def check(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, tuple):
            raise ValueError("expected a list of tables, such as [{ ... }, { ... }].")
        if len(values) > most:
            raise ValueError(f"it takes at most {most} entries. Remove some.")
        found = []
        for index, value in enumerate(values):
            with located(f"entry {index + 1}"):
                found.append(_record(kind, value))
        return tuple(found)

    return PlainValidator(check)
