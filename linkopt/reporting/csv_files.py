"""A result as CSV tables: the launch, the settings to apply, and the light along the line."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from edfa_jax.files.output import spreadsheet_text, to_csv
from linkopt.evaluation.results import Result

_ALONG = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")
"""The quantities that `along_csv` gives after each element."""


def launch_csv(result: Result) -> str:
    """The text of launch.csv: each channel's frequency and power, which is empty if it is dark."""
    rows = zip(_frequencies(result), map(_cell, result.launch_dbm), strict=True)
    return to_csv([["frequency_thz", "launch_dbm"], *rows])


def settings_csv(result: Result) -> str:
    """The text of settings.csv: each value that an operator sets, whether optimized or not."""
    header = ["element", "type", "name", "setting", "frequency_thz", "value"]
    return to_csv(chain([header], _setting_rows(result)))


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


def _setting_rows(result: Result) -> Iterator[list[object]]:
    """The rows of `settings_csv`: the launch as element 0, and then each element's settings."""
    link, frequencies = result.link, _frequencies(result)
    for thz, dbm in zip(frequencies, result.launch_dbm, strict=True):
        yield [0, "launch", "", "power_dbm", thz, _cell(dbm)]
    for names, context in zip(_element_cells(result), link.contexts, strict=True):
        for key, values in context.element.settings(context).items():
            at_thz = context.element.setting_thz(context, key)
            at_frequencies = [""] if at_thz is None else at_thz.round(6).tolist()
            for frequency, value in zip(at_frequencies, np.ravel(values), strict=True):
                yield [*names, key, frequency, _cell(value)]
        for key, values in context.element.launch_settings(context, result.launch_dbm).items():
            for thz, value in zip(frequencies, values, strict=True):
                yield [*names, key, thz, _cell(value)]


def _element_cells(result: Result) -> list[list[object]]:
    """The cells that begin each element's rows: its number, its type and its name."""
    elements = enumerate(result.link.elements, 1)
    return [[number, one.type, spreadsheet_text(one.title)] for number, one in elements]


def _frequencies(result: Result) -> list[float]:
    """The channels' frequencies in THz, rounded to 1 MHz."""
    return result.frequency_thz.round(6).tolist()


def _cell(value: float) -> str:
    """A number to four decimals, or an empty cell if it is not finite."""
    return f"{value:z.4f}" if abs(value) < np.inf else ""
