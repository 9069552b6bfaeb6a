"""`linkopt batch` on many different links, start-up included, beside SLSQP around GNPy 3.0.1.

The links have 96 channels, Raman on, and 3 to 7 spans that all differ. The command starts with an
empty compilation cache. GNPy is timed on a few links of 5 spans, their mean, on one core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cyclopts import run

import linkopt
from benchmarks.gnpy_line import GnpyLine
from benchmarks.random_links import uneven_link
from edfa_jax.terminal import print_table


def command_seconds(folder, name, *options):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, f"{name}-cache"))}
    command = [Path(sys.executable).with_name("linkopt"), "batch", "links", "-o", name, *options]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(seed=0, links=1000, gnpy_links=2):
    """Rows of (work, our seconds per link, GNPy's seconds per link, ratio, target)."""
    random = np.random.default_rng(seed)
    peers = [GnpyLine(uneven_link(random, 5)) for _ in range(gnpy_links)]
    start = time.perf_counter()
    for peer in peers:
        peer.maximize_worst_gsnr()
    gnpy_s = (time.perf_counter() - start) / gnpy_links
    with tempfile.TemporaryDirectory() as folder:
        for index in range(links):
            linkopt.save(uneven_link(random, 3 + index % 5), Path(folder, "links", f"{index}.toml"))
        for work, name, options, target in (
            ("by default", "pool", (), "at least 400 times GNPy"),
            ("in one process", "single", ("--workers", "1"), "at least 400 times GNPy"),
            ("resumed when all are done", "pool", (), ""),
        ):
            ours_s = command_seconds(folder, name, *options) / links
            yield f"Batch of {links} links, {work}", ours_s, gnpy_s, gnpy_s / ours_s, target


def main(seed: int = 0, links: int = 1000, gnpy_links: int = 2):
    """Print each ratio beside its target."""
    print_table(
        ("work", "ours, ms per link", "GNPy, s per link", "ratio", "target"),
        (
            (work, f"{ours_s * 1e3:.1f}", f"{gnpy_s:.1f}", f"{ratio:.0f}", target)
            for work, ours_s, gnpy_s, ratio, target in measure(seed, links, gnpy_links)
        ),
    )


if __name__ == "__main__":
    run(main)
