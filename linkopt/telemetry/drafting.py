"""`draft_map`: the text of a map file for a link and an export, for the user to check."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomlkit

from edfa_jax.files.text import read_bytes
from edfa_jax.formats.reading import JSON_START, flatten, list_files
from edfa_jax.formats.rows import TableRows, frame_rows, parse_number
from edfa_jax.formats.sheet import read_blocks
from linkopt.cascade.link import Link
from linkopt.physics.ber import KNOWN_FORMATS
from linkopt.telemetry import guesses
from linkopt.telemetry.counters import Counters, Series
from linkopt.telemetry.guesses import Guess
from linkopt.telemetry.long_table import usual_columns
from linkopt.telemetry.mapping import IGNORE, POWERS, TOTALS, TelemetryMap, look_up
from linkopt.telemetry.places import END, START, DeviceFinder, named_elements
from linkopt.telemetry.sources import is_wide, other_tables, read_sources

SETTLE = "SETTLE"
"""Marks each line of a draft that the user must check."""
_LEAST_FOR_PATTERN = 3
"""So many receivers whose names begin alike are written as one pattern."""
_HEAD = f"""\
# A draft of the map for `linkopt calibrate --map`. Check each line that says {SETTLE}.
# Names may hold the wildcards * and ?. "ignore" leaves a device or a counter out."""
_MONITOR = """
# State what you know of a monitor's level:
# [[monitor]]
# element = "receiver"      # an element's name, "launch" or "receiver"
# tap_db = 0                # how much too low it reads
# accuracy_db = 0.5         # the standard deviation of its fixed error"""


class _Seen(NamedTuple):
    """A series in the files, with its middle value."""

    series: Series
    median: float


def draft_map(link: Link, *sources: Any) -> str:
    """Draft the map file by which `calibrate` reads a management system's export.

    Columns, counters and devices are guessed from their names and values. Each line that needs a
    decision has a comment that begins with SETTLE, and is commented out if there is no guess.

    Args:
        link: The line that the files are of.
        *sources: Files, folders or DataFrames, as `calibrate` takes them.

    Returns:
        The map, as the text of a TOML file.

    Raises:
        InputError: If a source cannot be read as a table or as OpenConfig state.

    Example:
        >>> from linkopt import Amplifier, Channels, Link, draft_map
        >>> link = Link(Channels(frequency_thz=[193.1]), [Amplifier(name="amp1", gain_db=20)])
        >>> log = pd.DataFrame({"node": ["EDFA-1"], "counter": ["OPT-IN-AVG"], "value": [-19.5]})
        >>> '"OPT-IN-AVG" = "input_dbm"' in draft_map(link, log)
        True
    """
    sources = tuple(flatten(sources))
    columns, where = dict[str, str](), dict[str, Guess]()
    if (block := next(_first_blocks(sources), None)) is not None:
        guessed = guesses.guess_columns(block)
        where = guesses.guess_where(link, block, guessed)
        usual = usual_columns(block, TelemetryMap())
        columns = {role: column for role, column in guessed.items() if not usual[role]}
    names = TelemetryMap(columns=columns, where={key: x.value for key, x in where.items()})
    files = read_sources(link, sources, names, None)[1]
    seen = [each for file in files for each in _seen(file)]
    counters = _counters(seen)
    quantities = {name: guess.value for name, guess in counters.items()}
    sections = {
        "columns": {role: Guess(name, "guessed from its cells") for role, name in columns.items()},
        "where": where,
        "devices": _devices(link, files, seen, quantities),
        "counters": counters,
    }
    lines = [_HEAD, *_receiver_lines(link, set(quantities.values()))]
    for title, entries in sections.items():
        lines += [f"\n[{title}]"] * bool(entries) + [_line(*entry) for entry in entries.items()]
    return "\n".join([*lines, _MONITOR, ""])


def _first_blocks(sources: Iterable[Any]) -> Iterator[TableRows]:
    """The first rows of each table that is not a wide one, whatever its headers are."""
    for source in sources:
        if isinstance(source, pd.DataFrame):
            yield from other_tables(frame_rows(source, "DataFrame"), TelemetryMap())
        for path in list_files([source]) if isinstance(source, str | os.PathLike) else ():
            content = read_bytes(path)
            if not JSON_START.match(content) and not is_wide((content, path)):
                yield from other_tables((content, path), TelemetryMap())
                yield from read_blocks(content, path, _is_word, least_marks=3)


def _is_word(cell: str) -> bool:
    """Whether a cell is text, as those of any header are."""
    return parse_number(cell) == np.inf


def _seen(file: Counters) -> Iterator[_Seen]:
    """The series of a file that hold any number."""
    finite = np.isfinite(file.value)
    medians = pd.Series(file.value[finite]).groupby(file.series_index[finite]).median()
    return (_Seen(file.series[index], median) for index, median in medians.items())


