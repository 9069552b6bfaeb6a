"""Putting the two ends of a network's change on the same lightpaths, slots and elements."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.link import Link
from linkopt.changes.alignment import Alignment, aligned
from linkopt.changes.device_keys import disagreements
from linkopt.evaluation.loads import with_state
from linkopt.network.in_service import under_load
from linkopt.network.line_links import ase_slots, slots_of, with_slots
from linkopt.network.network import Network
from linkopt.network.records import Lightpath, NetworkLine
from linkopt.network.routes import Routing, route
from linkopt.spec.modulation import GAUSSIAN


class NetworkAlignment(NamedTuple):
    """The two ends of a network's change, side by side.

    Attributes:
        frame: The network with the lightpaths of both ends, and the new settings.
        lightpaths: Those lightpaths as the steps before the last one state them.
        indices: For each end, the index there of each lightpath, or -1 where it is off.
        lines: The two ends of each line.
        ase: For each line and each end, the slots that ASE fills while no lightpath takes them.
        diagnostics: The warnings about the lines, and about lightpaths that do not stay the same.
    """

    frame: Network
    lightpaths: list[Lightpath]
    indices: Int[np.ndarray, "2 lightpaths"]
    lines: list[Alignment]
    ase: list[Bool[np.ndarray, "2 slots"]]
    diagnostics: list[Diagnostic]


def aligned_networks(before: Network, after: Network) -> NetworkAlignment:
    """Align two networks. A lightpath stays if it keeps its lines, its slot and its symbol rate.

    Raises:
        InputError: If they cannot be one network, with its lightpaths and settings changed.
    """
    indices, lightpaths, diagnostics = _lightpaths(before, after)
    if before.receiver and after.receiver:
        diagnostics += disagreements(before.receiver, after.receiver, "[receiver]")
    old, new = ({line.name: line for line in each.lines} for each in (before, after))
    lines = list((new | {name: x for name, x in old.items() if name not in new}).values())
    try:
        routing = route(lines, lightpaths, after.receiver)
    except InputError as error:
        raise InputError(
            f"with the lightpaths of both networks on, {error}\nTo give a slot to another "
            "lightpath, plan two changes: drop the one, then add the other."
        ) from None
    alignments, ase, frames = [], [], []
    for index, line in enumerate(lines):
        ends, paths = (old.get(line.name, line), line), routing.hops_on(index)[0]
        with located(f"line `{line.name}`"):
            pair, filled = _aligned_line(ends, routing, paths, indices[:, paths] >= 0)
            taken = np.isin(np.arange(filled.shape[1]), slots_of(pair.end, routing, paths))
            own = replace(line, link=pair.end), pair.end.launch_dbm, filled.any(0) | taken
            frames.append(under_load(*own, taken))
        alignments.append(pair)
        diagnostics += [
            each._replace(message=f"line `{line.name}`, {each.message}")
            for each in pair.diagnostics
        ]
        ase.append(filled)

    # ASE disturbs as Gaussian symbols do, so a lightpath that replaces it is taken to have those.
    fills = np.array([each.any() for each in ase])[routing.lines] & routing.valid
    swaps = fills.any(1) & (indices < 0).any(0)
    modeled = [
        each.replace(modulation=GAUSSIAN) if swap else each
        for each, swap in zip(lightpaths, swaps, strict=True)
    ]
    frame = after.replace(lines=frames, lightpaths=modeled, live_change_db=None, source="")
    return NetworkAlignment(frame, lightpaths, indices, alignments, ase, diagnostics)


def _lightpaths(
    before: Network, after: Network
) -> tuple[np.ndarray, list[Lightpath], list[Diagnostic]]:
    """The lightpaths of both networks: each one's index at both ends, itself, and warnings.

    One whose requirement changes has the lower of the two.
    """
    old, new = ({key: at for at, key in enumerate(_signals(each))} for each in (before, after))
    keys = list(old | new if old.keys() - new.keys() else new)
    indices = np.array([[each.get(key, -1) for key in keys] for each in (old, new)])
    names, lightpaths, moved, remoded = {each.name for each in after.lightpaths}, [], [], []
    needs_db = [each.arrays.requirements.targets.required_gsnr_db for each in (before, after)]
    for was, now in indices.T.tolist():
        own = after.lightpaths[now] if now >= 0 else _as_before(before, was, after)
        if now < 0 and own.name in names:
            moved.append(own.name)
            own = own.replace(name=f"{own.name} (before)")
        elif min(was, now) >= 0:
            if _mode_name(before, was) != _mode_name(after, now):
                remoded.append(own.name)
            if needs_db[0][was] < needs_db[1][now]:
                own = _as_before(before, was, after).replace(name=own.name)
        lightpaths.append(own.replace(added=False) if own.added else own)
    warnings = {
        "lightpath_moved": (
            moved,
            "change their route or their slot. The plan adds the new and drops the old, and does "
            "not keep their traffic up.",
        ),
        "mode_changed": (
            remoded,
            "change their mode. The steps keep enough margin only for the less demanding of the "
            "two modes. Switch to a less demanding mode before the first step, and to a more "
            "demanding one after the last.",
        ),
    }
    diagnostics = [
        Diagnostic(code, f"{len(named)} lightpath(s), such as `{named[0]}`, {text}")
        for code, (named, text) in warnings.items()
        if named
    ]
    return indices, lightpaths, diagnostics


def _signals(network: Network) -> Iterator[tuple[object, ...]]:
    """What makes each lightpath the one that it is: its lines, center, symbol rate and slot."""
    routing = network.arrays.routing
    bands = np.column_stack([routing.frequency_thz, routing.baud_gbd, routing.slot_ghz]).round(6)
    for lines, band in zip(routing.lines.tolist(), bands.tolist(), strict=True):
        yield tuple(network.lines[index].name for index in lines if index >= 0), *band


def _mode_name(network: Network, path: int) -> str | None:
    """The name of the mode that a lightpath runs, if it has one."""
    needs = network.arrays.requirements
    return needs.modes[needs.running[path]].title if needs.running[path] >= 0 else None


def _as_before(before: Network, path: int, after: Network) -> Lightpath:
    """A lightpath in service, with its mode spelt out if the new network may not know the name."""
    own, routing = before.lightpaths[path], before.arrays.routing
    mode = routing.modes[path]
    known = not mode or (after.receiver and mode in after.receiver.modes)
    return own if known else own.replace(mode=mode)


def _aligned_line(
    ends: tuple[NetworkLine, NetworkLine], routing: Routing, paths: np.ndarray, on: np.ndarray
) -> tuple[Alignment, Bool[np.ndarray, "2 slots"]]:
    """The two ends of a line, and the slots that ASE may fill at each.

    `paths` are the line's lightpaths, and `on` tells for each end which of them are on.
    """
    links, filled_thz = [], []
    for line, own in zip(ends, on, strict=True):
        own = own if own.any() else ~own  # A link must carry something.
        link = with_slots(line.link, routing, paths[own | _overlap(line.link, routing, paths)])
        filled = ase_slots(line, link)
        taken = np.isin(np.arange(len(filled)), slots_of(link, routing, paths[own]))
        taken |= not len(paths)
        links.append(with_state(link, link.launch_dbm, filled | taken, ~taken))
        filled_thz.append(link.frequency_thz[filled])
    pair = aligned(*links)
    return pair, np.array(
        [np.isin(pair.end.frequency_thz.round(6), x.round(6)) for x in filled_thz]
    )


def _overlap(link: Link, routing: Routing, paths: np.ndarray) -> np.ndarray:
    """Which of some lightpaths reach into the band of a link's channels."""
    low_thz, high_thz = link.frequency_thz[[0, -1]] + link.slot_ghz[[0, -1]] * [-1, 1] / 2e3
    half_thz, center_thz = routing.slot_ghz[paths] / 2e3, routing.frequency_thz[paths]
    return (center_thz + half_thz > low_thz) & (center_thz - half_thz < high_thz)
