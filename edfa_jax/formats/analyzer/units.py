"""Units as analyzers and people spell them. All text here is in the form that `plain` gives."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.units import LIGHT_M_PER_S, air_to_vacuum_nm, to_linear

Points = Float[np.ndarray, " points"]

_SMALL = {"a": 1e-18, "f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "c": 1e-2, "d": 0.1}
"""The SI prefixes before metres and watts."""
_SMALL |= {"": 1.0, "k": 1e3}
_LARGE = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
"""Headers change case freely, so `m` and `p` are small before m and W, and large before Hz."""
_SPELLINGS = {
    r"[\"'\ufeff\u200b]": "",
    r"[\u2212\u2013]": "-",
    r"_|(?<=[a-z])\.(?=[a-z]{2})": " ",
    r"\u03bc|micro(?=m|w|n)": "u",
    r"\bun(s)?\b": "um",
    r"(femto|pico|nano|milli|centi|kilo|mega|giga|tera)(?=met|watt|hertz)": lambda m: m[1][0],
    r"\b(\w?)met(er|re)s?\b": r"\1m",
    r"\b(\w?)watts?\b": r"\1w",
    r"\b(\w?)hertz\b": r"\1hz",
    r"\b(\u00e5|[a\u00e5]ngstr[o\u00f6]e?ms?)\b": "angstrom",
    r"\b1 ?/ ?(\w?m)\b|(?<![a-z])(\w?m) ?(?:\^|\*\*)?[({]?-1\b(?![.,]\d)\}?": r"\1\2-1",
}
"""Patterns, and the standard spelling that replaces each."""
_JOINED_MEDIUM = re.compile(r"(?<=[a-z])(?=Air|Vac)|(?:(?<=Air)|(?<=Vacuum))(?=[A-Z])")
"""Where a space is missing in a key such as `WavelengthAir`."""
NUMBER = r"(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?"
SPECTRAL = r"(?:[cnum]?m-1|[kmgtp]?hz|[afpnumcdk]?m|angstrom)(?![a-z])"
"""A unit of wavelength, frequency or wavenumber."""
_SPECTRAL = re.compile(rf"(?<![a-z]){SPECTRAL}")
_LEVEL = re.compile(
    r"(?<![a-z])(?:(?P<steps>[mc]?)db(?:m|(?P<reference>[afpnumk]?)w)|(?P<prefix>[afpnumdk]?)w)"
    rf"(?![a-z])(?:[\s)\]]*(?:/|per\b|in\b|@)[\s(\[]*(?P<count>{NUMBER})?\s*(?P<per>{SPECTRAL})(?![\d^])"
    r"|[\s*\u00b7]+(?P<inverse>[nu]?m|[kmgt]?hz)\^?-1|\s*(?:/|per)\s*(?:rbw|res\w*))?"
)
"""A unit of power, logarithmic or linear, with any bandwidth that it is taken per."""


def plain(text: str) -> str:
    """Lower-case text with one spelling for each unit: `um`, `cm-1`, `mw`."""
    text = _JOINED_MEDIUM.sub(" ", unicodedata.normalize("NFKC", text)).lower()
    for spelling, standard in _SPELLINGS.items():
        text = re.sub(spelling, standard, text)  # type: ignore[call-overload]
    return text.strip()


class SpectralUnit(NamedTuple):
    """A wavelength or a frequency. Wavenumbers count as frequencies."""

    size: float
    """In metres or in hertz."""
    is_length: bool

    @classmethod
    def of(cls, unit: str, count: float = 1.0) -> "SpectralUnit":
        """Parse the name of a unit of frequency or wavelength, which `SPECTRAL` has matched.

        `count` is a factor on the unit's size.
        """
        if unit == "angstrom":
            return cls(count * 1e-10, True)
        if unit.endswith("hz"):
            return cls(count * _LARGE[unit[:-2]], False)
        if unit.endswith("-1"):
            return cls(count * LIGHT_M_PER_S / _SMALL[unit[:-3]], False)
        return cls(count * _SMALL[unit[:-1]], True)

    def axis_thz(self, values: Points, air: bool = False) -> Points:
        """The frequencies of an axis in this unit."""
        if not self.is_length:
            return values * self.size / 1e12
        wavelength_nm = values * self.size * 1e9
        return LIGHT_M_PER_S / 1000 / (air_to_vacuum_nm(wavelength_nm) if air else wavelength_nm)

    def width_ghz(self, frequency_thz: Points) -> Points:
        """As a bandwidth, at each frequency."""
        per_size = (frequency_thz * 1e12) ** 2 / LIGHT_M_PER_S if self.is_length else 1.0
        return np.broadcast_to(self.size * per_size / 1e9, frequency_thz.shape)


class PowerUnit(NamedTuple):
    """A unit of power, or of power per bandwidth."""

    reference_mw: float
    step_db: float | None = None
    """None for a linear unit."""
    per: SpectralUnit | None = None
    """None for the power that the resolution filter passes."""

    def to_mw(self, values: Points) -> Points:
        """Levels in this unit as mW, or as mW per its bandwidth."""
        ratio = values if self.step_db is None else to_linear(values * self.step_db)
        return ratio * self.reference_mw


DBM, MW, NM = PowerUnit(1.0, 1.0), PowerUnit(1.0), SpectralUnit.of("nm")


def find_spectral(text: str) -> SpectralUnit | None:
    """The first unit of wavelength or frequency in a text."""
    found = _SPECTRAL.search(text)
    return SpectralUnit.of(found[0]) if found else None


def find_level(text: str) -> tuple[PowerUnit, str, str] | None:
    """The last unit of level in a text, with what stands before it and after it."""
    *_, found = None, *_LEVEL.finditer(text)
    if found is None:
        return None
    bandwidth = found["per"] or found["inverse"]
    per = SpectralUnit.of(bandwidth, number(found["count"] or "1")) if bandwidth else None
    if found["prefix"] is not None:
        level = PowerUnit(1000 * _SMALL[found["prefix"]], None, per)
    else:
        reference = "m" if found["reference"] is None else found["reference"]
        level = PowerUnit(1000 * _SMALL[reference], _SMALL[found["steps"]], per)
    return level, text[: found.start()], text[found.end() :]


def number(text: str) -> float:
    """What `NUMBER` matched."""
    return float(text.replace(",", "."))
