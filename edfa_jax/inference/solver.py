"""Gauss-Newton iteration, which learns the noise and the prior scales along with the
coefficients."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Misfit, Noise
from edfa_jax.inference.posterior import (
    Equations,
    GaussianPosterior,
    NormalEquations,
    revised_scales,
)
from edfa_jax.inference.prior import Point, Prior, Scales
from edfa_jax.progress import Task

_REVISIONS = 2
"""How often the prior scales are revised in each iteration. A judgment: a revision is cheaper than
a pass over the records."""
_STEP_LENGTHS = (0.5, 0.25, 0.1, 0)
"""The shares of a step that are tried in turn if it overshoots. The last stays in place."""
_COST_TOLERANCE = 1.0
"""A step may raise the cost by this much. The cost is a chi-square, so 1 is not significant."""


class LeastSquaresProblem(Protocol):
    """How one member's records depend on its coefficients. The solver never looks inside them."""

    @property
    def prior(self) -> Prior:
        """The prior on the coefficients."""

    def normal(
        self, records: Any, coefficients: Float[np.ndarray, " size"], noise: Noise
    ) -> NormalEquations:
        """The normal equations, linearized about `coefficients`."""

    def misfits(
        self, records: Any, coefficients: Float[np.ndarray, " size"], noise: Noise
    ) -> Iterable[Misfit]:
        """The records' misfit, in any number of parts."""


class Fit(NamedTuple):
    """The state of a fit after a step.

    Attributes:
        best: The coefficients.
        noise: The noise that the step assumed.
        posterior: It gives the errors of `best`.
        about: The point about which the step was linearized.
        converged: Whether a full step left the estimate of the noise where it was.
    """

    best: Point
    noise: Noise
    posterior: GaussianPosterior
    about: Point
    converged: bool = False


P = TypeVar("P", bound=LeastSquaresProblem)


class GaussNewton(NamedTuple, Generic[P]):
    """The solver of one problem on given records.

    Attributes:
        problem: How the records depend on the coefficients.
        members: Each member's records.
        task: If given, it advances with every pass over the records.
        max_rounds: The most iterations that `refine` makes.
        corrector_steps: How many more steps may try to mend one that overshoots, before it is
            shortened. They follow a curved valley, in which shortened steps crawl.
    """

    problem: P
    members: Sequence[Any]
    task: Task | None = None
    max_rounds: int = 12
    corrector_steps: int = 0

    def solve(self, initial_noise: Noise, start: Point | None = None) -> Fit:
        """Fit afresh. With a large `initial_noise`, the first step finds the broad shape."""
        prior = self.problem.prior
        start = self.step(
            start or prior.origin(len(self.members)), initial_noise, prior.default
        ).best
        return self.refine(start, initial_noise, prior.default)

    def refine(self, best: Point, noise: Noise, scales: Scales) -> Fit:
        """Go on from a point until a full step leaves the estimate of the noise where it was."""
        earlier = noise = self.misfit(best, noise).noise(0)
        for _ in range(self.max_rounds - 1):
            fit, next_noise = self.iterate(best, noise, scales)
            if fit.converged or np.array_equal(fit.best.shared, best.shared):
                return fit
            best, scales = fit.best, fit.posterior.scales
            earlier, noise = noise, next_noise.damped(noise, earlier)
            del fit  # Its equations are large.
        return self.iterate(best, noise, scales)[0]

    def anneal(self, noises: Sequence[Noise]) -> Fit:
        """Fit from the prior's mean under known noise, with one iteration for each of `noises`."""
        prior = self.problem.prior
        best, scales = prior.origin(len(self.members)), prior.default
        for noise in noises:
            fit, _ = self.iterate(best, noise, scales)
            best, scales = fit.best, fit.posterior.scales
        return fit

    def iterate(self, about: Point, noise: Noise, scales: Scales) -> tuple[Fit, Noise]:
        """Revise the prior scales and take a step, which is shortened if it overshoots.

        Returns:
            The fit, and the noise that its residuals show.
        """
        prior, equations, revised = self.problem.prior, self._equations(about, noise), scales
        for _ in range(_REVISIONS):
            revised, determined = revised_scales(prior, equations, revised)
        posterior = GaussianPosterior(prior, equations, revised)
        before = self.misfit(about, noise).cost + about.cost(revised)
        for best, full_step in self._trials(about, posterior, noise):  # noqa: B007
            misfit = self.misfit(best, noise)
            if misfit.cost + best.cost(revised) <= before + _COST_TOLERANCE:
                break
        if not full_step:  # The scales grew to fit a mean that the linear model had wrong.
            posterior = GaussianPosterior(
                prior, equations, Scales(*map(np.minimum, scales, revised))
            )
        next_noise = misfit.noise(determined)
        converged = best is posterior.mean and next_noise.agrees_with(noise)
        return Fit(best, noise, posterior, about, converged), next_noise

    def _trials(
        self, about: Point, posterior: GaussianPosterior, noise: Noise
    ) -> Iterator[tuple[Point, bool]]:
        """Points to try in turn, and whether each takes the whole step."""
        yield (point := posterior.mean), True
        for _ in range(self.corrector_steps):
            yield (point := self.step(point, noise, posterior.scales).best), True
        for length in _STEP_LENGTHS:
            yield about.toward(posterior.mean, length), False

    def step(self, about: Point, noise: Noise, scales: Scales) -> Fit:
        """One full Gauss-Newton step."""
        posterior = GaussianPosterior(self.problem.prior, self._equations(about, noise), scales)
        return Fit(posterior.mean, noise, posterior, about)

    def without(self, fit: Fit, left_out: Sequence[Any]) -> GaussianPosterior:
        """The posterior had some of each member's records never been read."""
        prior, normals = self.problem.prior, self._normals(left_out, fit.about, fit.noise)
        equations = fit.posterior.equations.without(prior, normals)
        posterior = GaussianPosterior(prior, equations, fit.posterior.scales)
        # Where the last step was cut short, the means lie beyond the linear model's reach.
        moves = zip(fit.best, posterior.mean, fit.posterior.mean, strict=True)
        posterior.mean = Point(*(best + part - whole for best, part, whole in moves))
        return posterior

    def log_evidence(self, fit: Fit) -> float:
        """The Laplace approximation of a fit's log marginal likelihood.

        It lacks a constant that is the same for all fits to the same records under the same noise.
        """
        cost = self.misfit(fit.best, fit.noise).cost + fit.best.cost(fit.posterior.scales)
        return fit.posterior.log_volume_ratio - cost / 2

    def misfit(self, point: Point, noise: Noise) -> Misfit:
        """The misfit of all members' records at a point."""
        pairs = zip(self.members, self.problem.prior.combine(point), strict=True)
        return Misfit.total(part for pair in pairs for part in self.problem.misfits(*pair, noise))

    def _equations(self, about: Point, noise: Noise) -> Equations:
        return Equations.of(self.problem.prior, self._normals(self.members, about, noise))

    def _normals(
        self, members: Sequence[Any], about: Point, noise: Noise
    ) -> Iterable[NormalEquations]:
        """Each member's normal equations about a point. This is one pass over the records."""
        for pair in zip(members, self.problem.prior.combine(about), strict=True):
            yield self.problem.normal(*pair, noise)
        if self.task:
            self.task.advance()
