"""The penalty that a cascade of optical filters costs a coherent receiver.

The filters weaken the edges of the signal's spectrum. The receiver's equalizer lifts them again,
and with them the noise that entered after the filters. Everything here is NumPy.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy  # It loads each submodule on first use, which keeps this import quick.
from numpy.typing import ArrayLike

_FLAT_NODES, _ROLL_OFF_NODES = 28, 24
"""The Gauss-Legendre nodes across the flat part of the spectrum, and across each roll-off. Chosen
so that a penalty of up to 3 dB is within 0.01 dB of that on a fine grid."""
_NOTCH_GHZ = 3.0
"""The nodes are densest this close to half the symbol rate. Chosen as a filter's usual offset."""
_MAX_PENALTY_DB = 100.0
"""A larger penalty is reported as infinite. Chosen far beyond any link's margin."""
_MIN_TRANSMISSION = 1e-100
"""A floor on the cascade's transmission. Chosen to avoid dividing by 0, and to change nothing."""
_MIN_EDGE_GHZ = 1e-6
"""An ideally sharp edge is given this width, to avoid dividing by 0."""
_MAX_ITERATIONS, _TOLERANCE = 100, 1e-9
"""Newton's method stops after so many steps, or at this relative step. Chosen with room to spare:
an ordinary penalty takes about five steps, and `_MAX_PENALTY_DB` about forty."""


class Passband(NamedTuple):
    """The passband of a wavelength-selective switch (WSS), around each channel.

    The field's transmission is a rectangle convolved with a Gaussian (Pulikkaseril et al., Optics
    Express 19, 8458, 2011), scaled to 1 at the filter's center. Each field is an array over the
    channels, or one number for all.

    Attributes:
        width_ghz: The rectangle's width, which is the passband's width at -6 dB. It is infinite
            for a channel that is not filtered.
        edge_ghz: The Gaussian's full width at half its height: the -3 dB width of the switch's
            optical transfer function. It is usually about 10.
        offset_ghz: The filter's center less the channel's center.
    """

    width_ghz: ArrayLike
    edge_ghz: ArrayLike
    offset_ghz: ArrayLike


def filtering_penalty_db(
    passbands: Sequence[Passband],
    noise_shares: ArrayLike,
    baud_gbd: ArrayLike,
    roll_off: ArrayLike,
    required_snr_db: ArrayLike,
) -> np.ndarray:
    """Return by how many dB all noise must fall for a filtered signal to reach its required SNR.

    The signal has a root-raised-cosine spectrum, and each noise is white where it enters. The
    receiver has an ideal, fractionally spaced, unbiased MMSE equalizer. Its SNR is
    1 / mean(1 / (1 + S(f))) - 1, where S is the spectral SNR folded into one symbol rate (Proakis
    and Salehi, Digital Communications, 5th edition, section 9.4).

    Args:
        passbands: The filters, in the order in which the signal meets them.
        noise_shares: Shape (filters + 1, channels). The share of all noise over signal that enters
            before the first filter, between each two, and after the last, with powers worked out
            as if there were no passbands. Each column sums to 1. A channel whose shares are all 0,
            or NaN, is given the worst case: all noise after the last filter.
        baud_gbd: The symbol rate, per channel or one for all.
        roll_off: The roll-off, from 0 to 1, per channel or one for all.
        required_snr_db: The SNR per symbol that the receiver needs, per channel or one for all.

    Returns:
        The penalty of each channel. It is 0 with no filters, and +inf where the filters leave too
        little of the spectrum. It is never negative or NaN.

    Example:
        >>> roadms = 10 * [Passband(width_ghz=75.0, edge_ghz=10.0, offset_ghz=0.0)]
        >>> shares = np.full((11, 1), 1 / 11)
        >>> filtering_penalty_db(roadms, shares, 64, 0.15, 12.7).round(1)
        array([0.5])
    """
    shares = np.asarray(noise_shares, float)
    channels = shares.shape[1]
    if not passbands:
        return np.zeros(channels)
    shares = shares.copy()
    unknown = ~(shares.sum(0) > 0)
    shares[:-1, unknown], shares[-1, unknown] = 0, 1

    baud_gbd, roll_off = _column(baud_gbd, channels), _column(roll_off, channels)
    frequency_ghz, density, weight = _spectrum(baud_gbd, roll_off)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # Noise is referred to the transmitter, by dividing it by the transmission up to its entry.
        passed = np.ones_like(frequency_ghz)
        noise = shares[0, :, None] * passed
        for passband, share in zip(passbands, shares[1:], strict=True):
            passed = np.maximum(passed * _transmission(passband, frequency_ghz), _MIN_TRANSMISSION)
            noise += share[:, None] / passed
        required = 10 ** (_column(required_snr_db, channels)[:, 0] / 10)
        penalty_db = 10 * np.log10(_snr_needed(_fold(density / noise), weight, required) / required)
    return np.where(penalty_db < _MAX_PENALTY_DB, penalty_db, np.inf)


