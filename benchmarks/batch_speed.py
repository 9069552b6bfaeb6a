"""`linkopt batch` on many different links, start-up included, beside SLSQP around GNPy 3.0.1.

The links have 96 channels, Raman on, and 3 to 7 spans that all differ. The command starts with an
empty compilation cache. GNPy is timed on a few links of 5 spans, their mean, on one core.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from cyclopts import run

import linkopt
from benchmarks.gnpy_line import GnpyLine
from benchmarks.random_links import uneven_link
from benchmarks.timing import Row, print_rows, run_command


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
        for work, options, target in (
            ("by default", "pool", 400),
            ("in one process", "single --workers 1", None),
            ("resumed when all are done", "pool", None),
        ):
            cache = f"cache-{options.split()[0]}"
            seconds, _ = run_command(f"linkopt batch links -o {options}", folder, cache)
            yield Row.faster(f"Batch of {links} links, {work}", seconds / links, gnpy_s, target)


def main(seed: int = 0, links: int = 1000, gnpy_links: int = 2):
    """Print each ratio beside its target."""
    print_rows(measure(seed, links, gnpy_links))


if __name__ == "__main__":
    run(main)
