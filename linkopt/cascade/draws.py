"""Plausible versions of a link: other units, model errors, channel loadings and aged spans."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError
from linkopt.amplifier import stack_families
from linkopt.cascade.line import (
    FIBER,
    SLOTS,
    Line,
    Offsets,
    amplifiers_by_stage,
    to_device,
    transmit,
)
from linkopt.cascade.link import Link
from linkopt.cascade.programs import run
from linkopt.elements import Fiber
from linkopt.physics.light import Spectrum

_AT_ONCE = 128
"""Draws are run in groups of this size, which bounds memory."""
_MAX_VALUES = 20_000_000
"""Draws times stages times channels that are held at once."""


class Draws(NamedTuple):
    """What differs between the versions. Leaves have a leading axis over the draws."""

    terms: tuple[Any, ...]
    """For each family of amplifiers."""
    aging_db: Any
    lit: Any


def is_uncertain(link: Link) -> bool:
    """Whether the link has unknown units, or is to cope with aging or with partial loads."""
    unknown = (make and element.unit_of(make) is None for _, element, make in link.amplifiers)
    return any(unknown) or link.robust.aging_db > 0 or link.robust.min_load < 1


def draw(link: Link, count: int, seed: int, *, conditions: bool = True) -> Draws:
    """Draw the amplifiers and, with `conditions`, the aging and the loading."""
    if count * _values(link) > _MAX_VALUES:
        raise InputError(
            f"{link.where('[robust]')}: {count} draws of so long a link need too much memory. "
            "Lower `draws`, or optimize the expected link alone with `--nominal`."
        )
    stages, channels = link.line.size, len(link.frequency_thz)
    amplifiers = amplifiers_by_stage(link.elements, link.makes)
    _, members = stack_families(amplifiers, stages, link.frequency_thz, count, seed)
    aging_db, lit = np.zeros((count, stages)), np.ones((count, channels), bool)
    if conditions:
        random = np.random.default_rng(seed)
        spans = link.places[[isinstance(element, Fiber) for element in link.elements]] // SLOTS
        aging_db[:, spans] = random.uniform(0, link.robust.aging_db, (count, len(spans)))
        load = random.uniform(link.robust.min_load, 1, (count, 1))
        rank = random.permuted(np.tile(np.arange(channels), (count, 1)), axis=1)
        lit = (rank < load * channels) | link.fixed
    return to_device(Draws(tuple(member.terms for member in members), aging_db, lit))


def _values(link: Link) -> int:
    return link.line.size * len(link.frequency_thz)


def over_draws(
    function: Callable[[Spectrum], Any], line: Line, draws: Draws, launch_dbm: Any, offsets: Offsets
) -> Any:
    """A function of the received spectrum, for every draw."""

    def run(one: Draws) -> Any:
        members = zip(line.stages.members, one.terms, strict=True)
        stages = line.stages._replace(members=tuple(m._replace(terms=t) for m, t in members))
        loss_db = jnp.zeros((len(one.aging_db), SLOTS, 1)).at[:, FIBER, 0].set(one.aging_db)
        aged = offsets._replace(loss_db=loss_db)
        return function(transmit(line._replace(stages=stages), launch_dbm, one.lit, aged)[0])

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
        parts.append(jax.device_get(run(_spectra, link.line, draws, link.launch_dbm, Offsets())))
    return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)
