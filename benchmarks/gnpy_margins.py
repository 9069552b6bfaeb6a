"""Margins and verdicts on paths of GNPy's example networks, against GNPy's own planner.

Usage: python benchmarks/gnpy_margins.py

Each path is imported under GNPy's conventions with one mode that has penalties, and the planner is
asked for the same service. Every channel is compared. All of it is simulated.
"""

import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import gnpy
import numpy as np
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network, planning

import linkopt
from linkopt.formats.gnpy.files import read_files

EXAMPLES = Path(gnpy.__file__).parent / "example-data"


class Service(NamedTuple):
    """One mode between two transceivers of a network."""

    topology: Path
    equipment: Path
    ends: tuple[str, str]
    transceiver: str
    mode: str
    spacing_ghz: float


class Comparison(NamedTuple):
    """The largest differences from the planner in any channel, and both verdicts.

    The planner's margin is its worst, after the system margin. Where one side rules out a channel
    and the other does not, the margins differ by infinity.
    """

    dispersion_percent: float
    pmd_percent: float
    pdl_percent: float
    margin_db: float
    planner_margin_db: float
    planner_passes: bool
    link_passes: bool
    limit: str


def swedish(version, start, end, mode, spacing_ghz=87.5):
    return Service(
        EXAMPLES / f"Sweden_OpenROADMv{version}_example_network.json",
        EXAMPLES / f"eqpt_config_openroadm_ver{version}.json",
        (f"trx_{start}", f"trx_{end}"),
        f"OpenROADM MSA ver. {version}.0",
        mode,
        spacing_ghz,
    )


G100, G200 = "100 Gbit/s, 31.57 Gbaud, DP-QPSK", "200 Gbit/s, DP-QPSK"
G300, G400 = "300 Gbit/s, DP-8QAM", "400 Gbit/s, DP-16QAM"
SWEDISH = [
    swedish(4, "Stockholm", "Malmö", G100, 50),
    swedish(4, "Umeå", "Malmö", "100 Gbit/s, 27.95 Gbaud, DP-QPSK", 50),
    swedish(4, "Gothenburg", "Uppsala", G200),
    swedish(4, "Karlstad", "Linköping", G300),
    swedish(4, "Stockholm", "Uppsala", G400),
    swedish(4, "Stockholm", "Gothenburg", G200, 100),
    swedish(4, "Malmö", "Umeå", G400),
    swedish(5, "Stockholm", "Malmö", G200),
    swedish(5, "Umeå", "Malmö", G100, 50),
    swedish(5, "Gothenburg", "Stockholm", "200 Gbit/s, 31.57 Gbaud, DP-16QAM", 50),
    swedish(5, "Karlstad", "Linköping", G200),
    swedish(5, "Stockholm", "Uppsala", G400),
    swedish(5, "Gothenburg", "Malmö", G300),
    swedish(5, "Örebro", "Västerås", G300, 100),
]
MESH, CONUS = "meshTopologyExampleV2.json", "CORONET_CONUS_Topology.json"
OTHER_PATHS = [
    (MESH, "Brest_KLA", "Rennes_STA"),
    (MESH, "Lannion_CAS", "Lorient_KMA"),
    (MESH, "Lorient_KMA", "Vannes_KBE"),
    (CONUS, "Boston", "Washington_DC"),
    (CONUS, "Chicago", "Dallas"),
    (CONUS, "New_York", "Newark"),
]


def other_services(folder):
    """Services on those paths, with the only other mode of GNPy's examples that has penalties.

    It is in an extra library that GNPy cannot load as it is, so it joins the usual library here.
    """
    library, extra = (
        json.loads((EXAMPLES / name).read_text())
        for name in ("eqpt_config.json", "extra_eqpt_config.json")
    )
    library["Transceiver"] += extra["Transceiver"]
    (path := folder / "library.json").write_text(json.dumps(library))
    return [
        Service(
            EXAMPLES / topology, path, (f"trx {start}", f"trx {end}"), "ZR400G", "SFF-ID:70", 75
        )
        for topology, start, end in OTHER_PATHS
    ]


def planned(service):
    """The receiver at the end of the planner's path, and whether the planner passes the service."""
    library = json_io.load_equipments_and_configs(service.equipment, [], [])
    topology = read_files(service.topology, service.equipment).topology.content
    network = designed_network(library, json_io.network_from_json(topology, library))[0]
    wanted = {"trx_type": service.transceiver, "trx_mode": service.mode}
    wanted |= {"spacing": service.spacing_ghz * 1e9, "path_bandwidth": 1e11}
    request = {"request-id": 1, "source": service.ends[0], "destination": service.ends[1]}
    request |= {"bidirectional": False, "path-constraints": {"te-bandwidth": wanted}}
    _, paths, _, requests, *_ = planning(network, library, {"path-request": [request]})
    return paths[0][-1], getattr(requests[0], "blocking_reason", None) is None


def compare(service):
    link = linkopt.import_gnpy(
        service.topology,
        *service.ends,
        equipment=service.equipment,
        conventions="gnpy",
        transceiver=service.transceiver,
        mode=service.mode,
        spacing_ghz=service.spacing_ghz,
    )
    result, (receiver, passes) = linkopt.evaluate(link), planned(service)

    def percent(ours, theirs):
        return float(100 * np.max(abs(ours - theirs) / np.maximum(theirs, 1e-9)))

    modes = result.modes
    ours_db, theirs_db = modes["margin_db"] - link.receiver.margin_db, receiver.remaining_margin
    differing = ours_db != theirs_db
    return Comparison(
        percent(result.dispersion_ps_nm, receiver.chromatic_dispersion),
        percent(result.pmd_ps, receiver.pmd),
        percent(result.pdl_db, receiver.pdl),
        float(abs(ours_db[differing] - theirs_db[differing]).max(initial=0)),
        float(theirs_db.min()),
        passes,
        all(modes["mode"]),
        modes["limit"][ours_db.argmin()],
    )


def main(folder):
    logging.getLogger("gnpy").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    print(
        "Differences in dispersion, PMD, PDL and margin. The planner's margin. Its verdict, ours."
    )
    rows = []
    for service in SWEDISH + other_services(folder):
        rows.append(row := compare(service))
        figures = "{:.4f}% {:.4f}% {:.4f}% {:.4f} dB; {:+.2f} dB; {} {} ({})".format(*row)
        print(f"{figures}: {' to '.join(service.ends)}, {service.mode}", flush=True)
    worst = np.max([row[:4] for row in rows], axis=0)
    print("Largest differences: {:.4f}% {:.4f}% {:.4f}% {:.4f} dB".format(*worst))
    same = sum(row.planner_passes == row.link_passes for row in rows)
    passed = sum(row.planner_passes for row in rows)
    print(f"The same verdict on {same} of {len(rows)} paths. The planner passes {passed}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
