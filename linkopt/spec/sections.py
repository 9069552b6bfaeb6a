"""Everything about a link but its elements. Each class is one section of a link file.

A per-channel key takes one number for all channels, a list with one value for each, or a `Table`
over frequency.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from edfa_jax.errors import InputError
from edfa_jax.units import to_db, total_dbm
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ, Curve, curve, sample
from linkopt.spec.modulation import MODULATION, Modulation
from linkopt.spec.records import PER_CHANNEL, Step, StrictRecord, number, numbers, records
from linkopt.spec.transceiver import Mode

MAX_CHANNELS = 2000
"""Chosen to hold the S, C and L bands at 12.5 GHz. Memory grows with its square."""
MAX_MODES = 100
"""Chosen to be well above the modes of one transceiver, to refuse a runaway file."""
_WIDEST_SLOT_GHZ = 200.0
"""The widest slot that is assumed, so that a gap in the plan does not count as a channel's own. It
is chosen as the widest spacing in common use.
"""
_LONE_SLOT_GHZ = 50.0
"""The slot that is assumed for a single channel: that of the usual fixed grid."""
TOUCHING_GHZ = 1e-3
"""Channels may overlap by this much, which is chosen to forgive the rounding of frequencies."""

Frequencies = Annotated[tuple[float, ...] | None, numbers(LOWEST_THZ, HIGHEST_THZ)]
"""The type of an optional list of frequencies in THz."""
SomeChannels = Annotated[
    Frequencies, BeforeValidator(lambda x: None if isinstance(x, tuple) and not x else x)
]
"""The frequencies of some of the channels. An empty list is the same as none."""
Power = Annotated[Curve | None, curve(-80, 40), PER_CHANNEL]
"""The type of an optional power in dBm that may differ by channel."""
Ratio = Annotated[Curve | None, curve(-50, 200), PER_CHANNEL]
"""The type of an optional signal-to-noise ratio in dB that may differ by channel."""


class Channels(StrictRecord):
    """The channel plan: an even grid, or a list of frequencies.

    Give either `first_thz`, `spacing_ghz` and `count`, or `frequency_thz`. A per-channel key takes
    one number, a list with one value for each channel, or a `Table` over frequency.

    Attributes:
        first_thz: The center of the lowest channel of an even grid.
        spacing_ghz: The distance between the centers of that grid.
        count: How many channels that grid has, at most 2,000.
        frequency_thz: In place of a grid, each channel's center, in any order. Every per-channel
            list in the link follows this order, until the `Link` sorts them all.
        baud_gbd: The symbol rate, per channel. Channels may not overlap.
        slot_ghz: The width of the channel's slot, which is the band that a monitor reads for it,
            per channel. Left out, it reaches to the nearest neighbor's slot and is at most 200 GHz;
            a single channel has 50 GHz.
        modulation: "qpsk", "8qam", "16qam", "64qam", "gaussian", or the `Moments` of another
            constellation; for all channels, or a list with one for each. Left out, the symbols are
            Gaussian, which causes more interference than any of the others.
        accumulated_dispersion_ps_nm: The dispersion that a channel has gathered before it enters
            the link, per channel. It makes the channel interfere more like a Gaussian one.

    Raises:
        InputError: If both forms or neither are given, or a value is out of range.

    Example:
        >>> Channels(first_thz=193.0, spacing_ghz=50, count=3).grid_thz().tolist()
        [193.0, 193.05, 193.1]
        >>> Channels(frequency_thz=[193.0, 193.1], baud_gbd=[32, 64]).slots_ghz().tolist()
        [84.0, 116.0]
    """

    first_thz: Annotated[float | None, number(LOWEST_THZ, HIGHEST_THZ)] = None
    spacing_ghz: Annotated[float | None, number(1, 20_000)] = None
    count: Annotated[int | None, Field(ge=1, le=MAX_CHANNELS)] = None
    frequency_thz: Annotated[Frequencies, PER_CHANNEL] = None
    baud_gbd: Annotated[Curve, curve(0.1, 1000), PER_CHANNEL] = 32.0
    slot_ghz: Annotated[Curve | None, curve(0.1, 20_000), PER_CHANNEL] = None
    modulation: Annotated[Modulation | None, MODULATION, PER_CHANNEL] = None
    accumulated_dispersion_ps_nm: Annotated[Curve, curve(-1e6, 1e6), PER_CHANNEL] = 0.0

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        """Require either a whole even grid or a list of frequencies, within the size limits."""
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
        """The channels' centers in THz, in the order given, (channels,)."""
        if self.first_thz and self.spacing_ghz and self.count:
            return (self.first_thz + np.arange(self.count) * self.spacing_ghz / 1e3).round(9)
        return np.array(self.frequency_thz)

    def slots_ghz(self) -> np.ndarray:
        """The width of each channel's slot in GHz, (channels,). The frequencies must ascend."""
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
        """Check that each channel lies within a slot of its own. The frequencies must ascend.

        Raises:
            InputError: If channels or slots overlap, or a slot is narrower than its channel.
        """
        frequency_thz = self.grid_thz()
        baud_gbd, slot_ghz = sample(self.baud_gbd, frequency_thz), self.slots_ghz()
        for key, unit, width in (("baud_gbd", "GBd", baud_gbd), ("slot_ghz", "GHz", slot_ghz)):
            crowded = np.diff(frequency_thz) * 1e3 < (width[1:] + width[:-1]) / 2 - TOUCHING_GHZ
            for low in np.flatnonzero(crowded):
                raise InputError(
                    f"the channels at {frequency_thz[low]:.4f} and {frequency_thz[low + 1]:.4f} "
                    f"THz overlap at {width[low]:g} and {width[low + 1]:g} {unit}. Space them "
                    f"wider, or lower `{key}`."
                )
        for index in np.flatnonzero(slot_ghz < baud_gbd - TOUCHING_GHZ):
            raise InputError(
                f"the channel at {frequency_thz[index]:.4f} THz has {baud_gbd[index]:g} GBd in a "
                f"slot of {slot_ghz[index]:g} GHz. Widen `slot_ghz`, or leave it out."
            )


