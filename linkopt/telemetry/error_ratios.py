"""The GSNR that a receiver's BER or Q-factor stands for: the inverse of `margins.error_rates`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError, suggest
from edfa_jax.units import to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.objectives.budget import Budget, ber_curve, budgets
from linkopt.physics import ber
from linkopt.spec.transceiver import Mode, to_01nm_db
from linkopt.telemetry.mapping import DeviceEntry, TelemetryMap
from linkopt.telemetry.tracks import Log, Place, Track, holds_at

_SAME_DB = 0.01
"""Modes whose answers lie this close need not be told apart. Chosen below any monitor's noise."""
PREFERENCE = ("ber", "q_db", "gsnr_db", "gsnr_01nm_db")
"""A receiver counts its errors, works out its Q from those, and only estimates its SNR."""


class _Conversion(NamedTuple):
    """One way to read a channel's BER: by a mode's index, or None, and by a format, or None."""

    mode: int | None
    modulation: str | None


def as_ratios(
    link: Link,
    log: Log,
    moment_ms: np.ndarray,
    names: TelemetryMap,
    receivers: Mapping[int, DeviceEntry],
    found: list[Diagnostic],
) -> tuple[Log, bool]:
    """The log with each BER and Q as a GSNR, and all ratios in the signal's bandwidth.

    Args:
        link: The link.
        log: Its readings, without those that stand for a loss of signal.
        moment_ms: When each record was read.
        names: The map.
        receivers: What the map says of the receivers of some channels, by the channel's index.
        found: The diagnostics so far, which this adds to.

    Returns:
        The log, and whether a BER was read by the formula of an ideal receiver.

    Raises:
        InputError: If a BER is negative, or a channel's modulation or mode is in doubt.
    """
    tracks, reader = dict(log.tracks), _BerReader(link, names, receivers)
    far_end = [Place(len(link.elements) - 1, quantity) for quantity in PREFERENCE]
    for place, track in log.tracks.items():
        if place.quantity.endswith("_01nm_db"):
            wider_db = to_01nm_db(link.baud_gbd).astype(np.float32)
            tracks[place] = track._replace(values=track.values - wider_db)
    present = [place for place in far_end if place in tracks]
    for rank, place in enumerate(present):
        record, values = tracks[place]
        for better in present[:rank]:
            # A channel keeps to one counter, even where that is only a bound: two would disagree.
            read = ~np.isnan(log.tracks[better].values) & ~np.isnan(tracks[better].values).all(0)
            twice = holds_at(moment_ms[tracks[better].record], read, moment_ms[record])
            values = np.where(twice, np.nan, values)
        if place.quantity in ("ber", "q_db"):
            rates = values.astype(float) if place.quantity == "ber" else ber.ber_from_q_db(values)
            values = reader.gsnr_db(rates, log.source[record])
            if (bound := np.isinf(values)).any():
                message = (
                    f"{log.source[record[bound.any(1).argmax()]]}: a BER of 0, or one better than "
                    "the transceiver has back to back, says only that the GSNR is high. Left out "
                    f"{bound.sum():,} such reading(s)."
                )
                found.append(Diagnostic("only_bounds", message))
                values[bound] = np.nan
        tracks[place] = Track(record, values)
    return log._replace(tracks=tracks), reader.ideal


