"""The limits of a search: the total launch, the elements' own, and those of live channels."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError
from linkopt.cascade.layout import Layout
from linkopt.cascade.link import Link
from linkopt.search.live import Hold
from linkopt.search.measuring import Rows


class Bound(NamedTuple):
    """A limit on one output of `measure`."""

    row: int
    side: int
    """1 for an upper bound, -1 for a lower one."""
    bound: float
    text: str


class Limits(NamedTuple):
    """Bounds as arrays. The first `equalities` of them must hold exactly."""

    rows: Int[np.ndarray, " limits"]
    sides: Float[np.ndarray, " limits"]
    bounds: Float[np.ndarray, " limits"]
    texts: list[str]
    equalities: int

    @classmethod
    def of(cls, bounds: list[Bound], rows: Rows, total_dbm: float | None) -> "Limits":
        if total_dbm is not None:
            text = f"total launch of {total_dbm:.2f} dBm"
            bounds = [Bound(rows.total_launch, 1, total_dbm, text), *bounds]
        places, sides, values = np.reshape([bound[:3] for bound in bounds], (-1, 3)).T
        texts = [bound.text for bound in bounds]
        return cls(places.astype(int), sides, values, texts, int(total_dbm is not None))

    def slack(self, outputs: Float[np.ndarray, " outputs"]) -> Float[np.ndarray, " limits"]:
        return self.sides * (self.bounds - outputs[self.rows])

    def named(self, chosen: np.ndarray) -> list[str]:
        """The texts of the limits in a mask, each once."""
        return list(dict.fromkeys(self.texts[index] for index in np.flatnonzero(chosen)))


def element_bounds(
    link: Link, layout: Layout, rows: Rows, given: Callable[[], Float[np.ndarray, " outputs"]]
) -> Iterator[Bound]:
    """The elements' limits. One that `yields` reaches at least as far as the `given` outputs."""
    for context in link.contexts:
        slot, cell = layout.cells[context.position]
        for limit in context.element.limits(context):
            if (slot, limit.reading) not in rows.readings:
                raise InputError(
                    f"{context.label} limits `{limit.reading}`, but its `transmit` gives no "
                    "reading of that name that is one number."
                )
            row = rows.readings[slot, limit.reading] + cell
            if limit.yields and limit.side * ((value := given()[row]) - limit.bound) > 0:
                yield Bound(row, limit.side, value, limit.yields.format(value))
            else:
                yield Bound(row, limit.side, limit.bound, limit.text)


def live_bounds(hold: Hold, rows: Rows) -> Iterator[Bound]:
    """How far the live channels' received power and GSNR may move."""
    stated = f"{hold.limit_db:g} dB (`live_change_db`)"
    kinds = (
        (rows.signal, 1, hold.highest_dbm, f"live channels' power rises by at most {stated}"),
        (rows.signal, -1, hold.lowest_dbm, f"live channels' power falls by at most {stated}"),
        (rows.gsnr, -1, hold.lowest_gsnr_db, f"live channels' GSNR falls by at most {stated}"),
    )
    for places, side, bounds, text in kinds:
        for channel in np.flatnonzero(hold.live & np.isfinite(bounds)):
            yield Bound(places[channel], side, bounds[channel], text)
