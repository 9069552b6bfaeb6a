"""How a silica fiber's loss, effective area, nonlinearity and dispersion vary with frequency."""

import numpy as np

from edfa_jax.units import LIGHT_M_PER_S, nm_to_thz, thz_to_nm
from linkopt.physics.arrays import Array, PerBin, backend

REFERENCE_NM = 1550.0
"""The wavelength at which data sheets state a fiber's properties."""
STANDARD_AREA_UM2 = 83.0
"""The effective area of standard single-mode fiber, as in GNPy."""
_MAX_AREA_UM2 = 1e5
"""Caps the effective area at low frequencies, where its formula diverges. Chosen far above the area
of any fiber."""
CORE_AREA_UM2 = np.pi * 4.2**2
"""The area of a core with a radius of 4.2 µm, as in GNPy."""
NONLINEAR_INDEX_M2_PER_W = 2.6e-20
"""The nonlinear refractive index n2 of silica, as in GNPy."""


def loss_ratio(frequency_thz: np.ndarray, known_thz: np.ndarray | float) -> np.ndarray:
    """Return a typical fiber's loss at `frequency_thz`, over its loss at `known_thz`.

    This extends a stated loss to other frequencies, such as those of Raman pumps.
    """
    return _loss_db_per_km(thz_to_nm(frequency_thz)) / _loss_db_per_km(thz_to_nm(known_thz))


def _loss_db_per_km(wavelength_nm: np.ndarray) -> np.ndarray:
    """Return a typical loss: Rayleigh scattering, infrared absorption and a low water peak.

    Only ratios of it are used. The terms' sizes are chosen so that a fiber of 0.2 dB/km at 1550 nm
    has the usual figures of G.652.D data sheets: 0.25 at 1450 nm, 0.215 at 1625 nm and about 0.35
    at 1310 and 1383 nm.
    """
    rayleigh = (1000 / wavelength_nm) ** 4
    infrared = 0.014 * np.exp(48_480 * (1 / REFERENCE_NM - 1 / wavelength_nm))
    water = 0.06 / (1 + ((wavelength_nm - 1383) / 25) ** 2)
    return rayleigh + infrared + water


def inverse_area(area_um2: Array, frequency_thz: PerBin) -> PerBin:
    """Return one over the effective area in µm² at each frequency, given the area at 1550 nm.

    As in GNPy 3.0.1, 1 / A_eff(f) = 1 / A_1550 + ln(f / f_1550) / A_core.
    """
    ratio = frequency_thz / nm_to_thz(REFERENCE_NM)
    per_um2 = 1 / area_um2 + backend(ratio).log(ratio) / CORE_AREA_UM2
    return backend(per_um2).maximum(per_um2, 1 / _MAX_AREA_UM2)


def gamma_per_mw_km(per_um2: PerBin, frequency_thz: PerBin) -> PerBin:
    """Return the nonlinear coefficient 2π · n2 · f / (c · A_eff), given 1 / A_eff.

    See Agrawal, Nonlinear Fiber Optics, chapter 2.
    """
    return 2e24 * np.pi * NONLINEAR_INDEX_M2_PER_W / LIGHT_M_PER_S * frequency_thz * per_um2


def beta2_ps2_per_km(dispersion_ps_nm_km: PerBin, wavelength_nm: PerBin) -> PerBin:
    """Return the group-velocity dispersion β2 = -λ² · D / (2π · c), given the dispersion D.

    See Agrawal, Nonlinear Fiber Optics, chapter 1.
    """
    return -(wavelength_nm**2) * dispersion_ps_nm_km / (2e-3 * np.pi * LIGHT_M_PER_S)


GAMMA_UM2_PER_W_KM = 1e3 * gamma_per_mw_km(1.0, nm_to_thz(REFERENCE_NM))
"""The nonlinear coefficient at `REFERENCE_NM`, times the effective area."""
