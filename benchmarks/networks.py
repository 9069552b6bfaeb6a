"""The accuracy of networks, against links, GNPy, SciPy and simulated hardware.

    python -m benchmarks.networks route|gnpy|scipy|bench|calibration [--count N] [--seed N]

Every figure is simulated.
"""

import logging
import tempfile
import warnings
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from cyclopts import App
from scipy.optimize import minimize
from scipy.special import erfc

import linkopt
from benchmarks import gnpy_networks
from benchmarks.random_networks import as_installed, random_mesh
from benchmarks.true_results import modeled, trained
from linkopt import Channels, Equalizer, Lightpath, Network, Receiver

app = App()


@app.command
def route(count: int = 6, seed: int = 0):
    """Networks of one route, against the same elements as one link with equalizers."""
    random = np.random.default_rng(seed)
    for _, modulation in zip(range(count), cycle([None, "qpsk", "16qam"])):
        plan = Channels(first_thz=192, spacing_ghz=50, count=40, modulation=modulation)
        hops = int(random.integers(2, 7))
        mesh = random_mesh(random, 8, 1, plan)
        lines = [x for x in mesh.lines if int(x.end[1:]) == int(x.start[1:]) + 1][:hops]
        nodes = [lines[0].start, *(line.end for line in lines)]
        paths = [Lightpath(name=f"{f}", route=nodes, frequency_thz=f) for f in plan.grid_thz()]
        launch_dbm = random.uniform(-21, -17, (len(paths), hops))
        first = lines[0].link.with_launch(launch_dbm[:, 0])
        elements = list(first.elements)
        for line, dbm in zip(lines[1:], launch_dbm.T[1:], strict=True):
            elements += [Equalizer(target_dbm=dbm.tolist()), *line.link.elements]
        ours = linkopt.evaluate(Network(lines, paths), launch_dbm)
        truth = linkopt.evaluate(first.replace(elements=elements))
        print(f"{hops} lines, {modulation}: {_apart(ours, truth.gsnr_db, truth.signal_dbm)}")


@app.command
def gnpy(count: int = 3, seed: int = 0):
    """Rings under uneven targets, against GNPy's own elements under the shared load."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        ring = gnpy_networks.ring_topology(random, 6)
        asked = gnpy_networks.random_services(random, ring, 50, most_carriers=3)
        with tempfile.TemporaryDirectory() as folder:
            topology = gnpy_networks.write_json(Path(folder, "ring.json"), ring)
            services = gnpy_networks.write_json(Path(folder, "services.json"), asked)
            network = linkopt.import_gnpy_network(topology, services, conventions="gnpy")
            offsets_db = random.uniform(-3, 4, network.launch_dbm.shape)
            network = network.with_launch(network.launch_dbm + offsets_db)
            truth = gnpy_networks.under_shared_load(topology, network)
        print(f"{network}: {_apart(linkopt.evaluate(network), *truth)}", flush=True)


def _apart(result, gsnr_db, signal_dbm):
    return (
        f"GSNR within {abs(result.gsnr_db - gsnr_db).max():.4f} dB, "
        f"signal within {abs(result.signal_dbm - signal_dbm).max():.4f} dB"
    )


@app.command
def scipy(count: int = 6, seed: int = 0):
    """The worst margin of small meshes, against SLSQP with finite differences of `evaluate`."""
    random = np.random.default_rng(seed)
    plan = Channels(first_thz=193, spacing_ghz=50, count=6)
    for _ in range(count):
        network = random_mesh(random, 4, 10, plan, spans=(1, 2))
        ours_db, truth_db = linkopt.optimize(network).margin_db.min(), _slsqp_db(network)
        print(f"{network}: {ours_db:.4f} dB, {ours_db - truth_db:+.4f} dB over SciPy", flush=True)


def _slsqp_db(network):
    valid = np.isfinite(network.launch_dbm)

    def margin_db(values):
        launch_dbm = np.zeros(valid.shape)
        launch_dbm[valid] = values[:-1]
        return linkopt.evaluate(network, launch_dbm).margin_db

    found = minimize(
        lambda x: -x[-1],
        np.r_[network.launch_dbm[valid], 0],
        bounds=[(-30, -5)] * valid.sum() + [(None, None)],
        constraints={"type": "ineq", "fun": lambda x: margin_db(x) - x[-1]},
        method="SLSQP",
        options={"eps": 0.005, "ftol": 1e-4},
    )
    return margin_db(found.x).min()


def optimized_alone(network):
    """The launch if each line maximized its own worst GSNR, under its true load."""
    launch_dbm, arrays = network.launch_dbm.copy(), network.arrays
    for index, link in arrays.loaded.links.items():
        hops = arrays.routing.hops_on(index)
        slots = arrays.loaded.slots[hops] - arrays.loaded.starts[index]
        alone = link.replace(receiver=Receiver())
        launch_dbm[hops] = linkopt.optimize(alone, robust=False).launch_dbm[slots]
    return launch_dbm


def bench_mesh(random, bench, nodes, demands, spans=(1, 4)):
    """A mesh of the bench's own amplifiers."""
    plan = Channels(frequency_thz=bench.info.frequency_thz)
    units = cycle({"model": bench, "unit": unit} for unit in bench.info.units)
    return random_mesh(random, nodes, demands, plan, spans, units)


