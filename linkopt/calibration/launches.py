"""Launches as monitors read them: which are repeats of one, and how much of each is noise.

A launch that is taken as exact says that the output ignores its noise, and a fit would explain that
by burying the signal in ASE. So the fit uses the true launch that is expected, given the one read.
By Tweedie's formula, that is the reading less its noise variance times a score. The score follows
from how the launches vary, and the variance is fitted like any other weight.

Only each channel's own noise is treated so. Launches whose levels differ by as little as a monitor
drifts are pooled as repeats, and against larger differences that drift is too small to matter.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.fft import dct

from linkopt.telemetry.readings import Readings

_SAME_RMS_DB, _SAME_MAX_DB = 0.3, 1.0
"""Launches this close, over all channels and in each, are pooled. Chosen to hold a monitor's noise.
If they do differ, the line is linear to 0.005 dB over that range, so their mean is still right."""
_RECENT_LAUNCHES = 16
"""A launch is compared with so many earlier ones. Chosen to bound the time."""
_LEAST_SPREAD_DB = 0.05
"""Launches count as varying by at least this, a monitor's noise, so that scores stay small."""


def same_launches(readings: Readings) -> Int[np.ndarray, " rows"]:
    """A number for each row, shared by those with one load, one set of settings and one launch."""
    rng = np.random.default_rng(0)

    def checksum(values: np.ndarray) -> np.ndarray:
        return np.einsum("rc,c->r", values, rng.random(values.shape[1]))

    setup = checksum(readings.lit) + checksum(readings.settings)
    exact = setup + checksum(readings.launch_dbm * readings.lit)
    _, first, copies = np.unique(exact, return_index=True, return_inverse=True)
    numbers, recent = np.empty(len(first), int), dict[float, list[int]]()
    for index in first.argsort():
        row, leaders = first[index], recent.setdefault(setup[first[index]], [])
        apart_db = abs(readings.launch_dbm[leaders] - readings.launch_dbm[row])[
            :, readings.lit[row]
        ]
        close = ((apart_db**2).mean(1) < _SAME_RMS_DB**2) & (apart_db.max(1) < _SAME_MAX_DB)
        numbers[index] = leaders.pop(int(np.flatnonzero(close)[-1])) if close.any() else row
        leaders[:] = [*leaders[1 - _RECENT_LAUNCHES :], numbers[index]]
    return numbers[copies]


class LaunchScatter(NamedTuple):
    """The mean of some launches, and the inverse of their covariance.

    Attributes:
        mean_dbm: Each channel's mean, (channels,).
        shape_precision: The inverse covariance of a launch less its level, (channels, channels).
    """

    mean_dbm: Float[np.ndarray, " channels"]
    shape_precision: Float[np.ndarray, "channels channels"]

    @classmethod
    def of(cls, launch_dbm: np.ndarray, lit: Bool[np.ndarray, "launches channels"]) -> Self:
        """Estimate it, with one variance for each octave of ripple across the band."""
        channels = lit.shape[1]
        mean_dbm = (launch_dbm * lit).sum(0) / lit.sum(0).clip(1)
        shape_db = _shape_db(launch_dbm - mean_dbm, lit)
        cosines = dct(np.eye(channels), norm="ortho", axis=0)
        octave = np.ceil(np.log2(np.arange(channels) + 1)).astype(int)
        squares_db2 = ((shape_db @ cosines.T) ** 2).mean(0) / lit.mean()
        variance_db2 = (np.bincount(octave, squares_db2) / np.bincount(octave))[octave]
        precision = (octave > 0) / (variance_db2 + _LEAST_SPREAD_DB**2)
        return cls(mean_dbm, cosines.T * precision @ cosines)

    def scores(self, launch_dbm: np.ndarray, lit: np.ndarray) -> Float[np.ndarray, "rows channels"]:
        """The noise expected in some launches, per dB² of the noise's variance."""
        return _shape_db(launch_dbm - self.mean_dbm, lit) @ self.shape_precision * lit


def _shape_db(values_db: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """Each row less its mean over its lit channels. A dark channel has 0."""
    return np.where(lit, values_db - values_db.mean(1, where=lit, keepdims=True), 0)
