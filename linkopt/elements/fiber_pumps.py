"""The pumps of spans as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError
from edfa_jax.units import to_linear
from linkopt.elements.block import Numbers
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import FixedGrid, Grid
from linkopt.physics.pumping import Nodes, Pumps, node_count, place_nodes
from linkopt.physics.raman_gain import SILICA, raman_gain
from linkopt.physics.sections import SLIVER_KM, Sections
from linkopt.physics.silica import STANDARD_AREA_UM2

MAX_PUMP_NODES = 3000
"""Pumps times nodes in one span: the size of the equations that each Newton step solves."""
PUMP_STEP_MW = 20.0
"""The change in a pump's power that moves the gain by about half a dB."""
_MOST_PROBES = 32
_PROBES_PER_INNER_PUMP = 8
_AMPLE_KM = 80.0
"""The nodes of so long a section follow any gain that pumps give."""

Cells = Sequence[Any]
"""The fibers of a span, with None for an attenuator or for padding."""
PerPump = Float[Array, "cells pumps"]


class PumpPlan(NamedTuple):
    """What no number changes about a span's pumps. Padding pumps are not `present`."""

    present: Bool[Array, "*runs pumps"]
    cell: Int[Array, "*runs pumps"]
    rank: Int[Array, "*runs pumps"]
    """Among the pumps of that cell."""
    backward: Bool[Array, "*runs pumps"]
    frequency_thz: Float[Array, "*runs pumps"]
    nearest: Int[Array, "*runs pumps"]
    """The bin whose lumped losses it has."""
    excess_db_per_km: Float[Array, "*runs cells pumps"]
    """The loss curve at the pump, less that at the nearest bin."""
    raman: Float[Array, "*runs cells pumps waves"]
    nodes: Nodes

    def inside_mw(self, numbers: Numbers) -> Float[Array, "runs pumps"]:
        """Each pump's power past its connector, for the numbers of all spans."""
        own = np.arange(len(self.cell))[:, None], self.cell
        ends_db = (numbers[key][*own, self.nearest] for key in ("output_loss_db", "input_loss_db"))
        passing = to_linear(-backend(numbers).where(self.backward, *ends_db)) * self.present
        return numbers["pump_power_mw"][*own, self.rank] * numbers["pump_efficiency"][own] * passing

    def losses(
        self, numbers: Numbers, loss_db_per_km: PerBin, entry_db: PerBin, exit_db: PerBin
    ) -> tuple[PerPump, PerPump, PerPump]:
        """One span's losses at the pumps, from those in the bins."""
        stated = numbers["pump_loss_db_per_km"][:, None]
        followed = loss_db_per_km[:, self.nearest] + self.excess_db_per_km
        along = backend(numbers).where(stated > 0, stated, followed)
        return along, entry_db[:, self.nearest], exit_db[:, self.nearest]

    def pumps(self, sections: Sections, grid: Grid, temperature_k: Array) -> Pumps:
        """One span's pumps, given its sections at their frequencies."""
        pieces = len(sections.length_km) // len(self.raman)
        return Pumps(
            sections=sections,
            origin=self.cell * pieces + self.backward * (pieces - 1),
            backward=self.backward,
            raman=backend(sections).repeat(self.raman, pieces, 0),
            offset_thz=self.frequency_thz[:, None] - grid.frequency_thz[None],
            temperature_k=temperature_k,
        )


def plan_pumps(spans: Sequence[Cells], pieces: int, grid: FixedGrid) -> PumpPlan:
    """The plans of all spans, stacked."""
    counts = [
        [node_count(_paced_km(fiber, km)) for fiber in cells for km in _pieces_km(fiber, pieces)]
        for cells in spans
    ]
    size, terms = max(1, *map(sum, counts)), 2 + max(map(max, counts))
    pumps = max(sum(len(fiber.pumps) for fiber in cells if fiber) for cells in spans)
    if pumps * size > MAX_PUMP_NODES:
        raise InputError(
            f"{pumps} pumps on a span that needs {size} nodes are too many: their product may be "
            f"at most {MAX_PUMP_NODES}. Join some sections, or pumps of one frequency."
        )
    plans = [
        _plan(cells, pumps, grid, place_nodes(own, size, terms))
        for cells, own in zip(spans, counts, strict=True)
    ]
    return jax.tree.map(lambda *rows: np.stack(rows), *plans)


def _pieces_km(fiber: Any, pieces: int) -> np.ndarray:
    """The lengths of a cell's sections. Padding comes before the last one."""
    if fiber is None:
        return np.zeros(pieces)
    lengths_km = np.diff(np.r_[0, fiber.lumps()[0], fiber.length_km])
    padding = np.zeros(pieces - len(lengths_km))
    return np.r_[lengths_km[:-1], padding, max(lengths_km[-1], SLIVER_KM)]


def _paced_km(fiber: Any, length_km: float) -> float:
    """The length of standard fiber that is as hard to resolve. Gain builds up within a few km in
    the narrow core of a discrete Raman amplifier."""
    if not length_km:
        return 0.0
    strength = fiber.raman_strength * max(fiber.medium.gain) / max(SILICA.gain)
    pace = strength * STANDARD_AREA_UM2 / fiber.effective_area_um2
    return max(length_km, min(length_km * pace**2, _AMPLE_KM))


def _plan(cells: Cells, size: int, grid: FixedGrid, nodes: Nodes) -> PumpPlan:
    found = [
        (cell, index, pump.direction == "backward", pump.frequency_thz)
        for cell, fiber in enumerate(cells)
        for index, pump in enumerate(fiber.pumps if fiber else ())
    ]
    padded = found + found[:1] * (size - len(found))
    cell, index, backward, pump_thz = map(np.array, zip(*padded, strict=True))
    nearest = abs(pump_thz[:, None] - grid.frequency_thz).argmin(1)
    wave_thz = np.r_[grid.frequency_thz, pump_thz]
    excess = [
        fiber.excess_loss(pump_thz, grid, nearest) if fiber else 0 * pump_thz for fiber in cells
    ]
    raman = [raman_gain(fiber.medium if fiber else SILICA, pump_thz, wave_thz) for fiber in cells]
    present = np.arange(size) < len(found)
    return PumpPlan(
        present, cell, index, backward, pump_thz, nearest, np.array(excess), np.array(raman), nodes
    )


def probe_count(cells: Cells) -> int:
    """How many probes follow a pumped span's profile. A pump within it puts a kink there."""
    fibers = [fiber for fiber in cells if fiber]
    inner = sum(fiber.pumped("backward") for fiber in fibers[:-1])
    inner += sum(fiber.pumped("forward") for fiber in fibers[1:])
    smooth = node_count(sum(_paced_km(fiber, fiber.length_km) for fiber in fibers))
    return int(np.clip(smooth + _PROBES_PER_INNER_PUMP * inner, 2, _MOST_PROBES))
