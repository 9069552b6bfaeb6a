"""A Flax module of your own: trained, saved, put in a link, and fine-tuned through the cascade.

All data is simulated. Once registered, `edfa_jax.compare(data, architectures=["tiny", "mlp"])`
takes it too.

    python examples/own_model.py
"""

import tempfile
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax

import edfa_jax
import linkopt


class Tiny(nn.Module):
    """From one drive to the shape of the gain, in dB. The control loop then sets its level."""

    @nn.compact
    def __call__(self, inputs: edfa_jax.Inputs):
        hidden = nn.tanh(nn.Dense(16)(inputs.summary))
        weights = nn.Dense(len(inputs.curves), kernel_init=nn.initializers.zeros)(hidden)
        holes = self.param("holes", nn.initializers.zeros, (len(inputs.local),))
        return weights @ inputs.curves + holes @ inputs.local


edfa_jax.register("tiny", Tiny(), steps=1000)

bench = edfa_jax.Bench(3, flattened=True, channels=24)
model = edfa_jax.train(edfa_jax.simulate(bench, 40), architecture="tiny")
print(f"Held-out MAE: {model.info.held_out['mae_db']:.3f} dB")
with tempfile.TemporaryDirectory() as folder:  # The file holds weights, and no code.
    model.save(Path(folder) / "tiny.safetensors")
    model = edfa_jax.load(Path(folder) / "tiny.safetensors")


def line_of(make):
    span = [linkopt.Fiber(length_km=90), linkopt.Amplifier(model=make, gain_db=18)]
    channels = linkopt.Channels(frequency_thz=bench.info.frequency_thz)
    return linkopt.Link(channels, linkopt.repeat(span, units=bench.info.units))


# Installed, the same units burn deeper spectral holes. Only the far end can be read.
link, installed = line_of(model), line_of(edfa_jax.Bench(3, flattened=True, hole_burning=4))
launches_dbm = 1 + np.random.default_rng(0).normal(0, 0.7, (48, 24)).cumsum(1).clip(-6, 4)
read_dbm = np.array([installed.propagate(launch_dbm).total_dbm for launch_dbm in launches_dbm])


def mse_db2(weights, rows):
    def far_end_dbm(launch_dbm):
        return link.propagate(launch_dbm, parameters={"models": {"model": weights}}).total_dbm

    return ((jax.vmap(far_end_dbm)(launches_dbm[rows]) - read_dbm[rows]) ** 2).mean()


@jax.jit
def step(weights, state):
    updates, state = optimizer.update(jax.grad(mse_db2)(weights, slice(32)), state)
    return optax.apply_updates(weights, updates), state, mse_db2(weights, slice(32, None))


optimizer, weights = optax.adam(0.01), {"network": model.params["network"]}
state, held_out_db2 = optimizer.init(weights), []
for _ in range(100):
    weights, state, error_db2 = step(weights, state)
    held_out_db2.append(error_db2)
print(
    f"Far end, RMS: {held_out_db2[0] ** 0.5:.3f} dB, and {held_out_db2[-1] ** 0.5:.3f} once tuned"
)

tuned = model.with_params(weights)  # It saves, predicts and optimizes like any other model.
