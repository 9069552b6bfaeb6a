"""Predicting what a link's monitors read under a correction, and the gradient of that prediction.

The two compiled programs take every number as an argument, so links of one shape share them.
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
from linkopt.cascade.forward import ForwardModel
from linkopt.cascade.link import Link
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.cascade.programs import compiled
from linkopt.elements import Amplifier
from linkopt.elements.block import ElementContext
from linkopt.physics.arrays import Array, PerBin, PerChannel
from linkopt.physics.light import FAINT_MW, emit, read_spectrum
from linkopt.telemetry.readings import Monitor, Readings, Telemetry

BATCH = 32
"""Rows per compiled call. It is fixed so that one program serves any number of readings, and was
chosen small because a short batch is padded to this size."""
NOISE_BANDWIDTH = "noise_bandwidth"
"""A key of a `Correction`: the bandwidth in which monitors read ASE, in dB relative to a slot."""
LAUNCH, RECEIVER = "launch", "receiver"
"""Two more keys: what is added to each channel's launch, and to its transceiver's noise, in dB."""
_UNUSED_INDEX = -1
"""The last entry of `_Row.offsets`. It stays 0, and stands in where an element lacks a number."""

Correction = Mapping[Hashable, Float[np.ndarray, "*batch members width"]]
"""What is added to a link to make it match the installed line.

A key such as "extra_loss_db" holds the offset of that parameter in every element: one value, or one
for each frequency bin. A key that is an amplifier model holds the offsets of its coefficients: a
row for the make, and then one for each unit.
"""


class _Row(NamedTuple):
    """One reading to predict, as compiled code takes it."""

    offsets: Float[Array, " offsets"]
    """Those of the link's parameters, the `LAUNCH`, the `RECEIVER` and the `NOISE_BANDWIDTH`, and
    then the entry at `_UNUSED_INDEX`."""
    launch_dbm: PerChannel
    lit: Array
    position: Array
    """The index of the element after which it is read, or -1 for the launch."""
    quantity: Array
    received: Array
    """1 at the far end, where the transceiver's noise counts."""
    passed: PerBin
    """The share of each bin's power that a total includes."""


class _ModelUse(NamedTuple):
    """The amplifiers that use one model, in one column of the cascade."""

    model: Any
    basis: CurveBasis
    column: int
    stages: list[int]
    rows: list[int]
    """Each amplifier's row in the model's `Correction`."""


