"""`import_gnpy_network`: a GNPy network and its services, as lines and lightpaths.

Each line is imported as a path is, between two transceivers that launch what its ROADM would.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode as most_common
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError, located, warn
from edfa_jax.files.output import PathLike
from edfa_jax.progress import counted
from edfa_jax.units import to_db, to_linear
from linkopt.formats.gnpy.design import DesignedNetwork, design
from linkopt.formats.gnpy.files import read_files
from linkopt.formats.gnpy.importing import Conventions, convert_path, setting_diagnostics
from linkopt.formats.gnpy.installed import find_elements_common_range, is_in_band, json_io
from linkopt.formats.gnpy.lines import GnpyLine, is_roadm, lines_along, lines_of
from linkopt.formats.gnpy.nodes import to_nodes
from linkopt.formats.gnpy.planner import PlannedSignal, plan, read_services
from linkopt.formats.gnpy.roadms import target_dbm
from linkopt.formats.gnpy.transceivers import modes_of_services, service_title
from linkopt.network.network import Network
from linkopt.network.records import Lightpath, NetworkLine, Node
from linkopt.network.results import merge_by_code
from linkopt.spec.sections import Launch, Physics, Receiver

_NAMED_SERVICES = 10
"""A warning names this many blocked services, about two lines of text."""


class ImportedNetwork(NamedTuple):
    """A network, and how it compares with the files that it came from.

    Attributes:
        network: The network.
        blocked: GNPy's reason for each service that it could not place, by its `request-id`.
        gnpy_difference_db: The most by which a line differs from GNPy, under GNPy's conventions.
    """

    network: Network
    blocked: dict[str, str]
    gnpy_difference_db: float


def import_gnpy_network(
    topology: PathLike,
    services: PathLike,
    *,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    spectrum: PathLike | None = None,
    sim_params: PathLike | None = None,
    insert_amplifiers: bool = True,
    power_dbm: float | None = None,
    conventions: Conventions = None,
) -> Network:
    """A whole network after GNPy's design, with the lightpaths that GNPy's planner places on it.

    A warning names the services that the planner blocks.

    Args:
        topology: GNPy's network file.
        services: Its file of path requests, or a workbook with a sheet of them.
        equipment, configs, sim_params, insert_amplifiers, power_dbm, conventions: As in
            `import_gnpy`.
        spectrum: GNPy's spectrum file, for the channels that `ase_fill` would fill. The default is
            an even comb over the library's reference band.

    Returns:
        The network. Its nodes are the ROADMs, and its launch is their targets.

    Raises:
        InputError: If GNPy cannot use a file, or blocks every service.
    """
    files = read_files(topology, equipment, configs, spectrum, sim_params)
    designed = design(files, insert_amplifiers=insert_amplifiers, power_dbm=power_dbm)
    return import_services(designed, Path(services), conventions).network


def import_services(
    designed: DesignedNetwork, services: Path, conventions: Conventions
) -> ImportedNetwork:
    """Import a designed network with some services. See `import_gnpy_network`."""
    Physics(conventions=conventions)  # Refuses any other name.
    signals, blocked = plan(designed, read_services(services, designed))
    listed = "; ".join(f"`{name}` ({why})" for name, why in [*blocked.items()][:_NAMED_SERVICES])
    if not signals:
        raise InputError(f"{services}: GNPy's planner places no service. It blocks: {listed}.")
    if blocked:
        message = f"GNPy's planner blocks {len(blocked)} service(s), which are left out, such as"
        warn("services_blocked", f"{services}: {message} {listed}.")

    topology, names = designed.files.topology.path, line_names(designed)
    routes = [[line for line in lines_along(each.path) if line in names] for each in signals]
    carried = defaultdict(list)
    for signal, route in zip(signals, routes, strict=True):
        if not route:
            raise InputError(f"{services}: `{signal.name}` crosses no line. Leave it out.")
        for line in route:
            carried[line].append(signal)
    lines, warned, difference_db = [], [], 0.0
    for line, name in counted("Lines imported", names.items(), len(names)):
        ends = signals[0].path[0], signals[0].path[-1]
        with located(f"line `{name}`"):
            sending = _sending_comb(designed, line, carried[line])
            own, found = convert_path(sending, [ends[0], *line.parts, ends[1]], [], conventions)
        launch = Launch(power_dbm=own.link.launch.power_dbm)
        link = own.link.replace(launch=launch, receiver=Receiver())
        lines.append(NetworkLine(line.start.uid, line.end.uid, link, name))
        warned += [(name, each) for each in found]
        difference_db = max(difference_db, own.gnpy_difference_db)

    center_thz = np.unique(
        np.concatenate(
            [[x.center_hz / 1e12 for x in signals], *(x.link.frequency_thz for x in lines)]
        ).round(9)
    )
    with located(str(topology)):
        nodes, notes = to_nodes(list(names), signals, center_thz, conventions is None)
        receiver, about_modes = _receiver(designed, signals)
        lightpaths = [
            _lightpath(signal, route, names, nodes)
            for signal, route in zip(signals, routes, strict=True)
        ]
        network = Network(lines, lightpaths, list(nodes.values()), receiver)
        launch_dbm = np.zeros(network.launch_dbm.shape)
        for row, signal, route in zip(launch_dbm, signals, routes, strict=True):
            row[: len(route)] = [_launch_dbm(line, signal) for line in route]
        network = network.with_launch(launch_dbm.round(6))
    notes += about_modes + setting_diagnostics(designed, conventions)
    for diagnostic in merge_by_code(warned) + notes:
        warn(diagnostic.code, f"{topology}: {diagnostic.message}")
    return ImportedNetwork(network, blocked, difference_db)


def line_names(designed: DesignedNetwork) -> dict[GnpyLine, str]:
    """A name for each line that is more than the patch between a transceiver and its ROADM."""
    lines = [
        line
        for line in lines_of(designed.network)
        if line.parts or is_roadm(line.start) == is_roadm(line.end)
    ]
    plain = [f"{line.start.uid}-{line.end.uid}" for line in lines]
    counts = Counter(plain)
    return {
        line: name + f" by {line.egress}" * (counts[name] > 1)
        for line, name in zip(lines, plain, strict=True)
    }


def _sending_comb(
    designed: DesignedNetwork, line: GnpyLine, signals: list[PlannedSignal]
) -> DesignedNetwork:
    """The same network, set to send a full load at the powers that a line is launched with.

    The load is the spectrum file's, or else a comb of the line's most common signal. A band of the
    line that this leaves empty gets such a comb too.
    """
    request = copy.copy(designed.request)
    kinds = [(each.slot_hz, each.request.baud_rate) for each in signals]
    slot_hz, baud_hz = most_common(kinds or [(request.spacing, request.baud_rate)])

    def comb(low_hz: float, high_hz: float) -> dict[float, Any]:
        part = {"f_min": low_hz, "f_max": max(low_hz, high_hz), "roll_off": request.roll_off}
        return json_io._spectrum_from_json([part | {"slot_width": slot_hz, "baud_rate": baud_hz}])

    offered, carriers = (
        request.initial_spectrum or comb(request.f_min, request.f_max),
        dict[float, Any](),
    )
    for band in find_elements_common_range(list(line.parts), designed.library):
        inside = {hz: x for hz, x in offered.items() if is_in_band(hz, x.slot_width, band)}
        carriers |= inside or comb(band["f_min"] + slot_hz / 2, band["f_max"] - slot_hz / 2)
    for hz, carrier in carriers.items():
        power_w = request.tx_power
        if is_roadm(line.start):
            dbm = target_dbm(line.start, line.egress, carrier.baud_rate, carrier.slot_width)
            power_w = to_linear(dbm + carrier.delta_pdb) / 1000
        carriers[hz] = replace(carrier, tx_power=power_w, delta_pdb=0)
    request.initial_spectrum = carriers
    return replace(designed, request=request)


def _launch_dbm(line: GnpyLine, signal: PlannedSignal) -> float:
    """The power that the ROADM or the transmitter at a line's start is set to give a signal."""
    request = signal.request
    if not is_roadm(line.start):
        return float(to_db(request.tx_power * 1000))
    return target_dbm(line.start, line.egress, request.baud_rate, signal.slot_hz) + (
        request.offset_db or 0
    )


