"""Simulated amplifiers of one make, and the instruments that measure them."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.data.measurements import Measurements, most_records
from edfa_jax.errors import InputError, check_range
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import ControlMode, Drive, Info, Make
from edfa_jax.progress import Progress, task
from edfa_jax.simulator import amplifier, giles
from edfa_jax.simulator.amplifier import SimulatedAmplifier, TwoStageAmplifier, UnitHardware
from edfa_jax.simulator.inputs import RANGES, random_inputs

MAX_UNITS = 1000
MAX_CHANNELS = 1000
"""This and `MAX_UNITS` are judgments: beyond any real bench, and still quick to simulate."""

_CHUNK_RECORDS, _CHUNK_READINGS = 128, 16_000
"""Spectra are solved at most this many at a time, and at most this many readings. One compiled
program then serves any number of spectra, in bounded memory."""
_RIPPLE_PERIODS_THZ = np.array([7.0, 3.7, 2.3, 1.5, 1.0])
"""A unit's ripple is a sum of sines and cosines with these periods, a plausible choice."""
_RIPPLE_WEIGHTS = np.tile([0.55, 0.55, 0.45, 0.35, 0.26], 2)  # their ripple has unit variance
_TRAITS = 2 + len(_RIPPLE_WEIGHTS)
"""The random numbers that make a unit: its length, its input loss and its ripple's weights."""


class Bench(Make):
    """Simulated amplifiers of one make, named `sim-1`, `sim-2` and so on.

    Each is an erbium fiber after Giles and Desurvire (J. Lightwave Technol. 9, 271, 1991) in a
    control loop. A link can use a bench wherever it would use a learned model.

    Args:
        units: How many amplifiers there are, up to 1,000.
        flattened: Whether they have a gain-flattening filter.
        two_stage: Whether they have that filter and two coils with a pump each, as most line
            amplifiers do.
        channels: How many channels `simulate` spreads from 191.35 to 196.05 THz, from 2 to 1,000.
        spread: A factor on the differences between units, up to 10.
        hole_burning: A factor on the depth of spectral holes, up to 5.
        seed: The same seed gives the same units.

    Raises:
        InputError: If an argument is out of range.

    Example:
        >>> Bench(units=2, flattened=True).info.units
        ('sim-1', 'sim-2')
    """

    def __init__(
        self,
        units: int = 3,
        *,
        flattened: bool = False,
        two_stage: bool = False,
        channels: int = 95,
        spread: float = 1.0,
        hole_burning: float = 1.0,
        seed: int = 0,
    ) -> None:
        check_range("units", units, 1, MAX_UNITS)
        check_range("channels", channels, 2, MAX_CHANNELS)
        check_range("spread", spread, 0, 10)
        check_range("hole_burning", hole_burning, 0, 5)
        check_range("seed", seed, 0, 2**63)
        self.flattened, self.two_stage = flattened or two_stage, two_stage
        self.spread, self.hole_burning = spread, hole_burning
        names = tuple(f"sim-{index + 1}" for index in range(units))
        traits = np.random.default_rng([seed, 1]).standard_normal((units + 1, _TRAITS))
        self._filter_error, self._traits = traits[0, 2:], dict(zip(names, traits[1:], strict=True))
        self.info = Info(
            architecture="simulator",
            frequency_thz=tuple(np.linspace(191.35, 196.05, channels).round(4).tolist()),
            band_thz=amplifier.BAND_THZ,
            units=names,
            ranges=RANGES,
            pump_setting="pump_mw",
            has_noise_figure=True,
            simulated=True,
        )

    def response(self, frequency_thz: np.ndarray) -> SimulatedAmplifier:
        self.check_band(frequency_thz)
        kind = TwoStageAmplifier if self.two_stage else SimulatedAmplifier
        return kind(giles.Beams.on(frequency_thz, self.hole_burning), np.bool(self.flattened))

    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> UnitHardware:
        return self._build(frequency_thz, units, np.zeros((len(units), _TRAITS)))

    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> UnitHardware:
        """Random versions of `terms`. The bench knows its own units, so only unnamed ones vary.

        Args:
            frequency_thz: The channels, as given to `response`.
            units: The units' names. Each None is another unit of the make.
            sampler: The number of draws, and their random numbers.
        """
        traits = sampler.rng.standard_normal((sampler.count, len(units), _TRAITS))
        return self._build(frequency_thz, units, traits)

    def measure(
        self,
        inputs: Measurements,
        unit: str,
        *,
        noise_db: float = 0.05,
        seed: int | np.random.Generator = 0,
    ) -> Measurements:
        """Send spectra through one unit, and read its outputs and noise figures to 0.001 dB.

        Args:
            inputs: The input spectra and the settings. Any outputs in them are replaced.
            unit: The amplifier, such as "sim-1".
            noise_db: The standard deviation of each reading's Gaussian noise.
            seed: Picks that noise.

        Returns:
            The records with their readings, marked as simulated.

        Raises:
            InputError: If the unit is not known, a channel is out of band, or a record has no
                setting.
        """
        check_range("noise_db", noise_db, 0, 10)
        inputs.check_settings()
        if not np.isnan(inputs.pump_ma).all():
            raise InputError("the bench's pump is set in mW. Give `pump_mw`, not `pump_ma`.")
        response = jax.device_put(self.response(inputs.frequency_thz))
        terms = jax.tree.map(lambda leaf: leaf[0], self.terms(inputs.frequency_thz, [unit]))
        drive = Drive.of(inputs)
        readings = np.random.default_rng(seed).standard_normal((2, *inputs.lit.shape), np.float32)
        readings *= noise_db
        size = np.clip(_CHUNK_READINGS // len(inputs.frequency_thz), 1, _CHUNK_RECORDS)
        for start in range(0, len(inputs), size):
            rows = np.arange(start, start + size)
            fields = (x.take(rows, 0, mode="clip") for x in (drive.input_mw, *drive.settings))
            answer = np.array(response.respond(terms, Drive(*fields)))
            readings[:, start : start + size] += answer[:, : len(inputs) - start]
        readings[0] += inputs.input_dbm
        readings[:, ~inputs.lit] = np.nan
        readings.round(3, out=readings)
        return replace(
            inputs,
            output_dbm=readings[0],
            noise_figure_db=readings[1],
            unit=np.full(len(inputs), unit, object),
            named=np.ones(len(inputs), bool),
            simulated=np.ones(len(inputs), bool),
        )

    def _build(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], traits: np.ndarray
    ) -> UnitHardware:
        """Turn standard normal traits into hardware. Named units replace them with their own."""
        for index, unit in enumerate(units):
            if unit is not None:
                self.check_unit(unit)
                traits[..., index, :] = self._traits[unit]
        traits = self.spread * traits
        beam_thz = np.concatenate([frequency_thz, giles.ASE_THZ])
        phase = 2 * np.pi * (beam_thz - 193.7) / _RIPPLE_PERIODS_THZ[:, None]
        ripples = _RIPPLE_WEIGHTS[:, None] * np.concatenate([np.cos(phase), np.sin(phase)])
        filter_db = traits[..., 2:] @ ripples * (0.1 if self.flattened else 0.06)
        if self.flattened:
            filter_db += 0.15 * self._filter_error @ ripples
            filter_db += amplifier.flattening_filter_db(beam_thz)
        length_m = amplifier.LENGTH_M * (1 + 0.005 * traits[..., 0])
        input_loss_db = amplifier.INPUT_LOSS_DB + 0.1 * traits[..., 1]
        return UnitHardware(*(np.float32(leaf) for leaf in (length_m, input_loss_db, filter_db)))


