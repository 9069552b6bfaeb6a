"""The glass of a fiber: loss, effective area, nonlinearity and dispersion."""

import numpy as np

from edfa_jax.units import LIGHT_M_PER_S, nm_to_thz, thz_to_nm
from linkopt.physics.arrays import Array, PerBin, backend

REFERENCE_NM = 1550.0
STANDARD_AREA_UM2 = 83.0
_UNGUIDED_UM2 = 1e5
CORE_AREA_UM2 = np.pi * 4.2**2
NONLINEAR_INDEX_M2_PER_W = 2.6e-20


def loss_ratio(frequency_thz: np.ndarray, known_thz: np.ndarray | float) -> np.ndarray:
    """A fiber's loss at some frequencies, over its loss at those where it is known."""
    return _loss_db_per_km(thz_to_nm(frequency_thz)) / _loss_db_per_km(thz_to_nm(known_thz))


def _loss_db_per_km(wavelength_nm: np.ndarray) -> np.ndarray:
    """Rayleigh scattering, infrared absorption and a low water peak.

    Their sizes are set so that a fiber of 0.2 dB/km at 1550 nm has the usual figures of G.652.D
    data sheets: 0.25 at 1450 nm, 0.215 at 1625 nm and about 0.35 at 1310 and 1383 nm.
    """
    rayleigh = (1000 / wavelength_nm) ** 4
    infrared = 0.014 * np.exp(48_480 * (1 / REFERENCE_NM - 1 / wavelength_nm))
    water = 0.06 / (1 + ((wavelength_nm - 1383) / 25) ** 2)
    return rayleigh + infrared + water


def inverse_area(area_um2: Array, frequency_thz: PerBin) -> PerBin:
    """One over the effective area in µm², from its value at `REFERENCE_NM`."""
    ratio = frequency_thz / nm_to_thz(REFERENCE_NM)
    per_um2 = 1 / area_um2 + backend(ratio).log(ratio) / CORE_AREA_UM2
    return backend(per_um2).maximum(per_um2, 1 / _UNGUIDED_UM2)


def gamma_per_mw_km(per_um2: PerBin, frequency_thz: PerBin) -> PerBin:
    """The nonlinear coefficient."""
    return 2e24 * np.pi * NONLINEAR_INDEX_M2_PER_W / LIGHT_M_PER_S * frequency_thz * per_um2


def beta2_ps2_per_km(dispersion_ps_nm_km: PerBin, wavelength_nm: PerBin) -> PerBin:
    """Group-velocity dispersion."""
    return -(wavelength_nm**2) * dispersion_ps_nm_km / (2e-3 * np.pi * LIGHT_M_PER_S)
