"""`export_gnpy_spectrum`: a link's launch as a GNPy spectrum file. This needs no GNPy."""

from functools import cached_property
from typing import Any

import numpy as np

from edfa_jax.errors import warn
from edfa_jax.files.output import PathLike, refuse_overwrite, to_json, write_file
from edfa_jax.units import to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.elements import Equalizer
from linkopt.spec.curves import Curve, sample
from linkopt.spec.records import StrictRecord
from linkopt.spec.transceiver import OSNR_BANDWIDTH_GHZ

_NOISELESS_OSNR_DB = 100.0
"""GNPy needs a finite `tx_osnr`. This one stands for a transmitter with no noise."""
_ROLL_OFF = 0.15
"""GNPy needs a roll-off, which a link does not state. This is the one in its example library."""


def export_gnpy_spectrum(link: Link, path: PathLike) -> None:
    """Write a link's launch as a spectrum file, for GNPy's `--spectrum`.

    Dark channels are left out. The file holds no other setting, so a link whose settings the
    optimizer may move gets a warning; `export_gnpy_network` writes those too.

    Args:
        link: The link, with the launch to write.
        path: The JSON file to write.

    Raises:
        InputError: If the file cannot be written, or is one of the link's own.
    """
    refuse_overwrite([path], link.files)
    for index, element in enumerate(link.elements):
        if _may_move(element):
            warn(
                "settings_not_exported",
                f"{link.label(index)} has settings that the optimizer may move, and a spectrum "
                "file holds the launch alone. `linkopt export-gnpy-network` writes them too.",
            )
            break
    channels = LitChannels(link)
    write_file(path, to_json(channels.document(channels.offset_db)) + "\n")


def _may_move(part: StrictRecord) -> bool:
    """Whether an element, or one of its pumps, has a setting that the optimizer may move."""
    stated = part.stated()
    return any(key.startswith("optimize_") for key in stated) or any(
        map(_may_move, stated.get("pumps", ()))
    )


class LitChannels:
    """The lit channels of a link, in GNPy's units too. GNPy knows no dark channels."""

    def __init__(self, link: Link) -> None:
        self.link, self.lit = link, link.loading.lit
        self.frequency_thz, self.baud_gbd = link.frequency_thz[self.lit], link.baud_gbd[self.lit]
        self.launch_dbm = link.launch_dbm[self.lit]
        # Whole kHz, since GNPy refuses slots that overlap by as little as 1 Hz.
        self.center_hz = (self.frequency_thz * 1e9).round() * 1e3
        slot_hz = (link.slot_ghz[self.lit] * 1e6).round() * 1e3
        overlap_hz = np.r_[0, (slot_hz[1:] + slot_hz[:-1]) / 2 - np.diff(self.center_hz), 0].clip(0)
        self.slot_hz = slot_hz - np.maximum(overlap_hz[1:], overlap_hz[:-1])

    def sample(self, curve: Curve) -> np.ndarray:
        """A curve's value at each lit channel."""
        return sample(curve, self.link.frequency_thz)[self.lit]

    @cached_property
    def offset_db(self) -> np.ndarray:
        """GNPy's `delta_pdb`: what each channel adds to the target of every ROADM."""
        for element in self.link.elements:
            if isinstance(element, Equalizer) and element.launch_reference_dbm is not None:
                return self.launch_dbm - self.sample(element.launch_reference_dbm)
        return np.zeros(len(self.launch_dbm))

    def document(self, offset_db: np.ndarray, roadm_noise: Any = np.inf) -> dict[str, Any]:
        """A spectrum with one partition for each channel, since a partition has one power.

        Args:
            offset_db: Each channel's `delta_pdb`.
            roadm_noise: The add and drop noise that GNPy counts itself, over the signal in 0.1 nm.
                What the link has beyond that joins `tx_osnr`.
        """
        receiver, baud_gbd = self.link.receiver, self.baud_gbd
        noise = np.full(len(baud_gbd), to_linear(-_NOISELESS_OSNR_DB))
        for ratio_db, share in (
            (receiver.transceiver_osnr_db, 1),
            (receiver.transceiver_snr_db, OSNR_BANDWIDTH_GHZ / baud_gbd),
        ):
            if ratio_db is not None:
                noise += share * to_linear(-self.sample(ratio_db))
        if receiver.add_drop_osnr_db is not None:
            noise += (to_linear(-self.sample(receiver.add_drop_osnr_db)) - roadm_noise).clip(0)
        columns = {
            "f_min": self.center_hz,
            "f_max": self.center_hz,
            "baud_rate": np.minimum((baud_gbd * 1e9).round(), self.slot_hz),
            "slot_width": self.slot_hz,
            "roll_off": np.full(len(baud_gbd), _ROLL_OFF),
            "tx_osnr": -to_db(noise).round(2),
            "tx_power_dbm": self.launch_dbm.round(2),
            "delta_pdb": offset_db.round(2) + 0.0,
            "label": np.array([f"{rate:g}GBd" for rate in baud_gbd]),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return {"spectrum": [dict(zip(columns, row, strict=True)) for row in rows]}
