"""OpenConfig state, as RFC 7951 JSON or as gnmic prints it in its `event` and `json` formats.

All three hold the same tree. They differ in whether a leaf's path and the keys of its lists stand
in nested objects, in tags, or in a text.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import TIME_TYPE
from edfa_jax.errors import InputError
from edfa_jax.files.text import as_lines, spell_name
from edfa_jax.formats.cosmos import MAX_JSON_BYTES
from linkopt.telemetry.counters import Counters, Series
from linkopt.telemetry.signal_loss import FLOOR_DBM

_QUANTITIES = {
    "input-power": "input_dbm",
    "output-power": "output_dbm",
    "power": "channel_dbm",
    "osnr": "osnr_01nm_db",
    "esnr": "gsnr_db",
    "q-value": "q_db",
    "pre-fec-ber": "ber",
}
"""What each leaf holds. An amplifier's leaves go on with `-total`, `-c-band` or `-l-band`."""
_LEAF = re.compile(
    r"""
    (?:
        /amplifier/state/ (?P<amplifier>(?:in|out)put-power) - (?:total|(?P<band>[cl]-band))
      | /channel-monitor/channels/channel/state/ (?P<monitor>power)
      | /optical-channel/state/ (?P<optical>osnr|esnr|q-value|pre-fec-ber)
      | /logical-channels/channel/(?:otn|ethernet)/state/ (?P<logical>esnr|q-value|pre-fec-ber)
      | /optical-channel/(?:state|config)/ (?P<tuning>frequency)
      | /assignment/(?:state|config)/ (?P<assignment>optical-channel|logical-channel)
    )
    (?: / (?P<statistic>instant|avg|min|max) )? $
    """,
    re.VERBOSE,
)
_KEY = re.compile(
    r"(?:.*:)?(?:(?:amplifier|component|channel-monitor|channel)_)?"
    r"(name|index|lower-frequency|upper-frequency)"
)
"""The key of a list, as a member of an entry or as gnmic's tag."""
_KEY_IN_PATH = re.compile(r"\[([^=\]]+)=((?:\\.|[^\]\\])*)\]")
_MENTIONED = re.compile(r"put-power-|channel-monitor|optical-channel|logical-channels")
"""Text without any of these is not parsed."""
_BLANK = re.compile(r"[\s,]*")
_NO_TIME = np.datetime64("NaT").astype(np.int64).item()


class _Leaf(NamedTuple):
    """A leaf that is read: its group in `_LEAF`, its name, and any band and statistic."""

    kind: str
    name: str
    band: str
    statistic: str


class OpenConfigReader:
    """Collects the readings of several files, since one may hold the frequencies of another's.

    Args:
        splits_bands: Whether the link has an amplifier for each band.
    """

    def __init__(self, splits_bands: bool) -> None:
        self.splits_bands = splits_bands
        self.files: list[Counters] = []
        self.tuned_thz: dict[tuple[str, str], float] = {}
        """The first frequency of each optical channel, by device and component."""
        self.assigned: dict[tuple[str, str], str] = {}
        """Each logical channel's optical channel, or "" for a client's logical channel."""

    def read(self, content: bytes, path: Path) -> bool:
        """Take a JSON file, and return whether it held anything of OpenConfig's that is read."""
        if len(content) > MAX_JSON_BYTES:
            raise InputError(f"{path}: JSON files are limited to {MAX_JSON_BYTES // 10**6} MB.")
        if not _MENTIONED.search(text := as_lines(content, path).read()):
            return False
        series: dict[Series, int] = {}
        rows, now_thz, any_leaf, number = [], dict[tuple[str, str], float](), False, 0
        try:
            for number, message in enumerate(_messages(text, path), 1):
                device, moment_ms, leaves = _opened(message, spell_name(path.stem))
                for leaf, keys, value in leaves:
                    any_leaf = True
                    if own := self._series(device, leaf, keys, value, now_thz):
                        index = series.setdefault(own, len(series))
                        rows.append((index, number, moment_ms, _number(value)))
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise InputError(
                f"{path}, message {number}: this is not laid out as OpenConfig state or as gnmic's "
                "output. Check that it has the keys of its lists, and numbers for its frequencies."
            ) from None
        if rows:
            table = np.array(rows, "i4, i4, i8, f4")
            fields = table["f0"], table["f1"], table["f2"].astype(TIME_TYPE), table["f3"]
            self.files.append(Counters(f"{path}, message", list(series), *fields))
        return any_leaf

    def counters(self) -> list[Counters]:
        """The counters of all files, with each receiver's frequency and no reading twice."""
        brightest: dict[tuple[str, str, str], float] = {}
        for file in self.files:
            for index, value in pd.Series(file.value).groupby(file.series_index).max().items():
                series = file.series[index]
                key = series.device, series.component, series.counter
                brightest[key] = max(value, brightest.get(key, value))
        return [
            file.renamed([self._resolved(series, brightest) for series in file.series])
            for file in self.files
        ]

    def _series(
        self,
        device: str,
        leaf: _Leaf,
        keys: Mapping[str, Any],
        value: Any,
        now_thz: dict[tuple[str, str], float],
    ) -> Series | None:
        """The series of a reading. A frequency or an assignment is noted, and has none."""
        logical = leaf.kind in ("logical", "assignment")
        component = f"logical-channel-{keys['index']}" if logical else str(keys.get("name", ""))
        if leaf.kind == "tuning":
            now_thz[device, component] = float(value) / 1e6
            self.tuned_thz.setdefault((device, component), float(value) / 1e6)
            return None
        if leaf.kind == "assignment":
            optical = str(value) if leaf.name == "optical-channel" else ""
            self.assigned[device, component] = self.assigned.get((device, component)) or optical
            return None
        frequency_thz = now_thz.get((device, self.assigned.get((device, component), component)), 0)
        counter, width_ghz = leaf.name, 0.0
        if leaf.kind == "monitor":
            low_mhz, high_mhz = float(keys["lower-frequency"]), float(keys["upper-frequency"])
            frequency_thz, width_ghz = (low_mhz + high_mhz) / 2e6, (high_mhz - low_mhz) / 1e3
        elif leaf.kind == "amplifier":
            counter = f"{leaf.name}-{leaf.band or 'total'}"
        of_leaf = component, _QUANTITIES[leaf.name], leaf.band, width_ghz
        return Series(device, counter, leaf.statistic, frequency_thz, *of_leaf)

    def _resolved(
        self, series: Series, brightest: Mapping[tuple[str, str, str], float]
    ) -> Series | None:
        """A series as it is read, or None if another says the same, or it is a client port's."""
        device, component = series.device, series.component
        if series.quantity in ("input_dbm", "output_dbm"):
            port = series.counter.partition("-")[0]
            total, *bands = (
                brightest.get((device, component, f"{port}-power-{part}"), np.nan)
                for part in ("total", "c-band", "l-band")
            )
            by_band = np.isnan(total) or (self.splits_bands and np.min(bands) > FLOOR_DBM)
            return series if by_band == bool(series.band) else None
        if component.startswith("logical-channel-"):
            optical = [name for own, name in self.tuned_thz if own == device]
            if any(own == device for own, _ in self.assigned):
                component = self.assigned.get((device, component), "")
            elif len(optical) == 1:
                component = optical[0]
            if not component or (
                component != series.component and (device, component, series.counter) in brightest
            ):
                return None
        frequency_thz = series.frequency_thz or self.tuned_thz.get((device, component), 0.0)
        return series._replace(component=component, frequency_thz=frequency_thz)


