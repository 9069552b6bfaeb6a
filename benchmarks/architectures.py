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
from benchmarks import true_results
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
STARTS = ("flat", "sloped", "tilt tuned", "roughly tuned", "tuned")
"""The given launch. Tuning is on the true line, and a rough one is off by 0.03 to 0.5 dB RMS."""
FIGURES = {"flat": ("ripple_db", -1), "min-gsnr": ("min_gsnr_db", 1)}
_KEPT_DB = 1e-4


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
def bench_of(flattened, seed):
    return edfa_jax.Bench(UNITS, flattened=flattened, channels=CHANNELS, seed=seed)


@cache
def trained(architecture, flattened, flat, spectra, seed):
    bench, parts = bench_of(flattened, seed), []
    random, mode = np.random.default_rng(seed), "gain" if flattened else "power"
    for unit in bench.info.units:
        inputs = random_inputs(np.array(bench.info.frequency_thz), spectra, mode, seed=random)
        if flat:
            level_dbm = inputs.total_input_dbm[:, None] - 10 * np.log10(CHANNELS)
            inputs = replace(inputs, input_dbm=level_dbm + 0 * inputs.input_dbm)
        parts.append(replace(bench.measure(inputs, unit, seed=random), noise_figure_db=None))
    data = edfa_jax.Measurements.concatenate(parts)
    return edfa_jax.train(data, architecture=architecture)


@cache
def random_line(number, seed):
    """A true line with its given launch, its objective, and what its models are trained on."""
    random = np.random.default_rng([seed, number])
    (flattened, spans), training = (each[random.integers(3)] for each in (LINES, TRAININGS))
    bench = bench_of(flattened, seed)
    units = random.permutation(bench.info.units)[:spans].tolist()
    truth = line(bench, units, list(random.uniform(-4, 4, spans) + (90 if flattened else 100)))
    elements = [
        e.replace(noise_figure_db=5) if e.type == "amplifier" else e for e in truth.elements
    ]
    truth, objective = truth.replace(elements=elements), list(FIGURES)[number % 2]
    start, position = STARTS[number % len(STARTS)], np.linspace(-1, 1, CHANNELS)
    if start in ("flat", "sloped"):
        launch_dbm = truth.launch_dbm + (start == "sloped") * random.normal() * position
    else:
        best = linkopt.optimize(truth, objective)
        launch_dbm = (
            best.baselines["level_and_tilt"] if start == "tilt tuned" else best
        ).launch_dbm
        if start == "roughly tuned":
            launch_dbm = launch_dbm + random.normal(0, 10 ** random.uniform(-1.5, -0.3), CHANNELS)
    return truth.with_launch(launch_dbm), objective, (flattened, *training)


def true_gain_db(architecture, number, seed):
    """What optimizing one random link truly gains over its given launch; NaN if it is refused."""
    truth, objective, training = random_line(number, seed)
    try:
        best = linkopt.optimize(modeled(truth, trained(architecture, *training, seed)), objective)
    except InputError:
        return np.nan
    key, sign = FIGURES[objective]
    return sign * (true_figures(truth, best.launch_dbm)[key] - true_figures(truth, None)[key])


def print_ripple(options):
    rows = (
        [name, *(true_ripple_db(name, *each, options.seed) for each in true_results.LINES)]
        for name in options.architectures
    )
    show("True ripple after optimizing, dB", ["", "3 unflattened", "10 flattened spans"], rows)


def print_harm(options):
    rows = []
    for name in options.architectures:
        gains_db = np.array([true_gain_db(name, n, options.seed) for n in range(options.links)])
        for index, start in enumerate(STARTS):
            own_db = gains_db[index :: len(STARTS)]
            counts = np.isnan(own_db), abs(own_db) < _KEPT_DB, own_db < -HARM_DB
            gains = np.nanmin(own_db), np.nanmedian(own_db)
            rows.append([name, start, *map(np.sum, counts), *gains])
    header = ["", "launch", "refused", "kept", f"over {HARM_DB} dB worse", "least gain", "median"]
    show(f"{options.links} random links against their given launch, dB", header, rows)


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
