"""How finely the spans of one kind in a link are worked out."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from edfa_jax.errors import InputError
from linkopt.elements.block import ElementContext, Run
from linkopt.elements.fiber.effects.base import Method
from linkopt.elements.fiber.pumps import PumpPlan
from linkopt.elements.fiber.sampling import Cells
from linkopt.physics.nli.gn_tables import LEAST_CELLS

MAX_FORM_VALUES = 70_000_000
"""Of all spans together. Only pumps need enough gain nodes to reach it."""
_NARROW_BAND_THZ, _TWO_BANDS_THZ = 5.2, 12.0
"""The widths of one amplifier's band, and of C and L together."""
_PUMPED_SEGMENTS, _SEGMENTS_OF_A_SPAN = 256, (2, 12)
"""For all pumped spans together, whose cost grows with its square, and the range for one span. With
12, mixing among three channels is within about 10% of brute force."""
_HYBRID_CELLS = 8 * LEAST_CELLS
"""For a span of unlike fibers, where one that gathers little dispersion may interfere most."""
_LOW_DISPERSION_PS_NM_KM = 2.0
"""About the least that G.655 fiber has in the C band."""
_MOST_KEPT_COUPLINGS = 60_000_000
"""Values in the matrices of interference that a link keeps, which is 240 MB."""


def choose_method(runs: Sequence[Run], cells: Sequence[Cells], pumps: PumpPlan | None) -> Method:
    """How many steps and nodes a link's spans take, to stay within 0.05 dB of brute force.

    Wide bands exchange more power, and uneven loss moves where along the span they do.
    """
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
            anchors, resolution = 6, _HYBRID_CELLS
    if any(_is_hybrid(row) and _has_low_dispersion(row, context) for row in cells):
        resolution = _HYBRID_CELLS
    if len(runs) * bins * (1 + anchors) * gain_nodes**2 > MAX_FORM_VALUES:
        raise InputError(
            f"{len(runs)} such pumped spans are too many for this many channels. Split the link at "
            "an amplifier, or take fewer and wider channels."
        )
    kept, analytic = len(runs) * anchors * bins**2 <= _MOST_KEPT_COUPLINGS, not physics.whole_band
    segments = int(np.clip(_PUMPED_SEGMENTS // len(runs), *_SEGMENTS_OF_A_SPAN)) if pumps else 1
    return Method(
        physics.nonlinear, analytic, steps, gain_nodes, anchors, kept, resolution, segments
    )


def _is_hybrid(cells: Cells) -> bool:
    """Whether a span has unlike fibers. Pumps may then move its interference between them."""
    glass = attrgetter("area_um2", "dispersion_ps_nm_km", "dispersion_slope_ps_nm2_km")
    return len({glass(fiber) for fiber in cells if fiber and fiber.length_km}) > 1


def _has_low_dispersion(cells: Cells, context: ElementContext) -> bool:
    """Whether any fiber of a span is near its zero at a channel. `context` is any of the link's."""
    return any(
        abs(fiber.dispersion_on_bins(context)).min() < _LOW_DISPERSION_PS_NM_KM
        for fiber in cells
        if fiber
    )
