"""Links side by side with GNPy 3.0.1: 96 channels, Raman on, spans that all differ.

Every ratio comes from this one run, on links drawn fresh from the seed. GNPy uses its analytic
interference model and its default Raman solver, with its elements built beforehand. SLSQP around
it runs at SciPy's default tolerance, and again at the looser one that we stop at.
"""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from cyclopts import run

import linkopt
from benchmarks.gnpy_line import GnpyLine
from benchmarks.random_links import uneven_link
from benchmarks.timing import Row, print_rows, run_command, timed

_SEARCHES_TO_OPTIMIZE = 100
"""After so many small searches, their code has been optimized."""


def best_seconds(work, budget_s=3.0):
    """The shortest of as many warm runs as fit the budget, and of two at least."""
    work()
    times, end = [], time.perf_counter() + budget_s
    while len(times) < 2 or time.perf_counter() < end:
        times.append(timed(work)[0])
    return min(times)


def propagation_seconds(link):
    launch_dbm = link.launch_dbm
    return best_seconds(lambda: np.asarray(link.propagate(launch_dbm).gsnr_db))


def command_seconds(first, second):
    """A whole `linkopt optimize` of one link, after another has warmed the cache."""
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for link in (first, second, second, second):
            linkopt.save(link, Path(folder, "link.toml"))
            times.append(run_command("linkopt optimize link.toml", folder)[0])
    return min(times[1:])


def compile_seconds(link):
    jax.clear_caches()
    start = time.process_time()
    jax.grad(lambda launch_dbm: link.propagate(launch_dbm).gsnr_db.mean())(link.launch_dbm)
    return time.process_time() - start


def measure(seed=0):
    """Rows of (work, our seconds, the other's seconds, ratio, target)."""
    random = np.random.default_rng(seed)
    faster, within = Row.faster, Row.within

    ideal, learned = uneven_link(random, 20), uneven_link(random, 20, learned=True)
    peer = GnpyLine(ideal)
    gnpy_s = best_seconds(lambda: peer.propagate(ideal.launch_dbm))
    for name, link, target in (("ideal", ideal, 400), ("learned", learned, 250)):
        ours_s, launch_dbm = propagation_seconds(link), link.launch_dbm
        yield faster(f"Propagation, 20 spans, {name} amplifiers", ours_s, gnpy_s, target)
        both = jax.jit(jax.value_and_grad(lambda x, link=link: link.propagate(x).gsnr_db.mean()))
        both_s = best_seconds(lambda both=both, x=launch_dbm: np.asarray(both(x)[1]))
        yield within(f"Value and gradient, {name}, against propagation", both_s, ours_s, 4)

    launches_dbm = learned.launch_dbm + random.normal(0, 0.3, (256, len(learned.launch_dbm)))
    batch_s = best_seconds(lambda: np.asarray(learned.propagate(launches_dbm).gsnr_db))
    yield faster("The same on 256 launches at once, each", batch_s / 256, gnpy_s, 1500)

    first, link = uneven_link(random, 5), uneven_link(random, 5)
    peer = GnpyLine(link)
    gnpy_s, loose_s = (
        timed(peer.maximize_worst_gsnr)[0],
        timed(lambda: peer.maximize_worst_gsnr(ftol=1e-2))[0],
    )
    for _ in range(_SEARCHES_TO_OPTIMIZE):
        linkopt.optimize(link)
    ours_s = best_seconds(lambda: linkopt.optimize(link.replace()))
    yield faster("Max-min, 5 spans, against SLSQP around GNPy", ours_s, gnpy_s, 500)
    yield faster("The same, with SLSQP stopped at our 1e-4 dB", ours_s, loose_s, None)
    yield faster("Max-min as a whole command, cache warm", command_seconds(first, link), gnpy_s, 5)

    short_s, long_s = (propagation_seconds(uneven_link(random, spans)) for spans in (30, 300))
    yield within("Propagation, 300 spans against 30", long_s, short_s, 10)
    few_s, many_s = (propagation_seconds(uneven_link(random, 20, count)) for count in (100, 400))
    yield within("Propagation, 400 channels against 100", many_s, few_s, 16)
    short_s, long_s = (compile_seconds(uneven_link(random, n, learned=True)) for n in (5, 100))
    yield within("Compiling the gradient, 100 spans against 5", long_s, short_s, 2)


def main(seed: int = 0):
    """Print each ratio beside its target."""
    print_rows(measure(seed))


if __name__ == "__main__":
    run(main)
