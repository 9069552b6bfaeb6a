"""Which of a link's elements an OpenConfig component is, by its name and that of its device."""

import re
from collections.abc import Collection

import numpy as np

from linkopt.cascade.link import Link
from linkopt.elements import Amplifier
from linkopt.elements.devices import device_names
from linkopt.telemetry.counters import Series
from linkopt.telemetry.mapping import spelt
from linkopt.telemetry.tracks import band_channels

_BAND_EDGE_THZ = 191.0
"""Between the C and L bands of line amplifiers, which end near 191.3 and 190.9 THz."""


def component_elements(link: Link, series: Series, of_its_kind: Collection[str]) -> list[int]:
    """The indices of the elements that an amplifier or a channel monitor may stand for.

    An element's device and component are those that the export gives it. A component matches
    by both; or else by its name, unless its device is known as another; or else by its device, if
    that has no other such component.

    Args:
        link: The link.
        series: One of the component's counters.
        of_its_kind: The components of that device that have the same counter.
    """
    amplifier, name = series.quantity != "channel_dbm", spelt(series.component)
    elements, names = link.elements, device_names(link.elements)
    candidates = [
        at
        for at, element in enumerate(elements)
        if (isinstance(element, Amplifier) or not amplifier) and has_band(link, at, series.band)
    ]
    named = [at for at in candidates if spelt(names[at].component) == name]
    housed = [at for at in candidates if is_device(series.device, names[at].device)]
    if both := [at for at in named if at in housed]:
        return both
    of_another = any(is_device(series.device, element.device) for element in elements)
    if free := [at for at in named if not of_another and not (housed and elements[at].device)]:
        return free
    alone = len(of_its_kind) == 1
    return [at for at in housed if alone and not (amplifier and elements[at].component)]


def has_band(link: Link, element: int, band: str) -> bool:
    """Whether an element acts on any channel of "c-band" or "l-band". Any element has "" too."""
    in_band = (link.frequency_thz > _BAND_EDGE_THZ) == (band == "c-band")
    return not band or bool(np.any(in_band & band_channels(link, element)))


def is_device(source: str, device: str) -> bool:
    """Whether a source is a device's name, perhaps with a domain or a date after it."""
    spelling = re.escape(spelt(device)) + r"(\.[a-z].*|[._]\d{4}.*|_state)?"
    return bool(device and re.fullmatch(spelling, spelt(source)))
