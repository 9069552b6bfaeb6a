"""Sending a link's launch, and asking each element what it makes of its readings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from edfa_jax.errors import InputError, located
from edfa_jax.units import to_linear
from linkopt.cascade.link import Link
from linkopt.cascade.loop import Line, along
from linkopt.cascade.programs import run
from linkopt.elements.block import ElementContext, Readings
from linkopt.elements.offers import (
    REFUSED_COST_DB,
    TRANSCEIVER_NOISE,
    NeglectedNoise,
    Pooled,
    TableRow,
    cost_db,
)
from linkopt.physics.arrays import Array, PerChannel
from linkopt.physics.light import Spectrum, emit

LOST_DBM = -250.0
_NOTABLE_COST_DB = 0.1


class Observation(NamedTuple):
    """All that can be seen of one launch, as NumPy arrays."""

    received: Spectrum
    along: Spectrum
    """After each element."""
    readings: Sequence[Readings]
    """By slot: see `Layout.readings`."""


class Review(NamedTuple):
    """What the elements say of an observation."""

    tables: dict[str, list[dict[str, Any]]]
    warnings: list[str]


def observe(link: Link) -> Observation:
    """Send the link's own launch."""
    layout = link.padded_layout
    sent = (link.launch_dbm, link.loading.lit)
    received, cells, readings = jax.tree.map(np.asarray, run(_observe, layout.line, *sent))
    return Observation(received, Spectrum(*(rows[layout.rows] for rows in cells)), readings)


def _observe(
    line: Line, launch_dbm: PerChannel, lit: Array
) -> tuple[Spectrum, Spectrum, Sequence[Readings]]:
    light, kept = line.transmit(emit(line.grid, launch_dbm, lit), lambda *seen: seen)
    powers, readings = zip(*kept, strict=True)
    return line.receive(light), along(light, powers, slice(None)), readings


def review(link: Link, seen: Observation) -> Review:
    """Raises `InputError`, at the first element to blame, where a result would be false."""
    lost = ~((seen.along.signal_dbm > LOST_DBM) & (seen.along.total_dbm < -LOST_DBM))
    lost &= seen.along.lit
    found = Review({"amplifiers": [], "excursions": []}, [])
    gathered: dict[tuple[str, str], list[ElementContext]] = defaultdict(list)
    omitted: list[tuple[ElementContext, NeglectedNoise]] = []
    pools: dict[Any, list[Any]] = defaultdict(list)
    for context, gone in zip(link.contexts, lost, strict=True):
        label, readings = (
            context.label,
            link.padded_layout.readings(seen.readings, context.position),
        )
        with located(link.where(label)):
            findings = list(context.element.review(context, readings))
            if gone.any():
                raise InputError(
                    f"by here the power at {link.frequency_thz[gone][0]:g} THz is beyond "
                    f"±{-LOST_DBM:g} dBm. Check the lengths, losses and gains before it."
                )
        for finding in findings:
            if isinstance(finding, TableRow):
                row = {"element": context.position + 1, "label": label, **finding.fields}
                found.tables.setdefault(finding.table, []).append(row)
            elif isinstance(finding, NeglectedNoise):
                omitted.append((context, finding))
            elif isinstance(finding, Pooled):
                pools[finding.judge].append(finding.fact)
            elif finding.gathered:
                gathered[context.element.type, finding.text].append(context)
            else:
                found.warnings.append(f"{label}: {finding.text}")
    for (kind, text), contexts in gathered.items():
        found.warnings.append(
            f"{len(contexts)} {kind}(s), the first being {contexts[0].label}, {text}"
        )
    omitted += [part for judge, facts in pools.items() for part in judge(facts, seen.along)]
    for refusable in (True, False):
        if parts := [part for part in omitted if bool(part[1].remedy) == refusable]:
            found.warnings.extend(_weigh(link, seen.received.gsnr_db, parts))
    return found


def _weigh(
    link: Link, gsnr_db: PerChannel, omitted: list[tuple[ElementContext, NeglectedNoise]]
) -> Iterator[str]:
    """Say what the noise that is left out would cost, or refuse. The largest part is named."""
    counted = link.loading.counted
    shares = np.array([(part.share * counted)[counted] for _, part in omitted])
    context, largest = omitted[shares.sum(1).argmax()]
    noise, share = to_linear(-gsnr_db[counted].astype(float)), shares.sum(0)
    worst_db = cost_db(share, noise + 1e-12).max()
    text = f"{largest.cause} is not modeled, and would cost up to about {worst_db:.1f} dB of GSNR."
    costly = cost_db(share, noise + TRANSCEIVER_NOISE).mean() > REFUSED_COST_DB
    if costly and largest.remedy:
        raise InputError(f"{link.where(context.label)}: {text} {largest.remedy}")
    if costly or (largest.remedy and worst_db > _NOTABLE_COST_DB):
        yield f"{context.label}: {text}"
