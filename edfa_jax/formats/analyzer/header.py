"""What a trace's header states: units, resolution, air or vacuum, and the count of points.

A column's title comes first, then the trace's own section, then the rest of the file. Whatever
bears on the result and is not understood, or is stated in two ways, is refused.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.formats.analyzer import units
from edfa_jax.formats.analyzer.layout import AXIS_WORDS, LEVEL_WORDS, Sweep, fitting_unit
from edfa_jax.formats.analyzer.units import NUMBER, SPECTRAL, PowerUnit, SpectralUnit

T = TypeVar("T")

_MAKERS = {
    "thorlabs": r"thorlabs|^#[xy]axisunit",
    "yokogawa": r"^(\d\db?csv|resln\b|lsunt\b|measwl\b|smpl\b|wlfreq\b)|aq63\d\d|\btr[a-g]\(",
    "anritsu": r"anritsu|ms97\d\d|^value in air|^actual resolution|^level ?\([a-j]\)",
}
"""The text by which each maker's files are recognized."""
_BARE_RESOLUTION = {"thorlabs": "cm-1", "yokogawa": "nm", "anritsu": "nm"}
"""The unit of a resolution that a maker's files give without one."""
_LINEAR_IS_MW = ("yokogawa", "anritsu")
"""The makers whose linear levels are in mW where no unit is stated."""
_SAME_WIDTH = 0.05
"""0.1 nm and 12.5 GHz are one resolution, to this share."""

_RESOLUTION = re.compile(
    r"(?<![a-z])(?P<before>(?:[a-z]+[ -]{1,3})??)"
    r"(?P<actual>act(?:ual)?[ .-]*|effective |(?=noise |enbw))?"
    r"(?:res(?:olution|ln)?(?:\W*(?:band ?width|bw))?|rbw|enbw|noise (?:equivalent )?bandwidth)"
    r"(?![a-z])(?:\W*(?:rbw|fwhm|setting|is|of)\b)*"
    rf"(?:\W*(?:in )?(?P<first>{SPECTRAL})|\s*[(\[](?P<odd>[^)\]]*))?[^\w.-]*(?P<value>{NUMBER})"
    rf"[^\w%]*(?:(?P<unit>{SPECTRAL})|(?P<strange>[a-z%]+))?"
)
"""A stated resolution bandwidth, such as `actual rbw (nm): 0.07`, with its unit before or after
it."""
_WIDTH_FIRST = re.compile(rf"(?<!\d)({NUMBER} ?{SPECTRAL}) (resolution|rbw)\b(?!.*\d)")
"""The same in the order `0.1 nm resolution`."""
_NOT_THE_FILTER = re.compile(r"sampl|step|display|level|amplitude|power|time|video|adc|data")
"""Words that make it another kind of resolution, as in `sampling resolution`."""
_AIR_OR_VACUUM = re.compile(r"(air|vac(uum)?) ?(/|or|-) ?(air|vac(uum)?)")
"""A key that names both media, such as `air/vacuum`."""
_MEDIUM = re.compile(
    r"(?<![a-z])(?P<denied>not? (?:in )?)?(?P<medium>air|vac(?:uum|uo)?)(?![a-z])"
    r"(?!\W*(?:temp|press|rel|hum|meas|cond|flow|pump|cool))"
    r"(?:[a-z ]*[^\w]+(?P<off>off|no|false|0)\W*$)?"
)
"""The word air or vacuum, with any denial before it or `off` after it, but not `air
temperature`."""
_ABOUT_MEDIUM = re.compile(
    rf"{AXIS_WORDS}|medi|axis|unit|\b(?:[nup]m|in|ref\w*|mode|index|scale|calib\w*|correct\w*)\b"
    r"|\bnot (?:air|vac)|^(?!.*(?:cool|purge|gas))(?:.*[,;:=|\t])?\W*(?:standard )?(?:air|vac\w*)"
    r"(?:\W+(?:on|off|yes|no|true|false|0|1))?\W*$"
)
"""A line in which that word can be about the wavelengths."""
_SCALED = re.compile(r"(\d\d|\d[.e^]\W?\d|[x*] ?\d)\s*$")
"""A factor before a unit, as in `1e-3 mw`."""
_SCALED_AFTER = re.compile(r"[\s)\]]*[x*\u00d7] ?\d")
"""A factor after a unit, as in `mw x 10`."""
_DENSITY_TITLE = re.compile(r"\b(psd|density)\b(?!.*(/|per) ?(rbw|res))")
"""A column's title that calls the levels a density."""
_DENSITY_SETTING = re.compile(
    r"\W*(?:(?:power |spectral |level )*(?:psd|density)\W+(?:on|yes|true|1)"
    rf"|(?:(?:{LEVEL_WORDS}|data|trace)\W+(?:is |are )?)?normali[sz]ed to {NUMBER} ?{SPECTRAL})\W*"
)
"""A setting that does so, such as `psd: on`."""
_UNIT_KEY = re.compile(
    rf"\W*(?P<of>(?:[xy]|{AXIS_WORDS}|{LEVEL_WORDS}|data|vertical|horizontal)?\W*(?:axis)?)\W*"
    r"units?(?![a-z])\W*(?P<value>\w.*|%)"
)
"""A setting that states a unit, such as `y axis unit: dbm`, with what it is the unit of."""
_QUALIFIERS = re.compile(
    rf"\b({AXIS_WORDS}|{LEVEL_WORDS}|air|vac(uum)?|standard|in|out|input|output|log|lin(ear)?"
    r"|trace|tr[a-j]|[a-j](?!\.)|\d)\b"
)
"""Words in a title's brackets that are not units."""
_NOT_A_POWER = re.compile(
    r"(?<![a-z])(db[a-z]{0,2}|[mu]?v|volts?|[mun]a|a\.? ?u|arb\w*|counts?|cts|adu|norm\w*|rel\w*"
    r"|ratio|transmi\w+|absorb\w+|gain)(?![a-z])|%"
)
"""Units and words which show that the levels are no optical power."""
_POINTS = re.compile(r"\W*(?:smpl|sampling points|(?<=#)length)\W+(\d+)\W*(?:pts?)?")
"""A setting that states the number of points."""


