"""What a link's monitors read when its numbers and models are changed, and the gradient of that.

Both programs take every number as an argument, so links of one shape share them.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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
from linkopt.cascade.forward import ForwardModel
from linkopt.cascade.link import Link
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.cascade.programs import compiled
from linkopt.elements.block import ElementContext
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.light import FAINT_MW, read_spectrum

BATCH = 32
"""Rows per call. One size means one compiled program."""
APERTURE = "aperture"
"""In a `Change`: how much more of the ASE the channel monitors read than fills a slot, in dB."""

Change = Mapping[Hashable, Float[np.ndarray, "*batch members width"]]
"""Under the key of a number, its offset in every element: one value, or one for each bin. Under a
model, the change of the make's coefficients and then of each unit's."""


class _Row(NamedTuple):
    """One reading to predict, as compiled code takes it."""

    offsets: Float[Array, " offsets"]
    """Those of the link's numbers, then the `APERTURE`, then a 0."""
    launch_dbm: PerChannel
    lit: Array
    position: Array
    """Of the element after which it is read."""
    quantity: Array
    received: Array
    """1 at the far end, where the transceiver's noise counts."""


class _ModelUse(NamedTuple):
    """The amplifiers that use one model, in one column of the cascade."""

    model: Any
    basis: CurveBasis
    column: int
    stages: list[int]
    rows: list[int]
    """Each one's row in the model's `Change`."""


class Monitors:
    """A link as its monitors see it. `keys` and `models` are what may change."""

    def __init__(
        self, link: Link, survey: Survey, keys: Sequence[str] = (), models: Sequence[Make] = ()
    ) -> None:
        self.link, ids = link, list(link.contexts_by_id)
        keys = sorted({*keys, *(setting.key for setting in survey.settings)})
        addresses = (Address(element, key) for key in keys for element in ids)
        vector = ParameterVector(link.contexts_by_id, addresses, on_bins=True)
        self._size = vector.size + 2
        self._tables = {key: vector.table(ids, key).reshape(len(ids), -1) for key in keys}
        """For each array of a `Change`, the index of each entry among `_Row.offsets`."""
        self._tables[APERTURE] = np.full((1, 1), vector.size)
        self._settings = [
            vector.indices[Address(ids[position], key)][index]
            for position, key, index in survey.settings
        ]
        self._uses = [use for model in models for use in _model_uses(link, model)]
        self._model = link.forward_model(vector, ["light_along"])
        self._monitors = _monitor_arrays(link, survey.monitors)

    def watching(self, monitors: Sequence[Monitor]) -> "Monitors":
        """The same link with other monitors."""
        other = copy(self)
        other._monitors = _monitor_arrays(self.link, monitors)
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
        vjp, offsets = self._program(_vjp_all, change)
        cotangents = cotangents.astype(offsets.dtype)
        parts = [
            vjp(self._rows(offsets, readings.pick(rows[at])), cotangents[at])
            for at in _batches(len(rows))
        ]
        by_gains, by_offsets = jax.tree.map(lambda *x: np.concatenate(x)[: len(rows)], *parts)
        by_offsets[:, -1] = 0
        found: dict[Hashable, np.ndarray] = {
            key: by_offsets.take(table, axis=1) for key, table in self._tables.items()
        }
        for model, basis, column, stages, members in self._uses:
            by_amplifier = basis.pull_back(by_gains[column][:, stages])
            adds = np.zeros((1 + len(model.info.units), len(members)), by_amplifier.dtype)
            adds[0] = adds[members, np.arange(len(members))] = 1
            found[model] = found.get(model, 0) + adds @ by_amplifier
        return found

    def _program(
        self, function: Callable[..., Any], change: Change
    ) -> tuple[Callable[..., Any], np.ndarray]:
        """A compiled function of a batch of rows, and the offsets that those rows are to hold."""
        offsets = np.zeros(self._size, jnp.result_type(float))
        for key in self._tables.keys() & change.keys():
            offsets[self._tables[key]] = change[key]
        offsets[-1] = 0  # Entries of elements that lack the number went there.
        terms = _amplifier_terms(self._model, [use.column for use in self._uses])
        gains = {column: np.zeros(own.gain.shape, offsets.dtype) for column, own in terms.items()}
        for model, basis, column, stages, members in self._uses:
            if model in change:
                gains[column][stages] = basis.curves(change[model][0] + change[model][members])
        program = compiled(function, self._model.shape)
        return partial(program, self._model, jax.device_put(gains)), offsets

    def _rows(self, offsets: np.ndarray, readings: Readings) -> _Row:
        """A batch of readings, each with the settings under which it was read."""
        each = np.tile(offsets, (BATCH, 1))
        for index, values in zip(self._settings, readings.settings.T, strict=False):
            each[:, index.ravel()] += values[:, None]
        launch_dbm = readings.launch_dbm.astype(offsets.dtype)
        return _Row(each, launch_dbm, readings.lit, *(x[readings.monitor] for x in self._monitors))


