"""GNPy's files for rings and random services, and its own elements under a true shared load."""

import copy
import json
from itertools import pairwise
from pathlib import Path

import gnpy
import numpy as np
from gnpy.core import elements
from gnpy.core.info import create_arbitrary_spectral_information, muxed_spectral_information
from gnpy.core.info import select_channels as selected
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network

EXAMPLES = Path(gnpy.__file__).parent / "example-data"
LIBRARY = EXAMPLES / "eqpt_config.json"
SIGNALS = (("mode 1", 50e9, 100e9), ("mode 4", 75e9, 200e9))
"""Two modes of the example library's Voyager, each with its spacing and its bit rate."""


def ring_topology(random, nodes, spans=(1, 3), roadm="detailed_impairments"):
    """A ring with fibers both ways, whose amplifiers GNPy's design chooses."""
    records, steps = [], []
    for node in range(nodes):
        records += [
            {"uid": f"trx {node}", "type": "Transceiver"},
            {"uid": f"roadm {node}", "type": "Roadm", "type_variety": roadm},
        ]
        steps += [(f"trx {node}", f"roadm {node}"), (f"roadm {node}", f"trx {node}")]
        lengths_km = random.uniform(50, 110, random.integers(spans[0], spans[1] + 1)).round(1)
        for start, end in ((node, (node + 1) % nodes), ((node + 1) % nodes, node)):
            uids = [f"fiber {start}-{end} {span}" for span in range(len(lengths_km))]
            for uid, km in zip(uids, lengths_km, strict=True):
                params = {"length": km, "length_units": "km", "loss_coef": 0.21}
                records.append(
                    {"uid": uid, "type": "Fiber", "type_variety": "SSMF", "params": params}
                )
            steps += pairwise([f"roadm {start}", *uids, f"roadm {end}"])
    connections = [{"from_node": start, "to_node": end} for start, end in steps]
    return {"elements": records, "connections": connections}


def service(name, source, destination, signal=SIGNALS[0], count=1, both_ways=False):
    """A path request for so many carriers."""
    mode, spacing_hz, rate = signal
    bandwidth = {"technology": "flexi-grid", "trx_type": "Voyager", "trx_mode": mode}
    bandwidth |= {"spacing": spacing_hz, "path_bandwidth": count * rate}
    return {
        "request-id": str(name),
        "source": source,
        "destination": destination,
        "src-tp-id": source,
        "dst-tp-id": destination,
        "bidirectional": both_ways,
        "path-constraints": {"te-bandwidth": bandwidth},
    }


def random_services(random, topology, count, signals=SIGNALS, most_carriers=1):
    """Requests between random pairs of a topology's transceivers."""
    ends = [each["uid"] for each in topology["elements"] if each["type"] == "Transceiver"]
    requests = [
        service(
            number,
            *random.choice(ends, 2, replace=False).tolist(),
            signals[random.integers(len(signals))],
            int(random.integers(most_carriers)) + 1,
        )
        for number in range(count)
    ]
    return {"path-request": requests}


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def under_shared_load(topology, network, library=LIBRARY, sweeps=8):
    """Each lightpath's GSNR and signal power, when GNPy's elements carry all of them together.

    Of `network`, it reads only the routes, the slots and the ROADMs' targets. Each sweep sends all
    that reached a ROADM in the last one into the next line, until a ring has settled.
    """
    equipment = json_io.load_equipment(library)
    graph = designed_network(equipment, json_io.load_network(topology, equipment))[0]
    nodes, rows = {node.uid: node for node in graph}, network.arrays.routing

    def between(start, end):
        for node in graph.successors(nodes[start]):
            parts = []
            while not isinstance(node, elements.Roadm | elements.Transceiver):
                parts.append(node)
                node = next(graph.successors(node))
            if node.uid == end:
                return parts

    def transceiver(name):
        return next(x for x in graph[nodes[name]] if isinstance(x, elements.Transceiver)).uid

    def through_roadm(path, hop, light):
        route = network.lightpaths[path].route
        roadm, light = nodes[route[hop]], copy.deepcopy(light)
        before = between(route[hop - 1], route[hop])[-1].uid if hop else transceiver(route[0])
        after = transceiver(route[-1])
        light.delta_pdb_per_channel = np.zeros(1)
        if hop < len(route) - 1:
            after = between(route[hop], route[hop + 1])[0].uid
            target_dbm = roadm.get_per_degree_power(after, light)
            light.delta_pdb_per_channel += network.launch_dbm[path, hop] - target_dbm
        osnr_db = roadm.get_impairment("roadm-osnr", light.frequency, before, after)
        added_db[path, hop] = np.inf if osnr_db is None else osnr_db[0]
        return roadm(light, degree=after, from_degree=before)

    arriving, added_db = {}, {}
    for path, each in enumerate(network.lightpaths):
        sent = create_arbitrary_spectral_information(
            [round(each.frequency_thz * 1e12)],
            pch=10 ** (each.transmit_dbm / 10 - 3),
            baud_rate=rows.baud_gbd[path] * 1e9,
            slot_width=rows.slot_ghz[path] * 1e9,
            tx_osnr=40,
            label="",
        )
        arriving |= {(path, hop): sent for hop in range(len(each.route))}
    for _ in range(sweeps):
        for index, line in enumerate(network.lines):
            if hops := list(zip(*rows.hops_on(index), strict=True)):
                light = muxed_spectral_information([through_roadm(*x, arriving[x]) for x in hops])
                for part in between(line.start, line.end):
                    light = copy.copy(part)(light)
                for place, (path, hop) in enumerate(hops):
                    arriving[path, hop + 1] = selected(light, np.arange(len(hops)) == place)
    found = []
    for path, each in enumerate(network.lightpaths):
        last = len(each.route) - 1
        light = through_roadm(path, last, arriving[path, last])
        osnr_db = np.array([40, *(added_db[path, hop] for hop in range(last + 1))])
        noise = 1 / light.gsnr[0] + (10 ** (-osnr_db / 10)).sum() * rows.baud_gbd[path] / 12.5
        found.append((-10 * np.log10(noise), light.signal_dbm[0]))
    return np.transpose(found)
