"""Everything about a link but its elements. Each class is one section of a link file."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from edfa_jax.errors import InputError
from edfa_jax.units import to_db, total_dbm
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ, Curve, curve, sample
from linkopt.spec.records import PER_CHANNEL, Step, StrictRecord, number, numbers, records

MAX_CHANNELS = 2000
MAX_MODES = 100
_SAME_BAUD = 0.01
_WIDEST_SLOT_GHZ = 200.0
_LONE_SLOT_GHZ = 50.0
_TOUCHING_GHZ = 1e-3

Frequencies = Annotated[tuple[float, ...] | None, numbers(LOWEST_THZ, HIGHEST_THZ)]
Power = Annotated[Curve | None, curve(-80, 40), PER_CHANNEL]
Ratio = Annotated[Curve | None, curve(-50, 200), PER_CHANNEL]


class Channels(StrictRecord):
    """The channel plan: an even grid, or a list of frequencies."""

    first_thz: Annotated[float | None, number(LOWEST_THZ, HIGHEST_THZ)] = None
    spacing_ghz: Annotated[float | None, number(1, 20_000)] = None
    count: Annotated[int | None, Field(ge=1, le=MAX_CHANNELS)] = None
    frequency_thz: Annotated[Frequencies, PER_CHANNEL] = None
    baud_gbd: Annotated[Curve, curve(0.1, 1000), PER_CHANNEL] = 32.0
    slot_ghz: Annotated[Curve | None, curve(0.1, 20_000), PER_CHANNEL] = None
    """What a monitor reads of each channel. Left out, it reaches to the nearest neighbor's."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        grid = (self.first_thz, self.spacing_ghz, self.count)
        if any(grid) if self.frequency_thz else not all(grid):
            raise ValueError(
                "give either `first_thz`, `spacing_ghz` and `count`, or `frequency_thz`."
            )
        frequency_thz = self.grid_thz()
        if len(frequency_thz) > MAX_CHANNELS:
            raise ValueError(f"a link has at most {MAX_CHANNELS} channels.")
        if frequency_thz.max() > HIGHEST_THZ:
            raise ValueError(f"the grid runs past {HIGHEST_THZ:g} THz. Check `spacing_ghz`.")
        return self

    def grid_thz(self) -> np.ndarray:
        """The frequencies, in the order given."""
        if self.first_thz and self.spacing_ghz and self.count:
            return (self.first_thz + np.arange(self.count) * self.spacing_ghz / 1e3).round(9)
        return np.array(self.frequency_thz)

    def slots_ghz(self) -> np.ndarray:
        """The width of each channel's slot, once the frequencies ascend."""
        frequency_thz = self.grid_thz()
        if self.slot_ghz is not None:
            return sample(self.slot_ghz, frequency_thz)
        baud_gbd = sample(self.baud_gbd, frequency_thz)
        if len(baud_gbd) == 1:
            return np.maximum(baud_gbd, self.spacing_ghz or _LONE_SLOT_GHZ)
        slack_ghz = np.diff(frequency_thz) * 1e3 - (baud_gbd[1:] + baud_gbd[:-1]) / 2
        room_ghz = baud_gbd + np.minimum(np.r_[np.inf, slack_ghz], np.r_[slack_ghz, np.inf])
        return np.maximum(baud_gbd, np.minimum(room_ghz, _WIDEST_SLOT_GHZ)).round(6)

    def check_room(self) -> None:
        """Raise unless each channel lies within a slot of its own, once the frequencies ascend."""
        frequency_thz = self.grid_thz()
        baud_gbd, slot_ghz = sample(self.baud_gbd, frequency_thz), self.slots_ghz()
        for key, unit, width in (("baud_gbd", "GBd", baud_gbd), ("slot_ghz", "GHz", slot_ghz)):
            crowded = np.diff(frequency_thz) * 1e3 < (width[1:] + width[:-1]) / 2 - _TOUCHING_GHZ
            for low in np.flatnonzero(crowded):
                raise InputError(
                    f"the channels at {frequency_thz[low]:.4f} and {frequency_thz[low + 1]:.4f} "
                    f"THz overlap at {width[low]:g} and {width[low + 1]:g} {unit}. Space them "
                    f"wider, or lower `{key}`."
                )
        for index in np.flatnonzero(slot_ghz < baud_gbd - _TOUCHING_GHZ):
            raise InputError(
                f"the channel at {frequency_thz[index]:.4f} THz has {baud_gbd[index]:g} GBd in a "
                f"slot of {slot_ghz[index]:g} GHz. Widen `slot_ghz`, or leave it out."
            )


