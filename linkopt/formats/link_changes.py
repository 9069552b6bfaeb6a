"""The `[[element.change]]` tables of a link file: other values for one element of a repeat."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from edfa_jax.errors import InputError, located, suggest, warn
from linkopt.elements.base import Element


def with_changes(
    elements: Sequence[Element], changes: Sequence[Mapping[str, Any]], first: int, nested: bool
) -> list[Element]:
    """Apply a repeat's changes, in their order.

    Args:
        elements: The repeat, written out.
        changes: Tables of new values. Each says which element it is for: by `element`, which is a
            number in the whole link or a name, or by `number`, which counts within the repeat.
        first: The number in the whole link of the repeat's first element.
        nested: Whether the repeat lies in another, so that its elements stand at several numbers.

    Returns:
        The elements, changed.

    Raises:
        InputError: If a change does not pick one element of the repeat, or has a bad value.
    """
    changed = list(elements)
    for change in changes:
        if nested and "element" in change and "number" not in change:
            raise InputError(
                "this repeat lies in another repeat. Give the change to the outermost one, under "
                "the heading [[element.change]]."
            )
        index, values = _pick(changed, change, first)
        with located(f"the change of element {first + index} ({changed[index].type})"):
            changed[index] = changed[index].replace(**values)
    return changed


def changed_numbers(
    elements: Sequence[Element], changes: Sequence[Mapping[str, Any]], first: int
) -> list[int]:
    """The number in the link of the element that each change is for.

    The arguments are those of `with_changes`, which must have taken them without error.
    """
    renamed, numbers = list(elements), []
    for change in changes:
        index, values = _pick(renamed, change, first)
        names: dict[str, Any] = {key: values[key] for key in ("name", "unit") if key in values}
        renamed[index] = renamed[index].model_copy(update=names)
        numbers.append(first + index)
    return numbers


def check_conflicts(
    elements: Sequence[Element], changes: Sequence[Mapping[str, Any]], first: int, place: str
) -> None:
    """Refuse two changes that give one key of one element different values.

    Release 0.4.0 let the later one win. So where both use its `number`, there is only a warning.
    `place` begins the message, and the other arguments are those of `changed_numbers`.
    """
    latest: dict[tuple[int, str], Mapping[str, Any]] = {}
    for number, change in zip(changed_numbers(elements, changes, first), changes, strict=True):
        for key in (key for key in change if key not in ("element", "number", "copy")):
            earlier = latest.get((number, key), change)
            latest[number, key] = change
            if earlier[key] == change[key]:
                continue
            conflict = f"{place}: two changes give element {number} different values of `{key}`."
            if "number" not in earlier or "number" not in change:
                raise InputError(f"{conflict} Remove one of them.")
            warn("conflicting_changes", f"{conflict} The later one is used. Remove the other.")


def warn_of_numbering(
    changes: Sequence[Mapping[str, Any]], first: int, count: int, place: str
) -> None:
    """Warn if every `number` of a repeat could also have been meant as a number in the link.

    Args:
        changes: The repeat's changes, which have been applied without error.
        first: The number in the whole link of the repeat's first element.
        count: How many elements the repeat stands for.
        place: The file and the repeat, to begin the message with.
    """
    numbers = [change["number"] for change in changes if "number" in change]
    if first > 1 and numbers and all(first <= number < first + count for number in numbers):
        meant = first + numbers[0] - 1
        warn(
            "ambiguous_number",
            f"{place}: `number = {numbers[0]}` counts from the start of the repeat, so it changes "
            f"element {meant} of the link. Write `element = {meant}` if you mean that one, or "
            f"else `element = {numbers[0]}`.",
        )


def _pick(
    elements: list[Element], change: Mapping[str, Any], first: int
) -> tuple[int, dict[str, Any]]:
    """The index in the repeat of the element that a change is for, and the change's new values."""
    values = dict(change)
    if ("number" in values) == ("element" in values):
        raise InputError(
            f"each `change` needs `element`, and then no `number`. {_choices(elements, first)}"
        )
    if "number" in values:
        return _within_repeat(values.pop("number"), len(elements)), values
    return _find(elements, first, values.pop("element"), values.pop("copy", None)), values


def _within_repeat(number: Any, count: int) -> int:
    """The index that a change's `number` stands for, in a repeat of `count` elements."""
    if type(number) is not int or not 0 < number <= count:
        raise InputError(
            f"`number` counts from the start of the repeat, and must be from 1 to {count}. For a "
            "number in the whole link, or a name, write `element` in its place."
        )
    return number - 1


def _find(elements: list[Element], first: int, wanted: Any, copy: Any) -> int:
    """The index in the repeat that a change's `element` and `copy` pick."""
    if type(wanted) is int:
        found = [wanted - first] if first <= wanted < first + len(elements) else []
    else:
        found = _called(elements, "name", wanted) or _called(elements, "unit", wanted)
    if not found and isinstance(wanted, str) and wanted.strip().isdecimal():
        raise InputError(
            f'`element = "{wanted}"` is in quotes, so it is taken as a name, which no element of '
            f"this repeat has. For a number, leave the quotes out: `element = {wanted.strip()}`."
        )
    if not found:
        names = {element.name for element in elements} - {""}
        hint = f" {suggest(wanted, names)}" if names and isinstance(wanted, str) else ""
        raise InputError(
            f"a change is for element `{wanted}`, which is not in this repeat. "
            f"{_choices(elements, first)}{hint}"
        )
    if copy is None and len(found) == 1:
        return found[0]
    if type(copy) is not int or not 0 < copy <= len(found):
        raise InputError(
            f"{len(found)} element(s) of this repeat are `{wanted}`. Say which one the change is "
            f"for, with `copy` from 1 to {len(found)}."
        )
    return found[copy - 1]


def _called(elements: list[Element], key: str, wanted: Any) -> list[int]:
    """The elements with this `name` or `unit`, in any letter case."""
    if not isinstance(wanted, str) or not wanted:
        return []
    names = [_folded(getattr(element, key, None) or "") for element in elements]
    return [index for index, name in enumerate(names) if name == _folded(wanted)]


def _folded(name: str) -> str:
    """A name in a form that ignores letter case, and how its accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def _choices(elements: list[Element], first: int) -> str:
    """A sentence for error messages on how a change may pick its element."""
    return f"Give a name, or a number in the link from {first} to {first + len(elements) - 1}."
