"""The JSON files of the COSMOS testbed (Wang, Kilper and Chen, JOCN 2023)."""

import operator
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, suggest, warn
from edfa_jax.files.text import as_lines
from edfa_jax.formats.table import MAX_CHANNELS
from edfa_jax.units import is_optical

MAX_JSON_BYTES = 100 * 10**6
"""The parser holds Python's lock, so no progress shows meanwhile. This much is read within
seconds."""
_PARTS = ("measurement_setup", "measurement_data")
"""The keys at the top of such a file."""
KEYS = {  # input, output, lit channels, settings
    "booster": (
        "roadm_dut_wss_output_power_spectra",
        "roadm_dut_booster_output",
        "roadm_dut_wss_active_channel_index",
        "roadm_dut_edfa_info",
    ),
    "preamp": (
        "roadm_dut_preamp_input_power_spectra",
        "roadm_dut_wss_input_power_spectra",
        "roadm_flatten_wss_active_channel_index",
        "roadm_dut_preamp_info",
    ),
}


def read_cosmos(content: bytes, path: Path, outputs: bool) -> Measurements | None:
    """The records of one file, or None where it is some other JSON."""
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"{path}: JSON files are limited to {MAX_JSON_BYTES // 10**6} MB.")
    try:
        document = pydantic_core.from_json(as_lines(content, path).read())
    except ValueError as error:
        raise InputError(f"{path}: the JSON is cut short or damaged: {error}.") from None
    if not isinstance(document, dict) or document.keys().isdisjoint(_PARTS):
        return None
    place = str(path)
    try:
        setup, records = (document[part] for part in _PARTS)
        module = setup["roadm_dut_edfa_module"].lower()
        if module not in KEYS:
            raise ValueError(f"unknown module `{module}`. {suggest(module, KEYS)[:-1]}")
        unit = f"{setup['roadm_dut'].lower().removesuffix('.bed')}-{module}"
        grid_thz = np.array(setup["roadm_wss_channel_freq_center_list"], float) / 1000
        if grid_thz.ndim != 1 or not 1 < len(grid_thz) <= MAX_CHANNELS:
            raise ValueError(f"the grid must list 2 to {MAX_CHANNELS} channels")
        if not is_optical(grid_thz).all():
            raise ValueError("the grid must list optical frequencies in GHz")
        channels = operator.itemgetter(*(str(index + 1) for index in range(len(grid_thz))))
        spectra = np.full((2, len(records), len(grid_thz)), np.nan)
        lit = np.zeros(spectra.shape[1:], bool)
        settings = np.empty((len(records), 3))
        sources = [f"{path}, record {row + 1}" for row in range(len(records))]
        *sides, active, info = KEYS[module]
        for row, record in enumerate(records):
            place = sources[row]
            lit[row, _indices(record[active], len(grid_thz))] = True
            settings[row] = _settings(record[info])
            for side, key in enumerate(sides[: 1 + outputs]):
                if record[key]:
                    spectra[side, row] = channels(record[key])
                    if not (np.abs(spectra[side, row, lit[row]]) < 1e30).all():
                        raise ValueError(f"a lit channel of {key} is not a number")
        place = str(path)
        data = Measurements.from_arrays(
            grid_thz,
            spectra[0],
            spectra[1],
            lit=lit,
            gain_db=settings[:, 0],
            tilt_db=settings[:, 1],
            output_power_dbm=settings[:, 2],
            unit=unit,
            profile=[_loading_name(mask) for mask in lit],
            source=sources,
            fingerprint=[zlib.crc32(spectra[:, row].tobytes()) for row in range(len(lit))],
        )
    except KeyError as error:
        raise InputError(f"{place}: the key {error} is missing.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{place}: this does not follow the COSMOS layout: {error}.") from None
    if not records:
        warn("empty_file", f"{path}: the file holds no records.")
    return data


def _indices(numbers: list[int], count: int) -> np.ndarray:
    """The indices of lit channels, which the files number from 1."""
    indices = np.array(numbers, int) - 1
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"lit channels must be numbered from 1 to {count}")
    return indices


def _settings(info: dict[str, Any]) -> tuple[float, float, float]:
    """Gain, tilt and output power, with NaN for the one that the control mode leaves free."""
    mode = info.get("control_mode", "constant-gain")
    if not (constant_power := mode == "constant-power") and "gain" not in mode.lower():
        raise ValueError(f"the control mode `{mode}` is neither constant-gain nor constant-power")
    target = float(info["target_power" if constant_power else "target_gain"])
    tilt_db = float(info["target_gain_tilt"])
    if not np.isfinite(target + tilt_db):
        raise ValueError("a setting is not a number")
    return (np.nan, tilt_db, target) if constant_power else (target, tilt_db, np.nan)


def _loading_name(lit: np.ndarray) -> str:
    """A name such as `12ch-9f3a61c2`, the same wherever these channels are lit."""
    return f"{np.count_nonzero(lit)}ch-{zlib.crc32(lit.tobytes()):08x}"
