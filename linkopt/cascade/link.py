"""A link: a channel plan, a launch, and the elements that light meets in turn."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from edfa_jax.compilation import SMALL_WORK
from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import InputError, located
from edfa_jax.models.base import Make
from edfa_jax.threads import one_thread
from edfa_jax.units import thz_to_nm, to_linear
from linkopt.cascade.forward import (
    EXTRAS_NEEDED,
    Extra,
    ForwardModel,
    Observations,
    Wanted,
    propagate_batch,
)
from linkopt.cascade.layout import Layout, Stack, stack_elements
from linkopt.cascade.loop import ByColumn
from linkopt.cascade.parameters import (
    Parameters,
    ParameterTree,
    ParameterVector,
    element_ids,
)
from linkopt.cascade.posterior import Posterior
from linkopt.cascade.programs import compiled
from linkopt.elements import Element
from linkopt.elements.block import ElementContext
from linkopt.elements.impairments import Impairments, in_series
from linkopt.elements.repeats import MAX_ELEMENTS, check_elements
from linkopt.physics.arrays import Array
from linkopt.physics.grid import Band, FixedGrid, Plan, build_grid
from linkopt.physics.light import Light, Spectrum, refined
from linkopt.physics.nli.line import Formats
from linkopt.physics.nli.representatives import ChannelPlan
from linkopt.physics.silica import beta2_ps2_per_km
from linkopt.spec.curves import check_tables, sample
from linkopt.spec.loading import Loading, with_dark
from linkopt.spec.modulation import GAUSSIAN, Moments, cumulants, most_gaussian
from linkopt.spec.records import StrictRecord
from linkopt.spec.sections import Calibrated, Channels, InService, Launch, Physics, Receiver, Robust
from linkopt.spec.transceiver import OSNR_BANDWIDTH_GHZ

if TYPE_CHECKING:
    import pandas as pd

MAX_COUPLINGS = 400_000_000
"""The most elements times channels squared, which is the size of the interference matrices. It
is chosen to keep one copy of them under 2 GB.
"""

_ARRAYS = (list, tuple, np.ndarray, jax.Array)

SECTIONS: dict[str, type[StrictRecord]] = {
    "channels": Channels,
    "launch": Launch,
    "physics": Physics,
    "receiver": Receiver,
    "robust": Robust,
    "calibration": Calibrated,
    "in_service": InService,
}
"""The class of each section of a link file, by its name there and in a `Link`."""


@dataclass(frozen=True)
class Link:
    """An optical line: a channel plan, a launch, and the elements that light meets in turn.

    A link is immutable, and is checked when it is made. Its per-channel values are then put in
    ascending frequency. `propagate` and its like are pure functions for use with JAX; `evaluate`
    and `optimize` take a link and give checked results. A notebook shows its elements as a table.

    Attributes:
        channels: The channel plan.
        elements: Fibers, amplifiers and the like, in one flat sequence of at most 4,000. With
            none, the link is a back-to-back: the launch arrives with the receiver's noise alone.
        launch: The power that is sent, and the optimizer's limits on it.
        physics: Which effects of the fiber are modeled.
        receiver: The noise that is added at the far end, and what is wanted there.
        robust: The uncertain conditions that a launch must cope with.
        calibration: What `calibrate` left unknown of the elements.
        in_service: The line as it runs until this link's settings are applied, if that differs.
        source: The file that the link was read from, which messages name. It may be empty.
        catalog: The catalog that this file took the receiver's modes from, if any.

    Raises:
        InputError: If channels overlap, a list or a table does not fit the channels, an element
            cannot stand in this link, or the link is too large.

    Example:
        >>> import jax
        >>> from linkopt import Amplifier, Channels, Fiber, Launch, Link, repeat
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> plan = Channels(first_thz=191.4, spacing_ghz=200, count=24)
        >>> link = Link(plan, repeat(span, count=5), Launch(power_dbm=-1))
        >>> link
        Link(24 channels, 10 elements)
        >>> link.propagate().gsnr_db.shape
        (24,)
        >>> slopes = jax.grad(lambda dbm: link.propagate(dbm).gsnr_db.mean())(link.launch_dbm)
        >>> bool(slopes.sum() > 0)  # More power would still help.
        True
    """

    channels: Channels
    elements: Sequence[Element]
    launch: Launch = field(default_factory=Launch)
    physics: Physics = field(default_factory=Physics)
    receiver: Receiver = field(default_factory=Receiver)
    robust: Robust = field(default_factory=Robust)
    calibration: Calibrated = field(default_factory=Calibrated)
    in_service: InService = field(default_factory=InService)
    source: str = field(default="", compare=False)
    catalog: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        """Put the per-channel values in ascending frequency, and check the whole link."""
        object.__setattr__(self, "elements", tuple(self.elements))
        self._check_types()
        order = self.channels.grid_thz().argsort()
        if len(self.elements) * len(order) ** 2 > MAX_COUPLINGS:
            raise InputError(
                f"{self.where()}: the link is too large. Its number of elements, times the square "
                f"of its number of channels, may be at most {MAX_COUPLINGS:,}. Split the link."
            )
        for name in SECTIONS:
            with located(self.where(f"[{name}]")):
                object.__setattr__(self, name, getattr(self, name).in_order(order))
                check_tables(getattr(self, name), self.frequency_thz)
        with located(self.where()):
            self.channels.check_room()
            _ = self.loading
        elements = self._map_elements(lambda index, element: element.in_order(order))
        object.__setattr__(self, "elements", elements)
        contexts = self.contexts
        self._map_elements(lambda index, element: element.check(contexts[index]))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fields alone, without the cached arrays and models."""
        return {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Link({len(self.frequency_thz)} channels, {len(self.elements)} elements)"

    @cached_property
    def frequency_thz(self) -> np.ndarray:
        """The channels' centers, ascending, (channels,)."""
        frequency_thz = np.sort(self.channels.grid_thz())
        frequency_thz.setflags(write=False)
        return frequency_thz

    @property
    def baud_gbd(self) -> np.ndarray:
        """Each channel's symbol rate, (channels,)."""
        return sample(self.channels.baud_gbd, self.frequency_thz)

    @property
    def formats(self) -> tuple[str | Moments, ...]:
        """Each channel's modulation, as `propagate` takes it.

        It is the one that the channels state, or else the most disturbing one among the modes that
        fit the channel. It is Gaussian if neither is stated, or if ASE fills the channel.
        """
        stated, is_filler = self.channels.modulation, self.loading.idle & ~self.loading.added
        if stated is None:
            of_modes = {
                baud: most_gaussian([x.modulation for x in self.receiver.modes if x.fits(baud)])
                for baud in set(self.baud_gbd)
            }
            stated = tuple(of_modes[baud] for baud in self.baud_gbd)
        each = stated if isinstance(stated, tuple) else (stated,) * len(is_filler)
        return tuple(GAUSSIAN if ase else own for own, ase in zip(each, is_filler, strict=True))

    @cached_property
    def impairments(self) -> Impairments:
        """The dispersion, PMD, PDL, latency and passbands that each channel has gathered."""
        gathered_ps_nm = sample(self.channels.accumulated_dispersion_ps_nm, self.frequency_thz)
        before = Impairments(gathered_ps_nm, *np.zeros((3, len(gathered_ps_nm))))
        return in_series([before, *(each.element.impairments(each) for each in self.contexts)])

    @property
    def slot_ghz(self) -> np.ndarray:
        """The width of each channel's slot, (channels,)."""
        return self.channels.slots_ghz()

    @property
    def launch_dbm(self) -> np.ndarray:
        """The launch that the link states, (channels,). A dark channel has its power if lit."""
        return self.launch.spectrum_dbm(self.frequency_thz, self.baud_gbd, self.loading.lit)

    @cached_property
    def loading(self) -> Loading:
        """Which channels are dark, idle, in service, or being added."""
        return Loading.of(self.launch, self.frequency_thz)

    @property
    def fixed(self) -> np.ndarray:
        """Whether each channel is in `fixed_thz`, and so keeps its launch, (channels,)."""
        return self.loading.fixed

    @cached_property
    def makes(self) -> tuple[Make | None, ...]:
        """Each element's learned model, or None where it has none."""
        return self._map_elements(lambda index, element: element.load_make())

    @cached_property
    def posterior(self) -> Posterior | None:
        """What a calibration left unknown of the elements, or None. Its file is read on first
        use.
        """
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
        values |= {self.catalog} if self.catalog else set()
        return ([Path(self.source)] if self.source else []) + sorted(values)

    @cached_property
    def grid(self) -> FixedGrid:
        """The channels, and bins for the noise that the elements emit around them."""
        makes = self.makes
        bands = self._map_elements(
            lambda i, element: element.noise_band_thz(self.frequency_thz, makes[i])
        )
        return self._grid(frozenset(filter(None, bands)))

    @cached_property
    def contexts(self) -> tuple[ElementContext, ...]:
        """Each element together with its position, its model and the link's grid."""
        grid, places = self.grid, enumerate(self.makes)
        return tuple(
            ElementContext(self.elements, index, make, grid, self.physics) for index, make in places
        )

    @cached_property
    def contexts_by_id(self) -> dict[str, ElementContext]:
        """The `contexts` by each element's identity: its name, or a text such as "fiber#2"."""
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
        """Where each element lies in the arrays of the compiled loop."""
        coherent = self.physics.nonlinear and self.physics.whole_band
        with one_thread():
            stacks = stack_elements(self.contexts, self.where)
            layout = Layout(stacks, self.grid, self.receiver_noise(), padded=False)
            return layout.with_line(self.channel_plan()) if coherent else layout

    @cached_property
    def padded_layout(self) -> Layout:
        """The `layout` with idle stages added, so that links of other lengths share its shape."""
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
        """Send a launch through the link, and give the spectrum at the receiver.

        It is pure, and works under `jax.jit`, `jax.grad` and `jax.vmap`. It checks no ranges and
        gives no warnings; `evaluate` does. Calling the link itself does the same.

        Args:
            launch_dbm: One power for all channels, or one for each, (..., channels). Leading axes
                are a batch. NaN or minus infinity is a dark channel. It may also be the `Light`
                that another link transmits. The default is the link's own launch.
            lit: Which channels are on, (..., channels). The default is the link's own load.
            parameters: Any part of `Link.parameters`, to use in place of the link's own values.

        Returns:
            A spectrum whose arrays are (..., channels). A dark channel has a signal of -100 dBm and
            ratios of 0 dB.

        Raises:
            InputError: If an argument has the wrong shape or an unknown key, or the light comes
                from a link with other channels.
        """
        return self._run("received", launch_dbm, lit, parameters)

    __call__ = propagate

    def spectra(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Spectrum:
        """Like `propagate`, but it gives the spectrum after every element.

        Args:
            launch_dbm, lit, parameters: As in `propagate`.

        Returns:
            A spectrum whose arrays are (..., elements, channels), without the transceiver's noise.
        """
        return self._run("along", launch_dbm, lit, parameters)

    def transmit(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Light:
        """Like `propagate`, but it gives the light itself, for another link to carry on.

        Args:
            launch_dbm, lit, parameters: As in `propagate`.

        Returns:
            The light after the last element. `second.propagate(first.transmit())` chains two links
            that have the same channels.
        """
        return self._run("light", launch_dbm, lit, parameters)

    def observe(
        self, launch_dbm: Any = None, *, lit: Any = None, parameters: Parameters | None = None
    ) -> Observations:
        """Like `propagate`, but it also gives the spectra, readings and settings along the line.

        Args:
            launch_dbm, lit, parameters: As in `propagate`.

        Returns:
            The observations, which an objective or a constraint of two arguments is given too.
        """
        return self._run("observations", launch_dbm, lit, parameters)

    def replace(self, **changes: Any) -> Self:
        """A copy with some sections, or the elements, changed.

        Args:
            **changes: The new values, by the names of the link's fields.

        Raises:
            InputError: If the new link is not valid.
        """
        return dataclasses.replace(self, **changes)

    def with_launch(self, launch_dbm: Any) -> Self:
        """A copy of the link with another launch. It shares this link's arrays, so it is cheap.

        Args:
            launch_dbm: One power for all channels, one for each, (channels,), or a `Table`. A
                channel at NaN or minus infinity becomes dark.

        Raises:
            InputError: If the launch does not fit the channels, or lies outside -80 to 40 dBm.
        """
        if isinstance(launch_dbm, Light | Spectrum):
            raise InputError(
                "give the launch as powers in dBm. Only `propagate`, `spectra` and `transmit` take "
                "another link's light; to evaluate two links as one, join their `elements`."
            )
        values = np.asarray(launch_dbm if isinstance(launch_dbm, _ARRAYS) else 0.0)
        per_channel = values.shape == self.frequency_thz.shape and values.dtype.kind == "f"
        if per_channel and (dark := ~(values > -np.inf)).any():
            link = self.with_launch(np.where(dark, self.launch_dbm, launch_dbm))
            return link.with_load(self.loading.lit & ~dark)
        launch = self.launch.replace(power_dbm=launch_dbm)
        check_tables(launch.in_order(np.arange(len(self.frequency_thz))), self.frequency_thz)
        return self._sharing_arrays(launch, self.loading)

    def with_load(self, lit: Any) -> Self:
        """A copy of the link with other channels lit, each at the launch that it has now.

        Any `total_dbm` is dropped, since it was stated for another load.

        Args:
            lit: Which channels are on, (channels,).

        Raises:
            InputError: If `lit` has another shape, or leaves no channel with traffic.
        """
        lit = np.asarray(lit)
        if lit.shape != self.frequency_thz.shape or not np.isin(lit, (0, 1)).all():
            raise InputError(
                f"`lit` must be true or false for each of the {len(self.frequency_thz)} channels."
            )
        launch = with_dark(
            self.launch.replace(power_dbm=self.launch_dbm), self.frequency_thz, lit == 0
        )
        line = self.layout.line
        if line and line.points:  # Mixing among three channels is sampled for the load.
            return self.replace(launch=launch)
        with located(self.where()):
            return self._sharing_arrays(launch, Loading.of(launch, self.frequency_thz))

    def with_record(self, in_service: InService) -> Self:
        """A copy of the link with another `in_service`. It shares this link's arrays.

        Args:
            in_service: The new section.
        """
        link = self._sharing_arrays(self.launch, self.loading)
        vars(link).update(in_service=in_service)
        return link

    def with_parameters(self, parameters: Parameters) -> Self:
        """A copy of the link whose elements state other parameters, so that it can be saved.

        Args:
            parameters: Any part of `Link.parameters`, with new values. They must not be traced.

        Raises:
            InputError: If a key is unknown, a shape is wrong, or an element refuses a value.
        """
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
        """An element as messages name it, such as "element 4 (amplifier rdm1-co1-preamp)".

        Args:
            index: Its index in `elements`, from 0.
        """
        return self.elements[index].label(index)

    def where(self, place: str = "") -> str:
        """The link's file and a place in it, to begin a message with.

        Args:
            place: A section or an element's label. It may be empty.
        """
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
        """The elements as a table, for a notebook."""
        rows = self._rows()
        keys = dict.fromkeys(key for row in rows for key in row)
        low_thz, high_thz = self.frequency_thz[[0, -1]]
        length_km = sum(element.distance_km for element in self.elements)
        caption = (
            f"Link of {len(rows)} elements and {length_km:g} km, with "
            f"{len(self.frequency_thz)} channels from {low_thz:g} to {high_thz:g} THz"
        )
        return rows_table(caption, [keys | row for row in rows])

    @cached_property
    def _tree(self) -> ParameterTree:
        """The link's numbers in the form of `parameters`."""
        return ParameterTree(self.contexts_by_id)

    @cached_property
    def _models(self) -> dict[Any, ForwardModel]:
        """The forward models that `propagate` and its like ask for again and again."""
        return {}

    @cached_property
    def _on_wider_grids(self) -> dict[FixedGrid, Self]:
        """Copies of this link on the grids that it has needed to take other links' light."""
        return {}

    def _sharing_arrays(self, launch: Launch, loading: Loading) -> Self:
        """A copy with another launch and loading, which keeps the cached arrays and models."""
        link = object.__new__(type(self))
        vars(link).update(vars(self), launch=launch, loading=loading)  # It shares the arrays.
        return link

    def _map_elements(self, function: Any) -> tuple[Any, ...]:
        """Call `function(index, element)` for each element. An error gets that element's label."""
        results = []
        try:
            for index, element in enumerate(self.elements):
                results.append(function(index, element))
        except InputError as error:
            raise InputError(f"{self.where(self.label(len(results)))}: {error}") from None
        return tuple(results)

    def _grid(self, bands_thz: frozenset[Band]) -> FixedGrid:
        """The grid of this link's channels, with bins for noise in these bands."""
        plan = (tuple(row.tolist()) for row in (self.frequency_thz, self.baud_gbd, self.slot_ghz))
        return build_grid(Plan._make([*plan, bands_thz if self.physics.whole_band else None, 0]))

    def channel_plan(self) -> ChannelPlan:
        """What interference depends on in the channels."""
        channels, frequency_thz = self.channels, self.frequency_thz
        gathered_ps_nm = sample(channels.accumulated_dispersion_ps_nm, frequency_thz)
        return ChannelPlan(
            frequency_thz=frequency_thz,
            band_thz=self.baud_gbd / 1e3,
            start_ps2=beta2_ps2_per_km(gathered_ps_nm, thz_to_nm(frequency_thz)),
            cumulants=cumulants(self.formats),
            lit=self.loading.lit,
        )

    def receiver_noise(self) -> np.ndarray:
        """The receiver's optical and electrical noise, each over the signal, (2, channels)."""
        receiver, noise = self.receiver, np.zeros((2, len(self.frequency_thz)))
        for osnr_db in (receiver.transceiver_osnr_db, receiver.add_drop_osnr_db):
            if osnr_db is not None:
                in_signal = self.baud_gbd / OSNR_BANDWIDTH_GHZ
                noise[0] += to_linear(-sample(osnr_db, self.frequency_thz)) * in_signal
        if receiver.transceiver_snr_db is not None:
            noise[1] = to_linear(-sample(receiver.transceiver_snr_db, self.frequency_thz))
        return noise

    def _run(self, want: Wanted, sent: Any, lit: Any, parameters: Parameters | None) -> Any:
        """Check the arguments of `propagate` or its like, and call the compiled forward model."""
        link = self
        if isinstance(sent, Light):
            link, sent = self._on_common_grid(sent, lit)
        else:
            sent = self.check_channels("launch_dbm", sent, self.launch_dbm if sent is None else 0.0)
            if lit is not None or self.launch.dark_thz:
                lit = self.check_channels("lit", lit, self.loading.lit)
        vector, change, fields = None, None, None
        if parameters is not None:
            vector, change = link._tree.change(parameters)
            fields = link._retrained_fields(parameters)
        model = link.forward_model(vector, EXTRAS_NEEDED[want])
        program = compiled(propagate_batch, model.shape, want)
        launches = math.prod(np.shape(sent.signal_mw if isinstance(sent, Light) else sent)[:-1])
        work = SMALL_WORK + launches * link.layout.work  # Never small: programs call this in loops.
        result = program(model, change, fields, sent, lit, work=work)
        if want != "light":
            return result
        upstream = result.upstream and result.upstream._replace(formats=Formats(link.formats))
        return result._replace(grid=link.grid, upstream=upstream)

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

    def on_grid(self, grid: FixedGrid) -> Self:
        """A copy of the link that works on other bins of noise.

        Args:
            grid: A grid of this link's channels.
        """
        link = object.__new__(type(self))
        vars(link).update(self.__getstate__(), makes=self.makes, grid=grid)
        return link

    def _on_common_grid(self, light: Light, lit: Any) -> tuple[Self, Light]:
        """This link on a grid that also holds another's noise, and that light without its grid."""
        if lit is not None:
            raise InputError(
                "a `Light` already says which channels are dark. Give `lit` to the first link of "
                "the chain instead."
            )
        theirs = light.grid.plan.bands_thz if isinstance(light.grid, FixedGrid) else None
        if light.grid != self._grid(theirs or frozenset()):
            raise InputError(
                f"{self.where()}: this light comes from a link with other `[channels]` or "
                "`conventions`. Give both links the same."
            )
        if light.upstream and light.upstream.formats != self.formats:
            raise InputError(
                f"{self.where()}: this light comes from a link with another `modulation`. State "
                "the same in the `[channels]` of both links."
            )
        grid = self._grid((theirs or frozenset()) | (self.grid.plan.bands_thz or frozenset()))
        if grid != self.grid and grid not in self._on_wider_grids:
            self._on_wider_grids[grid] = self.on_grid(grid)
        light = light if light.grid == grid else refined(light, grid)
        return self._on_wider_grids.get(grid, self), light._replace(grid=None)

    def check_channels(self, name: str, value: Any, default: Any) -> Array:
        """Turn an argument into an array whose last axis is over the channels, or has one value.

        Args:
            name: What an error calls the argument.
            value: The argument, which may be traced.
            default: What None stands for. A list is given its type.

        Raises:
            InputError: If the last axis has another length.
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
        """Raise `InputError` unless the sections and the elements are of the right classes."""
        for name, kind in SECTIONS.items():
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"`{name}` must be a `linkopt.{kind.__name__}`.")
        if len(self.elements) > MAX_ELEMENTS:
            raise InputError(f"{self.where()}: a link may have at most {MAX_ELEMENTS} elements.")
        check_elements(self.elements)
