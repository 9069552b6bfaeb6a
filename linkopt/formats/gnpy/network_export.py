"""`export_gnpy_network` for a network: its settings, services and loads in GNPy's files.

A GNPy ROADM has one target for each degree, and a spectrum file for each line holds each channel's
offset from it. GNPy's planner reads no such file, and sends a full load at that target. So the
targets take the mean of each line's launch only if that suits the planner's services.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike, write_folder
from edfa_jax.progress import counted
from edfa_jax.units import to_linear
from linkopt.cascade.link import Link
from linkopt.elements import Equalizer
from linkopt.formats.gnpy.blending import settings_of
from linkopt.formats.gnpy.design import DesignedNetwork, design
from linkopt.formats.gnpy.dry_run import MAX_LOSS_DB, renamed
from linkopt.formats.gnpy.files import GnpyDocument, GnpyFiles, as_text, check, read_files
from linkopt.formats.gnpy.installed import elements
from linkopt.formats.gnpy.lines import GnpyLine, is_roadm, lines_of
from linkopt.formats.gnpy.network import export_gnpy_network, file_options, link_settings
from linkopt.formats.gnpy.pinning import pinned_lines
from linkopt.formats.gnpy.planner import ANCHOR_HZ, STEP_HZ, plan
from linkopt.formats.gnpy.roadms import target_dbm
from linkopt.formats.gnpy.settings import OperatingPoint
from linkopt.formats.gnpy.spectrum import LitChannels
from linkopt.formats.gnpy.transceivers import LibraryMode, library_modes, service_title
from linkopt.formats.network_file import file_stems
from linkopt.network.network import Network
from linkopt.network.records import NetworkLine

_SERVICES = Path("services.json")
_ADD_LOSS_DB = 20.0
"""A spectrum file's transmitters send this much more than a ROADM is to launch, so that each
channel reaches its target. It is chosen above the loss of any add path."""


class ExportedLines(NamedTuple):
    """What was written for a network.

    Attributes:
        command: `gnpy-path-request` and its arguments. It is empty if no services were written.
        lines: For each line that carries a lightpath, by its name: its spectrum file or, without a
            topology, its folder.
        blocked: GNPy's reason for each service that its planner blocks with the new settings.
        service_loss_db: The most GSNR that any other service loses under the planner.
    """

    command: list[str]
    lines: dict[str, str]
    blocked: dict[str, str]
    service_loss_db: float = 0.0


class _Planned(NamedTuple):
    """A network with new settings, and what the planner finds in it, as in `ExportedLines`."""

    files: GnpyFiles
    designed: DesignedNetwork
    blocked: dict[str, str]
    service_loss_db: float


def export_lines(
    network: Network,
    folder: PathLike,
    topology: PathLike | None = None,
    *,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    sim_params: PathLike | None = None,
    insert_amplifiers: bool = True,
    power_dbm: float | None = None,
    keep_settings: bool = False,
) -> ExportedLines:
    """`linkopt.export_gnpy_network` for a network, whose amplifiers are always set in full."""
    folder, stems, links = Path(folder), file_stems(network), network.links
    if topology is None:
        of_import: Any = {"equipment": equipment, "configs": configs, "sim_params": sim_params}
        for name, link in counted("Lines written", links.items(), len(links)):
            export_gnpy_network(link, folder / stems[name], power_dbm=power_dbm, **of_import)
        return ExportedLines([], {name: str(folder / stems[name]) for name in links}, {})

    given = read_files(topology, equipment, configs, None, sim_params)
    designed = design(given, insert_amplifiers=insert_amplifiers, power_dbm=power_dbm)
    theirs, modes = _matched(network, designed), _library_modes(network, designed)
    offsets_db = np.array([(x and x.values["equalization_offset_db"]) or 0 for x in modes])
    operational, own_targets, mean_targets = dict[Any, Any](), {}, {}
    for index, (ours, line) in enumerate(zip(network.lines, theirs, strict=True)):
        point = OperatingPoint(links.get(ours.name, ours.link))
        operational |= link_settings(point, list(line.parts), given).operational
        if is_roadm(line.start):
            raised_db = 0.0
            if ours.name in links:
                above_db = _above_target_db(point, line)[point.link.loading.counted[point.lit]]
                raised_db = np.mean(above_db - offsets_db[network.arrays.routing.hops_on(index)[0]])
            own_targets[line.name] = settings_of([line]).degrees[line.start.uid]
            mean_targets[line.name] = own_targets[line.name].lowered(-raised_db)
    requests = _requests(network, designed, theirs, modes)
    services = GnpyDocument(_SERVICES, {"path-request": requests})
    before_db = {x.name: x.gsnr_db for x in plan(designed, services)[0]} if requests else {}

    def planned(targets: dict[Any, Any]) -> _Planned:
        files = pinned_lines(replace(designed, files=renamed(given)), operational, targets)
        final = design(files, insert_amplifiers=insert_amplifiers)
        signals, blocked = plan(final, services) if requests else ([], {})
        losses_db = [before_db[x.name] - x.gsnr_db for x in signals if x.name in before_db]
        return _Planned(files, final, blocked, max([0.0, *losses_db]))

    options = [planned(mean_targets)]
    if not keep_settings and (options[0].blocked or options[0].service_loss_db > MAX_LOSS_DB):
        options.append(planned(own_targets))
    files, final, blocked, loss_db = min(options, key=lambda x: (len(x.blocked), x.service_loss_db))
    after = {line.name: line for line in lines_of(final.network)}
    spectra = {
        ours.name: GnpyDocument(
            Path(f"spectrum-{stems[ours.name]}.json"), _spectrum(links[ours.name], after[line.name])
        )
        for ours, line in zip(network.lines, theirs, strict=True)
        if ours.name in links
    }
    documents = [*files.documents, *spectra.values(), *[services] * bool(requests)]
    for document in (files.topology, files.equipment[0], *documents[len(files.documents) :]):
        check(document)
    _warn_of_services(network, blocked, loss_db)

    def command(place: Path) -> list[str]:
        words = ["gnpy-path-request", str(place / files.topology.path), str(place / _SERVICES)]
        return (words + file_options(files, place, insert_amplifiers)) * bool(requests)

    contents = {document.path.name: as_text(document) for document in documents}
    contents |= {"command.txt": shlex.join(command(Path())) + "\n"} if requests else {}
    write_folder(folder, contents, [*network.files, *given.paths], "linkopt export-gnpy-network")
    written = {name: str(folder / document.path) for name, document in spectra.items()}
    return ExportedLines(command(folder), written, blocked, loss_db)


def _warn_of_services(network: Network, blocked: dict[str, str], loss_db: float) -> None:
    """Say which services the planner blocks with the new settings, and what the others lose."""
    cause = (
        f"{network.where()}: GNPy's planner assumes that every line is fully loaded, at one power "
        "for all channels, which these settings were not made for."
    )
    if blocked:
        example = next(iter(blocked))
        warn(
            "services_blocked", f"{cause} It blocks {len(blocked)} service(s), such as `{example}`."
        )
    if loss_db > MAX_LOSS_DB:
        warn(
            "service_loses",
            f"{cause} Under that load, a service has {loss_db:.2f} dB less GSNR than with the old "
            "settings. For gains that suit a full line, optimize with `ase_fill = true`.",
        )


def _matched(network: Network, designed: DesignedNetwork) -> list[GnpyLine]:
    """Each of the network's lines in the topology, found by its nodes and its elements' names."""
    by_ends: dict[tuple[str, str], list[GnpyLine]] = {}
    for line in lines_of(designed.network):
        by_ends.setdefault((line.start.uid, line.end.uid), []).append(line)

    def match(ours: NetworkLine) -> GnpyLine:
        names = {
            part.name
            for part in ours.link.elements
            if part.name or part.type == "amplifier" or isinstance(part, Equalizer)
        }
        for line in by_ends.get((ours.start, ours.end), []):
            if names <= {node.uid for node in line.parts}:
                return line
        raise InputError(
            f"{network.where(f'line `{ours.name}`')}: {designed.files.topology.path} has no line "
            "with these nodes and elements. Give the files and options of the import, or leave "
            "out --topology."
        )

    return [match(line) for line in network.lines]


def _above_target_db(channels: LitChannels, line: GnpyLine) -> np.ndarray:
    """How far each lit channel's launch lies above the target of the line's ROADM."""
    widths_hz = channels.baud_gbd * 1e9, channels.slot_hz
    return channels.launch_dbm - target_dbm(line.start, line.egress, *widths_hz)


def _spectrum(link: Link, line: GnpyLine) -> dict[str, Any]:
    """The spectrum with which GNPy launches a line's own load into it."""
    channels = LitChannels(link)
    if not is_roadm(line.start):
        return channels.document(0 * channels.launch_dbm)
    offset_db = _above_target_db(channels, line)
    channels.launch_dbm = channels.launch_dbm + _ADD_LOSS_DB
    return channels.document(offset_db)


