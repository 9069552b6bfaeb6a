"""Constants and unit conversions. They take NumPy or JAX arrays and answer in kind."""

import math
from types import ModuleType
from typing import Any

import numpy as np

LIGHT_M_PER_S = 299_792_458.0
"""Exact in the SI, as is Planck's constant."""
PLANCK_J_S = 6.62607015e-34
NEPER_PER_DB = math.log(10) / 10


def namespace(value: Any) -> ModuleType:
    """`jax.numpy` for a JAX array or tracer, else `numpy`."""
    return value.__array_namespace__() if hasattr(value, "__array_namespace__") else np


def to_linear(value_db: Any) -> Any:
    """dB to a power ratio, or dBm to mW."""
    return namespace(value_db).exp(value_db * NEPER_PER_DB)


def to_db(value: Any) -> Any:
    """A power ratio to dB, or mW to dBm."""
    return namespace(value).log(value) / NEPER_PER_DB


def total_dbm(power_dbm: Any, lit: Any = True) -> Any:
    """The summed power of the lit channels on the last axis. With none lit it is -300 dBm."""
    xp = namespace(power_dbm)
    return to_db(xp.maximum(xp.where(lit, to_linear(power_dbm), 0).sum(-1), 1e-30))


def is_optical(frequency_thz: Any) -> Any:
    """Whether a frequency lies between the wavelengths of about 1 and 2 µm."""
    return (frequency_thz > 149) & (frequency_thz < 300)


def nm_to_thz(wavelength_nm: Any) -> Any:
    """Vacuum wavelength to frequency."""
    return LIGHT_M_PER_S * 1e-3 / wavelength_nm


def thz_to_nm(frequency_thz: Any) -> Any:
    """Frequency to vacuum wavelength."""
    return LIGHT_M_PER_S * 1e-3 / frequency_thz


def photon_noise_mw(frequency_thz: Any, bandwidth_ghz: Any) -> Any:
    """h·f·B: the input-referred ASE of an amplifier whose noise figure is 0 dB."""
    return PLANCK_J_S * 1e24 * frequency_thz * bandwidth_ghz


def slot_widths_ghz(frequency_thz: np.ndarray) -> np.ndarray:
    """Each channel's slot: the distance to its nearest neighbor.

    Frequencies ascend. A slot is at most 200 GHz, the widest usual DWDM spacing, and a lone channel
    has the commonest one, 50 GHz.
    """
    gaps_ghz = np.diff(frequency_thz) * 1000
    if not gaps_ghz.size:
        return np.array([50.0])
    return np.minimum(np.r_[200, gaps_ghz], np.r_[gaps_ghz, 200]).clip(max=200).round(3)


def air_to_vacuum_nm(wavelength_nm: Any) -> Any:
    """Wavelength in standard air to vacuum, by Edlén's formula (Metrologia 2, 71, 1966)."""
    wavenumber2 = (1000 / wavelength_nm) ** 2
    excess = 8342.13 + 2_406_030 / (130 - wavenumber2) + 15_997 / (38.9 - wavenumber2)
    return wavelength_nm * (1 + 1e-8 * excess)
