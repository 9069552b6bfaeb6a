"""Groups of elements, repeated."""

from collections.abc import Sequence

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.base import Element

MAX_ELEMENTS = 4000


def check_elements(elements: Sequence[object]) -> None:
    """Raise unless these are all elements."""
    for number, element in enumerate(elements, 1):
        if not isinstance(element, Element):
            raise InputError(
                f"element {number} is a {type(element).__name__}. `elements` must be one flat list "
                "of fibers, amplifiers and the like, or of your own `linkopt.Element`s."
            )


def repeat(
    group: Sequence[Element], *, count: int | None = None, units: Sequence[str] | None = None
) -> list[Element]:
    """Repeat a group `count` times, or until `units` are used up.

    The units go in turn, and round again, to the amplifiers that have a model but no unit.
    """
    check_elements(group)
    takers = [element.takes_unit for element in group]
    if units and not any(takers):
        raise InputError("`units` needs an amplifier with a `model` and no `unit` in the group.")
    if count is None:
        if not units or len(units) % sum(takers):
            raise InputError("give `count`, or `units` for a whole number of groups.")
        count = len(units) // sum(takers)
    if count < 1 or not 0 < count * len(group) <= MAX_ELEMENTS:
        raise InputError(f"a repeated group must give 1 to {MAX_ELEMENTS} elements.")
    if units and len(units) > count * sum(takers):
        raise InputError(f"`count` leaves some of the {len(units)} `units` unused. Raise it.")
    elements = list(group) * count
    if units:
        for turn, index in enumerate(np.flatnonzero(takers * count)):
            elements[index] = elements[index].replace(unit=units[turn % len(units)])
    return elements
