"""Collecting each element's warnings and table rows, under a link's own launch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import Propagation
from linkopt.elements.block import ElementContext
from linkopt.elements.findings import TableRow

LOST_DBM = -250.0
"""A power beyond this, of either sign, nears the end of single precision at ±380 dBm."""


class Review(NamedTuple):
    """What the elements report under one launch: their tables by name, and their warnings."""

    tables: dict[str, list[dict[str, Any]]]
    diagnostics: list[Diagnostic]


def review(link: Link, seen: Propagation) -> Review:
    """Gather the elements' findings.

    Raises:
        InputError: At the first element to blame, where a result would be false.
    """
    lost = ~((seen.along.signal_dbm > LOST_DBM) & (seen.along.total_dbm < -LOST_DBM))
    lost &= seen.along.lit
    tables: dict[str, list[dict[str, Any]]] = {"amplifiers": [], "excursions": []}
    warned: list[tuple[ElementContext, Diagnostic]] = []
    for context, readings, gone in zip(link.contexts, seen.readings, lost, strict=True):
        with located(link.where(label := context.label)):
            findings = list(context.element.review(context, readings))
            if gone.any():
                raise InputError(
                    f"at this point of the link, the power at {link.frequency_thz[gone][0]:g} THz "
                    f"is beyond ±{-LOST_DBM:g} dBm. Check the lengths, losses and gains before it."
                )
        for finding in findings:
            if isinstance(finding, TableRow):
                row = {"element": context.position + 1, "label": label, **finding.fields}
                tables.setdefault(finding.table, []).append(row)
            else:
                warned.append((context, finding))
    return Review(tables, merge_diagnostics(warned))


def merge_diagnostics(warned: Iterable[tuple[ElementContext, Diagnostic]]) -> list[Diagnostic]:
    """Put each element's label before its warnings, and merge those that several elements share."""
    alike: dict[Diagnostic, list[ElementContext]] = defaultdict(list)
    for context, diagnostic in warned:
        alike[diagnostic].append(context)
    gathered = []
    for diagnostic, (first, *others) in alike.items():
        subject = f"{first.label} and {len(others)} more" if others else first.label
        numbers = tuple(context.position + 1 for context in (first, *others))
        gathered.append(Diagnostic(diagnostic.code, f"{subject}: {diagnostic.message}", numbers))
    return gathered
