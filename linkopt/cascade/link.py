"""A link: a channel plan, a launch, and the elements that light meets in turn."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import InputError, located
from edfa_jax.models.base import Make
from edfa_jax.units import to_linear
from linkopt.cascade.forward import Extra, ForwardModel, Observations
from linkopt.cascade.layout import Layout, Stack, stack_elements
from linkopt.cascade.loop import ByColumn
from linkopt.cascade.parameters import (
    ArrayChange,
    Parameters,
    ParameterTree,
    ParameterVector,
    element_ids,
)
from linkopt.cascade.posterior import Posterior
from linkopt.cascade.programs import compiled
from linkopt.elements import Element
from linkopt.elements.block import ElementContext
from linkopt.elements.repeats import MAX_ELEMENTS, check_elements
from linkopt.physics.arrays import Array, PerBin, PerChannel
from linkopt.physics.grid import Band, FixedGrid, Plan, build_grid
from linkopt.physics.light import OSNR_BANDWIDTH_GHZ, Light, Spectrum, refined
from linkopt.spec.curves import check_tables, sample
from linkopt.spec.loading import Loading, with_dark
from linkopt.spec.records import StrictRecord
from linkopt.spec.sections import Calibrated, Channels, Launch, Physics, Receiver, Robust

if TYPE_CHECKING:
    import pandas as pd

MAX_COUPLINGS = 400_000_000
"""Elements times channels squared: the size of the interference matrices."""

_ARRAYS = (list, tuple, np.ndarray, jax.Array)

SECTIONS: dict[str, type[StrictRecord]] = {
    "channels": Channels,
    "launch": Launch,
    "physics": Physics,
    "receiver": Receiver,
    "robust": Robust,
    "calibration": Calibrated,
}


@dataclass(frozen=True)
class Link:
    """An immutable link. Per-channel values are put in ascending frequency when it is made."""

    channels: Channels
    elements: Sequence[Element]
    launch: Launch = field(default_factory=Launch)
    physics: Physics = field(default_factory=Physics)
    receiver: Receiver = field(default_factory=Receiver)
    robust: Robust = field(default_factory=Robust)
    calibration: Calibrated = field(default_factory=Calibrated)
    source: str = field(default="", compare=False)
    """The file that it was read from."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "elements", tuple(self.elements))
        self._check_types()
        order = self.channels.grid_thz().argsort()
        if len(self.elements) * len(order) ** 2 > MAX_COUPLINGS:
            raise InputError(
                f"{self.where()}: elements times channels squared may be at most "
                f"{MAX_COUPLINGS:,}. Split the link."
            )
        for name in SECTIONS:
            with located(self.where(f"[{name}]")):
                object.__setattr__(self, name, getattr(self, name).in_order(order))
                check_tables(getattr(self, name), self.frequency_thz)
        with located(self.where()):
            self.channels.check_room()
            _ = self.loading
        elements = self._each(lambda index, element: element.in_order(order))
        object.__setattr__(self, "elements", elements)
        contexts = self.contexts
        self._each(lambda index, element: element.check(contexts[index]))

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Link({len(self.frequency_thz)} channels, {len(self.elements)} elements)"

    @cached_property
    def frequency_thz(self) -> np.ndarray:
        """The channels' centers, ascending."""
        frequency_thz = np.sort(self.channels.grid_thz())
        frequency_thz.setflags(write=False)
        return frequency_thz

    @property
    def baud_gbd(self) -> np.ndarray:
        """Each channel's symbol rate."""
        return sample(self.channels.baud_gbd, self.frequency_thz)

    @property
    def slot_ghz(self) -> np.ndarray:
        """The width of each channel's slot."""
        return self.channels.slots_ghz()

    @property
    def launch_dbm(self) -> np.ndarray:
        """The given launch. A dark channel has what it would have if lit."""
        return self.launch.spectrum_dbm(self.frequency_thz, self.baud_gbd, self.loading.lit)

    @cached_property
    def loading(self) -> Loading:
        """Which channels are dark, idle, in service, or being added."""
        return Loading.of(self.launch, self.frequency_thz)

    @property
    def fixed(self) -> np.ndarray:
        """The channels whose launch the optimizer leaves alone."""
        return self.loading.fixed

    @cached_property
    def makes(self) -> tuple[Make | None, ...]:
        """Each element's model, or None."""
        return self._each(lambda index, element: element.load_make())

    @cached_property
    def posterior(self) -> Posterior | None:
        """What a calibration left unknown of the elements."""
        stated = self.calibration.posterior
        if stated is None or isinstance(stated, Posterior):
            return stated
        with located(self.where("[calibration]")):
            return Posterior.read(Path(str(stated)))

    @property
    def files(self) -> list[Path]:
        """The link file and the files that it names, which no output may replace."""
        parts = (*self.elements, self.calibration)
        values = {value for part in parts for _, value in part if isinstance(value, Path)}
        return ([Path(self.source)] if self.source else []) + sorted(values)

    @cached_property
    def grid(self) -> FixedGrid:
        """The channels, and bins for the noise that the elements emit around them."""
        makes = self.makes
        bands = self._each(lambda i, element: element.noise_band_thz(self.frequency_thz, makes[i]))
        return self._grid(frozenset(filter(None, bands)))

    @cached_property
    def contexts(self) -> tuple[ElementContext, ...]:
        """Each element in its place."""
        grid, places = self.grid, enumerate(self.makes)
        return tuple(
            ElementContext(self.elements, index, make, grid, self.physics) for index, make in places
        )

    @cached_property
    def contexts_by_id(self) -> dict[str, ElementContext]:
        """The same, by each element's identity. An `Address` names an element so."""
        return dict(zip(element_ids(self.elements), self.contexts, strict=True))

    def forward_model(
        self,
        vector: ParameterVector | None = None,
        extras: Collection[Extra] = (),
        *,
        padded: bool = False,
    ) -> ForwardModel:
        """The link as the pure function that searches, draws and calibrations call.

        Args:
            vector: The numbers that may move.
            extras: What to compute besides the received spectrum.
            padded: Whether to share compiled code with links of other lengths. A padded model
                can be differentiated only in forward mode.
        """
        layout = self.padded_layout if padded else self.layout
        if vector is not None and not self._tree.owns(vector):
            return ForwardModel.of(layout, self.contexts_by_id, vector, extras)
        if (key := (vector, frozenset(extras), padded)) not in self._models:
            self._models[key] = ForwardModel.of(layout, self.contexts_by_id, vector, extras)
        return self._models[key]

    @cached_property
    def layout(self) -> Layout:
        """The link as arrays."""
        stacks = stack_elements(self.contexts, self.where)
        return Layout(stacks, self.grid, self._receiver_noise(), padded=False)

    @cached_property
    def padded_layout(self) -> Layout:
        """The same, in a shape that links of other lengths share."""
        return dataclasses.replace(self.layout, padded=True)

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """Every number of the elements, and the weights of their models, as a pytree.

        `parameters["fiber"]["length_km"]` has a row for each fiber, and a curve's row has a value
        for each channel. `parameters["models"]` holds each model's weights under its name.
        """
        return self._tree.parameters()

    def propagate(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Spectrum:
        """The spectrum at the receiver. It is pure, and works under `jit`, `grad` and `vmap`.

        The launch defaults to the link's own, and may be the `Light` that another link transmits.
        Leading axes of `launch_dbm` and `lit` are a batch. A channel is dark where `lit` is false,
        or where its launch is NaN or minus infinity. `parameters` replace any of the link's own.
        """
        return self._run("received", launch_dbm, lit, parameters)

    __call__ = propagate

    def spectra(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Spectrum:
        """Like `propagate`, but after every element: (..., elements, channels).

        The transceiver's noise is in none of them.
        """
        return self._run("along", launch_dbm, lit, parameters)

    def transmit(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Light:
        """Like `propagate`, but it gives the light itself, for another link to carry on."""
        return self._run("light", launch_dbm, lit, parameters)

    def observe(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Observations:
        """Like `propagate`, but it also gives the spectra, readings and settings along the line.

        Args:
            launch_dbm: As in `propagate`.
            lit: As in `propagate`.
            parameters: As in `propagate`.

        Returns:
            What an objective or a constraint of two arguments is given.
        """
        return self._run("observations", launch_dbm, lit, parameters)

    def replace(self, **changes: Any) -> Self:
        """A copy with some sections, or the elements, changed."""
        return dataclasses.replace(self, **changes)

    def with_launch(self, launch_dbm: Any) -> Self:
        """The same link with another launch. A channel at NaN or minus infinity is dark."""
        if isinstance(launch_dbm, Light | Spectrum):
            raise InputError(
                "a launch is powers in dBm. Only `propagate`, `spectra` and `transmit` take "
                "another link's light; to evaluate two links as one, join their `elements`."
            )
        values = np.asarray(launch_dbm if isinstance(launch_dbm, _ARRAYS) else 0.0)
        per_channel = values.shape == self.frequency_thz.shape and values.dtype.kind == "f"
        if per_channel and (dark := ~(values > -np.inf)).any():
            link = self.with_launch(np.where(dark, self.launch_dbm, launch_dbm))
            return link.with_load(self.loading.lit & ~dark)
        launch = self.launch.replace(power_dbm=launch_dbm)
        check_tables(launch.in_order(np.arange(len(self.frequency_thz))), self.frequency_thz)
        return self._launching(launch, self.loading)

    def with_load(self, lit: Any) -> Self:
        """The same link with only the channels lit that are true in `lit`, each at its launch."""
        lit = np.asarray(lit)
        if lit.shape != self.frequency_thz.shape or not np.isin(lit, (0, 1)).all():
            raise InputError(
                f"`lit` must be true or false for each of the {len(self.frequency_thz)} channels."
            )
        launch = with_dark(
            self.launch.replace(power_dbm=self.launch_dbm), self.frequency_thz, lit == 0
        )
        with located(self.where()):
            return self._launching(launch, Loading.of(launch, self.frequency_thz))

    def with_parameters(self, parameters: Parameters) -> Self:
        """The link whose elements state these parameters, as `save` can write them."""
        return self.replace(elements=self._tree.elements(parameters, self.where()))

    def to_dataframe(self) -> "pd.DataFrame":
        """The elements as a table.

        Returns:
            One row per element: `element` (from 1), `type`, `name`, `distance_km` at its end, and
            a column for each key that any element states as one number or word.
        """
        import pandas as pd

        return pd.DataFrame(self._rows())

    def plot(self, axes: Axes | None = None) -> Axes:
        """Evaluate the link, and draw the power along it.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("linkopt.plots:plot_link")(self, axes)

    def label(self, index: int) -> str:
        """An element as messages name it: "element 4 (amplifier rdm1-co1-preamp)"."""
        return self.elements[index].label(index)

    def where(self, place: str = "") -> str:
        """The file and a place in it, to begin a message with."""
        return ", ".join(filter(None, (self.source, place))) or "link"

    def _rows(self) -> list[dict[str, Any]]:
        """Each element's place in the line, and the keys that it states as one number or word."""
        ends_km = np.cumsum([element.distance_km for element in self.elements]).tolist()
        return [
            {"element": number, "type": element.type, "name": element.name, "distance_km": end_km}
            | {key: x for key, x in element.stated().items() if isinstance(x, int | float | str)}
            for number, (element, end_km) in enumerate(zip(self.elements, ends_km, strict=True), 1)
        ]

    def _repr_html_(self) -> str:
        rows = self._rows()
        keys = dict.fromkeys(key for row in rows for key in row)
        low_thz, high_thz = self.frequency_thz[[0, -1]]
        caption = (
            f"Link of {len(rows)} elements and {rows[-1]['distance_km']:g} km, with "
            f"{len(self.frequency_thz)} channels from {low_thz:g} to {high_thz:g} THz"
        )
        return rows_table(caption, [keys | row for row in rows])

    @cached_property
    def _tree(self) -> ParameterTree:
        return ParameterTree(self.contexts_by_id)

    @cached_property
    def _models(self) -> dict[Any, ForwardModel]:
        """The forward models that `propagate` and its like ask for again and again."""
        return {}

    @cached_property
    def _widened(self) -> dict[FixedGrid, Self]:
        """The same link on the grids of other links' light."""
        return {}

    def _launching(self, launch: Launch, loading: Loading) -> Self:
        link = object.__new__(type(self))
        vars(link).update(vars(self), launch=launch, loading=loading)  # It shares the arrays.
        return link

    def _each(self, function: Any) -> tuple[Any, ...]:
        """A function of each element and its index, with its place before any error."""
        results = []
        try:
            for index, element in enumerate(self.elements):
                results.append(function(index, element))
        except InputError as error:
            raise InputError(f"{self.where(self.label(len(results)))}: {error}") from None
        return tuple(results)

    def _grid(self, bands_thz: frozenset[Band]) -> FixedGrid:
        plan = (tuple(row.tolist()) for row in (self.frequency_thz, self.baud_gbd, self.slot_ghz))
        return build_grid(Plan._make([*plan, bands_thz if self.physics.whole_band else None]))

    def _receiver_noise(self) -> np.ndarray:
        receiver, noise = self.receiver, np.zeros((2, len(self.frequency_thz)))
        for osnr_db in (receiver.transceiver_osnr_db, receiver.add_drop_osnr_db):
            if osnr_db is not None:
                in_signal = self.baud_gbd / OSNR_BANDWIDTH_GHZ
                noise[0] += to_linear(-sample(osnr_db, self.frequency_thz)) * in_signal
        if receiver.transceiver_snr_db is not None:
            noise[1] = to_linear(-sample(receiver.transceiver_snr_db, self.frequency_thz))
        return noise

    def _run(self, want: "_Want", sent: Any, lit: Any, parameters: Parameters | None) -> Any:
        """Check the arguments of `propagate` or its like, and call the compiled forward model."""
        link = self
        if isinstance(sent, Light):
            link, sent = self._meet(sent, lit)
        else:
            sent = self.check_channels("launch_dbm", sent, self.launch_dbm if sent is None else 0.0)
            if lit is not None or self.launch.dark_thz:
                lit = self.check_channels("lit", lit, self.loading.lit)
        vector, change, fields = None, None, None
        if parameters is not None:
            vector, change = link._tree.change(parameters)
            fields = link._retrained_fields(parameters)
        model = link.forward_model(vector, _EXTRAS[want])
        result = compiled(_propagate, model.shape, want)(model, change, fields, sent, lit)
        return Light._make((*result, link.grid)) if want == "light" else result

    def _retrained_fields(self, parameters: Parameters) -> ByColumn:
        """The arrays of the amplifiers whose models have other weights in `parameters`."""
        makes = self._tree.changed_makes(parameters)

        def learned(stack: Stack) -> dict[str, Any]:
            if not any(context.make in makes for run in stack.runs for context in run):
                return {}
            runs = [
                [context._replace(make=makes.get(context.make, context.make)) for context in run]
                for run in stack.runs
            ]
            return stack.block.learned_fields(runs)

        return self.layout.fields(learned)

    def _meet(self, light: Light, lit: Any) -> tuple[Self, "_Beams"]:
        """This link and another's light, on a grid that holds the noise of both."""
        if lit is not None:
            raise InputError("light has its own dark channels. Give `lit` to the first link.")
        theirs = light.grid.plan.bands_thz if isinstance(light.grid, FixedGrid) else None
        if light.grid != self._grid(theirs or frozenset()):
            raise InputError(
                f"{self.where()}: this light comes from a link with other `[channels]` or "
                "`conventions`. Give both links the same."
            )
        grid = self._grid((theirs or frozenset()) | (self.grid.plan.bands_thz or frozenset()))
        if grid != self.grid and grid not in self._widened:
            link = self._widened[grid] = object.__new__(type(self))
            vars(link).update(self.__getstate__(), makes=self.makes, grid=grid)
        light = light if light.grid == grid else refined(light, grid)
        return self._widened.get(grid, self), light[:-1]

    def check_channels(self, name: str, value: Any, default: Any) -> Array:
        """An argument as an array whose last axis is over the channels, or has one value for all.

        It has the type of `default`, which also stands for None. An error calls it `name`.
        """
        if isinstance(value, Spectrum):
            raise InputError("a `Spectrum` is only a reading. To chain links, use `link.transmit`.")
        array: Array = default if value is None else value
        if not isinstance(array, jax.Array):
            array = np.asarray(array, np.result_type(default))
        if array.shape[-1:] not in ((), (1,), self.frequency_thz.shape):
            raise InputError(
                f"`{name}` has the shape {array.shape}, but its last axis must hold the link's "
                f"{len(self.frequency_thz)} channels."
            )
        return array

    def _check_types(self) -> None:
        for name, kind in SECTIONS.items():
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"`{name}` must be a `linkopt.{kind.__name__}`.")
        if not 0 < len(self.elements) <= MAX_ELEMENTS:
            raise InputError(f"{self.where()}: a link needs 1 to {MAX_ELEMENTS} elements.")
        check_elements(self.elements)


_Want = Literal["received", "along", "light", "observations"]
_EXTRAS: dict[_Want, tuple[Extra, ...]] = {
    "received": (),
    "light": (),
    "along": ("along",),
    "observations": ("along", "readings", "settings"),
}
_Beams = tuple[PerBin, ...]
"""Light without its grid, which is the link's own and no part of a batch."""


def _propagate(
    want: _Want,
    model: ForwardModel,
    change: ArrayChange | None,
    fields: ByColumn | None,
    sent: _Beams | PerChannel,
    lit: Array | None,
) -> Any:
    """The forward model with changed parameters, mapped over any batch of launches."""
    model = model if fields is None else model.with_fields(fields)
    model, grid = model.shifted(change and change.offsets()), model.cascade.grid
    arguments: tuple[Any, Any]
    if isinstance(sent, tuple):
        arguments, shape = (sent, None), sent[0].shape
    else:
        lit = jnp.asarray(True if lit is None else lit, bool)
        shape = jnp.broadcast_shapes(jnp.shape(sent), lit.shape, (grid.channel_count,))
        launch_dbm = jnp.broadcast_to(sent, shape)
        arguments = launch_dbm, jnp.broadcast_to(lit, shape) & (launch_dbm > -jnp.inf)

    def send(sent: _Beams | PerChannel, lit: Array) -> Any:
        outputs = model(None, Light._make((*sent, grid)) if isinstance(sent, tuple) else sent, lit)
        if want == "light":
            return outputs.light[:-1]
        seen = outputs.observations
        return seen if want == "observations" else getattr(seen, want)

    for _ in shape[:-1]:
        send = jax.vmap(send)
    return send(*arguments)
