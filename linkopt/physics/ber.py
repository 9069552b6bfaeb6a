"""The bit error ratio (BER) before error correction, and the Q-factor that stands for it.

The BER comes either from a modulation format, for an ideal receiver in white Gaussian noise, or
from a transceiver's measured back-to-back curve. Everything here is NumPy, acts element by element,
and gives NaN for NaN.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy  # It loads each submodule on first use, which keeps this import quick.
from numpy.typing import ArrayLike

KNOWN_FORMATS = ("qpsk", "8qam", "16qam", "64qam")
"""The modulation formats whose BER can be computed."""

_LEVELS = {"qpsk": 2, "16qam": 4, "64qam": 8}
"""How many amplitudes each square format has along one axis."""
_STAR = np.r_[(1 + 1j) * 1j ** np.arange(4), (1 + 3**0.5) * 1j ** np.arange(4)]
"""The points of 8QAM: the inner ring, then the outer. Nearest neighbors are 2 apart."""
_STAR_LABELS = (0b000, 0b001, 0b011, 0b010, 0b100, 0b101, 0b111, 0b110)
"""One bit for the ring, and a Gray code around it. No labeling has fewer differing bits between
nearest neighbors: they form four triangles, and the sides of a triangle differ by at least four."""
_MAX_DISTANCE = 25.0
"""With decision boundaries further than this many standard deviations, only the nearest ones count.
Chosen below 37, where the Gaussian tail underflows."""
_SNR_RANGE_DB = (-100.0, 100.0)
"""Outside this range Q follows the SNR dB for dB. Chosen so that the BER still differs from 0.5."""
_ITERATIONS = 50
"""The steps taken to invert a curve. Each at least halves the error, so this reaches rounding."""
_ROUNDING_DB = 1e-9
"""A Q that is this close to a curve's best counts as reached. Chosen well above rounding error."""


def ber(snr_db: ArrayLike, modulation: str) -> np.ndarray:
    """Return the exact BER of hard decisions in white Gaussian noise.

    Args:
        snr_db: The SNR per symbol, which is the GSNR in the signal's bandwidth.
        modulation: One of `KNOWN_FORMATS`. The square formats have Gray labels.

    Returns:
        The BER, in the shape of `snr_db`. It falls from 0.5 with no signal to 0 with no noise.

    Raises:
        KeyError: If the format is not one of `KNOWN_FORMATS`.

    Example:
        >>> print(f"{ber(12.7, '16qam'):.3f}")
        0.020
    """
    return ber_from_q_db(format_q_db(snr_db, modulation))


def q_db(ber: ArrayLike) -> np.ndarray:
    """Return the Q-factor of a BER, in dB: 20·log10(√2·erfcinv(2·BER)).

    It is +inf for a BER of 0, and -inf for a BER of 0.5 or more.
    """
    q = -scipy.special.ndtri(np.minimum(np.asarray(ber, float), 0.5))
    with np.errstate(divide="ignore"):
        return 20 * np.log10(q)


def ber_from_q_db(q_db: ArrayLike) -> np.ndarray:
    """Return the BER that a Q-factor in dB stands for. This is the inverse of `q_db`."""
    with np.errstate(over="ignore"):
        return scipy.special.ndtr(-(10 ** (np.asarray(q_db, float) / 20)))


def format_q_db(snr_db: ArrayLike, modulation: str) -> np.ndarray:
    """Return `q_db(ber(snr_db, modulation))`, but finite even where that BER underflows."""
    snr_db = np.asarray(snr_db, float)
    within_db = np.clip(snr_db, *_SNR_RANGE_DB)
    q = -scipy.special.ndtri_exp(_log_ber(10 ** (within_db / 10), modulation))
    return 20 * np.log10(q) + (snr_db - within_db)


def snr_db_at(ber: ArrayLike, modulation: str) -> np.ndarray:
    """Return the SNR per symbol, in dB, at which a format has the given BER.

    This is the inverse of `ber`. It is +inf for a BER of 0, and -inf for a BER of 0.5 or more.
    """
    wanted_db = q_db(ber)
    within_db = np.clip(wanted_db, *_SNR_RANGE_DB)
    snr_db = within_db
    for _ in range(_ITERATIONS):
        # Q rises by roughly 1 dB per dB of SNR, so the shortfall in Q is a good step in SNR.
        step_db = within_db - format_q_db(snr_db, modulation)
        snr_db = snr_db + step_db
        if not (abs(step_db) > _ROUNDING_DB).any():
            break
    return snr_db + (wanted_db - within_db)


def _log_ber(snr: np.ndarray, modulation: str) -> np.ndarray:
    """Return the natural logarithm of the BER, at an SNR given as a ratio.

    The BER is written as the Gaussian tail beyond the nearest decision boundary, times a factor.
    That factor becomes constant at high SNR, and the tail's logarithm never underflows.
    """
    star = modulation == "8qam"
    # With neighbors 2 apart, the nearest boundary is 1 away and the symbols have this mean power.
    power = np.mean(abs(_STAR) ** 2) if star else 2 * (_LEVELS[modulation] ** 2 - 1) / 3
    distance = np.sqrt(2 * snr / power)
    near = np.minimum(distance, _MAX_DISTANCE)
    exact = _star_ber(near) if star else _square_ber(near, _LEVELS[modulation])
    return scipy.special.log_ndtr(-distance) + np.log(exact / scipy.special.ndtr(-near))


