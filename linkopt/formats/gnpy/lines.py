"""A GNPy network as lines, each from one ROADM or transceiver to the next, and routes over them."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from linkopt.formats.gnpy.installed import elements, networkx

REACH_LINES = 3
"""How many lines before and after a changed line are checked along with it.

A channel's power on a line depends on an earlier line only if every ROADM between them misses its
target. The number is a judgment: each further line multiplies the routes to check.
"""


class GnpyLine(NamedTuple):
    """One direction between two ROADMs or transceivers: an optical multiplex section.

    Attributes:
        start: The ROADM or transceiver that sends into it.
        parts: The fibers, amplifiers and splices in between. A line from a transceiver to its ROADM
            has none.
        end: The ROADM or transceiver that it leads to.
    """

    start: Any
    parts: tuple[Any, ...]
    end: Any

    @property
    def egress(self) -> str:
        """The `uid` by which the ROADM at the start knows this degree."""
        return (*self.parts, self.end)[0].uid

    @property
    def ingress(self) -> str:
        """The `uid` by which the ROADM at the end knows this degree."""
        return (self.start, *self.parts)[-1].uid

    @property
    def name(self) -> tuple[str, str]:
        """What identifies the line in any copy of the network."""
        return self.start.uid, self.egress


def is_roadm(node: Any) -> bool:
    """Whether an element is a ROADM."""
    return isinstance(node, elements.Roadm)


def is_only_line(path: list[Any], network: Any) -> bool:
    """Whether a network is just this path, with no ROADM at which other services could join it."""
    return len(path) == len(network) and not any(map(is_roadm, path))


def copied(node: Any) -> Any:
    """An element whose settings can be changed without changing the original's."""
    node = copy.copy(node)
    if isinstance(node, elements.Multiband_amplifier):
        node.amplifiers = {band: copy.copy(edfa) for band, edfa in node.amplifiers.items()}
    return node


def lines_along(path: list[Any]) -> list[GnpyLine]:
    """A path between two transceivers, cut at its ROADMs."""
    cuts = [index for index, node in enumerate(path) if _is_end(node)]
    return [
        GnpyLine(path[first], tuple(path[first + 1 : last]), path[last])
        for first, last in pairwise(cuts)
    ]


def lines_of(network: Any) -> Iterator[GnpyLine]:
    """Every line of a network."""
    for start in filter(_is_end, network):
        for node in network.successors(start):
            parts = []
            while node is not None and not _is_end(node):
                parts.append(node)
                node = next(network.successors(node), None)
            if node is not None:
                yield GnpyLine(start, tuple(parts), node)


class Routes:
    """The routes that services can take through a network, each as a list of lines."""

    def __init__(self, network: Any) -> None:
        self._leaving: dict[str, list[GnpyLine]] = defaultdict(list)
        self._arriving: dict[str, list[GnpyLine]] = defaultdict(list)
        self._graph = networkx.DiGraph()
        for line in lines_of(network):
            self._leaving[line.start.uid].append(line)
            if is_roadm(line.end):
                self._arriving[line.end.uid].append(line)
                self._graph.add_edge(line.start, line.end, line=line)

    def leading_to(self, line: GnpyLine) -> list[list[GnpyLine]]:
        """Routes from a transceiver that end with this line.

        They include every combination of the `REACH_LINES` lines before it. Further back, only the
        shortest way from a transceiver is taken.
        """
        routes, longest = [[line]], [[line]]
        for _ in range(REACH_LINES):
            longest = [
                [earlier, *route]
                for route in longest
                for earlier in self._arriving[route[0].start.uid]
                if earlier.start not in [part.end for part in route]
            ]
            routes += longest
        whole = [route for route in routes if not is_roadm(route[0].start)]
        return whole + [
            [*lead, *route]
            for route in longest
            if is_roadm(route[0].start) and (lead := self._shortest_way_to(route))
        ]

    def following(self, route: list[GnpyLine]) -> list[GnpyLine]:
        """The lines by which a route can go on, without coming to any node a second time."""
        if not is_roadm(route[-1].end):
            return []
        crossed = {line.start.uid for line in route}
        return [line for line in self._leaving[route[-1].end.uid] if line.end.uid not in crossed]

    def _shortest_way_to(self, route: list[GnpyLine]) -> list[GnpyLine]:
        """From the nearest transceiver to the start of a route, or nothing if there is no way."""
        graph = networkx.restricted_view(self._graph, [line.end for line in route], [])
        ways = networkx.shortest_path(graph, target=route[0].start)
        nodes: list[Any] = min(
            (way for way in ways.values() if not is_roadm(way[0])), key=len, default=[]
        )
        return [graph.edges[step]["line"] for step in pairwise(nodes)]


def _is_end(node: Any) -> bool:
    """Whether a line starts or ends at this node, as it does at a ROADM or a transceiver."""
    return isinstance(node, elements.Roadm | elements.Transceiver)
