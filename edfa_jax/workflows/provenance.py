"""What a model records of its training data, and how it recognizes that data again.

The fingerprint is a checksum of each record, so it holds under any name or file format. Model files
keep it under the key `sketch`.
"""

import base64
import hashlib
import zlib
from importlib.metadata import version
from typing import Any

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import Screening
from edfa_jax.models.base import GainModel

MAX_CHECKSUMS = 4096
"""Of more records, those with the lowest checksums are kept, which is a random sample. A judgment:
it takes 22 kB, and gives a share to a few percent."""
_STEPS_PER_DB = 10_000
"""Readings are rounded as tables are written, so that a saved table keeps its checksums."""


def provenance(screening: Screening) -> dict[str, Any]:
    """What a model records of the data that it learned from. It holds no path and no date."""
    data, digest = screening.sound, hashlib.sha256()
    for array in (data.input_dbm, np.nan_to_num(data.output_dbm), data.setting_db, data.tilt_db):
        digest.update(np.ascontiguousarray(array).data)
    left_out = [
        {"reason": finding.reason, "count": finding.count, "units": finding.units}
        for finding in screening.left_out
    ]
    return {
        "software": f"edfa-jax {version('edfa-jax')}",
        "records": {unit: len(rows) for unit, rows in data.by_unit().items()},
        "left_out": left_out,
        "lost_units": list(screening.lost_units),
        "data_sha256": digest.hexdigest(),
        "sketch": fingerprint(data),
    }


def training_share(model: GainModel, screening: Screening) -> float:
    """The share of the sound records that a model was trained on, or adapted to.

    Older model files have no fingerprint, and recognize only their whole training set.
    """
    learned = [model.info.provenance, *model.info.provenance.get("adapted", [])]
    digests = [fit.get("data_sha256") for fit in learned if "sketch" not in fit]
    if digests and provenance(screening)["data_sha256"] in digests:
        return 1.0
    return known_share(screening.sound, [fit.get("sketch", "") for fit in learned])


def fingerprint(data: Measurements) -> str:
    """The records' checksums as text. They do not give the readings away."""
    return base64.b64encode(np.unique(_checksums(data))[:MAX_CHECKSUMS].tobytes()).decode()


def known_share(data: Measurements, fingerprints: list[str]) -> float:
    """The share of these records that the fingerprints hold, estimated past `MAX_CHECKSUMS`."""
    checksums, share = _checksums(data), 0.0
    for text in fingerprints:
        try:
            known = np.frombuffer(base64.b64decode(text), "<u4")
        except (ValueError, TypeError):
            continue
        covered = checksums[checksums <= known[-1]] if len(known) == MAX_CHECKSUMS else checksums
        share += np.isin(covered, known).sum() / max(len(covered), 1)
    return float(min(share, 1))


def _checksums(data: Measurements) -> np.ndarray:
    """A CRC-32 of each record's frequencies, inputs and outputs, on the channels that were read."""
    checksums = []
    for chunk in data.chunks():
        readings_dbm = np.nan_to_num(np.stack([chunk.input_dbm, chunk.output_dbm], -1))
        steps = np.rint(readings_dbm.astype(float) * _STEPS_PER_DB).astype("<i4")
        channels = np.broadcast_to(
            (1000 * chunk.frequency_thz).round().astype("<i4"), chunk.lit.shape
        )
        cells = np.dstack([steps, channels])
        checksums += [
            zlib.crc32(row[read]) for row, read in zip(cells, chunk.measured, strict=True)
        ]
    return np.array(checksums, "<u4")
