"""A user's own function of the received spectrum, whose least entry is raised."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError
from linkopt.objectives.base import Linearize, Objective
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum
from linkopt.physics.snapshot import Snapshot, take_snapshot

_TYPICAL_DB, _TYPICAL_SLOPE = 20.0, 2.0
"""A GSNR, and the sum of its slopes against all the variables."""
_PROBES_DB = (-30.0, -10.0, -3.0, 3.0, 10.0, 30.0)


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
        if not sizes.any() and not self._is_saturated(given, wishes):
            raise InputError(
                "the objective has no gradient at the given launch, so no search can follow it. "
                "Round its steps off, as `jax.nn.sigmoid` does, or use the objective `throughput`."
            )
        return max(abs(terms).max() / _TYPICAL_DB, sizes.max() / _TYPICAL_SLOPE) or 1.0

    def _call(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, " terms"]:
        assert self.snapshot
        return self.snapshot(wishes.constants, spectrum)

    def _is_saturated(self, given: Spectrum, wishes: Wishes) -> bool:
        """Whether it has a slope at other levels, and is nowhere higher."""

        def score(shift_db: Float[Array, ""]) -> Float[Array, ""]:
            return self._call(_changed(given, lambda _, values: values + shift_db), wishes).min()

        scores, slopes = jax.vmap(jax.value_and_grad(score))(jnp.array([0, *_PROBES_DB]))
        return bool(slopes.any() and scores.max() <= scores[0])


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
