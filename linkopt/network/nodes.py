"""What each lightpath meets at the nodes of its route, as arrays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import located
from edfa_jax.units import to_linear
from linkopt.network.records import Lightpath, Node
from linkopt.network.routes import Routing
from linkopt.objectives.modes import NO_LIMIT_DBM
from linkopt.spec.curves import check_tables, sample
from linkopt.spec.transceiver import OSNR_BANDWIDTH_GHZ

PerNode = Float[np.ndarray, "lightpaths nodes"]


class NodeEffects(NamedTuple):
    """What each node of each route does. A route has one node more than it has hops.

    Attributes:
        loss_db, pdl_db, pmd_ps: As the node states them.
        noise: The optical noise that it adds within the symbol rate, over the signal.
        crosstalk: The light that leaks in, over the signal.
        passband_ghz: The width of its passband. It is infinite where it narrows nothing.
        passband_edge_ghz: The width of that passband's edges.
        drop_dbm: The most that each lightpath's last node passes to the receiver.
    """

    loss_db: PerNode
    pdl_db: PerNode
    pmd_ps: PerNode
    noise: PerNode
    crosstalk: PerNode
    passband_ghz: PerNode
    passband_edge_ghz: PerNode
    drop_dbm: Float[np.ndarray, " lightpaths"]


def node_effects(
    nodes: Sequence[Node], lightpaths: Sequence[Lightpath], routing: Routing
) -> NodeEffects:
    """Read each node's values at the frequencies of the lightpaths that meet it.

    Raises:
        InputError: If a table does not cover them.
    """
    meeting = defaultdict(list)
    for path, each in enumerate(lightpaths):
        for place, name in enumerate(each.route):
            kind = "add" if place == 0 else "drop" if place == len(each.route) - 1 else "express"
            meeting[name, kind].append((path, place))
    shape = len(lightpaths), routing.lines.shape[1] + 1
    values = (np.full(shape, default) for default in (0.0, 0.0, 0.0, 0.0, 0.0, np.inf, 1.0))
    found = NodeEffects._make([*values, np.full(len(lightpaths), NO_LIMIT_DBM)])
    for node, kind in ((node, kind) for node in nodes for kind in ("add", "express", "drop")):
        if not meeting[node.name, kind]:
            continue
        path, place = np.transpose(meeting[node.name, kind])
        way, frequency_thz = node.way(kind), routing.frequency_thz[path]
        with located(f"node `{node.name}`"):
            for part in (way, node) if kind == "drop" else (way,):
                check_tables(part, np.sort(frequency_thz))
        stated = {key: sample(value, frequency_thz) for key, value in way if value is not None}
        in_signal = routing.baud_gbd[path] / OSNR_BANDWIDTH_GHZ
        stated["noise"] = to_linear(-stated.pop("osnr_db", np.inf)) * in_signal
        stated["crosstalk"] = to_linear(stated.pop("crosstalk_db", -np.inf))
        if "guard_ghz" in stated:
            stated["passband_ghz"] = (routing.slot_ghz[path] - stated.pop("guard_ghz")).clip(1)
        for key, value in stated.items():
            getattr(found, key)[path, place] = value
        if kind == "drop" and node.drop_dbm is not None:
            found.drop_dbm[path] = sample(node.drop_dbm, frequency_thz)
    own_dbm = np.array([each.drop_dbm for each in lightpaths], float)
    return found._replace(drop_dbm=np.where(np.isnan(own_dbm), found.drop_dbm, own_dbm))
