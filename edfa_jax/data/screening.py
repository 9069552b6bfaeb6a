"""Telling sound records from duplicates, blanks and readings that no amplifier can give."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from edfa_jax.data.measurements import SETTINGS, Measurements
from edfa_jax.errors import InputError
from edfa_jax.units import photon_noise_mw, to_db, to_linear, total_dbm

MAX_CHANNEL_DBM = 40.0
SETTING_SLACK_DB = 6.0
"""How far a total may miss its setting, for monitor offsets and the loss of patch cords."""
SATURATED_DBM = 10.0
"""Above this total output, an amplifier may fall short of its gain for lack of pump power."""
MAX_DROOP_DB = 20.0
NEAR_TOP_DB = 3.0
"""A saturated amplifier gives within this of the highest output that it was seen to give."""
EXHAUSTED_GAIN_DB = 20.0
"""Above this gain, an amplifier may fall short of its output power for lack of input."""
MAX_SPIKE_DB = 8.0
"""How far a channel's gain may stand above or below both of its neighbors within 250 GHz."""
MAX_SPREAD_DB = 30.0
"""How far any channel's gain may lie from the total gain."""

_NOISE_MW = photon_noise_mw(193.5, 100.0) * 10
"""A generous bound on the ASE that a monitor counts with a channel, referred to the input."""
_ROWS_AT_ONCE = 8192
_TOO_LOW = "impossible gain, far below what the setting gives"


@dataclass(frozen=True)
class Finding:
    """Records that share one fault."""

    reason: str
    units: dict[str, int]
    """The count of records per unit."""
    sources: tuple[str, ...]

    @property
    def count(self) -> int:
        return len(self.sources)

    def describe(self) -> str:
        """The count, the reason, the units and where to find the first record."""
        units = [f"{unit} ({count})" for unit, count in self.units.items()]
        more = f" and {len(units) - 20} more" if len(units) > 20 else ""
        return (
            f"{self.count} record{'s' * (self.count != 1)}: {self.reason}. "
            f"Units: {', '.join(units[:20])}{more}. First: {self.sources[0]}."
        )

    def to_dict(self) -> dict[str, Any]:
        return {"reason": self.reason, "count": self.count, **vars(self)}


@dataclass(frozen=True)
class Screening:
    """The sound records, and an account of the others."""

    sound: Measurements
    kept: np.ndarray
    """Which of the original records are sound."""
    left_out: tuple[Finding, ...]
    suspect: tuple[Finding, ...]
    """Sound records that deserve a look."""
    lost_units: tuple[str, ...]
    """Units with no sound record."""

    def describe(self) -> list[str]:
        """One line per finding."""
        return [
            *(f"Left out {finding.describe()}" for finding in self.left_out),
            *(f"Kept {finding.describe()}" for finding in self.suspect),
            *(f"{unit} has no sound record." for unit in self.lost_units),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "records": len(self.kept),
            "sound": len(self.sound),
            "left_out": [finding.to_dict() for finding in self.left_out],
            "suspect": [finding.to_dict() for finding in self.suspect],
            "lost_units": list(self.lost_units),
        }


def screen(data: Measurements) -> Screening:
    """Leave out records with no output, impossible records and exact duplicates.

    A record is judged by its numbers, never by its name. Re-measurements stay.
    """
    starts = range(0, max(len(data), 1), _ROWS_AT_ONCE)
    parts, starved, output_dbm = [], np.empty(len(data), bool), np.empty(len(data))
    for rows in (slice(start, start + _ROWS_AT_ONCE) for start in starts):
        totals = _Totals(data[rows])
        parts.append(_faults(data[rows], totals))
        starved[rows], output_dbm[rows] = totals.starved, totals.total_output_dbm
    faults = {reason: np.concatenate([part[reason] for part in parts]) for reason in parts[0]}
    output_dbm[np.any(list(faults.values()), axis=0)] = -np.inf
    for own in data.by_unit().values():
        weak = output_dbm[own] < output_dbm[own].max() - NEAR_TOP_DB
        faults[_TOO_LOW][own] |= starved[own] & weak
    faults["an exact duplicate of an earlier record"] = _duplicates(data)
    kept, left_out = np.ones(len(data), bool), []
    for reason, faulty in faults.items():
        left_out += _findings(data, reason, faulty & kept)
        kept &= ~faulty
    partial = kept & (data.lit & ~data.measured).any(axis=1) & data.measured.any(axis=1)
    suspect = _findings(data, "some lit channels have no output reading", partial)
    suspect += _findings(data, "gain far below the setting, taken as saturation", kept & starved)
    sound = data if kept.all() else data[kept]
    lost = tuple(sorted(set(data.units) - set(sound.units)))
    return Screening(sound, kept, tuple(left_out), tuple(suspect), lost)


