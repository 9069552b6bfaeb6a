"""The limits of a search: on the total launch, readings, modes and live channels, and the user's.

Each is a bound on one entry of a named output of `problem.outputs_at`, such as one amplifier's
total output. Solvers see its slack: how far the output lies inside the bound, in dB.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.cascade.work_order import changed_devices, device_settings, several_steps_warning
from linkopt.elements.block import Readings
from linkopt.evaluation.loads import (
    DEFAULT_LIVE_CHANGE_DB,
    is_pinned,
    line_in_service,
    load_change,
    survivors,
)
from linkopt.evaluation.results import Result
from linkopt.objectives.base import Targets
from linkopt.objectives.custom import Constraint
from linkopt.objectives.modes import NO_LIMIT_DBM
from linkopt.search.solvers.program import Point
from linkopt.search.variables import SAME_DB, Variables

RESERVE_SHARES = (0.1, 0.8)
"""The least and the most share of `live_change_db` that is kept in reserve for the models' errors.
Chosen so that the least covers errors that a model does not know of, and the most leaves some room.
"""
RESERVE_ROUNDS = 3
"""The most further searches for the live channels' reserve. One or two are usual."""
NO_LIVE_RESERVE = Diagnostic(
    "no_live_reserve",
    "the live channels stay within `live_change_db` only if the amplifier models are exact; "
    "the other limits leave no room for their errors.",
)
_STEP_ROOM_DB = 0.03
"""Where settings move, live channels end so far inside their limit, or by the least reserve if that
is less. Devices are set one at a time, and no single one may be able to move from a point that
touches the limit on both sides. It is chosen as three steps of a device's usual 0.01 dB."""
_PROBE_SHARE = 0.02
"""To see how fast a constraint changes, each variable is moved by this share of its scale. Chosen
as small enough to be linear, and large enough for single precision."""
_CONSTRAINT_DB = 20.0
"""A user's constraint is met as closely, for its size, as a bound of this many dB is. Chosen as a
typical total power in dBm. With `FEASIBLE_DB`, it gives a tolerance of 0.0025% of the bound."""
_SMALL_BOUND = 0.05
"""Below this size, `FEASIBLE_DB` would be over 1% of a constraint's bound, so it is met closer."""
_LEAST_BOUND_DB = 1e-3
"""1% of a bound that is worth fewer dB than this lies below what single precision resolves."""
_LOG_PER_DB = 2.0
"""On a logarithmic scale, this change of the natural logarithm counts as one dB. The bound is then
met within 0.1%. Chosen because single precision resolves a low bit error ratio to about 0.01%."""
_LOG_DEPTH = 1e-3
"""For an entry that must stay away from 0, that scale reaches down to this share of the bound.
Chosen as the 30 dB by which a poor launch may be off."""
_SIGN_PROBES_DB = (-30.0, -10.0, 10.0, 30.0)
"""The launch is moved by these to see if a constraint changes sign. Chosen to span any link."""
_AMPLIFIER_ADVICE = "change the gains or losses before the amplifiers named"
_MODE_ADVICE = {
    "signal_dbm": "change the gain or loss before the receiver",
    "launch_dbm": "state a mode whose transmitter has a wider range",
}

NamedOutputs = Mapping[str, Float[np.ndarray, "*leading values"]]


class Bound(NamedTuple):
    """A lower or upper limit on one entry of one named output, with its `text` for messages."""

    output: str
    entry: int
    side: int
    """1 for an upper bound, -1 for a lower one."""
    value: float
    text: str
    per_db: float = 1.0
    """For an output in another unit, how much of it counts as one dB."""
    log_above: float = 0.0
    """If not 0, the slack follows the output's logarithm where the output's size is above this.
    It is the slack of asinh(output / log_above), and `per_db` applies to that."""
    is_constraint: bool = False
    """Whether it is the user's own, whose unit is unknown."""
    advice: str = ""
    """What may end a conflict with it, other than relaxing a limit."""


