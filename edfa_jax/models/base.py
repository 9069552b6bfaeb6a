"""What every gain model offers, to tables of measurements and to links.

A make is a type of amplifier, and a unit is one amplifier of that type. `Make` is the interface
that links use, and `GainModel` adds what a model learned from measurements has.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import jax
import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from edfa_jax.data.measurements import Measurements
from edfa_jax.display import Axes, html_table, span
from edfa_jax.errors import InputError, located, suggest
from edfa_jax.files.output import PathLike, write_file
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.info import ControlMode as ControlMode
from edfa_jax.models.info import Info as Info
from edfa_jax.models.info import Ranges as Ranges
from edfa_jax.models.info import distance_outside
from edfa_jax.units import to_linear

if TYPE_CHECKING:  # Links of ideal amplifiers do without Flax, which is slow to import.
    import pandas as pd

    from edfa_jax.models.module import GainModule

METADATA_KEY = "edfa_jax"
"""The key of the JSON description in a model file's metadata."""
MAX_SHAPE_DISTANCE = 1.1
"""Beyond this `shape_distance`, a model that is not `structured` is not believed. The trained
shapes lie within 1. The margin is a judgment, so that an optimum on that limit is still believed.
"""
ALIKE_DB = 1.5
"""Units whose mean gain shapes differ by less may stand in for each other in a control mode. A
judgment: units of one make lie closer, and an unflattened amplifier in two modes lies further."""
Z90 = 1.645
"""Half the width of a 90% interval, in standard deviations."""

Array: TypeAlias = Any
"""A NumPy array, or a JAX array or tracer: code that takes one answers in kind."""

Terms = Any
"""One unit's share of a model, sampled on a channel plan: a small pytree of float32 arrays."""


class Drive(NamedTuple):
    """What an amplifier is given: its input and its settings.

    The fields are NumPy or JAX arrays, or numbers. Leading axes are a batch.

    Attributes:
        input_mw: The power per channel, signal and noise together, (*batch, channels). A dark
            channel is exactly 0.
        setting_db: The gain in dB, (*batch,). At constant power it is the total output in dBm, and
            at constant pump 10 log10 of the pump's mW or mA.
        tilt_db: The tilt setting, (*batch,). A positive one favors low frequencies.
        constant_power: Whether the amplifier holds its total output, (*batch,).
        constant_pump: Whether it holds its pump, (*batch,).
        lit: Which channels hold a signal, (*batch, channels), if some hold only noise.

    Example:
        >>> Drive(np.full(3, 0.01), setting_db=18.0).settings
        (18.0, 0.0, False, False)
    """

    input_mw: Any
    setting_db: Any
    tilt_db: Any = 0.0
    constant_power: Any = False
    constant_pump: Any = False
    lit: Any = None

    @property
    def settings(self) -> tuple[Any, ...]:
        """The fields that have no axis over the channels."""
        return self.setting_db, self.tilt_db, self.constant_power, self.constant_pump

    @classmethod
    def of(cls, data: Measurements) -> "Drive":
        """The inputs and settings of measured records, as one batch.

        Args:
            data: The records. Their outputs are not used.
        """
        input_mw = np.where(data.lit, to_linear(data.input_dbm.astype(float)), 0)
        return cls(input_mw, data.setting_db, data.tilt_db, data.constant_power, data.constant_pump)


class Response(Protocol):
    """A make's behavior on one channel plan. It is a pytree, so it can be an argument of `jit`.

    Both methods are pure and differentiable, and finite on dark channels. They describe the
    amplifier alone, without the terms of the instruments that measured it.
    """

    def gain_db(self, terms: Terms, drive: Drive) -> Any:
        """The gain per channel, (*batch, channels).

        Args:
            terms: One unit's part of the model, from `Make.terms`.
            drive: The input and the settings.
        """

    def noise_figure_db(self, terms: Terms, drive: Drive) -> Any:
        """The noise figure per channel. It has a meaning only if `Info.has_noise_figure`.

        Args:
            terms: One unit's part of the model, from `Make.terms`.
            drive: The input and the settings.
        """