class Launch(StrictRecord):
    """The power that is sent in each channel, and the limits that the optimizer keeps it within.

    A per-channel key takes one number, a list with one value for each channel, or a `Table` over
    frequency.

    Attributes:
        power_dbm: The power per channel that `evaluate` sends and `optimize` starts from. Left out,
            all channels have the same power per GBd. Their total is then `total_dbm`, or else their
            mean is 0 dBm.
        total_dbm: The total power of the lit channels, which `optimize` keeps constant.
        min_dbm: The least that the optimizer may launch, per channel. The default is -60 dBm.
        max_dbm: The most that the optimizer may launch, per channel. The default is 25 dBm.
        fixed_thz: The channels in service, which stay at `power_dbm`.
        dark_thz: The channels that are off.
        idle_thz: The channels that are filled with ASE. They load the line at `power_dbm`, and
            count in no objective or summary.
        added_thz: The channels that are being added beside live ones. If it is left out and
            `fixed_thz` is stated, all the other channels are being added.
        live_change_db: How far a change may move a live channel's received power, or lower its
            GSNR. The default is 0.5 dB. If it is stated and no channel is being added, all channels
            count as live.
        step_db: The resolution of the launch. The optimizer gives powers that are whole multiples
            of it.
        device: The device that holds the transmitters, as the network's management calls it.
        component: The name of each channel's transmitter within that device, as a list.

    Example:
        >>> from linkopt import Channels, Fiber, Link
        >>> plan = Channels(first_thz=193.0, spacing_ghz=50, count=10)
        >>> link = Link(plan, [Fiber(length_km=80)], Launch(total_dbm=13, max_dbm=6))
        >>> link.launch_dbm[:3].round(2).tolist()
        [3.0, 3.0, 3.0]
    """

    power_dbm: Power = None
    total_dbm: Annotated[float | None, number(-80, 50)] = None
    min_dbm: Power = None
    max_dbm: Power = None
    fixed_thz: SomeChannels = None
    dark_thz: SomeChannels = None
    idle_thz: SomeChannels = None
    added_thz: SomeChannels = None
    live_change_db: Annotated[float | None, number(0.01, 100)] = None
    step_db: Step = None
    device: str = ""
    component: Annotated[tuple[str, ...] | None, PER_CHANNEL] = None

    def spectrum_dbm(
        self, frequency_thz: np.ndarray, baud_gbd: np.ndarray, lit: np.ndarray
    ) -> np.ndarray:
        """The power of each channel in dBm, (channels,). A dark one has what it would have if lit.

        Args:
            frequency_thz: The channels' centers, (channels,).
            baud_gbd: Their symbol rates, (channels,).
            lit: Which of them are on and so share `total_dbm`, (channels,).
        """
        if self.power_dbm is not None:
            return sample(self.power_dbm, frequency_thz)
        even_dbm = even_density_db(baud_gbd)
        if self.total_dbm is None:
            return even_dbm
        return even_dbm + self.total_dbm - total_dbm(even_dbm[lit])


def even_density_db(baud_gbd: np.ndarray) -> np.ndarray:
    """Each channel's power over the mean power, when all have the same spectral density."""
    return to_db(baud_gbd / baud_gbd.mean()).round(12)


class Physics(StrictRecord):
    """Which effects of the fiber are modeled.

    Attributes:
        raman: Whether stimulated Raman scattering moves power between the channels.
        nonlinear: Whether nonlinear interference and guided-acoustic-wave scattering are added.
        conventions: Left out, the accurate physics is used. "gnpy" takes GNPy's analytic
            interference, and counts noise only within each channel's symbol rate.
    """

    raman: bool = True
    nonlinear: bool = True
    conventions: Literal["gnpy"] | None = None

    @property
    def whole_band(self) -> bool:
        """Whether ASE between, beside and in dark channels counts."""
        return self.conventions != "gnpy"


