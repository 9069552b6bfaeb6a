"""Sending a link's own launch, and collecting each element's warnings and table rows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.forward import ForwardModel
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.findings import TableRow
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.light import Spectrum

LOST_DBM = -250.0
"""A power beyond this, of either sign, nears the end of single precision at ±380 dBm."""


class Review(NamedTuple):
    """What the elements report under one launch: their tables by name, and their warnings."""

    tables: dict[str, list[dict[str, Any]]]
    diagnostics: list[Diagnostic]


class Propagation(NamedTuple):
    """What a link's own launch gives, as NumPy arrays.

    Attributes:
        received: The spectrum at the receiver, (channels,).
        along: The spectrum after each element, (elements, channels).
        readings: Each element's readings, by name.
        scattered: The noise of scattering over the received signal, (channels,).
    """

    received: Spectrum
    along: Spectrum
    readings: list[Readings]
    scattered: PerChannel


def propagate_given(link: Link) -> Propagation:
    """Send the launch and the load that the link states, and keep what each element reads."""
    model = link.forward_model(extras=("along", "details"), padded=True)
    outputs = compiled(_outputs, model.shape)(model, link.launch_dbm, link.loading.lit)
    received, along, details, scattered = jax.tree.map(np.asarray, outputs)
    positions = range(len(link.elements))
    readings = [link.padded_layout.readings(details, position) for position in positions]
    along = Spectrum(*(rows[: len(positions)] for rows in along))
    return Propagation(received, along, readings, link.grid.on_channels(scattered))


def _outputs(model: ForwardModel, launch_dbm: PerChannel, lit: Array) -> tuple[Any, ...]:
    """What `propagate_given` keeps of the forward model's outputs. It is compiled."""
    outputs = model(None, launch_dbm, lit)
    seen = outputs.observations
    return seen.received, seen.along, outputs.details, outputs.light.scattered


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
                    f"by here the power at {link.frequency_thz[gone][0]:g} THz is beyond "
                    f"±{-LOST_DBM:g} dBm. Check the lengths, losses and gains before it."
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
