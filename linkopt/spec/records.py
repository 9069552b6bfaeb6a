"""The strict, immutable records that a link is described with, in Python and in link files."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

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


class StrictRecord(BaseModel):
    """A record that checks its values when it is made, and raises `InputError` for a bad one."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        for key, value in values.items():
            if value is None and key in type(self)._needed():
                raise InputError(f"`{key}` is None. Give a value, or leave it out for its default.")
        try:
            super().__init__(**{key: _native(value) for key, value in values.items()})
        except ValidationError as error:
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise InputError(self._explain(first)) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed."""
        return type(self)(**self.stated() | changes)

    def stated(self) -> dict[str, Any]:
        """The values that were given, rather than left at their defaults."""
        return {k: v for k, v in self if k in self.model_fields_set and v is not None}

    def per_channel(self) -> dict[str, tuple[Any, ...]]:
        """The values that were given as one per channel."""
        curves = (key for key, is_curve in self.number_keys().items() if is_curve)
        return {key: value for key in curves if isinstance(value := getattr(self, key), tuple)}

    @classmethod
    @cache
    def number_keys(cls) -> dict[str, bool]:
        """The keys that hold real numbers, and whether each is a curve over frequency.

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
        """Whether a key holds a curve over frequency."""
        return cls.number_keys().get(key, False)

    def in_order(self, order: np.ndarray) -> Self:
        """A copy whose lists of one value per channel are in this order."""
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
    def _needed(cls) -> set[str]:
        """The keys that cannot be None."""
        kinds = {key: field.annotation for key, field in cls.model_fields.items()}
        return {
            k for k, kind in kinds.items() if kind is not Any and NoneType not in get_args(kind)
        }

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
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
    """The members of a union, and whatever annotates them."""
    if get_origin(annotation) not in (Annotated, Union, UnionType):
        yield annotation
        return
    for part in get_args(annotation):
        yield from _unwrapped(part)


def _native(value: Any) -> Any:
    """Arrays and lists as tuples of Python numbers."""
    if isinstance(value, float | int | str) and not isinstance(value, np.generic):
        return value
    if getattr(value, "ndim", None) == 1:
        return tuple(value.tolist())
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_native, value)) if isinstance(value, list | tuple) else value


def checked_number(value: Any, low: float, high: float) -> float:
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
    if not isinstance(values, tuple) or not values:
        raise ValueError(f"expected a list of numbers, but found {reprlib.repr(values)}.")
    return tuple(
        value if type(value) is float and low <= value <= high else checked_number(value, low, high)
        for value in values
    )


def number(low: float, high: float) -> Any:
    """Annotates one number within limits."""
    return PlainValidator(lambda value: None if value is None else checked_number(value, low, high))


Step = Annotated[float | None, number(1e-3, 100)]
"""A device takes only whole multiples of it."""


def numbers(low: float, high: float) -> Any:
    """Annotates a list of numbers within limits."""
    return PlainValidator(
        lambda value: None if value is None else checked_numbers(value, low, high)
    )


Interval = tuple[float, float] | None


def interval(low: float, high: float) -> Any:
    """Annotates a pair of a lowest and a highest value."""

    def check(value: Any) -> Any:
        pair = None if value is None else checked_numbers(value, low, high)
        if pair and (len(pair) != 2 or pair[0] > pair[1]):
            raise ValueError(f"write [lowest, highest], not {reprlib.repr(list(pair))}.")
        return pair

    return PlainValidator(check)


def _record(kind: type[StrictRecord], value: Any) -> Any:
    if not isinstance(value, kind | dict):
        keys = ", ".join(
            f"{key} = ..." for key, field in kind.model_fields.items() if field.is_required()
        )
        raise ValueError(f"expected a table such as {{ {keys} }}.")
    return kind(**value) if isinstance(value, dict) else value


def record(kind: type[StrictRecord]) -> Any:
    """Annotates a record that may be given as a table."""
    return PlainValidator(lambda value: None if value is None else _record(kind, value))


def records(kind: type[StrictRecord], most: float = math.inf) -> Any:
    """Annotates a list of them."""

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
