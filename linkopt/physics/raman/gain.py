"""The Raman gain spectrum of a fiber, and the gain coefficients between waves that it gives."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from linkopt.physics.arrays import Array
from linkopt.physics.grid import FixedGrid
from linkopt.physics.silica import STANDARD_AREA_UM2, inverse_area


class Medium(NamedTuple):
    """The Raman gain spectrum of one kind of glass.

    Attributes:
        offset_thz: Ascending frequency offsets below the pump.
        gain: The Raman gain coefficient at each offset, in 1e-15 m/W. It is linear between the
            offsets, and 0 past the last.
        reference_thz: The pump frequency for which `gain` holds.
    """

    offset_thz: tuple[float, ...]
    gain: tuple[float, ...]
    reference_thz: float


class RamanCoefficients(NamedTuple):
    """The Raman coefficients among the channels, for each section of a span."""

    matrices: Float[Array, "media bins bins"]
    """The `raman_matrix` of each kind of glass in the link."""
    medium: Int[Array, " sections"] | None
    """Each section's index into `matrices`, or None if the link has only one kind of glass."""
    strength: Float[Array, " sections"]
    """A factor on each section's Raman gain."""

    def matrix(self, section: Int[Array, ""] | int) -> Float[Array, "bins bins"]:
        """Return the `raman_matrix` of a section's glass, without the section's `strength`."""
        return self.matrices[0 if self.medium is None else self.medium[section]]


# A linear spline, fitted by least squares to the profile of standard single-mode fiber in GNPy
# (Telecom Infra Project, BSD-3-Clause). It is within 0.15% of the peak everywhere.
_KNOTS = (
    *((0, 0), (0.5, 0.852), (1, 2.644), (1.5, 4.411), (2, 6.153), (2.5, 7.485), (3, 8.452)),
    *((3.5, 9.102), (4, 9.578), (4.5, 10.009), (5, 10.866), (5.5, 11.3), (6, 12.146)),
    *((6.5, 13.221), (8, 17.44), (8.5, 19.321), (9.5, 24.13), (10, 26.297), (11, 29.738)),
    *((11.5, 31.289), (12, 32.52), (12.5, 33.196), (12.75, 33.31), (13.25, 32.905)),
    *((13.5, 32.456), (14, 30.608), (14.5, 32.66), (14.75, 29.574), (15, 25.189), (15.5, 17.346)),
    *((16, 9.903), (16.5, 7.219), (17, 6.08), (17.5, 5.828), (18, 7.206), (18.25, 7.562)),
    *((18.5, 7.621), (18.75, 6.886), (19, 5.629), (19.5, 3.68), (20, 2.753), (21, 2.215)),
    *((21.5, 2.14), (22.5, 2.553), (23, 3.041), (23.5, 4.834), (24, 5.463), (24.5, 5.236)),
    *((25, 4.486), (26, 2.235), (26.5, 1.977), (27, 1.513), (28.5, 0.906), (30, 0.754)),
    *((30.5, 0.934), (32, 1.895), (33, 1.59), (34, 0.821), (34.5, 0.757), (36, 0.975)),
    *((37.5, 0.771), (39.5, 0.187), (42, 0)),
)
SILICA = Medium(tuple(x for x, _ in _KNOTS), tuple(y for _, y in _KNOTS), 206.184634)
"""The Raman gain spectrum of standard single-mode fiber, for a pump at 1454 nm."""


def raman_gain(
    medium: Medium, source_thz: Float[np.ndarray, " sources"], wave_thz: Float[np.ndarray, " waves"]
) -> Float[np.ndarray, "sources waves"]:
    """Return the Raman gain coefficient from each source to each wave, in µm²/(mW·km).

    Times the source's power and over the effective area, it is the wave's gain per km. It grows in
    proportion to the higher of the two frequencies, and is negative where the wave has the higher
    one. As in GNPy, the lower wave gains all the power that the higher one loses.
    """
    source_thz = source_thz[:, None]
    offset_thz = source_thz - wave_thz
    gain = np.interp(abs(offset_thz), medium.offset_thz, medium.gain, right=0) * 1e-3
    return np.sign(offset_thz) * gain * np.maximum(source_thz, wave_thz) / medium.reference_thz


@lru_cache(maxsize=4)
def raman_matrix(medium: Medium, grid: FixedGrid) -> Float[np.ndarray, "bins bins"]:
    """Return `raman_gain` among the bins of a grid, for all spans of one glass to share.

    The coupling of two waves is their coefficient over the arithmetic mean of their effective
    areas. A span divides by the geometric mean instead, which takes only one factor for each wave.
    This matrix includes the ratio of the two means, which makes up for that exactly in standard
    fiber, and closely in others.
    """
    bin_thz = grid.frequency_thz
    area = 1 / inverse_area(STANDARD_AREA_UM2, bin_thz)
    geometric_over_arithmetic = 2 * np.sqrt(area[:, None] * area) / (area[:, None] + area)
    return raman_gain(medium, bin_thz, bin_thz) * geometric_over_arithmetic
