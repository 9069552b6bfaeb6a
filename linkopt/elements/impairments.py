"""What a channel gathers along a line besides noise. None of it depends on the launch."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from linkopt.elements.block import ElementContext
from linkopt.physics.arrays import PerChannel
from linkopt.physics.filtering import Passband
from linkopt.spec.curves import Curve, curve, sample
from linkopt.spec.records import PER_CHANNEL, StrictRecord


class Impairments(NamedTuple):
    """Those of one element or of a whole line. Each is one number, or one per channel.

    Attributes:
        dispersion_ps_nm: The chromatic dispersion.
        pmd_ps: The polarization-mode dispersion, as the mean differential group delay.
        pdl_db: The polarization-dependent loss.
        latency_ms: The delay.
        passbands: Those of the filters, in the order that light meets them.
    """

    dispersion_ps_nm: PerChannel = 0.0
    pmd_ps: PerChannel = 0.0
    pdl_db: PerChannel = 0.0
    latency_ms: PerChannel = 0.0
    passbands: tuple[Passband, ...] = ()


def in_series(parts: Sequence[Impairments]) -> Impairments:
    """The impairments of elements in a row. PMD and PDL have random axes, and add in quadrature."""
    return Impairments(
        dispersion_ps_nm=sum(part.dispersion_ps_nm for part in parts),
        pmd_ps=np.sqrt(sum(part.pmd_ps**2 for part in parts)),
        pdl_db=np.sqrt(sum(part.pdl_db**2 for part in parts)),
        latency_ms=sum(part.latency_ms for part in parts),
        passbands=tuple(passband for part in parts for passband in part.passbands),
    )


class WithPolarization(StrictRecord):
    """The keys by which a built-in element states its effects on polarization.

    They count against a transceiver's margin, and change no power. Each is one number, a list with
    one value for each channel, or a `Table` over frequency.

    Attributes:
        pmd_ps: Its polarization-mode dispersion, as the mean differential group delay.
        pdl_db: Its polarization-dependent loss.
    """

    without_gradient: ClassVar[frozenset[str]] = frozenset({"pmd_ps", "pdl_db"})

    pmd_ps: Annotated[Curve, curve(0, 1000), PER_CHANNEL] = 0.0
    pdl_db: Annotated[Curve, curve(0, 100), PER_CHANNEL] = 0.0

    def impairments(self, context: ElementContext) -> Impairments:
        """What a channel gathers in the element besides noise.

        Args:
            context: The element in its link.
        """
        channel_thz = context.grid.channel_thz
        return Impairments(
            pmd_ps=sample(self.pmd_ps, channel_thz), pdl_db=sample(self.pdl_db, channel_thz)
        )
