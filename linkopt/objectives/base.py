"""What every objective has: terms for the solver, and figures for the summary of a result.

The terms are an array, such as each channel's GSNR. An objective's `Goal` turns them into the one
score that a search maximizes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.forward import Observations
from linkopt.cascade.link import Link
from linkopt.objectives.modes import Needs, RateTable
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum
from linkopt.spec.curves import sample
from linkopt.spec.sections import even_density_db

Figures = dict[str, Any]
"""Figures of a summary by key. Each is one number, or one for each draw."""
Linearize = Callable[[], tuple[Float[np.ndarray, " terms"], Float[np.ndarray, "terms variables"]]]
"""Gives the terms at the given launch, and their Jacobian by the variables over their scales."""


class Goal(Enum):
    """How an objective's terms make its score."""

    MAX_MIN = "maximize the least"
    MIN_SPREAD = "minimize the spread"

    @property
    def signs(self) -> Float[np.ndarray, " sides"]:
        """The signs that write both goals alike: the score sums min(sign * terms) over them."""
        return np.array([1.0] if self is Goal.MAX_MIN else [1.0, -1.0])

    @property
    def best(self) -> float:
        """The highest score that is possible."""
        return np.inf if self is Goal.MAX_MIN else 0.0

    def score(self, terms: Float[np.ndarray, " terms"]) -> float:
        """The least term, or minus the spread of the terms. Higher is better."""
        return float(terms.min() if self is Goal.MAX_MIN else -np.ptp(terms))


class Targets(NamedTuple):
    """What objectives read besides the received spectrum. Changing them compiles nothing.

    Attributes:
        counted: The channels that carry traffic: neither dark nor idle.
        required_gsnr_db, target_shape_db, baud_gbd: What the link states for each channel.
        rate_table: The modes that each channel may run.
        mode: The needs of the mode that each channel is to run. `required_gsnr_db` goes with them.
        launch_dbm: The launch that the link states.
        rounding_db: The GSNR that putting the launch on its steps may cost.
        softness_db: The width over which each step of the rate against GSNR is rounded off.
        full_load: Where channels are dark by chance, the expected spectrum with all of them lit.
        constants: The arrays that a user's function reads from outside its arguments.
        observations: The second argument of a user's function, if it takes one.
    """

    counted: Bool[np.ndarray, " channels"]
    required_gsnr_db: Float[np.ndarray, " channels"]
    target_shape_db: Float[np.ndarray, " channels"]
    baud_gbd: Float[np.ndarray, " channels"]
    rate_table: RateTable
    mode: Needs
    launch_dbm: Float[np.ndarray, " channels"]
    rounding_db: float = 0.0
    softness_db: float = 0.0
    full_load: Spectrum | None = None
    constants: tuple[np.ndarray, ...] = ()
    observations: Observations | None = None

    @classmethod
    def of(cls, link: Link) -> "Targets":
        """The targets that a link states.

        Each channel is to run its least demanding mode, unless the link requires a GSNR itself.

        Args:
            link: The link.
        """
        receiver, frequency_thz, baud_gbd = link.receiver, link.frequency_thz, link.baud_gbd
        shape_db = even_density_db(baud_gbd)
        if receiver.target_shape_db is not None:
            shape_db = sample(receiver.target_shape_db, frequency_thz)
        table = RateTable.of(link)
        by_modes = bool(receiver.modes) and receiver.required_gsnr_db is None
        mode = table.picked(np.where(by_modes, table.least_demanding, -1))
        return cls(
            counted=link.loading.counted,
            required_gsnr_db=sample(receiver.required_gsnr_db or 0.0, frequency_thz)
            + mode.required_db,
            target_shape_db=shape_db,
            baud_gbd=baud_gbd,
            rate_table=table,
            mode=mode,
            launch_dbm=link.launch_dbm,
            rounding_db=(link.launch.step_db or 0.0) / 2,
        )

    @property
    def by_modes(self) -> bool:
        """Whether the margin is that of modes, rather than above a stated GSNR or none."""
        return bool(self.mode.required_db.any())

    def keeping_modes_that_work(self, given: Spectrum) -> "Targets":
        """The targets in which each channel is to run the mode that has the most margin now.

        A channel on which every mode breaks a limit stays with its least demanding one.

        Args:
            given: What the link's own launch delivers.
        """
        if not self.by_modes:
            return self
        table = self.rate_table
        margins_db = table.margins_db(given.gsnr_db, given.signal_dbm, self.launch_dbm)
        works = margins_db.max(0) > -np.inf
        mode = table.picked(np.where(works, margins_db.argmax(0), table.least_demanding))
        return self._replace(mode=mode, required_gsnr_db=mode.required_db)

    def without_mode(self) -> "Targets":
        """The targets with no mode asked of any channel, for a search that chooses the modes."""
        return self._replace(
            mode=self.rate_table.picked(np.full(len(self.counted), -1)),
            required_gsnr_db=self.required_gsnr_db - self.mode.required_db,
        )

    def of_counted(self) -> "Targets":
        """The targets of the channels that carry traffic, without the other channels."""
        per_channel = self[: self._fields.index("rounding_db")]
        return Targets(*jax.tree.map(lambda values: values[..., self.counted], per_channel))


@dataclass(frozen=True)
class Objective:
    """Something that `optimize` can maximize.

    A subclass states a `name` and its `terms`, and whatever else differs from these defaults.
    """

    name: ClassVar[str]
    """What `optimize` and the commands call it."""
    goal: ClassVar[Goal] = Goal.MAX_MIN
    figures: ClassVar[dict[str, str]] = {}
    """The keys that `summary` may give, with their labels. Reports lead with the last one."""
    per_channel: ClassVar[bool] = True
    """Whether there is a term for each channel, rather than one for all."""
    score_unit: ClassVar[str] = "dB"
    """The unit in which a search over draws reports its score."""
    hint: ClassVar[str] = ""
    """Advice for a search that does not converge."""

    @property
    def reads_observations(self) -> bool:
        """Whether it needs `Targets.observations`."""
        return False

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, "*terms"]:
        """The values that the goal applies to, as a pure JAX function.

        Args:
            spectrum: What is received, (channels,). Only the channels with traffic are `lit`.
            targets: What the link asks for, such as each channel's required GSNR.
        """
        raise NotImplementedError

    def counts(self, spectrum: Spectrum, targets: Targets) -> Bool[Array, " terms"]:
        """Which of the terms count. Those of dark and idle channels do not."""
        return spectrum.lit if self.per_channel else np.ones(1, bool)

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """This objective's figures for a result's summary, whichever objective was optimized.

        Both arguments hold only the channels with traffic.
        """
        return {}

    def prepared(self, targets: Targets, given: Spectrum) -> tuple["Objective", Targets]:
        """The objective and the targets for one search, whose given launch delivers `given`.

        Raises:
            InputError: If the link lacks something that this objective needs.
        """
        return self, targets

    def term_per_db(self, linearize: Linearize, given: Spectrum, targets: Targets) -> float:
        """How much a term changes with one dB of GSNR. The solvers take terms divided by it."""
        return 1.0

    def smoothed(self, targets: Targets) -> Targets:
        """The targets, changed so that the terms have a gradient if they would have none."""
        return targets
