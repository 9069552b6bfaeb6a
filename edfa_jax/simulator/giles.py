"""The steady state of an erbium-doped fiber, resolved along its length.

The two-level model of Giles and Desurvire (J. Lightwave Technol. 9, 271, 1991), with a forward
980 nm pump, ASE in both directions, a loss between two coils, and spectral hole burning.

The unknown is the excited length `N(z)`, the integral of the inversion. Given it, every beam has a
closed form, and the photons gained up to `z` must balance the pump absorbed and the ions decayed.
Photon fluxes are in mW/THz, and gains and losses in nepers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.simulator import erbium
from edfa_jax.units import NEPER_PER_DB, photon_noise_mw

ASE_BIN_GHZ = 300.0
ASE_THZ = np.arange(191.1, 198.2, ASE_BIN_GHZ / 1000)
SEGMENTS = 12
FIRST_COIL_SEGMENTS = 3
SWEEPS = 8
"""The sweeps of the iteration. With these counts of bins, segments and sweeps, gain and ASE are
within 0.05 dB of SciPy's boundary-value solver, as the simulator's tests check."""

_PUMP_PER_M = erbium.PUMP_ABSORPTION_DB_PER_M * NEPER_PER_DB
_ASE_QUANTUM = 2 * photon_noise_mw(1.0, ASE_BIN_GHZ)  # one photon in each polarization
_UP_TO = np.tri(SEGMENTS, dtype=np.float32)
"""A product with this matrix is a cumulative sum over the segments."""
_POSITION = np.linspace(0, 1, SEGMENTS + 1, dtype=np.float32)
_SECOND_COIL = np.arange(SEGMENTS) >= FIRST_COIL_SEGMENTS


def _dot(left: Any, right: Any) -> Any:
    return jnp.matmul(left, right, precision="highest")


class Beams(NamedTuple):
    """The fiber's constants for each beam: the channels, and then the bins of `ASE_THZ`.

    Attributes:
        frequency_thz: Each beam's frequency, (beams,).
        absorption_per_m: Its absorption in nepers with no ion excited, (beams,).
        emission_per_m: Its gain in nepers with all ions excited, (beams,).
        hole_kernel: The loss of one channel for each saturated meter of another, (channels,
            channels).
    """

    frequency_thz: Any
    absorption_per_m: Any
    emission_per_m: Any
    hole_kernel: Any

    @classmethod
    def on(cls, channel_thz: np.ndarray, hole_burning: float = 1.0) -> "Beams":
        """The constants for some channels.

        Holes are deepest and narrowest at the 1530 nm peak, as in real fiber. Their size is a
        plausible choice, not a fit.

        Args:
            channel_thz: The channels, (channels,).
            hole_burning: A factor on the depth of the holes.
        """
        frequency_thz = np.concatenate([channel_thz, ASE_THZ])
        absorption, emission = np.multiply(erbium.spectra_db_per_m(frequency_thz), NEPER_PER_DB)
        peak = np.exp(-0.5 * ((channel_thz - 195.9) / 0.7) ** 2)
        distance = (channel_thz[:, None] - channel_thz) / (0.45 - 0.2 * peak)
        depth = hole_burning * (0.012 + 0.02 * peak) * (absorption + emission)[: len(peak)]
        kernel = depth[:, None] * np.exp(-0.5 * distance**2)
        return cls(*(np.float32(x) for x in (frequency_thz, absorption, emission, kernel)))


class PumpControl(NamedTuple):
    """The pump is raised, up to its limit, until the monitor after the fiber reads the target."""

    target_mw: Any
    monitor: Any
    """The share of each beam's power that the monitor counts."""
    max_pump_mw: Any


class SteadyState(NamedTuple):
    """The fiber's steady state, between its two ends."""

    log_gain: Any
    noise_photons: Any
    """The forward ASE that it adds at each channel, in photons per mode over both polarizations."""
    ase_mw: Any
    """All forward ASE that leaves it, in the bins of `ASE_THZ`."""
    pump_mw: Any
    inversion: Any
    """The share of excited ions in each segment."""


