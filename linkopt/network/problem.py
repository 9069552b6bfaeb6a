"""A network's optimization problem, in the form that a link's searches take.

A point is the power of each lightpath on each line, followed by the settings that may move. The
lightpaths stand where a link has its channels, so the objectives and the solvers are a link's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.errors import InputError, located
from edfa_jax.progress import Task
from edfa_jax.units import to_db, to_linear
from linkopt.cascade.forward import Observations, Outputs
from linkopt.cascade.link import Link
from linkopt.cascade.programs import shape_of
from linkopt.elements.block import PyTreeRecord, static
from linkopt.elements.limits import channel_scale
from linkopt.evaluation.loads import DEFAULT_LIVE_CHANGE_DB
from linkopt.network.arrays import NetworkForward
from linkopt.network.in_service import network_in_service, protects_live
from linkopt.network.lines import PerSlot, stack_lines
from linkopt.network.model import LightpathSpectrum, level
from linkopt.network.network import Network
from linkopt.objectives.base import Objective
from linkopt.objectives.custom import Constraint, TracedFunction, takes_observations
from linkopt.objectives.modes import NO_LIMIT_DBM
from linkopt.physics.arrays import Array, to_device
from linkopt.search.limits import (
    Bound,
    Limits,
    LiveLimits,
    constraint_bounds,
    element_bounds,
    window_bounds,
)
from linkopt.search.problem import Problem
from linkopt.search.solvers import is_large
from linkopt.search.solvers.program import Linearization, Point, Program
from linkopt.search.variables import Variables

_FIELDS = ("given", "lower", "upper", "scale", "step", "free", "is_launch", "per_channel")
"""The arrays of `Variables` that have a value for each entry of a point."""
_LARGE_TOLERANCE_DB = 0.01
"""A large network's search stops this near its optimum. Its last 0.005 dB would double the time."""
_NEIGHBORS_SHARE, _LEAST_WEIGHT = 0.02, 1e-6
"""A power also counts for this share of the mean on its line, since it disturbs the others there.
On a national network, 0.01 to 0.03 took the fewest steps. Any lightpath has the second weight."""
_ROADM_ADVICE = "raise the gain before the nodes named"


class SlotMap(NamedTuple):
    """Turns a point into the lines' offsets and the slots' launch. It is a pytree.

    Attributes:
        stated_dbm: The launch that the network states for each slot.
        slots: The slot of each power in the point.
        source, given: As in a link's `PointMap`, for all lines' settings.
    """

    stated_dbm: PerSlot
    slots: Int[Array, " powers"]
    source: Int[Array, " offsets"]
    given: Float[Array, " offsets"]

    def __call__(self, point: Float[Array, " variables"]) -> tuple[Array, PerSlot]:
        """The change of each setting from its given value, and the launch in dBm."""
        launch_dbm = self.stated_dbm.at[self.slots].set(point[: len(self.slots)])
        return point[self.source] - self.given, launch_dbm


