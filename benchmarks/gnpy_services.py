"""What the export of one optimized path does to every service, under GNPy's own planner.

Usage: python benchmarks/gnpy_services.py [mesh|sweden4|sweden5|conus|multiband] [FREE ...]

Each path is imported, optimized with free gains and tilts, and exported into its network. The
planner then routes a service between every two transceivers, as `gnpy-path-request` does, in each
of several modes, with and without Raman scattering. In a large network, the services are those
between the transceivers on the path or one line away from it, up to a limit.
"""

import json
import logging
import sys
import tempfile
import time
import warnings
from itertools import permutations
from pathlib import Path

import gnpy
import numpy as np
from gnpy.core.elements import Roadm
from gnpy.core.parameters import SimParams
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network, planning

import linkopt

EXAMPLES = Path(gnpy.__file__).parent / "example-data"
MAX_PAIRS = 40
VOYAGER = [
    ("Voyager", "mode 1", 50e9),
    ("Voyager", "mode 1", 100e9),
    ("Voyager", "mode 2", 75e9),
]
SWEDISH_PATHS = [("Stockholm", "Malmö"), ("Gothenburg", "Uppsala"), ("Karlstad", "Linköping")]


def sweden(version):
    kind = f"OpenROADM MSA ver. {version}.0"
    return {
        "topology": f"Sweden_OpenROADMv{version}_example_network.json",
        "equipment": f"eqpt_config_openroadm_ver{version}.json",
        "modes": [
            (kind, "100 Gbit/s, 31.57 Gbaud, DP-QPSK", 50e9),
            (kind, "200 Gbit/s, DP-QPSK", 87.5e9),
        ],
        "paths": [(f"trx_{start}", f"trx_{end}") for start, end in SWEDISH_PATHS],
    }


TOWNS = ("Brest_KLA", "Lannion_CAS", "Lorient_KMA", "Rennes_STA", "Vannes_KBE")
NETWORKS = {
    "mesh": {
        "topology": "meshTopologyExampleV2.json",
        "paths": list(permutations([f"trx {town}" for town in TOWNS], 2)),
    },
    "sweden4": sweden(4),
    "sweden5": sweden(5),
    "conus": {
        "topology": "CORONET_CONUS_Topology.json",
        "paths": [("trx Boston", "trx Washington_DC"), ("trx Chicago", "trx Dallas")],
    },
    "multiband": {
        "topology": "multiband_example_network.json",
        "equipment": "eqpt_config_multiband.json",
        "spectrum": "multiband_spectrum.json",
        "paths": [("trx Site_A", "trx Site_D"), ("trx Site_D", "trx Site_A")],
    },
}


def designed(topology, equipment):
    library = json_io.load_equipments_and_configs(equipment, [], [])
    content = json.loads(topology.read_text())
    content.pop("metadata", None)
    return designed_network(library, json_io.network_from_json(content, library))[0], library


def nearby_pairs(network, link, ends):
    """The path's own ends, and then other pairs of transceivers."""
    names = {element.name for element in link.elements}
    roadms = [node for node in network if isinstance(node, Roadm)]
    near = {node for node in roadms if node.uid in names}
    for roadm in list(near):
        for node in network[roadm]:
            while not isinstance(node, Roadm):
                node = next(network.successors(node))
            near.add(node)
    if len(roadms) ** 2 < MAX_PAIRS:
        near = roadms
    uids = sorted(node.uid for roadm in near for node in network[roadm] if node.uid[:3] == "trx")
    others = [pair for pair in permutations(uids, 2) if pair != ends]
    chosen = np.random.default_rng(0).permutation(len(others))[: MAX_PAIRS - 1]
    return [ends, *(others[index] for index in chosen)]


def planned_db(topology, equipment, pairs, modes):
    """Each service's GSNR by channel: for each mode in turn, without Raman scattering and with."""
    SimParams.set_params({})
    network, library = designed(topology, equipment)
    found = []
    for raman in (False, True):
        SimParams.set_params({"raman_params": {"flag": raman}})
        for kind, mode, spacing_hz in modes:
            wanted = {"trx_type": kind, "trx_mode": mode, "spacing": spacing_hz}
            requests = [
                {"request-id": number, "source": start, "destination": end, "bidirectional": False}
                | {"path-constraints": {"te-bandwidth": wanted | {"path_bandwidth": 1e11}}}
                for number, (start, end) in enumerate(pairs)
            ]
            paths = planning(network, library, {"path-request": requests})[1]
            found += [path[-1].snr for path in paths if path]
    SimParams.set_params({})
    return found


def worst_db(link):
    physics = link.physics.replace(conventions="gnpy")
    return float(link.replace(physics=physics).propagate().gsnr_db.min())


def main(name="mesh", *free):
    logging.getLogger("gnpy").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    case = {"equipment": "eqpt_config.json", "modes": VOYAGER} | NETWORKS[name]
    topology, equipment = EXAMPLES / case["topology"], EXAMPLES / case["equipment"]
    spectrum = EXAMPLES / case["spectrum"] if "spectrum" in case else None
    network, rows = designed(topology, equipment)[0], []
    print("Gain in worst GSNR: of the link, of its exported files, and under the planner.")
    print("Worst change of a service: of its mean, and of any channel. Highest launch. Export.")
    for ends in case["paths"]:
        given = linkopt.import_gnpy(topology, *ends, equipment=equipment, spectrum=spectrum)
        best = linkopt.optimize(linkopt.free_settings(given, *free)).link
        services = (nearby_pairs(network, given, ends), case["modes"])
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            done = linkopt.export_gnpy_network(best, folder, topology, equipment=equipment)
            seconds = time.process_time() - started
            after = planned_db(
                Path(folder, "network.json"), Path(folder, "equipment.json"), *services
            )
        before = planned_db(topology, equipment, *services)
        changes_db = [new - old for old, new in zip(before, after, strict=True)]
        rows.append(
            [
                worst_db(best) - worst_db(given),
                done.gsnr_db.min() - worst_db(given),
                after[0].min() - before[0].min(),
                min(change.mean() for change in changes_db),
                min(change.min() for change in changes_db),
                best.launch_dbm.max(),
                seconds,
            ]
        )
        row = "{:+.2f} {:+.2f} {:+.2f} dB; {:+.2f} {:+.2f} dB; {:+.1f} dBm; {:.0f} s".format(
            *rows[-1]
        )
        print(f"{row}: {' to '.join(ends)}", flush=True)
    table = np.array(rows)
    print("Mean gains: {:+.2f} {:+.2f} {:+.2f} dB".format(*table[:, :3].mean(axis=0)))
    print("Worst changes: {:+.3f} {:+.3f} dB".format(*table[:, 3:5].min(axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
