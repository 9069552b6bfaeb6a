"""The launch of each record: its own, the one read nearest in time, or the link's."""

import numpy as np

from linkopt.cascade.link import Link
from linkopt.telemetry.tracks import LAUNCH, POLL_MS, Log, Track, nearest


def launches_dbm(link: Link, log: Log, moment_ms: np.ndarray) -> np.ndarray:
    """Each record's launch, (records, channels), with minus infinity for a dark channel.

    A wide table's row that has no launch keeps the link's, unless launches were read at its time.

    Args:
        link: The link, whose launch and load stand for channels that are never read.
        log: The readings, with any of the launch.
        moment_ms: When each record was read.
    """
    own_dbm = np.where(link.loading.lit, link.launch_dbm, -np.inf).astype(np.float32)
    launch_dbm = np.tile(own_dbm, (len(moment_ms), 1))
    if LAUNCH not in log.tracks:
        return launch_dbm
    record, values = log.tracks[LAUNCH]
    borrows, in_row = ~log.wide, log.wide[record]
    if np.isnat(log.time).any():  # Without times, a wide row's launch is of that row alone.
        lent = Track(record[~in_row], values[~in_row])
    else:
        lent, read_ms = Track(record, values), moment_ms[record]
        borrows |= (read_ms.min() - POLL_MS <= moment_ms) & (moment_ms <= read_ms.max() + POLL_MS)
    borrows[record[in_row]] = False
    rows = np.flatnonzero(borrows)
    for channel, column in enumerate(lent.values.T if len(rows) else ()):
        if len(read := np.flatnonzero(~np.isnan(column))):
            index = nearest(moment_ms[lent.record[read]], moment_ms[rows])
            launch_dbm[rows, channel] = column[read[index]]
    launch_dbm[record[in_row]] = values[in_row]
    return launch_dbm
