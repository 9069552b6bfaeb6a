"""The interference of whole lines against split-step and the whole integral. All is simulated."""

import resource
import time

import numpy as np
from cyclopts import App
from scipy.optimize import minimize_scalar

import linkopt
from benchmarks import ordinary_links
from benchmarks.random_lines import SORTS, random_line, random_span_of
from benchmarks.split_step import Simulation
from benchmarks.whole_integral import noise_share
from edfa_jax.errors import Error
from edfa_jax.terminal import print_table
from edfa_jax.units import to_db
from linkopt import Amplifier, Channels, Fiber, Grating, Launch, Link, Physics

app = App(help=__doc__)


def _print_errors(errors_db):
    rows = [
        (
            sort,
            str(len(found)),
            f"{np.sqrt(np.mean(np.square(found))):.2f}",
            f"{abs(found).max():.2f}",
        )
        for sort, found in ((sort, np.concatenate(lines)) for sort, lines in errors_db.items())
    ]
    print_table(("lines", "channels", "RMS error, dB", "worst, dB"), rows)


@app.command
def split_step(seed: int = 10, count: int = 6):
    """The error of the interference on `count` random lines of each sort. It takes 15 minutes."""
    errors_db = {sort: [] for sort in SORTS}
    for sort, found in errors_db.items():
        for link, window_ns, runs in (random_line(seed + index, sort) for index in range(count)):
            shares = [Simulation(link, window_ns).noise_shares(run) for run in range(runs)]
            found.append(-linkopt.evaluate(link).snr_nli_db - to_db(np.mean(shares, 0)))
    _print_errors(errors_db)


@app.command
def full_band(seed: int = 0, count: int = 3):
    """The same against the whole integral, for 45 to 90 Gaussian channels on 2 to 20 spans.

    On shifted fiber, the integral's own samples are too sparse for the peak around the zero.
    """
    random = np.random.default_rng(seed)
    errors_db = {sort: [] for sort in SORTS if sort != "pumped"}
    for sort, found in errors_db.items():
        for _ in range(count):
            spacing_ghz, baud_gbd = [(100, 32), (50, 32), (75, 64)][random.integers(3)]
            size, residual = int(4500 / spacing_ghz), random.uniform(0, 0.2)
            plan = Channels(first_thz=191.4, spacing_ghz=spacing_ghz, count=size, baud_gbd=baud_gbd)
            lengths_km = random.uniform(10, 120, random.integers(2, 21))
            elements = [x for km in lengths_km for x in random_span_of(random, sort, km, residual)]
            launch = Launch(power_dbm=random.uniform(-24, -20, size))
            link = Link(plan, elements, launch, Physics(raman=False))
            snr_db, victims = linkopt.evaluate(link).snr_nli_db, random.choice(size, 3)
            found.append(
                [-snr_db[i] - to_db(noise_share(link, i, log2_points=22)) for i in victims]
            )
    _print_errors(errors_db)


@app.command
def best_launch():
    """What our best flat launch loses against the best in split-step with amplifier noise."""
    plan = Channels(first_thz=193.3, spacing_ghz=50, count=5, modulation="16qam")
    span = [Fiber(length_km=100, gawbs_strength=0), Amplifier(gain_db=20, noise_figure_db=5)]
    lines = {"one span": span, "compensated": [*span, Grating(dispersion_ps_nm=-1590)] * 5}
    for name, elements in lines.items():
        link = Link(plan, elements, physics=Physics(raman=False))
        ours_dbm = minimize_scalar(
            lambda dbm, link=link: -linkopt.evaluate(link, dbm).gsnr_db[2], bounds=(-8, 10)
        ).x
        steps_db = np.linspace(-1, 1, 5)
        simulations = (Simulation(link.with_launch(ours_dbm + step), 512) for step in steps_db)
        snr_db = [-to_db(each.noise_shares(0, amplifier_noise=True)[2]) for each in simulations]
        fitted_db = np.polyval(np.polyfit(steps_db, snr_db, 3), np.linspace(-1, 1, 201))
        ours_db = linkopt.evaluate(link, ours_dbm).gsnr_db[2]
        print(
            f"{name}: at {ours_dbm:.2f} dBm we give {ours_db:.2f} dB and split-step",
            f"{snr_db[2]:.2f}, which is {fitted_db.max() - fitted_db[100]:.3f} below its best",
        )


@app.command
def ordinary(seed: int = 0, count: int = 10):
    """Evaluate and optimize `count` links of each kind, and name any that is refused."""
    for kind, link in ordinary_links.ordinary_links(seed, count):
        start = time.process_time()
        try:
            given, best = linkopt.evaluate(link), linkopt.optimize(link)
            worst_db = (each.summary["min_gsnr_db"] for each in (given, best))
            outcome = "{:.2f} to {:.2f} dB".format(*worst_db) + ", not converged" * (
                not best.converged
            )
        except Error as error:
            outcome = f"refused: {error}"
        print(f"{kind}, {link!r}: {outcome}, {time.process_time() - start:.0f} s", flush=True)


@app.command
def cable(spans: int = 120):
    """CPU time and peak memory for 90 channels of 16QAM on a cable, with nothing compiled yet."""
    plan = Channels(first_thz=191.5, spacing_ghz=50, count=90, baud_gbd=45, modulation="16qam")
    link = ordinary_links.cable(np.random.default_rng(0), spans).replace(channels=plan)
    for name, work in (
        ("evaluate", lambda: linkopt.evaluate(link)),
        ("propagate", lambda: np.asarray(link.propagate().gsnr_db)),
        ("propagate again", lambda: np.asarray(link.propagate().gsnr_db)),
        ("optimize", lambda: linkopt.optimize(link)),
    ):
        start = time.process_time()
        work()
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: {time.process_time() - start:.3f} s, {peak_gb:.1f} GB")


if __name__ == "__main__":
    app()
