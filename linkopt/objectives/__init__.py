"""What an optimizer can aim for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError, suggest
from edfa_jax.units import namespace, to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.physics.light import Spectrum
from linkopt.spec.parts import sample


class Goal(Enum):
    """What to do with an objective's terms."""

    RAISE = "maximize the least"
    LEVEL = "minimize the spread"

    def score(self, terms: np.ndarray) -> float:
        """Higher is better."""
        return float(terms.min() if self is Goal.RAISE else -np.ptp(terms))


class Wishes(NamedTuple):
    """The link's numbers that objectives depend on, per channel."""

    required_gsnr_db: Any
    target_shape_db: Any
    baud_gbd: Any

    @classmethod
    def of(cls, link: Link) -> "Wishes":
        required_db = sample(link.receiver.required_gsnr_db or 0.0, link.frequency_thz)
        shape_db = sample(link.receiver.target_shape_db, link.frequency_thz)
        return cls(required_db, shape_db, link.baud_gbd)


class Objective(NamedTuple):
    """Terms of the received spectrum in dB, and what to do with them."""

    name: str
    terms: Callable[[Spectrum, Wishes], Any]
    goal: Goal


def capacity_tbps(gsnr_db: Any, baud_gbd: Any) -> Any:
    """Each channel's Shannon capacity in two polarizations."""
    return 2e-3 * baud_gbd * namespace(gsnr_db).log2(1 + to_linear(gsnr_db))


def _margin_db(spectrum: Spectrum, wishes: Wishes) -> Any:
    return spectrum.gsnr_db - wishes.required_gsnr_db


def _capacity_db(spectrum: Spectrum, wishes: Wishes) -> Any:
    """Capacity, scaled to move as GSNR does: the mean of 1 + GSNR in dB."""
    total_tbps = jnp.where(spectrum.lit, capacity_tbps(spectrum.gsnr_db, wishes.baud_gbd), 0).sum()
    return to_db(2.0) * total_tbps / (2e-3 * (wishes.baud_gbd * spectrum.lit).sum())


def _shape_error_db(spectrum: Spectrum, wishes: Wishes) -> Any:
    return spectrum.signal_dbm - wishes.target_shape_db


def _osnr_db(spectrum: Spectrum, _: Wishes) -> Any:
    return spectrum.osnr_db


OBJECTIVES = {
    objective.name: objective
    for objective in (
        Objective("min-gsnr", _margin_db, Goal.RAISE),
        Objective("capacity", _capacity_db, Goal.RAISE),
        Objective("flat", _shape_error_db, Goal.LEVEL),
        Objective("equal-osnr", _osnr_db, Goal.LEVEL),
    )
}
CUSTOM = "custom"


def built_in_terms(index: Any, spectrum: Spectrum, wishes: Wishes) -> Any:
    """The terms of one of `OBJECTIVES`, chosen at run time so that they share compiled code.

    Capacity's single term is repeated for every channel.
    """
    terms = (objective.terms(spectrum, wishes) for objective in OBJECTIVES.values())
    return jax.lax.select_n(index, *jnp.broadcast_arrays(*terms))


@dataclass(frozen=True)
class _Custom:
    """A user's function. It compares by that function, so that `jit` finds its compiled code."""

    function: Callable[[Spectrum], Any]

    def __call__(self, spectrum: Spectrum, _: Wishes) -> Any:
        return self.function(spectrum)


def choose_objective(objective: str | Callable[[Spectrum], Any]) -> Objective:
    """A built-in objective by name, or the user's function, whose least value is maximized."""
    if callable(objective):
        function = objective if isinstance(objective, Hashable) else partial(objective)
        return Objective(CUSTOM, _Custom(function), Goal.RAISE)
    name = str(objective).lower().replace("_", "-")
    if name not in OBJECTIVES:
        raise InputError(f"unknown objective `{objective}`. {suggest(name, OBJECTIVES)}")
    return OBJECTIVES[name]


def natural_unit(terms: np.ndarray, slopes: np.ndarray) -> float:
    """How much of a user's objective is worth about as much as one dB of GSNR."""
    return max(abs(terms).max() / 20, abs(slopes).sum(-1).max() / 2) or 1.0