def _column(values: ArrayLike, channels: int) -> np.ndarray:
    """Return one number, or one per channel, in the shape (channels, 1)."""
    return np.broadcast_to(np.asarray(values, float), channels)[:, None]


def _transmission(passband: Passband, frequency_ghz: np.ndarray) -> np.ndarray:
    """Return the share of power that passes, at frequencies counted from each channel's center."""
    width_ghz, edge_ghz, offset_ghz = (np.reshape(field, (-1, 1)) for field in passband)
    sigma_ghz = np.maximum(edge_ghz, _MIN_EDGE_GHZ) / np.sqrt(8 * np.log(2))
    half_width = width_ghz / 2 / sigma_ghz
    detuning = abs(frequency_ghz - offset_ghz) / sigma_ghz
    ndtr = scipy.special.ndtr
    field = ndtr(half_width - detuning) - ndtr(-half_width - detuning)
    return (field / (ndtr(half_width) - ndtr(-half_width))) ** 2


@cache
def _gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes between -1/2 and 1/2, and their weights, which sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return nodes / 2, weights / 2


def _spectrum(baud_gbd: np.ndarray, roll_off: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sample each channel's raised-cosine power spectrum, for integrating over it.

    Returns:
        The frequencies in GHz, the spectrum there, and the weights of a mean taken after `_fold`.
        Each has a row per channel. The frequencies cover the flat part, then the upper roll-off,
        then the lower roll-off, whose nodes lie one symbol rate below the upper ones.
    """
    flat, flat_weight = _gauss_legendre(_FLAT_NODES)
    even, even_weight = _gauss_legendre(_ROLL_OFF_NODES)
    # Filters cut a narrow notch in the folded spectrum near half the symbol rate, which is the
    # middle of the roll-off. A change of variable by sinh gathers the nodes there.
    stretch = 2 * np.arcsinh(np.maximum(roll_off * baud_gbd / 2 / _NOTCH_GHZ, 1e-6))
    slope = np.sinh(stretch * even) / (2 * np.sinh(stretch / 2))
    slope_weight = even_weight * np.cosh(stretch * even)
    slope_weight /= slope_weight.sum(1, keepdims=True)

    frequency = np.hstack([(1 - roll_off) * flat, roll_off * slope + 0.5, roll_off * slope - 0.5])
    falling = (1 - np.sin(np.pi * slope)) / 2
    density = np.hstack([np.ones((len(falling), _FLAT_NODES)), falling, 1 - falling])
    weight = np.hstack([(1 - roll_off) * flat_weight, roll_off * slope_weight])
    return frequency * baud_gbd, density, weight


def _fold(values: np.ndarray) -> np.ndarray:
    """Add the lower roll-off onto the upper one, as sampling at the symbol rate does."""
    flat, upper, lower = np.split(values, [_FLAT_NODES, _FLAT_NODES + _ROLL_OFF_NODES], axis=1)
    return np.hstack([flat, upper + lower])


def _snr_needed(folded: np.ndarray, weight: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Return the SNR without filters at which the equalizer's output has the required SNR.

    The output's SNR is a rising, concave function of the SNR without filters, and never above it.
    So Newton's method, started at the required SNR, climbs to the answer without overshooting.

    Args:
        folded: The folded spectral SNR over the SNR without filters. Shape (channels, nodes).
        weight: The weight of each node in a mean over frequency. Shape (channels, nodes).
        required: The required SNR of each channel, as a ratio.
    """
    snr, ceiling = required, required * 10 ** (_MAX_PENALTY_DB / 10)
    for _ in range(_MAX_ITERATIONS):
        error = 1 / (1 + snr[:, None] * folded)
        mean_error = (weight * error).sum(1)
        output_snr = snr * (weight * folded * error).sum(1) / mean_error
        slope = (weight * folded * error**2).sum(1) / mean_error**2
        step = (required - output_snr) / slope
        moving = (snr < ceiling) & ~(step <= _TOLERANCE * snr)
        if not moving.any():
            break
        snr = np.where(moving, snr + step, snr)
    return snr