class NetworkVariables:
    """The `Variables` of all the lines as one vector, without the free slots' launch.

    It has the same attributes as those, and two more. `slots` has the slot of each power in a
    point, and `line_of` the number of each variable's line among those in use.
    """

    given: Point
    lower: Point
    upper: Point
    scale: Point
    step: Point
    free: Bool[np.ndarray, " variables"]
    is_launch: Bool[np.ndarray, " variables"]
    per_channel: Bool[np.ndarray, " variables"]

    def __init__(self, network: Network) -> None:
        self.link, loaded = network, network.arrays.loaded
        self.of_lines: dict[int, Variables] = {}
        for index, link in loaded.links.items():
            with located(network.where(f"line `{network.lines[index].name}`")):
                # A line's stated total is a limit here, since the lightpaths decide its load.
                self.of_lines[index] = Variables(_without_total(link))
        lines = list(self.of_lines.values())
        starts = np.cumsum([0, *(len(each.given) for each in lines)])
        self._cuts = starts[1:-1]
        joined = {key: np.concatenate([getattr(each, key) for each in lines]) for key in _FIELDS}
        self._all_given, launches = joined["given"], np.flatnonzero(joined["is_launch"])
        self.slots = np.flatnonzero(loaded.of_slots(lambda link: link.loading.counted))
        self._kept = np.r_[launches[self.slots], np.flatnonzero(~joined["is_launch"])]
        vars(self).update({key: values[self._kept] for key, values in joined.items()})
        # Each line has a share in the score, as each channel of a link has.
        self.scale = np.where(
            self.is_launch, channel_scale(len(self.slots)), self.scale * np.sqrt(len(lines))
        )
        self.line_of = np.repeat(np.arange(len(lines)), np.diff(starts))[self._kept]
        place = np.zeros(len(self._all_given), int)
        place[self._kept] = np.arange(len(self._kept))
        source = [at + np.asarray(x.point_map.source) for at, x in zip(starts, lines, strict=False)]
        given = np.concatenate([each.vector.given for each in lines])
        stated_dbm = network.arrays.roadms.target_dbm
        self.point_map = to_device(
            SlotMap(stated_dbm, self.slots, place[np.concatenate(source)], given)
        )

    def with_launch(self, launch_dbm: PerSlot, point: Point | None = None) -> Point:
        """A point, by default the given one, with the powers that may move at a launch's values."""
        point = (self.given if point is None else point).copy()
        moves = self.free[self.is_launch]
        point[np.flatnonzero(moves)] = launch_dbm[self.slots[moves]]
        return point

    def within(self, point: Point) -> bool:
        """Whether every variable is within its limits."""
        return all(each.within(own) for _, each, own in self._by_line(point))

    def reached(self, point: Point, among: Bool[np.ndarray, " variables"]) -> list[str]:
        """In words, the bounds that a point has reached, of the variables marked in `among`."""
        marks = np.split(np.isin(np.arange(len(self._all_given)), self._kept[among]), self._cuts)
        return [
            f"line `{name}`, {text}"
            for (name, each, own), marked in zip(self._by_line(point), marks, strict=True)
            for text in each.reached(own, marked)
        ]

    def held(self) -> list[str]:
        """In words, that some powers cannot move. The list has at most one text."""
        count = np.sum(self.is_launch & ~self.free)
        return [f"launch held fixed, in {count} slot(s)"] if count else []

    def changes(self, point: Point) -> list[dict[str, Any]]:
        """Each setting that may move, with its line, its given value and its value at a point."""
        return [
            {"line": name, **row, "label": f"{name}, {row['label']}"}
            for name, each, own in self._by_line(point)
            for row in each.changes(own, each.link)
        ]

    def launch_at(self, point: Point) -> Float[np.ndarray, "lightpaths hops"]:
        """The target of each hop at a point."""
        launch_dbm = self.link.arrays.roadms.target_dbm.copy()
        launch_dbm[self.slots] = point[self.is_launch]
        return launch_dbm[self.link.arrays.loaded.slots]

    def link_at(self, point: Point) -> Network:
        """The network with the powers and the settings of a point."""
        network, plans = self.link.with_launch(self.launch_at(point)), self.link.arrays.loaded.plans
        links = {
            name: network.lines[index].link.replace(elements=each.link_at(own).elements)
            for index, (name, each, own) in zip(plans, self._by_line(point), strict=True)
            if (own != each.given)[~each.is_launch].any()
        }
        return network.with_links(links) if links else network

    def _by_line(self, point: Point) -> Iterator[tuple[str, Variables, Point]]:
        """Each line's name, its variables, and its own point."""
        whole = self._all_given.copy()
        whole[self._kept] = point
        for (index, each), own in zip(
            self.of_lines.items(), np.split(whole, self._cuts), strict=True
        ):
            yield self.link.lines[index].name, each, own


