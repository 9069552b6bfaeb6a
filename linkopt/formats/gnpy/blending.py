"""Moving a line of a GNPy network part of the way from its designed settings to a link's.

An export uses this where the link's settings in full would harm other services on that line.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.units import to_linear
from linkopt.formats.gnpy.design import (
    DEGREE_TARGETS,
    amplifiers_of,
    band_of,
    is_pumped,
    operational_of,
)
from linkopt.formats.gnpy.installed import PumpParams
from linkopt.formats.gnpy.lines import GnpyLine, copied
from linkopt.formats.gnpy.settings import DegreeSetting, NetworkSettings

_TARGET_ATTRIBUTES = ("per_degree_pch_out_dbm", "per_degree_pch_psd", "per_degree_pch_psw")
"""Where a designed ROADM holds each of `DEGREE_TARGETS`."""


class Shares(NamedTuple):
    """The fraction of each kind of change that a line takes: 0 leaves the design, 1 is the link.

    Attributes:
        target: The ROADM's target. The first amplifier makes up for it, so later powers stay.
        rises: The amplifiers' output powers that the link raises.
        tilts: The amplifiers' tilts.
        falls: The output powers that the link lowers.
        others: Pumps, and the amplifiers' attenuators.
    """

    target: float = 0
    rises: float = 0
    tilts: float = 0
    falls: float = 0
    others: float = 0


WHOLE = Shares(1, 1, 1, 1, 1)


def blended(line: GnpyLine, raised_db: float, wanted: NetworkSettings, shares: Shares) -> GnpyLine:
    """A copy of a line, with these shares of the changes.

    Args:
        line: The line as designed.
        raised_db: By how much the link raises the target of the ROADM at its start.
        wanted: The link's settings of amplifiers and pumps.
        shares: How much of each change to take.
    """
    if not any(shares):
        return line
    taken_db = shares.target * raised_db
    start = _with_target(line, taken_db) if taken_db else line.start
    parts = tuple(map(copied, line.parts))
    # For each band, how far the power lies above the design's: in the link, and in the blend.
    powers_db: dict[str, tuple[float, float]] = defaultdict(lambda: (raised_db, taken_db))
    for node in parts:
        if is_pumped(node) and (node.uid, 0) in wanted.operational:
            _set_pumps(node, wanted.operational[node.uid, 0], shares.others)
        for index, edfa in enumerate(amplifiers_of(node)):
            band = band_of(edfa)
            operational = wanted.operational.get((node.uid, index))
            powers_db[band] = _set_amplifier(edfa, operational, shares, *powers_db[band])
    return GnpyLine(start, parts, line.end)


def settings_of(lines: list[GnpyLine]) -> NetworkSettings:
    """The ROADM targets, amplifier settings and pumps that these lines have."""
    settings = NetworkSettings({}, {})
    for line in lines:
        for key, attribute in zip(DEGREE_TARGETS, _TARGET_ATTRIBUTES, strict=True):
            if (target := getattr(line.start, attribute, {}).get(line.egress)) is not None:
                settings.degrees.setdefault(line.start.uid, DegreeSetting(key, target))
        for node in line.parts:
            if is_pumped(node):
                settings.operational[node.uid, 0] = node.operational
            for index, edfa in enumerate(amplifiers_of(node)):
                settings.operational[node.uid, index] = operational_of(edfa)
    return settings


def _with_target(line: GnpyLine, raised_db: float) -> Any:
    """The ROADM with a higher target on this degree, in the form that the target had."""
    roadm, degree = copied(line.start), settings_of([line]).degrees[line.start.uid]
    attribute = _TARGET_ATTRIBUTES[DEGREE_TARGETS.index(degree.key)]
    targets = getattr(roadm, attribute) | {line.egress: degree.lowered(-raised_db).target}
    setattr(roadm, attribute, targets)
    return roadm


def _set_amplifier(
    edfa: Any, wanted: dict[str, float] | None, shares: Shares, link_db: float, blend_db: float
) -> tuple[float, float]:
    """Give an amplifier its shares of the link's tilt, attenuation and output power.

    Args:
        edfa: GNPy's amplifier, which is changed in place.
        wanted: The link's `operational` for it, or None if the link has no channel in its band.
        shares: How much of each change to take.
        link_db: How far its input lies above the design's in the link.
        blend_db: The same on the line that is being set.

    Returns:
        The last two figures for its output.
    """
    given = operational_of(edfa)
    if wanted is None:  # The link has no channel in this band, so its power is to stay.
        wanted = given | {"gain_target": given["gain_target"] - link_db}
    change = {key: wanted[key] - value for key, value in given.items()}
    edfa.tilt_target += shares.tilts * change["tilt_target"]
    edfa.in_voa += shares.others * change["in_voa"]
    edfa.out_voa += shares.others * change["out_voa"]
    attenuation_db = change["in_voa"] + change["out_voa"]
    link_db += change["gain_target"] - attenuation_db
    blend_db -= shares.others * attenuation_db
    output_db = link_db * (shares.rises if link_db > 0 else shares.falls)
    allowed_db = [edfa.params.gain_min, edfa.params.gain_flatmax]
    allowed_db += [given["gain_target"], wanted["gain_target"]]
    gain_db = given["gain_target"] + output_db - blend_db
    edfa.effective_gain = float(np.clip(gain_db, min(allowed_db), max(allowed_db)))
    return link_db, blend_db + edfa.effective_gain - given["gain_target"]


def _set_pumps(fiber: Any, wanted: dict[str, Any], share: float) -> None:
    """Move a fiber's pump powers, in place, this share of the way to the `wanted` ones."""
    if not share:
        return
    powers_w: dict[tuple[float, str], float] = defaultdict(float)
    for operational, weight in ((wanted, share), (fiber.operational, 1 - share)):
        for pump in operational["raman_pumps"]:
            powers_w[pump["frequency"], pump["propagation_direction"]] += weight * pump["power"]
    pumps: list[dict[str, Any]] = [
        {"frequency": hz, "power": round(watts, 7), "propagation_direction": direction}
        for (hz, direction), watts in powers_w.items()
        if watts
    ]
    passing = float(to_linear(-fiber.params.con_out))
    fiber.operational = wanted | {"raman_pumps": pumps}
    fiber.raman_pumps = [PumpParams(**pump | {"power": pump["power"] * passing}) for pump in pumps]
