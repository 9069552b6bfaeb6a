"""What each architecture truly delivers through the optimizer. Every figure is simulated.

python -m benchmarks.architectures [ripple] [harm] [--seed N] [--links 50]
"""

import argparse
import warnings
from dataclasses import replace
from functools import cache

import numpy as np

import edfa_jax
import linkopt
from benchmarks.true_results import SPECTRA, line, modeled, show, true_figures
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models import registry
from edfa_jax.simulator.inputs import random_inputs

HARM_DB = 0.1
CHANNELS, UNITS = 24, 4
LINES = ((True, 1), (True, 4), (False, 3))
"""Whether the amplifiers are flattened, and how many there are."""
TRAININGS = ((False, 100), (False, 12), (True, 30))
"""Whether every training spectrum is flat, and how many each unit has."""


def true_ripple_db(architecture, spans, flattened, seed):
    bench = edfa_jax.Bench(spans, flattened=flattened, seed=seed)
    model = edfa_jax.train(edfa_jax.simulate(bench, SPECTRA, seed=seed), architecture=architecture)
    truth = line(bench, bench.info.units)
    try:
        launch_dbm = linkopt.optimize(modeled(truth, model), "flat").launch_dbm
    except InputError:
        return "refused"
    return true_figures(truth, launch_dbm)["ripple_db"]


@cache
def trained(architecture, flattened, flat, spectra, seed):
    bench, parts = edfa_jax.Bench(UNITS, flattened=flattened, channels=CHANNELS, seed=seed), []
    random, mode = np.random.default_rng(seed), "gain" if flattened else "power"
    for unit in bench.info.units:
        inputs = random_inputs(np.array(bench.info.frequency_thz), spectra, mode, seed=random)
        if flat:
            level_dbm = inputs.total_input_dbm[:, None] - 10 * np.log10(CHANNELS)
            inputs = replace(inputs, input_dbm=level_dbm + 0 * inputs.input_dbm)
        parts.append(replace(bench.measure(inputs, unit, seed=random), noise_figure_db=None))
    data = edfa_jax.Measurements.concatenate(parts)
    return bench, edfa_jax.train(data, architecture=architecture)


def true_gain_db(architecture, number, seed):
    """What optimizing one random link truly gains over its given launch; NaN if it is refused."""
    random = np.random.default_rng([seed, number])
    (flattened, spans), training = (each[random.integers(3)] for each in (LINES, TRAININGS))
    bench, model = trained(architecture, flattened, *training, seed)
    units = random.permutation(bench.info.units)[:spans].tolist()
    truth = line(bench, units, list(random.uniform(-4, 4, spans) + (90 if flattened else 100)))
    slope_db = random.choice([0, 1]) * random.normal() * np.linspace(-1, 1, CHANNELS)
    elements = [
        e.replace(noise_figure_db=5) if e.type == "amplifier" else e for e in truth.elements
    ]
    truth = truth.replace(elements=elements).with_launch(truth.launch_dbm + slope_db)
    objective, key, sign = (("flat", "ripple_db", -1), ("min-gsnr", "min_gsnr_db", 1))[number % 2]
    try:
        launch_dbm = linkopt.optimize(modeled(truth, model), objective).launch_dbm
    except InputError:
        return np.nan
    return sign * (true_figures(truth, launch_dbm)[key] - true_figures(truth, None)[key])


def print_ripple(options):
    lines = (3, False), (10, True)
    rows = (
        [name, *(true_ripple_db(name, *each, options.seed) for each in lines)]
        for name in options.architectures
    )
    show("True ripple after optimizing, dB", ["", "3 unflattened", "10 flattened spans"], rows)


def print_harm(options):
    rows = []
    for name in options.architectures:
        gains_db = np.array([true_gain_db(name, n, options.seed) for n in range(options.links)])
        answered_db = gains_db[~np.isnan(gains_db)]
        counts = len(gains_db) - len(answered_db), (answered_db < -HARM_DB).sum()
        rows.append([name, *counts, min(answered_db, default=0.0), np.median(answered_db)])
    header = ["", "refused", f"over {HARM_DB} dB worse", "least gain, dB", "median gain, dB"]
    show(f"{options.links} random links against their given launch", header, rows)


PARTS = {"ripple": print_ripple, "harm": print_harm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--architectures", nargs="+", default=registry.names())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--links", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    for name in options.parts:
        PARTS[name](options)


if __name__ == "__main__":
    main()
