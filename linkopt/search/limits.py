"""The limits that a link's elements offer, as one function of their readings."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError
from linkopt.cascade.layout import Layout
from linkopt.cascade.link import Link
from linkopt.elements.block import Readings
from linkopt.elements.offers import Limit
from linkopt.physics.arrays import Array
from linkopt.physics.light import Powers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bounds:
    """Limits as arrays. Rows past the link's own limits are padding, and are always met."""

    rows: Int[Array, " limits"]
    """Each limit's place among the readings, once they are laid end to end."""
    sides: Float[Array, " limits"]
    bounds: Float[Array, " limits"]
    names: tuple[tuple[str, ...], ...] = field(metadata={"static": True})
    """For each slot, the readings that are bounded."""

    def watch(self, _: Powers, readings: Readings) -> Readings:
        """What `Line.send` must keep."""
        return {name: readings[name] for names in self.names for name in names if name in readings}

    def slack(self, kept: Sequence[Readings]) -> Float[Array, " limits"]:
        """Each limit is met where this is 0 or more."""
        columns = []
        for names, readings in zip(self.names, kept, strict=True):
            for name in names:
                if name not in readings or readings[name].ndim != 1:
                    raise InputError(f"a limit bounds `{name}`, which is no scalar reading.")
                columns.append(readings[name])
        values = jnp.concatenate(columns)[self.rows] if columns else self.bounds
        return jnp.where(self.sides == 0, 1, self.sides * (self.bounds - values))


def gather_limits(link: Link, layout: Layout) -> tuple[list[Limit], Bounds]:
    """Every element's limits. Their arrays leave room for two on each reading, so that links of
    other lengths share a shape."""
    offers = [(site.place, limit) for site in link.sites for limit in site.element.limits(site)]
    starts, total = {}, 0
    for slot, name in sorted({(layout.cells[place][0], limit.reading) for place, limit in offers}):
        starts[slot, name], total = total, total + layout.size * layout.stacks[slot].width
    rows, sides, bounds = np.zeros((3, max(2 * total, len(offers))), np.float32)
    for row, (place, limit) in enumerate(offers):
        slot, cell = layout.cells[place]
        rows[row], sides[row], bounds[row] = starts[slot, limit.reading] + cell, *limit[1:3]
    slots = range(len(layout.stacks))
    names = tuple(tuple(name for own, name in starts if own == slot) for slot in slots)
    return [limit for _, limit in offers], Bounds(rows.astype(np.int32), sides, bounds, names)
