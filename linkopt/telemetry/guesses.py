"""Guesses at what an export's columns, counters and devices are, for the draft of a map."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edfa_jax.errors import InputError
from edfa_jax.formats.rows import TableRows
from edfa_jax.formats.times.cells import read_times, time_cells
from edfa_jax.formats.times.columns import is_time_column
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier
from linkopt.telemetry.counters import to_thz
from linkopt.telemetry.long_table import usual_columns
from linkopt.telemetry.mapping import IGNORE, TelemetryMap, statistic_in, words_in
from linkopt.telemetry.places import END, START, channel_indices, named_elements

_QUANTITY_WORDS = {
    IGNORE: r"post|uncorr|\bosc\b|pump|laser|bias|temp|thresh|target|reflect|margin|alarm|count",
    "ber": r"(\b|fec)ber",
    "q_db": r"\bq(\b|val|fac)",
    "osnr_01nm_db": r"osnr",
    "gsnr_db": r"snr",
    "launch_dbm": r"launch",
    "input_dbm": r"input|\b(p?in|rx|opr)\b|receiv|(rx|\bin)p(ow|wr)|(power|pwr)(in|rx)",
    "output_dbm": r"output|\b(p?out|tx|opt)\b|transmit|(tx|out)p(ow|wr)|(power|pwr)(out|tx)",
    "total_out_dbm": r"power|pwr|dbm|level",
}
"""What counters of each quantity are called. The first that fits is taken."""
_END_WORDS = {
    START: {"a", "tx", "add", "launch", "near", "head", "src", "source", "start"},
    END: {"z", "b", "rx", "drop", "receiver", "far", "tail", "dst", "dest", "end"},
}
_MOST_CHOICES = 50
"""A column with more different values does not say which line a row is of. A judgment."""
_SAMPLE_ROWS = 200
"""So many rows show whether a column holds times."""


class Guess(NamedTuple):
    """A value for a map, or "" for none, and what the user must settle about it, if anything."""

    value: str
    doubt: str = ""


def guess_quantity(counter: str, per_channel: bool) -> str:
    """What a counter of this name may hold, or `IGNORE`."""
    text = " ".join(words_in(counter))
    fitting = (key for key, words in _QUANTITY_WORDS.items() if re.search(words, text))
    quantity = next(fitting, IGNORE)
    is_power = quantity in ("input_dbm", "output_dbm", "total_out_dbm")
    return "channel_dbm" if is_power and per_channel else quantity


def guess_end(device: str) -> str:
    """`START` or `END`, if a name such as `ocmA` or `trxZ-4` suggests one, or else ""."""
    ends = [end for end, words in _END_WORDS.items() if words & set(words_in(device))]
    return ends[0] if len(ends) == 1 else ""


def guess_named(link: Link, device: str) -> Guess:
    """The element whose name is part of a device's, as `ila1` is of `Paris/ILA-1/line`."""
    text = f" {' '.join(words_in(device))} "
    names = [x.name for x in link.elements if x.name and f" {' '.join(words_in(x.name))} " in text]
    return Guess(max(names, key=len), "guessed from its name") if names else Guess("")


def guess_amplifiers(link: Link, devices: Sequence[str], placed: Sequence[str]) -> dict[str, Guess]:
    """The amplifier that each device may be: by its name, or else by the order of the names.

    `placed` names the elements that other devices are already known to be.
    """
    guesses = {device: guess_named(link, device) for device in devices}
    taken = {*placed, *(guess.value for guess in guesses.values())}
    free = [
        element_name(link, at)
        for at, element in enumerate(link.elements)
        if isinstance(element, Amplifier) and element_name(link, at) not in taken
    ]
    rest = [device for device in devices if not guesses[device].value]
    if len(rest) != len(free):
        return guesses | dict.fromkeys(rest, Guess("", 'which element is it, or "ignore"?'))
    rest.sort(key=lambda name: [word.zfill(20) for word in words_in(name)])
    doubt = "guessed from the order of the names"
    return guesses | {device: Guess(name, doubt) for device, name in zip(rest, free, strict=True)}


def element_name(link: Link, index: int) -> str:
    """What a map calls an element: its name if no other has it, or else its number."""
    name = link.elements[index].name
    return name if named_elements(link, name) == [index] else str(index + 1)


