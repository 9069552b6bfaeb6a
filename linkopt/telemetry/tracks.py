"""Readings by place and quantity, the form that every source is brought into."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError
from linkopt.cascade.link import Link
from linkopt.telemetry.mapping import POWERS, TOTALS
from linkopt.telemetry.readings import MAX_VALUES, Monitor, Quantity

MAX_RECORDS = 400_000
"""The most records. This limit and `MAX_VALUES` were chosen so that a fit stays under 3 GB, which
benchmarks/limits.py measures."""
POLL_MS = 60_000
"""Readings further apart than this are never of one poll. A judgment: a management system goes
round a line's devices within seconds, and bins are 15 minutes long."""
UNTIMED_STEP_MS = 1000 * POLL_MS
"""Records without times are placed this far apart, so that no two are of one poll."""
PORTS: dict[str, Literal["input", "output"]] = {"input_dbm": "input", "output_dbm": "output"}
"""The totals that an element reads itself."""

_MONITORS = {
    "channel_dbm": Quantity.SPECTRUM,
    **dict.fromkeys(TOTALS, Quantity.TOTAL),
    **dict.fromkeys(("osnr_db", "osnr_01nm_db"), Quantity.OSNR),
    **dict.fromkeys(("gsnr_db", "gsnr_01nm_db", "ber", "q_db"), Quantity.GSNR),
}


class Place(NamedTuple):
    """Where something is read, as an element's index, and which of the map's `QUANTITIES` it is."""

    element: int
    quantity: str

    @property
    def per_channel(self) -> bool:
        """Whether it has a value for each channel."""
        return self.quantity not in TOTALS

    @property
    def is_power(self) -> bool:
        """Whether it is in dBm."""
        return self.quantity in POWERS

    @property
    def position(self) -> tuple[int, int]:
        """A key that sorts places as light passes them."""
        return self.element, {"input_dbm": 0, "output_dbm": 1}.get(self.quantity, 2)

    @property
    def monitor(self) -> Monitor:
        """The monitor that reads it. The launch has none."""
        return Monitor(self.element, _MONITORS[self.quantity], PORTS.get(self.quantity, ""))


LAUNCH = Place(-1, "launch_dbm")


class Track(NamedTuple):
    """The readings of one place, with a row for each record that has any."""

    record: Int[np.ndarray, " rows"]
    values: Float[np.ndarray, "rows width"]
    """One per channel, or one total. NaN is no reading, and minus infinity is no light."""


class Log(NamedTuple):
    """Records, and their readings by place.

    Attributes:
        source: Where each record stands.
        time: When each was read, or NaT.
        simulated: Whether each was simulated.
        wide: Whether each is a row of a wide table.
        tracks: The readings.
    """

    source: np.ndarray
    time: np.ndarray
    simulated: Bool[np.ndarray, " records"]
    wide: Bool[np.ndarray, " records"]
    tracks: dict[Place, Track]

    @classmethod
    def joined(cls, logs: Sequence["Log"]) -> "Log":
        """The records of several logs, one log after another."""
        parts: dict[Place, list[Track]] = {}
        for log, start in zip(logs, np.cumsum([0, *(len(x.time) for x in logs)]), strict=False):
            for place, track in log.tracks.items():
                parts.setdefault(place, []).append(track._replace(record=track.record + start))
        tracks = {
            place: Track(*map(np.concatenate, zip(*own, strict=True))) if own[1:] else own[0]
            for place, own in parts.items()
        }
        fields = ("source", "time", "simulated", "wide")
        return cls._make([*(np.concatenate([getattr(x, f) for x in logs]) for f in fields), tracks])


def check_size(records: int, rows: int, channels: int) -> None:
    """Raise `InputError` if there are too many records, or rows of readings, to calibrate on."""
    if records > MAX_RECORDS:
        raise InputError(f"there are over {MAX_RECORDS:,} records. Calibrate on the latest ones.")
    if rows > (most := MAX_VALUES // channels):
        raise InputError(
            f"there are {rows:,} spectra, total powers and ratios, over the limit of "
            f"{most:,} for {channels} channels. Calibrate on the latest ones."
        )


def band_channels(link: Link, element: int) -> np.ndarray:
    """Which channels an element acts on. An amplifier may serve one band alone."""
    low_thz, high_thz = getattr(link.elements[element], "band_thz", None) or (0, np.inf)
    return (low_thz <= link.frequency_thz) & (link.frequency_thz <= high_thz)


def nearest(known_ms: np.ndarray, wanted_ms: np.ndarray) -> np.ndarray:
    """For each wanted moment, the index of the nearest known one. A tie goes to the earlier."""
    order = known_ms.argsort(kind="stable")
    ascending = known_ms[order]
    return order[np.searchsorted(ascending[1:] + ascending[:-1], 2 * wanted_ms)]


def holds_at(known_ms: np.ndarray, holds: np.ndarray, wanted_ms: np.ndarray) -> np.ndarray:
    """Whether what a monitor's polls say, true or false, is true at other moments.

    A poll speaks for the moments nearest to it, up to half the usual time between polls. `holds`
    has a row for each known moment, and the result has one for each wanted moment.
    """
    steps_ms = np.diff(np.unique(known_ms))
    usual_ms = np.median(steps_ms) if len(steps_ms) else 0
    index = nearest(known_ms, wanted_ms)
    near = abs(known_ms[index] - wanted_ms) <= max(usual_ms / 2, POLL_MS)
    return holds[index] & near[:, None]


def sweep_starts(moment_ms: np.ndarray, slot: np.ndarray) -> np.ndarray:
    """The index at which each sweep starts, among values in order of time.

    A sweep ends before a slot comes again, and at a pause: half the usual time between two values
    of one slot, or `POLL_MS` if that is less.
    """
    count, order = len(slot), slot.argsort(kind="stable")
    same = np.diff(slot[order]) == 0
    earlier, later = order[:-1][same], order[1:][same]
    usual_ms = np.median(moment_ms[later] - moment_ms[earlier]) if len(later) else np.inf
    ends = np.full(count, count)
    ends[earlier] = np.searchsorted(moment_ms, moment_ms[later])
    pauses = np.flatnonzero(np.diff(moment_ms) > min(usual_ms / 2, POLL_MS))
    ends[pauses] = pauses + 1
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    starts = [0]
    while (end := ends.item(starts[-1])) < count:
        starts.append(end)
    return np.array(starts)
