"""Arranging a link's elements in the table that the compiled loop runs through.

The table has a column for each kind of block, and a row, or stage, for each pass of the loop. In a
line of fibers and amplifiers, a stage is one span with its amplifier. An element's place in the
table is its cell. A run is a few elements that are computed together, such as the fibers of a span;
it takes several cells of one stage. `loop.py` holds the table's arrays and the loop.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import located
from linkopt.cascade.loop import ByColumn, Cascade, Column, gather_path
from linkopt.elements.block import Block, ElementContext, Numbers, Readings, Run
from linkopt.physics.arrays import to_device
from linkopt.physics.grid import FixedGrid
from linkopt.physics.nli.line import Line
from linkopt.physics.nli.representatives import ChannelPlan

_FEW_CHANNELS = 200
"""Up to this many channels, an idle stage takes so little memory that even short links are padded.
It is chosen to take in the C and L bands at 50 GHz.
"""
_LEAST_STAGES = 12
"""The stages that such a link is padded to at least. It is chosen to hold most terrestrial lines.
"""
_CHEAP_COUPLINGS = 500_000
"""Below this many stages times channels squared, padding grows fourfold rather than twofold. It is
chosen so that the idle stages take a few MB.
"""
_MANY_COUPLINGS = 20_000_000
"""Above this many, a link may be too large to keep its matrices of interference. Every launch then
works them out anew, so that each pair of channels counts as work."""
_SEGMENT_STEP = 144
"""Segments are padded to multiples of this. It is what twelve pumped spans have."""


class Stack(NamedTuple):
    """One column of the table before it is padded.

    Attributes:
        runs: The runs of elements in this column, in the link's order.
        stages: The stage of each run.
        block: Their block, with a row for each run.
        numbers: The numbers that the block was built from.
    """

    runs: list[Run]
    stages: np.ndarray
    block: Block
    numbers: Numbers

    @property
    def width(self) -> int:
        """How many cells the column has in each stage: the length of its longest run."""
        return max(map(len, self.runs))

    @property
    def segments(self) -> int:
        """How many segments of the path each run has."""
        return 0 if self.block.path is None else self.block.path.loss.shape[1]


def stack_elements(contexts: Sequence[ElementContext], where: Callable[[str], str]) -> list[Stack]:
    """Cut a link into runs, and sort those into columns and stages.

    A run joins the current stage if its column lies to the right of the last run's, and otherwise
    begins a new stage. `where` turns an element's label into the place that an error names.
    """
    columns: dict[Hashable, int] = {}
    members: list[list[tuple[Run, int]]] = []
    start, stage, last = 0, 0, -1
    while start < len(contexts):
        block = contexts[start].element.block
        run = contexts[start : start + block.run_length(contexts, start)]
        column = columns.setdefault((block, block.stack_key(run)), len(columns))
        stage, last, start = stage + (column <= last), column, start + len(run)
        if column == len(members):
            members.append([])
        members[column].append((run, stage))
    stacks = []
    for pairs in members:
        runs, stages = map(list, zip(*pairs, strict=True))
        with located(where(runs[0][0].label)):
            stacks.append(_stack(runs, np.array(stages)))
    return stacks


def _stack(runs: list[Run], stages: np.ndarray) -> Stack:
    """Build the block of the runs in one column."""
    kind, width = runs[0][0].element.block, max(map(len, runs))
    cells: list[Numbers] = []
    for run in runs:
        cells += [
            {**kind.constants(context), **context.element.numbers(context)} for context in run
        ]
        cells += [{}] * (width - len(run))
    numbers = stack_numbers(cells)
    if kind.joins_elements:
        numbers = {k: v.reshape(len(runs), width, *v.shape[1:]) for k, v in numbers.items()}
    block = kind.stack(runs).with_numbers(numbers, numbers.keys(), runs[0][0].grid)
    return Stack(runs, stages, block, numbers)


def stack_numbers(rows: Sequence[Numbers]) -> dict[str, np.ndarray]:
    """Stack each key's values along a new leading axis.

    A row that lacks a key, or has fewer values for it than other rows, is padded with zeros.
    """
    stacked = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        try:
            stacked[key] = np.array([row[key] for row in rows], float)
        except (KeyError, ValueError):
            values = {index: np.asarray(row[key]) for index, row in enumerate(rows) if key in row}
            shape = np.max([value.shape for value in values.values()], axis=0).astype(int)
            stacked[key] = np.zeros((len(rows), *shape))
            for index, value in values.items():
                stacked[key][index, ...][tuple(map(slice, value.shape))] = value
    return stacked


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each element of a link lies in the table, and the arrays of that table.

    Attributes:
        stacks: The columns.
        grid: The link's channels, and the bins that hold the noise around them.
        receiver_noise: The transceiver's optical and electrical noise over the signal, (2,
            channels).
        padded: Whether idle stages are added, so that links of about the same length have arrays of
            one shape, and share compiled code.
        line: The interference of the whole line, without padding. None where it is not modeled.
    """

    stacks: Sequence[Stack]
    grid: FixedGrid
    receiver_noise: np.ndarray
    padded: bool
    line: Line | None = None

    def with_line(self, plan: ChannelPlan) -> "Layout":
        """The layout with the whole line's interference, if it has any fiber.

        Args:
            plan: The link's channels.
        """
        paths = [self._by_stage(stack, stack.block.path) for stack in self.stacks]
        if not len(self.segment_rows):
            return self
        return replace(self, line=Line.of(plan, gather_path(paths, self.segment_rows)))

    @cached_property
    def stages_used(self) -> int:
        """How many stages the elements take. A link with no elements has one empty stage."""
        return int(max((stack.stages[-1] for stack in self.stacks), default=0)) + 1

    @cached_property
    def stage_count(self) -> int:
        """How many stages the arrays have, with any idle ones."""
        if not self.padded:
            return self.stages_used
        channels = self.grid.channel_count
        size = _LEAST_STAGES if channels <= _FEW_CHANNELS else 1
        while size < self.stages_used:
            size *= 4 if size * channels**2 < _CHEAP_COUPLINGS else 2
        return size

    @cached_property
    def work(self) -> int:
        """The work of sending one launch, in the unit of `edfa_jax.compilation.SMALL_WORK`."""
        bins = len(self.grid.baud_gbd)
        if (couplings := self.stages_used * bins**2) > _MANY_COUPLINGS:
            return couplings
        return max(self.stages_used, len(self._segments)) * bins

    @cached_property
    def cascade(self) -> Cascade:
        """The table's arrays on the device, ready for the loop."""
        return to_device(self.arrays())

    def arrays(self) -> Cascade:
        """The table's arrays, still in NumPy."""
        columns = []
        for stack in self.stacks:
            rows = self._by_stage(stack, replace(stack.block, shared=None))
            present = np.bincount(stack.stages, minlength=self.stage_count) > 0
            always = len(stack.runs) == self.stages_used
            block = replace(rows, shared=stack.block.shared)
            columns.append(
                Column(
                    block=block,
                    acts_in_stage=None if always else present,
                    numbers=None,
                    types=frozenset(context.element.type for run in stack.runs for context in run),
                    cells=self.stage_count * stack.width,
                )
            )
        used = np.int32(self.stages_used) if self.padded else None
        rows = self.line and self.segment_rows
        line = self.line and self.line.padded(len(self.segment_rows))
        return Cascade(self.grid.as_leaves, tuple(columns), self.receiver_noise, used, line, rows)

    @cached_property
    def cascade_with_numbers(self) -> Cascade:
        """The `cascade` with the numbers that it was built from, which `Cascade.shifted` needs."""
        numbers = to_device([self._by_stage(stack, stack.numbers) for stack in self.stacks])
        pairs = zip(self.cascade.columns, numbers, strict=True)
        return self.cascade._replace(
            columns=tuple(replace(column, numbers=n) for column, n in pairs)
        )

    @cached_property
    def cells(self) -> dict[int, tuple[int, int]]:
        """By each element's position in the link: its column, and its cell within that column."""
        cells: dict[int, tuple[int, int]] = {}
        for column, stack in enumerate(self.stacks):
            for run, first in zip(stack.runs, (stack.stages * stack.width).tolist(), strict=True):
                cells |= {
                    context.position: (column, cell) for cell, context in enumerate(run, first)
                }
        return dict(sorted(cells.items()))

    @cached_property
    def rows(self) -> np.ndarray:
        """Each element's index among the cells of all columns, laid end to end."""
        starts = np.cumsum([0, *(self.stage_count * stack.width for stack in self.stacks)])
        return np.array([starts[column] + cell for column, cell in self.cells.values()], int)

    @cached_property
    def segment_rows(self) -> np.ndarray:
        """Where each segment of the path lies among those of all columns, laid end to end.

        A padded layout adds rows of -1, up to a count that other links of its shape share.
        """
        rows = np.array([row for _, row in self._segments], np.int32)
        if not (self.padded and len(rows)):
            return rows
        room = self.stage_count * sum(stack.segments for stack in self.stacks)
        count = min(room, _SEGMENT_STEP * math.ceil(len(rows) / _SEGMENT_STEP))
        return np.pad(rows, (0, count - len(rows)), constant_values=-1)

    @cached_property
    def segments_passed(self) -> np.ndarray:
        """For each element, how many segments have begun by its end."""
        starts = [position for position, _ in self._segments]
        return np.searchsorted(starts, list(self.cells), side="right").astype(np.int32)

    @cached_property
    def _segments(self) -> list[tuple[int, int]]:
        """For each segment in order, the position of its run's first element, and its row."""
        found, start = [], 0
        for stack in self.stacks:
            for run, stage in zip(stack.runs, stack.stages, strict=True):
                first = start + stage * stack.segments
                found += [(run[0].position, first + index) for index in range(stack.segments)]
            start += self.stage_count * stack.segments
        return sorted(found)

    def padded_rows(self, positions: Sequence[int]) -> np.ndarray:
        """The `rows` of some elements.

        A padded layout repeats them until there is one for every cell, so that the result has the
        same length for all links of its shape.

        Args:
            positions: The elements' indices in the link.
        """
        rows = self.rows[list(positions)].astype(np.int32)
        return (
            np.resize(rows, sum(self.stage_count * x.width for x in self.stacks))
            if self.padded
            else rows
        )

    def readings(self, kept: Sequence[Readings], position: int) -> Readings:
        """Pick one element's readings from those of the whole table.

        Args:
            kept: Each column's readings, as `Cascade.transmit` gives them.
            position: The element's index in the link.
        """
        column, cell = self.cells[position]
        return {name: rows[cell] for name, rows in kept[column].items()}

    def offset_indices(self, indices: Mapping[tuple[int, str], np.ndarray]) -> ByColumn:
        """Arrange the indices into a vector of offsets by column, as `Cascade.shifted` takes them.

        Args:
            indices: By an element's position and the key of a number, the index of each value's
                offset. It has the shape of that number in `Element.numbers`, so a curve's is over
                the bins. A number that is not listed gets the index -1.
        """
        offset_indices: list[dict[str, np.ndarray]] = [{} for _ in self.stacks]
        for (position, key), index in indices.items():
            column, cell = self.cells[position]
            stack = self.stacks[column]
            if key not in offset_indices[column]:
                offset_indices[column][key] = np.full(
                    (self.stage_count, *stack.numbers[key].shape[1:]), -1, np.int32
                )
            index_in_stack = divmod(cell, stack.width) if stack.block.joins_elements else (cell,)
            offset_indices[column][key][*index_in_stack, *map(slice, index.shape)] = index
        return tuple(offset_indices)

    def fields(self, find: Callable[[Stack], dict[str, Any]], axis: int = 0) -> ByColumn:
        """Arrange new values of the blocks' fields by stage, as `Cascade.with_fields` takes them.

        Args:
            find: Gives the new fields of one column, by name.
            axis: The axis of those arrays that is over the column's runs.
        """
        return tuple(
            {
                name: value if name == "shared" else self._by_stage(stack, value, axis)
                for name, value in find(stack).items()
            }
            for stack in self.stacks
        )

    def _by_stage(self, stack: Stack, tree: Any, axis: int = 0) -> Any:
        """Spread arrays with a row for each run of a column to a row for each stage.

        A stage that has no run in this column gets a copy of the first row, which is never used.
        """
        if len(stack.runs) == self.stage_count:
            return tree
        rows = np.zeros(self.stage_count, int)
        rows[stack.stages] = np.arange(len(stack.runs))
        return jax.tree.map(lambda leaf: leaf.take(rows, axis), tree)
