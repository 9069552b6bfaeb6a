"""Training the physics model: fit, cross-validate, add the remainder if it helps, and calibrate."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.inference.solver import Fit, Solver
from edfa_jax.models.base import Z90, Info
from edfa_jax.models.physics import remainder
from edfa_jax.models.physics.features import ASE_BINS, NO_LIMIT_DBM
from edfa_jax.models.physics.fitting.problems import (
    GainProblem,
    NoiseFigureProblem,
    Problem,
    Records,
)
from edfa_jax.models.physics.fitting.reference import reference
from edfa_jax.models.physics.model import DRAWS, PhysicsModel, Reader, scatter_db2
from edfa_jax.models.physics.terms import GAIN
from edfa_jax.splits import folds, loadings

SAMPLE_RECORDS = 4000
"""Noise, scales and remainder are learned on about this many records; the last pass takes all."""
REMAINDER_LOADINGS = 100
"""With fewer distinct loadings, validation cannot tell a remainder's skill from its luck."""
WORTHWHILE = 0.03
"""The remainder is kept only if it cuts the held-out loss by this share."""
_EXPECTED_STEPS = 14


def fit_physics(
    data: Measurements, info: Info, seed: int, progress: Callable[[int, int], None]
) -> PhysicsModel:
    """Fit sound records. `info` lacks only what the fit finds out."""
    rng, steps = np.random.default_rng(seed), count(1)

    def tick() -> None:
        done = next(steps)
        progress(done, max(done + 1, _EXPECTED_STEPS))

    reader = Reader(data.frequency_thz, info.band_thz, reference(data, info), info.pump_law)
    rows = list(data.by_unit().values())

    def sampled(problem: Problem, useful: np.ndarray) -> Solver[Problem]:
        """A solver on a random sample of each unit's records, the useful ones first."""
        share = max(SAMPLE_RECORDS // len(rows), 50) if len(data) > SAMPLE_RECORDS else len(data)
        shuffled = map(rng.permutation, rows)
        picked = [own[np.argsort(~useful[own], kind="stable")[:share]] for own in shuffled]
        return Solver(problem, [Records(reader, data[np.sort(own)], True) for own in picked], tick)

    def completed(solver: Solver, fit: Fit) -> Fit:
        """The fit after one more step over all records, if the sample lacked any."""
        if sum(len(unit.data) for unit in solver.members) == len(data):
            return fit
        units = [Records(reader, data[own], False) for own in rows]
        return solver._replace(members=units).step(fit.best, fit.noise, fit.posterior.scales)

    problem: Problem = GainProblem(reader, None)
    solver = sampled(problem, np.ones(len(data), bool))
    fit = solver.solve(problem.loud)
    held_out, widening = {}, np.ones(2)
    sample = Measurements.concatenate([unit.data for unit in solver.members])
    loading_count = loadings(sample).max() + 1
    if loading_count > 1:
        check = _cross_validate(solver, fit, folds(sample, remainder.MEMBERS, seed), rng)
        if loading_count >= REMAINDER_LOADINGS and _smooth_share(check) > WORTHWHILE:
            network, say_db = _fit_remainder(solver, fit, check, seed)
            if network is not None:
                check = check._replace(residual_db=check.residual_db - say_db)
                solver = solver._replace(problem=(problem := replace(problem, network=network)))
                fit = solver.refine(fit.best, fit.noise, fit.posterior.scales)
        held_out = Score.of(check.residual_db)._asdict()
        widening = _widening(check, scatter_db2(*fit.noise, reader.grid.position), loading_count)
    fit, network = completed(solver, fit), problem.network

    arrays = _fit_arrays(fit, "gain", rng) | _network_arrays(network)
    arrays |= {"reference": np.array(reader.reference), "widening": widening.astype(np.float32)}
    if data.noise_figure_db is not None and info.has_noise_figure:
        gains = dict(zip(info.units, GAIN.combine(*fit.best), strict=True))
        useful = np.isfinite(data.noise_figure_db).any(1)
        solver = sampled(problem := NoiseFigureProblem(reader, network, gains), useful)
        arrays |= _fit_arrays(completed(solver, solver.solve(problem.loud)), "noise_figure", rng)
    limit_dbm = float(reader.reference.saturation_dbm)
    found = {
        "held_out": held_out,
        "saturation_dbm": round(limit_dbm, 3) if limit_dbm < NO_LIMIT_DBM else None,
    }
    return PhysicsModel(info.model_copy(update=found), arrays)


class _Check(NamedTuple):
    """Cross-validation, on the sample's records in unit order."""

    fold: np.ndarray
    coefficients: np.ndarray
    """(folds, units, size): fitted without that fold."""
    residual_db: np.ndarray
    doubt_db2: np.ndarray
    """The variance that the coefficients' uncertainty gave each held-out reading."""


def _cross_validate(
    solver: Solver[Problem], fit: Fit, fold: np.ndarray, rng: np.random.Generator
) -> _Check:
    problem, on_grid = solver.problem, solver.problem.reader.basis
    ends = np.cumsum([len(unit.data) for unit in solver.members])
    coefficients, residuals_db, doubts_db2 = [], [], []
    for number in range(fold.max() + 1):
        masks = np.split(fold == number, ends[:-1])
        left_out = [unit.pick(mask) for unit, mask in zip(solver.members, masks, strict=True)]
        fleet = solver.without(fit, left_out)
        coefficients.append(GAIN.combine(*fleet.mean))
        errors = GAIN.combine(*fleet.errors(32, rng)).astype(np.float32)
        for records, best, error in zip(left_out, coefficients[-1], errors, strict=True):
            for chunk in records:
                residual_db, state = problem.residual(chunk, best)
                shifts_db = problem.sensitivity(state).shifts_db(GAIN.curves(error, on_grid))
                residuals_db.append(residual_db)
                doubts_db2.append((shifts_db**2).mean(1))
    back = np.argsort(np.argsort(fold, kind="stable"))
    by_record = (np.concatenate(parts)[back] for parts in (residuals_db, doubts_db2))
    return _Check(fold, np.array(coefficients), *by_record)


def _smooth_share(check: _Check) -> float:
    """The correlation of neighboring errors: the most that a smooth remainder could explain."""
    error_db = check.residual_db[~np.isnan(check.residual_db)]
    return float(error_db[1:] @ error_db[:-1] / (error_db @ error_db + 1e-12))


def _fit_remainder(
    solver: Solver[Problem], fit: Fit, check: _Check, seed: int
) -> tuple[Any | None, np.ndarray]:
    from edfa_jax.models.physics.fitting.remainder import (  # optax is slow to import
        Leftovers,
        fit_remainder,
    )

    problem, parts = solver.problem, []
    for index, records in enumerate(solver.members):
        for chunk in records:
            by_fold = [problem.residual(chunk, fitted[index]) for fitted in check.coefficients]
            residual_db, state = by_fold[0]
            precision = ~np.isnan(residual_db) / fit.noise.channel_db**2
            parts.append(
                Leftovers(
                    summary=chunk.seen.load.summary,
                    residual_db=np.nan_to_num(np.stack([pair[0] for pair in by_fold], axis=1)),
                    weight=chunk.weight[:, None] * precision,
                    response=np.broadcast_to(state.response, precision.shape),
                    pull=state.pull,
                )
            )
    leftovers = Leftovers._make(map(np.concatenate, zip(*parts, strict=True)))
    return fit_remainder(leftovers, check.fold, problem.reader.basis, WORTHWHILE, seed)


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


def _fit_arrays(fit: Fit, name: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """What a saved model keeps of a fit."""
    make_draws, unit_draws = fit.posterior.errors(DRAWS, rng)
    exact = {
        "make": fit.best.shared,
        "units": fit.best.departures,
        "unit_scale": fit.posterior.scales.departure,
        "channel_db": fit.noise.channel_db[:-ASE_BINS],
        "record_db": fit.noise.record_db,
    }
    arrays = {key: value.astype(np.float32) for key, value in exact.items()}
    arrays["make_draws"] = make_draws.astype(np.float16)
    arrays["unit_draws"] = unit_draws.astype(np.float16)
    return {f"{name}.{key}": value for key, value in arrays.items()}


def _network_arrays(network: Any | None) -> dict[str, np.ndarray]:
    if network is None:
        return {name: np.zeros(shape, np.float32) for name, shape in remainder.SHAPES.items()}
    return traverse_util.flatten_dict({"remainder": network}, sep=".")
