"""The change of one link, as the planner sees it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.draws import Draws, ModelPerDraw, draw_groups
from linkopt.cascade.forward import ForwardModel, Observations
from linkopt.cascade.link import Link
from linkopt.cascade.programs import compiled, run
from linkopt.cascade.work_order import SAME, device_settings
from linkopt.changes.alignment import aligned, check_hardware, equipment_diagnostics, on_channels
from linkopt.changes.line import LineChange, in_batches
from linkopt.changes.moves import FILLED, RESOLUTION, TURNED_OFF, Move, Moves
from linkopt.changes.transition import LineState, Readout
from linkopt.elements.limits import Limit
from linkopt.evaluation.loads import survivors, with_in_service, with_state
from linkopt.evaluation.margins import with_formats_of_modes
from linkopt.evaluation.results import draw_count
from linkopt.evaluation.review import review
from linkopt.objectives.base import Targets
from linkopt.physics.arrays import Array
from linkopt.search.variables import FLOOR_DBM, transmitter_range_dbm
from linkopt.spec.curves import sample
from linkopt.spec.modulation import most_gaussian


class LinkTransition:
    """The `Transition` from one link to another. Its values are the settings, then the launch.

    Raises:
        InputError: If the links are not one line, or a model does not hold on one of them.
    """

    def __init__(self, before: Link, after: Link) -> None:
        ends = aligned(before, after)
        self._start, self._end = start, end = ends.start, ends.end
        self._line = LineChange(start, end)
        self.live, self.frequency_thz = survivors(start, end), end.frequency_thz
        self.labels: Sequence[str] = [f"the channel at {thz:.7g} THz" for thz in self.frequency_thz]
        self.diagnostics = [*ends.diagnostics, *equipment_diagnostics(ends.unmatched)]
        (self.before, old_formats), (self.after, new_formats) = map(
            self._evaluated, (before, after)
        )
        self.moves = self._moves()

        # Between the ends, each channel has the format that disturbs more.
        pairs = zip(old_formats, new_formats, end.formats, strict=True)
        formats = tuple(most_gaussian([x for x in pair if x] or [own]) for *pair, own in pairs)
        lit = start.loading.lit | end.loading.lit
        channels = end.channels.replace(modulation=formats)
        self._link = with_state(end, end.launch_dbm, lit, ~lit, channels=channels)
        self._targets = Targets.of(end)
        self._model = self._link.forward_model(self._line.vector, ["readings"])
        self.limits: Sequence[tuple[int, Limit]] = self._line.limits
        self.is_uncertain = bool(any(end.makes) or end.posterior)
        self.monitors: Sequence[Readout] = [*self._line.monitors, *self._receivers()]
        required = end.receiver.required_gsnr_db is not None
        rates = self._targets.rate_table.rate_gbps
        self.rate_gbps = rates if end.receiver.modes else np.full_like(rates[:1], required)
        check_hardware(self, ends.differences)

    def observed(self, values: Float[np.ndarray, "states values"]) -> LineState:
        """What the models, taken as exact, give in each of some states."""
        program = compiled(_each_state, self._model.shape)

        def send(part: np.ndarray) -> Any:
            work = len(part) * self._link.layout.work
            return program(self._model, *self._inputs(part), work=work)

        return self._state(in_batches(send, values))

    def drawn(self, values: Float[np.ndarray, " values"]) -> LineState:
        """What one state gives in each draw of the models' errors, as `evaluate` draws them."""
        model, groups = self._draws
        inputs, work = self._inputs(values), len(groups[0].lit) * self._link.layout.work
        parts = jax.device_get([run(_each_draw, model, *inputs, x, work=work) for x in groups])
        count = draw_count(self._link)
        return self._state(jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts))

    def spare_db(self, seen: LineState) -> Float[np.ndarray, "*states modes channels"]:
        """Each mode's margin beyond the reserve, or if less the GSNR above the required one."""
        receiver, gsnr_db = self._end.receiver, seen.gsnr_db[..., None, :]
        required_db = -np.inf if receiver.required_gsnr_db is None else receiver.required_gsnr_db
        spare_db = gsnr_db - sample(required_db, self.frequency_thz)
        if not receiver.modes:
            return spare_db
        return np.minimum(
            spare_db, self._targets.rate_table.spare_db(seen.gsnr_db, seen.signal_dbm)
        )

    def stated(
        self, values: np.ndarray, started: Bool[np.ndarray, " values"], change_db: float | None
    ) -> Link:
        """The link in one state, which keeps the first state as its `[in_service]`."""
        size, start, end = self._line.vector.size, self._start, self._end
        lit = np.isfinite(values[size:])
        unlit_dbm = np.where(start.loading.lit, start.launch_dbm, end.launch_dbm)
        takes_over = started[size:] | ~start.loading.lit
        idle = np.where(takes_over & end.loading.lit, end.loading.idle, start.loading.idle)
        elements = self._line.elements(values[:size])
        launch_dbm = np.where(lit, values[size:], unlit_dbm)
        link = with_state(end, launch_dbm, lit, idle, elements=elements)
        if change_db:
            link = link.replace(launch=link.launch.replace(live_change_db=change_db))
        return with_in_service(link, start)

    def ramped(self) -> Moves:
        """The moves with each channel that comes or goes doing so in parts of its power."""
        return self.moves.with_ramps()

    def centered(self) -> None:
        """A link's live channels keep their launch unless the change itself alters it."""

    def at_once(self, old: np.ndarray, new: np.ndarray) -> None:
        """A link's equalizers are taken to level at once."""

    def _evaluated(self, link: Link) -> tuple[LineState, np.ndarray]:
        """What one end delivers as it was stated, and the formats of its lit channels."""
        modulated, seen = with_formats_of_modes(link)
        self.diagnostics += [x for x in review(link, seen).diagnostics if x not in self.diagnostics]
        formats, lit = np.full(len(link.frequency_thz), None), link.loading.lit
        formats[lit] = [each for each, own in zip(modulated.formats, lit, strict=True) if own]
        spectra = (seen.received.signal_dbm, seen.received.total_dbm, seen.received.gsnr_db)
        rows = (on_channels(np.where(lit, x, np.nan), link, self._end, np.nan) for x in spectra)
        return LineState._make([*rows, np.zeros(0)]), on_channels(formats, link, self._end, None)

    def _moves(self) -> Moves:
        """The moves of the transmitters, and then those of the elements."""
        line, start, end = self._line, self._start, self._end
        old, new = (np.where(x.loading.lit, x.launch_dbm, -np.inf) for x in (start, end))
        both, differs = start.loading.lit & end.loading.lit, ~np.isclose(old, new, 0, SAME)
        swapped = start.loading.idle != end.loading.idle
        device, entries = device_settings(end)[0].device, line.vector.size + np.arange(len(old))
        new_ones, dropped = end.loading.lit & ~both, start.loading.lit & ~both
        moves = [
            Move(device, words, part, entries[own], switches)
            for words, own, part, switches in (
                ("the live channels' power", self.live & differs, 0, False),
                ("the idle channels", both & ~self.live & (differs | swapped), FILLED, False),
                ("the new channels", new_ones & end.loading.counted, 0, True),
                ("the new ASE", new_ones & ~end.loading.counted, FILLED, True),
                ("the dropped channels", dropped, TURNED_OFF, True),
            )
            if own.any()
        ]
        stated = FLOOR_DBM if end.launch.min_dbm is None else end.launch.min_dbm
        least_dbm = sample(stated, self.frequency_thz)
        least_dbm = np.maximum(least_dbm, transmitter_range_dbm(end, ~both)[0])
        return Moves(
            [*moves, *line.moves(self.live)],
            np.r_[line.old, old],
            np.r_[line.new, new],
            np.r_[line.step, np.full(len(old), end.launch.step_db or RESOLUTION)],
            np.r_[line.old, least_dbm],
        )

    def _receivers(self) -> Iterator[Readout]:
        """Each channel's power and GSNR at the far end."""
        for quantity, field in (("channel_dbm", "total_dbm"), ("gsnr_db", "gsnr_db")):
            for entry, thz in enumerate(self.frequency_thz.round(6).tolist()):
                yield Readout("receivers", "", quantity, thz, field, entry)

    @cached_property
    def _draws(self) -> tuple[ModelPerDraw, list[Draws]]:
        """The model that takes a draw, and the draws."""
        link = self._link
        groups = draw_groups(link, draw_count(link), link.robust.seed, conditions=False)
        return ModelPerDraw.of(link, self._line.vector, ["readings"]), list(groups)

    def _inputs(self, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """The forward model's offsets, launch and load in some states."""
        settings, launch_dbm = np.split(values, [self._line.vector.size], axis=-1)
        lit = np.isfinite(launch_dbm)
        return settings - self._line.new, np.where(lit, launch_dbm, 0), lit

    def _state(self, seen: Observations) -> LineState:
        """What the planner reads of the forward model's observations."""
        received = seen.received
        spectra = (received.signal_dbm, received.total_dbm, received.gsnr_db)
        rows = [np.where(received.lit, each.astype(float), np.nan) for each in spectra]
        return LineState._make([*rows, self._line.picked(seen.readings, received.lit.shape[:-1])])


def _each_state(model: ForwardModel, *inputs: Array) -> Any:
    """The observations under each row of the offsets, the launch and the load. It is compiled."""
    return jax.vmap(lambda *own: model(*own).observations)(*inputs)


def _each_draw(
    model: ModelPerDraw, offsets: Array, launch_dbm: Array, lit: Array, draws: Draws
) -> Any:
    """The observations of one state in each draw of a group. It is compiled."""
    return jax.vmap(lambda draw: model(offsets, launch_dbm, draw._replace(lit=lit)))(draws)
