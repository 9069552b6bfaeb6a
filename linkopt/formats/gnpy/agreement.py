"""Holding a link to what GNPy finds on the same path."""

from typing import Any

import numpy as np

from edfa_jax.units import to_db
from linkopt.formats.gnpy.design import FORWARD, Design, Transmission, converged_raman, is_pumped
from linkopt.physics.light import Spectrum

AGREEMENT_DB = 0.05
_NOISELESS_DB = 70.0


def compare(
    ours: Spectrum, design: Design, sent: Transmission, *, signal: bool = True
) -> tuple[float, str]:
    """How far GSNR, and `signal` too, lie from GNPy's, and a message if that is too far."""
    miss_db = _miss_db(ours, sent, signal)
    if miss_db <= AGREEMENT_DB:
        return miss_db, ""
    if np.isnan(miss_db):
        return miss_db, (
            "GNPy itself finds no GSNR on this path, so the link could not be checked. Look for a "
            "`loss_coef` or `dispersion` of 0, or for powers far too high."
        )
    message = "signal or GSNR differ" if signal else "GSNR differs"
    message += f" from GNPy's by up to {miss_db:.2f} dB."
    if any(map(_lists_backward_first, sent.path)):
        message += " GNPy misjudges the noise of pumps unless `coprop` ones are listed first."
    if sent.raman:
        pumped = any(map(is_pumped, sent.path))
        fine = converged_raman(sent.spectrum.frequency / 1e12, pumped=pumped)
        if (fine_db := _miss_db(ours, design.transmit(sent.path, **fine), signal)) < miss_db / 2:
            message += f" Its Raman settings are the cause: with finer ones, {fine_db:.2f} dB."
    return miss_db, message


def _lists_backward_first(node: Any) -> bool:
    backward = [pump.propagation_direction != FORWARD for pump in getattr(node, "raman_pumps", ())]
    return backward != sorted(backward)


def _miss_db(ours: Spectrum, sent: Transmission, signal: bool) -> float:
    theirs = np.array([sent.gsnr_db, to_db(sent.spectrum.signal * 1000)])
    both = np.array([[ours.gsnr_db, ours.signal_dbm], theirs]).clip(max=_NOISELESS_DB)
    gsnr_miss_db, signal_miss_db = abs(both[0] - both[1]).max(axis=1)
    return float(np.maximum(gsnr_miss_db, signal_miss_db if signal else 0))
