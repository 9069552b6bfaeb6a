"""Adding a unit to a model, or refreshing one, with the make and other units left as they are."""

from dataclasses import replace

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db
from edfa_jax.errors import InputError
from edfa_jax.models import registry, survey
from edfa_jax.models.base import GainModel
from edfa_jax.models.info import Coverage, Info
from edfa_jax.threads import one_thread
from edfa_jax.workflows.prediction import check_drives
from edfa_jax.workflows.training import check_options, check_size, provenance, usable
from edfa_jax.workflows.vetting import name_units


def adapt(
    model: GainModel, data: Measurements, *, unit: str | None = None, seed: int = 0
) -> GainModel:
    """Learn each unit in the measurements, from as little as one spectrum.

    A new unit starts from its make. A known one starts from what the model knew of it.
    Records that name no unit are of `unit`, or else of the model's only one.
    """
    if not registry.find(model.info.architecture).knows_units:
        raise InputError(
            f"a `{model.info.architecture}` model has no units to adapt. Train a "
            f"`{registry.DEFAULT}` model instead."
        )
    check_options(seed)
    screening = usable(name_units(data, model.info.units, unit))
    data = screening.sound.channels(screening.sound.lit.any(0))
    check_drives(model, data)
    history = [*model.info.provenance.get("adapted", []), {"seed": seed, **provenance(screening)}]
    changes = {"provenance": model.info.provenance | {"adapted": history}}
    return refit(replace(model, info=model.info.model_copy(update=changes)), data, seed)


def refit(model: GainModel, data: Measurements, seed: int) -> GainModel:
    """Learn the units of sound records in the architecture's way, and their baselines too."""
    units = tuple(dict.fromkeys((*model.info.units, *data.units)))
    check_size(len(units), data)
    simulated = model.info.simulated or bool(data.simulated.any())
    changes = {"units": units, "simulated": simulated, "coverage": _coverage(model.info, data)}
    info = model.info.model_copy(update=changes)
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
        for unit, new in survey.coverage(data).items()
    }
