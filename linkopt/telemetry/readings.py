"""The readings of a link's monitors, as a calibration takes them.

A record is one line of the user's table, or one poll of a monitor. It may hold several quantities,
such as a spectrum and a total power, and each of those becomes one row of `Readings`.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import Diagnostic
from linkopt.cascade.link import Link

MAX_VALUES = 20_000_000
"""The most rows of `Readings` times channels. A fit takes about 100 bytes for each."""


class Quantity(IntEnum):
    """What a monitor reads: power per channel, total power, or a ratio per channel."""

    SPECTRUM, TOTAL, OSNR, GSNR = range(4)


class Monitor(NamedTuple):
    """An instrument, and what the user has stated of it.

    Attributes:
        element: The index of the element after which it reads, or whose port it reads.
        quantity: What it reads. A BER or a Q-factor has been turned into a GSNR.
        port: For a total power that an element reads itself, at which of its ports. An amplifier
            reads its own band, inside its input and output losses. Empty for any other monitor.
        tap_db: How much too low it reads, or None if that is not stated.
        accuracy_db: The standard deviation of its fixed error, or None if that is not stated.
    """

    element: int
    quantity: Quantity
    port: Literal["", "input", "output"] = ""
    tap_db: float | None = None
    accuracy_db: float | None = None

    @property
    def position(self) -> int:
        """The index of the last element before it. At the link's start this is -1."""
        return self.element - (self.port == "input")

    @property
    def reads_power(self) -> bool:
        """Whether it reads a power and not a ratio. Only then does a tap change its reading."""
        return self.quantity in (Quantity.SPECTRUM, Quantity.TOTAL)

    def label(self, link: Link) -> str:
        """The monitor in words, such as "the spectrum at the far end"."""
        what = ("spectrum", "total power", "OSNR", "GSNR")[self.quantity]
        if self.port:
            return f"the {self.port} power of {link.label(self.element)}"
        far = self.element == len(link.elements) - 1
        return f"the {what} " + ("at the far end" if far else f"after {link.label(self.element)}")


class SettingColumn(NamedTuple):
    """A column such as `amp2.gain_db`, which states an element's setting for each record."""

    element: int
    key: str
    within: tuple[int, ...]
    """The index within the setting, where that is a list such as the pumps' powers."""


class Readings(NamedTuple):
    """What the monitors read, with one row for each quantity of each record, in order of time."""

    launch_dbm: Float[np.ndarray, "rows channels"]
    lit: Bool[np.ndarray, "rows channels"]
    value_db: Float[np.ndarray, "rows channels"]
    """NaN where nothing was read. A total power stands in the first column."""
    monitor: Int[np.ndarray, " rows"]
    """An index into `Telemetry.monitors`."""
    settings: Float[np.ndarray, "rows settings"]
    """How far each of `Telemetry.settings` lay from the link's own value."""
    launch: Int[np.ndarray, " rows"]
    """Rows of one profile or launch share this number. Cross-validation keeps them together."""
    time_index: Int[np.ndarray, " rows"]
    """The rank of the row's time or, if the records have no times, of its record."""
    record: Int[np.ndarray, " rows"]
    """An index into `Telemetry.source` and `Telemetry.time`."""

    @classmethod
    def to_predict(cls, launch_dbm: np.ndarray, monitor: np.ndarray) -> "Readings":
        """Rows with no values, at the link's own settings. NaN in a launch is a dark channel."""
        lit, zeros = ~np.isnan(launch_dbm), np.zeros_like(monitor)
        spectra = np.nan_to_num(launch_dbm), lit, np.full(lit.shape, np.nan)
        return cls(*spectra, monitor, np.zeros((len(lit), 0)), zeros, zeros, zeros)

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> "Readings":
        """The rows of several sets of readings, one set after another."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.record)

    @property
    def fullest(self) -> int:
        """The first row with the most lit channels."""
        return int(self.lit.sum(1).argmax())

    def pick(self, rows: np.ndarray | slice) -> "Readings":
        """Some of the rows, by their indices, a mask or a slice."""
        return Readings(*(field[rows] for field in self))


class Telemetry(NamedTuple):
    """The records that passed screening, as readings of a link that has their channels.

    Attributes:
        link: The link as stated, on the channels that were read.
        readings: What was read.
        monitors: The instruments, in the order in which light passes them.
        settings: The settings that differ between readings.
        diagnostics: What reading, screening and matching found.
        source: Where each record stands, such as "day.csv, row 12", (records,).
        time: When each was read, (records,). Either all are NaT, or none is.
        origin: Whether they were "measured", "simulated", or "measured and simulated".
        launch_stated: Whether the records give their launch. If not, the link's own stands.
        ideal_receiver: Whether a GSNR was worked out from a BER by the formula of an ideal
            receiver, so that it holds all that the transceiver loses against theory.
        launch_accuracy_db: The standard deviation of the fixed error of the monitor that read the
            launch, or None if that is not stated. Any stated tap is already added to the launch.
    """

    link: Link
    readings: Readings
    monitors: list[Monitor]
    settings: list[SettingColumn]
    diagnostics: list[Diagnostic]
    source: np.ndarray
    time: np.ndarray
    origin: str
    launch_stated: bool = True
    ideal_receiver: bool = False
    launch_accuracy_db: float | None = None

    @property
    def has_times(self) -> bool:
        """Whether the records state when they were read."""
        return not np.isnat(self.time).any()

    def reads(self, *quantities: Quantity) -> bool:
        """Whether any monitor reads one of these quantities."""
        return any(monitor.quantity in quantities for monitor in self.monitors)

    @property
    def main_monitor(self) -> int:
        """The index of the monitor whose noise and residuals stand for those of the whole fit.

        It is the last one that reads a spectrum or, where there is none, the last of any kind.
        """
        indices = range(len(self.monitors))
        return max(indices, key=lambda at: (self.monitors[at].quantity is Quantity.SPECTRUM, at))