class Make(ABC):
    """Amplifiers of one make, as a link uses them: learned models and simulated benches alike.

    Wherever a unit is asked for, None stands for an unmeasured unit of the make.

    Attributes:
        info: The units, the band and the ranges that it covers.
        structured: Whether its output follows its input by construction, even on shapes that it
            never saw. If not, its `link_response` also has `shape_distance(drive)`.
        blind_to: Which of "unit" and "tilt" it cannot tell apart.
    """

    info: Info
    structured: ClassVar[bool] = True
    blind_to: ClassVar[tuple[str, ...]] = ()

    @property
    def has_trained_shapes(self) -> bool:
        """Whether it recorded the input shapes that it learned, and so has a `shape_distance`."""
        return False

    @property
    def params(self) -> Any:
        """The weights that take gradients, as a pytree of float32 arrays."""
        return {}

    def with_params(self, params: Any) -> Self:
        """The same make with other weights.

        Args:
            params: All or any part of `params`. Under `jit` or `grad` they may be tracers, and
                `response` and `terms` are then differentiable in them.

        Raises:
            InputError: If a name or a shape is not that of `params`.
        """
        if params:
            raise InputError("this model has no weights to change.")
        return self

    def make_of(self, unit: str | None) -> "Make":
        """The make that answers for a unit: this one, unless `adapt` found the unit to be of
        another.

        Args:
            unit: The unit's name, or None.
        """
        return self

    def module(self, frequency_thz: ArrayLike) -> "GainModule":
        """The make as a Flax module, whose `apply({"params": make.params}, drive, unit)` is the
        gain.

        Args:
            frequency_thz: Any channels in its band, in ascending order, (channels,).
        """
        from edfa_jax.models.module import GainModule

        return GainModule(self, tuple(np.ravel(frequency_thz).tolist()))

    @abstractmethod
    def response(self, frequency_thz: np.ndarray) -> Response:
        """The part of the model that all units share. Like makes give pytrees of equal shape.

        Args:
            frequency_thz: The channels in ascending order, (channels,).

        Raises:
            InputError: If a channel lies outside the band.
        """

    def link_response(self, frequency_thz: np.ndarray) -> Response:
        """The response as a link uses it, for one drive at a time.

        Args:
            frequency_thz: The channels and the bins of noise between them, in ascending order,
                (bins,).
        """
        return self.response(frequency_thz)

    @abstractmethod
    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> Terms:
        """The best estimate of each unit's own part of the model.

        Args:
            frequency_thz: The channels, as given to `response`.
            units: The units' names.

        Returns:
            A pytree whose leaves have a leading axis over `units`.
        """

    @abstractmethod
    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> Terms:
        """Random versions of `terms`, drawn from the model's uncertainty.

        Within one draw, the make's error is common to all units.

        Args:
            frequency_thz: The channels, as given to `response`.
            units: The units' names. A repeated name is the same unit, and each None is another one.
            sampler: The number of draws, and their random numbers.

        Returns:
            A pytree whose leaves have the leading axes (draws, units).
        """

    def check_unit(self, unit: str) -> None:
        """Raise an `InputError` unless a unit was measured.

        Args:
            unit: The unit's name.
        """
        if unit not in self.info.units:
            hint = suggest(unit, self.info.units)
            known = f" Its units: {', '.join(self.info.units)}." if hint.endswith("?") else ""
            raise InputError(f"the model has no unit `{unit}`. {hint}{known}")

    def unit_index(self, unit: str) -> int:
        """A unit's place in `info.units`.

        Args:
            unit: The unit's name.

        Raises:
            InputError: If it was not measured.
        """
        self.check_unit(unit)
        return self.info.units.index(unit)

    def check_mode(self, unit: str, mode: ControlMode) -> None:
        """Raise an `InputError` if a unit cannot be modeled in a control mode.

        Args:
            unit: The unit's name.
            mode: "gain", "power" or "pump".
        """
        self.check_unit(unit)

    def check_band(self, frequency_thz: np.ndarray, unit: str | None = None) -> None:
        """Raise an `InputError` if a channel lies outside the measured band.

        Args:
            frequency_thz: The channels, (channels,).
            unit: If given, they must also lie in this unit's band.
        """
        bands = {"the model's measured band": self.info.band_thz}
        if unit is not None:
            bands[f"`{unit}`'s measured band"] = self.info.band_of(unit)
        for words, (low_thz, high_thz) in bands.items():
            outside = frequency_thz[(frequency_thz < low_thz) | (frequency_thz > high_thz)]
            if outside.size:
                raise InputError(
                    f"{outside.size} channel(s), the first at {outside[0]:.4f} THz, lie outside "
                    f"{words} of {low_thz:.4f} to {high_thz:.4f} THz. Move them inside, or train "
                    "a model on measurements that cover them."
                )

    def to_dataframe(self) -> "pd.DataFrame":
        """The measured ranges, with a row for each unit and control mode.

        Returns:
            The columns `unit` and `mode`, and the ends of each range that `Ranges` has, such as
            `min_gain_db` and `max_gain_db`.
        """
        import pandas as pd

        rows = []
        for unit, mode, ranges in self._range_table_rows():
            row: dict[str, Any] = {"unit": unit, "mode": mode}
            for name, (low, high) in ranges.model_dump(exclude_none=True).items():
                column = self.make_of(unit).info.pump_setting if name == "pump" else name
                row |= {f"min_{column}": low, f"max_{column}": high}
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw each unit's gain against frequency, for a flat input in the middle of its ranges.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_model")(self, axes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._summary()})"

    def _repr_html_(self) -> str:
        header = ["unit", "mode", "total input, dBm", "total output, dBm", "gain, dB", "tilt, dB"]
        rows = [
            [unit, mode, *map(span, (own.input_dbm, own.output_dbm, own.gain_db, own.tilt_db))]
            for unit, mode, own in self._range_table_rows()
        ]
        return html_table(f"{self.info.architecture} model: {self._summary()}", header, rows)

    def _summary(self) -> str:
        """The count of units, the band and any held-out error, in a few words."""
        info = self.info
        low_thz, high_thz = info.band_thz
        parts = [f"{len(info.units)} unit(s)", f"{low_thz:.3f} to {high_thz:.3f} THz"]
        if info.makes:
            parts.append(f"{len(info.makes)} makes")
        elif info.held_out:
            parts.append(f"held-out MAE {info.held_out['mae_db']:.3f} dB")
        return ", ".join(parts)

    def _range_table_rows(self) -> Iterator[tuple[str, ControlMode, Ranges]]:
        """The rows of the table that `to_dataframe` gives and a notebook shows.

        Each holds a unit, a control mode, and the powers and settings that were measured in it.
        """
        for unit in self.info.units:
            for mode, ranges in self.info.covered(unit).ranges.items():
                yield unit, mode, ranges