class Limits:
    """All the bounds of a search, as arrays.

    Args:
        bounds: Those that may have slack.
        total_dbm: If not None, the total launch must equal this. It is then the first limit.
    """

    def __init__(self, bounds: Sequence[Bound], total_dbm: float | None) -> None:
        self.equalities = int(total_dbm is not None)
        if total_dbm is not None:
            text = f"total launch of {total_dbm:.2f} dBm"
            bounds = [Bound("total_launch_dbm", 0, 1, total_dbm, text), *bounds]
        self._bounds = bounds
        self._log_rows = np.flatnonzero([bound.log_above for bound in bounds])
        self._log_above = np.array([bound.log_above for bound in bounds if bound.log_above])
        self._values = self._on_own_scales(np.array([bound.value for bound in bounds], float))
        self._factors = np.array([-bound.side / bound.per_db for bound in bounds])
        rows: dict[str, list[int]] = {}
        for row, bound in enumerate(bounds):
            rows.setdefault(bound.output, []).append(row)
        self._by_output = {
            name: (np.array(own), np.array([bounds[row].entry for row in own]))
            for name, own in rows.items()
        }

    def slack(self, outputs: NamedOutputs) -> Float[np.ndarray, " limits"]:
        """How far each output lies inside its bound, in dB. It is negative where that is missed."""
        return self._factors * (self._on_own_scales(self._gathered(outputs)) - self._values)

    def jacobian(
        self, outputs: NamedOutputs, derivatives: NamedOutputs
    ) -> Float[np.ndarray, "limits directions"]:
        """The Jacobian of the slack, from the outputs' derivatives along some directions."""
        return (self._slopes(outputs) * self._gathered(derivatives)).T

    def add_weights(
        self, outputs: NamedOutputs, cotangents: NamedOutputs, weights: np.ndarray
    ) -> None:
        """`slack` in reverse mode: add the slack's `weights` to the outputs' cotangents."""
        weights = self._slopes(outputs) * weights
        for name, (rows, entries) in self._by_output.items():
            np.add.at(cotangents[name].T, entries, weights[..., rows].T)

    def named(
        self, chosen: Bool[np.ndarray, " limits"], best: NamedOutputs | None = None
    ) -> list[str]:
        """The texts of the limits in a mask, each once.

        Given the outputs at the `best` point of a conflict, a user's constraint adds its value.
        """
        texts = {}
        for bound in compress(self._bounds, chosen):
            texts[bound.text] = bound.text
            if best and bound.is_constraint:
                values = [best[x.output][x.entry] for x in self._bounds if x.text == bound.text]
                worst = max(values) if bound.side > 0 else min(values)
                texts[bound.text] += f" (the best reached is {worst:.6g})"
        return list(texts.values())

    def in_db(self, chosen: Bool[np.ndarray, " limits"]) -> bool:
        """Whether all the limits in a mask are known to be in dB."""
        return not any(x.is_constraint or x.per_db != 1 for x in compress(self._bounds, chosen))

    def advice(self, chosen: Bool[np.ndarray, " limits"]) -> str:
        """A sentence on what to do if the limits in a mask conflict."""
        ways = dict.fromkeys(x.advice for x in compress(self._bounds, chosen) if x.advice)
        return ", or ".join(["Relax one of them", *ways]) + "."

    def _on_own_scales(self, values: Float[np.ndarray, " limits"]) -> Float[np.ndarray, " limits"]:
        """Put the values of the limits that have a logarithmic scale on that scale, in place."""
        values[self._log_rows] = np.arcsinh(values[self._log_rows] / self._log_above)
        return values

    def _slopes(self, outputs: NamedOutputs) -> Float[np.ndarray, " limits"]:
        """The derivative of each limit's slack by its output."""
        slopes, rows = self._factors.copy(), self._log_rows
        if len(rows):
            slopes[rows] /= np.hypot(self._gathered(outputs)[rows], self._log_above)
        return slopes

    def _gathered(self, outputs: NamedOutputs) -> Float[np.ndarray, "*leading limits"]:
        """The entry of the outputs that each limit applies to."""
        gathered = np.empty((*outputs["terms"].shape[:-1], len(self._bounds)))
        for name, (rows, entries) in self._by_output.items():
            gathered[..., rows] = outputs[name][..., entries]
        return gathered


