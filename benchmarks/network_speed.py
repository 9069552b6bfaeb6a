"""The speed of networks, in CPU time: CONUS against GNPy, and gradients as a network grows.

    python -m benchmarks.network_speed conus FOLDER
    python -m benchmarks.network_speed growth

The folder keeps the imported network, which takes minutes to make.
"""

import io
import json
import logging
import resource
import time
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import jax
import numpy as np
from cyclopts import App
from gnpy.tools.cli_examples import path_requests_run
from gnpy.topology import request

import linkopt
from benchmarks import gnpy_networks
from benchmarks.random_networks import random_mesh
from benchmarks.timing import run_command

CONUS = gnpy_networks.EXAMPLES / "CORONET_CONUS_Topology.json"
app = App()


def warm_s(work, repeats=15):
    """The median CPU time of a call, after a first one."""
    times_s = []
    for _ in range(repeats + 1):
        start_s = time.process_time()
        jax.block_until_ready(work())
        times_s.append(time.process_time() - start_s)
    return np.median(times_s[1:])


def imported(folder):
    """CONUS with as many of 1,000 services as fit. The folder also gets the requests of those."""
    if not (folder / "network.toml").exists():
        folder.mkdir(exist_ok=True)
        random, topology = np.random.default_rng(0), json.loads(CONUS.read_text())
        asked = gnpy_networks.random_services(random, topology, 1000, gnpy_networks.SIGNALS[:1])
        services = gnpy_networks.write_json(folder / "asked.json", asked)
        network = linkopt.import_gnpy_network(CONUS, services)
        # GNPy joins like requests, under a name such as `355 | 98`.
        names = {word for each in network.lightpaths for word in each.name.split()}
        placed = [each for each in asked["path-request"] if each["request-id"] in names]
        gnpy_networks.write_json(folder / "placed.json", {"path-request": placed})
        topology.pop("metadata")  # `gnpy-path-request` refuses it.
        gnpy_networks.write_json(folder / "topology.json", topology)
        linkopt.save(network, folder / "network.toml")
    return linkopt.load(folder / "network.toml")


def gnpy_s(folder):
    """The CPU time of `gnpy-path-request` without its imports, and of its propagations alone."""
    propagate, times_s = request.propagate, []

    def timed(*arguments):
        start_s = time.process_time()
        found = propagate(*arguments)
        times_s.append(time.process_time() - start_s)
        return found

    start_s = time.process_time()
    with mock.patch.object(request, "propagate", timed), redirect_stdout(io.StringIO()):
        path_requests_run([str(folder / "topology.json"), str(folder / "placed.json")])
    return time.process_time() - start_s, sum(times_s)


@app.command
def conus(folder: Path):
    """One evaluation, and a first `linkopt optimize`, against GNPy on the same services."""
    network = imported(folder)
    ours_s = warm_s(network.propagate)
    whole_s = warm_s(lambda: linkopt.evaluate(network, network.launch_dbm).margin_db, 3)
    print(f"{network}: propagate {ours_s * 1e3:.1f} ms, evaluate {whole_s:.2f} s", flush=True)
    with TemporaryDirectory() as empty:
        before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        _, peak_mb = run_command(f"linkopt optimize {folder.resolve()}/network.toml -o out", empty)
        first_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
        result = json.loads(Path(empty, "out", "result.json").read_text())
    worst_db = [x["summary"]["min_margin_db"] for x in (*result["baselines"].values(), result)]
    print("Worst margin: given {:.2f}, flat {:.2f}, optimized {:.2f} dB".format(*worst_db))
    print(f"A first optimize: {first_s:.0f} s and {peak_mb:.0f} MB", flush=True)
    command_s, propagating_s = gnpy_s(folder)
    print(f"GNPy: {command_s:.0f} s, of which {propagating_s:.0f} s propagate")
    print(f"Propagating is {propagating_s / ours_s:.0f} times faster than GNPy's")


@app.command
def growth():
    """The gradient of the mean margin, on random meshes with ten times the lines."""
    works = []
    for nodes in (14, 140):
        network = random_mesh(np.random.default_rng(0), nodes, 25 * nodes)
        slopes = jax.jit(jax.grad(lambda dbm, network=network: network(dbm).margin_db.mean()))
        works.append(partial(slopes, network.launch_dbm))
        print(f"{network}, {np.isfinite(network.launch_dbm).sum()} launch powers", flush=True)
    for _ in range(5):  # In turns, so that both meet the same load on the machine.
        small_s, large_s = (warm_s(work, 7) for work in works)
        print(f"{small_s * 1e3:.1f} and {large_s * 1e3:.1f} ms: {large_s / small_s:.1f} times")


if __name__ == "__main__":
    logging.getLogger("gnpy").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    app()
