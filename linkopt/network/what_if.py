"""Changes of a network's load: cut lines, and lightpaths that are added or dropped.

At once, every ROADM still has the attenuation that it had, so the survivors take the whole change
of the amplifiers' gains and of the Raman tilt, line after line. Then the ROADMs level them again.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from linkopt.evaluation.loads import load_change
from linkopt.network.model import Leveled, LightpathSpectrum, RoadmState
from linkopt.network.network import Network
from linkopt.objectives.modes import NO_LIMIT_DBM

Carried = Bool[np.ndarray, "lightpaths hops"]


def carried_hops(network: Network, lit: np.ndarray, cut: Collection[int] = ()) -> Carried:
    """The hops that carry light. A lightpath that is cut still loads the lines before the cut."""
    routing = network.arrays.routing
    return routing.valid & lit[:, None] & ~np.isin(routing.lines, list(cut)).cumsum(1).astype(bool)


def with_load(network: Network, carried: Carried, cut: Collection[int] = ()) -> RoadmState:
    """The ROADMs under a load. A line that fills its free slots with ASE fills the freed ones."""
    arrays = network.arrays
    routing, slots, lit = arrays.routing, arrays.loaded.slots, arrays.roadms.lit.copy()
    fills = np.array([line.ase_fill for line in network.lines])[routing.lines]
    lit[slots[routing.valid]] = (carried | fills)[routing.valid]
    for index in arrays.loaded.links.keys() & set(cut):
        lit[arrays.loaded.within(index)] = False
    return arrays.roadms._replace(lit=lit, carried=carried)


def frozen(network: Network, before: RoadmState, was: Leveled, after: RoadmState) -> RoadmState:
    """The ROADMs under the load `after`, with the attenuations that they had under `before`."""
    arrays = network.arrays
    slots, last, stays = arrays.loaded.slots, arrays.routing.last, before.carried & after.carried
    sent_dbm, ends_dbm = was.sent_dbm[slots], (was.sent_dbm + was.transfer.gain_db)[slots]
    express = stays & (np.arange(slots.shape[1]) > 0)
    target_dbm, lit = after.target_dbm.copy(), after.lit.copy()
    target_dbm[slots[express]] = NO_LIMIT_DBM
    lit[slots[before.carried & ~after.carried]] = False  # No ASE has filled them yet.
    drop_db = np.maximum(before.drop_loss_db, ends_dbm[last] - before.drop_dbm)
    return after._replace(
        target_dbm=target_dbm,
        lit=lit,
        loss_db=np.where(express, np.roll(ends_dbm, 1, 1) - sent_dbm, after.loss_db),
        drop_loss_db=np.where(stays[last], drop_db, after.drop_loss_db),
        drop_dbm=np.where(stays[last], NO_LIMIT_DBM, after.drop_dbm),
    )


def at_once(
    network: Network, before: RoadmState, was: Leveled, after: RoadmState
) -> LightpathSpectrum:
    """What the receivers get after a change of load, before any ROADM has leveled again."""
    roadms = frozen(network, before, was, after)
    return network.arrays.receive(roadms, network.arrays.level(roadms, was.sent_dbm))


def survivors_change(before: LightpathSpectrum, after: LightpathSpectrum) -> dict[str, Any]:
    """A link's `load_change` for the lightpaths that are on in both, with their worst margin."""
    surviving = before.lit & after.lit
    change = load_change(before, after, surviving)  # type: ignore[arg-type]
    return change | {"min_margin_db": float(after.margin_db[surviving].min(initial=np.inf))}


def named(network: Network, names: Sequence[str]) -> Bool[np.ndarray, " lightpaths"]:
    """Which of the lightpaths have these names."""
    found = network.find(network.lightpaths, names, "lightpath")
    return np.isin(np.arange(len(network.lightpaths)), found)