def element_bounds(
    link: Link, readings: Sequence[Readings], given_outputs: Callable[[], NamedOutputs]
) -> Iterator[Bound]:
    """The limits that the elements state.

    Args:
        link: The link.
        readings: Each element's readings under any launch. Only their names and shapes count.
        given_outputs: Gives the outputs of the given link, for the limits that give way to it.
    """
    seen: dict[str, int] = {}
    for context, own in zip(link.contexts, readings, strict=True):
        kind = context.element.type
        entry = seen[kind] = seen.get(kind, -1) + 1
        for limit in context.element.limits(context):
            if np.ndim(own.get(limit.reading, ())):
                raise InputError(
                    f"{context.label} limits `{limit.reading}`, but its `transmit` gives no "
                    "reading of that name that is one number."
                )
            output = f"{kind}.{limit.reading}"
            bound = Bound(output, entry, limit.side, limit.bound, limit.text, limit.per_db)
            given = given_outputs()[bound.output][entry] if limit.relaxed_text else limit.bound
            if limit.side * (given - limit.bound) > 0:
                bound = bound._replace(value=given, text=limit.relaxed_text.format(given))
            yield bound._replace(advice=_AMPLIFIER_ADVICE if kind == "amplifier" else "")


def mode_bounds(targets: Targets, variables: Variables) -> Iterator[Bound]:
    """The limits of the mode that each channel is to run: its receiver's and its transmitter's.

    A launch gets none where its own bounds already keep it, or where it cannot move.
    """
    launch, mode = variables.is_launch, targets.mode
    least_dbm, most_dbm = mode.min_launch_dbm, mode.max_launch_dbm
    moves, lower_dbm, upper_dbm = (
        x[launch] for x in (variables.free, variables.lower, variables.upper)
    )
    yield from window_bounds(targets)
    for side, values, needed, text in (
        (-1, least_dbm, least_dbm > lower_dbm, "launch at least"),
        (1, most_dbm, most_dbm < upper_dbm, "launch at most"),
    ):
        yield from _of_modes("launch_dbm", side, values, targets.counted & moves & needed, text)


def window_bounds(targets: Targets) -> Iterator[Bound]:
    """The limits on the received power of the mode that each channel is to run."""
    for side, values, text in (
        (-1, targets.mode.min_power_dbm, "received power at least"),
        (1, targets.mode.max_power_dbm, "received power at most"),
    ):
        yield from _of_modes("signal_dbm", side, values, targets.counted, text)


def _of_modes(
    output: str, side: int, values: np.ndarray, channels: np.ndarray, text: str
) -> Iterator[Bound]:
    """One bound of the modes on each of some channels, where they state it."""
    for channel in np.flatnonzero(channels & (abs(values) < NO_LIMIT_DBM)):
        words = f"{text} {values[channel]:g} dBm, for its mode"
        yield Bound(output, int(channel), side, values[channel], words, advice=_MODE_ADVICE[output])


