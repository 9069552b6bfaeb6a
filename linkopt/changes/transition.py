"""What the planner needs to know of a change, whether of a link or of a network."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import Diagnostic
from linkopt.changes.moves import Moves
from linkopt.elements.limits import Limit

PerSignal = Float[np.ndarray, "*states channels"]


class LineState(NamedTuple):
    """What is seen in one state of a change. The channels of a network are its lightpaths.

    Attributes:
        signal_dbm, total_dbm, gsnr_db: At each channel's receiver. They are NaN where it is dark.
        readings: The elements' readings that have a limit or a monitor, laid end to end.
    """

    signal_dbm: PerSignal
    total_dbm: PerSignal
    gsnr_db: PerSignal
    readings: Float[np.ndarray, "*states readings"]


class Readout(NamedTuple):
    """One thing that an operator can read.

    Attributes:
        device, component: Where it is read.
        quantity: What is read, under the name that `calibrate` knows it by.
        frequency_thz: The channel, or None for a total power.
        field: The field of `LineState` that holds it.
        entry: Its index there.
    """

    device: str
    component: str
    quantity: str
    frequency_thz: float | None
    field: str
    entry: int


class Transition(Protocol):
    """The two ends of a change, and the model of every state between them.

    A state is given by its values, as `Moves.values` makes them.

    Attributes:
        moves: What changes.
        live: The channels that carry traffic at both ends.
        frequency_thz: Each channel's center.
        labels: Each channel as messages name it.
        before, after: What `evaluate` gives for each end, as it was stated. They have no readings.
        rate_gbps: The rate of each mode on each channel, or 0 where it is ruled out.
        limits: The elements' limits, each with the index of its reading.
        monitors: What an operator can read.
        is_uncertain: Whether `drawn` tells more than `observed`.
        diagnostics: The warnings about the two ends.
    """

    moves: Moves
    live: Bool[np.ndarray, " channels"]
    frequency_thz: Float[np.ndarray, " channels"]
    labels: Sequence[str]
    before: LineState
    after: LineState
    rate_gbps: Float[np.ndarray, "modes channels"]
    limits: Sequence[tuple[int, Limit]]
    monitors: Sequence[Readout]
    is_uncertain: bool
    diagnostics: list[Diagnostic]

    def observed(self, values: Float[np.ndarray, "states values"]) -> LineState:
        """What the models, taken as exact, give in each of some states."""

    def drawn(self, values: Float[np.ndarray, " values"]) -> LineState:
        """What one state gives in each draw of the models' errors. All states share the draws."""

    def spare_db(self, seen: LineState) -> Float[np.ndarray, "*states modes channels"]:
        """Each mode's margin beyond the one that is to be kept."""

    def stated(
        self, values: np.ndarray, started: Bool[np.ndarray, " values"], change_db: float | None
    ) -> Any:
        """The link or the network in one state, with `change_db` as its `live_change_db`.

        `started` marks the values whose move has begun.
        """

    def ramped(self) -> Moves:
        """The moves with channels coming and going gradually, for when one is too large a step."""

    def centered(self) -> Moves | None:
        """The moves by way of a state with the live channels far from their limits, if any."""

    def at_once(self, old: np.ndarray, new: np.ndarray) -> LineState | None:
        """What a step gives before later ROADMs have leveled again, if that is modeled."""
