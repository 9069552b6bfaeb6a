"""Building the files of a network export, and running them through GNPy before they are written."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.progress import counted
from linkopt.cascade.link import Link
from linkopt.formats.gnpy.blending import settings_of
from linkopt.formats.gnpy.design import DesignedNetwork, converged_raman, design, is_pumped
from linkopt.formats.gnpy.files import GnpyDocument, GnpyFiles, check
from linkopt.formats.gnpy.lines import GnpyLine, is_roadm, lines_along, lines_of
from linkopt.formats.gnpy.pinning import pinned, pinned_without_cuts
from linkopt.formats.gnpy.roadms import roadm_noise
from linkopt.formats.gnpy.services import Services
from linkopt.formats.gnpy.settings import NetworkSettings, OperatingPoint
from linkopt.formats.gnpy.sharing import SharedPath

MAX_LOSS_DB = 0.1
"""The most GSNR that an export may cost any channel of any service, as docs/gnpy.md promises.

A judgment: a tighter bound would leave less of the optimizer's gain.
"""


class ExportedFiles(NamedTuple):
    """The files to write, and GNPy's design and route when it reads them.

    Attributes:
        files: The files.
        design: GNPy's design from them.
        path: The link's elements in that design.
        via: The ROADMs that GNPy must be told to cross, if the path is not the shortest.
        planned: The planner's design: with no spectrum, and the user's own simulation settings.
        limited: The elements that do not have the link's settings, by their `uid`.
    """

    files: GnpyFiles
    design: DesignedNetwork
    path: list[Any]
    via: list[str]
    planned: DesignedNetwork
    limited: list[str]


class DryRun:
    """Builds the files that put a link into a network, and tries them in GNPy.

    Args:
        point: The link.
        designed: The network before the export.
        path: The link's elements in that network.
        insert_amplifiers: Whether GNPy's design may add amplifiers and split fibers.
    """

    def __init__(
        self,
        point: OperatingPoint,
        designed: DesignedNetwork,
        path: list[Any],
        insert_amplifiers: bool,
    ) -> None:
        self._point, self._designed, self._path = point, designed, path
        self._insert_amplifiers = insert_amplifiers
        self._renamed = replace(designed, files=renamed(designed.files))
        self._sim_params = _sim_params(point.link, path)

    @cached_property
    def _services(self) -> Services:
        return Services(self._designed, raman=self._point.link.physics.raman)

    def with_all_settings(self, settings: NetworkSettings) -> ExportedFiles:
        """The files with all the link's settings, in which GNPy finds the link's own result."""
        files = replace(self._renamed.files, sim_params=self._sim_params)
        designed = replace(self._designed, files=files)
        files, lowered_db = pinned_without_cuts(designed, self._path, settings, self._point)
        return self._run(files, self._point.offset_db + lowered_db * bool(settings.degrees), [])

    def with_harmless_settings(self, settings: NetworkSettings) -> ExportedFiles:
        """The files with as much of the link's settings as the other services can bear."""
        shared = SharedPath(self._point, self._path, settings, self._services)
        shared.limit()
        while True:  # GNPy's design has the last word on the gains, so the files are judged again.
            files, _ = pinned(self._renamed, self._path, settings_of(shared.lines), self._point)
            written = self._run(files, shared.offset_db(), shared.limited())
            harmed = [line for line, db in self.losses_db(written).items() if db > MAX_LOSS_DB]
            if not any(map(shared.restore, harmed)):
                return written

    def losses_db(self, written: ExportedFiles) -> dict[GnpyLine, float]:
        """For each line that is on the path or has changed, the most that a service loses by it."""
        after = {line.name: line for line in lines_of(written.planned.network)}
        on_path = lines_along(self._path)
        judged = on_path + [
            line
            for line in lines_of(self._designed.network)
            if line not in on_path and settings_of([line]) != settings_of([after[line.name]])
        ]
        changed = {line.name: after[line.name] for line in judged}
        return {
            line: max([0.0, *self._services.losses_db([line], changed)])
            for line in counted("Lines checked", judged, len(judged))
        }

    def planner_gsnr_db(self, written: ExportedFiles) -> tuple[float, float] | None:
        """The path's worst GSNR before and after, with the user's reference load and settings."""
        nodes = {node.uid: node for node in written.planned.network}
        try:
            before = self._designed.transmit(self._path)
            after = written.planned.transmit([nodes[node.uid] for node in self._path])
        except InputError:  # No channel of that load lies in the path's band.
            return None
        return float(before.gsnr_db.min()), float(after.gsnr_db.min())

    def _run(self, files: GnpyFiles, offset_db: np.ndarray, limited: list[str]) -> ExportedFiles:
        """Add the spectrum, and read the files as GNPy will."""
        spectrum = self._point.document(offset_db, roadm_noise(self._path, self._point.center_hz))
        files = replace(
            files,
            spectrum=GnpyDocument(Path("spectrum.json"), spectrum),
            sim_params=self._sim_params,
        )
        for document in filter(None, (files.topology, files.equipment[0], files.spectrum)):
            check(document)
        final = design(files, insert_amplifiers=self._insert_amplifiers)
        uids = [node.uid for node in self._path]
        path, via = final.route(uids[0], uids[-1], ()), []
        if [node.uid for node in path] != uids:
            via = [node.uid for node in self._path if is_roadm(node)]
            path = final.route(uids[0], uids[-1], via)
        own_files = replace(files, spectrum=None, sim_params=self._designed.files.sim_params)
        planned = design(own_files, insert_amplifiers=self._insert_amplifiers)
        return ExportedFiles(files, final, path, via, planned, limited)


def renamed(files: GnpyFiles) -> GnpyFiles:
    """The same contents under the names that they are written with."""
    names = ["equipment", *(f"equipment-{n}" for n in range(2, len(files.equipment) + 1))]
    pairs = zip(names, files.equipment, strict=True)
    return GnpyFiles(
        GnpyDocument(Path("network.json"), files.topology.content),
        [GnpyDocument(Path(f"{name}.json"), library.content) for name, library in pairs],
        [GnpyDocument(Path(config.path.name), config.content) for config in files.configs],
        sim_params=files.sim_params,
    )


def _sim_params(link: Link, path: list[Any]) -> GnpyDocument:
    """Simulation settings with the link's choice of Raman scattering, solved finely enough."""
    pumped = any(map(is_pumped, path))
    raman = {"flag": link.physics.raman, **converged_raman(link.frequency_thz, pumped=pumped)}
    return GnpyDocument(Path("sim_params.json"), {"raman_params": raman})
