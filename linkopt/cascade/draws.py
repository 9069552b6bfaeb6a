"""Plausible versions of a link: other units, model errors, channel loadings and aged spans.

One `Sampler` gives all the random numbers of a group of draws, so the errors of a calibration's
models and of its losses go together as they were fitted.
"""

from collections.abc import Callable, Collection, Generator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError, located
from edfa_jax.inference.sampling import Sampler
from edfa_jax.progress import counted
from edfa_jax.threads import one_thread
from edfa_jax.units import to_linear
from linkopt.cascade.forward import Extra, ForwardModel, Observations
from linkopt.cascade.layout import Layout
from linkopt.cascade.link import Link
from linkopt.cascade.loop import ByColumn
from linkopt.cascade.parameters import ParameterVector
from linkopt.cascade.posterior import LINEAR_SHARE
from linkopt.cascade.programs import run
from linkopt.physics.arrays import Array, PerChannel, backend, to_device
from linkopt.physics.light import Spectrum

_GROUP_DRAWS = 64
"""The most draws that are made and run together. It is chosen to make a call's overhead small."""
_GROUP_VALUES = 800_000
"""The most draws times stages times channels in such a group. It is chosen to keep the largest
link under about 2 GB.
"""


class Draws(NamedTuple):
    """What differs between the versions of a link. Arrays have a leading axis over the draws.

    Attributes:
        fields: The amplifiers' terms and the spans' aging, for `ForwardModel.with_fields`.
        lit: Which channels are on.
        offsets: In a calibrated link, the errors of the elements' numbers. Otherwise None.
        scatter_db: In a calibrated link, if asked for: the line's drift and the monitor's noise.
        receiver_db: In a calibrated link, the error of the transceivers' noise, if that was fitted.
    """

    fields: ByColumn
    lit: Bool[Array, "draws channels"]
    offsets: Float[Array, "draws offsets"] | None
    scatter_db: Float[Array, "draws 2 channels"] | None
    receiver_db: Float[Array, "draws channels"] | None = None


class ModelPerDraw(NamedTuple):
    """A link's forward model that also takes one draw, and gives that version's observations.

    Attributes:
        model: The forward model of the link as it is stated.
        error_indices: In a calibrated link, the index in `Draws.offsets` of each number's error.
    """

    model: ForwardModel
    error_indices: ByColumn | None

    @classmethod
    def of(
        cls,
        link: Link,
        vector: ParameterVector | None = None,
        extras: Collection[Extra] = (),
        layout: Layout | None = None,
    ) -> "ModelPerDraw":
        """Build it for a link, with the link's own layout unless another is given.

        `vector` and `extras` are those of `Link.forward_model`.
        """
        build: Any = (
            partial(ForwardModel.of, layout, link.contexts_by_id) if layout else link.forward_model
        )
        model = build(vector, extras)
        if link.posterior is None:
            return cls(model, None)
        with located(link.where()):
            uncertain = build(link.posterior.vector(link.contexts_by_id), ())
        return cls(replace(model, cascade=uncertain.cascade), uncertain.offset_indices)

    def __call__(self, offsets: Array | None, launch_dbm: PerChannel, draw: Draws) -> Observations:
        """What is observed in one draw. `offsets` are those that the forward model takes."""
        shifted = self._replace(model=self.model.shifted(offsets))
        if draw.offsets is None:
            return shifted.model.with_fields(draw.fields)(None, launch_dbm, draw.lit).observations
        seen = to_first_order(
            lambda share: shifted.part_way(draw, share)(None, launch_dbm, draw.lit).observations
        )
        if draw.scatter_db is None:
            return seen
        drift_db, noise_db = draw.scatter_db * draw.lit[None]
        signal_dbm, total_dbm = seen.received.signal_dbm, seen.received.total_dbm
        received = seen.received._replace(
            signal_dbm=signal_dbm + drift_db, total_dbm=total_dbm + drift_db + noise_db
        )
        return seen._replace(received=received)

    def part_way(self, draw: Draws, share: Array | float) -> ForwardModel:
        """The model at some share of the way from the best fit to a draw of its error."""
        model = self.model

        def moved(best: Any, drawn: Any) -> Any:
            """A field at `share` of the way from its best value to its drawn one.

            A field that has no best value is a condition, such as aging, and holds in full.
            """
            between = partial(jax.tree.map, lambda a, b: a + share * (b - a))
            return drawn if best is None else between(best, drawn)

        fields = [
            {name: moved(getattr(column.block, name), value) for name, value in own.items()}
            for column, own in zip(model.cascade.columns, draw.fields, strict=True)
        ]
        if draw.offsets is not None and self.error_indices is not None:
            errors = jnp.append(share * draw.offsets, 0)
            model = replace(model, cascade=model.cascade.shifted(errors, self.error_indices))
        if draw.receiver_db is not None:
            noise = model.cascade.receiver_noise.at[1].multiply(to_linear(share * draw.receiver_db))
            model = replace(model, cascade=model.cascade._replace(receiver_noise=noise))
        return model.with_fields(fields)


