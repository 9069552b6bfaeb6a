"""Where a pumped span is sampled: for its power profile, and for its interference."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.fiber.parts import Pump
from linkopt.physics.grid import FixedGrid
from linkopt.physics.nli.raman_correction import GainNodes
from linkopt.physics.raman.collocation import Nodes, node_count, place_nodes
from linkopt.physics.raman.gain import SILICA, Medium, raman_gain
from linkopt.physics.sections import SLIVER_KM, gauss_places
from linkopt.physics.silica import STANDARD_AREA_UM2

MAX_PUMP_NODES = 3000
"""Pumps times nodes in one span: the size of the equations that each Newton step solves."""
MAX_GAIN_NODES = 128
_AMPLE_KM = 80.0
"""The nodes of so long a section follow the gain that ordinary pumps give in any core."""
_AMPLE_MW = 2000.0
"""A free pump's range counts up to here. A result is sampled afresh, for its own pumps."""
_SECOND_ORDER_THZ = 18.0
"""A pump so far above every channel acts only through other pumps."""
_MILD_GAIN_PER_KM, _MILD_TRANSFER_PER_KM = 0.45, 0.3
"""The most that pumps give a channel, or each other, for which `node_count` is enough."""

Cells = Sequence[Any]
"""The fibers of a span, with None for an attenuator or for padding."""


class _Counts(NamedTuple):
    """Of one span."""

    nodes: list[int]
    """In each section."""
    gain_nodes: list[int]
    """In each stretch."""
    stretch: np.ndarray


def sample_spans(
    spans: Sequence[Cells], pieces: int, pumps: int, grid: FixedGrid
) -> list[tuple[Nodes, GainNodes]]:
    """All padded to one shape. A cell has so many `pieces`, and a span at most so many `pumps`."""
    counts = [_count(cells, pieces, grid) for cells in spans]
    of_nodes, of_gain_nodes, _ = zip(*counts, strict=True)
    nodes, gain_nodes = (
        (max(1, *map(sum, x)), 2 + max(map(max, x))) for x in (of_nodes, of_gain_nodes)
    )
    if gain_nodes[0] > MAX_GAIN_NODES:
        raise InputError(
            "these pumps are too strong, or enter at too many places, for the power along so long "
            "a span to be resolved. Check their `power_mw`, and the fiber's Raman gain."
        )
    if pumps * nodes[0] > MAX_PUMP_NODES:
        raise InputError(
            f"{pumps} pumps on a span that needs {nodes[0]} nodes are too many: their product may "
            f"be at most {MAX_PUMP_NODES}. Join some sections, or pumps of one frequency."
        )
    return [
        (
            place_nodes(own.nodes, *nodes),
            GainNodes(own.stretch, *gauss_places(own.gain_nodes, *gain_nodes)),
        )
        for own in counts
    ]


def _count(cells: Cells, pieces: int, grid: FixedGrid) -> _Counts:
    stretch, nodes, paced_km = _stretches(cells), [], []
    for fiber, steepness in zip(cells, _steepness(cells, grid), strict=True):
        nodes += [node_count(_paced_km(fiber, km, steepness)) for km in _pieces_km(fiber, pieces)]
        paced_km.append(_paced_km(fiber, fiber.length_km, steepness) if fiber else 0)
    gain_nodes = [max(node_count(km), 2) for km in np.bincount(stretch, paced_km)]
    return _Counts(nodes, gain_nodes, np.repeat(stretch, pieces))


def _stretches(cells: Cells) -> list[int]:
    """Each cell's stretch. A pump that enters within a span puts a kink in its profile."""
    stretches, index, begun, kinked = [], 0, False, False
    for fiber in cells:
        if fiber:
            kinked |= fiber.pumped("forward")
            if fiber.length_km:
                index, begun, kinked = index + (begun and kinked), True, False
            kinked |= fiber.pumped("backward")
        stretches.append(index)
    return stretches


def _steepness(cells: Cells, grid: FixedGrid) -> list[float]:
    """How much faster than is mild the pumps of one direction can amplify a wave in each cell.

    One wave then takes over from another within a short way. Pumps count as stated, with any one of
    them at the most that it may reach.
    """
    rows = [
        (pump.frequency_thz, pump.direction == "backward", *_reach_mw(fiber, pump, grid))
        for fiber in filter(None, cells)
        for pump in fiber.pumps
    ]
    pump_thz, backward, stated_mw, top_mw = np.array(rows).T
    wave_thz = np.r_[grid.frequency_thz, pump_thz]
    mild_per_km = np.repeat(
        [_MILD_GAIN_PER_KM, _MILD_TRANSFER_PER_KM], [len(grid.frequency_thz), len(rows)]
    )

    def of_glass(medium: Medium) -> float:
        gain = raman_gain(medium, pump_thz, wave_thz).clip(0) / mild_per_km
        spare = (top_mw - stated_mw)[:, None] * gain
        ways = (backward == 0, backward == 1)
        return max((stated_mw[w] @ gain[w] + spare[w].max(0, initial=0)).max() for w in ways)

    known = {medium: of_glass(medium) for medium in {fiber.medium for fiber in cells if fiber}}
    return [
        known[fiber.medium] * fiber.raman_strength / fiber.effective_area_um2 if fiber else 0
        for fiber in cells
    ]


def _reach_mw(fiber: Any, pump: Pump, grid: FixedGrid) -> np.ndarray:
    """Its stated power, and the most that a search or `parameters=` is likely to give it."""
    top_mw = max(pump.optimize_power_mw or [0])
    if pump.frequency_thz > grid.channel_thz.max() + _SECOND_ORDER_THZ:
        top_mw = _AMPLE_MW
    top_mw = min(top_mw, fiber.max_total_pump_mw or np.inf, _AMPLE_MW)
    return fiber.pump_efficiency * np.array([pump.power_mw, max(pump.power_mw, top_mw)])


def _pieces_km(fiber: Any, pieces: int) -> np.ndarray:
    """The lengths of a cell's sections. Padding comes before the last one."""
    if fiber is None:
        return np.zeros(pieces)
    lengths_km = np.diff(np.r_[0, fiber.lumps()[0], fiber.length_km])
    padding = np.zeros(pieces - len(lengths_km))
    return np.r_[lengths_km[:-1], padding, max(lengths_km[-1], SLIVER_KM)]


def _paced_km(fiber: Any, length_km: float, steepness: float) -> float:
    """The length of mildly pumped standard fiber that is as hard to resolve. Gain builds up within
    a few km in the narrow core of a discrete Raman amplifier."""
    if not length_km:
        return 0.0
    strength = fiber.raman_strength * max(fiber.medium.gain) / max(SILICA.gain)
    pace = strength * STANDARD_AREA_UM2 / fiber.effective_area_um2
    return max(length_km * max(steepness, 1) ** 2, min(length_km * pace**2, _AMPLE_KM))
