"""How finely the spans of one kind in a link are worked out."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.block import Run
from linkopt.elements.fiber.checks import outline
from linkopt.elements.fiber.effects.base import Method
from linkopt.elements.fiber.pumps import PumpPlan
from linkopt.elements.fiber.sampling import Cells
from linkopt.physics.nli.gn_tables import LEAST_CELLS
from linkopt.physics.nli.mixing import NARROW_GBD, Triples, narrow_triples

MAX_FORM_VALUES = 70_000_000
"""Of all spans together. Only pumps need enough gain nodes to reach it."""
_NARROW_BAND_THZ, _TWO_BANDS_THZ = 5.2, 12.0
_MOST_KEPT_COUPLINGS = 60_000_000
_WALK_OFF_OCTAVES = 3.0
"""Spans that walk off by so much less than the longest add little interference."""


def choose_method(runs: Sequence[Run], cells: Sequence[Cells], pumps: PumpPlan | None) -> Method:
    """Wide bands exchange more power, and uneven loss moves where along the span they do."""
    *_, grid, physics = context = runs[0][0]
    band_thz, bins = np.ptp(grid.frequency_thz), len(grid.frequency_thz)
    wide, steps = band_thz >= _NARROW_BAND_THZ, 0
    if physics.raman and not pumps:
        uneven = any(np.ptp(grid.sample(f.loss_curve(context))) for row in cells for f in row if f)
        steps = (8 if band_thz >= _TWO_BANDS_THZ else 4 if wide else 1) * (3 if uneven else 1)

    resolution = LEAST_CELLS
    if not (physics.raman and physics.nonlinear and physics.whole_band):
        gain_nodes, anchors = 0, 1
    elif not pumps:
        gain_nodes, anchors = (3, 2) if wide else (2, 1)
    else:
        gain_nodes, anchors = pumps.gain_nodes.series.shape[-1], 3
        if any(map(_is_hybrid, cells)):
            anchors, resolution = 6, 8 * LEAST_CELLS
    if len(runs) * bins * (1 + anchors) * gain_nodes**2 > MAX_FORM_VALUES:
        raise InputError(
            f"{len(runs)} such pumped spans are too many for this many channels. Split the link at "
            "an amplifier, or take fewer and wider channels."
        )
    kept, analytic = len(runs) * anchors * bins**2 <= _MOST_KEPT_COUPLINGS, not physics.whole_band
    return Method(physics.nonlinear, analytic, steps, gain_nodes, anchors, kept, resolution)


def _is_hybrid(cells: Cells) -> bool:
    """Pumps may then move the interference into another fiber than losses alone would."""
    glass = attrgetter("effective_area_um2", "dispersion_ps_nm_km", "dispersion_slope_ps_nm2_km")
    return len({glass(fiber) for fiber in cells if fiber and fiber.length_km}) > 1


def choose_triples(runs: Sequence[Run]) -> Triples | None:
    """They are chosen for a walk-off among those of the spans, rounded so that links share them."""
    *_, grid, physics = runs[0][0]
    if not (physics.nonlinear and physics.whole_band and min(grid.plan.baud_gbd) < NARROW_GBD):
        return None
    spans = ([context for context in run if context.element.distance_km] for run in runs)
    octaves = np.log2([outline(fibers).walk_off_ps2.mean() for fibers in spans if fibers] or [1])
    middle = (octaves.max() + max(octaves.min(), octaves.max() - _WALK_OFF_OCTAVES)) / 2
    return narrow_triples(grid, 2.0 ** round(middle))
