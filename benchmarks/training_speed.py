"""Training beside PyTorch, on 16,000 simulated spectra of one booster. Compiling is included.
Times are CPU time.

PyTorch is no dependency: uv run --with torch python -m benchmarks.training_speed
With the argument `fleets`, it times ever larger fleets instead.
"""

import importlib.util
import resource
import sys
import time
import warnings
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
from flax import traverse_util

import edfa_jax
from benchmarks.timing import Row, print_rows
from edfa_jax.errors import InputWarning
from edfa_jax.models import descent
from edfa_jax.models.paper import fitting as paper
from edfa_jax.progress import Task


def timed(work):
    """CPU seconds with nothing compiled yet, and what the work gives."""
    jax.clear_caches()
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def torch_descend(params, arrays, rows):
    """The same network, start, batches, optimizer and rates, with PyTorch's fused Adam."""
    import torch

    layers = [torch.nn.Linear(*layer["kernel"].shape) for layer in params.values()]
    for layer, start in zip(layers, params.values(), strict=True):
        layer.weight.data = torch.tensor(start["kernel"].T.copy())
        layer.bias.data = torch.tensor(start["bias"])
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    inputs, targets_db, _ = map(torch.tensor, arrays)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    rates = optax.cosine_decay_schedule(paper.LEARNING_RATE, len(rows))(np.arange(len(rows)))
    began = time.process_time()
    for batch, rate in zip(torch.tensor(rows), rates.tolist(), strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(network(inputs[batch]), targets_db[batch]).backward()
        optimizer.step()
    seconds = time.process_time() - began
    trained = {
        name: {"kernel": layer.weight.detach().numpy().T, "bias": layer.bias.detach().numpy()}
        for name, layer in zip(params, layers, strict=True)
    }
    return seconds, trained


def measure(seed=0, spectra=16_000):
    if not importlib.util.find_spec("torch"):
        print("PyTorch is not installed, so training is not compared with it.")
        return
    warnings.simplefilter("ignore", InputWarning)
    jax.config.update("jax_enable_compilation_cache", False)
    data = edfa_jax.simulate(edfa_jax.Bench(units=1, channels=83, seed=seed), spectra, seed=seed)
    learns = paper.split(data, seed)
    training, test = replace(data[learns], noise_figure_db=None), data[~learns]

    shell = edfa_jax.train(training[:3], architecture="paper")
    random, examples = np.random.default_rng(seed), paper.PaperExamples(training, shell.info)
    rows = descent.batches(len(training), paper.step_count(len(training)), paper.BATCH, random)
    params = jax.device_get(paper.initial_params(83, seed))
    torch_s, theirs = torch_descend(params, examples.arrays, rows)
    ours_s, ours = timed(lambda: paper.descend(params, examples, rows, Task("Training"))[0])

    def held_out_db2(params):
        layers = traverse_util.flatten_dict(examples.unscale(params), sep=".")
        return edfa_jax.evaluate(replace(shell, arrays=shell.arrays | layers), test).mse_db2

    goal_db2 = held_out_db2(theirs)
    work = (
        f"The paper's network, {len(rows)} steps (MSE {held_out_db2(ours):.4f} and {goal_db2:.4f})"
    )
    yield Row.faster(work, ours_s, torch_s, 2, "PyTorch")

    for name, target in (("physics", 10), ("mlp", 5)):
        spent_s = 0
        for count in (8, 32, 128, 512, len(training)):
            seconds, model = timed(partial(edfa_jax.train, training[:count], architecture=name))
            spent_s += seconds
            if edfa_jax.evaluate(model, test).mse_db2 <= goal_db2:
                work = f"`{name}` to that error, which takes {count} spectra"
                yield Row.faster(work, spent_s, torch_s, target, "PyTorch")
                break
    seconds, model = timed(lambda: edfa_jax.train(training))
    work = f"Default model on all the spectra (MSE {edfa_jax.evaluate(model, test).mse_db2:.4f})"
    yield Row.faster(work, seconds, torch_s, 10, "PyTorch")


def measure_fleets(seed=0, spectra=12):
    """Training time against the number of units. It is linear if each unit takes no longer."""
    each_s = None
    for units in (32, 128, 256):
        data = edfa_jax.simulate(edfa_jax.Bench(units, seed=seed), spectra, seed=seed)
        seconds = timed(partial(edfa_jax.train, data))[0]
        each_s = each_s or seconds / units
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        work = f"{units} units of {spectra} spectra, against 32 scaled up ({peak_gb:.2f} GB)"
        yield Row.within(work, seconds, units * each_s, 1.2)


if __name__ == "__main__":
    print_rows(measure_fleets() if "fleets" in sys.argv else measure())
