"""From measurements to a model."""

import hashlib
import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db
from edfa_jax.data.screening import Screening, screen
from edfa_jax.data.sketch import sketch
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models import registry
from edfa_jax.models.base import GainModel, Info
from edfa_jax.models.coverage import coverage, measured_band_thz, pump, ranges
from edfa_jax.progress import Progress, Task, task
from edfa_jax.threads import one_thread
from edfa_jax.workflows.vetting import with_cautions

MAX_UNITS = 256
MAX_UNIT_CHANNELS = 50_000


def train(
    data: Measurements,
    *,
    seed: int = 0,
    architecture: str = registry.DEFAULT,
    progress: Progress | None = None,
    **options: Any,
) -> GainModel:
    """Learn the gain of every unit in the measurements. The same seed gives the same model.

    Records that are not sound are left out, with an `InputWarning` that says how many and why.
    `options` are those of the architecture.
    """
    check_options(seed, architecture)
    registry.find(architecture).with_options(**options)
    screening = usable(data)
    info = describe(screening.sound, architecture, measured_band_thz(screening.sound))
    info = info.model_copy(update={"provenance": {"seed": seed, **provenance(screening)}})
    with task("Training", listener=progress) as training:
        model = fit(screening.sound, info, seed, training, **options)
    return with_cautions(model, screening.sound)


def describe(data: Measurements, architecture: str, band_thz: tuple[float, float]) -> Info:
    """What can be said of a model of these sound records before it is fitted."""
    check_size(len(data.units), data)
    has_noise_figure = data.noise_figure_db is not None and np.isfinite(data.noise_figure_db).any()
    return Info(
        architecture=architecture,
        frequency_thz=tuple(data.frequency_thz.tolist()),
        band_thz=band_thz,
        units=data.units,
        ranges=ranges(data),
        coverage=coverage(data),
        **pump(data),
        has_noise_figure=bool(has_noise_figure) and registry.find(architecture).learns_noise_figure,
        simulated=bool(data.simulated.any()),
    )


def fit(
    data: Measurements,
    info: Info,
    seed: int,
    training: Task | None = None,
    validate: bool = True,
    memo: dict[str, Any] | None = None,
    **options: Any,
) -> GainModel:
    """Fit the described model to sound records, and the fixed-ripple baseline beside it."""
    architecture = registry.find(info.architecture).with_options(**options)
    info = info.model_copy(update={"options": architecture.options})
    architecture = replace(architecture, validate=validate, memo=memo)
    with one_thread():
        model = architecture.fit(data, info, seed, training or Task("Training"))
    ripple_db = np.array([fit_ripple_db(data[rows]) for rows in data.by_unit().values()])
    return replace(model, arrays=model.arrays | {"baseline_ripple_db": ripple_db})


def usable(data: Measurements, *, learning: bool = True) -> Screening:
    """Screen records that a model is to learn from or be judged on, and warn of what is lost."""
    data.check_settings()
    screening = screen(data)
    screening.check(learning=learning)
    if not len(screening.sound):
        reasons = " ".join(screening.describe())
        raise InputError(f"there is no sound record with both input and output. {reasons}")
    for line in screening.describe():
        warnings.warn(line, InputWarning, stacklevel=3)
    return screening


def provenance(screening: Screening) -> dict[str, Any]:
    """What a model records of the data that it learned from. It holds no path and no date."""
    data, digest = screening.sound, hashlib.sha256()
    for array in (data.input_dbm, np.nan_to_num(data.output_dbm), data.setting_db, data.tilt_db):
        digest.update(np.ascontiguousarray(array).data)
    left_out = [
        {"reason": finding.reason, "count": finding.count, "units": finding.units}
        for finding in screening.left_out
    ]
    return {
        "software": f"edfa-jax {version('edfa-jax')}",
        "records": {unit: len(rows) for unit, rows in data.by_unit().items()},
        "left_out": left_out,
        "lost_units": list(screening.lost_units),
        "data_sha256": digest.hexdigest(),
        "sketch": sketch(data),
    }


def check_options(seed: int, *architectures: str) -> None:
    for name in architectures:
        registry.find(name)
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give a whole number, 0 or more.")


def check_size(count: int, data: Measurements) -> None:
    """Raise unless a model of `count` units can take in these records."""
    if count > MAX_UNITS:
        raise InputError(
            f"there are {count} units, and a model holds at most {MAX_UNITS}. Records with no "
            "`unit` column take their file's name: give files of one amplifier the same `unit`."
        )
    if len(data.units) * len(data.frequency_thz) > MAX_UNIT_CHANNELS:
        raise InputError(
            f"{len(data.units)} units times {len(data.frequency_thz):,} channels are over the "
            f"limit of {MAX_UNIT_CHANNELS:,}. Train on some of the units, and `adapt` to the rest."
        )
