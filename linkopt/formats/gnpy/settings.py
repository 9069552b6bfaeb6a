"""A link's settings in GNPy's terms: ROADM targets, and amplifiers' `operational` values.

Some follow from the light itself, such as the gain of a constant-power amplifier. `OperatingPoint`
therefore propagates the link first, under GNPy's conventions.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.units import to_db, to_linear, total_dbm
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Equalizer
from linkopt.formats.gnpy.design import DEGREE_TARGETS
from linkopt.formats.gnpy.spectrum import LitChannels
from linkopt.physics.light import Spectrum
from linkopt.spec.sections import Physics

SAME_DB = 0.002
"""Levels that differ by less count as equal. A judgment: far below `design.AGREEMENT_DB`."""
_HEADROOM_DB = 0.02
"""A target this far above the strongest channel cuts none, however GNPy's files round it."""


class DegreeSetting(NamedTuple):
    """How a ROADM treats the light that it sends along the path.

    Attributes:
        key: The one of `DEGREE_TARGETS` that `target` is stated as.
        target: The power per channel in dBm, or its density in mW/GHz.
        loss_db: GNPy's `roadm-maxloss` for each channel. Left out, it stays as it is.
    """

    key: str
    target: float
    loss_db: np.ndarray | None = None

    def lowered(self, by_db: float) -> "DegreeSetting":
        """The same with a lower target."""
        in_dbm = self.key == DEGREE_TARGETS[0]
        target = self.target - by_db if in_dbm else self.target * float(to_linear(-by_db))
        return self._replace(target=target)


class NetworkSettings(NamedTuple):
    """What to set in a GNPy network.

    Attributes:
        degrees: The setting of each ROADM, by its `uid`.
        operational: The keys of `operational` to change, by an element's `uid` and the index of
            one of its amplifiers. That index is 0 for a pumped fiber.
    """

    degrees: dict[str, DegreeSetting]
    operational: dict[tuple[str, int], dict[str, Any]]


class OperatingPoint(LitChannels):
    """A link's light before and after each element, under GNPy's conventions.

    `signal_dbm`, `power_dbm` and `osnr_db` have the shape (elements + 1, lit channels). Row `index`
    enters the element of that index. The link is propagated only when one of them is read.
    """

    def __init__(self, link: Link) -> None:
        super().__init__(
            link.replace(physics=Physics(raman=link.physics.raman, conventions="gnpy"))
        )

    @cached_property
    def received(self) -> Spectrum:
        """The spectrum at the receiver."""
        return self._of_lit(self.link.propagate())

    @cached_property
    def signal_dbm(self) -> np.ndarray:
        """The signal's power."""
        return np.vstack([self.launch_dbm, self._spectra.signal_dbm])

    @cached_property
    def power_dbm(self) -> np.ndarray:
        """The power of signal and noise."""
        return np.vstack([self.launch_dbm, self._spectra.total_dbm])

    @cached_property
    def osnr_db(self) -> np.ndarray:
        """The OSNR in the signal's bandwidth."""
        return np.vstack([np.full(len(self.launch_dbm), np.inf), self._spectra.osnr_db])

    @cached_property
    def _spectra(self) -> Spectrum:
        return self._of_lit(self.link.spectra())

    def _of_lit(self, spectrum: Spectrum) -> Spectrum:
        return Spectrum(*(np.asarray(rows)[..., self.lit] for rows in spectrum))

    @cached_property
    def offset_db(self) -> np.ndarray:
        """Each channel's offset from the ROADMs' targets, less the mean of all.

        The mean goes into the targets themselves, where GNPy's planner reads it too.
        """
        offset_db = super().offset_db
        return offset_db - offset_db.mean()

    def own(self, amplifier: Amplifier) -> np.ndarray:
        """A mask of the lit channels that an amplifier acts on."""
        return np.isin(self.frequency_thz, amplifier.channels_thz(self.frequency_thz))

    def gains_db(self, first: int, stop: int) -> np.ndarray:
        """What each channel gains across the elements from `first` up to, but not with, `stop`."""
        return self.signal_dbm[stop] - self.signal_dbm[first]

    def mean_gain_db(self, first: int, stop: int, channels: Any = ...) -> float:
        """The gain of the total power across amplifiers, without their own noise."""
        input_dbm = self.power_dbm[first, channels]
        return float(
            total_dbm(input_dbm + self.gains_db(first, stop)[channels]) - total_dbm(input_dbm)
        )

    def amplifier(self, index: int) -> dict[str, float]:
        """An amplifier's `operational`. At constant output power, the gain is the one reached."""
        element = self.link.elements[index]
        assert isinstance(element, Amplifier)
        own = self.own(element) | ~self.own(element).any()
        ports = (element.input_loss_db, element.output_loss_db)
        in_db, out_db = (float(self.sample(port)[own].mean().round(2)) for port in ports)
        gain_db = element.gain_db
        if gain_db is None:
            gain_db = self.mean_gain_db(index, index + 1, own) + in_db + out_db
        settings = {"gain_target": round(gain_db, 6), "tilt_target": round(element.tilt_db, 6)}
        return settings | {"in_voa": in_db, "out_voa": out_db}

    def target_dbm(self, index: int) -> np.ndarray:
        """The power that an equalizer is set to give each channel, with the launch's offsets."""
        element = self.link.elements[index]
        assert isinstance(element, Equalizer)
        if element.target_dbm is None:
            return self.power_dbm[index + 1]
        target_dbm = self.sample(element.target_dbm)
        if element.launch_reference_dbm is None:
            return target_dbm
        return target_dbm + self.launch_dbm - self.sample(element.launch_reference_dbm)

    def equalizer(self, index: int) -> DegreeSetting | None:
        """An equalizer as one target, if that and the channels' offsets describe it."""
        element = self.link.elements[index]
        assert isinstance(element, Equalizer)
        if element.target_dbm is None or element.extra_loss_db:
            return None
        target_dbm = self.target_dbm(index) - self.offset_db
        loss_db = self.sample(element.insertion_loss_db)
        if np.ptp(target_dbm) < SAME_DB:
            return DegreeSetting(DEGREE_TARGETS[0], float(target_dbm.mean()), loss_db)
        widths_ghz = (self.baud_gbd, self.slot_hz / 1e9)
        for key, width_ghz in zip(DEGREE_TARGETS[1:], widths_ghz, strict=True):
            if np.ptp(density_db := target_dbm - to_db(width_ghz)) < SAME_DB:
                return DegreeSetting(key, float(to_linear(density_db.mean())), loss_db)
        return None

    def fixed_loss(self, input_dbm: np.ndarray, loss_db: np.ndarray) -> DegreeSetting:
        """A ROADM setting that only takes this loss off each channel: its target cuts none."""
        target_dbm = (input_dbm - loss_db - self.offset_db).max() + _HEADROOM_DB
        return DegreeSetting(DEGREE_TARGETS[0], float(target_dbm), loss_db)