def _messages(text: str, path: Path) -> Iterator[Any]:
    """The objects in one or more JSON documents, each of which may be a list of them."""

    def flat(node: Any) -> Iterator[Any]:
        yield from (x for item in node for x in flat(item)) if isinstance(node, list) else [node]

    decoder, at = json.JSONDecoder(), 0
    while (blank := _BLANK.match(text, at)) and blank.end() < len(text):
        try:
            document, at = decoder.raw_decode(text, blank.end())
        except ValueError as error:
            raise InputError(f"{path}: the JSON is cut short or damaged: {error}.") from None
        yield from flat(document)


def _opened(message: dict[str, Any], stem: str) -> tuple[str, int, Iterator[tuple[Any, ...]]]:
    """A message's device, its moment in ms, and its leaves. A file's name stands for its device."""
    tags = message.get("tags") or {}
    device = re.sub(r":\d+$", "", str(tags.get("source") or message.get("source") or stem))
    moment_ms = int(message.get("timestamp") or 0) // 10**6 or _NO_TIME
    if "updates" not in message:
        return device, moment_ms, _leaves(message.get("values", message), "", _keys(tags))
    leaves = (
        leaf
        for update in message["updates"]
        for value in (update.get("values") or {}).values()
        for leaf in _leaves(value, *_split(f"{message.get('prefix') or ''}/{update['Path']}"))
    )
    return device, moment_ms, leaves


def _leaves(node: Any, path: str, keys: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Each leaf that is read, at or below a path, with the keys of its lists and its value."""
    if isinstance(node, list):
        for entry in node:
            yield from _leaves(entry, path, keys)
    elif isinstance(node, dict):
        keys = {**_keys(node), **keys}  # An outer list's key comes before an inner one's.
        for name, child in node.items():
            below, own = _split(f"{path}/{name}")
            yield from _leaves(child, below, {**own, **keys} if own else keys)
    elif node is not None and (leaf := _leaf(path)):
        yield leaf, keys, node


def _keys(members: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of lists among an entry's members or an event's tags."""
    return {key[1]: value for name, value in members.items() if (key := _KEY.fullmatch(name))}


@lru_cache(maxsize=2**16)
def _split(path: str) -> tuple[str, dict[str, Any]]:
    """A path without the names of modules and without its keys, and those keys."""
    keys = _keys(dict(reversed(_KEY_IN_PATH.findall(path))))
    names = _KEY_IN_PATH.sub("", path).split("/")
    return "".join(f"/{name.rpartition(':')[2]}" for name in names if name), keys


@lru_cache(maxsize=2**16)
def _leaf(path: str) -> _Leaf | None:
    """What stands at a path, or None if that is not read."""
    if not (match := _LEAF.search(path)):
        return None
    kind, name = next(group for group in match.groupdict().items() if group[1])
    return _Leaf(kind, name, match["band"] or "", match["statistic"] or "instant")


def _number(value: Any) -> float:
    """A reading as `Counters.value` holds it."""
    try:
        return float(value)
    except ValueError:
        return np.inf
