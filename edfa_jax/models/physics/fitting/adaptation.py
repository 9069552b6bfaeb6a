"""Fitting one unit's departure from its make, and weighing whether it is of that make at all."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.inference.noise import Noise
from edfa_jax.inference.posterior import MemberPosterior
from edfa_jax.inference.solver import Fit, GaussNewton
from edfa_jax.models.base import Info
from edfa_jax.models.physics.features import ASE_BINS
from edfa_jax.models.physics.fitting.problems import (
    GainProblem,
    NoiseFigureProblem,
    TermsProblem,
    UnitChangeProblem,
    UnitRecords,
)
from edfa_jax.models.physics.fitting.reference import reference
from edfa_jax.models.physics.fitting.second_stage import fit_second_stage
from edfa_jax.models.physics.model import LoopModel, MeasurementModel
from edfa_jax.models.physics.noise_figure import noise_figure_reference
from edfa_jax.models.physics.terms import GAIN, NOISE_FIGURE

Model = TypeVar("Model", bound=LoopModel)

AGING_TERMS = ("ripple", "tap", "setpoint", "pump", "offset", "calibration")
"""In these an aged unit may have moved as far as units differ; in the rest, by `AGING_SHARE`."""
AGING_SHARE = 0.3
"""A judgment: aging changes losses and the pump far more than it changes the erbium's response."""
LEAST_SHARE = 0.25
"""However alike a fleet is, a unit may depart from it by this share of the default prior. A
judgment: without a floor, a unit unlike the rest could not be learned."""
SAME_MAKE_ODDS = 20.0
"""Before any reading, a unit given to `adapt` is this much likelier of the make than of another. A
judgment: users mostly adapt within a make."""
SCALE_SPREAD = 0.5
"""The standard deviation of the logarithm of a prior scale, above its default. With it, measured
Lumentum units stay with their make, and the measured DTU booster leaves a simulated one."""
OTHER_DESIGN_SHARE = 0.5
"""Where a new unit's noise figure was not read, it may depart from its make's by this share of the
prior for any amplifier, which is about 1.5 dB. A judgment: simulated amplifiers of one and of two
stages have the same gain, and noise figures up to 2 dB apart."""
_NOISE_SCHEDULE = (10, 3, 1, 1)
"""The factor on the noise in each iteration. The first ones assume much noise, so that a large
change is not taken for outliers. The factors are a judgment."""


def adapt_loop(model: Model, data: Measurements, info: Info, seed: int) -> Model:
    """Fit the departure of each unit in the records, and draw its errors anew.

    A new unit starts from its make, and a known one from what the model knew of it.
    """
    arrays, rng = model.arrays_for(len(info.units)), np.random.default_rng(seed)
    for unit, rows in data.by_unit().items():
        for name, (solver, fit) in _fit_departures(model, data[rows], keep=False).items():
            departure, (records,) = solver.problem, solver.members
            layout, index = departure.problem.layout, info.units.index(unit)
            arrays[f"{name}.units"][index] += fit.best.shared
            best = layout.combine(departure.held, fit.best.shared)
            normal = departure.problem.normal(records, best, fit.noise)[layout.own]
            scale = fit.posterior.scales.shared
            if layout is NOISE_FIGURE and not _noise_figure_was_read(model, unit):
                scale = np.hypot(scale, _other_design_scale(model))
            member = MemberPosterior(layout.own, normal, scale)
            make_errors = arrays[f"{name}.make_draws"].astype(float)
            arrays[f"{name}.unit_draws"][index] = member.errors(make_errors, rng)
    return replace(model, info=info, arrays=arrays)


def _noise_figure_was_read(model: LoopModel, unit: str) -> bool:
    """Whether the model already holds a unit, with noise figures that were read on it."""
    return unit in model.info.units and not model.info.lacks_noise_figure(unit)


def _other_design_scale(model: LoopModel) -> np.ndarray:
    """How far a new unit's noise figure may lie from its make's, per coefficient of its own.

    A gain that fits the make does not show that the unit is built alike, so this widens the
    intervals wherever the unit's own noise figures do not narrow them. It is divided by the factor
    that the model later puts on its draws.
    """
    widening = model.arrays["noise_figure.widening"][0]
    return OTHER_DESIGN_SHARE * NOISE_FIGURE.make_db[NOISE_FIGURE.own] / widening


