"""What the two ends of a change say of the devices themselves, such as their names and steps.

Such a key holds for both ends if either states it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from linkopt.cascade.link import Link
from linkopt.cascade.work_order import SAME
from linkopt.elements.base import sibling_key
from linkopt.search.steps import snapped
from linkopt.spec.records import StrictRecord

IDENTITY = ("device", "component", "tilt_sign")
"""The keys that say where a value is typed, and how. The ends may not disagree on them."""
NEEDS = ("modes", "margin_db", "required_gsnr_db")
"""The keys that say what a channel needs."""


def device_keys(before: StrictRecord, after: StrictRecord) -> dict[str, Any]:
    """The keys of a device that either end states. Where both do, the new end's value holds."""
    return _stated(before) | _stated(after)


def disagreements(before: StrictRecord, after: StrictRecord, label: str) -> Iterator[Diagnostic]:
    """Warn of each key of a device or a receiver to which the two ends give different values.

    Raises:
        InputError: If it is one of `IDENTITY`.
    """
    old, new = (
        _stated(x) | {k: v for k, v in x.stated().items() if k in NEEDS} for x in (before, after)
    )
    for key in (key for key in old if key in new and old[key] != new[key]):
        plain = isinstance(old[key], str | int | float) and isinstance(new[key], str | int | float)
        text = f"{label}: `{key}` " + (
            f"is {old[key]} before and {new[key]} after" if plain else "differs between the files"
        )
        if key in IDENTITY:
            raise InputError(f"{text}, and no step can change that. State the same in both files.")
        yield Diagnostic("ends_disagree", f"{text}. The plan takes that of the second file.")


def unsettable(start: Link, end: Link) -> Iterator[Diagnostic]:
    """Warn of new values that lie between their devices' steps. The links are aligned.

    Raises:
        InputError: If a new value lies outside its device's range.
    """
    old_dbm = np.where(start.loading.lit, start.launch_dbm, np.inf)
    new_dbm = end.launch_dbm[end.loading.lit & (abs(end.launch_dbm - old_dbm) > SAME)]
    yield from _off_step("[launch]: `power_dbm`", new_dbm, end.launch.step_db)
    for old, new in zip(start.contexts, end.contexts, strict=True):
        element, held = new.element, old.element.adjustable(old)
        for key, stated in element.adjustable(new).items():
            name, values = (
                f"{new.label}: `{key}`",
                np.asarray(stated)[abs(stated - held[key]) > SAME],
            )
            low, high = element.hardware_range(key) or (-np.inf, np.inf)
            # As for the optimizer, the range takes in the value that the device has now.
            least, most = min(low, np.min(held[key])), max(high, np.max(held[key]))
            for value in values[(values < least - SAME) | (values > most + SAME)]:
                raise InputError(
                    f"{name} is to become {value:g}, but `{sibling_key(key, 'range')}` says that "
                    f"the device takes {low:g} to {high:g}. Choose a value within that, or mend "
                    "the range."
                )
            yield from _off_step(name, values, getattr(element, sibling_key(key, "step"), None))


def _off_step(name: str, values: np.ndarray, step: float | None) -> Iterator[Diagnostic]:
    """Warn of the first of a setting's new values that is no whole multiple of its step."""
    if step:
        nearest = snapped(values, np.full(len(values), step))
        for index in np.flatnonzero(abs(values - nearest) > SAME)[:1]:
            yield Diagnostic(
                "off_step",
                f"{name} ends at {values[index]:g}, which is not on its steps of {step:g}. If the "
                f"device takes {nearest[index]:g} for that, the plan does not hold. State a value "
                "on the steps, and plan again.",
            )


def _stated(record: StrictRecord) -> dict[str, Any]:
    """The keys of its device that a record states. A list of names goes with its own channels."""
    return {
        key: value
        for key, value in record.stated().items()
        if value
        and (key in IDENTITY or "step_" in key or "_range_" in key)
        and not record.is_curve(key)
    }
