"""Choosing the launch to measure next, by Bayesian D-optimal design.

Of a few random candidates, the best is the one whose far-end spectrum has the largest expected
information gain: the one on which the posterior draws disagree most, relative to the noise.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from edfa_jax.units import total_dbm
from linkopt.calibration.monitors import BATCH, Correction, MonitorModel
from linkopt.calibration.problem import TYPICAL_NOISE_DB
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import LINEAR_SHARE
from linkopt.telemetry.readings import Monitor, Quantity, Readings

_LEVEL_DB, _TILT_DB = 2.0, 2.0
"""A candidate departs from the link's own launch by at most this much in level, and again at the
band's edges. Chosen to be small enough to try on an installed line."""
_LIT_SHARES = (0.25, 0.5)
"""The shares of the channels that a partial loading lights. Chosen to differ much from a full
load, and still to read many channels."""


def next_launch_dbm(
    link: Link, model: MonitorModel, draws: Sequence[Correction], rng: np.random.Generator
) -> Float[np.ndarray, " channels"]:
    """The launch whose far-end spectrum would tell most about the line. NaN is a dark channel.

    Args:
        link: The link as stated, which gives the channels and the limits of the launch.
        model: Predicts the readings. Its channels are those that were measured.
        draws: Posterior draws of the correction, with their errors scaled by `LINEAR_SHARE`.
        rng: It draws the candidates.
    """
    candidates_dbm = _candidates_dbm(link, rng)
    nearest = abs(model.link.frequency_thz[:, None] - link.frequency_thz).argmin(1)
    readings = Readings.to_predict(candidates_dbm[:, nearest], np.zeros(len(candidates_dbm), int))
    far_end = model.with_monitors([Monitor(len(link.elements) - 1, Quantity.SPECTRUM)])
    drawn_db = np.stack([far_end.predict(draw, readings) for draw in draws], axis=1)
    deviation_db = (drawn_db - drawn_db.mean(1, keepdims=True)) * readings.lit[:, None]
    whitened = deviation_db / (LINEAR_SHARE * TYPICAL_NOISE_DB)
    gram = np.eye(len(draws)) + whitened @ whitened.swapaxes(1, 2) / len(draws)
    information = np.nan_to_num(np.linalg.slogdet(gram)[1])
    return candidates_dbm[information.argmax()]


def _candidates_dbm(link: Link, rng: np.random.Generator) -> Float[np.ndarray, "launches channels"]:
    """Launches of random level, tilt and loading. NaN is a dark channel.

    Each is lowered to the link's total power, and clipped to its limits per channel. Channels in
    service keep their power.
    """
    count, given_dbm, loading = len(link.frequency_thz), link.launch_dbm, link.loading
    position = np.linspace(-1, 1, count)
    level_db, tilt_db = rng.uniform(-1, 1, (2, BATCH, 1)) * [[[_LEVEL_DB]], [[_TILT_DB]]]
    # A loading lights the channels of lowest rank. Four are full, eight light one end of the band,
    # its middle or its edges, and the rest are random.
    ranks = [position, -position, abs(position), -abs(position)]
    ranks = [np.zeros(count)] * 4 + ranks * 2 + list(rng.random((BATCH - 12, count)))
    shares = np.repeat(_LIT_SHARES * (BATCH // 8), 4)
    lit = np.array([rank <= np.quantile(rank, at) for rank, at in zip(ranks, shares, strict=True)])
    lit = (lit | loading.fixed) & loading.lit
    lit[~lit.any(1)] = loading.lit
    launch_dbm = given_dbm + level_db + tilt_db * position
    excess_db = total_dbm(launch_dbm, lit) - total_dbm(given_dbm, loading.lit)
    launch_dbm -= excess_db.clip(0)[:, None]
    limits = [link.launch.min_dbm, link.launch.max_dbm]
    for limit, bound in zip(limits, (np.maximum, np.minimum), strict=True):
        if limit is not None:
            launch_dbm = bound(launch_dbm, link.grid.on_channels(link.grid.sample(limit)))
    return np.where(lit, np.where(loading.fixed, given_dbm, launch_dbm), np.nan).round(2)
