"""What the optimizer may move: the launch, and the settings that state a range for it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import InputError, located
from edfa_jax.units import total_dbm
from linkopt.cascade.layout import Layout
from linkopt.cascade.line import BySlot, Line
from linkopt.cascade.link import Link
from linkopt.elements.offers import Variable, channel_step, conflict
from linkopt.physics.arrays import Array, PerChannel
from linkopt.search.solver import FEASIBLE_DB
from linkopt.spec.parts import sample

FLOOR_DBM, CEILING_DBM = -60.0, 25.0
"""A channel's launch stays between these where the link states no limits."""
MAX_VARIABLES = 3000
_REACHED_DB = 0.005


class Movable(NamedTuple):
    """A line as a function of a point. It is a pytree."""

    line: Line
    given: Float[Array, " variables"] | None
    wires: BySlot | None
    """None where only the launch moves."""

    def at(self, point: Float[Array, " variables"]) -> tuple[Line, PerChannel]:
        """The line and the launch."""
        if self.wires is None:
            return self.line, point
        channels = self.line.grid.channel_count
        return self.line.shifted(point - self.given, self.wires), point[:channels]


class Variables:
    """One vector: the launch of every channel, then each setting that may move."""

    def __init__(self, link: Link) -> None:
        self.link = link
        with located(link.where()):
            offers = [(s.place, v) for s in link.sites for v in s.element.variables(s)]
            self._blocks = [self._launch(), *(variable for _, variable in offers)]
        self._places = [place for place, _ in offers]
        self.given, self.lower, self.upper, self.step = (
            np.concatenate([np.full(v.given.size, getattr(v, name), float) for v in self._blocks])
            for name in ("given", "lower", "upper", "step")
        )
        self.free = self.lower < self.upper
        sizes = [block.given.size for block in self._blocks]
        self._indices = np.split(np.arange(len(self.given)), np.cumsum(sizes)[:-1])
        if len(self.given) > MAX_VARIABLES:
            raise InputError(
                f"{link.where()}: at most {MAX_VARIABLES} values may move, not {len(self.given)}. "
                "Let fewer equalizers move."
            )

    def complete(self, free_values: np.ndarray) -> np.ndarray:
        """A whole point from the values that are free."""
        point = self.lower.copy()
        point[self.free] = free_values
        return point

    def within(self, point: np.ndarray) -> bool:
        """Whether every variable is within its limits."""
        return bool(((point > self.lower - 1e-9) & (point < self.upper + 1e-9)).all())

    def movable(self, layout: Layout) -> Movable:
        """One of the link's lines, with these variables wired to it."""
        if not self._places:
            return Movable(layout.line, None, None)
        indices = {
            (place, block.key): layout.grid.on_bins(own) if self._is_curve(place, block) else own
            for place, block, own in self._settings()
        }
        return Movable(layout.shiftable_line, self.given, layout.wires(indices))

    def changes(self, point: np.ndarray) -> list[dict[str, Any]]:
        """Each setting that may move, with its given value and its value at a point."""
        return [
            {
                "element": place + 1,
                "label": self.link.label(place),
                "key": block.key,
                "given": block.given[()],
                "value": point[own],
            }
            for place, block, own in self._settings()
        ]

    def link_at(self, point: np.ndarray) -> Link:
        """The link with the launch and the settings of a point."""
        link, elements = self.link, list(self.link.elements)
        if (point[len(link.frequency_thz) :] != self.given[len(link.frequency_thz) :]).any():
            for place, block, own in self._settings():
                elements[place] = elements[place].assigned({block.key: point[own]})
            link = link.replace(elements=elements)
        return link.with_launch(point[self._indices[0]])

    def reached(self, point: np.ndarray, among: np.ndarray) -> list[str]:
        """The limits that the variables marked in `among` have reached."""
        texts = []
        for block, indices in zip(self._blocks, self._indices, strict=True):
            for limit, text in zip((block.lower, block.upper), block.texts, strict=True):
                at = (abs(point[indices] - limit) < _REACHED_DB) & (self.free & among)[indices]
                if at.any():
                    per_channel = 1 < len(at) == len(self.link.frequency_thz)
                    texts.append(text + (self._on(at) if per_channel else ""))
        return texts

    def held(self) -> list[str]:
        """The channels that cannot move, in words."""
        held = ~self.free[self._indices[0]]
        return [f"launch held fixed{self._on(held)}"] if held.any() else []

    def _on(self, channels: np.ndarray) -> str:
        frequency_thz = self.link.frequency_thz[channels]
        if len(frequency_thz) == 1:
            return f", on the channel at {frequency_thz[0]:g} THz"
        low_thz, high_thz = frequency_thz[[0, -1]]
        return f", on {channels.sum()} channels between {low_thz:g} and {high_thz:g} THz"

    def _settings(self) -> Iterator[tuple[int, Variable, np.ndarray]]:
        """Each setting's element, itself, and its indices in a point."""
        for place, block, own in zip(
            self._places, self._blocks[1:], self._indices[1:], strict=True
        ):
            yield place, block, own.reshape(block.given.shape)

    def _is_curve(self, place: int, block: Variable) -> bool:
        return self.link.elements[place].number_keys().get(block.key, False)

    def _launch(self) -> Variable:
        link, launch = self.link, self.link.launch
        given, fixed = link.launch_dbm, link.fixed
        lower, upper = (
            np.full(len(given), default) if curve is None else sample(curve, link.frequency_thz)
            for curve, default in ((launch.min_dbm, -np.inf), (launch.max_dbm, np.inf))
        )
        lower = np.where(np.isinf(lower), np.minimum(np.minimum(upper, given), FLOOR_DBM), lower)
        upper = np.where(np.isinf(upper), np.maximum(np.maximum(lower, given), CEILING_DBM), upper)
        if (lower > upper).any():
            raise conflict(f"`min_dbm` is above `max_dbm`{self._on(lower > upper)}")
        outside = fixed & ((given < lower) | (given > upper))
        if outside.any():
            raise conflict(
                f"`fixed_thz` holds `power_dbm` outside `min_dbm` and `max_dbm`{self._on(outside)}"
            )
        lower[fixed] = upper[fixed] = given[fixed]
        if launch.total_dbm is not None:
            held = " and the channels in `fixed_thz`" if fixed.any() else ""
            for side, key, limit in ((-1, "min_dbm", lower), (1, "max_dbm", upper)):
                if side * (launch.total_dbm - total_dbm(limit)) > FEASIBLE_DB:
                    raise conflict(
                        f"`total_dbm` is {launch.total_dbm:g}, but with `{key}`{held} the total is "
                        f"at {'most' if side > 0 else 'least'} {total_dbm(limit):.2f} dBm"
                    )
        texts = (
            f"launch at the floor of {FLOOR_DBM:g} dBm"
            if launch.min_dbm is None
            else "launch at `min_dbm`",
            f"launch at the ceiling of {CEILING_DBM:g} dBm"
            if launch.max_dbm is None
            else "launch at `max_dbm`",
        )
        return Variable("power_dbm", given, lower, upper, channel_step(len(given)), texts)
