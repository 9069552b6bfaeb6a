"""What every effect in a span is: arrays that are prepared once, and a step for each launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from linkopt.elements.block import Numbers, PyTreeRecord, Readings
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.physics.nli.gn_tables import cell_count
from linkopt.physics.nli.pairs import plan_pairs
from linkopt.physics.nli.path import Path, pumped_path, unpumped_path
from linkopt.physics.nli.raman_correction import Forms, GainNodes, prepare_forms
from linkopt.physics.raman.collocation import Nodes, Pumps
from linkopt.physics.raman.gain import RamanCoefficients
from linkopt.physics.sections import Positions, Sections

PerSection = Float[Array, "sections bins"]
PerCell = Float[Array, "cells bins"]


class Method(NamedTuple):
    """How finely the spans of a link are worked out. It decides the shapes of their arrays.

    Attributes:
        nonlinear: Whether they have nonlinear interference.
        analytic: Whether that follows GNPy's closed form.
        steps: Raman steps per section, for spans with no pumps.
        gain_nodes: At how many places interference reads the Raman gain. With none, it ignores it.
        anchors: For how many victims of each interferer the effect of Raman gain is worked out.
        keeps_matrices: If false, a span's matrix of interference is built whenever light crosses
            it, to save memory.
        resolution: The number of cells in which a profile is tabulated: see `gn_tables`.
        segments: How many segments of the line's path a pumped span is cut into.
    """

    nonlinear: bool
    analytic: bool
    steps: int
    gain_nodes: int
    anchors: int
    keeps_matrices: bool
    resolution: int
    segments: int


@dataclass(frozen=True, eq=False)
class SpanDesign:
    """One span, as effects are prepared from it.

    Attributes:
        method: How finely to work it out.
        grid: The link's channels and bins.
        numbers: Its elements' values by key, with a row for each.
        sections: Its sections of uniform fiber. The first has no entry loss.
        beta2: Their dispersion in ps²/km.
        gamma: Their nonlinear coefficient in 1/(mW·km).
        pumping: Its pumps, and the nodes at which its profile is solved. None without pumps.
        gain_nodes: Where its interference reads the Raman gain. None where it does not.
    """

    method: Method
    grid: Grid
    numbers: Numbers
    sections: Sections
    beta2: PerSection
    gamma: PerSection
    pumping: tuple[Pumps, Nodes] | None
    gain_nodes: GainNodes | None

    @property
    def path(self) -> Path | None:
        """Its segments, for the interference of the whole line. None where that is not modeled."""
        if not self.method.nonlinear or self.method.analytic:
            return None
        if self.pumping:
            path = pumped_path(
                self.sections.length_km, self.beta2, self.gamma, self.method.segments
            )
        else:
            path = unpumped_path(self.sections, self.beta2, self.gamma)
        return Path._make([*map(self.grid.on_channels, path[:3]), path.same_span])

    @cached_property
    def resolution(self) -> int:
        """How finely the profile is tabulated. Traced numbers take the finest of their link."""
        if backend(self.sections) is np and len(self.beta2) > 1:
            return cell_count(self.sections, self.method.gain_nodes, self.method.resolution)
        return self.method.resolution

    @cached_property
    def raman_correction(self) -> tuple[Forms | None, Positions]:
        """How interference follows the Raman gain, and where it reads that gain."""
        if self.gain_nodes is None:
            return None, Positions(np.zeros(0, np.int32), np.zeros(0))
        pairs = plan_pairs(self.grid, self.method.anchors)
        return prepare_forms(
            self.sections, self.beta2, pairs, self.gain_nodes, self.resolution, bool(self.pumping)
        )


class SpanState(NamedTuple):
    """One launch in one span. Effects fill in what holds after each of its cells, or elements.

    Attributes:
        light: The light just inside the first fiber.
        raman: The Raman gain of the span's fibers.
        nonlinearity: The factor on each cell's interference.
        pump_mw: The pumps' power just inside the fiber.
        gain: The factor on each bin's power. It starts as what the losses leave.
        scattered: The noise of scattering in this span, over the signal.
        readings: What can be measured in the span, by name.
        node_gain: The Raman gain at the gain nodes.
        segment_gain: The level of each of the span's segments, over the power that enters it.
        share: The share of the light that has turned into interference.
        photons: The photons of noise in each mode, referred to the span's input.
    """

    light: Light
    raman: RamanCoefficients
    nonlinearity: Float[Array, " cells"]
    pump_mw: Float[Array, " pumps"] | None
    gain: PerCell
    scattered: PerCell
    readings: Readings
    node_gain: Sequence[PerBin] = ()
    segment_gain: Float[Array, "segments bins"] | float = 1.0
    share: PerCell | None = None
    photons: PerCell | None = None

    def by_cell(self, values: PerSection) -> PerCell:
        """The values at each cell's last section."""
        return values.reshape(len(self.gain), -1, values.shape[-1])[:, -1]


class Effect(PyTreeRecord):
    """A subclass is a pytree of one span's arrays. Defining it adds it to `EFFECTS`."""

    turn: ClassVar[int] = 2
    """Effects act in this order: 0 shapes the power profile, 1 follows from it, 2 comes after."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        EFFECTS.append(cls)
        EFFECTS.sort(key=lambda effect: effect.turn)

    @classmethod
    def prepare(cls, design: SpanDesign) -> Self | None:
        """The arrays, in NumPy or traced. None, for all spans of a kind, where it has no part."""
        raise NotImplementedError

    def act(self, state: SpanState) -> SpanState:
        """The state with this effect in it."""
        raise NotImplementedError


EFFECTS: list[type[Effect]] = []
"""Every effect, in the order in which they act."""
