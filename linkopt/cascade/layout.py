"""Packing a link's elements into the slots and stages of a line."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import located
from linkopt.cascade.loop import BySlot, Line, Slot
from linkopt.cascade.programs import shape_of
from linkopt.elements.block import Block, ElementContext, Numbers, Readings, Run
from linkopt.physics.arrays import to_device
from linkopt.physics.grid import FixedGrid

_FEW_CHANNELS = 200
_LEAST_STAGES = 12
_CHEAP_COUPLINGS = 500_000
"""Up to so many stages times bins squared, padding costs next to nothing."""


class Stack(NamedTuple):
    """The runs of one kind, with the stage of each, and their block with a row for each."""

    runs: list[Run]
    stages: np.ndarray
    block: Block
    numbers: Numbers

    @property
    def width(self) -> int:
        """The cells of one stage."""
        return max(map(len, self.runs))


def stack_elements(contexts: Sequence[ElementContext], where: Callable[[str], str]) -> list[Stack]:
    """Cut a link into runs, and give each the next free slot of its kind."""
    slots: dict[Hashable, int] = {}
    members: list[list[tuple[Run, int]]] = []
    start, stage, last = 0, 0, -1
    while start < len(contexts):
        block = contexts[start].element.block
        run = contexts[start : start + block.reach(contexts, start)]
        slot = slots.setdefault((block, block.kind(run)), len(slots))
        stage, last, start = stage + (slot <= last), slot, start + len(run)
        if slot == len(members):
            members.append([])
        members[slot].append((run, stage))
    stacks = []
    for pairs in members:
        runs, stages = map(list, zip(*pairs, strict=True))
        with located(where(runs[0][0].label)):
            stacks.append(_stack(runs, np.array(stages)))
    return stacks


def _stack(runs: list[Run], stages: np.ndarray) -> Stack:
    kind, width = runs[0][0].element.block, max(map(len, runs))
    cells: list[Numbers] = []
    for run in runs:
        cells += [
            {**kind.constants(context), **context.element.numbers(context)} for context in run
        ]
        cells += [{}] * (width - len(run))
    numbers = stack_numbers(cells)
    if kind.joins:
        numbers = {k: v.reshape(len(runs), width, *v.shape[1:]) for k, v in numbers.items()}
    block = kind.stack(runs).with_numbers(numbers, numbers.keys(), runs[0][0].grid)
    return Stack(runs, stages, block, numbers)


def stack_numbers(rows: Sequence[Numbers]) -> dict[str, np.ndarray]:
    """Each key's values along a leading axis, padded with zeros where a row has fewer."""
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
    """Where a link's elements lie in a line. Padded lines have few shapes, and cost no more."""

    stacks: Sequence[Stack]
    grid: FixedGrid
    receiver_noise: np.ndarray
    padded: bool

    @cached_property
    def used(self) -> int:
        """How many stages the elements take."""
        return int(max(stack.stages[-1] for stack in self.stacks)) + 1

    @cached_property
    def size(self) -> int:
        """How many stages there are. With padding they grow fourfold at first, then twofold."""
        channels = self.grid.channel_count
        size = self.used if not self.padded else _LEAST_STAGES if channels <= _FEW_CHANNELS else 1
        while size < self.used:
            size *= 4 if size * channels**2 < _CHEAP_COUPLINGS else 2
        return size

    @cached_property
    def line(self) -> Line:
        """The line on the device."""
        slots = []
        for stack in self.stacks:
            rows = self._by_stage(stack, replace(stack.block, shared=None))
            present = np.bincount(stack.stages, minlength=self.size) > 0
            always = len(stack.runs) == self.used
            block = replace(rows, shared=stack.block.shared)
            slots.append(Slot(block, None if always else present, None))
        used = np.int32(self.used) if self.padded else None
        return to_device(Line(self.grid.as_leaves, tuple(slots), self.receiver_noise, used))

    @cached_property
    def shiftable_line(self) -> Line:
        """The same with its numbers, which `Line.shifted` needs."""
        numbers = to_device([self._by_stage(stack, stack.numbers) for stack in self.stacks])
        pairs = zip(self.line.slots, numbers, strict=True)
        return self.line._replace(slots=tuple(slot._replace(numbers=n) for slot, n in pairs))

    @cached_property
    def shape(self) -> Hashable:
        """All that a program of `line` depends on, as text, which remembers its hash."""
        return repr(shape_of(self.line))

    @cached_property
    def cells(self) -> dict[int, tuple[int, int]]:
        """Each element's slot, and its row among what `Line.transmit` keeps of that slot."""
        cells: dict[int, tuple[int, int]] = {}
        for slot, stack in enumerate(self.stacks):
            for run, first in zip(stack.runs, (stack.stages * stack.width).tolist(), strict=True):
                cells |= {context.position: (slot, cell) for cell, context in enumerate(run, first)}
        return dict(sorted(cells.items()))

    @cached_property
    def rows(self) -> np.ndarray:
        """Each element's row once the cells of all slots are joined."""
        starts = np.cumsum([0, *(self.size * stack.width for stack in self.stacks)])
        return np.array([starts[slot] + cell for slot, cell in self.cells.values()])

    def readings(self, kept: Sequence[Readings], place: int) -> Readings:
        """One element's share of the readings that were kept of every slot."""
        slot, cell = self.cells[place]
        return {name: rows[cell] for name, rows in kept[slot].items()}

    def wires(self, indices: Mapping[tuple[int, str], np.ndarray]) -> BySlot:
        """For `Line.shifted`, from the index of the offset for some (element, key).

        Each index has the shape of that number in `Element.numbers`, so a curve's is over bins.
        """
        wires: list[dict[str, np.ndarray]] = [{} for _ in self.stacks]
        for (place, key), index in indices.items():
            slot, cell = self.cells[place]
            stack = self.stacks[slot]
            if key not in wires[slot]:
                wires[slot][key] = np.full((self.size, *stack.numbers[key].shape[1:]), -1, np.int32)
            position = divmod(cell, stack.width) if stack.block.joins else (cell,)
            wires[slot][key][*position, *map(slice, index.shape)] = index
        return tuple(wires)

    def fields(self, find: Callable[[Stack], dict[str, Any]], axis: int = 0) -> BySlot:
        """For `Line.replaced`, from each stack's fields, whose `axis` is over its runs."""
        return tuple(
            {
                name: value if name == "shared" else self._by_stage(stack, value, axis)
                for name, value in find(stack).items()
            }
            for stack in self.stacks
        )

    def _by_stage(self, stack: Stack, tree: Any, axis: int = 0) -> Any:
        """Rows over runs as rows over stages. A stage with no such run holds the first one's."""
        if len(stack.runs) == self.size:
            return tree
        rows = np.zeros(self.size, int)
        rows[stack.stages] = np.arange(len(stack.runs))
        return jax.tree.map(lambda leaf: leaf.take(rows, axis), tree)
