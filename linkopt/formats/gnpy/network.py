"""A link's launch and settings as a GNPy network, with the files that make GNPy keep them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike, write_folder
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Equalizer, Fiber
from linkopt.formats.gnpy.agreement import compare
from linkopt.formats.gnpy.design import (
    Design,
    Transmission,
    amplifiers_of,
    converged_raman,
    design,
    is_pumped,
)
from linkopt.formats.gnpy.fibers import pump_operational
from linkopt.formats.gnpy.files import Document, Files, as_text, check, read_files, warn
from linkopt.formats.gnpy.installed import elements
from linkopt.formats.gnpy.pinning import pinned
from linkopt.formats.gnpy.settings import OperatingPoint, Settings
from linkopt.formats.gnpy.stand_alone import ENDS, stand_alone


class ExportedNetwork(NamedTuple):
    """How to run what was written, and what GNPy then finds."""

    command: list[str]
    """`gnpy-transmission-example` and its arguments."""
    gsnr_db: np.ndarray
    gnpy_difference_db: float
    """How far that lies from the link under GNPy's conventions, in signal or GSNR."""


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
) -> ExportedNetwork:
    """Write a network, a library, a spectrum and simulation settings into a folder.

    With the `topology` and options that the link was imported with, they are the user's own files
    with the link's settings in them. Without, they describe the link alone.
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
        settings = _settings(point, path, files)
    files = replace(_renamed(files), sim_params=_sim_params(link, path))
    files, lowered_db = pinned(replace(designed, files=files), path, settings, point)
    alone = topology is None
    spectrum = point.document(lowered_db * bool(settings.degrees), add_drop_noise=alone)
    files = replace(files, spectrum=Document(Path("spectrum.json"), spectrum))
    final, sent, via = _rehearse(files, [node.uid for node in path], insert_amplifiers)
    miss_db, difference = compare(point.received, final, sent)
    if difference:
        hint = " The network's equipment is not the link's; without --topology it would be."
        warn(f"{link.where()}: {difference}{hint * (not alone)}")

    def command(place: Path) -> list[str]:
        return _command(files, place, [path[0].uid, path[-1].uid], via, insert_amplifiers)

    contents = {document.path.name: as_text(document) for document in files.documents}
    write_folder(
        folder,
        contents | {"command.txt": shlex.join(command(Path())) + "\n"},
        inputs,
        "linkopt export-gnpy-network",
    )
    return ExportedNetwork(command(Path(folder)), sent.gsnr_db, miss_db)


def _path_of(link: Link, designed: Design) -> list[Any]:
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
    sides = (network.pred[nodes[names[0]]], network.succ[nodes[names[-1]]]) if names else ((), ())
    ends = [[node.uid for node in side if isinstance(node, elements.Transceiver)] for side in sides]
    if not all(ends):
        raise InputError(
            f"{link.where()}: the link does not run between two transceivers of {place}. "
            "Leave out --topology."
        )
    return designed.route(ends[0][0], ends[1][0], names)


def _settings(point: OperatingPoint, path: list[Any], files: Files) -> Settings:
    stated = {element["uid"]: element for element in files.topology.content["elements"]}
    link, nodes, settings = point.link, {node.uid: node for node in path}, Settings({}, {})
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


def _renamed(files: Files) -> Files:
    """The same contents under the names that they are written with."""
    names = ["equipment", *(f"equipment-{n}" for n in range(2, len(files.equipment) + 1))]
    pairs = zip(names, files.equipment, strict=True)
    return Files(
        Document(Path("network.json"), files.topology.content),
        [Document(Path(f"{name}.json"), library.content) for name, library in pairs],
        [Document(Path(config.path.name), config.content) for config in files.configs],
    )


def _sim_params(link: Link, path: list[Any]) -> Document:
    pumped = any(map(is_pumped, path))
    raman = {"flag": link.physics.raman, **converged_raman(link.frequency_thz, pumped=pumped)}
    return Document(Path("sim_params.json"), {"raman_params": raman})


def _rehearse(
    files: Files, uids: list[str], insert_amplifiers: bool
) -> tuple[Design, Transmission, list[str]]:
    """Run the files as GNPy will. Also gives the ROADMs to name where the path is a detour."""
    for document in filter(None, (files.topology, files.equipment[0], files.spectrum)):
        check(document)
    designed = design(files, insert_amplifiers=insert_amplifiers)
    path, via = designed.route(uids[0], uids[-1], ()), []
    if [node.uid for node in path] != uids:
        roadms = {node.uid for node in designed.network if isinstance(node, elements.Roadm)}
        via = [uid for uid in uids if uid in roadms]
        path = designed.route(uids[0], uids[-1], via)
    return designed, designed.transmit(path), via


def _command(
    files: Files, folder: Path, ends: list[str], via: list[str], insert_amplifiers: bool
) -> list[str]:
    words = ["gnpy-transmission-example", str(folder / files.topology.path), *ends]
    for option, documents in (
        ("--equipment", files.equipment[:1]),
        ("--extra-equipment", files.equipment[1:]),
        ("--extra-config", files.configs),
        ("--spectrum", [files.spectrum]),
        ("--sim-params", [files.sim_params]),
    ):
        paths = [str(folder / document.path) for document in documents if document]
        words += [option, *paths] if paths else []
    words += ["--path", "|".join(via)] if via else []
    return [*words, *["--no-insert-edfas"] * (not insert_amplifiers), "--show-channels"]
