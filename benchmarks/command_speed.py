"""Every command and its Python call, on small and large simulated inputs drawn from a seed.

Those of `WARMED` run twice and the second run counts, so compiled code is at hand. Memory is the
command's. `compare` has one split of 3 to 1, which is a quarter of the work of its four folds;
on the large input it runs only as a command.
"""

import contextlib
import tempfile
import warnings

import numpy as np

import edfa_jax
import linkopt
from benchmarks.random_links import uneven_link
from benchmarks.timing import run_command, timed
from edfa_jax.errors import InputWarning
from edfa_jax.terminal import print_table
from edfa_jax.workflows.inventory import take_inventory

SIZES = {"small": (20, 3), "large": (2000, 20)}
"""Spectra for each of three units, and spans."""
WARMED = ("simulate", "evaluate a link", "optimize", "calibrate")
"""The jobs that spend most of a first run compiling."""


def jobs(spectra, spans, seed):
    """Write the inputs here. Gives each job's name, command line and Python call."""
    random = np.random.default_rng(seed)
    bench = edfa_jax.Bench(flattened=True, seed=seed)
    data = edfa_jax.simulate(bench, spectra, seed=seed)
    edfa_jax.write_measurements(data, "bench.csv")
    test = edfa_jax.folds(data, 4, seed) == 0
    edfa_jax.write_measurements(data[~test], "learn.csv")
    edfa_jax.write_measurements(data[test], "test.csv")
    model = edfa_jax.train(data)
    model.save("amp.safetensors")
    link = uneven_link(random, spans, learned=True)
    linkopt.save(link, "link.toml")
    launches_dbm = link.launch_dbm + random.normal(0, 0.5, (3, 96))
    read_dbm = link.propagate(launches_dbm).total_dbm - 0.5
    field = edfa_jax.Measurements.from_arrays(link.frequency_thz, launches_dbm, read_dbm)
    edfa_jax.write_measurements(field, "field.csv")
    optimum = linkopt.optimize(link)
    both = "amp.safetensors bench.csv"
    return {
        "simulate": (
            f"edfa simulate --flattened --spectra {spectra} -o out.csv",
            lambda: edfa_jax.simulate(bench, spectra),
        ),
        "read": (None, lambda: edfa_jax.read_measurements("bench.csv")),
        "inspect": ("edfa inspect bench.csv", lambda: take_inventory(data, edfa_jax.screen(data))),
        "train": ("edfa train bench.csv -o out.safetensors", lambda: edfa_jax.train(data)),
        "adapt": (f"edfa adapt {both} -o new.safetensors", lambda: edfa_jax.adapt(model, data)),
        "predict": (f"edfa predict {both} -o new.csv", lambda: edfa_jax.predict(model, data)),
        "evaluate a model": (f"edfa evaluate {both}", lambda: edfa_jax.evaluate(model, data)),
        "compare": (
            "edfa compare learn.csv --test test.csv",
            lambda: edfa_jax.compare(data[~test], test=data[test]),
        ),
        "evaluate a link": ("linkopt evaluate link.toml", lambda: linkopt.evaluate(link.replace())),
        "optimize": ("linkopt optimize link.toml", lambda: linkopt.optimize(link.replace())),
        "calibrate": (
            "linkopt calibrate link.toml field.csv -o out.toml",
            lambda: linkopt.calibrate(link, field),
        ),
        "report": ("linkopt optimize link.toml -o out", lambda: linkopt.report_html(optimum)),
    }


def time_jobs(size, seed):
    warnings.simplefilter("ignore", InputWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, (line, call) in jobs(*SIZES[size], seed).items():
            runs = range(2 if name in WARMED else 1)
            in_python = (name, size) != ("compare", "large")
            call_s = [f"{timed(call)[0]:.3f}" for _ in runs][-1] if in_python else ""
            command_s, peak_mb = [run_command(line, folder) for _ in runs][-1] if line else (0, 0)
            command = (f"{command_s:.2f}", f"{peak_mb:.0f}") if line else ("", "")
            yield name, size, call_s, *command


def print_jobs(seed=0):
    for size in SIZES:
        print_table(
            ("job", "input", "Python, s", "command, s", "peak, MB"), [*time_jobs(size, seed)]
        )
        print(flush=True)


if __name__ == "__main__":
    print_jobs()
