"""The devices' settings along a change, for links and networks alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from linkopt.cascade.link import Link
from linkopt.cascade.work_order import DeviceSetting, device_settings
from linkopt.network.work_order import network_settings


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
    lightpaths = {each.name: each for state in states[::-1] for each in state.lightpaths}
    whole = states[0].replace(lightpaths=list(lightpaths.values()))
    on = [np.isin(list(lightpaths), [each.name for each in x.lightpaths]) for x in states]
    yield network_settings(whole, on[0])
    for state, own in zip(states, on, strict=True):
        yield network_settings(whole, own, routed=np.ones_like(own), lines=state.lines)
