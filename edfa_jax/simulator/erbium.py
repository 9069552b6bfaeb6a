"""Absorption and gain spectra of an erbium-doped fiber.

The coefficients are our smooth fit to the Corning "new" fiber, whose measured spectra were
published by Jose Krause Perin (github.com/jkperin/optical-comm).
`python -m benchmarks.erbium --fit` makes the fit again.
"""

import math

import numpy as np

from edfa_jax.units import PLANCK_J_S

BAND_THZ = (190.95, 198.5)
"""Where the fit holds."""

# Height in dB/m, center in THz and width in THz of each Gaussian absorption line.
LINES = np.array(
    [
        [0.315, 192.2802, 0.7715],
        [0.2142, 194.2603, 0.4327],
        [0.5061, 195.6193, 0.3247],
        [2.7136, 196.2018, 0.6006],
        [5.016, 196.5178, 3.4865],
    ]
)
# McCumber's relation: where gain equals absorption, and the thermal energy, both in THz.
MCCUMBER_THZ = (195.5287, 6.1083)

PUMP_THZ = 305.9
"""A pump at 980 nm."""
PUMP_ABSORPTION_DB_PER_M = 4.3
"""A plausible value at that wavelength. It is not part of the fit."""

# Ions per meter over their lifetime (0.98 µm radius, 6.68e24 per m³, 10 ms). Like every photon
# flux here, it is in mW per THz of photon frequency.
DECAY_PER_M = math.pi * 0.98e-6**2 * 6.68e24 / 0.01 * PLANCK_J_S * 1e15


def spectra_db_per_m(
    frequency_thz: np.ndarray,
    lines: np.ndarray = LINES,
    mccumber_thz: tuple[float, float] = MCCUMBER_THZ,
) -> tuple[np.ndarray, np.ndarray]:
    """Absorption with no ion excited, and gain with all of them excited."""
    height, center_thz, width_thz = lines.T
    absorption = np.exp(-0.5 * ((frequency_thz[:, None] - center_thz) / width_thz) ** 2) @ height
    crossing_thz, thermal_thz = mccumber_thz
    return absorption, absorption * np.exp((crossing_thz - frequency_thz) / thermal_thz)
