"""Transceiver modes, as a data sheet states them."""

from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from edfa_jax.units import to_db
from linkopt.spec.modulation import ONE_FORMAT, Moments
from linkopt.spec.records import StrictRecord, number, numbers, record

OSNR_BANDWIDTH_GHZ = 12.5
"""The 0.1 nm in which data sheets state OSNR."""
SAME_BAUD = 0.01
"""Symbol rates within this share of each other count as one. It is chosen to allow for rounding."""
_MOST_POINTS = 64
"""In a table of penalties. Chosen far above the handful that data sheets give."""

_Ratio = Annotated[float | None, number(-20, 200)]
_Power = Annotated[float | None, number(-80, 40)]


def to_01nm_db(baud_gbd: np.ndarray) -> np.ndarray:
    """What to add to a signal-to-noise ratio in the signal's bandwidth, to have it in 0.1 nm."""
    return to_db(baud_gbd / OSNR_BANDWIDTH_GHZ)


class Penalty(StrictRecord):
    """The OSNR that an impairment costs, interpolated linearly between some of its values.

    Attributes:
        at: Values of the impairment, in its own unit: ps/nm, ps, dB or dBm.
        penalty_db: The penalty at each of them.
    """

    at: Annotated[tuple[float, ...], numbers(-1e7, 1e7)]
    penalty_db: Annotated[tuple[float, ...], numbers(0, 50)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse lists that make no table."""
        if not len(set(self.at)) == len(self.at) == len(self.penalty_db) <= _MOST_POINTS:
            raise ValueError(
                f"`at` needs up to {_MOST_POINTS} distinct entries, and `penalty_db` one for each."
            )
        return self

    def points(self) -> np.ndarray:
        """Two rows: `at` in ascending order, and the penalties."""
        return np.transpose(sorted(zip(self.at, self.penalty_db, strict=True)))


class BerCurve(StrictRecord):
    """A transceiver's pre-FEC BER against OSNR, measured back to back.

    Attributes:
        osnr_db: The OSNR of each point, in 0.1 nm.
        ber: The BER there.
    """

    osnr_db: Annotated[tuple[float, ...], numbers(-20, 100)]
    ber: Annotated[tuple[float, ...], numbers(1e-30, 0.49)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse lists that make no falling curve."""
        if not len(self.osnr_db) == len(self.ber) > 1:
            raise ValueError("`osnr_db` needs two or more entries, and `ber` one for each.")
        if self.ber[np.argmax(self.osnr_db)] >= self.ber[np.argmin(self.osnr_db)]:
            raise ValueError("`ber` must fall as `osnr_db` rises. Check the order of both lists.")
        return self


class Mode(StrictRecord):
    """One way in which a transceiver can run.

    State what it needs in one of three ways: `required_osnr_db`, `required_gsnr_db`, or
    `back_to_back` with `max_ber`. A limit that is left out does not apply.

    Attributes:
        name: What results call it. The default is its rate, such as "400G".
        rate_gbps: The data rate that it carries.
        baud_gbd: If stated, only channels within 1% of this symbol rate can use the mode.
        modulation: Its modulation format, as in `Channels`. It is used for channels that state
            none.
        roll_off: The roll-off of its root-raised-cosine spectrum, on which the filtering penalty
            depends.
        required_osnr_db: The least OSNR that it needs, in 0.1 nm. All noise counts against it.
        required_gsnr_db: The least GSNR that it needs, in the signal's bandwidth.
        back_to_back: Its measured BER against OSNR.
        max_ber: The most pre-FEC BER that its code corrects.
        tx_osnr_db: Its transmitter's own OSNR in 0.1 nm. In this mode's margin, it takes the
            place of the receiver's `transceiver_osnr_db`.
        tx_out_of_band_osnr_db: The OSNR in 0.1 nm that results from the noise which all the other
            transmitters on the same combiner emit into its band.
        min_launch_dbm, max_launch_dbm: The powers that its transmitter can send.
        min_power_dbm, max_power_dbm: The signal powers that its receiver takes.
        max_dispersion_ps_nm, max_pmd_ps, max_pdl_db: The most dispersion, PMD and PDL that it
            tolerates. The dispersion's sign is ignored, and PMD is the mean differential group
            delay.
        dispersion_penalty, pmd_penalty, pdl_penalty: Tables of the penalty in dB against
            dispersion, PMD and PDL. The penalty at 0 is 0 dB unless the table says otherwise, and
            the mode fails beyond the table's ends. The dispersion's sign is ignored, unless the
            table has a negative entry.
        power_penalty: A table of the penalty in dB against the received power in dBm. The mode
            fails below the table's first entry.

    Raises:
        InputError: Unless just one requirement is stated, or if a range is upside down.

    Example:
        >>> zr = Mode(name="ZR", rate_gbps=400, required_osnr_db=26, max_dispersion_ps_nm=2400)
        >>> zr.title
        'ZR'
    """

    name: str = ""
    rate_gbps: Annotated[float, number(1, 100_000)]
    baud_gbd: Annotated[float | None, number(0.1, 1000)] = None
    modulation: Annotated[str | Moments | None, ONE_FORMAT] = None
    roll_off: Annotated[float, number(0, 1)] = 0.1
    required_osnr_db: Annotated[float | None, number(-20, 60)] = None
    required_gsnr_db: Annotated[float | None, number(-20, 60)] = None
    back_to_back: Annotated[BerCurve | None, record(BerCurve)] = None
    max_ber: Annotated[float | None, number(1e-15, 0.3)] = None
    tx_osnr_db: _Ratio = None
    tx_out_of_band_osnr_db: _Ratio = None
    min_launch_dbm: _Power = None
    max_launch_dbm: _Power = None
    min_power_dbm: _Power = None
    max_power_dbm: _Power = None
    max_dispersion_ps_nm: Annotated[float | None, number(0, 1e7)] = None
    max_pmd_ps: Annotated[float | None, number(0, 1000)] = None
    max_pdl_db: Annotated[float | None, number(0, 100)] = None
    dispersion_penalty: Annotated[Penalty | None, record(Penalty)] = None
    pmd_penalty: Annotated[Penalty | None, record(Penalty)] = None
    pdl_penalty: Annotated[Penalty | None, record(Penalty)] = None
    power_penalty: Annotated[Penalty | None, record(Penalty)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a mode with no requirement or several, and ranges that are upside down."""
        needs = (self.required_osnr_db, self.required_gsnr_db, self.back_to_back)
        if sum(need is not None for need in needs) != 1:
            raise ValueError(
                "state one of `required_osnr_db` (in 0.1 nm), `required_gsnr_db` (in the signal's "
                "bandwidth) and `back_to_back`."
            )
        if self.back_to_back and not min(self.back_to_back.ber) <= (self.max_ber or 0):
            raise ValueError("`back_to_back` needs a `max_ber` that the curve reaches.")
        for name, (low, high) in {"launch": self.launch_dbm, "power": self.window_dbm}.items():
            if low > high:
                raise ValueError(f"`max_{name}_dbm` lies below the mode's minimum power.")
        return self

    @property
    def title(self) -> str:
        """Its `name`, or else its rate, such as "400G"."""
        return self.name or f"{self.rate_gbps:g}G"

    @property
    def launch_dbm(self) -> tuple[float, float]:
        """The least and the most that its transmitter sends. An end may be infinite."""
        return _range(self.min_launch_dbm, self.max_launch_dbm)

    @property
    def window_dbm(self) -> tuple[float, float]:
        """The least and the most that its receiver takes. An end may be infinite."""
        low, high = _range(self.min_power_dbm, self.max_power_dbm)
        return max(low, min(self.power_penalty.at)) if self.power_penalty else low, high

    def fits(self, baud_gbd: np.ndarray) -> np.ndarray:
        """Which channels have a symbol rate that suits this mode, (channels,).

        Args:
            baud_gbd: The channels' symbol rates, (channels,).
        """
        return np.isclose(baud_gbd, self.baud_gbd or baud_gbd, rtol=SAME_BAUD)


def _range(low: float | None, high: float | None) -> tuple[float, float]:
    """A range whose missing ends are infinite."""
    return -np.inf if low is None else low, np.inf if high is None else high
