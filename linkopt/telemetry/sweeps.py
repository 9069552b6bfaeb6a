"""Gathering the single values of counters into sweeps: one row for each poll of a monitor."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import TIME_TYPE
from edfa_jax.data.screening import MAX_CHANNEL_DBM
from edfa_jax.errors import Diagnostic, InputError
from linkopt.cascade.link import Link
from linkopt.telemetry.counters import Counters, Series
from linkopt.telemetry.mapping import STATISTICS, TelemetryMap
from linkopt.telemetry.places import Target
from linkopt.telemetry.signal_loss import is_placeholder
from linkopt.telemetry.tracks import (
    LAUNCH,
    UNTIMED_STEP_MS,
    Log,
    Place,
    Track,
    check_size,
    sweep_starts,
)

_LIT_WITHIN_DB = 10.0
"""A slot this close to the power of the link's channels carries a signal. A judgment: ASE in an
empty slot lies lower on any line whose channels can be received."""


class _Values(NamedTuple):
    """Values of counters. `series` counts through all files, and `number` is the row in one."""

    series: np.ndarray
    number: np.ndarray
    moment_ms: np.ndarray
    value: np.ndarray

    def pick(self, rows: np.ndarray) -> "_Values":
        return _Values(*(field[rows] for field in self))


class Sweeper:
    """Makes the log of some files' counters.

    Args:
        link: The link.
        files: The counters of each table or file.
        targets: What each of their series is of the link.
        names: The map.
        found: The diagnostics so far, which this adds to.
    """

    def __init__(
        self,
        link: Link,
        files: Sequence[Counters],
        targets: Sequence[Sequence[Target | None]],
        names: TelemetryMap,
        found: list[Diagnostic],
    ) -> None:
        self.link, self.files, self.names, self.found = link, files, names, found
        self.series = [series for file in files for series in file.series]
        self.targets = [target for own in targets for target in own]
        self.file = np.repeat(np.arange(len(files)), [len(file.series) for file in files])
        self.channel = np.array([x.channel if x else 0 for x in self.targets], np.int32)
        statistics = [list(STATISTICS).index(x.statistic) if x else 0 for x in self.targets]
        self.slot = self.channel * len(STATISTICS) + np.array(statistics, np.int32)
        """Each series' channel and statistic, as one number. A sweep fills a slot at most once."""
        owners = [_owner(series, file) for file in files for series in file.series]
        self.owner = pd.factorize(pd.Series(owners, dtype=object))[0]

    def log(self) -> tuple[Log, np.ndarray]:
        """The sweeps as records, and the moment of each in ms, which without times is made up."""
        places = list(dict.fromkeys(target.place for target in self.targets if target))
        where = np.array([places.index(x.place) if x else -1 for x in self.targets], np.int32)
        values, timed = self._values(where >= 0)
        if not timed and LAUNCH in places:
            self._check_in_step(values)
        order = where[values.series].argsort(kind="stable")
        ends = np.cumsum(np.bincount(where[values.series], minlength=len(places)))
        heads, spectra, rows = [], {}, 0
        for place, picked in zip(places, np.split(order, ends[:-1]), strict=False):
            own = self._sound(place, values.pick(picked))
            if len(own.value):
                own = self._each_once(own if timed else self._in_turn(own))
                starts = sweep_starts(own.moment_ms, self.slot[own.series])
                check_size(0, rows := rows + len(starts), len(self.link.frequency_thz))
                spectra[place] = self._sweeps(place, own, starts)
                heads.append(own.pick((starts + np.r_[starts[1:], len(own.value)] - 1) // 2))
        head = _Values(*map(np.concatenate, zip(*heads or [values.pick(order[:0])], strict=True)))
        keys = pd.DataFrame({0: head.moment_ms, 1: self.file[head.series], 2: head.number})
        record = keys.groupby([0, 1, 2]).ngroup().to_numpy()
        head = head.pick(np.unique(record, return_index=True)[1])
        check_size(len(head.value), 0, 1)
        records = np.split(record, np.cumsum([len(own) for own in spectra.values()], dtype=int))
        log = Log(
            source=np.array(list(map(self._source, head.series, head.number)), object),
            time=(head.moment_ms if timed else np.full(len(head.value), "NaT")).astype(TIME_TYPE),
            simulated=np.array([file.simulated for file in self.files])[self.file[head.series]],
            wide=np.zeros(len(head.value), bool),
            tracks=dict(zip(spectra, map(Track, records, spectra.values()), strict=True)),
        )
        return log, head.moment_ms

    def _source(self, series: int, number: int) -> str:
        """Where a value stands."""
        return f"{self.files[self.file[series]].place} {number}"

    def _named(self, values: _Values, at: int | np.integer) -> str:
        """Where a value stands, with its counter and device."""
        series = self.series[values.series[at]]
        device = f" of `{series.spellings[0]}`" * bool(series.spellings[0])
        return f"{self._source(values.series[at], values.number[at])}: `{series.counter}`{device}"

    def _values(self, wanted: np.ndarray) -> tuple[_Values, bool]:
        """The values of the wanted series, and whether they have times."""
        parts = []
        for at, file in enumerate(self.files):
            series = file.series_index + np.int32(np.searchsorted(self.file, at))
            own = _Values(series, file.number, file.time.view(np.int64), file.value)
            parts.append(own.pick(wanted[series]))
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        blank = np.isnat(values.moment_ms.view(TIME_TYPE))
        if blank.any() and not blank.all():
            raise InputError(
                f"{self._named(values, blank.argmax())} has no `time`, but other readings have. "
                "Give every reading its time, or none."
            )
        if (bad := np.isposinf(values.value)).any():
            raise InputError(
                f"{self._named(values, bad.argmax())} is not a number. Correct it, or empty the "
                "cell."
            )
        return values, not blank.any()

    def _sound(self, place: Place, values: _Values) -> _Values:
        """One place's values, without impossible powers and channels that the link lacks."""
        real = ~is_placeholder(place, values.value, self.names)
        impossible = real & (values.value > MAX_CHANNEL_DBM) & place.is_power
        if impossible.any():
            message = (
                f"{self._named(values, impossible.argmax())} is over {MAX_CHANNEL_DBM:g} dBm. "
                f"Left out {impossible.sum()} such reading(s). Check that they are in dBm."
            )
            self.found.append(Diagnostic("records_left_out", message))
        foreign = self.channel[values.series] < 0
        if (foreign & real).any() and self.names.other_channels != "ignore":
            self._report_foreign(place, values.pick(foreign & real), values.value[real & ~foreign])
        return values.pick(~impossible & ~foreign)

    def _report_foreign(self, place: Place, foreign: _Values, own: np.ndarray) -> None:
        """Report readings of channels that the link lacks. Those of lit channels are refused."""
        levels = pd.Series(foreign.value).groupby(foreign.series).median()
        first = (foreign.series == levels.idxmax()).argmax()
        frequency_thz = self.targets[foreign.series[first]].frequency_thz
        what = f"{self._named(foreign, first)} is at {frequency_thz:g} THz, where the link has no"
        if place.is_power and (not len(own) or levels.max() > np.median(own) - _LIT_WITHIN_DB):
            raise InputError(
                f"{what} channel. Its power loads the line, so add the channel to the link. To "
                'leave such readings out, state `other_channels = "ignore"` in a map file.'
            )
        message = f"{what} channel. Left out {len(foreign.value):,} such reading(s)."
        self.found.append(Diagnostic("unread_channels", message))

    def _check_in_step(self, values: _Values) -> None:
        """Raise unless readings without times can be paired with their launches by their order."""
        owners = [self.owner[values.series], self.slot[values.series]]
        counters = pd.factorize(pd.Series([series.counter for series in self.series]))[0]
        groups = pd.Series(values.value).groupby([*owners, counters[values.series]])
        counts = groups.transform("size").to_numpy()
        if np.ptp(counts):
            raise InputError(
                f"{self._named(values, counts.argmin())} is read {counts.min()} time(s), and "
                f"others {counts.max()}, so it is unclear which readings belong together. Give "
                "each reading its `time`."
            )

    def _in_turn(self, values: _Values) -> _Values:
        """Values that have no times, with the n-th of each series in the n-th sweep."""
        keys = [self.slot[values.series], self.owner[values.series]]
        turn = pd.Series(values.value).groupby(keys).cumcount().to_numpy()
        return values._replace(moment_ms=turn * UNTIMED_STEP_MS)

    def _each_once(self, values: _Values) -> _Values:
        """One place's values in order of time, with each slot filled once at any moment.

        Exports that overlap repeat values, and a clock that is set back repeats a few moments. If
        most moments have two values, or two devices take turns, two monitors were taken for one.
        """
        self._check_devices(values)
        values = values.pick(np.lexsort((self.slot[values.series], values.moment_ms)))
        again = (np.diff(values.moment_ms) == 0) & (np.diff(self.slot[values.series]) == 0)
        differs = np.flatnonzero(again & (values.value[1:] != values.value[:-1]))
        if len(differs):
            other = self._source(values.series[differs[0]], values.number[differs[0]])
            what = f"{self._named(values, differs[0] + 1)} differs from {other}, at the same time."
            if 2 * len(differs) > len(values.value) - again.sum():
                raise InputError(
                    f"{what} If the rows are of several lines, ports or statistics, tell them "
                    "apart with [where] or [columns] in a map file. Otherwise give finer times."
                )
            message = f"{what} Left out {len(differs):,} such reading(s), and kept the first."
            self.found.append(Diagnostic("repeated_times", message))
        return values.pick(np.r_[True, ~again])

    def _check_devices(self, values: _Values) -> None:
        """Raise if two devices fill one slot over the same time. One may follow another."""
        spans = pd.Series(values.moment_ms).groupby(values.series).agg(["min", "max"])
        latest: dict[int, tuple[int, int]] = {}
        for series, start_ms, end_ms in spans.sort_values("min").itertuples():
            other, until_ms = latest.get(self.slot[series], (series, end_ms))
            if self.owner[other] != self.owner[series] and start_ms <= until_ms:
                raise InputError(
                    f"{self._named(values, (values.series == series).argmax())} is read at the "
                    f"same place, channel and time as that of `{self.series[other].spellings[0]}`. "
                    "Under [devices] in a map file, "
                    'give each its own place or `frequency_thz`, or "ignore" one.'
                )
            latest[self.slot[series]] = series, max(end_ms, until_ms)

    def _sweeps(self, place: Place, values: _Values, starts: np.ndarray) -> np.ndarray:
        """Each sweep's average, or else its instant, or else the middle of its extremes."""
        width = len(self.link.frequency_thz) if place.per_channel else 1
        slots = np.full((len(starts), width * len(STATISTICS)), np.nan, np.float32)
        sweep = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values.value)))
        slots[sweep, self.slot[values.series]] = values.value
        average, instant, least, most = (slots[:, at :: len(STATISTICS)] for at in range(4))
        chosen = np.where(np.isnan(average), instant, average)
        rest = np.isnan(chosen) & ~(np.isnan(least) & np.isnan(most))
        least, most = least[rest], most[rest]
        with np.errstate(invalid="ignore"):  # A BER varies by decades, so its middle is geometric.
            middle = least**0.5 * most**0.5 if place.quantity == "ber" else (least + most) / 2
        for extreme in (least, most):
            middle = np.where(is_placeholder(place, extreme, self.names), extreme, middle)
        chosen[rest] = middle
        if np.isnan(middle).any():
            first = starts[rest.nonzero()[0][np.isnan(middle).argmax()]]
            message = (
                f"{self._named(values, first)} has only a minimum or only a maximum. Left out "
                f"{np.isnan(middle).sum():,} such reading(s). Export the average too."
            )
            self.found.append(Diagnostic("only_bounds", message))
        return chosen


def _owner(series: Series, file: Counters) -> tuple[str, str]:
    """What tells two devices apart. Numbered files of OpenConfig state are of one device."""
    numbered = series.quantity and np.isnat(file.time[0])
    return re.sub(r"\d", "", series.device) if numbered else series.device, series.component
