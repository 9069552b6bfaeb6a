"""What a link's monitors read when its numbers and models are changed, and the gradient of that.

Both programs take every number as an argument, so links of one shape share them.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import Make
from edfa_jax.models.physics.field import CurveBasis
from edfa_jax.units import to_db, to_linear
from linkopt.calibration.readings import Monitor, Readings, Survey
from linkopt.cascade.link import Link
from linkopt.cascade.loop import BySlot, Line
from linkopt.cascade.programs import compiled, shape_of
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.physics.light import FAINT_MW, emit, read_spectrum

BATCH = 32
"""Rows per call. One size means one compiled program."""
APERTURE = "aperture"
"""In a `Change`: how much more of the ASE the channel monitors read than fills a slot, in dB."""

Change = Mapping[Hashable, Float[np.ndarray, "*batch members width"]]
"""Under the key of a number, its offset in every element: one value, or one for each bin. Under a
model, the change of the make's coefficients and then of each unit's."""


class _Row(NamedTuple):
    offsets: Float[Array, " offsets"]
    launch_dbm: PerChannel
    lit: Array
    cell: Array
    quantity: Array
    received: Array
    """1 at the far end, where the transceiver's noise counts."""


class _Seats(NamedTuple):
    """The amplifiers of one model in one slot of the line."""

    model: Any
    sampler: CurveBasis
    slot: int
    stages: list[int]
    rows: list[int]
    """Each one's row in the model's `Change`."""


class Monitors:
    """A link as its monitors see it. `keys` and `models` are what may change."""

    def __init__(
        self, link: Link, survey: Survey, keys: Sequence[str] = (), models: Sequence[Make] = ()
    ) -> None:
        self.link, layout = link, link.layout
        self.shapes: dict[Hashable, tuple[int, int]] = {}
        """Of each array of a `Change`."""
        self._starts: dict[str, int] = {}
        numbers = [context.element.numbers(context) for context in link.contexts]
        self.shapes[APERTURE], self._starts[APERTURE] = (1, 1), 0
        indices, self._count = {}, 1
        for key in sorted({*keys, *(setting.key for setting in survey.settings)}):
            own = {place: np.asarray(row[key]) for place, row in enumerate(numbers) if key in row}
            width = max(value.size for value in own.values())
            self.shapes[key], self._starts[key] = (len(numbers), width), self._count
            for place, value in own.items():
                first = self._count + place * width
                indices[place, key] = first + np.arange(value.size).reshape(value.shape)
            self._count += len(numbers) * width
        self._settings = [indices[place, key][index] for place, key, index in survey.settings]
        self._seats = [seats for model in models for seats in _seats(link, model)]
        self._line, self._wires = layout.shiftable_line, to_device(layout.wires(indices))
        self._shape = repr(shape_of(self._line, self._wires))
        self._facts = _facts(link, survey.monitors)

    def watching(self, monitors: Sequence[Monitor]) -> "Monitors":
        """The same link with other monitors."""
        other = copy(self)
        other._facts = _facts(self.link, monitors)
        return other

    def read(self, change: Change, readings: Readings) -> Float[np.ndarray, "rows channels"]:
        """What the monitors would read."""
        read, offsets = self._program(_read_all, change)
        parts = [read(self._rows(offsets, readings.pick(at))) for at in _batches(readings.size)]
        return np.concatenate(parts, dtype=float)[: readings.size]

    def gradients(
        self,
        change: Change,
        readings: Readings,
        rows: np.ndarray,
        cotangents: Float[np.ndarray, "count channels"],
    ) -> Change:
        """For each of some rows, the gradient of its readings' sum, weighted by a cotangent."""
        pull, offsets = self._program(_pull_all, change)
        cotangents = cotangents.astype(offsets.dtype)
        parts = [
            pull(self._rows(offsets, readings.pick(rows[at])), cotangents[at])
            for at in _batches(len(rows))
        ]
        gains, pulled = jax.tree.map(lambda *each: np.concatenate(each)[: len(rows)], *parts)
        found: dict[Hashable, np.ndarray] = {}
        for key, start in self._starts.items():
            shape = self.shapes[key]
            found[key] = pulled[:, start : start + np.prod(shape)].reshape(-1, *shape)
        for model, sampler, slot, stages, members in self._seats:
            by_seat = sampler.pull_back(gains[slot][:, stages])
            adds = np.zeros((1 + len(model.info.units), len(members)), by_seat.dtype)
            adds[0] = adds[members, np.arange(len(members))] = 1
            found[model] = found.get(model, 0) + adds @ by_seat
        return found

    def _program(
        self, function: Callable[..., Any], change: Change
    ) -> tuple[Callable[..., Any], np.ndarray]:
        """A compiled function of a batch of rows, and the offsets that those rows are to hold."""
        offsets = np.zeros(self._count, jnp.result_type(float))
        for key, start in self._starts.items():
            if key in change:
                offsets[start : start + change[key].size] = change[key].ravel()
        blocks: list[Any] = [slot.block for slot in self._line.slots]
        gains = {
            seats.slot: np.zeros(blocks[seats.slot].terms.gain.shape, offsets.dtype)
            for seats in self._seats
        }
        for model, sampler, slot, stages, members in self._seats:
            if model in change:
                gains[slot][stages] = sampler.curves(change[model][0] + change[model][members])
        shared = self._line, self._wires, jax.device_put(gains)
        return partial(compiled(function, self._shape), *shared), offsets

    def _rows(self, offsets: np.ndarray, readings: Readings) -> _Row:
        each = np.tile(offsets, (BATCH, 1))
        for index, values in zip(self._settings, readings.settings.T, strict=False):
            each[:, index.ravel()] += values[:, None]
        launch_dbm = readings.launch_dbm.astype(offsets.dtype)
        return _Row(
            each, launch_dbm, readings.lit, *(fact[readings.monitor] for fact in self._facts)
        )


