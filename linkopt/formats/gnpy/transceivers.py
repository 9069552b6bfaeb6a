"""The transceiver modes of a GNPy library: choosing those of an import, and converting them."""

import copy
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError, check_range, located
from edfa_jax.units import to_linear
from linkopt.formats.gnpy.design import DesignedNetwork
from linkopt.spec.sections import MAX_MODES
from linkopt.spec.transceiver import SAME_BAUD, Mode

_PENALTY_KEYS = {
    "chromatic_dispersion": "dispersion_penalty",
    "pmd": "pmd_penalty",
    "pdl": "pdl_penalty",
}
"""GNPy's kinds of penalty, each with its key in a `Mode`. Both have the same units."""
_POWER_KEYS = {
    "tx_channel_power_min_dbm": "min_launch_dbm",
    "tx_channel_power_max_dbm": "max_launch_dbm",
    "rx_channel_power_min_dbm": "min_power_dbm",
    "rx_channel_power_max_dbm": "max_power_dbm",
}
_MODULATION = re.compile(r"\b(?:DP|PM|PDM)[-_ ]?(QPSK|(?:8|16|64)[-_ ]?QAM)\b", re.IGNORECASE)
_SHAPED = re.compile(r"\b(PC?S|shaped)\b", re.IGNORECASE)
"""GNPy has no key for the modulation, but names often hold one, as in "400 Gbit/s, DP-16QAM"."""
_WIDEST_SPACING_GHZ = 1000.0
"""A judgment: wider than any channel, and it catches a spacing that is given in Hz."""


class LibraryMode(NamedTuple):
    """One mode of one transceiver type in a library.

    Attributes:
        kind: The type's `type_variety`.
        band_hz: The lowest and the highest frequency that the type can be tuned to.
        values: GNPy's record of the mode, in SI units.
    """

    kind: str
    band_hz: tuple[float, float]
    values: dict[str, Any]

    @property
    def name(self) -> str:
        """The mode's `format`, which is GNPy's key for its name."""
        return self.values["format"]

    def suits(self, light: Any) -> np.ndarray:
        """Which channels of GNPy's spectral information have its symbol rate, room and band."""
        same_rate = np.isclose(light.baud_rate, self.values["baud_rate"], rtol=SAME_BAUD)
        in_band = (self.band_hz[0] <= light.frequency) & (light.frequency <= self.band_hz[1])
        return same_rate & in_band & (light.slot_width >= (self.values.get("min_spacing") or 0))


def library_modes(designed: DesignedNetwork) -> list[LibraryMode]:
    """Every mode of every transceiver type."""
    modes = []
    for name, kind in designed.library.get("Transceiver", {}).items():
        band = kind.frequency or {}
        band_hz = band.get("min", 0), band.get("max", np.inf)
        modes += [LibraryMode(name, band_hz, values) for values in kind.mode]
    return modes


def offered_modes(
    designed: DesignedNetwork, path: list[Any], transceiver: str | None, mode: str | None
) -> list[LibraryMode]:
    """The library's modes that an import chooses from. With the name of a `mode`, that is one.

    They are those of the type `transceiver`. Without it, they are those of the type that the
    topology states for the path's ends, or else those of every type.
    """
    kinds = designed.library.get("Transceiver", {})
    if transceiver is not None:
        names = [list(kinds)[_index_of(transceiver, list(kinds), "transceiver type")]]
    else:
        records = {each["uid"]: each for each in designed.files.topology.content["elements"]}
        stated = [records[end.uid].get("type_variety") for end in (path[-1], path[0])]
        names = [name for name in stated if name in kinds][:1] or list(kinds)
    offered = [each for each in library_modes(designed) if each.kind in names]
    if mode is None:
        return offered
    titles = _titles(offered)
    exact = [each for each in offered if each.name == mode]
    return exact if len(exact) == 1 else [offered[_index_of(mode, titles, "mode")]]


def sending(
    designed: DesignedNetwork, mode: LibraryMode, spacing_ghz: float | None
) -> DesignedNetwork:
    """The same network, set to send the comb that GNPy's planner sends for a service of this mode.

    The default spacing is the library's reference spacing, or the mode's least if that is wider.
    """
    request, values = copy.copy(designed.request), mode.values
    least_hz = values.get("min_spacing") or values["baud_rate"]
    if spacing_ghz is None:
        request.spacing = max(request.spacing, least_hz)
    else:
        name = f"for `{mode.name}`, the spacing in GHz"
        check_range(name, spacing_ghz, least_hz / 1e9, _WIDEST_SPACING_GHZ)
        request.spacing = spacing_ghz * 1e9
    if np.isfinite(mode.band_hz[1]):
        request.f_min, request.f_max = mode.band_hz
    request.baud_rate, request.offset_db = values["baud_rate"], values["equalization_offset_db"]
    if values.get("tx_osnr") is not None:
        request.tx_osnr = values["tx_osnr"]
    if (highest_dbm := values["tx_channel_power_max_dbm"]) is not None:
        request.tx_power = float(to_linear(highest_dbm)) / 1000
    return replace(designed, request=request)


