"""What a fit does not know: its held-out error, draws of its error, and the launch to read next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Noise
from edfa_jax.inference.posterior import GaussianPosterior
from edfa_jax.models.base import Z90
from edfa_jax.models.physics.model import scatter_db2
from edfa_jax.units import total_dbm
from linkopt.calibration.monitors import BATCH, Change, Monitors
from linkopt.calibration.problem import TYPICAL_DB, LineProblem
from linkopt.calibration.procedure import State
from linkopt.calibration.readings import Monitor, Quantity, Readings
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE

_FOLDS = 4
_FOLD_DRAWS, _FOLD_ROWS = 16, 2 * BATCH
_WIDENING = (0.5, 4.0)
_OPTIMISM = 1.12
"""The folds flatter the fit by this much, since its priors were sized on all of them."""
_DOUBTING_LAUNCHES = 3
"""With this many launches, half of what cross-validation says of the intervals is believed."""
_LEVEL_DB, _TILT_DB = 2.0, 2.0
"""A proposed launch lies this far from the link's own at most."""
_SHARES = (0.25, 0.5)


class Check(NamedTuple):
    """Each sampled reading's miss, under a fit that saw nothing of its launch."""

    readings: Readings
    miss_db: Float[np.ndarray, "rows channels"]
    widening: float
    """The factor on the fit's doubt and the noise with which 90% intervals hold for those."""


def cross_validate(state: State, rng: np.random.Generator) -> Check | None:
    """None where all readings are of one launch."""
    solver, problem = state.solver(), state.problem
    launches = np.unique(np.concatenate([member.readings.launch for member in solver.members]))
    if len(launches) < 2:
        return None
    parts, misses_db, ratios = [], [], []
    for fold in range(min(_FOLDS, len(launches))):
        held = launches[fold::_FOLDS]
        left_out = [own.pick(np.isin(own.readings.launch, held)) for own in solver.members]
        posterior = solver.without(state.fit, left_out)
        parts.append(readings := Readings.joined([own.readings for own in left_out]))
        # The fold's mean is that of a linear model, so it is judged in that model.
        near = state.fit.best.toward(posterior.mean, LINEAR_SHARE)
        fitted_db, near_db = (problem.misses(at, readings) for at in (state.fit.best, near))
        misses_db.append(fitted_db + (near_db - fitted_db) / LINEAR_SHARE)
        rows = rng.permutation(np.flatnonzero(readings.monitor == judge(problem)))[:_FOLD_ROWS]
        if len(rows):
            std_db = _deviation_db(problem, posterior, state.fit.noise, readings.pick(rows), rng)
            ratios.append(abs(misses_db[-1][rows] / std_db).ravel())
    found = np.nanquantile(np.concatenate(ratios), 0.9) * _OPTIMISM / Z90 if ratios else 1.0
    widening = np.clip(found, *_WIDENING) ** (len(launches) / (len(launches) + _DOUBTING_LAUNCHES))
    return Check(Readings.joined(parts), np.concatenate(misses_db), float(widening))


def judge(problem: LineProblem) -> int:
    """The last channel monitor or, where there is none, the last monitor of any kind."""
    monitors = problem.survey.monitors
    return max(range(len(monitors)), key=lambda at: (not monitors[at].quantity, at))


def _deviation_db(
    problem: LineProblem,
    posterior: GaussianPosterior,
    noise: Noise,
    readings: Readings,
    rng: np.random.Generator,
) -> Float[np.ndarray, "rows channels"]:
    mean, member = posterior.mean.shared, problem.member[readings.monitor[0]]
    errors = posterior.errors(_FOLD_DRAWS, rng).shared
    drawn_db = (
        np.array([problem.predict(mean + LINEAR_SHARE * error, readings) for error in errors])
        / LINEAR_SHARE
    )
    noise_db2 = scatter_db2(noise.channel_db[member], noise.record_db[member], problem.position)
    with np.errstate(invalid="ignore"):
        return np.sqrt(drawn_db.var(0, ddof=1) + noise_db2)


