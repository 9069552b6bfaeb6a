"""Telling which amplifier each record belongs to, and catching slips in the names."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError


def name_units(data: Measurements, units: Sequence[str], unit: str | None) -> Measurements:
    """Give records that name no unit to `unit`, or else to the one that their file is named after.

    Args:
        data: The records.
        units: The units that a model already knows.
        unit: The name that the user gave, if any.

    Raises:
        InputError: If a record names another unit than `unit`, or its unit cannot be told.
    """
    if unit is not None:
        if stated := sorted(set(data.unit[data.named]) - {unit}):
            raise InputError(
                f"the measurements name the unit `{stated[0]}`, not `{unit}`. Leave out `--unit`, "
                "or the `unit` column."
            )
        data = replace(data, unit=np.full(len(data), unit, object), named=np.ones(len(data), bool))
    refuse_twin_names(data, units)
    nameless = ~data.named & ~np.isin(data.unit, units)
    if nameless.any():
        raise InputError(
            f"{data.source[nameless.argmax()]}: which unit is this? Name it with `--unit` or in a "
            f"`unit` column: a new name adds a unit, and a known one ({', '.join(units)}) updates "
            "that unit."
        )
    return data


def refuse_twin_names(data: Measurements, known: Sequence[str] = ()) -> None:
    """Raise if a unit's name differs from another's, or a `known` one, only by a slip of typing."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys((*known, *data.unit[data.named])):
        folded = unicodedata.normalize("NFKC", name).casefold().strip("#. ").replace(" ", "")
        if spellings.setdefault(folded, name) != name and name not in known:
            raise InputError(
                f"{data.source[(data.unit == name).argmax()]}: the unit `{name}` looks like "
                f"`{spellings[folded]}`. If they are one amplifier, spell them alike. If they are "
                "two, give them clearly different names. To leave a row out, delete it."
            )
