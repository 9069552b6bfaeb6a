"""Calibration on a real line of four amplifiers, as far-end error on loadings that it never saw.

python -m benchmarks.real_line FOLDER [far|along|change]...

FOLDER holds the campaigns `a` to `e` of Huawei Research France's line, each as a link file and a
table (docs/field-loop.md).
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import edfa_jax
import linkopt

CAMPAIGNS = "abde"
JUDGED = 200


def campaign(folder, name):
    data = edfa_jax.read_measurements(Path(folder, f"{name}.csv"))
    return linkopt.load(Path(folder, f"{name}.toml")), data, data.profile.astype(int)


def judged(link, data, with_intervals=20):
    """The mean absolute error, and the share of the readings that lie in their 90% intervals.

    Loadings were recorded in runs of one size, so those with intervals are spread over them all.
    """
    launch_dbm = np.nan_to_num(data.input_dbm)
    miss_db = link.propagate(launch_dbm, lit=data.lit).total_dbm - data.output_dbm
    inside = []
    for row in np.unique(np.linspace(0, len(data) - 1, with_intervals).astype(int)):
        lit, read_dbm = data.lit[row], data.output_dbm[row]
        drawn = linkopt.sample_link(link, launch_dbm[row], lit=lit, count=128, conditions=False)
        low, high = np.percentile(drawn.total_dbm, (5, 95), axis=0)
        inside += list(((low < read_dbm) & (read_dbm < high))[lit])
    return np.nanmean(abs(miss_db)), np.mean(inside)


def score(folder, name, count, seed, *, along=False):
    link, data, loading = campaign(folder, name)
    order = np.random.default_rng(seed).permutation(np.unique(loading))
    far, shown = data.after == data.after[-1], np.isin(loading, order[:count])
    began = time.process_time()
    result = linkopt.calibrate(link, data[shown & (far | along)])
    seconds = time.process_time() - began
    unseen = np.isin(loading, order[count:][:JUDGED]) & ~((name == "e") & (loading == 517))
    return *judged(result.link, data[far & unseen]), seconds


def table(folder, counts, *, along=False):
    for count in counts:
        seeds = range(100, 100 + (4 if count < 32 else 2 if count < 200 else 1))
        rows = [[score(folder, name, count, s, along=along) for s in seeds] for name in CAMPAIGNS]
        mae_db, cover, seconds = np.mean(rows, axis=1).T
        print(
            f"{count} loadings, {'every element' if along else 'far end'}: {mae_db.round(3)}, mean "
            f"{mae_db.mean():.3f} dB; intervals hold {cover.round(2)}, mean {cover.mean():.1%}; "
            f"{np.median(seconds):.1f} s",
            flush=True,
        )


def change(folder):
    link, data, loading = campaign(folder, "c")
    data = replace(data, time=np.datetime64("2026-03-01", "ms") + loading * np.timedelta64(1, "h"))
    result = linkopt.calibrate(link, data[loading <= 230])
    print(*result.warnings, sep="\n")
    later = data[(loading > 230) & (data.after == data.after[-1])]
    mae_db, cover = judged(result.link, later, len(later) // 3)
    print(f"later loadings: {mae_db:.3f} dB; intervals hold {cover:.1%}")


if __name__ == "__main__":
    parts = {
        "far": lambda folder: table(folder, (8, 32, 200)),
        "along": lambda folder: table(folder, (8,), along=True),
        "change": change,
    }
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