@app.command
def bench(count: int = 4, seed: int = 0):
    """Meshes optimized on trained models, and judged on the bench that trained them."""
    random, (hardware, model) = np.random.default_rng(seed), trained(8, True, seed, 48)
    print("Worst margin in dB: promised, true, and true gain over flat and over lines alone.")
    for _ in range(count):
        truth = bench_mesh(random, hardware, 8, 300)
        network = truth.edited(lambda link: modeled(link, model))
        best = linkopt.optimize(network)
        true_db, alone_db = (
            linkopt.evaluate(truth, np.nan_to_num(launch_dbm)).margin_db.min()
            for launch_dbm in (best.network.launch_dbm, optimized_alone(network))
        )
        flat_db = max(truth.propagate(dbm).margin_db.min() for dbm in np.arange(-24, -12, 0.1))
        print(
            f"{network}: {best.margin_db.min():.3f} {true_db:.3f} "
            f"{true_db - flat_db:+.2f} {true_db - alone_db:+.2f}",
            flush=True,
        )


def new_lightpath_errors(random, nodes, demands, noise_db):
    """The GSNR errors of a tenth of the lightpaths, before and after calibrating on the rest.

    Each receiver's BER is that of its GSNR with `noise_db` of scatter. The transceivers' own noise
    is not stated.
    """
    plan = Channels(first_thz=191.35, spacing_ghz=100, count=48, slot_ghz=100, modulation="16qam")
    stated = random_mesh(random, nodes, demands, plan)
    truth = as_installed(random, stated).replace(receiver=Receiver(transceiver_snr_db=25))
    is_new = np.arange(len(stated.lightpaths)) % 10 == 9
    paths = [x.replace(added=bool(new)) for x, new in zip(stated.lightpaths, is_new, strict=True)]
    names = np.array([each.name for each in paths])
    read_db = linkopt.evaluate(truth, drop=names[is_new].tolist()).gsnr_db[~is_new]
    snr = 10 ** (random.normal(read_db, noise_db) / 10)
    readings = pd.DataFrame({"lightpath": names[~is_new], "ber": _ber_of_16qam(snr)})
    fit = linkopt.calibrate(stated.replace(lightpaths=paths), readings)
    true_db = linkopt.evaluate(truth).gsnr_db
    before = stated.replace(receiver=truth.receiver)
    return [(linkopt.evaluate(x).gsnr_db - true_db)[is_new] for x in (before, fit.network)]


def _ber_of_16qam(snr):
    one, three, five = (erfc(k * np.sqrt(snr / 10)) for k in (1, 3, 5))
    return (3 * one + 2 * three - five) / 8


@app.command
def calibration(count: int = 5, seed: int = 0, nodes: int = 10):
    """New lightpaths' GSNR, with every loss and noise figure off by 1 dB, standard deviation."""
    for demands, noise_db in ((200, 0.0), (200, 0.1), (60, 0.1)):
        random = np.random.default_rng(seed)
        errors = [new_lightpath_errors(random, nodes, demands, noise_db) for _ in range(count)]
        before_db, after_db = np.percentile(abs(np.hstack(errors)), 90, axis=1)
        print(
            f"{demands} demands, {noise_db} dB of scatter: 90% of {np.hstack(errors).shape[1]} new "
            f"lightpaths within {before_db:.2f} dB before, and {after_db:.3f} dB after",
            flush=True,
        )


if __name__ == "__main__":
    logging.getLogger("gnpy").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    app()
