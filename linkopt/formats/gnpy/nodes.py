"""Converting GNPy's ROADMs into the nodes of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edfa_jax.errors import Diagnostic
from edfa_jax.units import to_db
from linkopt.formats.gnpy.lines import GnpyLine, is_roadm
from linkopt.formats.gnpy.path_to_link import NOISELESS_OSNR_DB, as_curve, in_gnpy_words
from linkopt.formats.gnpy.planner import PlannedSignal
from linkopt.formats.gnpy.roadms import impairment, overlooked_noise, roadm_pmd_ps
from linkopt.network.records import Node

_LOSS_KEYS = ("roadm-maxloss", "roadm-pdl")
_NONE = {"loss_db": 0.0, "pdl_db": 0.0, "pmd_ps": 0.0, "osnr_db": NOISELESS_OSNR_DB}
"""The values of a way through a node that does nothing."""


def to_nodes(
    lines: Sequence[GnpyLine],
    signals: Sequence[PlannedSignal],
    center_thz: np.ndarray,
    real_equipment: bool,
) -> tuple[dict[str, Node], list[Diagnostic]]:
    """The nodes at the ends of some lines, by their names, and what the user should know of them.

    Args:
        lines: The lines.
        signals: All that they carry.
        center_thz: The frequencies at which a node's values must be right.
        real_equipment: Whether to count the add and drop noise that GNPy overlooks, where a
            transceiver is not its ROADM's neighbor. It then stands at the transceiver's node.
    """
    ends = {node.uid: node for line in lines for node in (line.start, line.end)}
    stated = {uid: _place(node) for uid, node in ends.items()}
    if sum(not any(place.values()) for place in stated.values()) > 1:  # GNPy's default is 0, 0.
        stated = {uid: place if any(place.values()) else {} for uid, place in stated.items()}
    uneven = []
    for uid, roadm in ((uid, node) for uid, node in ends.items() if is_roadm(node)):
        ways = {kind: _ways(roadm, kind, center_thz) for kind in ("express", "add", "drop")}
        uneven += [f"`{uid}`"] * any(np.ptp(rows, axis=0).any() for rows in ways.values() if rows)
        express, add, drop = (_worst(rows, center_thz) for rows in ways.values())
        stated[uid] |= {key: x for key, x in express.items() if x != _NONE[key]}
        for kind, own in (("add", add), ("drop", drop)):
            if differing := {key: x for key, x in own.items() if x != express[key]}:
                stated[uid][kind] = differing
        for way in (way for way in roadm.roadm_paths if way.path_type == "drop"):
            stated[uid]["drop_dbm"] = round(float(roadm.get_per_degree_ref_power(way.to_degree)), 6)
    overlooked = set()
    for path in {(each.path[0], each.path[-1]): each.path for each in signals}.values():
        for (kind, uid), noise in overlooked_noise(path, center_thz * 1e12).items():
            overlooked.add(f"`{uid}`")
            if real_equipment:
                osnr_db = (-to_db(noise.clip(1e-30))).clip(max=NOISELESS_OSNR_DB)
                end = path[0 if kind == "add" else -1]
                stated[end.uid][kind] = {"osnr_db": as_curve(center_thz, osnr_db)}
    nodes = {}
    for uid, values in stated.items():
        with in_gnpy_words(f"`{uid}`: "):
            nodes[uid] = Node(name=uid, **values)
    return nodes, _diagnostics(uneven, sorted(overlooked), real_equipment)


def _place(node: Any) -> dict[str, Any]:
    """An element's place on the globe. GNPy's files also hold places on a drawing."""
    latitude, longitude = node.lat or 0, node.lng or 0
    known = abs(latitude) <= 90 and abs(longitude) <= 360
    return {"latitude": latitude, "longitude": longitude} if known else {}


def _ways(roadm: Any, kind: str, center_thz: np.ndarray) -> list[np.ndarray]:
    """For each way of one kind through a ROADM, a row for each key of `_NONE`."""
    center_hz, rows = center_thz * 1e12, []
    profiles = {x.impairment_id: x for x in roadm.roadm_paths if x.path_type == kind}
    for way in ((each.from_degree, each.to_degree) for each in profiles.values()):
        loss_db, pdl_db = (impairment(roadm, x, way, center_hz, 0) for x in _LOSS_KEYS)
        osnr_db = impairment(roadm, "roadm-osnr", way, center_hz, np.inf)
        pmd_ps = roadm_pmd_ps(roadm, way, center_hz)
        rows.append(np.array([loss_db, pdl_db, pmd_ps, osnr_db.clip(max=NOISELESS_OSNR_DB)]))
    return rows


def _worst(ways: list[np.ndarray], center_thz: np.ndarray) -> dict[str, Any]:
    """The worst value of each key among some ways, as a node states it."""
    if not ways:
        return _NONE
    worst = [*np.max(ways, 0)[:-1], np.min(ways, 0)[-1]]
    return {key: as_curve(center_thz, row) for key, row in zip(_NONE, worst, strict=True)}


def _diagnostics(uneven: list[str], overlooked: list[str], counted: bool) -> list[Diagnostic]:
    """The warnings about ROADMs whose degrees differ, and those whose noise GNPy overlooks."""
    notes = []
    if uneven:
        message = (
            f"the impairments of {', '.join(uneven)} differ between degrees. A node has one set "
            "each for adding, dropping and passing through, so it takes the worst."
        )
        notes.append(Diagnostic("gnpy_degrees_differ", message))
    if overlooked:
        ours = (
            "The imported network includes that noise"
            if counted
            else ("This network leaves it out too, since it follows GNPy's conventions")
        )
        message = (
            f"GNPy leaves out the add or drop noise of {', '.join(overlooked)}, since other "
            f"elements lie between that ROADM and the transceiver. {ours}."
        )
        notes.append(Diagnostic("gnpy_add_drop_noise", message))
    return notes
