"""Plausible versions of a link: other units, model errors, channel loadings and aged spans."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError, located
from edfa_jax.progress import counted
from edfa_jax.threads import one_thread
from linkopt.cascade.link import Link
from linkopt.cascade.loop import BySlot, Line
from linkopt.cascade.posterior import NEAR
from linkopt.cascade.programs import run
from linkopt.elements.block import Lottery
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.physics.light import Spectrum

_AT_ONCE = 64
"""Draws are made and run in groups of this size, which bounds memory."""
_MAX_VALUES = 800_000
"""Draws times stages times channels in one group."""
_SEED_STRIDE = 7919


class Draws(NamedTuple):
    """What differs between the versions. Leaves have a leading axis over the draws."""

    fields: BySlot
    """For `Line.replaced`."""
    lit: Bool[Array, "draws channels"]
    shift: tuple[Float[Array, "draws offsets"], BySlot, BySlot] | None = None
    """In a calibrated link: the arguments of `Line.shifted`, and the numbers that it needs."""


def is_uncertain(link: Link) -> bool:
    """Whether the link is calibrated, has unknown units, or must cope with aging or part loads."""
    unknown = link.posterior is not None or any(
        context.element.is_unknown(context) for context in link.contexts
    )
    return unknown or link.robust.aging_db > 0 or link.robust.min_load < 1


def draw(link: Link, count: int, seed: int, *, conditions: bool = True) -> Draws:
    """Draw the amplifiers and, with `conditions`, the aging and the loading."""
    seeds: Iterator[int] = itertools.count(seed, _SEED_STRIDE)
    random = np.random.default_rng(seed)
    if link.posterior:  # Its models were fitted together with it, so all take the same blend.
        seeds, random = itertools.repeat(seed), np.random.default_rng(seed + _SEED_STRIDE)
    lottery = Lottery(count, seeds, random, link.robust if conditions else None)
    fields = link.layout.fields(lambda stack: stack.block.draw(stack.runs, lottery), axis=1)
    loading = link.loading
    lit, channels = np.tile(loading.lit, (count, 1)), loading.counted.sum()
    if conditions:
        load = random.uniform(link.robust.min_load, 1, (count, 1))
        rank = random.permuted(np.tile(np.arange(channels), (count, 1)), axis=1)
        lit[:, loading.counted] = (rank < load * channels) | loading.fixed[loading.counted]
    return to_device(Draws(fields, lit, _shift(link, count, seed)))


def _shift(link: Link, count: int, seed: int) -> tuple[Array, BySlot, BySlot] | None:
    if link.posterior is None:
        return None
    with located(link.where()):
        offsets, indices = link.posterior.offsets(link.contexts, count, seed)
    wiring = link.layout.wires(indices), [slot.numbers for slot in link.layout.shiftable_line.slots]
    wires, numbers = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), wiring)
    return offsets, wires, numbers


def groups(link: Link, count: int, seed: int, *, conditions: bool = True) -> Iterator[Draws]:
    """At least `count` draws, in groups of one size."""
    size = max(1, min(count, _AT_ONCE, _MAX_VALUES // (link.layout.size * len(link.frequency_thz))))
    seeds = np.random.default_rng(seed).integers(2**30, size=-(-count // size)).tolist()
    for own_seed in counted("Groups of draws", seeds, len(seeds)):
        with one_thread():
            group = draw(link, size, own_seed, conditions=conditions)
        yield group


def send(line: Line, launch_dbm: PerChannel, one: Draws) -> Spectrum:
    """What arrives in one draw."""
    if one.shift is None:
        return line.replaced(one.fields).send(launch_dbm, one.lit)[0]
    offsets, wires, numbers = one.shift
    pairs = zip(line.slots, numbers, strict=True)
    line = line._replace(slots=tuple(x._replace(numbers=x.numbers or own) for x, own in pairs))

    def part_way(share: Array) -> Spectrum:
        def moved(best: Any, drawn: Any) -> Any:
            """A field that the line lacks is a condition, such as aging, and holds in full."""
            between = partial(jax.tree.map, lambda a, b: a + share * (b - a))
            return drawn if best is None else between(best, drawn)

        fields = [
            {name: moved(getattr(slot.block, name), value) for name, value in own.items()}
            for slot, own in zip(line.slots, one.fields, strict=True)
        ]
        return line.shifted(share * offsets, wires).replaced(fields).send(launch_dbm, one.lit)[0]

    def carried_on(pair: Array) -> Array:
        ends = jnp.where(jnp.isfinite(pair), pair, 0)
        return pair[0] + (ends[1] - ends[0]) / NEAR

    *figures, lit = jax.vmap(part_way)(jnp.array([0, NEAR]))
    return Spectrum._make([*map(carried_on, figures), lit[0]])


_spectra = jax.vmap(send, (None, None, 0))


def sample_link(
    link: Link,
    launch_dbm: Any = None,
    *,
    lit: Any = True,
    count: int = 256,
    seed: int = 0,
    conditions: bool = True,
) -> Spectrum:
    """Received spectra of `count` plausible versions of the link, as (count, channels).

    The amplifiers are drawn from their models' uncertainty, with one error for a whole make, and a
    calibrated link from what its fit left unknown. With `conditions`, aging and loading are drawn
    as `link.robust` states. A channel is dark where `lit` is false, or where its launch is NaN.
    """
    if count < 1:
        raise InputError("`count` must be at least 1.")
    if isinstance(launch_dbm, np.ndarray | list | jax.Array):
        lit = np.logical_and(lit, ~np.isnan(launch_dbm))
        launch_dbm = np.where(lit, launch_dbm, 0)
    link = link if launch_dbm is None else link.with_launch(launch_dbm)
    parts = []
    for draws in groups(link, count, seed, conditions=conditions):
        draws = draws._replace(lit=np.logical_and(draws.lit, lit))
        parts.append(jax.device_get(run(_spectra, link.layout.line, link.launch_dbm, draws)))
    drawn = jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)
    return link.posterior.scattered(drawn, link.frequency_thz, seed) if link.posterior else drawn
