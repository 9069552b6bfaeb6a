"""Holding a model against its measurements: whose they are, and whether it fits them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import flat_gain_dbm, noise_db
from edfa_jax.data.screening import refuse_twin_names
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.models.base import GainModel

FAIR_MAE_DB = 0.2
"""A held-out error below this is never called poor."""
POOR_MAE_DB = 1.0
"""One above this always is. In between, it is poor at `POOR_RATIO` times the noise."""
POOR_RATIO = 5.0
POOR_NOISE_FIGURE_DB = 0.5
"""A held-out error of the noise figure this large costs a line about as much margin."""


def name_units(data: Measurements, units: Sequence[str], unit: str | None) -> Measurements:
    """Give records that name no unit to `unit`, or else to the one that their file names."""
    if unit is not None:
        if stated := sorted(set(data.unit[data.named]) - {unit}):
            raise InputError(
                f"the measurements name the unit `{stated[0]}`, not `{unit}`. Leave out `--unit`, "
                "or the `unit` column."
            )
        data = replace(data, unit=np.full(len(data), unit, object), named=np.ones(len(data), bool))
    refuse_twin_names(data, units)
    nameless = ~data.named & ~np.isin(data.unit, units)
    if nameless.any():
        raise InputError(
            f"{data.source[nameless.argmax()]}: which unit is this? Name it with `--unit` or in a "
            f"`unit` column: a new name adds a unit, and a known one ({', '.join(units)}) "
            "refreshes it."
        )
    return data


def with_cautions(model: GainModel, data: Measurements) -> GainModel:
    """Warn of a model that does badly on its sound records, and note that in the model."""
    if not model.info.held_out:
        return model
    cautions = list(_cautions(model.info.held_out["mae_db"], data))
    if (figure_db := model.info.noise_figure_held_out.get("mae_db", 0)) >= POOR_NOISE_FIGURE_DB:
        cautions.append(
            f"poor fit of the noise figure: its held-out error is {figure_db:.2f} dB. Measure it "
            "at more gains and input powers."
        )
    for caution in cautions:
        warnings.warn(caution, InputWarning, stacklevel=3)
    provenance = model.info.provenance | ({"cautions": cautions} if cautions else {})
    return replace(model, info=model.info.model_copy(update={"provenance": provenance}))


def _cautions(mae_db: float, data: Measurements) -> Iterator[str]:
    flat_db = np.nanmean(np.abs(flat_gain_dbm(data) - data.output_dbm))
    if mae_db >= flat_db:
        yield (
            f"no better than flat gain: the held-out error is {mae_db:.3f} dB, and that of flat "
            f"gain {flat_db:.3f} dB. Measure more loadings, or try another architecture."
        )
    if mae_db >= FAIR_MAE_DB and mae_db >= min(
        POOR_RATIO * (scatter_db := noise_db(data)), POOR_MAE_DB
    ):
        yield (
            f"poor fit: the held-out error of {mae_db:.2f} dB is far above the readings' noise of "
            f"about {scatter_db:.2f} dB. There may be too few spectra, several amplifiers under "
            "one name, a setting that the table does not state, or drift."
        )
