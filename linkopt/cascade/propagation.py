"""Sending the launch that a link states, and keeping all that is seen along the line."""

from typing import Any, NamedTuple

import jax
import numpy as np

from linkopt.cascade.forward import ForwardModel
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled
from linkopt.elements.block import Readings
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.light import Spectrum


class Propagation(NamedTuple):
    """What a link's own launch gives, as NumPy arrays.

    Attributes:
        received: The spectrum at the receiver, (channels,).
        along: The spectrum after each element, (elements, channels).
        readings: Each element's readings, by name.
        scattered: The noise of scattering over the received signal, (channels,).
    """

    received: Spectrum
    along: Spectrum
    readings: list[Readings]
    scattered: PerChannel


def propagate_given(link: Link) -> Propagation:
    """Send the launch and the load that the link states, and keep what each element reads."""
    model = link.forward_model(extras=("along", "details"), padded=True)
    program = compiled(_outputs, model.shape)
    outputs = program(model, link.launch_dbm, link.loading.lit, work=link.layout.work)
    received, along, details, scattered = jax.tree.map(np.asarray, outputs)
    positions = range(len(link.elements))
    readings = [link.padded_layout.readings(details, position) for position in positions]
    along = Spectrum(*(rows[: len(positions)] for rows in along))
    return Propagation(received, along, readings, link.grid.on_channels(scattered))


def _outputs(model: ForwardModel, launch_dbm: PerChannel, lit: Array) -> tuple[Any, ...]:
    """What `propagate_given` keeps of the forward model's outputs. It is compiled."""
    outputs = model(None, launch_dbm, lit)
    seen = outputs.observations
    return seen.received, seen.along, outputs.details, outputs.light.scattered