def _square_ber(distance: np.ndarray, levels: int) -> np.ndarray:
    """Return the BER of Gray-labeled square QAM, whose two axes are decided independently.

    Noise that carries a symbol across a boundary changes the number of wrong bits by one, up or
    down. The BER is the sum of those changes, each times the Gaussian tail beyond its boundary.

    Args:
        distance: From a symbol to its nearest boundary, in standard deviations of the noise.
        levels: The number of amplitudes along one axis.
    """
    gray = np.arange(levels) ^ (np.arange(levels) >> 1)
    wrong_bits = np.bitwise_count(gray[:, None] ^ gray).astype(int)
    # The change at the first, second, ... boundary above each symbol. Those below mirror them.
    steps = np.diff(wrong_bits, axis=1)
    changes = np.array([np.trace(steps, offset) for offset in range(levels - 1)])
    tails = scipy.special.ndtr(-distance[..., None] * np.arange(1, 2 * levels - 1, 2))
    return 2 * (tails @ changes) / (levels * np.log2(levels))


def _star_ber(distance: np.ndarray) -> np.ndarray:
    """Return the BER of 8QAM, given the distance to the nearest boundary in standard deviations.

    The sum is as in `_square_ber`, but each boundary is a segment. The probability of landing
    behind a segment is a difference of Owen's T function (Craig's method, MILCOM 1991).
    """
    change, away, start, end = _star_boundaries()
    height = distance[..., None] * away
    behind = scipy.special.owens_t(height, end / away) - scipy.special.owens_t(height, start / away)
    return behind @ change


@cache
def _star_boundaries() -> np.ndarray:
    """Return the decision boundaries of 8QAM, as one inner and one outer symbol see them.

    The other symbols are rotations of those two.

    Returns:
        Four rows, with a column per symbol and boundary: the change in BER on crossing, the
        distance from the symbol to the boundary's line, and where the boundary starts and ends
        along that line, counted from the point nearest to the symbol.
    """
    columns = []
    for first, second in combinations(range(len(_STAR)), 2):
        # Move and turn the plane, so that the imaginary axis divides the two points.
        across = _STAR[second] - _STAR[first]
        points = (_STAR - (_STAR[first] + _STAR[second]) / 2) * abs(across) / across
        points = points.round(12)
        # Each other point takes over the part of that axis above or below some height.
        others = np.delete(points, [first, second])
        with np.errstate(divide="ignore"):
            takeover = (abs(others) ** 2 - abs(points[first]) ** 2) / (2 * others.imag)
        start = takeover[np.signbit(others.imag)].max(initial=-np.inf)
        end = takeover[~np.signbit(others.imag)].min(initial=np.inf)
        for sent in (0, 4):
            x, y = points[sent].real, points[sent].imag
            if start < end and x != 0:
                wrong_bits = [(_STAR_LABELS[sent] ^ label).bit_count() for label in _STAR_LABELS]
                change = np.sign(x) * (wrong_bits[first] - wrong_bits[second])
                columns.append((change / (2 * 3), abs(x), start - y, end - y))  # 2 symbols, 3 bits.
    return np.array(columns).T


class BackToBack(NamedTuple):
    """A transceiver's measured curve of BER against OSNR.

    Q in dB is interpolated against OSNR by a monotone cubic (PCHIP). Points that contradict a
    rising Q are first replaced by their mean. Below the curve, Q falls by 1 dB per dB. Above it,
    the BER stays at the curve's best.

    Attributes:
        osnr_db: The OSNR in 0.1 nm at each point, in any order.
        ber: The BER at each point. Points with a BER of 0, or of 0.5 or more, have no Q and are
            left out. At least one point must remain.
    """

    osnr_db: np.ndarray
    ber: np.ndarray

    def ber_at(self, osnr_db: ArrayLike) -> np.ndarray:
        """Return the BER that the transceiver has at an OSNR.

        Args:
            osnr_db: The OSNR in 0.1 nm, of any shape.
        """
        osnr_db = np.asarray(osnr_db, float)
        curve, low_db, high_db = self._q_curve()
        below_db = np.minimum(osnr_db - low_db, 0)
        return ber_from_q_db(curve(np.clip(osnr_db, low_db, high_db)) + below_db)

    def osnr_db_at(self, ber: ArrayLike) -> np.ndarray:
        """Return the lowest OSNR in 0.1 nm that gives a BER, or +inf if the curve never does.

        Args:
            ber: The BER, of any shape.
        """
        wanted_db = q_db(ber)
        curve, low_db, high_db = self._q_curve()
        osnr_db, step_db = np.full_like(wanted_db, low_db), high_db - low_db
        for _ in range(_ITERATIONS):  # Bisection.
            step_db /= 2
            osnr_db = osnr_db + step_db * (curve(osnr_db + step_db) <= wanted_db)
        osnr_db = osnr_db + np.minimum(wanted_db - curve(low_db), 0)
        return np.where(wanted_db > curve(high_db) + _ROUNDING_DB, np.inf, osnr_db)

    def _q_curve(self) -> tuple[Callable[[ArrayLike], np.ndarray], float, float]:
        """Return Q in dB as a rising function of OSNR, and the lowest and highest OSNR it takes."""
        measured_db = q_db(self.ber)
        usable = np.isfinite(measured_db)
        osnr_db, mean_db = _mean_by_key(np.asarray(self.osnr_db)[usable], measured_db[usable])
        rising_db, osnr_db = _mean_by_key(scipy.optimize.isotonic_regression(mean_db).x, osnr_db)
        if len(osnr_db) == 1:
            return lambda at_db: np.full(np.shape(at_db), rising_db[0]), osnr_db[0], osnr_db[0]
        return scipy.interpolate.PchipInterpolator(osnr_db, rising_db), osnr_db[0], osnr_db[-1]


def _mean_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys in ascending order, and the mean of the values that share each."""
    distinct, group = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(group, values) / np.bincount(group)
