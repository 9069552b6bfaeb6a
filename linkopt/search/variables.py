"""What the optimizer may move: the launch, and the settings that state a range for it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import total_dbm
from linkopt.cascade.limits import measured_ranges, unit_of
from linkopt.cascade.line import SLOTS, Offsets
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Equalizer
from linkopt.search.solver import FEASIBLE_DB
from linkopt.spec.parts import sample

FLOOR_DBM, CEILING_DBM = -60.0, 25.0
"""A channel's launch stays between these where the link states no limits."""
MAX_VARIABLES = 3000
_REACHED_DB = 0.005


class Wiring(NamedTuple):
    """For each stage's settings, the index of the variable that changes it, and its given value."""

    given: Any
    setting: Any
    tilt: Any
    equalizer: Any


def unpack(point: Any, wiring: Wiring | None, channels: int) -> tuple[Any, Offsets]:
    """The launch, and the changes to the line."""
    if wiring is None:
        return point, Offsets()
    changes = jnp.append(point - wiring.given, 0)
    picked = (None if index is None else changes[index] for index in wiring[1:])
    return point[:channels], Offsets(None, *picked)


class _Block(NamedTuple):
    """The variables of one key of the link file. The launch has no element."""

    element: int | None
    key: str
    given: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    step: float
    texts: tuple[str, str]
    """The lower and the upper limit in words."""


class Variables:
    """One vector: the launch of every channel, then each setting that may move."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._channel_step = np.sqrt(2 * len(link.frequency_thz))
        self._blocks = [self._launch(), *self._settings()]
        self.given = np.concatenate([block.given for block in self._blocks])
        self.lower = np.concatenate([block.lower for block in self._blocks])
        self.upper = np.concatenate([block.upper for block in self._blocks])
        sizes = [len(block.given) for block in self._blocks]
        self.step = np.repeat([block.step for block in self._blocks], sizes)
        self.free = self.lower < self.upper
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

    def wiring(self, stages: int) -> Wiring | None:
        """How the variables reach a line with so many stages."""
        if len(self._blocks) == 1:
            return None
        unused = len(self.given)
        setting, tilt = np.full((2, stages), unused)
        equalizer = np.full((stages, len(self.link.frequency_thz)), unused)
        for block, indices in zip(self._blocks, self._indices, strict=True):
            if block.element is not None:
                stage = self.link.places[block.element] // SLOTS
                if isinstance(self.link.elements[block.element], Equalizer):
                    equalizer[stage] = indices
                else:
                    (tilt if block.key == "tilt_db" else setting)[stage] = indices[0]
        return Wiring(self.given, setting, tilt, equalizer if equalizer.min() < unused else None)

    def changes(self, point: np.ndarray) -> list[dict[str, Any]]:
        """Each setting that may move, with its given value and its value at a point."""
        found = []
        for block, indices in zip(self._blocks, self._indices, strict=True):
            if block.element is not None:
                pick = (
                    slice(None) if isinstance(self.link.elements[block.element], Equalizer) else 0
                )
                found.append(
                    {
                        "element": block.element + 1,
                        "label": self.link.label(block.element),
                        "key": block.key,
                        "given": block.given[pick],
                        "value": point[indices][pick],
                    }
                )
        return found

    def link_at(self, point: np.ndarray) -> Link:
        """The link with the launch and the settings of a point."""
        link, elements = self.link, list(self.link.elements)
        if (point[len(link.frequency_thz) :] != self.given[len(link.frequency_thz) :]).any():
            for change in self.changes(point):
                index = change["element"] - 1
                elements[index] = elements[index].replace(**{change["key"]: change["value"]})
            link = link.replace(elements=elements)
        return link.with_launch(point[self._indices[0]])

    def reached(self, point: np.ndarray, among: np.ndarray) -> list[str]:
        """The limits that the variables marked in `among` have reached."""
        texts = []
        for block, indices in zip(self._blocks, self._indices, strict=True):
            for limit, text in zip((block.lower, block.upper), block.texts, strict=True):
                at = (abs(point[indices] - limit) < _REACHED_DB) & (self.free & among)[indices]
                if at.any():
                    texts.append(text + (self._on(at) if len(at) > 1 else ""))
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

    def _launch(self) -> _Block:
        link, launch = self.link, self.link.launch
        given, fixed = link.launch_dbm, link.fixed
        lower, upper = (
            np.full(len(given), default) if curve is None else sample(curve, link.frequency_thz)
            for curve, default in ((launch.min_dbm, -np.inf), (launch.max_dbm, np.inf))
        )
        lower = np.where(np.isinf(lower), np.minimum(np.minimum(upper, given), FLOOR_DBM), lower)
        upper = np.where(np.isinf(upper), np.maximum(np.maximum(lower, given), CEILING_DBM), upper)
        if (lower > upper).any():
            self._refuse(f"`min_dbm` is above `max_dbm`{self._on(lower > upper)}")
        outside = fixed & ((given < lower) | (given > upper))
        if outside.any():
            self._refuse(
                f"`fixed_thz` holds `power_dbm` outside `min_dbm` and `max_dbm`{self._on(outside)}"
            )
        lower[fixed] = upper[fixed] = given[fixed]
        if launch.total_dbm is not None:
            held = " and the channels in `fixed_thz`" if fixed.any() else ""
            for side, key, limit in ((-1, "min_dbm", lower), (1, "max_dbm", upper)):
                if side * (launch.total_dbm - total_dbm(limit)) > FEASIBLE_DB:
                    self._refuse(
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
        return _Block(None, "power_dbm", given, lower, upper, self._channel_step, texts)

    def _settings(self) -> list[_Block]:
        """The settings that move. Those that do not must lie in their measured range."""
        link, blocks = self.link, []
        ranges = {(found.element, found.quantity): found for found in measured_ranges(link)}
        for index, element in enumerate(link.elements):
            steps = {}
            if isinstance(element, Equalizer):
                steps = {element.setting: self._channel_step}
            elif isinstance(element, Amplifier):
                steps = {element.setting: 2.0, "tilt_db": 5.0}
            for key, step in steps.items():
                value, asked = getattr(element, key), getattr(element, f"optimize_{key}")
                measured = ranges.get((index, key))
                if not asked and not measured:
                    continue
                limits = list(asked or (value, value))
                label = link.label(index)
                name = f"{label}: `{key}`"
                texts = [
                    f"{name} at {word} {limit:g}"
                    if asked
                    else f"{name} of {value:g} {unit_of(key)}"
                    for word, limit in zip(("least", "most"), limits, strict=True)
                ]
                if measured:
                    for end, (side, edge) in enumerate(((-1, measured.low), (1, measured.high))):
                        trusted = edge + side * measured.margin_db
                        if side * (limits[end] - trusted) > 1e-6:
                            limits[end], texts[end] = trusted, measured.describe(link, side)
                if limits[0] > limits[1]:
                    self._refuse(f"{texts[0]}, against{texts[1].removeprefix(label + ':')}")
                if asked:
                    whole = isinstance(element, Equalizer)
                    given = sample(value, link.frequency_thz) if whole else np.array([value])
                    lower, upper = (np.full(len(given), limit) for limit in limits)
                    blocks.append(
                        _Block(index, key, given, lower, upper, step, (texts[0], texts[1]))
                    )
        return blocks

    def _refuse(self, cause: str) -> None:
        raise InputError(f"{self.link.where()}: limits conflict: {cause}. Relax one of them.")
