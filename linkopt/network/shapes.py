"""Giving the lines of a network arrays of a few common shapes, so that little is compiled.

Lines differ in their bins, channels and stages, and in the pairs of channels that stand for their
interference. Each of those is padded with entries that change no result. Only unlike kinds of
elements then keep lines apart, and sizes so unlike that padding would cost more than compiling.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np

from edfa_jax.progress import task
from linkopt.cascade.layout import Layout, Stack
from linkopt.cascade.link import Link
from linkopt.cascade.loop import Cascade
from linkopt.physics.arrays import padded_to

_WORTH_COMPILING = 1.5e7
"""Lines get a shape of their own if that saves so many elements times bins squared. Measured: a
search spends about as long on them as on compiling one more shape."""


class CommonSize(NamedTuple):
    """The sizes that some lines are padded to.

    Attributes:
        stages: Of the loop over the elements.
        channels: Of the plan.
        pairs: The representatives of channels with themselves, and with each other.
        points: At which the mixing of three channels is summed, for each channel.
    """

    stages: int
    channels: int
    pairs: tuple[int, int]
    points: int

    @classmethod
    def of(cls, layouts: Sequence[Layout]) -> "CommonSize":
        """The least sizes that hold all of some lines.

        Args:
            layouts: Theirs.
        """
        lines = [each.line for each in layouts if each.line]
        own, others = (
            max((len(line.representatives[kind].pairs) for line in lines), default=1)
            for kind in (0, -1)
        )
        return cls(
            stages=max(each.stages_used for each in layouts),
            channels=max(each.grid.channel_count for each in layouts),
            pairs=(own, others),
            points=max((line.points.weight.shape[1] for line in lines if line.points), default=0),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonLayout(Layout):
    """A line's layout, padded to a size that it shares. It has no receiver.

    Unlike a link's padded layout, it can be differentiated in reverse mode.

    Attributes:
        size: That size.
    """

    size: CommonSize

    @classmethod
    def of(cls, layout: Layout, size: CommonSize) -> Self:
        """Pad a layout.

        Args:
            layout: That of a link whose last bin is a spare one.
            size: What to pad it to.
        """

        def widened(values: np.ndarray) -> np.ndarray:
            by_channel = values.ndim == 4
            return (
                padded_to(values, -1, -1, -1, size.channels, mode="edge") if by_channel else values
            )

        def with_path(stack: Stack) -> Stack:
            path = jax.tree.map(widened, stack.block.path)
            return stack._replace(block=replace(stack.block, path=path))

        line = layout.line and layout.line.widened(size.channels, size.pairs, size.points)
        stacks, no_noise = list(map(with_path, layout.stacks)), np.zeros((2, size.channels))
        return cls(stacks, layout.grid, no_noise, True, line, size=size)

    @cached_property
    def stage_count(self) -> int:
        """How many stages the arrays have, with the idle ones."""
        return self.size.stages

    @property
    def cascade(self) -> Cascade:
        """The table's arrays in NumPy, since they go to the device only with the other lines'."""
        cascade, grid = self.arrays(), self.grid
        columns = tuple(
            replace(column, acts_in_stage=np.isin(np.arange(self.stage_count), stack.stages))
            for column, stack in zip(cascade.columns, self.stacks, strict=True)
        )
        spare = len(grid.baud_gbd) - 1  # It is always dark.
        channels = padded_to(np.asarray(grid.channels), self.size.channels, constant_values=spare)
        leaves = replace(cascade.grid, channels=channels)
        return cascade._replace(grid=leaves, columns=columns, stages_used=None)


class PaddedLine(NamedTuple):
    """A line as it is run.

    Attributes:
        link: Its link, on a grid with spare bins.
        layout: That link's layout at the common size.
    """

    link: Link
    layout: CommonLayout


def pad_lines(links: Mapping[int, Link]) -> dict[int, PaddedLine]:
    """Prepare the arrays of some lines, by their indices. This is most of the work of building."""
    indices, padded = np.array(list(links)), dict[int, PaddedLine]()
    sizes = np.array([(len(link.elements), len(link.grid.baud_gbd)) for link in links.values()])
    with task("Lines prepared", len(links)) as work:
        for members in _like_sizes(np.arange(len(sizes)), sizes):
            bins, alike = int(sizes[members, 1].max()) + 1, {}
            for index in indices[members].tolist():
                link = alike[index] = links[index].on_grid(links[index].grid.with_spare_bins(bins))
                _ = link.layout
                work.advance()
            size = CommonSize.of([link.layout for link in alike.values()])
            padded |= {i: PaddedLine(x, CommonLayout.of(x.layout, size)) for i, x in alike.items()}
    return {index: padded[index] for index in links}


def _like_sizes(members: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Split some lines by their elements or their bins, for as long as that is worth compiling."""

    def running_cost(order: np.ndarray) -> np.ndarray:
        elements, bins = np.maximum.accumulate(sizes[order]).T
        return np.arange(1, len(order) + 1) * elements * bins**2.0

    splits = []
    for by in sizes.T if len(members) > 1 else ():
        order = members[by[members].argsort(kind="stable")]
        costs = running_cost(order)[:-1] + running_cost(order[::-1])[-2::-1]
        splits.append((costs.min(), np.split(order, [costs.argmin() + 1])))
    cost, parts = min(splits, key=lambda split: split[0], default=(np.inf, []))
    if cost > running_cost(members)[-1] - _WORTH_COMPILING:
        yield np.sort(members)
        return
    for part in parts:
        yield from _like_sizes(part, sizes)
