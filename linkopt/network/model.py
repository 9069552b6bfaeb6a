"""The forward model of a network: its ROADMs level the slots, and noise gathers along each route.

Both are pure functions. docs/networks.md has their equations.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from edfa_jax.units import to_linear
from linkopt.network.coherence import CrossTerms
from linkopt.network.lines import PerSlot, SlotTransfer
from linkopt.physics.arrays import Array
from linkopt.physics.grid import Grid
from linkopt.physics.light import FAINT_MW, Light, read_spectrum

PerHop = Float[Array, "lightpaths hops"]
PerLightpath = Float[Array, "*batch lightpaths"]

LEVELED_DB = 1e-3
"""The ROADMs have settled when no slot would move by more. It is twice what a search may miss a
limit by, so that an optimum needs one sweep."""
SPARE_SWEEPS = 8
"""A shortfall is followed along its whole route in one sweep, but reaches other lightpaths only one
line further in each. So the most sweeps are the hops of the longest route, and so many more."""


class LightpathSpectrum(NamedTuple):
    """What reaches each lightpath's receiver. The last axis is over the lightpaths, in their order.

    Ratios are in the signal's bandwidth. A lightpath that is off has a signal of -100 dBm and
    ratios of 0 dB.

    Attributes:
        signal_dbm, total_dbm, osnr_db, snr_nli_db, gsnr_db, lit: As in a link's `Spectrum`.
        margin_db: The GSNR, less all penalties and what the lightpath requires. It leaves out the
            limits beyond which a mode fails outright, which `evaluate` checks.
    """

    signal_dbm: PerLightpath
    total_dbm: PerLightpath
    osnr_db: PerLightpath
    snr_nli_db: PerLightpath
    gsnr_db: PerLightpath
    lit: Bool[Array, "*batch lightpaths"]
    margin_db: PerLightpath


class RoadmState(NamedTuple):
    """How the ROADMs are set, and what they carry.

    Attributes:
        target_dbm: The power that each slot is to be launched with.
        lit: Which slots are on, with a lightpath or with ASE.
        carried: Which hops carry their lightpath.
        loss_db: The least loss of the node before each hop.
        drop_loss_db: That of each lightpath's last node.
        drop_dbm: The most that this node passes to the receiver.
    """

    target_dbm: PerSlot
    lit: Bool[Array, " slots"]
    carried: Bool[Array, "lightpaths hops"]
    loss_db: PerHop
    drop_loss_db: PerLightpath
    drop_dbm: PerLightpath


class Leveled(NamedTuple):
    """The lines once the ROADMs have settled.

    Attributes:
        sent_dbm: The power that each slot is launched with.
        transfer: What the lines then do to the slots.
        kept: For each group of lines, what its `extras` ask for.
        settled: Whether the sweeps sufficed.
    """

    sent_dbm: PerSlot
    transfer: SlotTransfer
    kept: Any
    settled: Bool[Array, ""]


class RouteArrays(NamedTuple):
    """The routes over the slots, and what the lightpaths gather outside the lines.

    Attributes:
        slots: The slot of each hop. It is -1 past the end of a route.
        hops: For each slot, its hop among all hops laid end to end, or -1 if it is free.
        line_of: The index of each slot's line.
        last: Each lightpath's last hop.
        fill: The width over which a ROADM counts each hop's ASE, over the symbol rate.
        transmit_dbm: The most that each transmitter sends.
        optical, scattered, electrical: The noise of the nodes and the transceivers, over the
            signal: that which counts as ASE, crosstalk, and that which lowers the GSNR alone.
    """

    slots: Int[Array, "lightpaths hops"]
    hops: Int[Array, " slots"]
    line_of: Int[Array, " slots"]
    last: Int[Array, " lightpaths"]
    fill: PerHop
    transmit_dbm: PerLightpath
    optical: PerLightpath
    scattered: PerLightpath
    electrical: PerLightpath

    def on_hops(self, values: PerSlot) -> PerHop:
        """The slots' values for each hop. They are 0 past the end of a route.

        Args:
            values: One for each slot.
        """
        return jnp.where(self.slots < 0, 0, values[self.slots])

    def on_slots(self, values: PerHop, otherwise: PerSlot | float) -> PerSlot:
        """The hops' values for each slot.

        Args:
            values: One for each hop.
            otherwise: What a free slot gets.
        """
        return jnp.where(self.hops < 0, otherwise, values.ravel()[self.hops])

    def at_end(self, values: PerHop) -> PerLightpath:
        """The value of each lightpath's last hop.

        Args:
            values: One for each hop.
        """
        return jnp.take_along_axis(values, self.last[:, None], 1)[:, 0]

    def arriving_dbm(self, sent_dbm: PerSlot, transfer: SlotTransfer) -> PerHop:
        """The power that reaches the node before each hop.

        Args:
            sent_dbm: Each slot's launch.
            transfer: What the lines do to it.
        """
        ends_dbm = self.on_hops(sent_dbm + transfer.gain_db)
        return jnp.hstack([self.transmit_dbm[:, None], ends_dbm[:, :-1]])


def level(lines: Any, routes: RouteArrays, roadms: RoadmState, start_dbm: PerSlot) -> Leveled:
    """Find what each ROADM launches: the slot's target, or all that arrives if that is less.

    Args:
        lines: A function from the slots' launch and load to their transfer and what is kept.
        routes: The routes.
        roadms: Their targets and losses.
        start_dbm: The launch of the first sweep. Where all targets can be met, it is the only one.
    """
    lines = jax.jit(lines, inline=True)  # It is then traced once.

    def sweep(state: tuple[PerSlot, Leveled]) -> tuple[PerSlot, Leveled]:
        sent_dbm = state[0]
        transfer, kept = lines(sent_dbm, roadms.lit)
        next_dbm = _within_reach(routes, roadms, transfer.gain_db)
        settled = abs(next_dbm - sent_dbm).max() < LEVELED_DB
        return next_dbm, Leveled(sent_dbm, transfer, kept, settled)

    @jax.checkpoint
    def unless_settled(state: tuple[PerSlot, Leveled], _: None) -> tuple[Any, None]:
        return jax.lax.cond(state[1].settled, lambda same: same, sweep, state), None

    shapes = jax.eval_shape(lines, start_dbm, roadms.lit)
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    start = start_dbm, Leveled._make([start_dbm, *blank, jnp.array(False)])
    return jax.lax.scan(unless_settled, start, length=routes.slots.shape[1] + SPARE_SWEEPS)[0][1]


def _within_reach(routes: RouteArrays, roadms: RoadmState, gain_db: PerSlot) -> PerSlot:
    """Each slot's target, cut down to what arrives if the lines have these gains."""

    def hop(arriving_dbm: Array, values: tuple[Array, ...]) -> tuple[Array, Array]:
        target_dbm, loss_db, carried, gain_db = values
        most_dbm = arriving_dbm - loss_db
        sent_dbm = jnp.where(carried & (most_dbm < target_dbm), most_dbm, target_dbm)
        return sent_dbm + gain_db, sent_dbm

    target_dbm, gain_db = routes.on_hops(roadms.target_dbm), routes.on_hops(gain_db)
    by_hop = target_dbm.T, roadms.loss_db.T, roadms.carried.T, gain_db.T
    return routes.on_slots(jax.lax.scan(hop, routes.transmit_dbm, by_hop)[1].T, roadms.target_dbm)


