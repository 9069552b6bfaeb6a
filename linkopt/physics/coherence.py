"""The interference that adds in field between spans. The model adds it in power."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from linkopt.physics.arrays import PerChannel
from linkopt.physics.grid import FixedGrid
from linkopt.physics.nli import gn_tables
from linkopt.physics.nli.mixing import NARROW_GBD
from linkopt.physics.outline import Outline
from linkopt.physics.sections import effective_km

_CELLS_PER_SPAN = 32
_FEWEST_CELLS, _MOST_CELLS = 512, 16_384
_TINY = 1e-30


def coherent_ratios(
    spans: Sequence[Outline],
    shares: Float[np.ndarray, " spans"],
    joined: Bool[np.ndarray, " spans"],
    grid: FixedGrid,
    power_mw: PerChannel,
    victim: int,
) -> tuple[float, float]:
    """What adding in field adds, over the sum of the victim's shares.

    The first figure is for the whole line. The second is only within runs of spans, of which each
    is `joined` to the one before it.
    """
    cells = min(max(_CELLS_PER_SPAN << len(spans).bit_length(), _FEWEST_CELLS), _MOST_CELLS)
    gathered_ps2 = np.concatenate([span.length_km * span.beta2[:, [victim]] for span in spans])
    start_ps2, (extent_ps2,) = gn_tables.extent(gathered_ps2)
    starts_ps2 = np.split(start_ps2, np.cumsum([len(span.beta2) for span in spans]))
    edges_ps2 = np.linspace(0, extent_ps2, cells + 1)
    weights = _line_weights(grid, power_mw, victim, extent_ps2, cells)
    whole, run, within = 0, 0, 0.0
    shares = (shares + _TINY) / (shares + _TINY).sum()
    for span, start, share, is_joined in zip(spans, starts_ps2, shares, joined, strict=False):
        beta2 = span.beta2[:, [victim]]
        edges_km = np.clip((edges_ps2 - start) / beta2, 0, span.length_km)
        covered = span.height * np.sign(beta2) * effective_km(span.loss_per_km, edges_km)
        lines = gn_tables.transform(np.diff(covered.sum(0)))
        lines *= np.sqrt(share / (weights @ abs(lines) ** 2))
        if is_joined:
            within += 2 * weights @ (lines * np.conj(run)).real
        whole, run = whole + lines, run * is_joined + lines
    return float(weights @ abs(whole) ** 2 - 1), float(within)


def _carrier(
    grid: FixedGrid, lit: Bool[np.ndarray, " channels"], victim: int
) -> Bool[np.ndarray, " channels"]:
    """The victim and the narrow channels that adjoin it. They mix as one wide channel does."""
    baud_gbd = grid.on_channels(grid.baud_gbd)
    narrow = lit & (baud_gbd < NARROW_GBD)
    near = np.diff(grid.channel_thz) * 1e3 < baud_gbd[1:] + baud_gbd[:-1]
    group = np.r_[0, np.cumsum(~(near & narrow[1:] & narrow[:-1]))]
    return group == group[victim]


def _line_weights(
    grid: FixedGrid, power_mw: PerChannel, victim: int, extent_ps2: float, cells: int
) -> Float[np.ndarray, " lines"]:
    """What each line of a profile's power spectrum adds to the victim's interference."""
    band_thz, lit = grid.on_channels(grid.baud_gbd) / 1e3, power_mw > 0
    carrier = _carrier(grid, lit, victim)
    own_thz, others = band_thz[carrier].sum(), lit & ~carrier
    offset_thz = abs(grid.channel_thz - grid.channel_thz[carrier].mean())[others]
    rate = np.pi**2 * own_thz * extent_ps2
    weight = 2 * (power_mw**2 / band_thz)[others] * (own_thz / power_mw[carrier].sum()) ** 2
    cross = gn_tables.line_weights(cells, gn_tables.EVEN, 2 * rate * offset_thz, weight)
    own = np.array([[rate], [gn_tables.OWN_AREA]]) * own_thz
    return cross + gn_tables.line_weights(cells, gn_tables.OWN, *own)
