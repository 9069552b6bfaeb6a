"""Blocks: elements as arrays that act on light."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

from edfa_jax.models.base import Make
from linkopt.physics.arrays import Array
from linkopt.physics.grid import FixedGrid, Grid
from linkopt.physics.light import Light
from linkopt.spec.sections import Physics, Robust

Numbers: TypeAlias = Mapping[str, Array]
"""Elements' values by key. A curve ends in an axis over the bins."""
Readings: TypeAlias = dict[str, Array]
"""What can be seen in an element, by name."""


class Site(NamedTuple):
    """An element in its link."""

    elements: Sequence[Any]
    place: int
    """Its index among `elements`."""
    make: Make | None
    grid: FixedGrid
    physics: Physics

    @property
    def element(self) -> Any:
        return self.elements[self.place]

    @property
    def label(self) -> str:
        return self.element.label(self.place)


Run: TypeAlias = Sequence[Site]
"""Neighbors that act as one. Most runs hold a single element."""


class Lottery(NamedTuple):
    """What blocks need to draw plausible versions of themselves."""

    draws: int
    model_seeds: Iterator[int]
    random: np.random.Generator
    conditions: Robust | None
    """With None, only the models' own uncertainty is drawn."""


def static(default: Any = None) -> Any:
    """Marks a field of a block as structure, which is compiled in."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Tree:
    """Subclasses are frozen dataclasses, and pytrees."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True, eq=False)(cls))


class Block(Tree):
    """All the runs of one kind in a link. Each leaf but those of `shared` has a row for each run.

    A link calls `stack` and then `tuned`, on NumPy arrays. Its loop calls the block with one row.
    """

    joins: ClassVar[bool] = False
    """Whether its runs may hold several elements. Its numbers then have a second axis over them,
    padded with zeros, and it gives the light after each of them, and readings of each."""

    shared: Any = None

    @classmethod
    def reach(cls, sites: Sequence[Site], start: int) -> int:
        """How many elements the run that begins at `start` holds."""
        return 1

    @classmethod
    def kind(cls, run: Run) -> Hashable:
        """Runs of a kind are stacked together. Each kind adds to the time of compiling."""
        return None

    @classmethod
    def facts(cls, site: Site) -> Numbers:
        """What `tuned` needs besides the element's numbers, and stand-ins for any that it lacks."""
        return {}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """The block, with the fields that no number changes."""
        return cls()

    @classmethod
    def learned(cls, runs: Sequence[Run]) -> dict[str, Any]:
        """The fields that depend on the weights of the sites' makes, which may be traced."""
        return {}

    @classmethod
    def draw(cls, runs: Sequence[Run], lottery: Lottery) -> dict[str, Any]:
        """The fields that are uncertain, with the leading axes (draws, runs)."""
        return {}

    def tuned(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block for these numbers. What depends on none of those `changed` may be kept."""
        raise NotImplementedError

    def unclamped(self) -> Self:
        """The block without the clamps that `Element.limits` state, which would put a kink just
        where optima lie."""
        return self

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        raise NotImplementedError
