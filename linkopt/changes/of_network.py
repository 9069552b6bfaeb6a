"""The change of a network, as the planner sees it.

A lightpath comes and goes with its transmitter. The ROADMs on its route get their targets for it
before the first step, while it has no light, and keep them until after the last.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError
from linkopt.cascade.programs import compiled, shape_of
from linkopt.cascade.work_order import SAME
from linkopt.changes.alignment import check_hardware, equipment_diagnostics
from linkopt.changes.line import LineChange
from linkopt.changes.moves import RAMP_DB, RESOLUTION, TURNED_OFF, Move, Moves
from linkopt.changes.network_alignment import aligned_networks
from linkopt.changes.transition import LineState, Readout
from linkopt.elements.limits import Limit
from linkopt.evaluation.loads import record_of
from linkopt.network import what_if
from linkopt.network.draws import NetworkDraws, has_uncertain_models, leveled
from linkopt.network.in_service import under_load
from linkopt.network.line_links import slots_of
from linkopt.network.lines import stack_lines
from linkopt.network.model import Leveled, RoadmState
from linkopt.network.network import Network
from linkopt.network.records import NetworkLine
from linkopt.network.results import evaluate_network
from linkopt.network.work_order import (
    line_prefix,
    roadm_name,
    transmitters_name,
)
from linkopt.objectives.built_in import MinGsnr
from linkopt.search.variables import FLOOR_DBM
from linkopt.spec.curves import sample

MAX_LINE_STATES = 100_000
"""The most changed devices times lines. Each step's file holds every line, at about 4 kB each."""
_CENTERING_TRIALS = 5
"""So many even shares of a lightpath's change are tried, to be taken off its targets."""


