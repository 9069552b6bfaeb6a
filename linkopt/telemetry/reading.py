"""`read_telemetry`: from a link and what its monitors read, in any form, to a fit's readings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import DARK_DBM
from edfa_jax.errors import Diagnostic, InputError
from linkopt.cascade.link import Link
from linkopt.telemetry.error_ratios import as_ratios
from linkopt.telemetry.known_monitors import with_stated
from linkopt.telemetry.launches import launches_dbm
from linkopt.telemetry.mapping import MapLike, load_map
from linkopt.telemetry.matching import match
from linkopt.telemetry.places import find_targets
from linkopt.telemetry.readings import Monitor, Readings, SettingColumn, Telemetry
from linkopt.telemetry.signal_loss import without_lost_signal
from linkopt.telemetry.sources import read_sources
from linkopt.telemetry.sweeps import Sweeper
from linkopt.telemetry.tracks import LAUNCH, UNTIMED_STEP_MS, Log, Place, Track, check_size

MAX_ELEMENT_CHANNELS = 50_000
"""The most elements times channels. It was chosen so that a fit stays under 3 GB, which
benchmarks/limits.py measures."""
_FEWEST_BINS = 100
"""A link counts as having at least this many channels, since its noise may take as many bins."""


def read_telemetry(
    link: Link, *sources: Any, system: str | None = None, map: MapLike = None
) -> Telemetry:
    """Read what a line's monitors have read, and match it to the link. See docs/telemetry.md.

    Args:
        link: The link as its file states it.
        *sources: Files, folders, DataFrames or `Measurements`, in any mix of the known forms.
        system: The link to use, where a table holds several.
        map: A map file, or a `TelemetryMap`.

    Raises:
        InputError: If a source or the map cannot be read, does not suit the link, holds no usable
            reading, or passes a size limit.
    """
    if len(link.elements) * max(len(link.frequency_thz), _FEWEST_BINS) > MAX_ELEMENT_CHANNELS:
        raise InputError(
            f"{link.where()}: the link is too large to calibrate. Its number of elements times its "
            f"number of channels may be at most {MAX_ELEMENT_CHANNELS:,}, and it counts as having "
            f"at least {_FEWEST_BINS} channels. Calibrate the line in parts."
        )
    names, found = load_map(map), list[Diagnostic]()
    data, files = read_sources(link, sources, names, system)
    settings: dict[SettingColumn, np.ndarray] = {}
    logs, turns_ms, profile, receivers = [], [], np.zeros(0, object), {}
    if data is not None:
        lends = bool(files) or not data.input_stated.all()
        link, log, settings, profile = match(link, data, system, names, found, lends)
        logs.append(log)
        turns_ms.append(np.arange(len(profile)) * UNTIMED_STEP_MS)
    if files:
        targets = find_targets(link, files, names, found)
        stated = (x for own in targets for x in own if x and (x.device.mode or x.device.modulation))
        receivers = {target.channel: target.device for target in stated}
        log, turn_ms = Sweeper(link, files, targets, names, found).log()
        logs.append(log)
        turns_ms.append(turn_ms + len(profile) * UNTIMED_STEP_MS)
    if not any(log.tracks for log in logs):
        raise _nothing_read(found)
    log = Log.joined(logs)
    moment_ms = _moments_ms(log, np.concatenate(turns_ms))
    log, unseen = without_lost_signal(link, log, moment_ms, names, found)
    log, ideal_receiver = as_ratios(link, log, moment_ms, names, receivers, found)
    launch_dbm = launches_dbm(link, log, moment_ms)
    if (dropped := unseen & (launch_dbm > -np.inf)).any():
        found.append(_unseen_diagnostic(link, log, dropped))
    launch_dbm = np.where(unseen, -np.inf, launch_dbm)
    if not (tracks := _on_lit_channels(link, log, launch_dbm, found)):
        raise _nothing_read(found)

    order = sorted(tracks, key=lambda place: (place.position, place.monitor.quantity))
    plain = list(dict.fromkeys(place.monitor for place in order))
    monitors, of_launch = with_stated(link, plain, LAUNCH in log.tracks, names, found)
    if of_launch.tap_db:
        tapped = log.tracks[LAUNCH]
        log.tracks[LAUNCH] = tapped._replace(values=tapped.values + of_launch.tap_db)
        launch_dbm = np.where(unseen, -np.inf, launches_dbm(link, log, moment_ms))
    offsets = np.zeros((len(moment_ms), len(settings)))
    offsets[: len(profile)] = np.reshape(list(settings.values()), (len(settings), len(profile))).T
    readings, used = _readings(tracks, plain, launch_dbm, offsets, profile, moment_ms)
    origins = ["measured"] * (not log.simulated[used].all())
    origins += ["simulated"] * bool(log.simulated[used].any())
    return Telemetry(
        link,
        readings,
        monitors,
        list(settings),
        found,
        log.source[used],
        log.time[used],
        " and ".join(origins),
        launch_stated=LAUNCH in log.tracks,
        ideal_receiver=ideal_receiver,
        launch_accuracy_db=of_launch.accuracy_db,
    )


def _nothing_read(found: Sequence[Diagnostic]) -> InputError:
    """The error for sources that leave no reading, with the reasons that are known."""
    reasons = " ".join(diagnostic.message for diagnostic in found)
    advice = "Besides any launch, the files must hold what a monitor or a receiver read."
    return InputError(f"there is no usable record to calibrate on. {reasons or advice}")


def _unseen_diagnostic(link: Link, log: Log, dropped: np.ndarray) -> Diagnostic:
    """Say that channels were taken as dark, given a mask over the records and the channels."""
    record, channel = np.argwhere(dropped)[0]
    return Diagnostic(
        "unseen_channels",
        f"{dropped.any(0).sum()} channel(s) were taken as dark while no monitor saw them, such as "
        f"{link.frequency_thz[channel]:g} THz at {log.source[record]}. The calibrated link keeps "
        "the load of its file, so list any that are dark now under `dark_thz`.",
    )


def _moments_ms(log: Log, turn_ms: np.ndarray) -> np.ndarray:
    """When each record was read. With no times, the order of the records stands for it."""
    blank = np.isnat(log.time)
    if blank.any() and not blank.all():
        raise InputError(
            f"{log.source[blank.argmax()]}: this record has no `time`, but others have. Give "
            "every record its time, or none."
        )
    return turn_ms if blank.all() else log.time.view(np.int64)


def _on_lit_channels(
    link: Link, log: Log, launch_dbm: np.ndarray, found: list[Diagnostic]
) -> dict[Place, Track]:
    """The tracks of all monitors, without the readings of dark channels and without empty rows."""
    tracks, dark_records = {}, []
    for place, (record, values) in log.tracks.items():
        if place == LAUNCH:
            continue
        lit = launch_dbm[record] > -np.inf
        lit = lit if place.per_channel else lit.any(1, keepdims=True)
        dark_records.append(record[(~lit & ~np.isnan(values)).nonzero()[0]])
        values = np.where(lit, values, np.nan)
        if (read := ~np.isnan(values).all(1)).any():
            tracks[place] = Track(record[read], values[read])
    if len(dark := np.concatenate([np.zeros(0, int), *dark_records])):
        cause = "the launch" if LAUNCH in log.tracks else "the link's `dark_thz`"
        message = (
            f"{log.source[dark.min()]}: there is a reading of a channel that is dark according to "
            f"{cause}. Left out {len(dark):,} such reading(s)."
        )
        found.append(Diagnostic("dark_channels", message))
    return tracks


def _readings(
    tracks: dict[Place, Track],
    monitors: list[Monitor],
    launch_dbm: np.ndarray,
    settings: np.ndarray,
    profile: np.ndarray,
    moment_ms: np.ndarray,
) -> tuple[Readings, np.ndarray]:
    """The rows of all tracks in order of time, and the indices of the records that they are of.

    `profile` covers the first records, and the other arrays cover all.
    """
    sizes = [len(track.record) for track in tracks.values()]
    used, record = np.unique(
        np.concatenate([track.record for track in tracks.values()]), return_inverse=True
    )
    check_size(len(used), len(record), channels := launch_dbm.shape[1])
    value_db = np.full((len(record), channels), np.nan, np.float32)
    for track, end in zip(tracks.values(), np.cumsum(sizes), strict=True):
        value_db[end - len(track.record) : end, : track.values.shape[1]] = track.values
    monitor = np.repeat([monitors.index(place.monitor) for place in tracks], sizes)
    labels = np.r_[profile, np.full(len(moment_ms) - len(profile), "", object)][used]
    launches = [p or dbm.tobytes() for p, dbm in zip(labels, launch_dbm[used], strict=True)]
    time_index = np.unique(moment_ms[used], return_inverse=True)[1]
    order = np.lexsort((monitor, record, time_index[record]))
    record = record[order]
    launch_dbm = launch_dbm[used[record]]
    readings = Readings(
        launch_dbm=np.nan_to_num(launch_dbm, neginf=DARK_DBM),
        lit=launch_dbm > -np.inf,
        value_db=value_db[order],
        monitor=monitor[order],
        settings=settings[used[record]],
        launch=pd.factorize(np.array(launches, object))[0][record],
        time_index=time_index[record],
        record=record,
    )
    return readings, used
