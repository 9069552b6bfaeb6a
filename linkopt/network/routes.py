"""Finding each lightpath's lines and its signal, and refusing those that cannot be."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError, located, suggest
from linkopt.cascade.link import Link
from linkopt.network.records import DEFAULT_BAUD_GBD, Lightpath, NetworkLine
from linkopt.spec.modulation import Moments, most_gaussian
from linkopt.spec.sections import TOUCHING_GHZ, Receiver
from linkopt.spec.transceiver import Mode


class Routing(NamedTuple):
    """The lightpaths as arrays, with every default filled in. A hop is one line of a route.

    Attributes:
        lines: The index of each hop's line. It is -1 past the end of a route.
        frequency_thz, baud_gbd, slot_ghz: Each lightpath's center, symbol rate and slot.
        formats: The modulation that each one's interference is worked out for.
        receivers: The `Receiver` section that holds at each one's end.
        modes: The mode that each one states, or None.
    """

    lines: Int[np.ndarray, "lightpaths hops"]
    frequency_thz: Float[np.ndarray, " lightpaths"]
    baud_gbd: Float[np.ndarray, " lightpaths"]
    slot_ghz: Float[np.ndarray, " lightpaths"]
    formats: tuple[str | Moments, ...]
    receivers: tuple[Receiver, ...]
    modes: tuple[Mode | None, ...]

    @property
    def valid(self) -> Bool[np.ndarray, "lightpaths hops"]:
        """Which hops lie within their routes."""
        return self.lines >= 0

    @property
    def last(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of each lightpath's last hop, in any array (lightpaths, hops)."""
        return np.arange(len(self.lines)), self.valid.sum(1) - 1

    def hops_on(self, line: int) -> tuple[np.ndarray, np.ndarray]:
        """The lightpath and the hop of all that a line carries, in ascending frequency.

        Args:
            line: The line's index.
        """
        path, hop = np.nonzero(self.lines == line)
        order = self.frequency_thz[path].argsort(kind="stable")
        return path[order], hop[order]


def route(
    lines: Sequence[NetworkLine], lightpaths: Sequence[Lightpath], receiver: Receiver | None
) -> Routing:
    """Lay the lightpaths over the lines.

    Raises:
        InputError: If a route is broken, a mode is unknown, or two slots clash on a line.
    """
    joining: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for index, line in enumerate(lines):
        joining[line.start, line.end][line.name] = index
    taken = np.full((len(lightpaths), max(len(each.route) for each in lightpaths) - 1), -1)
    signals, at_end = [], cache(lambda line: receiver_of(lines[line].link, receiver))
    for row, each in zip(taken, lightpaths, strict=True):
        with located(f"lightpath `{each.name}`"):
            own = _lines_of(each, joining)
            row[: len(own)] = own
            signals.append(_signal(each, lines[own[0]].link, at_end(own[-1])))
    baud_gbd, slot_ghz, *others = zip(*signals, strict=True)
    frequency_thz = np.array([each.frequency_thz for each in lightpaths])
    routing = Routing(taken, frequency_thz, np.array(baud_gbd), np.array(slot_ghz), *others)
    for index, line in enumerate(lines):
        _check_slots(routing, routing.hops_on(index)[0], line, lightpaths)
    return routing


def receiver_of(link: Link, shared: Receiver | None) -> Receiver:
    """The receiver at a line's end: that of its link, with the keys that the network's states."""
    if shared is None or not link.receiver.stated():
        return shared or link.receiver
    return link.receiver.replace(**shared.stated())


def most_transmitted_dbm(lightpaths: Sequence[Lightpath], routing: Routing) -> np.ndarray:
    """The most that each lightpath's transmitter sends, or NaN where nothing states it."""
    most_dbm = [
        each.transmit_dbm if each.transmit_dbm is not None else mode and mode.max_launch_dbm
        for each, mode in zip(lightpaths, routing.modes, strict=True)
    ]
    return np.array(most_dbm, float)


