"""Analyzer traces: Yokogawa CSV, CSV with a header section per trace, and plain columns."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edfa_jax.data.traces import Trace
from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import read_bytes
from edfa_jax.formats.sheet import parse_number, text_lines
from edfa_jax.units import air_to_vacuum_nm, nm_to_thz, to_linear

MAX_TRACE_BYTES = 100 * 10**6
_MW_PER_UNIT = {"w": 1e3, "mw": 1.0, "uw": 1e-3, "µw": 1e-3, "μw": 1e-3, "nw": 1e-6}
_LEVEL_UNIT = re.compile(r"(?<![a-z])(dbm|[muµμn]?w)(/nm)?(?![a-z])")
_RESOLUTION = r"(?<![a-z]){}[^\d\n]{{1,12}}?(\d+(?:[.,]\d+)?)[^\w\n]*(nm|pm|ghz)?"


def read_trace(
    path: PathLike, *, resolution_nm: float | None = None, air: bool | None = None
) -> Trace:
    """Read a trace in nm or THz, in dBm or linear units.

    `resolution_nm` and `air` stand in for what the header lacks, or overrule it. Wavelengths that
    nothing says are in air are taken to be in vacuum.
    """
    path = Path(path)
    header, axis, level = _parse(text_lines(read_bytes(path, MAX_TRACE_BYTES), path), path)
    titles = header[-1] if header else ""
    text = _own_section("\n".join(header), titles)
    stated = re.search(r'^"?(?:smpl|sampling points)\W+(\d+)', text, re.MULTILINE)
    if stated and int(stated[1]) != len(axis):
        raise InputError(
            f"{path}: the header announces {stated[1]} points, and {len(axis)} follow. "
            "The file may be cut short: export it again."
        )
    if air is None:
        flag = re.search(r"measwl\W+(\d)|air/vacuum\W+(\w+)", text)
        air = (
            flag[flag.lastindex or 0] in ("0", "air")
            if flag
            else bool(re.search(r"\bair\b", titles))
        )
    frequency_thz = _frequency_thz(axis, air, path)
    ghz_per_nm = 1000 * frequency_thz / nm_to_thz(frequency_thz)

    unit = _LEVEL_UNIT.search(titles)
    linear = unit[1] != "dbm" if unit else np.median(level) >= 0 or np.abs(level).max() < 1
    if level.max() > (1e9 if linear else 50) or level.max() <= (0 if linear else -200):
        raise InputError(f"{path}: a highest level of {level.max():g} is not an optical power.")
    if linear != (level.min() > -0.1 * abs(level.max())):
        raise InputError(
            f"{path}: the levels, from {level.min():g} to {level.max():g}, do not look like "
            f"{unit[1] if unit else 'either dBm or mW'}. Name their unit above the column."
        )
    level_mw = level * _MW_PER_UNIT[unit[1] if unit else "mw"] if linear else to_linear(level)

    width_ghz = (
        _resolution_ghz(text, ghz_per_nm) if resolution_nm is None else resolution_nm * ghz_per_nm
    )
    per_nm = bool(unit and unit[2]) or bool(re.search(r"lsunt\W+1", text))
    if width_ghz is None and not per_nm:
        raise InputError(
            f"{path}: the file does not state its resolution bandwidth, which sets the absolute "
            "power. Give it with --resolution-nm, or in a `resolution_nm` column of the manifest."
        )
    width_ghz = np.abs(np.gradient(frequency_thz)) * 1000 if width_ghz is None else width_ghz
    if not 0 < np.mean(width_ghz) < 1500:
        raise InputError(f"{path}: the resolution bandwidth must lie between 0 and 10 nm.")
    density = level_mw / (ghz_per_nm if per_nm else width_ghz)
    order = np.argsort(frequency_thz)
    return Trace(frequency_thz[order], density[order], float(np.mean(width_ghz)), str(path))


def _parse(lines: Iterable[str], path: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The lower-case lines above the numbers, and the two columns."""
    header: list[str] = []
    points: list[list[float]] = []
    footer = None
    for number, line in enumerate(lines, 1):
        text = line.replace('"', "").strip().strip(",;|").strip()
        if not text.strip(",;| \t"):
            continue
        separator = ";" if ";" in text else "|" if "|" in text else "\t" if "\t" in text else ","
        cells = text.split() if re.fullmatch(r"\S*\d +\S+", text) else text.split(separator)
        try:
            values = [float(cell) for cell in cells]
        except ValueError:
            values = [parse_number(cell) for cell in cells]
            values[2:] = filter(math.isfinite, values[2:])  # A remark may follow the numbers.
        if not math.isfinite(values[0]) or (not points and len(values) == 1):
            if not points:
                header.append(text.lower())
            elif not text.startswith("#"):
                footer = footer or (number, text)
        elif footer or len(values) != 2 or not math.isfinite(values[1]):
            number, text = footer or (number, text)
            raise InputError(
                f"{path}, line {number}: found `{text[:50]}`. Expected two numbers, a wavelength "
                "or frequency and a level: export one trace per file."
            )
        else:
            points.append(values)
    if footer and re.search(r"\d", footer[1]):
        raise InputError(
            f"{path}, line {footer[0]}: found `{footer[1][:50]}`. Expected two numbers."
        )
    if len(points) < 10:
        raise InputError(f"{path}: no trace found. Expected rows of wavelength and level.")
    axis, level = np.array(points).T
    if np.median(axis) < 0 and level.min() > 100:
        axis, level = level, axis
    return header, axis, level


def _own_section(header: str, titles: str) -> str:
    """Where the header describes several traces, the section on the one that the file holds."""
    sections = re.split(r"^trace[,;\t ]+([a-z])$", header, flags=re.MULTILINE)
    if len(sections) == 1:
        return header
    letter = re.search(r"\(([a-z])\)", titles)
    by_letter = dict(zip(sections[1::2], sections[2::2], strict=True))
    return by_letter.get(letter[1], sections[0]) if letter else sections[2]


def _frequency_thz(axis: np.ndarray, air: bool, path: Path) -> np.ndarray:
    """The axis as frequency. The size of its numbers tells the unit."""
    if len(np.unique(axis)) < len(axis):
        raise InputError(
            f"{path}: the first column repeats a value. It must hold wavelengths or frequencies, "
            "with all their decimals."
        )
    middle = np.median(axis)
    for to_thz in (1, 1e-3, 1e-12):
        if 149 < middle * to_thz < 300 and 100 < axis.min() * to_thz < axis.max() * to_thz < 600:
            return axis * to_thz
    for to_nm in (1, 1e3, 1e9):
        if 1000 < middle * to_nm < 2000 and 500 < axis.min() * to_nm < axis.max() * to_nm < 3000:
            return nm_to_thz(air_to_vacuum_nm(axis * to_nm) if air else axis * to_nm)
    raise InputError(
        f"{path}: the first column runs from {axis.min():g} to {axis.max():g}, which is not a "
        "range of wavelengths (nm) or frequencies (THz) in the fiber bands."
    )


def _resolution_ghz(header: str, ghz_per_nm: np.ndarray) -> np.ndarray | None:
    for key in ("actual resolution", "(?:resln|resolution(?: bandwidth)?|rbw)"):
        if match := re.search(_RESOLUTION.format(key), header):
            unit = match[2] or re.search("ghz|pm|$", match[0])[0]  # type: ignore[index]
            scale = {"ghz": np.ones_like(ghz_per_nm), "pm": ghz_per_nm / 1000}.get(unit, ghz_per_nm)
            return parse_number(match[1]) * scale
    return None
