"""Seeded random networks, for tests and benchmarks."""

from itertools import cycle, pairwise

import networkx

from linkopt import Amplifier, Channels, Fiber, Launch, Lightpath, Link, Network, NetworkLine, Node

BOOSTER_DB = 18.0


def random_mesh(random, nodes, demands, plan=None, spans=(1, 4), amplifier=None, loss_db=12.0):
    """A ring with chords, shortest routes between random nodes, and each in a random free slot.

    `amplifier` gives the keys of each amplifier besides its gain, which makes up for its span.
    """
    plan = plan or Channels(first_thz=191.35, spacing_ghz=100, count=48, slot_ghz=100)
    amplifier = amplifier or cycle([{"noise_figure_db": 5.0}])
    graph = networkx.cycle_graph(nodes)
    for start in random.choice(nodes, nodes // 2 * (nodes > 3), replace=False).tolist():
        graph.add_edge(start, (start + int(random.integers(2, min(nodes - 1, 5)))) % nodes)
    lines, free = [], {}
    for ends in graph.edges:
        losses_db = random.uniform(16.5, 20, random.integers(spans[0], spans[1] + 1)).round(1)
        for start, end in (ends, ends[::-1]):
            elements = [Amplifier(gain_db=BOOSTER_DB, **next(amplifier))]
            for db in losses_db:
                elements += [Fiber(length_km=db / 0.2), Amplifier(gain_db=db, **next(amplifier))]
            link = Link(plan, elements, Launch(power_dbm=-BOOSTER_DB - 1))
            lines.append(NetworkLine(f"n{start}", f"n{end}", link))
            free[start, end] = set(range(len(plan.grid_thz())))
    lightpaths = []
    for number in range(demands):
        start = int(random.integers(nodes))
        end = (start + int(random.integers(1, min(nodes, 12)))) % nodes
        route = networkx.shortest_path(graph, *(start, end)[:: random.choice([-1, 1])])
        if slots := set.intersection(*(free[hop] for hop in pairwise(route))):
            slot = int(random.choice(sorted(slots)))
            for hop in pairwise(route):
                free[hop].remove(slot)
            lightpaths.append(
                Lightpath(
                    name=f"p{number}",
                    route=[f"n{node}" for node in route],
                    frequency_thz=plan.grid_thz()[slot],
                    slot_ghz=plan.slots_ghz()[slot],
                    required_gsnr_db=round(random.uniform(12, 15), 1),
                )
            )
    return Network(lines, lightpaths, [Node(name=f"n{x}", loss_db=loss_db) for x in graph])


def as_installed(random, network, off_db=1.0):
    """The network with each span's loss and each noise figure off by this standard deviation."""

    def installed(element):
        if element.type == "fiber":
            return element.replace(extra_loss_db=round(random.normal(0, off_db), 2))
        return element.replace(noise_figure_db=element.noise_figure_db + random.normal(0, off_db))

    return network.edited(lambda link: link.replace(elements=list(map(installed, link.elements))))
