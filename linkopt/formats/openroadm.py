"""Reading transceiver modes from the Open ROADM MSA's catalog of operational modes, which is JSON.

The catalog is not part of this package: the user names its file. docs/transceivers.md has a table
of what each of its keys becomes.
"""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError, located, warn
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import as_lines, read_bytes
from linkopt.spec.transceiver import Mode, Penalty

MAX_FILE_BYTES = 10 * 10**6
"""A bound on the parser's time. It is chosen at about 75 times the size of the 9.0 catalog."""
_MODES_KEY = "xponder-pluggable-openroadm-operational-mode"
_NAME_KEY = "openroadm-operational-mode-id"
_POWER = "power-dBm"
_PENALTY_KEYS = {
    "CD-ps/nm": "dispersion_penalty",
    "PMD-ps": "pmd_penalty",
    "PDL-dB": "pdl_penalty",
    _POWER: "power_penalty",
}
"""The kinds of penalty that are modeled, each with its key in a `Mode`."""
_MODULATIONS = {"dp-qpsk": "qpsk", "dp-qam8": "8qam", "dp-qam16": "16qam", "dp-qam64": "64qam"}
"""The formats that we know. The catalog does not say how its other, shaped ones are shaped."""

CatalogEntry = dict[str, Any]
"""One JSON object of the catalog."""


def read_openroadm_modes(path: PathLike, names: Sequence[str] | None = None) -> tuple[Mode, ...]:
    """Read transceiver modes from Open ROADM's catalog of operational modes.

    Penalties for dispersion, PMD, PDL and received power are read. A warning with the code
    `penalty_not_modeled` names any others, such as those for crosstalk at a colorless drop.

    Args:
        path: The catalog's JSON file.
        names: The modes to read, such as "OR-W-400G-oFEC-63.1Gbd". The default is all of them.

    Returns:
        The modes, in the order of `names` or else of the file, for a `Receiver`'s `modes`.

    Raises:
        InputError: If the file is not such a catalog, lacks one of the names, or states something
            impossible for one of these modes.
    """
    path = Path(path)
    entries = _entries(path)
    with located(str(path)):
        chosen = _chosen(entries, names)
    modes, unmodeled_db = [], defaultdict[str, float](float)
    for name in chosen:
        with located(f"{path}, mode `{name}`"):
            tables = _penalty_tables(entries[name])
            modes.append(_mode(name, entries[name], tables))
        for kind in sorted(tables.keys() - _PENALTY_KEYS.keys()):
            unmodeled_db[kind] = max(unmodeled_db[kind], *tables[kind].values())
    if listed := [f"`{kind}` (up to {db:g} dB)" for kind, db in unmodeled_db.items()]:
        warn(
            "penalty_not_modeled",
            f"{path}: margins leave out the catalog's penalties for {' and '.join(listed)}. If "
            "they apply to your receivers, add them to the receiver's `margin_db`.",
        )
    return tuple(modes)


