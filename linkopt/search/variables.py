"""What the optimizer may move: the launch, and the settings that state a range for it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import brentq

from edfa_jax.errors import InputError, located
from edfa_jax.units import total_dbm
from linkopt.cascade.layout import Layout
from linkopt.cascade.link import Link
from linkopt.cascade.loop import BySlot, Line
from linkopt.elements.offers import Variable, channel_scale, conflict
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.search.solvers.program import FEASIBLE_DB, Point
from linkopt.search.steps import snapped
from linkopt.spec.parts import sample

FLOOR_DBM, CEILING_DBM = -60.0, 25.0
"""A channel's launch stays between these where the link states no limits."""
MAX_VARIABLES = 20_000
BINDING_DB = 0.005
"""A limit that is nearer than this has been reached."""
_EXACT_DB = 1e-5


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
            offers = [(s.position, v) for s in link.contexts for v in s.element.variables(s)]
            self._places = [place for place, _ in offers]
            curves = [link.elements[place].is_curve(block.key) for place, block in offers]
            blocks = zip((block for _, block in offers), curves, strict=True)
            self._blocks = [_launch(link), *(self._for_traffic(b) if c else b for b, c in blocks)]
            self.given, self.scale, self.step = map(self._joined, ("given", "scale", "step"))
            self._stated_box = self._joined("lower"), self._joined("upper")
            sizes = [block.given.size for block in self._blocks]
            self._indices = np.split(np.arange(len(self.given)), np.cumsum(sizes)[:-1])
            self.step[self._stated_box[0] == self._stated_box[1]] = 0
            self.lower, self.upper = self._on_steps()
        self.free = self.lower < self.upper
        self.is_launch = np.arange(len(self.given)) < sizes[0]
        self.per_channel = np.repeat([True, *curves], sizes)
        if len(self.given) > MAX_VARIABLES:
            raise InputError(
                f"{link.where()}: at most {MAX_VARIABLES:,} values may move, not "
                f"{len(self.given):,}. Let fewer equalizers move."
            )

    @property
    def stated(self) -> Point:
        """The given point, moved into the variables' limits and to any stated total."""
        return self.at_total(self.link.launch.total_dbm)

    def at_total(self, total: float | None) -> Point:
        """The given point within the variables' limits, with its launch shifted to any total."""
        point, lit = np.clip(self.given, self.lower, self.upper), self.link.loading.lit
        if total is None:
            return point

        def shifted(shift_db: float) -> Point:
            return np.clip(point + shift_db * self.is_launch, self.lower, self.upper)

        def excess_db(shift_db: float) -> float:
            return float(total_dbm(shifted(shift_db)[self.is_launch][lit])) - total

        # Channels that are held, or at a limit, leave their share of the shift to the others.
        plain_db = -excess_db(0)
        if abs(excess_db(plain_db)) < _EXACT_DB:
            return shifted(plain_db)
        far_db = np.copysign(CEILING_DBM - FLOOR_DBM, plain_db)
        reachable = excess_db(far_db) * plain_db > 0
        return shifted(brentq(excess_db, 0, far_db) if reachable else far_db)

    def within(self, point: Point) -> bool:
        """Whether every variable is within its limits."""
        lower, upper = self._stated_box
        return bool(((point > lower - 1e-9) & (point < upper + 1e-9)).all())

    def movable(self, layout: Layout) -> Movable:
        """One of the link's lines, with these variables wired to it."""
        if not self._places:
            return Movable(layout.line, None, None)
        indices = {
            (place, block.key): layout.grid.on_bins(own) if self.per_channel[own].any() else own
            for place, block, own in self._settings()
        }
        return Movable(layout.shiftable_line, *to_device((self.given, layout.wires(indices))))

    def changes(self, point: Point) -> list[dict[str, Any]]:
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

    def link_at(self, point: Point) -> Link:
        """The link with the launch and the settings of a point."""
        link, elements = self.link, list(self.link.elements)
        if (point != self.given)[~self.is_launch].any():
            for place, block, own in self._settings():
                elements[place] = elements[place].assigned({block.key: point[own]})
            link = link.replace(elements=elements)
        return link.with_launch(point[self.is_launch])

    def reached(self, point: Point, among: Bool[np.ndarray, " variables"]) -> list[str]:
        """The limits that the variables marked in `among` have reached."""
        texts = []
        ends = [(abs(point - end) < BINDING_DB) & among for end in (self.lower, self.upper)]
        for block, indices in zip(self._blocks, self._indices, strict=True):
            for end, text in zip(ends, block.texts, strict=True):
                if (at := end[indices]).any():
                    per_channel = 1 < len(at) == len(self.link.frequency_thz)
                    texts.append(text + (_on(self.link, at) if per_channel else ""))
        return texts

    def held(self) -> list[str]:
        """The channels that cannot move, in words."""
        held = ~self.free[self.is_launch] & self.link.loading.lit
        return [f"launch held fixed{_on(self.link, held)}"] if held.any() else []

    def _joined(self, field: str) -> Point:
        values = [np.full(one.given.size, getattr(one, field), float) for one in self._blocks]
        return np.concatenate(values)

    def _on_steps(self) -> tuple[Point, Point]:
        """The bounds, moved inward to the nearest steps."""
        lower = snapped(self._stated_box[0], self.step, np.ceil)
        upper = snapped(self._stated_box[1], self.step, np.floor)
        for block, indices in zip(self._blocks, self._indices, strict=True):
            if (lower > upper)[indices].any():
                low, high = block.texts
                raise conflict(f"no step of {block.step:g} lies between {low} and {high}")
        return lower, upper

    def _for_traffic(self, block: Variable) -> Variable:
        """A setting of each channel stays as it is on the dark and the idle ones."""
        counted = self.link.loading.counted
        lower, upper = (np.where(counted, end, block.given) for end in (block.lower, block.upper))
        return block._replace(lower=lower, upper=upper)

    def _settings(self) -> Iterator[tuple[int, Variable, np.ndarray]]:
        """Each setting's element, itself, and its indices in a point."""
        blocks = zip(self._places, self._blocks[1:], self._indices[1:], strict=True)
        for place, block, own in blocks:
            yield place, block, own.reshape(block.given.shape)


