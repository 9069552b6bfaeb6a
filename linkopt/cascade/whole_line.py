"""Putting the whole line's interference into light that has crossed all the elements.

The loop over the elements gives each span's own interference, and each channel's level in each
segment. `linkopt.physics.nli.line` makes a correction of those levels, which is applied here.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Int

from linkopt.cascade.loop import Cascade
from linkopt.physics.arrays import Array
from linkopt.physics.light import Light
from linkopt.physics.nli.line import Correction, Levels, Upstream
from linkopt.physics.nli.path import joined

_FAINT_MW = 1e-18
"""Fainter light is left as it is. Single precision cannot differentiate a division by it."""
_MOST_INTERFERENCE = 0.999


def uncorrected(light: Light) -> Light:
    """Another link's light without that link's correction, so that one can be made for both."""
    if light.upstream is None:
        return light
    factor, mixing, drained = light.upstream.correction
    light = light._replace(
        signal_mw=light.signal_mw * (1 + light.grid.on_bins(drained)),
        nli_mw=jnp.maximum(light.nli_mw - light.signal_mw * light.grid.on_bins(mixing), 0),
    )
    return _corrected(light, Correction(1 / factor, 0 * factor, 0 * factor))


def with_whole_line(
    cascade: Cascade,
    levels: Levels,
    light: Light,
    light_along: Light | None,
    segments_passed: Int[Array, " elements"] | None,
) -> tuple[Light, Light | None]:
    """The light at the far end, and any light after each element, with their corrections.

    Args:
        cascade: The link, which must have a `line`.
        levels: Those of the link's own segments.
        light: At the far end, as the loop gave it. It holds what it met upstream, if anything.
        light_along: After each element, or None.
        segments_passed: How many of the link's segments lie before the end of each element.
    """
    assert cascade.line is not None
    line, path, upstream, earlier = cascade.line, cascade.path(), light.upstream, 0
    if upstream is not None:
        path, earlier = joined([upstream.path, path]), len(upstream.path.loss)
        line = line.along(path)
        levels = jax.tree.map(lambda *parts: jnp.concatenate(parts), upstream.levels, levels)

    def by_segment() -> Correction:
        """The correction after no segment, after one, and so on."""
        factor, *of_three = line.correction(levels, by_segment=True)
        factor = jnp.pad(factor, ((1, 0), (0, 0)), constant_values=1)
        of_three = [jnp.pad(rows, ((1, 0), (0, 0))) for rows in of_three]
        if upstream is not None:  # The mixing upstream was summed at that link's own points.
            pairs = zip(of_three, upstream.correction[1:], strict=True)
            of_three = [jnp.maximum(rows + (sent - rows[earlier])[None], 0) for rows, sent in pairs]
        return Correction(factor, *of_three)

    if upstream is None:
        correction = line.correction(levels)
    else:
        correction = Correction._make(rows[-1] for rows in by_segment())
    if light_along is not None and segments_passed is not None:
        along = Correction._make(rows[earlier + segments_passed] for rows in by_segment())
        light_along = _corrected(light_along, along)
    light = _corrected(light, correction)._replace(upstream=Upstream(path, levels, correction))
    return light, light_along


def _corrected(light: Light, correction: Correction) -> Light:
    """The light with its interference corrected.

    The spans have left a share of the light undisturbed. That share is raised to the power of the
    correction's factor, as if each span had turned so much more of the light into noise. The
    products of three channels then take their power from the signals.
    """
    total_mw, (factor, mixing, drained) = light.inband_mw, map(light.grid.on_bins, correction)
    present = total_mw > _FAINT_MW
    disturbed = jnp.where(present, light.nli_mw, 0) / jnp.where(present, total_mw, 1)
    change = jnp.expm1((factor - 1) * jnp.log1p(-jnp.minimum(disturbed, _MOST_INTERFERENCE)))
    signal_mw = light.signal_mw * (1 + change) / (1 + drained)
    return light._replace(
        signal_mw=signal_mw,
        ase_mw=light.ase_mw * (1 + change),
        nli_mw=light.nli_mw - (light.signal_mw + light.ase_mw) * change + mixing * signal_mw,
    )
