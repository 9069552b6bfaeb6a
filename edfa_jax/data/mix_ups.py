"""Noticing that a whole table holds linear powers, or has its inputs and outputs swapped."""

from dataclasses import replace

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.misorder import CLEAR_RATIO
from edfa_jax.data.screening import MAX_CHANNEL_DBM, SAMPLE_RECORDS
from edfa_jax.data.totals import TotalPowers
from edfa_jax.errors import InputError
from edfa_jax.units import to_db


def refuse_mix_ups(data: Measurements, name: str) -> None:
    """Raise if most of a table holds linear powers, or has its input and output swapped."""
    data = data.thinned(SAMPLE_RECORDS)
    data = data[data.lit.any(axis=1)]
    if not len(data):
        return
    totals = TotalPowers(data)
    if np.mean(totals.swapped) > 0.5:
        raise InputError(
            f"{name}: input and output look swapped: the inputs hold the amplified spectrum. "
            "Exchange the headers of the input and output columns. If instead the output was read "
            "through a tap, state its loss in a column `output_loss_db`."
        )
    blind = ~data.measured.any(axis=1)
    expected_dbm = data.total_input_dbm + data.gain_db
    overdriven = (expected_dbm > 33) | (data.total_input_dbm > data.output_power_dbm)
    misfit = bool(np.mean(np.where(blind, overdriven, totals.too_high | totals.too_low)) > 0.5)
    for side, values in (("in", data.input_dbm[data.lit]), ("out", data.output_dbm[data.measured])):
        if values.size and values.min() >= 0:
            tiny = values.min() > 0 and values.max() < 0.1 and np.ptp(values) > 0
            if tiny or np.median(values) > MAX_CHANNEL_DBM or _fits_as_milliwatts(data, misfit):
                raise InputError(
                    f"{name}: the `{side}_` values look linear (mW or W): none is negative, and "
                    "as dBm they do not fit an amplifier. Convert them: dBm = 10 log10(mW)."
                )


def _fits_as_milliwatts(data: Measurements, misfit: bool) -> bool:
    """Whether powers that are all positive make more sense as mW than as dBm.

    `misfit` says that, as dBm, they miss their settings. So do true dBm that were read behind a
    tap. But those also miss their settings when taken for mW, and their gain then scatters more.
    """
    data, converted = data[data.measured.any(axis=1)], {}
    for name, cells in (("input_dbm", data.lit), ("output_dbm", data.measured)):
        values = getattr(data, name)
        if cells.any() and values[cells].min() > 0:
            converted[name] = np.where(cells, to_db(np.where(cells, values, 1)), values)
    if not converted:
        return misfit
    as_mw = replace(data, **converted)
    (miss_db, scatter_db), (mw_miss_db, mw_scatter_db) = map(_miss_and_scatter_db, (data, as_mw))
    if not misfit:
        return mw_miss_db < miss_db and CLEAR_RATIO * mw_scatter_db < scatter_db
    totals = TotalPowers(as_mw)
    fits = bool(np.mean(totals.too_high | totals.too_low) <= 0.5)
    return fits or (mw_scatter_db <= scatter_db and not data.gain_as_read.any())


def _miss_and_scatter_db(data: Measurements) -> tuple[float, float]:
    """How far gains typically lie from the set one, and from their channel's median."""
    miss_db = data.output_dbm - data.input_dbm - np.nan_to_num(data.gain_db)[:, None]
    cells = np.ma.masked_array(miss_db, ~data.measured)
    scatter_db = float(np.ma.median(abs(cells - np.ma.median(cells, axis=0))))
    return np.nan if np.isnan(data.gain_db).any() else float(np.ma.median(abs(cells))), scatter_db
