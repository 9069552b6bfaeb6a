"""What every objective has: terms for the solver, and figures for the summary of a result."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.forward import Observations
from linkopt.cascade.link import Link
from linkopt.objectives.modes import Stairs
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum
from linkopt.spec.curves import sample
from linkopt.spec.sections import even_density_db

Figures = dict[str, Any]
"""Figures of a summary by key. Each is one number, or one for each draw."""
Linearize = Callable[[], tuple[Float[np.ndarray, " terms"], Float[np.ndarray, "terms variables"]]]
"""Gives the terms at the given launch, and their Jacobian per `Variable.scale` of each variable."""


class Goal(Enum):
    """What to do with an objective's terms."""

    RAISE = "maximize the least"
    LEVEL = "minimize the spread"

    @property
    def signs(self) -> Float[np.ndarray, " sides"]:
        """The score is the sum, over these signs, of the least of the terms times that sign."""
        return np.array([1.0] if self is Goal.RAISE else [1.0, -1.0])

    @property
    def best(self) -> float:
        """The highest score that is possible."""
        return np.inf if self is Goal.RAISE else 0.0

    def score(self, terms: Float[np.ndarray, " terms"]) -> float:
        """The least term, or minus the spread of the terms. Higher is better."""
        return float(terms.min() if self is Goal.RAISE else -np.ptp(terms))


class Targets(NamedTuple):
    """What objectives read besides the received spectrum. Changing them compiles nothing."""

    counted: Bool[np.ndarray, " channels"]
    """The channels that carry traffic: neither dark nor idle."""
    required_gsnr_db: Float[np.ndarray, " channels"]
    target_shape_db: Float[np.ndarray, " channels"]
    baud_gbd: Float[np.ndarray, " channels"]
    stairs: Stairs
    rounding_db: float = 0.0
    """The GSNR that putting the launch on its steps may cost."""
    softness_db: float = 0.0
    """The width over which each step of the rate against GSNR is rounded off."""
    full_load: Spectrum | None = None
    """Where channels are dark by chance: the expected link's spectrum with all of them lit."""
    constants: tuple[np.ndarray, ...] = ()
    """The arrays that a user's function reads."""
    observations: Observations | None = None
    """The second argument of a user's function, if it takes one."""

    @classmethod
    def of(cls, link: Link) -> "Targets":
        """The targets that a link states."""
        receiver, frequency_thz, baud_gbd = link.receiver, link.frequency_thz, link.baud_gbd
        shape_db = even_density_db(baud_gbd)
        if receiver.target_shape_db is not None:
            shape_db = sample(receiver.target_shape_db, frequency_thz)
        return cls(
            counted=link.loading.counted,
            required_gsnr_db=sample(receiver.required_gsnr_db or 0.0, frequency_thz),
            target_shape_db=shape_db,
            baud_gbd=baud_gbd,
            stairs=Stairs.of(receiver, baud_gbd),
            rounding_db=(link.launch.step_db or 0.0) / 2,
        )

    def of_counted(self) -> "Targets":
        """The targets of the channels that carry traffic, without the other channels."""
        counted = self.counted
        return Targets(
            counted=counted[counted],
            required_gsnr_db=self.required_gsnr_db[counted],
            target_shape_db=self.target_shape_db[counted],
            baud_gbd=self.baud_gbd[counted],
            stairs=Stairs(*(rows[:, counted] for rows in self.stairs)),
        )


@dataclass(frozen=True)
class Objective:
    """A subclass states a `name` and its `terms`, and whatever else differs from these defaults."""

    name: ClassVar[str]
    goal: ClassVar[Goal] = Goal.RAISE
    figures: ClassVar[dict[str, str]] = {}
    """The keys that `summary` may give, and their labels. Results lead with the last one given."""
    per_channel: ClassVar[bool] = True
    """Whether there is a term for each channel, rather than one for all."""
    score_unit: ClassVar[str] = "dB"
    hint: ClassVar[str] = ""
    """Advice for a search that does not converge."""

    @property
    def reads_observations(self) -> bool:
        """Whether it needs `Targets.observations`."""
        return False

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, "*terms"]:
        """The values that the goal applies to. Only the channels with traffic are `lit`."""
        raise NotImplementedError

    def counts(self, spectrum: Spectrum, targets: Targets) -> Bool[Array, " terms"]:
        """Which of the terms count. Those of dark and idle channels do not."""
        return spectrum.lit if self.per_channel else np.ones(1, bool)

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """Its figures for any result. Both arguments hold only the channels with traffic."""
        return {}

    def prepared(self, targets: Targets, given: Spectrum) -> tuple["Objective", Targets]:
        """The objective and the targets for one search. Raises `InputError` for an unfit link."""
        return self, targets

    def term_per_db(self, linearize: Linearize, given: Spectrum, targets: Targets) -> float:
        """How much a term changes with one dB of GSNR. The solvers take terms divided by it."""
        return 1.0

    def smoothed(self, targets: Targets) -> Targets:
        """The targets under which the terms have a gradient."""
        return targets