def _counters(seen: Sequence[_Seen]) -> dict[str, Guess]:
    """What each counter may hold."""
    found, unmapped = {}, TelemetryMap()
    by_name = _grouped((each.series.counter, each) for each in seen)
    for name, own in by_name.items():
        if known := own[0].series.quantity or unmapped.counter(name).quantity:
            found[name] = Guess(known)
            continue
        quantity = guesses.guess_quantity(name, all(x.series.frequency_thz for x in own))
        doubts = {
            IGNORE: f"it reads about {np.median([x.median for x in own]):.3g}; is it of no use?",
            "osnr_01nm_db": 'if it is in the signal\'s bandwidth and not in 0.1 nm, say "osnr_db"',
            "gsnr_db": 'if it is in 0.1 nm and not in the signal\'s bandwidth, say "gsnr_01nm_db"',
            "total_out_dbm": 'for an element\'s own port, say "input_dbm" or "output_dbm"',
        }
        found[name] = Guess(quantity, doubts.get(quantity, ""))
    receivers = {x.series.spellings[0] for x in seen if _is_ratio(found[x.series.counter].value)}
    for name, own in by_name.items():
        guessed_power = found[name].value in (*TOTALS, "channel_dbm") and found[name].value != name
        if guessed_power and all(x.series.spellings[0] in receivers for x in own):
            found[name] = Guess(IGNORE, "a transceiver's own power, behind unknown losses")
    return found


def _devices(
    link: Link, files: Sequence[Counters], seen: Sequence[_Seen], quantities: Mapping[str, str]
) -> dict[str, Guess]:
    """Where each device may sit."""
    finder, found = DeviceFinder(link, files, TelemetryMap()), dict[str, Guess]()
    read = [each for each in seen if quantities[each.series.counter] != IGNORE]
    by_name = _grouped((each.series.spellings[0], each) for each in read)
    receivers, amplifiers = {}, []
    for name, own in by_name.items():
        kinds = [quantities[each.series.counter] for each in own]
        entry = finder.entry(own[0].series, kinds[0])
        if entry and (placed := named_elements(link, entry.element)):
            found[name] = Guess(guesses.element_name(link, placed[0]))
        elif any(map(_is_ratio, kinds)):
            receivers[name] = own
        elif entry:
            found[name] = Guess(entry.element)
        elif set(kinds) <= set(TOTALS):
            amplifiers.append(name)
        elif (named := guesses.guess_named(link, name)).value:
            found[name] = named
        else:
            doubt = f'does it read the "{START}", after an element, or at the "{END}"?'
            found[name] = Guess(guesses.guess_end(name), doubt)
    taken = [
        x.value
        for name, x in found.items()
        if quantities[by_name[name][0].series.counter] in TOTALS
    ]
    found |= guesses.guess_amplifiers(link, amplifiers, taken)
    found |= _as_pattern(_receivers(link, receivers, quantities), by_name)
    return {name: guess for name, guess in found.items() if name}


def _receivers(
    link: Link, receivers: Mapping[str, Sequence[_Seen]], quantities: Mapping[str, str]
) -> dict[str, Guess]:
    """The transceivers at the far end. Of several on one channel, it is the one that does worst."""

    def rank(name: str) -> tuple[int, float]:
        ratios = [x for x in receivers[name] if _is_ratio(quantities[x.series.counter])]
        first = min(ratios, key=lambda x: x.series.counter)
        quality = -first.median if quantities[first.series.counter] == "ber" else first.median
        return (END, "", START).index(guesses.guess_end(name)), quality

    found, holder = {}, dict[float, str]()
    for name in sorted(receivers, key=rank):
        channels_thz = {each.series.frequency_thz for each in receivers[name]}
        if channels_thz == {0} and len(link.frequency_thz) > 1:
            doubt = f'give its channel, as in {{ element = "{END}", frequency_thz = 193.1 }}'
            found[name] = Guess("", doubt)
        elif rival := next((holder[thz] for thz in channels_thz if thz in holder), None):
            found[name] = Guess(IGNORE, f"it has the channel of {rival}; which ends this line?")
        else:
            found[name] = Guess(END)
            holder |= dict.fromkeys(channels_thz, name)
    return {name: found[name] for name in receivers}


def _as_pattern(receivers: dict[str, Guess], devices: Iterable[str]) -> dict[str, Guess]:
    """The receivers, with those that differ only in a last number as one pattern."""
    found = {}
    stems = _grouped((re.sub(r"\d+$", "*", name), name) for name in receivers)
    for pattern, names in stems.items():
        values = {receivers[name].value for name in names}
        fitting = [name for name in devices if look_up({pattern: True}, name)]
        if len(values) == 1 and all(values) and _LEAST_FOR_PATTERN <= len(names) == len(fitting):
            found[pattern] = receivers[names[0]]
        else:
            found |= {name: receivers[name] for name in names}
    return found


def _receiver_lines(link: Link, quantities: set[str]) -> list[str]:
    """The question of how a BER is read, unless the link settles that."""
    modes = link.receiver.modes
    if not quantities & {"ber", "q_db"}:
        return []
    if len(modes) > 1:
        titles = ", ".join(mode.title for mode in modes)
        return ["", _line("mode", Guess("", f"which of these modes gave the BER: {titles}?"))]
    if set(link.formats) <= set(KNOWN_FORMATS) or any(mode.back_to_back for mode in modes):
        return []
    doubt = f"which format gave the BER: {', '.join(KNOWN_FORMATS)}?"
    return ["", _line("modulation", Guess("", doubt))]


def _line(name: str, guess: Guess) -> str:
    """One line of the map. It is a comment if there is no guess."""
    key = name if re.fullmatch("[a-z_]+", name) else tomlkit.string(name).as_string()
    line = f"{'# ' * (not guess.value)}{key} = {tomlkit.string(guess.value).as_string()}"
    doubt = "".join(letter if letter.isprintable() else " " for letter in guess.doubt)
    return f"{line:27} # {SETTLE}: {doubt}" if doubt else line


def _is_ratio(quantity: str) -> bool:
    """Whether a quantity is one that a receiver reads."""
    return quantity not in (*POWERS, IGNORE)


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    """The values that share each key."""
    groups: dict[str, list[Any]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
