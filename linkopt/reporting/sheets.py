"""A result as CSV tables: the launch, the settings to apply, and the light along the line."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from edfa_jax.files.output import spreadsheet_text, to_csv
from linkopt.evaluation.results import Result

_ALONG = ("signal_dbm", "total_dbm", "osnr_db", "snr_nli_db", "gsnr_db")


def launch_csv(result: Result) -> str:
    """One row per channel: its frequency and its launch power, which is empty if it is dark."""
    rows = zip(_frequencies(result), map(_cell, result.launch_dbm), strict=True)
    return to_csv([["frequency_thz", "launch_dbm"], *rows])


def settings_csv(result: Result) -> str:
    """One row per value that an operator sets, whether or not the optimizer has moved it."""
    header = ["element", "type", "name", "setting", "frequency_thz", "value"]
    return to_csv(chain([header], _settings(result)))


def along_csv(result: Result) -> str:
    """One row per element and lit channel: the light after that element."""
    lit, frequencies = np.flatnonzero(result.link.loading.lit), _frequencies(result)
    spectra = np.stack([getattr(result.along, name) for name in _ALONG], -1).tolist()
    rows = (
        [*element, frequencies[channel], *map(_cell, spectrum[channel])]
        for element, spectrum in zip(_elements(result), spectra, strict=True)
        for channel in lit
    )
    return to_csv(chain([["element", "type", "name", "frequency_thz", *_ALONG]], rows))


def _settings(result: Result) -> Iterator[list[object]]:
    link, frequencies = result.link, _frequencies(result)
    for thz, dbm in zip(frequencies, result.launch_dbm, strict=True):
        yield [0, "launch", "", "power_dbm", thz, _cell(dbm)]
    for names, context in zip(_elements(result), link.contexts, strict=True):
        for key, values in context.element.settings(context).items():
            at_thz = context.element.setting_thz(context, key)
            places = [""] if at_thz is None else at_thz.round(6).tolist()
            for place, value in zip(places, np.ravel(values), strict=True):
                yield [*names, key, place, _cell(value)]
        for key, values in context.element.launch_settings(context, result.launch_dbm).items():
            for thz, value in zip(frequencies, values, strict=True):
                yield [*names, key, thz, _cell(value)]


def _elements(result: Result) -> list[list[object]]:
    elements = enumerate(result.link.elements, 1)
    return [[place, one.type, spreadsheet_text(one.title)] for place, one in elements]


def _frequencies(result: Result) -> list[float]:
    return result.frequency_thz.round(6).tolist()


def _cell(value: float) -> str:
    return f"{value:z.4f}" if abs(value) < np.inf else ""
