"""A launch as a WaveShaper profile."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.output import PathLike, refuse_overwrite, write_file
from edfa_jax.formats.analyzer import TraceOptions
from edfa_jax.formats.source import read_source
from edfa_jax.formats.waveshaper import BLOCKING_DB, Shaper
from edfa_jax.units import slot_widths_ghz
from linkopt.cascade.link import Link


class Shaping(NamedTuple):
    """What a profile does."""

    attenuation_db: np.ndarray
    gain_needed_db: float
    """The flat gain after the WaveShaper that brings its output to the launch."""


def export_wsp(
    link: Link,
    path: PathLike,
    source: PathLike | ArrayLike,
    *,
    shape_only: bool = False,
    range_thz: str | tuple[float, float] | None = None,
    **trace_options: Any,
) -> Shaping:
    """Write the profile that turns a source into the link's launch.

    `source` is what reaches the start of the link with the WaveShaper at 0 dB: a trace or table,
    or dBm per channel. With `shape_only`, or where the source is too weak, the profile gives the
    launch's shape at the least loss, and the level is left to an amplifier or attenuator.
    `range_thz` is the instrument's: "C", "L" or its ends. `trace_options` are `read_trace`'s.
    """
    frequency_thz = link.frequency_thz
    slot_ghz = np.maximum(slot_widths_ghz(frequency_thz), link.baud_gbd)
    shaper = Shaper.holding(frequency_thz, link.baud_gbd, range_thz)
    slot_ghz = np.minimum(slot_ghz, shaper.room_ghz(frequency_thz))
    options = TraceOptions(**trace_options)
    refuse_overwrite([path], link.files)
    if isinstance(source, str | os.PathLike):
        refuse_overwrite([path], [source])
        source, slot_ghz = read_source(source, frequency_thz, slot_ghz, link.baud_gbd, options)
    source_dbm = np.asarray(source, float)
    if source_dbm.shape not in ((), frequency_thz.shape) or not np.isfinite(source_dbm).all():
        raise InputError(f"the source needs one finite power in dBm, or {len(frequency_thz)}.")
    excess_db = source_dbm - link.launch_dbm
    if (dark := source_dbm < source_dbm.max() - BLOCKING_DB).any():
        raise InputError(
            f"the source is dark on {dark.sum()} of the link's channels, the first at "
            f"{frequency_thz[dark][0]:g} THz. Light them, or remove them from the link."
        )
    gain_db = float(-excess_db.min() if shape_only else max(-excess_db.min(), 0))
    if gain_db > 0.005 and not shape_only:
        warnings.warn(
            f"the source is {gain_db:.2f} dB too weak at {frequency_thz[excess_db.argmin()]:g} "
            f"THz. The profile gives the launch's shape, {gain_db:.2f} dB low on every channel: "
            "raise the source, or add that flat gain after the WaveShaper.",
            InputWarning,
            stacklevel=2,
        )
    write_file(path, shaper.profile(frequency_thz, excess_db + gain_db, slot_ghz))
    return Shaping(excess_db + gain_db, gain_db)
