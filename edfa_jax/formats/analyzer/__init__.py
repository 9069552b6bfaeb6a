"""Reading the trace files of optical spectrum analyzers.

`layout` finds the numbers in a file, `header` reads what the text says of them, and `units`
converts them.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edfa_jax.data.traces import Trace
from edfa_jax.errors import InputError, located
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import read_bytes
from edfa_jax.formats.analyzer import header, units
from edfa_jax.formats.analyzer.layout import Sweep, find_sweeps
from edfa_jax.formats.sheet import text_lines

MAX_TRACE_BYTES = 100 * 10**6
"""A judgment: room for millions of points. `benchmarks/limits.py` runs a trace of this size."""
_MAX_RESOLUTION_GHZ = 1500
"""A little over 10 nm at 1550 nm. A wider resolution is a slip of the unit."""
_PEAK_MW_PER_GHZ = (1e-15, 1e5)
"""A highest density outside this range is a slip of the unit. A judgment, wider than any analyzer's
range."""


class TraceOptions(NamedTuple):
    """The keywords of `read_trace`."""

    resolution_nm: float | None = None
    air: bool | None = None
    level_unit: str | None = None
    trace: str | None = None


def read_trace(
    path: PathLike,
    *,
    resolution_nm: float | None = None,
    air: bool | None = None,
    level_unit: str | None = None,
    trace: str | None = None,
) -> Trace:
    """Read an optical spectrum analyzer's trace, in the units that its file states.

    The keywords stand in for what the header lacks, or overrule it.

    Args:
        path: A text file or a workbook, with columns of wavelength or frequency, and of level.
        resolution_nm: The resolution bandwidth.
        air: Whether wavelengths are in air. If nothing says so, they are in vacuum.
        level_unit: The unit of the levels, such as "mW" or "dBm/nm".
        trace: Picks one of several traces in the file, by its letter, title or number.

    Returns:
        The power density over frequency. Its `power_dbm` integrates that over channels.

    Raises:
        InputError: If the file holds no trace, or its units or resolution are missing or ambiguous.
    """
    path = Path(path)
    sweeps = find_sweeps(text_lines(read_bytes(path, MAX_TRACE_BYTES), path), str(path))
    with located(str(path)):
        stated = header.TraceHeader(_choose(sweeps, trace))
        frequency_thz = _frequency_thz(stated, air)
        unit = _level_unit(stated, level_unit)
        width_ghz = _resolution_ghz(stated, resolution_nm, frequency_thz, needed=not unit.per)
        with np.errstate(over="ignore"):
            density = unit.to_mw(stated.sweep.level)
        density = density / (unit.per.width_ghz(frequency_thz) if unit.per else width_ghz)
        if not _PEAK_MW_PER_GHZ[0] < density.max() < _PEAK_MW_PER_GHZ[1]:
            highest = stated.sweep.level.max()
            raise InputError(f"a highest level of {highest:g} is not an optical power.")
    order = np.argsort(frequency_thz)
    return Trace(frequency_thz[order], density[order], float(np.mean(width_ghz)), str(path))


def _choose(sweeps: list[Sweep], wanted: str | None) -> Sweep:
    """The trace that the user asked for, or the file's only one."""
    name = units.plain(wanted or "")
    chosen = [s for s in sweeps if name in ("", s.name, s.level_title)] or [
        sweep for number, sweep in enumerate(sweeps, 1) if name == str(number)
    ]
    if len(chosen) != 1:
        names = ", ".join(f"`{s.name.upper() if len(s.name) == 1 else s.name}`" for s in sweeps)
        raise InputError(
            f"the file holds the trace(s) {names}. Pick one with --trace, or in the manifest's "
            "`input_trace` and `output_trace`."
        )
    return chosen[0]


def _frequency_thz(stated: header.TraceHeader, air: bool | None) -> units.Points:
    """The trace's axis as frequencies, once it is checked to be whole."""
    axis, points = stated.sweep.axis, stated.points()
    if points is not None and points != len(axis):
        raise InputError(
            f"the header announces {points} points, and {len(axis)} follow. "
            "The file may be cut short: export it again."
        )
    if len(np.unique(axis)) < len(axis):
        raise InputError(
            "the first column repeats a value. It must hold the wavelengths or frequencies of one "
            "trace, with all their decimals."
        )
    unit = stated.axis_unit()
    return unit.axis_thz(axis, unit.is_length and (stated.air() if air is None else air))


def _level_unit(stated: header.TraceHeader, given: str | None) -> units.PowerUnit:
    """The unit that is given or stated for the levels, once it is checked against their values."""
    unit = header.level_unit(f"({units.plain(given)})") if given else None
    unit, level = unit or stated.level_unit(), stated.sweep.level
    linear = header.looks_linear(level)
    # Levels in dB may all be positive, but then they do not span decades.
    decades = linear and level.max() > 20 * np.percentile(level, 10)
    if (decades or (linear and level.max() < 1)) if unit.step_db else not linear:
        raise InputError(
            f"the levels, from {level.min():g} to {level.max():g}, do not look "
            f"{'logarithmic' if unit.step_db else 'linear'}. Correct the unit above the column."
        )
    return unit


def _resolution_ghz(
    stated: header.TraceHeader, given_nm: float | None, frequency_thz: units.Points, needed: bool
) -> units.Points:
    """The resolution bandwidth at each point, as given or as stated.

    Levels that are already a density do not need one, and the step between points then stands in.
    """
    width = None if given_nm is None else units.SpectralUnit.of("nm", given_nm)
    with suppress(*() if needed else (InputError,)):
        width = width or stated.resolution()
    if width is None and needed:
        raise InputError(
            "the file does not state its resolution bandwidth, which sets the absolute "
            "power. Give it with --resolution-nm, or in a `resolution_nm` column of the manifest."
        )
    if width is None:
        return np.abs(np.gradient(np.sort(frequency_thz))) * 1000
    width_ghz = width.width_ghz(frequency_thz)
    if not 0 < np.mean(width_ghz) < _MAX_RESOLUTION_GHZ:
        raise InputError("the resolution bandwidth must lie between 0 and 10 nm.")
    return width_ghz
