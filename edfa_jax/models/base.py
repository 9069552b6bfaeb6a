"""What every gain model offers: to tables of measurements, and to links."""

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
MAX_SHAPE_DISTANCE = 1.1
"""Beyond this `shape_distance` a model with no structure is not believed."""
ALIKE_DB = 1.5
"""Units whose mean gain shapes differ by less may stand in for each other in a control mode."""
Z90 = 1.645
"""Half the width of a 90% interval, in standard deviations."""

Array: TypeAlias = Any
"""A NumPy array, or a JAX array or tracer: code that takes one answers in kind."""

Terms = Any
"""One unit's share of a model, sampled on a channel plan: a small pytree of float32 arrays."""


class Drive(NamedTuple):
    """What an amplifier is given. Channels are the last axis; leading axes are a batch."""

    input_mw: Any
    """Total power per channel, signal and noise together. A dark channel is exactly 0."""
    setting_db: Any
    """The gain in dB or, where `constant_power`, the total output in dBm; where
    `constant_pump`, 10 log10 of the pump's mW or mA."""
    tilt_db: Any = 0.0
    constant_power: Any = False
    constant_pump: Any = False
    lit: Any = None
    """Where some channels hold only noise: those that hold a signal."""

    @property
    def settings(self) -> tuple[Any, ...]:
        """The fields that have no axis over the channels."""
        return self.setting_db, self.tilt_db, self.constant_power, self.constant_pump

    @classmethod
    def of(cls, data: Measurements) -> "Drive":
        """The inputs and settings of measured records. It never holds their outputs."""
        input_mw = np.where(data.lit, to_linear(data.input_dbm.astype(float)), 0)
        return cls(input_mw, data.setting_db, data.tilt_db, data.constant_power, data.constant_pump)


class Response(Protocol):
    """A make's behavior on one channel plan. It is a pytree, so it can be an argument of `jit`.

    Both methods are pure and differentiable, and finite on dark channels. They describe the
    amplifier alone, without the terms of the instruments that measured it.
    """

    def gain_db(self, terms: Terms, drive: Drive) -> Any:
        """Gain per channel."""

    def noise_figure_db(self, terms: Terms, drive: Drive) -> Any:
        """Noise figure per channel. Meaningful only where `Info.has_noise_figure`."""


class Make(ABC):
    """Amplifiers of one make, as a link uses them: learned models and simulated benches alike.

    Wherever a unit is asked for, None stands for an unmeasured unit of the make.
    """

    info: Info
    structured: ClassVar[bool] = True
    """Whether its output follows its input by construction, on shapes that it never saw too. If
    not, its `link_response` has `shape_distance(drive)`, which is within 1 on trained shapes."""
    blind_to: ClassVar[tuple[str, ...]] = ()
    """Which of "unit" and "tilt" it cannot tell apart."""

    @property
    def has_trained_shapes(self) -> bool:
        """Whether it can say how strange an input is to it."""
        return False

    @property
    def params(self) -> Any:
        """The weights that take gradients, as a pytree of float32 arrays."""
        return {}

    def with_params(self, params: Any) -> Self:
        """The same make with other weights. Under `jit` or `grad` they may be tracers: `response`
        and `terms` are then differentiable in them, and keep their structure and shapes. Any part
        of `params` will do."""
        if params:
            raise InputError("the make has no weights to change.")
        return self

    def make_of(self, unit: str | None) -> "Make":
        """The make that answers for a unit: this one, unless `adapt` found the unit of another."""
        return self

    def module(self, frequency_thz: ArrayLike) -> "GainModule":
        """The make as a Flax module: `apply({"params": make.params}, drive, unit)` is its gain."""
        from edfa_jax.models.module import GainModule

        return GainModule(self, tuple(np.ravel(frequency_thz).tolist()))

    @abstractmethod
    def response(self, frequency_thz: np.ndarray) -> Response:
        """The part that all units share. Makes of equal shape give pytrees of equal shape."""

    def link_response(self, frequency_thz: np.ndarray) -> Response:
        """The response for one drive at a time, on channels and on bins of noise between them."""
        return self.response(frequency_thz)

    @abstractmethod
    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> Terms:
        """The best estimate of each unit's own part. Leaves have a leading axis over `units`."""

    @abstractmethod
    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> Terms:
        """Plausible versions of `terms`. Leaves have the leading axes (draws, `units`).

        Within one draw the error of the make is common to all units, a repeated name is the same
        unit, and each None is another one.
        """

    def check_unit(self, unit: str) -> None:
        """Raise unless the unit was measured."""
        if unit not in self.info.units:
            hint = suggest(unit, self.info.units)
            known = f" Its units: {', '.join(self.info.units)}." if hint.endswith("?") else ""
            raise InputError(f"the model has no unit `{unit}`. {hint}{known}")

    def unit_index(self, unit: str) -> int:
        """The unit's place in `info.units`."""
        self.check_unit(unit)
        return self.info.units.index(unit)

    def check_mode(self, unit: str, mode: ControlMode) -> None:
        """Raise if the units measured in a control mode cannot stand in for this one."""
        self.check_unit(unit)

    def check_band(self, frequency_thz: np.ndarray, unit: str | None = None) -> None:
        """Raise if a channel lies outside the measured band of the make, or of a unit's kind."""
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
        for unit, mode, ranges in self._ranges():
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
            for unit, mode, own in self._ranges()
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

    def _ranges(self) -> Iterator[tuple[str, ControlMode, Ranges]]:
        """What was measured of each unit in each control mode."""
        for unit in self.info.units:
            for mode, ranges in self.info.covered(unit).ranges.items():
                yield unit, mode, ranges


class Estimate(NamedTuple):
    """A model's answer for some records. Each field is (records, channels)."""

    gain_db: np.ndarray
    std_db: np.ndarray
    noise_figure_db: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class GainModel(Make):
    """A make learned from measurements: a description and named arrays, saved as they stand."""

    info: Info
    arrays: dict[str, np.ndarray]

    @abstractmethod
    def estimate(self, data: Measurements, unit: str | None) -> Estimate:
        """What the bench's instruments would read for these inputs and settings on one unit."""

    def make_of(self, unit: str | None) -> "GainModel":
        return self

    def read_gain_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        """The gain of `estimate` alone. A model may have a quicker way to it."""
        return self.estimate(data, unit).gain_db

    def noise_figure_error_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        """Its noise figure less the one read, with NaN where either is missing."""
        return np.full(data.lit.shape, np.nan, np.float32)

    def shape_distance(self, data: Measurements) -> np.ndarray:
        """Per record, how far its input lies from the shapes that the model knows: up to 1."""
        return np.zeros(len(data))

    def check_mode(self, unit: str, mode: ControlMode) -> None:
        """What sets a unit apart from those measured in another mode may be that mode's doing."""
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
            f"`{unit}` was never measured at constant {mode}, and its gain shape is over "
            f"{ALIKE_DB:g} dB from that of every unit that was, which may be the mode's doing or "
            "its own. Measure it in this mode, and train again."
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
        """Write the model as one safetensors file."""
        with located(str(path)):
            content = self.content()
        write_file(path, content)

    def content(self) -> bytes:
        """That file's bytes."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise InputError(
                f"the model's `{broken[0]}` is not finite, so it was not saved. "
                "Train or tune it again at a lower rate."
            )
        metadata = {METADATA_KEY: self.info.model_dump_json()}
        return safetensors.numpy.save(arrays, metadata)
