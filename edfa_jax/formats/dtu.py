"""The CSV files of Yankov and Da Ros (doi 10.11583/DTU.13135754): one amplifier, or whole links."""

import re

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError
from edfa_jax.formats.rows import TableRows
from edfa_jax.units import nm_to_thz, total_dbm

_BIN = re.compile(r"inat(\d{6})")
"""An input bin's column, with its wavelength in hundredths of a nm."""
_AMPLIFIER_BAND, _LINK_BAND = (152782, 156636), (152829, 156683)
"""The bins of each raw file that its authors keep, in hundredths of a nm."""


def is_bin(column: str) -> bool:
    """Whether a column holds an input bin."""
    return _BIN.fullmatch(column) is not None


def read_dtu(block: TableRows, default_unit: str, outputs: bool) -> Measurements:
    """Read the raw layout, whose levels need calibrating, or an extract that is already in dBm."""
    bins = np.array([int(column[4:]) for column in block.frame if is_bin(column)])
    if bins.min() < 100_000 or bins.max() > 200_000:
        raise InputError(f"{block.name}: `inat` columns must name a wavelength, as in inat152782.")
    block.refuse_short(block.widths < block.frame.shape[1])
    whole_link = "systemid" in block
    raw = whole_link or "targetpout" in block
    low, high = _LINK_BAND if whole_link else _AMPLIFIER_BAND
    kept = (bins >= low) & (bins <= high) if raw else np.full(len(bins), True)

    def spectra(side: str, total_column: str) -> np.ndarray:
        columns = [block.present(f"{side}at{wavelength}") for wavelength in bins]
        levels = block.numbers(columns)
        block.refuse(~np.isfinite(levels) | (levels > 300), columns, "Expected a level in dB.")
        if raw:
            levels = levels + (block.finite(total_column) - total_dbm(levels))[:, None]
        return levels[:, kept]

    first, last = "", ""
    if whole_link:
        totals = sorted(c for c in block.frame if re.fullmatch(r"measuredtotalpoutedfa\d", c))
        first, last = "edfa1", totals[-1].removeprefix("measuredtotalpout") if totals else "edfa3"
    input_dbm = spectra("in", f"measuredtotalpin{first}")
    output_dbm = spectra("out", f"measuredtotalpout{last}") if outputs else None
    if whole_link:
        setting_dbm = np.full(len(input_dbm), np.nan)
    elif raw and output_dbm is not None:
        setting_dbm = total_dbm(output_dbm).round(3)
    else:
        setting_dbm = block.finite("measuredtotalpout")
    unit = block.texts("systemid" if whole_link else "edfaid")
    return Measurements.from_arrays(
        nm_to_thz(bins[kept] / 100).round(6),
        input_dbm,
        output_dbm,
        output_power_dbm=setting_dbm,
        unit=np.where(unit == "", default_unit, unit),
        named=unit != "",
        profile=block.texts("profileid"),
        source=block.sources,
    )
