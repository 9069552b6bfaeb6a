"""A link: a channel plan, a launch, and the elements that light meets in turn."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.data.measurements import SAME_CHANNEL_THZ
from edfa_jax.errors import InputError
from edfa_jax.models.base import Make
from linkopt.cascade.line import SLOTS, Line, Offsets, along, build_line, place_elements, transmit
from linkopt.cascade.programs import compiled, run, shape_of
from linkopt.elements import MAX_ELEMENTS, Amplifier, Element
from linkopt.physics.light import Spectrum
from linkopt.spec.parts import Part, Table, sample
from linkopt.spec.sections import Channels, Launch, Physics, Receiver, Robust

MAX_COUPLINGS = 400_000_000
"""Elements times channels squared: the size of the interference matrices."""

SECTIONS: dict[str, type[Part]] = {
    "channels": Channels,
    "launch": Launch,
    "physics": Physics,
    "receiver": Receiver,
    "robust": Robust,
}


class Adjustment(NamedTuple):
    """Changes to a link's values that JAX can differentiate. Each has one row per element."""

    loss_db: Any = None
    """(elements, channels), added to `extra_loss_db`."""
    setting_db: Any = None
    """(elements,), added to an amplifier's `gain_db` or `output_power_dbm`."""
    tilt_db: Any = None
    """(elements,), added to an amplifier's `tilt_db`."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None


@dataclass(frozen=True)
class Link:
    """An immutable link. Per-channel values are put in ascending frequency when it is made."""

    channels: Channels
    elements: Sequence[Element]
    launch: Launch = field(default_factory=Launch)
    physics: Physics = field(default_factory=Physics)
    receiver: Receiver = field(default_factory=Receiver)
    robust: Robust = field(default_factory=Robust)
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
                object.__setattr__(self, name, _sorted(getattr(self, name), order))
                _check_tables(getattr(self, name), self.frequency_thz)
        with located(self.where()):
            self._check_channels()
        elements = []
        for index, (element, make) in enumerate(zip(self.elements, self.makes, strict=True)):
            with located(self.where(self.label(index))):
                elements.append(_sorted(element, order))
                _check_element(element, make, self.frequency_thz)
        object.__setattr__(self, "elements", tuple(elements))
        self._check_bands()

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
    def launch_dbm(self) -> np.ndarray:
        """The given launch."""
        return self.launch.spectrum_dbm(self.frequency_thz)

    @property
    def fixed(self) -> np.ndarray:
        """The channels whose launch the optimizer leaves alone."""
        return self._matches().sum(0) > 0

    @cached_property
    def makes(self) -> tuple[Make | None, ...]:
        """Each element's model, or None."""
        makes: list[Make | None] = [None] * len(self.elements)
        for index, element in enumerate(self.elements):
            if isinstance(element, Amplifier) and element.model is not None:
                with located(self.where(self.label(index))):
                    makes[index] = element.load_make()
        return tuple(makes)

    @property
    def amplifiers(self) -> list[tuple[int, Amplifier, Make | None]]:
        """Each amplifier's index among the elements, itself, and its model."""
        return [
            (index, element, self.makes[index])
            for index, element in enumerate(self.elements)
            if isinstance(element, Amplifier)
        ]

    @property
    def band_groups(self) -> list[list[int]]:
        """Each run of neighboring amplifiers that state a band, as indices."""
        banded = [getattr(element, "band_thz", None) is not None for element in self.elements]
        runs = groupby(range(len(banded)), banded.__getitem__)
        return [list(indices) for is_banded, indices in runs if is_banded]

    def coverage(self, group: Sequence[int]) -> np.ndarray:
        """How many of these amplifiers act on each channel."""
        counts = np.zeros(len(self.frequency_thz), int)
        for element in (self.elements[index] for index in group):
            assert isinstance(element, Amplifier)
            counts[element.channels(self.frequency_thz)] += 1
        return counts

    @property
    def files(self) -> list[Path]:
        """The link file and the model files, which no output may replace."""
        models = [getattr(element, "model", None) for element in self.elements]
        sources = [Path(self.source)] if self.source else []
        return sources + sorted({model for model in models if isinstance(model, Path)})

    @cached_property
    def places(self) -> np.ndarray:
        """Where each element lies in `line`."""
        return place_elements(self.elements)

    @cached_property
    def line(self) -> Line:
        """The link's numbers as a pytree."""
        return self._build(padded=False)

    @cached_property
    def padded_line(self) -> Line:
        """The same, in a shape that links of other lengths share."""
        return self._build(padded=True)

    def propagate(
        self, launch_dbm: Any = None, *, lit: Any = None, adjustment: Adjustment | None = None
    ) -> Spectrum:
        """The spectrum at the receiver. It is pure, and works under `jit`, `grad` and `vmap`.

        The launch defaults to the link's own. Leading axes of `launch_dbm` and `lit` are a batch.
        A channel is dark where `lit` is false, or where its launch is NaN or minus infinity.
        """
        program = compiled(_propagate, self._shape)
        return program(self.line, *self._arguments(launch_dbm, lit, adjustment))

    __call__ = propagate

    def spectra(
        self, launch_dbm: Any = None, *, lit: Any = None, adjustment: Adjustment | None = None
    ) -> Spectrum:
        """Like `propagate`, but after every element: (..., elements, channels).

        The transceiver's noise is in none of them.
        """
        return run(
            _propagate, self.line, *self._arguments(launch_dbm, lit, adjustment), self.places
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some sections, or the elements, changed."""
        return dataclasses.replace(self, **changes)

    def with_launch(self, launch_dbm: Any) -> Self:
        """The same link with another launch."""
        launch = self.launch.replace(power_dbm=launch_dbm)
        _check_tables(_sorted(launch, np.arange(len(self.frequency_thz))), self.frequency_thz)
        link = object.__new__(type(self))
        vars(link).update(vars(self), launch=launch)  # It shares the arrays built so far.
        return link

    def adjusted(self, adjustment: Adjustment) -> Self:
        """The link whose own values include the adjustment, as `save` can write it."""
        loss_db, setting_db, tilt_db = jax.tree.map(lambda x: np.asarray(x, float), adjustment)
        elements = []
        for index, element in enumerate(self.elements):
            changes: dict[str, Any] = {}
            if loss_db is not None and loss_db[index].any():
                extra_db = sample(element.extra_loss_db, self.frequency_thz) + loss_db[index]
                changes["extra_loss_db"] = self._as_curve(extra_db.round(5))
            if isinstance(element, Amplifier):
                for key, change in ((element.setting, setting_db), ("tilt_db", tilt_db)):
                    if change is not None and change[index]:
                        changes[key] = round(getattr(element, key) + change[index], 5)
            elements.append(element.replace(**changes) if changes else element)
        return self.replace(elements=elements)

    def label(self, index: int) -> str:
        """An element as messages name it: "element 4 (amplifier rdm1-co1-preamp)"."""
        element = self.elements[index]
        name = element.name or getattr(element, "unit", None) or ""
        return f"element {index + 1} ({f'{element.type} {name}'.strip()})"

    def where(self, place: str = "") -> str:
        """The file and a place in it, to begin a message with."""
        return ", ".join(filter(None, (self.source, place))) or "link"

    @cached_property
    def _shape(self) -> Hashable:
        return repr(shape_of(self.line))  # Text remembers its hash.

    def _as_curve(self, values: np.ndarray) -> Any:
        if not np.ptp(values):
            return values[0]
        return Table(frequency_thz=tuple(self.frequency_thz), value=tuple(values))

    def _build(self, *, padded: bool) -> Line:
        plan = (self.frequency_thz, self.baud_gbd, self.physics, self.receiver)
        with jax.ensure_compile_time_eval():
            return build_line(self.elements, self.makes, *plan, padded=padded)

    def _arguments(self, launch_dbm: Any, lit: Any, adjustment: Adjustment | None) -> tuple:
        launch_dbm = self.launch_dbm if launch_dbm is None else launch_dbm
        launch_dbm = self._spectral("launch_dbm", launch_dbm, float)
        lit = None if lit is None else self._spectral("lit", lit, bool)
        return launch_dbm, lit, None if adjustment is None else (adjustment, self.places)

    def _spectral(self, name: str, value: Any, dtype: type) -> Any:
        array: Any = value if isinstance(value, jax.Array) else np.asarray(value, dtype)
        if array.shape[-1:] not in ((), (1,), self.frequency_thz.shape):
            raise InputError(
                f"`{name}` has the shape {array.shape}, but its last axis must hold the link's "
                f"{len(self.frequency_thz)} channels."
            )
        return array

    def _matches(self) -> np.ndarray:
        fixed_thz = np.array(self.launch.fixed_thz or ())
        return abs(fixed_thz[:, None] - self.frequency_thz) < SAME_CHANNEL_THZ

    def _check_types(self) -> None:
        for name, kind in SECTIONS.items():
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"`{name}` must be a `linkopt.{kind.__name__}`.")
        if not 0 < len(self.elements) <= MAX_ELEMENTS:
            raise InputError(f"{self.where()}: a link needs 1 to {MAX_ELEMENTS} elements.")
        if not all(isinstance(element, Element) for element in self.elements):
            raise InputError("`elements` must be one flat list of fibers, amplifiers and the like.")

    def _check_bands(self) -> None:
        """Amplifiers side by side, each with a band, must share the channels out between them."""
        for group in self.band_groups:
            counts = self.coverage(group)
            if len(group) > 1 and np.ptp(counts):
                odd = counts.argmax() if counts.min() else counts.argmin()
                raise InputError(
                    f"{self.where(self.label(group[0]))}: the channel at "
                    f"{self.frequency_thz[odd]:g} THz lies in {counts[odd]} of the bands of the "
                    "amplifiers here. Set `band_thz` so that each channel lies in one."
                )

    def _check_channels(self) -> None:
        frequency_thz, baud_gbd = self.frequency_thz, self.baud_gbd
        crowded = np.diff(frequency_thz) * 1e3 < (baud_gbd[1:] + baud_gbd[:-1]) / 2 - 1e-3
        for index in np.flatnonzero(crowded):
            raise InputError(
                f"the channels at {frequency_thz[index]:.4f} and {frequency_thz[index + 1]:.4f} "
                f"THz overlap at {baud_gbd[index]:g} and {baud_gbd[index + 1]:g} GBd. Space them "
                "wider, or lower `baud_gbd`."
            )
        for fixed_thz, match in zip(self.launch.fixed_thz or (), self._matches(), strict=True):
            if not match.any():
                raise InputError(f"`fixed_thz` names {fixed_thz} THz, where there is no channel.")


def _sorted(part: Any, order: np.ndarray) -> Any:
    lists = part.per_channel()
    for key, values in lists.items():
        if len(values) != len(order):
            raise InputError(
                f"`{key}` has {len(values)} values for {len(order)} channels. Give one number, "
                "or one per channel."
            )
    if not lists or (np.diff(order) > 0).all():
        return part
    return part.replace(**{key: np.array(values)[order] for key, values in lists.items()})


def _check_tables(part: Part, frequency_thz: np.ndarray) -> None:
    for key, table in vars(part).items():
        if type(table) is Table and table.frequency_thz:
            low_thz, high_thz = min(table.frequency_thz), max(table.frequency_thz)
            if frequency_thz[0] < low_thz - 1e-6 or frequency_thz[-1] > high_thz + 1e-6:
                raise InputError(
                    f"the table `{key}` covers {low_thz:g} to {high_thz:g} THz, but the channels "
                    f"run from {frequency_thz[0]:g} to {frequency_thz[-1]:g} THz. Extend it."
                )


def _check_element(element: Element, make: Make | None, frequency_thz: np.ndarray) -> None:
    if isinstance(element, Amplifier):
        frequency_thz = frequency_thz[element.channels(frequency_thz)]
        if not len(frequency_thz):
            raise InputError("no channel lies in `band_thz`. Correct it, or remove the amplifier.")
        if make is not None:
            make.check_band(frequency_thz)
            if element.unit is not None:
                make.check_unit(element.unit)
            mode = "power" if element.constant_power else "gain"
            if mode not in make.info.ranges:
                other = "gain_db" if element.constant_power else "output_power_dbm"
                raise InputError(
                    f"the model was never measured at constant {mode}, so `{element.setting}` "
                    f"means nothing to it. Set `{other}`, or train on spectra in this mode."
                )
    _check_tables(element, frequency_thz)


def _propagate(line: Line, launch_dbm: Any, lit: Any, change: Any, places: Any = None) -> Spectrum:
    channels = line.receiver_noise.shape[-1]
    lit = jnp.asarray(True if lit is None else lit, bool)
    shape = jnp.broadcast_shapes(jnp.shape(launch_dbm), lit.shape, (channels,))
    launch_dbm = jnp.broadcast_to(launch_dbm, shape)
    lit = jnp.broadcast_to(lit, shape) & (launch_dbm > -jnp.inf)
    offsets = Offsets() if change is None else _by_stage(line.size, *change)
    send: Any = partial(_send, line, offsets, places)
    for _ in shape[:-1]:
        send = jax.vmap(send)
    return send(launch_dbm, lit)


def _send(line: Line, offsets: Offsets, places: Any, launch_dbm: Any, lit: Any) -> Spectrum:
    if places is None:
        return transmit(line, launch_dbm, lit, offsets)[0]
    lights = transmit(line, launch_dbm, lit, offsets, lambda probe: probe.light)[1]
    return jax.tree.map(lambda rows: rows[places], along(lights, lit))


def _by_stage(stages: int, adjustment: Adjustment, places: Any) -> Offsets:
    def spread(rows: Any) -> Any:
        slots = jnp.zeros((stages * SLOTS, *rows.shape[1:])).at[places].set(rows)
        return slots.reshape(stages, SLOTS, *rows.shape[1:])

    loss_db, *settings = jax.tree.map(spread, adjustment)
    return Offsets(loss_db, *jax.tree.map(lambda slots: slots[:, -1], settings))
