"""Values that stand for a loss of signal, and what other monitors read meanwhile."""

import numpy as np

from edfa_jax.errors import Diagnostic
from edfa_jax.units import total_dbm
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.telemetry.launches import launches_dbm
from linkopt.telemetry.mapping import TelemetryMap
from linkopt.telemetry.tracks import LAUNCH, PORTS, Log, Place, band_channels, holds_at
from linkopt.telemetry.unseen_channels import unseen_channels

FLOOR_DBM = -40.0
"""What many devices report when they have no light."""
_NO_LIGHT_DBM = -60.0
"""A power this low or lower is a placeholder. A judgment: no monitor in a line reads so low."""
_NEAR_FLOOR_DB = 3.0
"""A monitor that should read this close to `FLOOR_DBM`, or less, may truly read that. A judgment:
about what a link file is off by."""
_SHOWN_OUTAGES = 3


def is_placeholder(place: Place, values: np.ndarray, names: TelemetryMap) -> np.ndarray:
    """Which values are ones that devices report when they have no signal."""
    stated = np.isin(values, np.array(names.no_signal, values.dtype)) | np.isneginf(values)
    if place.is_power:
        return stated | (values == FLOOR_DBM) | (values <= _NO_LIGHT_DBM)
    return stated | (values >= 0.5 if place.quantity == "ber" else values == 0)


def without_lost_signal(
    link: Link, log: Log, moment_ms: np.ndarray, names: TelemetryMap, found: list[Diagnostic]
) -> tuple[Log, np.ndarray]:
    """The log without placeholders, and without what was read behind a dark total at the time.

    In the launch, a placeholder becomes a dark channel. One diagnostic is added to `found`. The
    second result is the mask of `unseen_channels`.
    """
    lost = {place: _lost(link, log, place, moment_ms, names) for place in log.tracks}
    dark = {place: mask for place, mask in lost.items() if mask.any() and not place.per_channel}
    behind = {place: np.zeros_like(mask) for place, mask in lost.items()}
    for cut, mask in dark.items():
        for place, track in log.tracks.items():
            shared = _band(link, cut) & _band(link, place)
            if place.position > cut.position and shared.any():
                then = holds_at(moment_ms[log.tracks[cut].record], mask, moment_ms[track.record])
                behind[place] |= then & shared if place.per_channel else then
    unseen = unseen_channels(log, lost, behind, moment_ms)
    for place, track in log.tracks.items():
        lost[place] = lost[place] | behind[place] & ~np.isnan(track.values)
    tracks = {
        place: track._replace(
            values=np.where(lost[place], -np.inf if place == LAUNCH else np.nan, track.values)
        )
        for place, track in log.tracks.items()
    }
    if LAUNCH in lost:  # An empty cell under `in_` is a dark channel too, but no loss of signal.
        lost[LAUNCH] &= ~np.isneginf(log.tracks[LAUNCH].values)
    if lost := {place: mask for place, mask in lost.items() if mask.any()}:
        found.append(_diagnostic(link, log, moment_ms, lost))
    return log._replace(tracks=tracks), unseen


def _lost(
    link: Link, log: Log, place: Place, moment_ms: np.ndarray, names: TelemetryMap
) -> np.ndarray:
    """Which of a place's values are placeholders.

    `FLOOR_DBM` is a reading at a monitor that reads lower too, or that should read about that. As a
    launch, it is also one where the same record has a reading of that channel.
    """
    record, values = log.tracks[place]
    lost, at_floor = is_placeholder(place, values, names), values == FLOOR_DBM
    if not (place.is_power and at_floor.any()) or FLOOR_DBM in names.no_signal:
        return lost
    if (~lost & (values < FLOOR_DBM)).any():
        return lost & ~at_floor
    if place != LAUNCH:
        launch_dbm = launches_dbm(link, log, moment_ms)[record]
        return lost & ~(at_floor & _should_be_weak(link, place, launch_dbm))
    arrives = np.zeros((len(moment_ms), values.shape[1]), bool)
    for other, track in log.tracks.items():
        if other != LAUNCH and other.per_channel:
            read = ~np.isnan(track.values) & ~is_placeholder(other, track.values, names)
            arrives[track.record] |= read
    weak = link.loading.lit & (link.launch_dbm < FLOOR_DBM + _NEAR_FLOOR_DB)
    return lost & ~(at_floor & (arrives[record] | weak[None]))


def _should_be_weak(link: Link, place: Place, launch_dbm: np.ndarray) -> np.ndarray:
    """Which of a place's values should be about `FLOOR_DBM` or less, at the link's stated gain."""
    along_dbm = np.vstack([link.launch_dbm, propagate_given(link).along.signal_dbm])
    gain_db = along_dbm[place.element + (place.quantity != "input_dbm")] - link.launch_dbm
    power_dbm, lit = launch_dbm + gain_db, np.isfinite(launch_dbm) & link.loading.lit
    lit &= (launch_dbm > FLOOR_DBM) | (link.launch_dbm < FLOOR_DBM + _NEAR_FLOOR_DB)
    if not place.per_channel:
        lit &= _band(link, place)
        power_dbm, lit = total_dbm(power_dbm, lit)[:, None], lit.any(1, keepdims=True)
    return lit & (power_dbm < FLOOR_DBM + _NEAR_FLOOR_DB)


def _band(link: Link, place: Place) -> np.ndarray:
    """The channels that a place sees. An amplifier's ports see only its own band."""
    return band_channels(link, place.element) | (place.quantity not in PORTS)


def _diagnostic(
    link: Link, log: Log, moment_ms: np.ndarray, lost: dict[Place, np.ndarray]
) -> Diagnostic:
    """How many readings were left out, where the signal was first missing, and when."""
    first = min(lost, key=lambda place: place.position)
    records = np.concatenate([log.tracks[place].record[x.any(1)] for place, x in lost.items()])
    when = f"first in {log.source[records[moment_ms[records].argmin()]]}"
    if not np.isnat(log.time).any():
        outages = _outages(log, lost)
        more = len(outages) - _SHOWN_OUTAGES
        when = f"{', '.join(outages[:_SHOWN_OUTAGES])}{f' and {more} more' * (more > 0)}; {when}"
    where = "the launch" if first == LAUNCH else first.monitor.label(link)
    if first.per_channel and not (channels := lost[first].any(0)).all():
        more = channels.sum() - 1
        where += f", at {link.frequency_thz[channels][0]:g} THz{f' and {more} more' * bool(more)}"
    return Diagnostic(
        "loss_of_signal",
        f"Left out {sum(map(np.count_nonzero, lost.values())):,} reading(s) for loss of signal: "
        f"{when}. The first monitor along the line to show it is {where}.",
        () if first == LAUNCH else (first.element + 1,),
    )


def _outages(log: Log, lost: dict[Place, np.ndarray]) -> list[str]:
    """The times over which some monitor had no signal, in words."""
    spans: list[tuple[np.datetime64, np.datetime64]] = []
    for place, mask in lost.items():
        order = (time := log.time[log.tracks[place].record]).argsort()
        edges = np.flatnonzero(np.diff(mask[order].any(1), prepend=False, append=False))
        spans += zip(time[order][edges[::2]], time[order][edges[1::2] - 1], strict=True)
    merged: list[list[np.datetime64]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(end, merged[-1][1])
        else:
            merged.append([start, end])
    return [" to ".join(dict.fromkeys(np.datetime_as_string(span, "s"))) for span in merged]
