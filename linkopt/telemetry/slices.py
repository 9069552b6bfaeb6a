"""Summing the narrow slices that a channel monitor may report into the power of each slot."""

import numpy as np
import pandas as pd

from edfa_jax.units import to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.telemetry.counters import Counters
from linkopt.telemetry.mapping import TelemetryMap
from linkopt.telemetry.signal_loss import is_placeholder
from linkopt.telemetry.tracks import UNTIMED_STEP_MS, Place, nearest, sweep_starts

_WHOLE_SHARE = 0.9
"""A reading as wide as this share of the symbol rate is of a whole channel. A judgment: monitors
that report slices make them 12.5 GHz wide or less."""


def with_slices_summed(link: Link, file: Counters, names: TelemetryMap) -> Counters:
    """The counters with one value for each slot of each sweep, in place of that slot's slices.

    A slot that lacks some of its slices in a sweep is a gap. Slices outside all slots stay.
    """
    center_thz, width_ghz = np.reshape(
        [(series.frequency_thz, series.width_ghz) for series in file.series], (-1, 2)
    ).T
    channel = nearest(link.frequency_thz, center_thz)
    inside = abs(center_thz - link.frequency_thz[channel]) * 1e3 < link.slot_ghz[channel] / 2
    sliced = inside & (width_ghz > 0) & (width_ghz < _WHOLE_SHARE * link.baud_gbd[channel])
    if not sliced.any():
        return file
    slots = [
        series._replace(frequency_thz=float(link.frequency_thz[at]), width_ghz=0) if cut else series
        for series, at, cut in zip(file.series, channel, sliced, strict=True)
    ]
    slot = pd.factorize(pd.Series(slots))[0]
    moment_ms = np.where(
        np.isnat(file.time), file.number.astype(int) * UNTIMED_STEP_MS, file.time.view(int)
    )
    dark = is_placeholder(Place(0, "channel_dbm"), file.value, names)
    value, keep = file.value.copy(), ~sliced[file.series_index]
    for rows in pd.Series(value).groupby(slot[file.series_index]).indices.values():
        if sliced[file.series_index[rows[0]]]:
            rows = rows[moment_ms[rows].argsort(kind="stable")]
            starts = sweep_starts(moment_ms[rows], file.series_index[rows])
            whole = np.diff(starts, append=len(rows)) >= len(np.unique(file.series_index[rows]))
            power_mw = np.add.reduceat(np.where(dark[rows], 0, to_linear(value[rows])), starts)
            with np.errstate(divide="ignore"):
                value[rows[starts]], keep[rows[starts]] = to_db(power_mw), whole
    return file._replace(value=value).picked(keep).renamed(slots)
