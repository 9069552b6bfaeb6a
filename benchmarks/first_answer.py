"""The CPU time to a first answer with nothing cached, side by side with another checkout.

    git worktree add ../before 665bfce && python -m benchmarks.first_answer ../before [JOBS...]

Each job runs in a fresh process of each checkout. The warm jobs time their best call instead.
`calibrate` and `compare-boosters` need the public measurements (data/README.md).
"""

import json
import tempfile
from contextlib import chdir
from importlib.resources import files
from itertools import permutations
from pathlib import Path

import numpy as np
from cyclopts import run

import edfa_jax
import linkopt
from benchmarks.random_links import uneven_link
from benchmarks.timing import run_in
from linkopt import Amplifier, Channels, Fiber, Link, repeat

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = ROOT.parent / "shared/data"

_LINKOPT = "from linkopt.cli import main; main()"
_EDFA = "from edfa_jax.cli import main; main()"
_IMPORT_PATHS = """
import json, sys, linkopt
for number, ends in enumerate(json.loads(sys.argv[2])):
    linkopt.save(linkopt.import_gnpy(sys.argv[1], *ends), f"path{number}.toml")
"""
_OPTIMIZE_PATHS = """
import linkopt
for number in range(8):
    linkopt.optimize(linkopt.load(f"path{number}.toml"))
"""
_GRADIENT = """
import sys, jax, edfa_jax, linkopt
link = linkopt.load("link.toml")
keys = ("length_km", "loss_db_per_km", "dispersion_ps_nm_km", "effective_area_um2")
fiber = {key: link.parameters["fiber"][key] for key in keys}
slopes = jax.grad(lambda fiber: link.propagate(parameters={"fiber": fiber}).gsnr_db.mean())
options = getattr(edfa_jax, "compiler_options", dict)() if sys.argv[1:] else None
jax.block_until_ready(jax.jit(slopes, compiler_options=options)(fiber))
"""
_PROPAGATE = """
import sys, time, timeit, numpy, linkopt
link, count = linkopt.load("link.toml"), int(sys.argv[1])
launch_dbm = link.launch_dbm + numpy.linspace(0, 1, count)[:, None]
send = lambda: numpy.asarray(link.propagate(launch_dbm.squeeze()).gsnr_db)
calls = 1 + 100 // count
print(min(timeit.repeat(send, timer=time.process_time, repeat=50, number=calls)) / calls)
"""


def mesh(random, checkout):
    """Eight paths of GNPy's example mesh, which each checkout imports beforehand."""
    topology = files("gnpy") / "example-data/meshTopologyExampleV2.json"
    elements = json.loads(topology.read_text())["elements"]
    ends = [each["uid"] for each in elements if each["type"] == "Transceiver"]
    paths = random.choice(list(permutations(ends, 2)), 8, replace=False)
    run_in(checkout, _IMPORT_PATHS, topology, json.dumps(paths.tolist()))
    return (_OPTIMIZE_PATHS,)


def calibrate(random, _checkout):
    """Sixteen loadings of the real line, read after every element."""
    data = edfa_jax.read_measurements(PUBLIC / "huawei_line/a.csv")
    loadings = random.choice(np.unique(data.profile), 16, replace=False)
    edfa_jax.write_measurements(data[np.isin(data.profile, loadings)], "field.csv")
    return _LINKOPT, "calibrate", PUBLIC / "huawei_line/a.toml", "field.csv", "-o", "out.toml"


def pumped(random, _checkout):
    """Three spans with a backward pump whose power may move."""
    pump = {"frequency_thz": 206, "power_mw": 200, "optimize_power_mw": (0, 400)}
    fiber = Fiber(length_km=random.uniform(95, 105), pumps=[pump])
    spans = repeat([fiber, Amplifier(gain_db=12, noise_figure_db=5)], count=3)
    linkopt.save(Link(Channels(first_thz=192, spacing_ghz=100, count=40), spans), "link.toml")
    return _LINKOPT, "optimize", "link.toml"


def on_learned_link(spans, *program):
    def job(random, _checkout):
        linkopt.save(uneven_link(random, spans, learned=True), "link.toml")
        return program

    return job


JOBS = {
    "optimize": on_learned_link(14, _LINKOPT, "optimize", "link.toml"),
    "mesh": mesh,
    "calibrate": calibrate,
    "compare": lambda *_: (_EDFA, "compare", ROOT / "data/simulated_three_units.csv"),
    "compare-boosters": lambda *_: (_EDFA, "compare", *sorted(PUBLIC.glob("ofc2026/*/*booster*"))),
    "pumped": pumped,
    "gradient": on_learned_link(14, _GRADIENT),
    "gradient-with-options": on_learned_link(14, _GRADIENT, "options"),
    "warm-one-launch": on_learned_link(20, _PROPAGATE, 1),
    "warm-256-launches": on_learned_link(20, _PROPAGATE, 256),
}
"""Each writes its inputs into the current folder, and gives Python code with its arguments."""


def seconds(name, checkout, seed):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        spent_s, printed = run_in(checkout, *JOBS[name](np.random.default_rng(seed), checkout))
    return float(printed) if name.startswith("warm") else spent_s


def main(other: Path, /, *names: str, seed: int = 0, runs: int = 1):
    """Print the best times of alternating runs and their ratio, for the named jobs or for all."""
    checkouts = ROOT, other.resolve()
    for name in names or JOBS:
        found = [[seconds(name, checkout, seed) for checkout in checkouts] for _ in range(runs)]
        ours_s, other_s = np.min(found, 0)
        ratio = other_s / ours_s
        print(
            f"{name}: {ours_s:.3g} s against {other_s:.3g} s, {ratio:.2f} times as fast", flush=True
        )


if __name__ == "__main__":
    run(main)
