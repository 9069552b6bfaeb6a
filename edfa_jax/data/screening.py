"""Telling sound records from duplicates, blanks and readings that no amplifier can give."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edfa_jax.data.drift import find_drift
from edfa_jax.data.measurements import SETTINGS, Measurements
from edfa_jax.data.misorder import MISORDER_ADVICE, misorder, misordered_records
from edfa_jax.data.totals import MAX_TAP_DB, NEAR_TOP_DB, TotalPowers, steady_miss_db
from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.progress import counted

MAX_CHANNEL_DBM = 40.0
"""A judgment: 10 W in one channel is beyond any telecom amplifier."""
MAX_SPIKE_DB = 8.0
"""How far a channel's gain may stand above or below both of its neighbors within 250 GHz. A
judgment: erbium's gain changes far less over that distance."""
MAX_SPREAD_DB = 30.0
"""How far any channel's gain may lie from the total gain. A judgment: it leaves room for the band's
edges in an amplifier with no filter."""
MAX_DRIFT_DB = 1.0
"""Training refuses a unit whose gain drifts by more. A judgment: one model of it would be off by
several times the usual error."""

_READINGS_AT_ONCE = 800_000
"""Records times channels that are screened at a time, which bounds the memory."""
SAMPLE_RECORDS = 1000
"""A unit as a whole is judged on at most this many records, which bounds the time."""
_TOO_LOW = "impossible gain, far below what the setting gives (a tap or a loose connector?)"


@dataclass(frozen=True)
class Finding:
    """Records that share one fault.

    Attributes:
        reason: The fault, in words.
        units: How many records of each unit have it.
        sources: Where each of them came from.
    """

    reason: str
    units: dict[str, int]
    sources: tuple[str, ...]

    @property
    def count(self) -> int:
        """How many records have the fault."""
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
        """The finding as plain values, for JSON."""
        return {"reason": self.reason, "count": self.count, **vars(self)}


@dataclass(frozen=True)
class Screening:
    """The sound records, and an account of the others.

    Attributes:
        sound: The records that a model may learn from.
        kept: Which of the original records those are, (records,).
        left_out: The faults of the other records.
        suspect: Sound records that deserve a look.
        lost_units: The units with no sound record.
        contradictions: Messages on units whose readings contradict their settings as a whole.
        drifts: Messages on units that drift too far to be learned.
    """

    sound: Measurements
    kept: np.ndarray
    left_out: tuple[Finding, ...]
    suspect: tuple[Finding, ...]
    lost_units: tuple[str, ...]
    contradictions: tuple[str, ...]
    drifts: tuple[str, ...]

    def check(self, *, learning: bool = True) -> None:
        """Refuse measurements in which a unit contradicts its settings.

        Args:
            learning: Whether a model is to learn from them. A unit that drifts far is then refused
                too.

        Raises:
            InputError: With the first cause.
        """
        causes = self.contradictions + self.drifts if learning else self.contradictions
        if causes:
            more = f" {len(causes) - 1} more: see `edfa inspect`." if len(causes) > 1 else ""
            raise InputError(causes[0] + more)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """One diagnostic for each finding, lost unit and contradiction."""
        return (
            *(Diagnostic("records_left_out", f"Left out {f.describe()}") for f in self.left_out),
            *(Diagnostic("suspect_records", f"Kept {f.describe()}") for f in self.suspect),
            *(Diagnostic("unit_lost", f"{unit} has no usable record.") for unit in self.lost_units),
            *(Diagnostic("contradiction", message) for message in self.contradictions),
        )

    def describe(self) -> list[str]:
        """The messages of `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    def to_dict(self) -> dict[str, Any]:
        """The account as plain values, for JSON."""
        return {
            "records": len(self.kept),
            "sound": len(self.sound),
            "left_out": [finding.to_dict() for finding in self.left_out],
            "suspect": [finding.to_dict() for finding in self.suspect],
            "lost_units": list(self.lost_units),
            "refusals": [*self.contradictions, *self.drifts],
        }


def screen(data: Measurements) -> Screening:
    """Find the records that are blank, impossible or exact duplicates, and leave them out.

    A record is judged by its numbers, never by its name, and re-measurements stay. `train`,
    `adapt`, `evaluate` and `compare` screen their records themselves.

    Args:
        data: The records.

    Returns:
        The sound records as `.sound`, and what was found in the others.

    Example:
        >>> in_dbm, out_dbm = [[-20, -20]] * 3, [[-2, -2], [-2, -2], [-2, 90]]
        >>> data = Measurements.from_arrays([193.0, 193.1], in_dbm, out_dbm, gain_db=18)
        >>> screen(data).kept.tolist()
        [True, False, False]
    """
    by_unit = data.by_unit()
    judged, contradictions = _judge_units(data, by_unit)
    faults, saturated = _record_faults(judged, by_unit)
    faults["an exact duplicate of an earlier record"] = _duplicates(data)
    kept, left_out = np.ones(len(data), bool), []
    for reason, faulty in faults.items():
        left_out += _findings(data, reason, faulty & kept)
        kept &= ~faulty
    partial = kept & (data.lit & ~data.measured).any(axis=1) & data.measured.any(axis=1)
    suspect = _findings(data, "some lit channels have no output reading", partial)
    suspect += _findings(data, "gain far below the setting, taken as saturation", kept & saturated)
    sound = data if kept.all() else data[kept]
    drifting, drifts = _drifts(sound)
    lost = tuple(sorted(set(data.units) - set(sound.units)))
    return Screening(
        sound, kept, tuple(left_out), (*suspect, *drifting), lost, contradictions, drifts
    )


def _judge_units(
    data: Measurements, by_unit: dict[str, np.ndarray]
) -> tuple[Measurements, tuple[str, ...]]:
    """Judge each unit's records as a whole.

    Returns:
        The records, with the settings of `gain_as_read` units moved to what was read, and a message
        for each unit that contradicts its settings.
    """
    contradictions, judged = [], data
    for unit, own in by_unit.items():
        sample = data[own[:: len(own) // SAMPLE_RECORDS + 1]]
        miss_db = steady_miss_db(sample)
        if sample.gain_as_read.any():
            judged = _as_read(judged, own, miss_db)
        if fault := _contradiction(data[own[:SAMPLE_RECORDS]], miss_db):
            contradictions.append(f"{sample.source[0]} and after: {unit}: {fault}")
    return judged, tuple(contradictions)


def _record_faults(
    data: Measurements, by_unit: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The records that show each fault, and those that fall short for lack of pump power."""
    step = _READINGS_AT_ONCE // max(len(data.frequency_thz), 1)
    starts = range(0, max(len(data), 1), step)
    parts, saturated, output_dbm = [], np.empty(len(data), bool), np.empty(len(data))
    for start in counted("Screening", starts, len(starts)):
        rows = slice(start, start + step)
        totals = TotalPowers(data[rows])
        parts.append(_faults(data[rows], totals))
        saturated[rows], output_dbm[rows] = totals.saturated, totals.total_output_dbm
    faults = {reason: np.concatenate([part[reason] for part in parts]) for reason in parts[0]}
    output_dbm[np.any(list(faults.values()), axis=0)] = -np.inf
    for own in by_unit.values():
        weak = output_dbm[own] < output_dbm[own].max() - NEAR_TOP_DB
        faults[_TOO_LOW][own] |= saturated[own] & weak
    return faults, saturated


