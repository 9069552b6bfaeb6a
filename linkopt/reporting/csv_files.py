"""A result as CSV tables: the launch, the settings to apply, and the light along the line."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from edfa_jax.files.output import spreadsheet_text, to_csv
from linkopt.cascade.work_order import device_settings, work_order
from linkopt.evaluation.results import Result

_ALONG = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")
"""The quantities that `along_csv` gives after each element."""


def launch_csv(result: Result) -> str:
    """The text of launch.csv: each channel's frequency and power, which is empty if it is dark."""
    rows = zip(_frequencies(result), map(_cell, result.launch_dbm), strict=True)
    return to_csv([["frequency_thz", "launch_dbm"], *rows])


def settings_csv(result: Result) -> str:
    """The text of settings.csv: each value that an operator sets, in service and in the result."""
    before = result.before or getattr(result, "given_link", result.link)
    return work_order_csv(work_order(device_settings(before), device_settings(result.link)))


def work_order_csv(rows: Iterable[Mapping[str, Any]], first: Sequence[str] = ()) -> str:
    """The rows of a `work_order` as text, after any further columns named in `first`.

    The last column, `value`, repeats `new_value` under the name that earlier releases gave it.
    """
    labels = [*first, "element", "type", "name", "device", "component", "setting", "frequency_thz"]
    lines = (row_cells(row, labels, ["old_value", "new_value", "new_value"]) for row in rows)
    return to_csv(chain([[*labels, "old_value", "new_value", "value"]], lines))


def readings_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """The text of a plan's readings.csv: what each monitor should read after each step."""
    labels = ["step", "device", "component", "quantity", "frequency_thz"]
    numbers = ["value", "change_db", "change_low_db", "change_high_db"]
    return to_csv(chain([[*labels, *numbers]], (row_cells(row, labels, numbers) for row in rows)))


def along_csv(result: Result) -> str:
    """The text of along.csv: the power and ratios of each lit channel after each element."""
    lit, frequencies = np.flatnonzero(result.link.loading.lit), _frequencies(result)
    spectra = np.stack([getattr(result.along, name) for name in _ALONG], -1).tolist()
    rows = (
        [*element, frequencies[channel], *map(_cell, spectrum[channel])]
        for element, spectrum in zip(_element_cells(result), spectra, strict=True)
        for channel in lit
    )
    return to_csv(chain([["element", "type", "name", "frequency_thz", *_ALONG]], rows))


def _element_cells(result: Result) -> list[list[object]]:
    """The cells that begin each element's rows: its number, its type and its name."""
    elements = enumerate(result.link.elements, 1)
    return [[number, one.type, spreadsheet_text(one.title)] for number, one in elements]


def _frequencies(result: Result) -> list[float]:
    """The channels' frequencies in THz, rounded to 1 MHz."""
    return result.frequency_thz.round(6).tolist()


def row_cells(
    row: Mapping[str, Any], labels: Sequence[str], numbers: Sequence[str]
) -> list[object]:
    """Some columns of a row. A user's text among the labels stays text in a spreadsheet."""
    texts = [spreadsheet_text(x) if isinstance(x, str) else x for x in map(row.get, labels)]
    return [*texts, *(_cell(row[key]) for key in numbers)]


def _cell(value: float) -> str:
    """A number to four decimals, or an empty cell if it is not finite."""
    return f"{value:z.4f}" if abs(value) < np.inf else ""