def guess_columns(block: TableRows) -> dict[str, str]:
    """The column that plays each part, by its header or else by its cells."""
    found = {role: own[0] for role, own in usual_columns(block, TelemetryMap()).items() if own}
    if not any(map(is_time_column, block.frame)):
        times = [column for column in block.frame if _holds_times(block, column)]
        found |= {"time": times[0]} if times else {}
    free = [c for c in block.frame if c not in found.values() and not is_time_column(c)]
    values = dict(zip(free, block.parsed(free).T, strict=True))
    numbers = {c: x[np.isfinite(x)] for c, x in values.items() if np.isfinite(x).any()}
    texts = {c: set(block.texts(c)) - {""} for c in free if c not in numbers}

    def take(role: str, scores: dict[str, float]) -> None:
        scores = {c: score for c, score in scores.items() if score and c not in found.values()}
        if scores and role not in found:
            found[role] = max(scores, key=scores.__getitem__)

    take("frequency", {c: not np.isnan(to_thz(x)).any() for c, x in numbers.items()})
    known = {c: sum(guess_quantity(x, False) != IGNORE for x in own) for c, own in texts.items()}
    take("counter", {c: count / len(texts[c]) for c, count in known.items() if count})
    take("statistic", {c: bool(x) and all(map(statistic_in, x)) for c, x in texts.items()})
    take("device", {c: len(own) for c, own in texts.items()})
    if "counter" in found and not any(map(statistic_in, numbers)):
        take("value", {c: len(np.unique(x)) for c, x in numbers.items()})
    return found


def _holds_times(block: TableRows, column: str) -> bool:
    """Whether a column's first cells are dates or Unix times."""
    frame = block.frame[[column]].dropna().head(_SAMPLE_ROWS).set_axis(["time"], axis=1)
    rows = TableRows(block.name, frame, np.ones(len(frame)))
    try:
        return len(read_times(time_cells(rows), rows.sources)) > 0
    except InputError:
        return False


def guess_where(link: Link, block: TableRows, columns: dict[str, str]) -> dict[str, Guess]:
    """Filters that leave one value for each reading, on the link's channels, and lose none."""
    roles = {role: block.texts(column) for role, column in columns.items() if role != "value"}
    keys = pd.DataFrame({"time": time_cells(block)["text"].to_numpy(), **roles})
    useful = np.ones(len(keys), bool)
    if "frequency" in columns:
        frequency_thz = to_thz(block.parsed([columns["frequency"]])[:, 0])
        useful = np.isnan(frequency_thz) | (channel_indices(link, frequency_thz) >= 0)
    if {"counter", "device", "frequency"} <= columns.keys():  # A channel has only one receiver.
        of_receivers = [x for x in set(keys.counter) if "dbm" not in guess_quantity(x, False)]
        keys.loc[keys.counter.isin(of_receivers) & (keys.frequency != ""), "device"] = ""
    reading = keys.groupby(list(keys)).ngroup().to_numpy()
    series = keys.assign(time="").groupby(list(keys)).ngroup().to_numpy()

    def rows_per_reading(rows: np.ndarray) -> float:
        whole = len(np.unique(series[rows & useful])) == len(np.unique(series[useful]))
        return rows.sum() / len(np.unique(reading[rows & useful])) if whole else np.inf

    where, kept = {}, np.ones(len(keys), bool)
    spare = [c for c in block.frame if c not in columns.values() and not is_time_column(c)]
    if "counter" not in columns:
        spare = [c for c in spare if not np.isfinite(block.parsed([c])).any()]
    for column in spare if useful.any() else ():
        codes, choices = pd.factorize(block.texts(column))
        if len(choices) > _MOST_CHOICES:
            continue
        excess = {x: rows_per_reading(kept & (codes == at)) for at, x in enumerate(choices) if x}
        # Each line or direction that is filtered out takes a good share of the rows with it.
        fitting = [
            x for x in excess if excess[x] < rows_per_reading(kept) * (1 - 1 / _MOST_CHOICES)
        ]
        if fitting:
            choice = min(fitting, key=lambda x: (guess_end(x) != END, excess[x]))
            others = ", ".join(x.removesuffix(".0") for x in excess if x != choice)
            doubt = f"the rows are of several lines or directions; the others have {others}"
            where[column] = Guess(choice.removesuffix(".0"), doubt)
            kept &= choices[codes] == choice
    return where
