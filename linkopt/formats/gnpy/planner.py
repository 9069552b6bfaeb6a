"""Running GNPy's planner, which routes a file of services and assigns their spectrum."""

import copy
import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from edfa_jax.errors import InputError
from edfa_jax.files.text import read_bytes
from edfa_jax.progress import task
from linkopt.formats.gnpy.design import DesignedNetwork, simulation
from linkopt.formats.gnpy.files import (
    MAX_FILE_BYTES,
    GnpyDocument,
    errors_in,
    is_workbook,
    read_validated,
)
from linkopt.formats.gnpy.installed import find_reversed_path, json_io, planning
from linkopt.network.network import MAX_LIGHTPATHS

ANCHOR_HZ, STEP_HZ = 193.1e12, 6.25e9
"""ITU-T G.694.1's flexible grid: a slot's center lies N steps from the anchor, and it reaches M
steps to each side."""


class PlannedSignal(NamedTuple):
    """One direction of one pair of transceivers, as the planner placed it.

    Attributes:
        name: Its service's `request-id`, with a number if that needs several, and "back" for the
            way back.
        path: The elements that it crosses.
        center_hz, slot_hz: Its slot.
        request: GNPy's request, with the mode that the planner chose.
        gsnr_db: The planner's GSNR for the way out, of the worst channel of a full load.
    """

    name: str
    path: list[Any]
    center_hz: float
    slot_hz: float
    request: Any
    gsnr_db: float


def read_services(path: Path, designed: DesignedNetwork) -> GnpyDocument:
    """Read the services from JSON, or from the sheet of a workbook."""
    if not is_workbook(path):
        return read_validated(path, "path-request")
    with errors_in(path), simulation({}), TemporaryDirectory() as scratch:
        read_bytes(path, MAX_FILE_BYTES)
        names = designed.files.topology.path, Path(scratch, "services.json")
        content = json_io.convert_service_sheet(path, designed.library, designed.network, *names)
    return GnpyDocument(path, content)


def plan(
    designed: DesignedNetwork, services: GnpyDocument
) -> tuple[list[PlannedSignal], dict[str, str]]:
    """Plan as `gnpy-path-request` does. Gives the signals, and why any service is blocked."""
    nodes = {node.uid: node for node in designed.network}
    settings = designed.settings | {"raman_params": designed.raman_params(list(nodes.values()))}
    with task("GNPy plans the services"), errors_in(services.path), simulation(settings):
        if not 0 < (count := len(services.content["path-request"])) <= MAX_LIGHTPATHS:
            raise InputError(f"give from 1 to {MAX_LIGHTPATHS:,} services, not {count:,}.")
        network, content = copy.deepcopy((designed.network, services.content))  # It edits both.
        try:
            _, paths, _, requests, _, _ = planning(network, designed.library, content)
        except StopIteration:
            raise InputError(
                "GNPy's planner needs a topology whose lines run both ways. For one direction "
                "alone, use `linkopt import-gnpy`."
            ) from None
        planned = {node.uid: node for node in network}
        signals: list[PlannedSignal] = []
        for path, request in zip(paths, requests, strict=True):
            if not request.blocking_reason:
                ways = {"": path}
                if request.bidir:
                    ways[" back"] = find_reversed_path([planned[node.uid] for node in path])
                own = {name: [nodes[node.uid] for node in way] for name, way in ways.items()}
                signals += _signals(request, own, float(min(path[-1].snr)))
    return signals, {x.request_id: x.blocking_reason for x in requests if x.blocking_reason}


def _signals(request: Any, ways: dict[str, list[Any]], gsnr_db: float) -> Iterator[PlannedSignal]:
    """The signals that a service's bandwidth needs, side by side in the slots that it was given."""
    steps = math.ceil(request.spacing / (2 * STEP_HZ))
    centers = [
        middle - reach + steps * (2 * place + 1)
        for middle, reach in zip(request.N, request.M, strict=True)
        for place in range((reach or 0) // steps)
    ][: math.ceil(request.path_bandwidth / request.bit_rate)]
    for number, center in enumerate(centers, 1):
        name = request.request_id + f" #{number}" * (len(centers) > 1)
        slot = ANCHOR_HZ + center * STEP_HZ, 2 * steps * STEP_HZ
        for way, path in ways.items():
            yield PlannedSignal(name + way, path, *slot, request, gsnr_db)
