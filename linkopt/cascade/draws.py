"""Plausible versions of a link: other units, model errors, channel loadings and aged spans."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from edfa_jax.errors import InputError
from linkopt.cascade.line import BySlot, Line
from linkopt.cascade.link import Link
from linkopt.cascade.programs import run
from linkopt.elements.block import Lottery
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.physics.light import Spectrum

_AT_ONCE = 64
"""Draws are made and run in groups of this size, which bounds memory."""
_MAX_VALUES = 1_000_000
"""Draws times stages times channels in one group."""
_SEED_STRIDE = 7919


class Draws(NamedTuple):
    """What differs between the versions. Leaves have a leading axis over the draws."""

    fields: BySlot
    """For `Line.replaced`."""
    lit: Bool[Array, "draws channels"]


def is_uncertain(link: Link) -> bool:
    """Whether the link has unknown units, or is to cope with aging or with partial loads."""
    unknown = any(site.element.is_unknown(site) for site in link.sites)
    return unknown or link.robust.aging_db > 0 or link.robust.min_load < 1


def draw(link: Link, count: int, seed: int, *, conditions: bool = True) -> Draws:
    """Draw the amplifiers and, with `conditions`, the aging and the loading."""
    random, seeds = np.random.default_rng(seed), itertools.count(seed, _SEED_STRIDE)
    lottery = Lottery(count, seeds, random, link.robust if conditions else None)
    fields = link.layout.fields(lambda stack: stack.block.draw(stack.runs, lottery), axis=1)
    loading = link.loading
    lit, channels = np.tile(loading.lit, (count, 1)), loading.counted.sum()
    if conditions:
        load = random.uniform(link.robust.min_load, 1, (count, 1))
        rank = random.permuted(np.tile(np.arange(channels), (count, 1)), axis=1)
        lit[:, loading.counted] = (rank < load * channels) | loading.fixed[loading.counted]
    return to_device(Draws(fields, lit))


def groups(link: Link, count: int, seed: int, *, conditions: bool = True) -> Iterator[Draws]:
    """At least `count` draws, in groups of one size."""
    size = max(1, min(count, _AT_ONCE, _MAX_VALUES // (link.layout.size * len(link.frequency_thz))))
    for own_seed in np.random.default_rng(seed).integers(2**30, size=-(-count // size)).tolist():
        yield draw(link, size, own_seed, conditions=conditions)


def send(line: Line, launch_dbm: PerChannel, one: Draws) -> Spectrum:
    """What arrives in one draw."""
    return line.replaced(one.fields).send(launch_dbm, one.lit)[0]


_spectra = jax.vmap(send, (None, None, 0))


def sample_link(
    link: Link, launch_dbm: Any = None, *, count: int = 256, seed: int = 0, conditions: bool = True
) -> Spectrum:
    """Received spectra of `count` plausible versions of the link, as (count, channels).

    The amplifiers are drawn from their models' uncertainty, with one error for a whole make.
    With `conditions`, aging and loading are drawn as `link.robust` states.
    """
    if count < 1:
        raise InputError("`count` must be at least 1.")
    link = link if launch_dbm is None else link.with_launch(launch_dbm)
    parts = [
        jax.device_get(run(_spectra, link.layout.line, link.launch_dbm, draws))
        for draws in groups(link, count, seed, conditions=conditions)
    ]
    return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)