def to_modes(
    offered: list[LibraryMode], light: Any, *, named: bool
) -> tuple[list[Mode], list[Diagnostic]]:
    """The offered modes that suit the channels, converted, and what the user should know of them.

    Args:
        offered: The modes to choose from.
        light: GNPy's spectral information, with the channels that were sent.
        named: Whether the user asked for these modes. If not, they are taken only if every channel
            gets one, and a faulty mode is left out with a warning.

    Raises:
        InputError: If they were named, and none suits a channel or one is faulty.
    """
    suited = _distinct([mode for mode in offered if mode.suits(light).any()])
    if named and not suited:
        raise InputError(_none_suits(offered))
    modes, notes, served = [], [], np.zeros(light.number_of_channels, bool)
    for each, title in zip(suited, _titles(suited), strict=True):
        try:
            with located(f"the library's mode `{each.name}` of `{each.kind}`"):
                modes.append(_to_mode(each, title))
        except InputError as error:
            if named:
                raise
            notes.append(Diagnostic("gnpy_mode_left_out", f"{error} That mode is left out."))
        else:
            served |= each.suits(light)
            notes += _differences_from_planner(each, title, light)
    if len(modes) > MAX_MODES and not named:
        message = f"over {MAX_MODES} modes suit the channels. Choose some with --transceiver."
        return [], [Diagnostic("gnpy_mode_left_out", message)]
    if named or served.all():
        return modes, notes
    return [], [note for note in notes if note.code == "gnpy_mode_left_out"]


def modes_of_services(
    designed: DesignedNetwork, requests: list[Any]
) -> tuple[list[Mode], list[Diagnostic]]:
    """The modes that suit some service by type, symbol rate and spacing, and notes on them."""
    signals, modes, notes = {(x.tsp, x.baud_rate, x.spacing) for x in requests}, [], []
    for each in library_modes(designed):
        own, least_hz = (each.kind, each.values["baud_rate"]), each.values.get("min_spacing") or 0
        if any(signal[:2] == own and signal[2] >= least_hz for signal in signals):
            modes.append(_to_mode(each, service_title(each.kind, each.name)))
            notes += _unused_receiver(each, modes[-1].title)
    return modes, notes


def service_title(kind: str, name: str) -> str:
    """The name of a mode after that of its transceiver type."""
    return f"{kind}: {name}"


def _to_mode(mode: LibraryMode, title: str) -> Mode:
    """A library's mode as ours."""
    values = mode.values
    for key in ("OSNR", "bit_rate"):
        if values.get(key) is None:
            raise InputError(f"`{key}` is missing. Add it.")
    modulation = None if _SHAPED.search(mode.name) else _MODULATION.search(mode.name)
    stated = {
        "name": title,
        "rate_gbps": values["bit_rate"] / 1e9,
        "baud_gbd": values["baud_rate"] / 1e9,
        "modulation": modulation and modulation[1],
        "roll_off": values.get("roll_off"),
        "required_osnr_db": values["OSNR"],
        "tx_osnr_db": values.get("tx_osnr"),
    }
    stated |= {ours: values[theirs] for theirs, ours in _POWER_KEYS.items()}
    for kind, table in values["penalties"].items():
        points = dict(zip(table["up_to_boundary"], table["penalty_value"], strict=True))
        stated[_PENALTY_KEYS[kind]] = {"at": tuple(points), "penalty_db": tuple(points.values())}
    return Mode(**{key: value for key, value in stated.items() if value is not None})


def _differences_from_planner(mode: LibraryMode, title: str, light: Any) -> list[Diagnostic]:
    """Diagnostics for what GNPy's planner would do for this mode, and the link does not."""
    notes, offset_db = [], mode.values["equalization_offset_db"]
    if offset_db and not light.delta_pdb_per_channel[mode.suits(light)].any():
        message = (
            f"GNPy's planner sends `{title}` with an `equalization_offset_db` of {offset_db:g} dB, "
            "which these channels lack. With --mode and no --spectrum, they get it."
        )
        notes.append(Diagnostic("gnpy_mode_offset", message))
    return notes + _unused_receiver(mode, title)


def _unused_receiver(mode: LibraryMode, title: str) -> list[Diagnostic]:
    """A diagnostic if a mode has a detailed model of its receiver."""
    message = (
        f"the `detailed_rx` of `{title}` is not used. Its margin is against its `OSNR`, "
        "whatever the received power is within its window."
    )
    return [Diagnostic("gnpy_detailed_rx", message)] if mode.values["detailed_rx"] else []


def _distinct(modes: list[LibraryMode]) -> list[LibraryMode]:
    """The modes without those that repeat an earlier one, as GNPy's `other_name` makes them do."""
    found: dict[str, LibraryMode] = {}
    for mode in modes:
        found.setdefault(repr(mode.values | {"format": ""}), mode)
    return list(found.values())


def _titles(modes: list[LibraryMode]) -> list[str]:
    """The name of each mode, after that of its type if they are of several types."""
    several = len({mode.kind for mode in modes}) > 1
    return [service_title(mode.kind, mode.name) if several else mode.name for mode in modes]


def _index_of(name: str, known: list[str], what: str) -> int:
    """Which of the known names the user means: the same one, or the only one that contains it."""
    found = [index for index, each in enumerate(known) if each == name]
    found = found[:1] or [i for i, each in enumerate(known) if name.lower() in each.lower()]
    if len(found) == 1:
        return found[0]
    listed = "; ".join(f"`{each}`" for each in [known[index] for index in found] or known)
    advice = f"Choose from: {listed}." if known else "Give a library that has one with --equipment."
    raise InputError(
        f"the library has {'more than one' if found else 'no'} {what} `{name}`. {advice}"
    )


def _none_suits(offered: list[LibraryMode]) -> str:
    """The message for modes that were asked for and suit none of the channels."""
    listed = "; ".join(
        f"`{mode.name}` needs {mode.values['baud_rate'] / 1e9:g} GBd in "
        f"{(mode.values.get('min_spacing') or mode.values['baud_rate']) / 1e9:g} GHz"
        for mode in offered
    )
    return (
        f"no channel suits these modes by its symbol rate, slot and frequency: {listed or 'none'}. "
        "Name one with --mode and give no --spectrum, to send channels of its own."
    )
