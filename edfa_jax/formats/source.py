"""The spectrum of a light source, per channel, from whichever kind of file holds it."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from edfa_jax.data.traces import check_plan, find_plan
from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import read_bytes
from edfa_jax.formats.analyzer import TraceOptions, read_trace
from edfa_jax.formats.reading import read_measurements
from edfa_jax.formats.sheet import read_blocks
from edfa_jax.formats.table import is_channel


def read_source(
    path: PathLike,
    frequency_thz: np.ndarray,
    slot_ghz: np.ndarray,
    baud_gbd: np.ndarray,
    options: TraceOptions,
) -> tuple[np.ndarray, np.ndarray]:
    """The power in each slot, in dBm, and the slots; from a trace or a table of channel powers.

    Slots narrow to the spacing of a comb that has lines between the channels, to leave those out.
    The table is a measurement table of one row, or has a row per channel with the columns
    `frequency_thz` and `power_dbm`.
    """
    path = Path(path)
    blocks = read_blocks(read_bytes(path), path, lambda c: is_channel(c) or c == "power_dbm")
    block = next(blocks, None)
    listed_thz = None
    if block is not None and any(map(is_channel, block.frame)):
        data = read_measurements(path, outputs=False)
        if len(data) != 1:
            raise InputError(
                f"{path}: the light source must be given as one spectrum, but this table has "
                f"{len(data)}."
            )
        listed_thz, power_dbm = data.frequency_thz[data.lit[0]], data.input_dbm[data.lit]
    elif block is not None and "frequency_thz" in block:
        listed_thz, power_dbm = block.finite("frequency_thz"), block.finite("power_dbm")
        if (np.diff(np.sort(listed_thz)) * 1000 < 0.9 * slot_ghz.min()).any():
            listed_thz = None
    if listed_thz is None:
        try:
            trace = read_trace(path, **options._asdict())
        except InputError as error:
            hint = "For powers per channel, name the columns `frequency_thz` and `power_dbm`."
            raise InputError(f"{error} {hint}") from None
        with suppress(InputError):
            if (comb_ghz := find_plan([trace])[1]) >= baud_gbd.max():
                slot_ghz = np.minimum(slot_ghz, comb_ghz)
        check_plan(trace, frequency_thz, slot_ghz)
        return trace.power_dbm(frequency_thz, slot_ghz), slot_ghz
    near = np.abs(listed_thz - frequency_thz[:, None]) * 1000 < slot_ghz[:, None] / 10
    for missing_thz in frequency_thz[~near.any(axis=1)]:
        raise InputError(f"{path}: the source has no power for the channel at {missing_thz:g} THz.")
    return power_dbm[near.argmax(axis=1)].astype(float), slot_ghz
