"""Blocks: the numerical side of elements.

An `Element` is the record that a user writes. Its `Block` holds the same values as arrays, and has
the code that acts on light. All like elements of a link share one block, with a row for each, so
that one compiled loop can send light through them in turn.
"""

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
from linkopt.physics.nli.path import Path
from linkopt.spec.sections import Physics, Robust

Numbers: TypeAlias = Mapping[str, Array]
"""An element's real-valued parameters by key, such as `length_km`. A curve has a last axis over the
bins of the grid.
"""
Readings: TypeAlias = dict[str, Array]
"""What can be measured in an element while light passes, by name, such as `output_dbm`."""
LEVELS = "levels"
"""Under this name, a block that has a `path` gives the `Levels` of its segments among its readings.
They are over the bins."""


class ElementContext(NamedTuple):
    """An element together with what it may need to know of its link.

    Attributes:
        elements: All the elements of the link, in order.
        position: This element's index among them, from 0.
        make: This element's learned model, or None.
        grid: The link's channels, and the bins that hold the noise around them.
        physics: Which effects of the fiber the link models.
    """

    elements: Sequence[Any]
    position: int
    make: Make | None
    grid: FixedGrid
    physics: Physics

    @property
    def element(self) -> Any:
        """The element itself."""
        return self.elements[self.position]

    @property
    def label(self) -> str:
        """The element as messages name it, such as "element 4 (amplifier booster)"."""
        return self.element.label(self.position)


Run: TypeAlias = Sequence[ElementContext]
"""Consecutive elements that are computed together, such as the fibers and splices of one span. Most
runs hold a single element.
"""


def static(default: Any = None) -> Any:
    """Mark a field of a `PyTreeRecord` as a constant: a new value compiles a new program."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class PyTreeRecord:
    """A base class that makes each subclass a frozen dataclass and a JAX pytree."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True, eq=False)(cls))


class Block(PyTreeRecord):
    """The arrays of all like elements in a link, and the code that acts on light with them.

    Each array has a row for each run of elements. A link builds a block on NumPy arrays, with
    `stack` and then `with_numbers`. Its loop then calls the block with one row at a time.

    Attributes:
        shared: Arrays that all rows use, such as a model's weights. They have no axis over runs.
        path: Each run's segments, for the interference of the whole line. It is None where the
            elements add neither dispersion nor nonlinearity.
    """

    joins_elements: ClassVar[bool] = False
    """Whether a run may hold several elements. The block's numbers then have a second axis over
    those elements, padded with zeros, and a call gives the light and the readings after each of
    them.
    """

    shared: Any = None
    path: Path | None = None

    @classmethod
    def run_length(cls, contexts: Sequence[ElementContext], start: int) -> int:
        """How many consecutive elements are computed together, as one run.

        Args:
            contexts: All the elements of the link.
            start: The index of the run's first element.
        """
        return 1

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        """A key that is equal for runs that can share a block. Each further key takes compiling.

        Args:
            run: The elements of one run.
        """
        return None

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """Further values that `with_numbers` needs, and defaults for any absent numbers.

        Args:
            context: One element in its link.
        """
        return {}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """Build a block with only the fields that do not depend on any number.

        Args:
            runs: The runs that have one `stack_key`. Each gets a row.
        """
        return cls()

    @classmethod
    def learned_fields(cls, runs: Sequence[Run]) -> dict[str, Any]:
        """The fields that depend on the weights of the elements' models, by name.

        Args:
            runs: The block's runs. The weights of their models may be traced.
        """
        return {}

    @classmethod
    def draw_fields(
        cls, runs: Sequence[Run], sampler: Sampler, conditions: Robust | None
    ) -> dict[str, Any]:
        """Random draws of the fields that are uncertain, with the leading axes (draws, runs).

        Args:
            runs: The block's runs.
            sampler: The source of the random numbers, which also says how many draws to make.
            conditions: States the aging to draw. With None, only the models' own errors are drawn.
        """
        return {}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """A copy whose fields are computed from the elements' numbers.

        Args:
            numbers: By key, an array with a row for each run. It may be traced.
            changed: The keys that differ from the last call. A field that depends on none of them
                may be kept as it is.
            grid: The link's channels and bins.
        """
        raise NotImplementedError

    def unclamped(self) -> Self:
        """A copy for the optimizer, without clamps such as an amplifier's saturation.

        A clamp puts a kink into the objective just where optima lie. The optimizer keeps the
        constraints of `Element.limits` instead, which hold the same bounds.
        """
        return self

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Send light through one row of the block. Returns the light after it, and its readings."""
        raise NotImplementedError
