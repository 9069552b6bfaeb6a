"""Fitting one unit's departure from its make, with the make and other units left as they are."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.inference.noise import Noise
from edfa_jax.inference.posterior import Member
from edfa_jax.inference.solver import Solver
from edfa_jax.models.base import Info
from edfa_jax.models.physics.features import ASE_BINS
from edfa_jax.models.physics.fitting.problems import (
    Departure,
    GainProblem,
    NoiseFigureProblem,
    Problem,
    Records,
)
from edfa_jax.models.physics.model import LoopModel
from edfa_jax.models.physics.terms import GAIN

Model = TypeVar("Model", bound=LoopModel)

AGING_TERMS = ("ripple", "tap", "setpoint", "pump", "offset", "calibration")
"""In these an aged unit may have moved as far as units differ; in the rest, by `AGING_SHARE`."""
AGING_SHARE = 0.3
LEAST_SHARE = 0.25
"""However alike a fleet is, a unit may depart from it by this share of the default prior."""
_NOISE_SCHEDULE = (10, 3, 1, 1)
"""Early rounds assume loud noise, so that a large change is not taken for outliers."""


def adapt_loop(model: Model, data: Measurements, info: Info, seed: int) -> Model:
    """A new unit starts from its make. A known one starts from what the model knew of it."""
    arrays, rng = model.arrays_for(len(info.units)), np.random.default_rng(seed)
    for name, rows in data.by_unit().items():
        reader = model.reader(data.frequency_thz, name if name in model.info.units else None)
        index, records = info.units.index(name), Records(reader, data[rows], keep=False)
        _fit_unit(model, arrays, "gain", GainProblem(reader, model.network), records, index, rng)
        if info.has_noise_figure and (
            data.noise_figure_db is not None or name not in model.info.units
        ):
            gain = GAIN.combine(arrays["gain.make"], arrays["gain.units"][index].astype(float))
            problem = NoiseFigureProblem(reader, model.network, {name: gain})
            _fit_unit(model, arrays, "noise_figure", problem, records, index, rng)
    return replace(model, info=info, arrays=arrays)


def _fit_unit(
    model: LoopModel,
    arrays: dict[str, np.ndarray],
    prefix: str,
    problem: Problem,
    records: Records,
    index: int,
    rng: np.random.Generator,
) -> None:
    """Fit one unit's departure from the make, into its row of `arrays`."""
    layout = problem.layout
    start = arrays[f"{prefix}.units"][index].astype(float)
    default = np.maximum(arrays[f"{prefix}.unit_scale"], LEAST_SHARE * layout.unit_db[layout.own])
    if index < len(model.info.units):
        ages = np.isin(np.array(layout.names)[layout.term[layout.own]], AGING_TERMS)
        doubt = arrays[f"{prefix}.unit_draws"][index].astype(float).std(0)
        default = np.where(ages, default, np.hypot(AGING_SHARE * default, doubt))
    channel_db = np.interp(
        problem.reader.frequency_thz, model.info.frequency_thz, arrays[f"{prefix}.channel_db"]
    )
    channel_db, record_db = np.pad(channel_db, (0, ASE_BINS), "edge"), arrays[f"{prefix}.record_db"]

    base = layout.combine(arrays[f"{prefix}.make"], start)
    departure = Departure(problem, base, default)
    noise = Noise(channel_db, record_db.astype(float))
    fit = Solver(departure, [records]).anneal([noise.louder(times) for times in _NOISE_SCHEDULE])
    arrays[f"{prefix}.units"][index] = start + fit.best.shared
    rows = problem.normal(records, layout.combine(base, fit.best.shared), noise)[layout.own]
    unit = Member(layout.own, rows, fit.posterior.scales.shared)
    make_errors = arrays[f"{prefix}.make_draws"].astype(float)
    arrays[f"{prefix}.unit_draws"][index] = unit.errors(make_errors, rng)