def _library_modes(network: Network, designed: DesignedNetwork) -> list[LibraryMode | None]:
    """Each lightpath's mode in GNPy's library, or None if it has none there."""
    known = {service_title(each.kind, each.name): each for each in library_modes(designed)}
    return [known.get(mode.title) if mode else None for mode in network.arrays.routing.modes]


def _requests(
    network: Network,
    designed: DesignedNetwork,
    theirs: list[GnpyLine],
    modes: list[LibraryMode | None],
) -> list[dict[str, Any]]:
    """A request for each lightpath, with its route, mode and slot. It warns of those left out.

    The planner reserves a slot in both directions, so a lightpath and its way back are one request.
    """
    routing, requests, left_out = network.arrays.routing, dict[Any, dict[str, Any]](), []
    for path, (each, mode) in enumerate(zip(network.lightpaths, modes, strict=True)):
        route = [theirs[index] for index in routing.lines[path][routing.valid[path]]]
        ends = (
            _transceiver(route[0].start, designed.network.pred),
            _transceiver(route[-1].end, designed.network.succ),
        )
        steps = np.array([each.frequency_thz * 1e12 - ANCHOR_HZ, routing.slot_ghz[path] * 5e8])
        center, reach = (steps / STEP_HZ).round(4)
        if mode is None or not all(ends) or center % 1 or reach % 1:
            left_out.append(each.name)
            continue
        signal = center, reach, mode.kind, mode.name
        if back := requests.get((each.route[::-1], signal)):
            back["bidirectional"] = True
            continue
        bandwidth = {"technology": "flexi-grid", "trx_type": mode.kind, "trx_mode": mode.name}
        bandwidth |= {"effective-freq-slot": [{"N": int(center), "M": int(reach)}]}  # type: ignore[dict-item]
        numbers = {"spacing": 2 * reach * STEP_HZ, "path_bandwidth": mode.values["bit_rate"]}
        if each.transmit_dbm is not None:
            numbers["tx_power"] = round(float(to_linear(each.transmit_dbm)) / 1000, 8)
        hops = [_hop(index, line.egress) for index, line in enumerate(route)]
        requests[each.route, (*signal, *each.via)] = {
            "request-id": each.name,
            **dict(zip(("source", "destination", "src-tp-id", "dst-tp-id"), ends * 2, strict=True)),
            "bidirectional": False,
            "path-constraints": {"te-bandwidth": bandwidth | numbers},
            "explicit-route-objects": {"route-object-include-exclude": hops},
        }
    if left_out:
        warn(
            "services_not_exported",
            f"{network.where()}: {len(left_out)} lightpath(s), such as `{left_out[0]}`, have no "
            "mode of the library, no transceiver at an end, or a slot off the flexible grid. They "
            "are in the spectrum files, but not among the services.",
        )
    return list(requests.values())


def _transceiver(end: Any, neighbors: Any) -> str:
    """The name of the transceiver at a line's end or beside it, or nothing if there is none."""
    near = (node for node in (end, *neighbors[end]) if isinstance(node, elements.Transceiver))
    return next((node.uid for node in near), "")


def _hop(index: int, uid: str) -> dict[str, Any]:
    """An element that a request must cross."""
    hop = {"node-id": uid, "link-tp-id": "link-tp-id is not used", "hop-type": "STRICT"}
    return {"index": index, "explicit-route-usage": "route-include-ero", "num-unnum-hop": hop}
