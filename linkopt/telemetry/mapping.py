"""The map file: what an export's columns, devices and counters are, and what is known of monitors.

docs/telemetry.md describes every key.
"""

import fnmatch
import os
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import PlainValidator, model_validator

from edfa_jax.errors import InputError, located, suggest
from edfa_jax.files.text import as_lines, read_bytes
from edfa_jax.formats.rows import column_name
from linkopt.physics.ber import KNOWN_FORMATS
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ
from linkopt.spec.records import StrictRecord, number, numbers, record, records

MAX_MAP_BYTES = 10**6
"""A judgment: room for thousands of names, and a bound on the parser's time."""
IGNORE = "ignore"
"""What a map says of a device or a counter that is not to be read."""
TOTALS = ("input_dbm", "output_dbm", "total_out_dbm")
POWERS = (*TOTALS, "launch_dbm", "channel_dbm")
QUANTITIES = (*POWERS, "osnr_db", "gsnr_db", "osnr_01nm_db", "gsnr_01nm_db", "ber", "q_db")
"""All that a counter can hold."""
STATISTICS = {
    "avg": r"avg|ave|average|mean",
    "instant": r"inst|instant|instantaneous|cur|current|last|actual",
    "min": r"min|minimum|low|lowest",
    "max": r"max|maximum|high|highest",
}
"""What a value may be of its interval, and how exports spell that."""
_LAST_STATISTIC = re.compile(f"_({'|'.join(STATISTICS.values())})$")
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])_(?=[a-z])")
"""What tells `Input Power` from `InputPower`."""
spelt = lru_cache(maxsize=2**16)(column_name)
"""One spelling for a name, by which names are compared."""


def _choice(*known: str) -> Any:
    """The check of a field that holds one of some words, in any letter case, or is empty."""

    def check(value: Any) -> str:
        if (word := str(value).lower()) not in ("", *known):
            raise ValueError(f"`{value}` is not known. {suggest(word, known)}")
        return word

    return PlainValidator(check)


def _name(value: Any) -> str:
    """A name, which a number may stand for."""
    if not isinstance(value, str | int | float):
        raise ValueError(f"expected a name in quotes, but found {value!r}.")
    return str(value)


def _names(value: Any) -> tuple[str, ...]:
    """One name, or a list of them."""
    return tuple(map(_name, value if isinstance(value, tuple | list) else (value,)))


def _table(entry: Any) -> Any:
    """The check of a field that holds a table by name, whose values `entry` checks and converts."""

    def check(table: Any) -> dict[str, Any]:
        if not isinstance(table, Mapping):
            raise ValueError('expected a table, with lines such as "name" = "value".')
        entries = {}
        for name, value in table.items():
            with located(f"`{name}`"):
                entries[_name(name)] = entry(value)
        return entries

    return PlainValidator(check)


def _entry(kind: type[StrictRecord], key: str) -> Any:
    """A function that makes a record from a table of its keys, or from the value of `key` alone."""
    return lambda value: (
        value
        if isinstance(value, kind)
        else kind(**(value if isinstance(value, dict) else {key: value}))
    )


_Entry = TypeVar("_Entry")
_Name = Annotated[str, PlainValidator(_name)]
_Names = Annotated[tuple[str, ...], PlainValidator(_names)]
_Format = Annotated[str, _choice(*KNOWN_FORMATS)]


class ColumnNames(StrictRecord):
    """The headers of a long table's columns. One that is left out is found by its usual names.

    Attributes:
        time: When a row was read. A list of two names the date and the time of day.
        device: What read it. The cells of several columns are joined by a space.
        counter: What was read. A table that has a column for each counter has none.
        value: The reading.
        frequency: The channel, in THz, GHz, MHz, Hz or nm.
        statistic: Whether the value is an average, an instant, a minimum or a maximum.
    """

    time: _Names = ()
    device: _Names = ()
    counter: _Names = ()
    value: _Names = ()
    frequency: _Names = ()
    statistic: _Names = ()


