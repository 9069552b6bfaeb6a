"""Sweeps, which run one link with some of its values changed: their syntax, and applying them."""

import itertools
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from edfa_jax.errors import InputError, suggest
from linkopt.cascade.link import SECTIONS
from linkopt.formats.link_file import kind_name

MAX_JOBS = 100_000
"""The most jobs in one batch.

A judgment: it bounds the memory of the summary's rows, and catches a mistyped step.
"""


def parse_sweeps(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read "launch.total_dbm=17,18,20" or "fiber.length_km=60:100:10", whose end is included."""
    sweeps = {}
    for text in texts:
        key, _, values = (part.strip() for part in text.partition("="))
        if not values or key in sweeps:
            raise InputError(f"--sweep {text}: write each key once, as in launch.total_dbm=17,18.")
        if ":" in values and not any(mark in values for mark in "/\\"):
            sweeps[key] = _steps(text, [_value(part) for part in values.split(":")])
        else:
            sweeps[key] = [_value(part) for part in values.split(",")]
    return sweeps


def _value(text: str) -> Any:
    """A number, truth value or text, read as a link file would. Anything else stays as text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text.strip()


def _steps(text: str, bounds: list[Any]) -> list[float]:
    """The values of a range first:last:step. `text` is the whole option, for the error message."""
    numeric = all(isinstance(b, int | float) and math.isfinite(b) for b in bounds)
    if numeric and len(bounds) == 3 and bounds[2]:
        start, stop, step = bounds
        if 0 <= (count := (stop - start) / step + 1e-9) < MAX_JOBS:
            return [round(start + index * step, 9) for index in range(int(count) + 1)]
    raise InputError(f"--sweep {text}: write first:last:step, for 1 to {MAX_JOBS} values.")


def combinations(sweep: Mapping[str, Iterable[Any]], together: bool) -> list[dict[str, Any]]:
    """Every combination of the values or, `together`, the first of each, the second, and so on."""
    columns = []
    for key, values in sweep.items():
        listed = (
            list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        )
        if "." not in key or not listed:
            raise InputError(f"the sweep `{key}` needs a key such as launch.total_dbm, and values.")
        columns.append([value.tolist() if hasattr(value, "tolist") else value for value in listed])
    if together and len({len(column) for column in columns}) > 1:
        raise InputError("sweeps that move together need the same number of values.")
    rows = zip(*columns, strict=True) if together and columns else itertools.product(*columns)
    return [dict(zip(sweep, row, strict=True)) for row in itertools.islice(rows, MAX_JOBS + 1)]


def apply_changes(document: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a link's document with values set.

    A key is TARGET.NAME. The target is a section, a type of element, an element's name, or
    `element.N` for the Nth in the file.
    """
    document = _copy(document)
    for key, value in changes.items():
        target, _, name = key.rpartition(".")
        if target in SECTIONS:
            tables = [document.setdefault(target, {})]
        else:
            targets = _targets(document)
            if target not in targets:
                hint = suggest(target, [*SECTIONS, *targets])
                raise InputError(f"the sweep `{key}` finds no `{target}` in the link. {hint}")
            tables = targets[target]
        for table in tables:
            if isinstance(table, dict):
                table[name.lower()] = value
    return document


def has_target(document: dict[str, Any], target: str) -> bool:
    """Whether a sweep's key finds this target in a link's document."""
    return target in SECTIONS or target in _targets(document)


def _targets(document: dict[str, Any]) -> dict[str, list[Any]]:
    """The element tables of a document, under each target that a sweep's key may name them by."""
    targets: dict[str, list[Any]] = {}
    for label, table in _elements(document, "element"):
        for target in (label, kind_name(table.get("type")), table.get("name")):
            if target and isinstance(target, str):
                targets.setdefault(target, []).append(table)
    return targets


def _elements(holder: dict[str, Any], label: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each element table at any depth, with its label, such as `element.1.2`."""
    tables = holder.get("element")
    for number, table in enumerate(tables if isinstance(tables, list) else [], 1):
        if isinstance(table, dict):
            yield f"{label}.{number}", table
            yield from _elements(table, f"{label}.{number}")


def _copy(value: Any) -> Any:
    """A copy of nested tables and lists, which shares the models and numbers in them."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