def _entries(path: Path) -> dict[str, CatalogEntry]:
    """The catalog's entry for each transceiver mode, by the mode's name."""
    text = as_lines(read_bytes(path, MAX_FILE_BYTES), path).read()
    try:
        lists = list(_mode_lists(json.loads(text)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON: {error}.") from None
    entries: dict[str, CatalogEntry] = {}
    with located(str(path)):
        listed = [entry for found in lists for entry in _objects(found, _MODES_KEY)]
        if not listed:
            raise InputError(
                f"found no modes under a key `{_MODES_KEY}`. Give Open ROADM's catalog of "
                "operational modes."
            )
        for number, entry in enumerate(listed, 1):
            with located(f"mode {number}"):
                name = _text(entry, _NAME_KEY)
            if entries.setdefault(name, entry) != entry:
                raise InputError(f"two different modes are named `{name}`. Keep one.")
    return entries


def _mode_lists(value: Any) -> Iterator[Any]:
    """Every list of transceiver modes in a JSON document.

    The lists are looked for at any depth, so that the request around the catalog does not matter.
    """
    if isinstance(value, list):
        for item in value:
            yield from _mode_lists(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from [item] if _without_module(key) == _MODES_KEY else _mode_lists(item)


def _chosen(entries: dict[str, CatalogEntry], names: Sequence[str] | None) -> list[str]:
    """The catalog's own spelling of each name that the user gave, in any letter case."""
    if names is None:
        return list(entries)
    listed = [names] if isinstance(names, str) else names
    if (
        not isinstance(listed, Sequence)
        or not listed
        or not all(isinstance(n, str) for n in listed)
    ):
        raise InputError(
            f'name the modes in a list, such as ["{next(iter(entries))}"], not as '
            f"{reprlib.repr(names)}. Leave the list out to read them all."
        )
    spellings = {name.lower(): name for name in entries}
    chosen = []
    for name in listed:
        own = name if name in entries else spellings.get(name.strip().lower())
        if own is None:
            raise InputError(f"there is no mode `{name}`. Choose from: {', '.join(entries)}.")
        chosen.append(own)
    return list(dict.fromkeys(chosen))


def _mode(name: str, entry: CatalogEntry, tables: dict[str, dict[float, float]]) -> Mode:
    """One entry of the catalog as a `Mode`, with the penalty tables that were read from it.

    The catalog states a transmitter's range and out-of-band noise for each kind of ROADM that it
    may feed. The mode gets the strictest of these.
    """
    noises = _objects(entry.get("TX-OOB-osnr", []), "TX-OOB-osnr")
    ranges = _objects(entry.get("output-power-range", []), "output-power-range")
    values = {
        "name": name,
        "rate_gbps": _rate_gbps(name, entry),
        "baud_gbd": _number(entry, "baud-rate"),
        "modulation": _MODULATIONS.get(_without_module(str(entry.get("modulation-format")))),
        "roll_off": _optional_number(entry, "max-roll-off"),
        "required_osnr_db": _number(entry, "min-RX-osnr-tolerance"),
        "max_ber": _optional_number(entry, "prefec-ber-threshold"),
        "tx_osnr_db": _optional_number(entry, "min-TX-osnr"),
        "tx_out_of_band_osnr_db": min(
            _stated(noises, "min-OOB-osnr-multi-channel-value"), default=None
        ),
        "min_launch_dbm": max(_stated(ranges, "min-output-power"), default=None),
        "max_launch_dbm": min(_stated(ranges, "max-output-power"), default=None),
        "max_power_dbm": _optional_number(entry, "max-input-power"),
    }
    # The required OSNR holds down to this power. The table of penalties may go on below it.
    full_dbm = _optional_number(entry, "min-input-power-at-RX-osnr")
    power = ({} if full_dbm is None else {full_dbm: 0.0}) | tables.get(_POWER, {})
    values["min_power_dbm"] = min(power, default=None)
    tables = tables | {_POWER: power if any(power.values()) else {}}
    for kind, key in _PENALTY_KEYS.items():
        if points := sorted(tables.get(kind, {}).items()):
            at, penalty_db = zip(*points, strict=True)
            with located(f"the penalties for `{kind}`"):
                values[key] = Penalty(at=at, penalty_db=penalty_db)
    return Mode(**{key: value for key, value in values.items() if value is not None})


def _rate_gbps(name: str, entry: CatalogEntry) -> float:
    """The payload's rate, from an identity such as `R400G-otsi`, or else from the mode's name.

    The catalog's `line-rate` is not used, since it counts overhead.
    """
    identity = _without_module(str(entry.get("payload-rate-identity", "")))
    found = re.match(r"R(\d{1,6})G\b", identity) or re.search(r"-(\d{1,6})G\b", name)
    if not found:
        raise InputError("found no data rate. Add a `payload-rate-identity`, such as `R400G-otsi`.")
    return float(found[1])


def _penalty_tables(entry: CatalogEntry) -> dict[str, dict[float, float]]:
    """For each kind of penalty that a mode states, the penalty in dB at each boundary."""
    tables: dict[str, dict[float, float]] = {}
    for number, row in enumerate(_objects(entry.get("penalties", []), "penalties"), 1):
        with located(f"penalty {number}"):
            kind = _without_module(_text(row, "parameter-and-unit"))
            boundary, penalty_db = _number(row, "up-to-boundary"), _number(row, "penalty-value")
            if tables.setdefault(kind, {}).setdefault(boundary, penalty_db) != penalty_db:
                raise InputError(f"`{kind}` has two penalties at {boundary:g}. Keep one.")
    return tables


def _objects(value: Any, key: str) -> list[CatalogEntry]:
    """The value of `key` as a list of JSON objects. A lone object counts as a list of one."""
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in listed):
        raise InputError(f"`{key}` should be a list of objects, but is {reprlib.repr(value)}.")
    return listed


def _text(entry: CatalogEntry, key: str) -> str:
    """The text that an entry must state under `key`."""
    value = entry.get(key)
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"`{key}` is missing, or is not text. Add it.")
    return value.strip()


def _number(entry: CatalogEntry, key: str) -> float:
    """The number that an entry must state under `key`. YANG's JSON puts decimals in quotes."""
    if key not in entry:
        raise InputError(f"`{key}` is missing. Add it.")
    value = entry[key]
    with suppress(ValueError):
        if abs(number := float(str(value))) < float("inf"):
            return number
    raise InputError(
        f"`{key}` is {reprlib.repr(value)}. Write a number with a decimal point, and no unit."
    )


def _optional_number(entry: CatalogEntry, key: str) -> float | None:
    """The number that an entry states under `key`, or None if it has no such key."""
    return _number(entry, key) if key in entry else None


def _stated(entries: list[CatalogEntry], key: str) -> list[float]:
    """The number under `key` in each of the entries that state one."""
    return [_number(entry, key) for entry in entries if key in entry]


def _without_module(name: str) -> str:
    """A key or an identity without the YANG module that may stand before it, as in `module:key`."""
    return name.rpartition(":")[2]