class MonitorModel:
    """Predicts the readings of a link's monitors, as a function of a `Correction`.

    Args:
        link: The link before any correction.
        telemetry: It gives the monitors, and the settings that differ between readings.
        keys: The elements' parameters that may be corrected, such as "extra_loss_db".
        models: The amplifier models that may be corrected.
    """

    def __init__(
        self,
        link: Link,
        telemetry: Telemetry,
        keys: Sequence[str] = (),
        models: Sequence[Make] = (),
    ) -> None:
        self.link, ids = link, list(link.contexts_by_id)
        keys = sorted({*keys, *(setting.key for setting in telemetry.settings)})
        addresses = (Address(element, key) for key in keys for element in ids)
        vector = ParameterVector(link.contexts_by_id, addresses, on_bins=True)
        self._tables = {key: vector.table(ids, key).reshape(len(ids), -1) for key in keys}
        """For each array of a `Correction`, the index of each entry among `_Row.offsets`."""
        self._size, channels = vector.size, len(link.frequency_thz)
        for key, width in ((LAUNCH, channels), (RECEIVER, channels), (NOISE_BANDWIDTH, 1)):
            self._tables[key] = self._size + np.arange(width)[None]
            self._size += width
        self._size += 1
        self._settings = [
            vector.indices[Address(ids[position], key)][index]
            for position, key, index in telemetry.settings
        ]
        self._uses = [use for model in models for use in _model_uses(link, model)]
        self._model, self._work = link.forward_model(vector, ["light_along"]), link.layout.work
        self._monitors = _monitor_arrays(link, telemetry.monitors)

    def with_monitors(self, monitors: Sequence[Monitor]) -> "MonitorModel":
        """The model of the same link with other monitors. It shares the compiled programs."""
        other = copy(self)
        other._monitors = _monitor_arrays(self.link, monitors)
        return other

    def predict(
        self, correction: Correction, readings: Readings
    ) -> Float[np.ndarray, "rows channels"]:
        """What the monitors would read of each row's launch, in dBm or dB."""
        read, offsets = self._program(_read_all, correction)
        first, copies = _distinct_rows(readings)
        parts = [read(self._rows(offsets, readings.pick(first[at]))) for at in _batches(len(first))]
        return np.concatenate(parts, dtype=float)[copies]

    def gradients(
        self,
        correction: Correction,
        readings: Readings,
        cotangents: Float[np.ndarray, "count channels"],
    ) -> Correction:
        """The gradient of weighted sums of predictions with respect to the correction (a VJP).

        Args:
            correction: The point at which the gradient is taken.
            readings: The launches, monitors and settings, with a row for each sum.
            cotangents: The weight of each channel in each sum.

        Returns:
            The keys of a `Correction`, each with a leading axis over the sums.
        """
        vjp, offsets = self._program(_vjp_all, correction)
        cotangents = cotangents.astype(offsets.dtype)
        parts = [
            vjp(self._rows(offsets, readings.pick(at)), cotangents[at])
            for at in _batches(readings.size)
        ]
        by_gains, by_offsets = jax.tree.map(lambda *x: np.concatenate(x)[: readings.size], *parts)
        by_offsets[:, _UNUSED_INDEX] = 0
        gradients: dict[Hashable, np.ndarray] = {
            key: by_offsets.take(table, axis=1) for key, table in self._tables.items()
        }
        for model, basis, column, stages, members in self._uses:
            by_amplifier = basis.pull_back(by_gains[column][:, stages])
            membership = np.zeros((1 + len(model.info.units), len(members)), by_amplifier.dtype)
            membership[0] = membership[members, np.arange(len(members))] = 1
            gradients[model] = gradients.get(model, 0) + membership @ by_amplifier
        return gradients

    def _program(
        self, function: Callable[..., Any], correction: Correction
    ) -> tuple[Callable[..., Any], np.ndarray]:
        """Compile `_read_all` or `_vjp_all`, and bind the corrected gain curves to it.

        Returns:
            A function of a batch of rows, and the offsets that those rows are to hold.
        """
        offsets = np.zeros(self._size, jnp.result_type(float))
        for key in self._tables.keys() & correction.keys():
            offsets[self._tables[key]] = correction[key]
        offsets[_UNUSED_INDEX] = 0  # Entries of elements that lack the number went there.
        terms = _amplifier_terms(self._model, [use.column for use in self._uses])
        gains = {column: np.zeros(own.gain.shape, offsets.dtype) for column, own in terms.items()}
        for model, basis, column, stages, members in self._uses:
            if model in correction:
                gains[column][stages] = basis.curves(
                    correction[model][0] + correction[model][members]
                )
        program = compiled(function, self._model.shape)
        bound = partial(program, self._model, jax.device_put(gains))
        long = function is _vjp_all
        return partial(bound, work=BATCH * self._work, tiered=True, long=long), offsets

    def _rows(self, offsets: np.ndarray, readings: Readings) -> _Row:
        """A batch of readings as compiled code takes it, with each row's settings added."""
        each = np.tile(offsets, (BATCH, 1))
        for index, values in zip(self._settings, readings.settings.T, strict=False):
            each[:, index.ravel()] += values[:, None]
        launch_dbm = readings.launch_dbm.astype(offsets.dtype)
        return _Row(each, launch_dbm, readings.lit, *(x[readings.monitor] for x in self._monitors))


def _monitor_arrays(link: Link, monitors: Sequence[Monitor]) -> tuple[np.ndarray, ...]:
    """The last four fields of a `_Row`, for each monitor."""
    positions, quantities = np.array([(x.position, x.quantity) for x in monitors], np.int32).T
    received = (positions == len(link.elements) - 1).astype(np.float32)
    return positions, quantities, received, np.array([_passed(link, x) for x in monitors], "f")


