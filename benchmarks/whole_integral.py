"""The Gaussian-noise integral over a whole line, behind a matched filter, with fields added up.

It is summed by quasi-random sampling, for lines of fibers, gratings, losses and flat amplifiers
with no Raman scattering. Unlike split-step, it reaches full bands and long lines.
"""

import numpy as np
from scipy.constants import c
from scipy.stats import qmc

from benchmarks.gnpy_line import gnpy_fiber
from linkopt.spec.curves import sample

NEPER = np.log(10) / 10


def mixing_points(frequency_hz, band_hz, victim, log2_points):
    """Points at which three waves lie in channels and mix into the victim's band.

    Gives their channels, the product of their offsets, the frequency midway between the first two,
    and the area that each point stands for.
    """
    offset_hz, knee_hz = frequency_hz - frequency_hz[victim], band_hz.min() / 200
    stretch = np.arcsinh((abs(offset_hz).max() + band_hz.max()) / knee_hz)
    even = 2 * qmc.Sobol(3, seed=0).random_base2(log2_points).T - 1
    wave_hz, (x, y) = even[2] * band_hz[victim] / 2, knee_hz * np.sinh(even[:2] * stretch)
    area = (2 * knee_hz * stretch * np.cosh(even[:2] * stretch)).prod(0) / len(x)
    edges_hz = np.c_[offset_hz - band_hz / 2, offset_hz + band_hz / 2].ravel()
    sources, inside = np.divmod(edges_hz.searchsorted(wave_hz + np.array([x, y, x + y])), 2)
    middle_hz = frequency_hz[victim] + wave_hz + (x + y) / 2
    return tuple(values[..., inside.all(0)] for values in (sources, x * y, middle_hz, area))


def is_mixing(sources, victim):
    """Which points are neither self- nor cross-channel."""
    first, second, third = sources
    return ((first != victim) | (second != third)) & ((second != victim) | (first != third))


def noise_share(link, victim, *, three=True, log2_points=19):
    """A channel's interference over its signal. Without `three`, it is self- and cross-channel."""
    frequency_hz, band_hz = link.frequency_thz * 1e12, link.baud_gbd * 1e9
    sources, product, middle_hz, area = mixing_points(frequency_hz, band_hz, victim, log2_points)
    area = area * (three | ~is_mixing(sources, victim))
    power_w, field, phase = link.loading.lit * 10 ** (link.launch_dbm / 10 - 3), 0, 0
    for element in link.elements:
        if element.type == "fiber":
            peer, length_m = gnpy_fiber(element), element.length_km * 1e3
            turn = 4j * np.pi**2 * peer.beta2(middle_hz) * product
            decay = element.loss_db_per_km * NEPER / 1e3 - turn
            source_w = np.sqrt(power_w[sources].prod(0) / power_w[victim])
            reach_m = -np.expm1(-decay * length_m) / decay
            field += peer.gamma(frequency_hz[victim]) * source_w * reach_m * np.exp(phase)
            phase, gain_db = phase + turn * length_m, -element.loss_db_per_km * element.length_km
        elif element.type == "amplifier":
            gain_db = element.gain_db
        else:
            gain_db = -sample(element.loss_db, link.frequency_thz)
            ps_nm = getattr(element, "dispersion_ps_nm", 0)
            phase -= 2j * np.pi * product * ps_nm * 1e-3 * 1550e-9**2 / c
        power_w = power_w * 10 ** (gain_db / 10)
    return 16 / 27 * band_hz[victim] * (area / band_hz[sources].prod(0)) @ abs(field) ** 2
