"""An estimate of the interference that adds in field between spans, which the model leaves out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

PerSpan = Float[np.ndarray, " spans"]


class Sources(NamedTuple):
    """Where each span's interference arises, on the axis of the dispersion gathered so far."""

    center_ps2: PerSpan
    width_ps2: PerSpan
    share: PerSpan
    """Of the channel, which each turns into noise."""


def coherent_share(
    sources: Sources,
    victim: int,
    frequency_thz: Float[np.ndarray, " channels"],
    baud_gbd: Float[np.ndarray, " channels"],
) -> float:
    """What the spans' correlation adds to the sum of their shares, to within a factor of two.

    Two spans mix alike if they lie within their width of each other, or within the dispersion
    that it takes the channels to walk off by a symbol. It is for an even power density.
    """
    band_thz = baud_gbd / 1e3
    offset_thz = np.maximum(abs(frequency_thz - frequency_thz[victim]), band_thz[victim] / 4)
    blur_ps2 = 1 / (4 * np.pi * offset_thz * band_thz[victim])
    width_ps2 = sources.width_ps2
    weights = band_thz * blur_ps2 / (blur_ps2 + np.average(width_ps2, weights=sources.share))
    weights[victim] /= 2
    apart_ps2 = abs(sources.center_ps2[:, None] - sources.center_ps2)
    alike = np.zeros_like(apart_ps2)
    own = np.arange(len(weights)) == victim
    for group in filter(np.any, (own, ~own)):
        reach_ps2 = width_ps2 + np.average(blur_ps2[group], weights=weights[group])
        both_ps2 = (reach_ps2[:, None] + reach_ps2) / 2
        overlap = np.sqrt(np.outer(reach_ps2, reach_ps2)) / both_ps2
        alike += weights[group].sum() * overlap * np.exp(-apart_ps2 / both_ps2)
    field = np.sqrt(sources.share)
    return float(field @ alike @ field / weights.sum() - sources.share.sum())