class Receiver(StrictRecord):
    """The noise that is added at the far end, and what is wanted there.

    A per-channel key takes one number, a list with one value for each channel, or a `Table` over
    frequency.

    Attributes:
        transceiver_osnr_db: The transceiver's own OSNR in 0.1 nm, per channel. It lowers OSNR and
            GSNR.
        add_drop_osnr_db: The OSNR of the add and drop stages together in 0.1 nm, per channel. It
            lowers OSNR and GSNR.
        transceiver_snr_db: The transceiver's electrical SNR in the signal's bandwidth, per channel.
            It lowers GSNR alone.
        required_gsnr_db: The GSNR that is needed in the signal's bandwidth, per channel. With it,
            the objective `min-gsnr` maximizes the worst margin.
        target_shape_db: The received shape that the objective `flat` aims for, per channel. Left
            out, the aim is the same power per GBd in all channels.
        modes: The transceiver's modes, as `Mode`s or dictionaries of their keys. Each channel
            carries the fastest one that its margin allows.
        margin_db: A channel carries a mode only with this much margin to spare.

    Example:
        >>> receiver = Receiver(modes=[{"rate_gbps": 400, "required_gsnr_db": 17.3}], margin_db=1)
        >>> receiver.modes[0].title
        '400G'
    """

    transceiver_osnr_db: Ratio = None
    add_drop_osnr_db: Ratio = None
    transceiver_snr_db: Ratio = None
    required_gsnr_db: Ratio = None
    target_shape_db: Annotated[Curve | None, curve(-80, 80), PER_CHANNEL] = None
    modes: Annotated[tuple[Mode, ...], records(Mode, MAX_MODES)] = ()
    margin_db: Annotated[float, number(0, 30)] = 0.0


class Robust(StrictRecord):
    """The uncertain conditions that a launch must cope with, and how they are drawn.

    The optimizer searches over random versions of a link that states aging or part loads here, has
    unknown amplifier units, or was calibrated.

    Attributes:
        percentile: Maximize this percentile of the objective over the draws, from 1 to 50. Left
            out, the mean is maximized.
        aging_db: In each draw, each span gets a further random loss of between 0 and this value.
        min_load: In each draw, a random share of the channels is lit, between this value and 1.
        draws: How many versions of the link the optimizer searches over.
        seed: The same seed gives the same draws, and the same intervals in a result.
    """

    percentile: Annotated[float | None, number(1, 50)] = None
    aging_db: Annotated[float, number(0, 10)] = 0.0
    min_load: Annotated[float, number(0.01, 1)] = 1.0
    draws: Annotated[int, Field(ge=8, le=4096)] = 256
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0


class SettingInService(StrictRecord):
    """The value that one setting has on the line in service.

    Attributes:
        element: The element's name if no other has it, or else its type and its number among the
            others of that type, as in "amplifier#2".
        key: The setting, such as `gain_db`.
        value: One number, or a list: for each channel in ascending frequency, or for each pump.
    """

    element: str
    key: str
    value: Annotated[Curve, curve(-np.inf, np.inf, axes=())]


class InService(StrictRecord):
    """The `[in_service]` section: the line as it runs until the link's settings are applied.

    `optimize` and `plan_change` fill it in, so that `evaluate` counts the live channels' change
    from the same line as they did. Remove it once the change has been made.

    Attributes:
        frequency_thz: The link's channels, ascending. The section is ignored if the link's channels
            differ from these.
        power_dbm: The launch power in service of each channel, in that order. Left out, it is the
            link's own.
        dark_thz, idle_thz: The channels that are off, and those that are filled with ASE.
        settings: Each setting that differs from the link's, with its `element`, `key` and `value`.
    """

    frequency_thz: Frequencies = None
    power_dbm: Annotated[tuple[float, ...] | None, numbers(-80, 40)] = None
    dark_thz: SomeChannels = None
    idle_thz: SomeChannels = None
    settings: Annotated[tuple[SettingInService, ...], records(SettingInService)] = ()

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        """Require the channels, and a power for each if any is stated."""
        if self.stated() and not self.frequency_thz:
            raise ValueError("`frequency_thz` is missing. List the link's channels, ascending.")
        if self.power_dbm and len(self.power_dbm) != len(self.frequency_thz or ()):
            raise ValueError("`power_dbm` needs one value for each of `frequency_thz`.")
        return self


class Calibrated(StrictRecord):
    """The `[calibration]` section, which `calibrate` fills in.

    Attributes:
        posterior: Draws of the errors that the calibration left in the elements' numbers: a
            `Posterior`, or the path of its file. Intervals and draws of the link use them.
    """

    posterior: Any = None
