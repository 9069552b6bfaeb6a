"""What an operator types into each device of a link, and what of that a change alters."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic
from linkopt.cascade.link import Link
from linkopt.elements.devices import device_names

LAUNCH = "launch"
"""The type under which the transmitters are listed, as element 0."""
ROADM = "roadm"
"""The type under which a network lists the targets at the start of a line, as its element 0."""
ENABLED = "enabled"
"""The setting of a network's transmitter that states no power. It is 1 where that is on."""
FILL = "ase_power_dbm"
"""The setting of a channel that is filled with ASE, in place of its transmitter's power."""
SAME = 1e-4
"""Values this near are one setting. It is the last digit that a work order gives."""


class DeviceSetting(NamedTuple):
    """One setting of one element, as its device takes it.

    Attributes:
        element: The element's number in its link, from 1. The transmitters are element 0.
        type: The element's type, or "launch".
        name: Its name or its unit. It may be empty.
        device: The device that holds it.
        components: The component that takes each value.
        setting: The setting's key, such as `gain_db`.
        frequency_thz: The frequency of each value, or None for a single one.
        values: The values, (values,). They are NaN for a channel that is dark.
        listed: Whether a work order lists each value even if it stays. That is false for a loss
            that is not known to be part of any device.
        slot_ghz: For a setting of each channel, the width of that channel's slot.
        line: In a network, the name of the element's line.
    """

    element: int
    type: str
    name: str
    device: str
    components: Sequence[str]
    setting: str
    frequency_thz: np.ndarray | None
    values: np.ndarray
    listed: np.ndarray | bool = True
    slot_ghz: np.ndarray | None = None
    line: str = ""


def device_settings(link: Link, prefix: str = "") -> list[DeviceSetting]:
    """The launch of a link, and then the settings of its elements in order.

    Args:
        link: The link.
        prefix: Put before the name of each device that the link does not state.
    """
    loading, channel_thz = link.loading, link.frequency_thz
    launch_dbm, filled = (
        np.where(loading.lit, link.launch_dbm, np.nan),
        loading.lit & ~loading.counted,
    )
    stated = zip(link.launch.component or [""] * len(channel_thz), channel_thz, strict=True)
    transmitters = [name or f"och-{round(float(thz), 6)}" for name, thz in stated]
    site = 0, LAUNCH, "", link.launch.device or f"{prefix}transmitters", transmitters
    found = [
        DeviceSetting(
            *site, "power_dbm", channel_thz, np.where(filled, np.nan, launch_dbm), ~filled
        ),
        DeviceSetting(*site, FILL, channel_thz, np.where(filled, launch_dbm, np.nan), filled),
    ]
    slot_ghz = link.slot_ghz
    for context, names in zip(link.contexts, device_names(link.elements, prefix), strict=True):
        element = context.element
        head = context.position + 1, element.type, element.title, names.device
        for key, values in element.device_settings(context, launch_dbm).items():
            at_thz = element.setting_thz(context, key) if np.ndim(values) else None
            components = [names.component] * np.size(values)
            listed = key not in element.attenuators or element.is_variable_attenuator
            own = DeviceSetting(*head, components, key, at_thz, np.ravel(values), listed)
            found.append(own._replace(slot_ghz=slot_ghz) if element.is_curve(key) else own)
    return found


def work_order(
    old: Sequence[DeviceSetting], new: Sequence[DeviceSetting], *, changes_only: bool = False
) -> Iterator[dict[str, Any]]:
    """A row for each value, with what it was and what it becomes.

    Args:
        old: The settings of a line.
        new: Those of the same line after a change.
        changes_only: Whether to leave out the values that stay.
    """
    for was, now in zip(old, new, strict=True):
        old_values, new_values = np.broadcast_arrays(was.values, now.values)
        at_thz = was.frequency_thz if now.frequency_thz is None else now.frequency_thz
        differs = ~np.isclose(old_values, new_values, rtol=0, atol=SAME, equal_nan=True)
        for index in np.flatnonzero(differs | (now.listed & (not changes_only))).tolist():
            yield ({"line": now.line} if now.line else {}) | {
                "element": now.element,
                "type": now.type,
                "name": now.name,
                "device": now.device,
                "component": now.components[index % len(now.components)],
                "setting": now.setting,
                "frequency_thz": None if at_thz is None else round(float(at_thz[index]), 6),
                "old_value": float(old_values[index]),
                "new_value": float(new_values[index]),
            }


def changed_devices(old: Sequence[DeviceSetting], new: Sequence[DeviceSetting]) -> list[str]:
    """The devices on which any setting differs, in the order of the line."""
    return list(dict.fromkeys(row["device"] for row in work_order(old, new, changes_only=True)))


def several_steps_warning(count: int, hazard: str = "") -> Diagnostic:
    """The warning that an optimum changes so many devices, with any sentence on the hazard."""
    return Diagnostic(
        "several_steps",
        f"this result cannot be reached in one step: it changes {count} devices, and the optimizer "
        "checked `live_change_db` only for the state in which all of them are set. "
        f"{hazard}`linkopt plan-change` finds an order of steps that keeps to it.",
    )