class DeviceEntry(StrictRecord):
    """Where a device sits.

    Attributes:
        element: An element's name or number, "launch", "receiver" or "ignore".
        frequency_thz: Its channel, for rows that state none.
        modulation: The format by which its BER is read.
        mode: The name of the link's mode by which its BER is read.
    """

    element: _Name
    frequency_thz: Annotated[float | None, number(LOWEST_THZ, HIGHEST_THZ)] = None
    modulation: _Format = ""
    mode: _Name = ""


class CounterEntry(StrictRecord):
    """What a counter holds.

    Attributes:
        quantity: A quantity of the long table, such as "input_dbm" or "ber", or "ignore".
        statistic: "avg", "instant", "min" or "max", if neither its name nor a column says so.
    """

    quantity: Annotated[str, _choice(*QUANTITIES, IGNORE)]
    statistic: Annotated[str, _choice(*STATISTICS)] = ""


class MonitorEntry(StrictRecord):
    """What is known of the monitors at one place.

    Attributes:
        element: An element's name or number, a pattern of names, "launch" or "receiver". Left out,
            it is the far end.
        quantity: What the monitor reads. Left out, the entry holds for every power read there.
        tap_db: How many dB too low the monitor reads, as it does behind a tap. It is 0 if it reads
            the line's own level.
        accuracy_db: The standard deviation of its fixed error.
    """

    element: _Name = ""
    quantity: Annotated[str, _choice(*QUANTITIES)] = ""
    tap_db: Annotated[float | None, number(-60, 60)] = None
    accuracy_db: Annotated[float | None, number(0, 10)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse an entry that says nothing, and a tap on a ratio."""
        if self.tap_db is None and self.accuracy_db is None:
            raise ValueError("state `tap_db`, `accuracy_db` or both.")
        if self.tap_db and self.quantity not in ("", *POWERS):
            raise ValueError(f"a tap does not change `{self.quantity}`. Remove `tap_db`.")
        return self


class TelemetryMap(StrictRecord):
    """How to read a management system's export, and what is known of the line's monitors.

    It has the keys of a map file, which docs/telemetry.md describes. Names match in any letter
    case, and may hold the wildcards `*` and `?`. A whole name comes before a pattern, and an
    earlier pattern before a later one.

    Attributes:
        modulation: The format by which a BER is read: "qpsk", "8qam", "16qam" or "64qam".
        mode: The name of the link's mode by which a BER is read.
        no_signal: Further values that stand for a loss of signal.
        other_channels: "ignore" leaves out the powers of lit channels that the link lacks.
        columns: The headers of a long table's `time`, `device`, `counter`, `value`, `frequency`
            and `statistic`, where these are not found by their usual names.
        where: For some columns of a long table, the value or values of the rows to read.
        devices: For each device, an element's name or number, "launch", "receiver" or "ignore".
            A dictionary gives that as `element`, with `frequency_thz`, `modulation` or `mode`.
        counters: For each counter, its quantity, such as "input_dbm", or "ignore". A dictionary
            gives that as `quantity`, with a `statistic`.
        monitor: A list of dictionaries, each with an `element`, perhaps a `quantity`, and that
            monitor's `tap_db`, `accuracy_db` or both.

    Raises:
        InputError: If a key or a quantity is unknown, or a value is out of range.

    Example:
        >>> names = TelemetryMap(
        ...     devices={"trxZ-*": "receiver"},
        ...     counters={"PRE-FEC-BER": "ber"},
        ...     monitor=[{"element": "amp1", "tap_db": 20}],
        ... )
        >>> names.device("trxZ-4").element
        'receiver'
    """

    modulation: _Format = ""
    mode: _Name = ""
    no_signal: Annotated[tuple[float, ...], numbers(-1e30, 1e30)] = ()
    other_channels: Literal["refuse", "ignore"] = "refuse"
    columns: Annotated[ColumnNames, record(ColumnNames)] = ColumnNames()
    where: Annotated[Mapping[str, tuple[str, ...]], _table(_names)] = {}
    devices: Annotated[Mapping[str, DeviceEntry], _table(_entry(DeviceEntry, "element"))] = {}
    counters: Annotated[Mapping[str, CounterEntry], _table(_entry(CounterEntry, "quantity"))] = {}
    monitor: Annotated[tuple[MonitorEntry, ...], records(MonitorEntry)] = ()

    def device(self, *spellings: str, known: bool = False) -> DeviceEntry | None:
        """Where the map puts a device, or None if it does not say.

        Args:
            *spellings: The names that the device goes by.
            known: Whether the link knows the device by its name. `*` alone then does not cover it.
        """
        devices = {key: x for key, x in self.devices.items() if not (known and key == "*")}
        return look_up(devices, *spellings)

    def counter(self, name: str, standard: str = "") -> CounterEntry:
        """What a counter holds. Its `quantity` is empty if neither the map nor its name says.

        Args:
            name: The counter's name.
            standard: The quantity that its format gives it. No pattern covers such a counter, nor
                one that is named after a quantity.
        """
        bare = _LAST_STATISTIC.sub("", spelt(name))
        known = standard or (bare if bare in QUANTITIES else "")
        counters = {key: x for key, x in self.counters.items() if not (known and is_pattern(key))}
        entry = look_up(counters, name, bare) or CounterEntry(quantity=known)
        return entry.replace(statistic=entry.statistic or statistic_in(name))


MapLike = TelemetryMap | Mapping[str, Any] | str | os.PathLike[str] | None
"""A map, a dictionary of its keys, the path of its file, or none."""


def load_map(source: MapLike) -> TelemetryMap:
    """The map that a file or a dictionary states. Raises `InputError` if it is not valid."""
    if isinstance(source, TelemetryMap):
        return source
    if source is None or isinstance(source, Mapping):
        return TelemetryMap(**source or {})
    text = as_lines(read_bytes(Path(source), MAX_MAP_BYTES), Path(source)).read()
    with located(str(source)):
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            hint = 'Put names in quotes, as in "trxZ-*" = "receiver".'
            raise InputError(f"this is not valid TOML: {error}. {hint}") from None
        return TelemetryMap(**{key.lower(): value for key, value in document.items()})


def look_up(table: Mapping[str, _Entry], *spellings: str) -> _Entry | None:
    """The entry under one of these names, or else under the first pattern that fits one."""
    keys = {spelt(key): entry for key, entry in table.items()}
    names = [spelt(name) for name in spellings]
    joined = {_BETWEEN_WORDS.sub("", key): entry for key, entry in keys.items()} | keys
    plain = (*names, *(_BETWEEN_WORDS.sub("", name) for name in names))
    whole = (joined[name] for name in plain if name in joined)
    patterns = filter(is_pattern, keys)
    fitting = (keys[key] for key in patterns if fnmatch.filter(names, key))
    return next(whole, None) or next(fitting, None)


def is_pattern(name: str) -> bool:
    """Whether a name has wildcards."""
    return "*" in name or "?" in name


def statistic_in(name: str) -> str:
    """The last of `STATISTICS` that a name such as `OPT-IN-AVG` or `rxPowerMax` holds, or ""."""
    name = re.sub(r"(?i)(\d|(?<!\d)15[ _-])min", " ", name)  # As in 15min, an interval.
    # Headers come in lower case, where a statistic may end a word, as in `rxpowermax`.
    for word in reversed(words_in(re.sub(r"(avg|min|max)$", r" \1", name))):
        for statistic, spelling in STATISTICS.items():
            if re.fullmatch(spelling, word):
                return statistic
    return ""


def words_in(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: `preFecBer-15` has pre, fec, ber and 15."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
