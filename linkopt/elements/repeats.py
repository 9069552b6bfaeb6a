"""Repeating a group of elements, such as a span and its amplifier, along a line."""

import secrets
from collections.abc import Sequence

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.base import Element

MAX_ELEMENTS = 4000
"""Well above the 1,000 or so of a transpacific cable with a filter in every span."""
_REPEAT_TIE = "repeat "
"""The prefix of each `tie` that a repeat makes, which tells it from one that the user named."""


def check_elements(elements: Sequence[object]) -> None:
    """Raise `InputError` unless these are all elements."""
    for number, element in enumerate(elements, 1):
        if not isinstance(element, Element):
            raise InputError(
                f"element {number} is a {type(element).__name__}. `elements` must be one flat list "
                "of fibers, amplifiers and the like, or of your own `linkopt.Element`s."
            )


def repeat(
    group: Sequence[Element],
    *,
    count: int | None = None,
    units: Sequence[str] | None = None,
    tied: bool | str = False,
) -> list[Element]:
    """Repeat a group of elements.

    Args:
        group: The elements of one copy, in order.
        count: How many copies to make. Left out, there are enough to use each of `units` once.
        units: Names that go in turn, and round again, to the amplifiers that have a model but no
            unit.
        tied: Whether the optimizer gives each setting that may move one value for all copies. A
            text names these ties, which otherwise get a random name that no other repeat has.

    Returns:
        One flat list of elements.

    Raises:
        InputError: If `count` and `units` do not fit the group, or give too many elements.

    Example:
        >>> from linkopt import Amplifier, Fiber
        >>> amplifier = Amplifier(gain_db=16, optimize_tilt_db=[-2, 2])
        >>> len(repeat([Fiber(length_km=80), amplifier], count=30, tied=True))
        60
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
    if tied:
        # A count of the calls would clash with the ties in a link that another program saved.
        name = tied if isinstance(tied, str) else secrets.token_hex(4)
        elements = _tied(group, name) * count
    elif count == 1:
        elements = list(group)
    else:
        elements = [_in_copy(element, copy) for copy in range(count) for element in group]
    if units:
        for turn, index in enumerate(np.flatnonzero(takers * count)):
            elements[index] = elements[index].replace(unit=units[turn % len(units)])
    return elements


def with_numbered_ties(elements: Sequence[Element]) -> list[Element]:
    """The elements of one link, with the ties that repeats made numbered in order of appearance.

    Two links that were built alike are then equal, although `repeat` names its ties at random.
    """
    made = dict.fromkeys(each.tie for each in elements if each.tie.startswith(_REPEAT_TIE))
    names = {tie: f"{_REPEAT_TIE}tie {number}" for number, tie in enumerate(made, 1)}
    return [each.replace(tie=names[each.tie]) if each.tie in names else each for each in elements]


def _tied(group: Sequence[Element], name: str) -> list[Element]:
    """The group with a new `tie` on each element that has none, which all its copies then share."""
    return [
        element if element.tie else element.replace(tie=f"{_REPEAT_TIE}{name}, element {number}")
        for number, element in enumerate(group, 1)
    ]


def _in_copy(element: Element, copy: int) -> Element:
    """An element as it stands in one copy, counted from 0, of a repeat that is not tied.

    A tie that an inner repeat made holds only within one copy, so it gets a new name in each.
    """
    if element.tie.startswith(_REPEAT_TIE):
        return element.replace(tie=f"{element.tie}, copy {copy + 1}")
    return element
