"""Running all the lines of a network side by side, each as if transmitters fed it.

Lines of one shape are stacked, and one compiled loop runs each in turn through a link's own
forward model.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.units import to_linear
from linkopt.cascade.forward import Extra, ForwardModel, Outputs
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.cascade.programs import shape_of
from linkopt.network.shapes import PaddedLine
from linkopt.physics.arrays import Array, padded_to, to_device
from linkopt.physics.light import Spectrum

PerSlot = Float[Array, " slots"]


class SlotTransfer(NamedTuple):
    """What its line does to each slot that is launched free of noise. A dark slot reads 0.

    Attributes:
        gain_db: The slot's power at the line's end, signal and noise together, over its launch.
        ase, nli, scattered: Each kind of noise that the line adds, over the signal.
        gaussian: What the interference would be for Gaussian symbols, over what it is.
        level: The slot's levels, summed over the line's segments, over its launch.
    """

    gain_db: PerSlot
    ase: PerSlot
    nli: PerSlot
    scattered: PerSlot
    gaussian: PerSlot
    level: PerSlot

    @classmethod
    def of(cls, received: Spectrum, launch_dbm: Array) -> "SlotTransfer":
        """The transfer of one line, but for `gaussian` and `level`, which a spectrum cannot tell.

        Args:
            received: The spectrum at its end.
            launch_dbm: What it was launched with.
        """
        ase, nli, noise = (
            jnp.where(received.lit, to_linear(-ratio_db), 0)
            for ratio_db in (received.osnr_db, received.snr_nli_db, received.gsnr_db)
        )
        gain_db = jnp.where(received.lit, received.total_dbm - launch_dbm, 0)
        return cls(gain_db, ase, nli, noise - ase - nli, jnp.ones_like(ase), jnp.zeros_like(ase))


class LineGroup(NamedTuple):
    """Lines of one shape. Every array has a first axis over them.

    Attributes:
        model: Their forward models.
        slots: The slot of each channel. It is -1 for padding.
        offsets: For each number that may move, its index among the network's offsets, or -1.
    """

    model: Any
    slots: Int[Array, "lines channels"]
    offsets: Int[Array, "lines offsets"]


class StackedLines(NamedTuple):
    """All the lines of a network, as one pytree.

    Attributes:
        groups: The lines of each shape.
        order: Where each slot lies among the channels of all groups, laid end to end.
    """

    groups: tuple[LineGroup, ...]
    order: Int[Array, " slots"]

    def send(
        self, offsets: Array | None, launch_dbm: PerSlot, lit: Bool[Array, " slots"]
    ) -> tuple[SlotTransfer, list[Any]]:
        """Send a launch into every line.

        Args:
            offsets: What to add to the numbers that may move, or None.
            launch_dbm: Each slot's power.
            lit: Which slots are on.

        Returns:
            The slots' transfer and, for each group, what its model's `extras` ask for.
        """
        found = [
            jax.lax.map(_run_line, (group.model, *inputs(group, offsets, launch_dbm, lit)))
            for group in self.groups
        ]
        return self.by_slot([transfer for transfer, _ in found]), [kept for _, kept in found]

    def by_slot(self, parts: Sequence[Any]) -> Any:
        """Arrays (lines, channels) for each group, as one array over the slots.

        Args:
            parts: For each group, a pytree of such arrays.
        """
        return jax.tree.map(lambda *x: jnp.concatenate([*map(jnp.ravel, x)])[self.order], *parts)


class LineExtras(NamedTuple):
    """What a line gives besides its transfer. A field that its model lacks the extra for is None.

    Attributes:
        readings: Those that are one number each, by type of element and by name.
        details: Every reading, by column.
        along: The spectrum after each element.
        levels: Each channel's level in each segment.
    """

    readings: Any
    details: Any
    along: Any
    levels: Any


def inputs(
    group: LineGroup, offsets: Array | None, launch_dbm: PerSlot, lit: Array
) -> tuple[Array | None, Array, Array]:
    """The offsets, the launch and the load of each line of a group, from those of the network."""
    own = None if offsets is None else jnp.append(offsets, 0)[group.offsets]
    return own, launch_dbm[group.slots], lit[group.slots] & (group.slots >= 0)


def _run_line(
    arguments: tuple[ForwardModel, Array, Array, Array],
) -> tuple[SlotTransfer, LineExtras]:
    """Run one line."""
    model, offsets, launch_dbm, lit = arguments
    outputs: Outputs = model(offsets, launch_dbm, lit)
    seen, line, upstream = outputs.observations, model.cascade.line, outputs.light.upstream
    transfer = SlotTransfer.of(seen.received, launch_dbm)
    details = outputs.details if "details" in model.extras else None
    if line is None:
        return transfer, LineExtras(seen.readings, details, seen.along, None)
    levels = upstream.levels
    transfer = transfer._replace(level=levels.total_mw.sum(0) * to_linear(-launch_dbm))
    if line.format_factors is not None:
        factor = line._replace(format_factors=None, points=None).correction(levels).factor
        transfer = transfer._replace(gaussian=factor / upstream.correction.factor)
    return transfer, LineExtras(seen.readings, details, seen.along, details and levels)


def stack_lines(
    lines: Mapping[int, PaddedLine],
    extras: tuple[Extra, ...] = (),
    moving: Mapping[int, Sequence[Address]] | None = None,
) -> tuple[StackedLines, dict[int, tuple[int, int]]]:
    """Stack the forward models of some lines.

    Args:
        lines: The lines, by their indices and in the order of their slots.
        extras: What to compute besides their transfer.
        moving: The numbers of each line that may move. Their offsets are laid end to end.

    Returns:
        The lines, and by each line's index its group and its row there.
    """
    models, sizes = {}, {}
    for index, (link, layout) in lines.items():
        vector = ParameterVector(link.contexts_by_id, moving[index] if moving else ())
        models[index] = ForwardModel.of(layout, link.contexts_by_id, vector, extras)
        sizes[index] = vector.size
    return stack_models(lines, models, sizes)


def stack_models(
    lines: Mapping[int, PaddedLine], models: Mapping[int, Any], sizes: Mapping[int, int]
) -> tuple[StackedLines, dict[int, tuple[int, int]]]:
    """`stack_lines` for any pytree of each line, which takes `sizes` offsets."""
    members: dict[Hashable, list[LineGroup]] = {}
    places, slot, offset = {}, 0, 0
    for index, (link, layout) in lines.items():
        count, key = len(link.frequency_thz), shape_of(models[index])
        slots = padded_to(slot + np.arange(count), layout.size.channels, constant_values=-1)
        rows = members.setdefault(key, [])
        places[index] = list(members).index(key), len(rows)
        rows.append(LineGroup(models[index], slots, offset + np.arange(sizes[index])))
        slot, offset = slot + count, offset + sizes[index]
    groups = []
    for rows in members.values():
        most = max(len(row.offsets) for row in rows)
        even = [x._replace(offsets=padded_to(x.offsets, most, constant_values=-1)) for x in rows]
        groups.append(jax.tree.map(lambda *leaves: to_device(np.stack(leaves)), *even))
    listed = np.concatenate([np.ravel(group.slots) for group in groups])
    return StackedLines(tuple(groups), to_device(listed.argsort()[-slot:])), places
