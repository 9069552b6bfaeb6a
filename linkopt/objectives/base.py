"""What every objective has: terms for the solver, figures for the summary, and its own rules."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from linkopt.objectives.wishes import Wishes
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

Figures = dict[str, Any]
"""Each is one number, or one for each draw."""
Linearize = Callable[[], tuple[Float[np.ndarray, " terms"], Float[np.ndarray, "terms variables"]]]
"""Gives the terms at the given launch, and their Jacobian."""


class Goal(Enum):
    """What to do with an objective's terms."""

    RAISE = "maximize the least"
    LEVEL = "minimize the spread"

    @property
    def signs(self) -> Float[np.ndarray, " sides"]:
        """The score is the sum, over these signs, of the least signed term."""
        return np.array([1.0] if self is Goal.RAISE else [1.0, -1.0])

    @property
    def best(self) -> float:
        """No score is higher."""
        return np.inf if self is Goal.RAISE else 0.0

    def score(self, terms: Float[np.ndarray, " terms"]) -> float:
        """Higher is better."""
        return float(terms.min() if self is Goal.RAISE else -np.ptp(terms))


class Attempt(NamedTuple):
    """A local optimum of one objective under some wishes."""

    objective: "Objective"
    wishes: Wishes
    point: Float[np.ndarray, " variables"]
    score: float
    """Minus infinity where no point meets the limits."""
    converged: bool
    gsnr_db: Float[np.ndarray, " channels"]
    prices: Float[np.ndarray, " terms"]
    """How much the score falls when each term is lowered by 1."""
    rivals: tuple["Attempt", ...] = ()
    """Optima that it beat, but which may lose less when they are put on steps."""

    @property
    def feasible(self) -> bool:
        return self.score > -np.inf


class Climb(Protocol):
    """A local search within a link's limits, from an earlier attempt or else from a baseline."""

    def __call__(
        self,
        objective: "Objective",
        wishes: Wishes,
        start: Attempt | None = None,
        *,
        quick: bool = False,
    ) -> Attempt:
        """A `quick` one may leave the settings of a large link where they are."""


@dataclass(frozen=True)
class Objective:
    """A subclass states a `name` and its `terms`, and whatever else differs from these defaults."""

    name: ClassVar[str]
    goal: ClassVar[Goal] = Goal.RAISE
    figures: ClassVar[dict[str, str]] = {}
    """The keys that `summary` may give, and their labels. The last that it gives is judged."""
    per_channel: ClassVar[bool] = True
    """Whether there is a term for each channel, rather than one for all."""
    score_unit: ClassVar[str] = "dB"
    hint: ClassVar[str] = ""
    """Advice for a search that does not converge."""

    def terms(self, spectrum: Spectrum, wishes: Wishes) -> Float[Array, "*terms"]:
        """In dB, or else with a `unit`. Only the channels that count are `lit`."""
        raise NotImplementedError

    def counts(self, spectrum: Spectrum, wishes: Wishes) -> Bool[Array, " terms"]:
        """Which of the terms count."""
        return spectrum.lit if self.per_channel else np.ones(1, bool)

    def summary(self, spectrum: Spectrum, wishes: Wishes) -> Figures:
        """Its figures for any result. Both arguments hold only the channels that count."""
        return {}

    def prepared(self, wishes: Wishes, given: Spectrum) -> tuple["Objective", Wishes]:
        """The objective and the wishes for one search.

        It raises `InputError` if the link does not suit it.
        """
        return self, wishes

    def unit(self, linearize: Linearize, given: Spectrum, wishes: Wishes) -> float:
        """How much of a term is worth one dB of GSNR."""
        return 1.0

    def smoothed(self, wishes: Wishes) -> Wishes:
        """The wishes under which the terms have slopes."""
        return wishes

    def search(self, climb: Climb, wishes: Wishes) -> Attempt:
        """The best attempt, where one local search is not enough."""
        return climb(self, wishes)
