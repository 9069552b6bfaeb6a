"""Edits of a whole link in one call, such as freeing all its gains. Each returns a new link.

All but `tie` also take a network, and then edit each of its lines.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from edfa_jax.errors import InputError, located, suggest
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.link import Link
from linkopt.elements import Element
from linkopt.elements.amplifier.element import IDEAL_KEYS
from linkopt.elements.base import sibling_key
from linkopt.elements.fiber.parts import Pump
from linkopt.elements.repeats import repeat

_GROUPS = {
    "gains": ("gain_db", "output_power_dbm", "output_channel_dbm"),
    "tilts": ("tilt_db",),
    "equalizers": ("attenuation_db", "target_dbm"),
    "pumps": ("pump_power_mw",),
}
"""The settings that each group of `free_settings` stands for."""
_REACH_DB = dict.fromkeys((*_GROUPS["gains"], "tilt_db"), 3.0) | {"target_dbm": 5.0}
"""How far a freed setting may move from its stated value, where its hardware states no range.
These are chosen as adjustments that most devices allow.
"""
_ATTENUATION_DB = 15.0
"""About the range of a wavelength-selective switch."""
_PUMP_MW = 500.0
"""About the most that one pump wavelength gives in a commercial Raman unit."""
_WIDEST_DB = 15.0
"""A freed setting moves no further than this, whatever its hardware takes. It is chosen so that
a range that is in effect unbounded still gives a useful search.
"""


class NothingToEditError(InputError):
    """A link has no element of the kind that an edit is for."""


@or_network("linkopt.network.edits:set_all")
def set_all(link: Link, **values: Any) -> Link:
    """State some keys on every element that has them.

    Args:
        link: The link.
        **values: The new values, by key.

    Returns:
        A copy of the link.

    Raises:
        InputError: If no element has one of the keys, or an element refuses a value.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16)]
        >>> link = set_all(Link(Channels(frequency_thz=[193.0]), span * 2), noise_figure_db=4.5)
        >>> link.elements[3].noise_figure_db
        4.5
    """
    for key in values:
        known = {name for element in link.elements for name in type(element).model_fields}
        if key not in known:
            hint = suggest(key, known) if known else "The link has no elements."
            raise NothingToEditError(f"{link.where()}: no element has `{key}`. {hint}")
    return _edited(link, [_values_it_takes(element, values) for element in link.elements])


@or_network("linkopt.network.edits:free_settings")
def free_settings(link: Link, *groups: str) -> Link:
    """Let the optimizer move all settings of some kinds.

    Each gets its device's range, if the link states one. Otherwise gains and tilts may move by
    3 dB and targets by 5 dB, attenuations lie between 0 and 15 dB, and pumps between 0 and 500 mW.
    Every range takes in the stated value, and an `optimize_` range that is stated stays as it is.

    Args:
        link: The link.
        *groups: Any of "gains", "tilts", "equalizers" and "pumps". The default is the first two.

    Returns:
        A copy of the link.

    Raises:
        InputError: If a group is unknown, or the link has no such setting.
    """
    changes: list[dict[str, Any]] = [{} for _ in link.elements]
    for group in groups or ("gains", "tilts"):
        if group not in _GROUPS:
            raise InputError(f"cannot free `{group}`. {suggest(group, _GROUPS)}")
        found = [
            (context, key, value)
            for context in link.contexts
            for key, value in context.element.settings(context).items()
            if key in _GROUPS[group]
        ]
        if not found:
            raise NothingToEditError(
                f"{link.where()}: this link has no {group} for the optimizer to move."
            )
        for context, key, value in found:
            if group == "pumps":
                changes[context.position]["pumps"] = list(map(_freed, context.element.pumps))
            elif getattr(context.element, f"optimize_{key}") is None:
                changes[context.position][f"optimize_{key}"] = _free_range(
                    context.element, key, value
                )
    return _edited(link, changes)


def tie(link: Link, *names: str | Iterable[str]) -> Link:
    """Have the optimizer give some elements one value for each setting that may move.

    Args:
        link: The link.
        *names: Names of elements, or lists of them. A name that several elements have stands for
            them all.

    Returns:
        A copy of the link, in which these elements state the same `tie`. Any that were tied to
        one of them stay so.

    Raises:
        InputError: If no element has one of the names.
    """
    known = {element.name for element in link.elements} - {""}
    listed = [str(name) for each in names for name in _as_list(each)]
    for name in set(listed) - known:
        hint = suggest(name, known) if known else "Give the elements a `name`."
        raise InputError(f"{link.where()}: no element is named `{name}`. {hint}")
    earlier = {element.tie for element in link.elements if element.name in listed} - {""}
    joined = [element.name in listed or element.tie in earlier for element in link.elements]
    return _edited(link, [{"tie": ", ".join(listed)} if own else {} for own in joined])


def _as_list(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


@or_network("linkopt.network.edits:with_steps")
def with_steps(link: Link, step_db: float) -> Link:
    """Have the optimizer give the launch, and each setting in dB, in whole steps.

    Args:
        link: The link.
        step_db: The step. A launch or a setting that states its own keeps that.

    Returns:
        A copy of the link.

    Raises:
        InputError: If the step is not between 0.001 and 100 dB.
    """
    changes = []
    for context in link.contexts:
        keys = [sibling_key(key, "step") for key in context.element.settings(context)]
        unset = (key for key in keys if getattr(context.element, key, 0) is None)
        changes.append({key: step_db for key in unset if key.endswith("_db")})
    with located("the step"):
        launch = link.launch.replace(step_db=link.launch.step_db or step_db)
    return _edited(link, changes).replace(launch=launch)


@or_network("linkopt.network.edits:with_model")
def with_model(link: Link, model: Any, units: Sequence[str] = ()) -> Link:
    """Put one learned model into every amplifier, in place of any ideal ripple or other model.

    Args:
        link: The link.
        model: A bundled name, the path of a model file, or a model object.
        units: Names that go to the amplifiers in turn, and round again. With none, each amplifier
            is the model's only unit, or else an unknown one.

    Returns:
        A copy of the link.

    Raises:
        InputError: If the link has no amplifier, or the model lacks a unit, the channels or an
            amplifier's control mode.
    """
    if not any("model" in type(element).model_fields for element in link.elements):
        raise NothingToEditError(f"{link.where()}: this link has no amplifier to put a model in.")
    elements = list(link.elements)
    for index, element in enumerate(elements):
        if "model" in type(element).model_fields:
            kept = {k: v for k, v in element.stated().items() if k not in (*IDEAL_KEYS, "unit")}
            elements[index] = type(element)(**kept | {"model": model})
    return link.replace(elements=repeat(elements, count=1, units=units))


def _values_it_takes(element: Element, values: dict[str, Any]) -> dict[str, Any]:
    """Those of the values whose keys the element has."""
    return {key: value for key, value in values.items() if key in type(element).model_fields}


def _freed(pump: Pump) -> Pump:
    """A Raman pump with a range for the optimizer, unless it states one already."""
    if pump.optimize_power_mw:
        return pump
    return pump.replace(optimize_power_mw=(0.0, max(pump.power_mw, _PUMP_MW)))


def _free_range(element: Element, key: str, value: np.ndarray) -> tuple[float, float]:
    """The `optimize_` range that `free_settings` gives a setting whose stated value is `value`."""
    low, high = float(np.min(value)), float(np.max(value))
    if hardware := element.hardware_range(key):
        least, most = np.clip(hardware, low - _WIDEST_DB, high + _WIDEST_DB)
        return min(low, least), max(high, most)
    if key not in _REACH_DB:
        return 0.0, max(high, _ATTENUATION_DB)
    return round(low - _REACH_DB[key], 6), round(high + _REACH_DB[key], 6)


def _edited(link: Link, changes: Sequence[dict[str, Any]]) -> Link:
    """A copy of the link with one dictionary of changes applied to each element."""
    elements = []
    for index, (element, values) in enumerate(zip(link.elements, changes, strict=True)):
        with located(link.where(link.label(index))):
            elements.append(element.replace(**values) if values else element)
    return link.replace(elements=elements)
