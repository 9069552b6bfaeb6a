"""Whether `edfa compare` repeats itself: each seed's figures against the other seeds' intervals.

python -m benchmarks.comparison_seeds FILES... [--architecture NAME]... [--seeds 5]
"""

import argparse
import time
import warnings

import numpy as np

import edfa_jax
from edfa_jax.errors import InputWarning
from edfa_jax.terminal import print_table


def rows(comparisons):
    for name, tests in comparisons[0].intervals.items():
        for test in tests:
            figures = [list(each.intervals[name][test].values()) for each in comparisons]
            value, low, high = np.moveaxis(figures, -1, 0)
            inside = (low[:, None] <= value) & (value <= high[:, None])
            others = inside[~np.eye(len(comparisons), dtype=bool)]
            yield (
                name,
                test,
                f"{value[:, 1].min():.4f} to {value[:, 1].max():.4f}",
                f"{low[:, 1].max():.4f} to {high[:, 1].min():.4f}",
                f"{others.sum()} of {others.size}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--architecture", action="append")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    data, start_s = edfa_jax.read_measurements(options.files), time.process_time()
    comparisons = [
        edfa_jax.compare(data, architectures=options.architecture, spans=0, seed=seed)
        for seed in range(options.seeds)
    ]
    print(f"{data.origin} data: {(time.process_time() - start_s) / options.seeds:.0f} CPU s a seed")
    header = ["architecture", "test", "MSE over seeds", "inside all intervals", "figures inside"]
    print_table(header, rows(comparisons))
    print("Winners:", *(each.winner for each in comparisons))


if __name__ == "__main__":
    main()
