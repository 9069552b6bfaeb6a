"""The default model: a control loop with learned terms, per make and per unit.

Uncertainty is kept as `DRAWS` joint samples of the coefficients' error, for the make and for each
unit's departure from it.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct, traverse_util

from edfa_jax.data.measurements import Measurements
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Drive, Estimate, GainModel, Info
from edfa_jax.models.physics import remainder
from edfa_jax.models.physics.features import (
    ASE_BINS,
    DriveFeatures,
    FeatureGrid,
    Reference,
    drive_features,
    monitor_features,
)
from edfa_jax.models.physics.loop import LoopState, Sensitivity, add_terms, solve_loop
from edfa_jax.models.physics.noise_figure import (
    SecondStage,
    noise_figure_db,
    noise_figure_reference,
)
from edfa_jax.models.physics.terms import GAIN, NOISE_FIGURE, TermLayout, basis
from edfa_jax.models.pump import PumpLaw

DRAWS = 128
"""How many draws a model keeps. A judgment, and part of the saved format: they give a standard
deviation to about 6%, and take most of the file."""
_PER_UNIT = (".units", ".unit_draws", "baseline_ripple_db", "embedding")
"""How the names end of the arrays that have a row per unit."""


class Curves(NamedTuple):
    """One unit's curves on a grid, (terms, channels)."""

    gain: Any
    noise_figure: Any | None


@struct.dataclass
class LoopResponse:
    """The `Response` of a model with a control loop: the amplifier alone, on one channel plan."""

    grid: FeatureGrid
    reference: Any
    """A `Reference` as one array, since each array adds to the time of a call."""
    pump: PumpLaw | None
    second_stage: Any
    """A `SecondStage` as one array, or None in a model with no noise figures."""
    noise_figure_reference: Any
    """The noise figure's `Reference` as one array, or None in such a model."""

    def load(self, terms: Any, drive: Drive) -> DriveFeatures:
        """What the control loop starts from."""
        grid = jax.tree.map(jax.numpy.asarray, self.grid)
        with jax.default_matmul_precision("highest"):
            return drive_features(grid, Reference(*self.reference), drive, self.pump)

    def _steady_state(self, terms: Curves, drive: Drive) -> LoopState:
        """The control loop's steady state for one unit."""
        return solve_loop(self.grid, self.load(terms, drive), terms.gain)

    def gain_db(self, terms: Curves, drive: Drive) -> Any:
        return self._steady_state(terms, drive).gain_db[..., :-ASE_BINS]

    def noise_figure_db(self, terms: Curves, drive: Drive) -> Any:
        features = SecondStage(*self.second_stage).features(
            self._steady_state(terms, drive).features, Reference(*self.noise_figure_reference)
        )
        return noise_figure_db(features, terms.noise_figure)[..., :-ASE_BINS]


@struct.dataclass
class PhysicsResponse(LoopResponse):
    """The response of a `physics` model, with the weights of its remainder if it has one."""

    network: Any | None
    smooth_basis: Any

    def load(self, terms: Curves, drive: Drive) -> DriveFeatures:
        """What the control loop starts from, with the remainder's gain added if there is one."""
        load = super().load(terms, drive)
        if self.network is None:
            return load
        extra_db = remainder.remainder_db(self.network, load.summary, self.smooth_basis)
        return load._replace(start_db=load.start_db + extra_db)


class RecordFeatures(NamedTuple):
    """The features of some records: they do not depend on what is learned."""

    load: DriveFeatures
    instruments: dict[str, np.ndarray]


