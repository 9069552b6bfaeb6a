"""The glass of a fiber: effective area, nonlinearity and dispersion."""

import numpy as np

from edfa_jax.units import LIGHT_M_PER_S, nm_to_thz
from linkopt.physics.arrays import Array, PerBin, backend

REFERENCE_NM = 1550.0
STANDARD_AREA_UM2 = 83.0
_UNGUIDED_UM2 = 1e5
CORE_AREA_UM2 = np.pi * 4.2**2
NONLINEAR_INDEX_M2_PER_W = 2.6e-20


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
