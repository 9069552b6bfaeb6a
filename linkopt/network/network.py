"""A network: lines, each an ordinary link, and the lightpaths that share them."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.display import rows_table
from edfa_jax.errors import InputError, check_range, located, suggest
from linkopt.cascade.link import Link
from linkopt.network.arrays import NetworkArrays
from linkopt.network.line_links import load_lines
from linkopt.network.model import LightpathSpectrum
from linkopt.network.nodes import node_effects
from linkopt.network.records import Lightpath, NetworkLine, Node
from linkopt.network.routes import route
from linkopt.physics.arrays import backend
from linkopt.spec.sections import Receiver, Robust

MAX_LINES, MAX_LIGHTPATHS = 1000, 10_000
"""Chosen as five times the lines of a network across North America, which take minutes and 4 GB at
most."""
MAX_COUPLINGS = 100_000_000
"""The most elements times channels squared, over all lines that carry a lightpath. That is 10,000
elements with 100 channels. Chosen as five times a network across North America, whose arrays take
0.3 GB."""
_LEAST_BINS = 100
"""A line of fewer channels counts as this many, since bins of noise then fill its band."""


@dataclass(frozen=True)
class Network:
    """Lines between ROADMs, and lightpaths over them that share their amplifiers.

    A network is immutable, and is checked when it is made. `propagate` is a pure function for use
    with JAX; `evaluate` and `optimize` take a network as they take a link. An array over hops has a
    row for each lightpath, and a column for each line of the longest route.

    Attributes:
        lines: One for each direction between two nodes, at most 1,000.
        lightpaths: At most 10,000. Results keep their order.
        nodes: The nodes that have loss, noise or filters, or a place on the map.
        receiver: The modes that lightpaths name, and the noise of their transceivers. For the
            keys that it leaves out, each lightpath has the receiver of its last line's link.
        robust: The uncertain conditions that the optimizer must cope with, on every line. Left
            out, each line has the aging and the loads of its own link.
        live_change_db: How far a change may move a live lightpath's received power, or lower its
            GSNR. Left out, it is 0.5 dB, and `optimize` keeps to it only if lightpaths are added.
        source: The file that the network was read from, which messages name. It may be empty.
        catalog: The catalog that this file took the receiver's modes from, if any.

    Raises:
        InputError: If a route is broken, two slots clash, a name is used twice, a line cannot carry
            its lightpaths, or the network is too large.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Lightpath, Link, Network, NetworkLine
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=17, noise_figure_db=5)]
        >>> link = Link(Channels(first_thz=193, spacing_ghz=50, count=4), span)
        >>> network = Network(
        ...     [NetworkLine("A", "B", link), NetworkLine("B", "C", link)],
        ...     [
        ...         Lightpath(name="far", route=["A", "B", "C"], frequency_thz=193.0),
        ...         Lightpath(name="near", route=["B", "C"], frequency_thz=193.05),
        ...     ],
        ... )
        >>> network
        Network(2 lines, 2 lightpaths)
        >>> network.launch_dbm.tolist()
        [[0.0, 0.0], [0.0, nan]]
    """

    lines: Sequence[NetworkLine]
    lightpaths: Sequence[Lightpath]
    nodes: Sequence[Node] = ()
    receiver: Receiver | None = None
    robust: Robust | None = None
    live_change_db: float | None = None
    source: str = field(default="", compare=False)
    catalog: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        """Check the whole network."""
        for name in ("lines", "lightpaths", "nodes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        with located(self.where()):
            self._check()
            _ = self.arrays

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fields alone, without the cached arrays."""
        return {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Network({len(self.lines)} lines, {len(self.lightpaths)} lightpaths)"

    @cached_property
    def arrays(self) -> NetworkArrays:
        """The numerical side of the network, which is built as it is needed."""
        routing = route(self.lines, self.lightpaths, self.receiver)
        used = (self.lines[index].link for index in np.unique(routing.lines[routing.valid]))
        carried = np.bincount(routing.lines[routing.valid])
        couplings = sum(
            len(link.elements) * max(len(link.frequency_thz), count, _LEAST_BINS) ** 2
            for link, count in zip(used, carried[carried > 0].tolist(), strict=True)
        )
        if couplings > MAX_COUPLINGS:
            raise InputError(
                "the network is too large. Each line's number of elements, times the square of its "
                f"number of channels, may add up to at most {MAX_COUPLINGS:,}. A line counts as "
                f"having at least {_LEAST_BINS} channels. Split the network."
            )
        loaded = load_lines(self.lines, self.lightpaths, routing, self.receiver, self.robust)
        nodes = node_effects(self.nodes, self.lightpaths, routing)
        return NetworkArrays(self.lightpaths, routing, loaded, nodes)

    @property
    def links(self) -> dict[str, Link]:
        """Each line that carries a lightpath, by its name, as a link under its load.

        Its lit channels are its lightpaths and any ASE, and its launch is the ROADM's targets.
        """
        return {self.lines[index].name: link for index, link in self.arrays.loaded.links.items()}

    @cached_property
    def launch_dbm(self) -> np.ndarray:
        """The ROADMs' targets, (lightpaths, hops). They are NaN past the end of a route."""
        launch_dbm = np.append(self.arrays.roadms.target_dbm, np.nan)[self.arrays.loaded.slots]
        launch_dbm.setflags(write=False)
        return launch_dbm

    @property
    def files(self) -> list[Path]:
        """The network file and all the files that it names, which no output may replace."""
        named = {path for line in self.lines for path in line.link.files}
        named |= {self.catalog} if self.catalog else set()
        return [Path(self.source)] * bool(self.source) + sorted(named)

    def propagate(self, launch_dbm: Any = None, *, lit: Any = None) -> LightpathSpectrum:
        """Set the ROADMs to some targets, and give what reaches each lightpath's receiver.

        It is pure, and works under `jax.jit`, `jax.grad` and `jax.vmap`. It checks no ranges and
        gives no warnings; `evaluate` does. Calling the network itself does the same.

        Args:
            launch_dbm: One power for all, or one for each hop, (..., lightpaths, hops). Leading
                axes are a batch. NaN or minus infinity within a route turns its lightpath off. The
                default is the network's own launch.
            lit: Which lightpaths are on, (..., lightpaths). The default is all of them.

        Returns:
            A spectrum whose arrays are (..., lightpaths).

        Raises:
            InputError: If an argument has the wrong shape.
        """
        launch_dbm = self._checked(self.launch_dbm if launch_dbm is None else launch_dbm)
        xp, (paths, hops) = backend(launch_dbm, lit), self.launch_dbm.shape
        lit = xp.asarray(True if lit is None else lit, bool)
        if lit.shape[-1:] not in ((), (paths,)):
            raise InputError(f"the last axis of `lit` must hold the {paths} lightpaths.")
        batch = np.broadcast_shapes(launch_dbm.shape[:-2], lit.shape[:-1])
        launch_dbm = xp.broadcast_to(launch_dbm, (*batch, paths, hops))
        return self.arrays.propagate(launch_dbm, xp.broadcast_to(lit, (*batch, paths)))

    __call__ = propagate

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, such as the `lightpaths`.

        Args:
            **changes: The new values, by the names of the network's fields.

        Raises:
            InputError: If the new network is not valid.
        """
        return dataclasses.replace(self, **changes)

    def with_launch(self, launch_dbm: Any) -> Self:
        """A copy with other targets. It shares this network's arrays, so it is cheap.

        Args:
            launch_dbm: One power for all, or one for each hop, (lightpaths, hops).

        Raises:
            InputError: If it has another shape, or a power lies outside -80 to 40 dBm.
        """
        launch_dbm, loaded = np.asarray(self._checked(launch_dbm), float), self.arrays.loaded
        if launch_dbm.ndim > 2:
            raise InputError("give one launch, (lightpaths, hops). Only `propagate` takes a batch.")
        valid, target_dbm = self.arrays.routing.valid, self.arrays.roadms.target_dbm.copy()
        target_dbm[loaded.slots[valid]] = np.broadcast_to(launch_dbm, valid.shape)[valid]
        if not np.isfinite(target_dbm).all():
            raise InputError("every line of a route needs a power. `drop` turns a lightpath off.")
        plans, links = (
            {index: link.with_launch(target_dbm[loaded.within(index)]) for index, link in x.items()}
            for x in (loaded.plans, loaded.links)
        )
        network = object.__new__(type(self))
        arrays = self.arrays.with_launches(loaded._replace(plans=plans, links=links))
        vars(network).update(self.__getstate__(), lines=self._with_links(plans), arrays=arrays)
        return network

    def with_links(self, links: Mapping[str, Link]) -> Self:
        """A copy in which some lines have other links.

        Args:
            links: The new links, by the names of their lines.

        Raises:
            InputError: If a name is unknown, or the new network is not valid.
        """
        indices = self.find(self.lines, links, "line")
        return self.replace(lines=self._with_links(dict(zip(indices, links.values(), strict=True))))

    def edited(self, edit: Callable[[Link], Link]) -> Self:
        """A copy with one change made to the link of every line.

        Args:
            edit: A function from a link to the new one.
        """
        return self.with_links({line.name: edit(line.link) for line in self.lines})

    def find(self, among: Sequence[Any], names: Iterable[str], kind: str) -> list[int]:
        """The indices of some lines or lightpaths.

        Args:
            among: The network's `lines`, or its `lightpaths`.
            names: Their names.
            kind: What an error calls them.

        Raises:
            InputError: If a name is unknown.
        """
        known = {each.name: index for index, each in enumerate(among)}
        names = [names] if isinstance(names, str) else list(names)
        for name in (name for name in names if name not in known):
            raise InputError(
                f"{self.where()}: there is no {kind} `{name}`. {suggest(str(name), known)}"
            )
        return [known[name] for name in names]

    def where(self, place: str = "") -> str:
        """The network's file and a place in it, to begin a message with.

        Args:
            place: A line or a lightpath, in words. It may be empty.
        """
        return ", ".join(filter(None, (self.source, place))) or "network"

    def _with_links(self, links: Mapping[int, Link]) -> tuple[NetworkLine, ...]:
        """The lines, with other links for some of them by their indices."""
        return tuple(
            dataclasses.replace(line, link=links[index]) if index in links else line
            for index, line in enumerate(self.lines)
        )

    def _checked(self, launch_dbm: Any) -> Any:
        """A launch as an array. Raises `InputError` unless it fits the hops."""
        is_traced = isinstance(launch_dbm, jax.Array)
        array = (
            launch_dbm.astype(jnp.result_type(float))
            if is_traced
            else np.asarray(launch_dbm, float)
        )
        paths, hops = self.launch_dbm.shape
        if array.shape[-2:] not in ((), (1, 1), (paths, 1), (paths, hops)):
            raise InputError(
                f"`launch_dbm` has the shape {array.shape}. Give one number, or ({paths}, {hops}) "
                "as in `network.launch_dbm`: a row for each lightpath, and a column for each hop."
            )
        return array

    def _check(self) -> None:
        """Raise `InputError` for parts of the wrong class or number, and for names that clash."""
        parts = (
            ("line", self.lines, NetworkLine, MAX_LINES),
            ("lightpath", self.lightpaths, Lightpath, MAX_LIGHTPATHS),
            ("node", self.nodes, Node, 2 * MAX_LINES),
        )
        for word, given, kind, most in parts:
            if not (word != "node") <= len(given) <= most:
                raise InputError(f"a network has from 1 to {most:,} {word}s, not {len(given):,}.")
            if not all(isinstance(each, kind) for each in given):
                raise InputError(f"`{word}s` must be a list of `linkopt.{kind.__name__}`s.")
            for name, count in Counter(each.name for each in given).most_common(1):
                if count > 1:
                    raise InputError(
                        f"{count} {word}s are called `{name}`. Give each its own `name`."
                    )
        ends = {name for line in self.lines for name in (line.start, line.end)}
        for name in (node.name for node in self.nodes if node.name not in ends):
            raise InputError(f"no line starts or ends at the node `{name}`. {suggest(name, ends)}")
        for name, section in (("receiver", Receiver), ("robust", Robust)):
            if not isinstance(getattr(self, name), section | None):
                raise InputError(f"`{name}` must be a `linkopt.{section.__name__}`.")
        for key in self.receiver.per_channel() if self.receiver else ():
            raise InputError(
                f"[receiver]: give `{key}` as one number or as a table, not as a list."
            )
        if self.live_change_db is not None:
            check_range("`live_change_db`", self.live_change_db, 0.01, 100)

    def _repr_html_(self) -> str:
        """The lightpaths as a table, for a notebook."""
        rows = [
            {"name": x.name, "route": ", ".join(x.route), "frequency_thz": x.frequency_thz}
            for x in self.lightpaths
        ]
        return rows_table(f"Network of {len(self.lines)} lines and {len(rows)} lightpaths", rows)
