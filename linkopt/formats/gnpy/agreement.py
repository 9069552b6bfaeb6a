"""Holding a link to what GNPy finds on the same path."""

from typing import Any

import numpy as np

from edfa_jax.units import to_db
from linkopt.formats.gnpy.design import Design, Transmission, is_pumped
from linkopt.physics.light import Spectrum

AGREEMENT_DB = 0.05
_NOISELESS_DB = 70.0
_ONE_BAND_THZ = 5.2
_STEP_M = {"one band": 10_000, "wide band": 2000, "pumps": 20}
"""At these steps GNPy's Raman solver is within about 0.01 dB. Its time grows with their number."""


def converged_raman(frequency_thz: np.ndarray, *, pumped: bool) -> dict[str, Any]:
    """GNPy's `raman_params`, but for the flag. Its defaults are too coarse for wide bands."""
    wide = np.ptp(frequency_thz) > _ONE_BAND_THZ
    step_m = _STEP_M["pumps" if pumped else "wide band" if wide else "one band"]
    steps = {"solver_spatial_resolution": step_m, "result_spatial_resolution": max(step_m, 200)}
    return {"method": "perturbative", "order": 4, **steps}


def compare(ours: Spectrum, design: Design, sent: Transmission) -> tuple[float, str]:
    """How far signal or GSNR lie from GNPy's on any channel, and a message if that is too far."""
    miss_db = _miss_db(ours, sent)
    if miss_db <= AGREEMENT_DB:
        return miss_db, ""
    if np.isnan(miss_db):
        return miss_db, (
            "GNPy itself finds no GSNR on this path, so the link could not be checked. Look for a "
            "`loss_coef` or `dispersion` of 0, or for powers far too high."
        )
    message = f"signal or GSNR differ from GNPy's by up to {miss_db:.2f} dB."
    if sent.raman:
        pumped = any(map(is_pumped, sent.path))
        fine = converged_raman(sent.spectrum.frequency / 1e12, pumped=pumped)
        if (fine_db := _miss_db(ours, design.transmit(sent.path, **fine))) < miss_db / 2:
            message += f" Its Raman settings are the cause: with finer ones, {fine_db:.2f} dB."
    return miss_db, message


def _miss_db(ours: Spectrum, sent: Transmission) -> float:
    theirs = np.array([sent.gsnr_db, to_db(sent.spectrum.signal * 1000)])
    both = np.array([[ours.gsnr_db, ours.signal_dbm], theirs]).clip(max=_NOISELESS_DB)
    return float(abs(both[0] - both[1]).max())
