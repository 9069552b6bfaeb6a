"""Choose how many nodes resolve the power along a span with Raman pumps, and place them.

There are two sets. The Raman equations are solved at the "nodes" of each section of uniform fiber.
The model of nonlinear interference reads the solution at the "gain nodes" of each "stretch", which
is a run of fibers that no pump enters midway. Longer fibers, stronger pumps and narrower cores need
more of both. The counts fix the shapes of arrays, so they are chosen once, from the stated pumps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.fiber.parts import Pump
from linkopt.physics.grid import FixedGrid
from linkopt.physics.nli.raman_correction import GainNodes
from linkopt.physics.raman.collocation import Nodes, node_count, place_nodes
from linkopt.physics.raman.gain import SILICA, Medium, raman_gain
from linkopt.physics.sections import MIN_LENGTH_KM, gauss_positions
from linkopt.physics.silica import STANDARD_AREA_UM2

MAX_PUMP_NODES = 3000
"""The limit on pumps times nodes in one span, which is the size of the linear system in each Newton
step. Chosen to bound time and memory: the matrix then takes 36 MB in single precision."""
MAX_GAIN_NODES = 128
"""The limit on the gain nodes of one span. Chosen to bound the memory of the interference tables,
which grows as its square."""
_MAX_NARROW_CORE_KM = 80.0
"""A narrow core alone raises a section's equivalent length to at most this. Chosen: the nodes of so
long a section resolve the gain that ordinary pumps give in any core."""
_ASSUMED_MAX_PUMP_MW = 2000.0
"""A pump's range is allowed for up to this power. Chosen so that a very wide range does not cost
needless nodes. An optimized link gets new nodes, for the powers that were found."""
_SECOND_ORDER_THZ = 18.0
"""A pump this far above every channel counts as second-order: it acts mainly by amplifying other
pumps. Chosen to lie past the main peak of silica's Raman gain, which ends near 16 THz."""
_NOMINAL_GAIN_PER_KM, _NOMINAL_TRANSFER_PER_KM = 0.45, 0.3
"""The gain in nepers per km that pumps may give a channel, and another pump, before a fiber gets
more nodes than `node_count` gives. Chosen as the rates up to which that count is enough."""

Cells = Sequence[Any]
"""The elements of a span: its fibers, with None for an attenuator or for padding."""


class _NodeCounts(NamedTuple):
    """How many nodes one span needs."""

    nodes: list[int]
    """The number of nodes in each section."""
    gain_nodes: list[int]
    """The number of gain nodes in each stretch."""
    stretch: np.ndarray
    """The index of the stretch that each section belongs to."""


def sample_spans(
    spans: Sequence[Cells], pieces: int, pumps: int, grid: FixedGrid
) -> list[tuple[Nodes, GainNodes]]:
    """Place the nodes and the gain nodes of each span, all padded to one shape.

    Args:
        spans: The pumped spans of a link.
        pieces: The number of sections that each fiber is cut into, at its lumped losses.
        pumps: The largest number of pumps in any of the spans.
        grid: The link's frequency grid.

    Raises:
        InputError: If a span needs more than `MAX_GAIN_NODES` or `MAX_PUMP_NODES` allow.
    """
    counts = [_count_nodes(cells, pieces, grid) for cells in spans]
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
            f"{pumps} pumps on a span that needs {nodes[0]} solver points are too many. The "
            f"product of those two numbers may be at most {MAX_PUMP_NODES}. Join some sections, or "
            "pumps of one frequency."
        )
    return [
        (
            place_nodes(own.nodes, *nodes),
            GainNodes(own.stretch, *gauss_positions(own.gain_nodes, *gain_nodes)),
        )
        for own in counts
    ]


def _count_nodes(cells: Cells, pieces: int, grid: FixedGrid) -> _NodeCounts:
    """Count the nodes that each section of a span needs, and the gain nodes of each stretch."""
    stretch, nodes, equivalent_km = _stretches(cells), [], []
    for fiber, relative_rate in zip(cells, _relative_gain_rates(cells, grid), strict=True):
        nodes += [
            node_count(_equivalent_km(fiber, km, relative_rate))
            for km in _section_lengths_km(fiber, pieces)
        ]
        equivalent_km.append(_equivalent_km(fiber, fiber.length_km, relative_rate) if fiber else 0)
    gain_nodes = [max(node_count(km), 2) for km in np.bincount(stretch, equivalent_km)]
    return _NodeCounts(nodes, gain_nodes, np.repeat(stretch, pieces))


