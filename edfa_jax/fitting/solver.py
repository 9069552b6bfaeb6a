"""Gauss-Newton rounds over a fleet, with the noise and the prior scales learned along the way."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from edfa_jax.fitting.fleet import Fleet, Scales
from edfa_jax.fitting.normal import Noise, Normal
from edfa_jax.fitting.problems import Problem, Records
from edfa_jax.models.features import ASE_BINS
from edfa_jax.models.physics import DRAWS

MAX_ROUNDS = 10
SETTLED = 0.03
"""Rounds end when the noise estimate moves by less than this share."""


class Fit(NamedTuple):
    fleet: Fleet
    noise: Noise
    normals: list[Normal]
    """Each unit's equations, taken about `about`, that gave `fleet`."""
    about: np.ndarray

    def arrays(self, name: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """What a saved model keeps of this fit."""
        make_draws, unit_draws = self.fleet.errors(DRAWS, rng)
        exact = {
            "make": self.fleet.make,
            "units": self.fleet.departures,
            "unit_scale": self.fleet.scales.unit,
            "channel_db": self.noise.channel_db[:-ASE_BINS],
            "record_db": self.noise.record_db,
        }
        arrays = {key: value.astype(np.float32) for key, value in exact.items()}
        arrays["make_draws"] = make_draws.astype(np.float16)
        arrays["unit_draws"] = unit_draws.astype(np.float16)
        return {f"{name}.{key}": value for key, value in arrays.items()}


def solve(problem: Problem, units: Sequence[Records], tick: Callable[[], None]) -> Fit:
    """Fit from nothing. The first rounds assume loud noise, so that the broad shape comes first."""
    layout, channels = problem.layout, len(problem.reader.basis)
    about, scales = np.zeros((len(units), layout.size)), Scales.default(layout)
    for level_db in (1.0, 0.2):
        noise = Noise(np.full(channels, level_db), np.full(2, level_db / 2))
        fit = step(problem, units, about, noise, scales)
        about = fit.fleet.coefficients
        tick()
    return refine(problem, units, fit, tick)


def refine(problem: Problem, units: Sequence[Records], fit: Fit, tick: Callable[[], None]) -> Fit:
    """Go on from a fit until the noise settles."""
    noise = fit.noise
    for _ in range(MAX_ROUNDS):
        fit = step(problem, units, fit.fleet.coefficients, noise, fit.fleet.scales)
        for _ in range(2):
            scales, determined = fit.fleet.revise()
            fit = fit._replace(fleet=Fleet(problem.layout, fit.normals, scales))
        noise = reduce(add, fit.normals).noise(determined)
        tick()
        if np.allclose(_levels_db(noise), _levels_db(fit.noise), rtol=SETTLED):
            break
    return fit


def step(
    problem: Problem, units: Sequence[Records], about: np.ndarray, noise: Noise, scales: Scales
) -> Fit:
    """One pass over the records."""
    normals = [problem.normal(*pair, noise) for pair in zip(units, about, strict=True)]
    return Fit(Fleet(problem.layout, normals, scales), noise, normals, about)


def without(problem: Problem, fit: Fit, left_out: Sequence[Records]) -> Fleet:
    """The posterior had some of each unit's records never been measured."""
    normals = [
        normal - problem.normal(records, about, fit.noise) if len(records.data) else normal
        for normal, records, about in zip(fit.normals, left_out, fit.about, strict=True)
    ]
    return Fleet(problem.layout, normals, fit.fleet.scales)


def _levels_db(noise: Noise) -> np.ndarray:
    return np.hypot(noise.channel_db.mean(), [0, *(3 * noise.record_db)])