def refuse_mix_ups(data: Measurements, name: str) -> None:
    """Raise if most of a table holds linear powers, or has its input and output swapped."""
    data = data[:: len(data) // 1000 + 1]
    data = data[data.lit.any(axis=1)]
    if not len(data):
        return
    totals = _Totals(data)
    if np.mean(totals.swapped) > 0.5:
        raise InputError(
            f"{name}: input and output look swapped: the inputs hold the amplified spectrum. "
            "Exchange the headers of the input and output columns."
        )
    blind = ~data.measured.any(axis=1)
    expected_dbm = data.total_input_dbm + data.gain_db
    overdriven = (expected_dbm > 33) | (data.total_input_dbm > data.output_power_dbm)
    misfit = np.mean(np.where(blind, overdriven, totals.too_high | totals.too_low)) > 0.5
    for side, values in (("in", data.input_dbm[data.lit]), ("out", data.output_dbm[data.measured])):
        if values.size and values.min() >= 0:
            tiny = values.min() > 0 and values.max() < 0.1 and np.ptp(values) > 0
            if misfit or tiny or np.median(values) > MAX_CHANNEL_DBM:
                raise InputError(
                    f"{name}: the `{side}_` values look linear (mW or W): none is negative, and "
                    "as dBm they do not fit an amplifier. Convert them: dBm = 10 log10(mW)."
                )


class _Totals:
    """How each record's total powers, over the measured channels, compare with its setting."""

    def __init__(self, data: Measurements) -> None:
        measured = data.measured
        self.input_dbm = np.clip(data.input_dbm, -300, 300)
        self.output_dbm = np.clip(data.output_dbm, -300, 300)
        self.with_noise_dbm = to_db(to_linear(self.input_dbm) + np.float32(_NOISE_MW))
        input_dbm, output_dbm = (total_dbm(p, measured) for p in (self.input_dbm, self.output_dbm))
        self.gain_db = output_dbm - input_dbm
        least_gain_db = output_dbm - total_dbm(self.with_noise_dbm, measured)
        whole = (measured == data.lit).all(axis=1)
        self.too_high = (least_gain_db > data.gain_db + SETTING_SLACK_DB) | (
            output_dbm > data.output_power_dbm + SETTING_SLACK_DB / 2
        )
        short = self.gain_db < data.gain_db - SETTING_SLACK_DB
        possible = (self.gain_db > np.maximum(data.gain_db - MAX_DROOP_DB, 0)) & (input_dbm < 15)
        self.starved = short & possible & (output_dbm > SATURATED_DBM)
        self.total_output_dbm = output_dbm
        self.too_low = short & ~self.starved | (
            (output_dbm < data.output_power_dbm - SETTING_SLACK_DB)
            & (self.gain_db < EXHAUSTED_GAIN_DB)
            & whole
        )
        mirrored_db = np.where(
            data.constant_power, input_dbm - data.output_power_dbm, -self.gain_db - data.gain_db
        )
        self.swapped = (self.gain_db < -3) & (np.abs(mirrored_db) < 3)


def _faults(data: Measurements, totals: _Totals) -> dict[str, np.ndarray]:
    """The records that show each fault, the most basic fault first."""
    gain_db = totals.output_dbm - totals.input_dbm
    least_gain_db = totals.output_dbm - totals.with_noise_dbm
    total_db = totals.gain_db[:, None]
    stray = (least_gain_db > total_db + MAX_SPREAD_DB) | (gain_db < total_db - MAX_SPREAD_DB)
    close = data.frequency_thz[2:] - data.frequency_thz[:-2] < 0.5
    peak_db = least_gain_db[:, 1:-1] - np.maximum(gain_db[:, :-2], gain_db[:, 2:])
    dip_db = np.minimum(least_gain_db[:, :-2], least_gain_db[:, 2:]) - gain_db[:, 1:-1]
    stray[:, 1:-1] |= (np.maximum(peak_db, dip_db) > MAX_SPIKE_DB) & close
    beyond = (np.fmax(data.input_dbm, data.output_dbm) > MAX_CHANNEL_DBM) | np.isinf(
        data.output_dbm
    )
    return {
        "no lit channel": ~data.lit.any(axis=1),
        "no output": ~data.has_reading,
        f"impossible power, infinite or over {MAX_CHANNEL_DBM:g} dBm": (
            beyond.any(axis=1) | (data.total_out_dbm > MAX_CHANNEL_DBM)
        ),
        "impossible setting": (
            (data.gain_db > 60)
            | (data.output_power_dbm > 45)
            | (np.abs(data.tilt_db) > 20)
            | (data.pump <= 0)
        ),
        "impossible gain; input and output look swapped": totals.swapped,
        _TOO_LOW: totals.too_low,
        "impossible gain, far above what the setting gives": totals.too_high,
        "impossible gain in one channel, far from that of the others": (
            stray.any(axis=1) & np.isfinite(data.setting_db)
        ),
    }


def _duplicates(data: Measurements) -> np.ndarray:
    columns = [getattr(data, name) for name in (*SETTINGS, "tilt_db", "total_out_dbm")]
    columns += [data.time.astype(float), data.fingerprint, *data.element_settings.values()]
    spectra = [
        s for s in (data.input_dbm, data.output_dbm, data.osnr_db, data.gsnr_db) if s is not None
    ]
    numbers = [np.nan_to_num(np.column_stack(columns), nan=1e9), *spectra]
    first: dict[tuple[str, str, bytes], int] = {}
    for row in range(len(data)):
        digest = hashlib.sha1(b"".join(n[row].tobytes() for n in numbers), usedforsecurity=False)
        first.setdefault((data.unit[row], data.after[row], digest.digest()), row)
    return ~np.isin(np.arange(len(data)), list(first.values()))


def _findings(data: Measurements, reason: str, rows: np.ndarray) -> list[Finding]:
    units = dict(sorted(Counter(data.unit[rows]).items()))
    return [Finding(reason, units, tuple(data.source[rows]))] if units else []
