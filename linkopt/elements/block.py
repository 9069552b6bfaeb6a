"""Blocks: elements as arrays that act on light."""

from collections.abc import Hashable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, dataclass_transform

import jax

from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Make
from linkopt.physics.arrays import Array
from linkopt.physics.grid import FixedGrid, Grid
from linkopt.physics.light import Light
from linkopt.spec.sections import Physics, Robust

Numbers: TypeAlias = Mapping[str, Array]
"""Elements' values by key. A curve ends in an axis over the bins."""
Readings: TypeAlias = dict[str, Array]
"""What can be seen in an element, by name."""


class ElementContext(NamedTuple):
    """An element in its link."""

    elements: Sequence[Any]
    position: int
    """Its index among `elements`."""
    make: Make | None
    grid: FixedGrid
    physics: Physics

    @property
    def element(self) -> Any:
        return self.elements[self.position]

    @property
    def label(self) -> str:
        return self.element.label(self.position)


Run: TypeAlias = Sequence[ElementContext]
"""Neighbors that act as one. Most runs hold a single element."""


def static(default: Any = None) -> Any:
    """Marks a field of a block as structure, which is compiled in."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class PyTreeRecord:
    """Subclasses are frozen dataclasses, and pytrees."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True, eq=False)(cls))


class Block(PyTreeRecord):
    """The arrays of all elements of one kind in a link, and the code that acts on light with them.

    Each array but those of `shared` has a row for each run of elements. A link builds its blocks
    with `stack` and then `with_numbers`, on NumPy arrays. Its loop calls a block with one row.
    """

    joins_elements: ClassVar[bool] = False
    """Whether its runs may hold several elements. Its numbers then have a second axis over them,
    padded with zeros, and it gives the light after each of them, and readings of each."""

    shared: Any = None

    @classmethod
    def run_length(cls, contexts: Sequence[ElementContext], start: int) -> int:
        """How many elements the run that begins at `start` holds."""
        return 1

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        """Runs of a kind are stacked together. Each kind adds to the time of compiling."""
        return None

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """What `with_numbers` needs besides the element's numbers, and defaults for absent ones."""
        return {}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """The block, with the fields that no number changes."""
        return cls()

    @classmethod
    def learned_fields(cls, runs: Sequence[Run]) -> dict[str, Any]:
        """The fields that depend on the weights of the contexts' makes, which may be traced."""
        return {}

    @classmethod
    def draw_fields(
        cls, runs: Sequence[Run], sampler: Sampler, conditions: Robust | None
    ) -> dict[str, Any]:
        """The fields that are uncertain, with the leading axes (draws, runs).

        `conditions` holds the aging to draw. With None, only the models' own errors are drawn.
        """
        return {}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block for these numbers. What depends on none of those `changed` may be kept."""
        raise NotImplementedError

    def unclamped(self) -> Self:
        """The block without the clamps that `Element.limits` state, which would put a kink just
        where optima lie."""
        return self

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        raise NotImplementedError
