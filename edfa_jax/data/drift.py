"""Detecting a unit whose gain or tilt moves with time.

Each record's gain and tilt are regressed on its settings and load. A ramp or a step that then
explains much of the rest is a drift.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import fit_ripple_db, flat_gain_dbm
from edfa_jax.units import to_linear

Series = Float[np.ndarray, " records"]

LEAST_RECORDS = 8
"""A judgment: fewer records cannot show a trend beside the settings, nor fewer channels a tilt."""
SAMPLE_RECORDS = 1000
"""The search thins a unit's records to this many, which bounds its time."""
LEAST_DB = {"gain": 0.3, "tilt": 0.6}
"""A smaller change is not reported. Tilt counts from one edge of the band to the other. A judgment:
such a change costs a model about as much as its usual error."""
CLEAR_SIGMAS = 7.0
"""A drift must be this many standard errors in size. A judgment, set high because many places for a
step are tried, and the residuals are not independent."""
_OWN_SHARE = 0.3
"""At least this share of a ramp or step must be unrelated to the settings and loads. A judgment: in
records that are sorted by setting, a drift cannot be told from the setting's effect."""
_STEP_PLACES = np.linspace(0.15, 0.85, 29)
"""Where a step is looked for, as shares of the records. Near the ends it would fit an outlier."""


class Drift(NamedTuple):
    """A change of a unit's `quantity`, "gain" or "tilt", from its first records to its last."""

    quantity: str
    """One of the keys of `LEAST_DB`."""
    change_db: float
    step_at: str
    """The first record after a sudden change. Empty for a gradual one."""

    def describe(self) -> str:
        how = (
            f"in a step near {self.step_at}"
            if self.step_at
            else ("from the first record to the last")
        )
        return (
            f"drift: the {self.quantity} moves by {self.change_db:+.1f} dB {how}, which the "
            "settings and the input spectra do not explain"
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
    """The regressors: what may rightly move the gain, the likeliest first.

    `position` runs from -0.5 to 0.5 across the band.
    """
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
    """Fit a ramp or a step to a series, beside the regressors `causes`.

    Returns:
        The size of the best fit, or 0 if it is not significant, and the index at which the step
        falls, or 0 for a ramp.
    """
    count = len(series_db)
    causes = causes[:, causes.std(0) > 1e-6][:, : count // 2 - 1]
    basis = np.linalg.qr(np.column_stack([np.ones(count), causes]))[0]
    steps = np.unique((_STEP_PLACES * count).round().clip(3, count - 3)).astype(int)
    candidates = np.column_stack([np.linspace(0, 1, count), np.arange(count)[:, None] >= steps])

    # Take what the causes explain out of both the series and each candidate.
    unexplained = candidates - basis @ (basis.T @ candidates)
    rest_db = series_db - basis @ (basis.T @ series_db)
    energy = (unexplained**2).sum(0) + 1e-12
    change_db = rest_db @ unexplained / energy
    separable = energy > _OWN_SHARE * count * candidates.var(0)
    explained_db2 = change_db**2 * energy * separable

    best = int(explained_db2.argmax())
    noise_db2 = (rest_db @ rest_db - explained_db2[best]) / (count - basis.shape[1] - 1)
    significant = explained_db2[best] > CLEAR_SIGMAS**2 * max(noise_db2, 1e-12)
    step = int(steps[best - 1]) if best else 0
    return (float(change_db[best]) if significant else 0.0), step
