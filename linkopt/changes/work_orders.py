"""The devices' settings along a change, for links and networks alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from linkopt.cascade.link import Link
from linkopt.cascade.work_order import ROADM, DeviceSetting, device_settings, work_order
from linkopt.network.work_order import network_settings

DECIMALS = 2
"""The decimals of a value that is typed into a device, as in OpenConfig."""


def settings_along(states: Sequence[Any]) -> Iterator[list[DeviceSetting]]:
    """The settings in service, and then those in each state, the first one included.

    A network's ROADMs get their targets for all new lightpaths in the first state, while those have
    no light. In a link, nothing is set in the first state.

    Args:
        states: The link or the network before the first step, and after each step.
    """
    if isinstance(states[0], Link):
        yield from map(device_settings, [states[0], *states])
        return
    whole, on = _with_all_lightpaths(states)
    yield network_settings(whole, on[0])
    for state, own in zip(states, on, strict=True):
        yield network_settings(whole, own, routed=np.ones_like(own), lines=state.lines)


def unused_targets(states: Sequence[Any]) -> list[dict[str, Any]]:
    """The rows that remove the ROADMs' targets of dropped lightpaths, once those have no light.

    A slot that ASE then fills keeps its target. `states` are as for `settings_along`.
    """
    if isinstance(states[0], Link) or not (
        {x.name for x in states[0].lightpaths} - {x.name for x in states[-1].lightpaths}
    ):
        return []
    (whole, on), last = _with_all_lightpaths(states), states[-1]
    routed = network_settings(whole, on[-1], routed=np.ones_like(on[-1]), lines=last.lines)
    rows = work_order(routed, network_settings(whole, on[-1], lines=last.lines), changes_only=True)
    kept = [each for each in network_settings(last) if each.type == ROADM]
    lit = {(x["line"], x["frequency_thz"]) for x in work_order(kept, kept)}
    return [row for row in rows if (row["line"], row["frequency_thz"]) not in lit]


def as_typed(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rows of a work order with their values rounded, less any that this leaves with no change."""
    keys = ("old_value", "new_value")
    typed = [row | {key: round(row[key], DECIMALS) for key in keys} for row in rows]
    return [row for row in typed if row["old_value"] != row["new_value"]] or typed


def _with_all_lightpaths(states: Sequence[Any]) -> tuple[Any, list[np.ndarray]]:
    """The first network with the lightpaths of all, and which of those are on in each."""
    lightpaths = {each.name: each for state in states[::-1] for each in state.lightpaths}
    on = [np.isin(list(lightpaths), [each.name for each in x.lightpaths]) for x in states]
    return states[0].replace(lightpaths=list(lightpaths.values())), on
