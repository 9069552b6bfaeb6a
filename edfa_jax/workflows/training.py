"""Training: from measurements to a model, with a warning if it fits them poorly."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db, flat_gain_dbm, noise_db
from edfa_jax.data.screening import Screening, screen
from edfa_jax.errors import Diagnostic, InputError, warn
from edfa_jax.models import registry
from edfa_jax.models.base import GainModel, Info
from edfa_jax.models.coverage import (
    coverage,
    measured_band_thz,
    noise_figure_ranges,
    pump_fields,
    ranges,
    with_noise_figure_ranges,
)
from edfa_jax.progress import Progress, Task, task
from edfa_jax.threads import one_thread
from edfa_jax.workflows.provenance import provenance

MAX_UNITS = 256
MAX_UNIT_CHANNELS = 50_000
"""The limit on units times channels. With `MAX_UNITS`, it keeps training under 4 GB, which
`benchmarks/limits.py` checks."""
FAIR_MAE_DB = 0.2
"""A held-out error below this is never called poor. A judgment: models of real amplifiers reach
half of it or less."""
POOR_MAE_DB = 1.0
"""A held-out error above this is always called poor. A judgment: such a model cannot guide a
launch."""
POOR_RATIO = 5.0
"""In between, an error is poor at this many times the readings' noise. A judgment: it leaves room
for what a good model still misses."""
POOR_NOISE_FIGURE_DB = 0.5
"""A held-out error of the noise figure is poor from here. A judgment: it costs a line about as much
margin."""


def train(
    data: Measurements,
    *,
    seed: int = 0,
    architecture: str = registry.DEFAULT,
    progress: Progress | None = None,
    **options: Any,
) -> GainModel:
    """Learn the gain, and any measured noise figure, of every unit in the measurements.

    Records that are not sound are left out, with an `InputWarning` that says how many and why.
    Another warns of a model that does poorly on held-out records.

    Args:
        data: From 3 records of amplifiers of one make, in any mix of control modes.
        seed: On one machine, the same data and seed give the same model.
        architecture: "physics", "mlp", "paper", or a name given to `register`.
        progress: Called with the steps done, and an estimate of the steps in all.
        **options: Those of the architecture. For "mlp" they are `width`, `depth`, `steps` and
            `rate`.

    Returns:
        The model. Its `info.held_out` gives the error on loadings that were held out.

    Raises:
        InputError: If a record has no setting, none is sound, a unit contradicts its settings, or
            an option is not known.

    Example:
        >>> import edfa_jax
        >>> data = edfa_jax.simulate(edfa_jax.Bench(units=1, channels=12), spectra=20)
        >>> model = edfa_jax.train(data)
        >>> model.info.units, model.info.held_out["mae_db"] < 0.2
        (('sim-1',), True)
    """
    check_options(seed, architecture)
    registry.find(architecture).with_options(**options)
    screening = usable(data)
    info = describe(screening.sound, architecture, measured_band_thz(screening.sound))
    info = info.model_copy(update={"provenance": {"seed": seed, **provenance(screening)}})
    with task("Training", listener=progress) as training:
        model = fit(screening.sound, info, seed, training, **options)
    return _with_cautions(model, screening.sound)


def describe(data: Measurements, architecture: str, band_thz: tuple[float, float]) -> Info:
    """What can be said of a model of these sound records before it is fitted."""
    check_size(len(data.units), data)
    has_noise_figure = data.noise_figure_db is not None and np.isfinite(data.noise_figure_db).any()
    info = Info(
        architecture=architecture,
        frequency_thz=tuple(data.frequency_thz.tolist()),
        band_thz=band_thz,
        units=data.units,
        ranges=ranges(data),
        coverage=coverage(data),
        **pump_fields(data),
        has_noise_figure=bool(has_noise_figure) and registry.find(architecture).learns_noise_figure,
        simulated=bool(data.simulated.any()),
    )
    info = info.model_copy(update={"noise_figure_ranges": noise_figure_ranges(info, data)})
    return with_noise_figure_ranges(info, data)


def fit(
    data: Measurements,
    info: Info,
    seed: int,
    training: Task | None = None,
    validate: bool = True,
    cache: dict[str, Any] | None = None,
    **options: Any,
) -> GainModel:
    """Fit a model to sound records, and the fixed-ripple baseline beside it.

    Args:
        data: The records.
        info: Their description, from `describe`.
        seed: As in `train`.
        training: The task to advance, if the fit's progress is to be shown.
        validate: If not, the fit may skip its held-out error and its intervals.
        cache: Lets fits of several architectures to the same records share their work.
        **options: Those of the architecture.
    """
    architecture = registry.find(info.architecture).with_options(**options)
    info = info.model_copy(update={"options": architecture.options})
    architecture = replace(architecture, validate=validate, cache=cache)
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
        raise InputError(f"there is no usable record with both input and output. {reasons}")
    for diagnostic in screening.diagnostics:
        warn(diagnostic.code, diagnostic.message)
    return screening


def check_options(seed: int, *architectures: str) -> None:
    """Raise unless the seed is valid and every architecture is known."""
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


def _with_cautions(model: GainModel, data: Measurements) -> GainModel:
    """Warn of a model that does badly on held-out records, and note that in its provenance."""
    cautions = list(_cautions(model.info, data)) if model.info.held_out else []
    if not cautions:
        return model
    for caution in cautions:
        warn(caution.code, caution.message)
    noted = model.info.provenance | {"cautions": [caution.message for caution in cautions]}
    return replace(model, info=model.info.model_copy(update={"provenance": noted}))


def _cautions(info: Info, data: Measurements) -> Iterator[Diagnostic]:
    """Each way in which the held-out errors of a model of these records are too large."""
    mae_db = info.held_out["mae_db"]
    flat_db = np.nanmean(np.abs(flat_gain_dbm(data) - data.output_dbm))
    if mae_db >= flat_db:
        yield Diagnostic(
            "no_better_than_flat",
            f"no better than flat gain: the held-out error is {mae_db:.3f} dB, and that of flat "
            f"gain {flat_db:.3f} dB. Measure more loadings, or try another architecture.",
        )
    if mae_db >= FAIR_MAE_DB:
        scatter_db = noise_db(data)
        if mae_db >= min(POOR_RATIO * scatter_db, POOR_MAE_DB):
            yield Diagnostic(
                "poor_fit",
                f"poor fit: the held-out error of {mae_db:.2f} dB is far above the readings' noise "
                f"of about {scatter_db:.2f} dB. There may be too few spectra, several amplifiers "
                "under one name, a setting that the table does not state, or drift.",
            )
    figure_db = info.noise_figure_held_out.get("mae_db", 0)
    if figure_db >= POOR_NOISE_FIGURE_DB:
        yield Diagnostic(
            "poor_noise_figure_fit",
            f"poor fit of the noise figure: its held-out error is {figure_db:.2f} dB. Measure it "
            "at more gains and input powers.",
        )
