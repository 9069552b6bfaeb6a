"""Plausible versions of a link: other units, model errors, channel loadings and aged spans."""

import itertools
from collections.abc import Callable
from functools import partial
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

_AT_ONCE = 128
"""Draws are run in groups of this size, which bounds memory."""
_MAX_VALUES = 20_000_000
"""Draws times stages times channels that are held at once."""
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
    if count * _values(link) > _MAX_VALUES:
        raise InputError(
            f"{link.where('[robust]')}: {count} draws of so long a link need too much memory. "
            "Lower `draws`, or optimize the expected link alone with `--nominal`."
        )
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


def _values(link: Link) -> int:
    return link.layout.size * len(link.frequency_thz)


def over_draws(
    function: Callable[[Spectrum], Any], line: Line, draws: Draws, launch_dbm: PerChannel
) -> Any:
    """A function of the received spectrum, for every draw."""

    def run(one: Draws) -> Any:
        return function(line.replaced(one.fields).send(launch_dbm, one.lit)[0])

    if len(draws.lit) <= _AT_ONCE:
        return jax.vmap(run)(draws)
    return jax.lax.map(run, draws, batch_size=_AT_ONCE)


_spectra = partial(over_draws, lambda spectrum: spectrum)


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
    size = max(1, min(count, _AT_ONCE, _MAX_VALUES // 10 // _values(link)))
    parts = []
    for part_seed in np.random.default_rng(seed).integers(2**30, size=-(-count // size)).tolist():
        draws = draw(link, size, part_seed, conditions=conditions)
        parts.append(jax.device_get(run(_spectra, link.layout.line, draws, link.launch_dbm)))
    return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)
