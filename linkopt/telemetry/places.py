"""Finding the element, quantity and channel that a name in a file stands for."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError, suggest
from edfa_jax.formats.rows import column_name
from linkopt.cascade.link import Link
from linkopt.telemetry.components import component_elements, has_band, is_device
from linkopt.telemetry.counters import Counters, Series
from linkopt.telemetry.mapping import (
    IGNORE,
    POWERS,
    QUANTITIES,
    TOTALS,
    DeviceEntry,
    TelemetryMap,
    spelt,
)
from linkopt.telemetry.tracks import LAUNCH, Place

SAME_SLOT_THZ = 0.004
"""A measured channel this close to one of the link's is that channel. Chosen to cover wavelengths
that were rounded to 0.05 nm, which are off by up to 0.003 THz."""
START, END = "launch", "receiver"
"""What a map calls the two ends of a link."""
DRAFT_ADVICE = "`linkopt draft-map` drafts a map file, which `--map` takes."

_ENDS = {
    START: re.compile(r"(launch|tx|transmitter|source|start|near_?end)(?![a-z]).*"),
    END: re.compile(r"(receiver|rx|trx|transceiver|transponder|end|far_?end)(?![a-z]).*"),
}
"""The names that people give the two ends."""
_ONLY_AT = {"launch_dbm": START, "ber": END, "q_db": END}
"""The quantities that only one end has."""
_MISSPELT = 0.85
"""A counter this like a quantity is taken for a slip. Chosen to cover a wrong letter or two."""


class Target(NamedTuple):
    """What a series is of a link. Its channel is -1 if the link lacks it, and 0 for a total."""

    place: Place
    channel: int
    frequency_thz: float
    statistic: str
    device: DeviceEntry


def channel_indices(link: Link, frequency_thz: np.ndarray) -> np.ndarray:
    """The index of the link's channel at each frequency, or -1 where it has none."""
    own_thz = link.frequency_thz
    index = np.searchsorted((own_thz[1:] + own_thz[:-1]) / 2, frequency_thz)
    return np.where(abs(own_thz[index] - frequency_thz) <= SAME_SLOT_THZ, index, -1)


def named_elements(link: Link, name: str) -> list[int]:
    """The indices of the elements with this name, unit, component, device or number from 1."""
    for key in ("name", "unit", "component", "device"):
        names = [spelt(getattr(element, key, None) or "") for element in link.elements]
        if found := [at for at, own in enumerate(names) if own and own == spelt(name)]:
            return found
    return [at for at in range(len(link.elements)) if name.removesuffix(".0") == str(at + 1)]


def find_element(link: Link, name: str, source: str, subject: str, advice: str = "") -> int:
    """The index of the one element that a name stands for.

    `source` and `subject` begin the error message, and `advice` ends it.
    """
    found = named_elements(link, name)
    if len(found) > 1:
        raise InputError(f"{source}: several elements are `{name}`. Give its number instead.")
    if found:
        return found[0]
    known = {element.name for element in link.elements} - {""}
    raise InputError(
        f"{source}: {subject} `{name}`, which is no element of the link. Give an element's name, "
        f"or its number from 1 to {len(link.elements)}. {suggest(name, known) if known else ''}"
        f"{advice}"
    )


def end_named(link: Link, name: str) -> str:
    """`START` or `END` if a name stands for that end of the link and for no element, else ""."""
    ends = (end for end, spelling in _ENDS.items() if spelling.fullmatch(column_name(name)))
    return "" if named_elements(link, name) else next(ends, "")


def renamed(link: Link, names: TelemetryMap, name: str) -> str:
    """What the map's `devices` make of the name of a place. One that they do not list stays."""
    known = not name or bool(named_elements(link, name) or end_named(link, name))
    entry = names.device(name, known=known)
    return entry.element if entry else name


def monitored_element(link: Link, names: TelemetryMap, after: str, source: str) -> int:
    """The index of the element that a wide table's `after` stands for. Empty is the far end."""
    name = renamed(link, names, after)
    if not name or end_named(link, name) == END:
        return len(link.elements) - 1
    return find_element(link, name, source, "`after` is")


