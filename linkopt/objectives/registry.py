"""The built-in objectives together: choosing one, compiling them all, and every one's figures."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError, suggest
from linkopt.objectives import NAMES
from linkopt.objectives.base import Objective
from linkopt.objectives.custom import Custom
from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

OBJECTIVES: dict[str, Objective] = {
    name: import_module(f"linkopt.objectives.{name.replace('-', '_')}").OBJECTIVE for name in NAMES
}
FIGURES = {key: label for one in OBJECTIVES.values() for key, label in one.figures.items()}
"""The label of every figure that a summary may hold."""
_NOISELESS_DB = 200.0


def choose_objective(objective: str | Callable[[Spectrum], Any]) -> Objective:
    """A built-in objective by name, or the user's function, whose least value is maximized."""
    if callable(objective):
        return Custom(objective)
    name = str(objective).lower().replace("_", "-")
    if name not in OBJECTIVES:
        raise InputError(f"unknown objective `{objective}`. {suggest(name, OBJECTIVES)}")
    return OBJECTIVES[name]


def built_in_terms(
    index: Int[Array, ""], spectrum: Spectrum, wishes: Wishes
) -> Float[Array, " channels"]:
    """The terms of one of `OBJECTIVES`, chosen at run time so that they share compiled code.

    A single term is repeated for every channel.
    """
    # The objectives that are not chosen would turn an infinite ratio into slopes of NaN.
    osnr_db, gsnr_db = (
        jnp.minimum(db, _NOISELESS_DB) for db in (spectrum.osnr_db, spectrum.gsnr_db)
    )
    spectrum = spectrum._replace(osnr_db=osnr_db, gsnr_db=gsnr_db)
    terms = (objective.terms(spectrum, wishes) for objective in OBJECTIVES.values())
    return jax.lax.select_n(index, *jnp.broadcast_arrays(*terms))


def figures(spectrum: Spectrum, wishes: Wishes) -> dict[str, Float[np.ndarray, "*draws"]]:
    """What every objective makes of received spectra, over the channels that count."""
    spectrum = Spectrum(*(np.asarray(values, float)[..., wishes.counted] for values in spectrum))
    wishes = wishes.of_counted()
    with np.errstate(invalid="ignore"):  # Noise that is absent reads as infinite.
        found = [objective.summary(spectrum, wishes) for objective in OBJECTIVES.values()]
    return {key: value for summary in found for key, value in summary.items()}
