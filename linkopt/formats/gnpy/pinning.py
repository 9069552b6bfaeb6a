"""Pinning settings in GNPy's files: stating every value, so that its automatic design keeps them.

The user's topology is written out with all that the design added or chose. The link's settings then
go into it, and the library is put in gain mode.
"""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from edfa_jax.units import to_db
from linkopt.formats.gnpy.design import (
    DEGREE_TARGETS,
    DesignedNetwork,
    amplifiers_of,
    band_of,
    design,
    operational_of,
)
from linkopt.formats.gnpy.files import GnpyDocument, GnpyFiles
from linkopt.formats.gnpy.installed import elements
from linkopt.formats.gnpy.lines import is_only_line, lines_of
from linkopt.formats.gnpy.replaced import whole_uid
from linkopt.formats.gnpy.roadms import impairment
from linkopt.formats.gnpy.settings import SAME_DB, DegreeSetting, NetworkSettings
from linkopt.formats.gnpy.spectrum import LitChannels
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ

_MARGIN_DB, _ROUNDS = 0.05, 4
"""Targets are lowered by the cut gain plus this margin, at most this many times.

Both are judgments. The margin covers the files' rounding, and each round runs GNPy's design again.
"""
_PROFILE_ID = "roadm-path-impairments-id"
_TARGET_DIGITS = dict(zip(DEGREE_TARGETS, (4, 10, 10), strict=True))
"""Decimals for each form of target. Those in mW per GHz are small numbers, and need more."""


def pinned(
    designed: DesignedNetwork,
    path: list[Any],
    settings: NetworkSettings,
    channels: LitChannels,
    lowered_db: float = 0,
) -> tuple[GnpyFiles, float]:
    """The files with the design and these settings in them, and the gain that GNPy would cut.

    Even in gain mode, GNPy cuts any gain at which its reference load would pass `p_max`. There it
    overlooks `in_voa`, and so may cut gains anywhere that power mode allowed. Such a network stays
    in power mode.
    """
    files = _with_settings(designed, path, settings, channels, lowered_db)
    nodes, cuts_db = _state_power_offsets(designed, files)
    on_path = (edfa for node in path for edfa in amplifiers_of(nodes[node.uid]))
    return files, max((cuts_db[edfa] for edfa in on_path), default=0)


def pinned_lines(
    designed: DesignedNetwork,
    operational: dict[tuple[str, int], dict[str, Any]],
    degrees: dict[tuple[str, str], DegreeSetting],
) -> GnpyFiles:
    """The files with the settings of a whole network. `degrees` are by the names of their lines.

    A line's target is lowered until GNPy's reference load makes it cut no gain on that line.
    """
    degrees, parts = dict(degrees), {x.name: x.parts for x in lines_of(designed.network)}
    for _ in range(_ROUNDS):
        files = _in_gain_mode(designed, operational)
        records = {element["uid"]: element for element in files.topology.content["elements"]}
        for (uid, egress), degree in degrees.items():
            _set_target(records[uid].setdefault("params", {}), egress, degree)
        nodes, cuts_db = _state_power_offsets(designed, files)
        before = dict(degrees)
        for name, degree in before.items():
            edfas = (edfa for node in parts[name] for edfa in amplifiers_of(nodes[node.uid]))
            if (cut_db := max((cuts_db[edfa] for edfa in edfas), default=0)) > SAME_DB:
                degrees[name] = degree.lowered(cut_db + _MARGIN_DB)
        if degrees == before:
            break
    return files


def _state_power_offsets(
    designed: DesignedNetwork, files: GnpyFiles
) -> tuple[dict[str, Any], dict[Any, float]]:
    """Design from these files, and write each amplifier's `delta_p` into them.

    Returns:
        The elements of that design by their `uid`, and the gain that it cut up to each amplifier.
    """
    network = design(files, insert_amplifiers=False).network
    nodes, cuts_db = {node.uid: node for node in network}, _cuts_db(network)
    for element in files.topology.content["elements"]:
        pairs = zip(_amplifier_records(element), _designed(nodes[element["uid"]]), strict=False)
        for record, edfa in pairs:  # With this, power mode arrives at the same gain.
            record["operational"]["delta_p"] = round(float(edfa._delta_p + cuts_db[edfa]), 6)
    if designed.power_mode and any(edfa.in_voa and db > SAME_DB for edfa, db in cuts_db.items()):
        for span in files.equipment[0].content["Span"]:
            span["power_mode"] = True
    return nodes, cuts_db


