"""The forward model: one pure function from parameters, launch and load to named observations.

Propagating, evaluating, optimizing, sampling and calibrating all call it. They differ only in which
parameters move, and in which observations they read. None of them needs to know how a link's
elements are laid out in arrays.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.data.measurements import DARK_DBM
from linkopt.cascade.layout import Layout, stack_numbers
from linkopt.cascade.loop import ByColumn, Cascade
from linkopt.cascade.parameters import Address, ArrayChange, ParameterTree, ParameterVector
from linkopt.cascade.programs import shape_of
from linkopt.cascade.whole_line import uncorrected, with_whole_line
from linkopt.elements.block import ElementContext, PyTreeRecord, Readings, static
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.physics.light import Light, Spectrum, emit, read_spectrum

Extra = Literal["along", "readings", "settings", "light_along", "details"]
"""The observations that are computed only on request, since each adds to the time of compiling."""
ByType = dict[str, dict[str, Array]]
"""By type of element and by name, an array with a row for each element of that type."""
Wanted = Literal["received", "along", "light", "observations"]
"""Which of the forward model's outputs a caller wants."""
EXTRAS_NEEDED: dict[Wanted, tuple[Extra, ...]] = {
    "received": (),
    "light": (),
    "along": ("along",),
    "observations": ("along", "readings", "settings"),
}
"""The extras that the model must compute for each of those."""


class Observations(NamedTuple):
    """All that can be seen of a link under one launch. Leading axes are those of a batch.

    Attributes:
        launch_dbm: The launch, (channels,). A dark channel reads -100 dBm.
        received: The spectrum at the receiver, (channels,).
        along: The spectrum after each element, (elements, channels).
        readings: What the elements read, by type and name, with a row for each element of that
            type. `readings["amplifier"]["output_dbm"]` is each amplifier's total output.
        settings: What an operator sets, in the same form. `settings["fiber"]["pump_power_mw"]` has
            a row for each fiber and a column for each pump, and is 0 where there is none.
    """

    launch_dbm: PerChannel
    received: Spectrum
    along: Spectrum
    readings: ByType
    settings: ByType


class Outputs(NamedTuple):
    """All that the forward model gives. A field named in `Extra` is None unless it was asked for.

    Attributes:
        observations: The spectra, readings and settings that objectives can read.
        light: The light at the far end.
        light_along: The light after each element.
        details: Every reading, of any shape, for each column of the cascade. `Layout.readings`
            picks one element's.
    """

    observations: Observations
    light: Light
    light_along: Light
    details: Sequence[Readings]


