"""What a user states of a network: its lines, its nodes and its lightpaths."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import PlainValidator, model_validator

from edfa_jax.errors import InputError
from linkopt.cascade.link import Link
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ, Curve, curve
from linkopt.spec.modulation import ONE_FORMAT, Moments
from linkopt.spec.records import StrictRecord, number, record
from linkopt.spec.transceiver import Mode

MAX_HOPS = 64
"""The most lines of one route. Chosen as three times the longest route across North America."""
DEFAULT_BAUD_GBD = 32.0
"""The symbol rate of a lightpath that states none, as in a link's channels."""
_SLOT_STEP_GHZ, _LEAST_SLOT_GHZ = 12.5, 50.0
"""The widths of ITU-T G.694.1's flexible grid come in this step. Its usual fixed grid is 50 GHz."""


def _over_frequency(low: float, high: float) -> Any:
    """The check of a field that holds one number or a `Table`. A node has no channels to list."""
    check = curve(low, high).func

    def checked(value: Any) -> Any:
        if isinstance(value, tuple):
            raise ValueError("give one number, or { frequency_thz = [...], value = [...] }.")
        return check(value)

    return PlainValidator(checked)


class Roadm(StrictRecord):
    """What a ROADM does to a lightpath on one way through it.

    Each value is one number or a `Table` over frequency.

    Attributes:
        loss_db: Its least loss. A slot leaves at least this much weaker than it arrived.
        osnr_db: The noise that it adds, as an OSNR in 0.1 nm.
        crosstalk_db: The light of other ports that leaks in, relative to the signal. It counts as
            noise.
        pdl_db: Its polarization-dependent loss.
        pmd_ps: Its polarization-mode dispersion, as the mean differential group delay.
        passband_ghz: The width of its passband at -6 dB. Left out, it narrows no lightpath.
        guard_ghz: Instead of `passband_ghz`, how much narrower the passband is than each
            lightpath's slot.
        passband_edge_ghz: The width over which the edges of the passband fall.
    """

    loss_db: Annotated[Curve, _over_frequency(0, 100)] = 0.0
    osnr_db: Annotated[Curve | None, _over_frequency(-50, 200)] = None
    crosstalk_db: Annotated[Curve | None, _over_frequency(-100, -3)] = None
    pdl_db: Annotated[Curve, _over_frequency(0, 100)] = 0.0
    pmd_ps: Annotated[Curve, _over_frequency(0, 1000)] = 0.0
    passband_ghz: Annotated[Curve | None, _over_frequency(1, 20_000)] = None
    guard_ghz: Annotated[Curve | None, _over_frequency(0, 100)] = None
    passband_edge_ghz: Annotated[Curve, _over_frequency(0.1, 100)] = 10.0

    @model_validator(mode="after")
    def _check_passband(self) -> Self:
        """Refuse two widths for one passband."""
        if self.passband_ghz is not None and self.guard_ghz is not None:
            raise ValueError("give either `passband_ghz` or `guard_ghz`.")
        return self


class Node(Roadm):
    """A ROADM site. Its keys hold for every lightpath that starts at it, crosses it or ends at it.

    A node that a network does not describe has no loss, and adds no noise and no penalty.

    Attributes:
        name: What lines and routes call it.
        add: The keys that have other values for the lightpaths that start here.
        drop: The keys that have other values for the lightpaths that end here.
        drop_dbm: A lightpath that would reach its receiver with more than this, signal and noise
            together, is cut down to it.
        latitude, longitude: Where the report's map shows it, in degrees.

    Example:
        >>> node = Node(name="Rennes", loss_db=12, pdl_db=0.5, drop={"loss_db": 9, "osnr_db": 41})
        >>> node.way("drop").loss_db, node.way("drop").pdl_db
        (9.0, 0.5)
    """

    name: str
    add: Annotated[Roadm | None, record(Roadm)] = None
    drop: Annotated[Roadm | None, record(Roadm)] = None
    drop_dbm: Annotated[Curve | None, _over_frequency(-80, 40)] = None
    latitude: Annotated[float | None, number(-90, 90)] = None
    longitude: Annotated[float | None, number(-360, 360)] = None

    def way(self, kind: str) -> Roadm:
        """What it does on one way through it.

        Args:
            kind: "add", "express" or "drop".
        """
        own = {key: value for key, value in self.stated().items() if key in Roadm.model_fields}
        other = (getattr(self, kind, None) or Roadm()).stated()
        if other.keys() & (widths := {"passband_ghz", "guard_ghz"}):
            own = {key: value for key, value in own.items() if key not in widths}
        return Roadm(**own | other)


def _checked_mode(value: Any) -> Any:
    """A mode's name, or the mode itself."""
    return value if isinstance(value, str) else record(Mode).func(value)