def _monitor_arrays(link: Link, monitors: Sequence[Monitor]) -> tuple[np.ndarray, ...]:
    """The last three fields of a `_Row`, for each monitor."""
    positions, quantities = np.array(monitors, np.int32).T
    return positions, quantities, (positions == len(link.elements) - 1).astype(np.float32)


def _batches(count: int) -> Iterator[np.ndarray]:
    """Indices, with the last one repeated to fill its batch."""
    return (np.arange(start, start + BATCH).clip(max=count - 1) for start in range(0, count, BATCH))


def _model_uses(link: Link, model: Any) -> Iterator[_ModelUse]:
    """Where the amplifiers that use a model lie in the link's cascade."""
    by_column: dict[int, list[tuple[ElementContext, int]]] = {}
    for context in link.contexts:
        if context.make is model:
            column, stage = link.layout.cells[context.position]
            by_column.setdefault(column, []).append((context, stage))
    for column, pairs in by_column.items():
        first = pairs[0][0]
        basis = CurveBasis(model, link.grid.frequency_thz[first.element.bins(first)])
        rows = [1 + model.unit_index(context.element.unit_of(model)) for context, _ in pairs]
        yield _ModelUse(model, basis, column, [stage for _, stage in pairs], rows)


def _amplifier_terms(model: ForwardModel, columns: Iterable[int]) -> dict[int, Any]:
    """The learned curves of the amplifiers in some columns of the cascade."""
    blocks: list[Any] = [column.block for column in model.cascade.columns]
    return {column: blocks[column].terms for column in columns}


@partial(jax.jit, inline=True)  # Both programs then share one trace.
def _read(model: ForwardModel, gains: Mapping[int, Array], row: _Row) -> PerChannel:
    """What one monitor reads of one launch. `gains` are added to the amplifiers' gain curves."""
    fields: list[dict[str, Any]] = [{} for _ in model.cascade.columns]
    for column, terms in _amplifier_terms(model, gains).items():
        fields[column]["terms"] = terms._replace(gain=terms.gain + gains[column])
    along = model.with_fields(fields)(row.offsets[:-2], row.launch_dbm, row.lit).light_along
    light = along.with_powers(jax.tree.map(lambda rows: rows[row.position], along.powers))
    spectrum = read_spectrum(light, *(row.received * model.cascade.receiver_noise))
    total_dbm = jnp.full_like(row.launch_dbm, to_db(light.total_mw.sum() + FAINT_MW))
    wider = light._replace(ase_mw=light.ase_mw * to_linear(row.offsets[-2]))
    quantities = [read_spectrum(wider).total_dbm, total_dbm, spectrum.osnr_db, spectrum.gsnr_db]
    return jax.lax.select_n(row.quantity, *quantities)


def _read_all(model: ForwardModel, gains: Mapping[int, Array], rows: _Row) -> PerChannel:
    return jax.vmap(partial(_read, model, gains))(rows)


def _vjp_all(
    model: ForwardModel, gains: Mapping[int, Array], rows: _Row, cotangents: PerChannel
) -> tuple[Mapping[int, Array], Array]:
    """Each row's gradient by the gain curves and by the offsets.

    Each row has its own copy of the gains. That traces faster than mapping a gradient.
    """

    def read(gains: Mapping[int, Array], offsets: Array) -> PerChannel:
        return jax.vmap(partial(_read, model))(gains, rows._replace(offsets=offsets))

    copies = jax.tree.map(lambda gain: jnp.broadcast_to(gain, (BATCH, *gain.shape)), gains)
    return jax.vjp(read, copies, rows.offsets)[1](cotangents)
