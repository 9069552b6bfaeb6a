"""The Gaussian-noise integral over a whole line, with all its mixing and with fields added up.

It is summed by quasi-random sampling, for fibers of one dispersion each and no Raman scattering.
"""

import numpy as np
from scipy.stats import qmc

from benchmarks.brute_force import NEPER
from benchmarks.gnpy_line import gnpy_fiber
from linkopt import Amplifier, Fiber


def noise_share(link, victim, *, three=True, log2_points=18):
    """A channel's interference over its signal. Without `three`, it is self- and cross-channel."""
    center_hz, band_hz = link.frequency_thz[victim] * 1e12, link.baud_gbd * 1e9
    offset_hz = link.frequency_thz * 1e12 - center_hz
    knee_hz = band_hz.min() / 50
    stretch = np.arcsinh((abs(offset_hz).max() + band_hz.max()) / knee_hz)
    even = (2 * qmc.Sobol(2, seed=0).random_base2(log2_points).T - 1) * stretch
    (x, y), area = knee_hz * np.sinh(even), (2 * knee_hz * stretch * np.cosh(even)).prod(0)

    density = link.loading.lit * 10 ** (link.launch_dbm / 10 - 3) / band_hz
    edges_hz = np.c_[offset_hz - band_hz / 2, offset_hz + band_hz / 2].ravel()
    first, second, third = slots = edges_hz.searchsorted([x, y, x + y])
    weight = area * np.r_[np.c_[0 * density, density].ravel(), 0][slots].prod(0)
    if not three:
        own = 2 * victim + 1
        weight *= ((first == own) & (second == third)) | ((second == own) & (first == third))
    product, field, carried = (x * y)[weight > 0], 0, 1
    for element in link.elements:
        if isinstance(element, Fiber):
            peer = gnpy_fiber(element)
            decay = element.loss_db_per_km * NEPER / 1e3
            decay -= 4j * np.pi**2 * peer.beta2(center_hz) * product
            left = np.exp(-decay * element.length_km * 1e3)
            field = field + carried * peer.gamma(center_hz) * (1 - left) / decay
            carried = carried * left
        else:
            gain_db = element.gain_db if isinstance(element, Amplifier) else -element.loss_db
            carried = carried * 10 ** (gain_db / 10)
    return 16 / 27 * weight[weight > 0] @ abs(field) ** 2 / len(weight) / density[victim]