class _BerReader:
    """Turns each channel's BER into the GSNR at which `evaluate` gives that BER."""

    def __init__(self, link: Link, names: TelemetryMap, receivers: Mapping[int, DeviceEntry]):
        self.link, self.names, self.receivers = link, names, receivers
        self.modes = link.receiver.modes
        self.ideal = False
        """Whether any BER so far was read by a format's bare formula."""

    def gsnr_db(self, rates: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """The GSNR of each BER, (rows, channels). It is infinite where the BER is only a bound."""
        if (negative := (rates < 0).any(1)).any():
            raise InputError(
                f"{sources[negative.argmax()]}: a BER is negative. Give it as a ratio such as "
                "2.1e-4, or list this value under `no_signal` in a map file."
            )
        gsnr_db = np.full(rates.shape, np.nan, np.float32)
        for channel in np.flatnonzero(~np.isnan(rates).all(0)).tolist():
            rows = np.flatnonzero(~np.isnan(rates[:, channel]))
            distinct, inverse = np.unique(rates[rows, channel], return_inverse=True)
            where = f"{sources[rows[0]]}: the BER at {self.link.frequency_thz[channel]:g} THz"
            gsnr_db[rows, channel] = self._agreed_db(distinct, channel, where)[inverse]
        return gsnr_db

    def _agreed_db(self, rates: np.ndarray, channel: int, where: str) -> np.ndarray:
        """The GSNR of one channel's BER, on which all the modes that it may run must agree."""
        ways = self._conversions(channel, where)
        answers = [self._converted_db(rates, channel, way) for way in ways]
        known = [answer for answer in answers if answer is not None]
        if not known:
            raise InputError(
                f"{where} cannot be read without its modulation. State `modulation` under "
                "[channels] in the link, or at the top of a map file, as one of "
                f"{', '.join(ber.KNOWN_FORMATS)}."
            )
        if len(known) < len(ways) or not np.allclose(known, known[0][None], 0, _SAME_DB):
            titles = [self.modes[way.mode].title for way in ways if way.mode is not None]
            raise InputError(
                f"{where} stands for a different GSNR in each of the modes {', '.join(titles)}. "
                "State the "
                f'one that runs in a map file, as in `mode = "{titles[0]}"`.'
            )
        modes = [None if way.mode is None else self.modes[way.mode] for way in ways]
        self.ideal |= not any(mode and mode.max_ber for mode in modes)
        return known[0]

    def _conversions(self, channel: int, where: str) -> list[_Conversion]:
        """The modes that a channel may run, each with its format."""
        device, stated = self.receivers.get(channel), self.link.channels.modulation
        of_link = stated[channel] if isinstance(stated, tuple) else stated
        of_map = (device and device.modulation) or self.names.modulation
        title = (device and device.mode) or self.names.mode
        indices = range(len(self.modes))
        if title:
            fitting = [at for at in indices if self.modes[at].title.lower() == title.lower()]
            if not fitting:
                titles = [mode.title for mode in self.modes]
                advice = suggest(title, titles) if titles else "Add it to `modes` under [receiver]."
                raise InputError(
                    f"{where} is of the mode `{title}`, which the link lacks. {advice}"
                )
        else:
            fitting = [at for at in indices if self._budgets[at].fits[channel]]
            same = [at for at in fitting if self.modes[at].modulation in (None, of_map or of_link)]
            fitting = same if same or of_map else fitting
        fitting = [at for at in fitting if self._budgets[at].tolerates[channel]] or fitting
        formats: dict[int | None, Any] = {at: self.modes[at].modulation for at in fitting}
        ways = {at: own or of_map or of_link for at, own in (formats or {None: None}).items()}
        return [
            _Conversion(at, name if isinstance(name, str) and name in ber.KNOWN_FORMATS else None)
            for at, name in ways.items()
        ]

    def _converted_db(self, rates: np.ndarray, channel: int, way: _Conversion) -> np.ndarray | None:
        """The GSNR of one channel's BER, or None if neither a curve nor a format gives it."""
        if way.mode is None:
            return ber.snr_db_at(rates, way.modulation) if way.modulation else None
        mode, budget = self.modes[way.mode], self._budgets[way.mode]
        if curve := ber_curve(mode):
            snr_db = curve.osnr_db_at(rates) - to_01nm_db(self.link.baud_gbd[channel])
        elif way.modulation:
            snr_db = ber.snr_db_at(rates, way.modulation)
            if mode.max_ber:
                snr_db += budget.required_db[channel] - ber.snr_db_at(mode.max_ber, way.modulation)
        else:
            return None
        penalties_db = np.array([each[channel] for each in budget.penalties_db.values()])
        snr_db += penalties_db[np.isfinite(penalties_db)].sum() + self._power_db(mode, channel)
        noise = to_linear(-snr_db) - budget.own_noise[channel]
        with np.errstate(divide="ignore"):
            return np.where(np.isinf(snr_db), np.inf, -to_db(noise.clip(0)))

    def _power_db(self, mode: Mode, channel: int) -> float:
        """A mode's penalty for the power that the link as stated delivers."""
        if not mode.power_penalty:
            return 0.0
        return float(np.interp(self._received_dbm[channel], *mode.power_penalty.points()))

    @cached_property
    def _budgets(self) -> list[Budget]:
        return budgets(self.link)

    @cached_property
    def _received_dbm(self) -> np.ndarray:
        return np.asarray(propagate_given(self.link).received.signal_dbm)