class Launch(StrictRecord):
    """The power per channel that is sent, and the limits that the optimizer keeps it within."""

    power_dbm: Power = None
    """Left out, the density is even, at `total_dbm` or else at a mean of 0 dBm."""
    total_dbm: Annotated[float | None, number(-80, 50)] = None
    min_dbm: Power = None
    max_dbm: Power = None
    fixed_thz: Frequencies = None
    """Channels in service, which stay at `power_dbm`."""
    dark_thz: Frequencies = None
    idle_thz: Frequencies = None
    """Channels filled with ASE. They load the line at `power_dbm`, and count in no figure."""
    added_thz: Frequencies = None
    """Channels that are being added beside live ones."""
    live_change_db: Annotated[float | None, number(0.01, 100)] = None
    """How far that may move a live channel's received power, or lower its GSNR."""
    step_db: Step = None

    def spectrum_dbm(
        self, frequency_thz: np.ndarray, baud_gbd: np.ndarray, lit: np.ndarray
    ) -> np.ndarray:
        """The power of each channel. A dark one has what it would have if lit."""
        if self.power_dbm is not None:
            return sample(self.power_dbm, frequency_thz)
        even_dbm = even_density_db(baud_gbd)
        if self.total_dbm is None:
            return even_dbm
        return even_dbm + self.total_dbm - total_dbm(even_dbm[lit])


def even_density_db(baud_gbd: np.ndarray) -> np.ndarray:
    """Each channel's power over the mean, where all have the same density."""
    return to_db(baud_gbd / baud_gbd.mean()).round(12)


class Physics(StrictRecord):
    """Which effects of the fiber count."""

    raman: bool = True
    nonlinear: bool = True
    conventions: Literal["gnpy"] | None = None
    """With "gnpy": its analytic interference, and noise only within the symbol rate."""

    @property
    def whole_band(self) -> bool:
        """Whether ASE between, beside and in dark channels counts."""
        return self.conventions != "gnpy"


class Mode(StrictRecord):
    """One way in which a transceiver can run."""

    name: str = ""
    rate_gbps: Annotated[float, number(1, 100_000)]
    required_gsnr_db: Annotated[float, number(-20, 60)]
    """In the signal's bandwidth."""
    baud_gbd: Annotated[float | None, number(0.1, 1000)] = None
    """With it, only channels of this symbol rate can use the mode."""

    @property
    def title(self) -> str:
        return self.name or f"{self.rate_gbps:g}G"

    def fits(self, baud_gbd: np.ndarray) -> np.ndarray:
        """Which channels can use it."""
        return np.isclose(baud_gbd, self.baud_gbd or baud_gbd, rtol=_SAME_BAUD)


class Receiver(StrictRecord):
    """Noise that is added at the far end, and what is wanted there."""

    transceiver_osnr_db: Ratio = None
    """In 0.1 nm. It lowers OSNR and GSNR."""
    add_drop_osnr_db: Ratio = None
    """Likewise, for the add and drop stages together."""
    transceiver_snr_db: Ratio = None
    """In the signal's bandwidth. It lowers GSNR alone."""
    required_gsnr_db: Ratio = None
    """In the signal's bandwidth. With it, `min-gsnr` maximizes the worst margin."""
    target_shape_db: Annotated[Curve | None, curve(-80, 80), PER_CHANNEL] = None
    """The received shape that `flat` aims for. Left out, it is an even density."""
    modes: Annotated[tuple[Mode, ...], records(Mode, MAX_MODES)] = ()
    margin_db: Annotated[float, number(0, 30)] = 0.0
    """A channel carries a mode only with this much GSNR to spare."""


class Robust(StrictRecord):
    """What a launch must cope with, besides units that are unknown."""

    percentile: Annotated[float | None, number(1, 50)] = None
    """Optimize this percentile over the draws, rather than their mean."""
    aging_db: Annotated[float, number(0, 10)] = 0.0
    """Each span gains a loss of between nothing and this."""
    min_load: Annotated[float, number(0.01, 1)] = 1.0
    """The share of channels that is lit lies between this and 1."""
    draws: Annotated[int, Field(ge=8, le=4096)] = 256
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0


class Calibrated(StrictRecord):
    """What `calibrate` left unknown of the link."""

    posterior: Any = None
    """Draws of the elements' errors, or the path of their file."""