class Estimate(NamedTuple):
    """A model's answer for some records. Each field is (records, channels).

    Attributes:
        gain_db: The gain that the bench's instruments would read.
        std_db: The standard deviation of such a reading.
        noise_figure_db: The noise figure, or None if the model has none.
    """

    gain_db: np.ndarray
    std_db: np.ndarray
    noise_figure_db: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class GainModel(Make):
    """A model of one make's amplifiers, learned from measurements.

    Get one from `train`, `adapt` or `load`. Give it to `predict`, `evaluate` or a link's
    `Amplifier`, or use it as a Flax `module`.

    Attributes:
        info: What it covers, how well it did on held-out records, and where it came from.
        arrays: Its weights and uncertainty by name, as they are saved.

    Example:
        >>> import edfa_jax
        >>> model = edfa_jax.load("keopsys-booster")
        >>> drive = edfa_jax.Drive(np.full(3, 0.3), setting_db=15.0, constant_power=True)
        >>> module = model.module([192.0, 193.0, 194.0])
        >>> module.apply({"params": model.params}, drive).shape
        (3,)
    """

    info: Info
    arrays: dict[str, np.ndarray]

    @abstractmethod
    def estimate(self, data: Measurements, unit: str | None) -> Estimate:
        """What the bench's instruments would read on one unit. `predict` adds checks and warnings.

        Args:
            data: Inputs and settings.
            unit: The unit's name, or None.
        """

    def make_of(self, unit: str | None) -> "GainModel":
        return self

    def read_gain_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        """The gain of `estimate` alone, (records, channels). A model may have a quicker way to it.

        Args:
            data: Inputs and settings.
            unit: The unit's name, or None.
        """
        return self.estimate(data, unit).gain_db

    def noise_figure_error_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        """The modeled noise figure less the measured one, (records, channels), or NaN if one is
        missing.

        Args:
            data: Measured records.
            unit: The unit's name, or None.
        """
        return np.full(data.lit.shape, np.nan, np.float32)

    def shape_distance(self, data: Measurements) -> np.ndarray:
        """How far each input lies from the shapes that the model learned, which lie within 1.

        Args:
            data: The inputs.

        Returns:
            The distances, (records,). They are 0 for a model that holds on any shape.
        """
        return np.zeros(len(data))

    def check_mode(self, unit: str, mode: ControlMode) -> None:
        """Raise an `InputError` if a unit was not measured in a mode, nor was any unit like it.

        What sets the unit apart from the others might then be the mode's doing.

        Args:
            unit: The unit's name.
            mode: "gain", "power" or "pump".
        """
        info, ripples_db = self.info, self.arrays["baseline_ripple_db"]
        if mode in info.covered(unit).ranges:
            return
        read = [
            distance_outside(info.frequency_thz, info.covered(name).band_thz) == 0
            for name in info.units
        ]
        own = self.unit_index(unit)
        for index, other in enumerate(info.units):
            apart_db = (ripples_db[index] - ripples_db[own])[read[index] & read[own]]
            if mode in info.covered(other).ranges and apart_db.size and np.ptp(apart_db) < ALIKE_DB:
                return
        raise InputError(
            f"`{unit}` was never measured at constant {mode}. Its gain shape differs by over "
            f"{ALIKE_DB:g} dB from that of every unit that was, and the model cannot tell whether "
            "the unit or the control mode causes that. Measure it in this mode, and train again."
        )

    @property
    @abstractmethod
    def weight_names(self) -> Sequence[str]:
        """The arrays that make up `params`. A dot in a name is a level of the pytree."""

    @property
    def params(self) -> Any:
        from flax import traverse_util

        weights = {name: self.arrays[name] for name in self.weight_names}
        return traverse_util.unflatten_dict(weights, sep=".")

    def with_params(self, params: Any) -> Self:
        from flax import traverse_util

        if not isinstance(params, Mapping):
            raise InputError("give the weights as a nested dict, like the model's `params`.")
        given, known = traverse_util.flatten_dict(dict(params), sep="."), self.weight_names
        for name, value in given.items():
            if name not in known:
                raise InputError(f"the model has no weights `{name}`. {suggest(name, known)}")
            if np.shape(value) != self.arrays[name].shape:
                raise InputError(
                    f"the weights `{name}` have the shape {np.shape(value)}. Give "
                    f"{self.arrays[name].shape}, as in the model's `params`."
                )
        weights = {name: self.arrays[name] for name in known} | given
        # Concrete weights stay in NumPy, where sampling them on a plan needs no compile.
        traced = any(isinstance(value, jax.core.Tracer) for value in weights.values())
        convert = jax.numpy.asarray if traced else np.asarray
        weights = {name: convert(value, np.float32) for name, value in weights.items()}
        return replace(self, arrays=self.arrays | weights)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array that a model of this description holds."""
        return {"baseline_ripple_db": (len(self.info.units), len(self.info.frequency_thz))}

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, which `load` opens.

        Args:
            path: The file, usually ending in `.safetensors`.

        Raises:
            InputError: If a weight is not finite.
        """
        with located(str(path)):
            content = self.content()
        write_file(path, content)

    def content(self) -> bytes:
        """The bytes that `save` writes."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise InputError(
                f"the model's `{broken[0]}` is not finite, so it was not saved. "
                "Train or tune it again at a lower rate."
            )
        metadata = {METADATA_KEY: self.info.model_dump_json()}
        return safetensors.numpy.save(arrays, metadata)
