"""A user's own functions of what is observed: an objective to maximize, and constraints to keep.

The numbers that such a function returns, in whatever arrays, are called its entries.
"""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError
from linkopt.cascade.forward import Observations
from linkopt.cascade.programs import run
from linkopt.objectives.base import Linearize, Objective, Targets
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum
from linkopt.physics.snapshot import Snapshot, take_snapshot

_PROBES_DB = np.array([1.0, 3.0, 10.0, 30.0])
"""Solvers expect dB, but an objective may have any unit. To find its scale, the spectrum is moved
by these amounts. Chosen to reach from a typical change to the whole range of a link's GSNR."""
_UNEVEN_SHARE = 0.1
"""How much a change that differs between channels counts, beside one that all share. Chosen small,
since it may only show a steep penalty on ripple."""
_STEEPEST_PER_DB = 10.0
"""An entry that one dB takes most of the way to 0, as it does a low bit error ratio, counts as
changing by at most this many times its size per dB. Chosen as the slope of a ratio near 1e-20."""
_SOLVED_DB, _COARSEST_DB = 5e-4, 5e-3
"""Rounding errors of the objective, in dB. The first is what the solvers' tolerance of 0.002 dB
bears, and the second is the most that still leaves a result good to 0.01 dB."""

Probed = Float[Array, "probes signs terms"]
"""An objective's entries under changed spectra, each moved up and then down. The first probe
changes nothing. The next ones move all channels by `_PROBES_DB`, and the last moves each channel by
1 dB in a random direction."""


def takes_observations(function: Callable[..., Any]) -> bool:
    """Whether a function needs a second argument, which is then the link's `Observations`."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    return False


class TracedFunction(NamedTuple):
    """A user's function, traced by JAX. It is a pytree of the outside arrays that it reads.

    Those arrays reach compiled code as arguments, so a change to one of them is never missed.
    """

    snapshot: Snapshot
    constants: tuple[np.ndarray, ...]

    @classmethod
    def of(
        cls, function: Callable[..., Any], what: str, given: Spectrum, seen: Observations | None
    ) -> "TracedFunction":
        """Trace a function on the given link's arguments. Errors call it `what`."""
        identity = function if isinstance(function, Hashable) else object()
        arguments = (given, seen) if takes_observations(function) else (given,)
        try:
            snapshot, constants = take_snapshot(
                lambda *values: _entries(function(*values), what), identity, *arguments
            )
        except jax.errors.NonConcreteBooleanIndexError as error:
            raise InputError(
                f"{what} picks entries by a mask made from the spectrum, which JAX cannot trace. "
                "Use a NumPy mask or `jnp.where`. Objectives leave dark channels out for you."
            ) from error
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"{what} has no gradient, since JAX cannot trace it. Use `jax.numpy`, and "
                f"`jnp.where` in place of `if`. ({str(error).splitlines()[0]})"
            ) from error
        return cls(snapshot, tuple(constants))

    def __call__(self, spectrum: Spectrum, seen: Observations | None) -> Float[Array, " entries"]:
        """The function's entries, as one flat array."""
        arguments = (spectrum, seen)[: self.snapshot.argument_count]
        return self.snapshot(self.constants, *arguments)

    def reads_no_traffic(
        self, given: Spectrum, seen: Observations | None
    ) -> Bool[np.ndarray, " entries"]:
        """Which entries read dark or idle channels, and no channel that carries traffic."""
        reads_unlit, reads_lit = (
            np.isnan(self(*_with_nan(given, seen, channels)))
            for channels in (~given.lit, given.lit)
        )
        return reads_unlit & ~reads_lit


@dataclass(frozen=True)
class Constraint:
    """A limit of your own, for the `constraints` of `optimize`.

    A bound of 20 or more in size is met within 0.003%. A smaller one is met within 0.0005 and,
    unless it is 0, within 1% too. It holds on the expected link, even where the search is over
    draws. Entries that read only dark or idle channels are left out.

    Attributes:
        function: A JAX function of the received `Spectrum` and, if it has a second argument, of
            the link's `Observations`. It returns one number or an array, in any unit.
        lower: The least that each entry may be, in that unit: one number, or one for each entry.
        upper: The most that each entry may be, in the same form.
        name: What results and errors call it. The default is its place in the list.

    Raises:
        InputError: If `function` is not callable, or neither bound is given.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link, optimize
        >>> span = [Fiber(length_km=100), Amplifier(gain_db=20, noise_figure_db=5)]
        >>> link = Link(Channels(first_thz=193, spacing_ghz=50, count=8), span)
        >>> limit = Constraint(lambda received: received.signal_dbm, upper=-2, name="overload")
        >>> optimize(link, constraints=[limit]).binding
        ['overload: at most -2']
    """

    function: Callable[..., Any]
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if not callable(self.function) or (self.lower is None and self.upper is None):
            raise InputError("a `Constraint` needs a function, and `lower`, `upper` or both.")

    def bounds(self, entries: int) -> Iterator[tuple[int, int, float]]:
        """List the finite bounds.

        Args:
            entries: How many numbers the function returns.

        Yields:
            An entry's index, 1 for an upper bound or -1 for a lower one, and the bound's value.

        Raises:
            InputError: If `lower` or `upper` has another length, or holds NaN.
        """
        for side, stated in ((-1, self.lower), (1, self.upper)):
            values = np.ravel(np.asarray(side * np.inf if stated is None else stated, float))
            if len(values) not in (1, entries) or np.isnan(values).any():
                raise InputError(
                    f"its function gives {entries} value(s). Give `lower` and `upper` as one "
                    "number, or as one for each."
                )
            for entry, value in enumerate(np.resize(values, entries).tolist()):
                if np.isfinite(value):
                    yield entry, side, value