def _as_read(data: Measurements, rows: np.ndarray, miss_db: float) -> Measurements:
    """The records with some settings moved to what was read, to judge single records against."""
    shift_db = np.bincount(rows, minlength=len(data)) * miss_db
    return replace(
        data, gain_db=data.gain_db + shift_db, output_power_dbm=data.output_power_dbm + shift_db
    )


def _contradiction(data: Measurements, miss_db: float) -> str | None:
    """What is wrong with one unit's records as a whole, and what to do about it."""
    if fault := misorder(np.where(data.lit, data.input_dbm, np.nan), data.output_dbm):
        return f"{fault}. {MISORDER_ADVICE}"
    if not 0 < abs(miss_db) <= MAX_TAP_DB or data.gain_as_read.any():
        return None
    setting = "output" if data.constant_power.all() else "gain"
    side = "input" if miss_db > 0 and setting == "gain" else "output"
    loss_db = miss_db if side == "input" else -miss_db
    return (
        f"the {setting} reads {abs(miss_db):.1f} dB {'above' if miss_db > 0 else 'below'} its "
        f"setting throughout, as it would with a tap or a lossy connector at the {side}. State "
        f"that loss in a column `{side}_loss_db` ({loss_db:.1f} dB would explain it all). If the "
        "amplifier really does this, as in saturation, add a column `gain_as_read` that says "
        "`yes`."
    )


def _drifts(data: Measurements) -> tuple[list[Finding], tuple[str, ...]]:
    """A finding for each amplifier that drifts, and a refusal for each that drifts too far."""
    findings, refusals = [], []
    modes = [~np.isnan(getattr(data, name)) for name in SETTINGS]
    for unit, own in data.by_unit().items():
        for rows in (own[mode[own]] for mode in modes):
            if drift := find_drift(data, rows):
                findings.append(
                    Finding(drift.describe(), {unit: len(rows)}, tuple(data.source[rows]))
                )
                far = drift.quantity == "gain" and abs(drift.change_db) > MAX_DRIFT_DB
                if far and not data.gain_as_read[rows].any():
                    refusals.append(
                        f"{data.source[rows[0]]} and after: {unit}: {drift.describe()}. Check the "
                        "connectors and let the bench warm up. If the unit has aged, train on the "
                        "early records and `edfa adapt` to the late ones. To learn the average "
                        "gain over the drift, add a column `gain_as_read` that says `yes`."
                    )
    return findings, tuple(refusals)


def _faults(data: Measurements, totals: TotalPowers) -> dict[str, np.ndarray]:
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
        "outputs in reverse channel order, or shifted by one channel": misordered_records(
            np.where(data.lit, totals.input_dbm, np.nan), totals.output_dbm
        ),
        "impossible gain in one channel, far from that of the others": (
            stray.any(axis=1) & np.isfinite(data.setting_db)
        ),
    }


def _duplicates(data: Measurements) -> np.ndarray:
    """Which records repeat an earlier one's unit, time, settings and readings exactly."""
    columns = [getattr(data, name) for name in (*SETTINGS, "tilt_db", "total_out_dbm")]
    columns += [data.time.astype(float), data.fingerprint, *data.element_settings.values()]
    spectra = [data.input_dbm, data.output_dbm, *data.ratios.values()]
    numbers = [np.nan_to_num(np.column_stack(columns), nan=1e9), *spectra]
    first: dict[tuple[str, str, bytes], int] = {}
    for row in range(len(data)):
        digest = hashlib.sha1(b"".join(n[row].tobytes() for n in numbers), usedforsecurity=False)
        first.setdefault((data.unit[row], data.after[row], digest.digest()), row)
    return ~np.isin(np.arange(len(data)), list(first.values()))


def _findings(data: Measurements, reason: str, rows: np.ndarray) -> list[Finding]:
    """A finding for the records marked in `rows`, or none if none is marked."""
    units = dict(sorted(Counter(data.unit[rows]).items()))
    return [Finding(reason, units, tuple(data.source[rows]))] if units else []