def constraint_bounds(
    number: int,
    constraint: Constraint,
    variables: Variables,
    outputs: Callable[[Point], NamedOutputs],
    left_out: Bool[np.ndarray, " entries"] | None,
) -> Iterator[Bound]:
    """The bounds on the entries of one of the user's constraints.

    Entries may be in any unit, so each is scaled by the size of its bound. One whose bound is near
    0, as many in dB are, is taken as it is, unless it hardly moves with the variables. An entry
    that has a small bound and never changes sign, such as a bit error ratio, may span many orders
    of magnitude. It gets a logarithmic scale.

    Args:
        number: The constraint's place in the user's list, from 0.
        constraint: The constraint.
        variables: The variables of the search.
        outputs: Gives the problem's outputs at a point.
        left_out: The entries that get no bound, if there are any.

    Raises:
        InputError: If an entry is not finite, or rounding hides the size of its bound.
    """
    output, name = f"constraint {number}", constraint.name or f"constraint {number + 1}"
    values, where = outputs(variables.given)[output], variables.link.where()
    counts = np.ones(len(values), bool) if left_out is None else ~left_out
    if not np.isfinite(values[counts]).all():
        raise InputError(
            f"{where}: {name} is not finite at the given launch. Check its function for a division "
            "by zero, or a logarithm of a value that is not positive."
        )
    probed = outputs(variables.given + _PROBE_SHARE * variables.scale)[output]
    change = abs(probed[counts] - values[counts]).max(initial=0)
    least_per_db = min(change / _PROBE_SHARE, 1.0) or 1.0
    with located(f"{where}, {name}"):
        bounds = list(constraint.bounds(len(values)))
    far = cache(lambda: np.array([outputs(point)[output] for point in _far_points(variables)]))
    for entry, side, bound in bounds:
        if not counts[entry]:
            continue
        text, size = f"{name}: at {'most' if side > 0 else 'least'} {bound:g}", abs(bound)
        per_db, log_above = max(size / _CONSTRAINT_DB, least_per_db), 0.0
        if 0 < size < _SMALL_BOUND:
            if not (far()[:, entry] * bound < 0).any():
                per_db, log_above = _LOG_PER_DB, size * (1 if side * bound > 0 else _LOG_DEPTH)
            elif size < _LEAST_BOUND_DB * least_per_db:
                raise InputError(
                    f"{where}: {name} takes both signs, and changes by so much that rounding "
                    f"errors hide a bound as small as {bound:g}. State a bound of 0, or a larger "
                    "one."
                )
            else:
                per_db = min(per_db, size / _SMALL_BOUND)
        yield Bound(output, entry, side, bound, text, per_db, log_above, is_constraint=True)


def _far_points(variables: Variables) -> list[Point]:
    """The given point, and others with the launch or the settings far from it."""
    given, is_launch = variables.given, variables.is_launch
    shifted = [given + shift_db * is_launch for shift_db in _SIGN_PROBES_DB]
    ends = [np.where(is_launch, given, end) for end in (variables.lower, variables.upper)]
    return [given, *shifted, *ends]


