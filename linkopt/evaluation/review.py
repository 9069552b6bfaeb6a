"""Sending a link's own launch, and collecting each element's warnings and table rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import Diagnostic, InputError, located
from edfa_jax.units import to_linear
from linkopt.cascade.forward import ForwardModel
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.findings import (
    REFUSED_COST_DB,
    TRANSCEIVER_NOISE,
    JointNoise,
    NeglectedNoise,
    TableRow,
    cost_db,
)
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.light import Spectrum

LOST_DBM = -250.0
"""A power beyond this, of either sign, nears the end of single precision at ±380 dBm."""
_NOTABLE_COST_DB = 0.1
"""Neglected noise is named from this cost in GSNR, about the accuracy of the fiber model."""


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
    """

    received: Spectrum
    along: Spectrum
    readings: list[Readings]


def propagate_given(link: Link) -> Propagation:
    """Send the launch and the load that the link states, and keep what each element reads."""
    model = link.forward_model(extras=("along", "details"), padded=True)
    outputs = compiled(_outputs, model.shape)(model, link.launch_dbm, link.loading.lit)
    received, along, details = jax.tree.map(np.asarray, outputs)
    positions = range(len(link.elements))
    readings = [link.padded_layout.readings(details, position) for position in positions]
    return Propagation(received, Spectrum(*(rows[: len(positions)] for rows in along)), readings)


def _outputs(model: ForwardModel, launch_dbm: PerChannel, lit: Array) -> tuple[Any, ...]:
    """The received spectrum, the spectra along the line, and all readings. It is compiled."""
    outputs = model(None, launch_dbm, lit)
    return outputs.observations.received, outputs.observations.along, outputs.details


def review(link: Link, seen: Propagation) -> Review:
    """Gather the elements' findings.

    Raises:
        InputError: At the first element to blame, where a result would be false.
    """
    lost = ~((seen.along.signal_dbm > LOST_DBM) & (seen.along.total_dbm < -LOST_DBM))
    lost &= seen.along.lit
    tables: dict[str, list[dict[str, Any]]] = {"amplifiers": [], "excursions": []}
    warned: list[tuple[ElementContext, Diagnostic]] = []
    neglected: list[tuple[ElementContext, NeglectedNoise]] = []
    joint: dict[Any, list[Any]] = defaultdict(list)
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
            elif isinstance(finding, NeglectedNoise):
                neglected.append((context, finding))
            elif isinstance(finding, JointNoise):
                joint[finding.estimate].append(finding.part)
            else:
                warned.append((context, finding))
    neglected += [pair for estimate, parts in joint.items() for pair in estimate(parts, seen.along)]
    for refusable in (True, False):
        if parts := [part for part in neglected if bool(part[1].remedy) == refusable]:
            warned += _weigh(link, seen.received.gsnr_db, parts)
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


def _weigh(
    link: Link, gsnr_db: PerChannel, neglected: list[tuple[ElementContext, NeglectedNoise]]
) -> Iterator[tuple[ElementContext, Diagnostic]]:
    """Say what the noise that is left out would cost, or refuse. The largest part is named."""
    counted = link.loading.counted
    shares = np.array([(part.share * counted)[counted] for _, part in neglected])
    context, largest = neglected[shares.sum(1).argmax()]
    noise, share = to_linear(-gsnr_db[counted].astype(float)), shares.sum(0)
    worst_db = cost_db(share, noise + 1e-12).max()
    text = f"{largest.cause} is not modeled, and would cost up to about {worst_db:.1f} dB of GSNR."
    costly = cost_db(share, noise + TRANSCEIVER_NOISE).mean() > REFUSED_COST_DB
    if costly and largest.remedy:
        raise InputError(f"{link.where(context.label)}: {text} {largest.remedy}")
    if costly or (largest.remedy and worst_db > _NOTABLE_COST_DB):
        yield context, Diagnostic("neglected_noise", text)
