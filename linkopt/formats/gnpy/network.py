"""`export_gnpy_network`: a link's launch and settings as files that GNPy's design leaves alone."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike, write_folder
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Equalizer, Fiber
from linkopt.formats.gnpy.design import (
    DesignedNetwork,
    amplifiers_of,
    compare_with_gnpy,
    design,
    is_pumped,
)
from linkopt.formats.gnpy.dry_run import MAX_LOSS_DB, DryRun
from linkopt.formats.gnpy.fibers import pump_operational
from linkopt.formats.gnpy.files import GnpyFiles, as_text, read_files
from linkopt.formats.gnpy.installed import elements
from linkopt.formats.gnpy.lines import is_only_line
from linkopt.formats.gnpy.settings import NetworkSettings, OperatingPoint
from linkopt.formats.gnpy.stand_alone import ENDS, stand_alone


class ExportedNetwork(NamedTuple):
    """How to run what was written, and what GNPy then finds.

    Attributes:
        command: `gnpy-transmission-example` and its arguments.
        gsnr_db: The GSNR that this command finds, in dB in the signal's bandwidth, of shape
            (lit channels,).
        gnpy_difference_db: How far that lies from the link under GNPy's conventions. Where the
            link is written as it is, the signal's difference counts too.
        link_gsnr_db: The link's own GSNR under GNPy's conventions, of the same shape.
        limited: The elements that took only a part of the link's change, for other services' sake.
        service_loss_db: The most GSNR that any channel of any service can lose under GNPy's
            planner. It is None without a topology.
        planner_gsnr_db: The worst GSNR that the planner finds on the link's path with the library's
            reference load, before and after. It is None without a topology, or if the path does
            not carry that load's band.
    """

    command: list[str]
    gsnr_db: np.ndarray
    gnpy_difference_db: float
    link_gsnr_db: np.ndarray
    limited: list[str]
    service_loss_db: float | None
    planner_gsnr_db: tuple[float, float] | None


@or_network("linkopt.formats.gnpy.network_export:export_lines")
def export_gnpy_network(
    link: Link,
    folder: PathLike,
    topology: PathLike | None = None,
    *,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    sim_params: PathLike | None = None,
    insert_amplifiers: bool = True,
    power_dbm: float | None = None,
    keep_settings: bool = False,
) -> ExportedNetwork:
    """Write a network, a library, a spectrum and simulation settings into a folder.

    With the `topology` and options that the link was imported with, they are the user's own files.
    They take as much of the link's settings as costs no service over 0.1 dB of GSNR under GNPy's
    planner. Without a topology, they describe the link alone.

    Args:
        link: The link, with the launch and settings to write. A `Network` is written with all its
            settings, its services, and a spectrum for each line, and gives an `ExportedLines`.
        folder: Where to write the files.
        topology: The network that the link was imported from.
        equipment: Its library, or the library followed by extra ones. The default is GNPy's own.
        configs: Amplifier configurations that do not lie beside a library.
        sim_params: GNPy's simulation settings.
        insert_amplifiers: Whether GNPy's design may add amplifiers and split fibers.
        power_dbm: The design's reference power per channel in dBm, in place of the library's.
        keep_settings: Write the link's settings as they are, whatever other services lose.

    Returns:
        The command that runs the files, and what GNPy finds in them.

    Raises:
        InputError: If GNPy cannot use a file, the link is not a path of the topology, or the
            folder holds files that may not be overwritten.
    """
    point, inputs = OperatingPoint(link), link.files
    if topology is None:
        if equipment or configs or sim_params or power_dbm is not None:
            raise InputError("the options of the import need the topology too. Add --topology.")
        files, settings = stand_alone(point)
        designed = design(files)
        path = designed.route(*ENDS, ())
    else:
        files = read_files(topology, equipment, configs, None, sim_params)
        designed = design(files, insert_amplifiers=insert_amplifiers, power_dbm=power_dbm)
        path, inputs = _path_of(link, designed), [*inputs, *files.paths]
        settings = link_settings(point, path, files)
    dry_run = DryRun(point, designed, path, insert_amplifiers)
    keep_all = topology is None or keep_settings or is_only_line(path, designed.network)
    if keep_all:
        written = dry_run.with_all_settings(settings)
    else:
        written = dry_run.with_harmless_settings(settings)

    sent = written.design.transmit(written.path)
    difference_db, difference = compare_with_gnpy(
        point.received, written.design, sent, signal=keep_all
    )
    if limited := written.limited:
        warn(
            "settings_limited",
            f"{link.where()}: the link's settings would lower the GSNR of other services, so "
            f"{len(limited)} element(s) were changed only in part, or not at all. --keep-settings "
            "writes them all.",
        )
    elif difference:
        hint = (
            " The network's equipment is not the link's, or GNPy's design cuts a gain. Without "
            "--topology, the files would give the link itself."
        )
        warn("differs_from_gnpy", f"{link.where()}: {difference}{hint if topology else ''}")
    loss_db = planner_db = None
    if topology is not None:
        loss_db = max(dry_run.losses_db(written).values(), default=0.0)
        planner_db = dry_run.planner_gsnr_db(written)
        if loss_db > MAX_LOSS_DB:
            message = f"in the exported network, a service loses up to {loss_db:.2f} dB."
            warn("service_loses", f"{topology}: {message}")

    def command(place: Path) -> list[str]:
        ends = [path[0].uid, path[-1].uid]
        return _command(written.files, place, ends, written.via, insert_amplifiers)

    contents = {document.path.name: as_text(document) for document in written.files.documents}
    write_folder(
        folder,
        contents | {"command.txt": shlex.join(command(Path())) + "\n"},
        inputs,
        "linkopt export-gnpy-network",
    )
    link_db = point.received.gsnr_db
    return ExportedNetwork(
        command(Path(folder)), sent.gsnr_db, difference_db, link_db, limited, loss_db, planner_db
    )


def _path_of(link: Link, designed: DesignedNetwork) -> list[Any]:
    """The link's elements in the network that it came from, found by their names."""
    network, place = designed.network, designed.files.topology.path
    nodes = {node.uid: node for node in network}
    for index, element in enumerate(link.elements):
        if element.name not in nodes and (
            element.name or isinstance(element, Amplifier | Equalizer)
        ):
            raise InputError(
                f"{link.where(link.label(index))}: {place} has no element of this name. Give the "
                "files and options of the import, or leave out --topology."
            )
    names = [name for name in dict.fromkeys(element.name for element in link.elements) if name]
    ends: list[list[str]] = [[], []]
    if names:
        neighbors = (network.pred[nodes[names[0]]], network.succ[nodes[names[-1]]])
        ends = [[n.uid for n in side if isinstance(n, elements.Transceiver)] for side in neighbors]
    if not all(ends):
        raise InputError(
            f"{link.where()}: the link does not run between two transceivers of {place}. "
            "Leave out --topology."
        )
    return designed.route(ends[0][0], ends[1][0], names)


