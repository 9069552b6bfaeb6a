"""Adding a unit to a model, or refreshing one, with the make and other units left as they are."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db
from edfa_jax.data.unit_names import name_units
from edfa_jax.errors import InputError, warn
from edfa_jax.models import coverage, mixed, registry
from edfa_jax.models.base import GainModel
from edfa_jax.models.info import OUTDATED_NOISE_FIGURE, Coverage, Info, same_band
from edfa_jax.models.physics.fitting.adaptation import same_make_log_odds
from edfa_jax.models.physics.model import LoopModel
from edfa_jax.threads import one_thread
from edfa_jax.workflows.prediction import check_drives
from edfa_jax.workflows.provenance import provenance
from edfa_jax.workflows.training import (
    check_options,
    check_size,
    describe,
    train,
    usable,
)

_EVIDENCE_RECORDS = 32
"""At most this many of a unit's records decide whether it is of a make. A judgment: a few already
tell, and each costs time."""
_OTHER_MAKE = (
    "the readings of `{}` do not fit the model's make of amplifier, so the unit was learned as "
    "another make, from its {} record(s) alone. Its intervals are wide at other settings and "
    "loads. To narrow them, measure there too, and adapt with all of its spectra."
)


_OTHER_BAND = (
    "`{}` was measured in another band than the model's, so it was learned as another make, from "
    "its {} record(s) alone. Its intervals are wide at other settings and loads."
)


def adapt(
    model: GainModel, data: Measurements, *, unit: str | None = None, seed: int = 0
) -> GainModel:
    """Learn each unit in the measurements, from as little as one spectrum.

    A new unit starts from its make, and a known one from what the model knew of it. A unit whose
    readings are likelier under erbium's generic prior is of another make. It is then learned from
    that prior, as `train` would, with an `InputWarning`. So is a new unit of another band. Units
    that the records do not name answer as before.

    A new unit's gain cannot show that its noise figure is the make's. Wherever that was not read,
    it is as uncertain as that of any amplifier.

    Args:
        model: A `physics` or `mlp` model. It is not changed.
        data: Records in the model's band and control modes, or of a new unit in another band.
        unit: The name of the unit, for records that name none.
        seed: The same seed gives the same model.

    Returns:
        A new model, with any new units after the known ones.

    Raises:
        InputError: If a record names no unit, lies partly outside the model's band, or is in a
            control mode that the model never saw.

    Example:
        >>> import edfa_jax
        >>> data = edfa_jax.simulate(edfa_jax.Bench(units=2, channels=12), spectra=20)
        >>> model = edfa_jax.train(data[data.unit == "sim-1"])
        >>> edfa_jax.adapt(model, data[data.unit == "sim-2"][0]).info.units
        ('sim-1', 'sim-2')
    """
    if not registry.find(model.info.architecture).knows_units:
        raise InputError(
            f"a `{model.info.architecture}` model has no units to adapt. Train a "
            f"`{registry.DEFAULT}` model instead."
        )
    check_options(seed)
    screening = usable(name_units(data, model.info.units, unit))
    data = screening.sound.channels(screening.sound.lit.any(0))
    check_size(len({*model.info.units, *data.units}), data)
    makes, make_index = mixed.split(model)
    for name, rows in data.by_unit().items():
        own = data[rows].channels(data.lit[rows].any(0))
        band_thz = coverage.measured_band_thz(own)
        of_its_band = [make for make in makes if same_band(make.info.band_thz, band_thz)]
        if name in model.info.units:
            check_drives(model, own)
        elif of_its_band and not any(_can_answer(make, own) for make in of_its_band):
            check_drives(of_its_band[0], own)
        index = make_index[name] = _likeliest_make(makes, own)
        if index < len(makes):
            _warn_of_noise_figures(makes[index].info, own)
            makes[index] = refit(makes[index], own, seed)
        else:
            warn("other_make", (_OTHER_MAKE if of_its_band else _OTHER_BAND).format(name, len(own)))
            makes.append(train(own, seed=seed))
    adapted = mixed.join(makes, make_index)
    history = [*model.info.provenance.get("adapted", []), {"seed": seed, **provenance(screening)}]
    changes = {"provenance": adapted.info.provenance | {"adapted": history}}
    return replace(adapted, info=adapted.info.model_copy(update=changes))


def _likeliest_make(makes: list[GainModel], data: Measurements) -> int:
    """The place of the make that one unit's records are of, or the next free one if none fits."""
    sample = data.thinned(_EVIDENCE_RECORDS)
    alone = describe(sample, registry.DEFAULT, coverage.measured_band_thz(sample))
    with one_thread():
        log_odds = [
            same_make_log_odds(make, sample, alone) if _can_answer(make, data) else -np.inf
            for make in makes
        ]
    return int(np.argmax([*log_odds, 0.0]))


def _warn_of_noise_figures(info: Info, data: Measurements) -> None:
    """Warn if only one of a make and a unit that is about to join it has noise figures."""
    unit = data.unit[0]
    read = data.noise_figure_db is not None and np.isfinite(data.noise_figure_db).any()
    never_read = unit not in info.units or info.lacks_noise_figure(unit)
    if read and not info.has_noise_figure:
        warn(
            "unused_noise_figures",
            f"the noise figures of `{unit}` are not used, since the model has none. To learn "
            "them, train a new model.",
        )
    elif info.has_noise_figure and never_read and not read:
        warn(
            "unmeasured_noise_figure",
            f"the records of `{unit}` have no noise figures, so it gets those of the other units, "
            "with wider intervals. Adapt it with `nf_` columns, or state its `noise_figure_db` in "
            "the link.",
        )
    if info.noise_figure_is_outdated:
        warn("outdated_noise_figure", f"the model {OUTDATED_NOISE_FIGURE}")


def _can_answer(make: GainModel, data: Measurements) -> TypeGuard[LoopModel]:
    """Whether a make can be adapted, and covers the band and the control modes of these records."""
    try:
        check_drives(make, data)
    except InputError:
        return False
    return isinstance(make, LoopModel)


def refit(model: GainModel, data: Measurements, seed: int) -> GainModel:
    """Learn the units of sound records in the architecture's way, and their baselines too."""
    units = tuple(dict.fromkeys((*model.info.units, *data.units)))
    simulated = model.info.simulated or bool(data.simulated.any())
    changes = {"units": units, "simulated": simulated, "coverage": _coverage(model.info, data)}
    info = coverage.with_noise_figure_ranges(model.info.model_copy(update=changes), data)
    with one_thread():
        adapted = registry.find(info.architecture).adapt(model, data, info, seed)
    added = len(units) - len(model.info.units)
    ripple_db = np.pad(model.arrays["baseline_ripple_db"], ((0, added), (0, 0)))
    for name, rows in data.by_unit().items():
        ripple_db[units.index(name)] = np.interp(
            info.frequency_thz, data.frequency_thz, fit_ripple_db(data[rows])
        )
    return replace(adapted, arrays=adapted.arrays | {"baseline_ripple_db": ripple_db})


def _coverage(info: Info, data: Measurements) -> dict[str, Coverage]:
    """What has been measured of each unit, these records included."""
    return info.coverage | {
        unit: info.covered(unit).updated(new) if unit in info.units else new
        for unit, new in coverage.coverage(data).items()
    }
