"""A network's arrays, each built on first use, and the compiled calls that run them."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.compilation import SMALL_WORK
from edfa_jax.units import to_linear
from linkopt.cascade.programs import compiled, run, shape_of
from linkopt.cascade.propagation import Propagation
from linkopt.network.coherence import CrossTerms, cross_terms
from linkopt.network.line_links import LoadedLines
from linkopt.network.lines import SlotTransfer, StackedLines, stack_lines
from linkopt.network.margins import Requirements, requirements
from linkopt.network.model import (
    Leveled,
    LightpathSpectrum,
    RoadmState,
    RouteArrays,
    gather,
    level,
)
from linkopt.network.nodes import NodeEffects
from linkopt.network.records import Lightpath
from linkopt.network.routes import Routing, most_transmitted_dbm
from linkopt.network.shapes import PaddedLine, pad_lines
from linkopt.objectives.base import Targets
from linkopt.objectives.built_in import MinGsnr
from linkopt.objectives.modes import NO_LIMIT_DBM
from linkopt.physics.arrays import Array, to_device
from linkopt.physics.light import Spectrum


class NetworkForward(NamedTuple):
    """All that decides what a network's receivers get, as one pytree.

    Attributes:
        lines: The lines' forward models.
        routes: The routes over their slots.
        cross: The interference that adds in field across nodes.
        roadms: The targets, the load and the losses that the network states.
        targets: What the lightpaths require.
    """

    lines: StackedLines
    routes: RouteArrays
    cross: CrossTerms
    roadms: RoadmState
    targets: Targets

    def receive(self, roadms: RoadmState, sent_dbm: Array, transfer: SlotTransfer) -> Any:
        """The `LightpathSpectrum` for what the lines were found to do.

        Args:
            roadms: The ROADMs' state.
            sent_dbm: Each slot's launch.
            transfer: What the lines do to it.
        """
        return with_margins(
            gather(self.routes, self.cross, roadms, sent_dbm, transfer)[0], self.targets
        )


def with_margins(received: Spectrum, targets: Targets) -> Any:
    """The received spectrum as a `LightpathSpectrum`."""
    return LightpathSpectrum._make([*received, MinGsnr().terms(received, targets)])


def propagate_batch(
    model: NetworkForward, launch_dbm: Array, lit: Array, offsets: Array | None = None
) -> LightpathSpectrum:
    """The compiled body of `Network.propagate`. The arguments have any like leading axes."""
    if lit.ndim > 1:  # Under `vmap`, every launch would take the most sweeps.
        return jax.lax.map(
            lambda row: propagate_batch(model, row[0], row[1], offsets), (launch_dbm, lit)
        )
    routes, roadms = model.routes, model.roadms
    is_off = (roadms.carried & ~(launch_dbm > -jnp.inf)).any(1) | ~lit
    carried = roadms.carried & ~is_off[:, None]
    target_dbm = routes.on_slots(jnp.where(carried, launch_dbm, 0), roadms.target_dbm)
    roadms = roadms._replace(
        target_dbm=target_dbm, lit=routes.on_slots(carried, roadms.lit), carried=carried
    )
    found = level(partial(model.lines.send, offsets), routes, roadms, target_dbm)
    return model.receive(roadms, found.sent_dbm, found.transfer)


def _level(lines: StackedLines, routes: RouteArrays, roadms: RoadmState, start: Array) -> Leveled:
    """`level` with the lines as an argument, to be compiled."""
    return level(partial(lines.send, None), routes, roadms, start)


def _run_now(function: Any, *arguments: Any, work: float) -> Any:
    """Run a program and give NumPy arrays, even if the network is first used under `jit`."""
    # Asking for that where nothing is being traced would compile the program a second time.
    is_tracing = isinstance(jax.device_put(0.0), jax.core.Tracer)
    with jax.ensure_compile_time_eval() if is_tracing else nullcontext():
        return jax.device_get(run(function, *arguments, work=work))


class NetworkArrays:
    """The numerical side of a network.

    Args:
        lightpaths: The network's lightpaths.
        routing: Their lines and signals.
        loaded: The lines under their load.
        nodes: What the nodes do.
    """

    def __init__(
        self,
        lightpaths: Sequence[Lightpath],
        routing: Routing,
        loaded: LoadedLines,
        nodes: NodeEffects,
    ) -> None:
        self.lightpaths, self.routing, self.loaded, self.nodes = lightpaths, routing, loaded, nodes
        self._origin = self

    def with_launches(self, loaded: LoadedLines) -> Self:
        """The arrays of the same lines under other launches. They share all that is costly.

        Args:
            loaded: Those lines.
        """
        arrays = copy(self)
        for name in ("roadms", "given", "requirements", "model"):
            vars(arrays).pop(name, None)
        arrays.loaded = loaded
        return arrays

    @cached_property
    def padded(self) -> dict[int, PaddedLine]:
        """Each line that carries a lightpath, by its index, at a size that it shares."""
        return pad_lines(self.loaded.links) if self._origin is self else self._origin.padded

    @property
    def work(self) -> int:
        """The work of one sweep over the lines, which decides the compiler's effort."""
        return sum(line.layout.work for line in self.padded.values())

    @cached_property
    def routes(self) -> RouteArrays:
        """The routes over the slots."""
        routing, loaded, nodes = self.routing, self.loaded, self.nodes
        sizes = [len(link.frequency_thz) for link in loaded.links.values()]
        hops = np.full(sum(sizes), -1)
        hops[loaded.slots[routing.valid]] = np.flatnonzero(routing.valid)
        whole_band = loaded.of_hops(lambda x: np.full(len(x.baud_gbd), x.physics.whole_band))
        optical, electrical = (
            loaded.of_hops(lambda link, row=row: link.receiver_noise()[row])[routing.last]
            for row in (0, 1)
        )
        most_dbm = most_transmitted_dbm(self.lightpaths, routing)
        arrays = RouteArrays(
            slots=loaded.slots,
            hops=hops,
            line_of=np.repeat(np.arange(len(sizes)), sizes),
            last=routing.last[1],
            fill=np.where(whole_band, (routing.slot_ghz / routing.baud_gbd)[:, None], 1),
            transmit_dbm=np.nan_to_num(most_dbm, nan=NO_LIMIT_DBM),
            optical=optical + nodes.noise.sum(1),
            scattered=nodes.crosstalk.sum(1),
            electrical=electrical,
        )
        return to_device(arrays)

    @cached_property
    def roadms(self) -> RoadmState:
        """The ROADMs as the network states them, in NumPy arrays."""
        paths, last = self.routing.last
        return RoadmState(
            target_dbm=self.loaded.of_slots(lambda link: link.launch_dbm),
            lit=self.loaded.of_slots(lambda link: link.loading.lit),
            carried=self.routing.valid,
            loss_db=self.nodes.loss_db[:, :-1],
            drop_loss_db=self.nodes.loss_db[paths, last + 1],
            drop_dbm=self.nodes.drop_dbm,
        )

    @cached_property
    def given(self) -> Leveled:
        """The lines under the stated launch and load, with all that their elements read."""
        return self.level(self.roadms)

    @cached_property
    def cross(self) -> CrossTerms:
        """The interference that adds in field across nodes."""
        if self._origin is not self:
            return self._origin.cross
        levels = {index: self._kept(self.given, index).levels for index in self.padded}
        coherent = {index: each for index, each in levels.items() if each is not None}
        return to_device(cross_terms(self.routing, self.loaded, self.padded, coherent))

    @cached_property
    def requirements(self) -> Requirements:
        """The lightpaths' modes and budgets."""
        received, by_hop = self._gathered(self.roadms, self.given)
        noise = np.c_[by_hop, to_linear(-received.gsnr_db)]
        return requirements(self.lightpaths, self.routing, self.loaded, self.nodes, noise)

    @cached_property
    def model(self) -> NetworkForward:
        """The network as `propagate` runs it."""
        stated = to_device((self.roadms, self.requirements.targets))
        return NetworkForward(self._origin._plain_lines, self.routes, self.cross, *stated)

    def propagate(self, launch_dbm: Array, lit: Array) -> LightpathSpectrum:
        """`Network.propagate`, for arguments that have their full shapes.

        Args:
            launch_dbm: The target of each hop.
            lit: Which lightpaths are on.
        """
        work = SMALL_WORK + self.work * lit[..., 0].size  # Never small, as programs call it often.
        return compiled(propagate_batch, self._shape)(self.model, launch_dbm, lit, work=work)

    def level(self, roadms: RoadmState, start_dbm: np.ndarray | None = None) -> Leveled:
        """Let the ROADMs settle, and keep what every element reads, in NumPy arrays.

        Args:
            roadms: Their state.
            start_dbm: Each slot's launch to start from. The default is its target.
        """
        start_dbm = roadms.target_dbm if start_dbm is None else start_dbm
        lines = self._origin._detailed_lines[0]
        arguments = lines, self.routes, *to_device((roadms, start_dbm))
        return _run_now(_level, *arguments, work=self.work)

    def receive(self, roadms: RoadmState, found: Leveled) -> LightpathSpectrum:
        """What the receivers get, in NumPy arrays.

        Args:
            roadms: The ROADMs' state.
            found: What `level` gave for it.
        """
        received = self._gathered(roadms, found)[0]
        as_floats = (np.asarray(x, x.dtype if x.dtype == bool else float) for x in received)
        return with_margins(Spectrum._make(as_floats), self.requirements.targets)

    def propagation(self, found: Leveled, index: int) -> Propagation:
        """What is seen along one line, in the form that a link gives.

        Args:
            found: What `level` gave.
            index: The line's index.
        """
        (link, layout), kept = self.padded[index], self._kept(found, index)
        count, channels = len(link.elements), len(link.frequency_thz)
        along = Spectrum._make(rows[:count, :channels] for rows in kept.along)
        readings = [layout.readings(kept.details, position) for position in range(count)]
        scattered = found.transfer.scattered[self.loaded.within(index)]
        return Propagation(
            Spectrum._make(x[-1:].ravel() for x in along), along, readings, scattered
        )

    def _gathered(self, roadms: RoadmState, found: Leveled) -> tuple[Spectrum, np.ndarray]:
        """What `gather` gives, in NumPy arrays. It is little work beside the lines'."""
        arguments = self.routes, self.cross, *to_device((roadms, *found[:2]))
        return _run_now(gather, *arguments, work=0)

    def _kept(self, found: Leveled, index: int) -> Any:
        """One line's part of what was kept."""
        group, row = self._origin._detailed_lines[1][index]
        return jax.tree.map(lambda rows: rows[row], found.kept[group])

    @cached_property
    def _detailed_lines(self) -> tuple[StackedLines, dict[int, tuple[int, int]]]:
        """The lines with all their readings, and each one's place among them."""
        return stack_lines(self.padded, ("along", "details"))

    @cached_property
    def _plain_lines(self) -> StackedLines:
        """The same arrays, with no readings."""
        lines = self._detailed_lines[0]
        return lines._replace(groups=tuple(x._replace(model=x.model.plain()) for x in lines.groups))

    @cached_property
    def _shape(self) -> str:
        """What the compiled `propagate` depends on. Text remembers its hash."""
        return repr(shape_of(self.model))