class SearchedNetwork(PyTreeRecord):
    """A network as a search calls it, like a link's forward model.

    A power that may move is launched as it is, and a limit keeps it within what arrives.

    Attributes:
        model: The network, whose lines have no saturation.
        held: The hops whose target stays. Their ROADMs pass on what they can.
        sweeps: Whether any of those depends on a line before it.
    """

    model: NetworkForward
    held: Bool[Array, "lightpaths hops"]
    sweeps: bool = static(False)

    def __call__(self, offsets: Array, launch_dbm: PerSlot, lit: Array) -> Outputs:
        """What is observed under some offsets of the settings and a launch of the slots."""
        lines, routes, _, roadms, _ = self.model
        if self.sweeps:
            held = roadms._replace(target_dbm=launch_dbm, carried=self.held)
            sent_dbm, transfer, kept, _ = level(
                partial(lines.send, offsets), routes, held, launch_dbm
            )
        else:
            sent_dbm, (transfer, kept) = launch_dbm, lines.send(offsets, launch_dbm, lit)
        readings = {
            f"{kind} {group}": {name: values.ravel() for name, values in named.items()}
            for group, extras in enumerate(kept)
            for kind, named in extras.readings.items()
        }
        spare_db = (
            routes.arriving_dbm(sent_dbm, transfer) - roadms.loss_db - routes.on_hops(sent_dbm)
        )
        total_mw = jnp.zeros_like(sent_dbm).at[routes.line_of].add(to_linear(sent_dbm) * lit)
        readings["roadm"] = {
            "spare_db": spare_db.ravel(),
            "total_dbm": to_db(total_mw[routes.line_of]),
        }
        received = self.model.receive(roadms, sent_dbm, transfer)
        seen = Observations._make([sent_dbm[routes.slots[:, 0]], received, None, readings, None])
        return Outputs._make([seen, None, None, None])


