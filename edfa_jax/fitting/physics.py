"""Training the physics model: fit, cross-validate, add the remainder if it helps, and calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from edfa_jax.fitting import solver
from edfa_jax.fitting.fleet import Fleet
from edfa_jax.fitting.problems import GainProblem, NoiseFigureProblem, Records
from edfa_jax.fitting.reference import reference
from edfa_jax.measurements import Measurements
from edfa_jax.models import remainder
from edfa_jax.models.base import Z90, Drive, Info
from edfa_jax.models.features import NO_LIMIT_DBM, read_load
from edfa_jax.models.physics import PhysicsModel, Reader, scatter_db2
from edfa_jax.models.terms import GAIN
from edfa_jax.scores import Score
from edfa_jax.splits import folds, loadings

SAMPLE_RECORDS = 5000
"""Noise, scales and remainder are learned on about this many records; the last pass takes all."""
REMAINDER_LOADINGS = 100
"""With fewer distinct loadings, validation cannot tell a remainder's skill from its luck."""
_EXPECTED_STEPS = 14


def fit_physics(
    data: Measurements, info: Info, seed: int, progress: Callable[[int, int], None]
) -> PhysicsModel:
    """Fit sound records. `info` lacks only what the fit finds out."""
    rng, steps = np.random.default_rng(seed), count(1)

    def tick() -> None:
        done = next(steps)
        progress(done, max(done + 1, _EXPECTED_STEPS))

    reader = Reader(data.frequency_thz, info.band_thz, reference(data))
    rows = list(data.by_unit().values())
    units = [Records.of(data[own]) for own in rows]
    share = max(SAMPLE_RECORDS // len(rows), 50) if len(data) > SAMPLE_RECORDS else len(data)
    picked = [np.sort(rng.permutation(own)[:share]) for own in rows]
    sample = [Records.of(data[own]) for own in picked] if share < len(data) else units

    problem = GainProblem(reader, None)
    fit = solver.solve(problem, sample, tick)
    held_out, widening = {}, np.ones(2)
    in_sample = data[np.concatenate(picked)]
    loading_count = loadings(in_sample).max() + 1
    if loading_count > 1:
        fold = folds(in_sample, remainder.MEMBERS, seed)
        check = _cross_validate(problem, fit, sample, fold, rng, tick)
        if loading_count >= REMAINDER_LOADINGS:
            network, say_db = _fit_remainder(problem, fit, sample, check, seed)
            if network is not None:
                check = check._replace(residual_db=check.residual_db - say_db)
                problem = replace(problem, network=network)
                fit = solver.refine(problem, sample, fit, tick)
        held_out = Score.of(check.residual_db)._asdict()
        noise_db2 = scatter_db2(*fit.noise, reader.grid.position)
        widening = _widening(check, noise_db2, loading_count)
    if len(in_sample) < len(data):
        fit = solver.step(problem, units, fit.fleet.coefficients, fit.noise, fit.fleet.scales)

    arrays = fit.arrays("gain", rng) | _network_arrays(problem.network)
    arrays |= {"reference": np.array(reader.reference), "widening": widening.astype(np.float32)}
    if info.has_noise_figure:
        gains = dict(zip(info.units, fit.fleet.coefficients, strict=True))
        arrays |= _fit_noise_figure(NoiseFigureProblem(reader, problem.network, gains), units, rng)
    limit_dbm = float(reader.reference.saturation_dbm)
    found = {
        "held_out": held_out,
        "saturation_dbm": round(limit_dbm, 3) if limit_dbm < NO_LIMIT_DBM else None,
    }
    return PhysicsModel(info.model_copy(update=found), arrays)


class _Check(NamedTuple):
    """Cross-validation, on the sample's records in unit order."""

    fold: np.ndarray
    fleets: list[Fleet]
    residual_db: np.ndarray
    doubt_db2: np.ndarray
    """The variance that the coefficients' uncertainty gave each held-out reading."""


def _cross_validate(
    problem: GainProblem,
    fit: solver.Fit,
    sample: Sequence[Records],
    fold: np.ndarray,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> _Check:
    starts = np.cumsum([0, *(len(unit.data) for unit in sample)])
    residual_db, doubt_db2 = np.empty((2, len(fold), len(problem.reader.basis)))
    fleets = []
    for number in range(fold.max() + 1):
        rows = [np.flatnonzero(own == number) for own in np.split(fold, starts[1:-1])]
        left_out = [unit.pick(own) for unit, own in zip(sample, rows, strict=True)]
        fleet = solver.without(problem, fit, left_out)
        errors = GAIN.combine(*fleet.errors(32, rng)).astype(np.float32)
        for unit, coefficients in enumerate(fleet.coefficients):
            if len(rows[unit]):
                place = starts[unit] + rows[unit]
                residual_db[place], change = problem.linearize(left_out[unit].data, coefficients)
                shifts_db = change.shifts_db(GAIN.curves(errors[unit], problem.reader.basis))
                doubt_db2[place] = (shifts_db**2).mean(1)
        fleets.append(fleet)
        tick()
    return _Check(fold, fleets, residual_db, doubt_db2)


def _fit_remainder(
    problem: GainProblem, fit: solver.Fit, sample: Sequence[Records], check: _Check, seed: int
) -> tuple[Any | None, np.ndarray]:
    from edfa_jax.fitting.remainder import Leftovers, fit_remainder  # optax is slow to import

    reader, parts = problem.reader, []
    by_fold = np.array([fleet.coefficients for fleet in check.fleets])
    for index, unit in enumerate(sample):
        coefficients = fit.fleet.coefficients[index]
        curves = GAIN.curves((by_fold[:, index] - coefficients).astype(np.float32), reader.basis)
        for data, weight in unit.chunks():
            residual_db, change = problem.linearize(data, coefficients)
            precision = ~np.isnan(residual_db) / fit.noise.channel_db**2
            parts.append(
                (
                    read_load(reader.grid, reader.reference, Drive.of(data)).summary,
                    np.nan_to_num(residual_db)[:, None] - change.shifts_db(curves),
                    weight[:, None] * precision,
                    np.broadcast_to(change.response, precision.shape),
                    change.pull,
                )
            )
    summary, residual_db, weights, response, pull = map(np.concatenate, zip(*parts, strict=True))
    leftovers = Leftovers(summary, residual_db.swapaxes(0, 1), weights, response, pull, check.fold)
    return fit_remainder(leftovers, reader.basis, seed)


def _widening(check: _Check, noise_db2: np.ndarray, loading_count: int) -> np.ndarray:
    """Factors on the model's doubt and on the noise, for 90% intervals that hold out of fold."""
    seen = ~np.isnan(check.residual_db)
    error_db, doubt_db2 = np.abs(check.residual_db[seen]), check.doubt_db2[seen]
    noise_db2 = np.broadcast_to(noise_db2, seen.shape)[seen]

    def misfit(ratio: float) -> float:
        """The Laplace log-likelihood at its best overall scale, negated."""
        std_db = np.sqrt(ratio**2 * doubt_db2 + noise_db2)
        return float(np.log(std_db).mean() + np.log((error_db / std_db).mean() + 1e-9))

    ratio = min((1, 1.2, 1.5, 2, 3), key=misfit)
    scale = np.quantile(error_db / np.sqrt(ratio**2 * doubt_db2 + noise_db2), 0.9) / Z90
    trust = loading_count / (loading_count + 3)
    return (np.array([ratio, 1]) * max(scale, 0.5)) ** trust


def _fit_noise_figure(
    problem: NoiseFigureProblem, units: Sequence[Records], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    def best(unit: Records) -> Records:
        """A sample, with the records that have noise figures first."""
        assert unit.data.noise_figure_db is not None
        order = rng.permutation(len(unit.data))
        blank = np.isnan(unit.data.noise_figure_db).all(1)[order]
        return unit.pick(
            order[np.argsort(blank, kind="stable")[: SAMPLE_RECORDS // len(units) + 50]]
        )

    sample = [best(unit) for unit in units]
    fit = solver.solve(problem, sample, lambda: None)
    if sum(len(unit.data) for unit in sample) < sum(len(unit.data) for unit in units):
        fit = solver.step(problem, units, fit.fleet.coefficients, fit.noise, fit.fleet.scales)
    return fit.arrays("noise_figure", rng)


def _network_arrays(network: Any | None) -> dict[str, np.ndarray]:
    if network is None:
        return {name: np.zeros(shape, np.float32) for name, shape in remainder.SHAPES.items()}
    return traverse_util.flatten_dict({"remainder": network}, sep=".")
