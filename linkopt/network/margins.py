"""What each lightpath requires: its mode's budget over all that it gathers along its route."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from linkopt.cascade.link import Link
from linkopt.elements.impairments import Impairments
from linkopt.network.line_links import LoadedLines
from linkopt.network.nodes import NodeEffects
from linkopt.network.records import Lightpath
from linkopt.network.routes import Routing
from linkopt.objectives.base import Targets
from linkopt.objectives.budget import Budget, mode_budget, shares_between
from linkopt.objectives.modes import RateTable
from linkopt.physics.filtering import Passband
from linkopt.spec.curves import sample
from linkopt.spec.sections import even_density_db
from linkopt.spec.transceiver import Mode


class Requirements(NamedTuple):
    """The lightpaths' modes and budgets. A lightpath counts here as a channel does in a link.

    Attributes:
        impairments: What each lightpath has gathered by its receiver.
        modes: Every mode that any lightpath may run.
        budgets: The budget of each. It fits only the lightpaths that may run it.
        running: The index of each lightpath's mode, or -1 if it requires a plain GSNR.
        targets: What objectives read.
    """

    impairments: Impairments
    modes: list[Mode]
    budgets: list[Budget]
    running: Int[np.ndarray, " lightpaths"]
    targets: Targets


def requirements(
    lightpaths: Sequence[Lightpath],
    routing: Routing,
    loaded: LoadedLines,
    nodes: NodeEffects,
    noise: np.ndarray,
) -> Requirements:
    """Work out the budgets.

    Args:
        lightpaths, routing, loaded, nodes: The network's.
        noise: Over the signal under the stated launch: after each hop, and last at the receiver,
            (lightpaths, hops + 1). It says how much of the noise each filter acts on.
    """

    def of_receiver(key: str) -> np.ndarray:
        def read(link: Link) -> np.ndarray:
            stated = getattr(link.receiver, key)
            return sample(np.nan if stated is None else stated, link.frequency_thz)

        return loaded.of_hops(read)[routing.last]

    stated_db = np.array([each.required_gsnr_db for each in lightpaths], float)
    has_mode = np.array([mode is not None for mode in routing.modes])
    stated_db = np.where(
        np.isnan(stated_db) & ~has_mode, of_receiver("required_gsnr_db"), stated_db
    )
    choices = [
        [*filter(None, [own]), *(receiver.modes if plain and not (own and each.fixed) else ())]
        for each, own, receiver, plain in zip(
            lightpaths, routing.modes, routing.receivers, np.isnan(stated_db), strict=True
        )
    ]
    modes = list(dict.fromkeys(mode for own in choices for mode in own))
    index = {mode: number for number, mode in enumerate(modes)}
    allowed = np.zeros((len(modes), len(lightpaths)), bool)
    for path, own in enumerate(choices):
        allowed[[index[mode] for mode in own], path] = True

    impairments, noise_shares = _gathered(routing, loaded, nodes, noise)
    counted_db = np.nan_to_num(of_receiver("transceiver_osnr_db"), nan=np.inf)
    budgets = [
        mode_budget(x, routing.baud_gbd, impairments, noise_shares, counted_db) for x in modes
    ]
    budgets = [x._replace(fits=x.fits & own) for x, own in zip(budgets, allowed, strict=True)]
    # A transmitter's range bounds what the first ROADM receives, and not what it launches.
    unbounded = [mode.replace(min_launch_dbm=None, max_launch_dbm=None) for mode in modes]
    table = RateTable.from_budgets(unbounded, budgets, of_receiver("margin_db"))

    every = np.arange(len(lightpaths))
    first = np.array([index[own[0]] if own else -1 for own in choices])
    chooses = ~has_mode & table.rate_gbps.any(0)
    running = np.where(chooses, table.index[table.least_demanding, every], first)
    needs = table.picked(np.where(running < 0, -1, (table.index == running).argmax(0)))
    targets = Targets(
        counted=every >= 0,
        required_gsnr_db=np.nan_to_num(stated_db) + needs.required_db,
        target_shape_db=even_density_db(routing.baud_gbd),
        baud_gbd=routing.baud_gbd,
        rate_table=table,
        mode=needs,
        launch_dbm=0.0 * every,
        rounding_db=max(link.launch.step_db or 0.0 for link in loaded.links.values()) / 2,
    )
    return Requirements(impairments, modes, budgets, running, targets)


def _gathered(
    routing: Routing, loaded: LoadedLines, nodes: NodeEffects, noise: np.ndarray
) -> tuple[Impairments, np.ndarray]:
    """What each lightpath gathers besides noise, and the shares of its noise between the filters.

    The filters within a line are taken to lie at its start, where they do most harm.
    """
    pmd_ps, pdl_db, latency_ms = (
        loaded.of_hops(lambda link, key=key: getattr(link.impairments, key))
        for key in ("pmd_ps", "pdl_db", "latency_ms")
    )
    inner = max(len(link.impairments.passbands) for link in loaded.links.values())
    within = [
        [loaded.of_hops(lambda link, at=(n, k): _passband(link, *at)) for k in range(3)]
        for n in range(inner)
    ]
    passbands, before = list[Passband](), list[np.ndarray]()
    for place in range(noise.shape[1]):
        width_ghz = nodes.passband_ghz[:, place]
        filters = [(width_ghz, nodes.passband_edge_ghz[:, place], np.zeros_like(width_ghz))]
        if place < routing.lines.shape[1]:
            filters += [
                (np.where(routing.valid, width, np.inf)[:, place], edge[:, place], offset[:, place])
                for width, edge, offset in within
            ]
        filters = [each for each in filters if np.isfinite(each[0]).any()]
        passbands += map(Passband._make, filters)
        before += [noise[:, place - 1] * (place > 0)] * len(filters)
    gathered = Impairments(
        dispersion_ps_nm=loaded.of_hops(lambda x: x.impairments.dispersion_ps_nm)[routing.last],
        pmd_ps=np.linalg.norm(np.hstack([pmd_ps, nodes.pmd_ps]), axis=1),
        pdl_db=np.linalg.norm(np.hstack([pdl_db, nodes.pdl_db]), axis=1),
        latency_ms=latency_ms.sum(1),
        passbands=tuple(passbands),
    )
    return gathered, shares_between(np.array([*before, noise[:, -1]], float))


def _passband(link: Link, number: int, field: int) -> np.ndarray:
    """One field of one of a link's passbands, for each channel. One that it lacks is wide open."""
    passbands = [*link.impairments.passbands, *[Passband(np.inf, 1.0, 0.0)] * (number + 1)]
    return np.broadcast_to(passbands[number][field], link.frequency_thz.shape)
