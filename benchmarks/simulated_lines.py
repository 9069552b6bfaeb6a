"""Calibration of simulated lines, judged on the lines themselves.

python -m benchmarks.simulated_lines [unflattened] [hidden] [bench] [rows]
"""

import sys
import time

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
    for seed in range(3):
        rng, bench = np.random.default_rng(seed), Bench(3, channels=CHANNELS, seed=seed)
        loss_db = np.outer(rng.normal(0, 0.7, 3), [1, 0]).reshape(6, 1) * np.ones(CHANNELS)
        truth = with_losses(stated := line(bench, bench.info.units), loss_db)
        result = linkopt.calibrate(ideal(stated), far_end(truth, 30, rng))
        ripple_db = true_figures(truth, linkopt.optimize(result.link, "flat").launch_dbm)[
            "ripple_db"
        ]
        print(
            f"ripple {ripple_db:.3f} dB; span losses {result.loss_db[::2].mean(1).round(2)} for "
            f"{loss_db[::2, 0].round(2)}, at most {abs(result.loss_db).max():.2f} dB",
            *result.warnings,
        )


def hidden():
    """4 dB in one of six spans, seen in one reading of each amplifier's total output."""
    rng, bench = np.random.default_rng(0), Bench(6, flattened=True, channels=CHANNELS)
    link = ideal(line(bench, bench.info.units))
    for span in (0, 3, 5):
        truth = with_losses(link, 4.0 * (np.arange(12) == 2 * span)[:, None] * np.ones(CHANNELS))
        read_dbm = [row["output_dbm"] for row in linkopt.evaluate(truth).amplifiers]
        data = Measurements.from_arrays(
            link.frequency_thz,
            np.tile(link.launch_dbm, (6, 1)),
            after=np.arange(2, 13, 2),
            total_out_dbm=read_dbm + rng.normal(0, MONITOR_NOISE_DB, 6),
        )
        result = linkopt.calibrate(link, data)
        error_db = abs(result.link.propagate().gsnr_db - truth.propagate().gsnr_db).max()
        print(f"span losses {result.loss_db[::2].mean(1).round(2)}; GSNR off by {error_db:.3f} dB")


def bench():
    """True ripple after one far-end reading of a line whose models were trained on a bench."""
    for spans, flattened in ((3, False), (10, True)):
        print(spans, [round(field_loop(spans, flattened, s, rounds=1)[1], 3) for s in range(3)])


def rows():
    """CPU time against the number of records."""
    rng, bench = np.random.default_rng(0), Bench(4, flattened=True, channels=CHANNELS)
    truth = line(bench, bench.info.units)
    for count in (10, 10, 1000, 10_000, 100_000):
        data, began = far_end(truth, count, rng), time.process_time()
        result = linkopt.calibrate(ideal(truth), data)
        print(f"{count} records: {time.process_time() - began:.1f} s, {result}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("unflattened", "hidden", "bench", "rows"):
        {"unflattened": unflattened, "hidden": hidden, "bench": bench, "rows": rows}[name]()
