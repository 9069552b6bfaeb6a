"""Turn the Raman pumps of a link's fibers into the arrays that the Raman solver takes.

The axes of the arrays are "runs", one for each pumped span; "cells", the fibers and attenuators of
a span; "bins", the channels and the slices of noise; and "waves", the bins followed by the pumps.
`numbers` are the elements' numeric parameters by key, which a search or a calibration may vary.
"""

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

PerPump = Float[Array, "cells pumps"]


class PumpPlan(NamedTuple):
    """The fixed layout of a span's pumps: where they enter, their frequencies, and the nodes.

    All spans are padded to one number of pumps.
    """

    present: Bool[Array, "*runs pumps"]
    """False for the pumps that are padding."""
    cell: Int[Array, "*runs pumps"]
    """The index within the span of the fiber that each pump belongs to."""
    rank: Int[Array, "*runs pumps"]
    """Each pump's index among the pumps of that fiber."""
    backward: Bool[Array, "*runs pumps"]
    frequency_thz: Float[Array, "*runs pumps"]
    nearest: Int[Array, "*runs pumps"]
    """The bin nearest to each pump in frequency. The pump has that bin's connector losses."""
    loss_ratio: Float[Array, "*runs cells pumps"]
    """The fiber's loss per km at the pump, over that at the nearest bin."""
    raman: Float[Array, "*runs cells pumps waves"]
    """The Raman gain coefficient from each pump to each wave, in µm²/(mW·km)."""
    nodes: Nodes
    """Where the Raman equations are solved."""
    gain_nodes: GainNodes
    """Where the model of nonlinear interference needs the Raman gain."""

    def inside_mw(self, numbers: Numbers) -> Float[Array, "runs pumps"]:
        """Return the power with which each pump of every span enters the glass.

        It is the stated power times the fiber's `pump_efficiency`, less the loss of the connector
        at the pump's end.
        """
        pump_cell = np.arange(len(self.cell))[:, None], self.cell
        ends_db = (
            numbers[key][*pump_cell, self.nearest] for key in ("output_loss_db", "input_loss_db")
        )
        transmission = to_linear(-backend(numbers).where(self.backward, *ends_db)) * self.present
        return (
            numbers["pump_power_mw"][*pump_cell, self.rank]
            * numbers["pump_efficiency"][pump_cell]
            * transmission
        )

    def losses(
        self, numbers: Numbers, loss_db_per_km: PerBin, entry_db: PerBin, exit_db: PerBin
    ) -> tuple[PerPump, PerPump, PerPump]:
        """Return one span's losses at the pumps' frequencies, given those in the bins.

        They are each cell's loss in dB/km, its input loss in dB and its output loss in dB. A
        fiber's `pump_loss_db_per_km` holds where it is stated.
        """
        stated = numbers["pump_loss_db_per_km"][:, None]
        extrapolated = loss_db_per_km[:, self.nearest] * self.loss_ratio
        along = backend(numbers).where(stated > 0, stated, extrapolated)
        return along, entry_db[:, self.nearest], exit_db[:, self.nearest]

    def pumps(self, sections: Sections, grid: Grid, temperature_k: Array) -> Pumps:
        """Return one span's pumps for the solver, given its sections at the pumps' frequencies."""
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
    """Lay out the pumps of several spans, stacked along a first axis.

    Args:
        spans: Each span's fibers, with None for an attenuator or for padding.
        pieces: The number of sections that each fiber is cut into, at its lumped losses.
        context: That of any element of the link. It gives the grid and the conventions.
    """
    pumps = max(sum(len(fiber.pumps) for fiber in cells if fiber) for cells in spans)
    pairs = zip(spans, sample_spans(spans, pieces, pumps, context.grid), strict=True)
    plans = [_plan(cells, pumps, context, *sampled) for cells, sampled in pairs]
    return jax.tree.map(lambda *rows: np.stack(rows), *plans)


def _plan(
    cells: Cells, size: int, context: ElementContext, nodes: Nodes, gain_nodes: GainNodes
) -> PumpPlan:
    """Lay out the pumps of one span, padded to `size` pumps with copies of the first."""
    grid = context.grid
    listed = [
        (cell, index, pump.direction == "backward", pump.frequency_thz)
        for cell, fiber in enumerate(cells)
        for index, pump in enumerate(fiber.pumps if fiber else ())
    ]
    padded = listed + listed[:1] * (size - len(listed))
    cell, index, backward, pump_thz = map(np.array, zip(*padded, strict=True))
    nearest = abs(pump_thz[:, None] - grid.frequency_thz).argmin(1)
    wave_thz = np.r_[grid.frequency_thz, pump_thz]
    ratios = np.ones((len(cells), size))
    for row, fiber in zip(ratios, cells, strict=True):
        if fiber:
            in_bins = grid.sample(fiber.loss_curve(context))[nearest]
            row[:] = fiber.loss_at_pumps(pump_thz, context) / in_bins
    raman = [raman_gain(fiber.medium if fiber else SILICA, pump_thz, wave_thz) for fiber in cells]
    present = np.arange(size) < len(listed)
    by_cell = ratios, np.array(raman)
    return PumpPlan(present, cell, index, backward, pump_thz, nearest, *by_cell, nodes, gain_nodes)