@dataclass(frozen=True)
class TraceHeader:
    """The text around one trace. Each method raises `InputError` without the file's name."""

    sweep: Sweep

    @property
    def maker(self) -> str | None:
        """Whose layout this is. It settles the units that the maker's files leave unsaid."""
        sweep = self.sweep
        lines = [sweep.level_title, *sweep.common, *(line for own in sweep.own for line in own)]
        text = "\n".join(lines)
        return next((m for m, sign in _MAKERS.items() if re.search(sign, text, re.MULTILINE)), None)

    def points(self) -> int | None:
        """The number of points that the header announces, if it does."""
        return self._stated(lambda line: [int(m[1])] if (m := _POINTS.fullmatch(line)) else [])

    def air(self) -> bool:
        """Whether wavelengths are in air."""
        titles = f"axis {self.sweep.axis_title}, {self.sweep.level_title}"
        return bool(self._stated(_media, titles))

    def axis_unit(self) -> SpectralUnit:
        """The stated unit that fits the numbers. Where none is stated, their size tells."""
        sweep, stated = self.sweep, {}
        for line in [*sweep.common, *(line for own in sweep.own for line in own)]:
            key = _UNIT_KEY.fullmatch(line)
            if key and re.match(rf"x|{AXIS_WORDS}|horiz", key["of"]):
                stated[line] = _axis_unit(f"({key['value']})")
            elif key and not key["of"].strip() and re.match(SPECTRAL, key["value"]):
                stated[line] = units.find_spectral(key["value"])
        if unit := _axis_unit(sweep.axis_title):
            stated = {sweep.axis_title: unit}
        named = [unit for unit in stated.values() if unit]
        if unit := fitting_unit(sweep.axis, named) if named else fitting_unit(sweep.axis):
            return unit
        raise InputError(
            f"the axis runs from {sweep.axis.min():g} to {sweep.axis.max():g}, which is not a "
            "range of wavelengths or frequencies in the fiber bands"
            + (f" as `{next(iter(stated))}`. Correct the unit." if named else ".")
        )

    def level_unit(self) -> PowerUnit:
        """The unit of the levels. Bare negative numbers can only be dBm."""
        title, level = self.sweep.level_title, self.sweep.level
        titled = level_unit(title)
        stated = self._stated(
            lambda line: _level_units(line, strict=titled is None), self.sweep.axis_title
        )
        if titled and stated and titled != stated and titled.step_db == stated.step_db:
            raise InputError(
                f"the header and the column title `{title}` state different units. Keep the right "
                "one."
            )
        if not (unit := titled or stated):
            linear = looks_linear(level) and "[log]" not in title
            if linear and self.maker not in _LINEAR_IS_MW:
                raise InputError(
                    "the levels are linear, but the file does not say whether they are in W, mW or "
                    "another unit. Name the unit above the column, or give --level-unit."
                )
            unit = units.MW if linear else units.DBM
        if self._stated(_per_nm):
            return unit._replace(per=unit.per or units.NM)
        setting = self._stated(_density_settings, f"{self.sweep.axis_title},{title}")
        if not unit.per and (said := title if _DENSITY_TITLE.search(title) else setting):
            raise InputError(
                f"`{said[:60]}` says that the levels are a spectral density, but their unit does "
                "not say per what bandwidth. Give --level-unit, such as dBm/nm or dBm/RBW."
            )
        return unit

    def resolution(self) -> SpectralUnit | None:
        """The resolution bandwidth: the actual one where it is given, or else the setting."""

        def widths(lines: list[str]) -> list[tuple[str, SpectralUnit]]:
            turned = (_WIDTH_FIRST.sub(r"\2 \1", line) for line in lines)
            found = [m for line in turned for m in _RESOLUTION.finditer(line)]
            found = [m for m in found if not _NOT_THE_FILTER.match(m["before"])]
            actual = [m for m in found if m["actual"] is not None or m["before"].startswith("act")]
            return [(m.string, self._width(m, lines)) for m in actual or found]

        return self._first(widths, _same_width, self.sweep.level_title)

    def _width(self, found: re.Match[str], lines: list[str]) -> SpectralUnit:
        """The bandwidth in a match of `_RESOLUTION`. Its unit may stand on another line, or follow
        from the maker."""
        apart = (re.match(rf"\W*(?:res\w*|rbw)\W*units?\W+({SPECTRAL})", line) for line in lines)
        unit = found["unit"] or found["first"] or next((m[1] for m in apart if m), None)
        if not (unit or found["odd"] or found["strange"]):
            unit = _BARE_RESOLUTION.get(self.maker or "")
        if not unit or re.fullmatch(r"[1-9]\d*,\d{3}", found["value"]):
            raise InputError(
                f"cannot read the resolution in `{found.string[:60]}`. Write it with a decimal "
                "point and its unit, as in `Resolution 0.1 nm`, or give --resolution-nm."
            )
        return SpectralUnit.of(unit, units.number(found["value"]))

    def _stated(self, read: Callable[[str], Iterable[T]], title: str = "") -> T | None:
        """What `_first` gives, for a function that reads one line at a time."""
        return self._first(
            lambda lines: [(ln, value) for ln in lines for value in read(ln)], title=title
        )

    def _first(
        self,
        read: Callable[[list[str]], list[tuple[str, T]]],
        same: Callable[[T, T], bool] = lambda a, b: a == b,
        title: str = "",
    ) -> T | None:
        """The value that `read` finds in the title, or else in the trace's section, or else in the
        file.

        It raises if the lines at that place disagree, as judged by `same`.
        """
        found = read([title]) or [
            pair for own in self._sections() for pair in read(own) or read(self.sweep.common)
        ]
        for line, value in found[1:]:
            if not same(value, found[0][1]):
                raise InputError(
                    f"the header says both `{found[0][0][:60]}` and `{line[:60]}`. Keep the one "
                    "that describes this trace."
                )
        return found[0][1] if found else None

    def _sections(self) -> Iterator[list[str]]:
        """The sections that may be this trace's: of several, those whose start is the axis's."""
        axis = self.sweep.axis

        def fits(lines: list[str]) -> bool:
            starts = (re.match(rf"start\D*({NUMBER})", line) for line in lines)
            slack = 3 * np.ptp(axis) / len(axis)
            return any(abs(units.number(m[1]) - axis.min()) < slack for m in starts if m)

        yield from list(filter(fits, self.sweep.own)) or self.sweep.own


