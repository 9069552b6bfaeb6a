"""The glass of a fiber: effective area, nonlinearity, dispersion and Raman gain."""

from functools import lru_cache

import numpy as np

from edfa_jax.units import LIGHT_M_PER_S, nm_to_thz
from linkopt.physics.arrays import Array, PerBin, backend
from linkopt.physics.grid import FixedGrid

REFERENCE_NM = 1550.0
STANDARD_AREA_UM2 = 83.0
CORE_AREA_UM2 = np.pi * 4.2**2
NONLINEAR_INDEX_M2_PER_W = 2.6e-20

RAMAN_PUMP_THZ = 206.184634
RAMAN_REACH_THZ = 24.0
# The Raman gain of silica in 1e-15 m/W, as a sine series over RAMAN_REACH_THZ: our least-squares
# fit to the standard single-mode profile in GNPy (Telecom Infra Project, BSD-3-Clause).
_RAMAN_SERIES = (
    *(22.689, 2.46, -6.876, 1.473, 3.873, -1.489, -0.336, 1.13, -0.565, -0.854, 1.342, -1.0),
    *(-0.153, 0.426, -0.275, -0.373, 0.593, -0.449, -0.015, -0.078, 0.361, -0.439, 0.215, 0.014),
    *(-0.067, -0.215, 0.342, -0.281, 0.092, -0.05, 0.129, -0.16, 0.084, -0.026, 0.02, -0.113),
    *(0.096, -0.05, -0.003, 0.013),
)


def inverse_area(area_um2: Array, frequency_thz: PerBin) -> PerBin:
    """One over the effective area in µm², from its value at `REFERENCE_NM`."""
    ratio = frequency_thz / nm_to_thz(REFERENCE_NM)
    return 1 / area_um2 + backend(ratio).log(ratio) / CORE_AREA_UM2


def gamma_per_mw_km(per_um2: PerBin, frequency_thz: PerBin) -> PerBin:
    """The nonlinear coefficient."""
    return 2e24 * np.pi * NONLINEAR_INDEX_M2_PER_W / LIGHT_M_PER_S * frequency_thz * per_um2


def beta2_ps2_per_km(dispersion_ps_nm_km: PerBin, wavelength_nm: PerBin) -> PerBin:
    """Group-velocity dispersion."""
    return -(wavelength_nm**2) * dispersion_ps_nm_km / (2e-3 * np.pi * LIGHT_M_PER_S)


def raman_gain_m_per_w(offset_thz: np.ndarray) -> np.ndarray:
    """The Raman gain of silica, odd in the offset of the pump."""
    knots_thz = np.linspace(0, RAMAN_REACH_THZ, 481)
    phase = np.outer(knots_thz, np.arange(1, len(_RAMAN_SERIES) + 1)) * np.pi / RAMAN_REACH_THZ
    gain = np.sin(phase) @ _RAMAN_SERIES * 1e-15
    return np.sign(offset_thz) * np.interp(abs(offset_thz), knots_thz, gain)


@lru_cache(maxsize=4)
def raman_matrix(grid: FixedGrid) -> np.ndarray:
    """(pump, channel): gain in µm²/(mW·km), which every span shares.

    A span divides it by the geometric mean of two channels' effective areas. The last factor
    turns that into the arithmetic mean, exactly for standard fiber and closely for others.
    """
    channel = grid.frequency_thz
    pump = channel[:, None]
    gain = raman_gain_m_per_w(pump - channel) * 1e12 * np.maximum(pump, channel) / RAMAN_PUMP_THZ
    area = 1 / inverse_area(STANDARD_AREA_UM2, channel)
    return gain * 2 * np.sqrt(area[:, None] * area) / (area[:, None] + area)
