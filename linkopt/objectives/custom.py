"""A user's own function of the received spectrum, whose least entry is raised."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError
from linkopt.cascade.programs import run
from linkopt.objectives.base import Linearize, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum
from linkopt.physics.snapshot import Snapshot, take_snapshot

_PROBES_DB = np.array([1.0, 3.0, 10.0, 30.0])
_UNEVEN_SHARE = 0.1
"""Of what an uneven change does, which may only show a steep penalty beside the aim."""
_SOLVED_DB, _COARSEST_DB = 5e-4, 5e-3
"""The rounding error that a search tolerates, and the most that is let pass as that."""

Probed = Float[Array, "probes signs terms"]
"""The entries as given, with all values moved by each of `_PROBES_DB`, and moved unevenly by 1."""


@dataclass(frozen=True)
class Custom(Objective):
    """It compares by what the function computes now, which finds its compiled code."""

    name = "custom"
    score_unit = ""
    hint = "If your objective takes a minimum, return the whole array instead."

    function: Callable[[Spectrum], Any] = field(compare=False)
    snapshot: Snapshot | None = None

    def prepared(self, wishes: Wishes, given: Spectrum) -> tuple[Objective, Wishes]:
        function = self.function
        identity = function if isinstance(function, Hashable) else object()
        try:
            snapshot, constants = take_snapshot(
                lambda spectrum: _entries(function(spectrum)), identity, given
            )
        except jax.errors.NonConcreteBooleanIndexError as error:
            raise InputError(
                "the objective picks entries by a mask made from the spectrum, which JAX cannot "
                "trace. Use a NumPy mask or `jnp.where`. Dark channels are left out for you."
            ) from error
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "the objective has no gradient, since JAX cannot trace it. Use `jax.numpy`, and "
                f"`jnp.where` in place of `if`. ({str(error).splitlines()[0]})"
            ) from error
        return replace(self, snapshot=snapshot), wishes._replace(constants=tuple(constants))

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " terms"]:
        return self._call(_as_if_lit(spectrum, wishes.full_load), wishes)

    def counts(self, spectrum: Spectrum, wishes: Wishes) -> Bool[Array, " terms"]:
        """The entries that read no dark channel, or all of them if every one does."""
        if isinstance(spectrum.lit, np.ndarray) and spectrum.lit.all():
            return np.ones(jax.eval_shape(lambda: self._call(spectrum, wishes)).shape, bool)
        probe = _changed(spectrum, lambda _, values: jnp.where(spectrum.lit, values, jnp.nan))
        clean = ~jnp.isnan(self._call(jax.lax.stop_gradient(probe), wishes))
        return clean | ~clean.any()

    def unit(self, linearize: Linearize, given: Spectrum, wishes: Wishes) -> float:
        terms, slopes = linearize()
        sizes = abs(slopes).sum(-1)
        if not np.isfinite(terms).all() or not np.isfinite(sizes).all():
            raise InputError("the objective or its gradient is not finite at the given launch.")
        probed, sloped = jax.device_get(run(_probe, given, wishes, constants=(self,)))
        saturated = sloped and probed[:-1].min(-1).max() <= probed[0].min()
        if not sizes.any() and not saturated:
            raise InputError(
                "the objective has no gradient at the given launch, so no search can follow it. "
                "Round its steps off, as `jax.nn.sigmoid` does, or use the objective `throughput`."
            )
        return _unit(probed) if sizes.any() else 1.0

    def _call(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " terms"]:
        assert self.snapshot
        return self.snapshot(wishes.constants, spectrum)


def _probe(objective: Custom, given: Spectrum, wishes: Wishes) -> tuple[Probed, Bool[Array, ""]]:
    """The entries when the spectrum is changed, and whether the least ever has a slope."""
    random, counts = np.random.default_rng(0), objective.counts(given, wishes)
    signs = {name: random.choice([-1.0, 1.0], len(given.lit)) for name in Spectrum._fields}

    def least(even_db: Array, uneven_db: Array) -> tuple[Array, Array]:
        spectrum = _changed(given, lambda name, db: db + even_db + uneven_db * signs[name])
        entries = jnp.where(counts, objective.terms(spectrum, wishes), jnp.inf)
        return entries.min(), entries

    shifts_db = np.array([[0, *_PROBES_DB, 0], [0, *0 * _PROBES_DB, 1]])[..., None] * [1, -1]
    slopes, entries = jax.vmap(jax.vmap(jax.grad(least, has_aux=True)))(*shifts_db)
    return entries, slopes[:-1].any()


def _unit(probed: Probed) -> float:
    """What one dB does to a typical entry. Neither a constant nor a few steep entries count."""
    entries, size = probed[0, 0], abs(probed[0, 0].min())
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(abs(probed[1:] - entries), posinf=0)
    per_db = changes[:-1].max(1) / _PROBES_DB[:, None]
    near = np.maximum(changes[0].min(0), _UNEVEN_SHARE * changes[[0, -1]].max((0, 1)))
    rounding = float(np.spacing(size))
    for units in (near, *per_db):  # Wider probes are for a function that has nearly leveled off.
        unit = float(np.quantile(units[units > 0], 0.5, method="lower")) if units.any() else 0.0
        if unit * _COARSEST_DB > rounding:
            return max(unit, rounding / _SOLVED_DB)
    raise InputError(
        f"the objective is about {size:.3g} but moves by only {per_db.max():.3g} for each dB, "
        "which rounding hides from a search. Take the constant out of it."
    )


def _entries(answer: Any) -> Float[Array, " terms"]:
    """What the function gave, which may be several arrays of any shapes, end to end."""
    parts = [jnp.ravel(jnp.asarray(part, float)) for part in jax.tree.leaves(answer)]
    if not sum(part.size for part in parts):
        raise InputError("the objective gave no number. Check its `return` and its indices.")
    return jnp.concatenate(parts)


def _changed(spectrum: Spectrum, change: Callable[[str, Array], Array]) -> Spectrum:
    names = (name for name in Spectrum._fields if name != "lit")
    return spectrum._replace(**{name: change(name, getattr(spectrum, name)) for name in names})


def _as_if_lit(spectrum: Spectrum, full_load: Spectrum | None) -> Spectrum:
    """Dark channels read their value at full load, moved as the lit ones moved on average.

    Channels that are never lit read the mean of the others.
    """

    def fill(name: str, values: Array) -> Array:
        usual = 0 if full_load is None else getattr(full_load, name)
        known = spectrum.lit & jnp.isfinite(values)
        shift = jnp.where(known, values - usual, 0).sum() / jnp.maximum(known.sum(), 1)
        return jnp.where(spectrum.lit, values, usual + shift)

    return _changed(spectrum, fill)