class MeasurementModel:
    """The amplifier together with the instruments that read it, on the channels of some records."""

    def __init__(
        self,
        frequency_thz: np.ndarray,
        band_thz: tuple[float, float],
        reference: Reference,
        pump: PumpLaw | None = None,
    ) -> None:
        self.frequency_thz, self.reference, self.pump = frequency_thz, reference, pump
        self.grid = FeatureGrid.of(frequency_thz, band_thz)
        self.basis = basis(self.grid.position)
        self._shape: Callable[[DriveFeatures], DriveFeatures] = lambda load: load

    def with_shape(self, shape: Callable[[DriveFeatures], DriveFeatures]) -> "MeasurementModel":
        """The same model, with the features of each drive passed through a function such as a
        network."""
        measurement = copy(self)
        measurement._shape = shape
        return measurement

    def features(self, data: Measurements) -> RecordFeatures:
        """The features of some records, for `read`."""
        drive = Drive.of(data)
        load = self._shape(drive_features(self.grid, self.reference, drive, self.pump))
        instruments = monitor_features(self.frequency_thz, self.reference, drive.input_mw, load)
        return RecordFeatures(load, instruments)

    def read(
        self, features: RecordFeatures, coefficients: np.ndarray, network: Any | None
    ) -> LoopState:
        """The loop's steady state for one unit's coefficients, with the gain as it would be
        read."""
        load, curves = features.load, GAIN.curves(coefficients, self.basis)
        monitor_db = add_terms(GAIN, "monitor", features.instruments, curves[None])
        # A power setting is a total of readings, so there the loop takes in the monitors' terms.
        at_gain = load.features["offset"]
        extra_db = (1 - at_gain) * monitor_db
        if network is not None:
            extra_db += remainder.padded_remainder_db(network, load.summary, self.basis)
        state = solve_loop(self.grid, load, curves, extra_db)
        gain_db = state.gain_db + at_gain * monitor_db
        return state._replace(gain_db=gain_db, features=state.features | features.instruments)


