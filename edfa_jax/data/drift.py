"""Noticing that a unit's readings move with time, where its settings and load do not explain it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db, flat_gain_dbm
from edfa_jax.units import to_linear

Series = Float[np.ndarray, " records"]

LEAST_RECORDS = 8
SAMPLE_RECORDS = 1000
LEAST_DB = {"gain": 0.3, "tilt": 0.6}
"""A smaller change goes unremarked. Tilt counts from one edge of the band to the other."""
CLEAR_SIGMAS = 7.0
_OWN_SHARE = 0.3
"""At least this much of the records' order must be unrelated to their settings and loads."""
_STEP_PLACES = np.linspace(0.15, 0.85, 29)


class Drift(NamedTuple):
    quantity: str
    """One of `LEAST_DB`."""
    change_db: float
    step_at: str
    """The first record after a sudden change. Empty for a gradual one."""

    def describe(self) -> str:
        how = f"in a step near {self.step_at}" if self.step_at else "from first to last"
        return (
            f"drift: the {self.quantity} moves by {self.change_db:+.1f} dB {how}, which settings "
            "and load do not explain"
        )


def find_drift(data: Measurements, rows: np.ndarray) -> Drift | None:
    """The drift in these sound rows, of one unit and control mode, by `time` or else in order."""
    if len(rows) < LEAST_RECORDS:
        return None
    if not np.isnat(data.time[rows]).any():
        rows = rows[np.argsort(data.time[rows], kind="stable")]
    data = data[rows[:: len(rows) // SAMPLE_RECORDS + 1]]
    position = (data.frequency_thz - data.frequency_thz.mean()) / (np.ptp(data.frequency_thz) or 1)
    causes = _causes(data, position)
    level_db = data.total_gain_db - np.nan_to_num(data.nominal_gain_db)
    for quantity, series_db in (("gain", level_db), ("tilt", _tilt_db(data, position))):
        rows = np.flatnonzero(~np.isnan(series_db))
        if len(rows) >= LEAST_RECORDS:
            change_db, step = _change(series_db[rows], causes[rows])
            if abs(change_db) > LEAST_DB[quantity]:
                return Drift(quantity, change_db, data.source[rows[step]] if step else "")
    return None


def _causes(
    data: Measurements, position: Float[np.ndarray, " channels"]
) -> Float[np.ndarray, "records causes"]:
    """What may rightly move the gain, the likeliest first."""
    input_dbm, input_mw = data.total_input_dbm, to_linear(data.input_dbm) * data.lit
    shares, count = input_mw / input_mw.sum(1, keepdims=True), data.lit.sum(1)
    top_dbm = (input_dbm + data.total_gain_db).max()
    overdrive_db = np.nan_to_num(input_dbm + data.gain_db - top_dbm).clip(0)
    weakness = count / input_mw.sum(1)  # The share of ASE in a reading goes with this.
    center = shares @ position
    settings = [data.tilt_db, data.setting_db, input_dbm, overdrive_db]
    load = [weakness, center, shares @ fit_ripple_db(data), np.log(count), shares @ position**2]
    return np.column_stack([*settings, *load, data.setting_db * center, input_dbm**2])


def _tilt_db(data: Measurements, position: Float[np.ndarray, " channels"]) -> Series:
    """Each record's tilt beyond the unit's mean ripple. NaN where it spans too little to tell."""
    rest_db = np.nan_to_num(data.output_dbm - flat_gain_dbm(data) - fit_ripple_db(data))
    count = data.measured.sum(1)
    arm = (position - (data.measured @ position / count)[:, None]) * data.measured
    spread = (arm**2).sum(1)
    wide = (count >= LEAST_RECORDS) & (spread > count * np.var(position) / 2)
    return -(arm * rest_db).sum(1) / np.where(wide, spread, np.nan)


def _change(series_db: Series, causes: Float[np.ndarray, "records causes"]) -> tuple[float, int]:
    """The size of the ramp or step that fits best beside the causes, or 0 if none is clear, and
    the index at which the step falls, or 0 for a ramp."""
    count = len(series_db)
    causes = causes[:, causes.std(0) > 1e-6][:, : count // 2 - 1]
    known = np.linalg.qr(np.column_stack([np.ones(count), causes]))[0]
    steps = np.unique((_STEP_PLACES * count).round().clip(3, count - 3)).astype(int)
    shapes = np.column_stack([np.linspace(0, 1, count), np.arange(count)[:, None] >= steps])
    own, rest_db = (x - known @ (known.T @ x) for x in (shapes, series_db))
    energy = (own**2).sum(0) + 1e-12
    change_db = rest_db @ own / energy
    explained_db2 = change_db**2 * energy * (energy > _OWN_SHARE * count * shapes.var(0))
    best = int(explained_db2.argmax())
    noise_db2 = (rest_db @ rest_db - explained_db2[best]) / (count - known.shape[1] - 1)
    clear = explained_db2[best] > CLEAR_SIGMAS**2 * max(noise_db2, 1e-12)
    return float(change_db[best] * clear), int(steps[best - 1]) if best else 0
