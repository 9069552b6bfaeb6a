"""Attenuation profiles for a WaveShaper, in its `.wsp` format."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.output import PathLike, write_file
from edfa_jax.units import slot_widths_ghz

CALIBRATED_DB = 30.0
BLOCKING_DB = 40.0
"""The instrument blocks a frequency that asks for more than this."""


def attenuation_for(target_dbm: ArrayLike, source_dbm: ArrayLike = 0.0) -> np.ndarray:
    """The least attenuation that gives the source's spectrum the target's shape. NaN stays NaN."""
    excess_db = np.asarray(source_dbm, float) - np.asarray(target_dbm, float)
    return excess_db - np.nanmin(excess_db)


def write_wsp(
    path: PathLike,
    frequency_thz: ArrayLike,
    attenuation_db: ArrayLike,
    width_ghz: ArrayLike | None = None,
) -> None:
    """Write a profile in 1 GHz steps that passes each channel's slot to port 1.

    Slots default to the channel spacing. Gaps, and channels whose attenuation is NaN, are blocked.
    """
    order = np.argsort(np.asarray(frequency_thz, float))
    center_ghz = np.asarray(frequency_thz, float)[order] * 1000
    loss_db, slot_ghz = (
        np.broadcast_to(np.asarray(values, float), order.shape)[order]
        for values in (attenuation_db, np.nan if width_ghz is None else width_ghz)
    )
    if width_ghz is None:
        slot_ghz = slot_widths_ghz(center_ghz / 1000)
    if (loss_db < 0).any():
        raise InputError(f"{path}: a WaveShaper cannot amplify; attenuations must not be negative.")
    if (deep := loss_db > CALIBRATED_DB).any():
        blocked = np.count_nonzero(loss_db > BLOCKING_DB)
        warnings.warn(
            f"{path}: {deep.sum()} channel(s) need more than the calibrated {CALIBRATED_DB:g} dB, "
            f"up to {np.nanmax(loss_db):.1f} dB at {center_ghz[np.nanargmax(loss_db)] / 1000:.3f} "
            "THz. Their power will be inexact"
            + (
                f", and the {blocked} above {BLOCKING_DB:g} dB will be blocked." if blocked else "."
            ),
            InputWarning,
            stacklevel=2,
        )
    starts, ends = (np.ceil(np.round(center_ghz + side * slot_ghz, 3)) for side in (-0.5, 0.5))
    step_ghz = np.arange(starts[0], ends[-1])
    channel = np.searchsorted(starts, step_ghz, side="right") - 1
    passed = (step_ghz < ends[channel]) & np.isfinite(loss_db[channel])
    rows = zip(step_ghz / 1000, np.where(passed, loss_db[channel], 0) + 0.0, passed, strict=True)
    write_file(path, "".join(f"{f:.3f}\t{db:.2f}\t0.00\t{int(on)}\r\n" for f, db, on in rows))