class Lightpath(StrictRecord):
    """One signal, which keeps its frequency from its transmitter to its receiver.

    With neither `required_gsnr_db` nor `mode`, it has the receiver's `required_gsnr_db`, or else
    the least demanding of its modes. With none of those, its margin is its GSNR.

    Attributes:
        name: What results and messages call it.
        route: The nodes that it crosses, from the first to the last.
        via: Where several lines join two nodes of the route, the name of the one that it takes.
        frequency_thz: Its center.
        baud_gbd: Its symbol rate. The default is that of its mode, or else 32.
        slot_ghz: The width of its slot. The default is the symbol rate rounded up to a multiple of
            12.5 GHz, and at least 50.
        required_gsnr_db: The GSNR that it needs, in its own bandwidth.
        mode: Instead of `required_gsnr_db`, its transceiver's mode: the name of one of the
            receiver's, or a `Mode`.
        modulation: Its format, as in `Channels`. The default is that of its mode, or else the one
            that its first line states.
        transmit_dbm: The most that its transmitter sends. The default is its mode's
            `max_launch_dbm`, or else enough for any target.
        drop_dbm: The most that its last node passes to its receiver, in place of the node's own.
        fixed: Whether the optimizer must leave its power on every line as it is.
        added: Whether it is being added. The optimizer then protects the other lightpaths, and a
            result shows how far they move.

    Raises:
        InputError: If the route has fewer than two nodes, or both requirements are stated.

    Example:
        >>> path = Lightpath(name="a", route=["Brest", "Paris"], frequency_thz=193.1, baud_gbd=64)
        >>> path.slot_for(path.baud_gbd)
        75.0
    """

    name: str
    route: tuple[str, ...]
    via: tuple[str, ...] = ()
    frequency_thz: Annotated[float, number(LOWEST_THZ, HIGHEST_THZ)]
    baud_gbd: Annotated[float | None, number(0.1, 1000)] = None
    slot_ghz: Annotated[float | None, number(0.1, 20_000)] = None
    required_gsnr_db: Annotated[float | None, number(-50, 200)] = None
    mode: Annotated[str | Mode | None, PlainValidator(_checked_mode)] = None
    modulation: Annotated[str | Moments | None, ONE_FORMAT] = None
    transmit_dbm: Annotated[float | None, number(-80, 40)] = None
    drop_dbm: Annotated[float | None, number(-80, 40)] = None
    fixed: bool = False
    added: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a route of no line or of too many, and two requirements."""
        if not 1 < len(self.route) <= MAX_HOPS + 1:
            raise ValueError(f"`route` needs from 2 to {MAX_HOPS + 1} nodes.")
        if self.required_gsnr_db is not None and self.mode is not None:
            raise ValueError("give either `required_gsnr_db` or `mode`.")
        return self

    def slot_for(self, baud_gbd: float) -> float:
        """The width of its slot in GHz.

        Args:
            baud_gbd: Its symbol rate, which may be that of its mode.
        """
        rounded_ghz = _SLOT_STEP_GHZ * math.ceil(baud_gbd / _SLOT_STEP_GHZ)
        return self.slot_ghz or max(rounded_ghz, _LEAST_SLOT_GHZ)


@dataclass(frozen=True)
class NetworkLine:
    """One direction from one ROADM to the next, which is an optical multiplex section.

    Attributes:
        start: The node that it leaves. A network file calls it `from`.
        end: The node that it reaches. A network file calls it `to`.
        link: Its elements. Its `launch` holds the power that the ROADM sets for each slot, signal
            and noise together, and that power's limits. Its channels are the slots that ASE may
            fill; lightpaths need not lie on them.
        name: What results and messages call it. The default is such as "Brest-Rennes".
        ase_fill: Whether those of the link's channels that no lightpath overlaps are filled with
            ASE. Otherwise they are dark.

    Raises:
        InputError: If a value is of the wrong type, or the line ends where it starts.
    """

    start: str
    end: str
    link: Link
    name: str = ""
    ase_fill: bool = False

    def __post_init__(self) -> None:
        """Check the fields, and give the line its default name."""
        if not all(isinstance(text, str) for text in (self.start, self.end, self.name)):
            raise InputError("the names of a line and of its two nodes must be text, in quotes.")
        if self.start == self.end:
            raise InputError(f"it starts and ends at `{self.start}`. A line joins two nodes.")
        if not isinstance(self.link, Link):
            raise InputError("`link` must be a `linkopt.Link`.")
        if not isinstance(self.ase_fill, bool):
            raise InputError("`ase_fill` must be true or false.")
        object.__setattr__(self, "name", self.name or f"{self.start}-{self.end}")