def far_end_scatter_db(state: State) -> Float[np.ndarray, "3 channels"]:
    """What no correction explains of a spectrum: per channel, and its common level and slope."""
    problem = state.problem
    last, position = judge(problem), problem.position
    if problem.survey.monitors[last].quantity is not Quantity.SPECTRUM:
        return np.zeros((3, len(position)))
    channel_db, record_db = (levels[problem.member[last]] for levels in state.fit.noise)
    return np.array([channel_db, record_db[0] + 0 * position, record_db[1] * position])


def gain_change_db(
    problem: LineProblem, change: Change, drawn: Sequence[Change]
) -> Float[np.ndarray, "2 elements channels"]:
    """How each element's gain changes at the fullest launch read, and its deviation over draws."""
    readings, count = problem.survey.readings, len(problem.parts.fiber)
    fullest = readings.fullest
    launch_dbm = np.where(readings.lit[fullest], readings.launch_dbm[fullest], np.nan)
    along = problem.monitors.watching([Monitor(at, Quantity.SPECTRUM) for at in range(count)])
    rows = Readings.unread(np.tile(launch_dbm, (count, 1)), np.arange(count))
    levels_db = np.array([along.read(one, rows) for one in ({}, change, *drawn)]) - launch_dbm
    stated_db, best_db, *drawn_db = np.diff(levels_db, axis=1, prepend=0)
    return np.array([best_db - stated_db, np.std(drawn_db, axis=0) / LINEAR_SHARE])


def next_launch_dbm(
    link: Link, monitors: Monitors, changes: Sequence[Change], rng: np.random.Generator
) -> Float[np.ndarray, " channels"]:
    """The candidate whose far-end spectrum would tell most about the line. NaN is dark."""
    fitted_thz = monitors.link.frequency_thz
    candidates_dbm = _candidates_dbm(link, rng)
    nearest = abs(fitted_thz[:, None] - link.frequency_thz).argmin(1)
    readings = Readings.unread(candidates_dbm[:, nearest], np.zeros(len(candidates_dbm), int))
    far_end = monitors.watching([Monitor(len(link.elements) - 1, Quantity.SPECTRUM)])
    drawn_db = np.stack([far_end.read(change, readings) for change in changes], axis=1)
    spread = (
        (drawn_db - drawn_db.mean(1, keepdims=True))
        * readings.lit[:, None]
        / (LINEAR_SHARE * TYPICAL_DB)
    )
    overlap = np.eye(len(changes)) + spread @ spread.swapaxes(1, 2) / len(changes)
    return candidates_dbm[np.nan_to_num(np.linalg.slogdet(overlap)[1]).argmax()]


def _candidates_dbm(link: Link, rng: np.random.Generator) -> Float[np.ndarray, "launches channels"]:
    """Levels, tilts and loadings within the link's limits, and never above its total power."""
    count, given_dbm, loading = len(link.frequency_thz), link.launch_dbm, link.loading
    position = np.linspace(-1, 1, count)
    level_db, tilt_db = rng.uniform(-1, 1, (2, BATCH, 1)) * [[[_LEVEL_DB]], [[_TILT_DB]]]
    ranks = [position, -position, abs(position), -abs(position)]
    ranks = [np.zeros(count)] * 4 + ranks * 2 + list(rng.random((BATCH - 12, count)))
    shares = np.repeat(_SHARES * (BATCH // 8), 4)
    lit = np.array([rank <= np.quantile(rank, at) for rank, at in zip(ranks, shares, strict=True)])
    lit = (lit | loading.fixed) & loading.lit
    lit[~lit.any(1)] = loading.lit
    launch_dbm = given_dbm + level_db + tilt_db * position
    excess_db = total_dbm(launch_dbm, lit) - total_dbm(given_dbm, loading.lit)
    launch_dbm -= excess_db.clip(0)[:, None]
    limits = [link.launch.min_dbm, link.launch.max_dbm]
    for limit, bound in zip(limits, (np.maximum, np.minimum), strict=True):
        if limit is not None:
            launch_dbm = bound(launch_dbm, link.grid.on_channels(link.grid.sample(limit)))
    return np.where(lit, np.where(loading.fixed, given_dbm, launch_dbm), np.nan).round(2)
