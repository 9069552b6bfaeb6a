"""A problem's pure function, from a point to every number that a term or a limit reads.

It is compiled with its forward derivatives for few variables, and in reverse mode for many.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.units import to_db, to_linear
from linkopt.cascade.layout import Layout
from linkopt.elements.block import Readings
from linkopt.objectives.base import Objective
from linkopt.objectives.registry import built_in_terms
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.search.variables import Movable

Outputs = Float[Array, " outputs"]
Measure = Callable[..., Outputs]
"""`measure` for one objective, compiled. Derivatives of it need not trace the line again."""
Pullback = Callable[[Outputs], tuple[Float[Array, " variables"]]]


class Setup(NamedTuple):
    """The arrays of a link, as a search needs them."""

    movable: Movable
    lit: Bool[Array, " channels"]


Arguments = tuple[Setup, Int[Array, ""], Wishes]
"""Those of `measure`, between the objective and the point."""


class Rows(NamedTuple):
    """Where each number lies among the outputs of `measure`."""

    total_launch: int
    signal: Int[np.ndarray, " channels"]
    gsnr: Int[np.ndarray, " channels"]
    readings: dict[tuple[int, str], int]
    """The first row of each reading of each slot."""
    terms: int

    @classmethod
    def of(cls, layout: Layout, readings: Sequence[Readings]) -> "Rows":
        """`readings` are those of any launch. Only their names and ranks count."""
        signal, gsnr = 1 + np.arange(2 * layout.grid.channel_count).reshape(2, -1)
        starts, row = {}, int(gsnr[-1]) + 1
        for slot, name, _ in _scalars(readings):
            starts[slot, name] = row
            row += layout.size * layout.stacks[slot].width
        return cls(0, signal, gsnr, starts, row)


def _scalars(readings: Sequence[Readings]) -> list[tuple[int, str, Array]]:
    """The readings that have one number for each element."""
    slots = enumerate(sorted(seen.items()) for seen in readings)
    return [(slot, name, rows) for slot, seen in slots for name, rows in seen if rows.ndim == 1]


def measure(
    own: Objective | None,
    setup: Setup,
    index: Int[Array, ""],
    wishes: Wishes,
    point: Float[Array, " variables"],
) -> Outputs:
    """The objective is `own`, or else the built-in one of that `index`."""
    line, launch_dbm = setup.movable.at(point)
    spectrum, kept = line.unclamped().send(launch_dbm, setup.lit, lambda _, readings: readings)
    spectrum = spectrum._replace(lit=wishes.counted)
    terms = own.terms(spectrum, wishes) if own else built_in_terms(index, spectrum, wishes)
    total_dbm = to_db((to_linear(launch_dbm) * setup.lit).sum(keepdims=True))
    readings = (rows for *_, rows in _scalars(kept))
    received = (spectrum.signal_dbm, spectrum.gsnr_db)
    return jnp.concatenate([total_dbm, *received, *readings, jnp.ravel(terms)])


def push(
    measured: Measure,
    arguments: Arguments,
    point: Float[Array, " variables"],
    directions: Float[Array, "directions variables"] | None,
) -> Float[Array, "1+directions outputs"]:
    """The outputs, and below them their slopes along each direction, or else each variable."""
    directions = jnp.eye(len(point)) if directions is None else directions

    def along(direction: Array) -> tuple[Outputs, Outputs]:
        return jax.jvp(partial(measured, *arguments), (point,), (direction,))

    values, slopes = jax.vmap(along, out_axes=(None, 0))(directions)
    return jnp.concatenate([values[None], slopes])


def record(own: Objective | None, arguments: Arguments, point: Array) -> tuple[Outputs, Pullback]:
    """The outputs, and what `pull` needs."""
    return jax.vjp(partial(measure, own, *arguments), point)


def pull(pullback: Pullback, weights: Float[Array, "*sums outputs"]) -> Float[Array, "..."]:
    """The slopes of weighted sums of the outputs."""
    return (pullback if weights.ndim == 1 else jax.vmap(pullback))(weights)[0]
