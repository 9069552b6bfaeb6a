"""Detecting outputs that stand against the wrong inputs: reversed, or shifted by a column or row.

An amplifier's gain is smooth over frequency and alike between records. So each such slip is undone
in turn, and believed if that makes the gain far more regular.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

Spectra = Float[np.ndarray, "records channels"]
Slip = tuple[str, Spectra, Spectra, Spectra]
"""What is wrong, the inputs, the outputs as given and the outputs with the slip undone."""

MISORDER_ADVICE = "Put each output under its own channel's `out_` header, in its input's row."
SAMPLE_RECORDS = 200
"""A table is judged by this many of its first records, which bounds the time."""
CLEAR_RATIO = 3.0
"""Another order is believed only where it makes the gain this many times more regular. A judgment:
a lower one would refuse sound but noisy tables."""
_RECORD_RATIO = 5.0
"""The same for a single record, in which chance plays a larger part."""
_SHIFTS = ((slice(None, -1), slice(1, None)), (slice(1, None), slice(None, -1)))
"""Pairs of slices that shift an axis by one place, in each direction."""
_LEAST_MISFIT_DB = 0.3
"""A gain more regular than this is taken as it is. A judgment: above the noise of a usual bench."""
_LEAST_UNMATCHED = 0.1
"""The same for the share of lit channels that have no output."""
_LEAST_CELLS = 12
"""A judgment: fewer readings than this may look more regular in another order by chance."""


def misorder(input_dbm: Spectra, output_dbm: Spectra) -> str | None:
    """How the outputs seem to be out of order, if they do. Dark channels hold NaN.

    An amplifier's output follows its input, so the right order gives the most regular gain.
    """
    input_dbm, output_dbm = (
        np.clip(side[:SAMPLE_RECORDS], -300, 300).astype(float) for side in (input_dbm, output_dbm)
    )
    read = ~np.isnan(output_dbm).all(axis=1)
    input_dbm, output_dbm = input_dbm[read], output_dbm[read]
    used = np.flatnonzero(~np.isnan(np.fmax(input_dbm, output_dbm)).all(axis=0))
    if np.count_nonzero(~np.isnan(input_dbm)) < _LEAST_CELLS:
        return None
    input_dbm, output_dbm = input_dbm[:, used], output_dbm[:, used]
    floors = np.array([_LEAST_UNMATCHED, _LEAST_MISFIT_DB, _LEAST_MISFIT_DB])
    for fault, inputs, given, moved in _orders(input_dbm, output_dbm):
        before, after = _misfits(inputs, given), _misfits(inputs, moved)
        better = (before > floors) & (before > CLEAR_RATIO * after)
        if better.any() and not (after > before + floors / CLEAR_RATIO).any():
            return fault
    return None


def misordered_records(input_dbm: Spectra, output_dbm: Spectra) -> Bool[np.ndarray, " records"]:
    """The records whose own gain is jagged, and smooth once a slip of the channels is undone."""
    found = np.zeros(len(input_dbm), bool)
    jagged = _jaggedness_db(output_dbm - input_dbm) > _LEAST_MISFIT_DB
    used = ~np.isnan(np.fmax(input_dbm, output_dbm)[jagged]).all(axis=0)
    for _, inputs, given, moved in _slips(input_dbm[jagged][:, used], output_dbm[jagged][:, used]):
        before_db, after_db = _jaggedness_db(given - inputs), _jaggedness_db(moved - inputs)
        found[jagged] |= before_db > _RECORD_RATIO * after_db
    return found


def _jaggedness_db(gain_db: Spectra) -> Float[np.ndarray, " records"]:
    """Each record's mean second difference over the channels. NaN where too few are lit."""
    bend_db = np.abs(np.diff(gain_db, 2, axis=1))
    counts = (~np.isnan(bend_db)).sum(axis=1)
    return np.nansum(bend_db, axis=1) / np.where(counts >= _LEAST_CELLS, counts, np.nan)


def _orders(inputs: Spectra, outputs: Spectra) -> Iterator[Slip]:
    """Each way in which the channels or the rows may have slipped."""
    yield from _slips(inputs, outputs)
    if len(inputs) > _LEAST_CELLS // 2:
        for own, other in _SHIFTS:
            yield "the outputs are shifted by one row", inputs[own], outputs[own], outputs[other]


def _slips(inputs: Spectra, outputs: Spectra) -> Iterator[Slip]:
    """Each way in which the channels may have slipped within a record."""
    yield "the outputs are in reverse channel order", inputs, outputs, outputs[:, ::-1]
    for own, other in _SHIFTS:
        yield (
            "the outputs are shifted by one channel",
            inputs[:, own],
            outputs[:, own],
            outputs[:, other],
        )


def _misfits(input_dbm: Spectra, output_dbm: Spectra) -> Float[np.ndarray, " 3"]:
    """Three measures of how badly outputs match their inputs, each NaN if it cannot be told.

    They are the share of lit channels with no output, the RMS second difference of the gain over
    the channels, and the RMS variation of the gain's shape between records.
    """
    gain_db = output_dbm - input_dbm
    lit, read = ~np.isnan(input_dbm), ~np.isnan(gain_db)
    unmatched = 1 - read.sum() / max(lit.sum(), 1) if lit.sum() > _LEAST_CELLS else np.nan
    varying_db = _centered(_centered(gain_db, 1), 0)[:, read.sum(0) > 2]
    return np.array([unmatched, _rms(np.diff(gain_db, 2, axis=1)), _rms(varying_db)])


def _centered(values: Spectra, axis: int) -> Spectra:
    """The values less their mean along an axis, ignoring NaN."""
    counts = (~np.isnan(values)).sum(axis, keepdims=True)
    return values - np.nansum(values, axis, keepdims=True) / np.maximum(counts, 1)


def _rms(values: np.ndarray) -> float:
    """The root mean square, ignoring NaN. It is NaN if there are too few values."""
    values = values[~np.isnan(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) >= _LEAST_CELLS else np.nan
