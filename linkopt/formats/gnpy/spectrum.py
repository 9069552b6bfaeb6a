"""A launch as a GNPy spectrum file."""

import warnings
from typing import Any

import numpy as np

from edfa_jax.errors import InputWarning
from edfa_jax.files.output import PathLike, refuse_overwrite, to_json, write_file
from edfa_jax.units import to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.elements import Equalizer
from linkopt.physics.light import OSNR_BANDWIDTH_GHZ
from linkopt.spec.parts import sample

_NOISELESS_OSNR_DB = 100.0
_ROLL_OFF = 0.15


def export_gnpy_spectrum(link: Link, path: PathLike) -> None:
    """Write a link's launch as a spectrum file, for GNPy's `--spectrum`."""
    refuse_overwrite([path], link.files)
    for index, element in enumerate(link.elements):
        if any(key.startswith("optimize_") for key in element.stated()):
            warnings.warn(
                f"{link.label(index)} has settings that the optimizer may move, and a spectrum "
                "file holds the launch alone. `linkopt export-gnpy-network` writes them too.",
                InputWarning,
                stacklevel=2,
            )
            break
    write_file(path, to_json(spectrum_document(link, offsets_db(link))) + "\n")


def offsets_db(link: Link) -> np.ndarray:
    """GNPy's `delta_pdb`: what each channel adds to the target of every ROADM."""
    for element in link.elements:
        if isinstance(element, Equalizer) and element.launch_reference_dbm is not None:
            return link.launch_dbm - sample(element.launch_reference_dbm, link.frequency_thz)
    return np.zeros(len(link.frequency_thz))


def spectrum_document(
    link: Link, offset_db: np.ndarray, *, with_add_drop_noise: bool = False
) -> dict[str, Any]:
    """One partition for each channel, since a partition has one power."""
    receiver, baud_gbd = link.receiver, link.baud_gbd
    noise = np.full(len(baud_gbd), to_linear(-_NOISELESS_OSNR_DB))
    for ratio_db, share in (
        (receiver.transceiver_osnr_db, 1),
        (receiver.add_drop_osnr_db, with_add_drop_noise),
        (receiver.transceiver_snr_db, OSNR_BANDWIDTH_GHZ / baud_gbd),
    ):
        if ratio_db is not None:
            noise += share * to_linear(-sample(ratio_db, link.frequency_thz))
    center_hz, slot_hz = grid_hz(link)
    columns = {
        "f_min": center_hz,
        "f_max": center_hz,
        "baud_rate": np.minimum((baud_gbd * 1e9).round(), slot_hz),
        "slot_width": slot_hz,
        "roll_off": np.full(len(baud_gbd), _ROLL_OFF),
        "tx_osnr": -to_db(noise).round(2),
        "tx_power_dbm": link.launch_dbm.round(2),
        "delta_pdb": offset_db.round(2),
        "label": np.array([f"{rate:g}GBd" for rate in baud_gbd]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {"spectrum": [dict(zip(columns, row, strict=True)) for row in rows]}


def grid_hz(link: Link) -> tuple[np.ndarray, np.ndarray]:
    """Centers and slots in whole kHz. GNPy refuses slots that overlap by as little as 1 Hz."""
    center_hz, slot_hz = (link.frequency_thz * 1e9).round() * 1e3, link.slot_ghz * 1e9
    slot_hz = (slot_hz / 1e3).round() * 1e3
    overlap_hz = np.r_[0, (slot_hz[1:] + slot_hz[:-1]) / 2 - np.diff(center_hz), 0].clip(0)
    return center_hz, slot_hz - np.maximum(overlap_hz[1:], overlap_hz[:-1])