def same_make_log_odds(model: LoopModel, data: Measurements, alone: Info) -> float:
    """How much likelier one unit's records are under a model's make than under erbium's prior.

    Args:
        model: The make.
        data: Sound records of one unit.
        alone: The description of a model of these records alone.

    Returns:
        The natural logarithm of the posterior odds. It is positive where the make fits.
    """
    departures = _fit_departures(model, data, keep=True)
    measurement = MeasurementModel(
        data.frequency_thz, model.info.band_thz, reference(data, alone), alone.pump_law
    )
    records = UnitRecords(measurement, data, keep=True)
    generic = [_anneal(model, "gain", GainProblem(measurement, None), records)]
    log_odds = np.log(SAME_MAKE_ODDS) + _log_evidence(*departures["gain"])
    if model.info.has_noise_figure and alone.has_noise_figure:
        gain = {data.unit[0]: GAIN.combine(*generic[0][1].best)[0]}
        about = noise_figure_reference(measurement.reference, alone)
        problem = NoiseFigureProblem(measurement, None, gain, fit_second_stage([records]), about)
        generic.append(_anneal(model, "noise_figure", problem, records))
        log_odds += _log_evidence(*departures["noise_figure"])
    return float(log_odds - sum(_log_evidence(*pair) for pair in generic))


def _fit_departures(
    model: LoopModel, data: Measurements, keep: bool
) -> dict[str, tuple[GaussNewton[UnitChangeProblem], Fit]]:
    """One unit's change of gain and, where there is something to learn, of noise figure."""
    unit = data.unit[0] if data.unit[0] in model.info.units else None
    measurement = model.measurement_model(data.frequency_thz, unit)
    records = UnitRecords(measurement, data, keep)
    gain = _departure(model, "gain", GainProblem(measurement, model.network), unit)
    fits = {"gain": _anneal(model, "gain", gain, records)}
    read = data.noise_figure_db is not None and np.isfinite(data.noise_figure_db).any()
    if model.info.has_noise_figure and (read or unit is None):
        best = {data.unit[0]: GAIN.combine(gain.held, fits["gain"][1].best.shared)}
        problem = NoiseFigureProblem(
            measurement, model.network, best, model.second_stage, model.noise_figure_reference
        )
        known = unit if _noise_figure_was_read(model, data.unit[0]) else None
        figure = _departure(model, "noise_figure", problem, known)
        fits["noise_figure"] = _anneal(model, "noise_figure", figure, records)
    return fits


def _departure(
    model: LoopModel, name: str, problem: TermsProblem, unit: str | None
) -> UnitChangeProblem:
    """The problem in a unit's own coefficients, with the prior of a new unit or of an aged one."""
    layout, arrays = problem.layout, model.arrays
    scale = np.maximum(arrays[f"{name}.unit_scale"], LEAST_SHARE * layout.unit_db[layout.own])
    if unit is not None:
        ages = np.isin(np.array(layout.names)[layout.term[layout.own]], AGING_TERMS)
        posterior_std = arrays[f"{name}.unit_draws"][model.unit_index(unit)].astype(float).std(0)
        scale = np.where(ages, scale, np.hypot(AGING_SHARE * scale, posterior_std))
    start = model.rows(f"{name}.units", [unit])[0].astype(float)
    return UnitChangeProblem(problem, layout.combine(arrays[f"{name}.make"], start), scale)


def _anneal(
    model: LoopModel, name: str, problem: Any, records: UnitRecords
) -> tuple[GaussNewton, Fit]:
    """Fit records under the noise that the model's own readings had."""
    channel_db = np.interp(
        records.data.frequency_thz, model.info.frequency_thz, model.arrays[f"{name}.channel_db"]
    )
    record_db = model.arrays[f"{name}.record_db"].astype(float)
    noise = Noise(np.pad(channel_db, (0, ASE_BINS), "edge"), record_db)
    solver = GaussNewton(problem, [records])
    return solver, solver.anneal([noise.scaled(times) for times in _NOISE_SCHEDULE])


def _log_evidence(solver: GaussNewton, fit: Fit) -> float:
    """A fit's evidence, less the log-normal cost of each prior scale that had to grow."""
    prior = solver.problem.prior
    groups = np.unique(prior.group, return_index=True)[1]
    growth = np.log(fit.posterior.scales.shared / prior.default.shared)[groups].clip(0)
    return solver.log_evidence(fit) - ((growth / SCALE_SPREAD) ** 2).sum() / 2