def link_settings(point: OperatingPoint, path: list[Any], files: GnpyFiles) -> NetworkSettings:
    """The link's settings for the ROADMs, pumps and amplifiers of its path in the topology."""
    stated = {element["uid"]: element for element in files.topology.content["elements"]}
    link, nodes, settings = point.link, {node.uid: node for node in path}, NetworkSettings({}, {})
    for index, element in enumerate(link.elements):
        node = nodes.get(element.name)
        if isinstance(element, Equalizer) and isinstance(node, elements.Roadm):
            loss_db = (-point.gains_db(index, index + 1)).clip(0)
            degree = point.equalizer(index) or point.fixed_loss(point.power_dbm[index], loss_db)
            settings.degrees[element.name] = degree
        elif isinstance(element, Fiber) and is_pumped(node):
            con_out_db = stated[element.name]["params"]["con_out"]
            settings.operational[element.name, 0] = pump_operational(element, point, con_out_db)
        elif isinstance(element, Amplifier):
            own_hz = element.channels_thz(link.frequency_thz)[0] * 1e12
            for band, edfa in enumerate(amplifiers_of(node)):
                if edfa.params.f_min <= own_hz <= edfa.params.f_max:
                    settings.operational[element.name, band] = point.amplifier(index)
    return settings


def _command(
    files: GnpyFiles, folder: Path, ends: list[str], via: list[str], insert_amplifiers: bool
) -> list[str]:
    """The `gnpy-transmission-example` command line that runs the files in this folder."""
    words = ["gnpy-transmission-example", str(folder / files.topology.path), *ends]
    words += ["--path", "|".join(via)] if via else []
    return [*words, *file_options(files, folder, insert_amplifiers), "--show-channels"]


def file_options(files: GnpyFiles, folder: Path, insert_amplifiers: bool) -> list[str]:
    """The options that GNPy's commands share, for the files in this folder."""
    words = []
    for option, documents in (
        ("--equipment", files.equipment[:1]),
        ("--extra-equipment", files.equipment[1:]),
        ("--extra-config", files.configs),
        ("--spectrum", [files.spectrum]),
        ("--sim-params", [files.sim_params]),
    ):
        paths = [str(folder / document.path) for document in documents if document]
        words += [option, *paths] if paths else []
    return words + ["--no-insert-edfas"] * (not insert_amplifiers)