def gather(
    routes: RouteArrays,
    cross: CrossTerms,
    roadms: RoadmState,
    sent_dbm: PerSlot,
    transfer: SlotTransfer,
) -> tuple[Any, PerHop]:
    """What reaches each receiver, as a `Spectrum`; and the noise over the signal after each hop.

    The lines were run with signal alone. In truth a part of each launch is noise, and some of that
    lies beside the signal's band. It does not interfere, and no noise has a format. So a first pass
    finds those parts, and a second counts the interference without them.
    """
    ase, nli, scattered = map(routes.on_hops, (transfer.ase, transfer.nli, transfer.scattered))
    inband, signal = (routes.on_slots(x, 1.0) for x in _accumulate(routes.fill, ase, nli)[2:])
    sent_mw = jnp.where(roadms.lit, to_linear(jnp.where(roadms.lit, sent_dbm, 0)), 0)

    def mean_square(share: PerSlot) -> PerSlot:
        """Over each line's slots, weighted as their interference is."""
        sums = jnp.zeros((len(share), 2)).at[routes.line_of]
        part, whole = sums.add(jnp.stack([share * sent_mw, sent_mw], 1) ** 2)[routes.line_of].T
        return part / jnp.where(whole > FAINT_MW**0.5, whole, 1)

    factor = transfer.gaussian * mean_square(inband) + (1 - transfer.gaussian) * mean_square(signal)
    total_mw, signal_mw = (transfer.level * sent_mw * share for share in (inband, signal))
    terms = cross.gaussian * total_mw[cross.earlier] * total_mw[cross.later]
    terms += cross.formats * signal_mw[cross.earlier] * signal_mw[cross.later]
    across = routes.on_hops(jnp.zeros_like(sent_mw).at[cross.victim].add(terms))
    nli = nli * routes.on_hops(factor) + across * (1 + ase + nli)
    ase, nli, *_ = _accumulate(routes.fill, ase, nli)
    scattered = scattered.cumsum(1)

    arriving_dbm = routes.at_end(routes.on_hops(sent_dbm + transfer.gain_db))
    slot_mw = to_linear(jnp.minimum(arriving_dbm - roadms.drop_loss_db, roadms.drop_dbm))
    fill, own_ase, own_nli = map(routes.at_end, (routes.fill, ase, nli))
    lit = routes.at_end(roadms.carried)
    signal_mw = jnp.where(lit, slot_mw, 0) / (1 + own_ase * fill + own_nli)
    noise = (
        own_ase * signal_mw,
        own_nli.clip(0) * signal_mw,
        routes.at_end(scattered) + routes.scattered,
    )
    light = Light._make(
        [signal_mw, *noise, 1.0 * lit, Grid(fill, fill, fill, fill, None, None), None]
    )
    return read_spectrum(light, routes.optical, routes.electrical), ase + nli + scattered


def _accumulate(fill: PerHop, ase: PerHop, nli: PerHop) -> tuple[PerHop, PerHop, PerHop, PerHop]:
    """Add up the noise that each hop would add to a clean launch.

    Returns the ASE and the interference over the signal after each hop; and of the slot's power
    before each hop, the shares that lie within the signal's band and that are signal.
    """

    def hop(so_far: tuple[Array, Array], values: tuple[Array, ...]) -> tuple[Any, Any]:
        (ase, nli), (fill, more_ase, more_nli) = so_far, values
        inband, slot = 1 + ase + nli, 1 + ase * fill + nli
        after = ase + more_ase * slot, nli + more_nli * inband
        return after, (*after, inband / slot, 1 / slot)

    nothing = jnp.zeros_like(ase[:, 0])
    rows = jax.lax.scan(hop, (nothing, nothing), (fill.T, ase.T, nli.T))[1]
    return jax.tree.map(jnp.transpose, rows)
