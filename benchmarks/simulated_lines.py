"""Calibration of simulated lines, judged on the lines themselves.

python -m benchmarks.simulated_lines [unflattened] [hidden] [bench] [rows]
"""

import sys
import time
from itertools import product
from resource import RUSAGE_SELF, getrusage

import numpy as np

import linkopt
from benchmarks.true_results import (
    MONITOR_NOISE_DB,
    field_loop,
    line,
    true_figures,
    with_losses,
)
from edfa_jax import Bench, Measurements
from edfa_jax.units import total_dbm

CHANNELS = 44


def far_end(truth, count, rng):
    """Readings of launches that wander by a few dB across the band."""
    shape_db = rng.normal(0, 0.5, (count, CHANNELS)).cumsum(1)
    launch_dbm = shape_db + (total_dbm(truth.launch_dbm) - total_dbm(shape_db))[:, None]
    read_dbm = truth.propagate(launch_dbm).total_dbm + rng.normal(
        0, MONITOR_NOISE_DB, shape_db.shape
    )
    return Measurements.from_arrays(truth.frequency_thz, launch_dbm, read_dbm, simulated=True)


def ideal(link):
    plain = [
        e.replace(model=None, unit=None) if e.type == "amplifier" else e for e in link.elements
    ]
    return link.replace(elements=plain)


def unflattened():
    """Three unflattened amplifiers, which the link file takes for ideal, read 30 times."""
    for seed in range(6):
        rng, bench = np.random.default_rng(seed), Bench(3, channels=CHANNELS, seed=seed)
        loss_db = np.outer(rng.normal(0, 0.7, 3), [1, 0]).reshape(6, 1) * np.ones(CHANNELS)
        truth = with_losses(stated := line(bench, bench.info.units), loss_db)
        result = linkopt.calibrate(ideal(stated), far_end(truth, 30, rng))
        best = (linkopt.optimize(result.link, "flat", robust=robust) for robust in (True, False))
        default, nominal = (true_figures(truth, one.launch_dbm)["ripple_db"] for one in best)
        print(
            f"ripple {default:.3f} dB, nominal {nominal:.3f}; span losses "
            f"{result.loss_db[::2].mean(1).round(2)} for {loss_db[::2, 0].round(2)}, at most "
            f"{abs(result.loss_db).max():.2f} dB",
            *result.warnings,
            flush=True,
        )


def with_fault(link, place, position_km, loss_db=4.0):
    """The link with a lumped loss in one of its fibers."""
    elements = list(link.elements)
    lump = {"position_km": position_km, "loss_db": loss_db}
    elements[place] = elements[place].replace(lumped_losses=[lump])
    return link.replace(elements=elements)


def monitored(truth, rng, kind):
    """Each amplifier's total output, its spectrum at three launches, or totals and the GSNR."""
    thz, places = truth.frequency_thz, np.arange(2, len(truth.elements) + 1, 2)
    launch_dbm = truth.launch_dbm + np.array([[0], [-3], [2]])

    def noisy(values):
        return values + rng.normal(0, MONITOR_NOISE_DB, np.shape(values))

    read = truth.spectra(launch_dbm)
    if kind == "spectra":
        read_dbm = noisy(read.total_dbm[:, places - 1]).reshape(-1, len(thz))
        launch_dbm = launch_dbm.repeat(len(places), 0)
        return Measurements.from_arrays(thz, launch_dbm, read_dbm, after=np.tile(places, 3))
    read_dbm = noisy([row["output_dbm"] for row in linkopt.evaluate(truth).amplifiers])
    own_dbm = np.tile(truth.launch_dbm, (len(places), 1))
    totals = Measurements.from_arrays(thz, own_dbm, after=places, total_out_dbm=read_dbm)
    if kind == "totals":
        return totals
    return [totals, Measurements.from_arrays(thz, launch_dbm, gsnr_db=noisy(read.gsnr_db[:, -1]))]


def hidden():
    """4 dB at the start, 20 km into or at the end of one of six spans."""
    rng, bench = np.random.default_rng(0), Bench(6, flattened=True, channels=CHANNELS)
    link = ideal(line(bench, bench.info.units))
    for kind, (place, km) in product(("totals", "spectra", "gsnr"), ((0, 0), (4, 20), (10, 90))):
        truth = with_fault(link, place, km)
        result = linkopt.calibrate(link, monitored(truth, rng, kind))
        true_db, row = truth.propagate().gsnr_db, result.corrections[place]
        low_db, high_db = linkopt.evaluate(result.link).intervals["gsnr_db"] - true_db
        print(
            f"{kind}, span {place // 2 + 1}, {km} km: found {row['loss_db']:.2f} dB, "
            f"{np.round(row['input_loss_db_interval'], 1)} of it at the start; GSNR off by at most "
            f"{abs(result.link.propagate().gsnr_db - true_db).max():.2f} dB, interval "
            f"{low_db.mean():+.2f} to {high_db.mean():+.2f} dB holds "
            f"{np.mean((low_db < 0) & (high_db > 0)):.0%}",
            flush=True,
        )


def bench():
    """True ripple after one far-end reading of a line whose models were trained on a bench."""
    for spans, flattened in ((3, False), (10, True)):
        print(spans, [round(field_loop(spans, flattened, s, rounds=1)[1], 3) for s in range(3)])


def rows():
    """CPU time and peak memory against the number of records."""
    rng, bench = np.random.default_rng(0), Bench(4, flattened=True, channels=CHANNELS)
    link = ideal(truth := line(bench, bench.info.units))
    # The bench is slow, so what was learned of it stands for the line.
    truth = linkopt.calibrate(link, far_end(truth, 30, rng)).link
    for count in (1000, 10_000, 100_000):
        data, began = far_end(truth, count, rng), time.process_time()
        result = linkopt.calibrate(link, data)
        seconds, peak_gb = time.process_time() - began, getrusage(RUSAGE_SELF).ru_maxrss / 1e6
        miss_db = result.link.propagate().signal_dbm - truth.propagate().signal_dbm
        print(
            f"{result.fitted_records} of {count} records: {seconds:.0f} s, {peak_gb:.1f} GB, "
            f"{np.sqrt(np.mean(miss_db**2)):.4f} dB RMS from the truth",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("unflattened", "hidden", "bench", "rows"):
        {"unflattened": unflattened, "hidden": hidden, "bench": bench, "rows": rows}[name]()
