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
from linkopt.physics.nli.mixing import Triples
from linkopt.physics.nli.pairs import plan_pairs
from linkopt.physics.nli.raman_correction import Forms, GainNodes, prepare_forms
from linkopt.physics.raman.collocation import Nodes, Pumps
from linkopt.physics.raman.gain import RamanCoefficients
from linkopt.physics.sections import Positions, Sections

PerSection = Float[Array, "sections bins"]
PerCell = Float[Array, "cells bins"]


class Method(NamedTuple):
    """How the spans of a link are worked out. It decides the shapes of their arrays."""

    nonlinear: bool
    analytic: bool
    steps: int
    """Raman steps per section, for spans with no pumps."""
    gain_nodes: int
    """With none, interference does not depend on Raman gain."""
    anchors: int
    keeps_matrices: bool
    """If not, each span's matrix of interference is built again whenever light crosses it."""
    resolution: int
    """The cells in which a profile is tabulated: see `gn_tables`."""


class SharedArrays(NamedTuple):
    """What all spans of one kind in a link share."""

    raman: Float[Array, "media bins bins"] | None
    """The `raman_matrix` of each medium."""
    triples: Triples | None
    spans: Float[Array, ""]
    """How many they are."""


@dataclass(frozen=True, eq=False)
class SpanDesign:
    """One span, as effects are prepared from it. The first section has no entry loss."""

    method: Method
    common: SharedArrays
    grid: Grid
    numbers: Numbers
    """Its elements' values by key, with a row for each."""
    sections: Sections
    beta2: PerSection
    pumping: tuple[Pumps, Nodes] | None
    gain_nodes: GainNodes | None

    @cached_property
    def resolution(self) -> int:
        """How finely the profile is tabulated. Traced numbers take the finest of their link."""
        if backend(self.sections) is np and len(self.beta2) > 1:
            return cell_count(self.sections, self.method.gain_nodes, self.method.resolution)
        return self.method.resolution

    @cached_property
    def shaping(self) -> tuple[Forms | None, Positions]:
        """How interference follows the Raman gain, and where it reads that gain."""
        if self.gain_nodes is None:
            return None, Positions(np.zeros(0, np.int32), np.zeros(0))
        pairs = plan_pairs(self.grid, self.method.anchors)
        return prepare_forms(
            self.sections, self.beta2, pairs, self.gain_nodes, self.resolution, bool(self.pumping)
        )


class SpanState(NamedTuple):
    """One launch in one span. Effects fill in what holds after each of its cells, or elements."""

    light: Light
    """Just inside the first fiber."""
    common: SharedArrays
    raman: RamanCoefficients
    pump_mw: Float[Array, " pumps"] | None
    """Just inside the fiber."""
    gain: PerCell
    """It starts as what the losses leave."""
    readings: Readings
    node_gain: Sequence[PerBin] = ()
    """The Raman gain at the gain nodes."""
    share: PerCell | None = None
    """Of the light, which has turned into interference."""
    photons: PerCell | None = None
    """Of noise in each mode, referred to the input."""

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
        raise NotImplementedError


EFFECTS: list[type[Effect]] = []