class LiveLimits(NamedTuple):
    """The limits at the receiver that keep live channels near where they are in service."""

    live: Bool[np.ndarray, " channels"]
    change_db: float
    allowed_db: float
    """That limit, less any room for the steps that lead to the result."""
    in_service_db: Float[np.ndarray, "2 channels"]
    """The signal and the GSNR of the line in service."""
    lowest_dbm: Float[np.ndarray, " channels"]
    highest_dbm: Float[np.ndarray, " channels"]
    lowest_gsnr_db: Float[np.ndarray, " channels"]

    @classmethod
    def of(cls, link: Link, variables: Variables) -> Self | None:
        """The limits of a link, or None unless it has live channels to protect."""
        if is_pinned(link) or (before := line_in_service(link)) is None:
            return None
        change_db = link.launch.live_change_db or DEFAULT_LIVE_CHANGE_DB
        return cls.around(
            propagate_given(before).received, survivors(before, link), change_db, variables
        )

    @classmethod
    def around(
        cls, received: Any, live: np.ndarray, change_db: float, variables: Variables
    ) -> Self:
        """The limits on some live channels or lightpaths, given what they receive in service."""
        signal_dbm, gsnr_db = in_service_db = np.array(
            [received.signal_dbm, received.gsnr_db], float
        )
        in_steps = (variables.free & ~variables.is_launch).any()
        allowed_db = change_db - in_steps * min(_STEP_ROOM_DB, RESERVE_SHARES[0] * change_db)
        ends = signal_dbm - allowed_db, signal_dbm + allowed_db, gsnr_db - allowed_db
        return cls(live, change_db, allowed_db, in_service_db, *ends)

    def with_reserve(self, result: Any) -> Self:
        """The limits, with no less reserve than the models' 90% errors in a `load_change`.

        `result` has that and its `intervals`, as a link's result does.
        """
        assert result.intervals and result.load_change
        errors_db = [
            np.nan_to_num(abs(result.intervals[key] - result.load_change[key]))
            for key in ("signal_change_db", "gsnr_change_db")
        ]
        least_db, most_db = self.change_db * np.array(RESERVE_SHARES)
        (below_db, above_db), (gsnr_below_db, _) = self.allowed_db - np.clip(
            errors_db, least_db, most_db
        )
        signal_dbm, gsnr_db = self.in_service_db
        return self._replace(
            lowest_dbm=np.maximum(self.lowest_dbm, signal_dbm - below_db),
            highest_dbm=np.minimum(self.highest_dbm, signal_dbm + above_db),
            lowest_gsnr_db=np.maximum(self.lowest_gsnr_db, gsnr_db - gsnr_below_db),
        )

    def hold_by_intervals(self, result: Any) -> bool:
        """Whether the 90% intervals of a result's `load_change`, if any, keep to `allowed_db`."""
        if not result.intervals:
            return True
        signal_db, gsnr_db = (result.intervals[f"{key}_change_db"] for key in ("signal", "gsnr"))
        return (
            np.fmax.reduce([abs(signal_db), -gsnr_db], None, initial=0) < self.allowed_db + SAME_DB
        )

    def bounds(self) -> Iterator[Bound]:
        """For each live channel, two bounds on its power and a lower bound on its GSNR."""
        stated = f"by at most {self.change_db:g} dB (`live_change_db`)"
        for output, side, values, text in (
            ("signal_dbm", 1, self.highest_dbm, f"live channels' power rises {stated}"),
            ("signal_dbm", -1, self.lowest_dbm, f"live channels' power falls {stated}"),
            ("gsnr_db", -1, self.lowest_gsnr_db, f"live channels' GSNR falls {stated}"),
        ):
            for channel in np.flatnonzero(self.live & np.isfinite(values)):
                yield Bound(output, int(channel), side, values[channel], text)


def fixed_channels_moved(result: Result) -> Iterator[Diagnostic]:
    """Warn if a launch disturbs the channels in `fixed_thz`, where no `LiveLimits` held them."""
    if not (result.link.launch.fixed_thz and (change := result.load_change)):
        return
    move_db, loss_db = change["largest_move_db"], change["largest_loss_db"]
    if max(move_db, loss_db) > DEFAULT_LIVE_CHANGE_DB:
        yield Diagnostic(
            "fixed_channels_moved",
            "if the channels in `fixed_thz` are the only ones lit now, this launch moves them by "
            f"up to {move_db:.2f} dB and costs them up to {loss_db:.2f} dB of GSNR. State "
            "`live_change_db` to limit that.",
        )


def several_steps(result: Result) -> Iterator[Diagnostic]:
    """Warn if the line in service cannot reach a result by a change of one device."""
    before, link = result.before, result.link
    if before is None or is_pinned(link):
        return
    if (count := len(changed_devices(device_settings(before), device_settings(link)))) < 2:
        return
    held = [each.element.as_on_device(each, link.launch_dbm) for each in link.contexts]
    spectra = (propagate_given(each).received for each in (before, before.replace(elements=held)))
    change = load_change(next(spectra), next(spectra), survivors(before, link))
    move_db, loss_db = change["largest_move_db"], change["largest_loss_db"]
    hazard = (
        f"With all the elements set before the launch, the live channels move by {move_db:.2f} dB "
        f"and lose {loss_db:.2f} dB of GSNR. "
    ) * (max(move_db, loss_db) > (link.launch.live_change_db or DEFAULT_LIVE_CHANGE_DB))
    yield several_steps_warning(count, hazard)