class NetworkProblem(Problem):
    """One objective on one network, within its limits. The arguments are those of a `Problem`."""

    link: Any
    variables: Any

    def __init__(
        self, network: Network, objective: Objective, constraints: Sequence[Constraint], task: Task
    ) -> None:
        arrays, variables = network.arrays, NetworkVariables(network)
        self.link, self.task, self.variables = network, task, variables
        self.large, self.extras, self.total_dbm = is_large(len(variables.given)), (), None
        self._work = arrays.work
        self._received = _in_single_precision(arrays.receive(arrays.roadms, arrays.given))
        if objective.reads_observations or any(takes_observations(x.function) for x in constraints):
            raise InputError(
                "on a network, your functions take one argument: the received spectrum."
            )
        with located(network.where()):
            objective, targets = objective.prepared(arrays.requirements.targets, self._received)
            traced = tuple(
                TracedFunction.of(each.function, each.name or "a constraint", self._received, None)
                for each in constraints
            )
        moving = {index: list(each.vector.indices) for index, each in variables.of_lines.items()}
        lines, self._places = stack_lines(arrays.padded, ("readings",), moving)
        groups = tuple(group._replace(model=group.model.unclamped()) for group in lines.groups)
        model = arrays.model._replace(lines=lines._replace(groups=groups))
        held = np.isin(arrays.loaded.slots, variables.slots[~variables.free[variables.is_launch]])
        has_cap = np.asarray(model.routes.transmit_dbm) < NO_LIMIT_DBM
        self._capped = arrays.routing.valid & ((np.arange(held.shape[1]) > 0) | has_cap[:, None])
        self.searched = SearchedNetwork(
            model=model, held=to_device(held), sweeps=bool((held & self._capped).any())
        )
        self._capped &= ~held
        self._link_arrays = self.searched, variables.point_map, model.roadms.lit, traced  # type: ignore[assignment]
        self._shape = repr(shape_of(self._link_arrays, targets))

        self.live, self._bounds = _live_limits(network, variables), list[Bound]()
        self._set_objective(objective, targets)
        self._bounds += [*self._element_bounds(), *self._roadm_bounds()]
        for number, constraint in enumerate(constraints):
            self._bounds += constraint_bounds(
                number, constraint, self.variables, self.outputs, None
            )
        self._set_limits(None)

    @property
    def start(self) -> Point:
        """The given point, with each power that may move as its ROADM launches it."""
        return self.variables.with_launch(self.link.arrays.given.sent_dbm)

    def observe(self, point: Point) -> tuple[Any, None]:
        """The argument that the user's functions have at a point."""
        arrays = self.variables.link_at(point).arrays
        return _in_single_precision(arrays.receive(arrays.roadms, arrays.given)), None

    def program(self, base: Point, moves: Bool[np.ndarray, " variables"]) -> Program:
        """The problem as a solver takes it. A large one has a wider tolerance."""
        program = super().program(base, moves)
        return replace(program, tolerance_db=_LARGE_TOLERANCE_DB) if self.large else program

    def linearize(self, point: Point, moves: np.ndarray | slice = slice(None)) -> Linearization:
        """As for a link. Where the terms are the lightpaths', it also fits scales to them."""
        local = super().linearize(point, moves)
        if self._custom or len(self.outputs(point)["terms"]) != len(self.link.lightpaths):
            return local
        return local._replace(scale_under=lambda weights: self._scale_under(weights)[moves])

    def _scale_under(self, weights: np.ndarray) -> Point:
        """Each variable's scale, given how much each counted lightpath holds the score back.

        A few long lightpaths decide the worst margin. The score is thousands of times more curved
        in their powers than in others, and a solver that is not told so takes that much longer.
        """
        arrays, variables = self.link.arrays, self.variables
        routes, transfer = jax.device_get(arrays.routes), arrays.given.transfer
        of_paths = np.bincount(self.counted, weights, len(routes.slots)) + _LEAST_WEIGHT
        noise = np.where(routes.slots < 0, 0, (transfer.ase + transfer.nli)[routes.slots] + 1e-12)
        by_hop = of_paths[:, None] * noise / noise.sum(1, keepdims=True)
        own, line_of = by_hop.ravel()[routes.hops[variables.slots]], routes.line_of[variables.slots]
        of_lines = np.bincount(line_of, own)
        beside = _NEIGHBORS_SHARE * (of_lines / np.bincount(line_of))[line_of]
        of_settings = of_lines[variables.line_of[~variables.is_launch]] * len(of_lines)
        return np.r_[(own + beside) ** -0.5, variables.scale[len(own) :] / np.sqrt(of_settings)]

    def _set_limits(self, total_dbm: float | None) -> None:
        """Gather all the bounds as `limits`. No total is held."""
        live = self.live.bounds() if self.live else ()
        self.limits = Limits([*self._bounds, *live, *window_bounds(self.targets)], None)

    def _element_bounds(self) -> Iterator[Bound]:
        """The limits that the lines' elements state."""
        arrays, variables = self.link.arrays, self.variables
        stated = cache(lambda: self.outputs(np.clip(self.start, variables.lower, variables.upper)))
        for index, link in arrays.loaded.links.items():
            (group, row), name = self._places[index], self.link.lines[index].name
            widths = self.searched.model.lines.groups[group].model.rows_by_type

            def moved(
                output: str, group: int = group, row: int = row, widths: Any = widths
            ) -> tuple[str, int]:
                kind, reading = output.split(".")
                return f"{kind} {group}.{reading}", row * widths[kind].shape[1]

            readings = arrays.propagation(arrays.given, index).readings
            for bound in element_bounds(link, readings, partial(_LineOutputs, stated, moved)):
                output, first = moved(bound.output)
                text = f"line `{name}`, {bound.text}"
                yield bound._replace(output=output, entry=first + bound.entry, text=text)
            if (total := link.launch.total_dbm) is not None:
                text = f"line `{name}`, total launch at most {total:g} dBm (`total_dbm`)"
                yield Bound("roadm.total_dbm", arrays.loaded.starts[index], 1, total, text)

    def _roadm_bounds(self) -> Iterator[Bound]:
        """That no ROADM launches more than arrives, less its loss."""
        lines = self.link.arrays.routing.lines.ravel()
        for hop in np.flatnonzero(self._capped).tolist():
            line = self.link.lines[lines[hop]]
            text = f"line `{line.name}`, launch at most what reaches `{line.start}`"
            yield Bound("roadm.spare_db", hop, -1, 0.0, text, advice=_ROADM_ADVICE)


class _LineOutputs(dict[str, np.ndarray]):
    """A network's outputs under the names, and from the entries, that one line alone would have."""

    def __init__(self, outputs: Any, moved: Any) -> None:
        self.outputs, self.moved = outputs, moved

    def __missing__(self, output: str) -> np.ndarray:
        name, first = self.moved(output)
        return self.outputs()[name][first:]


def _without_total(link: Link) -> Link:
    """A line whose launch states no total."""
    stated = link.launch.total_dbm is not None
    return link.replace(launch=link.launch.replace(total_dbm=None)) if stated else link


def _in_single_precision(received: LightpathSpectrum) -> Any:
    """A spectrum in the precision that compiled code has."""
    return LightpathSpectrum._make(map(np.asarray, to_device(received)))


def _live_limits(network: Network, variables: Any) -> LiveLimits | None:
    """The limits that protect the lightpaths in service, or None if the network asks for none."""
    if not protects_live(network):
        return None
    before, change_db = network_in_service(network), network.live_change_db
    return LiveLimits.around(
        before.received(), before.live, change_db or DEFAULT_LIVE_CHANGE_DB, variables
    )