def to_first_order(part_way: Callable[[Array], Any], mapped: Any = jax.vmap) -> Any:
    """What is seen under a whole drawn error, given a function of the share of it that acts.

    A calibration's errors hold only to first order. So a small share of them is sent through the
    link, and its effect is scaled up. `mapped` makes the function take several shares.
    """
    return jax.tree.map(_extrapolated, mapped(part_way)(jnp.array([0, LINEAR_SHARE])))


def _extrapolated(pair: Array) -> Array:
    """Extrapolate linearly to a whole drawn error, from a value at none and at `LINEAR_SHARE` of
    it.
    """
    if pair.dtype == bool:
        return pair[0]
    ends = jnp.where(jnp.isfinite(pair), pair, 0)
    return pair[0] + (ends[1] - ends[0]) / LINEAR_SHARE


def is_uncertain(link: Link) -> bool:
    """Whether the link is calibrated, has unknown units, or must cope with aging or part loads."""
    unknown = any(context.element.is_unknown(context) for context in link.contexts)
    conditions = link.robust.aging_db > 0 or link.robust.min_load < 1
    return unknown or conditions or link.posterior is not None


def draw_groups(
    link: Link, count: int, seed: int, *, conditions: bool = True, scatter: bool = False
) -> Generator[Draws, None, None]:
    """At least `count` draws, in groups of one size.

    Args:
        link: The link whose models and posterior are drawn.
        count: How many draws are needed.
        seed: The same seed gives the same draws.
        conditions: Whether aging and loading are drawn too, as `link.robust` states them.
        scatter: Whether a calibrated link's drift and monitor noise are drawn too.
    """
    fitting = _GROUP_VALUES // (link.layout.stage_count * len(link.frequency_thz))
    size = max(1, min(count, _GROUP_DRAWS, fitting))
    seeds = np.random.default_rng(seed).integers(2**30, size=-(-count // size)).tolist()
    for own_seed in counted("Groups of draws", seeds, len(seeds)):
        sampler = Sampler(size, own_seed, joint=link.posterior is not None)
        with one_thread():
            group = draw_group(link, link.layout, sampler, conditions, scatter)
        yield to_device(group)


def draw_group(
    link: Link, layout: Layout, sampler: Sampler, conditions: bool = False, scatter: bool = False
) -> Draws:
    """One group of draws, laid out by `layout`. The flags are those of `draw_groups`."""
    robust = link.robust if conditions else None
    fields = layout.fields(
        lambda stack: stack.block.draw_fields(stack.runs, sampler, robust), axis=1
    )
    lit = np.tile(link.loading.lit, (sampler.count, 1))
    if conditions:
        traffic, least = link.loading.counted, link.robust.min_load
        lit[:, traffic] = draw_loads(sampler.rng, sampler.count, least, link.loading.fixed[traffic])
    if link.posterior is None:
        return Draws(fields, lit, None, None)
    offsets = link.posterior.draw_offsets(link.contexts_by_id, sampler)
    scatter_db = link.posterior.draw_scatter_db(link.frequency_thz, sampler) if scatter else None
    receiver_db = link.posterior.draw_receiver_db(link.frequency_thz, sampler)
    return Draws(fields, lit, offsets, scatter_db, receiver_db)


def draw_loads(
    rng: np.random.Generator, count: int, min_load: float, fixed: Bool[np.ndarray, " traffic"]
) -> Bool[np.ndarray, "draws traffic"]:
    """Which channels or lightpaths are lit in each draw: a random share, and the fixed ones."""
    share = rng.uniform(min_load, 1, (count, 1))
    rank = rng.permuted(np.tile(np.arange(len(fixed)), (count, 1)), axis=1)
    return (rank < share * len(fixed)) | fixed


def sample_link(
    link: Link,
    launch_dbm: Any = None,
    *,
    lit: Any = True,
    count: int = 256,
    seed: int = 0,
    conditions: bool = True,
) -> Spectrum:
    """The received spectra of plausible versions of a link.

    The amplifiers are drawn from their models' uncertainty, with one error for a whole make, and a
    calibrated link from what its fit left unknown. The launch and `lit` may be traced, so it works
    under `jax.jit`, `jax.grad` and `jax.vmap`. The draws depend on `seed` alone.

    Args:
        link: The link.
        launch_dbm: One power, or one for each channel, in dBm. NaN is a dark channel. The default
            is the link's own launch.
        lit: Which channels are on, (channels,).
        count: How many versions to draw.
        seed: The same seed gives the same versions.
        conditions: Whether aging and loading are drawn too, as `link.robust` states them.

    Returns:
        A spectrum whose arrays are (count, channels).

    Raises:
        InputError: If `count` is under 1, `seed` is traced, or the launch is not one launch of
            these channels.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link, Robust
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> link = Link(Channels(frequency_thz=[193.0, 193.1]), span, robust=Robust(aging_db=1))
        >>> sample_link(link, count=8).gsnr_db.shape
        (8, 2)
    """
    if count < 1:
        raise InputError("`count` must be at least 1.")
    if isinstance(seed, jax.core.Tracer):
        raise InputError("`seed` cannot be traced. Give a plain integer.")
    if not isinstance(seed, int | np.integer | jax.Array) or np.ndim(seed) or seed < 0:
        raise InputError("`seed` must be one whole number, 0 or more.")
    lit = link.check_channels("lit", lit, np.True_)
    for name, value in (("launch_dbm", launch_dbm), ("lit", lit)):
        if isinstance(value, np.ndarray | list | jax.Array) and np.ndim(value) > 1:
            raise InputError(
                f"`{name}` has the shape {np.shape(value)}, but `sample_link` takes one launch. "
                "For several, use `jax.vmap`."
            )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((launch_dbm, lit))):
        launch_dbm = link.check_channels("launch_dbm", launch_dbm, link.launch_dbm)
    else:
        if isinstance(launch_dbm, np.ndarray | list | jax.Array):
            # What stands on a dark channel need not be a possible launch.
            launch_dbm = np.where(lit, link.check_channels("launch_dbm", launch_dbm, 0.0), 0.0)
        link = link if launch_dbm is None else link.with_launch(launch_dbm)
        launch_dbm = link.launch_dbm
    model, parts = ModelPerDraw.of(link), []
    for draws in draw_groups(link, count, int(seed), conditions=conditions, scatter=True):
        part = run(_received, model, launch_dbm, lit, draws, work=len(draws.lit) * link.layout.work)
        parts.append(part if isinstance(part.lit, jax.core.Tracer) else jax.device_get(part))
    return jax.tree.map(lambda *rows: backend(rows).concatenate(rows)[:count], *parts)


def _received(model: ModelPerDraw, launch_dbm: Array, lit: Array, draws: Draws) -> Spectrum:
    """The received spectrum of each draw in a group."""
    launch_dbm = jnp.broadcast_to(launch_dbm, draws.lit.shape[1:])
    lit = jnp.broadcast_to(lit, launch_dbm.shape) & (launch_dbm > -jnp.inf)

    def received(draw: Draws) -> Spectrum:
        return model(None, launch_dbm, draw._replace(lit=draw.lit & lit)).received

    return jax.vmap(received)(draws)
