"""The elements of one line during a change: what moves, what limits them, and what they read."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.forward import ByType
from linkopt.cascade.link import Link
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.cascade.work_order import SAME
from linkopt.changes.moves import RESOLUTION, Move
from linkopt.changes.transition import Readout
from linkopt.elements import Amplifier, Element
from linkopt.elements.base import sibling_key
from linkopt.elements.devices import device_names
from linkopt.elements.limits import Limit

_BATCH = 8
"""States are sent through the model so many at a time, so that one program serves. It is chosen to
make a call's overhead small, and to waste little on a part batch."""


class LineChange:
    """The settings in which two aligned links differ, as one vector.

    Args:
        start, end: The links.
        prefix: Put before the name of each device that they do not state.

    Attributes:
        vector: The numbers that move.
        old, new, step: Their values at each end, and what they are whole multiples of between.
        limits: The elements' limits, each with the index of its reading in `picked`.
        monitors: The amplifiers' monitors, likewise.
    """

    def __init__(self, start: Link, end: Link, prefix: str = "") -> None:
        self._start, self._end, self._names = start, end, device_names(end.elements, prefix)
        addresses = []
        for old, (identity, new) in zip(start.contexts, end.contexts_by_id.items(), strict=True):
            values = old.element.adjustable(old)
            addresses += [
                Address(identity, key)
                for key, value in new.element.adjustable(new).items()
                if np.any(abs(value - values[key]) > SAME)
            ]
        self.vector = ParameterVector(end.contexts_by_id, addresses)
        self.old, self.new = (
            ParameterVector(start.contexts_by_id, addresses).given,
            self.vector.given,
        )
        self.step = np.zeros(self.vector.size)
        for (identity, key), entries in self.vector.indices.items():
            element = end.contexts_by_id[identity].element
            self.step[entries] = getattr(element, sibling_key(key, "step"), None) or RESOLUTION

        self._readings: dict[tuple[str, str, int], int] = {}
        self.limits: list[tuple[int, Limit]] = []
        self.monitors: list[Readout] = []
        counts: dict[str, int] = {}
        for context, names in zip(end.contexts, self._names, strict=True):
            element = context.element
            row = counts[element.type] = counts.get(element.type, -1) + 1
            for limit in element.limits(context):
                entry = self._entry(element.type, limit.reading, row)
                self.limits.append((entry, limit._replace(text=prefix + limit.text)))
            for key in ("input_dbm", "output_dbm") if isinstance(element, Amplifier) else ():
                entry = self._entry(element.type, key, row)
                self.monitors.append(Readout(*names, key, None, "readings", entry))

    def moves(self, live: Bool[np.ndarray, " channels"]) -> Iterator[Move]:
        """A move for each setting. On a device that acts by channel, the live ones move apart."""
        differs = abs(self.old - self.new) > SAME
        for (identity, key), entries in self.vector.indices.items():
            context, entries = self._end.contexts_by_id[identity], entries.ravel()
            by_channel = context.element.is_curve(key) and key not in context.element.attenuators
            for own in (entries[live], entries[~live]) if by_channel else (entries,):
                if len(own := own[differs[own]]):
                    device = self._names[context.position].device
                    yield Move(device, f"`{key}`", context.position + 1, own)

    def elements(self, values: Float[np.ndarray, " values"]) -> list[Element]:
        """The elements with these values. One that is at either end is that end's own."""
        elements, moved = list(self._end.elements), dict[int, dict[str, np.ndarray]]()
        for (identity, key), entries in self.vector.indices.items():
            moved.setdefault(self._end.contexts_by_id[identity].position, {})[key] = entries
        for position, keys in moved.items():
            own = np.concatenate([entries.ravel() for entries in keys.values()])
            if (values[own] == self.old[own]).all():
                elements[position] = self._start.elements[position]
            elif (values[own] != self.new[own]).any():
                element = elements[position]
                stated = {key: values[entries] for key, entries in keys.items()}
                level = {
                    k: v[0] for k, v in stated.items() if element.is_curve(k) and not np.ptp(v)
                }
                elements[position] = element.with_values(stated | level)
        return elements

    @property
    def reading_count(self) -> int:
        """How many readings `picked` gives."""
        return len(self._readings)

    def picked(self, readings: ByType, shape: tuple[int, ...]) -> Float[np.ndarray, "... readings"]:
        """Of the forward model's readings for a batch of this shape, those that are needed."""
        found = np.empty((*shape, len(self._readings)))
        for (kind, key, row), entry in self._readings.items():
            found[..., entry] = readings[kind][key][..., row]
        return found

    def _entry(self, kind: str, key: str, row: int) -> int:
        """Where `picked` is to put one reading of one element."""
        return self._readings.setdefault((kind, key, row), len(self._readings))


def in_batches(function: Callable[[np.ndarray], Any], rows: np.ndarray) -> Any:
    """Call a compiled function on batches of one size, and join what it gives for each row."""
    padded = np.pad(rows, ((0, -len(rows) % _BATCH), (0, 0)), mode="edge")
    parts = jax.device_get([function(part) for part in np.split(padded, len(padded) // _BATCH)])
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(rows)], *parts)