def find_targets(
    link: Link, files: Sequence[Counters], names: TelemetryMap, found: list[Diagnostic]
) -> list[list[Target | None]]:
    """What each series of each file is of the link, or None for one that is not read.

    Raises:
        InputError: If a table's device is not placed, or a counter does not suit its place.
    """
    finder = _TargetFinder(link, files, names)
    targets = [[finder.target(file, at) for at in range(len(file.series))] for file in files]
    found += finder.diagnostics()
    return targets


def listed(names: Iterable[str], most: int = 10) -> str:
    """Some names in backquotes, and the count of the others."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"`{name}`" for name in names[:most]) + more


class _TargetFinder:
    """Places series, and keeps account of those that nothing places."""

    def __init__(self, link: Link, files: Sequence[Counters], names: TelemetryMap) -> None:
        self.link, self.counter = link, cache(names.counter)
        self.device = DeviceFinder(link, files, names).entry
        self.places: dict[tuple[str, str, bool], Place] = {}
        self.unread: dict[str, dict[str, str]] = {"counters": {}, "devices": {}}

    def target(self, file: Counters, index: int) -> Target | None:
        """What one of a file's series is."""
        series = file.series[index]
        counter, name = self.counter(series.counter, series.quantity), series.spellings[0]
        quantity = counter.quantity
        device = self.device(series, quantity)
        if IGNORE in (quantity, device and device.element):
            return None
        if not quantity:
            self._unknown_counter(file, index)
            return None
        if device is None and series.quantity:  # A whole device's state has other lines' parts.
            self.unread["devices"].setdefault(name, file.place.rpartition(", ")[0])
            return None
        device = device or DeviceEntry(element=name)
        frequency_thz = series.frequency_thz or device.frequency_thz or 0.0
        if (key := (device.element, quantity, bool(frequency_thz))) not in self.places:
            self.places[key] = self._place(*key, file.first_source(index))
        place, channel = self.places[key], 0
        if place.per_channel and frequency_thz:
            channel = int(channel_indices(self.link, np.array(frequency_thz)))
        elif place.per_channel and len(self.link.frequency_thz) > 1:
            raise InputError(
                f"{file.first_source(index)}: `{series.counter}` of `{name}` has no channel. Give "
                "the row a `frequency_thz`, or state that for the device in a map file."
            )
        statistic = counter.statistic or series.statistic or "instant"
        return Target(place, channel, frequency_thz, statistic, device)

    def diagnostics(self) -> Iterator[Diagnostic]:
        """What was not read, since neither the link nor the map says what it is."""
        for kind, unread in self.unread.items():
            if unread:
                yield Diagnostic(
                    f"unread_{kind}",
                    f"{next(iter(unread.values()))}: the {kind} {listed(unread)} are not read. Say "
                    f'under [{kind}] in a map what each is, or "ignore". {DRAFT_ADVICE}',
                )

    def _unknown_counter(self, file: Counters, index: int) -> None:
        """Note a counter that holds numbers of an unknown kind. A misspelt quantity is refused."""
        name = file.series[index].counter
        if (
            name in self.unread["counters"]
            or np.isinf(file.value[file.series_index == index]).all()
        ):
            return
        if close := difflib.get_close_matches(column_name(name), QUANTITIES, 1, _MISSPELT):
            raise InputError(
                f"{file.first_source(index)}: unknown quantity `{name}`. Did you mean "
                f"`{close[0]}`? If not, say under [counters] in a map file what it is."
            )
        self.unread["counters"][name] = file.place.rpartition(", ")[0]

    def _place(self, name: str, quantity: str, has_channel: bool, source: str) -> Place:
        """Where a quantity is read, by a device that sits at an element or an end of this name."""
        link, last = self.link, len(self.link.elements) - 1
        end = end_named(link, name) if name else _ONLY_AT.get(quantity, END)
        if quantity == "input_dbm" and not name:
            raise InputError(
                f"{source}: `input_dbm` names no element. Fill in `element`, or state under "
                "[columns] in a map file which column holds the device."
            )
        if quantity == "launch_dbm" and end:  # A transceiver at one end is the other's transmitter.
            return LAUNCH
        if end == START and quantity in (*TOTALS, "channel_dbm"):
            total = quantity in TOTALS and not has_channel
            return Place(0, "input_dbm") if total else LAUNCH
        if end == END:
            power = "channel_dbm" if has_channel else "total_out_dbm"
            return Place(last, power if quantity in TOTALS else quantity)
        if end == START:
            raise InputError(
                f"{source}: `{quantity}` cannot be read at the launch. If it is of the other "
                'direction, set the device or the counter to "ignore" in a map file.'
            )
        advice = f' Or place it under [devices] in a map, or "ignore" it. {DRAFT_ADVICE}'
        element = find_element(link, name, source, "the device is", advice)
        if quantity in TOTALS and has_channel and len(link.frequency_thz) > 1:
            raise InputError(
                f"{source}: `{quantity}` is a total power, but this one has a channel. For the "
                "power of one channel after an element, write `channel_dbm`."
            )
        if quantity == "launch_dbm" and element > 0:
            raise InputError(
                f"{source}: the launch enters {link.label(0)}, not `{name}`. For the power of a "
                "channel further on, write `channel_dbm` and the element after which it is read."
            )
        if quantity not in _ONLY_AT:
            return Place(element, quantity)
        if quantity != "launch_dbm" and any(x.distance_km for x in link.elements[element + 1 :]):
            raise InputError(
                f"{source}: `{quantity}` is read by a receiver at the far end, but fiber follows "
                f"`{name}`. Name the element `{END}`, or end the link there."
            )
        return LAUNCH if quantity == "launch_dbm" else Place(last, quantity)


