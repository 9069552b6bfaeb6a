"""Running a user's own element, which acts on light through its `transmit` method.

The method is traced once, on a copy of the element whose numbers are arrays. That trace is then
used for every element of the same class and constants, with each one's own numbers.
"""

from collections.abc import Hashable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from functools import partial
from itertools import starmap, zip_longest
from typing import Any, Self

import jax
import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.block import Block, Numbers, Readings, Run
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light, Powers
from linkopt.physics.snapshot import take_snapshot


class CustomBlock(Block):
    """The arrays of a user's own elements of one class, and their traced `transmit`.

    Attributes:
        numbers: The elements' numbers by key, with a row for each element.
        snapshot: The traced call. Any other arrays that it reads are in `shared`.
    """

    numbers: Any = None
    snapshot: Any = None

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        """Elements share a trace if they have one class, and differ only in their numbers."""
        element = run[0].element
        numbers = element.number_keys()
        return element.__class__, tuple(
            (key, value)
            for key, value in _fields(element).items()
            if value is None or key not in numbers
        )

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """Trace the first element's `transmit`, and explain any failure as an `InputError`."""
        context = runs[0][0]
        ones = np.ones(len(context.grid.baud_gbd))
        light = Light(ones, ones, ones, ones, ones, context.grid.as_leaves)
        numbers = {
            key: np.asarray(value) for key, value in context.element.numbers(context).items()
        }
        for run in runs:
            _check_private(run[0].element)
        try:
            act = partial(_call_transmit, context.element)
            snapshot, constants = take_snapshot(act, cls.stack_key(runs[0]), numbers, light)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            if isinstance(error, AttributeError) and _is_hidden(error.name or ""):
                raise InputError(
                    f"its `transmit` cannot read `{error.name}`. Store the values that it needs in "
                    "fields of your own, and compute derived values in properties."
                ) from error
            cause = str(error).partition("\n")[0].rstrip(".") + "."
            raise InputError(
                f"its `transmit` failed: {cause} It takes a `Light` and gives one, and computes "
                "with `jax.numpy`, on arrays of the shape of `light.frequency_thz`."
            ) from error
        return cls(snapshot=snapshot, shared=constants)

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with these numbers, which `transmit` will get as they are."""
        return replace(self, numbers=dict(numbers))

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Run the traced `transmit` with one element's numbers."""
        powers, readings = self.snapshot(self.shared, self.numbers, light)
        return light.with_powers(powers), readings


def _is_hidden(key: str) -> bool:
    """Whether a field is hidden from `transmit`, as `name` and the `optimize_` ranges are.

    Elements that differ only in such fields share one trace, which therefore must not read them.
    """
    return key in ("name", "device", "component", "tie") or key.startswith(("optimize_", "_"))


def _fields(element: Any) -> dict[str, Any]:
    """The fields of an element that its `transmit` may read, by key."""
    return {key: getattr(element, key) for key in type(element).model_fields if not _is_hidden(key)}


def _rebuilt(element: Any, numbers: Numbers) -> Any:
    """A copy of an element with other numbers, which may be traced arrays.

    It is made from the fields alone, so that nothing that was derived from the old numbers
    survives.
    """
    copy = element.model_construct(**_fields(element) | dict(numbers))
    for key in filter(_is_hidden, type(element).model_fields):
        vars(copy).pop(key, None)
    return copy


def _check_private(element: Any) -> None:
    """Raise `InputError` if an element holds a private value that a rebuilt copy would not have."""
    if not element.__pydantic_private__:
        return
    again = _rebuilt(element, {}).__pydantic_private__
    for key, value in element.__pydantic_private__.items():
        pair = (jax.tree.leaves(side) for side in (value, again.get(key)))
        if not all(starmap(np.array_equal, zip_longest(*pair))):
            raise InputError(
                f"`{key}` is a stored value, which would not be updated when the element's fields "
                "change. Make it a property."
            )


def _call_transmit(element: Any, numbers: Numbers, light: Light) -> tuple[Powers, Readings]:
    """Call an element's `transmit` with these numbers, check its answer, and add
    `extra_loss_db`.
    """
    answer = _rebuilt(element, numbers).transmit(light)
    after, readings = answer if type(answer) is tuple and len(answer) == 2 else (answer, {})
    if not isinstance(after, Light):
        raise TypeError(f"it gave a {type(after).__name__}.")
    if any(np.shape(power_mw) != light.signal_mw.shape for power_mw in after.powers):
        raise TypeError("it gave powers of another shape than those that it was given.")
    return after.attenuated(numbers["extra_loss_db"]).powers, dict(readings)