def looks_linear(level: units.Points) -> bool:
    """Whether levels are positive, but for the noise about zero."""
    return bool(level.min() > -0.1 * abs(level.max()))


def level_unit(title: str) -> PowerUnit | None:
    """The unit in a column's title, if it has one."""
    title = _RESOLUTION.sub(r"\g<before>", _WIDTH_FIRST.sub("", title))
    if found := units.find_level(title):
        unit, before, after = found
        unread = re.match(r"\W*(/|per\b|\^)", after) or units.find_spectral(after)
        scaled = _SCALED.search(before) or _SCALED_AFTER.match(after)
        if not (unread or scaled or re.search(r"\b(norm|rel)", f"{before} {after}")):
            return unit
    elif not (_NOT_A_POWER.search(title) or _unknown_in_brackets(title)):
        return None
    raise InputError(
        f"`{title[:60]}` is not a known unit of optical power. Export the trace in dBm or W, "
        "alone or per nm or GHz, or state what it is with --level-unit."
    )


def _axis_unit(title: str) -> SpectralUnit | None:
    """The unit in an axis's title, if it has one. It raises for a unit that is not known."""
    if unit := units.find_spectral(title):
        return unit
    if _unknown_in_brackets(title) or re.search(r"\b(m?ev|offset|detun\w*)\b", title):
        raise InputError(
            f"`{title[:60]}` is not a known unit of wavelength or frequency. Export the trace "
            "against nm, THz or cm-1."
        )
    return None


