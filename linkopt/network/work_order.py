"""What an operator types into each device of a network, and what of that a change alters."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from edfa_jax.errors import Diagnostic, located
from linkopt.cascade.work_order import (
    ENABLED,
    LAUNCH,
    ROADM,
    DeviceSetting,
    changed_devices,
    device_settings,
    several_steps_warning,
)
from linkopt.network.in_service import NetworkInService
from linkopt.network.line_links import ase_slots, slots_of, with_slots
from linkopt.network.network import Network
from linkopt.network.records import NetworkLine
from linkopt.network.routes import Routing, most_transmitted_dbm

PerLightpath = Bool[np.ndarray, " lightpaths"]


def network_settings(
    network: Network,
    on: PerLightpath | None = None,
    routed: PerLightpath | None = None,
    lines: Sequence[NetworkLine] = (),
) -> list[DeviceSetting]:
    """The transmitters of each site, and then for each line its ROADM's targets and its elements.

    Args:
        network: The network.
        on: The lightpaths whose transmitters are on. The default is all of them.
        routed: Those that the ROADMs have a target for. The default is those that are on.
        lines: The network's lines with other settings, to be listed in their place.
    """
    routing, on = (
        network.arrays.routing,
        np.ones(len(network.lightpaths), bool) if on is None else on,
    )
    found = list(_transmitters(network, on))
    for index, line in enumerate(lines or network.lines):
        with located(network.where(f"line `{line.name}`")):
            own = _of_line(
                line, routing, routing.hops_on(index)[0], on if routed is None else routed
            )
        found += [each._replace(line=line.name) for each in own]
    return found


def settings_in_service(before: NetworkInService) -> list[DeviceSetting]:
    """The `network_settings` of a network in service."""
    return network_settings(before.network, before.live)


def several_steps(before: NetworkInService, network: Network) -> Iterator[Diagnostic]:
    """Warn if the network in service cannot reach an optimum by a change of one device."""
    if (count := len(changed_devices(settings_in_service(before), network_settings(network)))) > 1:
        yield several_steps_warning(count)


def roadm_name(line: NetworkLine) -> str:
    """The device that sets a line's launch: the one that its link states, or else its node."""
    return line.link.launch.device or line.start


def transmitters_name(node: str) -> str:
    """The device that stands for all the transmitters at a node."""
    return f"{node}/transmitters"


def line_prefix(line: NetworkLine) -> str:
    """What is put before the name of each of a line's devices that its link does not state."""
    return f"{line.name}/"


def _transmitters(network: Network, on: PerLightpath) -> Iterator[DeviceSetting]:
    """The power of each site's transmitters or, where none is stated, that they are on."""
    routing = network.arrays.routing
    power_dbm = most_transmitted_dbm(network.lightpaths, routing)
    sites, names = np.array([(each.route[0], each.name) for each in network.lightpaths], object).T
    for site in dict.fromkeys(sites):
        for key, values, has_key in (
            ("power_dbm", power_dbm, ~np.isnan(power_dbm)),
            (ENABLED, 1.0, np.isnan(power_dbm)),
        ):
            if (own := has_key & (sites == site)).any():
                head = 0, LAUNCH, "", transmitters_name(site), names[own].tolist(), key
                yield DeviceSetting(
                    *head, routing.frequency_thz[own], np.where(on, values, np.nan)[own]
                )


def _of_line(
    line: NetworkLine, routing: Routing, paths: np.ndarray, routed: PerLightpath
) -> list[DeviceSetting]:
    """The targets of the ROADM at a line's start, and the settings of its elements."""
    link = with_slots(line.link, routing, paths)
    lit = ase_slots(line, link)
    lit[slots_of(link, routing, paths)] = routed[paths]
    head = 0, ROADM, "", roadm_name(line), [line.name] * len(lit), "target_dbm"
    targets = link.frequency_thz, np.where(lit, link.launch_dbm, np.nan), lit, link.slot_ghz
    elements = [each for each in device_settings(link, line_prefix(line)) if each.element]
    return [DeviceSetting(*head, *targets), *elements]
