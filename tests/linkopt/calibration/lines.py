"""A line with hidden losses, and what its monitors read."""

import numpy as np

from benchmarks.true_results import with_losses
from edfa_jax import Measurements
from edfa_jax.units import total_dbm
from linkopt import Amplifier, Channels, Fiber, Link

GRID_THZ = 191.4 + 0.1 * np.arange(48)


LINK = Link(
    Channels(frequency_thz=GRID_THZ),
    [
        element
        for site in "abcd"
        for element in (Fiber(length_km=90), Amplifier(gain_db=18, noise_figure_db=5, name=site))
    ],
)


def installed(seed=0, link=LINK):
    """The link with about 1 dB more loss per span, which depends on frequency."""
    rng, loss_db = np.random.default_rng(seed), np.zeros((8, len(link.frequency_thz)))
    for row in loss_db[::2]:
        row += rng.uniform(0.6, 1.4) + 0.3 * np.sin(link.frequency_thz * 1.5 + rng.uniform(0, 6))
    return with_losses(link, loss_db)


def along_dbm(line, launch_dbm, lit=True):
    """Signal and noise after each element. One launch at a time, so that one program serves."""
    rows = zip(launch_dbm, np.broadcast_to(lit, launch_dbm.shape), strict=True)
    return np.array([line.spectra(dbm, lit=own).total_dbm for dbm, own in rows])


def measure(line, launches=1, noise_db=0.03, after=None, seed=0, lit=True):
    rng, thz = np.random.default_rng(seed), line.frequency_thz
    launch_dbm = rng.uniform(-2, 1, (launches, 1)) + rng.normal(0, 0.5, (launches, 1)) * (thz - 194)
    total_dbm = along_dbm(line, launch_dbm, lit)[:, -1 if after is None else after - 1]
    total_dbm += rng.normal(0, noise_db, total_dbm.shape)
    return Measurements.from_arrays(thz, launch_dbm, total_dbm, after=after or "", lit=lit)


def miss_db(link, truth, field="signal_dbm"):
    return np.abs(getattr(link.propagate(), field) - getattr(truth.propagate(), field)).max()


def codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def totals(line, places, launches=2, taps_db=0):
    """Total powers after some elements, which are numbered from 1."""
    launch_dbm = np.linspace(-1, 0, launches)[:, None] + 0 * GRID_THZ
    read_dbm = total_dbm(along_dbm(line, launch_dbm))[:, np.subtract(places, 1)]
    return Measurements.from_arrays(
        GRID_THZ,
        launch_dbm.repeat(len(places), 0),
        after=np.tile(places, launches),
        total_out_dbm=(read_dbm - taps_db).ravel(),
    )


def lossy(place, loss_db, link=LINK):
    return with_losses(link, np.outer(loss_db * (np.arange(8) == place), np.ones(48)))