def _unknown_in_brackets(title: str) -> bool:
    """Whether a title's brackets hold anything but the usual qualifiers."""
    inside = " ".join(re.findall(r"[(\[]([^)\]]*)", title))
    return bool(re.search(r"[\w%]", _QUALIFIERS.sub("", inside)))


def _level_units(line: str, strict: bool) -> list[PowerUnit]:
    """The unit that a line gives to the levels. A setting with a value, in dBm, gives none."""
    if key := _UNIT_KEY.fullmatch(line):
        if re.match(rf"x|{AXIS_WORDS}|horiz", key["of"]):
            return []
        value = re.sub(rf"^\W*{SPECTRAL}( air| vac\w*)?\W*", "", key["value"])
        # A bare `unit` may also name the amplifier.
        named = not key["of"].strip() and (not strict or re.search(r"\d$", value))
        unit = level_unit(value if named else f"({value})")
        return [unit] if unit else []
    found = units.find_level(line)
    if not found or re.search(r"\d\W*$", found[1]):
        return []
    if re.match(r"\W*\d", found[2]) and not found[0].per:
        return []
    alone = not re.search(r"\w", re.sub(SPECTRAL, "", found[1]) + found[2])
    about = re.search(rf"\b({LEVEL_WORDS}|y|data|values?|columns?|scale)\b", found[1])
    if not alone and (not about or "ref" in found[1]):
        return []
    unit = level_unit(re.split(r"[,;] ", line[len(found[1]) :])[0])
    return [unit] if unit else []


def _per_nm(line: str) -> list[bool]:
    """Yokogawa's flag for levels as a density."""
    return _flag(line, "lsunt", {"0": False, "1": True})


def _density_settings(line: str) -> list[str]:
    """The line, if it says that the levels are a density."""
    return [line] if _DENSITY_SETTING.fullmatch(line) else []


def _media(line: str) -> list[bool]:
    """True for air and False for vacuum, if the line says either of the wavelengths."""
    if not re.search("air|vac|medium|measwl", line):
        return []
    if flagged := _flag(line, "measwl", {"0": True, "1": False}):
        return flagged
    rest, asked = _AIR_OR_VACUUM.subn("medium", line)
    found = list(_MEDIUM.finditer(rest)) if _ABOUT_MEDIUM.search(rest) else []
    media = {(m["medium"] == "air") != bool(m["denied"] or m["off"]) for m in found}
    if len(media) > 1 or (not media and (asked or re.match(r"\W*(wavelength )?medium\W+\w", line))):
        raise InputError(f"cannot tell air from vacuum in `{line[:60]}`. Give --air or --vacuum.")
    return list(media)


def _flag(line: str, key: str, meanings: dict[str, bool]) -> list[bool]:
    """The meaning of a setting that is 0 or 1, as a list that is empty if the line is not that
    setting."""
    found = re.fullmatch(rf"\W*{key}\W+(\w+).*", line)
    if found and found[1] not in meanings and found[1] not in ("air", "vacuum"):
        raise InputError(f"the setting `{line[:60]}` is not known. Expected the value 0 or 1.")
    return [meanings.get(found[1], found[1] == "air")] if found else []


def _same_width(first: SpectralUnit, second: SpectralUnit) -> bool:
    """Whether two bandwidths agree in the middle of the C band."""
    a, b = (width.width_ghz(np.array([193.4]))[0] for width in (first, second))
    return bool(abs(a - b) <= _SAME_WIDTH * max(a, b))
