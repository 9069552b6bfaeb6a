"""Choosing a few causes among many, by Bayesian variable selection in a linear model.

Each cause is either absent, or has a Gaussian size (a spike-and-slab prior). The most probable set
is found by replacing one member at a time. Each member's rivals are then weighed with the others
held, as in the "sum of single effects" of Wang et al. (J. R. Stat. Soc. B 82, 1273, 2020).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

PerCause = Float[np.ndarray, " causes"]

_MAX_SWEEPS = 50
"""Each sweep may add a cause. Chosen far above the faults that a working line has."""


class SingleEffect(NamedTuple):
    """One thing that has happened, and each cause that it may have.

    Attributes:
        probability: That of each cause. What they leave of 1 is that nothing has happened.
        size_db: The size that each would have.
        variance_db2: The variance of that.
    """

    probability: PerCause
    size_db: PerCause
    variance_db2: PerCause


class Selection(NamedTuple):
    """The evidence of some readings on the causes, and their priors.

    Attributes:
        matrix, vector: The normal equations for the sizes of the causes.
        log_odds: The prior odds that each is present. Minus infinity rules it out.
        mean_db, std_db: The prior of its size if it is.
    """

    matrix: Float[np.ndarray, "causes causes"]
    vector: PerCause
    log_odds: PerCause
    mean_db: PerCause
    std_db: PerCause

    def effects(
        self, *, at_least_one: bool = False, first: np.ndarray | bool = True
    ) -> list[SingleEffect]:
        """What has probably happened, followed by one more effect that probably has not.

        A second search starts from the best set of the causes that the mask `first` holds. It finds
        those that explain much together and little alone.
        """
        restricted = self._replace(log_odds=np.where(first, self.log_odds, -np.inf))
        starts: list[list[int]] = [[], restricted._improved([], at_least_one)]
        chosen = max((self._improved(own, at_least_one) for own in starts), key=self._log_odds)
        found = []
        for member in [*chosen, None]:
            others = [each for each in chosen if each != member]
            log_odds, size_db, variance_db2 = self._rivals(others)
            nothing = -np.inf if at_least_one and not others else 0
            found.append(
                SingleEffect(softmax(np.append(log_odds, nothing))[:-1], size_db, variance_db2)
            )
        return found

    def _improved(self, chosen: list[int], at_least_one: bool) -> list[int]:
        """A set of causes after replacing, adding and dropping one at a time, while that helps."""
        for _ in range(_MAX_SWEEPS):
            before = sorted(chosen)
            for member in [*chosen, None]:
                others = [each for each in chosen if each != member]
                log_odds = self._rivals(others)[0]
                needed = logsumexp(log_odds) > 0 or (at_least_one and not others)
                chosen = others + [int(log_odds.argmax())] * bool(needed)
            if sorted(chosen) == before:
                break
        return chosen

    def _log_odds(self, chosen: Sequence[int]) -> float:
        """The posterior log odds of a set of causes, against none."""
        return sum(self._rivals(chosen[:at])[0][member] for at, member in enumerate(chosen))

    def _rivals(self, others: Sequence[int]) -> tuple[PerCause, PerCause, PerCause]:
        """Each cause's posterior log odds, size and variance, were it added to some others."""
        precision, coupling = self.std_db**-2, self.matrix[:, others]
        covariance = np.linalg.inv(coupling[others] + np.diag(precision[others]))
        pulled = self.vector + precision * self.mean_db
        information = self.matrix.diagonal() - (coupling @ covariance * coupling).sum(1)
        variance_db2 = 1 / (information.clip(0) + precision)
        size_db = variance_db2 * (pulled - coupling @ covariance @ pulled[others])
        log_factor = size_db**2 / variance_db2 - precision * self.mean_db**2
        log_odds = self.log_odds + (log_factor + np.log(variance_db2 * precision)) / 2
        log_odds[others] = -np.inf
        return log_odds, size_db, variance_db2