def solve(
    beams: Beams,
    length_m: Any,
    middle_loss: Any,
    input_mw: Any,
    control: PumpControl,
    input_ase_mw: Any = 0.0,
) -> SteadyState:
    """Solve one spectrum.

    `middle_loss` is the loss between the coils, for each beam. `input_ase_mw` is the ASE that
    enters with the channels, in the bins of `ASE_THZ`.
    """
    channels, bins = slice(len(input_mw)), slice(len(input_mw), None)
    slope = beams.absorption_per_m + beams.emission_per_m
    position_m = length_m * _POSITION
    launched = jnp.asarray(input_mw) / beams.frequency_thz[channels]
    launched_ase = input_ase_mw / beams.frequency_thz[bins]
    weight = control.monitor * beams.frequency_thz
    # Spontaneous emission into the fiber's mode is part of the decay, so it is not counted twice.
    decay = erbium.DECAY_PER_M - 2 * _ASE_QUANTUM * beams.emission_per_m[bins].sum()

    def log_gains(excited_m: Any, hole: Any, which: slice) -> tuple[Any, Any]:
        """From the input to the start and to the end of each segment."""
        along = jnp.outer(jnp.pad(excited_m, (1, 0)), slope[which]) - jnp.outer(
            _POSITION, length_m * beams.absorption_per_m[which] + hole
        )
        middle = jnp.outer(_SECOND_COIL, middle_loss[which])
        return along[:-1] - middle, along[1:] - middle

    def spontaneous(excited_m: Any, start: Any, end: Any, which: slice) -> Any:
        """The photons per mode that each segment adds, referred to its center."""
        half = (end - start) / 2
        sinhc = 1 + half**2 / 6 * (1 + half**2 / 20 * (1 + half**2 / 42))
        return jnp.outer(jnp.diff(excited_m, prepend=0), beams.emission_per_m[which]) * sinhc

    def control_step_m(output: Any) -> Any:
        """Newton's step in `N(L)`, on the logarithm of the monitor's reading."""
        reading_mw = weight * output
        total_mw = reading_mw.sum()
        return jnp.log(control.target_mw / total_mw) * total_mw / (reading_mw * slope).sum()

    def sweep(state: tuple[Any, ...]) -> tuple[Any, ...]:
        excited_m, hole, *_ = state
        start, end = (launched[None] * jnp.exp(x) for x in log_gains(excited_m, hole, channels))
        before, after = log_gains(excited_m, 0.0, bins)
        added = _ASE_QUANTUM * spontaneous(excited_m, before, after, bins)
        gain_in, gain_out = jnp.exp(before), jnp.exp(after)
        center = jnp.sqrt(gain_in * gain_out)
        seeds = launched_ase[None] + _dot(_UP_TO, added / center)
        backward_seeds = _dot(_UP_TO.T, added * center)
        forward, backward = seeds * gain_out, backward_seeds / gain_in
        ase_gained = forward - (seeds - added / center) * gain_in
        ase_gained += backward - (backward_seeds - added * center) / gain_out
        used = decay * excited_m + _dot(_UP_TO, (end - start).sum(1) + ase_gained.sum(1))
        # How fast `used` grows with N at the same place.
        stiffness = decay + _dot(end, slope[channels]) + _dot(forward, slope[bins])
        stiffness += _dot(backward[0], slope[bins]) * _POSITION[1:]

        wanted_m = control_step_m(jnp.concatenate([end[-1], forward[-1]]))
        wanted_m = jnp.clip(wanted_m, -0.5, jnp.minimum(0.5, (length_m - excited_m[-1]) / 2))
        left = jnp.exp(_PUMP_PER_M * (excited_m - position_m[1:]))
        absorbed = 1 - left[-1] * jnp.exp(_PUMP_PER_M * wanted_m)
        needed = (used[-1] + stiffness[-1] * wanted_m) / absorbed
        limit = control.max_pump_mw / erbium.PUMP_THZ
        pump = jnp.clip(needed, 0.0, limit)

        stiffness += _PUMP_PER_M * pump * left
        # The fluxes grow about as exp(2 N), so Newton's step is taken on that exponential.
        newton_m = (pump * (1 - left) - used) / stiffness
        step_m = jnp.log1p(jnp.maximum(2 * newton_m, -0.8)) / 2
        step_m = step_m.at[-1].set(jnp.where(needed < limit, wanted_m, step_m[-1]))

        hole = _dot(beams.hole_kernel, _dot(1 / stiffness, end - start))
        return jnp.clip(excited_m + step_m, 0, position_m[1:]), hole, pump, forward[-1]

    def first_guess(total_m: Any) -> Any:
        log_gain = slope * total_m - beams.absorption_per_m * length_m - middle_loss
        seeds = jnp.append(launched, launched_ase + 2 * _ASE_QUANTUM)
        step_m = control_step_m(seeds * jnp.exp(log_gain))
        return jnp.clip(total_m + step_m, 0.2 * length_m, 0.8 * length_m)

    total_m = _repeat(first_guess, 3, jnp.asarray(0.6 * length_m, launched.dtype))
    excited_m = position_m[1:] - (length_m - total_m) * _POSITION[1:] ** 1.5
    state = excited_m, jnp.zeros_like(launched), jnp.zeros_like(total_m), launched_ase
    excited_m, hole, pump, ase = _repeat(sweep, SWEEPS, state)

    start, end = log_gains(excited_m, hole, channels)
    added = spontaneous(excited_m, start, end, channels)
    return SteadyState(
        log_gain=end[-1],
        noise_photons=2 * (added * jnp.exp(end[-1:] - (start + end) / 2)).sum(0),
        ase_mw=ase * beams.frequency_thz[bins],
        pump_mw=pump * erbium.PUMP_THZ,
        inversion=jnp.diff(excited_m, prepend=0) * SEGMENTS / length_m,
    )


def _repeat(step: Callable[[Any], Any], count: int, state: Any) -> Any:
    """A fixed count of steps keeps the result smooth, and differentiable in both directions."""
    return jax.lax.fori_loop(0, count, lambda _, value: step(value), state)