class LoopModel(GainModel):
    """A model with a control loop and learned terms, on which `physics` and `mlp` both build.

    The arrays `gain.*` and `noise_figure.*` hold each fit's coefficients, draws and noise.
    """

    @property
    def weight_names(self) -> Sequence[str]:
        return [f"{name}.{part}" for name in _layouts(self.info) for part in ("make", "units")]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        info = self.info
        units, channels = len(info.units), len(info.frequency_thz)
        shapes = super().shapes() | {"reference": (len(Reference._fields),)}
        for name, layout in _layouts(info).items():
            own = len(layout.own)
            shapes |= {
                f"{name}.make": (layout.size,),
                f"{name}.make_draws": (DRAWS, layout.size),
                f"{name}.units": (units, own),
                f"{name}.unit_draws": (units, DRAWS, own),
                f"{name}.unit_scale": (own,),
                f"{name}.channel_db": (channels,),
                f"{name}.record_db": (2,),
                f"{name}.widening": (2,),
            }
        if info.has_noise_figure:
            shapes["noise_figure.second_stage"] = (len(SecondStage._fields),)
        return shapes

    @cached_property
    def reference(self) -> Reference:
        """The center and the extent of the training data."""
        return Reference(*self.arrays["reference"])

    @property
    def noise_figure_reference(self) -> Reference:
        """The same, with the ranges in which noise figures were read."""
        return noise_figure_reference(self.reference, self.info)

    @property
    def second_stage(self) -> SecondStage:
        """The numbers of Friis's formula, in a model with noise figures."""
        return SecondStage(*self.arrays["noise_figure.second_stage"])

    @property
    def network(self) -> Any | None:
        """The weights of the remainder, if the model has one."""
        return None

    def loop(
        self, frequency_thz: np.ndarray
    ) -> tuple[FeatureGrid, np.ndarray, PumpLaw | None, Any, Any]:
        """The arguments with which to build a `LoopResponse` on these channels, in float32."""
        self.check_band(frequency_thz)
        grid = FeatureGrid.of(frequency_thz, self.info.band_thz)
        second_stage = self.arrays.get("noise_figure.second_stage")
        read = None if second_stage is None else np.array(self.noise_figure_reference)
        fields = grid, self.arrays["reference"], self.info.pump_law, second_stage, read
        return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), fields)

    def measurement_model(self, frequency_thz: np.ndarray, unit: str | None) -> MeasurementModel:
        """The model of one unit's readings on some channels."""
        return MeasurementModel(
            frequency_thz, self.info.band_thz, self.reference, self.info.pump_law
        )

    def rows(self, name: str, units: Sequence[str | None]) -> Any:
        """Units' rows of an array. That of an unmeasured unit is zero."""
        known = self.arrays[name]
        rows = np.array([0 if unit is None else self.unit_index(unit) for unit in units], int)
        named = np.array([unit is not None for unit in units], bool)
        return known[rows] * named.reshape(-1, *[1] * (known.ndim - 1))

    def arrays_for(self, units: int) -> dict[str, np.ndarray]:
        """Its arrays, with those that have a row per unit copied and filled up with zeros."""
        more = units - len(self.info.units)
        return self.arrays | {
            name: np.pad(array, [(0, more)] + [(0, 0)] * (array.ndim - 1))
            for name, array in self.arrays.items()
            if name.endswith(_PER_UNIT)
        }

    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> Any:
        """The best estimate of each unit's gain and noise-figure curves on these channels."""
        return self._curves(frequency_thz, lambda name, layout: self._best(name, layout, units))

    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> Any:
        """Random versions of `terms`, drawn from the model's uncertainty."""
        rng, mix = sampler.rng, sampler.weights(self, DRAWS)

        def drawn(name: str, layout: TermLayout) -> np.ndarray:
            errors = self._errors(name, layout, units, mix, rng)
            if layout is NOISE_FIGURE:
                # No fit can tell whether the offset and slope left in each record are the
                # instrument's or the amplifier's, so links count them as the make's error.
                unexplained_db = self.arrays["noise_figure.record_db"]
                errors[..., :2] += unexplained_db * rng.standard_normal((len(mix), 1, 2), "f")
            return self._best(name, layout, units) + errors

        return self._curves(frequency_thz, drawn)

    def estimate(self, data: Measurements, unit: str | None) -> Estimate:
        """One unit's gain as it would be read, its standard deviation, and any noise figure."""
        measurement = self.measurement_model(data.frequency_thz, unit)
        errors = self._errors("gain", GAIN, [unit], np.eye(DRAWS), np.random.default_rng(0))[:, 0]
        error_curves = GAIN.curves(errors, measurement.basis)
        channel_db = np.interp(
            data.frequency_thz, self.info.frequency_thz, self.arrays["gain.channel_db"]
        )
        position = measurement.grid.position[:-ASE_BINS]
        noise_db2 = scatter_db2(channel_db, self.arrays["gain.record_db"], position)
        noise_db2 *= self.arrays["gain.widening"][1] ** 2
        parts = []
        for state in self._states(measurement, data, unit):
            model_variance_db2 = (Sensitivity.of_gain(state).shifts_db(error_curves) ** 2).mean(1)
            std_db = np.sqrt(model_variance_db2[:, :-ASE_BINS] + noise_db2)
            fields = [state.gain_db[:, :-ASE_BINS], std_db]
            if self.info.has_noise_figure:
                fields.append(self._noise_figure_db(measurement, state, unit))
            parts.append([field.astype(np.float32) for field in fields])
        return Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    def noise_figure_error_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        if not self.info.has_noise_figure or data.noise_figure_db is None:
            return super().noise_figure_error_db(data, unit)
        measurement = self.measurement_model(data.frequency_thz, unit)
        states = self._states(measurement, data, unit)
        figures_db = [self._noise_figure_db(measurement, state, unit) for state in states]
        return np.concatenate(figures_db) - data.noise_figure_db

    def _noise_figure_db(
        self, measurement: MeasurementModel, state: LoopState, unit: str | None
    ) -> np.ndarray:
        """One unit's noise figure in a steady state, (records, channels)."""
        best = self._best("noise_figure", NOISE_FIGURE, [unit])[0]
        curves = NOISE_FIGURE.curves(best, measurement.basis)
        features = self.second_stage.features(state.features, self.noise_figure_reference)
        figure_db = noise_figure_db(features, curves)
        return figure_db[:, :-ASE_BINS].astype(np.float32)

    def read_gain_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        states = self._states(self.measurement_model(data.frequency_thz, unit), data, unit)
        return np.concatenate([state.gain_db[:, :-ASE_BINS].astype("f") for state in states])

    def _states(
        self, measurement: MeasurementModel, data: Measurements, unit: str | None
    ) -> Iterator[LoopState]:
        """One unit's steady states, for a chunk of the records at a time."""
        coefficients = self._best("gain", GAIN, [unit])[0].astype(float)
        for chunk in data.chunks():
            yield measurement.read(measurement.features(chunk), coefficients, self.network)

    def _best(self, name: str, layout: TermLayout, units: Sequence[str | None]) -> np.ndarray:
        """The best coefficients of the fit `name`, as (units, size)."""
        return layout.combine(self.arrays[f"{name}.make"], self.rows(f"{name}.units", units))

    def _errors(
        self,
        name: str,
        layout: TermLayout,
        units: Sequence[str | None],
        mix: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Errors of the coefficients of the fit `name`, as (draws, units, size).

        Each row of `mix` combines the stored draws into a new one. An unmeasured unit's departure
        is drawn from the spread between units.
        """
        mix = mix.astype(np.float32) * self.arrays[f"{name}.widening"][0]
        make = mix @ self.arrays[f"{name}.make_draws"].astype(np.float32)

        def own(unit: str | None) -> np.ndarray:
            if unit is not None:
                return mix @ self.arrays[f"{name}.unit_draws"][self.unit_index(unit)].astype("f")
            scale = self.arrays[f"{name}.unit_scale"]
            drawn, free = np.zeros((len(mix), len(scale)), np.float32), scale > 0
            drawn[:, free] = scale[free] * rng.standard_normal((len(mix), free.sum()), "f")
            return drawn

        return layout.combine(make[:, None], np.stack([own(unit) for unit in units], 1))

    def _curves(self, frequency_thz: np.ndarray, coefficients: Any) -> Curves:
        """The amplifier's own curves on some channels. `coefficients(name, layout)` gives each
        fit's."""
        on_grid = basis(FeatureGrid.positions(frequency_thz, self.info.band_thz)).astype(np.float32)
        curves = {
            name: layout.curves(coefficients(name, layout), on_grid, layout.amplifier_count)
            for name, layout in _layouts(self.info).items()
        }
        return Curves(curves["gain"], curves.get("noise_figure"))


class PhysicsModel(LoopModel):
    """The terms give the gain's shape, and a small network may add what they miss."""

    @property
    def weight_names(self) -> Sequence[str]:
        return [*super().weight_names, *(() if self.network is None else remainder.SHAPES)]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return super().shapes() | remainder.SHAPES

    @cached_property
    def network(self) -> Any | None:
        """The remainder's weights, or None if it did not help on held-out records."""
        weights = {name: self.arrays[name] for name in remainder.SHAPES}
        nested = traverse_util.unflatten_dict(weights, sep=".")["remainder"]
        last = nested["out"]["kernel"]
        return None if isinstance(last, np.ndarray) and not last.any() else nested

    def response(self, frequency_thz: np.ndarray) -> PhysicsResponse:
        loop = self.loop(frequency_thz)
        smooth_basis = basis(loop[0].position)[:, : remainder.CURVE_SIZE].astype(np.float32)
        return PhysicsResponse(*loop, self.network, smooth_basis)


def scatter_db2(channel_db: np.ndarray, record_db: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The variance of one reading: its own noise, and its record's random offset and slope."""
    return channel_db**2 + record_db[0] ** 2 + (record_db[1] * position) ** 2


def _layouts(info: Info) -> dict[str, TermLayout]:
    """The terms of each fit that a model has, by the prefix of its arrays."""
    return {"gain": GAIN} | ({"noise_figure": NOISE_FIGURE} if info.has_noise_figure else {})