def check_constraints(constraints: Sequence[Constraint] | Constraint) -> Sequence[Constraint]:
    """The user's constraints as a list. Raises `InputError` for anything that is not one."""
    listed = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(each, Constraint) for each in listed):
        raise InputError(
            "give `constraints` as a list of `linkopt.Constraint(function, upper=...)`."
        )
    return listed  # type: ignore[return-value]


@dataclass(frozen=True)
class CustomObjective(Objective):
    """The user's objective, whose least entry is maximized.

    Two of them are equal if their functions trace to the same code, and then compile only once.
    """

    name = "custom"
    score_unit = ""
    hint = "If your objective takes a minimum, return the whole array instead."

    function: Callable[..., Any] = field(compare=False)
    snapshot: Snapshot | None = None

    @property
    def reads_observations(self) -> bool:
        """Whether the function takes the link's `Observations` as a second argument."""
        return takes_observations(self.function)

    def prepared(self, targets: Targets, given: Spectrum) -> tuple[Objective, Targets]:
        """Trace the function, and put the outside arrays that it reads in the targets."""
        traced = TracedFunction.of(self.function, "the objective", given, targets.observations)
        return replace(self, snapshot=traced.snapshot), targets._replace(constants=traced.constants)

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, " terms"]:
        """The function's entries, with the dark channels reading as if they were lit."""
        return self._call(_as_if_lit(spectrum, targets.full_load), targets)

    def counts(self, spectrum: Spectrum, targets: Targets) -> Bool[Array, " terms"]:
        """Which entries count: those that read no dark channel, or all if every one does."""
        if isinstance(spectrum.lit, np.ndarray) and spectrum.lit.all():
            return np.ones(jax.eval_shape(lambda: self._call(spectrum, targets)).shape, bool)

        seen = targets.observations if self.reads_observations else None
        spectrum, seen = _with_nan(spectrum, seen, ~spectrum.lit)
        arguments = jax.lax.stop_gradient((spectrum, targets._replace(observations=seen)))
        clean = ~jnp.isnan(self._call(*arguments))
        return clean | ~clean.any()

    def value(self, spectrum: Spectrum, targets: Targets) -> float:
        """The least of the entries that count, for one received spectrum."""
        return float(run(_least, spectrum, targets, constants=(self,), work=0))

    def term_per_db(self, linearize: Linearize, given: Spectrum, targets: Targets) -> float:
        """How much the entries change with one dB, found by probing the function.

        Raises:
            InputError: If the function is not finite or has no gradient, or rounding hides it.
        """
        terms, jacobian = linearize()
        sizes = np.linalg.norm(jacobian, axis=-1)
        if not np.isfinite(terms).all() or not np.isfinite(sizes).all():
            raise InputError("the objective or its gradient is not finite at the given launch.")
        probed, has_gradient = self.probed(given, targets)
        saturated = has_gradient and probed[:-1].min(-1).max() <= probed[0].min()
        if not sizes.any() and not saturated:
            raise InputError(
                "the objective has no gradient at the given launch, so no search can follow it. "
                "Replace its jumps by smooth transitions, as `jax.nn.sigmoid` does, or use the "
                "objective `throughput`."
            )
        if not sizes.any():
            return 1.0
        if self.reads_observations and (probed == probed[0, 0]).all():
            # It ignores the received spectrum, so the variables' own scales have to serve.
            return float(np.median(sizes[sizes > 0]))
        if (per_db := change_per_db(probed)) is None:
            raise InputError(
                f"the objective is about {abs(probed[0, 0].min()):.3g}, and changes so little with "
                "each dB that rounding hides it from a search. Take the constant out of it."
            )
        return per_db

    def probed(self, spectrum: Spectrum, targets: Targets) -> tuple[Probed, Bool[Array, ""]]:
        """The entries around a spectrum, and whether the least has a gradient anywhere there."""
        return jax.device_get(run(_probe, spectrum, targets, constants=(self,), work=0))

    def _call(self, spectrum: Spectrum, targets: Targets) -> Float[Array, " terms"]:
        """The traced function's entries for a spectrum, with nothing filled in."""
        assert self.snapshot
        return TracedFunction(self.snapshot, targets.constants)(spectrum, targets.observations)