def _stretches(cells: Cells) -> list[int]:
    """Return the index of the stretch that each element of a span belongs to.

    A pump that enters within the span puts a kink in the power profile, which one polynomial cannot
    follow. So a new stretch starts there.
    """
    stretches, index, begun, kinked = [], 0, False, False
    for fiber in cells:
        if fiber:
            kinked |= fiber.pumped("forward")
            if fiber.length_km:
                index, begun, kinked = index + (begun and kinked), True, False
            kinked |= fiber.pumped("backward")
        stretches.append(index)
    return stretches


def _relative_gain_rates(cells: Cells, grid: FixedGrid) -> list[float]:
    """Return, for each element, the highest gain per km that pumps can give, over the nominal.

    Above 1, power passes from one wave to another within a short distance, and more nodes are
    needed. The estimate adds up the undepleted pumps of one direction at their stated powers, with
    any one of them raised to the highest power that it may reach.
    """
    rows = [
        (
            pump.frequency_thz,
            pump.direction == "backward",
            *_stated_and_highest_mw(fiber, pump, grid),
        )
        for fiber in filter(None, cells)
        for pump in fiber.pumps
    ]
    pump_thz, backward, stated_mw, highest_mw = np.array(rows).T
    wave_thz = np.r_[grid.frequency_thz, pump_thz]
    nominal_per_km = np.repeat(
        [_NOMINAL_GAIN_PER_KM, _NOMINAL_TRANSFER_PER_KM], [len(grid.frequency_thz), len(rows)]
    )

    def rate_in(medium: Medium) -> float:
        gain = raman_gain(medium, pump_thz, wave_thz).clip(0) / nominal_per_km
        headroom = (highest_mw - stated_mw)[:, None] * gain
        directions = (backward == 0, backward == 1)
        return max(
            (stated_mw[w] @ gain[w] + headroom[w].max(0, initial=0)).max() for w in directions
        )

    by_medium = {medium: rate_in(medium) for medium in {fiber.medium for fiber in cells if fiber}}
    return [
        by_medium[fiber.medium] * fiber.raman_strength / fiber.area_um2 if fiber else 0
        for fiber in cells
    ]


def _stated_and_highest_mw(fiber: Any, pump: Pump, grid: FixedGrid) -> np.ndarray:
    """Return a pump's stated power, and the most that a search or `parameters=` may well give it.

    Both include the fiber's `pump_efficiency`.
    """
    highest_mw = max(pump.optimize_power_mw or [0])
    if pump.frequency_thz > grid.channel_thz.max() + _SECOND_ORDER_THZ:
        highest_mw = _ASSUMED_MAX_PUMP_MW
    highest_mw = min(highest_mw, fiber.max_total_pump_mw or np.inf, _ASSUMED_MAX_PUMP_MW)
    return fiber.pump_efficiency * np.array([pump.power_mw, max(pump.power_mw, highest_mw)])


def _section_lengths_km(fiber: Any, pieces: int) -> np.ndarray:
    """Return the lengths of the sections between a fiber's lumped losses.

    Sections of no length are put before the last one, to make `pieces` in all.
    """
    if fiber is None:
        return np.zeros(pieces)
    lengths_km = np.diff(np.r_[0, fiber.lumps()[0], fiber.length_km])
    padding = np.zeros(pieces - len(lengths_km))
    return np.r_[lengths_km[:-1], padding, max(lengths_km[-1], MIN_LENGTH_KM)]


def _equivalent_km(fiber: Any, length_km: float, relative_rate: float) -> float:
    """Return the length of nominally pumped standard fiber that needs as many nodes as a section.

    Strong pumps make it longer than `length_km`. So does a narrow core, as in a discrete Raman
    amplifier, where the gain builds up within a few km. Both enter squared, since the number of
    nodes grows as the root of the length.
    """
    if not length_km:
        return 0.0
    strength = fiber.raman_strength * max(fiber.medium.gain) / max(SILICA.gain)
    relative_efficiency = strength * STANDARD_AREA_UM2 / fiber.area_um2
    return max(
        length_km * max(relative_rate, 1) ** 2,
        min(length_km * relative_efficiency**2, _MAX_NARROW_CORE_KM),
    )
