"""`export_wsp`: a link's launch, or one of its equalizers, as a WaveShaper profile."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike, refuse_overwrite, write_file
from edfa_jax.formats.analyzer import TraceOptions
from edfa_jax.formats.source import read_source
from edfa_jax.formats.waveshaper import BLOCKING_DB, Channels, WaveShaper
from linkopt.cascade.link import Link
from linkopt.elements.equalizer import Equalizer
from linkopt.spec.curves import sample

_ROUNDING_DB = 0.005
"""A source that is short by less gets no warning: the message would round it to 0.00 dB."""


class WaveShaperSetting(NamedTuple):
    """What an exported profile does.

    Attributes:
        attenuation_db: Each channel's attenuation in dB, of shape (channels,). It is NaN for a dark
            channel, which is blocked.
        gain_needed_db: The flat gain in dB after the WaveShaper that brings its output to what the
            link expects.
    """

    attenuation_db: Channels
    gain_needed_db: float


def export_wsp(
    link: Link,
    path: PathLike,
    source: PathLike | ArrayLike | None = None,
    *,
    equalizer: str | int | None = None,
    shape_only: bool = False,
    range_thz: str | tuple[float, float] | None = None,
    **trace_options: Any,
) -> WaveShaperSetting:
    """Write the profile that turns a source into the link's launch, or that is one `equalizer`.

    Args:
        link: The link whose launch or equalizer the WaveShaper is to make.
        path: The `.wsp` file to write.
        source: What reaches the start of the link with the WaveShaper at 0 dB: a trace or table,
            or its power in dBm, as one number or of shape (channels,).
        equalizer: In place of a source: an equalizer's name, or its element number from 1.
        shape_only: Give the shape at the least loss, and leave the level to an amplifier or
            attenuator. The same is done, with a warning, where the source is too weak.
        range_thz: The instrument's ends in THz. The default is the C-band instrument's, 191.25 to
            196.275 THz; any other band needs its range stated.
        **trace_options: Those of `read_trace`.

    Returns:
        Each channel's attenuation, and the flat gain that must follow the WaveShaper, in dB.

    Raises:
        InputError: If a channel lies outside the range, is dark in the source, or needs more
            attenuation than the instrument has.
    """
    if (source is None) == (equalizer is None):
        raise InputError("give one of --source, --source-dbm and --equalizer.")
    refuse_overwrite([path], link.files)
    lit = link.loading.lit
    frequency_thz, baud_gbd = link.frequency_thz[lit], link.baud_gbd[lit]
    shaper = WaveShaper.holding(frequency_thz, baud_gbd, range_thz)
    slot_ghz = np.minimum(link.slot_ghz[lit], shaper.room_ghz(frequency_thz))
    if isinstance(source, str | os.PathLike):
        refuse_overwrite([path], [source])
        options = TraceOptions(**trace_options)
        source, slot_ghz = read_source(source, frequency_thz, slot_ghz, baud_gbd, options)
    if equalizer is None:
        excess_db = _source_dbm(source, link.frequency_thz, lit) - link.launch_dbm[lit]
    else:
        excess_db = _equalizer_db(link, _find_equalizer(link, str(equalizer)))[lit]
    gain_db = _gain_needed_db(excess_db, frequency_thz, shape_only)
    write_file(path, shaper.profile(frequency_thz, excess_db + gain_db, slot_ghz))
    attenuation_db = np.full(len(lit), np.nan)
    attenuation_db[lit] = excess_db + gain_db
    return WaveShaperSetting(attenuation_db, gain_db)


def _source_dbm(source: Any, frequency_thz: Channels, lit: np.ndarray) -> Channels:
    """The source's power on the lit channels."""
    source_dbm = np.asarray(source, float)
    source_dbm = source_dbm[lit] if source_dbm.shape == lit.shape else source_dbm
    if source_dbm.shape not in ((), (lit.sum(),)) or not np.isfinite(source_dbm).all():
        raise InputError(f"the source needs one finite power in dBm, or {len(lit)}.")
    if (dark := source_dbm < source_dbm.max() - BLOCKING_DB).any():
        raise InputError(
            f"the source is dark on {dark.sum()} of the link's channels, the first at "
            f"{frequency_thz[lit][dark][0]:g} THz. Light them, or remove them from the link."
        )
    return source_dbm


def _find_equalizer(link: Link, wanted: str) -> int:
    """The index of the equalizer with this name, or with this element number from 1."""
    indices = [index for index, part in enumerate(link.elements) if isinstance(part, Equalizer)]
    found = [index for index in indices if link.elements[index].name == wanted]
    found = found or [index for index in indices if str(index + 1) == wanted]
    if len(found) != 1:
        listed = ", ".join(map(link.label, found or indices)) or "none"
        raise InputError(
            f"{link.where()}: `{wanted}` does not name one equalizer. Give the element's number "
            f"or its own name. There are: {listed}."
        )
    return found[0]


def _equalizer_db(link: Link, index: int) -> Channels:
    """What the equalizer takes off under the link's launch, beyond the device's own losses."""
    signal_dbm = np.vstack([link.launch_dbm, link.spectra().signal_dbm])
    element = link.elements[index]
    assert isinstance(element, Equalizer)
    own_db = sum(
        sample(loss_db, link.frequency_thz)
        for loss_db in (element.insertion_loss_db, element.extra_loss_db)
    )
    return np.maximum(signal_dbm[index] - signal_dbm[index + 1] - own_db, 0)


def _gain_needed_db(excess_db: Channels, frequency_thz: Channels, shape_only: bool) -> float:
    """The flat gain that must follow the WaveShaper, which can only attenuate.

    `excess_db` is how far the source lies above what each channel needs.
    """
    gain_db = float(-excess_db.min() if shape_only else max(-excess_db.min(), 0))
    if gain_db > _ROUNDING_DB and not shape_only:
        warn(
            "source_too_weak",
            f"the source is {gain_db:.2f} dB too weak at {frequency_thz[excess_db.argmin()]:g} "
            f"THz. The profile gives the launch's shape, {gain_db:.2f} dB low on every channel: "
            "raise the source, or add that flat gain after the WaveShaper.",
        )
    return gain_db
