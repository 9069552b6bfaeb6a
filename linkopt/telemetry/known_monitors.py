"""What a map's `[[monitor]]` tables state of each monitor: its tap and its accuracy."""

from collections.abc import Sequence

from edfa_jax.errors import Diagnostic
from linkopt.cascade.link import Link
from linkopt.telemetry.mapping import MonitorEntry, TelemetryMap, is_pattern, look_up
from linkopt.telemetry.places import END, START, end_named, find_element, renamed
from linkopt.telemetry.readings import Monitor, Quantity
from linkopt.telemetry.tracks import LAUNCH, Place

_OF_LAUNCH = Monitor(LAUNCH.element, Quantity.SPECTRUM)


def with_stated(
    link: Link,
    monitors: Sequence[Monitor],
    reads_launch: bool,
    names: TelemetryMap,
    found: list[Diagnostic],
) -> tuple[list[Monitor], Monitor]:
    """The monitors with what the map states of them, and likewise the one that reads the launch.

    A later entry overrides an earlier one. One that fits no monitor adds a diagnostic to `found`.
    """
    stated = [*monitors, _OF_LAUNCH]
    for number, entry in enumerate(names.monitor, 1):
        source = f"the map's [[monitor]] {number}"
        elements = _elements(link, names, entry, source)
        fitting = [
            index
            for index, monitor in enumerate(stated[: len(monitors) + reads_launch])
            if monitor.element in elements and _reads(monitor, entry.quantity)
        ]
        for index in fitting:
            known = {key: x for key, x in entry.stated().items() if key.endswith("_db")}
            stated[index] = stated[index]._replace(**known)
        if not fitting:
            labels = "; ".join(monitor.label(link) for monitor in monitors[:10])
            message = f"{source} fits none of the monitors in the files, which include {labels}."
            found.append(Diagnostic("monitor_unused", message))
    return stated[:-1], stated[-1]


def _elements(link: Link, names: TelemetryMap, entry: MonitorEntry, source: str) -> list[int]:
    """The indices of the elements that an entry is about. The launch is -1."""
    name = entry.element
    if is_pattern(name):
        return [at for at, x in enumerate(link.elements) if look_up({name: True}, x.name)]
    name = renamed(link, names, name)
    end = end_named(link, name) if name else END
    if end == START or entry.quantity == LAUNCH.quantity:
        return [LAUNCH.element]
    return [len(link.elements) - 1 if end else find_element(link, name, source, "`element` is")]


def _reads(monitor: Monitor, quantity: str) -> bool:
    """Whether a monitor reads one of the map's quantities. None stands for any power."""
    if quantity in ("", LAUNCH.quantity):
        return monitor.reads_power
    return Place(monitor.element, quantity).monitor[:3] == monitor[:3]