def simulate(
    bench: Bench | None = None,
    spectra: int = 200,
    *,
    mode: ControlMode | None = None,
    partial: float = 0.0,
    noise_db: float = 0.05,
    frequency_thz: ArrayLike | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Measurements:
    """Measure random input spectra on each unit of a simulated bench.

    The inputs are smoothed random walks over the channels, at random settings.

    Args:
        bench: The amplifiers. The default is `Bench()`.
        spectra: How many records to make for each unit.
        mode: The control mode: "gain", "power" or "pump". The default is constant gain with a
            flattening filter, and constant power without.
        partial: The share of the inputs that have dark channels, from 0 to 1.
        noise_db: The standard deviation of each reading's noise.
        frequency_thz: The channels, (channels,). The default is the bench's own.
        seed: Picks the inputs and the noise.
        progress: Called with the units measured so far, and the number in all.

    Returns:
        The records, with outputs and noise figures.

    Raises:
        InputError: If an argument is out of range.

    Example:
        >>> simulate(Bench(units=2, channels=12), spectra=20)
        Measurements(40 records, 12 channels, 2 units)
    """
    bench = bench or Bench()
    grid_thz = np.sort(bench.info.frequency_thz if frequency_thz is None else frequency_thz)
    units = bench.info.units
    check_range("spectra", spectra, 1, most_records(len(grid_thz)) // len(units))
    check_range("seed", seed, 0, 2**63)
    mode = mode or ("gain" if bench.flattened else "power")
    if mode not in RANGES:
        raise InputError(f"mode is `{mode}`. Choose from: {', '.join(RANGES)}.")
    rng, parts = np.random.default_rng([seed, 3]), []
    with task("Simulating", len(units), progress) as work:
        for unit in units:
            inputs = random_inputs(grid_thz, spectra, mode, partial=partial, seed=rng)
            parts.append(bench.measure(inputs, unit, noise_db=noise_db, seed=rng))
            work.update(len(parts), len(units))
    return Measurements.concatenate(parts)