def pinned_without_cuts(
    designed: DesignedNetwork, path: list[Any], settings: NetworkSettings, channels: LitChannels
) -> tuple[GnpyFiles, float]:
    """Like `pinned`, with the path's ROADM targets lowered until GNPy cuts no gain.

    GNPy's reference load follows the targets and not the channels' offsets. Lowering the targets
    and raising the offsets therefore leaves the link's channels as they are, though other services
    lose.

    Returns:
        The files, and by how many dB the targets were lowered.
    """
    lowered_db = 0.0
    for _ in range(_ROUNDS):
        files, cut_db = pinned(designed, path, settings, channels, lowered_db)
        if cut_db < SAME_DB:
            break
        lowered_db = round(lowered_db + cut_db + _MARGIN_DB, 2)
    return files, lowered_db


def _cuts_db(network: Any) -> dict[Any, float]:
    """For each amplifier, the gain that the design cut from it and earlier on its line."""
    cuts_db: dict[Any, float] = defaultdict(float)
    for line in lines_of(network):
        by_band_db: dict[str, float] = defaultdict(float)
        for edfa in (edfa for node in line.parts for edfa in _designed(node)):
            by_band_db[band_of(edfa)] += edfa.operational.gain_target - edfa.effective_gain
            cuts_db[edfa] = by_band_db[band_of(edfa)]
    return cuts_db


def _with_settings(
    designed: DesignedNetwork,
    path: list[Any],
    settings: NetworkSettings,
    channels: LitChannels,
    lowered_db: float,
) -> GnpyFiles:
    """The files in gain mode, with these settings and the path's targets lowered by so much."""
    files = _in_gain_mode(designed, settings.operational)
    records = {element["uid"]: element for element in files.topology.content["elements"]}
    library = files.equipment[0].content
    for before, roadm, after in zip(path, path[1:], path[2:], strict=False):
        if degree := settings.degrees.get(roadm.uid):
            record, way = records[roadm.uid], (before.uid, after.uid)
            _set_target(record.setdefault("params", {}), after.uid, degree.lowered(lowered_db))
            given_db = impairment(roadm, "roadm-maxloss", way, channels.center_hz, 0)
            if degree.loss_db is not None and abs(given_db - degree.loss_db).max() > SAME_DB:
                library["Roadm"].append(_own_variety(designed, roadm, record))
                _set_profile(
                    library["Roadm"][-1], roadm, record, way, _by_channel(channels, degree.loss_db)
                )
    reference, si = designed.library["SI"]["default"], _default(library["SI"])
    if is_only_line(path, designed.network):  # The planner launches what the library states.
        si["tx_power_dbm"] = round(float(channels.launch_dbm.mean()) - lowered_db, 2)
    elif lowered_db and not isinstance(path[1], elements.Roadm):
        sent_dbm = si["power_dbm"] if reference.tx_power_dbm is None else reference.tx_power_dbm
        si["tx_power_dbm"] = round(sent_dbm - lowered_db, 2)
    return files


def _in_gain_mode(
    designed: DesignedNetwork, operational: dict[tuple[str, int], dict[str, Any]]
) -> GnpyFiles:
    """A copy of the files with the design written out, in gain mode and with these settings."""
    files = designed.files
    topology, library = _explicit_topology(designed), copy.deepcopy(files.equipment[0].content)
    records = {element["uid"]: element for element in topology["elements"]}
    for (uid, band), changes in operational.items():
        (_amplifier_records(records[uid]) or [records[uid]])[band]["operational"].update(changes)
    for span in library["Span"]:
        span["power_mode"] = False
    _default(library["SI"])["power_dbm"] = round(float(to_db(designed.request.power * 1000)), 6)
    equipment = [GnpyDocument(files.equipment[0].path, library), *files.equipment[1:]]
    return replace(files, topology=GnpyDocument(files.topology.path, topology), equipment=equipment)


