"""The network as it is in service, against which a live lightpath's change is counted.

It is the network without the lightpaths that are being added, and with the targets and settings
that each line's link keeps under `[in_service]`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from edfa_jax.errors import Diagnostic, located
from linkopt.evaluation import loads
from linkopt.network import what_if
from linkopt.network.draws import NetworkDraws
from linkopt.network.line_links import ase_slots, slots_of
from linkopt.network.model import LightpathSpectrum, RoadmState
from linkopt.network.network import Network
from linkopt.network.records import NetworkLine
from linkopt.spec.sections import InService


class NetworkInService(NamedTuple):
    """The state that a network is a change of.

    Attributes:
        network: The same lines and lightpaths, with the targets and the settings in service.
        live: The lightpaths that are on in it.
    """

    network: Network
    live: Bool[np.ndarray, " lightpaths"]

    @property
    def roadms(self) -> RoadmState:
        """Its ROADMs, which carry the live lightpaths alone."""
        network, loaded = self.network, self.network.arrays.loaded
        roadms = what_if.with_load(network, what_if.carried_hops(network, self.live))
        filled = [ase_slots(network.lines[index], plan) for index, plan in loaded.plans.items()]
        return roadms._replace(lit=roadms.lit | np.concatenate(filled))

    def received(self) -> LightpathSpectrum:
        """What its receivers get."""
        arrays, roadms = self.network.arrays, self.roadms
        return arrays.receive(roadms, arrays.level(roadms))


class DrawnChange(NamedTuple):
    """How far the live lightpaths move under uncertain models.

    Attributes:
        load_change: Each one's `signal_change_db` and `gsnr_change_db`, with the models as exact.
        intervals: The 90% intervals of those, each (2, lightpaths).
    """

    load_change: dict[str, np.ndarray]
    intervals: dict[str, np.ndarray]


def drawn_change(before: NetworkInService, network: Network) -> DrawnChange:
    """The change from the state in service to a network with the same lines and lightpaths."""
    ends = before, NetworkInService(network, np.ones_like(before.live))
    old, new = (NetworkDraws(each.network).leveled(None, each.roadms)[0] for each in ends)
    drawn = loads.changes_db(old, new, before.live)
    return DrawnChange(
        loads.changes_db(before.received(), ends[1].received(), before.live),  # type: ignore[arg-type]
        {key: np.percentile(db, (5, 95), axis=0) for key, db in drawn.items()},
    )


def protects_live(network: Network) -> bool:
    """Whether a network asks `optimize` to spare lightpaths in service."""
    added = [each.added for each in network.lightpaths]
    return not all(added) and (any(added) or network.live_change_db is not None)


def has_record(network: Network) -> bool:
    """Whether a network's lines have an `[in_service]` that may well hold."""
    return any(x.link.in_service.frequency_thz for x in network.lines) and not _outdated(network)


def network_in_service(network: Network, *, as_stated: bool = False) -> NetworkInService:
    """The state that a network is a change of. That is the network itself, if it states none.

    With `as_stated`, the lines' `[in_service]` is left unused.
    """
    live = ~np.array([each.added for each in network.lightpaths])
    if as_stated or not has_record(network):
        return NetworkInService(network, live)
    lines = [_as_recorded(network, index) for index in range(len(network.lines))]
    return NetworkInService(network.replace(lines=lines), live & ~_recorded_as_off(network))


def with_in_service(network: Network, before: NetworkInService | None) -> Network:
    """A network whose `network_in_service` is `before`, which has the same lines and lightpaths."""
    links = {line.name: line.link.with_record(InService()) for line in network.lines}
    if before is not None:
        old, lit = before.network.arrays.loaded, before.roadms.lit
        traffic = np.isin(np.arange(len(lit)), old.slots[before.live])
        for index, link in network.arrays.loaded.plans.items():
            own = lit[old.within(index)], (lit & ~traffic)[old.within(index)]
            record = loads.record_of(link, old.plans[index], *own)
            links[network.lines[index].name] = link.with_record(record)
    same = all(links[line.name].in_service == line.link.in_service for line in network.lines)
    return network if same else network.with_links(links)


def record_diagnostics(network: Network) -> Iterator[Diagnostic]:
    """Warn if the lines' `[in_service]` cannot describe the state that this network changes."""
    if cause := _outdated(network):
        yield Diagnostic(
            "in_service_outdated",
            f"the lines' [in_service] is left unused, since {cause}. The network's own settings "
            "are taken to be those in service. Remove those sections.",
        )


def under_load(
    line: NetworkLine, launch_dbm: Any, lit: np.ndarray, traffic: np.ndarray, **more: Any
) -> NetworkLine:
    """A line on which ASE fills just those of the `lit` slots that have no `traffic`.

    `more` replaces fields of its link.
    """
    if traffic.any():
        return replace(line, link=loads.with_state(line.link, launch_dbm, lit, ~traffic, **more))
    # A link must have a channel that is neither dark nor idle.
    link = loads.with_state(line.link, launch_dbm, lit | ~lit.any(), traffic, **more)
    return replace(line, link=link, ase_fill=bool(lit.any()))


def _as_recorded(network: Network, index: int) -> NetworkLine:
    """A line as it is in service. ASE stands for the lightpaths that were dropped since."""
    line, routing = network.lines[index], network.arrays.routing
    if not line.link.in_service.frequency_thz:
        return line
    with located(network.where(f"line `{line.name}`")):
        launch_dbm, elements = loads.recorded_settings(line.link)
        dark, idle = loads.dark_and_idle(line.link)
    taken = np.isin(np.arange(len(dark)), slots_of(line.link, routing, routing.hops_on(index)[0]))
    return under_load(line, launch_dbm, ~dark, taken & ~dark & ~idle, elements=elements)


def _outdated(network: Network) -> str:
    """Why the lines' `[in_service]` belongs to an earlier change, or "" if it may well hold."""
    for line in network.lines:
        if line.link.in_service.frequency_thz and (cause := loads.outdated(line.link)):
            return f"on the line `{line.name}`, {cause}"
    if protects_live(network):
        for each, was_off in zip(network.lightpaths, _recorded_as_off(network), strict=True):
            if was_off and not each.added:
                return f"it lists the slot of `{each.name}` as free, and that is now live"
    return ""


def _recorded_as_off(network: Network) -> Bool[np.ndarray, " lightpaths"]:
    """The lightpaths whose slot some line's `[in_service]` lists as dark or filled with ASE."""
    routing, off = network.arrays.routing, np.zeros(len(network.lightpaths), bool)
    for index, line in enumerate(network.lines):
        if line.link.in_service.frequency_thz:
            paths = routing.hops_on(index)[0]
            free = np.logical_or(*loads.dark_and_idle(line.link))
            off[paths] |= free[slots_of(line.link, routing, paths)]
    return off
