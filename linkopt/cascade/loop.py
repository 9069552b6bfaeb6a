"""The one compiled loop that sends light through all the elements of a link.

The elements are arranged in a table. Each kind of block has a column, in the order in which the
kinds first appear in the link. Each row of the table is a stage, and each pass of the loop sends
the light through one stage. In a line of fibers and amplifiers, a stage is one span with its
amplifier. So any mix of elements compiles as one loop body, whatever the length of the link.

An element's place in the table is its cell. A span of several fibers has several cells in a stage.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from linkopt.elements.block import LEVELS, Block, Numbers, PyTreeRecord, Readings, static
from linkopt.physics.arrays import Array, backend
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light, Powers
from linkopt.physics.nli.line import Levels, Line
from linkopt.physics.nli.path import Path, joined

Kept = tuple[Powers | None, Readings | None, Levels | None]
"""The powers after an element, its readings, and its levels. Each is None unless it is needed."""
ByColumn = Sequence[Mapping[str, Any]]
"""For each column, some arrays by name. Their leading axis is over the stages."""


class Column(PyTreeRecord):
    """One column of the table: the elements of one kind, with a row for each stage.

    Attributes:
        block: The elements' arrays, and the code that acts on light.
        acts_in_stage: Whether each stage has such an element. It is None if all do.
        numbers: The numbers that the block was built from. Only `Cascade.shifted` needs them, so
            they are None where nothing will move.
        types: The `Element.type` of every element in the column.
        cells: How many cells the column has in all stages together.
    """

    block: Block
    acts_in_stage: Bool[Array, " stages"] | None
    numbers: Numbers | None
    types: frozenset[str] = static()
    cells: int = static()

    def zeros(self) -> Float[Array, " cells"]:
        """A reading of 0 for each of its cells."""
        return jnp.zeros(self.cells)


class Cascade(NamedTuple):
    """All the arrays of a link, as one pytree. Links of one shape share compiled code.

    Attributes:
        grid: The channels, and the bins that hold the noise around them.
        columns: The table of elements.
        receiver_noise: The transceiver's optical and electrical noise, each over the signal.
        stages_used: In a cascade that is padded with idle stages, how many stages are real;
            otherwise None. JAX can differentiate a loop of such a variable length only in forward
            mode.
        line: The interference of the whole line. It is None where that is not modeled.
        segment_rows: For `line`: where each of its segments lies among those of all columns.
    """

    grid: Grid
    columns: tuple[Column, ...]
    receiver_noise: Float[Array, "2 channels"]
    stages_used: Int[Array, ""] | None
    line: Line | None
    segment_rows: Int[Array, " segments"] | None

    def path(self) -> Path:
        """The path of the `line`."""
        return gather_path([column.block.path for column in self.columns], self.segment_rows)

    def shifted(self, offsets: Float[Array, " offsets"], offset_indices: ByColumn) -> "Cascade":
        """The cascade with offsets added to its numbers.

        Args:
            offsets: What to add, (offsets,). The last must be 0, since the numbers that stay have
                the index -1.
            offset_indices: The index of each number's offset, from `Layout.offset_indices`.
        """

        def shift(column: Column, indices: Mapping[str, Array]) -> Column:
            if not indices:
                return column
            assert column.numbers is not None
            moved = {key: column.numbers[key] + offsets[index] for key, index in indices.items()}
            numbers = {**column.numbers, **moved}
            block = column.block.with_numbers(numbers, moved.keys(), self.grid)
            return replace(column, block=block, numbers=numbers)

        cascade = self._replace(columns=tuple(map(shift, self.columns, offset_indices)))
        pairs = zip(self.columns, cascade.columns, strict=True)
        if self.line is None or all(old.block.path is new.block.path for old, new in pairs):
            return cascade
        return cascade._replace(line=self.line.along(cascade.path()))

    def with_fields(self, fields: ByColumn) -> "Cascade":
        """The cascade with other values in some fields of its blocks.

        Args:
            fields: The new arrays, as `Layout.fields` arranges them.
        """
        pairs = zip(self.columns, fields, strict=True)
        return self._with_blocks([replace(column.block, **values) for column, values in pairs])

    def unclamped(self) -> "Cascade":
        """The cascade without clamps such as saturation, which the optimizer keeps as limits."""
        return self._with_blocks([column.block.unclamped() for column in self.columns])

    def transmit(
        self, light: Light, *, keep_powers: bool, keep_readings: bool
    ) -> tuple[Light, Sequence[Powers], Sequence[Readings], Levels | None]:
        """Send light through every stage.

        Args:
            light: The light that enters the first element.
            keep_powers: Whether to keep the powers after each cell.
            keep_readings: Whether to keep each cell's readings.

        Returns:
            The light at the far end; for each column, the powers after its cells; for each column,
            the readings of its cells; and the channels' levels in the segments of any `line`.
            Powers and readings that are not kept are None.
        """
        if not self.columns:  # A back-to-back. Its powers are those of a column with no cells.
            return light, [jax.tree.map(lambda power: power[None][:0], light.powers)], [], None

        def keep(powers: Powers, readings: Readings) -> Kept:
            readings = dict(readings)
            levels = readings.pop(LEVELS, None)
            return (
                powers if keep_powers else None,
                readings if keep_readings else None,
                None if self.line is None else levels,
            )

        def step(powers: Powers, stage: Sequence[tuple[Block, Array]]) -> tuple[Powers, Any]:
            """Send the powers through each column of one stage."""
            kept = []
            for column, (row, present) in zip(self.columns, stage, strict=True):
                block = replace(row, shared=column.block.shared)
                powers, seen = _through_block(block, present, light.with_powers(powers), keep)
                kept.append(seen)
            return powers, kept

        stages = [
            (replace(column.block, shared=None, path=None), column.acts_in_stage)
            for column in self.columns
        ]
        if self.stages_used is None:
            checkpointed = jax.checkpoint(step, prevent_cse=False)
            powers, kept = jax.lax.scan(checkpointed, light.powers, stages)
        else:
            powers, kept = _scan_first(self.stages_used, step, light.powers, stages)
        by_cell = (
            _by_cell(seen[:2]) if block.joins_elements else seen[:2]
            for (block, _), seen in zip(stages, kept, strict=True)
        )
        kept_powers, readings = zip(*by_cell, strict=True)
        return light.with_powers(powers), kept_powers, readings, self._levels(kept)

    def _levels(self, kept: Sequence[Kept]) -> Levels | None:
        """The channels' levels in the line's segments, in order. Padding segments have none."""
        if self.line is None:
            return None
        columns = [_by_cell(levels) for *_, levels in kept if levels is not None]

        def gather(*parts: Array) -> Array:
            rows = jnp.concatenate([*parts, jnp.zeros_like(parts[0][:1])])
            return self.grid.on_channels(rows[self.segment_rows])

        return jax.tree.map(gather, *columns)

    def _with_blocks(self, blocks: Sequence[Block]) -> "Cascade":
        pairs = zip(self.columns, blocks, strict=True)
        return self._replace(columns=tuple(replace(column, block=block) for column, block in pairs))


def gather_path(paths: Sequence[Path | None], rows: Int[Array, " segments"]) -> Path:
    """A link's path from those of its columns, which have a leading axis over the stages.

    `rows` says where each segment lies among those of all columns. A row of -1 is an empty segment.
    """
    parts = [_by_cell(path) for path in paths if path is not None]
    empty = Path._make(backend(values).zeros_like(values[:1]) for values in parts[0])
    return Path._make(values[rows] for values in joined([*parts, empty]))


def _by_cell(tree: Any) -> Any:
    """Arrays with their first two axes, over the stages and within a stage, made one."""
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def _through_block(
    block: Block, present: Array | None, light: Light, keep: Callable[[Powers, Readings], Kept]
) -> tuple[Powers, Kept]:
    """Send light through one stage's block, or past it where that stage has no such element.

    Returns the powers that go on, and what `keep` picks of the powers and readings. A block that is
    passed by gives zeros for the latter.
    """

    def act(powers: Powers) -> tuple[Powers, Kept]:
        after, readings = block(light.with_powers(powers))
        last = (
            jax.tree.map(lambda rows: rows[-1], after.powers)
            if block.joins_elements
            else after.powers
        )
        return last, keep(after.powers, readings)

    if present is None:
        return act(light.powers)
    act = jax.jit(act, inline=True)  # It is then traced once.
    shapes = jax.eval_shape(act, light.powers)[1]
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return jax.lax.cond(present, act, lambda powers: (powers, blank), light.powers)


def _scan_first(count: Array, step: Callable[..., Any], carry: Any, values: Any) -> tuple[Any, Any]:
    """`lax.scan` over the first `count` rows, where `count` need not be known when compiling.

    The outputs have a row for every row of `values`, and are 0 past the first `count`.
    """
    step = jax.jit(step, inline=True)
    size = len(jax.tree.leaves(values)[0])

    def row(index: Array) -> Any:
        return jax.tree.map(
            lambda leaf: jax.lax.dynamic_index_in_dim(
                leaf, index, keepdims=False, allow_negative_indices=False
            ),
            values,
        )

    def body(index: Array, state: Any) -> Any:
        carry, seen = step(state[0], row(index))
        put = partial(
            jax.lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False
        )
        return carry, jax.tree.map(put, state[1], seen)

    def blank(leaf: jax.ShapeDtypeStruct) -> Array:
        """Zeros to hold one of the outputs for all rows."""
        return jnp.broadcast_to(zero.astype(leaf.dtype), (size, *leaf.shape))

    # A zero made from the carry spares JAX tracing the loop again to find what depends on it.
    zero = 0 * jax.tree.leaves(carry)[0].sum()
    shapes = jax.eval_shape(step, carry, row(0))[1]
    return jax.lax.fori_loop(0, count, body, (carry, jax.tree.map(blank, shapes)))