class DeviceFinder:
    """Finds where each device sits: where the map puts it, or else by its name."""

    def __init__(self, link: Link, files: Sequence[Counters], names: TelemetryMap) -> None:
        self.link, self.names = link, names
        every = [series for file in files for series in file.series]
        counter = cache(names.counter)
        held = {(x.spellings, counter(x.counter, x.quantity).quantity) for x in every}
        ratios = {spellings for spellings, kind in held if kind not in (*POWERS, IGNORE, "")}
        self.lists_receivers = any(
            (entry := names.device(*spellings)) and end_named(link, entry.element) == END
            for spellings in ratios
        )
        """Whether the map places any of the receivers. The others must then be listed too."""
        self.components: dict[tuple[str, str], set[str]] = {}
        for series in every:
            self.components.setdefault((series.device, series.counter), set()).add(series.component)
        self._cached = cache(self._entry)

    def entry(self, series: Series, quantity: str) -> DeviceEntry | None:
        """Where the device of a series of this quantity sits, or None if nothing says."""
        return self._cached(series._replace(frequency_thz=0, statistic="", width_ghz=0), quantity)

    def _entry(self, series: Series, quantity: str) -> DeviceEntry | None:
        link, band = self.link, series.band
        element = self._element(series)
        entry = self.names.device(*series.spellings, known=element is not None)
        if entry is None:
            element = self._end(series, quantity) if element is None else element
            entry = None if element is None else DeviceEntry(element=element)
        placed = named_elements(link, entry.element) if entry else []
        if band and not any(has_band(link, at, band) for at in placed or range(len(link.elements))):
            return DeviceEntry(element=IGNORE)
        return entry

    def _element(self, series: Series) -> str | None:
        """The name or number under which the link knows a device, if it does."""
        if not series.quantity:
            name = series.device
            return (
                name if spelt(name) in ("", START, END) or named_elements(self.link, name) else None
            )
        if series.quantity not in POWERS:
            return None
        found = component_elements(
            self.link, series, self.components[series.device, series.counter]
        )
        return str(found[0] + 1) if len(found) == 1 else None

    def _end(self, series: Series, quantity: str) -> str | None:
        """The end that a device's name or quantity shows, if there is one."""
        at_start = is_device(series.device, self.link.launch.device)
        if series.quantity in TOTALS or (series.quantity and at_start):
            return None  # The transmitters' own receivers are of the other direction.
        of_receiver = series.quantity and series.quantity not in POWERS
        ends = [end_named(self.link, name) for name in series.spellings]
        end = END if of_receiver else next(filter(None, [*ends, _ONLY_AT.get(quantity)]), None)
        return None if quantity not in POWERS and self.lists_receivers else end
