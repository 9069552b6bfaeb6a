"""Finding the values that a user's GNPy files state, and that GNPy's design replaces silently.

An import reports each of them with its cause.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linkopt.formats.gnpy.design import (
    DEGREE_TARGETS,
    DesignedNetwork,
    Transmission,
    amplifiers_of,
    is_pumped,
    pump_powers_mw,
)
from linkopt.formats.gnpy.installed import elements

_SAME_DB, _SAME_SHARE = 0.005, 0.001
"""Smaller differences, in dB or relative, are taken for rounding. Both are judgments."""

_POWER_MODE = (
    "GNPy's power mode sets each gain from the span's loss and `delta_p`. To keep stated gains, "
    "set `power_mode` to false in the library's `Span`"
)
_GAIN_MODE = "In GNPy's gain mode, powers follow from `gain_target`"
_LIMITS = "GNPy holds each amplifier to its `p_max`, to its gain range and to `out_voa_auto`"
_PADDING = "GNPy pads a span's loss up to the `padding` of the library's `Span`"
_AGING = "GNPy adds the `EOL` of the library's `Span` to a span's last connector"
_SPLIT = (
    "GNPy splits a fiber longer than the library's `max_length`, and gives every piece the "
    "connectors and lumped losses of the whole, but no pumps. --no-insert-edfas keeps it whole"
)
_PUMP = (
    "GNPy subtracts `con_out` from every pump, whereas a link subtracts the connector loss at the "
    "end where the pump enters. The link's pump power was set so that the same power enters the "
    "fiber as in GNPy"
)
_AREA = "GNPy takes `gamma` from `effective_area`, where the element or its type states one"
_BOOSTER = (
    "Where GNPy adds a booster, the ROADM's general target in dBm stands for the one stated for "
    "that degree. Put the booster in the topology, and name it as the degree"
)
_NO_ROADM = "`delta_pdb` acts only at a ROADM, and this path has none. Use `tx_power_dbm`"


class ReplacedValue(NamedTuple):
    """One stated value, and what GNPy uses in its place.

    Attributes:
        uid: The element.
        key: The value's key in GNPy's file.
        stated: The value in the file, in the file's unit.
        used: The value that GNPy uses.
        cause: Why, in words.
    """

    uid: str
    key: str
    stated: float
    used: float
    cause: str


def replaced_values(designed: DesignedNetwork, sent: Transmission) -> list[ReplacedValue]:
    """Every value along a path that GNPy does not use as it was stated."""
    stated = {element["uid"]: element for element in designed.files.topology.content["elements"]}
    found: list[ReplacedValue] = []
    for node, crossed in zip(sent.path, sent.crossed, strict=True):
        bands = amplifiers_of(node)
        for edfa, used in zip(bands, amplifiers_of(crossed), strict=True):
            name = f"{node.uid} ({edfa.type_variety})" if len(bands) > 1 else node.uid
            found += _of_amplifier(name, edfa, used.effective_gain, designed.power_mode)
        if isinstance(node, elements.Fiber):
            found += _of_fiber(node, stated[whole_uid(node.uid, stated)])
    for index, node in enumerate(sent.path):
        if isinstance(node, elements.Roadm):
            found += _of_roadm(node, sent.path[index + 1 : index + 3], stated)
    if not any(isinstance(node, elements.Roadm) for node in sent.path):
        offsets_db = np.unique(sent.spectrum.delta_pdb_per_channel)
        found += [ReplacedValue("spectrum", "delta_pdb", x, 0, _NO_ROADM) for x in offsets_db if x]
    return list(dict.fromkeys(found))


def whole_uid(uid: str, stated: dict[str, Any]) -> str:
    """An element's name in the topology. For a piece of a split fiber, that is the whole's."""
    return uid if uid in stated else re.sub(r"_\(\d+/\d+\)$", "", uid)


def describe(values: Sequence[ReplacedValue]) -> list[str]:
    """One message for each cause, which lists the values that it replaced."""
    by_cause: dict[str, list[str]] = {}
    for uid, key, stated, used, cause in values:
        by_cause.setdefault(cause, []).append(f"`{uid}` {key} {stated:.5g} by {used:.5g}")
    return [f"{cause}. Replaced: {'; '.join(items)}." for cause, items in by_cause.items()]


def _of_amplifier(
    name: str, edfa: Any, gain_db: float, power_mode: bool
) -> Iterator[ReplacedValue]:
    """An amplifier's replaced gain and power offset. `gain_db` is the gain that it gave."""
    stated = edfa.operational
    if _differs(stated.gain_target, gain_db):
        by_mode = power_mode and _differs(stated.gain_target, edfa.effective_gain)
        cause = _POWER_MODE if by_mode else _LIMITS
        yield ReplacedValue(name, "gain_target", stated.gain_target, gain_db, cause)
    if _differs(stated.delta_p, edfa._delta_p):
        cause = _LIMITS if power_mode or stated.gain_target is None else _GAIN_MODE
        yield ReplacedValue(name, "delta_p", stated.delta_p, edfa._delta_p, cause)


def _of_fiber(fiber: Any, element: dict[str, Any]) -> Iterator[ReplacedValue]:
    """A fiber's replaced values. `element` is its record in the user's topology."""
    uid, stated, params = element["uid"], element["params"], fiber.params
    if uid != fiber.uid:
        meters = 1000 if stated["length_units"] == "km" else 1
        yield ReplacedValue(uid, "length", stated["length"], params.length / meters, _SPLIT)
        for pump in element.get("operational", {}).get("raman_pumps", []):
            yield ReplacedValue(uid, "raman_pumps power", pump["power"], 0, _SPLIT)
    if _differs(stated.get("att_in", 0), params.att_in):
        yield ReplacedValue(uid, "att_in", stated.get("att_in", 0), params.att_in, _PADDING)
    if _differs(stated.get("con_out"), params.con_out):
        yield ReplacedValue(uid, "con_out", stated["con_out"], params.con_out, _AGING)
    if is_pumped(fiber):
        pumps = element["operational"]["raman_pumps"]
        for pump, power_mw in zip(pumps, pump_powers_mw(fiber), strict=True):
            if abs(power_mw / 1000 - pump["power"]) > _SAME_SHARE * pump["power"]:
                yield ReplacedValue(uid, "raman_pumps power", pump["power"], power_mw / 1000, _PUMP)
    if abs(params.gamma / fiber.gamma() - 1) > _SAME_SHARE:
        yield ReplacedValue(uid, "gamma", params.gamma, float(fiber.gamma()), _AREA)


def _of_roadm(roadm: Any, following: list[Any], stated: dict[str, Any]) -> Iterator[ReplacedValue]:
    """A ROADM's per-degree targets that GNPy ignores because it inserted a booster.

    A target names its degree by the next element, and the booster has become that element.
    """
    if following[0].uid not in stated:
        params = stated[roadm.uid].get("params", {})
        degrees = {whole_uid(node.uid, stated) for node in following}
        for key in DEGREE_TARGETS:
            for degree in degrees & params.get(key, {}).keys():
                used_dbm = roadm.get_per_degree_ref_power(following[0].uid)
                yield ReplacedValue(roadm.uid, key, params[key][degree], used_dbm, _BOOSTER)


def _differs(stated_db: float | None, used_db: float) -> bool:
    """Whether a value was stated, and GNPy's design uses another."""
    return stated_db is not None and abs(stated_db - used_db) > _SAME_DB
