"""A link's blocks as one pytree, and the one loop that sends light through them.

A stage of the loop has a slot for each kind of block, in the order in which they first appear.
Any mix of elements so compiles as one loop body, whatever the length of the link.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from linkopt.elements.block import Block, Numbers, Readings
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light, Powers, Spectrum, emit, read_spectrum

Kept = TypeVar("Kept")
Watch = Callable[[Powers, Readings], Kept]
"""Picks what to keep of the light after an element, and of its readings."""

BySlot = Sequence[Mapping[str, Any]]
"""For each slot, some arrays by name. Their leading axis is over the stages."""


class Slot(NamedTuple):
    """One kind of block, with a row for each stage."""

    block: Block
    present: Bool[Array, " stages"] | None
    """The stages in which it acts; None for all."""
    numbers: Numbers | None
    """What it was tuned to. Only a line that is to be shifted carries them."""


class Line(NamedTuple):
    """All the arrays of a link. Lines of one shape share compiled code."""

    grid: Grid
    slots: tuple[Slot, ...]
    receiver_noise: Float[Array, "2 channels"]
    """The transceiver's optical and electrical noise, over the signal."""
    used: Int[Array, ""] | None
    """How many stages are in use, in a padded line. Only forward differentiation passes that."""

    def shifted(self, offsets: Float[Array, " offsets"], wires: BySlot) -> "Line":
        """The line with offsets added to its numbers. `wires` holds the index of each number's
        offset, or -1 for none: see `Layout.wires`."""
        offsets = jnp.append(offsets, 0)

        def shift(slot: Slot, indices: Mapping[str, Array]) -> Slot:
            if not indices:
                return slot
            assert slot.numbers is not None
            moved = {key: slot.numbers[key] + offsets[index] for key, index in indices.items()}
            numbers = {**slot.numbers, **moved}
            return Slot(
                slot.block.with_numbers(numbers, moved.keys(), self.grid), slot.present, numbers
            )

        return self._replace(slots=tuple(map(shift, self.slots, wires)))

    def replaced(self, fields: BySlot) -> "Line":
        """The line with other values in some fields of its blocks."""
        pairs = zip(self.slots, fields, strict=True)
        return self._with_blocks([replace(slot.block, **values) for slot, values in pairs])

    def unclamped(self) -> "Line":
        """The line that a search sees: see `Block.unclamped`."""
        return self._with_blocks([slot.block.unclamped() for slot in self.slots])

    def receive(self, light: Light) -> Spectrum:
        """What the receiver makes of light."""
        return read_spectrum(light, *self.receiver_noise)

    def send(
        self,
        launch_dbm: PerChannel,
        lit: Bool[Array, " channels"] | bool = True,
        watch: Watch[Any] = lambda powers, readings: None,
    ) -> tuple[Spectrum, tuple[Any, ...]]:
        """`transmit`, from one launch to the received spectrum."""
        light, kept = self.transmit(emit(self.grid, launch_dbm, lit), watch)
        return self.receive(light), kept

    def transmit(self, light: Light, watch: Watch[Kept]) -> tuple[Light, tuple[Kept, ...]]:
        """The light at the far end and, for each slot, what `watch` kept of every cell.

        A cell is one element's place in a slot: see `Layout.cells`.
        """

        def step(powers: Powers, stage: Sequence[tuple[Block, Array]]) -> tuple[Powers, Any]:
            kept = []
            for slot, (row, present) in zip(self.slots, stage, strict=True):
                block = replace(row, shared=slot.block.shared)
                powers, seen = _act(block, present, light.with_powers(powers), watch)
                kept.append(seen)
            return powers, kept

        stages = [(replace(slot.block, shared=None), slot.present) for slot in self.slots]
        if self.used is None:
            checkpointed = jax.checkpoint(step, prevent_cse=False)
            powers, kept = jax.lax.scan(checkpointed, light.powers, stages)
        else:
            powers, kept = _scan_first(self.used, step, light.powers, stages)
        by_cell = (
            jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), seen) if block.joins else seen
            for (block, _), seen in zip(stages, kept, strict=True)
        )
        return light.with_powers(powers), tuple(by_cell)

    def _with_blocks(self, blocks: Sequence[Block]) -> "Line":
        pairs = zip(self.slots, blocks, strict=True)
        return self._replace(slots=tuple(slot._replace(block=block) for slot, block in pairs))


def along(
    light: Light, powers: Sequence[Powers], rows: Int[Array, " elements"] | slice
) -> Spectrum:
    """The spectrum after elements, from the powers kept of every slot and from `Layout.rows`."""
    picked = jax.tree.map(lambda *slots: jnp.concatenate(slots)[rows], *powers)
    return read_spectrum(light.with_powers(picked))


def _act(
    block: Block, present: Array | None, light: Light, watch: Watch[Kept]
) -> tuple[Powers, Kept]:
    def act(powers: Powers) -> tuple[Powers, Kept]:
        after, readings = block(light.with_powers(powers))
        last = jax.tree.map(lambda rows: rows[-1], after.powers) if block.joins else after.powers
        return last, watch(after.powers, readings)

    if present is None:
        return act(light.powers)
    act = jax.jit(act, inline=True)  # It is then traced once.
    shapes = jax.eval_shape(act, light.powers)[1]
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return jax.lax.cond(present, act, lambda powers: (powers, blank), light.powers)


def _scan_first(count: Array, step: Callable[..., Any], carry: Any, values: Any) -> tuple[Any, Any]:
    """`lax.scan` over the first `count` rows, where `count` need not be known when compiling."""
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
        return jnp.broadcast_to(zero.astype(leaf.dtype), (size, *leaf.shape))

    zero = 0 * jax.tree.leaves(carry)[0].sum()
    shapes = jax.eval_shape(step, carry, row(0))[1]
    return jax.lax.fori_loop(0, count, body, (carry, jax.tree.map(blank, shapes)))