def _lines_of(lightpath: Lightpath, joining: dict[tuple[str, ...], dict[str, int]]) -> list[int]:
    """The indices of a lightpath's lines. `joining` holds them by their nodes and their name."""
    found: dict[str, int] = {}
    for start, end in pairwise(lightpath.route):
        if not (names := joining.get((start, end))):
            nodes = {node for pair in joining for node in pair}
            for node in sorted({start, end} - nodes):
                raise InputError(f"no line starts or ends at `{node}`. {suggest(node, nodes)}")
            back = " Each direction needs a line of its own." * ((end, start) in joining)
            raise InputError(f"its route is broken: no line leads from `{start}` to `{end}`.{back}")
        chosen = [name for name in names if name in lightpath.via] or list(names)
        if len(chosen) > 1:
            raise InputError(
                f"several lines lead from `{start}` to `{end}`. Name one of {', '.join(names)} in "
                "`via`."
            )
        if chosen[0] in found:
            raise InputError(f"it takes the line `{chosen[0]}` twice, and would clash with itself.")
        found[chosen[0]] = names[chosen[0]]
    for name in set(lightpath.via) - found.keys():
        raise InputError(f"`via` names `{name}`, which is no line of its route.")
    return list(found.values())


def _signal(
    lightpath: Lightpath, first: Link, receiver: Receiver
) -> tuple[float, float, str | Moments, Receiver, Mode | None]:
    """A lightpath's symbol rate, slot, format, receiver and stated mode."""
    mode = lightpath.mode
    if isinstance(mode, str):
        known = {each.title: each for each in receiver.modes}
        if mode not in known:
            hint = suggest(mode, known) if known else "State `modes` under [receiver]."
            raise InputError(f"there is no mode `{mode}`. {hint}")
        mode = known[mode]
    baud_gbd = lightpath.baud_gbd or (mode and mode.baud_gbd) or DEFAULT_BAUD_GBD
    if mode and not mode.fits(np.array(baud_gbd)):
        raise InputError(f"it has {baud_gbd:g} GBd, but {mode.title} runs at {mode.baud_gbd:g}.")
    if (slot_ghz := lightpath.slot_for(baud_gbd)) < baud_gbd:
        raise InputError(
            f"it has {baud_gbd:g} GBd in a slot of {slot_ghz:g} GHz. Widen `slot_ghz`."
        )
    of_line = first.channels.modulation
    if isinstance(of_line, tuple):
        of_line = of_line[abs(first.frequency_thz - lightpath.frequency_thz).argmin()]
    modulation = lightpath.modulation or (mode and mode.modulation) or of_line
    if modulation is None:
        chooses = mode is None and lightpath.required_gsnr_db is None
        fitting = (each for each in receiver.modes if chooses and each.fits(np.array(baud_gbd)))
        modulation = most_gaussian([each.modulation for each in fitting])
    return baud_gbd, slot_ghz, modulation, receiver, mode


def _check_slots(
    routing: Routing, paths: np.ndarray, line: NetworkLine, lightpaths: Sequence[Lightpath]
) -> None:
    """Raise if two slots overlap among a line's lightpaths, which are in ascending frequency."""
    center_ghz, half_ghz = 1e3 * routing.frequency_thz[paths], routing.slot_ghz[paths] / 2
    for low in np.flatnonzero(np.diff(center_ghz) < half_ghz[1:] + half_ghz[:-1] - TOUCHING_GHZ):
        first, second = (
            f"`{lightpaths[path].name}` ({routing.slot_ghz[path]:g} GHz at "
            f"{routing.frequency_thz[path]:.9g} THz)"
            for path in paths[low : low + 2]
        )
        raise InputError(
            f"the slots of the lightpaths {first} and {second} clash on the line `{line.name}`. "
            "Move one, or narrow its `slot_ghz`."
        )