def _receiver(
    designed: DesignedNetwork, signals: list[PlannedSignal]
) -> tuple[Receiver, list[Diagnostic]]:
    """The services' modes, margin and usual transmitter noise, and what to know of the modes."""
    modes, notes = modes_of_services(designed, [each.request for each in signals])
    receiver = Receiver(
        modes=modes,
        transceiver_osnr_db=most_common(each.request.tx_osnr for each in signals),
        margin_db=max(each.path[-1].params.system_margin or 0 for each in signals),
    )
    return receiver, notes


def _lightpath(
    signal: PlannedSignal, route: list[GnpyLine], names: dict[GnpyLine, str], nodes: dict[str, Node]
) -> Lightpath:
    """A planned signal as a lightpath over these lines."""
    request, last = signal.request, lines_along(signal.path)[-1]
    stated: dict[str, Any] = {"frequency_thz": round(signal.center_hz / 1e12, 9)}
    drop_dbm = round(_launch_dbm(last, signal), 6)
    if last not in names and drop_dbm != nodes[last.start.uid].drop_dbm:
        stated["drop_dbm"] = drop_dbm
    if via := [names[x] for x in route if names[x] != f"{x.start.uid}-{x.end.uid}"]:
        stated["via"] = via
    return Lightpath(
        name=signal.name,
        route=[route[0].start.uid, *(line.end.uid for line in route)],
        slot_ghz=signal.slot_hz / 1e9,
        mode=service_title(request.tsp, request.tsp_mode),
        transmit_dbm=round(float(to_db(request.tx_power * 1000)), 6),
        **stated,
    )