class NetworkTransition:
    """The `Transition` from one network to another.

    Its values are each line's settings, each line's targets, and last the transmitters, which are 0
    if on and minus infinity if off.

    Raises:
        InputError: If the two are not one network, or a model does not hold on one of them.
    """

    def __init__(self, before: Network, after: Network) -> None:
        self._ends = ends = aligned_networks(before, after)
        self._frame, self._after, arrays = ends.frame, after, ends.frame.arrays
        self._on = ends.indices >= 0
        self.live, self.frequency_thz = self._on[0] & self._on[1], arrays.routing.frequency_thz
        self.labels: Sequence[str] = [f"the lightpath `{each.name}`" for each in ends.lightpaths]
        self._lines = [
            LineChange(pair.start, pair.end, line_prefix(line))
            for line, pair in zip(self._frame.lines, ends.lines, strict=True)
        ]
        sizes = [x.vector.size for x in self._lines] + [each.shape[1] for each in ends.ase]
        *parts, self._transmitters = np.split(
            np.arange(sum(sizes) + len(self.live)), np.cumsum(sizes)
        )
        self._settings, self._targets = parts[: len(self._lines)], parts[len(self._lines) :]
        self._paths = [self._paths_by_slot(index) for index in range(len(self._lines))]
        self.moves = self._moves(ramp_db=0.0)
        if (devices := len(set(self.moves.groups))) * len(self._lines) > MAX_LINE_STATES:
            raise InputError(
                f"this change sets {devices:,} devices in a network of {len(self._lines):,} lines, "
                f"and the product of the two may be at most {MAX_LINE_STATES:,}. Change less at a "
                "time, as by freeing the settings of fewer lines."
            )

        unmatched = [
            text for index in range(len(ends.lines)) for text in self._of_line(index, "unmatched")
        ]
        self.diagnostics = [*ends.diagnostics, *equipment_diagnostics(unmatched)]
        self.before, self.after = map(self._evaluated, (before, after), ends.indices)
        self._used = list(arrays.loaded.links)
        self._moving = {index: list(self._lines[index].vector.indices) for index in self._used}
        lines, self._places = stack_lines(arrays.padded, ("readings",), self._moving)
        self._model = arrays.model._replace(lines=lines)
        program = compiled(leveled, repr(shape_of(self._model)))
        self._program = partial(program, work=arrays.work)
        self.limits, self.monitors = self._readouts()
        needs = arrays.requirements
        self.rate_gbps = 1.0 * ((needs.running >= 0) | (needs.targets.required_gsnr_db != 0))[None]
        self.is_uncertain = has_uncertain_models(self._frame)
        self._stated: dict[int, tuple[bytes, NetworkLine]] = {}
        check_hardware(self, list(self._differences(before, after)))

    def observed(self, values: Float[np.ndarray, "states values"]) -> LineState:
        """What the models, taken as exact, give in each of some states once the ROADMs level."""
        found = jax.device_get([self._program(self._model, *self._inputs(x)) for x in values])
        return self._state(*jax.tree.map(lambda *rows: np.stack(rows), *found))

    def drawn(self, values: Float[np.ndarray, " values"]) -> LineState:
        """What one state gives in each draw of the models' errors."""
        return self._state(*self._draws.leveled(*self._inputs(values)), self._draws.places)

    def at_once(self, old: np.ndarray, new: np.ndarray) -> LineState:
        """What a step gives before the ROADMs after it have leveled again."""
        (old_offsets, before), (offsets, after) = self._inputs(old), self._inputs(new)
        was = jax.device_get(self._program(self._model, old_offsets, before)[1])
        roadms = what_if.frozen(self._frame, before, was, after)
        # A ROADM that is given a new target goes to it by as much as that target moves.
        slots = self._frame.arrays.loaded.slots
        own_db = np.where(
            before.carried & after.carried, (after.target_dbm - before.target_dbm)[slots], 0
        )
        own_db[:, 0] = 0
        roadms = roadms._replace(loss_db=np.maximum(roadms.loss_db - own_db, after.loss_db))
        return self._state(*jax.device_get(self._program(self._model, offsets, roadms)))

    def spare_db(self, seen: LineState) -> Float[np.ndarray, "*states modes channels"]:
        """Each lightpath's margin beyond its mode's reserve, or if less its room in that mode's
        window of power.
        """
        needs = self._frame.arrays.requirements
        reserve_db = np.where(needs.running >= 0, needs.targets.rate_table.reserve_db, 0)
        margin_db = MinGsnr().terms(seen, needs.targets) - reserve_db  # type: ignore[arg-type]
        window_db = needs.targets.mode.inside_window_db(seen.signal_dbm)
        return np.minimum(margin_db, window_db)[..., None, :]

    def ramped(self) -> Moves:
        """The moves with each lightpath that comes or goes doing so at lower targets."""
        self.moves = self._moves(RAMP_DB)
        return self.moves

    def centered(self) -> Moves:
        """The moves by way of the new network, with each live lightpath's change taken off those
        of its targets that move.

        An optimum puts many lightpaths on their limits, which leaves the amplifiers no room. This
        way the amplifiers are set while there is room, and the ROADMs go to the limits last.
        """
        before, shares = self.before, np.linspace(0, 1, _CENTERING_TRIALS)
        moved_db = self.after.signal_dbm - before.signal_dbm
        tried = np.array([self._lowered(share * moved_db) for share in shares])
        seen = self.observed(np.where(np.isnan(tried), self.moves.new, tried))
        # Each lightpath takes the share that leaves it the most room, since it may cost GSNR.
        with np.errstate(invalid="ignore"):
            worst_db = np.fmax(
                abs(seen.signal_dbm - before.signal_dbm), before.gsnr_db - seen.gsnr_db
            )
        best = np.nan_to_num(worst_db).argmin(0)
        return self.moves.by_way_of(self._lowered(shares[best] * moved_db))

    def stated(
        self, values: np.ndarray, started: Bool[np.ndarray, " values"], change_db: float | None
    ) -> Network:
        """The network in one state, whose lines keep the first state as their `[in_service]`."""
        on, lightpaths = np.isfinite(values[self._transmitters]), self._ends.lightpaths
        if started.any() and np.allclose(values, self.moves.new, 0, SAME):
            own = zip(lightpaths, self._ends.indices[1], strict=True)
            lightpaths = [
                self._after.lightpaths[at].replace(added=False) if at >= 0 else x for x, at in own
            ]
        if change_db:  # The network then protects every lightpath that is not marked as added.
            own_live = zip(lightpaths, self._on[0], strict=True)
            lightpaths = [x if was_on else x.replace(added=True) for x, was_on in own_live]
        # A part of the frame needs no check, so its arrays are built only if they are used.
        network = copy(self._frame)
        vars(network).update(
            lines=tuple(self._line(index, values) for index in range(len(self._lines))),
            lightpaths=tuple(compress(lightpaths, on)),
            live_change_db=change_db,
        )
        return network

    def _lowered(self, by_db: Float[np.ndarray, " lightpaths"]) -> Float[np.ndarray, " values"]:
        """The live lightpaths' new targets less this much, within their bounds. Those that the
        change leaves alone are NaN, as are all other values.
        """
        moves = self.moves
        via = np.full(len(moves.new), np.nan)
        for pair, targets, paths in zip(self._ends.lines, self._targets, self._paths, strict=True):
            ends_dbm, launch = [moves.old[targets], moves.new[targets]], pair.end.launch
            low_dbm, high_dbm = (
                sample(otherwise if stated is None else stated, pair.end.frequency_thz)
                for stated, otherwise in ((launch.min_dbm, FLOOR_DBM), (launch.max_dbm, np.inf))
            )
            own_dbm = np.clip(
                ends_dbm[1] - by_db[paths],
                np.min([low_dbm, *ends_dbm], 0),
                np.max([high_dbm, *ends_dbm], 0),
            )
            own = (paths >= 0) & self.live[paths] & (moves.owner[targets] < len(moves.each))
            via[targets[own]] = own_dbm[own]
        return via

    def _paths_by_slot(self, index: int) -> np.ndarray:
        """The lightpath in each of a line's slots, or -1."""
        routing, link = self._frame.arrays.routing, self._ends.lines[index].end
        found, paths = np.full(len(link.frequency_thz), -1), routing.hops_on(index)[0]
        found[slots_of(link, routing, paths)] = paths
        return found

    def _load(self, index: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of a line's slots are lit in one state, and which of them carry traffic."""
        paths, (old, new) = self._paths[index], self._ends.ase[index]
        traffic = (paths >= 0) & np.isfinite(values[self._transmitters][paths])
        fills = np.where(self._on[0, paths], new, old)
        return np.where(
            paths < 0, np.isfinite(values[self._targets[index]]), traffic | fills
        ), traffic

    def _launch_dbm(self, index: int, values: np.ndarray) -> np.ndarray:
        """A line's targets in one state. A dark slot has that of the new line."""
        own_dbm = values[self._targets[index]]
        return np.where(np.isfinite(own_dbm), own_dbm, self._ends.lines[index].end.launch_dbm)

    def _line(self, index: int, values: np.ndarray) -> NetworkLine:
        """One line in one state. It is built again only if it differs from the last time."""
        settings, launch_dbm = values[self._settings[index]], self._launch_dbm(index, values)
        load = self._load(index, values)
        key = np.concatenate([settings, launch_dbm, *load]).tobytes()
        if self._stated.get(index, (None,))[0] != key:
            elements = self._lines[index].elements(settings)
            line = under_load(self._frame.lines[index], launch_dbm, *load, elements=elements)
            lit, traffic = self._load(index, self.moves.old)
            record = record_of(line.link, self._ends.lines[index].start, lit, lit & ~traffic)
            self._stated[index] = key, replace(line, link=line.link.with_record(record))
        return self._stated[index][1]

    def _moves(self, ramp_db: float) -> Moves:
        """The moves of the ROADMs, the transmitters and the elements.

        A lightpath that does not replace ASE comes on, or goes off, `ramp_db` below its targets.
        """
        size = self._transmitters[-1] + 1
        ends, step, moves = np.zeros((2, size)), np.full(size, RESOLUTION), list[Move]()
        for index, (line, change) in enumerate(zip(self._frame.lines, self._lines, strict=True)):
            settings, targets, paths = (
                self._settings[index],
                self._targets[index],
                self._paths[index],
            )
            ends[:, settings], step[settings] = (change.old, change.new), change.step
            ends[:, targets] = own_dbm = self._end_targets_dbm(index, ramp_db)
            step[targets] = line.link.launch.step_db or RESOLUTION
            live, lit = (paths >= 0) & self.live[paths], np.isfinite(own_dbm)
            differs = lit.all(0) & ~np.isclose(own_dbm[0], own_dbm[1], 0, SAME)
            moves += [
                Move(
                    roadm_name(line),
                    f"{words} into `{line.name}`",
                    (index, part),
                    targets[own],
                    switches,
                )
                for words, own, part, switches in (
                    ("the live lightpaths' targets", differs & live, 0, False),
                    ("the other targets", differs & ~live, 0, False),
                    ("the new ASE", lit[1] & ~lit[0], 0, True),
                    ("the dropped ASE", lit[0] & ~lit[1], TURNED_OFF, True),
                )
                if own.any()
            ]
            moves += [
                each._replace(part=(index, each.part), entries=settings[each.entries])
                for each in change.moves(live)
            ]
        ends[:, self._transmitters] = np.where(self._on, 0, -np.inf)
        sites = np.array([each.route[0] for each in self._ends.lightpaths], object)
        for site in dict.fromkeys(sites):
            for words, part, on in (
                ("the dropped lightpaths", TURNED_OFF, self._on[0]),
                ("the new lightpaths", 0, self._on[1]),
            ):
                if (own := on & ~self.live & (sites == site)).any():
                    moves.append(
                        Move(transmitters_name(site), words, part, self._transmitters[own], True)
                    )
        return Moves(moves, ends[0], ends[1], step, np.full(size, FLOOR_DBM))

    def _end_targets_dbm(self, index: int, ramp_db: float) -> Float[np.ndarray, "2 slots"]:
        """A line's targets at both ends. They are minus infinity in a free slot that is dark."""
        pair, paths = self._ends.lines[index], self._paths[index]
        stated_dbm = np.array([pair.start.launch_dbm, pair.end.launch_dbm])
        lit = self._ends.ase[index] | ((paths >= 0) & self._on[:, paths])
        ready_dbm, launch = stated_dbm[::-1], pair.end.launch
        if ramp_db:
            least_dbm = sample(
                FLOOR_DBM if launch.min_dbm is None else launch.min_dbm, pair.end.frequency_thz
            )
            step_db = launch.step_db or RESOLUTION
            steps = np.floor(np.clip(ready_dbm - least_dbm, 0, ramp_db) / step_db)
            ready_dbm = ready_dbm - steps * step_db
        return np.where(lit, stated_dbm, np.where(paths >= 0, ready_dbm, -np.inf))

    def _evaluated(self, network: Network, indices: np.ndarray) -> LineState:
        """What one end delivers as it was stated."""
        result = evaluate_network(network)
        self.diagnostics += [x for x in result.diagnostics if x not in self.diagnostics]
        spectra = (result.signal_dbm, result.total_dbm, result.gsnr_db)
        return LineState._make([*(np.append(x, np.nan)[indices] for x in spectra), np.zeros(0)])

    def _readouts(self) -> tuple[Sequence[tuple[int, Limit]], Sequence[Readout]]:
        """The lines' limits, and their monitors followed by the receivers."""
        first, limits, monitors = 0, [], []
        for change in (self._lines[index] for index in self._used):
            limits += [(first + entry, limit) for entry, limit in change.limits]
            monitors += [each._replace(entry=first + each.entry) for each in change.monitors]
            first += change.reading_count
        for quantity, field in (("channel_dbm", "total_dbm"), ("gsnr_db", "gsnr_db")):
            for entry, each in enumerate(self._ends.lightpaths):
                place = f"{each.route[-1]}/receivers", each.name, quantity, each.frequency_thz
                monitors.append(Readout(*place, field, entry))
        return limits, monitors

    def _of_line(self, index: int, field: str) -> list[str]:
        """One of the lists of texts in a line's alignment, with the line's name in each."""
        name = self._frame.lines[index].name
        return [f"line `{name}`, {text}" for text in getattr(self._ends.lines[index], field)]

    def _differences(self, before: Network, after: Network) -> Iterator[str]:
        """In words, what differs between the ends although no operator sets it."""
        for index in range(len(self._lines)):
            yield from self._of_line(index, "differences")
        for name in sorted({node.name for node in set(before.nodes) ^ set(after.nodes)}):
            yield f"the node `{name}` differs"
        for was, now in self._ends.indices[:, self.live].T:
            if before.lightpaths[was].transmit_dbm != after.lightpaths[now].transmit_dbm:
                yield f"lightpath `{after.lightpaths[now].name}`: `transmit_dbm` differs"
        if len({x.receiver and x.receiver.replace(modes=()) for x in (before, after)}) > 1:
            yield "[receiver] differs"

    @cached_property
    def _draws(self) -> NetworkDraws:
        """The lines with their draws."""
        return NetworkDraws(self._frame, ("readings",), self._moving)

    def _inputs(self, values: np.ndarray) -> tuple[np.ndarray, RoadmState]:
        """The lines' offsets and the ROADMs in one state."""
        offsets = [values[self._settings[x]] - self._lines[x].new for x in self._used]
        roadms, on = self._frame.arrays.roadms, np.isfinite(values[self._transmitters])
        return np.concatenate(offsets), roadms._replace(
            target_dbm=np.concatenate([self._launch_dbm(x, values) for x in self._used]),
            lit=np.concatenate([self._load(x, values)[0] for x in self._used]),
            carried=roadms.carried & on[:, None],
        )

    def _state(self, received: Any, found: Leveled, places: Any = None) -> LineState:
        """What the planner reads of the receivers and of the leveled lines."""
        spectra = (received.signal_dbm, received.total_dbm, received.gsnr_db)
        rows, readings = [np.where(received.lit, x.astype(float), np.nan) for x in spectra], []
        for index, (group, row) in (places or self._places).items():
            own = jax.tree.map(lambda x, row=row: x[..., row, :], found.kept[group].readings)
            readings.append(self._lines[index].picked(own, received.lit.shape[:-1]))
        return LineState._make([*rows, np.concatenate(readings, -1)])