def _default(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The entry of a library's list that GNPy takes as the default."""
    defaults = [entry for entry in entries if entry.get("type_variety", "default") == "default"]
    return defaults[-1] if defaults else entries[0]


def _explicit_topology(designed: DesignedNetwork) -> dict[str, Any]:
    """The user's topology with all that the design added or chose written out.

    It starts from the user's own records, since GNPy's export of a network drops some keys.
    """
    network, topology = designed.network, designed.files.topology.content
    stated = {element["uid"]: element for element in topology["elements"]}
    records = []
    for node in network:
        record = copy.deepcopy(stated.get(whole_uid(node.uid, stated)) or node.to_json)
        if record["uid"] != node.uid:
            record = _piece(record, node)
        if isinstance(node, elements.Multiband_amplifier) and _designed(node):
            record["type_variety"] = node.type_variety
            record["amplifiers"] = [_amplifier_record(edfa) for edfa in amplifiers_of(node)]
        elif _designed(node):
            record |= _amplifier_record(node)
        elif isinstance(node, elements.Roadm):
            _drop_stale_degrees(record.get("params", {}), {to.uid for to in network[node]})
        records.append(record)
    connections = [{"from_node": start.uid, "to_node": end.uid} for start, end in network.edges]
    return topology | {"elements": records, "connections": connections}


def _designed(node: Any) -> list[Any]:
    """An element's amplifiers that the design has set, which are those that light reaches."""
    return [edfa for edfa in amplifiers_of(node) if edfa._delta_p is not None]


def _piece(whole: dict[str, Any], fiber: Any) -> dict[str, Any]:
    """The record for one piece of a fiber that the design split, from that of the whole.

    A piece has no pumps, and its area follows from the whole fiber's `gamma`.
    """
    area_m2 = float(fiber.params.effective_area_scaling(fiber.params.ref_frequency))
    params = {"length": fiber.params.length / 1000, "length_units": "km", "effective_area": area_m2}
    kept = {key: value for key, value in whole.items() if key != "operational"}
    return kept | {"uid": fiber.uid, "type": "Fiber", "params": whole["params"] | params}


def _amplifier_record(edfa: Any) -> dict[str, Any]:
    """A designed amplifier's type and settings, as a topology states them."""
    operational = operational_of(edfa) | {"delta_p": round(float(edfa._delta_p), 6) + 0.0}
    return {"type_variety": edfa.params.type_variety, "operational": operational}


def _amplifier_records(element: dict[str, Any]) -> list[dict[str, Any]]:
    """The amplifier records in an element's record: itself, one for each band, or none."""
    return [element] if element["type"] == "Edfa" else element.get("amplifiers", [])


def _drop_stale_degrees(params: dict[str, Any], neighbors: set[str]) -> None:
    """Remove a ROADM's targets for degrees that are no longer its neighbors."""
    for key in params.keys() & DEGREE_TARGETS:
        params[key] = {uid: value for uid, value in params[key].items() if uid in neighbors}


def _set_target(params: dict[str, Any], uid: str, degree: DegreeSetting) -> None:
    """Set a ROADM's target towards the neighbor `uid`, in place of one in any other form."""
    for key in params.keys() & DEGREE_TARGETS:
        params[key].pop(uid, None)
    params.setdefault(degree.key, {})[uid] = round(degree.target, _TARGET_DIGITS[degree.key])


def _own_variety(designed: DesignedNetwork, roadm: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Give a ROADM a copy of its type, which it shares with no other."""
    varieties, name = designed.library["Roadm"], f"{roadm.type_variety} at {roadm.uid}"
    while name in varieties:
        name += "+"
    record["type_variety"] = name
    return copy.deepcopy(vars(varieties[roadm.type_variety])) | {"type_variety": name}


def _by_channel(channels: LitChannels, loss_db: np.ndarray) -> list[dict[str, Any]]:
    """A loss for each channel, as the bands of a ROADM's impairment profile."""
    center_hz, slot_hz = channels.center_hz, channels.slot_hz
    rows = np.c_[center_hz - slot_hz / 2, center_hz + slot_hz / 2, loss_db.round(4)].tolist()
    return [_between(low, high) | {"roadm-maxloss": db} for low, high, db in rows]


def _between(low_hz: float, high_hz: float) -> dict[str, Any]:
    """A range of frequencies, in the form that GNPy's ROADM impairments take."""
    return {"frequency-range": {"lower-frequency": low_hz, "upper-frequency": high_hz}}


def _set_profile(
    variety: dict[str, Any], roadm: Any, record: dict[str, Any], way: tuple[str, str], bands: list
) -> None:
    """Give one way through a ROADM an impairment profile of its own.

    The profile has `bands` first, and then those of the profile that this way had. The ROADM's
    other ways stay as they were.

    Args:
        variety: The ROADM's own type in the library, which gets the profile.
        roadm: GNPy's designed ROADM.
        record: Its record in the topology, which is made to name the profile.
        way: The neighbors that the light comes from and goes to.
        bands: The new frequency ranges, with their impairments.
    """
    crossing, profiles = roadm.get_roadm_path(*way), variety["roadm-path-impairments"]

    def add(bands: list[dict[str, Any]]) -> int:
        number = max((profile[_PROFILE_ID] for profile in profiles), default=-1) + 1
        profiles.append({_PROFILE_ID: number, f"roadm-{crossing.path_type}-path": bands})
        return number

    given = crossing.impairment.impairments
    if crossing.impairment_id is None:
        given = [given[0] | _between(LOWEST_THZ * 1e12, HIGHEST_THZ * 1e12)]
        add(given)  # A way that names no profile takes the first of its kind.
    stated = record["params"].pop("per_degree_impairments", [])
    if len(roadm.roadm_paths) == 1:  # GNPy cannot name the way of a ROADM that only adds.
        profiles.clear()
        add(bands + given)
    else:
        ours = dict(zip(("from_degree", "to_degree"), way, strict=True))
        others = [entry for entry in stated if not ours.items() <= entry.items()]
        chosen = ours | {"impairment_id": add(bands + given)}
        record["params"]["per_degree_impairments"] = [*others, chosen]
