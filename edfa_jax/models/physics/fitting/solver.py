"""Gauss-Newton rounds over a fleet, with the noise and the prior scales learned along the way."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edfa_jax.models.physics.features import ASE_BINS
from edfa_jax.models.physics.fitting.fleet import Fleet, Point, Scales
from edfa_jax.models.physics.fitting.noise import Misfit, Noise
from edfa_jax.models.physics.fitting.normal import Normal
from edfa_jax.models.physics.fitting.problems import Problem, Records
from edfa_jax.models.physics.model import DRAWS

MAX_ROUNDS = 12
SETTLED = 0.03
"""Rounds end with a full step that moves the noise estimate by less than this share."""
_STEP_LENGTHS = (1, 0.5, 0.25, 0.1, 0)


class Fit(NamedTuple):
    best: Point
    noise: Noise
    fleet: Fleet
    """The linearized posterior, which gives the errors of `best`."""
    normals: list[Normal]
    """Each unit's equations, taken about `about` under `noise`, that gave `fleet`."""
    about: Point

    def arrays(self, name: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """What a saved model keeps of this fit."""
        make_draws, unit_draws = self.fleet.errors(DRAWS, rng)
        exact = {
            "make": self.best.make,
            "units": self.best.departures,
            "unit_scale": self.fleet.scales.unit,
            "channel_db": self.noise.channel_db[:-ASE_BINS],
            "record_db": self.noise.record_db,
        }
        arrays = {key: value.astype(np.float32) for key, value in exact.items()}
        arrays["make_draws"] = make_draws.astype(np.float16)
        arrays["unit_draws"] = unit_draws.astype(np.float16)
        return {f"{name}.{key}": value for key, value in arrays.items()}


class Solver(NamedTuple):
    """A problem, each unit's records, and a function to call after every round."""

    problem: Problem
    units: Sequence[Records]
    tick: Callable[[], None]

    def solve(self) -> Fit:
        """Fit from nothing. The first round assumes loud noise: the broad shape comes first."""
        layout, channels = self.problem.layout, len(self.problem.reader.basis)
        zero = Point(np.zeros(layout.size), np.zeros((len(self.units), len(layout.own))))
        loud = Noise(np.full(channels, 0.5), np.full(2, 0.1))
        fit = self.step(zero, loud, Scales.default(layout))
        return self.refine(fit)

    def refine(self, fit: Fit) -> Fit:
        """Go on from a fit until the noise settles. Steps that overshoot are shortened."""
        layout = self.problem.layout
        noise = self._misfit(fit.best, fit.noise).noise(0)
        for _ in range(MAX_ROUNDS):
            fit = self.step(fit.best, noise, fit.fleet.scales)
            for _ in range(2):
                scales, determined = fit.fleet.revise()
                fit = fit._replace(fleet=Fleet(layout, fit.normals, scales))
            before = self._misfit(fit.about, noise).cost + fit.about.cost(scales)
            for length in _STEP_LENGTHS:
                best = fit.about.toward(fit.fleet.mean, length)
                misfit = self._misfit(best, noise)
                if misfit.cost + best.cost(scales) <= before + 1:
                    break
            fit, noise = fit._replace(best=best), misfit.noise(determined)
            if length == 1 and np.allclose(_levels_db(noise), _levels_db(fit.noise), rtol=SETTLED):
                break
        return fit

    def step(self, about: Point, noise: Noise, scales: Scales) -> Fit:
        """One full Gauss-Newton step."""
        pairs = zip(self.units, self.problem.layout.combine(*about), strict=True)
        normals = [self.problem.normal(*pair, noise) for pair in pairs]
        fleet = Fleet(self.problem.layout, normals, scales)
        self.tick()
        return Fit(fleet.mean, noise, fleet, normals, about)

    def without(self, fit: Fit, left_out: Sequence[Records]) -> Fleet:
        """The posterior had some of each unit's records never been measured."""
        abouts = self.problem.layout.combine(*fit.about)
        normals = [
            normal - self.problem.normal(records, about, fit.noise)
            for normal, records, about in zip(fit.normals, left_out, abouts, strict=True)
        ]
        self.tick()
        return Fleet(self.problem.layout, normals, fit.fleet.scales)

    def _misfit(self, point: Point, noise: Noise) -> Misfit:
        pairs = zip(self.units, self.problem.layout.combine(*point), strict=True)
        parts = [part for pair in pairs for part in self.problem.misfits(*pair, noise)]
        return Misfit._make(map(sum, zip(*parts, strict=True)))


def _levels_db(noise: Noise) -> np.ndarray:
    return np.hypot(noise.channel_db.mean(), [0, *(3 * noise.record_db)])
