"""What the network's management calls each element of a link: its device and its component."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from linkopt.elements.base import Element


class DeviceName(NamedTuple):
    """Where an element is found in the field.

    Attributes:
        device: The device that holds it.
        component: Its name within that device.
    """

    device: str
    component: str


def device_names(elements: Sequence[Element], prefix: str = "") -> list[DeviceName]:
    """The device and the component of each element.

    Where an element does not state them, both are its own name. Elements that share a name are
    numbered along the link, as in "booster-2". So are those with none, by type: "amplifier-3".

    Args:
        elements: The elements of one link, in order.
        prefix: Put before each device that is not stated, to tell the lines of a network apart.
    """
    words = [element.name or element.type for element in elements]
    counts, seen = Counter(words), Counter[str]()
    unique = {each.name for each in elements if each.name and counts[each.name] == 1}
    names = []
    for element, word in zip(elements, words, strict=True):
        own = word
        while word not in unique and (own == word or own in unique):
            seen[word] += 1
            own = f"{word}-{seen[word]}"
        names.append(DeviceName(element.device or prefix + own, element.component or own))
    return names