def _least(objective: CustomObjective, spectrum: Spectrum, targets: Targets) -> Float[Array, ""]:
    """The least of the objective's entries that count."""
    terms = objective.terms(spectrum, targets)
    return jnp.where(objective.counts(spectrum, targets), terms, jnp.inf).min()


def _probe(
    objective: CustomObjective, given: Spectrum, targets: Targets
) -> tuple[Probed, Bool[Array, ""]]:
    """The entries under changed spectra, and whether the least has a gradient under any shift."""
    random, counts = np.random.default_rng(0), objective.counts(given, targets)
    signs = {name: random.choice([-1.0, 1.0], len(given.lit)) for name in given._fields}

    def least(even_db: Array, uneven_db: Array) -> tuple[Array, Array]:
        spectrum = _changed(given, lambda name, db: db + even_db + uneven_db * signs[name])
        entries = jnp.where(counts, objective.terms(spectrum, targets), jnp.inf)
        return entries.min(), entries

    shifts_db = np.array([[0, *_PROBES_DB, 0], [0, *0 * _PROBES_DB, 1]])[..., None] * [1, -1]
    gradients, entries = jax.vmap(jax.vmap(jax.grad(least, has_aux=True)))(*shifts_db)
    return entries, gradients[:-1].any()


def change_per_db(probed: Probed) -> float | None:
    """How much a typical entry changes with one dB, or None if rounding hides that change.

    It is a median, so that neither constant entries nor a few steep ones decide it.
    """
    entries, size = probed[0, 0], abs(probed[0, 0].min())
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(abs(probed[1:] - entries), posinf=0)
    per_db = changes[:-1].max(1) / _PROBES_DB[: len(changes) - 1, None]
    near = np.maximum(changes[0].min(0), _UNEVEN_SHARE * changes[[0, -1]].max((0, 1)))
    lesser = changes[0].min(0)
    steep = (lesser > abs(entries) / 2) & (changes[0].max(0) > _STEEPEST_PER_DB * lesser)
    near = np.where(steep, np.minimum(near, _STEEPEST_PER_DB * lesser), near)
    rounding = float(np.spacing(size))
    for each in (near, *per_db):  # Wider probes are for a function that has nearly leveled off.
        typical = float(np.quantile(each[each > 0], 0.5, method="lower")) if each.any() else 0.0
        if typical * _COARSEST_DB > rounding:
            return max(typical, rounding / _SOLVED_DB)
    return None


def _entries(answer: Any, what: str) -> Float[Array, " terms"]:
    """What a function returned, which may be several arrays of any shapes, as one flat array."""
    parts = [jnp.ravel(jnp.asarray(part, float)) for part in jax.tree.leaves(answer)]
    if not sum(part.size for part in parts):
        raise InputError(f"{what} gave no number. Check its `return` and its indices.")
    return jnp.concatenate(parts)


def _changed(spectrum: Spectrum, change: Callable[[str, Array], Array]) -> Spectrum:
    """The spectrum with `change(name, values)` in place of each of its fields in dB."""
    names = (name for name in spectrum._fields if name != "lit")
    return spectrum._replace(**{name: change(name, getattr(spectrum, name)) for name in names})


def _with_nan(
    spectrum: Spectrum, seen: Observations | None, channels: Bool[Array, " channels"]
) -> tuple[Spectrum, Observations | None]:
    """A function's arguments with NaN on some channels, which shows the entries that read those."""

    def marked(_: str, values: Array) -> Array:
        return jnp.where(jnp.broadcast_to(channels, values.shape), jnp.nan, values)

    if seen is not None:
        seen = seen._replace(
            launch_dbm=marked("launch_dbm", seen.launch_dbm),
            received=_changed(seen.received, marked),
            along=_changed(seen.along, marked),
        )
    return _changed(spectrum, marked), seen


def _as_if_lit(spectrum: Spectrum, full_load: Spectrum | None) -> Spectrum:
    """The spectrum with plausible values on its dark channels, which a sum or a mean may read.

    A dark channel reads its value at full load, moved as the lit ones moved on average. With no
    `full_load`, it reads the mean of the lit ones.
    """

    def fill(name: str, values: Array) -> Array:
        usual = 0 if full_load is None else getattr(full_load, name)
        known = spectrum.lit & jnp.isfinite(values)
        shift = jnp.where(known, values - usual, 0).sum() / jnp.maximum(known.sum(), 1)
        return jnp.where(spectrum.lit, values, usual + shift)

    return _changed(spectrum, fill)
