"""Holding a model against its measurements: whose they are, and whether it fits them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import noise_db
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models.base import GainModel

FAIR_MAE_DB = 0.2
"""A held-out error below this is never called poor."""
POOR_MAE_DB = 1.0
"""One above this always is. In between, it is poor at `POOR_RATIO` times the noise."""
POOR_RATIO = 5.0


def name_units(data: Measurements, units: Sequence[str], unit: str | None) -> Measurements:
    """Give records that name no unit to `unit`, to the one that their file is named after, or to
    the model's only one."""
    if unit is not None:
        if stated := sorted(set(data.unit[data.named]) - {unit}):
            raise InputError(
                f"the measurements name the unit `{stated[0]}`, not `{unit}`. Leave out `--unit`, "
                "or the `unit` column."
            )
        return replace(data, unit=np.full(len(data), unit, object))
    nameless = ~data.named & ~np.isin(data.unit, units)
    if not nameless.any():
        return data
    if len(units) > 1 or len(data.units) > 1:
        raise InputError(
            f"{data.source[nameless.argmax()]}: which unit is this? Name it with `--unit` or in a "
            f"`unit` column: a new name adds a unit, and a known one ({', '.join(units)}) "
            "refreshes it."
        )
    return replace(data, unit=np.full(len(data), units[0], object))


def with_cautions(model: GainModel, data: Measurements) -> GainModel:
    """Warn of a fit far worse than the noise of its sound records, and note that in the model."""
    mae_db = model.info.held_out.get("mae_db", 0.0)
    if mae_db < FAIR_MAE_DB:
        return model
    scatter_db = noise_db(data)
    if mae_db < min(POOR_RATIO * scatter_db, POOR_MAE_DB):
        return model
    caution = (
        f"poor fit: the held-out error of {mae_db:.2f} dB is far above the readings' noise of "
        f"about {scatter_db:.2f} dB. There may be too few spectra, several amplifiers under one "
        "name, a setting that the table does not state, or drift."
    )
    warnings.warn(caution, InputWarning, stacklevel=3)
    provenance = model.info.provenance | {"cautions": [caution]}
    return replace(model, info=model.info.model_copy(update={"provenance": provenance}))