def _passed(link: Link, monitor: Monitor) -> PerBin:
    """The share of each bin that a monitor sees. An amplifier reads its band inside its losses."""
    context: Any = link.contexts[monitor.element]
    if not (monitor.port and isinstance(context.element, Amplifier)):
        return np.ones(len(link.grid.frequency_thz))
    loss_db = context.element.numbers(context)[f"{monitor.port}_loss_db"]
    band = np.zeros(len(loss_db))
    band[context.element.bins(context)] = 1
    return band * to_linear(-loss_db if monitor.port == "input" else loss_db)


def _distinct_rows(readings: Readings) -> tuple[np.ndarray, np.ndarray]:
    """One row of each launch, monitor and settings, and which of those each row equals."""
    rng = np.random.default_rng(0)
    fields = readings.launch_dbm, readings.lit, readings.settings, readings.monitor[:, None]
    checksum = sum(np.einsum("rc,c->r", field, rng.random(field.shape[1])) for field in fields)
    return np.unique(checksum, return_index=True, return_inverse=True)[1:]


def _batches(count: int) -> Iterator[np.ndarray]:
    """The indices below `count` in batches. The last index is repeated to fill its batch."""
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
    """What one monitor would read of one launch, on the link with a correction applied.

    The correction comes in two parts: `gains` are added to the amplifiers' gain curves, and the
    row's `offsets` to the other parameters. All four quantities that a monitor may read are
    computed, and the row picks one, so that one compiled program serves every monitor.
    """
    channels = len(row.launch_dbm)
    ends = len(row.offsets) - np.array([2 * channels + 2, channels + 2, 2, 1])
    link_offsets, launch_db, receiver_db, bandwidth_db, _ = jnp.split(row.offsets, ends)
    fields: list[dict[str, Any]] = [{} for _ in model.cascade.columns]
    for column, terms in _amplifier_terms(model, gains).items():
        fields[column]["terms"] = terms._replace(gain=terms.gain + gains[column])
    launch_dbm = row.launch_dbm + launch_db
    along = model.with_fields(fields)(link_offsets, launch_dbm, row.lit).light_along

    def at_monitor(sent: PerBin, after_each: Array) -> PerBin:
        return jnp.where(row.position < 0, sent, after_each[row.position])

    sent = emit(along.grid, launch_dbm, row.lit)
    light = along.with_powers(jax.tree.map(at_monitor, sent.powers, along.powers))
    optical, electrical = row.received * model.cascade.receiver_noise
    spectrum = read_spectrum(light, optical, electrical * to_linear(receiver_db))
    total_dbm = jnp.full_like(launch_dbm, to_db(light.total_mw @ row.passed + FAINT_MW))
    wider = light._replace(ase_mw=light.ase_mw * to_linear(bandwidth_db))
    quantities = [read_spectrum(wider).total_dbm, total_dbm, spectrum.osnr_db, spectrum.gsnr_db]
    return jax.lax.select_n(row.quantity, *quantities)


def _read_all(model: ForwardModel, gains: Mapping[int, Array], rows: _Row) -> PerChannel:
    """What the monitors read in a batch of rows."""
    return jax.vmap(partial(_read, model, gains))(rows)


def _vjp_all(
    model: ForwardModel, gains: Mapping[int, Array], rows: _Row, cotangents: PerChannel
) -> tuple[Mapping[int, Array], Array]:
    """Each row's gradient by the gain curves and by the offsets.

    Each row has its own copy of the gains. That traces faster than mapping a gradient.
    """

    def read(gains: Mapping[int, Array], offsets: Array) -> PerChannel:
        """The batch's predictions, as a function of what is differentiated."""
        return jax.vmap(partial(_read, model))(gains, rows._replace(offsets=offsets))

    copies = jax.tree.map(lambda gain: jnp.broadcast_to(gain, (BATCH, *gain.shape)), gains)
    return jax.vjp(read, copies, rows.offsets)[1](cotangents)
