"""How total powers compare with the settings: in each record, and over all records of a unit."""

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.units import photon_noise_mw, to_db, to_linear, total_dbm

SETTING_SLACK_DB = 6.0
"""How far a record's total may miss its setting. A judgment: monitor offsets and patch cords
explain a few dB, and no more."""
SATURATED_DBM = 10.0
"""Above this total output, an amplifier may fall short of its gain for lack of pump power. A
judgment: few amplifiers saturate lower."""
MAX_DROOP_DB = 20.0
"""A judgment: a gain that falls further short than this is a fault, not saturation."""
NEAR_TOP_DB = 3.0
"""A saturated amplifier gives within this of the highest output that it was seen to give. A
judgment: a saturated output varies little with the input."""
EXHAUSTED_GAIN_DB = 20.0
"""Above this gain, an amplifier may fall short of its output power for lack of input. A judgment:
most amplifiers can give this much."""
MAX_MISS_DB = 2.0
"""How far a unit may miss its set gain throughout. A judgment: less may be its calibration, and
more is likelier a tap, which a model would learn as gain."""
MAX_TAP_DB = 25.0
"""A unit that misses its setting by more is broken. A 1% tap loses 20 dB, and the rest is a
margin."""

_NOISE_MW = photon_noise_mw(193.5, 100.0) * 10
"""A generous bound on the ASE that a monitor counts with a channel, referred to the input: that of
a 10 dB noise figure in 100 GHz."""
_MOST = 0.8
"""The share of a unit's records that stands for "throughout". A judgment: a few may be broken."""


class TotalPowers:
    """How each record's total powers, over the measured channels, compare with its setting.

    Attributes:
        input_dbm: The inputs, clipped to finite values, (records, channels).
        output_dbm: The same for the outputs.
        with_noise_dbm: The inputs plus the most ASE that a monitor may count with them.
        total_output_dbm: The summed output, (records,), as are the rest.
        gain_db: Total output over total input.
        least_gain_db: The same, if the outputs hold that much ASE.
        too_high: Whether the gain or output is far above its setting.
        too_low: Whether it is far below, with no saturation to explain it.
        saturated: Whether the gain falls short as it would for lack of pump power.
        swapped: Whether the setting would be met with input and output exchanged.
    """

    def __init__(self, data: Measurements) -> None:
        measured = data.measured
        self.input_dbm = np.clip(data.input_dbm, -300, 300)
        self.output_dbm = np.clip(data.output_dbm, -300, 300)
        self.with_noise_dbm = to_db(to_linear(self.input_dbm) + np.float32(_NOISE_MW))
        input_dbm, output_dbm = (total_dbm(p, measured) for p in (self.input_dbm, self.output_dbm))
        self.gain_db = output_dbm - input_dbm
        self.least_gain_db = output_dbm - total_dbm(self.with_noise_dbm, measured)
        whole = (measured == data.lit).all(axis=1)
        self.too_high = (self.least_gain_db > data.gain_db + SETTING_SLACK_DB) | (
            output_dbm > data.output_power_dbm + SETTING_SLACK_DB / 2
        )
        short = self.gain_db < data.gain_db - SETTING_SLACK_DB
        possible = (self.gain_db > np.maximum(data.gain_db - MAX_DROOP_DB, 0)) & (input_dbm < 15)
        self.saturated = short & possible & (output_dbm > SATURATED_DBM)
        self.total_output_dbm = output_dbm
        self.too_low = short & ~self.saturated | (
            (output_dbm < data.output_power_dbm - SETTING_SLACK_DB)
            & (self.gain_db < EXHAUSTED_GAIN_DB)
            & whole
        )
        mirrored_db = np.where(
            data.constant_power, input_dbm - data.output_power_dbm, -self.gain_db - data.gain_db
        )
        self.swapped = (self.gain_db < -3) & (np.abs(mirrored_db) < 3)


def steady_miss_db(data: Measurements) -> float:
    """By how much one unit misses its setting throughout, or 0 if that is within bounds.

    Neither ASE nor saturation counts as a miss. A smaller offset from a set output is learned.
    """
    data = data[data.measured.any(axis=1)]
    totals = TotalPowers(data)
    at_gain, output_dbm = ~np.isnan(data.gain_db), totals.total_output_dbm
    if not at_gain.any():
        miss_db = (output_dbm - data.output_power_dbm)[data.constant_power]
        beyond = (totals.too_high | totals.too_low)[data.constant_power]
        return float(np.median(miss_db)) if beyond.size and beyond.mean() > _MOST else 0.0
    # At constant gain, a gain above the setting counts only where ASE cannot explain it.
    miss_db, output_dbm = (totals.gain_db - data.gain_db)[at_gain], output_dbm[at_gain]
    excess_db = (totals.least_gain_db - data.gain_db)[at_gain]
    if np.median(excess_db) > MAX_MISS_DB and np.mean(excess_db > MAX_MISS_DB / 2) > _MOST:
        return float(np.median(miss_db))
    # A gain below it is judged on the records that are far from the highest output, if any are.
    unsaturated = output_dbm < np.quantile(output_dbm, _MOST) - NEAR_TOP_DB
    if unsaturated.any():
        miss_db = miss_db[unsaturated] if np.median(miss_db) < -MAX_MISS_DB else miss_db
    elif np.ptp(miss_db) > max(np.ptp(output_dbm), MAX_MISS_DB / 2):
        return 0.0  # The output stays put while more is asked of it.
    short = np.median(miss_db) < -MAX_MISS_DB and np.mean(miss_db < -MAX_MISS_DB / 2) > _MOST
    return float(np.median(miss_db)) if short else 0.0
