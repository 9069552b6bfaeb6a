"""Checksums by which a model knows its training records again, under any name or file format."""

import base64
import zlib

import numpy as np

from edfa_jax.data.measurements import Measurements

MAX_CHECKSUMS = 4096
"""Of more records, those with the lowest checksums are kept: a random sample."""
_STEPS_PER_DB = 10_000  # As tables are written.


def sketch(data: Measurements) -> str:
    """The records' checksums as text. They do not give the readings away."""
    return base64.b64encode(np.unique(_checksums(data))[:MAX_CHECKSUMS].tobytes()).decode()


def known_share(data: Measurements, sketches: list[str]) -> float:
    """The share of these records that were sketched. Past `MAX_CHECKSUMS` it is an estimate."""
    checksums, share = _checksums(data), 0.0
    for text in sketches:
        try:
            known = np.frombuffer(base64.b64decode(text), "<u4")
        except (ValueError, TypeError):
            continue
        covered = checksums[checksums <= known[-1]] if len(known) == MAX_CHECKSUMS else checksums
        share += np.isin(covered, known).sum() / max(len(covered), 1)
    return float(min(share, 1))


def _checksums(data: Measurements) -> np.ndarray:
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