def _facts(link: Link, monitors: Sequence[Monitor]) -> tuple[np.ndarray, ...]:
    """The last three fields of a `_Row`, for each monitor."""
    places, quantities = np.array(monitors, np.int32).T
    received = (places == len(link.elements) - 1).astype(np.float32)
    return link.layout.rows[places].astype(np.int32), quantities, received


def _batches(count: int) -> Iterator[np.ndarray]:
    """Indices, with the last one repeated to fill its batch."""
    return (np.arange(start, start + BATCH).clip(max=count - 1) for start in range(0, count, BATCH))


def _seats(link: Link, model: Any) -> Iterator[_Seats]:
    for slot, stack in enumerate(link.layout.stacks):
        contexts = [run[0] for run in stack.runs if run[0].make is model]
        if contexts:
            sampler = CurveBasis(
                model, link.grid.frequency_thz[contexts[0].element.bins(contexts[0])]
            )
            stages = [link.layout.cells[context.position][1] for context in contexts]
            rows = [1 + model.unit_index(context.element.unit_of(model)) for context in contexts]
            yield _Seats(model, sampler, slot, stages, rows)


@partial(jax.jit, inline=True)  # Both programs then share one trace.
def _read(line: Line, wires: BySlot, gains: Mapping[int, Array], row: _Row) -> PerChannel:
    fields: list[dict[str, Any]] = [{} for _ in line.slots]
    for slot, change in gains.items():
        block: Any = line.slots[slot].block
        fields[slot]["terms"] = block.terms._replace(gain=block.terms.gain + change)
    line = line.replaced(fields).shifted(row.offsets, wires)
    light, kept = line.transmit(emit(line.grid, row.launch_dbm, row.lit), lambda powers, _: powers)
    light = light.with_powers(jax.tree.map(lambda *slots: jnp.concatenate(slots)[row.cell], *kept))
    spectrum = read_spectrum(light, *(row.received * line.receiver_noise))
    total_dbm = jnp.full_like(row.launch_dbm, to_db(light.total_mw.sum() + FAINT_MW))
    wider = light._replace(ase_mw=light.ase_mw * to_linear(row.offsets[0]))
    quantities = [read_spectrum(wider).total_dbm, total_dbm, spectrum.osnr_db, spectrum.gsnr_db]
    return jax.lax.select_n(row.quantity, *quantities)


def _read_all(line: Line, wires: BySlot, gains: Mapping[int, Array], rows: _Row) -> PerChannel:
    return jax.vmap(partial(_read, line, wires, gains))(rows)


def _pull_all(
    line: Line, wires: BySlot, gains: Mapping[int, Array], rows: _Row, cotangents: PerChannel
) -> tuple[Mapping[int, Array], Array]:
    """Each row has its own copy of the gains. That traces faster than mapping a gradient."""

    def read(gains: Mapping[int, Array], offsets: Array) -> PerChannel:
        return jax.vmap(partial(_read, line, wires))(gains, rows._replace(offsets=offsets))

    copies = jax.tree.map(lambda gain: jnp.broadcast_to(gain, (BATCH, *gain.shape)), gains)
    return jax.vjp(read, copies, rows.offsets)[1](cotangents)
