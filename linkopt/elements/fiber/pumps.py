"""The pumps of spans as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.units import to_linear
from linkopt.elements.block import ElementContext, Numbers
from linkopt.elements.fiber.sampling import Cells, sample_spans
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.nli.raman_correction import GainNodes
from linkopt.physics.raman.collocation import Nodes, Pumps
from linkopt.physics.raman.gain import SILICA, raman_gain
from linkopt.physics.sections import Sections

PUMP_STEP_MW = 20.0
"""The change in a pump's power that moves the gain by about half a dB."""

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
    loss_ratio: Float[Array, "*runs cells pumps"]
    """The loss per km at the pump, over that at the nearest bin."""
    raman: Float[Array, "*runs cells pumps waves"]
    nodes: Nodes
    gain_nodes: GainNodes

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
        followed = loss_db_per_km[:, self.nearest] * self.loss_ratio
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


def plan_pumps(spans: Sequence[Cells], pieces: int, context: ElementContext) -> PumpPlan:
    """The plans of all spans, stacked. `context` is any of their link's."""
    pumps = max(sum(len(fiber.pumps) for fiber in cells if fiber) for cells in spans)
    pairs = zip(spans, sample_spans(spans, pieces, pumps, context.grid), strict=True)
    plans = [_plan(cells, pumps, context, *sampled) for cells, sampled in pairs]
    return jax.tree.map(lambda *rows: np.stack(rows), *plans)


def _plan(
    cells: Cells, size: int, context: ElementContext, nodes: Nodes, gain_nodes: GainNodes
) -> PumpPlan:
    grid = context.grid
    found = [
        (cell, index, pump.direction == "backward", pump.frequency_thz)
        for cell, fiber in enumerate(cells)
        for index, pump in enumerate(fiber.pumps if fiber else ())
    ]
    padded = found + found[:1] * (size - len(found))
    cell, index, backward, pump_thz = map(np.array, zip(*padded, strict=True))
    nearest = abs(pump_thz[:, None] - grid.frequency_thz).argmin(1)
    wave_thz = np.r_[grid.frequency_thz, pump_thz]
    ratios = np.ones((len(cells), size))
    for row, fiber in zip(ratios, cells, strict=True):
        if fiber:
            in_bins = grid.sample(fiber.loss_curve(context))[nearest]
            row[:] = fiber.loss_at_pumps(pump_thz, context) / in_bins
    raman = [raman_gain(fiber.medium if fiber else SILICA, pump_thz, wave_thz) for fiber in cells]
    present = np.arange(size) < len(found)
    by_cell = ratios, np.array(raman)
    return PumpPlan(present, cell, index, backward, pump_thz, nearest, *by_cell, nodes, gain_nodes)