def _on(link: Link, channels: Bool[np.ndarray, " channels"]) -> str:
    frequency_thz = link.frequency_thz[channels]
    if len(frequency_thz) == 1:
        return f", on the channel at {frequency_thz[0]:g} THz"
    low_thz, high_thz = frequency_thz[[0, -1]]
    return f", on {channels.sum()} channels between {low_thz:g} and {high_thz:g} THz"


def _launch(link: Link) -> Variable:
    launch, given, loading = link.launch, link.launch_dbm, link.loading
    lower, upper = (
        np.full(len(given), default) if curve is None else sample(curve, link.frequency_thz)
        for curve, default in ((launch.min_dbm, -np.inf), (launch.max_dbm, np.inf))
    )
    lower = np.where(np.isinf(lower), np.minimum(np.minimum(upper, given), FLOOR_DBM), lower)
    upper = np.where(np.isinf(upper), np.maximum(np.maximum(lower, given), CEILING_DBM), upper)
    if (lower > upper).any():
        raise conflict(f"`min_dbm` is above `max_dbm`{_on(link, lower > upper)}")
    outside = loading.fixed & loading.lit & ((given < lower) | (given > upper))
    if outside.any():
        raise conflict(
            f"`fixed_thz` holds `power_dbm` outside `min_dbm` and `max_dbm`{_on(link, outside)}"
        )
    stay = loading.held | ~loading.lit
    lower[stay] = upper[stay] = given[stay]
    _check_total(link, lower[loading.lit], upper[loading.lit])
    texts = (
        f"launch at the floor of {FLOOR_DBM:g} dBm"
        if launch.min_dbm is None
        else "launch at `min_dbm`",
        f"launch at the ceiling of {CEILING_DBM:g} dBm"
        if launch.max_dbm is None
        else "launch at `max_dbm`",
    )
    scale = channel_scale(int(loading.counted.sum()))
    return Variable("power_dbm", given, lower, upper, scale, texts, launch.step_db or 0.0)


def _check_total(link: Link, lower_dbm: np.ndarray, upper_dbm: np.ndarray) -> None:
    total = link.launch.total_dbm
    held = " and the channels in `fixed_thz` or `idle_thz`" if link.loading.held.any() else ""
    for side, key, limit in ((-1, "min_dbm", lower_dbm), (1, "max_dbm", upper_dbm)):
        if total is not None and side * (total - total_dbm(limit)) > FEASIBLE_DB:
            raise conflict(
                f"`total_dbm` is {total:g}, but with `{key}`{held} the total is at "
                f"{'most' if side > 0 else 'least'} {total_dbm(limit):.2f} dBm"
            )