class ForwardModel(PyTreeRecord):
    """A link's arrays, callable as a function. Links of one shape share compiled code.

    It is a pytree. In a padded model, the arrays over elements have more rows than the link has
    elements. A field that neither the offsets nor the `extras` need is None.

    Attributes:
        cascade: The elements' arrays, and the loop over them.
        offset_indices: For each of the cascade's numbers that may move, the index of its offset.
        rows: Where each element lies among the cascade's cells.
        rows_by_type: The same, for the elements of each type.
        segments_passed: How many segments of the path have begun by each element.
        settings: The settings that the link states, by type of element and by key.
        setting_indices: For each of `settings`, the index of its offset, or -1 if it stays.
        extras: Which observations are computed besides the received spectrum.
    """

    cascade: Cascade
    offset_indices: ByColumn | None
    rows: Int[Array, " elements"] | None
    rows_by_type: dict[str, Int[Array, " elements"]] | None
    segments_passed: Int[Array, " elements"] | None
    settings: ByType | None
    setting_indices: ByType | None
    extras: frozenset[Extra] = static()

    @classmethod
    def of(
        cls,
        layout: Layout,
        contexts: Mapping[str, ElementContext],
        vector: ParameterVector | None,
        extras: Collection[Extra],
    ) -> Self:
        """Build the model of a link. `Link.forward_model` is the usual way to get one.

        Args:
            layout: Where the link's elements lie in the cascade.
            contexts: The link's elements, by their identities.
            vector: The numbers that may move, or None.
            extras: What to compute besides the received spectrum.
        """
        vector = vector if vector and vector.size else None
        rows = rows_by_type = passed = settings = setting_indices = None
        if "along" in extras or "light_along" in extras:
            rows = layout.padded_rows(range(len(contexts)))
            passed = np.resize(layout.segments_passed, len(rows))
        if "readings" in extras:
            rows_by_type = {
                kind: layout.padded_rows([contexts[each].position for each in identities])
                for kind, identities in ParameterTree(contexts).ids.items()
            }
        if "settings" in extras:
            settings, setting_indices = _settings(contexts, vector or ParameterVector(contexts, ()))
        offset_indices = vector and layout.offset_indices(vector.bin_indices())
        arrays = to_device((offset_indices, rows, rows_by_type, passed, settings, setting_indices))
        names = (
            "offset_indices",
            "rows",
            "rows_by_type",
            "segments_passed",
            "settings",
            "setting_indices",
        )
        return cls(
            cascade=layout.cascade_with_numbers if vector else layout.cascade,
            extras=frozenset(extras),
            **dict(zip(names, arrays, strict=True)),
        )

    @cached_property
    def shape(self) -> Hashable:
        """A key that is equal for all models that can share a compiled program."""
        return repr(shape_of(self))  # Text remembers its hash.

    def __call__(
        self,
        offsets: Float[Array, " offsets"] | None,
        launch: PerChannel | Light,
        lit: Bool[Array, " channels"] | bool = True,
    ) -> Outputs:
        """Send one launch through the link.

        Args:
            offsets: What to add to the numbers of its `ParameterVector`, or None for nothing.
            launch: Each channel's power in dBm, or the light that another link transmits.
            lit: Which channels are on. Light has its own.
        """
        model = self.shifted(offsets)
        cascade, extras = model.cascade, self.extras
        sent = launch if isinstance(launch, Light) else emit(cascade.grid, launch, lit)
        light, powers, details, levels = cascade.transmit(
            sent if cascade.line is None else uncorrected(sent),
            keep_powers=self.rows is not None,
            keep_readings="readings" in extras or "details" in extras,
        )
        light_along: Any = None
        if self.rows is not None:
            picked = jax.tree.map(lambda *columns: jnp.concatenate(columns)[self.rows], *powers)
            light_along = light.with_powers(picked)
        if levels is not None:
            light, light_along = with_whole_line(
                cascade, levels, light, light_along, self.segments_passed
            )
        on_request: tuple[Any, ...] = (
            read_spectrum(light_along) if "along" in extras else None,
            model._readings(details) if "readings" in extras else None,
            model.settings,
        )
        received = read_spectrum(light, *cascade.receiver_noise)
        launch_dbm = (
            read_spectrum(sent).signal_dbm
            if isinstance(launch, Light)
            else jnp.where(lit, launch, DARK_DBM)
        )
        observations = Observations(launch_dbm, received, *on_request)
        return Outputs(observations, light, light_along, details)

    def shifted(self, offsets: Float[Array, " offsets"] | None) -> Self:
        """The model with offsets added to the numbers that may move.

        Args:
            offsets: One for each entry of its `ParameterVector`, (offsets,), or None for no change.
        """
        if offsets is None or self.offset_indices is None:
            return self
        offsets = jnp.append(offsets, 0)  # The index -1 then adds nothing.
        settings = jax.tree.map(
            lambda value, index: value + offsets[index], self.settings, self.setting_indices
        )
        return replace(
            self, cascade=self.cascade.shifted(offsets, self.offset_indices), settings=settings
        )

    def with_fields(self, fields: ByColumn) -> Self:
        """The model with other arrays in its blocks, such as drawn or retrained amplifier terms.

        Args:
            fields: The new arrays, as `Layout.fields` arranges them.
        """
        return replace(self, cascade=self.cascade.with_fields(fields))

    def plain(self) -> Self:
        """The model without its `extras`. It shares this one's arrays."""
        return replace(self, extras=frozenset(), rows=None, segments_passed=None)

    def unclamped(self) -> Self:
        """The model without clamps such as saturation, which the optimizer keeps as limits."""
        return replace(self, cascade=self.cascade.unclamped())

    def _readings(self, details: Sequence[Readings]) -> ByType:
        """Regroup the readings that are one number each, from the cascade's columns to types.

        An element that lacks a reading of its type reads 0.
        """
        assert self.rows_by_type is not None
        found: ByType = {kind: {} for kind in self.rows_by_type}
        columns = list(zip(self.cascade.columns, details, strict=True))
        for kind, rows in self.rows_by_type.items():
            own = [readings for column, readings in columns if kind in column.types]
            for name in {name for readings in own for name in readings if readings[name].ndim == 1}:
                cells = [
                    readings[name] if kind in column.types and name in readings else column.zeros()
                    for column, readings in columns
                ]
                found[kind][name] = jnp.concatenate(cells)[rows]
        return found


def _settings(
    contexts: Mapping[str, ElementContext], vector: ParameterVector
) -> tuple[ByType, ByType]:
    """A link's settings by type and key, and each value's index in `vector`, or -1 if it stays."""
    values, indices = {}, {}
    for kind, identities in ParameterTree(contexts).ids.items():
        rows = [contexts[each].element.settings(contexts[each]) for each in identities]
        values[kind] = stack_numbers(rows)
        indices[kind] = {key: np.full(x.shape, -1, np.int32) for key, x in values[kind].items()}
        for key, table in indices[kind].items():
            if any(Address(each, key) in vector.indices for each in identities):
                moving = vector.table(identities, key)
                table[tuple(map(slice, moving.shape))] = moving
    return values, indices


def propagate_batch(
    want: Wanted,
    model: ForwardModel,
    change: ArrayChange | None,
    fields: ByColumn | None,
    sent: Light | PerChannel,
    lit: Array | None,
) -> Any:
    """The compiled body of `Link.propagate` and its like.

    It applies the user's changes of numbers (`change`) and of model weights (`fields`) to the
    forward model, and maps that over any leading axes of `sent`, which is a launch in dBm or
    another link's light. Light comes and goes without its grid, which is no part of a batch.
    """
    model = model if fields is None else model.with_fields(fields)
    model, grid = model.shifted(change and change.offsets()), model.cascade.grid
    arguments: tuple[Any, Any]
    if isinstance(sent, Light):
        arguments, shape = (sent, None), sent.signal_mw.shape
    else:
        lit = jnp.asarray(True if lit is None else lit, bool)
        shape = jnp.broadcast_shapes(jnp.shape(sent), lit.shape, (grid.channel_count,))
        launch_dbm = jnp.broadcast_to(sent, shape)
        arguments = launch_dbm, jnp.broadcast_to(lit, shape) & (launch_dbm > -jnp.inf)

    def send(sent: Light | PerChannel, lit: Array) -> Any:
        outputs = model(None, sent._replace(grid=grid) if isinstance(sent, Light) else sent, lit)
        if want == "light":
            return outputs.light._replace(grid=None)
        seen = outputs.observations
        return seen if want == "observations" else getattr(seen, want)

    for _ in shape[:-1]:
        send = jax.vmap(send)
    return send(*arguments)
